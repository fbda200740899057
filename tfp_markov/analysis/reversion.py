"""An interval and a median-unbiased value for a constant speed of reversion.

Unless the data span many half-lives, the estimate of kappa is biased upward and far from Normal. The law of its
t-statistic depends on little but kappa times the span ("local to unity": Phillips, 1987). That law is simulated on a
coarse copy of the data's own design, with fixed random numbers, and inverted (the grid bootstrap of Hansen, 1999).
"""

from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from ..curves import Constant, Learned, Linear
from ..data.steps import Steps
from ..distributions.information import unwrap
from ..parameters import Array

# With kappa times the step beyond this, a value is as good as unrelated to the one before.
FASTEST = 7.0
# The values of kappa times the total span at which the law is simulated.
_PULLS = np.array([0.0, 1, 2, 4, 7, 12, 20, 35, 60])
_BINS, _PATHS, _MOST_SERIES = 96, 2000, 12
_laws: WeakKeyDictionary[Any, "_Law"] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Law:
    """The observed t-statistic as a function of the true kappa, and its mean, excess sd and skew at `kappas`."""

    estimate: float
    centre: float
    error: float
    step: float
    kappas: Array
    moments: Array

    def statistic(self, kappa: float) -> float:
        # On the scale of the autoregressive coefficient exp(-kappa step), in which the likelihood is quadratic.
        return (self.centre - kappa) * special.exprel((self.centre - kappa) * self.step) / self.error

    def quantile(self, kappa: float, z: float) -> float:
        # The law nears the Normal with the root of kappa. The quantile is Cornish and Fisher's.
        fade = np.sqrt(self.kappas[-1] / max(kappa, self.kappas[-1]))
        mean, excess, skew = (fade * np.interp(kappa, self.kappas, row) for row in self.moments)
        return mean + (1 + excess) * (z + skew * (z**2 - 1) / 6)

    def solve(self, probability: float) -> float:
        """The kappa under which a statistic below the observed one has this probability."""
        z = special.ndtri(probability)
        top = max(self.centre, 0.0) + (FASTEST / self.step if self.step else 50 * self.error)

        def gap(kappa: float) -> float:
            return self.statistic(kappa) - self.quantile(kappa, z)

        if gap(0.0) <= 0 or gap(top) >= 0:
            return 0.0 if gap(0.0) <= 0 else top
        return optimize.brentq(gap, 0.0, top, xtol=1e-10 * self.error)


def interval(model: Any, level: float = 0.95) -> tuple[float, float] | None:
    """Limits for kappa that hold the estimate and may reach 0, or None where `median_unbiased` is None."""
    if (law := _law(model)) is None:
        return None
    return min(law.solve((1 + level) / 2), law.estimate), max(law.solve((1 - level) / 2), law.estimate)


def median_unbiased(model: Any) -> float | None:
    """The kappa that is too high as often as too low.

    None unless the model is fitted to one column without observation noise, reverts linearly, and has a `Constant`
    kappa and a mu that is given, `Constant` or `Linear`, neither with a random effect.
    """
    return None if (law := _law(model)) is None else law.solve(0.5)


def _law(model: Any) -> _Law | None:
    if not getattr(model, "pulled", False) or model.data is None or model.has_memory or len(model.columns) > 1:
        return None
    kappa, mu = model.parameter_curves["kappa"], model.parameter_curves["mu"]
    if not isinstance(kappa, Constant) or not kappa.estimates or kappa.random_effect:
        return None
    if isinstance(mu, Learned) and (mu.random_effect or not isinstance(mu, Constant | Linear)):
        return None
    if kappa.estimates[0] not in _laws:
        if not 0 < kappa.estimates[0].sd(np.zeros(1))[0] < np.inf:
            return None
        _laws[kappa.estimates[0]] = _measure(model)
    return _laws[kappa.estimates[0]]


