"""A model's step, traced so that it runs for any times, paths and parameter values."""

from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from .. import schemes, transitions
from ..curves.learned import follow_state
from ..curves.terms import Term
from ..data.steps import Steps
from ..errors import InputError
from ..fitting.likelihood.traits import signature
from ..graphs import lightly_optimised
from ..interface import Model
from ..mistakes import tracing
from ..parameters import Array, Source, Tensor
from . import shapes
from .move import move
from .recursions import Recursion, degrees_in, recognise


class Reading(NamedTuple):
    """What a model's step reads: each parameter's name with the fraction of the step, in the order in which it asks.

    `width` counts its Normal numbers, and `cuts` says whether it cuts the step into pieces.
    """

    asked: list[tuple[str, Tensor]]
    width: int
    cuts: bool

    def values(self, model: Model, steps: Steps, shifts: dict[str, Array], paths: int, origins: int) -> list[Array]:
        """The values that were asked for, each (steps of one origin, ..., 1 or paths, components).

        A trace takes them as inputs, so it holds no curve and serves every model of a built-in class.
        """
        rest, values = _tensors(steps.covariates, steps.series), []
        for name, fraction in self.asked:
            curve: Any = model.parameter_curves[name]
            read = curve.unconstrained if name in shifts else curve.value
            value = np.asarray(read(tf.convert_to_tensor(steps.time(fraction)), *rest))
            value = np.moveaxis(
                value.reshape(*value.shape[:-2], steps.size // origins, origins, value.shape[-1]), -3, 0
            )
            value = value.repeat(paths // origins, -2) if origins > 1 else value
            if name in shifts:
                shift = np.expand_dims(shifts[name].swapaxes(0, 1), tuple(range(1, value.ndim - 2)))
                # A constant's draw is worked out for one step, and serves all.
                rows = slice(1 if not shift.strides[0] and (value == value[:1]).all() else None)
                moved = np.asarray(curve.constraint.forward(tf.constant(value[rows] + shift[rows])))
                value = np.broadcast_to(moved, (len(value), *moved.shape[1:]))
            values.append(value)
        return values


_readings: dict[tuple[Any, ...], Reading] = {}


def reading_for(model: Model, steps: Steps, state: Array, pieces: int) -> Reading:
    """Found by taking the steps once, with no noise."""
    key = _key(model, steps, state, pieces)
    if key in _readings:
        return _readings[key]
    asked, widths, cuts = list[tuple[str, Tensor]](), [0], []
    curves = transitions.from_curves(model.parameter_curves, steps)

    def source(name: str, fraction: Tensor) -> Tensor:
        asked.append((name, fraction))
        return curves(name, fraction)

    def normals(width: int) -> Tensor:
        widths.append(width)
        return tf.zeros([steps.size, width], tf.float64)

    def count() -> int:
        cuts.append(True)
        return pieces

    states = tf.constant(np.broadcast_to(state[:1], (steps.size, *state.shape[1:])))
    # Substeps read the same for any length, and one is the least that they take.
    steps = steps._replace(dt=1e-9 * steps.dt) if schemes.is_coarse(model) else steps
    move(model, _with_state(steps.map(tf.constant), states, model.order), source, count, normals, None)
    reading = Reading(asked, widths[-1], bool(cuts))
    # A fraction that is a tensor belongs to these very steps.
    if key and not any(tf.is_tensor(fraction) for _, fraction in asked):
        _readings[key] = reading
    return reading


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
    """Runs blocks of steps of one model. `steps` and `values` are examples. Those end with draws of any `errors`.

    It may outlive the model, so it keeps only traces, and is handed the model whenever it may need a new one.
    """

    def __init__(
        self, model: Model, steps: Steps, state: Array, pieces: int, width: int, values: list[Array], errors: list[str]
    ) -> None:
        self.pieces, self.width, self._errors = pieces, width, errors
        self._steps = steps.map(_any_length)
        self._values = [tf.TensorSpec([None, *v.shape[1:-2], None, v.shape[-1]], tf.float64) for v in values]
        self._state = _any_length(state)
        self._loops: dict[bool, Any] = {}
        self._compiles = True
        self.recursion: Recursion | None = None
        self._follows_state = bool(follow_state(model.parameter_curves.values()))
        self._coefficients: Any = None if state.ndim > 1 or self._follows_state else self._trace_coefficients(model)

    def coefficients(self, steps: Steps, values: list[Array], origins: int) -> dict[str, Array]:
        """The coefficients of the recursion, each (steps, 1) or, where the values differ by path, (steps, paths)."""
        assert self.recursion is not None
        paths, count = max((value.shape[-2] for value in values), default=1), steps.size // origins
        rows = [
            np.moveaxis(np.broadcast_to(v, (*v.shape[:-2], paths, v.shape[-1])), 0, -3).reshape(
                1, *v.shape[1:-2], -1, v.shape[-1]
            )
            for v in values
        ]
        x = np.full(count * paths, self.recursion.at)
        parts = self._coefficients(*_tensors(steps.map(lambda field: field.repeat(paths // origins, 0)), rows, x))
        return {name: part.numpy().reshape(count, paths) for name, part in parts.items()}

    def _trace_coefficients(self, model: Model) -> Any:
        def coefficients(steps: Steps, values: list[Tensor], x: Tensor) -> Any:
            source = _replay([value[0] for value in values], x, tf.size(x))
            distribution = transitions.transition(model, steps._replace(x=x), source, self.pieces)
            self.recursion, parts = recognise(distribution, x) or (None, {})
            return {name: tf.broadcast_to(part, tf.shape(x)) for name, part in parts.items()}

        return None if schemes.is_euler(model) or schemes.chooses(model) else self._trace(model, coefficients, False)

    def loop(
        self, model: Model, steps: Steps, values: list[Array], state: Array, noise: Array, seeds: Array, size: int
    ) -> Array:
        """The states (steps, paths, ...) after each step. With a `size`, XLA compiles the loop for so many steps."""
        compiled, count = bool(size) and self._compiles, len(noise)
        if compiled not in self._loops:
            specs = tf.TensorSpec([None, None, self.width], tf.float64), tf.TensorSpec([None, 2], tf.int32)
            self._loops[compiled] = self._trace(model, partial(self._loop, model), compiled, *specs)
        # XLA compiles for each shape, so a short block repeats its last step.
        rows = np.minimum(np.arange(size if compiled else count), count - 1)
        part = steps.take(np.arange(steps.size).reshape(count, -1)[rows].ravel())
        inputs = part, [value[rows] for value in values], state, noise[rows].astype(float), seeds[rows]
        try:
            return self._loops[compiled](*_tensors(*inputs)).numpy()[:count]
        except tf.errors.InvalidArgumentError, tf.errors.UnimplementedError:
            if not compiled:
                raise
        self._compiles = False  # XLA does not know every operation
        return self.loop(model, steps, values, state, noise, seeds, 0)

    def _loop(
        self, model: Model, steps: Steps, values: list[Tensor], start: Tensor, noise: Tensor, seeds: Tensor
    ) -> Tensor:
        rows, order = tf.shape(start)[0], model.order
        with tf.init_scope():
            errors, model = shapes.Errors.of(model, self._errors), shapes.tabulated(model)
        if model._broadcasts() and not self._follows_state:
            # Paths with the same parameters share one covariance and its factor.
            rows = tf.reduce_max([tf.shape(value)[-2] for value in values])

        origins = tf.shape(steps.t)[0] // tf.shape(noise)[0]
        own = tf.range(rows) // (rows // origins)

        def advance(state: Tensor, k: Tensor) -> Tensor:
            step = steps.map(lambda field: tf.gather(field, k * origins + own))
            now, step = [tf.gather(value, k) for value in values], _with_state(step, state, order)
            source = _replay(now, state, rows)
            source = errors.added(model, source, now[-len(errors.roots) :], step.x) if errors.roots else source
            moved = move(model, step, source, self.pieces, lambda _: tf.gather(noise, k), tf.gather(seeds, k))
            return tf.ensure_shape(tf.concat([moved[:, None], state[:, :-1]], 1) if order > 1 else moved, start.shape)

        # If the equations raise, tf.scan leaves its variable scope in a state that no strategy accepts. It gets a copy.
        with tf.compat.v1.variable_scope(tf.compat.v1.get_variable_scope(), auxiliary_name_scope=False):
            return tf.scan(advance, tf.range(tf.shape(noise)[0]), start, parallel_iterations=1)

    def _trace(self, model: Model, function: Any, compiled: bool, *specs: tf.TensorSpec) -> Any:
        traced = tf.function(function, autograph=False, jit_compile=compiled)
        with tracing(model):
            return lightly_optimised()(traced.get_concrete_function(self._steps, self._values, self._state, *specs))


def _any_length(array: Array) -> tf.TensorSpec:
    return tf.TensorSpec([None, *array.shape[1:]], array.dtype)


def _tensors(*arrays: Any) -> Any:
    return tf.nest.map_structure(lambda array: None if array is None else tf.constant(array), arrays)


_shared: dict[tuple[Any, ...], Stepper] = {}
# Traces that hold the effects of the state last as long as those do, and only the latest few.
_of_fits: WeakKeyDictionary[Term, dict[tuple[Any, ...], Stepper]] = WeakKeyDictionary()
_MOST_OF_A_FIT = 4


def stepper_for(
    model: Model, steps: Steps, state: Array, pieces: int, width: int, values: list[Array], errors: list[str]
) -> Stepper:
    key, known = _key(model, steps, state, pieces), _shared
    if following := shapes.following(model).values():
        estimates, known = [estimate for curve in following for estimate in curve.estimates], {}
        if key and all(curve.network is None for curve in following):
            known = _of_fits.setdefault(estimates[0].terms[0], {})
            key += (*(e.weights.tobytes() for e in estimates), *errors)
            if key not in known and len(known) >= _MOST_OF_A_FIT:
                known.clear()
    stepper = known.get(key) or Stepper(model, steps, state, pieces, width, values, errors)
    return known.setdefault(key, stepper) if key else stepper


def _key(model: Model, steps: Steps, state: Array, pieces: int) -> tuple[Any, ...]:
    """Models of one built-in class share their work. A user's class may read attributes that no key would cover."""
    return (signature(model, steps), state.shape[1:], pieces) if model.built_in else ()
