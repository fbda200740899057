"""Positive quantities whose rate of growth falls as they rise."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..distributions.noise import exponential
from ..parameters import Tensor, Values
from .confined import Confined
from .pull import Pulled, gaussian_moments, guess_pull
from .roles import LEVEL, POSITIVE_LEVEL, REVERSION, VOLATILITY


def _guess_in_logs(steps: Steps) -> dict[str, Any]:
    return guess_pull(steps._replace(x=np.log(steps.x), y=np.log(steps.y)))


class ExponentialOrnsteinUhlenbeck(Pulled, Confined, built_in=True):
    """d log X = kappa (mu - log X) dt + sigma dW: a commodity price (Schwartz, 1997), or Gompertz growth."""

    parameters = {"kappa": REVERSION, "mu": LEVEL, "sigma": VOLATILITY}
    reverts_linearly = True  # in the logarithm

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return x * (p.kappa * (p.mu - tf.math.log(tf.maximum(x, 1e-150))) + tf.square(p.sigma) / 2)

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma * x

    def exact(self, step: Steps, p: Values) -> Any:
        mean, variance = gaussian_moments(tf.math.log(step.x), *p.pieces())
        return exponential(self.noisy(mean, tf.sqrt(variance), p))

    def guess(self, steps: Steps) -> dict[str, Any]:
        return _guess_in_logs(steps)


class LogisticGrowth(Confined, built_in=True):
    """dX = rate X (1 - X / capacity) dt + sigma X dW: a population with limited room."""

    parameters = {"rate": REVERSION, "capacity": POSITIVE_LEVEL, "sigma": VOLATILITY}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.rate * x * (1 - x / p.capacity)

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma * x

    def guess(self, steps: Steps) -> dict[str, Any]:
        logs = _guess_in_logs(steps)
        return {"rate": logs["kappa"], "capacity": np.quantile(steps.y, 0.75), "sigma": logs["sigma"]}
