"""The model class: a thin Keras front whose one method of its own is `transition`."""

from typing import Any

import keras
import numpy as np
import pandas as pd

from .. import plotting, saving, simulation, tables, transitions
from ..curves import as_curve
from ..curves.base import Refreshed, register
from ..curves.learned import used_covariates
from ..data import TimeAxis, Trajectory
from ..data.datasets import as_data, as_data_or_stream
from ..data.steps import Steps, make_steps
from ..errors import InputError
from ..export import export
from ..fitting.keras import gradient, objective, streaming, training
from ..fitting.report import FitReport
from ..forecast import backtesting, forecasting
from ..parameters import Array
from ..summary import diagnostics, effects, summary
from .declarations import Declarations


class MarkovModel(Declarations, keras.Model):
    """A model of each state given the one before, with parameters that may vary in time.

    A subclass declares its `parameters` and writes `transition`. The constructor takes, for each parameter by
    position or name, a number, a known function of time, `Constant()`, `Linear()` or `Varying()`.
    """

    report = Refreshed[FitReport | None]()
    # What training by an optimizer adds: the optimizer, its last run, and the weights outside users' networks.
    optimizer: Any = None
    run: Any = None
    free_weights: Any = None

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
        self.parameters = declared
        self.parameter_curves = {key: as_curve(named.get(key), key, declared[key]) for key in declared}
        self.axis = TimeAxis()
        self.columns: list[str] = []
        self.covariate_names: list[str] = []
        self.ids: list[str] | None = None
        self.fitted: Trajectory | None = None
        self.report = None
        self.built = True

    # What users call.

    @property
    def data(self) -> Trajectory | None:
        """The data of the last fit."""
        return self.fitted

    fit, compile = training.fit, objective.compile_model

    def __call__(self, inputs: Any, x: Any = None, **kwargs: Any) -> Any:
        """The distribution of each next state of `inputs`, given the one before."""
        return transitions.forward(self, inputs if isinstance(inputs, Steps) else self.steps(as_data(inputs, x)))

    def call(self, steps: Steps) -> Any:
        return transitions.forward(self, steps)

    def evaluate(self, x: Any = None, y: Any = None, return_dict: bool = False, **settings: Any) -> Any:
        """The mean negative log-likelihood per transition, in the data's own units, and any compiled metrics."""
        if self.run is not None and x is not None and x is self.run.validation:
            return super().evaluate(x, return_dict=return_dict, **settings)
        objective.check_settings("evaluate", settings)
        results = streaming.measure(self, as_data_or_stream(x, y))
        return results if return_dict else list(results.values()) if len(results) > 1 else results["loss"]

    def predict(self, x: Any, y: Any = None, **settings: Any) -> Array:
        """The mean of each next state, or its median where there is no mean."""
        objective.check_settings("predict", settings)
        return transitions.over_chunks(
            self, self.steps(as_data(x, y)), lambda distribution, _: transitions.centre(distribution)
        )

    def curves(self, t: Any = None, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """Each parameter with its band, by time. A simultaneous band holds the whole curve with that probability."""
        return tables.curves(self, t, level, simultaneous)

    def draw_curves(self, count: int = 100, t: Any = None, seed: int | None = None) -> pd.DataFrame:
        """Whole curves drawn from the posterior, by time, with columns (parameter, draw)."""
        return tables.draws(self, count, t, seed)

    # Methods that the module doing the job defines, with the model as their first argument.
    save, save_weights = saving.save, saving.save_weights
    get_weights, set_weights = saving.get_weights, saving.set_weights
    save_own_variables, load_own_variables = saving.save_own_variables, saving.load_own_variables
    get_compile_config, compile_from_config = saving.get_compile_config, saving.compile_from_config
    train_step, test_step, compute_loss = gradient.train_step, gradient.test_step, objective.compute_loss
    get_config, from_config = saving.get_config, classmethod(saving.from_config)
    export = export
    simulate = simulation.simulate
    summary, effects = summary.summary, effects.effects
    forecast, backtest, diagnose = forecasting.forecast, backtesting.backtest, diagnostics.diagnose
    plot, plot_diagnostics, plot_forecast = plotting.plot, plotting.plot_diagnostics, plotting.plot_forecast

    # What the other layers call.

    def _bind_data(self, data: Trajectory | None) -> None:
        """Takes the time axis, columns, covariates and series of `data` as the model's own. None clears them."""
        if data is None:
            self.axis, self.columns, self.covariate_names, self.ids, self.fitted = TimeAxis(), [], [], None, None
            return
        self._bind_columns(data.columns)
        self.axis, self.covariate_names, self.ids, self.fitted = data.axis, data.covariate_names, data.ids, data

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
        if data is self.fitted:
            return steps
        used = used_covariates(self.parameter_curves.values())
        if missing := sorted(used - set(data.covariate_names)):
            raise InputError(f"The model uses the covariate {', '.join(missing)}, which these data lack.")
        if used:
            order = [data.covariate_names.index(name) if name in used else 0 for name in self.covariate_names]
            steps = steps._replace(covariates=steps.covariates[:, order])
        if data.ids is not None:
            known = {name: code for code, name in enumerate(self.ids or ())}
            steps = steps._replace(series=np.array([known.get(name, -1) for name in data.ids], np.int32)[steps.series])
        return steps
