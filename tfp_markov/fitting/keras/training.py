"""`fit`: checks its arguments, picks the way of training, and leaves the model as it was if that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import keras
import numpy as np

from ...curves import Learned
from ...data import Trajectory
from ...data.datasets import as_data, as_data_or_stream
from ...data.steps import Steps
from ...errors import InputError
from ...progress import progress
from ..likelihood.source import Source
from ..report import Posterior
from ..scoring import closures, estimator
from . import gradient, objective, streaming

# Keras's arguments that count something, with the least value of each.
_COUNTS = {"epochs": 1, "batch_size": 1, "initial_epoch": 0, "steps_per_epoch": 1, "validation_steps": 1}
_COUNTS |= {"validation_batch_size": 1}


def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    callbacks: Any = None,
    validation_data: Any = None,
    validation_split: float = 0.0,
    verbose: Any = "auto",
    **settings: Any,
) -> keras.callbacks.History:
    """Learns the parameters from `fit(data)` or `fit(t, x)`. The other arguments are those of Keras.

    The default estimator starts afresh each time. An optimizer, after `compile`, goes on from the last fit if the
    data are the same.
    """
    if "t" in settings:
        x, y = settings.pop("t"), x
    x = settings.pop("data", x)
    settings = _checked(settings | {"epochs": epochs, "batch_size": batch_size}) | {"verbose": verbose}
    callbacks = keras.tree.flatten(callbacks or [])
    if strays := [callback for callback in callbacks if not isinstance(callback, keras.callbacks.Callback)]:
        raise InputError(f"callbacks takes Keras callbacks, but got {strays[0]!r}.")
    given = as_data_or_stream(x, y)
    if validation_split and validation_data is None:
        given, validation_data = _split(as_data(given), validation_split)
    data, survey = streaming.surveyed(model, given)
    before = model.fitted
    with _undone_on_failure(model):
        model._bind_data(data)
        learned = [curve for curve in model.parameter_curves.values() if isinstance(curve, Learned) and curve.labels]
        if not learned:
            title = type(model).__name__
            raise InputError(f"This {title} has nothing to learn. Make a parameter Constant() or Varying().")
        model.run, validation = None, None
        source = streaming.StreamSource(model, survey) if survey else Source(model.steps(data), model.has_memory)
        _require_variation(data.overview)
        if (timed := closures.learn(model, data, pilot=not gradient.is_used(model))) is not data:
            model._bind_data(data := timed)
            source = streaming.StreamSource(model, survey) if survey else Source(model.steps(data), model.has_memory)
        if validation_data is not None:
            validation = model.steps(validation_data)
        if gradient.is_used(model):
            resume = before is not None and _same(data, before)
            history = gradient.train(model, source, resume, validation, callbacks, settings)
        else:
            history = train(model, source, validation, callbacks, settings)
        model._validate_fit(source.sample(source.size))
    return history


def train(
    model: Any, source: Source, validation: Steps | None, callbacks: list[Any], settings: dict[str, Any]
) -> keras.callbacks.History:
    """Runs the default estimator as a Keras training loop.

    An epoch is a round that ends in a usable fit, so the rough first rounds all belong to the first. The fit is always
    finished: `epochs`, or a callback that stops the training, only ends the reports.
    """
    for callback in callbacks:
        if isinstance(callback, keras.callbacks.ReduceLROnPlateau | keras.callbacks.LearningRateScheduler):
            raise InputError(f"{type(callback).__name__} needs a learning rate. Call compile(optimizer=...) first.")
    first, limit = settings.get("initial_epoch", 0), settings.get("epochs")
    hooks = keras.callbacks.CallbackList(callbacks, add_history=True, model=model, verbose=0, epochs=limit, steps=1)
    has_metrics, frequency = bool(model.recipe.compiled.get("metrics")), settings.get("validation_freq", 1)
    watched = bool(callbacks) or validation is not None or has_metrics
    model.stop_training, logs = False, {}
    hooks.on_train_begin()
    title, bar_format = f"Fitting {type(model).__name__}", "{desc}: round {n} [{elapsed}{postfix}]"
    with progress(title, estimator.rounds(model, source), settings["verbose"], bar_format=bar_format) as bar:
        rounds = (one for one in bar if one.posterior)
        for epoch, last in zip(count(first), rounds):
            hooks.on_epoch_begin(epoch)
            hooks.on_train_batch_begin(0)
            last = [last, *rounds][-1] if epoch + 1 == limit else last
            logs = {"loss": float(last.loss)}
            if watched:
                _install(model, last.posterior())
            if has_metrics:
                logs = objective.measure(model, source) | logs
            hooks.on_train_batch_end(0, logs)
            due = (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency
            if validation is not None and due:
                logs |= {f"val_{name}": value for name, value in objective.measure(model, validation).items()}
            bar.set_postfix(logs, refresh=False)
            hooks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        if (rest := list(rounds)) or not watched:
            _install(model, [last, *rest][-1].posterior())
    hooks.on_train_end(logs)
    return model.history


def _install(model: Any, posterior: Posterior) -> None:
    for name, estimates in posterior.estimates.items():
        model.parameter_curves[name].estimates = estimates
    model.report = posterior.report


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given."""
    settings = {name: value for name, value in settings.items() if value is not None}
    for name, value in settings.items():
        if name in ("sample_weight", "class_weight"):
            raise InputError(f"fit takes no {name}: bands need every step to count once. Leave rows out instead.")
        if name not in (*_COUNTS, "shuffle", "validation_freq"):
            raise InputError(f"fit has no argument {name!r}. It takes those of keras.Model.fit.")
        if name in _COUNTS and not (isinstance(value, int | np.integer) and value >= _COUNTS[name]):
            raise InputError(f"{name} must be a whole number of at least {_COUNTS[name]}, but it is {value!r}.")
    if settings.get("initial_epoch", 0) >= settings.get("epochs", np.inf):
        raise InputError("epochs is the number of the last epoch, so it must be larger than initial_epoch.")
    return {name: int(value) if name in _COUNTS else value for name, value in settings.items()}


