"""Bad ticks: values far out that the very next one undoes. A move that lasts is none, however large.

The plain ones never reach a fit; see `moves_of`. These are the ones that only the residuals of Normal noise show.
"""

import numpy as np

from ...data.ticks import local_sizes, undone
from ..likelihood.data_pass import DataPass
from .state import State

# In standard deviations: an independent value, and the step into a bad value or out of it.
_ALONE, _PAIRED = 8.0, 5.0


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
        sizes = np.sqrt(squared[suspects]) if curves_fitted else local_sizes(squared, suspects)
        steps, margin = chunk.steps.take(order), 1.0 if curves_fitted else 1.5
        large = suspects[sizes > _PAIRED * margin]
        if steps.x is None:
            alone = ~np.isin(suspects - 1, large) & ~np.isin(suspects + 1, [*large, steps.size])
            far = alone & (sizes > _ALONE * margin * min(dispersion, 2.5))
        else:
            far = np.isin(suspects, large[undone(steps, large)])
        if far.any() and far.sum() < max(3, len(squared) / 20):
            found.append((chunk, order[suspects[far]]))
            outliers += list(zip(chunk.steps.take(found[-1][1]).time(1.0).tolist(), sizes[far].tolist()))
    return data.without(found), tuple(outliers)
