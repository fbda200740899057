"""Brownian motion, and its exponential."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant
from ..data import Trajectory
from ..data.steps import Steps
from ..distributions.kalman import LinearStep
from ..parameters import Array, Positive, Real, Tensor, Values
from .linear import LinearSDE


class BrownianMotion(LinearSDE, built_in=True):
    """dX = mu dt + sigma dW."""

    parameters = {
        "mu": Real(Constant, "vector", role="drift", per_time=1),
        "sigma": Positive(shape="vector", role="scale", per_time=0.5),
    }
    _is_separable = True

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.mu

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return self._loading(p.sigma, p)

    def _linear_step(self, step: Steps, p: Values) -> LinearStep:
        return _integrals(self, p)

    def guess(self, steps: Steps) -> dict[str, Any]:
        return _moments(self, steps.y - steps.x, steps.dt)


class BlackScholes(LinearSDE, built_in=True):
    """dX = mu X dt + sigma X dW: a price whose logarithm is a Brownian motion."""

    parameters = {
        "mu": Real(Constant, "vector", role="drift", per_time=1, relative=True),
        "sigma": Positive(shape="vector", role="scale", per_time=0.5, relative=True),
    }
    logarithmic = True
    _is_separable = True

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.mu * x

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return self._loading(p.sigma * x, p)

    def _linear_step(self, step: Steps, p: Values) -> LinearStep:
        growth, covariance, _ = _integrals(self, p)
        variance = tf.linalg.diag_part(covariance) if len(self.columns) > 1 else covariance
        return LinearStep(growth - variance / 2, covariance)

    def check(self, data: Trajectory) -> None:
        remedy = "Use BrownianMotion or OrnsteinUhlenbeck, which allow negative values."
        self.require(data, data.x > 0, "positive values", remedy)

    def guess(self, steps: Steps) -> dict[str, Any]:
        moments = _moments(self, np.log(steps.y / steps.x), steps.dt)
        return moments | {"mu": moments["mu"] + moments["sigma"] ** 2 / 2}


def _integrals(model: LinearSDE, p: Values) -> LinearStep:
    """The integrals over each step of mu, and of the covariance that sigma gives."""
    piece, length = p.pieces()
    covariance = tf.reduce_sum(model._covariance(piece.sigma, piece), 0) * model._pairs(length)[0]
    return LinearStep(tf.reduce_sum(piece.mu, 0) * length, covariance)


def _moments(model: LinearSDE, change: Array, dt: Array) -> dict[str, Any]:
    return {"mu": np.nansum(change, axis=0) / dt.sum()} | model._guess_noise(change, dt)
