"""Steps that depend on the state so simply that NumPy can run them from coefficients worked out for all times at once.

Whether a transition has such a form is read off its traced graph, so it holds at every state.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.linalg.blas import daxpy
from scipy.linalg.lapack import dtbtrs

from ..distributions import skewed, tfd
from ..distributions.gamma import InverseNoncentralGamma, NoncentralGamma
from ..distributions.information import unwrap
from ..distributions.jumps import NormalWithJumps
from ..parameters import Array, Tensor
from .noise import Noise

_SHAPES = {"Shape", "Size", "Rank", "ZerosLike", "OnesLike"}
_LINEAR = {"Neg", "Sum", "Identity", "Reshape", "Squeeze", "ExpandDims", "BroadcastTo", "EnsureShape"}
_SUMS = {"AddV2", "AddN", "Sub"}
# The coefficients that may have either sign.
_SIGNED = {"offset", "slope", "size", "skewness"}
# The coefficients of a recursion that draws Normal numbers alone.
NORMAL = {"offset", "slope", "scale"}


class Recursion(NamedTuple):
    """`run(start, noise, **coefficients)` gives states (steps, paths), from the coefficients at the state `at`."""

    run: Callable[..., Array]
    at: float


def recognise(distribution: Any, x: Tensor) -> tuple[Recursion, dict[str, Tensor]] | None:
    """While tracing: the recursion that a transition from `x` follows and its coefficients, if there is one."""
    base = unwrap(distribution)[0]
    plain, kind = base is distribution, type(base)

    def holds(degrees: dict[Any, int], moving: Tensor, *free: Tensor) -> bool:
        return degrees.get(moving.ref(), 0) <= 1 and not any(part.ref() in degrees for part in free)

    def line(moving: Tensor) -> dict[str, Tensor]:
        return {"offset": moving, "slope": tf.gradients(moving, x, unconnected_gradients="zero")[0]}

    if plain and kind in (NoncentralGamma, InverseNoncentralGamma):
        direct = kind is NoncentralGamma
        base = base if direct else base.distribution
        degrees = degrees_in(x, through=_is_floor if direct else _is_floor_of_reciprocal, offsets=False)
        if base.count.ref() in degrees and holds(degrees, base.count, base.shape, base.unit):
            parts = {"shape": base.shape, "count": base.count, "unit": base.unit}
            return Recursion(_square_root if direct else _inverse_square_root, 1.0), parts
    elif plain and kind in (tfd.Poisson, tfd.NegativeBinomial):
        moving = base.rate_parameter() if kind is tfd.Poisson else tf.convert_to_tensor(base.total_count)
        free = {} if kind is tfd.Poisson else {"dispersion": tf.exp(base.logits_parameter())}
        if holds(degrees_in(x), moving, *free.values()):
            return Recursion(_counts, 0.0), free | line(moving)
    elif kind in (tfd.Normal, tfd.StudentT, skewed.SkewStudent, NormalWithJumps):
        if kind is NormalWithJumps:
            moving = base.centre
            free = {"scale": tf.sqrt(base.noise), "count": base.count, "size": base.size, "spread": base.spread}
        else:
            moving, free = base.loc, {"scale": base.scale} | ({} if kind is tfd.Normal else {"df": base.df})
            free |= {"skewness": base.skewness} if kind is skewed.SkewStudent else {}
        if holds(degrees_in(x, through=None if plain else _is_logarithm), moving, *free.values()):
            return Recursion(_affine, 0.0) if plain else Recursion(_affine_logarithm, 1.0), free | line(moving)
    return None


def refined(shifted: dict[str, Array], whole: dict[str, Array], cut: dict[str, Array]) -> dict[str, Array]:
    """The coefficients (steps, paths) of whole steps, corrected by what pieces change where nothing is `shifted`.

    `whole` and `cut` are (steps, origins). Coefficients that must stay positive are corrected in proportion.
    """
    result = {}
    for name, own in shifted.items():
        before, after = whole[name][..., None], cut[name][..., None]
        factor = np.divide(after, before, np.ones_like(before), where=(before > 0) & (name not in _SIGNED))
        result[name] = (own.reshape(*before.shape[:2], -1) * factor + (after - before * factor)).reshape(len(own), -1)
    return result


def _is_logarithm(operation: tf.Operation, x: Tensor) -> bool:
    return operation.type == "Log" and operation.inputs[0] is x


def _is_floor(operation: tf.Operation, x: Tensor) -> bool:
    inputs = operation.inputs
    return operation.type == "Maximum" and inputs[0] is x and np.array_equal(tf.get_static_value(inputs[1]), 0)


def _is_floor_of_reciprocal(operation: tf.Operation, x: Tensor) -> bool:
    inner = operation.inputs[0]
    return inner.op.type == "Reciprocal" and inner.op.inputs[0] is x and _is_floor(operation, inner)


def degrees_in(x: Tensor, through: Callable[[Any, Tensor], bool] | None = None, offsets: bool = True) -> dict[Any, int]:
    """For each tensor of the graph that depends on `x`: 1 if it is affine in it, and more if it may not be.

    With `through`, affine means in that operation's result on `x`. Without `offsets`, it means proportional.
    """
    degrees = {x.ref(): 2 if through else 1}
    for operation in x.graph.get_operations():
        kind, inputs = operation.type, [degrees.get(tensor.ref(), 0) for tensor in operation.inputs]
        if not any(inputs) or kind in _SHAPES:
            continue
        if through and through(operation, x):
            degree = 1
        elif kind in _LINEAR or (kind in _SUMS and offsets):
            degree = max(inputs)
        else:
            degree = sum(inputs) if kind == "Mul" or (kind == "RealDiv" and not inputs[1]) else 2
        degrees |= {tensor.ref(): degree for tensor in operation.outputs}
    return degrees


# Below, each coefficient is (steps, 1), or (steps, paths) where parameters differ by path.


def _affine(
    start: Array,
    noise: Noise,
    slope: Array,
    offset: Array,
    scale: Array,
    df: Array | None = None,
    skewness: Array | None = None,
    **jumps: Array,
) -> Array:
    """slope * x + offset + scale * noise, where the noise is Normal or Student-t, plus any jumps."""
    out = noise.own(len(slope), len(start))
    if df is not None:
        out *= np.sqrt(df / 2 / noise.gamma(df / 2, out.shape))
        if skewness is not None:
            out = skewed.skewed(out * np.sqrt(1 - 2 / df), noise.random.random(out.shape), df, skewness)
    out *= scale
    out += offset
    if jumps:
        counts = noise.random.poisson(jumps["count"], out.shape)
        hit = counts > 0
        mean, variance = (counts[hit] * np.broadcast_to(jumps[name], out.shape)[hit] for name in ("size", "spread"))
        out[hit] += noise.random.normal(mean, np.sqrt(variance))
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

        def draw(x: Any, df: Any, rate: Any, factor: Any) -> Any:
            return factor * noise.random.noncentral_chisquare(df, rate * x)

        return _one_by_one(x, noise, draw, 2 * shape, 2 * count, unit / 2)
    # Each state is counted in its own step's unit until the end, which saves passes over the noise.
    shocks, out = noise.own(*size), noise.gamma(shape - 0.5, size).astype(float)
    factors, x = np.sqrt(2 * count * np.vstack([unit[:1], unit[:-1]])), x / unit[0]
    if len(start) == 1:
        value, values = float(x[0]), []
        for factor, shock, rest in zip(_rows(factors), _rows(shocks), _rows(out)):
            root = factor * math.sqrt(value) + shock
            values.append(value := root * root / 2 + rest)
        return np.array(values)[:, None] * unit
    root, paths, is_shared = np.empty(len(x)), len(x), factors.shape[1] == 1
    for factor, shock, row in zip(_rows(factors), shocks, out):
        # daxpy adds a multiple of its first argument to its second, in place.
        shock = daxpy(np.sqrt(x, root), shock, paths, factor) if is_shared else shock + factor * np.sqrt(x)
        x = daxpy(np.square(shock, shock), row, paths, 0.5)
    out *= unit
    return out


def _inverse_square_root(start: Array, noise: Noise, **coefficients: Array) -> Array:
    return 1 / _square_root(1 / start, noise, **coefficients)


def _counts(start: Array, noise: Noise, slope: Array, offset: Array, **clusters: Array) -> Array:
    """Poisson(slope * x + offset), or for clusters Poisson(dispersion * Gamma(slope * x + offset))."""

    def draw(x: Any, slope: Any, offset: Any, dispersion: Any = None) -> Any:
        level = slope * x + offset
        return noise.random.poisson(level if dispersion is None else dispersion * noise.random.standard_gamma(level))

    return _one_by_one(start, noise, draw, slope, offset, *clusters.values())


def _one_by_one(start: Array, noise: Noise, draw: Callable[..., Any], *coefficients: Array) -> Array:
    """Steps whose noise depends on the state, so that it cannot be drawn ahead."""
    out, x = np.full((len(coefficients[0]), len(start)), np.nan), start if len(start) > 1 else start[0]
    noise.take(*out.shape, 0)
    # NumPy refuses a mean that is negative or has exploded. The rows that stay NaN then show where.
    with suppress(ValueError):
        for row, own in enumerate(zip(*map(_rows, coefficients))):
            out[row] = x = draw(x, *own)
    return out


def _rows(coefficient: Array) -> Any:
    """Python's own numbers are ten times as fast as arrays of one."""
    return coefficient if coefficient.shape[1] > 1 else coefficient[:, 0].tolist()
