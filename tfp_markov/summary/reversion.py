"""An interval and a median-unbiased value for a constant speed of reversion.

Unless the data span many half-lives, the estimate of kappa is biased upward and far from Normal. The law of its
t-statistic depends on little but kappa times the span ("local to unity": Phillips, 1987). That law is simulated on a
coarse copy of the data's own design, with fixed random numbers, and inverted (the grid bootstrap of Hansen, 1999).
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from .. import transitions
from ..curves import Constant, Curve, Learned, Linear
from ..data.steps import Steps
from ..distributions.information import unwrap
from ..interface import Model, from_values, with_role
from ..parameters import Array, Positive

# With kappa times the step beyond this, a value is as good as unrelated to the one before.
FASTEST = 7.0
# The values of kappa times the total span at which the law is simulated.
_PULLS = np.array([0.0, 2, 5, 11, 24, 50])
_BINS, _PATHS, _MOST_SERIES = 96, 10_000, 12
KEY = "reversion"


@dataclass(frozen=True)
class StatisticLaw:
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


def interval(model: Model, level: float = 0.95) -> tuple[float, float] | None:
    """Limits for kappa that hold the estimate and may reach 0, or None where `median_unbiased` is None."""
    if (found := law(model)) is None:
        return None
    return min(found.solve((1 + level) / 2), found.estimate), max(found.solve((1 - level) / 2), found.estimate)


def corrected(model: Model, name: str, level: float, band: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
    """A parameter's estimate and limits, with those of `interval` if it is the rate and they exist."""
    if name == model._linear_reversion() and (limits := interval(model, level)):
        return band[0], np.full_like(band[0], limits[0]), np.full_like(band[0], limits[1])
    return band


def decays_exponentially(model: Model) -> bool:
    """Whether a step leaves exp(-kappa dt) of a gap. A density that holds the drift leaves 1 - kappa dt."""
    return (sde := model._as_sde()) is None or sde.density not in ("euler", "milstein")


def median_unbiased(model: Model) -> float | None:
    """The kappa that is too high as often as too low.

    None unless the model is fitted to one column without observation noise, reverts linearly, and has a `Constant`
    kappa and a mu that is given, `Constant` or `Linear`, neither with a random effect or a prior.
    """
    return None if (found := law(model)) is None else found.solve(0.5)


def law(model: Model) -> StatisticLaw | None:
    """The law of the t-statistic of kappa, for the models that `median_unbiased` describes."""
    rate, levels = model._linear_reversion(), with_role(model, "level")
    if rate is None or len(levels) != 1 or model.fitted is None or model.has_memory or len(model.columns) > 1:
        return None
    kappa, mu = model.parameter_curves[rate], model.parameter_curves[levels[0]]
    if model.fitted.skipped or not isinstance(kappa, Constant) or not kappa.estimates or kappa.random_effect:
        return None
    if not isinstance(kappa.constraint, Positive) or kappa.level_prior or mu.level_prior:
        return None
    if isinstance(mu, Learned) and (mu.random_effect or not isinstance(mu, Constant | Linear)):
        return None
    return from_values(model, KEY, lambda _: _measure(model, kappa, mu), None)


def _measure(model: Model, kappa: Constant, mu: Curve) -> StatisticLaw | None:
    if not 0 < (relative := float(kappa.estimates[0].sd(np.zeros(1))[0])) < np.inf:
        return None
    steps, regressors = model.steps(model.fitted), isinstance(mu, Learned) + isinstance(mu, Linear)

    def view(distribution: Any, chunk: Steps) -> Array:
        base, pull_back = unwrap(distribution)
        x, y = pull_back(tf.constant(chunk.x)), pull_back(tf.constant(chunk.y))
        return np.stack(np.broadcast_arrays(x, y - base.mean(), base.stddev()), axis=1)

    x, residual, sd = transitions.over_chunks(model, steps, view).T
    if regressors:
        trend, weight = _trend(steps.t, regressors), steps.dt / sd
        gap = x - x[0] - trend @ np.linalg.lstsq(trend * weight[:, None], (x - x[0]) * weight)[0]
    else:
        gap = x - mu.value(tf.constant(steps.t)).numpy()[:, 0]

    estimate = float(kappa.value(tf.zeros(1, tf.float64))[0, 0])
    step = float(np.median(steps.dt)) if decays_exponentially(model) else 0.0
    centre, error, regressor = estimate, estimate * relative, gap * steps.dt / sd
    information = max(regressor @ regressor, 1e-300)
    if estimate * np.sqrt(information) < 0.5 and estimate * step < 0.5:
        # Near the edge kappa = 0 the fit's own error means little. One step of least squares looks beyond that edge.
        centre, error = estimate - regressor @ (residual / sd) / information, information**-0.5
    return StatisticLaw(estimate, centre, error, step, *_simulate(steps, sd, gap, regressors))


