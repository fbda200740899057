"""Users' Keras networks: how they are called, and which output belongs to which parameter."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..errors import InputError
from ..parameters import Array, Tensor
from .terms import Term


def outputs(network: Any, u: Tensor) -> Tensor:
    """The network at standardised inputs `u` (rows, inputs), as (rows, width). Keras tells it if it is training."""
    parts = keras.tree.flatten(network(tf.cast(u, network.input_dtype)))
    return tf.concat([tf.cast(part[:, None] if part.shape.rank == 1 else part, tf.float64) for part in parts], -1)


def width(network: Any, inputs: Sequence[str] = ("times",)) -> int:
    """The number of outputs for the `inputs` that are named. Finding it out also builds the network."""
    takes = f"{', '.join(inputs)} of shape (n, {len(inputs)})"
    need = f"A network must be a Keras layer or model that takes {takes} and returns (n, outputs)"
    if not isinstance(network, keras.Layer):
        raise InputError(f"{need}, but got {network!r}.")
    try:
        shape = outputs(network, tf.constant([[-1.0] * len(inputs), [1.0] * len(inputs)])).shape
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        raise InputError(f"{need}, but {network.name} fails on them: {error}") from error
    if shape.rank != 2 or shape[0] != 2:
        raise InputError(f"{need}, but {network.name} returns {tuple(shape)} for n = 2.")
    return shape[1]


def assign_outputs(curves: Iterable[Any], columns: Sequence[str] | None) -> dict[keras.Layer, list[Any]]:
    """Which of the learned `curves` each network serves. They take its outputs in order, one per component.

    `columns` are those of the state. None is for files from before networks took inputs.
    """
    served: dict[keras.Layer, list[Any]] = {}
    for curve in curves:
        if curve.network is not None and curve.labels:
            served.setdefault(curve.network, []).append(curve)
    for network, own in served.items():
        names = [name for curve in own for name in curve.names]
        inputs, *others = (["times"] if columns is None else curve.input_names(columns) for curve in own)
        if not inputs:
            raise InputError(f"With time=False, the network of {names[0]} needs inputs. Give it some as inputs=[...].")
        if any(other != inputs for other in others):
            raise InputError(f"{', '.join(names)} share the network {network.name}, so give them the same inputs.")
        if (found := width(network, inputs)) != len(names):
            raise InputError(
                f"The network {network.name} has {found} output(s), but needs {len(names)}, for {', '.join(names)}. "
                f"End it with keras.layers.Dense({len(names)})."
            )
    return served


def shift_output(network: keras.Layer, column: int, by: float) -> bool:
    """Adds to one output through the last bias, if the network ends in a plain dense layer. Says whether it did."""
    plain = isinstance(network, keras.Sequential) or len(getattr(network, "outputs", None) or ()) == 1
    last = network.layers[-1] if plain else network
    if type(last) is not keras.layers.Dense or last.activation is not keras.activations.linear or not last.use_bias:
        return False
    last.bias.assign_add(by * np.eye(last.units, dtype=last.bias.dtype)[column])
    return True


class Tangents:
    """The directions in which small changes of its weights move a network's outputs."""

    def __init__(self, network: keras.Layer) -> None:
        self.network = network
        self._kernel = tf.function(self._tangent_kernel, autograph=False)

    def principal(self, u: Array, count: int, most: int) -> Array:
        """Features (outputs, times, at most `most`) that span what the Jacobian at inputs `u` spans, on its scale."""
        rows = tf.constant(np.tile(u, (count, 1))), tf.constant(np.eye(count).repeat(len(u), axis=0))
        kernel = self._kernel(*rows, [tf.constant(weight.numpy()) for weight in self.network.trainable_weights])
        values, vectors = np.linalg.eigh(np.nan_to_num(kernel.numpy()))
        kept = np.flatnonzero(values > 1e-12 * values[-1])[-most:]
        return (vectors[:, kept] * np.sqrt(values[kept])).reshape(count, len(u), len(kept))

    def _tangent_kernel(self, u: Tensor, picks: Tensor, weights: list[Tensor]) -> Tensor:
        def gradients(row: tuple[Tensor, Tensor]) -> list[Tensor]:
            # Tensors stand in for the variables, which under a strategy have no gradient outside a replica.
            with tf.GradientTape() as tape, keras.StatelessScope(list(zip(self.network.trainable_weights, weights))):
                tape.watch(weights)
                output = tf.reduce_sum(outputs(self.network, row[0][None]) * row[1])
            found = tape.gradient(output, weights)
            return [tf.reshape(gradient, [-1]) for gradient in found if gradient is not None]

        blocks = (tf.cast(block, tf.float64) for block in tf.vectorized_map(gradients, (u, picks), warn=False))
        return tf.add_n([tf.matmul(block, block, transpose_b=True) for block in blocks])


@dataclass(frozen=True, eq=False)
class Shift(Term):
    """What a network adds to one `component` of its curve for the covariates, as one feature."""

    curve: Any
    component: int
    # Features are cached by their identity, and these change with the network's weights.
    token: object = field(default_factory=object)

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        return self.curve.network_shift(t, covariates)[:, self.component, None]
