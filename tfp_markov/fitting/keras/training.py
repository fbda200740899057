"""`fit` and `adapt`: they check their arguments, bind the data and pick the way of training."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from ...curves import Learned
from ...data import Trajectory
from ...data.datasets import as_data, as_data_or_stream
from ...data.steps import Steps, target_rows
from ...data.stream import Stream
from ...data.weights import row_weights
from ...data.withheld import same_data
from ...errors import InputError
from ...interface import EULER
from ...limits import check_columns
from ...parameters import Array
from ..likelihood.source import Source
from ..likelihood.streaming import StreamSource
from ..scoring import closures
from ..scoring.checks import require_variation
from . import adaptation, epochs, gradient, warm_start
from .evaluation import scored_steps
from .laplace import Laplace
from .state import KerasModel, frozen, install, learned, restart_optimizer, source_of, undone_on_failure

# Keras's arguments that count something, with the least value of each.
_COUNTS = {"epochs": 1, "batch_size": 1, "initial_epoch": 0, "steps_per_epoch": 1, "validation_steps": 1}
_COUNTS |= {"validation_batch_size": 1}


def fit(
    model: KerasModel,
    x: Any = None,
    y: Any = None,
    *,
    callbacks: Any = None,
    validation_data: Any = None,
    validation_split: float = 0.0,
    sample_weight: Any = None,
    verbose: Any = "auto",
    **settings: Any,
) -> keras.callbacks.History:
    """Learns the parameters from `fit(data)` or `fit(t, x)`. The other arguments are those of Keras.

    The default estimator starts afresh each time. An optimizer, after `compile`, goes on from the present weights.
    """
    if "t" in settings:
        x, y = settings.pop("t"), x
    x = settings.pop("data", x)
    settings, callbacks = _checked(settings) | {"verbose": verbose}, keras.tree.flatten(callbacks or [])
    if strays := [callback for callback in callbacks if not isinstance(callback, keras.callbacks.Callback)]:
        raise InputError(f"callbacks takes Keras callbacks, but got {strays[0]!r}.")
    if isinstance(x, Mapping) and y is not None:
        raise InputError("fit takes observations, as fit(t, x). For a dict of inputs and outcomes, use train_on_batch.")
    data, weights, by_optimizer = as_data_or_stream(x, y), None, gradient.is_used(model)
    if sample_weight is not None:
        weights = row_weights(sample_weight, data := as_data(data), model.order, not isinstance(x, Trajectory))
    if validation_split and validation_data is None:
        early = _early(data := as_data(data), validation_split)
        validation_data = (data[~early], None, None if weights is None else weights[~early])
        data, weights = data[early], None if weights is None else weights[early]
    before, earlier = model.fitted, {name: curve.fits for name, curve in learned(model).items()}
    with undone_on_failure(model):
        thawed = model._state.foreign - set(frozen(model))
        source = _bind(model, as_data(data) if by_optimizer else data, weights, by_optimizer)
        validation = _validation(model, validation_data)
        free = {name: curve for name, curve in learned(model).items() if curve.trainable}
        # An optimizer can resume only if all curves have weights for these data, and all come from one estimator.
        kinds = {fit.variances is None for curve in free.values() for fit in curve.fits}
        is_whole = all(curve.forms for curve in learned(model).values()) and len(kinds) < 2 and not thawed
        if resumed := by_optimizer and is_whole and same_data(model.fitted, before):
            model._state.laplace = Laplace(model, source, free)
        elif by_optimizer or len(free) + len(frozen(model)) < len(learned(model)):
            adaptation.adapt(model, source)
            if by_optimizer and before is not None and warm_start.is_comparable(model, before):
                warm_start.go_on_from(model, earlier, before, source)
        if by_optimizer:
            history = gradient.train(model, resumed, validation, callbacks, settings)
        elif free:
            install(model, dict.fromkeys(free, ()))
            history = epochs.train(model, source, validation, callbacks, settings)
        else:
            raise InputError(f"No curve of this {type(model).__name__} is trainable. Set trainable = True on some.")
        model._validate_fit(source.sample(source.size))
    return history


def adapt(model: KerasModel, data: Any, x: Any = None) -> None:
    """Takes the time axis and the scales from the data, and creates the weights at the constant fit.

    A training loop of one's own, or that of a larger model, can start from there.
    """
    with undone_on_failure(model):
        adaptation.adapt(model, _bind(model, as_data(data, x), None, by_optimizer=True))
        restart_optimizer(model)


def _bind(model: KerasModel, data: Trajectory | Stream, weights: Array | None, by_optimizer: bool) -> Source:
    """Makes `data` the model's own. A stream is read in passes if it can be, and otherwise collected."""
    survey = data.survey() if isinstance(data, Stream) and not model.has_memory else None
    if survey and survey.has_gaps and model.order:  # a filter bridges the gaps, and it reads a series whole
        survey = None
    data = survey.tail if survey else as_data(data)
    data = data[:] if data.skipped and not survey else data  # another model's tail is fitted as the rows that it holds
    check_columns(data.dimension)
    data = data.by_default_in(model.usual_unit)
    before, keeps_axis = model.fitted, bool(frozen(model))
    if by_optimizer and before and before.unit == data.unit and data.given_clock in (None, before.clock):
        # The same observations stay on the axis that their last fit learned.
        same = before.axis.origin == data.axis.origin and same_data(data.on(before.axis), before)
        data, keeps_axis = (data.on(before.axis), True) if same else (data, keeps_axis)
    for name, curve in frozen(model).items():
        axis, covariates, ids = curve.fitted_on
        if curve.inputs and covariates != data.covariate_names or curve.random_effect and ids != data.ids:
            raise InputError(f"{name} is not trainable, so the data must have the covariates and series of its fit.")
        data = data.on(axis)
    model._bind_data(data)
    if not learned(model):
        raise InputError(f"This {type(model).__name__} has nothing to learn. Make a parameter Constant() or Varying().")
    if changed := [name for name, curve in frozen(model).items() if len(curve.forms) != len(curve.labels)]:
        raise InputError(f"{changed[0]} is not trainable, so the data must have as many columns as in its fit.")
    for layer in model.layers:
        if isinstance(layer, Learned) and layer not in learned(model).values():  # a correlation, with one column
            layer.install((), "float64", None)
    state = model._state
    state.laplace, state.described = None, None
    state.scheme = state.scheme if by_optimizer and same_data(data, before) else EULER
    state.foreign = frozenset(name for name in frozen(model) if name in state.foreign or not same_data(data, before))
    state.step_weights = None if weights is None else weights[target_rows(data, model.order)]
    source = StreamSource(model, survey) if survey else source_of(model)  # which checks the rows in their order
    require_variation(data.overview)
    if keeps_axis or (timed := closures.learn(model, data, constant=by_optimizer)) is data:
        return source
    model._bind_data(timed)
    return StreamSource(model, survey) if survey else source_of(model)


