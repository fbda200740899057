"""Regression on time or on features, with a mean, scales and correlations that may all vary."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import stats

from .. import tables
from ..curves.given import given_dimension
from ..curves.links import coefficients
from ..data import Trajectory
from ..data.datasets import as_data
from ..data.steps import Steps
from ..data.stream import Stream
from ..distributions.noise import quantile
from ..errors import InputError
from ..fitting.keras.laplace import refresh
from ..interface import Prediction, on_features
from ..parameters import Array, Constraint, Correlation, Positive, Real, Values
from .declarations import still_holds
from .noisy import MaybeLogarithmic

_ONE_SD = 0.6826894921370859


class Regression(MaybeLogarithmic, built_in=True):
    """Independent observations around `mean`, with standard deviation `scale` and `correlation` between columns."""

    parameters = {
        "mean": Real(shape="vector", role="level"),
        "scale": Positive(shape="vector", role="scale"),
        "correlation": Correlation(),
    }
    order = 0

    def __init__(self, *curves: Any, **named: Any) -> None:
        super().__init__(*curves, **named)
        self._bind_to_given(None)

    def declare(self) -> dict[str, Constraint]:
        relative = {"scale": Positive(shape="vector", role="scale", relative=True)} if self.logarithmic else {}
        return super().declare() | relative

    def transition(self, step: Steps, p: Values) -> Any:
        if len(self.columns) == 1:
            return self.noisy(p.mean, p.scale, p)
        return self.noisy(p.mean, p.scale[..., None] * Correlation.factor(p.correlation), p)

    def guess(self, steps: Steps) -> dict[str, Any]:
        y = self._modelled(steps.y)
        return {"mean": np.nanmean(y, axis=0), "scale": np.nanstd(y, axis=0), "correlation": Correlation.rough(y)}

    def predict_interval(self, t: Any = None, level: float = 0.95) -> pd.DataFrame:
        """`mean`, and the `lower` and `upper` limit for a new observation, at times or features `t`, or the fitted.

        The limits allow for the noise, and for the uncertainty of the mean and of the scale.
        With several columns of values, `table["mean"]` has one column for each. For logarithms it is the median.
        """
        tables.check_level(level)
        if names := list(coefficients(self.parameters)):
            raise InputError(
                f"predict_interval takes times alone, but {names[0]} needs its covariate. Use forecast with "
                "covariates=, or model(data).quantile for the noise alone."
            )
        refresh(self)
        if t is not None and not on_features(self):
            self._steps_at(t)
        model, index, times = tables.located(self, t)
        mean, low, high = model._band("mean", times, _ONE_SD)
        scale, smallest, largest = model._band("scale", times, _ONE_SD)
        shape = [model._band(name, times, _ONE_SD)[0] for name in self._noise_parameters()]
        df = shape[0] if shape else np.inf
        # A scale whose logarithm is uncertain by s is like one estimated with 1 / (2 s²) degrees of freedom.
        with np.errstate(divide="ignore", invalid="ignore"):
            freedom = 1 / (1 / df + np.nan_to_num(np.log(largest / smallest)) ** 2 / 2)
        sd = np.sqrt(scale**2 * (1 - 2 / df) + (high - low) ** 2 / 4)
        parts = {"mean": mean}
        for name, share in (("lower", (1 - level) / 2), ("upper", (1 + level) / 2)):
            lean = quantile(share, *shape) - quantile(share, *shape[:1])
            parts[name] = mean + stats.t.ppf(share, freedom) * sd + lean * scale
        parts = {name: np.exp(part) for name, part in parts.items()} if self.logarithmic else parts
        table = pd.concat({name: pd.DataFrame(part, index, self.columns) for name, part in parts.items()}, axis=1)
        return table if len(self.columns) > 1 else table.droplevel(1, axis=1)

    def _separates(self) -> bool:
        return still_holds(type(self), {"_separates"}, {"transition", "noisy"})

    def _pair_model(self) -> Any:
        return standard_pair()

    def _prediction(self) -> Prediction:
        return Prediction("mean", "scale", self._noise_parameters(), self.logarithmic)

    def _steps_of(self, given: Any, values: Any) -> Steps:
        """One for each of some times, or for each row of data, in the order given."""
        if on_features(self):
            return super()._steps_of(given, values)
        times = given.iloc[:, 0] if isinstance(given, pd.DataFrame) and given.shape[1] == 1 else given
        if values is None and self._are_times(times):
            return self._steps_at(times)
        data = as_data(given, values)
        steps = self.steps(data)
        return steps if data is given else steps.take(np.argsort(data._rows))

    def _are_times(self, given: Any) -> bool:
        """Whether `given` holds times alone. A Series does unless it has the name, or an index, of data."""
        if not isinstance(given, pd.Series):
            pair = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
            return not (pair or isinstance(given, Trajectory | pd.DataFrame | tf.data.Dataset | Stream))
        if given.dtype.kind not in "iuf" or self.fitted is not None and given.name == self.fitted.time_name:
            return True
        timed_by_row = self.fitted is not None and isinstance(self.fitted.index, pd.RangeIndex)
        numbered = given.index.dtype.kind == "i" and given.index.name is None
        return numbered and not timed_by_row and given.name not in self.columns

    def _steps_at(self, t: Any) -> Steps:
        if self.fitted is None:
            self._bind_to_given(tables.time_axis(self, t).numbers(t)[:1])
        times = tables.times(self, t)[1]
        return Steps(times, np.zeros(len(times)))

    def _bind_to_given(self, t: Array | None) -> None:
        """Takes the number of columns from fixed vectors, and from known functions at times `t`."""
        if (size := given_dimension(self.parameter_curves.values(), t)) > max(len(self.columns), 1):
            self._bind_columns([str(column) for column in range(size)])


def standard_pair() -> Regression:
    """Two standard Normal columns, whose correlation varies."""
    return Regression([0.0, 0.0], 1.0)
