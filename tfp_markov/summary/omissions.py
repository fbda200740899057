"""Tells what a fit left out: held values and bad ticks."""

from typing import Any

import numpy as np

from ..data import Trajectory
from ..data.ticks import lone_ticks
from ..data.withheld import Withheld
from ..fitting.likelihood.source import moves_of
from ..interface import Model
from ..parameters import Array
from .display import number
from .findings import Times


def leave_out(model: Model, data: Trajectory, rows: Array) -> None:
    """Notes that the model was fitted without these `rows` of the `data`, whose values are not positive."""
    if len(rows):
        model._derived["not positive"] = list(zip(data.t[rows].tolist(), data.x[rows].tolist()))


def by_column(model: Model) -> tuple[list[tuple[float, float, int, int]], list[tuple[float, float, int]]]:
    """For several columns: the `stale` holds of `Moves`, and the time, size and column of each step of a bad tick."""
    data, known = model.fitted, model._derived
    if "by column" not in known and data is not None and not isinstance(data, Withheld) and data.dimension > 1:
        moves = moves_of(model, steps := model.steps(data), jitter=False)
        sizes, ends = lone_ticks(steps) * (moves.steps is not steps), steps.time(1.0)
        ticks = [(float(ends[row]), float(sizes[row, column]), int(column)) for row, column in np.argwhere(sizes)]
        known["by column"] = list(moves.stale), ticks
    return known.get("by column", ([], []))


def describe(model: Model, times: Times) -> dict[str, list[dict[str, Any]]]:
    """The held values, and the stale stretches and the bad ticks with the largest first."""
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
        for time, value in model._derived.get("not positive", ())
    ]
    for time, size, *column in sorted([*(report.outliers if report else ()), *ticks], key=lambda tick: -tick[1]):
        subject = f"An outlier in {model.columns[column[0]]}" if column else "An outlier"
        text = f"{subject} at {times.label(time)} is {number(size, 3)} standard deviations off."
        outliers.append({"time": times.value(time), "size": float(size), "text": text})
    if report and (count := report.held):
        share = count / (count + report.steps)
        text = f"{count:,} steps ({share:.0%}) only repeat the value before. The moves account for their time."
        if share > 0.5:
            text += " For the chance of a move, or for moves in whole ticks, use a MarkovChain."
        held.append({"steps": int(count), "text": text})
    return {"held": held, "stale": stale, "outliers": outliers}
