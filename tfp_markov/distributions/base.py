"""What the package's own one-dimensional distributions have in common."""

from collections.abc import Callable
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from ..parameters import Array, Tensor
from . import tfd


class Scalar(tfd.Distribution):
    """A distribution of one float64 number. A subclass lists its arguments, which broadcast, as annotations."""

    def __init__(self, *values: Any, **named: Any) -> None:
        arguments = dict(zip(self.parameter_properties(), values)) | named
        self._tensors = {name: tf.convert_to_tensor(value, tf.float64) for name, value in arguments.items()}
        for name, tensor in self._tensors.items():
            setattr(self, name, tensor)
        super().__init__(tf.float64, tfd.NOT_REPARAMETERIZED, False, True, arguments, name=type(self).__name__)

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        return {name: tfp.util.ParameterProperties() for name in cls.__annotations__}

    def _batch_shape(self) -> tf.TensorShape:
        return reduce(tf.broadcast_static_shape, (tensor.shape for tensor in self._tensors.values()))

    def _batch_shape_tensor(self) -> Tensor:
        return reduce(tf.broadcast_dynamic_shape, map(tf.shape, self._tensors.values()))

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([])

    def _event_shape_tensor(self) -> Tensor:
        return tf.constant([], tf.int32)

    def _draws_shape(self, n: Tensor) -> Tensor:
        return tf.concat([[n], self.batch_shape_tensor()], 0)


class Mapped(tfd.TransformedDistribution):
    """A distribution behind the fixed bijector `mapping`, for a subclass that knows its mean."""

    mapping: ClassVar[Any]

    def __init__(self, distribution: tfd.Distribution) -> None:
        super().__init__(distribution, self.mapping(), parameters={"distribution": distribution})

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        return {"distribution": tfp.util.BatchedComponentProperties()}


def broadcast(*tensors: Tensor) -> list[Tensor]:
    if all(tensor.shape.is_fully_defined() for tensor in tensors):
        known = np.broadcast_shapes(*(tensor.shape.as_list() for tensor in tensors))
        return [tf.convert_to_tensor(t) if t.shape == known else tf.broadcast_to(t, known) for t in tensors]
    shape = reduce(tf.broadcast_dynamic_shape, map(tf.shape, tensors))
    static = reduce(tf.broadcast_static_shape, (tensor.shape for tensor in tensors))
    return [tf.ensure_shape(tf.broadcast_to(tensor, shape), static) for tensor in tensors]


def on_host(function: Callable[..., Array], *tensors: Tensor) -> Tensor:
    """An elementwise NumPy function of tensors, for the special functions that TensorFlow lacks. It has no gradient."""
    tensors = tuple(broadcast(*tensors))
    result = tf.numpy_function(lambda *arrays: np.asarray(function(*arrays)), tensors, tf.float64, stateful=False)
    return tf.ensure_shape(result, tensors[0].shape)
