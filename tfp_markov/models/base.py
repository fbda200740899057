"""The model class: a thin Keras front whose one method of its own is `transition`."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from .. import plotting, saving, simulation, transitions
from ..analysis import backtesting, diagnostics, effects, forecasting, summary
from ..curves import as_curve, tables
from ..curves.base import Refreshed, register
from ..curves.learned import used_covariates
from ..data import TimeAxis, Trajectory
from ..data.datasets import as_data, as_data_or_stream
from ..data.steps import Steps, make_steps, target_rows
from ..errors import InputError
from ..export import export
from ..fitting import gradient, objective, streaming, training
from ..fitting.report import FitReport
from ..fitting.source import CHUNK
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

    report = Refreshed[FitReport | None]()
    # What training by an optimizer adds: the optimizer, its last run, and the weights outside users' networks.
    optimizer: Any = None
    run: Any = None
    free_weights: Any = None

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
        self.report = None
        self.built = True

    # What a subclass may write.

    def transition(self, step: Steps, p: Values) -> Any:
        """The TFP distribution of the state after each step, from `step.t`, `step.dt`, `step.x` and the parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define transition(self, step, p).")

    def declare(self) -> dict[str, Constraint]:
        """The parameters of this instance, where its options add some to those of its class."""
        declared = type(self).parameters
        if not isinstance(declared, Mapping):
            raise InputError(f"{type(self).__name__}.parameters must be a dict such as {{'sigma': Positive()}}.")
        return dict(declared)

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments other than parameters. They are hashable and can be written as JSON."""
        return {}

    def check(self, data: Trajectory) -> None:
        """Refuses data outside the model's domain; see `require`."""

    def guess(self, steps: Steps) -> dict[str, Any]:
        """Rough constant values of parameters from a sample of steps. For the others the estimator searches."""
        return {}

    def guess_beside_curves(self, steps: Steps) -> dict[str, Any]:
        """Guesses for parameters that a first fit, with every curve constant, would get badly wrong.

        It is given all the steps that are in memory, since a sample may miss rare events.
        """
        return {}

    def review(self, steps: Steps) -> None:
        """Raises a `FitError` if the fit that has just ended is no estimate at all."""

    def band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        """A parameter's estimate, lower and upper limit at times on the model's axis, each (times, components)."""
        return self.parameter_curves[name].band(t, level, simultaneous)

    # What users call.

    fit, compile = training.fit, objective.compile_model

    def __call__(self, inputs: Any, x: Any = None, **kwargs: Any) -> Any:
        """The distribution of each next state of `inputs`, given the one before."""
        return self.distribution(inputs if isinstance(inputs, Steps) else self.steps(as_data(inputs, x)))

    def call(self, steps: Steps) -> Any:
        return self.distribution(steps)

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
        return self.over_chunks(self.steps(as_data(x, y)), lambda distribution, _: transitions.centre(distribution))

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

    def align(self, data: Any) -> Trajectory:
        """`data` on the model's axis. A model that was never fitted takes it as it comes."""
        data = as_data(data)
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
        return transitions.transition(self, steps, source, pieces or partial(self.count_pieces, steps))

    def count_pieces(self, steps: Steps, total: int | None = None, coarse: bool = False) -> int:
        """Into how many pieces to cut each of these steps; see `transitions.count_pieces`."""
        return transitions.count_pieces(self.parameter_curves.values(), steps, total, coarse) if self.order else 1

    def over_chunks(self, steps: Steps, function: Any, coarse: bool = False) -> Array:
        """`function(distribution, steps)` for all steps, in chunks that keep the memory small."""
        pieces = self.count_pieces(steps, coarse=coarse)
        whole = transitions.remembers(self, steps)
        chunks = steps.chunks(steps.size if whole else max(8 * CHUNK // pieces // len(self.columns) ** 2, 16))
        return np.concatenate([function(self.distribution(chunk, pieces=pieces), chunk) for chunk in chunks])

    def log_probs(self, steps: Steps, coarse: bool = False) -> Array:
        return self.over_chunks(steps, lambda law, chunk: transitions.log_prob(law, tf.constant(chunk.y)), coarse)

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
        if self.data is not None and not self.data.skipped:
            rows = np.arange(len(self.data))[target_rows(self.data, self.order)]
            same = make_steps(self.data, self.order).t == step.t[0]
            if self.data.series is not None and step.series is not None:
                same &= self.data.series[rows] == step.series[0]
            same &= (self.data.x[rows] == step.y[0]).reshape(len(rows), -1).any(axis=1)
            place = self.data.where(int(rows[same.argmax()])) if same.any() else place
        return (
            f"{type(self).__name__} gives the value {step.y[0]} {place} no finite likelihood.\n"
            "Check that the value lies in the model's range, and that the noise there is not zero."
        )
