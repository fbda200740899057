"""Steps that depend on the state so simply that NumPy can run them from coefficients worked out for all times at once.

Whether a transition has such a form is read off its traced graph, so it holds at every state.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.linalg.lapack import dtbtrs

from ..distributions import tfd
from ..distributions.gamma import NoncentralGamma
from ..distributions.information import unwrap
from ..parameters import Array, Tensor
from .noise import Noise

_SHAPES = {"Shape", "Size", "Rank", "ZerosLike", "OnesLike"}
_LINEAR = {"Neg", "Sum", "Identity", "Reshape", "Squeeze", "ExpandDims", "BroadcastTo"}
_SUMS = {"AddV2", "AddN", "Sub"}


class Recursion(NamedTuple):
    """`run(start, noise, **coefficients)` gives states (steps, paths), from the coefficients at the state `at`."""

    run: Callable[..., Array]
    at: float


def recognise(distribution: Any, x: Tensor) -> tuple[Recursion, dict[str, Tensor]] | None:
    """While tracing: the recursion that a transition from `x` follows and its coefficients, if there is one."""
    base = unwrap(distribution)[0]

    def holds(degrees: dict[Any, int], moving: Tensor, *free: Tensor) -> bool:
        return degrees.get(moving.ref(), 0) <= 1 and not any(part.ref() in degrees for part in free)

    if type(distribution) is NoncentralGamma:
        degrees = degrees_in(x, through=_is_floor, offsets=False)
        if base.count.ref() in degrees and holds(degrees, base.count, base.shape, base.unit):
            return Recursion(_square_root, 1.0), {"shape": base.shape, "count": base.count, "unit": base.unit}
    elif type(base) in (tfd.Normal, tfd.StudentT):
        plain = base is distribution
        free = {"scale": base.scale} | ({"df": base.df} if type(base) is tfd.StudentT else {})
        if holds(degrees_in(x, through=None if plain else _is_logarithm), base.loc, *free.values()):
            slope = tf.gradients(base.loc, x, unconnected_gradients="zero")[0]
            recursion = Recursion(_affine, 0.0) if plain else Recursion(_affine_logarithm, 1.0)
            return recursion, free | {"offset": base.loc, "slope": slope}
    return None


def _is_logarithm(operation: tf.Operation) -> bool:
    return operation.type == "Log"


def _is_floor(operation: tf.Operation) -> bool:
    return operation.type == "Maximum" and np.array_equal(tf.get_static_value(operation.inputs[1]), 0)


def degrees_in(x: Tensor, through: Callable[[Any], bool] | None = None, offsets: bool = True) -> dict[Any, int]:
    """For each tensor of the graph that depends on `x`: 1 if it is affine in it, and more if it may not be.

    With `through`, affine means in that operation's result on `x`. Without `offsets`, it means proportional.
    """
    degrees = {x.ref(): 2 if through else 1}
    for operation in x.graph.get_operations():
        kind, inputs = operation.type, [degrees.get(tensor.ref(), 0) for tensor in operation.inputs]
        if not any(inputs) or kind in _SHAPES:
            continue
        if through and operation.inputs[0] is x and through(operation):
            degree = 1
        elif kind in _LINEAR or (kind in _SUMS and offsets):
            degree = max(inputs)
        else:
            degree = sum(inputs) if kind == "Mul" or (kind == "RealDiv" and not inputs[1]) else 2
        degrees |= {tensor.ref(): degree for tensor in operation.outputs}
    return degrees


# Below, each coefficient is (steps, 1), or (steps, paths) where parameters differ by path.


def _affine(start: Array, noise: Noise, slope: Array, offset: Array, scale: Array, df: Array | None = None) -> Array:
    """slope * x + offset + scale * noise."""
    out = noise.take(len(slope), len(start), 1)[..., 0].astype(float, order="C")
    if df is not None:
        out *= np.sqrt(df / 2 / noise.gamma(df / 2, out.shape))
    out *= scale
    out += offset
    out[0] += slope[0] * start
    if len(start) < 200 and slope.shape[1] == 1:
        # For few paths a loop over time is slow, and the recursion is a bidiagonal system.
        bands = np.zeros((len(out), 2))
        bands[:-1, 1] = -slope[1:, 0]
        return dtbtrs(bands.T, out, uplo="L", diag="U")[0]
    for before, row, factor in zip(out, out[1:], _rows(slope[1:])):
        row += factor * before
    return out


def _affine_logarithm(start: Array, noise: Noise, **coefficients: Array) -> Array:
    out = _affine(np.log(start), noise, **coefficients)
    return np.exp(out, out=out)


def _square_root(start: Array, noise: Noise, shape: Array, count: Array, unit: Array) -> Array:
    """unit * Gamma(shape + Poisson(count * x)), as (sqrt(count * x) + Normal / sqrt(2))² + Gamma(shape - 1/2)."""
    size, x = (len(shape), len(start)), np.maximum(start, 0)
    if (shape <= 0.5).any():
        noise.take(*size, 0)
        out = np.empty(size)
        for row, df, rate, factor in zip(out, _rows(2 * shape), _rows(2 * count), _rows(unit / 2)):
            row[:] = factor * noise.random.noncentral_chisquare(df, rate * (x if len(x) > 1 else x[0]))
            x = row
        return out
    shocks, out = noise.take(*size, 1)[..., 0] * np.sqrt(unit / 2), noise.gamma(shape - 0.5, size) * unit
    factors = np.sqrt(count * unit)
    if len(start) == 1:
        # Python's own numbers are ten times as fast as arrays of one.
        value, values = float(x[0]), []
        for factor, shock, rest in zip(_rows(factors), _rows(shocks), _rows(out)):
            root = factor * math.sqrt(value) + shock
            values.append(value := root * root + rest)
        return np.array(values)[:, None]
    for factor, shock, row in zip(_rows(factors), shocks, out):
        shock += factor * np.sqrt(x)
        row += shock * shock
        x = row
    return out


def _rows(coefficient: Array) -> Any:
    return coefficient if coefficient.shape[1] > 1 else coefficient[:, 0].tolist()
