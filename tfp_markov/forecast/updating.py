"""Takes newer rows into a model, with no refit."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from .. import transitions
from ..data import Trajectory
from ..data.ticks import NOT_POSITIVE
from ..data.withheld import Withheld, withhold
from ..errors import InputError, warn
from ..interface import Model
from ..parameters import Array
from . import backtesting, digests, resting, revisions, tracking
from .holds import may_be_ticks
from .observations import among, fitted_end, joined, rows_by_name
from .past import LATEST, latest_rows, recall, warn_of_gap
from .revisions import Revision, listed

# A file keeps so many rows of each series beside the state, which a later update may correct; and at most so many.
OPEN_ROWS, _LAG = 64, 256
# A value is wild if the forecast gave less chance than this to one so far out. Among many values it must be rarer.
_WILD, _WILD_AMONG_ALL = 1e-4, 0.01
# Forecasts take time, so they judge only moves of so many times the median one: 3.4 sd of Normal noise.
_LARGE = 5.0
# The fewest moves whose median is a guide.
_FEW_MOVES = 16


def update(model: Model, rows: Any) -> int:
    """Takes in the rows that are new to the model, and returns their number.

    Forecasts then start from the last of them, and `save` keeps that state. The curves and constants stay as fitted.
    Rows that the model has seen are passed over, so the same call may be repeated. Those of earlier updates may be
    completed, filled in or corrected: they then count too, and a warning lists them. A new fit forgets all updates.
    """
    return len(take_in(model, rows).taken)


def take_in(model: Model, given: Any) -> Revision:
    """`update`, with all that it found."""
    if model.fitted is None:
        raise InputError(f"This {type(model).__name__} has not been fitted, so there is nothing to update. Call fit.")
    rows, known = transitions.align(model, _as_rows(model, given)), latest_rows(model)
    known = known or _last_rows(model, model.fitted)
    if (rows.ids is None) != (known.ids is None):
        need = "one series, but these rows have ids" if known.ids is None else "several series, so give each row its id"
        raise InputError(f"The model was fitted to {need}.")
    if rows.columns != known.columns and set(rows.columns) & set(known.columns):
        raise InputError(f"The model's columns are {known.columns}, but those of the rows are {rows.columns}.")
    if rows.index.dtype.kind != known.index.dtype.kind and model.axis.dated:
        raise InputError("The model's times are dates, but those of the rows are not. Give dates.")
    rows = rows[np.append(True, ~_repeats(rows))] if model.order else rows
    if ticks := set(model._derived.get(NOT_POSITIVE, ())):  # the fit has left these out
        rows = rows[np.array([cell not in ticks for cell in zip(rows.t, rows.x)])]
    model.check(rows)
    revision = revisions.revise(model, known, rows)
    whole, taken = revision.whole, revision.taken
    if not len(taken):
        if revision.unchecked.any():
            warn(
                "Nothing was taken in. The saved model no longer holds the row "
                f"{rows.where(int(revision.unchecked.argmax()))}, so it can neither check nor change it. "
                "If the history was revised, fit again."
            )
        return revision
    if len(whole) > model.order * len(whole.series_rows()):
        model.steps(whole)  # for its checks
    if revision.new.any():
        warn_of_gap(model, whole, rows[revision.new])
    # The filters run when a forecast or a file needs them, on all these rows, so that updates leave no seams.
    model._derived[LATEST] = model._derived.get(LATEST, {}) | {"rows": whole.to_arrays()}
    if revision.changes:
        warn(f"Earlier rows were revised, and forecasts now follow them: {listed(revision.changes)}.")
    with suppress(InputError):  # a model that cannot forecast finds nothing wild
        _warn_of_wild_moves(model, whole, taken)
    return revision


def _as_rows(model: Model, given: Any) -> Any:
    """One row of a DataFrame is a Series whose labels are columns, and whose name is its time."""
    if not isinstance(given, pd.Series) or isinstance(given.index, pd.DatetimeIndex):
        return given
    row = given.to_frame().T.infer_objects().rename(columns=str)
    is_named = given.index.inferred_type == "string" and set(model.columns) <= set(row.columns)
    if not is_named and not isinstance(given.name, pd.Timestamp):
        return given
    covariates = [name for name in row.columns if name in model.covariate_names]
    if len(row.columns) > len(model.columns) + len(covariates) and row.index.dtype.kind == "i":
        return row  # its time is one of its cells
    return Trajectory(row.index, row.drop(columns=covariates), covariates=row[covariates] if covariates else None)


def _warn_of_wild_moves(model: Model, whole: Trajectory, taken: Trajectory) -> None:
    """Names the values that the forecast all but ruled out, in the rows that were `taken` and in those after each."""
    assert model.fitted is not None
    is_changed = among(whole, taken)
    suspects = _is_large(model, whole) & (is_changed | np.append(False, is_changed[:-1]))
    if not suspects.any() or resting.rests(model):
        return
    if "filter" not in model._derived and not tracking.is_quick(model, len(model.fitted)):
        return
    if (past := recall(model)).is_cut:
        return
    rows, pits = backtesting.pits(past, among(past.data, whole[suspects]))
    chances, values = np.nan_to_num(np.minimum(pits, 1 - pits), nan=1.0), pd.DataFrame(past.data.x)
    is_wild = chances.min(axis=1) < min(_WILD, _WILD_AMONG_ALL / taken.x.size)
    cases = []
    for row, column in zip(rows[is_wild], chances[is_wild].argmin(axis=1)):
        # The user's own rows know their line in a file.
        own = np.flatnonzero(among(taken, past.data[row : row + 1]))
        place = taken.where(own[0]) if len(own) else f"at {model.axis.label(past.data.t[row])}"
        before = values[column][: row if model.order else 0].dropna()
        after = f", after {before.iloc[-1]:.10g}" if len(before) else ""
        cases.append(f"{whole.columns[column]} is {values[column][row]:.10g} {place}{after}")
    if cases:
        warn(
            f"The forecast gave less than 1 chance in {1 / _WILD:,.0f} to this: {listed(cases)}. It was taken in. "
            "If it is an error, update again with the row corrected. After a split, adjust the history and fit again."
        )


def _is_large(model: Model, whole: Trajectory) -> Array:
    """Which rows may have moved far for their series: all but those that its last moves show to be usual."""
    is_large, fitted = np.zeros(len(whole), bool), _fitted_moves(model)
    for name, rows in rows_by_name(whole).items():
        moves = _moves(whole.x[rows])
        usual = _usual(moves)
        is_large[rows] = ~(moves <= _LARGE * np.where(np.isnan(usual), fitted.get(name, np.nan), usual)).all(axis=1)
    return is_large


def _moves(values: Array) -> Array:
    return np.abs(np.diff(values.reshape(len(values), -1), axis=0, prepend=np.nan))


def _usual(moves: Array) -> Array:
    """The median of each column's last moves, or NaN if they are too few."""
    recent = moves[~np.isnan(moves).any(axis=1)][-OPEN_ROWS:]
    return np.median(recent, axis=0) if len(recent) >= _FEW_MOVES else np.full(moves.shape[1], np.nan)