def _validation(model: KerasModel, given: Any) -> Steps | None:
    if given is None:
        return None
    steps = scored_steps(model, *(given if isinstance(given, tuple) else (given,)))
    return steps if steps.weight is None else steps._replace(weight=steps.weight / max(steps.weight.mean(), 1e-300))


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings that were given."""
    settings = {name: value for name, value in settings.items() if value is not None}
    for name, value in settings.items():
        if name not in (*_COUNTS, "shuffle", "validation_freq"):
            remedy = "Use sample_weight." if name == "class_weight" else "It takes those of keras.Model.fit."
            raise InputError(f"fit has no argument {name!r}. {remedy}")
        if name in _COUNTS and not (isinstance(value, int | np.integer) and value >= _COUNTS[name]):
            raise InputError(f"{name} must be a whole number of at least {_COUNTS[name]}, but it is {value!r}.")
    if settings.get("initial_epoch", 0) >= settings.get("epochs", np.inf):
        raise InputError("epochs is the number of the last epoch, so it must be larger than initial_epoch.")
    return {name: int(value) if name in _COUNTS else value for name, value in settings.items()}


def _early(data: Trajectory, share: float) -> Array:
    """Which rows lie before the last `share` in time."""
    if not 0 < share < 1:
        raise InputError(f"validation_split is a share between 0 and 1, but it is {share}.")
    early = data.t < np.quantile(data.t, 1 - share)
    if min(early.sum(), (~early).sum()) < 2:
        raise InputError(f"validation_split={share} leaves fewer than two of {len(data)} observations on one side.")
    return early
