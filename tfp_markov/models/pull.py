"""What models with the drift kappa (mu - X) have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant, Learned, Varying
from ..data.steps import Steps
from ..errors import FitError, warn
from ..parameters import Array, Tensor, Values
from ..summary import reversion
from .base import MarkovModel

# With kappa times the span of the data below this, only the product of kappa and mu shows in them.
_LEAST_PULL = 0.2
# A rival rate is one of so many, each this much slower than the last, and must gain this much in log evidence.
_RATES, _RATIO, _CLEAR = 11, 1.6, 5.0
# It is sought from so many steps on, and with at most so many shifts of the level, as a curve has no more features.
_FEWEST_STEPS, _MOST_SHIFTS = 50, 40


class Pulled(MarkovModel, built_in=True):
    """A model that is pulled towards `mu` at the speed `kappa`."""

    reverts_linearly = True

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.kappa * (p.mu - x)

    def guess(self, steps: Steps) -> dict[str, Any]:
        return guess_pull(steps)

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]:
        level = self.parameter_curves.get("mu")
        by_series = isinstance(level, Learned) and level.random_effect and steps.series is not None
        if not (isinstance(level, Varying) or by_series) or steps.x.ndim > 1 or steps.size < 10:
            return {}
        steps = steps.thinned(16384)
        # A level that moves, or differs between series, would pass for a lack of reversion. So it is taken out.
        course = np.zeros(steps.size)
        if by_series:
            _, series, counts = np.unique(steps.series, return_inverse=True, return_counts=True)
            course += (np.bincount(series, steps.x + steps.y) / 2 / counts)[series]
        if isinstance(level, Varying):
            course += np.polynomial.Legendre.fit(steps.t, steps.x - course, 1 if steps.size < 100 else 5)(steps.t)
        return {"kappa": guess_pull(steps._replace(x=steps.x - course, y=steps.y - course))["kappa"]}

    def _rival_guess(self, steps: Steps, levels: Mapping[str, Any], evidence: float) -> dict[str, Any]:
        """A quick pull towards a level that jumps, which a smooth or a random level would take for a slow one."""
        curves = self.parameter_curves
        if not (isinstance(curves.get("mu"), Varying) and isinstance(curves.get("kappa"), Constant)):
            return {}
        if self.has_memory or steps.x.ndim > 1 or steps.size < _FEWEST_STEPS or self._linear_reversion() is None:
            return {}
        steps = steps.take(np.argsort(steps.t, kind="stable")[:: 1 + steps.size // 16384])
        found, rates = float(levels["kappa"][0]), 2 / np.median(steps.dt) / _RATIO ** np.arange(_RATES)
        own, *others = (_evidence_of_shifts(steps, kappa) for kappa in (found, *rates))
        kappa, to_beat = rates[np.argmax(others)], evidence * steps.size
        # A fit may be ahead by a better description of the noise, so its rate is also judged under this one.
        to_beat = min(to_beat, own) if kappa > _RATIO * found else to_beat
        return {"kappa": kappa} if max(others) > to_beat + _CLEAR else {}

    def _validate_fit(self, steps: Steps) -> None:
        kappa = self.parameter_curves["kappa"]
        if not isinstance(kappa, Learned):
            return
        sample = steps.thinned(2000)
        speeds = kappa.value(tf.constant(sample.t)).numpy().T
        if reversion.decays_exponentially(self) and np.min(speeds * sample.dt) > reversion.FASTEST:
            raise FitError(
                "kappa cannot be found at this spacing: each value is unrelated to the one before, or swings "
                "against it, so any faster reversion fits as well.\n"
                "Sample more often, fix kappa, or use Regression or Autoregression."
            )
        idle = speeds.max(axis=1) * np.ptp(steps.t) < _LEAST_PULL
        if kappa.constraint.bounded and idle.any() and isinstance(self.parameter_curves["mu"], Learned):
            warn(
                f"The data show no reversion: {kappa.names[idle.argmax()]} is as good as 0, so they do not determine "
                "its mu. Use BrownianMotion or BlackScholes, or give kappa a value."
            )


def guess_pull(steps: Steps, shape: Array | float = 1.0) -> dict[str, Any]:
    """Rough kappa, mu and sigma, for a diffusion of sigma times `shape` at each step."""
    centred, change, dt = steps.x - steps.x.mean(), steps.y - steps.x, np.median(steps.dt)
    pull = -(centred @ change) / max(centred @ centred, 1e-300)
    kappa = max(-np.log1p(-np.clip(pull, 0, 0.9)) / dt, 0.5 / (np.ptp(steps.t) + dt))
    return {"kappa": kappa, "mu": steps.x.mean(), "sigma": np.sqrt(np.mean(change**2 / steps.dt) / np.mean(shape**2))}


def _evidence_of_shifts(steps: Steps, kappa: float) -> float:
    """The rough log evidence of a pull towards a level that is constant in pieces, found by binary segmentation.

    A shift costs half the log of the number of steps for its size, and the whole of it for its position.
    The three constants cost as much.
    """
    rate = np.maximum(kappa * steps.dt, 1e-100)
    pulled, variance = -np.expm1(-rate), -np.expm1(-2 * rate) / kappa
    # Each step's own estimate of the level, and its precision.
    levels, weights = steps.x + (steps.y - steps.x) / pulled, pulled**2 / variance
    levels = levels - np.average(levels, weights=weights)
    masses, totals = (np.append(0, np.cumsum(part)) for part in (weights, weights * levels))

    def split(start: int, stop: int) -> tuple[float, int, int, int]:
        """The most that a shift between two steps takes off the sum of squares, and where."""
        mass, total = masses[start + 1 : stop] - masses[start], totals[start + 1 : stop] - totals[start]
        whole, overall = masses[stop] - masses[start], totals[stop] - totals[start]
        gains = np.append((total - mass * overall / whole) ** 2 * whole / (mass * (whole - mass) + 1e-300), 0.0)
        return gains.max(), start, start + 1 + int(gains.argmax()), stop

    splits, squares = [split(0, steps.size)], [weights @ levels**2]
    while len(squares) <= _MOST_SHIFTS:
        splits.remove(chosen := max(splits))
        gain, start, middle, stop = chosen
        # A shift that gains half its cost may lead to one that pays for both, as at the two ends of a short piece.
        if not 1.5 * np.log(steps.size) * squares[-1] / steps.size < gain < squares[-1]:
            break
        splits, squares = [*splits, split(start, middle), split(middle, stop)], [*squares, squares[-1] - gain]
    costs = 1.5 * np.log(steps.size) * (1 + np.arange(len(squares)))
    likelihoods = -steps.size / 2 * np.log(2 * np.pi * np.e * np.array(squares) / steps.size)
    return float(np.max(likelihoods - costs) - np.log(variance).sum() / 2)


def fading(kappa: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """For a pull of speed `kappa` (pieces, steps): the share of the starting state that is left at a step's end,
    and the integral over each piece of the share that is left of what happens in it.
    """
    rate = tf.maximum(kappa * length, 1e-150)
    weights = -tf.math.expm1(-rate) / rate * length
    if rate.shape[0] != 1:
        weights *= tf.exp(-tf.cumsum(rate, exclusive=True, reverse=True))
    return tf.exp(-tf.reduce_sum(rate, 0)), weights


def gaussian_moments(x: Tensor, piece: Values, length: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of an Ornstein-Uhlenbeck process after a step from `x`."""
    mean = x + tf.reduce_sum(fading(piece.kappa, length)[1] * piece.kappa * (piece.mu - x), 0)
    return mean, tf.reduce_sum(fading(2 * piece.kappa, length)[1] * tf.square(piece.sigma), 0)
