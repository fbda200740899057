"""The small panels of a fit's picture: one turn of each cycle, each covariate's effect, and each series' level."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..curves.terms import Cycle
from ..interface import Model
from ..parameters import Correlation
from ..summary.effects import Component, require_fit
from .canvas import BLUE, banded, label, short

# Cycles that follow the calendar: their length in days, where one starts, the axis label, and the marks along it.
_CALENDAR = [
    (1.0, "D", "time of day", ["00:00", "06:00", "12:00", "18:00"]),
    (7.0, "W", "day of the week", ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]),
    (365.25 / 12, "M", "day of the month", ["1", "6", "11", "16", "21", "26"]),
    (365.25, "Y", "time of year", ["Jan", "Mar", "May", "Jul", "Sep", "Nov"]),
]


def panels(part: Component, level: float) -> list[Callable[[Any], None]]:
    """A function for each panel that this component needs."""
    draws: list[Any] = [partial(_cycle, part, cycle, level) for cycle in part.terms(Cycle)]
    draws += [partial(_effect, part.name, name, table) for name, table in part.effects(level).items()]
    return draws + ([partial(_series, part.name, part.by_series(level))] if len(part.estimate.offsets) else [])


def _cycle(part: Component, cycle: Cycle, level: float, panel: Any) -> None:
    axis, t = part.model.axis, require_fit(part.model, "picture").overview.t
    # A learned period is known best in the middle of the data.
    start = t.min() + np.ptp(t) / 2 // cycle.period * cycle.period
    panel.set_xlabel("share of the cycle, from the first time")
    for days, unit, name, marks in _CALENDAR if axis.dated else ():
        if abs(cycle.period / axis.length(f"{days} days") - 1) < 0.005:
            middle = axis.times(start).tz_localize(None)
            start = axis.numbers(middle.to_period(unit).start_time)[0]
            panel.set_xticks(np.arange(len(marks)) / len(marks), marks)
            panel.set_xlabel(name)
    share = np.linspace(0, 1, 241)
    table = part.band(*part.term(cycle, cycle.waves(cycle.turn(start, len(share)))), level, share)
    banded(panel, share, table.estimate, table.lower, table.upper)
    panel.set(xlim=(0, 1), ylabel=label(part.name), title=f"Cycle of {axis.duration(cycle.period)}")


def _intervals(panel: Any, x: Any, table: pd.DataFrame) -> None:
    panel.vlines(x, table.lower, table.upper, color=BLUE, alpha=0.4, linewidth=2 if len(table) < 40 else 0.6)
    panel.plot(x, table.estimate, "o", color=BLUE, markersize=4 if len(table) < 40 else 1.5)


def _effect(name: str, covariate: str, table: pd.DataFrame, panel: Any) -> None:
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
