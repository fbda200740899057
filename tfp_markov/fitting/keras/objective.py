"""What `compile` sets and `evaluate` measures: a loss on distributions, and metrics on their means."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ... import transitions
from ...data.steps import Steps
from ...errors import InputError
from ...parameters import Tensor


def compile_model(model: Any, optimizer: Any = None, loss: Any = None, metrics: Any = None, **settings: Any) -> None:
    """Makes `fit` train with a Keras `optimizer`. With neither that nor a loss, it keeps the default estimator.

    `loss(y, distribution)` defaults to the negative log-likelihood. `metrics` get `y` and the predicted mean.
    """
    stock = isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras.")
    if loss is not None and (stock or not callable(loss)):
        raise InputError(
            f"The loss {loss!r} cannot score a distribution. Leave it out for the negative log-likelihood, or pass a "
            "function such as lambda y, d: -d.log_prob(y)."
        )
    if weighted := [name for name in ("loss_weights", "weighted_metrics") if settings.get(name) is not None]:
        raise InputError(f"This model has one loss and no sample weights. Leave {weighted[0]} out.")
    metrics = keras.tree.flatten(metrics or [])
    # XLA would compile again for the last, shorter batch, and cannot call a known function.
    jit_compile = settings.get("jit_compile", "auto") is True
    keras.Model.compile(
        model,
        "rmsprop" if optimizer is None and loss is not None else optimizer,
        metrics=[_in_float64(metric) for metric in metrics] or None,
        **settings | {"jit_compile": jit_compile},
    )
    model.recipe.compiled = {"loss": loss, "metrics": metrics} | settings


def compute_loss(
    model: Any, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
) -> Tensor:
    """The mean loss of the distribution `y_pred` on the outcomes `y` of the steps `x`, without any penalty."""
    loss = model.recipe.compiled.get("loss")
    if loss is None:
        return -tf.reduce_mean(transitions.log_prob(y_pred, y))
    losses = tf.cast(loss.call(y, y_pred) if isinstance(loss, keras.Loss) else loss(y, y_pred), tf.float64)
    return tf.reduce_sum(losses) / tf.cast(tf.shape(y)[0], tf.float64) if losses.shape.rank else losses


def update_metrics(model: Any, steps: Steps, distribution: Any) -> dict[str, Tensor]:
    """Adds a batch to the compiled metrics, and returns the results of all metrics so far."""
    if not model.recipe.compiled.get("metrics"):
        return model.get_metrics_result()
    shape = [-1, len(model.columns)]
    y, mean = tf.reshape(steps.y, shape), tf.reshape(transitions.centre(distribution), shape)
    complete = ~tf.reduce_any(tf.math.is_nan(y), axis=1)
    return model.compute_metrics(steps, y[complete], mean[complete])


def measure(model: Any, steps: Steps | Iterable[Steps]) -> dict[str, float]:
    """The mean negative log-likelihood as "loss", followed by the compiled metrics."""
    results = {}

    def log_prob(distribution: Any, chunk: Steps) -> Tensor:
        if model.recipe.compiled.get("metrics"):
            results.update(update_metrics(model, chunk, distribution))
        values = transitions.log_prob(distribution, tf.constant(chunk.y)).numpy()
        if (undefined := np.flatnonzero(np.isnan(values))).size:
            raise InputError(transitions.explain_impossible(model, chunk.take(undefined[:1])))
        return values

    if model.recipe.compiled.get("metrics"):
        model.reset_metrics()
    parts = [steps] if isinstance(steps, Steps) else steps
    total, count = sum(
        (np.array([transitions.over_chunks(model, part, log_prob).sum(), part.size]) for part in parts), np.zeros(2)
    )
    loss = -float(total / count)
    return {"loss": loss} | {name: float(value) for name, value in results.items() if name != "loss"}


def check_settings(method: str, settings: dict[str, Any]) -> None:
    """Keras's `batch_size` and `verbose` change no result and are accepted. Its other arguments would."""
    for name, value in settings.items():
        if value is not None and name not in ("batch_size", "verbose"):
            raise InputError(f"{method} uses each step of the data once, and takes no {name}. Leave it out.")


def _in_float64(metric: Any) -> keras.Metric:
    """Keras's metrics work in float32, which cannot tell a price of 1e6 from the next cent."""
    found = keras.metrics.get(metric)
    name = metric if isinstance(metric, str) else getattr(found, "name", None) or found.__name__
    if not isinstance(found, keras.Metric):
        return keras.metrics.MeanMetricWrapper(found, name.strip("<>"), "float64")
    if type(found).__module__.startswith("keras."):
        return type(found).from_config(found.get_config() | {"name": name, "dtype": "float64"})
    return found
