"""A model's step, traced so that it runs for any times, paths and parameter values."""

from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from .. import transitions
from ..data.steps import Steps
from ..errors import InputError
from ..fitting.likelihood.traits import signature
from ..interface import Model
from ..mistakes import tracing
from ..parameters import Array, Count, Source, Tensor
from .move import move
from .recursions import Recursion, degrees_in, recognise


class Reading:
    """The parameter values that a model reads on some steps, in the order in which it asks for them.

    A trace takes them as inputs, so it holds no curve and serves every model of a built-in class.
    Each has the shape (steps, ..., 1 or paths, components).
    """

    def __init__(self, model: Model, steps: Steps, state: Array, pieces: Count, shifts: dict[str, Array]) -> None:
        self.values: list[Array] = []
        self.width = 0
        unshifted = transitions.from_curves(model.parameter_curves, steps)

        def source(name: str, fraction: Tensor) -> Tensor:
            value = unshifted(name, fraction)
            by_path = value.numpy()[None]
            if name in shifts:
                shift = np.expand_dims(shifts[name], tuple(range(1, value.shape.rank - 1)))
                by_path = transitions.from_curves(model.parameter_curves, steps, {name: shift})(name, fraction).numpy()
            self.values.append(np.moveaxis(by_path, (0, -2), (-2, 0)))
            return value

        def normals(width: int) -> Tensor:
            self.width = width
            return tf.zeros([steps.size, width], tf.float64)

        states = tf.constant(np.broadcast_to(state[:1], (steps.size, *state.shape[1:])))
        step = _with_state(steps.map(tf.constant), states, model.order)
        move(model, step, source, pieces, normals, None)


def _with_state(step: Steps, state: Tensor, order: int) -> Steps:
    return step._replace(x=state[:, 0], history=state) if order > 1 else step._replace(x=state)


def _replay(values: list[Tensor], state: Tensor, rows: Tensor) -> Source:
    """A source that hands out `values` (..., 1 or rows, components) in turn, for so many `rows`."""
    waiting = iter(values)

    def source(name: str, fraction: Tensor) -> Tensor:
        if tf.is_tensor(fraction) and fraction.ref() in degrees_in(state):
            raise InputError(f"The model reads {name} at times that depend on the state. Use step.t and step.dt only.")
        value = next(waiting)
        return tf.broadcast_to(value, [*value.shape[:-2], rows, value.shape[-1]])

    return source


class Stepper:
    """Runs blocks of steps of one model. `steps` and `reading` are examples.

    It may outlive the model, so it keeps only traces, and is handed the model whenever it may need a new one.
    """

    def __init__(self, model: Model, steps: Steps, state: Array, pieces: int, reading: Reading) -> None:
        self.pieces, self.width = pieces, reading.width
        self._steps = steps.map(_any_length)
        self._values = [tf.TensorSpec([None, *v.shape[1:-2], None, v.shape[-1]], tf.float64) for v in reading.values]
        self._state = _any_length(state)
        self._loops: dict[bool, Any] = {}
        self.recursion: Recursion | None = None
        self._coefficients: Any = self._trace_coefficients(model) if state.ndim == 1 else None

    def coefficients(self, steps: Steps, values: list[Array], at: float) -> dict[str, Array]:
        """The coefficients of the recursion, each (steps, 1) or, where the values differ by path, (steps, paths)."""
        paths = max((value.shape[-2] for value in values), default=1)
        rows = [
            np.moveaxis(np.broadcast_to(v, (*v.shape[:-2], paths, v.shape[-1])), 0, -3).reshape(
                1, *v.shape[1:-2], -1, v.shape[-1]
            )
            for v in values
        ]
        x = np.full(steps.size * paths, at)
        parts = self._coefficients(*_tensors(steps.map(lambda field: field.repeat(paths, 0)), rows, x))
        return {name: part.numpy().reshape(steps.size, paths) for name, part in parts.items()}

    def _trace_coefficients(self, model: Model) -> Any:
        def coefficients(steps: Steps, values: list[Tensor], x: Tensor) -> Any:
            source = _replay([value[0] for value in values], x, tf.size(x))
            distribution = transitions.transition(model, steps._replace(x=x), source, self.pieces)
            self.recursion, parts = recognise(distribution, x) or (None, {})
            return {name: tf.broadcast_to(part, tf.shape(x)) for name, part in parts.items()}

        sde = model._as_sde()
        return None if sde is not None and sde.density == "euler" else self._trace(model, coefficients, False)

    def loop(
        self, model: Model, steps: Steps, values: list[Array], state: Array, noise: Array, seeds: Array, compiled: bool
    ) -> Any:
        """The states (steps, paths, ...) after each step."""
        if compiled not in self._loops:
            specs = tf.TensorSpec([None, None, self.width], tf.float64), tf.TensorSpec([None, 2], tf.int32)
            self._loops[compiled] = self._trace(model, partial(self._loop, model), compiled, *specs)
        try:
            return self._loops[compiled](*_tensors(steps, values, state, noise.astype(float), seeds)).numpy()
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if not compiled:
                raise
        # XLA does not know every operation.
        states = self.loop(model, steps, values, state, noise, seeds, False)
        self._loops[True] = self._loops[False]
        return states

    def _loop(
        self, model: Model, steps: Steps, values: list[Tensor], start: Tensor, noise: Tensor, seeds: Tensor
    ) -> Tensor:
        rows, order = tf.shape(start)[0], model.order
        if model._broadcasts():
            # Paths with the same parameters share one covariance and its factor.
            rows = tf.reduce_max([tf.shape(value)[-2] for value in values])

        def advance(state: Tensor, k: Tensor) -> Tensor:
            step = steps.map(lambda field: tf.broadcast_to(tf.gather(field, k), [rows, *field.shape[1:]]))
            source = _replay([tf.gather(value, k) for value in values], state, rows)
            step = _with_state(step, state, order)
            moved = move(model, step, source, self.pieces, lambda _: tf.gather(noise, k), tf.gather(seeds, k))
            return tf.ensure_shape(tf.concat([moved[:, None], state[:, :-1]], 1) if order > 1 else moved, start.shape)

        return tf.scan(advance, tf.range(tf.shape(noise)[0]), start, parallel_iterations=1)

    def _trace(self, model: Model, function: Any, compiled: bool, *specs: tf.TensorSpec) -> Any:
        traced = tf.function(function, autograph=False, jit_compile=compiled)
        with tracing(model):
            return traced.get_concrete_function(self._steps, self._values, self._state, *specs)


def _any_length(array: Array) -> tf.TensorSpec:
    return tf.TensorSpec([None, *array.shape[1:]], array.dtype)


def _tensors(*arrays: Any) -> Any:
    return tf.nest.map_structure(lambda array: None if array is None else tf.constant(array), arrays)


_shared: dict[tuple[Any, ...], Stepper] = {}


def stepper_for(model: Model, steps: Steps, state: Array, pieces: int, reading: Reading) -> Stepper:
    """Models of one built-in class share a stepper. A user's class may read attributes that no key would cover."""
    if not model.built_in:
        return Stepper(model, steps, state, pieces, reading)
    key = (signature(model, steps), state.shape[1:], pieces)
    if key not in _shared:
        _shared[key] = Stepper(model, steps, state, pieces, reading)
    return _shared[key]
