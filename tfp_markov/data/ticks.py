"""What tells a bad tick from a move that lasts."""

import numpy as np

from .steps import Steps

Array = np.ndarray

# What is left of a bad tick after the next value is at most so many standard deviations of the steps around it.
_LEFT = 5.0
# A plain bad tick lies so many of them out, and a column has at most so many.
_PLAIN, _MOST_LONE = 7.5, 3
_NEIGHBOURS = np.stack([np.arange(-25, -1), np.arange(2, 26)])


def local_sizes(squares: Array, rows: Array) -> Array:
    """The roots of `squares` at these `rows`, in standard deviations of those on the wilder side of each."""
    return np.sqrt(squares[rows] / _usual(squares, rows))


def undone(steps: Steps, large: Array) -> Array:
    """Which of the `large` steps of one column lead into a value that the next of them takes back, or out of it."""
    rows = large[np.isin(large + 1, large)]
    change, after = steps.y - steps.x, rows + 1
    adjoins = np.abs(steps.t[after] - steps.take(rows).time(1.0)) < (steps.t[after] - steps.t[rows]) / 100
    left = np.abs(change[rows] + change[after])
    into = rows[adjoins & (left < np.minimum(_LEFT * np.sqrt(_usual(change**2, rows)), np.abs(change[rows]) / 2))]
    return np.isin(large, [into, into + 1])


def lone_ticks(steps: Steps) -> Array:
    """The sizes (steps, columns) of the moves into and out of plain bad ticks, and 0 for all others.

    They are judged without a model, and column by column. Many would be part of the process.
    """
    found = np.zeros((steps.size, steps.y.size // max(steps.size, 1)))
    for column in range(found.shape[1]) if steps.x is not None else ():
        x, y = (side.reshape(found.shape)[:, column] for side in (steps.x, steps.y))
        if (moved := np.flatnonzero((squares := np.square(y - x)) > 0)).size < 3:
            continue
        squares = squares[moved]
        large = np.flatnonzero(squares > _LEFT**2 * np.median(squares[:: 1 + len(squares) // 10_000]))
        large = large[np.isin(large + 1, large) | np.isin(large - 1, large)]
        sizes = local_sizes(squares, large)
        if len(large := large[sizes > _PLAIN]):
            bad = undone(Steps(steps.t, steps.dt, steps.span, x, y).take(moved), large)
            found[moved[large[bad]], column] = sizes[sizes > _PLAIN][bad] * (bad.sum() <= 2 * _MOST_LONE)
    return found


def without_ticks(steps: Steps, until: float) -> Steps:
    """Steps of several columns that do not score the plain bad ticks up to a time. The other columns stay."""
    past = steps.time(1.0) <= until
    if not (found := lone_ticks(steps if past.all() else steps.take(past)) > 0).any():
        return steps
    bad, x = np.zeros(steps.y.shape, bool), steps.x.copy()
    bad[past] = found
    rows, columns = np.nonzero(bad[1:] & bad[:-1])
    x[rows + 1, columns] = x[rows, columns]  # so that it leads no other column astray
    return steps._replace(x=x, observed=~bad if steps.observed is None else steps.observed & ~bad)


def _usual(squares: Array, rows: Array) -> Array:
    """The mean of `squares` on the wilder side of each row. The upper quartile of squared standard Normals is 1.32."""
    around = np.take(squares, rows[:, None, None] + _NEIGHBOURS, mode="wrap")
    return np.quantile(around, 0.75, axis=2).max(axis=1, initial=1e-300) / 1.32
