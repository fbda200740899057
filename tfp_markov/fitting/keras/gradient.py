"""Training by a Keras optimizer in minibatches. Stock `fit` runs the loop; this supplies its data and its prior."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import batches
from ...data.steps import Steps
from ...errors import InputError, warn
from ...parameters import Tensor
from .laplace import Laplace, refresh
from .state import KerasModel, learned, users_weights
from .steps import prepare

_MOST_EPOCHS = 1000
# Without an optimizer of the user's: Adam's first and last learning rate, the batches in an epoch, and the epochs.
_RATES, _BATCHES, _EPOCHS = (0.005, 1e-4), 256, 150
# A model with memory has one batch. Unless the user counts the epochs, each takes it so many times, or the gain of one
# update would pass for convergence.
_WHOLE_PASSES = 32
# Where a scale can cross zero, the floor under the variance falls to this share, by default in so many epochs.
_LAST_FLOOR, _FLOOR_EPOCHS = 1e-3, 60


def is_used(model: KerasModel) -> bool:
    """Whether `fit` trains by an optimizer: after `compile`, or where there are networks or variables to train."""
    has_network = any(curve.network is not None and curve.trainable for curve in learned(model).values())
    return model.optimizer is not None or has_network or any(weight.trainable for weight in users_weights(model))


class _Schedule(keras.callbacks.Callback):
    """Lowers the floor under the variance through `floors`, and tunes the prior after epochs 1, 2, 4, 8 and so on."""

    def __init__(self, laplace: Laplace, floor: Tensor, floors: list[float]) -> None:
        super().__init__()
        self.laplace, self.floor, self.floors, self.epochs = laplace, floor, floors, 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.epochs < len(self.floors):
            self.laplace.data = replace(self.laplace.data, floor=self.floors[self.epochs])
            self.floor.assign(self.floors[self.epochs])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.epochs += 1
        if not np.isfinite(logs["loss"]):
            self.model.stop_training = True
        elif self.epochs & (self.epochs - 1) == 0:
            self.laplace.tune()


class _Annealing(keras.callbacks.Callback):
    """Lowers the learning rate whenever the likelihood stalls, and stops once the rate is small."""

    def __init__(self, steps: int, wait: int) -> None:
        super().__init__()
        self.steps, self.wait, self.best, self.stalled = steps, wait, np.inf, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # A gain of less than 2 in the log-likelihood of all data is what fitting noise brings.
        self.stalled = 0 if logs["loss"] < self.best - max(2 / self.steps, 2e-5) else self.stalled + 1
        self.best = min(self.best, logs["loss"])
        self.wait -= 1
        if self.stalled >= 3 and self.wait < 0:
            self.stalled, optimizer = 0, self.model.optimizer
            optimizer.learning_rate = rate = float(optimizer.learning_rate.numpy()) / 3
            self.model.stop_training |= rate < _RATES[1]


def train(
    model: KerasModel, resumed: bool, validation: Steps | None, callbacks: list[Any], settings: dict[str, Any]
) -> keras.callbacks.History:
    """Trains `model` with its optimizer, or with Adam if it has none. `settings` are arguments of Keras's `fit`."""
    laplace, uncompiled = model._state.laplace, model.optimizer is None
    steps, floors = laplace.steps, []
    if model.has_memory and settings.get("batch_size", steps.size) < steps.size:
        raise InputError(f"{type(model).__name__} reads whole series, so it cannot use batches. Leave batch_size out.")
    if laplace.data.plan.traits.crosses_zero and model.recipe.compiled.get("loss") is None:
        # Such a scale gives the loss poles, which gradients cannot pass.
        epochs = 0 if resumed else settings["epochs"] // 2 if "epochs" in settings else _FLOOR_EPOCHS
        floors = (steps.spread * np.geomspace(_LAST_FLOOR, 1, epochs + 1)[::-1]).tolist()
    size, passes = settings.pop("batch_size", int(np.clip(steps.size // 64, 64, 4096)) if uncompiled else 32), 1
    if uncompiled:
        passes = _WHOLE_PASSES if model.has_memory else -(-_BATCHES // -(-steps.size // size))
        callbacks, settings = [_Annealing(steps.size, len(floors)), *callbacks], {"epochs": _EPOCHS} | settings
        if settings["verbose"] == "auto":  # as with the default estimator, progress shows on a terminal only
            settings["verbose"] = 2 * sys.stdout.isatty()
    elif "epochs" not in settings:
        callbacks = [keras.callbacks.EarlyStopping("loss", min_delta=1 / steps.size, patience=10), *callbacks]
        settings["epochs"], passes = _MOST_EPOCHS, _WHOLE_PASSES if model.has_memory else 1
    if validation is not None:
        settings["validation_data"] = _dataset(model, validation, settings.pop("validation_batch_size", 4096), 1, None)
    with _training(model, floors):
        if resumed:
            laplace.tune()
        # The order depends only on how far the optimizer has come, so the same start gives the same result.
        seed = int(model.optimizer.iterations.numpy()) if settings.pop("shuffle", True) else None
        dataset = _dataset(model, steps, size, passes, seed)
        callbacks = [_Schedule(laplace, model._state.floor, floors), *callbacks]
        dataset = dataset.repeat() if "steps_per_epoch" in settings else dataset
        history = keras.Model.fit(model, dataset, callbacks=callbacks, shuffle=False, **settings)
    refresh(model)
    if uncompiled and (names := laplace.underfitted()):
        warn(
            f"The training ended with {', '.join(names)} still missing changes that the data show. Use a more flexible "
            "network, train longer after compile(optimizer=...), or use Varying() without a network."
        )
    return history


@contextmanager
def _training(model: KerasModel, floors: list[float]) -> Iterator[None]:
    """Gives the model its floor, and lends it Adam if it has no optimizer."""
    lent, compiled, asked = model.optimizer is None, model.compiled, model.recipe.compiled
    if lent:
        with model.distribute_strategy.scope():
            adam = keras.optimizers.Adam(_RATES[0], global_clipnorm=10.0)
        model.compile(adam, **asked | {"steps_per_execution": _BATCHES})
    model._state.floor = tf.Variable(floors[0], False, dtype=tf.float64) if floors else None
    try:
        prepare(model, training=True)
        yield
    finally:
        model._state.floor = None
        if lent:
            model.optimizer, model.compiled, model.recipe.compiled = None, compiled, asked


def _dataset(model: KerasModel, steps: Steps, size: int, passes: int, seed: int | None) -> tf.data.Dataset:
    """Batches of `size` steps, in a new order at each of the `passes` if there is a seed."""
    if steps.weight is not None:
        steps = steps._replace(weight=steps.weight / steps.weight.mean())
    if model.has_memory or steps.known is not None:
        # A filter cannot be split, so each replica gets all the steps.
        steps = Steps.joined([steps] * model.distribute_strategy.num_replicas_in_sync)
        size = steps.size
    count, everything = steps.size, batches.as_batch(steps.map(tf.constant))
    whole = count // size * size

    def one_pass(key: Tensor) -> tf.data.Dataset:
        rows = tf.range(count)
        if seed is not None and size < count:
            rows = tf.random.experimental.stateless_shuffle(rows, tf.stack([key, key]))

        def sliced(some: Tensor) -> tf.data.Dataset:
            return tf.data.Dataset.from_tensor_slices(tf.nest.map_structure(lambda a: tf.gather(a, some), everything))

        full = sliced(tf.reshape(rows[:whole], [count // size, size]))
        return full.concatenate(sliced(rows[None, whole:])) if whole < count else full

    keys = tf.data.Dataset.random(1 + (seed or 0), rerandomize_each_iteration=True).take(passes)
    dataset = keys.flat_map(tf.autograph.experimental.do_not_convert(one_pass))
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(passes * -(-count // size)))
    # The pipeline is set up again in each epoch, and tuning it would take longer than a small epoch does.
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset.with_options(options)
