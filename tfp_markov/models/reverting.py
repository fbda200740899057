"""Processes that are pulled towards a level."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant, Learned
from ..data.steps import Steps
from ..errors import FitError
from ..parameters import Positive, Real, Tensor, Values
from .sde import SDE


class OrnsteinUhlenbeck(SDE):
    """dX = kappa (mu - X) dt + sigma dW."""

    parameters = {"kappa": Positive(Constant), "mu": Real(Constant), "sigma": Positive()}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.kappa * (p.mu - x)

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma

    def exact(self, step: Steps, p: Values) -> Any:
        piece, length = p.pieces()
        rate = tf.maximum(piece.kappa * length, 1e-150)
        pull = -tf.math.expm1(-rate)
        # The share of what happens in a piece that is left at the step's end.
        left = 1.0 if rate.shape[0] == 1 else tf.exp(-tf.cumsum(rate, exclusive=True, reverse=True))
        mean = step.x + tf.reduce_sum(left * pull * (piece.mu - step.x), 0)
        variance = tf.reduce_sum(tf.square(left * piece.sigma) * (pull / rate) * (1 - pull / 2), 0) * length
        return self.noisy(mean, tf.sqrt(variance), p)

    def guess(self, steps: Steps) -> dict[str, Any]:
        centred, change, dt = steps.x - steps.x.mean(), steps.y - steps.x, np.median(steps.dt)
        pull = -(centred @ change) / max(centred @ centred, 1e-300)
        kappa = max(-np.log1p(-np.clip(pull, 0, 0.9)) / dt, 0.5 / (np.ptp(steps.t) + dt))
        return {"kappa": kappa, "mu": steps.x.mean(), "sigma": np.sqrt(np.mean(change**2 / steps.dt))}

    def review(self, steps: Steps) -> None:
        kappa = self.parameter_curves["kappa"]
        if isinstance(kappa, Learned) and self.density == "exact":
            sample = steps.take(slice(None, None, 1 + steps.size // 2000))
            if np.min(kappa.value(tf.constant(sample.t)).numpy().T * sample.dt) > 7:
                raise FitError(
                    "kappa cannot be found at this spacing: each value is unrelated to the one before, or swings "
                    "against it, so any faster reversion fits as well.\nSample more often, fix kappa, or use Regression."
                )


class ThresholdDiffusion(SDE):
    """dX = (mu - kappa sign X) dt + sigma dW: a pull of constant strength towards zero."""

    parameters = {"kappa": Positive(Constant), "mu": Real(Constant), "sigma": Positive()}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.mu - p.kappa * tf.sign(x)

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma
