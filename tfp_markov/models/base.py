"""The model class: a thin Keras front whose one method of its own is `transition`."""

import copy
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .. import batches, derived, features, plotting, saving, schemes, tables, transitions
from ..curves import Varying, as_curves
from ..curves.base import register
from ..curves.learned import follow_state, used_covariates
from ..curves.links import coefficients
from ..data import TimeAxis, Trajectory
from ..data.datasets import as_data
from ..data.steps import Steps, make_steps, target_rows
from ..data.withheld import Withheld
from ..errors import InputError
from ..export import export
from ..fitting.keras import evaluation, laplace, objective, own_weights, training
from ..fitting.keras import steps as single
from ..fitting.keras.state import State
from ..fitting.report import FitReport
from ..forecast import backtesting, forecasting, simulating, smoothing, updating
from ..interface import on_features
from ..mistakes import tracing
from ..parameters import Array, Tensor
from ..summary import diagnostics, effects, reversion, summary
from .declarations import Declarations

# AutoGraph would rewrite the whole package within a user's tf.function, which takes seconds and gains nothing.
_as_written = tf.autograph.experimental.do_not_convert


def _refreshed(method: Callable[..., Any]) -> Callable[..., Any]:
    """A method that first brings the bands up to date, since a loop of one's own may have changed the weights."""

    @wraps(method)
    def refreshed(model: MarkovModel, *positional: Any, **named: Any) -> Any:
        laplace.refresh(model)
        return method(model, *positional, **named)

    return refreshed


def _in_time(method: Callable[..., Any]) -> Callable[..., Any]:
    """A `_refreshed` method that has no meaning for a regression on features."""

    @wraps(method)
    def in_time(model: MarkovModel, *positional: Any, **named: Any) -> Any:
        features.require_time(model, method.__name__)
        return method(model, *positional, **named)

    return _refreshed(in_time)


