"""One step of a portfolio, by importance sampling aimed at its losses.

The noise is a Normal vector times a common size, and then skewed. Two numbers all but decide a portfolio's tail: that
size, and the vector's part along the direction in which the portfolio moves. Both come from Sobol points that are
spread more widely than their law and moved towards losses, and each point's weight makes up for that.
"""

from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import gammaincinv, ndtr, ndtri
from scipy.stats import qmc

from ..distributions import noise, skewed
from ..distributions.information import unwrap
from ..parameters import Array
from .portfolio import Portfolio

# The mean and sd of the Normal scores of those two numbers. No weight exceeds 4, so the rest of the law loses little.
_SHIFT, _SPREAD = np.array([-0.8, -0.7]), np.array([1.5, 1.3])
# A spline through these Normal scores gives the size's quantiles, which are slow to compute.
_SCORES = np.linspace(-8, 7, 31)
# A price with Student-t noise has no mean, so values beyond this probability count as at it.
_RAREST = 1e-6
# No logarithm goes so far from its mean that its exponential would overflow.
_FURTHEST = 100.0


def values(
    law: Any, shares: Array, portfolio: Portfolio, start: Array, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Values (origins, count, columns) that follow `start` (origins, columns), and their weights (count,).

    `law` is noise whose batch holds all origins once for each node of a mixture, and the nodes have these `shares`.
    """
    (size, width), base = start.shape, unwrap(law)[0]
    mean, factor = (np.asarray(part) for part in noise.moments(law))
    mean, factor = mean.reshape(-1, size, width), factor.reshape(-1, size, width, width)
    points = qmc.Sobol(3 + 2 * width, rng=random).random_base2(int(np.ceil(np.log2(count))))[:count].clip(1e-9)
    aimed, nodes, normals, flips = np.split(points, [2, 3, 3 + width], axis=1)
    scores, normals = _SHIFT + _SPREAD * ndtri(aimed), ndtri(normals)
    weights = np.exp((ndtri(aimed) ** 2 - scores**2).sum(axis=1) / 2)
    nodes = np.searchsorted(np.cumsum(shares)[:-1], nodes[:, 0])

    assert portfolio.weights is not None
    slopes = portfolio.weights * (1.0 if base is law else start) / (start if portfolio.returns else 1.0)
    directions = (np.nan_to_num(slopes)[..., None] * factor).sum(axis=-2)
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    drawn = np.empty((size, count, width))
    for node in np.unique(nodes):
        own, direction = nodes == node, directions[node][:, None]
        z = normals[own] + (scores[own, :1] - normals[own] @ direction.swapaxes(1, 2)) * direction
        if (tails := noise.shape(law)) is not None:
            df, skewness = (part.reshape(len(mean), size, 1, -1)[node] for part in tails)
            z = skewed.skewed(z * _sizes(df, scores[own, 1]), flips[own], df, skewness)
        errors = z @ factor[node].swapaxes(1, 2)
        drawn[:, own] = mean[node][:, None] + (errors if base is law else np.minimum(errors, _FURTHEST))
    return drawn if base is law else np.exp(drawn), weights / weights.sum()


def _sizes(df: Array, scores: Array) -> Array:
    """The factors (origins, scores, 1) that make Normal numbers Student-t of variance 1. Low scores give large ones."""
    logarithms = np.log((df[:, 0] / 2 - 1) / gammaincinv(df[:, 0] / 2, ndtr(_SCORES))) / 2
    return np.exp(logarithms @ CubicSpline(_SCORES, np.eye(len(_SCORES)))(scores).T)[..., None]


def summarised(
    values: Array, weights: Array, outcomes: Array, asked: dict[str, float]
) -> tuple[dict[str, Array], Array]:
    """For weighted `values` (rows, count): the quantiles, the mean of the lower tail, the variance and the `pit` of
    the `outcomes`. Also as many evenly spaced quantiles, which stand for the values with equal weights."""
    tail, rows, even = asked["value_at_risk"], [], np.empty(values.shape)
    chances = np.array([_RAREST, 1 - _RAREST, *asked.values()])
    spaced = (np.arange(len(weights)) + 0.5) / len(weights)
    for row, order in enumerate(np.argsort(values)):
        ordered, shares = values[row, order], weights[order]
        middles = (reached := shares.cumsum()) - shares / 2
        least, most, *quantiles = np.interp(chances, middles, ordered)
        pit, even[row] = np.interp(outcomes[row], ordered, middles), np.interp(spaced, middles, ordered)
        ordered = ordered.clip(least, most)
        shortfall = np.diff(np.minimum(reached, tail), prepend=0) @ ordered / tail
        rows.append([*quantiles, shortfall, shares @ (ordered - shares @ ordered) ** 2, pit])
    return dict(zip([*asked, "expected_shortfall", "variance", "pit"], np.transpose(rows))), even
