"""The square-root diffusion, and its reciprocal."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..distributions.gamma import InverseNoncentralGamma, NoncentralGamma
from ..parameters import Tensor, Values
from .confined import Confined
from .facts import extent, fitted_values
from .pull import Pulled, fading, guess_pull
from .roles import DIFFUSION, POSITIVE_LEVEL, REVERSION
from .schemes import kessler


def _square_root_step(x: Tensor, inflow: Tensor, kappa: Tensor, sigma: Tensor, length: Tensor) -> NoncentralGamma:
    """A step of dX = (inflow - kappa X) dt + sigma sqrt(X) dW, with the parameters given by piece.

    It is exact while inflow / sigma^2 stays the same within the step, and its mean is exact in any case.
    """
    left, weights = fading(kappa, length)
    unit = tf.maximum(tf.reduce_sum(weights * tf.square(sigma), 0) / 2, 1e-150)
    return NoncentralGamma(tf.reduce_sum(weights * inflow, 0) / unit + 1e-150, tf.maximum(x, 0.0) * left / unit, unit)


class CoxIngersollRoss(Pulled, Confined, built_in=True):
    """dX = kappa (mu - X) dt + sigma sqrt(X) dW: a rate or a variance that stays positive."""

    parameters = {"kappa": REVERSION, "mu": POSITIVE_LEVEL, "sigma": DIFFUSION}

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma * tf.sqrt(tf.maximum(x, 0.0))

    def exact(self, step: Steps, p: Values) -> Any:
        piece, length = p.pieces()
        law = _square_root_step(step.x, piece.kappa * piece.mu, piece.kappa, piece.sigma, length)
        return law if self.noise == "normal" else self.noisy(law.mean(), law.stddev(), p)

    def guess(self, steps: Steps) -> dict[str, Any]:
        return guess_pull(steps, np.sqrt(steps.x))

    def describe(self) -> dict[str, str]:
        kappa, mu, sigma = fitted_values(self, "kappa", "mu", "sigma")
        share = np.mean(2 * kappa * mu >= sigma**2)
        verdicts = {1.0: "holds, so zero is never reached", 0.0: "fails, so zero can be reached"}
        return {
            "Feller condition": verdicts.get(share, f"holds at {share:.0%} of the times"),
            "Stationary standard deviation": extent(sigma * np.sqrt(mu / (2 * kappa))),
        }


class ThreeHalves(Confined, built_in=True):
    """dX = kappa X (mu - X) dt + sigma X^(3/2) dW, whose reciprocal is a square-root diffusion."""

    parameters = {"kappa": REVERSION, "mu": POSITIVE_LEVEL, "sigma": DIFFUSION}
    exact_needs_normal_noise = True

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.kappa * x * (p.mu - x)

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        return p.sigma * tf.maximum(x, 0.0) ** 1.5

    def exact(self, step: Steps, p: Values) -> Any:
        if self.noise != "normal":
            return kessler(self, step, p)
        piece, length = p.pieces()
        x, inflow, kappa = tf.math.reciprocal(step.x), piece.kappa + tf.square(piece.sigma), piece.kappa * piece.mu
        return InverseNoncentralGamma(_square_root_step(x, inflow, kappa, piece.sigma, length))

    def guess(self, steps: Steps) -> dict[str, Any]:
        inverse = guess_pull(steps._replace(x=1 / steps.x, y=1 / steps.y), steps.x**-0.5)
        return inverse | {"kappa": inverse["kappa"] * inverse["mu"], "mu": 1 / inverse["mu"]}
