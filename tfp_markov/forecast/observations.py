"""The data that a forecast, a backtest or a check works on, and the labels of its rows."""

from typing import Any

import numpy as np
import pandas as pd

from .. import transitions
from ..data import Trajectory
from ..data.withheld import Withheld
from ..errors import InputError
from ..interface import Model
from ..parameters import Array


def lacks_data(model: Model, purpose: str) -> InputError:
    return InputError(
        f"{purpose} needs the data, and this {type(model).__name__} was saved without them. Pass them as data=, "
        "here or to tm.load, or save with include_data=True."
    )


def given_or_fitted(model: Model, data: Any, purpose: str | None = None) -> Trajectory:
    """`data`, or else the fitted data, all of whose values a `purpose` needs."""
    if data is not None:
        return transitions.align(model, data)
    if model.fitted is None:
        raise InputError(f"This {type(model).__name__} holds no data. Call fit first, or pass the data.")
    if purpose and isinstance(model.fitted, Withheld):
        raise lacks_data(model, purpose)
    return model.fitted


def names(data: Trajectory) -> Array:
    """The id of each row's series."""
    return np.full(len(data), "") if data.series is None else np.array(data.ids)[data.series]


def labels(data: Trajectory, rows: Any) -> pd.Index:
    """The user's times of some rows, after the id where there are several series."""
    if data.series is None:
        return data.index[rows]
    return pd.MultiIndex.from_arrays([names(data)[rows], data.index[rows]], names=["id", data.time_name])


def fitted_end(model: Model) -> float:
    return -np.inf if model.fitted is None else float(model.fitted.t.max())


def with_history(model: Model, data: Trajectory) -> Trajectory:
    """`data`, with each of its series preceded by the fitted observations that are older than its own."""
    fitted = model.fitted
    if data is fitted or isinstance(data, Withheld):
        return data
    model.check(data)
    if fitted is None or (fitted.ids is None) != (data.ids is None):
        return data
    starts = pd.Series(data.t).groupby(names(data)).min()
    older = fitted.t < starts.reindex(names(fitted)).to_numpy()
    if not older.any() or fitted.index.dtype.kind != data.index.dtype.kind and model.axis.dated:
        return data
    parts = fitted[older], data
    shared = [name for name in fitted.covariate_names if name in data.covariate_names]
    covariates = {
        name: np.concatenate([p.covariates[:, p.covariate_names.index(name)] for p in parts]) for name in shared
    }
    return Trajectory(
        parts[0].index.append(data.index).rename(data.time_name),
        pd.DataFrame(np.concatenate([part.x for part in parts]), columns=data.columns),
        None if data.ids is None else np.concatenate([names(part) for part in parts]),
        covariates or None,
        data.unit,
        data.clock,
    ).on(data.axis)
