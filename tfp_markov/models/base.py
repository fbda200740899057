"""The model class: a thin Keras front whose one method of its own is `transition`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from .. import plotting, saving, simulation, transitions
from ..analysis import backtesting, diagnostics, effects, forecasting, summary
from ..curves import Learned, as_curve, tables
from ..curves.base import register
from ..data import TimeAxis, Trajectory, as_trajectory
from ..data.steps import Steps, make_steps, target_rows
from ..errors import InputError
from ..fitting import training
from ..fitting.report import FitReport
from ..fitting.source import CHUNK, Source
from ..parameters import Array, Constraint, Tensor, Values


class MarkovModel(keras.Model):
    """A model of each state given the one before, with parameters that may vary in time.

    A subclass declares its `parameters` and writes `transition`. The constructor takes, for each parameter by
    position or name, a number, a known function of time, `Constant()`, `Linear()` or `Varying()`.
    """

    parameters: Mapping[str, Constraint] = {}
    # How many earlier states a transition looks at.
    order = 1
    # Whether a transition reads all earlier steps of its series, as a filter does. It then gets them in one batch.
    has_memory = False
    # Whether the states must be one-dimensional.
    univariate: ClassVar[bool] = False

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        register(cls)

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
        self.data: Trajectory | None = None
        self.report: FitReport | None = None
        self.built = True

    # What a subclass may write.

    def transition(self, step: Steps, p: Values) -> Any:
        """The TFP distribution of the state after each step, from `step.t`, `step.dt`, `step.x` and the parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define transition(self, step, p).")

    def declare(self) -> dict[str, Constraint]:
        """The parameters of this instance, where its options add some to those of its class."""
        return dict(type(self).parameters)

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments other than parameters. They are hashable and can be written as JSON."""
        return {}

    def check(self, data: Trajectory) -> None:
        """Refuses data outside the model's domain; see `require`."""

    def guess(self, steps: Steps) -> dict[str, Any]:
        """Rough constant values of parameters from a sample of steps. For the others the estimator searches."""
        return {}

    def review(self, steps: Steps) -> None:
        """Raises a `FitError` if the fit that has just ended is no estimate at all."""

    def band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        """A parameter's estimate, lower and upper limit at times on the model's axis, each (times, components)."""
        return self.parameter_curves[name].band(t, level, simultaneous)

    # What users call.

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        *,
        callbacks: Any = None,
        validation_data: Any = None,
        verbose: Any = "auto",
    ) -> keras.callbacks.History:
        """Learns the parameters from `fit(data)` or `fit(t, x)`, starting afresh."""
        data = as_trajectory(x, y)
        if not any(isinstance(curve, Learned) for curve in self.parameter_curves.values()):
            raise InputError(
                f"This {type(self).__name__} has nothing to learn. Make a parameter Constant() or Varying()."
            )
        before = self._state()
        try:
            self.adopt(data)
            steps = self.steps(data)
            _require_variation(data)
            validate = None if validation_data is None else lambda: self.evaluate(validation_data)
            history = training.train(self, Source(steps, self.has_memory), callbacks or [], validate, verbose)
            self.review(steps)
        except BaseException:
            self._restore(before)
            raise
        return history

    def __call__(self, inputs: Any, x: Any = None, **kwargs: Any) -> Any:
        """The distribution of each next state of `inputs`, given the one before."""
        return self.distribution(inputs if isinstance(inputs, Steps) else self.steps(as_trajectory(inputs, x)))

    def call(self, steps: Steps) -> Any:
        return self.distribution(steps)

    def evaluate(self, x: Any = None, y: Any = None, **kwargs: Any) -> float:
        """The mean negative log-likelihood per transition, in the data's own units."""
        return -float(self.log_probs(self.steps(as_trajectory(x, y))).mean())

    def predict(self, x: Any, y: Any = None, **kwargs: Any) -> Array:
        """The mean of each next state, or its median where there is no mean."""
        return self.over_chunks(
            self.steps(as_trajectory(x, y)), lambda distribution, _: transitions.centre(distribution)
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
    get_config, from_config = saving.get_config, classmethod(saving.from_config)
    simulate = simulation.simulate
    summary, effects = summary.summary, effects.effects
    forecast, backtest, diagnose = forecasting.forecast, backtesting.backtest, diagnostics.diagnose
    plot, plot_diagnostics, plot_forecast = plotting.plot, plotting.plot_diagnostics, plotting.plot_forecast

    # What the other layers call.

    def adopt(self, data: Trajectory | None) -> None:
        """Takes the time axis, columns, covariates and series of `data` as the model's own. None clears them."""
        if data is None:
            self.axis, self.columns, self.covariate_names, self.ids, self.data = TimeAxis(), [], [], None, None
            return
        self.bind(data.columns)
        self.axis, self.covariate_names, self.ids, self.data = data.axis, data.covariate_names, data.ids, data

    def bind(self, columns: list[str]) -> None:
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
        data = self.align(data)
        self.check(data)
        steps = make_steps(data, self.order)
        if data is self.data:
            return steps
        used = {name for curve in self.parameter_curves.values() for name in getattr(curve, "inputs", ())}
        if missing := sorted(used - set(data.covariate_names)):
            raise InputError(f"The model uses the covariate {', '.join(missing)}, which these data lack.")
        if used:
            order = [data.covariate_names.index(name) if name in used else 0 for name in self.covariate_names]
            steps = steps._replace(covariates=steps.covariates[:, order])
        if data.ids is not None:
            known = {name: code for code, name in enumerate(self.ids or ())}
            steps = steps._replace(series=np.array([known.get(name, -1) for name in data.ids], np.int32)[steps.series])
        return steps

    def align(self, data: Any) -> Trajectory:
        """`data` on the model's axis. A model that was never fitted takes it as it comes."""
        data = as_trajectory(data)
        if self.data is None:
            self.bind(data.columns)
            return data
        if data.dimension != len(self.columns):
            raise InputError(
                f"The model has {len(self.columns)} column(s) of values, but the data have {data.dimension}."
            )
        if data.columns != self.columns and sorted(data.columns) == sorted(self.columns):
            raise InputError(
                f"The data's columns are {data.columns}. Put them in the model's order, {list(self.columns)}."
            )
        return data.on(self.axis)

    def distribution(self, steps: Steps, shifts: Mapping[str, Tensor] | None = None, pieces: int | None = None) -> Any:
        """`transition` with the model's own curves. `shifts` move learned ones on their unconstrained scale."""
        source = transitions.from_curves(self.parameter_curves, steps, shifts)
        count = pieces or (lambda: transitions.count_pieces(self.parameter_curves.values(), steps))
        return transitions.transition(self, steps, source, count)

    def over_chunks(self, steps: Steps, function: Any) -> Array:
        """`function(distribution, steps)` for all steps, in chunks that keep the memory small."""
        pieces = transitions.count_pieces(self.parameter_curves.values(), steps) if self.order else 1
        chunks = steps.chunks(steps.size if self.has_memory else max(8 * CHUNK // pieces // len(self.columns) ** 2, 16))
        return np.concatenate([function(self.distribution(chunk, pieces=pieces), chunk) for chunk in chunks])

    def log_probs(self, steps: Steps) -> Array:
        return self.over_chunks(
            steps, lambda distribution, chunk: transitions.log_prob(distribution, tf.constant(chunk.y))
        )

    def require(self, data: Trajectory, valid: Array, need: str, remedy: str) -> None:
        """Names the first value of `data` that is neither `valid` nor missing."""
        if valid.all() or not (bad := ~valid & ~np.isnan(data.x)).any():
            return
        row, column = divmod(int(bad.argmax()), data.dimension)
        raise InputError(
            f"{type(self).__name__} needs {need}, but {data.columns[column]} is {data.x.flat[bad.argmax()]:g} "
            f"{data.where(row)}.\n{remedy}"
        )

    def explain_impossible(self, step: Steps) -> str:
        """Why the one step in `step` has no finite likelihood."""
        place = f"at time {self.axis.label(step.time(1.0)[0])}"
        if self.data is not None:
            rows = np.arange(len(self.data))[target_rows(self.data, self.order)]
            same = make_steps(self.data, self.order).t == step.t[0]
            if step.series is not None:
                same &= self.data.series[rows] == step.series[0]
            place = self.data.where(int(rows[same.argmax()]))
        return (
            f"{type(self).__name__} gives the value {step.y[0]} {place} no finite likelihood.\n"
            "Check that the value lies in the model's range, and that the noise there is not zero."
        )

    def _state(self) -> tuple[Any, ...]:
        estimates = [getattr(curve, "estimates", None) for curve in self.parameter_curves.values()]
        return self.data, self.report, estimates

    def _restore(self, state: tuple[Any, ...]) -> None:
        self.data, self.report, estimates = state
        if self.data is not None:
            self.adopt(self.data)
        for curve, saved in zip(self.parameter_curves.values(), estimates):
            if saved is not None:
                curve.estimates = saved


def _require_variation(data: Trajectory) -> None:
    values = data.x.reshape(len(data), -1)
    for name, column in zip(data.columns, values.T):
        if not np.nanmin(column, initial=np.inf) < np.nanmax(column, initial=-np.inf):
            raise InputError(
                f"{name} has no variation: all {len(data)} values are equal, so there is no noise to estimate. "
                "Check that this is the right column."
            )
