"""Single steps so far out that they would bend a varying curve: bad ticks, mostly."""

import numpy as np

from ...parameters import Array
from ..likelihood.chunk import Chunk
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point

# In standard deviations: one step alone, and each of two in a row, as into and out of one bad value.
ALONE, PAIRED = 8.0, 5.0
_NEIGHBOURS = np.concatenate([np.arange(-25, -1), np.arange(2, 26)])


def set_aside(
    data: DataPass, point: Point, dispersion: float, curves_fitted: bool
) -> tuple[DataPass, list[tuple[float, float]]]:
    """Excludes the outliers from later passes, and returns their times and sizes.

    Heavy tails, which the `dispersion` shows, make a large step alone less remarkable.
    Until curves are fitted, a step is measured against its neighbours, with a margin for their noise.
    """
    found: list[tuple[Chunk, Array]] = []
    outliers: list[tuple[float, float]] = []

    for chunk, rows in data.rows(point):
        series, squared = chunk.steps.series, rows.squared_residuals.numpy()
        order = np.arange(len(squared)) if series is None else np.argsort(series, kind="stable")
        squared = squared[order]
        suspects = np.flatnonzero(squared > PAIRED**2)
        sizes = np.sqrt(squared[suspects])
        margin = 1.0
        if not curves_fitted:
            around = np.take(squared, suspects[:, None] + _NEIGHBOURS, mode="wrap").reshape(
                -1, 2, len(_NEIGHBOURS) // 2
            )
            # The upper quartile of squared standard Normals is 1.32.
            sizes, margin = sizes / np.sqrt(np.quantile(around, 0.75, axis=2).max(axis=1, initial=0) / 1.32), 1.5
        large = suspects[sizes > PAIRED * margin]
        paired = np.isin(suspects, large) & (np.isin(suspects - 1, large) | np.isin(suspects + 1, large))
        far = (sizes > ALONE * margin * min(dispersion, 2.5)) | paired & (chunk.steps.x is not None)
        if far.any() and far.sum() < max(3, len(squared) / 20):
            found.append((chunk, order[suspects[far]]))
            outliers.extend(zip(chunk.steps.take(found[-1][1]).time(1.0).tolist(), sizes[far].tolist()))

    return data.without(found), outliers
