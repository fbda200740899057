"""What `compile` sets and `evaluate` measures: a loss on distributions, and metrics on their means."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import batches, transitions
from ...data.steps import Steps
from ...errors import InputError
from ...parameters import Tensor
from ..likelihood.normal import robust_normal
from .state import KerasModel

_METRICS = ("metrics", "weighted_metrics")


def compile_model(
    model: KerasModel, optimizer: Any = None, loss: Any = None, metrics: Any = None, **settings: Any
) -> None:
    """Makes `fit` train with a Keras `optimizer`. With neither that nor a loss, it keeps the default estimator.

    `loss(y, distribution)` defaults to the negative log-likelihood. `metrics` get `y` and the predicted mean.
    """
    if loss is not None and (_is_stock(loss) or not callable(loss)):
        raise InputError(
            f"The loss {loss!r} cannot score a distribution. Leave it out for the negative log-likelihood, or pass a "
            "function such as lambda y, d: -d.log_prob(y)."
        )
    if settings.get("loss_weights") is not None:
        raise InputError("This model has one loss. Leave loss_weights out.")
    in_scope = tf.distribute.get_strategy().extended.variable_created_in_scope
    if tf.distribute.has_strategy() and not all(in_scope(weight.value) for weight in model.weights):
        raise InputError(
            "This model's weights were made outside the strategy's scope. Build or load it within the scope."
        )
    asked = settings | {"metrics": metrics}
    asked |= {kind: keras.tree.flatten(asked.get(kind) or []) for kind in _METRICS}
    with model.distribute_strategy.scope():
        own = {kind: [_in_float64(metric) for metric in asked[kind]] or None for kind in _METRICS}
        # XLA would compile again for the last, shorter batch, and cannot call a known function.
        own["jit_compile"] = settings.get("jit_compile") is True  # type: ignore[assignment]
        keras.Model.compile(model, "rmsprop" if optimizer is None and loss is not None else optimizer, **asked | own)
    model.recipe.compiled = asked | {"loss": loss}


def compute_loss(
    model: KerasModel,
    x: Any = None,
    y: Any = None,
    y_pred: Any = None,
    sample_weight: Any = None,
    training: bool = True,
) -> Tensor:
    """The mean loss of the distribution `y_pred` on the outcomes `y` of the steps `x`, plus the `penalties`."""
    return _mean_loss(model, x, y, y_pred, sample_weight, training) + penalties(model, training)


def penalties(model: KerasModel, training: bool) -> Tensor:
    """The sum of `model.losses`: the curves' priors and any regularizers. They count in training only."""
    return sum((tf.cast(extra, tf.float64) for extra in (model.losses if training else ())), tf.zeros([], tf.float64))


def _mean_loss(model: KerasModel, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Tensor:
    loss, y = model.recipe.compiled.get("loss"), tf.cast(y, tf.float64)
    if loss is None:
        floor = model._state.floor if training else None
        losses = -(
            transitions.log_prob(y_pred, y) if floor is None else robust_normal(y_pred, Steps(**x, y=y), floor)[0]
        )
    else:
        losses = tf.cast(loss.call(y, y_pred) if isinstance(loss, keras.Loss) else loss(y, y_pred), tf.float64)
    if not losses.shape.rank:
        if sample_weight is not None:
            raise InputError(
                "sample_weight needs a loss for each step, but this loss returns one number. Drop its mean."
            )
        return losses
    if sample_weight is not None:
        weights = tf.reshape(tf.cast(sample_weight, tf.float64), [-1] + [1] * (losses.shape.rank - 1))
        losses = tf.math.multiply_no_nan(losses, weights)
    return tf.math.divide_no_nan(tf.reduce_sum(losses), tf.cast(tf.shape(y)[0], tf.float64))


def has_metrics(model: KerasModel) -> bool:
    return any(model.recipe.compiled.get(kind) for kind in _METRICS)


def update_metrics(model: KerasModel, x: Any, y: Tensor, distribution: Any, weights: Tensor) -> dict[str, Tensor]:
    """Adds a batch to the compiled metrics, and returns the results of all metrics so far."""
    y, mean = (tf.reshape(part, [-1, len(model.columns)]) for part in (y, transitions.centre(distribution)))
    complete = ~tf.reduce_any(tf.math.is_nan(y), axis=1)
    weights = None if weights is None else tf.boolean_mask(weights, complete)
    return model.compute_metrics(x, y[complete], mean[complete], weights)


def measure(model: KerasModel, parts: Iterable[Steps]) -> dict[str, float]:
    """The mean negative log-likelihood as "loss", followed by the compiled metrics."""
    results, total, count = {}, 0.0, 0

    def log_prob(distribution: Any, chunk: Steps) -> Tensor:
        if has_metrics(model):
            results.update(update_metrics(model, batches.as_batch(chunk)[0], chunk.y, distribution, chunk.weight))
        values = transitions.log_prob(distribution, tf.constant(chunk.y)).numpy()
        if chunk.weight is not None:
            values = np.where(chunk.weight > 0, values, 0.0) * chunk.weight
        if (undefined := np.flatnonzero(np.isnan(values))).size:
            raise InputError(transitions.explain_impossible(model, chunk.take(undefined[:1])))
        return values

    if has_metrics(model):
        model.reset_metrics()
    for part in parts:
        total, count = total + transitions.over_chunks(model, part, log_prob).sum(), count + part.size
    return {"loss": -float(total / count)} | {name: float(value) for name, value in results.items() if name != "loss"}


def _is_stock(item: Any) -> bool:
    return isinstance(item, str) or str(getattr(item, "__module__", "")).startswith("keras.")


def _in_float64(metric: Any) -> keras.Metric:
    """Keras's metrics work in float32, which cannot tell a price of 1e6 from the next cent."""
    found = keras.metrics.get(metric)
    name = metric if isinstance(metric, str) else getattr(found, "name", None) or found.__name__
    if not isinstance(found, keras.Metric):
        return keras.metrics.MeanMetricWrapper(found, name.strip("<>"), "float64")
    return (
        type(found).from_config(found.get_config() | {"name": name, "dtype": "float64"}) if _is_stock(found) else found
    )
