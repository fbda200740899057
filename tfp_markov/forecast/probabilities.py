"""Where outcomes fall in TFP distributions, and the quantiles of mixtures of them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri, stdtr
from scipy.stats import qmc

from .. import transitions
from ..distributions import skewed, tfd
from ..distributions.base import Scalar
from ..distributions.information import unwrap
from ..parameters import Array

# The number of draws among which an outcome is ranked where there is no cdf.
_DRAWS = 199
# Of a quantile, on the scale of a standard Normal.
_TOLERANCE = 1e-7
# Up to so many points, a call of a cdf costs more than its numbers do.
_FEW_POINTS = 1 << 14
_NOISES = (tfd.Normal, tfd.StudentT, skewed.SkewStudent)
# Families that are discrete in any dtype. Draws tell for the others.
_DISCRETE = (
    *(tfd.Bernoulli, tfd.BetaBinomial, tfd.Binomial, tfd.Geometric, tfd.NegativeBinomial, tfd.Poisson, tfd.Skellam),
    *(tfd.Categorical, tfd.Empirical, tfd.FiniteDiscrete),
)


def is_discrete(distribution: Any, outcomes: Array) -> bool:
    """Whether the outcomes are counts or categories."""
    if isinstance(distribution, _DISCRETE) or not distribution.dtype.is_floating:
        return True
    if distribution.reparameterization_type == tfd.FULLY_REPARAMETERIZED or (outcomes % 1 > 0).any():
        return False
    draws = sample(distribution, 2, np.random.default_rng(0))
    return bool(np.all(draws[np.isfinite(draws)] % 1 == 0))


def has_mean(distribution: Any) -> bool:
    inner = unwrap(distribution)[0]
    heavy = tfd.StudentT | skewed.SkewStudent | tfd.MultivariateStudentTLinearOperator
    return inner is distribution or not isinstance(inner, heavy)


def mean(distribution: Any) -> Array:
    """The mean. A value whose logarithm has heavy tails has none, and gets that which Normal noise would give."""
    if has_mean(distribution):
        return np.asarray(transitions.centre(distribution))
    inner = unwrap(distribution)[0]
    return np.exp(np.asarray(transitions.centre(inner)) + np.nan_to_num(inner.stddev(), posinf=0.0) ** 2 / 2)


@lru_cache(16)
def even_normals(dimension: int, count: int) -> Array:
    """Standard Normal points (dimension, count) that are evenly spread, in opposite pairs, and of variance 1."""
    if not dimension:
        return np.zeros((0, count))
    points = qmc.MultivariateNormalQMC(np.zeros(dimension), rng=0).random(count // 2).T
    return np.hstack([points, -points]) / np.sqrt(np.mean(points**2, axis=1, keepdims=True))


def cdf(distribution: Any, outcomes: Array) -> Array:
    if type(distribution) in _NOISES:  # SciPy's are several times faster
        standard = (outcomes - np.asarray(distribution.loc)) / np.asarray(distribution.scale)
        if type(distribution) is skewed.SkewStudent:
            return skewed.cdf(standard, np.asarray(distribution.df), np.asarray(distribution.skewness))
        return ndtr(standard) if type(distribution) is tfd.Normal else stdtr(np.asarray(distribution.df), standard)
    if isinstance(distribution, tfd.Categorical | tfd.FiniteDiscrete):
        states, masses = _states(distribution)
        return (masses * (states <= outcomes[..., None])).sum(axis=-1)
    return distribution.cdf(tf.constant(outcomes)).numpy()


def _states(distribution: Any) -> tuple[Array, Array]:
    masses = np.asarray(distribution.probs_parameter())
    outcomes = distribution.outcomes if isinstance(distribution, tfd.FiniteDiscrete) else range(masses.shape[-1])
    return np.asarray(outcomes, float), masses


def locate(distribution: Any, outcomes: Array, discrete: bool, random: np.random.Generator) -> Array:
    """The probability of less than each outcome, and of no more than it, as (2, steps, columns).

    A column is taken given the columns before it (Rosenblatt, 1952), which whitens correlated noise.
    """
    distribution, pull_back = unwrap(distribution)
    outcomes = np.asarray(pull_back(outcomes))
    if isinstance(distribution, tfd.Independent | tfd.Masked):
        distribution = distribution.distribution
    try:
        if distribution.event_shape.rank:
            below = upto = _locate_vectors(distribution, outcomes)
        else:
            upto = cdf(distribution, outcomes)
            below = upto - distribution.prob(tf.constant(outcomes)).numpy() if discrete else upto
    except NotImplementedError:
        below, upto = _rank(distribution, outcomes, discrete, random)
    return np.where(np.isnan(outcomes), np.nan, [below, upto]).reshape(2, len(outcomes), -1)


def uniform(located: Array, random: np.random.Generator) -> Array:
    """A random point between the two probabilities, which is uniform for counts too (Dunn and Smyth, 1996)."""
    below, upto = located
    return below + random.random(below.shape) * (upto - below)


def normal_scores(probabilities: Array) -> Array:
    # Beyond 8 standard deviations a float cannot tell the probability from 1.
    return np.clip(ndtri(np.clip(probabilities, 0, 1)), -8.0, 8.0)


def mixture_quantiles(distribution: Any, weights: Array, size: int, probabilities: Array, discrete: bool) -> Array:
    """Quantiles (probabilities, steps) of a mixture whose components come in turn, each with all `size` steps."""
    base = unwrap(distribution)[0]
    if isinstance(base, tfd.Categorical | tfd.FiniteDiscrete):
        states, masses = _states(base)
        masses = np.broadcast_to(masses, (len(weights) * size, len(states)))
        reached = np.tensordot(weights, masses.reshape(len(weights), -1, len(states)), 1).cumsum(axis=1)
        return states[(reached[:, :-1] < probabilities[:, None, None]).sum(axis=-1)]
    try:
        quantiles = _invert(base, weights, probabilities, discrete)
    except NotImplementedError:
        draws = sample(base, max(4096 // len(weights), 8), np.random.default_rng(0)).reshape(-1, size).T
        shares = np.resize(weights, draws.shape[1])[np.argsort(draws, axis=1)].cumsum(axis=1)
        ranks = [(shares < probability * shares[:, -1:]).sum(axis=1) for probability in probabilities]
        quantiles = np.sort(draws, axis=1)[np.arange(size), ranks]
    return quantiles if base is distribution else np.exp(quantiles)


def mixture_cdf(distribution: Any, weights: Array, points: Array) -> Array:
    """The cdf of such a mixture at `points` (points, steps)."""
    tiled = np.tile(points, len(weights))
    # Other laws may take no more than one outcome for each step.
    at_once = type(distribution) in _NOISES or isinstance(distribution, Scalar) and tiled.size <= _FEW_POINTS
    reached = cdf(distribution, tiled) if at_once else [cdf(distribution, row) for row in tiled]
    return weights @ np.nan_to_num(reached).reshape(len(points), len(weights), -1)


def _rough_moments(distribution: Any) -> tuple[Array, Array, float]:
    """Means and standard deviations, if need be from a few draws, and the factor by which the latter may be short."""
    try:
        return distribution.mean(), distribution.stddev(), 1.01
    except NotImplementedError:
        draws = sample(distribution, 16, np.random.default_rng(0))
        return draws.mean(axis=0), np.where(np.ptp(draws, axis=0) > 0, draws.std(axis=0), np.nan), 100.0


def _invert(distribution: Any, weights: Array, probabilities: Array, discrete: bool) -> Array:
    if len(weights) == 1 and type(distribution) in _NOISES:
        return distribution.quantile(tf.constant(probabilities[:, None])).numpy()
    *moments, margin = _rough_moments(distribution)
    mean, sd = (np.reshape(part, (len(weights), -1)) for part in moments)
    if not np.isfinite(mean + sd).all():
        raise NotImplementedError("The search needs moments for its bracket.")
    centre = weights @ mean
    spread = np.sqrt(weights @ (sd**2 + (mean - centre) ** 2)) + discrete
    shape = len(probabilities), len(centre)
    centre, spread, probabilities = np.tile(centre, shape[0]), np.tile(spread, shape[0]), probabilities.repeat(shape[1])

    def excess(standardised: Array, rows: Array) -> Array:
        trial = centre.copy()
        trial[rows] += standardised * spread[rows]
        reached, unsettled = np.empty(shape), np.flatnonzero(np.bincount(rows // shape[1]))
        points = (np.floor(trial) if discrete else trial).reshape(shape)
        reached[unsettled] = mixture_cdf(distribution, weights, points[unsettled])
        # On the Normal scale the function is nearly straight, and few iterations are needed.
        return normal_scores(reached.ravel()[rows]) - ndtri(probabilities[rows])

    root, rows = ndtri(probabilities), np.arange(len(centre))
    if not discrete:
        root, rows = _secant(excess, root)
    if len(rows):
        # Cantelli's inequality brackets the quantile of any distribution.
        odds = np.sqrt(probabilities / (1 - probabilities))[rows]
        tolerances = {"xatol": 0.01 / spread.max()} if discrete else {"fatol": _TOLERANCE}
        found = find_root(excess, (-margin / odds, margin * odds), args=(rows,), tolerances=tolerances)
        # Where the cdf jumps, as it may at the edge of the support, the quantile is the value after the jump.
        root[rows] = np.where(np.abs(found.f_x) < 10 * _TOLERANCE, found.x, found.bracket[1])
    return np.reshape(np.round(centre + root * spread) + 0.0 if discrete else centre + root * spread, shape)


def _secant(excess: Callable[[Array, Array], Array], start: Array) -> tuple[Array, Array]:
    """Roots of a function whose slope is about 1, and the rows that a few steps from `start` have not settled."""
    rows, roots = np.arange(len(start)), start.copy()
    values, slopes = excess(roots, rows), 1.0
    for _ in range(6):
        if (np.abs(values) < _TOLERANCE).all():
            break
        moves = np.where(np.abs(values) < _TOLERANCE, 0.0, np.clip(-values / slopes, -2, 2))
        roots += moves
        before, values = values, excess(roots, rows)
        slopes = np.maximum((values - before) / np.where(moves == 0, 1.0, moves), 0.02)
    return roots, np.flatnonzero(~(np.abs(values) < _TOLERANCE))


def _locate_vectors(distribution: Any, outcomes: Array) -> Array:
    student = isinstance(distribution, tfd.MultivariateStudentTLinearOperator)
    if not student and not isinstance(distribution, tfd.MultivariateNormalLinearOperator):
        raise NotImplementedError("Only Normal and Student-t vectors have their conditionals in closed form.")
    white = _whiten(outcomes - np.asarray(distribution.mean()), np.asarray(distribution.covariance()))
    if not student:
        return ndtr(white)
    # Each coordinate that is known adds a degree of freedom and tells of the common scale (Ding, 2016).
    df, seen = np.asarray(distribution.df)[..., None], ~np.isnan(outcomes)
    skewness = np.asarray(distribution.skewness) if isinstance(distribution, skewed.SkewStudentVector) else 0.0
    white = seen * skewed.unskewed(white, df, skewness)[0]
    known, squares = np.cumsum(seen, axis=1) - seen, np.cumsum(white**2, axis=1) - white**2
    return skewed.reweighted(stdtr(df + known, white * np.sqrt((df + known) / (df - 2 + squares))), skewness)


def _whiten(errors: Array, covariance: Array) -> Array:
    """Uncorrelated errors (..., steps, columns) of variance 1. A missing one becomes 0 and leaves the others alone."""
    missing = np.isnan(errors.reshape(-1, *errors.shape[-2:])[0])
    covariance = np.where(missing[:, :, None] | missing[:, None, :], np.eye(errors.shape[-1]), covariance)
    return np.einsum("nij,...nj->...ni", np.linalg.inv(np.linalg.cholesky(covariance)), np.where(missing, 0.0, errors))


def _rank(distribution: Any, outcomes: Array, discrete: bool, random: np.random.Generator) -> tuple[Array, Array]:
    """The outcome's rank among draws. It is one more draw if the model is right, so the rank is uniform."""
    values = np.concatenate([outcomes[None], sample(distribution, _DRAWS, random)])
    if distribution.event_shape.rank and not discrete:
        values -= np.nanmean(values, axis=0)
        values = _whiten(values, np.einsum("kni,knj->nij", values, values) / _DRAWS)
    return (values < values[0]).mean(axis=0), (values <= values[0]).mean(axis=0)


def sample(distribution: Any, count: int, random: np.random.Generator) -> Array:
    seed = tf.constant(random.integers(2**31, size=2), tf.int32)
    return distribution.sample(count, seed=seed).numpy().astype(float)
