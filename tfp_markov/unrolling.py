"""Rewrites a function of small vectors and matrices, one for each row, as operations on whole columns (rows,).

On arrays (rows, 2, 2), TensorFlow spends ten times as long on indexing as on arithmetic. So the function is traced for
a single row, and each entry of each tensor in that graph becomes a column. What only moves entries about then costs
nothing, and entries that are zero by structure drop out, also from the derivatives.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf

from .parameters import Array, Tensor

_ELEMENTWISE = {"Abs", "AddV2", "Cast", "DivNoNan", "Exp", "Expm1", "Lgamma", "Log", "Log1p", "Maximum", "Minimum"}
_ELEMENTWISE |= {"Mul", "Neg", "Pow", "RealDiv", "Reciprocal", "Sigmoid", "Sign", "Sqrt", "Square", "Sub", "Tanh"}
_ELEMENTWISE |= {"Equal", "Greater", "GreaterEqual", "IsNan", "Less", "LessEqual", "LogicalAnd", "LogicalNot"}
_ELEMENTWISE |= {"SelectV2", "StopGradient"}
_MOVING = {"BroadcastTo", "ConcatV2", "EnsureShape", "ExpandDims", "GatherV2", "Identity", "Pack", "Pad", "Reshape"}
_MOVING |= {"MatrixBandPart", "MatrixDiagPartV3", "MatrixDiagV3", "MatrixSetDiagV3", "Squeeze", "StridedSlice"}
_MOVING |= {"Transpose", "Unpack"}
_OF_SHAPE = {"OnesLike", "Rank", "Shape", "Size", "ZerosLike"}


class NoRule(Exception):
    """The function uses an operation that cannot be unrolled."""


def columns(tensor: Tensor, rows: int | None) -> Array:
    """The entries of a tensor as an array of columns, in which the axis of its `rows`, if any, has the length 1."""
    shape = [1 if axis == rows else size for axis, size in enumerate(tensor.shape)]
    count = int(np.prod(shape))
    if rows is not None and count == 1:
        return np.fromiter([tf.reshape(tensor, [-1])], object).reshape(shape)
    tensor = tf.experimental.numpy.moveaxis(tensor, rows, 0) if rows else tensor
    flat = tf.reshape(tensor, [count] if rows is None else [-1, count])
    return np.fromiter(tf.unstack(flat, count, -1), object).reshape(shape)


def unrolled(function: Callable[[Any], Any], inputs: Any, dtypes: Any) -> Any:
    """The results of `function` as arrays of entries, for a structure of such `inputs`. An entry may be a constant."""
    specs = tf.nest.map_structure(lambda entries, dtype: tf.TensorSpec(entries.shape, dtype), inputs, dtypes)
    graph = tf.function(function, autograph=False).get_concrete_function(specs).graph
    if graph.external_captures:
        raise NoRule("a captured tensor")
    known = {tensor.name: entries for tensor, entries in zip(graph.inputs, tf.nest.flatten(inputs))}
    needed = {tensor.op.name for tensor in graph.outputs}
    for operation in reversed(graph.get_operations()):
        needed.update(tensor.op.name for tensor in operation.inputs if operation.name in needed)
    for operation in graph.get_operations():
        if operation.name in needed and operation.type != "Placeholder":
            results = _results(operation, [known[tensor.name] for tensor in operation.inputs])
            known |= zip((tensor.name for tensor in operation.outputs), results)
    return tf.nest.pack_sequence_as(graph.structured_outputs, [known[tensor.name] for tensor in graph.outputs])


def _results(operation: tf.Operation, inputs: list[Array]) -> list[Array]:
    kind = operation.type
    if kind == "Const":
        return [tf.make_ndarray(operation.get_attr("value"))]
    if kind == "IdentityN" and operation.inputs[0].op.type == "Tanh":
        return inputs  # TensorFlow wraps tanh, for a gradient that is more precise far out
    if kind in _OF_SHAPE:
        inputs = [np.zeros(inputs[0].shape, operation.inputs[0].dtype.as_numpy_dtype)]
    if all(one.dtype != object for one in inputs) and "Random" not in kind:
        return _at_once(operation, inputs)
    if kind in _ELEMENTWISE or kind == "Select" and inputs[0].shape == inputs[1].shape:
        each = np.broadcast(*inputs, 0)
        return [np.fromiter((_entry(operation, own[:-1]) for own in each), object).reshape(each.shape)]
    if kind in _MOVING:
        return _moved(operation, inputs)
    if kind not in _RULES:
        raise NoRule(kind)
    return [_RULES[kind](operation, *inputs)]


@cache
def _arguments(kind: str) -> list[str]:
    """The inputs of an operation as Python names them, followed by its settings."""
    return list(inspect.signature(getattr(tf.raw_ops, kind)).parameters)


def _counts(operation: tf.Operation) -> list[int]:
    """How many tensors each of its inputs takes."""
    return [operation.get_attr(one.number_attr) if one.number_attr else 1 for one in operation.op_def.input_arg]


def _again(operation: tf.Operation, inputs: Any) -> Any:
    """The operation on other inputs."""
    given, names, attributes = iter(inputs), _arguments(operation.type), operation.node_def.attr
    named = {name: operation.get_attr(name) for name in names if name in attributes}
    for name, one, count in zip(names, operation.op_def.input_arg, _counts(operation)):
        named[name] = [next(given) for _ in range(count)] if one.number_attr else next(given)
    return getattr(tf.raw_ops, operation.type)(**named)


def _at_once(operation: tf.Operation, constants: Any) -> list[Array]:
    with tf.init_scope():
        return [np.asarray(result) for result in tf.nest.flatten(_again(operation, map(tf.constant, constants)))]


def _entry(operation: tf.Operation, inputs: tuple[Any, ...]) -> Any:
    """One entry of an elementwise operation."""
    if operation.type in _ARITHMETIC and operation.outputs[0].dtype == tf.float64:
        return _ARITHMETIC[operation.type](*inputs)
    if operation.type.startswith("Select"):
        test, *options = inputs
        if not tf.is_tensor(test):
            return options[0 if test else 1]
        return tf.where(test, *(tf.convert_to_tensor(option, operation.outputs[0].dtype) for option in options))
    if any(map(tf.is_tensor, inputs)):
        return _again(operation, (tf.convert_to_tensor(x, own.dtype) for x, own in zip(inputs, operation.inputs)))
    return _at_once(operation, (own.dtype.as_numpy_dtype(x) for x, own in zip(inputs, operation.inputs)))[0][()]


def _moved(operation: tf.Operation, inputs: list[Array]) -> list[Array]:
    """Runs the operation on the numbers of the entries, to see where they go. Number 0 is the zero that it fills in."""
    pool: list[Any] = [operation.outputs[0].dtype.as_numpy_dtype(0)]
    is_data = np.repeat([one.type_attr in ("T", "Tparams") for one in operation.op_def.input_arg], _counts(operation))
    for k, entries in enumerate(inputs):
        if is_data[k]:
            inputs[k] = len(pool) + np.arange(entries.size, dtype=float).reshape(entries.shape)
            pool += entries.flat
        elif entries.dtype == object:
            raise NoRule(f"{operation.type} at places that depend on the row")
    entries = np.fromiter(pool, object)
    return [entries[places.astype(int).ravel()].reshape(places.shape) for places in _at_once(operation, inputs)]


def _is(entry: Any, number: float) -> bool:
    return not tf.is_tensor(entry) and entry == number


def _operand(entry: Any) -> Tensor:
    return tf.convert_to_tensor(entry, tf.float64)


def _binary(kind: str, plain: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    if tf.is_tensor(x) or tf.is_tensor(y):
        return getattr(tf.raw_ops, kind)(x=_operand(x), y=_operand(y))
    return plain(x, y)


def _add(x: Any, y: Any) -> Any:
    return y if _is(x, 0) else x if _is(y, 0) else _binary("AddV2", np.add, x, y)


def _subtract(x: Any, y: Any) -> Any:
    return x if _is(y, 0) else _binary("Sub", np.subtract, x, y)


def _multiply(x: Any, y: Any) -> Any:
    return x if _is(x, 0) or _is(y, 1) else y if _is(y, 0) or _is(x, 1) else _binary("Mul", np.multiply, x, y)


def _divide(x: Any, y: Any) -> Any:
    return x if _is(x, 0) or _is(y, 1) else _binary("RealDiv", np.divide, x, y)


def _dot(left: Any, right: Any) -> Any:
    return reduce(_add, map(_multiply, left, right), np.float64(0))


def _filled(shape: tuple[int, ...], entry: Callable[..., Any]) -> Array:
    return np.fromiter((entry(*place) for place in np.ndindex(shape)), object).reshape(shape)


def _reduced(join: Callable[[Any, Any], Any], operation: tf.Operation, entries: Array, axes: Array) -> Array:
    joined = np.frompyfunc(join, 2, 1)
    for axis in np.ravel(axes).tolist():
        entries = joined.reduce(entries, axis, keepdims=True)
    return entries if operation.get_attr("keep_dims") else entries.squeeze(tuple(np.ravel(axes).tolist()))


def _cumulated(operation: tf.Operation, entries: Array, axis: Array) -> Array:
    entries, count = np.moveaxis(entries, int(axis), -1), entries.shape[axis]
    terms = np.tri(count, k=-operation.get_attr("exclusive"))
    terms = terms.T if operation.get_attr("reverse") else terms
    return np.moveaxis(_filled(entries.shape, lambda *at: _dot(terms[at[-1]], entries[at[:-1]])), -1, int(axis))


def _product(operation: tf.Operation, left: Array, right: Array) -> Array:
    left = left.swapaxes(-1, -2) if operation.get_attr("adj_x") else left
    right = right if operation.get_attr("adj_y") else right.swapaxes(-1, -2)
    left, right = np.broadcast_arrays(left[..., None, :], right[..., None, :, :])
    return _filled(left.shape[:-1], lambda *at: _dot(left[at], right[at]))


def _cholesky(_: tf.Operation, matrices: Array) -> Array:
    factors = np.full(matrices.shape, np.float64(0), object)
    for *batch, i, j in (place for place in np.ndindex(matrices.shape) if place[-1] <= place[-2]):
        own = factors[*batch]
        rest = _subtract(matrices[*batch, i, j], _dot(own[i, :j], own[j, :j]))
        own[i, j] = _divide(rest, own[j, j]) if j < i else tf.sqrt(_operand(rest))
    return factors


def _solved(operation: tf.Operation, factors: Array, right: Array) -> Array:
    if operation.get_attr("adjoint") or not operation.get_attr("lower"):
        raise NoRule("an upper triangular solve")
    result = np.array(np.broadcast_to(right, operation.outputs[0].shape), object)
    factors = np.broadcast_to(factors, result.shape[:-2] + factors.shape[-2:])
    for *batch, i, k in np.ndindex(result.shape):
        rest = _subtract(result[*batch, i, k], _dot(factors[*batch, i, :i], result[*batch, :i, k]))
        result[*batch, i, k] = _divide(rest, factors[*batch, i, i])
    return result


_ARITHMETIC = {"AddV2": _add, "Sub": _subtract, "Mul": _multiply, "RealDiv": _divide}
_RULES: dict[str, Callable[..., Array]] = {
    "All": partial(_reduced, tf.logical_and),
    "BatchMatMulV2": _product,
    "Cholesky": _cholesky,
    "Cumsum": _cumulated,
    "MatrixTriangularSolve": _solved,
    "Sum": partial(_reduced, _add),
}
