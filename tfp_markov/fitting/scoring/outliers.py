"""Single steps so far out that they would bend a varying curve: bad ticks, mostly."""

import numpy as np

from ..likelihood.data_pass import DataPass
from .state import State

# In standard deviations: one step alone, and each of two in a row, as into and out of one bad value.
_ALONE, _PAIRED = 8.0, 5.0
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
        series, squared = chunk.steps.series, rows.squared_residuals.numpy()
        order = np.arange(len(squared)) if series is None else np.argsort(series, kind="stable")
        squared = squared[order]
        suspects = np.flatnonzero(squared > _PAIRED**2)
        sizes = np.sqrt(squared[suspects])
        margin = 1.0
        if not curves_fitted:
            around = np.take(squared, suspects[:, None, None] + _NEIGHBOURS, mode="wrap")
            # The upper quartile of squared standard Normals is 1.32.
            sizes, margin = sizes / np.sqrt(np.quantile(around, 0.75, axis=2).max(axis=1, initial=0) / 1.32), 1.5
        large = suspects[sizes > _PAIRED * margin]
        paired = np.isin(suspects, large) & (np.isin(suspects - 1, large) | np.isin(suspects + 1, large))
        far = (sizes > _ALONE * margin * min(dispersion, 2.5)) | paired & (chunk.steps.x is not None)
        if far.any() and far.sum() < max(3, len(squared) / 20):
            found.append((chunk, order[suspects[far]]))
            outliers += list(zip(chunk.steps.take(found[-1][1]).time(1.0).tolist(), sizes[far].tolist()))

    return data.without(found), tuple(outliers)
