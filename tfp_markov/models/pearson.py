"""Pearson diffusions: a linear pull, and a variance that is quadratic in the state."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant
from ..data.steps import Steps
from ..parameters import Interval, Positive, Tensor, Values
from .confined import Confined
from .pull import Pulled, guess_pull
from .roles import DIFFUSION, LEVEL, REVERSION
from .sde import SDE


class Jacobi(Pulled, Confined, built_in=True):
    """dX = kappa (mu - X) dt + sigma sqrt(X (1 - X)) dW: a share between 0 and 1."""

    parameters = {"kappa": REVERSION, "mu": Interval(0, 1, Constant, role="level"), "sigma": DIFFUSION}
    support = (0.0, 1.0)
    remedy = "Give shares as fractions, not percentages, or use OrnsteinUhlenbeck, which has no bounds."

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma * tf.sqrt(tf.maximum(x * (1 - x), 1e-300))

    def guess(self, steps: Steps) -> dict[str, Any]:
        return guess_pull(steps, np.sqrt(steps.x * (1 - steps.x)))


class _Skew(Interval):
    # For a very small or very large width, the data say nothing about it.
    prior = (0.0, 5.0)


class Pearson(Pulled, SDE, built_in=True):
    """dX = kappa (mu - X) dt + sigma sqrt(1 + 2 skew Z + Z^2) dW with Z = X / width: heavy, skewed tails."""

    parameters = {
        "kappa": REVERSION,
        "mu": LEVEL,
        "sigma": DIFFUSION,
        "width": Positive(Constant, role="shape"),
        "skew": _Skew(-1, 1, Constant, role="shape"),
    }
    univariate = True

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        z = x / p.width
        return p.sigma * tf.sqrt(1 + z * (2 * p.skew + z))

    def guess(self, steps: Steps) -> dict[str, Any]:
        width = np.sqrt(np.mean(steps.y**2))
        return guess_pull(steps, np.hypot(1, steps.x / width)) | {"width": width, "skew": 0.0}
