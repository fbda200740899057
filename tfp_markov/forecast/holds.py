"""What the next move makes up for while a value is still held, as the price of a halted share is."""

from typing import Any

import numpy as np

from ..data import Trajectory, held
from ..data.steps import Steps
from ..data.ticks import Gauge, gauges_of
from ..data.withheld import Withheld
from ..fitting.likelihood.source import is_continuous, moves_of
from ..fitting.likelihood.traits import inspect, reads_length
from ..interface import Model
from ..parameters import Array
from .observations import fitted_end, names

# A step this much shorter than the hold lies in a closure, where nothing can move.
_SHUT = 1e-6
# Holds in a larger share of the steps change the quantiles of the next quoted value.
_OFTEN = 0.1


def fitted_holds(model: Model) -> dict[str, Any]:
    """The `shares` of `Moves.catch_up`, the `usual` hold, each series' `last` time with the holds running then, and
    the `habits` and the `gauges` of ticks, both (columns, fields)."""
    data, known = model.fitted, model._derived
    if "holds" not in known and data is not None and not isinstance(data, Withheld):
        steps = model.steps(data)
        found, last, usual = moves_of(model, steps, jitter=False), {}, 0.0
        shares = found.catch_up * is_continuous(inspect(model, steps), steps)
        if model.order:
            series = [data[rows] for rows in data.series_rows()] if held.has_repeats(steps) else []
            last = {str(names(one[:1])[0]): (float(one.t[-1]), _held_for(model, one)) for one in series}
            usual = float(np.median(steps.dt)) * (report.held / report.steps if (report := model.report) else 0.0)
        habits = np.array(found.habits or [held.Habit()] * data.dimension)
        known["holds"] = {"shares": shares, "usual": usual, "last": last, "habits": habits}
        known["holds"]["gauges"] = np.array(gauges_of(steps))
    return known.get("holds", {"shares": 0.0, "usual": 0.0, "last": {}})


def moves(model: Model, steps: Steps, jitter: bool = True, later_ticks: bool = False) -> held.Moves:
    """The `steps` as the fit would count them, but each after its end from the past alone.

    So `later_ticks` are set aside only on request: it takes the next value to tell one.
    """
    holds = fitted_holds(model)
    habits = [held.Habit(*row) for row in holds.get("habits", ())]
    gauges = [Gauge(*row) for row in holds.get("gauges", ()) if later_ticks]
    return moves_of(model, steps, fitted_end(model), jitter, habits, gauges)


def caveat(model: Model) -> str | None:
    """What a reader of a forecast must know if the values are often held, other than in closed hours."""
    report = model.report
    if not report or not model.order or model.axis.hours or report.held <= _OFTEN * (report.held + report.steps):
        return None
    return (
        f"{report.held / (report.held + report.steps):.0%} of the fitted steps repeat the value before. This forecast "
        "and its risk are those of the underlying value, as if it were quoted anew at every step."
    )


def may_be_ticks(model: Model, values: Array) -> Array:
    """Which of the `values` (rows, columns) of one series are so far from the one before that they may be bad ticks."""
    limits = [gauge.plain**2 * gauge.variance for gauge in map(Gauge._make, fitted_holds(model).get("gauges", ()))]
    return (np.diff(values, axis=0, prepend=np.nan) ** 2 > (limits or np.inf)).any(axis=1)


def is_shut(model: Model, steps: Steps) -> Array:
    """Which steps only repeat a value while the clock stands still, as on a weekend that was filled in."""
    shut = np.zeros(steps.size, bool) if steps.span is None else steps.dt < _SHUT * steps.span
    if shut.any():
        shut[moves(model, steps, jitter=False).rows] = False
    return shut


def overdue(model: Model, name: str, rows: Trajectory) -> Array:
    """The time (columns,) that the move after the `rows` of one series makes up for."""
    lengths = _held_for(model, rows)
    if not model.order or not lengths.any() and not isinstance(model.fitted, Withheld):
        return 0 * lengths
    holds, values = fitted_holds(model), rows.x.reshape(len(rows), -1)
    time, earlier = holds["last"].get(name, (np.nan, 0.0))
    # A saved model has only the last row of a hold.
    if len(since := np.flatnonzero(rows.t == time)):
        later = model.axis.lengths(rows.index[since[0] :]).sum()
        goes_on = ~(np.abs(values[since[0] :] - values[since[0]]) > 0).any(axis=0) & (earlier > 0)
        lengths = np.where(goes_on, earlier + later, lengths)
    # The forecast's own time will end in a hold of the usual length too.
    return holds["shares"] * np.maximum(lengths - holds["usual"], 0.0)


def overdue_before(model: Model, data: Trajectory, rows: Array) -> Array:
    """`overdue` (rows, columns) for the move to each of these `rows` of the data, from the rows before it."""
    times, starts = np.zeros((len(rows), data.dimension)), np.array([own.start for own in data.series_rows()])
    if model.order:
        # Only a value that has not just moved can be held.
        is_still = ~(np.abs(data.x[rows - 1] - data.x[rows - 2]) > 0).reshape(times.shape).all(axis=1)
        for k, row in zip(np.flatnonzero(is_still), rows[is_still]):
            times[k] = overdue(model, str(names(data, [row])[0]), data[starts[starts < row][-1] : row])
    return times


def caught_up(model: Model, steps: Steps, rows: Array, times: Array) -> tuple[Steps, Array | None]:
    """The steps, of which `rows` (origins, horizon) follow each origin. Its first open one gets the time that all
    columns are due, by `times` (origins, columns).

    Factors (origins, horizon, columns) take the rest. As in the fit, a move is scaled where its step cannot be longer.
    """
    if not times.any():
        return steps, None
    is_open = steps.dt[rows] > _SHUT * times.max(axis=1, keepdims=True)
    due = (np.arange(rows.shape[1]) == is_open.argmax(axis=1)[:, None])[..., None] * times[:, None]
    dt = steps.dt.copy()
    dt[rows] += due.min(axis=-1) * reads_length(model, steps)
    factors = np.sqrt((steps.dt[rows, None] + due) / dt[rows, None])
    longer = steps._replace(dt=dt, span=steps.dt if steps.span is None else steps.span)
    return longer, None if np.allclose(factors, 1) else factors


def scaled(values: Array, last: Array, factors: Array) -> Array:
    """Paths (paths, steps, columns) from the `last` values, with the noise of each move times its factor."""
    for step, column in np.argwhere(~np.isclose(factors, 1)):
        own = np.column_stack([np.full(len(values), last[column]), values[..., column]])
        link, inverse = (np.log, np.exp) if own.min() > 0 else (np.asarray, np.asarray)
        noise = link(own[:, step + 1]) - link(own[:, step])
        noise -= np.median(noise) if len(values) > 1 else 0.0
        values[:, step:, column] = inverse(link(own[:, step + 1 :]) + (factors[step, column] - 1) * noise[:, None])
    return values


def _held_for(model: Model, rows: Trajectory) -> Array:
    starts = held.running(rows, are_usual=bool((report := model.report) and report.held))
    return np.array([model.axis.lengths(rows.index[start:]).sum() for start in starts])