def _split(data: Trajectory, share: float) -> tuple[Trajectory, Trajectory]:
    """The data without their last `share` in time, and that share."""
    if not 0 < share < 1:
        raise InputError(f"validation_split is a share between 0 and 1, but it is {share}.")
    early = data.t < np.quantile(data.t, 1 - share)
    if min(early.sum(), (~early).sum()) < 2:
        raise InputError(f"validation_split={share} leaves fewer than two of {len(data)} observations on one side.")
    return data[early], data[~early]


def _same(data: Trajectory, other: Trajectory) -> bool:
    arrays = ((data.t, other.t), (data.x, other.x), (data.covariates, other.covariates))
    return data.axis == other.axis and all(np.array_equal(a, b, equal_nan=True) for a, b in arrays)


@contextmanager
def _undone_on_failure(model: Any) -> Iterator[None]:
    optimizer, columns, data = model.optimizer, list(model.columns), model.fitted
    was_built = optimizer is not None and optimizer.built
    variables = [(v, v.numpy()) for v in model.variables + (optimizer.variables if optimizer is not None else [])]
    attributes = [(model, name, getattr(model, name, None)) for name in ("report", "history", "run")]
    attributes += [(c, "estimates", c.estimates) for c in model.layers if isinstance(c, Learned)]
    try:
        yield
    except BaseException:
        model._bind_data(data)
        if columns:
            model._bind_columns(columns)
        for variable, value in variables:
            variable.assign(value)
        for owner, name, value in attributes:
            setattr(owner, name, value)
        if model.optimizer is not optimizer:  # the free weights have changed their size
            model.run = None
        if optimizer is not None and not was_built and optimizer.built:
            model.optimizer = type(optimizer).from_config(optimizer.get_config())
        raise


def _require_variation(data: Trajectory) -> None:
    values = data.x.reshape(len(data), -1)
    for name, column in zip(data.columns, values.T):
        low, high = np.nanmin(column, initial=np.inf), np.nanmax(column, initial=-np.inf)
        if not low < high:
            state = f"all {len(data)} values are equal" if low == high else "all its values are missing"
            raise InputError(
                f"{name} has no variation: {state}, so there is no noise to estimate. Is it the right column?"
            )
        # Squares and their reciprocals must stay within floating point.
        if not 1e-60 < high - low < 1e60:
            raise InputError(f"{name} spans {high - low:.3g}, which is beyond 1e-60 to 1e60. Change its unit.")
