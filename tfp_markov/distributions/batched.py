"""Small vectors (d, n) and matrices (d, d, n) with a batch on the last axis."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..parameters import Tensor

# Up to this dimension, elementwise products are quicker than a routine for matrices.
_SMALL = 8


class Entries(np.ndarray):
    """The same as an array (d,) or (d, d) of tensors (n,).

    That takes more operations, but none broadcasts, which makes each about five times as quick on a CPU.
    """

    __array_priority__ = 1000  # above a tensor's

    @classmethod
    def of(cls, tensor: Tensor, batch: int = -1) -> Entries:
        """From a tensor whose `batch` axis is its last or its first."""
        shape = tensor.shape[1:] if batch == 0 else tensor.shape[:-1]
        size = shape.num_elements()
        flat = tf.unstack(tf.reshape(tensor, [-1, size] if batch == 0 else [size, -1]), axis=batch + 1) if size else []
        return np.fromiter(flat, object).reshape(shape).view(cls)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **_: Any) -> Any:
        boxed = (np.fromiter([part], object) if tf.is_tensor(part) else np.asarray(part) for part in inputs)
        return getattr(ufunc, method)(*boxed).view(Entries)


def stacked(values: Any) -> Tensor:
    """A tensor, also of `Entries`."""
    if not isinstance(values, Entries):
        return values
    flat = tf.stack(list(values.flat))
    return flat if values.ndim == 1 else tf.reshape(flat, [*values.shape, -1])


def is_compiled() -> bool:
    """Whether the graph that is being traced is for XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def total(values: Tensor, axis: int) -> Tensor:
    """The sum over a short axis. On a CPU, XLA leaves a large one to a library that takes several times as long."""
    is_large = is_compiled() and values.shape[:-1].num_elements() > _SMALL**2
    return tf.add_n(tf.unstack(values, axis=axis)) if is_large else tf.reduce_sum(values, axis)


def product(left: Any, right: Any) -> Any:
    """Matrices times matrices or vectors."""
    if isinstance(left, Entries):
        return left @ right
    if right.shape.rank == 2:
        return tf.reduce_sum(left * right, 1)
    if left.shape[0] > _SMALL:
        return tf.einsum("ikn,kjn->ijn", left, right)
    return left * right if left.shape[0] == 1 else tf.reduce_sum(tf.expand_dims(left, 2) * right, 1)


def transposed(matrices: Any) -> Any:
    return matrices.T if isinstance(matrices, Entries) else tf.transpose(matrices, [1, 0, 2])
