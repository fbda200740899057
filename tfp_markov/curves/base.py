"""What every curve has in common."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..parameters import Array, Constraint, Real, Tensor
from .prior import LevelPrior

# From times, covariates and states (steps, columns) to what those add to an unconstrained curve (steps, components).
type Shift = Callable[[Tensor, Tensor, Tensor], Tensor]


def view(layer: Any, **changes: Any) -> Any:
    """A curve or model that shares all else with `layer`. `copy.copy` would save and load it."""
    twin = object.__new__(type(layer))
    vars(twin).update(vars(layer) | changes)
    return twin


def register(kind: type, built_in: bool) -> None:
    """Lets Keras find a class by its name when it loads a file. Users' classes cannot displace ours."""
    keras.saving.register_keras_serializable("tfp_markov" if built_in else "Custom")(kind)


class Curve(keras.layers.Layer):
    """A layer from time to one parameter's value, with the components on the last axis."""

    # The change within a step, relative to the parameter, below which it may be ignored; see `pieces`.
    negligible = 1e-5
    # The prior that the user gave a constant, once it belongs to a parameter.
    level_prior: LevelPrior | None = None
    # Whether it has a `state_shift`.
    follows_state = False

    def __init_subclass__(cls, built_in: bool = False, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        register(cls, built_in)

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name=name, dtype="float64")
        self.parameter = "the parameter"
        self.constraint: Constraint = Real()
        self.labels = [""]
        # Whether it belongs to a model.
        self.is_taken = False
        self.built = True

    def take(self, parameter: str, constraint: Constraint) -> None:
        """Becomes the curve of a model's parameter."""
        self.parameter, self.constraint, self.is_taken = parameter, constraint, True

    def bind(self, columns: list[str]) -> None:
        """Takes the number of components from the data's columns."""
        self.labels = self.constraint.labels(columns)

    @property
    def names(self) -> list[str]:
        return [self.parameter + label for label in self.labels]

    @property
    def is_flat(self) -> bool:
        """Whether the value is the same at all times, by construction."""
        return False

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        """The parameter at times `t` (..., steps), as (..., steps, components).

        `shift` is added to a learned curve before its constraint applies.
        """
        raise NotImplementedError

    def state_shift(self, columns: int) -> Shift:
        """How states of so many `columns` move the curve. What all states share is worked out once, here."""
        raise NotImplementedError

    def call(self, t: Tensor) -> Tensor:
        return self.value(tf.cast(t, tf.float64))

    def band(self, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        """Estimate, lower and upper limit, each (times, components)."""
        value = self.value(tf.constant(t, tf.float64)).numpy()
        return value, value, value

    def pieces(self, steps: Steps, coarse: bool = False) -> float:
        """How many pieces keep the midpoint rule over these steps accurate to about 1e-5.

        Where a `coarse` result will do, a learned curve settles for about 0.3%.
        """
        if self.is_flat or not self.labels:
            return 1.0
        values = self.value(tf.constant(steps.time(np.linspace(0.02, 0.98, 5)[:, None]))).numpy()
        change = np.ptp(values, axis=0) / np.maximum(np.abs(values).mean(axis=(0, 1)), 1e-300)
        return self._pieces_for(change.max(axis=-1))

    def _pieces_for(self, change: Array) -> float:
        # The midpoint rule's error falls with the square of the number of pieces.
        largest = change.max()
        return float(np.sqrt(largest * (1 + largest) / self.negligible))

    def copy(self) -> Curve:
        """An unfitted curve with the same settings."""
        return type(self)(**self.get_config())

    def get_config(self) -> dict[str, Any]:
        return {}
