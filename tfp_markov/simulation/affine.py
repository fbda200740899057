"""A fast way for steps of the form slope * x + offset + scale * noise, in the state x or in its logarithm."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.linalg.lapack import dtbtrs

from ..distributions import tfd
from ..distributions.information import unwrap
from ..parameters import Array, Tensor

# The operations that are affine in all their inputs together, and those that are so in any one input.
_SUMS = {"AddV2", "AddN", "Sub", "Neg", "Sum", "Identity", "Reshape", "Squeeze", "ExpandDims", "BroadcastTo"}
_PRODUCTS = {"Mul"}
_SHAPES = {"Shape", "Size", "Rank", "ZerosLike", "OnesLike"}


def coefficients(distribution: Any, x: Tensor) -> dict[str, Tensor] | None:
    """While tracing: the coefficients of a transition from `x`, or None unless its graph proves it affine.

    They hold where `x` is 0, or 1 if the step is one of the logarithm.
    """
    base = unwrap(distribution)[0]
    if type(base) not in (tfd.Normal, tfd.StudentT):
        return None
    parts = {"offset": base.loc, "scale": base.scale} | ({"df": base.df} if type(base) is tfd.StudentT else {})
    degrees = degrees_in(x, logarithm=base is not distribution)
    if any(degrees.get(part.ref(), 0) > (name == "offset") for name, part in parts.items()):
        return None
    parts["slope"] = tf.gradients(base.loc, x, unconnected_gradients="zero")[0]
    return {name: tf.broadcast_to(part, tf.shape(x)) for name, part in parts.items()}


def degrees_in(x: Tensor, logarithm: bool) -> dict[Any, int]:
    """For each tensor of the graph, 0 if it is free of `x`, 1 if it is affine in it, and more otherwise."""
    degrees = {x.ref(): 2 if logarithm else 1}
    for operation in x.graph.get_operations():
        inputs = [degrees.get(tensor.ref(), 0) for tensor in operation.inputs]
        if not any(inputs) or operation.type in _SHAPES:
            continue
        if logarithm and operation.type == "Log" and operation.inputs[0] is x:
            degree = 1
        elif operation.type in _SUMS:
            degree = max(inputs)
        else:
            degree = sum(inputs) if operation.type in _PRODUCTS else 2
        degrees |= {tensor.ref(): degree for tensor in operation.outputs}
    return degrees


def fill(out: Array, start: Array, parts: dict[str, Array], noise: Array, random: np.random.Generator) -> None:
    """Writes the states (steps, paths) that follow `start`. The coefficients are (steps, 1) or (steps, paths)."""
    np.copyto(out, noise)
    if "df" in parts:
        out *= np.sqrt(parts["df"] / random.chisquare(parts["df"], out.shape))
    out *= parts["scale"]
    out += parts["offset"]
    slope = parts["slope"]
    out[0] += slope[0] * start
    if out.shape[1] < 200 and slope.shape[1] == 1:
        # For few paths a loop over time is slow, and the recursion is a bidiagonal system.
        bands = np.zeros((len(out), 2))
        bands[:-1, 1] = -slope[1:, 0]
        out[:] = dtbtrs(bands.T, out, uplo="L", diag="U")[0]
    elif (slope == 1).all():
        for before, row in zip(out, out[1:]):
            row += before
    else:
        for before, row, factor in zip(out, out[1:], slope[1:] if slope.shape[1] > 1 else slope[1:, 0].tolist()):
            row += factor * before
