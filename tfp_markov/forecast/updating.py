"""Takes newer rows into a model, with no refit."""

from typing import Any

import numpy as np

from .. import transitions
from ..data import Trajectory
from ..data.withheld import withhold
from ..errors import InputError
from ..interface import Model
from .holds import may_be_ticks
from .observations import bounds, joined, names
from .past import LATEST, latest_rows, recall, warn_of_gap

# Values that differ by less than this share are the same, written with other digits.
SAME = 1e-6
# The most rows of a series that a file keeps beside the state.
_LAG = 256


def update(model: Model, rows: Any) -> int:
    """Takes in the rows that are newer than the model's own, and returns their number.

    Forecasts then start from the last of them, and `save` keeps that state. The curves and constants stay as fitted.
    Rows that the model has seen are passed over, so the same call may be repeated. A new fit forgets all updates.
    """
    if model.fitted is None:
        raise InputError(f"This {type(model).__name__} has not been fitted, so there is nothing to update. Call fit.")
    rows, known = transitions.align(model, rows), latest_rows(model) or _last_rows(model, model.fitted)
    if (rows.ids is None) != (known.ids is None):
        need = "one series, but these rows have ids" if known.ids is None else "several series, so give each row its id"
        raise InputError(f"The model was fitted to {need}.")
    if rows.columns != known.columns and set(rows.columns) & set(known.columns):
        raise InputError(f"The model's columns are {known.columns}, but those of the rows are {rows.columns}.")
    if rows.index.dtype.kind != known.index.dtype.kind and model.axis.dated:
        raise InputError("The model's times are dates, but those of the rows are not. Give dates.")
    model.check(rows)
    is_new = ~(rows.t <= bounds(known, rows, last=True))
    if model.order:
        _require_unchanged(known, rows[~is_new])
        is_new[1:] &= ~_repeats(rows)
    if is_new.any():
        whole = joined(known, new := rows[is_new])
        if len(whole) > model.order * len(whole.series_rows()):
            model.steps(whole)  # for its checks
        warn_of_gap(model, whole, new)
        # The filters run when a forecast or a file needs them, on all these rows, so that updates leave no seams.
        model._derived[LATEST] = model._derived.get(LATEST, {}) | {"rows": whole.to_arrays()}
    return int(is_new.sum())


def condensed(model: Model) -> dict[str, Any]:
    """What a file keeps of the updates: the filters' state, and only the rows that go on from it."""
    rows, past = latest_rows(model), recall(model)
    assert rows is not None
    # Several filters refine each other's results over the steps of one run, and held values share their time.
    # The seam between two runs then lies so far back that it does not show.
    lag = _LAG * (len(past.tracker.tracks) + bool(past.tracker.volatility) > 1)
    early = np.zeros(len(rows), bool)
    for own in rows.series_rows():
        values = rows.x[own].reshape(own.stop - own.start, -1)
        moves = np.flatnonzero(np.append(True, (values[1:] != values[:-1]).all(axis=1)))
        kept = min(max(lag, len(values) - 1 - moves[-1]), _LAG)
        # The state must not take in a bad tick before the value that undoes it, nor between the two.
        kept += int(np.cumprod(may_be_ticks(model, values[: len(values) - kept])[::-1][:2]).sum())
        early[own][: max(len(values) - kept, model.order, 1)] = True
    time = rows.t[early].max()
    before = _last_rows(model, rows[rows.t <= time])
    hidden = {}
    for name, series in past.series().items() if model._hidden_state() else ():
        if len(seen := series[series.t <= time]) > 1 or name in past.hidden:
            state: Any = past.hidden_state(name, seen)
            hidden[name] = float(seen.t[-1]), state[0][0], state[1][0]
    return {
        "rows": joined(before, rows[rows.t > time]).to_arrays(),
        "state": past.tracker.state(time),
        "hidden": hidden,
    }


def _last_rows(model: Model, data: Trajectory) -> Trajectory:
    """The rows of each series that its next step starts from."""
    kept = np.zeros(len(data), bool)
    kept[withhold(data, max(model.order, 1)).kept] = True
    return joined(data[kept], data[:0])


def _repeats(rows: Trajectory) -> Any:
    """Whether each row but the first is a copy of the one before it."""
    table = np.column_stack([rows.t, rows.x, rows.covariates, rows.t if rows.series is None else rows.series])
    return np.isclose(table[1:], table[:-1], 0, 0, equal_nan=True).all(axis=1)


def _require_unchanged(known: Trajectory, old: Trajectory) -> None:
    """Refuses a revised history, such as prices adjusted for a split, which would make the next row a false move."""
    places = {key: row for row, key in enumerate(zip(names(known), known.t))}
    rows = np.flatnonzero(np.isin(old.t, known.t)).tolist()
    for row, key in zip(rows, zip(names(old, rows), old.t[rows])):
        if (place := places.get(key)) is None:
            continue
        for column, before, now in zip(old.columns, np.atleast_1d(known.x[place]), np.atleast_1d(old.x[row])):
            if abs(now - before) > SAME * abs(before):
                raise InputError(
                    f"{column} is {now:.10g} {old.where(row)}, but the model has taken it as {before:.10g}. "
                    "If the history was revised, fit again. To keep the earlier value, give only the later rows."
                )
