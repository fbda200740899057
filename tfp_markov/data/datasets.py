"""Reads a `tf.data.Dataset` of observations."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import InputError
from . import stream
from .stream import Stream
from .trajectory import Trajectory, as_trajectory

_KEYS = {"t", "x", "id", "covariates"}


def as_data(data: Any, x: Any = None) -> Trajectory:
    """`as_trajectory`, which takes a dataset or a stream too, and holds it in memory."""
    found = as_data_or_stream(data, x, np.inf)
    assert isinstance(found, Trajectory)
    return found


def as_data_or_stream(data: Any, x: Any = None, most: float | None = None) -> Trajectory | Stream:
    """Like `as_data`, but a dataset or a stream of more than `most` rows is left to be streamed."""
    if not isinstance(data, tf.data.Dataset | Stream):
        return as_trajectory(data, x)
    if x is not None:
        raise InputError("A dataset holds its own values. Pass it alone, and name any other arguments.")
    rows = data if isinstance(data, Stream) else Stream(partial(batches, data))
    return rows.collect(most or stream.MOST_COLLECTED) or rows


def batches(dataset: tf.data.Dataset) -> Iterator[dict[str, Any]]:
    """The dataset in batches of NumPy arrays, named as the arguments of `Trajectory`."""
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The dataset never ends. Leave out repeat(), since fit passes over the data as it needs to.")
    spec = _named(dataset.element_spec)
    values = tf.nest.flatten(spec["x"])[0].shape
    # A lone time of shape (1,) beside several values is one observation, not a batch of one.
    if spec["t"].shape.rank == 0 or spec["t"].shape == [1] and values.rank in (0, 1):
        dataset = dataset.batch(1 << 16)
    for batch in dataset.as_numpy_iterator():
        yield tf.nest.map_structure(_plain, _named(batch))


def _named(element: Any) -> dict[str, Any]:
    if isinstance(element, tuple) and len(element) == 2:
        inputs, x = element
        element = (dict(inputs) if isinstance(inputs, Mapping) else {"t": inputs}) | {"x": x}
    if not isinstance(element, Mapping) or not {"t", "x"} <= set(element) <= _KEYS:
        raise InputError(
            "A dataset must yield (t, x), or a dict with the keys t and x and optionally id and covariates, "
            f"but it yields {element}."
        )
    return dict(element)


def _plain(array: np.ndarray) -> np.ndarray:
    array = array[:, 0] if array.shape[1:] == (1,) else array
    return np.strings.decode(array.astype(bytes), "utf-8") if array.dtype == object else array
