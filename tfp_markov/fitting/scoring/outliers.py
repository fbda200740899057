"""Bad ticks: values far out that the very next one undoes. A move that lasts is none, however large."""

import numpy as np

from ...data.steps import Steps
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from .state import State

# In standard deviations: an independent value, and the step into a bad value or out of it.
_ALONE, _PAIRED = 8.0, 5.0
# What is left of a bad tick after the next value is at most so many standard deviations of the steps around it.
_LEFT = 5.0
_NEIGHBOURS = np.stack([np.arange(-25, -1), np.arange(2, 26)])


def set_aside(state: State, curves_fitted: bool) -> tuple[DataPass, tuple[tuple[float, float], ...]]:
    """The data pass without the outliers, and their times and sizes.

    Heavy tails, which the dispersion shows, make a large step alone less remarkable.
    Until curves are fitted, a step is measured against its neighbours, with a margin for their noise.
    """
    data, dispersion, found, outliers = state.data, state.sums.dispersion.max(), [], []
    # The search takes a pass, so it waits for a step that could sway a fit of this many.
    sways = min(data.source.size / 1000, _ALONE**2) if curves_fitted else data.source.size / 100
    if data.source.whole or state.sums.largest < max(_PAIRED**2, sways):
        return data, ()
    for chunk, rows in data.rows(state.point):
        series = chunk.steps.series
        order = np.arange(chunk.steps.size) if series is None else np.argsort(series, kind="stable")
        squared = rows.squared_residuals.numpy()[order]
        suspects = np.flatnonzero(squared > _PAIRED**2)
        sizes = np.sqrt(squared[suspects] / (1 if curves_fitted else _usual(squared, suspects)))
        steps, margin = chunk.steps.take(order), 1.0 if curves_fitted else 1.5
        large = suspects[sizes > _PAIRED * margin]
        if steps.x is None:
            alone = ~np.isin(suspects - 1, large) & ~np.isin(suspects + 1, [*large, steps.size])
            far = alone & (sizes > _ALONE * margin * min(dispersion, 2.5))
        else:
            into = _undone(steps, large[np.isin(large + 1, large)])
            far = np.isin(suspects, [into, into + 1])
        if far.any() and far.sum() < max(3, len(squared) / 20):
            found.append((chunk, order[suspects[far]]))
            outliers += list(zip(chunk.steps.take(found[-1][1]).time(1.0).tolist(), sizes[far].tolist()))
    return data.without(found), tuple(outliers)


def _usual(squares: Array, rows: Array) -> Array:
    """The mean of `squares` on the wilder side of each row. The upper quartile of squared standard Normals is 1.32."""
    around = np.take(squares, rows[:, None, None] + _NEIGHBOURS, mode="wrap")
    return np.quantile(around, 0.75, axis=2).max(axis=1, initial=1e-300) / 1.32


def _undone(steps: Steps, rows: Array) -> Array:
    """Those `rows` whose move the very next step takes back."""
    change, after = steps.y - steps.x, rows + 1
    adjoins = np.abs(steps.t[after] - steps.take(rows).time(1.0)) < (steps.t[after] - steps.t[rows]) / 100
    left = np.abs(change[rows] + change[after])
    return rows[adjoins & (left < np.minimum(_LEFT * np.sqrt(_usual(change**2, rows)), np.abs(change[rows]) / 2))]
