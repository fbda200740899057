"""Where outcomes fall in TFP distributions, and the quantiles of mixtures of them."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.optimize.elementwise import find_root
from scipy.special import ndtr, ndtri, stdtr
from scipy.stats import qmc
from tensorflow_probability.python.distributions.distribution import DiscreteDistributionMixin

from ..distributions import tfb, tfd
from ..parameters import Array

# The number of draws among which an outcome is ranked where there is no cdf.
_DRAWS = 199


def without_exp(distribution: Any) -> tuple[Any, bool]:
    """The distribution of the logarithm if this one is an exponential, or else itself, and which of the two."""
    if isinstance(distribution, tfd.TransformedDistribution) and isinstance(distribution.bijector, tfb.Exp):
        return distribution.distribution, True
    return distribution, False


def is_discrete(distribution: Any, outcomes: Array) -> bool:
    """Whether the outcomes are counts or categories."""
    if isinstance(distribution, DiscreteDistributionMixin | tfd.FiniteDiscrete) or not distribution.dtype.is_floating:
        return True
    if distribution.reparameterization_type == tfd.FULLY_REPARAMETERIZED or (outcomes % 1 > 0).any():
        return False
    draws = _sample(distribution, 2, np.random.default_rng(0))
    return bool(np.all(draws[np.isfinite(draws)] % 1 == 0))


def has_mean(distribution: Any) -> bool:
    inner, logged = without_exp(distribution)
    return not (logged and isinstance(inner, tfd.StudentT | tfd.MultivariateStudentTLinearOperator))


def even_normals(dimension: int, count: int) -> Array:
    """Standard Normal points (dimension, count) that are evenly spread, in opposite pairs, and of variance 1."""
    if not dimension:
        return np.zeros((0, count))
    points = qmc.MultivariateNormalQMC(np.zeros(dimension), rng=0).random(count // 2).T
    return np.hstack([points, -points]) / np.sqrt(np.mean(points**2, axis=1, keepdims=True))


def cdf(distribution: Any, outcomes: Array) -> Array:
    if type(distribution) is tfd.StudentT:  # SciPy's is several times faster
        df, loc, scale = map(np.asarray, (distribution.df, distribution.loc, distribution.scale))
        return stdtr(df, (outcomes - loc) / scale)
    if isinstance(distribution, tfd.Categorical | tfd.FiniteDiscrete):
        masses = np.asarray(distribution.probs_parameter())
        states = np.asarray(getattr(distribution, "outcomes", range(masses.shape[-1])))
        return (masses * (states <= outcomes[..., None])).sum(axis=-1)
    return distribution.cdf(tf.constant(outcomes)).numpy()


def locate(distribution: Any, outcomes: Array, discrete: bool, random: np.random.Generator) -> Array:
    """The probability of less than each outcome, and of no more than it, as (2, steps, columns).

    A column is taken given the columns before it (Rosenblatt, 1952), which whitens correlated noise.
    """
    distribution, logged = without_exp(distribution)
    outcomes = np.log(outcomes) if logged else outcomes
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


def mixture_quantiles(distribution: Any, weights: Array, probabilities: Array, discrete: bool) -> Array:
    """A quantile for each step of a mixture whose components come one after another, each with all the steps."""
    distribution, logged = without_exp(distribution)
    try:
        quantiles = _invert(distribution, weights, probabilities, discrete)
    except NotImplementedError:
        draws = _sample(distribution, max(4096 // len(weights), 8), np.random.default_rng(0))
        draws = draws.reshape(-1, len(probabilities)).T
        shares = np.resize(weights, draws.shape[1])[np.argsort(draws, axis=1)].cumsum(axis=1)
        ranks = (shares < probabilities[:, None] * shares[:, -1:]).sum(axis=1)
        quantiles = np.sort(draws, axis=1)[np.arange(len(draws)), ranks]
    return np.exp(quantiles) if logged else quantiles


def _invert(distribution: Any, weights: Array, probabilities: Array, discrete: bool) -> Array:
    mean, sd = (np.reshape(part, (len(weights), -1)) for part in (distribution.mean(), distribution.stddev()))
    if isinstance(distribution, tfd.FiniteDiscrete) or not np.isfinite(mean + sd).all():
        raise NotImplementedError("The search needs moments for its bracket, and whole numbers if it is discrete.")
    centre = weights @ mean
    spread = np.sqrt(weights @ (sd**2 + (mean - centre) ** 2)) + discrete

    def excess(standardised: Array, rows: Array) -> Array:
        trial = centre.copy()
        trial[rows] += standardised * spread[rows]
        reached = cdf(distribution, np.tile(np.floor(trial) if discrete else trial, len(weights)))
        # On the Normal scale the function is nearly straight, and few iterations are needed.
        reached = weights @ np.nan_to_num(reached).reshape(len(weights), -1)[:, rows]
        return normal_scores(reached) - ndtri(probabilities[rows])

    # Cantelli's inequality brackets the quantile of any distribution.
    odds = np.sqrt(probabilities / (1 - probabilities))
    tolerances = {"xatol": 0.01 / spread.max()} if discrete else {"fatol": 1e-7}
    found = find_root(excess, (-1.01 / odds, 1.01 * odds), args=(np.arange(len(centre)),), tolerances=tolerances)
    # Where the cdf jumps, as it may at the edge of the support, the quantile is the value after the jump.
    root = np.where(np.abs(found.f_x) < 1e-6, found.x, found.bracket[1])
    return np.round(centre + root * spread) + 0.0 if discrete else centre + root * spread


def _locate_vectors(distribution: Any, outcomes: Array) -> Array:
    student = isinstance(distribution, tfd.MultivariateStudentTLinearOperator)
    if not student and not isinstance(distribution, tfd.MultivariateNormalLinearOperator):
        raise NotImplementedError("Only Normal and Student-t vectors have their conditionals in closed form.")
    white = _whiten(outcomes - np.asarray(distribution.mean()), np.asarray(distribution.covariance()))
    if not student:
        return ndtr(white)
    # Each coordinate that is known adds a degree of freedom and tells of the common scale (Ding, 2016).
    df, seen = np.asarray(distribution.df)[..., None], ~np.isnan(outcomes)
    known, squares = np.cumsum(seen, axis=1) - seen, np.cumsum(white**2, axis=1) - white**2
    return stdtr(df + known, white * np.sqrt((df + known) / (df - 2 + squares)))


def _whiten(errors: Array, covariance: Array) -> Array:
    """Uncorrelated errors (..., steps, columns) of variance 1. A missing one becomes 0 and leaves the others alone."""
    missing = np.isnan(errors.reshape(-1, *errors.shape[-2:])[0])
    covariance = np.where(missing[:, :, None] | missing[:, None, :], np.eye(errors.shape[-1]), covariance)
    return np.einsum("nij,...nj->...ni", np.linalg.inv(np.linalg.cholesky(covariance)), np.where(missing, 0.0, errors))


def _rank(distribution: Any, outcomes: Array, discrete: bool, random: np.random.Generator) -> tuple[Array, Array]:
    """The outcome's rank among draws. It is one more draw if the model is right, so the rank is uniform."""
    values = np.concatenate([outcomes[None], _sample(distribution, _DRAWS, random)])
    if distribution.event_shape.rank and not discrete:
        values -= np.nanmean(values, axis=0)
        values = _whiten(values, np.einsum("kni,knj->nij", values, values) / _DRAWS)
    return (values < values[0]).mean(axis=0), (values <= values[0]).mean(axis=0)


def _sample(distribution: Any, count: int, random: np.random.Generator) -> Array:
    seed = tf.constant(random.integers(2**31, size=2), tf.int32)
    return distribution.sample(count, seed=seed).numpy().astype(float)
