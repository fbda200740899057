"""Proposes many steps at once. They hide each other from forward selection, as all but one must pass for roughness."""

import numpy as np
from scipy.ndimage import median_filter

from ...parameters import Array
from .features import Feature
from .linear import Solution
from .working import WorkingCurve

# A step is proposed if it is this many standard errors high.
_EVIDENT = 4.0
# A spline takes about so many degrees of freedom to bend from a level to the middle of a step.
_BEND = 2.5


def evident_steps(spline: Solution) -> list[Feature]:
    """The steps that an adaptive spline has bent to, highest first."""
    working = spline.model.working
    response = working.values + working.score / working.information
    sizes = _leaps(working, response)
    slopes, reach = np.abs(np.diff(spline.curve)) / np.diff(working.grid.u), np.cumsum(spline.leverage())
    for cell in np.flatnonzero((slopes[1:-1] > slopes[2:]) & (slopes[1:-1] >= slopes[:-2])) + 1:
        near = slice(*np.searchsorted(reach, [reach[cell] - _BEND, reach[cell] + _BEND]) + [0, 1])
        if not sizes[near][:-1].any():
            gap, size = _step_within(working, response, spline.curve, near)
            sizes[gap] = size or sizes[gap]
    gaps = np.argsort(-sizes)[: np.count_nonzero(sizes)]
    return [Feature("step", working.grid.bounds[gap + 1], 1.0, sizes[gap]) for gap in gaps]


def _leaps(working: WorkingCurve, response: Array) -> Array:
    """How far the response leaps from each cell to the next beyond its local slope, if it does and stays. Else 0."""
    changes, gaps = np.diff(response), np.diff(working.grid.u)
    changes -= median_filter(changes / gaps, 5, mode="mirror") * gaps
    variances = working.dispersion * (1 / working.information[1:] + 1 / working.information[:-1])
    signs = np.pad(np.sign(changes) * (changes**2 > _EVIDENT**2 * variances), 1)
    return changes * signs[1:-1] * (signs[1:-1] * signs[2:] >= 0) * (signs[1:-1] * signs[:-2] >= 0)


def _step_within(working: WorkingCurve, response: Array, curve: Array, cells: slice) -> tuple[int, float]:
    """The gap after which a step on a line fits some `cells` best, and its size if it beats the `curve` by AIC."""
    u, y, information = working.grid.u[cells], response[cells], working.information[cells] / working.dispersion
    if len(u) < 4:
        return cells.start, 0.0
    line = np.stack([np.ones(len(u)), u - information @ u / information.sum()])
    line /= np.sqrt(line**2 @ information)[:, None]
    residuals = y - line @ (information * y) @ line
    # The score and the information of a step after each cell, given the line.
    score, plain, *products = np.cumsum(information * np.vstack([residuals, np.ones(len(u)), line]), axis=1)[:, :-1]
    left = np.maximum(plain - np.square(products).sum(axis=0), 1e-9 * plain)
    best = int(np.argmax(gains := score**2 / left))
    misfit = information @ (residuals**2 - (y - curve[cells]) ** 2) - gains[best]
    serves = gains[best] > _EVIDENT**2 and misfit < 2 * (2 * _BEND - 2)
    return cells.start + best, float(abs(score[best]) / left[best]) * serves
