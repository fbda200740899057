"""Training by a Keras optimizer in minibatches. Stock `fit` runs the loop; this supplies its data and its steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..errors import InputError
from ..parameters import Tensor
from . import objective
from .laplace import Laplace
from .report import FitReport
from .source import Source
from .trainable import FreeWeights, Trainable

_MOST_EPOCHS = 1000
# Without an optimizer of the user's: Adam's first and last learning rate, and the batches in an epoch.
_RATES = (0.01, 2e-4)
_BATCHES = 256


class Run(keras.callbacks.Callback):
    """One training of a model. It tunes the prior on the way, and brings the curves up to date when they are read."""

    def __init__(self, model: Any, source: Source, resume: bool) -> None:
        super().__init__()
        self.set_model(model)
        self.trainable = Trainable(model, source, resume)
        self.laplace = Laplace(self.trainable)
        chunks = [chunk.steps for chunk in self.trainable.data.chunks()]
        self.steps = Steps._make(None if field[0] is None else np.concatenate(field) for field in zip(*chunks))
        self.validation: tf.data.Dataset | None = None
        self.active, self.epochs = False, 0
        # The optimizer's step at which the curves were last written, or -1 for after the training.
        self.published: int | None = None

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
        stale = sorted(run for runs in self.trainable.data.stale.values() for run in runs)
        log_likelihood = float(self.model.log_probs(self.steps).sum())
        self.model.report = FitReport(self.steps.size, log_likelihood, effective, cost, stale=stale)

    def weights_changed(self) -> None:
        self.published = None
        if not self.active:
            self.refresh()

    @contextmanager
    def running(self) -> Iterator[None]:
        readers = [self.model, *self.trainable.data.learned.values()]
        for reader in readers:
            vars(reader)["refresh"] = self.refresh
        self.active = True
        try:
            yield
        finally:
            self.active = False
            for reader in readers:
                del vars(reader)["refresh"]
            # The traced steps hold this run's constants.
            self.model.train_function = self.model.test_function = None


class Settling(keras.callbacks.Callback):
    """Lowers the learning rate whenever the likelihood stalls, and stops once the rate is small."""

    def __init__(self, steps: int) -> None:
        super().__init__()
        self.steps, self.best, self.stalled = steps, np.inf, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # A gain of less than 2 in the log-likelihood of all data is what fitting noise brings.
        self.stalled = 0 if logs["loss"] < self.best - max(2 / self.steps, 2e-5) else self.stalled + 1
        self.best = min(self.best, logs["loss"])
        if self.stalled >= 2:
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

    batch_size = settings.pop("batch_size", int(np.clip(size // 64, 64, 4096)) if chosen else 32)
    batch_size, passes = size if model.has_memory else batch_size, 1
    if chosen:
        passes = -(-(_BATCHES // 8 if model.has_memory else _BATCHES) // -(-size // batch_size))
        callbacks = [Settling(size), *callbacks]
        settings = {"epochs": 100} | settings | {"verbose": 0 if settings["verbose"] == "auto" else settings["verbose"]}
    elif "epochs" not in settings:
        callbacks = [keras.callbacks.EarlyStopping("loss", min_delta=1 / size, patience=10), *callbacks]
        settings["epochs"] = _MOST_EPOCHS
    if validation is not None:
        rows = validation.size if model.has_memory else settings.pop("validation_batch_size", 4096)
        run.validation = _batches(validation, rows, 1, None)
    with _optimizer(model), run.running():
        # The order depends only on how far the optimizer has come, so the same start gives the same result.
        seed = int(model.optimizer.iterations.numpy()) if settings.pop("shuffle", True) and batch_size < size else None
        batches = _batches(run.steps, batch_size, passes, seed)
        history = keras.Model.fit(
            model,
            batches.repeat() if "steps_per_epoch" in settings else batches,
            validation_data=run.validation,
            callbacks=[run, *callbacks],
            shuffle=False,
            **settings,
        )
    run.refresh()
    return history


def train_step(model: Any, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    with tf.GradientTape() as tape:
        loss, logs = _score(model, batch, training=True)
        loss += sum((tf.cast(extra, tf.float64) for extra in model.losses), model.run.trainable.penalty())
        loss = model.optimizer.scale_loss(loss)
    weights = model.trainable_weights
    model.optimizer.apply(tape.gradient(loss, weights), weights)
    return logs


def test_step(model: Any, batch: dict[str, Tensor]) -> dict[str, Tensor]:
    return _score(model, batch, training=False)[1]


def hold_free_weights(model: Any, size: int) -> None:
    """Gives the model so many weights outside its networks. Its optimizer starts anew if that changes them."""
    if size == (0 if model.free_weights is None else model.free_weights.values.shape[0]):
        return
    if model.free_weights is not None:
        del model.free_weights
    # Keras's global_clipnorm needs all weights to be of one type.
    model.free_weights = FreeWeights(size, next((weight.dtype for weight in model.trainable_weights), "float64"))
    if model.optimizer is not None and model.optimizer.built:
        model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())


def _score(model: Any, batch: dict[str, Tensor], training: bool) -> tuple[Tensor, dict[str, Tensor]]:
    steps = Steps(**batch)
    distribution = model.run.trainable.distribution(steps, training)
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


def _batches(steps: Steps, size: int, passes: int, seed: int | None) -> tf.data.Dataset:
    """Batches of steps as dicts of tensors, in a new order at each pass if there is a seed."""
    fields = {name: tf.constant(field) for name, field in steps._asdict().items() if field is not None}

    def one_pass(key: Tensor) -> tf.data.Dataset:
        rows = tf.range(steps.size)
        if seed is not None:
            rows = tf.random.experimental.stateless_shuffle(rows, tf.stack([key, key]))
        starts = tf.data.Dataset.range(0, steps.size, size, output_type=tf.int32)
        return starts.map(lambda at: {name: tf.gather(field, rows[at : at + size]) for name, field in fields.items()})

    keys = tf.data.Dataset.random(1 + (seed or 0), rerandomize_each_iteration=True).take(passes)
    batches = keys.flat_map(tf.autograph.experimental.do_not_convert(one_pass))
    return batches.apply(tf.data.experimental.assert_cardinality(passes * -(-steps.size // size))).prefetch(8)
