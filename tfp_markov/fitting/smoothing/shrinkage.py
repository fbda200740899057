"""The priors of terms and of random effects, tuned by evidence."""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth
from scipy.optimize import minimize_scalar

from ...curves.terms import Term
from ...parameters import Array
from .algebra import inverse_root, invert
from .amplitudes import gains
from .mixtures import covering_variance

# Prior variances fall with one of these powers of the order: from nearly white to smoother than a cubic spline's 4.
_POWERS = (1.0, 2.0, 3.0, 4.0, 7.0)
# Ratios of prior variance to noise along the best-determined direction: from negligible to the limit of rounding.
_SIGNALS = np.logspace(-1.3, 11, 64)
# When an order departs from the power law, the law counts as this many observed weights. Tuned on seasonal curves.
_LAW_COUNTS = 2
# The variance of offsets is sought on a ladder of so many rungs, up to this multiple of the variance of the responses.
_RUNGS, _WIDEST = 80, 30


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
        amplitudes = _SIGNALS / values[-1]
        if (evidence := gains(amplitudes, values, (root * score) @ vectors)).max() > best:
            best, variances[~free] = evidence.max(), amplitudes[evidence.argmax()] * root**2
    return variances


def tune(term: Term, weights: Array, covariance: Array) -> Term:
    """The term with its prior tuned by evidence, given the posterior of its weights under the present prior.

    Each order may depart from the best power law as far as its own weights say.
    """
    variances = term.variances.copy()
    for orders in filter(np.any, term.orders):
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


def spread(response: Array, noise: Array, contrasts: Array, information: Array, score: Array) -> tuple[float, float]:
    """The standard deviation of offsets by restricted likelihood, and the one that gives a Student-t's 95% interval.

    Each series has a `response` with the variance `noise`. What those say along the `contrasts` (series, k) is
    replaced by the `information` (k, k) and the `score` at zero that remain beside the other unknowns.
    """
    typical, (values, vectors) = float(np.median(noise)), np.linalg.eigh(information)
    values, squares = np.maximum(values, 0.0), (score @ vectors) ** 2
    fixed, response = orth(np.column_stack([np.ones(len(noise)), contrasts])), response - response.mean()

    def deviance(log_variance: float) -> float:
        precision, variance = 1 / (np.exp(log_variance) + noise), np.exp(log_variance)
        root = inverse_root(fixed.T * precision @ fixed)
        left = precision @ response**2 - np.square(precision * response @ fixed @ root).sum()
        along = np.log1p(variance * values) - variance * squares / (1 + variance * values)
        return float(left - np.log(precision).sum() - 2 * np.log(np.diag(root)).sum() + along.sum())

    ladder = np.log(np.geomspace(1e-3 * noise.min(), _WIDEST * max(response.var(), typical), _RUNGS))
    deviances = np.array([deviance(rung) for rung in ladder])
    around = ladder[np.clip(deviances.argmin() + np.array([-1, 1]), 0, _RUNGS - 1)]
    best = float(np.exp(minimize_scalar(deviance, bounds=around, options={"xatol": 1e-3}).x))
    # A prior that is uniform in the log of the total variance gives the t distribution, where series are alike.
    totals = np.exp(ladder) + typical
    masses = np.exp((deviances.min() - deviances) / 2) * np.exp(ladder) / totals
    total = covering_variance(masses / masses.sum(), np.zeros(_RUNGS), totals)
    return float(np.sqrt(best)), float(np.sqrt(np.maximum(total - typical, best)))
