"""Brownian motion, and its exponential."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant
from ..data import Trajectory
from ..data.steps import Steps
from ..distributions import tfb, tfd
from ..parameters import Array, Positive, Real, Tensor, Values
from .sde import SDE


def _moments(change: Array, dt: Array) -> dict[str, Any]:
    dt = dt.reshape(-1, *[1] * (change.ndim - 1))
    return {"mu": np.nansum(change, axis=0) / dt.sum(), "sigma": np.sqrt(np.nanmean(change**2 / dt, axis=0))}


class BrownianMotion(SDE):
    """dX = mu dt + sigma dW."""

    parameters = {"mu": Real(Constant), "sigma": Positive()}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.mu

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma

    def exact(self, step: Steps, p: Values) -> Any:
        piece, length = p.pieces()
        variance = tf.reduce_sum(tf.square(piece.sigma), 0) * length
        return self.noisy(step.x + tf.reduce_sum(piece.mu, 0) * length, tf.sqrt(variance), p)

    def guess(self, steps: Steps) -> dict[str, Any]:
        return _moments(steps.y - steps.x, steps.dt)


class BlackScholes(SDE):
    """dX = mu X dt + sigma X dW: a price whose logarithm is a Brownian motion."""

    parameters = {"mu": Real(Constant), "sigma": Positive()}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.mu * x

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma * x

    def exact(self, step: Steps, p: Values) -> Any:
        piece, length = p.pieces()
        variance = tf.reduce_sum(tf.square(piece.sigma), 0) * length
        mean = tf.math.log(step.x) + (tf.reduce_sum(piece.mu, 0) * length - variance / 2)
        if self.noise == "normal":
            return tfd.LogNormal(mean, tf.sqrt(variance))
        return tfd.TransformedDistribution(self.noisy(mean, tf.sqrt(variance), p), tfb.Exp())

    def check(self, data: Trajectory) -> None:
        remedy = "Use BrownianMotion or OrnsteinUhlenbeck, which allow negative values."
        self.require(data, data.x > 0, "positive values", remedy)

    def guess(self, steps: Steps) -> dict[str, Any]:
        moments = _moments(np.log(steps.y / steps.x), steps.dt)
        return moments | {"mu": moments["mu"] + moments["sigma"] ** 2 / 2}
