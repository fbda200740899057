"""What the data pass does differently on an accelerator, where each launch and each copy makes the host wait."""

from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.client.device_lib import list_local_devices

from ...parameters import Array, Tensor

# The numbers that a pass may hold at once for each step, piece and pair of columns. It is generous: a trace of one
# column has about 100 tensors, and a curve's cycles may add as many features.
_NUMBERS_PER_STEP = 512


def current() -> str:
    """The device on which this thread's operations are placed."""
    return (tf.zeros([], tf.float64) + 0).device


def memory() -> int:
    """The bytes of the accelerator on which TensorFlow now places operations, or 0 if it places them on a CPU."""
    return _memories().get(tf.DeviceSpec.from_string(current()).device_type, 0)


@cache
def _memories() -> dict[str, int]:
    """Of the smallest accelerator of each type."""
    found = list_local_devices() if len({one.device_type for one in tf.config.list_logical_devices()}) > 1 else []
    largest_first = sorted(found, key=lambda one: -one.memory_limit)
    return {one.device_type: one.memory_limit for one in largest_first if one.device_type != "CPU"}


def capacity(memory: int, columns: int, pieces: int) -> int:
    """The most steps in a chunk on an accelerator with so much `memory`."""
    return max(memory // (8 * _NUMBERS_PER_STEP * columns**2 * pieces), 1)


def send(arrays: dict[Any, Array], at_once: bool) -> dict[Any, Tensor]:
    """The arrays as tensors, copied one by one or `at_once`."""
    if not at_once:
        return {name: tf.constant(array) for name, array in arrays.items()}
    parts = tf.split(tf.constant(np.concatenate([*arrays.values()], axis=None)), [one.size for one in arrays.values()])
    return {name: tf.reshape(part, array.shape) for (name, array), part in zip(arrays.items(), parts)}


def fetch(tensors: dict[Any, Tensor], at_once: bool) -> dict[Any, Array]:
    """The inverse of `send`."""
    if not at_once:
        return {name: np.asarray(tensor) for name, tensor in tensors.items()}
    whole = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors.values()], 0).numpy()
    parts = np.split(whole, np.cumsum([tensor.shape.num_elements() for tensor in tensors.values()]))
    return {name: part.reshape(tensor.shape) for (name, tensor), part in zip(tensors.items(), parts)}
