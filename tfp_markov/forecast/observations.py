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


def names(data: Trajectory, rows: Any = slice(None)) -> Array:
    """The id of the series of each of the `rows`."""
    return np.full(len(data.t[rows]), "") if data.series is None else np.array(data.ids)[data.series[rows]]


def rows_by_name(data: Trajectory) -> dict[str, slice]:
    """The rows of each series, by its id."""
    parts = [rows for rows in data.series_rows() if rows.stop > rows.start]
    return dict(zip(names(data, [rows.start for rows in parts]).tolist(), parts))


def among(data: Trajectory, part: Trajectory) -> Array:
    """Which rows of `data` have the series and time of one in `part`."""
    found, theirs = np.zeros(len(data), bool), rows_by_name(part)
    for name, rows in rows_by_name(data).items():
        found[rows] = np.isin(data.t[rows], part.t[theirs.get(name, slice(0))])
    return found


def labels(data: Trajectory, rows: Any) -> pd.Index:
    """The user's times of some rows, after the id where there are several series."""
    if data.series is None:
        return data.index[rows]
    return pd.MultiIndex.from_arrays([names(data, rows), data.index[rows]], names=["id", data.time_name])


def fitted_end(model: Model) -> float:
    return -np.inf if model.fitted is None else float(model.fitted.t.max())


def joined(first: Trajectory, second: Trajectory) -> Trajectory:
    """The rows of both that hold a value, on the axis of the `second` and with the covariates that they share."""
    parts, shared = (first, second), [name for name in first.covariate_names if name in second.covariate_names]
    covariates = {
        name: np.concatenate([p.covariates[:, p.covariate_names.index(name)] for p in parts]) for name in shared
    }
    return (
        Trajectory(
            first.index.append(second.index).rename(second.time_name),
            pd.DataFrame(np.concatenate([part.x for part in parts]), columns=second.columns),
            None if second.ids is None else np.concatenate([names(part) for part in parts]),
            covariates or None,
            second.unit,
            "calendar",  # which spares a search for closures
        )
        .on(second.axis)
        .with_blanks_of(*parts)
    )


def bounds(data: Trajectory, other: Trajectory, last: bool) -> Array:
    """For each row of `other`, the first or `last` time of its series in `data`; NaN if it is not there."""
    rows = [own.stop - 1 if last else own.start for own in data.series_rows()]
    times = dict(zip(names(data, rows), data.t[rows]))
    found = np.array([times.get(name, np.nan) for name in other.ids or [""]])
    return found.repeat(len(other)) if other.series is None else found[other.series]


def after(older: Trajectory, data: Trajectory) -> Trajectory:
    """`data`, with each of its series preceded by the rows of `older` that come before its own."""
    if (older.ids is None) != (data.ids is None) or older.index.dtype.kind != data.index.dtype.kind and data.axis.dated:
        return data
    before = older.t < bounds(data, older, last=False)
    return joined(older[before], data) if before.any() else data


def origins_of(data: Trajectory) -> Array:
    """The last values (rows, columns) that were known before each row, in its series."""
    values = pd.DataFrame(data.x)
    if data.series is None:
        return values.ffill().shift().to_numpy()
    return values.groupby(data.series).ffill().groupby(data.series).shift().to_numpy()
