"""The size of a group of weights whose prior variances are known up to a factor, the amplitude.

An amplitude is the variance that the group adds to a curve, times the information of one observation. Its root has a
half-Cauchy prior, which leaves room for any size.
"""

import numpy as np

from ...parameters import Array
from .priors import LOG_PRIOR_FLAT

# From negligible to the limit of rounding. A usual effect has a fifth of the standard deviation of the noise.
LADDER, USUAL = np.logspace(-7, 14, 85), 0.04
_PRIOR = np.sqrt(LADDER / USUAL) / (1 + LADDER / USUAL)
_PRIOR /= _PRIOR.sum()


def gains(amplitudes: Array, information: Array, score: Array) -> Array:
    """The log Bayes factor (..., amplitudes) of weights with each prior variance, against weights of zero.

    `information` and `score` (..., weights) are along independent directions.
    """
    signal = amplitudes[:, None] * information[..., None, :]
    return (amplitudes[:, None] * score[..., None, :] ** 2 / (1 + signal) - np.log1p(signal)).sum(axis=-1) / 2


def posterior(information: Array, score: Array) -> tuple[float, Array]:
    """The log Bayes factor of a group against none, and the probability of each rung of the ladder given the group."""
    own = gains(LADDER, information, score)
    odds = _PRIOR * np.exp(own - own.max())
    return float(own.max() + np.log(odds.sum())), odds / odds.sum()


def typical(information: Array, score: Array) -> tuple[float, float]:
    """The amplitude that gives the posterior mean of the effective degrees of freedom, and the log Bayes factor.

    Both allow for the group being absent, which is as likely as that a curve is flat.
    Unlike the most probable amplitude, it moves smoothly with the data, and leaves a doubtful effect a band.
    """
    evidence, shares = posterior(information, score)
    evidence = float(np.logaddexp(LOG_PRIOR_FLAT, np.log1p(-np.exp(LOG_PRIOR_FLAT)) + evidence))
    none = np.exp(LOG_PRIOR_FLAT - evidence)
    signal = LADDER[:, None] * information
    used, left = (signal / (1 + signal)).sum(axis=1), (1 / (1 + signal)).sum(axis=1)
    odds = (1 - none) * shares @ used / ((1 - none) * shares @ left + none * len(score))
    return float(np.exp(np.interp(np.log(odds + 1e-300), np.log(used / left), np.log(LADDER)))), evidence
