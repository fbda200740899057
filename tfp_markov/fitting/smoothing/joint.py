"""The joint posterior of curves that can do each other's work, averaged over how they might share it.

Each curve is a level, some local shapes and cosines, and has one of a ladder of priors on the cosines. The data fix
little more than what the curves do together, so many combinations of priors are about as likely. Gibbs sampling visits
those, with all weights integrated out.
"""

from collections import Counter
from functools import cache

import numpy as np
from scipy.special import softmax

from ...parameters import Array
from . import priors
from .algebra import inverse_root
from .amplitudes import gains

# The cosines reach so far beyond each end of the data. Their kernels are pairs of a length and whether it is Matérn's.
_MARGIN = 0.25
_KERNELS = ((0.4, False), (0.15, False), (0.06, False), (0.025, False), (0.2, True))
# The prior variance of a curve times its information: from a sliver of one degree of freedom to the limit of rounding.
_SIGNALS = np.logspace(0, 12, 25)
# So many times in all, a curve draws its prior. The first tenth only lead away from the start.
_DRAWS = 400


def cosines(u: Array, count: int) -> Array:
    """The basis (cells, count) at times `u` from 0 to 1."""
    return priors.cosines(np.pi * (u + _MARGIN) / (1 + 2 * _MARGIN), count)[1:].T


def _shapes(count: int) -> Array:
    """The prior variances (kernels, count) of the cosines of a process of variance 1. The last is a random walk."""
    frequencies = np.pi * np.arange(1, count + 1) / (1 + 2 * _MARGIN)
    return np.array([*(priors.spectrum(frequencies, *kernel) for kernel in _KERNELS), 4 / frequencies**2]) + 1e-14


def error_factor(gram: Array, score: Array, blocks: list[Array], units: Array, estimate: Array) -> Array:
    """A square factor of the mean of e eᵀ, where e is the true weights less their `estimate`.

    `gram` is the information of all weights, with the priors of those that are no cosines, and `score` is taken where
    they are zero. `blocks` number each curve's cosines, and `units` are the variances of their levels alone.
    """
    shapes, everything = _shapes(len(blocks[0])), np.arange(len(score))

    def precision(priors: tuple[int | None, ...]) -> Array:
        result = gram.copy()
        for block, unit, prior in zip(blocks, units, priors):
            if prior is not None:
                kernel, rung = divmod(prior, len(_SIGNALS))
                result[block, block] += 1 / (shapes[kernel] * _SIGNALS[rung] * unit)
        return result

    @cache
    def probabilities(priors: tuple[int | None, ...]) -> Array:
        """Of each prior of the curve that has None, given those of the others."""
        own, whole = blocks[curve := priors.index(None)], precision(priors)
        rest = np.delete(everything, own)
        root = inverse_root(whole[np.ix_(rest, rest)])
        links, sd = whole[np.ix_(own, rest)] @ root, np.sqrt(shapes * units[curve])
        information = sd[:, :, None] * (whole[np.ix_(own, own)] - links @ links.T) * sd[:, None]
        values, vectors = np.linalg.eigh(information)
        along = np.einsum("kw,kwv->kv", sd * (score[own] - links @ (score[rest] @ root)), vectors)
        evidences = gains(_SIGNALS, np.maximum(values, 1e-13 * values[:, -1:]), along)
        # The prior is flat in the variance, so a band takes some variation as given. Where one curve moved far more
        # than the other, 95% bands covered 95%; flat in the standard deviation 87%, and in its logarithm 74%.
        return softmax((evidences + np.log(_SIGNALS)).ravel())

    random, visits = np.random.default_rng(0), Counter[tuple[int, ...]]()
    priors = (len(shapes) * len(_SIGNALS) - len(_SIGNALS) // 2,) * len(blocks)
    for draw in range(_DRAWS):
        before, after = priors[: draw % len(blocks)], priors[draw % len(blocks) + 1 :]
        drawn = np.searchsorted(np.cumsum(probabilities((*before, None, *after)))[:-1], random.random())
        priors = (*before, int(drawn), *after)
        visits[priors] += draw >= _DRAWS // 10
    moment = np.zeros_like(gram)
    for priors, count in (+visits).items():
        root = inverse_root(precision(priors))
        miss = root @ (score @ root) - estimate
        moment += count / visits.total() * (root @ root.T + np.outer(miss, miss))
    scale = np.sqrt(np.diag(moment))
    values, vectors = np.linalg.eigh(moment / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0.0))