def _trend(t: Array, count: int) -> Array:
    return np.vander((t - t.mean()) / (np.ptp(t) or 1.0), count)


@cache
def _shocks() -> Array:
    return np.random.default_rng(0).standard_normal((_BINS + _MOST_SERIES, _PATHS), np.float32)


def _bins(steps: Steps, clock: Array) -> Array:
    """The first rows and the ends of about `_BINS` equally long runs of steps, each within one series."""
    starts = np.flatnonzero(steps.first)
    ends = np.append(starts[1:], steps.size)
    if len(starts) > _MOST_SERIES:
        # A few series stand for all, each picked with a chance that grows with its span.
        picked = np.unique(np.searchsorted(clock[ends], (np.arange(_MOST_SERIES) + 0.5) / _MOST_SERIES * clock[-1]))
        starts, ends = starts[picked], ends[picked]
    spans, bins = clock[ends] - clock[starts], []
    for start, end, count in zip(starts, ends, np.ceil(_BINS * spans / spans.sum()).astype(int)):
        cuts = np.unique(np.searchsorted(clock, np.linspace(clock[start], clock[end], count + 1)).clip(start, end))
        bins.append([cuts[:-1], cuts[1:]])
    return np.hstack(bins)


def _simulate(steps: Steps, sd: Array, gap: Array, regressors: int) -> tuple[Array, Array]:
    """Kappas, and the statistic's moments (3, kappas) for series with these lengths, noise and starting `gap` to mu."""
    clock, variance = (np.append(0.0, np.cumsum(values)) for values in (steps.dt, sd**2))
    first, last = _bins(steps, clock)
    length, noise = clock[last] - clock[first], np.sqrt(variance[last] - variance[first])
    span, unit = length.sum(), np.linalg.norm(noise)
    length, noise, start = length / span, np.maximum(noise / unit, 1e-9), (gap[first] / unit).astype(np.float32)

    # Beyond one reversion per bin, the bins would be too coarse.
    pulls = _PULLS[: max(2, np.searchsorted(_PULLS, 0.7 * len(first)))]
    rate = length[:, None] * pulls
    keep, spread = np.exp(-rate), noise[:, None] * np.sqrt(special.exprel(-2 * rate))
    weight = length[:, None] * keep / spread
    # What mu can absorb, as orthonormal columns (bins, regressors, pulls).
    basis = np.linalg.qr(weight.T[..., None] * _trend(steps.t[first], regressors))[0].transpose(1, 2, 0)
    # In a bin of many steps, the state has on average taken half of the bin's own shock (Ito's formula).
    half = weight * spread * (1 - 1 / (last - first))[:, None] / 2
    keep, spread, weight, basis, half = (a[..., None].astype(np.float32) for a in (keep, spread, weight, basis, half))

    shocks = _shocks()[: len(first)]
    state, score, information = np.zeros((3, len(pulls), _PATHS), np.float32)
    score -= half.sum(axis=0)
    information += (half**2).sum(axis=0)
    absorbed = np.zeros((basis.shape[1], *state.shape), np.float32)
    for k, shock in enumerate(shocks):
        if steps.first[first[k]]:
            state[:] = start[k]
        regressor = weight[k] * (state - start[0] * bool(regressors)) + half[k] * shock
        score += regressor * shock
        information += regressor**2
        absorbed += basis[k] * regressor
        state = keep[k] * state + spread[k] * shock
    score -= (absorbed * np.tensordot(basis[..., 0], shocks, (0, 0))).sum(axis=0)
    left = np.maximum(information - (absorbed**2).sum(axis=0), 1e-5 * information + 1e-30)
    statistic = (-score / np.sqrt(left)).astype(float)
    mean, deviation = statistic.mean(axis=1), np.maximum(statistic.std(axis=1), 1e-3)
    centred = (statistic - mean[:, None]) / deviation[:, None]
    moments = np.stack([mean, deviation - 1, np.mean(centred**2 * centred, axis=1)])
    return pulls / span, moments * np.sqrt(span / clock[-1])