def _measure(model: Any) -> _Law:
    kappa, mu = model.parameter_curves["kappa"], model.parameter_curves["mu"]
    steps, regressors = model.steps(model.data), isinstance(mu, Learned) + isinstance(mu, Linear)

    def view(distribution: Any, chunk: Steps) -> Array:
        base, pull_back = unwrap(distribution)
        x, y = pull_back(tf.constant(chunk.x)), pull_back(tf.constant(chunk.y))
        return np.stack(np.broadcast_arrays(x, y - base.mean(), base.stddev()), axis=1)

    x, residual, sd = model.over_chunks(steps, view).T
    if regressors:
        gap = _without(_trend(steps.t, regressors) * (steps.dt / sd)[:, None], (x - x[0]) * steps.dt / sd)
        gap *= sd / steps.dt
    else:
        gap = x - mu.value(tf.constant(steps.t)).numpy()[:, 0]

    estimate = float(kappa.value(tf.zeros(1, tf.float64))[0, 0])
    relative = float(kappa.estimates[0].sd(np.zeros(1))[0])
    step = 0.0 if getattr(model, "density", None) in ("euler", "milstein") else float(np.median(steps.dt))
    centre, error, regressor = estimate, estimate * relative, gap * steps.dt / sd
    information = max(regressor @ regressor, 1e-300)
    if estimate * np.sqrt(information) < 0.5 and estimate * step < 0.5:
        # Near the edge kappa = 0 the fit's own error means little. One step of least squares looks beyond that edge.
        centre, error = estimate - regressor @ (residual / sd) / information, information**-0.5
    return _Law(estimate, centre, error, step, *_simulate(steps, sd, gap, regressors))


def _trend(t: Array, count: int) -> Array:
    return np.vander((t - t.mean()) / (np.ptp(t) or 1.0), count)


def _without(basis: Array, values: Array) -> Array:
    """What is left of `values` (rows, ...) after regressing them on `basis` (rows, regressors)."""
    orthonormal = np.linalg.qr(basis)[0].astype(values.dtype)
    return values - np.tensordot(orthonormal, np.tensordot(orthonormal.T, values, 1), 1)


@cache
def _shocks() -> Array:
    return np.random.default_rng(0).standard_normal((_BINS + _MOST_SERIES, _PATHS), np.float32)


def _simulate(steps: Steps, sd: Array, gap: Array, regressors: int) -> tuple[Array, Array]:
    """Kappas, and the statistic's moments (3, kappas) for series with these lengths, noise and starting `gap` to mu."""
    starts = np.flatnonzero(steps.first)
    ends, clock = np.append(starts[1:], steps.size), np.append(0.0, np.cumsum(steps.dt))
    spans = clock[ends] - clock[starts]
    # Of many series, a few stand for all, each picked with a chance that grows with its span.
    picked = np.arange(len(starts))
    if len(starts) > _MOST_SERIES:
        picked = np.unique(
            np.searchsorted(np.cumsum(spans), (np.arange(_MOST_SERIES) + 0.5) / _MOST_SERIES * clock[-1])
        )
    span, variance, bins = spans[picked].sum(), np.append(0.0, np.cumsum(sd**2)), []
    for series in picked:
        count = int(np.ceil(_BINS * spans[series] / span))
        cuts = np.searchsorted(clock, np.linspace(clock[starts[series]], clock[ends[series]], count + 1))
        cuts = np.unique(np.clip(cuts, starts[series], ends[series]))
        bins.append(np.stack([cuts[:-1], cuts[1:]]))
    first, last = np.hstack(bins)
    length, noise = (clock[last] - clock[first]) / span, np.sqrt(np.maximum(variance[last] - variance[first], 0.0))
    unit = np.linalg.norm(noise)
    noise = np.maximum(noise / unit, 1e-9)

    # Beyond one reversion per bin, the bins would be too coarse.
    pulls = _PULLS[: max(2, np.searchsorted(_PULLS, 0.7 * len(first)))]
    rate = length[:, None, None] * pulls[:, None]
    keep, spread = np.exp(-rate), noise[:, None, None] * np.sqrt(special.exprel(-2 * rate))
    weight = length[:, None, None] * keep / spread
    keep, spread, weight = (part.astype(np.float32) for part in (keep, spread, weight))
    shocks, states = _shocks()[: len(first)], np.empty((len(first), len(pulls), _PATHS), np.float32)
    for k, row in enumerate(first):
        states[k] = gap[row] / unit if steps.first[row] else keep[k - 1] * states[k - 1] + spread[k - 1] * shocks[k - 1]
    states *= weight
    if regressors:
        states = _without(_trend(steps.t[first], regressors) * (length / noise)[:, None], states)
    size = np.sqrt(np.einsum("bkp,bkp->kp", states, states))
    statistic = (-np.einsum("bkp,bp->kp", states, shocks) / np.maximum(size, 1e-30)).astype(float)
    mean, deviation = statistic.mean(axis=1), np.maximum(statistic.std(axis=1), 1e-3)
    skew = np.mean((statistic - mean[:, None]) ** 3, axis=1) / deviation**3
    return pulls / span, np.stack([mean, deviation - 1, skew]) * np.sqrt(span / clock[-1])
