"""What tells a bad tick from a move that lasts."""

import numpy as np

from .steps import Steps

# What is left of a bad tick after the next value is at most so many standard deviations of the steps around it.
_LEFT = 5.0
# A plain bad tick lies so many of them out, and there are at most so many.
_PLAIN, _MOST_LONE = 7.5, 3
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


def lone_ticks(steps: Steps) -> np.ndarray:
    """Which steps lead into or out of a plain bad tick, judged without a model. Many would be part of the process."""
    found = np.zeros(steps.size, bool)
    if steps.x is not None and steps.y.ndim == 1 and (moved := np.flatnonzero(steps.y != steps.x)).size > 2:
        moves = steps.take(moved)
        squares = np.square(moves.y - moves.x)
        large = np.flatnonzero(squares > _LEFT**2 * np.median(squares))
        large = large[squares[large] > _PLAIN**2 * usual(squares, large)]
        into = undone(moves, large[np.isin(large + 1, large)])
        found[moved[np.append(into, into + 1)]] = len(into) <= _MOST_LONE
    return found
