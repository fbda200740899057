"""Graphs that are quick to build. On small data, tracing and optimising a graph take longer than running it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.ops import get_gradient_function

Tensor = Any
_ops = tf.raw_ops
# Operations that hold graphs of their own, which only `tf.gradients` can enter.
_NESTING = ("While", "If", "Case", "Call")
# Operations that may do no more than give their first input another shape.
_RESHAPING = ("Identity", "EnsureShape", "Reshape", "Squeeze", "ExpandDims", "Sum")
# These of Grappler's passes triple the time of a first call, and make our graphs no faster. A list of the others could
# not name the one that picks TFP's samplers for the CPU. Without it, a draw with an infinite parameter never returns.
_IDLE = "constant_folding shape_optimization remapping layout_optimizer arithmetic_optimization loop_optimization"


@contextmanager
def lightly_optimised() -> Iterator[None]:
    """Functions that this thread calls meanwhile go through a few of the graph optimiser's passes only."""
    if not tf.executing_eagerly():  # a call in a graph would take the setting along, into an export too
        yield
        return
    runtime = context.context()
    usual = runtime.function_call_options
    runtime.function_call_options = _light(usual.executor_type, usual.config_proto_serialized)
    try:
        yield
    finally:
        runtime.function_call_options = usual


@cache
def _light(executor: str | None, usual: bytes) -> Any:
    config = tf.compat.v1.ConfigProto.FromString(usual)
    rewriting = config.graph_options.rewrite_options
    rewriting.meta_optimizer_iterations, rewriting.memory_optimization = rewriting.ONE, rewriting.NO_MEM_OPT
    rewriting.disable_model_pruning = True
    for name in _IDLE.split():
        setattr(rewriting, name, rewriting.OFF)
    return context.FunctionCallOptions(executor, config)


class Derivatives:
    """`tf.gradients` with respect to `sources`, in a graph whose only unknown size is the number of rows.

    Where a size is unknown, TensorFlow spends about ten operations on undoing a broadcast that may have happened. But
    what depends on the sources has all rows, so its static shape tells. That leaves a third of the graph.
    """

    def __init__(self, sources: Sequence[Tensor]) -> None:
        self.sources, self._zeros = list(sources), dict[tf.DType, Tensor]()

    def of(self, target: Tensor) -> list[Tensor | None]:
        """The gradients of the sum of `target`. None stands for zero."""
        moving, path = self._path(target)
        if any(operation.type.endswith(_NESTING) for operation in path):
            return tf.gradients(target, self.sources)
        parts = {id(target): [tf.ones_like(target)]}

        def total(tensor: Tensor) -> Tensor | None:
            own = parts.get(id(tensor), [None])
            return own[0] if len(own) == 1 else _ops.AddN(inputs=own)

        for operation in path:
            after, inputs = [total(tensor) for tensor in operation.outputs], list(operation.inputs)
            if any(gradient is not None for gradient in after):
                wanted = [k for k, tensor in enumerate(inputs) if id(tensor) in moving]
                for k, gradient in zip(wanted, self._back(operation, after, wanted)):
                    if gradient is not None:
                        parts.setdefault(id(inputs[k]), []).append(gradient)
        return [total(source) for source in self.sources]

    def _path(self, target: Tensor) -> tuple[dict[int, Tensor], list[tf.Operation]]:
        """The tensors that depend on the sources, by id, and the operations from the `target` back to those."""
        moving, forward = {id(source): source for source in self.sources}, []
        for operation in target.graph.get_operations():
            if operation.type != "StopGradient" and any(id(tensor) in moving for tensor in operation.inputs):
                moving |= {id(t): t for t in operation.outputs if not (t.dtype.is_integer or t.dtype.is_bool)}
                forward.append(operation)
            if operation is target.op:
                break
        reached, path = {id(target)} & moving.keys(), []
        for operation in reversed(forward):
            if any(id(tensor) in reached for tensor in operation.outputs):
                reached |= {id(tensor) for tensor in operation.inputs} & moving.keys()
                path.append(operation)
        return moving, path

    def _back(self, operation: tf.Operation, after: list[Tensor | None], wanted: list[int]) -> list[Tensor | None]:
        """The gradients of the `wanted` inputs, from those of the outputs."""
        inputs, result = list(operation.inputs), operation.outputs[0]
        if operation.type in _RESHAPING and _is_reshaped(inputs[0], result):
            shape = [-1 if size is None else size for size in inputs[0].shape]
            return [after[0] if inputs[0].shape == result.shape else _ops.Reshape(tensor=after[0], shape=shape)]
        if operation.type in _SHORTCUTS and (known := _SHORTCUTS[operation.type](after[0], operation)) is not None:
            return [_shaped(known[k], inputs[k]) for k in wanted]
        if operation.type in _RULES and result.dtype.is_floating and all(_aligned(inputs[k], result) for k in wanted):
            if result.dtype not in self._zeros:
                self._zeros[result.dtype] = tf.zeros([], result.dtype)
            rules, given = _RULES[operation.type], (after[0], self._zeros[result.dtype], result, *inputs)
            return [_gathered(_shaped(rules[k](*given), result), inputs[k]) for k in wanted]
        if (rule := get_gradient_function(operation)) is None:
            return [None] * len(wanted)
        after = [tf.zeros_like(t) if g is None and t.dtype.is_floating else g for g, t in zip(after, operation.outputs)]
        found = rule(operation, *after)
        found = found if isinstance(found, list | tuple) else [found]
        return [None if found[k] is None else _shaped(found[k], inputs[k]) for k in wanted]


