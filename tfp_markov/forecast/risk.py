"""Quantiles, value at risk and expected shortfall: from paths, or for one step of one column from its cdf."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..distributions import tfd
from ..distributions.information import unwrap
from ..parameters import Array
from . import probabilities
from .mixtures import Mixture
from .portfolio import Portfolio

# Half of a tail's quadrature nodes lie within so many times the distance over which its probability halves.
_REACH = 3.0
# A price with Student-t noise has no mean, so its upper tail ends at this share of the tail's probability.
_RAREST = 1e-4
_legendre = cache(np.polynomial.legendre.leggauss)


def wanted(level: float, quantiles: Sequence[float] = ()) -> dict[str, float]:
    """The probability of each quantile in a table. The value at risk starts as one."""
    own = {"lower": (1 - level) / 2, "upper": (1 + level) / 2, "median": 0.5, "value_at_risk": 1 - level}
    return own | {f"q{quantile:g}": quantile for quantile in quantiles}


def as_falls(found: dict[str, Array], start: Array) -> dict[str, Array]:
    """The table's columns, with the lower tail's quantile and mean as falls from `start`."""
    return found | {name: start - found[name] for name in ("value_at_risk", "expected_shortfall")}


def of_paths(values: Array, asked: dict[str, float]) -> dict[str, Array]:
    """The quantiles, the mean and the mean of the lower tail of values (..., paths)."""
    ordered, count, found = np.sort(values), values.shape[-1], {}
    # Between counts or states there is nothing to interpolate.
    sample = ordered[..., :: 1 + count // 256]
    is_lumpy = (sample % 1 == 0).all(axis=-1) | (2 * np.count_nonzero(np.diff(sample), axis=-1) < sample.shape[-1])
    for name, probability in asked.items():
        rank, share = divmod(probability * (count - 1), 1)
        below, above = ordered[..., int(rank)], ordered[..., min(int(rank) + 1, count - 1)]
        found[name] = np.where(is_lumpy, ordered[..., int(probability * count)], below + share * (above - below))
    tail = ordered[..., : max(round(asked["value_at_risk"] * count), 1)]
    return found | {"expected_shortfall": tail.mean(axis=-1), "mean": ordered.mean(axis=-1)}


def with_mean(found: dict[str, Array], portfolio: Portfolio, paths: Array, start: Array) -> dict[str, Array]:
    """What was `found` from `paths` (paths, ..., columns) whose logarithms have heavy tails, with a steady `mean`.

    That of the paths would hang on the largest. A portfolio gets `probabilities.mean`, and a plain value its median.
    """
    if portfolio.is_plain:
        return found | {"mean": found["median"]}
    logarithms = np.log(np.maximum(paths, np.finfo(float).tiny))
    means = portfolio.value(np.exp(logarithms.mean(axis=0) + logarithms.var(axis=0) / 2), start)
    return found | {"mean": means.reshape(found["median"].shape)}


def of_mixture(
    distribution: Any, weights: Array, size: int, discrete: bool, asked: dict[str, float], short: bool, nodes: int
) -> dict[str, Array]:
    """The quantiles and the mean of the tail of a mixture of `size` steps. A `short` position counts from above."""

    def quantiles(chances: Array) -> Array:
        return probabilities.mixture_quantiles(distribution, weights, size, 1 - chances if short else chances, discrete)

    found, tail = dict(zip(asked, quantiles(np.array(list(asked.values()))))), asked["value_at_risk"]
    roots, shares = _legendre(nodes)
    roots, shares, base = (roots + 1) / 2, shares / 2, unwrap(distribution)[0]
    scale = (lambda x: x) if base is distribution else np.log
    edge, further, sign = scale(found["value_at_risk"]), scale(found["lower"]), 1 if short else -1
    halving = np.abs(edge - further)
    # The mean distance beyond the edge is the integral of the tail's probability, which needs no further quantile.
    if discrete:
        lengths = np.maximum(np.ceil(_REACH * halving / nodes * 1.5), 1) * np.ones((2 * nodes, 1))
        points = np.floor(edge + sign * (lengths.cumsum(axis=0) - lengths / 2))
    else:
        lengths = _REACH * halving * (shares / (1 - roots) ** 2)[:, None]
        points = edge + sign * _REACH * halving * (roots / (1 - roots))[:, None]
    try:
        if isinstance(base, tfd.Categorical | tfd.FiniteDiscrete):
            raise NotImplementedError("Its states need not be whole numbers.")
        reached = probabilities.mixture_cdf(base, weights, points)
    except NotImplementedError:
        # In the fourth root of the probability the far tail is tame.
        return found | {"expected_shortfall": 4 * shares * roots**3 @ quantiles(tail * roots**4)}
    # Above the support a cdf may have no value, which counts as 0.
    beyond = ((1 - reached) * (reached > 0) if short else reached) / tail
    if base is not distribution:
        beyond = beyond * np.exp(np.where(beyond > _RAREST * short, points, -np.inf))
    return found | {"expected_shortfall": found["value_at_risk"] + sign * (lengths * beyond).sum(axis=0)}


def moments(mixture: Mixture, weights: Array) -> tuple[Array, Array]:
    """The mean and variance at each step of a mixture of one column.

    A value whose logarithm has heavy tails has neither. It gets those that Normal noise would give.
    """
    distribution, base = mixture.distribution, unwrap(mixture.distribution)[0]
    try:
        mean, variance = probabilities.mean(mixture.distribution), np.asarray(base.stddev()) ** 2
        if base is not distribution:
            variance = np.expm1(variance) * np.exp(2 * np.asarray(base.mean()) + variance)
    except NotImplementedError:
        draws = probabilities.sample(distribution, 256, np.random.default_rng(0))
        mean, variance = draws.mean(axis=0), draws.var(axis=0)
    mean, variance = (part.reshape(len(weights), -1) for part in np.broadcast_arrays(mean, variance))
    return weights @ mean, weights @ (variance + (mean - weights @ mean) ** 2)


def held(found: dict[str, Array], portfolio: Portfolio, start: Array) -> dict[str, Array]:
    """Values (steps,) of a single column as those of the portfolio."""
    return {name: portfolio.value(part[:, None], start[:, None])[:, 0] for name, part in found.items()}
