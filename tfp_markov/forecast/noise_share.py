"""The posterior of signal against noise on short data, where a Normal approximation misses most of it.

Few values fit about equally as a rough state seen exactly and as a calm one under noise. A fit ends anywhere on that
bent ridge, often where one of the two has vanished. So the levels of the positive parameters are drawn from the exact
likelihood, by adaptive importance sampling.
"""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from ..data.steps import Steps
from ..interface import Model, with_role
from ..parameters import Array, Positive

Shifts = dict[str, Array]

# The approximation will do while no scale's logarithm has more than this standard deviation.
_SETTLED = 0.25
# The logarithm of a level that is no scale or rate of reversion has this prior sd about its estimate.
_OTHER_SD = 2.0
# Each round has so many draws, at about these distances from those of the last, whose weights are first flattened.
_DRAWS, _WIDTHS = 384, (1.2, 0.5, 0.3)
# Among more levels than this, too few draws would come near the posterior.
_MOST_LEVELS = 4


def open_levels(model: Model, shifts: Mapping[str, Array]) -> Shifts:
    """The mean (draws, components) of the `shifts` of each positive parameter, if the share of noise is open."""
    curves = model.parameter_curves
    levels = {
        name: own.mean(axis=1)
        for name, own in shifts.items()
        if isinstance((curve := curves[name]).constraint, Positive) and not (curve.level_prior or curve.random_effect)
    }
    sds = [levels[name].std(axis=0).max() for name in with_role(model, "scale", "error") if name in levels]
    is_few = sum(own.shape[1] for own in levels.values()) <= _MOST_LEVELS
    return levels if is_few and max(sds, default=0) > _SETTLED else {}


def explored(
    model: Model, steps: Steps, levels: Shifts, log_prob: Callable[[Shifts], Array], random: np.random.Generator
) -> Shifts:
    """Posterior draws of the `levels`, from a search that starts at them."""
    sizes = [own.shape[1] for own in levels.values()]
    roles = np.repeat([model.parameters[name].role or "" for name in levels], sizes)
    middle = tf.constant([np.median(steps.t)], tf.float64)
    per_step = np.hstack([model.parameter_curves[name].value(middle)[0] for name in levels]) * np.median(steps.dt)

    def named(points: Array) -> Shifts:
        return dict(zip(levels, np.split(points, np.cumsum(sizes)[:-1], axis=1)))

    def log_posterior(points: Array) -> Array:
        # Flat in each scale. With reversion, that is the stationary one, and the prior is flat in exp(-rate dt) too.
        kinds = np.isin(roles, ("scale", "error")), roles == "reversion"
        densities = points, points / 2 - per_step * np.exp(points.clip(max=50))
        log_prior = np.select(kinds, densities, -((points / _OTHER_SD) ** 2) / 2).sum(axis=1)
        return np.nan_to_num(log_prob(named(points)) + log_prior, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    centres = np.hstack([*levels.values()])
    points, values, kernels = np.zeros((0, len(roles))), np.zeros(0), []
    for width in _WIDTHS:
        kernels.append((centres, width))
        new = np.resize(centres, (_DRAWS, len(roles))) + width * random.standard_normal((_DRAWS, len(roles)))
        points, values = np.vstack([points, new]), np.append(values, log_posterior(new))
        # Each point counts as a draw from the mixture of all rounds.
        densities = [-cdist(points, own, "sqeuclidean") / 2 / sd**2 - len(roles) * np.log(sd) for own, sd in kernels]
        log_weights = values - logsumexp(np.hstack(densities), axis=1)
        shares = np.cumsum(softmax(log_weights if width == _WIDTHS[-1] else log_weights / 2))
        centres = points[np.searchsorted(shares[:-1], (random.permutation(len(centres)) + 0.5) / len(centres))]
    return named(centres)
