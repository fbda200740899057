"""The priors of terms and of random effects, tuned by evidence."""

from dataclasses import replace

import numpy as np

from ...curves.terms import Term
from ...parameters import Array
from .algebra import invert

# Prior variances fall with one of these powers of the order: from nearly white to smoother than a cubic spline's 4.
_POWERS = (1.0, 2.0, 3.0, 4.0, 7.0)
# Ratios of prior variance to noise along the best-determined direction: from negligible to the limit of rounding.
_SIGNALS = np.logspace(-1.3, 11, 64)
# When an order departs from the power law, the law counts as this many observed weights. Tuned on seasonal curves.
_LAW_COUNTS = 2


def best_variances(information: Array, score: Array, orders: Array) -> Array:
    """The prior variances (weights,), a power of `orders`, that maximise the evidence. Order 0 is left free.

    `information` is that of the weights, and `score` their score where all are zero.
    """
    free, variances = orders == 0, np.full(len(orders), np.inf)
    if free.all():
        return variances
    explained = information[np.ix_(~free, free)] @ np.linalg.pinv(information[np.ix_(free, free)], hermitian=True)
    information = information[~free][:, ~free] - explained @ information[free][:, ~free]
    score, best = score[~free] - explained @ score[free], -np.inf
    for power in _POWERS if np.ptp(orders[~free]) else (0.0,):
        root = orders[~free] ** (-power / 2)
        values, vectors = np.linalg.eigh(information * np.outer(root, root))
        values = np.maximum(values, 1e-13 * values[-1] + 1e-200)
        amplitudes = _SIGNALS[:, None] / values[-1]
        gains = amplitudes * ((root * score) @ vectors) ** 2 / (1 + amplitudes * values) - np.log1p(amplitudes * values)
        if (evidence := gains.sum(axis=1)).max() > best:
            best, variances[~free] = evidence.max(), amplitudes[evidence.argmax()] * root**2
    return variances


def tune(term: Term, weights: Array, covariance: Array) -> Term:
    """The term with its prior tuned by evidence, given the posterior of its weights under the present prior.

    Each order may depart from the best power law as far as its own weights say.
    """
    variances = term.variances.copy()
    for orders in term.orders:
        group = orders > 0
        precision = invert(covariance[np.ix_(group, group)])
        score, information = precision @ weights[group], precision - np.diag(1 / variances[group])
        if np.median(np.diag(information) * variances[group]) < 1e-6:
            continue
        values, vectors = np.linalg.eigh(information)
        information = vectors * np.maximum(values, 1e-9 * np.diag(precision).min()) @ vectors.T
        law = best_variances(information, score, orders[group])
        posterior, same = invert(information + np.diag(1 / law)), orders[group, None] == orders[group]
        moments = same @ ((posterior @ score) ** 2 + np.diag(posterior))
        # The floor keeps the weights' own information recoverable from their posterior at the next turn.
        floor = 1e-4 / np.median(np.diag(information))
        variances[group] = np.maximum((_LAW_COUNTS * law + moments) / (_LAW_COUNTS + same.sum(axis=1)), floor)
    return replace(term, variances=np.minimum(variances, term.largest_variances))


def random_effects(offsets: Array, score: Array, information: Array) -> tuple[Array, Array, float]:
    """Each series' offset and its standard deviation, and their spread, by restricted maximum likelihood."""
    seen = information > 0
    response, noise = offsets[seen] + score[seen] / information[seen], 1 / information[seen]
    spreads = np.geomspace(1e-3 * noise.min(), 10 * max(response.var(), noise.min()), 200)[:, None]
    precision = 1 / (spreads + noise)
    means = precision @ response / precision.sum(axis=1)
    deviance = (precision * (response - means[:, None]) ** 2 - np.log(precision)).sum(axis=1)
    best = int(np.argmin(deviance + np.log(precision.sum(axis=1))))
    spread, shrink = float(spreads[best, 0]), spreads[best] * precision[best]
    estimates, sd = np.zeros(len(offsets)), np.full(len(offsets), np.sqrt(spread))
    estimates[seen], sd[seen] = shrink * (response - means[best]), np.sqrt(shrink * noise)
    return estimates, sd, float(np.sqrt(spread))
