"""The hidden state in the picture of a fit."""

from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ..data import Trajectory
from ..errors import FitError, InputError
from ..forecast.smoothing import paths
from ..interface import Model
from ..parameters import Array
from .canvas import BLUE, COLOURS, label, legend, place, short
from .thinning import thinned

# A band is drawn through at most so many times.
_MOST_TIMES = 3000
# A gap is longer than so many usual steps, and than this share of the series, below which it would not show.
_GAP_STEPS, _GAP_SHARE = 5, 0.01


class StatePath(NamedTuple):
    """One hidden coordinate at the times `t` of some `series`, and its `band` (3, rows): estimate, lower and upper."""

    name: str
    t: Array
    series: Array
    band: Array
    level: float


def state_paths(model: Model, data: Trajectory, level: float) -> dict[str, StatePath]:
    """Each hidden coordinate, in as many series as there are colours. There are none if the smoother fails."""
    if model._hidden_state() is None:
        return {}
    if len(series := data.series_rows()) > len(COLOURS):
        data = data[: series[len(COLOURS) - 1].stop]
    with suppress(FitError, InputError):
        names, rows, index, band = paths(model, data, level, quick=True)
        codes = np.searchsorted([own.stop for own in series], rows, side="right")
        t = data.axis.numbers(index)
        return {name: StatePath(name, t, codes, np.array(band)[..., k], level) for k, name in enumerate(names)}
    return {}


def draw(model: Model, path: StatePath, panel: Any) -> list[tuple[Any, str]]:
    """A line and a band for each series. Returns the entries of a legend."""
    codes = np.unique(path.series)
    for rows in chain.from_iterable(_stretches(path, code) for code in codes):
        t, (estimate, lower, upper) = path.t[rows], path.band[:, rows]
        colour = COLOURS[path.series[rows[0]]] if len(codes) > 1 else BLUE
        starts = np.arange(0, len(t), 1 + len(t) // _MOST_TIMES)
        limits = np.minimum.reduceat(lower, starts), np.maximum.reduceat(upper, starts)
        band = panel.fill_between(place(model, t[starts]), *limits, color=colour, alpha=0.25, linewidth=0, zorder=2.1)
        times, values = thinned(t, estimate)
        (line,) = panel.plot(place(model, times), values, color=colour, linewidth=1.0, zorder=2.3)
    return [(line, "hidden state"), (band, f"{100 * path.level:g}% band")]


def _stretches(path: StatePath, code: int) -> list[Array]:
    """The rows of one series between its gaps. A band drawn across a gap would be as narrow as at its two ends."""
    steps = np.diff(path.t[rows := np.flatnonzero(path.series == code)])
    longest = max(_GAP_STEPS * np.median(steps), _GAP_SHARE * steps.sum())
    return np.split(rows, np.flatnonzero(steps > longest) + 1)


def alone(model: Model, path: StatePath, count: int, panel: Any) -> None:
    """The panel of a coordinate that has no column of values, for data with so many series."""
    legend(panel, draw(model, path, panel))
    panel.set_title(
        short(path.name, 30) + f", in the first {len(COLOURS)} of {count:,} series" * (count > len(COLOURS))
    )
    panel.set_ylabel(label(path.name))
