"""Time-dependent parameters of Markov models, estimated from observed trajectories."""

from tfp_markov.data import Trajectory, read_csv

__all__ = ["Trajectory", "read_csv"]
