"""Tells what a fit left out, held values and bad ticks, and the crashes that it kept."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..data import Trajectory
from ..data.steps import Steps, target_rows
from ..data.ticks import NOT_POSITIVE, crashes
from ..fitting.likelihood.source import is_continuous, moves_of
from ..fitting.likelihood.traits import inspect
from ..interface import Model, from_values, with_role
from ..parameters import Array
from .display import number
from .findings import Times

Entries = list[dict[str, Any]]

_MOST_CRASHES = 3


def leave_out(model: Model, data: Trajectory, rows: Array) -> None:
    """Notes that the model was fitted without these `rows` of the `data`, whose values are not positive."""
    if len(rows):
        model._derived[NOT_POSITIVE] = list(zip(data.t[rows].tolist(), data.x[rows].tolist()))


def by_column(model: Model) -> tuple[list[tuple[float, float, int, int]], list[tuple[float, float, int]]]:
    """For several columns: the `stale` holds of `Moves`, and the time, size and column of each step of a bad tick."""

    def find(data: Trajectory) -> tuple[list[Any], list[Any]]:
        moves = moves_of(model, model.steps(data), jitter=False)
        return list(moves.stale), list(moves.ticks)

    return from_values(model, "by column", find, ([], [])) if len(model.columns) > 1 else ([], [])


def lasting_moves(model: Model) -> list[tuple[float, float, int]]:
    """The time, the signed size and the column of the largest crashes and leaps."""

    def find(data: Trajectory) -> list[tuple[float, float, int]]:
        moves = moves_of(model, model.steps(data), jitter=False)
        steps, ends = moves.steps, data.t[target_rows(data, model.order)][moves.rows]
        if steps.observed is not None:
            steps = steps._replace(y=np.where(steps.observed, steps.y, np.nan))
        found = [(float(ends[row]), size, column) for row, column, size in crashes(steps)]
        found = found if found and not moves.rests and _walks(model, steps) else []
        return sorted(found, key=lambda crash: -abs(crash[1]))[:_MOST_CRASHES]

    return from_values(model, "crashes", find, []) if model.order else []


def _walks(model: Model, steps: Steps) -> bool:
    """Whether a large move is news. Where a level may vary, its findings tell of such moves."""
    levels = (model.parameter_curves[name] for name in with_role(model, "level"))
    return all(curve.is_flat for curve in levels) and is_continuous(inspect(model, steps), steps)


def describe(model: Model, times: Times) -> dict[str, Entries]:
    """The held values, and the stale stretches, the bad ticks and the crashes with the largest first."""
    omitted = {"held": _held(model), "stale": _stale(model, times), "outliers": _outliers(model, times)}
    return omitted | {"crashes": _crashes(model, times)}


def _held(model: Model) -> Entries:
    if not model.report or not (count := model.report.held):
        return []
    share = count / (count + model.report.steps)
    text = f"{count:,} steps ({share:.0%}) only repeat the value before. The moves account for their time."
    if share > 0.5:
        text += " For the chance of a move, or for moves in whole ticks, use a MarkovChain."
    return [{"steps": int(count), "text": text}]


def _stale(model: Model, times: Times) -> Entries:
    entries, columns = [], defaultdict(list)
    for start, end, _, column in by_column(model)[0]:
        columns[start, end].append(model.columns[column])
    for start, end, steps in sorted(model.report.stale if model.report else (), key=lambda run: -run[2]):
        names = " and ".join(dict.fromkeys(columns[start, end]))
        subject = f"The value of {names}" if names else "The value"
        text = f"{subject} is stale from {times.label(start)} to {times.label(end)} ({steps:,} steps)."
        entries.append({"start": times.value(start), "end": times.value(end), "steps": int(steps), "text": text})
    return entries


def _outliers(model: Model, times: Times) -> Entries:
    entries: Entries = []
    for time, value in model._derived.get(NOT_POSITIVE, ()):
        text = (
            f"The value {value:g} at {times.label(time)} is not positive, and the next one undoes it. It "
            "counts as missing, so that the volatility can be in percent. Forecasts do not allow for another."
        )
        entries.append({"time": times.value(time), "size": None, "text": text})
    # A process has one step into a tick and one out of it.
    ticks = [*(model.report.outliers if model.report else ()), *by_column(model)[1]][:: 2 if model.order else 1]
    for time, size, *column in sorted(ticks, key=lambda tick: -tick[1]):
        subject = f"An outlier in {model.columns[column[0]]}" if column else "An outlier"
        text = f"{subject} at {times.label(time)} is {number(size, 3)} standard deviations off"
        text += ", and the next value undoes it. Forecasts do not allow for another." if model.order else "."
        entries.append({"time": times.value(time), "size": float(size), "text": text})
    return entries


def _crashes(model: Model, times: Times) -> Entries:
    entries = []
    for time, size, column in lasting_moves(model):
        text = (
            f"{model.columns[column]} {'leaps' if size > 0 else 'falls'} at {times.label(time)} by "
            f"{abs(size):,.0f} standard deviations of the steps around it. The move stays in the fit."
        )
        entries.append({"time": times.value(time), "size": size, "column": model.columns[column], "text": text})
    return entries
