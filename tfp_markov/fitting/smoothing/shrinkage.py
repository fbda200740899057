"""The priors of terms and of random effects, tuned by evidence."""

from dataclasses import replace

import numpy as np

from ...curves.terms import Term
from ...parameters import Array
from .algebra import invert


def tune(term: Term, weights: Array, covariance: Array) -> Term:
    """The term with the prior under which its data are most probable, given its posterior under the present one."""
    variances = term.variances.copy()
    for orders in term.orders:
        group = orders > 0
        variances[group] = _prior(orders[group], variances[group], weights[group], covariance[np.ix_(group, group)])
    return replace(term, variances=np.minimum(variances, term.largest_variances))


def _prior(orders: Array, variances: Array, weights: Array, covariance: Array) -> Array:
    """Variances fall with the order by one of a few laws. Each order may then depart from it as far as its data say."""
    precision = invert(covariance)
    score, information = precision @ weights, precision - np.diag(1 / variances)
    if np.median(np.diag(information) * variances) < 1e-6:
        return variances
    values, vectors = np.linalg.eigh(information)
    information = vectors * np.maximum(values, 1e-9 * np.diag(precision).min()) @ vectors.T
    orders = orders / orders.min()
    noise = 1 / np.median(np.diag(information))
    largest = max(1e2 * np.max(np.square(score / np.diag(information))), noise)
    laws = [orders**-power for power in (1.0, 2.0, 4.0, 7.0)] + [
        np.exp(-rate * (orders**2 - 1)) for rate in (0.03, 0.15, 0.6)
    ]
    candidates = np.array([a * np.maximum(law, 1e-14) for law in laws for a in np.geomspace(noise / 20, largest, 14)])
    root = np.sqrt(candidates)
    matrices = root[:, :, None] * information * root[:, None, :] + np.eye(len(score))
    solved = np.linalg.solve(matrices, (root * score)[..., None])[..., 0]
    best = np.argmax((solved * root * score).sum(axis=1) - np.linalg.slogdet(matrices)[1])
    second_moments = candidates[best] * (solved[best] ** 2 + np.diag(np.linalg.inv(matrices[best])))
    same = orders[:, None] == orders
    # The floor keeps the weights' own information recoverable from their posterior at the next turn.
    return np.maximum((2 * candidates[best] + same @ second_moments) / (2 + same.sum(axis=1)), 1e-4 * noise)


def random_effects(offsets: Array, score: Array, information: Array) -> tuple[Array, Array, float]:
    """Each series' offset and its standard deviation, and their spread, by restricted maximum likelihood."""
    seen = information > 0
    response, noise = offsets[seen] + score[seen] / information[seen], 1 / information[seen]
    spreads = np.geomspace(1e-3 * noise.min(), 10 * max(response.var(), noise.min()), 200)[:, None]
    precision = 1 / (spreads + noise)
    means = precision @ response / precision.sum(axis=1)
    deviance = (precision * (response - means[:, None]) ** 2 - np.log(precision)).sum(axis=1) + np.log(
        precision.sum(axis=1)
    )
    best = int(deviance.argmin())
    spread, shrink = float(spreads[best, 0]), spreads[best] * precision[best]
    estimates, sd = np.zeros(len(offsets)), np.full(len(offsets), np.sqrt(spread))
    estimates[seen], sd[seen] = shrink * (response - means[best]), np.sqrt(shrink * noise)
    return estimates, sd, float(np.sqrt(spread))
