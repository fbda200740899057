"""One step of an optimizer: Keras's `train_step` and `test_step`, and the methods that take one batch."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import batches, transitions
from ...errors import InputError, warn
from ...parameters import Tensor
from . import objective
from .evaluation import evaluate, scored_steps
from .state import KerasModel, learned, unbuilt


def train_step(model: KerasModel, data: Any) -> dict[str, Tensor]:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    replica, count = tf.distribute.get_replica_context(), tf.cast(tf.shape(y)[0], tf.float64)
    # The optimizer adds up the replicas' gradients, so each replica counts by its share of the batch.
    share = count / replica.all_reduce("SUM", count)
    with tf.GradientTape() as tape:
        loss, logs = _score(model, x, y, sample_weight, training=True)
        loss = model.optimizer.scale_loss(loss * share)
    weights = model.trainable_weights
    model.optimizer.apply(tape.gradient(loss, weights), weights)
    return logs


def test_step(model: KerasModel, data: Any) -> dict[str, Tensor]:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    return _score(model, x, y, sample_weight, training=False)[1]


def predict_step(model: KerasModel, data: Any) -> Tensor:
    return transitions.centre(model(keras.utils.unpack_x_y_sample_weight(data)[0], training=False))


def _score(model: KerasModel, x: Any, y: Tensor, weights: Tensor, training: bool) -> tuple[Tensor, dict[str, Tensor]]:
    distribution = model(x, training=training)
    loss = model.compute_loss(x, y, distribution, weights, training=training)
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(loss - objective.penalties(model, training), sample_weight=tf.shape(y)[0])
    has_metrics = objective.has_metrics(model)
    logs = objective.update_metrics(model, x, y, distribution, weights) if has_metrics else {"loss": tracker.result()}
    if isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
        logs = {name: value[None] for name, value in logs.items()}  # Keras averages them along a first axis
    return loss, logs


def train_on_batch(model: KerasModel, x: Any, y: Any, sample_weight: Any, return_dict: bool) -> Any:
    if model.optimizer is None:
        raise InputError("train_on_batch needs an optimizer. Call compile(optimizer=...) first.")
    steps = scored_steps(model, x, y, sample_weight)
    ends = [form.knots[[0, -1]] for c in learned(model).values() for form in c.forms if form.cosines > 1]
    if any(steps.t.min() < first or steps.t.max() > last for first, last in ends):
        message = "This batch has times beyond the curves, which cannot vary there. Call adapt on all the data first."
        warn(message)
    prepare(model, training=True)
    return keras.Model.train_on_batch(model, *batches.as_batch(steps), return_dict=return_dict)


def test_on_batch(
    model: KerasModel, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
) -> Any:
    """The compiled loss and metrics on one batch: data as `fit` takes them, or a dict of inputs and outcomes `y`."""
    if model.recipe.compiled.get("loss") is None:
        return evaluate(model, x, y, return_dict, sample_weight=sample_weight)
    batch = batches.as_batch(scored_steps(model, x, y, sample_weight))
    prepare(model, training=False)
    return keras.Model.test_on_batch(model, *batch, return_dict=return_dict)


def prepare(model: KerasModel, training: bool) -> None:
    """Builds the optimizer and the metrics, and drops traced steps that hold other forms or variables."""
    state, weights = model._state, model.trainable_weights
    if training and not weights:
        raise InputError(f"This {type(model).__name__} has no trainable weights. Set trainable = True on some.")
    constants = [*(form for curve in learned(model).values() for form in curve.forms), *weights, state.floor]
    if list(map(id, constants)) == list(map(id, state.traced_for)) and model.optimizer.built:
        return
    build_optimizer(model)
    model.train_function = model.test_function = None
    state.traced_for = constants
    if objective.has_metrics(model):
        # Under a strategy, their variables cannot be made within a step.
        with model.distribute_strategy.scope():
            nothing = np.zeros((0, len(model.columns)))
            model.compute_metrics(None, nothing, nothing, None)


def build_optimizer(model: KerasModel) -> None:
    """Builds the optimizer for the trainable weights. One that was built for others keeps the state that still fits."""
    state, weights = model._state, model.trainable_weights
    with model.distribute_strategy.scope():
        kept = {}
        if model.optimizer.built and state.optimized and list(map(id, weights)) != list(map(id, state.optimized)):
            # A moving average replaces the weights, so it must start from them, as it does at the first iteration.
            kept = {(s.name, tuple(s.shape)): s for s in model.optimizer.variables if not model.optimizer.use_ema}
            model.optimizer = unbuilt(model.optimizer)
        if not model.optimizer.built and weights:
            model.optimizer.build(weights)
        for slot in model.optimizer.variables:
            if (old := kept.get((slot.name, tuple(slot.shape)))) is not None:
                slot.assign(old.value)
    state.optimized = weights
