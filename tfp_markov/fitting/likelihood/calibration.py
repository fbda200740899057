"""Information for distributions that have no rule for it."""

from dataclasses import replace

import numpy as np

from ..smoothing.grid import pool
from .data_pass import DataPass
from .point import Point, Sums


def calibrate(data: DataPass, point: Point, sums: Sums) -> Sums:
    """Turns squared scores into information, for a distribution that has no rule for it.

    They are pooled over neighbours, and scaled to the curvature that differences of the scores show: far from
    the optimum, or under heavy tails, squared scores are much larger than that.
    """
    if data.plan.traits.has_information or not sums.is_finite:
        return sums
    counts, rows = data.grid.counts, max(100.0, data.source.size / 100)
    pooled = pool(sums.information, counts, rows)
    pooled = np.maximum(pooled, 1e-9 * pooled.mean(axis=1, keepdims=True) + 1e-150)
    if sums.pairs is None:
        return replace(sums, information=pooled)
    ratio = np.ones_like(pooled)
    for slot, typical in enumerate(np.median(pooled / counts, axis=1)):
        step = min(0.03 / np.sqrt(typical), 0.02 if data.bounded[slot] else np.inf)
        curvature = (sums.score[slot] - data.run(point.raised(slot, step)).score[slot]) / step
        if np.isfinite(curvature).all() and curvature.sum() > 0:
            overall = curvature.sum() / pooled[slot].sum()
            # Under rare events, squared scores and curvature lie in different places. A constant needs only their sums.
            local = overall if data.slots[slot].curve.is_flat else pool(curvature, counts, rows) / pooled[slot]
            ratio[slot] = np.clip(local, min(overall, 1) / 8, 3)
    root = np.sqrt(ratio)
    pairs = pool(sums.pairs, counts, rows) * root * root[:, None]
    np.einsum("ppc->pc", pairs)[:] = pooled * ratio
    overall_root = np.sqrt((pooled * ratio).sum(axis=1) / pooled.sum(axis=1))[point.owners]
    # Each cell's information was replaced, so its link to the weights is rescaled to keep the whole definite.
    rescaled = np.sqrt(pooled * ratio / np.maximum(sums.information, 1e-300))
    return replace(
        sums,
        information=pooled * ratio,
        pairs=pairs,
        total=pairs.sum(axis=2),
        feature_gram=sums.feature_gram * np.outer(overall_root, overall_root),
        feature_cross=sums.feature_cross * rescaled[..., None] * overall_root,
    )
