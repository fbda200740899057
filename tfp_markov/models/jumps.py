"""Diffusions with jumps, which arrive at `jump_rate` and are Normal with `jump_mean` and `jump_sd`."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.ndimage import median_filter

from ..curves import Constant
from ..data import Trajectory
from ..data.steps import Steps
from ..distributions.jumps import LogNormalWithJumps, NormalWithJumps
from ..errors import warn
from ..forecast.future import has_few_jumps
from ..parameters import Array, Positive, Real, Tensor, Values
from .base import MarkovModel
from .facts import extent, fitted_values
from .pull import Pulled, fading, gaussian_moments, guess_pull
from .roles import DIFFUSION, GROWTH, LEVEL, REVERSION, VOLATILITY

_JUMPS = {
    "jump_rate": Positive(Constant, role="jump", per_time=1),
    "jump_mean": Real(Constant, role="jump"),
    "jump_sd": Positive(Constant, role="jump"),
}


def _with_jumps(mean: Tensor, variance: Tensor, piece: Values, length: Tensor, *weights: Tensor) -> NormalWithJumps:
    """A Normal step plus jumps. `weights` integrate, over each piece, the share of a jump that lasts and its square."""
    once, twice = weights or (length, length)
    count = tf.reduce_sum(piece.jump_rate, 0) * length
    size = tf.math.divide_no_nan(tf.reduce_sum(piece.jump_rate * once * piece.jump_mean, 0), count)
    square = tf.reduce_sum(piece.jump_rate * twice * (tf.square(piece.jump_mean) + tf.square(piece.jump_sd)), 0)
    return NormalWithJumps(mean, variance, count, size, tf.maximum(tf.math.divide_no_nan(square, count) - size**2, 0.0))


def _guess_jumps(change: Array, dt: Array) -> dict[str, Any]:
    """Takes moves of more than three typical ones as jumps."""
    size = np.abs(change) / np.sqrt(dt)
    sigma = 1.48 * np.median(size[size > 0])
    return {"sigma": sigma} | _like(change[size >= min(3 * sigma, size.max())], dt)


def _guess_plain_jumps(change: Array, dt: Array) -> dict[str, Any]:
    """A guess only if most jumps stand far out from their neighbours.

    While sigma is still constant, its high stretches pass for a shower of small jumps. From there it is a long way to
    a few plain ones, but it is the safer start for jumps that hide among the other moves.
    """
    size = np.abs(change) / np.sqrt(dt)
    size /= 1.48 * np.maximum(median_filter(size, 201), np.median(size[size > 0]) / 4)
    return _like(change[size > 7], dt) if np.sum(size > 15) > np.sum(size > 7) / 2 + 1 else {}


def _like(jumps: Array, dt: Array) -> dict[str, Any]:
    return {"jump_rate": len(jumps) / dt.sum(), "jump_mean": jumps.mean() / 2, "jump_sd": np.sqrt(np.mean(jumps**2))}


class _Jumping(MarkovModel, built_in=True):
    """A diffusion of one column, with the parameters of `_JUMPS`."""

    univariate = True

    def _changes(self, steps: Steps) -> Array:
        """Each step's move, on the scale on which a jump is added."""
        return steps.y - steps.x

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]:
        return super()._guess_beside_curves(steps) | _guess_plain_jumps(self._changes(steps), steps.dt)

    def _weak_priors(self, steps: Steps) -> dict[str, tuple[float, float]]:
        """Without a clear jump, the likelihood leaves jumps of any size open, so long as they are rare enough.

        These say that jumps are about as large as the largest move, within a factor of 20. A few jumps outweigh them.
        """
        largest = float(np.abs(self._changes(steps)).max())
        return {
            "jump_rate": (float(np.log(3 / steps.dt.sum())), 4.0),
            "jump_mean": (0.0, largest),
            "jump_sd": (float(np.log(largest / 2)), 1.5),
        }

    def _validate_fit(self, steps: Steps) -> None:
        super()._validate_fit(steps)
        if has_few_jumps(self):
            warn(
                "The data show too few clear jumps to determine their rate and size, and forecasts take those as "
                'known. Use a model without jumps and noise="student".'
            )

    def describe(self) -> dict[str, str]:
        sigma, rate, mean, sd = fitted_values(self, "sigma", *_JUMPS)
        share = 1 - sigma**2 / (sigma**2 + rate * (mean**2 + sd**2))
        unit = self.axis.unit or "unit of time"
        return {f"Jumps per {unit}": extent(rate), "Share of the variance from jumps": f"{extent(100 * share)}%"}


class MertonJumpDiffusion(_Jumping, built_in=True):
    """Black-Scholes with jumps in the log price (Merton, 1976). `mu` is the expected return, jumps included."""

    parameters = {"mu": GROWTH, "sigma": VOLATILITY, **_JUMPS}

    def transition(self, step: Steps, p: Values) -> Any:
        piece, length = p.pieces()
        variance = tf.reduce_sum(tf.square(piece.sigma), 0) * length
        from_jumps = piece.jump_rate * tf.math.expm1(piece.jump_mean + tf.square(piece.jump_sd) / 2)
        mean = tf.math.log(step.x) + (tf.reduce_sum(piece.mu - from_jumps, 0) * length - variance / 2)
        return LogNormalWithJumps(_with_jumps(mean, variance, piece, length))

    def check(self, data: Trajectory) -> None:
        self.require(data, data.x > 0, "positive values", "Use OrnsteinUhlenbeckJumps, which allows negative values.")

    def guess(self, steps: Steps) -> dict[str, Any]:
        returns = self._changes(steps)
        return _guess_jumps(returns, steps.dt) | {"mu": np.sum(returns + returns**2 / 2) / steps.dt.sum()}

    def _changes(self, steps: Steps) -> Array:
        return np.log(steps.y / steps.x)


class OrnsteinUhlenbeckJumps(_Jumping, Pulled, built_in=True):
    """dX = kappa (mu - X) dt + sigma dW + dJ: spikes that fade. J is the jumps less their mean.

    What is left of a jump at the end of its step is taken as Normal, with the exact mean and variance.
    """

    parameters = {"kappa": REVERSION, "mu": LEVEL, "sigma": DIFFUSION, **_JUMPS}
    takes_substeps = True

    def transition(self, step: Steps, p: Values) -> Any:
        piece, length = p.pieces()
        mean, variance = gaussian_moments(step.x, piece, length)
        once, twice = (fading(power * piece.kappa, length)[1] for power in (1, 2))
        mean -= tf.reduce_sum(once * piece.jump_rate * piece.jump_mean, 0)
        return _with_jumps(mean, variance, piece, length, once, twice)

    def guess(self, steps: Steps) -> dict[str, Any]:
        pull = guess_pull(steps)
        expected = np.expm1(-pull["kappa"] * steps.dt) * (steps.x - pull["mu"])
        return pull | _guess_jumps(steps.y - steps.x - expected, steps.dt)