class MarkovModel(Declarations, keras.Model):
    """A model of each state given the one before, with parameters that may vary in time.

    A subclass declares its `parameters` and writes `transition`. The constructor takes, for each parameter by
    position or name, a number, a known function of time, `Constant()`, `Linear()` or `Varying()`.
    """

    optimizer: Any = None
    _inputs_read: set[str]

    def __init_subclass__(cls, built_in: bool = False, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        cls.built_in = built_in
        register(cls, built_in)

    def __new__(cls, *positional: Any, **named: Any) -> Any:
        model = super().__new__(cls, *positional, **named)
        vars(model)["recipe"] = saving.Recipe(positional, named)
        return model

    def __init__(self, *curves: Any, name: str | None = None, **named: Any) -> None:
        super().__init__(name=name, dtype="float64")
        title, declared = type(self).__name__, self.declare()
        if len(curves) > len(declared) or (
            unknown := [key for key in named if key not in list(declared)[len(curves) :]]
        ):
            problem = f"{len(curves)} values" if len(curves) > len(declared) else ", ".join(unknown)
            raise InputError(f"{title} takes each of {', '.join(declared)} at most once, but got {problem}.")
        named |= dict(zip(declared, curves))
        self.parameter_curves = as_curves(named, declared)
        self.parameters = {key: declared.get(key, curve.constraint) for key, curve in self.parameter_curves.items()}
        if not self.order and (following := follow_state(self.parameter_curves.values())):
            raise InputError(
                f"{following[0]} cannot depend on the state, since the values of a {title} do not depend on earlier "
                "ones. Leave tm.STATE out, or use Diffusion or Autoregression."
            )
        for curve in self.parameter_curves.values() if self.order else ():  # others may get features in place of time
            if isinstance(curve, Varying):
                curve.build_network()
        self.axis = TimeAxis()
        self.columns: list[str] = []
        self.covariate_names: list[str] = []
        # The covariates that the equations have been seen to read. Keras need not look into it.
        self.__dict__["_inputs_read"] = set()
        self.ids: list[str] | None = None
        self.fitted: Trajectory | None = None
        self._state = State()
        self._after_loading: list[keras.Layer] = []
        self.built = True

    # The results of a fit.

    @property
    def data(self) -> Trajectory | None:
        """The data of the last fit, or None if the model was saved without them."""
        return None if isinstance(self.fitted, Withheld) else self.fitted

    @property
    def report(self) -> FitReport | None:
        laplace.refresh(self)
        return self._state.report

    curves, draw_curves = _refreshed(tables.curves), _refreshed(tables.draws)
    derive = _refreshed(derived.derive)
    summary, effects = _refreshed(summary.summary), _refreshed(effects.effects)
    forecast, backtest = _in_time(forecasting.forecast), _in_time(backtesting.backtest)
    scenarios, update = _in_time(forecasting.scenarios), _in_time(updating.update)
    simulate, diagnose = _in_time(simulating.simulate), _in_time(diagnostics.diagnose)
    plot, plot_diagnostics = _refreshed(plotting.plot), _in_time(plotting.plot_diagnostics)
    plot_forecast, hidden_states = _in_time(plotting.plot_forecast), _in_time(smoothing.hidden_states)

    # Keras.

    @_as_written
    def __call__(self, inputs: Any, x: Any = None, **kwargs: Any) -> Any:
        """The distribution of each next state: of data, or of steps given as a dict of tensors."""
        if on_features(self) and tf.is_tensor(inputs):
            inputs = {"features": inputs}
        if isinstance(inputs, Steps | Mapping):
            steps = batches.as_steps(self, inputs._asdict() if isinstance(inputs, Steps) else inputs)
        elif kwargs.get("training") or not tf.executing_eagerly():
            steps = self._steps_of(inputs, x).map(tf.constant)
        else:
            return transitions.forward(self, self._steps_of(inputs, x))
        return super().__call__(batches.as_batch(steps)[0], **kwargs)

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Any:
        with tracing(self):
            model = schemes.on_fitted_steps(self) if training else self
            # Where only parameters need gradients, substeps get them by differences, which is far quicker.
            if training and self._state.is_fitting and schemes.chooses(self) and not own_weights.of_equations(self):
                model = schemes.for_data_pass(self)
            return transitions.forward(model, Steps(**inputs), pieces=batches.fitted_pieces(self, coarse=training))

    def train_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """One step of the optimizer on data as `fit` takes them, or on a dict of inputs and their outcomes `y`."""
        if self.fitted is None and self.optimizer is not None and not isinstance(x, Steps | Mapping):
            self.adapt(x, y)
        return single.train_on_batch(self, x, y, sample_weight, return_dict)

    def _maybe_symbolic_build(self, *_: Any, **__: Any) -> None:
        """Under a strategy Keras would first call the model on symbols, of which no distribution can be made."""

    def __reduce__(self) -> Any:
        with saving.including_data(True):  # a copy is whole
            return super().__reduce__()

    fit, adapt, compile = training.fit, training.adapt, objective.compile_model
    evaluate, predict, predict_on_batch = evaluation.evaluate, evaluation.predict, evaluation.predict
    train_step, test_step, predict_step = map(_as_written, (single.train_step, single.test_step, single.predict_step))
    test_on_batch, compute_loss = single.test_on_batch, _as_written(objective.compute_loss)
    save, save_weights, export = saving.save, saving.save_weights, _refreshed(export)
    get_weights, set_weights = saving.get_weights, saving.set_weights
    save_own_variables, load_own_variables = saving.save_own_variables, saving.load_own_variables
    get_compile_config, compile_from_config = saving.get_compile_config, saving.compile_from_config
    get_config, from_config = saving.get_config, classmethod(saving.from_config)

    # What the other layers call.

    @property
    def _derived(self) -> dict[str, Any]:
        return self._state.derived

    @property
    def _covariate_means(self) -> dict[str, float]:
        return self._state.covariate_means

    def _band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        return reversion.corrected(self, name, level, super()._band(name, t, level, simultaneous))

    def _unfitted(self) -> MarkovModel:
        """A model with the same arguments, and with its own networks and optimizer."""

        def own(argument: Any) -> Any:
            if isinstance(argument, Varying) and argument.network is not None and argument.trainable:
                # One memo keeps a network or a curve that serves several parameters shared.
                twin = Varying(**argument.get_config() | {"network": copy.deepcopy(argument.network, copies)})
                return copies.setdefault(id(argument), twin)
            return argument

        recipe, copies = self.recipe, dict[int, Any]()
        twin = type(self)(*map(own, recipe.positional), **{name: own(value) for name, value in recipe.named.items()})
        if recipe.compiled:
            twin.compile(
                self.optimizer and keras.optimizers.get(keras.optimizers.serialize(self.optimizer)), **recipe.compiled
            )
        return twin

    def _steps_of(self, inputs: Any, x: Any) -> Steps:
        """The steps that `model(inputs, x)` and `predict` are about."""
        if on_features(self) and not isinstance(inputs, Trajectory | tuple):
            return features.steps_at(self, inputs)
        return self.steps(as_data(inputs, x))

    def _bind_data(self, data: Trajectory | None) -> None:
        """Takes the time axis, columns, covariates and series of `data` as the model's own. None clears them."""
        features.bind(self, data)
        if data is None:
            self.axis, self.columns, self.covariate_names, self.ids, self.fitted = TimeAxis(), [], [], None, None
            return
        self._bind_columns(data.columns)
        self.axis, self.covariate_names, self.ids, self.fitted = data.axis, data.covariate_names, data.ids, data
        if not isinstance(data, Withheld):
            names = {one.covariate for one in coefficients(self.parameters).values()} & set(data.covariate_names)
            columns = {name: data.overview.covariates[:, data.covariate_names.index(name)] for name in sorted(names)}
            self._state.covariate_means = {name: float(column.mean()) for name, column in columns.items()}

    def _bind_columns(self, columns: list[str]) -> None:
        """Sets the coordinates of the state, and with them the components of the parameters."""
        if self.univariate and len(columns) > 1:
            raise InputError(
                f"{type(self).__name__} takes one column of values, but got {', '.join(columns)}. Pick one."
            )
        self.columns = list(columns)
        for curve in self.parameter_curves.values():
            curve.bind(self.columns)

    def steps(self, data: Any) -> Steps:
        """The transitions of `data` on the model's own axis, with its covariates and series in the model's order."""
        data = transitions.align(self, data)
        self.check(data)
        steps = make_steps(data, self.order)
        if data.covariate_names and self._moment_filter() is not None:
            steps = steps._replace(ahead=data.covariates[target_rows(data, self.order)])
        if data is self.fitted or on_features(self):
            return steps
        used = used_covariates(self.parameter_curves.values()) | self._inputs_read
        if missing := sorted(used - set(data.covariate_names)):
            raise InputError(f"The model uses the covariate {', '.join(missing)}, which these data lack.")
        if used:
            order = [data.covariate_names.index(name) if name in used else 0 for name in self.covariate_names]
            ahead = None if steps.ahead is None else steps.ahead[:, order]
            steps = steps._replace(covariates=steps.covariates[:, order], ahead=ahead)
        if data.ids is not None:
            known = {name: code for code, name in enumerate(self.ids or ())}
            steps = steps._replace(series=np.array([known.get(name, -1) for name in data.ids], np.int32)[steps.series])
        return steps
