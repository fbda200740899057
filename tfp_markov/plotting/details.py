"""The small panels of a fit's picture: one turn of each cycle, each covariate's effect, and each series' level."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..curves.terms import Cycle
from ..data import Trajectory
from ..data.withheld import Withheld
from ..interface import Model, require_fit
from ..parameters import Correlation
from ..summary.component import Component, in_words
from ..summary.expected import calendar_days, folded, in_logarithms, swings, turn_start
from ..summary.meaning import unit_words
from ..summary.units import Unit
from .canvas import BLUE, INK, ORANGE, banded, label, legend, short

# For each cycle that follows the calendar, by its length in days: the axis label, and the marks along it.
_MARKS = {
    1.0: ("time of day", ["00:00", "06:00", "12:00", "18:00"]),
    7.0: ("day of the week", ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]),
    365.25 / 12: ("day of the month", ["1", "6", "11", "16", "21", "26"]),
    365.25: ("time of year", ["Jan", "Mar", "May", "Jul", "Sep", "Nov"]),
}


def panels(part: Component, level: float, unit: Unit, data: Trajectory) -> list[Callable[[Any], None]]:
    """A function for each panel that this component needs."""
    power = part.curve.constraint.per_time
    factor, side = unit.length**power, f"{part.name} {unit_words(part.model, part.curve.parameter, unit)}"
    draws: list[Any] = [partial(_cycle, part, cycle, level, factor, side, data) for cycle in part.terms(Cycle)]
    draws += [
        partial(effect, side, in_words(part.model, name), factor * table) for name, table in part.effects(level).items()
    ]
    return draws + ([partial(_series, side, factor * part.by_series(level))] if len(part.estimate.offsets) else [])


def _cycle(part: Component, cycle: Cycle, level: float, factor: float, side: str, data: Trajectory, panel: Any) -> None:
    model = part.model
    start = turn_start(model, cycle, require_fit(model, "picture").overview.t)
    panel.set(xlabel="share of the cycle, from the first time", title=f"Cycle of {model.axis.duration(cycle.period)}")
    if days := calendar_days(model, cycle):
        name, marks = _MARKS[days]
        panel.set_xticks(np.arange(len(marks)) / len(marks), marks)
        panel.set_xlabel(name)
    if (swing := swings(model).get((part.name, cycle.period))) is None:
        share = np.linspace(0, 1, 241)
        table = factor * part.band(*part.term(cycle, cycle.waves(cycle.turn(start, len(share)))), level, share)
        banded(panel, share, table.estimate, table.lower, table.upper)
        panel.set(xlim=(0, 1), ylabel=label(side))
        return
    entries = [(panel.plot(*swing[:2], color=ORANGE, zorder=3)[0], "median" if in_logarithms(model) else "expected")]
    if not isinstance(data, Withheld):
        means = folded(model, cycle, start, data.t, data.matrix[:, part.position])
        entries.append((panel.plot(*means, "o", color=INK, markersize=2)[0], "mean"))
    legend(panel, entries)
    panel.set(xlim=(0, 1), ylabel=label(model.columns[part.position]), title=model.axis.duration(cycle.period))


def _intervals(panel: Any, x: Any, table: pd.DataFrame) -> None:
    panel.vlines(x, table.lower, table.upper, color=BLUE, alpha=0.4, linewidth=2 if len(table) < 40 else 0.6)
    panel.plot(x, table.estimate, "o", color=BLUE, markersize=4 if len(table) < 40 else 1.5)


def effect(name: str, covariate: str, table: pd.DataFrame, panel: Any) -> None:
    if len(table) <= 5:
        _intervals(panel, table.index, table)
        panel.set_xticks(table.index)
    else:
        banded(panel, table.index, table.estimate, table.lower, table.upper)
    panel.set(xlabel=short(covariate, 36), ylabel=label(name), title=f"Effect of {short(covariate, 20)}")


def _series(name: str, table: pd.DataFrame, panel: Any) -> None:
    _intervals(panel, np.arange(len(table)), table := table.sort_values("estimate"))
    if len(table) <= 12:
        panel.set_xticks(range(len(table)), [short(name, 8) for name in table.index], rotation=40, ha="right")
    else:
        panel.set_xlabel("series, from lowest to highest")
    panel.set(ylabel=label(name), title="Level of each series")


def correlations(model: Model, parameter: str, time: float, panel: Any) -> None:
    """The whole matrix at the last `time`."""
    matrix = Correlation.matrix(model.parameter_curves[parameter](np.array([time])))[0]
    image = panel.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    panel.figure.colorbar(image, cax=panel.inset_axes((1.04, 0, 0.05, 1)), ticks=[-1, 0, 1])
    shown = range(0, len(model.columns), 1 + len(model.columns) // 21)
    names = [short(model.columns[k], 7) for k in shown]
    panel.set_xticks(shown, names, rotation=90, size=6.5)
    panel.set_yticks(shown, names, size=6.5)
    panel.grid(False)
    panel.set(title="Latest correlations", anchor="W")
