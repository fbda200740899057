"""What a model knows about its fit beside the weights, and how a fit is put into it or taken back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import keras

from ...curves import Held, Learned
from ...curves.base import view
from ...curves.component import ComponentFit
from ...curves.learned import checksum
from ...data.steps import Steps
from ...data.weights import weighted
from ...interface import Model, Scheme
from ...parameters import Array, Tensor
from ..likelihood.source import Source
from ..report import FitReport


@dataclass(eq=False)
class State:
    """A model's `_state`: what goes with its weights, and what a running fit needs."""

    report: FitReport | None = None
    # The checksum of the weights that the report and the bands describe.
    described: int | None = None
    # What forecasts and summaries have worked out from the data and those weights.
    derived: dict[str, Any] = field(default_factory=dict)
    # Which steps of an SDE are too coarse for Euler's scheme.
    scheme: Scheme | None = None
    # Of the fitted covariates that have a coefficient.
    covariate_means: dict[str, float] = field(default_factory=dict)
    # The weight of each fitted step, and the data pass on which an optimizer's priors and bands are worked out.
    step_weights: Array | None = None
    laplace: Any = None
    is_fitting: bool = False
    # The curves that were fitted to other data, and have been held since.
    foreign: frozenset[str] = frozenset()
    # The floor under the variance while an optimizer trains.
    floor: Tensor = None
    # The variables that the optimizer was built for, and all that the traced steps hold as constants.
    optimized: list[keras.Variable] = field(default_factory=list)
    traced_for: list[Any] = field(default_factory=list)


class KerasModel(Model, Protocol):
    """A model as the Keras side sees it."""

    _state: State
    _after_loading: list[keras.Layer]
    recipe: Any
    name: str
    optimizer: Any
    compiled: bool
    history: Any
    stop_training: bool
    train_function: Any
    test_function: Any
    layers: list[keras.Layer]
    weights: list[keras.Variable]
    variables: list[keras.Variable]
    trainable_weights: list[keras.Variable]
    losses: list[Tensor]
    metrics: list[keras.Metric]

    def __call__(self, inputs: Any, x: Any = None, **kwargs: Any) -> Any: ...

    def _steps_of(self, inputs: Any, x: Any) -> Steps: ...

    def compile(self, optimizer: Any = None, **settings: Any) -> None: ...

    def compute_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Tensor: ...

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any) -> dict[str, Tensor]: ...

    def reset_metrics(self) -> None: ...


def learned(model: Model) -> dict[str, Learned]:
    return {name: c for name, c in model.parameter_curves.items() if isinstance(c, Learned) and c.labels}


def frozen(model: Model) -> dict[str, Learned]:
    """The curves that have been fitted, and that the next fit is to leave as they are."""
    return {name: curve for name, curve in learned(model).items() if curve.forms and not curve.trainable}


def holding(model: Model, curves: Mapping[str, Learned]) -> Model:
    """A view of the model in which these `curves` count as known."""
    held = {name: Held(curve) for name, curve in curves.items()}
    return view(model, parameter_curves=dict(model.parameter_curves) | held) if held else model


def source_of(model: KerasModel) -> Source:
    """The steps of the model's data, with the weights that its last fit gave them."""
    steps, weights = model.steps(model.fitted), model._state.step_weights
    return Source.of(model, steps if weights is None else weighted(steps, weights, model.has_memory))


def users_weights(model: KerasModel) -> list[keras.Variable]:
    """The variables of users' networks, and of any layers in a user's own class."""
    ours = {id(variable) for layer in model.layers if isinstance(layer, Learned) for variable in layer.own_weights}
    return [variable for variable in model.weights if id(variable) not in ours]


def variable_dtype(model: KerasModel) -> str:
    """float64, unless users' layers have another type: Keras's global_clipnorm needs all weights to be of one."""
    return next((weight.dtype for weight in users_weights(model) if "float" in weight.dtype), "float64")


def install(model: KerasModel, fits: Mapping[str, Sequence[ComponentFit]]) -> None:
    """Gives the curves these fits, in variables on the model's devices."""
    dtype = variable_dtype(model)
    with model.distribute_strategy.scope():
        for name, own in fits.items():
            curve = model.parameter_curves[name]
            assert isinstance(curve, Learned)
            curve.install(own, dtype, (model.axis, list(model.covariate_names), list(model.ids or ())))
    model._state.described, model._state.derived = None, {}


def describe(model: KerasModel, report: FitReport | None) -> None:
    """Notes that `report`, and the curves' posteriors, go with the weights as they are."""
    model._state.report, model._state.described = report, checksum(model.weights)


@contextmanager
def undone_on_failure(model: KerasModel, is_fitting: bool = True) -> Iterator[None]:
    """If the block fails or is interrupted, the model gets back its data, curves, weights and optimizer."""
    optimizer, columns, data, state = model.optimizer, list(model.columns), model.fitted, replace(model._state)
    was_built, history = optimizer is not None and optimizer.built, vars(model).get("history")
    values = [(v, v.numpy()) for v in model.variables + (optimizer.variables if optimizer is not None else [])]
    curves = [(layer, layer.fits, layer.fitted_on) for layer in model.layers if isinstance(layer, Learned)]
    model._state.is_fitting = is_fitting
    try:
        yield
    except BaseException:
        model._bind_data(data)
        if columns:
            model._bind_columns(columns)
        with model.distribute_strategy.scope():
            for curve, fits, fitted_on in curves:
                curve.install(fits, variable_dtype(model), fitted_on)
            for variable, value in values:
                variable.assign(value)
            model.optimizer = optimizer if optimizer is None or optimizer.built == was_built else unbuilt(optimizer)
        model._state, model.history = replace(state, traced_for=[]), history
        raise
    finally:
        model._state.is_fitting = state.is_fitting


def restart_optimizer(model: KerasModel) -> None:
    if model.optimizer is not None and model.optimizer.built:
        with model.distribute_strategy.scope():
            model.optimizer = unbuilt(model.optimizer)


def unbuilt(optimizer: Any) -> Any:
    return type(optimizer).from_config(optimizer.get_config())
