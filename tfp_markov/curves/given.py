"""Curves that the user gives: a fixed value, or a known function of time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..errors import InputError
from ..parameters import Array, Tensor
from .base import Curve


class Fixed(Curve):
    """One value at all times: a number, or one number per component."""

    def __init__(self, fixed: Any) -> None:
        super().__init__()
        self.fixed = np.asarray(fixed, float)

    @property
    def is_flat(self) -> bool:
        return True

    def bind(self, columns: list[str]) -> None:
        super().bind(columns)
        self.components = self.constraint.components(self.fixed[None], len(columns), self.parameter)[0]

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        return tf.broadcast_to(self.components, tf.concat([tf.shape(t), [len(self.labels)]], 0))

    def get_config(self) -> dict[str, Any]:
        return {"fixed": self.fixed.tolist()}


class Known(Curve):
    """A function that takes a NumPy array of times and returns the parameter at each."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        super().__init__()
        self.function = function

    def bind(self, columns: list[str]) -> None:
        super().bind(columns)
        self.dimension = len(columns)

    def evaluate(self, t: Array) -> Array:
        """The function's checked values at a flat array of times, as (times, components)."""
        values = np.asarray(self.function(t.copy()), float)
        if values.ndim and len(values) != len(t):
            raise InputError(
                f"The function for {self.parameter} returned shape {values.shape} for {len(t)} times. "
                "It must return one value, or one row, per time."
            )
        values = values if values.ndim else np.broadcast_to(values, len(t))
        return self.constraint.components(values, self.dimension, self.parameter, t)

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        times = np.asarray(t)
        return tf.constant(self.evaluate(times.ravel()).reshape(*times.shape, -1))

    def pieces(self, steps: Steps) -> float:
        needed = super().pieces(steps)
        # On steps this coarse the function may jump, and then the error falls only with the first power.
        return needed if needed < 100 else max(needed, 16384.0)

    def get_config(self) -> dict[str, Any]:
        return {"function": self.function}
