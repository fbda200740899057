"""Checked data: trajectories, their time axes, and streams."""

from .time_axis import TimeAxis
from .trajectory import Trajectory, as_trajectory

__all__ = ["TimeAxis", "Trajectory", "as_trajectory"]
