"""Information for distributions that have no rule for it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...parameters import Array
from ..smoothing.grid import pool
from .point import Point, Slot, Sums

# These were tuned on jump diffusions and count models. Squared scores are pooled over 100 steps, or 1% of all.
_POOLED = 100.0
# The finite difference for the curvature: in standard errors of one step, and at most this for a bounded parameter.
_DIFFERENCE, _BOUNDED_DIFFERENCE = 0.03, 0.02
# How far the curvature may lie below and above the squared scores, locally.
_BELOW, _ABOVE = 8.0, 3.0


def calibrate(sums: Sums, point: Point, slots: list[Slot], counts: Array, run: Callable[[Point], Sums]) -> Sums:
    """Turns the squared scores in `sums` into information. `run` is the data pass, and `counts` the steps per cell.

    They are pooled over neighbours, and scaled to the curvature that differences of the scores show: far from
    the optimum, or under heavy tails, squared scores are much larger than that.
    """
    rows = max(_POOLED, counts.sum() / _POOLED)
    pooled = pool(sums.information, counts, rows)
    pooled = np.maximum(pooled, 1e-9 * pooled.mean(axis=1, keepdims=True) + 1e-150)
    if sums.pairs is None:
        return replace(sums, information=pooled)
    ratio = np.ones_like(pooled)
    for slot, ((curve, _), typical) in enumerate(zip(slots, np.median(pooled / counts, axis=1))):
        step = min(_DIFFERENCE / np.sqrt(typical), _BOUNDED_DIFFERENCE if curve.constraint.bounded else np.inf)
        curvature = (sums.score[slot] - run(point.moved(slot, step)).score[slot]) / step
        if np.isfinite(curvature).all() and curvature.sum() > 0:
            overall = curvature.sum() / pooled[slot].sum()
            # Under rare events, squared scores and curvature lie in different places. A constant needs only their sums.
            local = overall if curve.is_flat else pool(curvature, counts, rows) / pooled[slot]
            ratio[slot] = np.clip(local, min(overall, 1) / _BELOW, _ABOVE)
    information, root = pooled * ratio, np.sqrt(ratio)
    pairs = pool(sums.pairs, counts, rows) * root * root[:, None]
    np.einsum("ppc->pc", pairs)[:] = information
    overall_root = np.sqrt(information.sum(axis=1) / pooled.sum(axis=1))[point.owners]
    # Each cell's information was replaced, so its link to the weights is rescaled to keep the whole definite.
    cross = sums.term_cross * np.sqrt(information / np.maximum(sums.information, 1e-300))[..., None] * overall_root
    among = sums.term_information * np.outer(overall_root, overall_root)
    sums = replace(sums, information=information, pairs=pairs, total=pairs.sum(axis=2))
    return replace(sums, term_information=among, term_cross=cross)
