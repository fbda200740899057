"""Tells what a fit left out, held values and bad ticks, and the crashes that it kept."""

from typing import Any

import numpy as np

from ..data import Trajectory
from ..data.steps import Steps, target_rows
from ..data.ticks import NOT_POSITIVE, crashes
from ..data.withheld import Withheld
from ..fitting.likelihood.source import is_continuous, moves_of
from ..fitting.likelihood.traits import inspect
from ..interface import Model, with_role
from ..parameters import Array
from .display import number
from .findings import Times

_MOST_CRASHES = 3


def leave_out(model: Model, data: Trajectory, rows: Array) -> None:
    """Notes that the model was fitted without these `rows` of the `data`, whose values are not positive."""
    if len(rows):
        model._derived[NOT_POSITIVE] = list(zip(data.t[rows].tolist(), data.x[rows].tolist()))


def by_column(model: Model) -> tuple[list[tuple[float, float, int, int]], list[tuple[float, float, int]]]:
    """For several columns: the `stale` holds of `Moves`, and the time, size and column of each step of a bad tick."""
    data, known = model.fitted, model._derived
    if "by column" not in known and data is not None and not isinstance(data, Withheld) and data.dimension > 1:
        moves = moves_of(model, model.steps(data), jitter=False)
        known["by column"] = list(moves.stale), list(moves.ticks)
    return known.get("by column", ([], []))


def lasting_moves(model: Model) -> list[tuple[float, float, int]]:
    """The time, the signed size and the column of the largest crashes and leaps."""
    data, known = model.fitted, model._derived
    if "crashes" not in known and data is not None and not isinstance(data, Withheld) and model.order:
        moves = moves_of(model, model.steps(data), jitter=False)
        steps, ends = moves.steps, data.t[target_rows(data, model.order)][moves.rows]
        if steps.observed is not None:
            steps = steps._replace(y=np.where(steps.observed, steps.y, np.nan))
        found = [(float(ends[row]), size, column) for row, column, size in crashes(steps)]
        found = found if found and not moves.rests and _walks(model, steps) else []
        known["crashes"] = sorted(found, key=lambda crash: -abs(crash[1]))[:_MOST_CRASHES]
    return known.get("crashes", [])


def _walks(model: Model, steps: Steps) -> bool:
    """Whether a large move is news. Where a level may vary, its findings tell of such moves."""
    levels = (model.parameter_curves[name] for name in with_role(model, "level"))
    return all(curve.is_flat for curve in levels) and is_continuous(inspect(model, steps), steps)


def describe(model: Model, times: Times) -> dict[str, list[dict[str, Any]]]:
    """The held values, and the stale stretches, the bad ticks and the crashes with the largest first."""
    report, (holds, ticks) = model.report, by_column(model)
    stale, held = [], []
    for start, end, steps in sorted(report.stale if report else (), key=lambda run: -run[2]):
        names = [model.columns[hold[3]] for hold in holds if hold[:2] == (start, end)]
        subject = f"The value of {' and '.join(dict.fromkeys(names))}" if names else "The value"
        text = f"{subject} is stale from {times.label(start)} to {times.label(end)} ({steps:,} steps)."
        stale.append({"start": times.value(start), "end": times.value(end), "steps": int(steps), "text": text})
    outliers: list[dict[str, Any]] = [
        {
            "time": times.value(time),
            "size": None,
            "text": f"The value {value:g} at {times.label(time)} is not positive, and the next one undoes it. It "
            "counts as missing, so that the volatility can be in percent. Forecasts do not allow for another.",
        }
        for time, value in model._derived.get(NOT_POSITIVE, ())
    ]
    # A process has one step into a tick and one out of it.
    values = [*(report.outliers if report else ()), *ticks][:: 2 if model.order else 1]
    for time, size, *column in sorted(values, key=lambda tick: -tick[1]):
        subject = f"An outlier in {model.columns[column[0]]}" if column else "An outlier"
        text = f"{subject} at {times.label(time)} is {number(size, 3)} standard deviations off"
        text += ", and the next value undoes it. Forecasts do not allow for another." if model.order else "."
        outliers.append({"time": times.value(time), "size": float(size), "text": text})
    lasting = []
    for time, size, position in lasting_moves(model):
        text = (
            f"{model.columns[position]} {'leaps' if size > 0 else 'falls'} at {times.label(time)} by "
            f"{abs(size):,.0f} standard deviations of the steps around it. The move stays in the fit."
        )
        lasting.append({"time": times.value(time), "size": size, "column": model.columns[position], "text": text})
    if report and (count := report.held):
        share = count / (count + report.steps)
        text = f"{count:,} steps ({share:.0%}) only repeat the value before. The moves account for their time."
        if share > 0.5:
            text += " For the chance of a move, or for moves in whole ticks, use a MarkovChain."
        held.append({"steps": int(count), "text": text})
    return {"held": held, "stale": stale, "outliers": outliers, "crashes": lasting}
