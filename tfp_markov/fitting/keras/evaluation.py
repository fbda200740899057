"""`evaluate` and `predict`, and the steps that they and the batch methods take."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from ... import batches, transitions
from ...data import Trajectory
from ...data.datasets import as_data, as_data_or_stream
from ...data.steps import Steps, target_rows
from ...data.stream import Stream
from ...data.weights import checked_weights, row_weights
from ...errors import InputError
from ...parameters import Array
from ..likelihood.streaming import read_steps
from .objective import measure
from .state import KerasModel


def scored_steps(model: KerasModel, x: Any, y: Any = None, sample_weight: Any = None) -> Steps:
    """Steps with their outcomes and weights, from data as `fit` takes them or from named inputs and outcomes `y`."""
    if not isinstance(x, Steps | Mapping):
        data = as_data(x, y)
        steps = model.steps(data)
        if sample_weight is not None:
            weights = row_weights(sample_weight, data, model.order, not isinstance(x, Trajectory))
            return steps._replace(weight=weights[target_rows(data, model.order)])
        return steps
    inputs = x._asdict() if isinstance(x, Steps) else dict(x)
    steps = batches.as_steps(model, inputs | ({} if y is None else {"y": y})).map(np.asarray)
    if steps.y is None:
        raise InputError("These steps have no outcomes. Pass them as y, after the dict of inputs.")
    return steps if sample_weight is None else steps._replace(weight=checked_weights(sample_weight, (steps.size,)))


def evaluate(
    model: KerasModel,
    x: Any = None,
    y: Any = None,
    return_dict: bool = False,
    *,
    sample_weight: Any = None,
    callbacks: Any = None,
    **settings: Any,
) -> Any:
    """The mean negative log-likelihood per transition, in the data's own units, and any compiled metrics."""
    if settings.get("_use_cached_eval_dataset"):  # Keras's own loop is validating in batches
        return keras.Model.evaluate(model, x, callbacks=callbacks, return_dict=return_dict, **settings)
    _check_settings("evaluate", settings)
    if not isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = keras.callbacks.CallbackList(callbacks, model=model, verbose=0, epochs=1, steps=1)
    callbacks.on_test_begin()
    callbacks.on_test_batch_begin(0)
    results = None
    if not isinstance(x, Steps | Mapping) and sample_weight is None:
        x, y = as_data_or_stream(x, y), None
        if isinstance(x, Stream) and not model.has_memory:
            with suppress(_Gaps):
                results = measure(model, _without_gaps(read_steps(model, x)))
    results = results or measure(model, [scored_steps(model, x, y, sample_weight)])
    callbacks.on_test_batch_end(0, results)
    callbacks.on_test_end(results)
    return results if return_dict else list(results.values()) if len(results) > 1 else results["loss"]


def predict(model: KerasModel, x: Any = None, y: Any = None, **settings: Any) -> Array:
    """The mean of each next state, or its median where there is no mean."""
    if "t" in settings:
        x, y = settings.pop("t"), x
    _check_settings("predict", settings)
    if isinstance(x, Steps | Mapping):
        return transitions.centre(model(x)).numpy()
    return transitions.over_chunks(model, model._steps_of(x, y), lambda law, _: transitions.centre(law))


def _check_settings(method: str, settings: dict[str, Any]) -> None:
    """Keras's `batch_size` and `verbose` change no result and are accepted. Its other arguments would."""
    for name, value in settings.items():
        if value is not None and name not in ("batch_size", "verbose"):
            raise InputError(f"{method} uses each step of the data once, and takes no {name}. Leave it out.")


class _Gaps(Exception):
    """Coordinates are missing, so the steps depend on all earlier ones."""


def _without_gaps(parts: Iterator[Steps]) -> Iterator[Steps]:
    for steps in parts:
        if steps.known is not None:
            raise _Gaps
        yield steps
