"""Where paths start if some columns are blank at the origin: those have moved on unseen since their last values.

A Kalman filter runs from the last complete row, with each step linearised about the last known values as in the fit.
Its noise is that of the forecast, so the other columns count by the latest scales and correlations.
"""

from typing import Any, NamedTuple

import numpy as np

from ..data.steps import Steps
from ..distributions import noise
from ..distributions.information import unwrap
from ..errors import warn
from ..parameters import Array
from . import probabilities
from .mixtures import ROWS
from .observations import fitted_end
from .tracking import Tracker

# The relative change of a state from which a step's slopes are taken. A state below `_SMALL` counts as that large.
_NUDGE, _SMALL = 1e-5, 1e-3
# Relative to the variances, for columns that move as one.
_JITTER = 1e-10


class Unseen(NamedTuple):
    """The `mean` and `covariance` of how far each origin's states (order * columns) are from their last values.

    That is between logarithms if the values are `logarithmic`. They stay within their `support`, and may be `whole`.
    """

    mean: Array
    covariance: Array
    logarithmic: bool
    support: tuple[float, float]
    whole: bool

    def moved(self, last: Array, changes: Array) -> Array:
        """The `last` values after `changes` that were drawn from this law."""
        changes = changes.reshape(last.shape)
        values = last * np.exp(changes) if self.logarithmic else last + changes
        values = values.clip(*(last + (1 - _NUDGE) * (bound - last) for bound in self.support))
        return values.round() if self.whole else values


def are_blank(steps: Steps, rows: Array) -> Array:
    """Which of these steps start from a row that lacks some column."""
    return np.zeros(len(rows), bool) if steps.known is None else ~steps.known[rows].all(axis=1)


def unseen(tracker: Tracker, steps: Steps, rows: Array) -> Unseen | None:
    """The law at the start of each of these `rows` of all the `steps`. None if nothing is blank there."""
    if not are_blank(steps, rows).any() or tracker.model._hidden_state() is not None:
        return None
    follows = are_blank(steps, numbers := np.arange(steps.size)) & ~steps.first
    runs = np.cumsum(~follows)
    if not len(ends := numbers[follows & np.isin(runs, runs[rows]) & (numbers <= rows.max())]):
        return None
    (width,), size = steps.x.shape[1:], steps.x.shape[1] * tracker.model.order
    few = steps.take(ends - 1)
    # The filters keep only their last state within the fitted times.
    origins = np.minimum(np.maximum(few.t, fitted_end(tracker.model)), steps.t[rows].max())
    count = max(ROWS // (size * width**2), 1)
    try:
        parts = [_linearised(tracker, part, origins[k * count :][:count]) for k, part in enumerate(few.chunks(count))]
    except NotImplementedError:
        warn(
            "Some columns are blank where a forecast starts, and the model's distribution has no mean and stddev to "
            "bridge that with. They go on from their last values, so their risk is too low. End on a complete row."
        )
        return None
    result = Unseen(np.zeros((len(rows), size)), np.zeros((len(rows), size, size)), *parts[0][1])
    for end, (change, slopes, added, outcome) in zip(ends, (own for part in parts for own in zip(*part[0]))):
        if not follows[end - 1]:
            mean, covariance = np.zeros(size), np.zeros((size, size))
        # The newest state comes first, and the earlier ones move along.
        slopes = np.vstack([slopes, np.eye(size - width, size)])
        mean, covariance = slopes @ mean, slopes @ covariance @ slopes.T
        mean[:width] += change
        covariance[:width, :width] += added
        seen, kept = np.flatnonzero(steps.observed[end - 1]), np.append(np.isnan(outcome), np.ones(size - width))
        among = covariance[np.ix_(seen, seen)]
        gain = np.linalg.solve(among + np.diag(_JITTER * np.diag(among) + 1e-300), covariance[seen]).T
        mean = kept * (mean + gain @ (outcome[seen] - mean[seen]))
        covariance = np.outer(kept, kept) * (covariance - gain @ covariance[seen])
        result.mean[rows == end], result.covariance[rows == end] = mean, covariance
    return result


def _linearised(tracker: Tracker, steps: Steps, origins: Array) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
    """For each step from its last known values: the mean change, the slopes, the covariance and the change seen.

    Also the last three fields of `Unseen`.
    """
    last = (steps.x if steps.history is None else steps.history).reshape(steps.size, -1)
    width, size = steps.x.shape[1], last.shape[1]
    nudges = _NUDGE * np.maximum(np.abs(last), _SMALL)
    starts = (last + np.eye(1 + size, size, -1)[:, None] * nudges).reshape(-1, size // width, width)
    rows = np.tile(np.arange(steps.size), 1 + size)
    history = None if steps.history is None else starts
    apart = steps.take(rows)._replace(x=starts[:, 0], y=starts[:, 0], history=history, observed=None, known=None)
    apart = apart._replace(first=np.ones(len(rows), bool))
    targets, points = (origins + steps.time(1.0) - steps.t)[rows], np.zeros((len(tracker.tracks), 1))
    law = tracker.mixture(apart, origins[rows], targets, points).distribution
    means, factors = _moments(law, apart.x.shape)
    logarithmic = unwrap(law)[0] is not law
    link: Any = np.log if logarithmic else np.asarray
    means, factors = means.reshape(1 + size, steps.size, width), factors[: steps.size]
    slopes = np.moveaxis(means[1:] - means[0], 0, -1) / (link(last + nudges) - link(last))[:, None]
    moves = means[0] - link(steps.x), slopes, factors @ factors.swapaxes(1, 2), link(steps.y) - link(steps.x)
    # A law of another family, as of counts, may need states that are no less than zero.
    least = -np.inf if noise.is_noise(law) or last.min() < 0 else 0.0
    support = (least, np.inf) if (sde := tracker.model._as_sde()) is None else sde.support
    return moves, (logarithmic, support, probabilities.is_discrete(law, steps.x))


def _moments(law: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The means and the Cholesky factors of a law, behind any exponential."""
    if noise.is_noise(law):
        mean, factor = noise.moments(law)
        return np.asarray(mean), np.asarray(factor)
    base = unwrap(law)[0]
    return np.reshape(base.mean(), shape), np.reshape(base.stddev(), shape)[..., None] * np.eye(shape[1])
