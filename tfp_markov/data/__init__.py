"""Checked data: trajectories, their time axes, and the files they come from."""

from tfp_markov.data.reading import read_csv
from tfp_markov.data.time_axis import TimeAxis
from tfp_markov.data.trajectory import Trajectory, as_trajectory

__all__ = ["TimeAxis", "Trajectory", "as_trajectory", "read_csv"]
