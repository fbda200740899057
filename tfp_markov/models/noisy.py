"""The bases of models that offer a choice of noise."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant
from ..data import Trajectory
from ..distributions.noise import KINDS, exponential, multivariate, univariate
from ..errors import InputError
from ..parameters import Constraint, DegreesOfFreedom, Skewness, Tensor, Values
from .base import MarkovModel


def choose(option: str, value: Any, choices: Any) -> Any:
    if value not in choices:
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


class NoisyModel(MarkovModel, built_in=True):
    """A model whose noise is "normal", "student" with the constant `df`, or "skew-student" with `skewness` too."""

    def __init__(self, *curves: Any, noise: str = "normal", **named: Any) -> None:
        self.noise = choose("noise", noise, KINDS)
        super().__init__(*curves, **named)

    def declare(self) -> dict[str, Constraint]:
        shapes = {"df": DegreesOfFreedom(Constant, role="shape"), "skewness": Skewness(Constant)}
        return super().declare() | {name: shapes[name] for name in self._noise_parameters()}

    def _noise_parameters(self) -> tuple[str, ...]:
        return ("df", "skewness")[: KINDS.index(self.noise)]

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"noise": self.noise}

    def noisy(self, mean: Tensor, sd: Tensor, p: Values) -> Any:
        """The model's noise around `mean`, with standard deviation `sd` under any kind.

        For vectors, `sd` is the Cholesky factor (steps, d, d) of the covariance.
        """
        family = multivariate if len(self.columns) > 1 else univariate
        return family(mean, sd, *(p[name] for name in self._noise_parameters()))


class MaybeLogarithmic(NoisyModel, built_in=True):
    """A model that, with `logarithmic=True`, is one of the logarithms of positive values."""

    def __init__(self, *curves: Any, logarithmic: bool = False, **named: Any) -> None:
        self.logarithmic = bool(choose("logarithmic", logarithmic, (False, True)))
        super().__init__(*curves, **named)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | ({"logarithmic": True} if self.logarithmic else {})

    def check(self, data: Trajectory) -> None:
        if self.logarithmic:
            self.require(data, data.x > 0, "positive values for their logarithms", "Leave `logarithmic` out.")

    def noisy(self, mean: Tensor, sd: Tensor, p: Values) -> Any:
        law = super().noisy(mean, sd, p)
        return exponential(law) if self.logarithmic else law

    def _modelled(self, values: Any) -> Any:
        """Values, as a tensor or an array, on the scale of the equation."""
        return (tf.math.log if tf.is_tensor(values) else np.log)(values) if self.logarithmic else values
