"""What tells a bad tick from a move that lasts."""

import numpy as np

from .steps import Steps

# What is left of a bad tick after the next value is at most so many standard deviations of the steps around it.
_LEFT = 5.0
_NEIGHBOURS = np.stack([np.arange(-25, -1), np.arange(2, 26)])


def usual(squares: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mean of `squares` on the wilder side of each row. The upper quartile of squared standard Normals is 1.32."""
    around = np.take(squares, rows[:, None, None] + _NEIGHBOURS, mode="wrap")
    return np.quantile(around, 0.75, axis=2).max(axis=1, initial=1e-300) / 1.32


def undone(steps: Steps, rows: np.ndarray) -> np.ndarray:
    """Those `rows` whose move the very next step takes back, with no hold between them."""
    change, after = steps.y - steps.x, rows + 1
    adjoins = np.abs(steps.t[after] - steps.take(rows).time(1.0)) < (steps.t[after] - steps.t[rows]) / 100
    left = np.abs(change[rows] + change[after])
    return rows[adjoins & (left < np.minimum(_LEFT * np.sqrt(usual(change**2, rows)), np.abs(change[rows]) / 2))]