def _shaped(gradient: Tensor, tensor: Tensor) -> Tensor:
    gradient = tf.convert_to_tensor(gradient) if isinstance(gradient, tf.IndexedSlices) else gradient
    gradient.set_shape(tensor.shape)
    return gradient


def _is_reshaped(before: Tensor, after: Tensor) -> bool:
    """Whether the static shapes show that both have the same entries, and are known but for the rows."""
    if before.shape.rank is None or after.shape.rank is None:
        return False
    own, other = ([size for size in tensor.shape if size != 1] for tensor in (before, after))
    return own == other and own.count(None) == 1 and 0 not in own


def _aligned(part: Tensor, whole: Tensor) -> bool:
    """Whether both have their rows, and no other unknown size, at the same place from the end."""
    if part.shape.rank is None or whole.shape.rank is None:
        return False
    own, other = part.shape.as_list()[::-1], whole.shape.as_list()[::-1]
    return own.count(None) == other.count(None) == 1 and own.index(None) == other.index(None)


def _gathered(gradient: Tensor, tensor: Tensor) -> Tensor:
    """The gradient, summed over the axes along which the `tensor` was broadcast."""
    own, whole = tensor.shape.as_list(), gradient.shape.as_list()
    extra = len(whole) - len(own)
    if axes := [k for k, (size, full) in enumerate(zip([1] * extra + own, whole)) if size != full]:
        gradient = _ops.Sum(input=gradient, axis=axes, keep_dims=True)
    return _ops.Squeeze(input=gradient, axis=list(range(extra))) if extra else gradient


def _spread(gradient: Tensor, operation: tf.Operation) -> list[Tensor] | None:
    """The gradient of the terms of a sum, if its axes are known."""
    terms, axes = operation.inputs[0], tf.get_static_value(operation.inputs[1])
    if axes is None or not terms.shape.rank:
        return None
    axes = sorted({int(axis) % terms.shape.rank for axis in np.ravel(axes)})
    for axis in () if operation.get_attr("keep_dims") else axes:
        gradient = _ops.ExpandDims(input=gradient, axis=axis)
    if any(terms.shape[axis] != 1 for axis in axes):
        gradient = _ops.BroadcastTo(input=gradient, shape=_ops.Shape(input=terms))
    return [gradient]


def _scattered(gradient: Tensor, operation: tf.Operation) -> list[Tensor] | None:
    """The gradient of a table, of which entries were gathered along an axis of known size."""
    (table, places), axis = operation.inputs[:2], tf.get_static_value(operation.inputs[2])
    if axis is None or None in (table.shape.rank, places.shape.rank) or operation.get_attr("batch_dims"):
        return None
    if (size := table.shape[axis := int(axis) % table.shape.rank]) is None:
        return None
    own = range(axis, axis + places.shape.rank)
    gradient = _ops.Transpose(x=gradient, perm=[*own, *range(axis), *range(own.stop, gradient.shape.rank)])
    sums = _ops.UnsortedSegmentSum(data=gradient, segment_ids=places, num_segments=size)
    return [_ops.Transpose(x=sums, perm=[*range(1, axis + 1), 0, *range(axis + 1, table.shape.rank)])]


def _split_diagonal(gradient: Tensor, operation: tf.Operation) -> list[Tensor] | None:
    """The gradients of a matrix and of the main diagonal that it was given."""
    if (offset := tf.get_static_value(operation.inputs[2])) is None or np.any(offset):
        return None
    return [tf.linalg.set_diag(gradient, tf.zeros_like(operation.inputs[1])), tf.linalg.diag_part(gradient)]


# Operations whose gradients TensorFlow works out for any shapes, with dozens of operations.
_SHORTCUTS = {"Sum": _spread, "GatherV2": _scattered, "MatrixSetDiagV3": _split_diagonal}


def _op(kind: str, *inputs: Tensor) -> Tensor:
    """An elementwise operation. TensorFlow's own functions take as long again to check their arguments."""
    dtype = tf.compat.v1.AttrValue(type=inputs[-1].dtype.as_datatype_enum)
    return inputs[-1].graph.create_op(kind, list(inputs), attrs={"T": dtype}).outputs[0]


def _choice(test: str) -> tuple[Any, ...]:
    return (
        lambda g, zero, z, x, y: _op("SelectV2", _op(test, x, y), g, zero),
        lambda g, zero, z, x, y: _op("SelectV2", _op(test, x, y), zero, g),
    )


# For each input of an elementwise operation: its gradient, from that of the result, a zero, the result and the inputs.
_RULES: dict[str, tuple[Any, ...]] = {
    "AddV2": (lambda g, *_: g, lambda g, *_: g),
    "Sub": (lambda g, *_: g, lambda g, *_: _op("Neg", g)),
    "Mul": (lambda g, zero, z, x, y: _op("Mul", g, y), lambda g, zero, z, x, y: _op("Mul", g, x)),
    "RealDiv": (
        lambda g, zero, z, x, y: _op("RealDiv", g, y),
        lambda g, zero, z, x, y: _op("Neg", _op("Mul", _op("RealDiv", g, y), z)),
    ),
    "Maximum": _choice("GreaterEqual"),
    "Minimum": _choice("LessEqual"),
    "SelectV2": (
        None,
        lambda g, zero, z, test, *_: _op("SelectV2", test, g, zero),
        lambda g, zero, z, test, *_: _op("SelectV2", test, zero, g),
    ),
    "BroadcastTo": (lambda g, *_: g,),
    "Square": (lambda g, zero, z, x: _op("Mul", g, _op("AddV2", x, x)),),
    "Exp": (lambda g, zero, z, x: _op("Mul", g, z),),
    "Log": (lambda g, zero, z, x: _op("RealDiv", g, x),),
}
