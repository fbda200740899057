"""An SDE's equations in the form in which `distributions.moments` carries them through a batch of steps."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Protocol

import numpy as np
import tensorflow as tf

from ..curves import Curve, Learned
from ..curves.links import Shared, coefficients
from ..data.steps import Steps
from ..distributions import cubature, moments
from ..distributions.kalman import LinearStep
from ..distributions.moments import Moments, Place
from ..distributions.multivariate import root
from ..parameters import Constraint, Positive, Tensor, Values

# A finite difference, as a share of the parameter's size.
_INCREMENT = 1e-6
# TensorFlow's operations that keep an equation continuous. `Abs` is left out, since x / |x| is a way to write a sign.
_CONTINUOUS = {
    *("AddN", "AddV2", "Sub", "Neg", "Mul", "RealDiv", "Pow", "Square", "Sqrt", "Maximum", "Minimum", "Sum", "Mean"),
    *("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tanh", "Sigmoid", "Softplus", "Relu"),
    *("MatMul", "BatchMatMulV2", "Einsum", "BiasAdd", "MatrixDiagV3", "Identity", "BroadcastTo", "Transpose"),
    *("Reshape", "ExpandDims", "Squeeze", "ConcatV2", "Split", "Pack", "Unpack", "StridedSlice", "GatherV2"),
}
_SHAPE_ONLY = ("OnesLike", "Shape", "ZerosLike")
# A parameter, one of its components, and its finite difference at each step.
Increment = tuple[str, int, Tensor]


class Equations(Protocol):
    """What the substeps read of an SDE."""

    support: tuple[float, float]
    parameters: Mapping[str, Constraint]
    parameter_curves: dict[str, Curve]

    def _terms(self, step: Steps, p: Values) -> tuple[Tensor, Tensor]: ...


class Substeps:
    """The equations of `model` on each `step`. With `held`, parameters keep the values that they have at its start.

    All parameters are read beforehand, so that what a transition reads does not depend on the number of substeps.
    """

    def __init__(self, model: Equations, step: Steps, p: Values, held: bool = False) -> None:
        self.model, self.step, self.is_flat, self._given = model, step, step.x.shape.rank == 1, p
        curves = {name: curve for name, curve in model.parameter_curves.items() if curve.labels}
        piece = p.pieces()[0] if not held and not all(curve.is_flat for curve in curves.values()) else p
        # Each parameter as (pieces, steps, components).
        self._pieces = {}
        for name, curve in curves.items():
            value = p[name][None] if piece is p or curve.is_flat else piece[name]
            self._pieces[name] = value if value.shape.rank == 3 else value[..., None]
        self.start, self.duration = tf.reshape(step.t, [-1]), tf.reshape(step.dt, [-1])
        self.span = self.duration if step.span is None else step.span
        self.mean = step.x[None] if self.is_flat else tf.transpose(step.x)
        self._shifts = {name: c.state_shift(self.mean.shape[0]) for name, c in curves.items() if c.follows_state}
        # What the state at each step's start has added to the parameters that depend on it.
        start = self.start, step.covariates, tf.transpose(self.mean)
        self._at_start = {name: shift(*start) for name, shift in self._shifts.items()}

    @cached_property
    def averaged(self) -> Values:
        """The parameters' means over each step."""

        def mean(name: str, _: Tensor) -> Tensor:
            return tf.reduce_mean(self._pieces[name], 0) if name in self._pieces else self._given._read(name, None)

        return Values(mean, self.step)

    def carry(self, wanted: Tensor, with_flow: bool = False, by_differences: bool = False) -> LinearStep:
        """The steps from their states, as (steps,) or as vectors and matrices. Those not `wanted` are left at zero.

        `by_differences` gives gradients that are far quicker to trace and to run, but reach only the parameters.
        """
        moved = self._increments() if by_differences else []
        copies, size = 1 + len(moved), self.mean.shape[0]
        mean, terms = tf.repeat(self.mean, copies, 1), self._terms(moved)
        duration = tf.repeat(tf.where(wanted, self.duration, np.float64(0)), copies)
        support = self.model.support
        jumps = None if self._is_continuous() else cubature.find_jumps(terms, support, mean, duration, copies)
        field = cubature.averages(terms, support, jumps)
        zeros = tf.zeros_like(mean[:, None] * mean)
        flow = zeros + np.eye(size)[..., None] if with_flow else None
        end = moments.carry(field, Moments(mean, zeros, flow), duration)
        change, covariance = end.mean - mean, end.covariance
        if moved:
            values = tf.stack([tf.reduce_mean(self._pieces[name], 0)[:, k] for name, k, _ in moved], 1)
            # This is zero, but for its gradient.
            shifts = (values - tf.stop_gradient(values)) / tf.stack([increment for *_, increment in moved], 1)
            change, covariance = _linearised(change, shifts), _linearised(covariance, shifts)
        if self.is_flat:
            return LinearStep(change[0], covariance[0, 0])
        flow = tf.transpose(end.flow, [2, 0, 1]) if with_flow else None
        covariance = tf.transpose(covariance)
        if moved:  # the gradient of a decomposition is slow too
            factor = tf.transpose(root(tf.transpose(end.covariance)))
            covariance.cholesky_factor = tf.transpose(_linearised(factor, shifts))
        return LinearStep(tf.transpose(change), covariance, flow)

    def euler_error(self) -> Tensor:
        return moments.euler_error(cubature.averages(self._terms([]), self.model.support), self.mean, self.duration)

    def _is_continuous(self) -> bool:
        """Whether the graph of the equations shows that they cannot jump in the state. That spares a search."""
        if tf.executing_eagerly():
            return False
        self.model._terms(self.step._replace(x=(x := tf.identity(self.step.x))), self.averaged)
        waiting, seen = set(x.consumers()), set()
        while waiting:
            seen.add(operation := waiting.pop())
            if operation.type in _CONTINUOUS:
                waiting |= {after for output in operation.outputs for after in output.consumers()} - seen
            elif operation.type not in _SHAPE_ONLY:
                return False
        return True

    def _increments(self) -> list[Increment]:
        # A coefficient moves the equations only through its parameter.
        found, inside = [], coefficients(self.model.parameters)
        for name, curve in self.model.parameter_curves.items():
            for k in range(len(curve.labels)) if isinstance(curve, Learned | Shared) and name not in inside else ():
                size = tf.reduce_mean(tf.abs(self._pieces[name][..., k]), 0)
                size = size if isinstance(curve.constraint, Positive) else tf.reduce_mean(size) + 0 * size
                found.append((name, k, tf.stop_gradient(_INCREMENT * tf.where(size > 0, size, np.float64(1)))))
        return found

    def _terms(self, moved: list[Increment]) -> cubature.Terms:
        """The equations for each step, followed by a copy of it for each parameter that is `moved`."""
        copies, pieces = 1 + len(moved), self._pieces
        if moved:
            copied = {name: tf.stop_gradient(own)[:, :, None] + np.zeros((copies, 1)) for name, own in pieces.items()}
            for copy, (name, k, increment) in enumerate(moved, 1):
                unit = np.outer(np.eye(copies)[copy], np.eye(pieces[name].shape[-1])[k])
                copied[name] += increment[:, None, None] * unit
            pieces = {name: tf.reshape(own, [own.shape[0], -1, own.shape[-1]]) for name, own in copied.items()}

        return partial(self._terms_at, pieces, copies)

    def _terms_at(self, pieces: dict[str, Tensor], copies: int, place: Place, states: Tensor) -> tuple[Tensor, Tensor]:
        """The model takes all points as one batch."""
        (size, points), steps = states.shape[:2], place.rows // copies
        values = {name: tf.tile(place.mean_of(own), [points, 1]) for name, own in pieces.items()}
        t = tf.tile(tf.gather(self.start, steps) + place.now * tf.gather(self.span, steps), [points])
        x = tf.reshape(states, [-1]) if self.is_flat else tf.transpose(tf.reshape(states, [size, -1]))
        for name, at_start in self._at_start.items():
            curve, rows, known = self.model.parameter_curves[name], tf.tile(steps, [points]), self.step.covariates
            start = tf.gather(self.start, rows), None if known is None else tf.gather(known, rows)
            shift = self._shifts[name](*start, x[:, None] if self.is_flat else x) - tf.gather(at_start, rows)
            values[name] = curve.constraint.moved(values[name], shift)
        step, zeros = Steps(t if self.is_flat else t[:, None], t, x=x), tf.zeros_like(x)

        def read(name: str, _: Tensor) -> Tensor:
            return (
                values[name] if name in values else tf.gather(self._given._read(name, None), tf.tile(steps, [points]))
            )

        drift, loading = self.model._terms(step, Values(read, step))
        drift = tf.reshape(tf.transpose(drift + zeros), [size, points, -1])
        if loading.shape.rank < 3:
            return drift, tf.reshape(tf.transpose(tf.square(loading) + zeros), [size, points, -1])
        loading = tf.transpose(loading, [2, 1, 0]) + tf.zeros_like(t)
        return drift, tf.reshape(tf.reduce_sum(loading[:, :, None] * loading[:, None], 0), [size, size, points, -1])


def _linearised(copies: Tensor, shifts: Tensor) -> Tensor:
    """Of values (..., steps × copies), each step's first, moved by `shifts` (steps, copies - 1) towards its others."""
    copies = tf.stop_gradient(tf.reshape(copies, [*copies.shape[:-1], -1, shifts.shape[1] + 1]))
    return copies[..., 0] + tf.reduce_sum((copies[..., 1:] - copies[..., :1]) * shifts, -1)
