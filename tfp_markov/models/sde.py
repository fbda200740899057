"""Stochastic differential equations: a drift and a diffusion, and a density for a step."""

from typing import Any

import tensorflow as tf

from ..curves import Constant
from ..data.steps import Steps
from ..distributions.noise import multivariate, univariate
from ..errors import InputError
from ..parameters import Constraint, DegreesOfFreedom, Tensor, Values
from .base import MarkovModel
from .schemes import HIGHER_ORDER


def choose(option: str, value: str, choices: Any) -> str:
    if value not in choices:
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


class NoisyModel(MarkovModel):
    """A model whose noise is "normal" or "student". The latter adds the parameter `df`, constant by default."""

    def __init__(self, *curves: Any, noise: str = "normal", **named: Any) -> None:
        self.noise = choose("noise", noise, ("normal", "student"))
        super().__init__(*curves, **named)

    def declare(self) -> dict[str, Constraint]:
        return super().declare() | ({"df": DegreesOfFreedom(Constant)} if self.noise == "student" else {})

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"noise": self.noise}

    def noisy(self, mean: Tensor, sd: Tensor, p: Values) -> Any:
        """The model's noise around `mean`, with standard deviation `sd` under either kind.

        For vectors, `sd` is the Cholesky factor (steps, d, d) of the covariance.
        """
        family = multivariate if len(self.columns) > 1 else univariate
        return family(mean, sd, p.df if self.noise == "student" else None)


class SDE(NoisyModel):
    """dX = drift dt + diffusion dW. A subclass with an `exact` transition uses it by default; others use Euler's."""

    def __init__(self, *curves: Any, density: str | None = None, **named: Any) -> None:
        densities = [*(["exact"] if hasattr(self, "exact") else []), "euler", *HIGHER_ORDER]
        self.density = choose("density", density or densities[0], densities)
        super().__init__(*curves, **named)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"density": self.density}

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define drift(self, t, x, p).")

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        """The shape of `x` for independent noise in each coordinate, or (..., d, m) for m Brownian motions."""
        raise NotImplementedError(f"{type(self).__name__} must define diffusion(self, t, x, p).")

    def transition(self, step: Steps, p: Values) -> Any:
        if self.density == "exact":
            return self.exact(step, p)
        if self.density in HIGHER_ORDER:
            return HIGHER_ORDER[self.density](self, step, p)
        mean = step.x + self.drift(step.t, step.x, p) * step.dt
        return self.noisy(mean, tf.abs(self.diffusion(step.t, step.x, p) * tf.sqrt(step.dt)), p)