def _fitted_moves(model: Model) -> dict[str, Array]:
    """The `_usual` move at the end of each fitted series. The model keeps them."""
    fitted, known = model.fitted, model._derived
    assert fitted is not None
    series = rows_by_name(fitted)
    if "moves" not in known and not isinstance(fitted, Withheld):
        known["moves"] = np.array([_usual(_moves(fitted.x[rows][-OPEN_ROWS:])) for rows in series.values()])
    return dict(zip(series, known.get("moves", ())))


def prepare(model: Model) -> None:
    """Works out all that an update needs from the fitted data."""
    revisions.fitted_digest(model)
    _fitted_moves(model)


def condensed(model: Model) -> dict[str, Any]:
    """What a file keeps of the updates: the filters' state some rows back, the rows since, and a digest of the rest."""
    rows, past = latest_rows(model), recall(model)
    assert rows is not None
    # Several filters refine each other's results over the steps of one run, and held values share their time.
    # The seam between two runs then lies so far back that it does not show.
    lag = _LAG if len(past.tracker.tracks) + bool(past.tracker.volatility) > 1 else OPEN_ROWS
    time = max(fitted_end(model), revisions.settled(model))
    for own in rows.series_rows():
        values = rows.x[own].reshape(own.stop - own.start, -1)
        moves = np.flatnonzero(np.append(True, (values[1:] != values[:-1]).all(axis=1)))
        if (seam := len(values) - 1 - lag) >= 0:
            seam = max(moves[moves <= seam][-1], len(values) - 1 - _LAG)
            # The state must not take in a bad tick before the value that undoes it, nor between the two.
            seam -= int(np.cumprod(may_be_ticks(model, values[: seam + 1])[::-1][:2]).sum())
            time = max(time, float(rows.t[own][max(seam, 0)]))
    before = _last_rows(model, rows[rows.t <= time])
    hidden = {}
    for name, series in past.series().items() if model._hidden_state() else ():
        if len(seen := series[series.t <= time]) > 1 or name in past.hidden:
            state: Any = past.hidden_state(name, seen)
            hidden[name] = float(seen.t[-1]), state[0][0], state[1][0]
    earlier = revisions.whole_digest(model)
    return {
        "settled": time,
        revisions.DIGEST: earlier and tuple(digests.digest(rows[rows.t <= time], earlier)),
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
