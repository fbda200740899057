"""Diffusions whose noise grows with a power of the state."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant, Varying
from ..data.steps import Steps
from ..distributions.elastic import Elastic
from ..parameters import Tensor, Values
from .confined import Confined
from .pull import Pulled, guess_pull
from .roles import DIFFUSION, EXPONENT, GROWTH, POSITIVE_LEVEL, REVERSION
from .schemes import average_growth, kessler

# Its mean and sd. The named models have exponents from 0 to 2, and this leaves room for -3 to 5.
_EXPONENT_PRIOR = (1.0, 2.0)


def _guess_power(steps: Steps) -> float:
    """The slope of the log size of moves against the log state."""
    moved = steps.take(steps.y != steps.x)
    level, size = np.log(moved.x), np.log(np.abs(moved.y - moved.x) / np.sqrt(moved.dt))
    centred = level - level.mean()
    return float(np.clip(centred @ size / max(centred @ centred, 1e-300), 0.0, 2.0))


class _Powered(Confined, built_in=True):
    """An SDE with the diffusion sigma X^gamma."""

    def _weak_priors(self, steps: Steps) -> dict[str, tuple[float, float]]:
        # A varying scale can follow the state's slow course, and so cancel nearly any exponent.
        curves = self.parameter_curves
        is_open = isinstance(curves.get("sigma"), Varying) and isinstance(curves.get("gamma"), Constant)
        return {"gamma": _EXPONENT_PRIOR} if is_open else {}


class CKLS(Pulled, _Powered, built_in=True):
    """dX = kappa (mu - X) dt + sigma X^gamma dW: the short rate of Chan, Karolyi, Longstaff and Sanders (1992)."""

    parameters = {"kappa": REVERSION, "mu": POSITIVE_LEVEL, "sigma": DIFFUSION, "gamma": EXPONENT}

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        # The cap keeps a negative power finite on a path that comes near zero.
        return p.sigma * tf.exp(tf.minimum(p.gamma * tf.math.log(tf.maximum(x, 1e-150)), 150.0))

    def guess(self, steps: Steps) -> dict[str, Any]:
        gamma = _guess_power(steps)
        return guess_pull(steps, steps.x**gamma) | {"gamma": gamma}


class CEV(_Powered, built_in=True):
    """dX = mu X dt + sigma X^gamma dW: a price with constant elasticity of variance."""

    parameters = {"mu": GROWTH, "sigma": DIFFUSION, "gamma": EXPONENT}
    remedy = "Use BrownianMotion, which allows zero and negative values."
    exact_needs_normal_noise = True

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.mu * x

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return tf.where(x > 0, p.sigma * tf.maximum(x, 1e-150) ** p.gamma, tf.zeros_like(x))

    def exact(self, step: Steps, p: Values) -> Any:
        if self.noise != "normal":
            return kessler(self, step, p)
        piece, length = p.pieces()
        power = 1 - tf.reduce_mean(piece.gamma, 0)
        # At gamma = 1 the formulas are 0 / 0, so the power keeps a distance that no data can tell.
        power += tf.stop_gradient(tf.where(tf.abs(power) < 1e-5, 1e-5 - power, tf.zeros_like(power)))
        growth, x = piece.mu * length, tf.maximum(step.x, 1e-100)
        weights = tf.exp(-2 * power * tf.cumsum(growth, exclusive=True)) * average_growth(-2 * power * growth)
        duration = tf.reduce_sum(weights * tf.square(piece.sigma), 0) * length * x ** (-2 * power)
        return Elastic(step.x * tf.exp(tf.reduce_sum(growth, 0)), tf.maximum(duration, 1e-150), power)

    def guess(self, steps: Steps) -> dict[str, Any]:
        gamma, change = _guess_power(steps), steps.y - steps.x
        sigma = np.sqrt(np.mean(change**2 / steps.dt) / np.mean(steps.x ** (2 * gamma)))
        return {"mu": np.log(steps.y / steps.x).sum() / steps.dt.sum(), "sigma": sigma, "gamma": gamma}
