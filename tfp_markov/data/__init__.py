"""Checked data: trajectories, their time axes, and the files they come from."""

from .reading import read_csv
from .time_axis import TimeAxis
from .trajectory import Trajectory, as_trajectory

__all__ = ["TimeAxis", "Trajectory", "as_trajectory", "read_csv"]
