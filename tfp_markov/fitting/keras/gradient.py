"""Training by a Keras optimizer in minibatches. Stock `fit` runs the loop; this supplies its data and its steps."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import transitions
from ...data.steps import Steps
from ...errors import FitWarning, InputError
from ...parameters import Tensor
from ..likelihood.normal import robust_normal
from ..likelihood.source import Source
from ..report import FitReport
from . import objective
from .laplace import Laplace
from .trainable import FreeWeights, Trainable

_MOST_EPOCHS = 1000
# Without an optimizer of the user's: Adam's first and last learning rate, and the batches in an epoch.
_RATES = (0.005, 1e-4)
_BATCHES = 256
# Where a scale can cross zero, the floor under the variance falls to this share, by default in so many epochs.
_LAST_FLOOR, _FLOOR_EPOCHS = 1e-3, 60


class Run(keras.callbacks.Callback):
    """One training of a model. It tunes the prior on the way, and brings the curves up to date when they are read."""

    def __init__(self, model: Any, source: Source, resume: bool) -> None:
        super().__init__()
        self.set_model(model)
        self.trainable = Trainable(model, source, resume)
        self.laplace = Laplace(self.trainable)
        self.steps = Steps.joined(chunk.steps for chunk in self.trainable.data.chunks())
        self.tensors = self.validation_tensors = self.steps.map(tf.constant)
        self.validation: tf.data.Dataset | None = None
        self.active, self.epochs = False, 0
        self.floors, self.floor = np.zeros(0), None
        # The optimizer's step at which the curves were last written, or -1 for after the training.
        self.published: int | None = None

    def lower_floor_in(self, epochs: int) -> None:
        """A scale that can cross zero gives the loss poles, which gradients cannot pass. As in the default estimator,
        a floor is then added to the variance and to the squared residual, and lowered in stages.
        """
        if self.trainable.data.plan.traits.crosses_zero and self.model.recipe.compiled.get("loss") is None:
            self.floors = self.steps.spread * np.geomspace(_LAST_FLOOR, 1, epochs + 1)[::-1]
            self.floor = tf.Variable(self.floors[0], trainable=False)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self.floor is not None:
            floor = float(self.floors[min(self.epochs, len(self.floors) - 1)])
            self.trainable.data = replace(self.trainable.data, floor=floor)
            self.floor.assign(floor)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.epochs += 1
        if not np.isfinite(logs["loss"]):
            self.model.stop_training = True
        elif self.epochs & (self.epochs - 1) == 0:
            self.laplace.tune()

    def refresh(self) -> None:
        """Writes the curves, their bands and the report, unless the weights are as they were last time."""
        if not tf.executing_eagerly():
            return
        step = int(self.model.optimizer.iterations.numpy()) if self.active else -1
        if step == self.published:
            return
        self.published = step
        effective, cost = self.laplace.publish()
        stale = self.trainable.data.stale
        log_likelihood = float(transitions.log_probs(self.model, self.steps).sum())
        self.model.report = FitReport(self.steps.size, log_likelihood, effective, cost, stale=stale)

    def weights_changed(self) -> None:
        self.published = None
        if not self.active:
            self.refresh()

    @contextmanager
    def running(self) -> Iterator[None]:
        readers: list[Any] = [self.model, *self.trainable.learned]
        for reader in readers:
            reader.refresh = self.refresh
        self.active = True
        try:
            yield
        finally:
            self.active = False
            for reader in readers:
                reader.refresh = None
            # The traced steps hold this run's constants.
            self.model.train_function = self.model.test_function = None


class Settling(keras.callbacks.Callback):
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
    model: Any, source: Source, resume: bool, validation: Steps | None, callbacks: list[Any], settings: dict[str, Any]
) -> keras.callbacks.History:
    """Trains `model` with its optimizer, or with Adam if it has none. `settings` are arguments of Keras's `fit`."""
    if model.has_memory and settings.get("batch_size", source.size) < source.size:
        raise InputError(f"{type(model).__name__} reads whole series, so it cannot use batches. Leave batch_size out.")
    model.run = run = Run(model, source, resume)
    size, chosen = run.steps.size, model.optimizer is None
    hold_free_weights(model, len(run.trainable.start))
    if model.free_weights is not None:
        model.free_weights.values.assign(run.trainable.start)
    if not model.trainable_weights:
        raise InputError(f"This {type(model).__name__} has no trainable weights. Set trainable = True on some.")
    run.laplace.tune()
    run.lower_floor_in(0 if resume else settings["epochs"] // 2 if "epochs" in settings else _FLOOR_EPOCHS)

    batch_size = settings.pop("batch_size", int(np.clip(size // 64, 64, 4096)) if chosen else 32)
    batch_size, passes = size if model.has_memory else batch_size, 1
    if chosen:
        passes = -(-(_BATCHES // 8 if model.has_memory else _BATCHES) // -(-size // batch_size))
        callbacks, settings = [Settling(size, len(run.floors)), *callbacks], {"epochs": 150} | settings
        if settings["verbose"] == "auto":
            # As with the default estimator, progress shows on a terminal only.
            settings["verbose"] = 2 * sys.stdout.isatty()
    elif "epochs" not in settings:
        callbacks = [keras.callbacks.EarlyStopping("loss", min_delta=1 / size, patience=10), *callbacks]
        settings["epochs"] = _MOST_EPOCHS
    if validation is not None:
        rows = validation.size if model.has_memory else settings.pop("validation_batch_size", 4096)
        run.validation, run.validation_tensors = _batches(validation.size, rows, 1, None), validation.map(tf.constant)
    with _optimizer(model), run.running():
        # The order depends only on how far the optimizer has come, so the same start gives the same result.
        seed = int(model.optimizer.iterations.numpy()) if settings.pop("shuffle", True) and batch_size < size else None
        batches = _batches(size, batch_size, passes, seed)
        history = keras.Model.fit(
            model,
            batches.repeat() if "steps_per_epoch" in settings else batches,
            validation_data=run.validation,
            callbacks=[run, *callbacks],
            shuffle=False,
            **settings,
        )
    run.refresh()
    if chosen and (names := run.laplace.underfitted()):
        warnings.warn(
            f"The training ended with {', '.join(names)} still missing changes that the data show. Use a more flexible "
            "network, train longer after compile(optimizer=...), or use Varying() without a network.",
            FitWarning,
            stacklevel=3,
        )
    return history


def train_step(model: Any, rows: Tensor) -> dict[str, Tensor]:
    with tf.GradientTape() as tape:
        loss, logs = _score(model, model.run.tensors, rows, training=True)
        loss += sum((tf.cast(extra, tf.float64) for extra in model.losses), model.run.trainable.penalty())
        loss = model.optimizer.scale_loss(loss)
    weights = model.trainable_weights
    model.optimizer.apply(tape.gradient(loss, weights), weights)
    return logs


def test_step(model: Any, rows: Tensor) -> dict[str, Tensor]:
    return _score(model, model.run.validation_tensors, rows, training=False)[1]


def is_used(model: Any) -> bool:
    """Whether `fit` trains by an optimizer: after `compile`, or where there are networks or variables to train."""
    has_network = any(getattr(curve, "network", None) is not None for curve in model.parameter_curves.values())
    return model.optimizer is not None or has_network or any(v.trainable for v in users_variables(model))


def users_variables(model: Any) -> list[Any]:
    """The variables of users' networks, and of any layers in a user's own class."""
    return [v for v in model.weights if model.free_weights is None or v is not model.free_weights.values]


def hold_free_weights(model: Any, size: int) -> None:
    """Gives the model so many weights outside its networks. Its optimizer starts anew if that changes them."""
    if size == (0 if model.free_weights is None else model.free_weights.values.shape[0]):
        return
    if model.free_weights is None:
        # Keras's global_clipnorm needs all weights to be of one type.
        model.free_weights = FreeWeights(next((weight.dtype for weight in model.trainable_weights), "float64"))
    model.free_weights.resize(size)
    if model.optimizer is not None and model.optimizer.built:
        model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())


def _score(model: Any, steps: Steps, rows: Tensor, training: bool) -> tuple[Tensor, dict[str, Tensor]]:
    steps = steps.map(lambda field: tf.gather(field, rows))
    distribution = model.run.trainable.distribution(steps, training)
    if training and model.run.floor is not None:
        loss = -tf.reduce_mean(robust_normal(distribution, steps, model.run.floor).log_prob)
    else:
        loss = model.compute_loss(steps, steps.y, distribution, training=training)
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(loss, sample_weight=tf.size(steps.t))
    return loss, objective.update_metrics(model, steps, distribution)


@contextmanager
def _optimizer(model: Any) -> Iterator[None]:
    """Lends Adam to a model that has no optimizer."""
    if model.optimizer is not None:
        yield
        return
    compiled, asked = model.compiled, model.recipe.compiled
    model.compile(keras.optimizers.Adam(_RATES[0], global_clipnorm=10.0), **asked | {"steps_per_execution": _BATCHES})
    try:
        yield
    finally:
        model.optimizer, model.compiled, model.recipe.compiled = None, compiled, asked


def _batches(count: int, size: int, passes: int, seed: int | None) -> tf.data.Dataset:
    """Batches of row numbers, in a new order at each pass if there is a seed. They are cheaper to pass than steps."""

    def one_pass(key: Tensor) -> tf.data.Dataset:
        rows = tf.range(count)
        if seed is not None:
            rows = tf.random.experimental.stateless_shuffle(rows, tf.stack([key, key]))
        whole = count // size * size
        batches = tf.data.Dataset.from_tensor_slices(tf.reshape(rows[:whole], [count // size, size]))
        return batches.concatenate(tf.data.Dataset.from_tensors(rows[whole:])) if whole < count else batches

    keys = tf.data.Dataset.random(1 + (seed or 0), rerandomize_each_iteration=True).take(passes)
    batches = keys.flat_map(tf.autograph.experimental.do_not_convert(one_pass))
    batches = batches.apply(tf.data.experimental.assert_cardinality(passes * -(-count // size)))
    # The pipeline is set up again in each epoch, and tuning it would take longer than a small epoch does.
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    return batches.with_options(options)
