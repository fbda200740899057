"""Curves that the user gives: a fixed value, or a known function of time."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..errors import InputError
from ..parameters import Array, Tensor, interpolate
from .base import Curve, Shift
from .tabulation import Table, tabulate


class Fixed(Curve, built_in=True):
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


class Known(Curve, built_in=True):
    """A function that takes a NumPy array of times and returns the parameter at each."""

    def __init__(self, function: Callable[[Array], Any]) -> None:
        super().__init__()
        self.function = function

    def bind(self, columns: list[str]) -> None:
        super().bind(columns)
        self.dimension = len(columns)

    def evaluate(self, t: Array) -> Array:
        """The function's checked values at a flat array of times, as (times, components)."""
        return self.constraint.components(self._returned(t), self.dimension, self.parameter, t)

    def table(self, times: Array | None) -> Table:
        """The function as a table around `times`."""
        if isinstance(self.function, Table):
            return self.function

        def valid(t: Array) -> Array:
            values = self._returned(t)
            if not (self.constraint.allows if self.constraint.elementwise else np.isfinite)(values).all():
                raise InputError(
                    f"{self.parameter} must be {self.constraint.description} from {t.min():g} to {t.max():g}."
                )
            return values

        return tabulate(valid, self.parameter, times)

    def implied_dimension(self, t: Array) -> int:
        """The number of coordinates that the function's value at the first of the times `t` implies."""
        return self.constraint.dimension(self._returned(t[:1])[0])

    def _returned(self, t: Array) -> Array:
        try:
            values = np.asarray(self.function(t.copy()), float)
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The function for {self.parameter} fails on a NumPy array of times: {error}\n"
                "Write it for arrays, with np.sin for math.sin and np.where for an `if`, or wrap it in np.vectorize."
            ) from error
        if values.ndim and len(values) != len(t):
            raise InputError(
                f"The function for {self.parameter} returned shape {values.shape} for {len(t)} times. "
                "It must return one value, or one row, per time."
            )
        return values if values.ndim else np.broadcast_to(values, len(t))

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        if not tf.is_symbolic_tensor(t):
            return tf.constant(self._at(np.asarray(t)))
        if not isinstance(table := self.function, Table):
            values = tf.numpy_function(self._at, [t], tf.float64, stateful=False)
            return tf.ensure_shape(values, [*t.shape, len(self.labels)])
        inside = tf.reduce_all((t >= table.limits[0]) & (t <= table.limits[1]))
        with tf.control_dependencies([tf.debugging.Assert(inside, [table.complaint])]):
            return interpolate(tf.constant(table.knots), tf.constant(self.evaluate(table.knots)), t)

    def _at(self, times: Array) -> Array:
        return self.evaluate(times.ravel()).reshape(*times.shape, len(self.labels))

    def pieces(self, steps: Steps, coarse: bool = False) -> float:
        needed = super().pieces(steps)
        if needed < 100:
            return needed
        # Across a jump the error falls only with the first power. A smooth function has tiny third differences.
        values = self._at(steps.time(np.linspace(1e-6, 1 - 1e-6, 129)[:, None]))
        jumps = np.abs(np.diff(values, 3, axis=0)) > 3e-4 * np.abs(values).mean(axis=(0, 1))
        return max(needed, 16384.0) if jumps.any() else needed

    def get_config(self) -> dict[str, Any]:
        return {"function": self.function}


class Held(Known, built_in=True):
    """A learned curve that stays as it is while the others are fitted."""

    def __init__(self, curve: Curve) -> None:
        Curve.__init__(self)
        self.parameter, self.constraint, self.labels = curve.parameter, curve.constraint, curve.labels
        self.curve, self.follows_state = curve, curve.follows_state

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        return self.curve.value(t, covariates, series)

    def state_shift(self, columns: int) -> Shift:
        return self.curve.state_shift(columns)

    def pieces(self, steps: Steps, coarse: bool = False) -> float:
        return 1.0


def given_dimension(curves: Iterable[Curve], t: Array | None) -> int:
    """The number of columns that fixed vectors imply, and known functions at times `t`."""
    sizes = [1]
    for curve in curves:
        if isinstance(curve, Fixed):
            sizes.append(curve.constraint.dimension(curve.fixed))
        elif isinstance(curve, Known) and t is not None and len(t):
            sizes.append(curve.implied_dimension(t))
    return max(sizes)
