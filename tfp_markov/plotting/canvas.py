"""What all pictures share: their layout, their time axis, and their marks."""

import copy
import math
import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from ..errors import InputError
from ..files import replacing
from ..interface import Model, require_fit
from ..parameters import Array
from ..summary.display import printable
from .thinning import points

Target = str | os.PathLike | None

INK, BLUE, ORANGE = "#3b4252", "#1f66b0", "#d95f02"
COLOURS = (BLUE, ORANGE, "#1b9e77", "#8e5ab5", "#c9336f", "#8c6d1f")

_STYLE: Any = {
    # Names come from the user's file, and a dollar sign in one is no formula.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.limits": (-4, 7),
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.2,
}
# For ticks that are years, months, days, hours, minutes and seconds apart. A day always names its month.
_DATE_FORMATS: Any = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
    "offset_formats": ["", "%Y", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d %H:%M"],
}
# Beyond this many, a closure is a few pixels wide, and an even calendar is easier to read.
_MOST_CLOSURES = 300
# In inches. Fixed margins draw in half the time of a layout engine.
_WIDTH, _LEFT, _RIGHT, _TOP, _HEIGHT, _GAP, _FOOT = 10.0, 1.0, 0.3, 0.72, 1.9, 0.42, 0.55


class Canvas:
    """A figure with `wide` panels that share the time axis, above `small` panels in rows of up to three.

    Wide panels that are `apart` each have a time axis of their own, which is drawn through `only`.
    """

    def __init__(self, title: str, wide: int, small: int, height: float = _HEIGHT, apart: bool = False) -> None:
        from .figure import Picture

        rows, across = math.ceil(small / 3), min(max(small, 2), 3)
        gap = _GAP + _FOOT * apart
        start = _TOP + wide * (height + gap) + _FOOT * (wide and not apart)
        total = start + rows * (_HEIGHT + _GAP + _FOOT) - _GAP
        self.figure = Picture(figsize=(_WIDTH, total), dpi=120)
        self.figure.suptitle(short(title, 80), x=_LEFT / _WIDTH, y=1 - 0.15 / total, ha="left", size=12, weight="bold")

        def panel(left: float, top: float, width: float, height: float, **shared: Any) -> Any:
            box = (left / _WIDTH, 1 - (top + height) / total, width / _WIDTH, height / total)
            axes = self.figure.add_axes(box, **shared)
            # A factor such as 1e-4 goes above the tick labels, since the title starts where it would.
            axes.yaxis.offsetText.set(x=-0.08 / width, ha="right")
            return axes

        self.wide: list[Any] = []
        for row in range(wide):
            top, first = _TOP + row * (height + gap), self.wide[0] if row and not apart else None
            self.wide.append(panel(_LEFT, top, _WIDTH - _LEFT - _RIGHT, height, sharex=first))
            self.wide[-1].tick_params(labelbottom=apart or row == wide - 1)
        pitch = (_WIDTH - _RIGHT - 0.2) / across
        self.small = [
            panel(_LEFT + k % 3 * pitch, start + k // 3 * (_HEIGHT + _GAP + _FOOT), pitch - 0.8, _HEIGHT)
            for k in range(small)
        ]

    def only(self, panel: Any) -> Canvas:
        """The canvas as if this were its one wide panel."""
        part = copy.copy(self)
        part.wide = [panel]
        return part

    def label_time(self, model: Model, start: float, end: float) -> None:
        from matplotlib import dates

        axis, panel = model.axis, self.wide[-1]
        if start < end:
            panel.set_xlim(place(model, np.array([start, end]) + 0.005 * (end - start) * np.array([-1, 1])))
        note = axis.unit if axis.origin is None else axis.origin.tz
        name = short(require_fit(model, "picture").time_name, 70)
        panel.set_xlabel(name if not note else f"{name}, {note}" if name.endswith(")") else f"{name} ({note})")
        if axis.origin is not None:
            locator = dates.AutoDateLocator(axis.origin.tz, minticks=4, maxticks=10)
            panel.xaxis.set_major_locator(locator)
            panel.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, axis.origin.tz, **_DATE_FORMATS))

    def close_gaps(self, model: Model, t: Array) -> None:
        """Narrows closed hours; or else stretches without data that take over a third of the axis, and hatches them."""
        t = t if (t[1:] >= t[:-1]).all() else np.sort(t)
        rows = 10 + np.flatnonzero(np.diff(t[10:-10]) > np.ptp(t) / 3)
        if model.axis.hours and model.axis.hours.absent and (t[rows + 1] - t[rows] < model.axis.length("week")).all():
            self._skip_closures(model, np.unique(t))
            return
        if not len(rows):
            return
        edges = np.sort(np.concatenate([t[[0, -1]], t[rows], t[rows + 1]]))
        widths, panel = np.diff(edges), self.wide[-1]
        if not (widths > 0).all():
            return
        widths[1::2] = 0.08 * widths[::2].sum()
        true, shown = place(model, edges), np.append(0, widths.cumsum())
        marks = []
        for first, width in zip(edges[::2], widths[::2]):
            count = max(round(5 * width / shown[-1]), 1)
            marks += [(first + (k + 0.5) / count * width, width / count) for k in range(count)]
        self._stretch(true, shown)
        names = [model.axis.label(time, step) for time, step in marks]
        panel.set_xticks(place(model, model.axis.numbers(names) if model.axis.dated else np.array(names, float)), names)
        for each in self.wide:
            for gap in true[1:-1].reshape(-1, 2):
                each.axvspan(*gap, facecolor="white", edgecolor="#c5cad3", hatch="///", linewidth=0, zorder=2.4)

    def _skip_closures(self, model: Model, t: Array) -> None:
        """Gives each closure the width of one step, and marks the time axis at openings."""
        steps = np.diff(t)
        if len(steps) < 2 or not len(rows := np.flatnonzero(steps > 1.5 * (usual := np.median(steps)))):
            return
        rows = rows[model.axis.closed(np.column_stack([t[rows], t[rows + 1]]).ravel())[:, ::2].any(axis=0)]
        if not 0 < len(rows) <= _MOST_CLOSURES:
            return
        steps[rows] = usual
        knots = np.unique([0, *rows, *rows + 1, len(steps)])
        self._stretch(place(model, t[knots]), np.append(0, steps.cumsum())[knots])
        first = [0] if rows[0] > len(t) / 7 else []  # a short first session has no room for a mark
        openings = t[[*first, *rows + 1]][:: 1 + len(rows) // 7]
        day = model.axis.length("day")
        resolution = day if len(rows) > 3 and np.diff(openings).min() > 0.9 * day else usual
        self.wide[-1].set_xticks(place(model, openings), [model.axis.label(time, resolution)[:16] for time in openings])

    def _stretch(self, true: Array, shown: Array) -> None:
        """Makes the time axis piecewise linear."""
        scale = (make_interp_spline(true, shown, 1), make_interp_spline(shown, true, 1))
        self.wide[-1].set_xscale("function", functions=scale)
        self.wide[-1].set_xlim(scale[1](shown[-1] * np.array([-0.005, 1.005])))


@contextmanager
def drawing(path: Target, *layout: Any) -> Iterator[Canvas]:
    """A `Canvas` to draw on, which is then saved if there is a `path`."""
    import matplotlib

    with matplotlib.rc_context(_STYLE):
        canvas = Canvas(*layout)
        kind = Path(path or "").suffix[1:].lower()
        if path is not None and kind not in canvas.figure.canvas.get_supported_filetypes():
            raise InputError(f"{Path(path).name} names no kind of picture. End it with .png, .svg or .pdf.")
        yield canvas
        if path is not None:
            with replacing(path) as temporary:
                canvas.figure.savefig(temporary, dpi=canvas.figure.dpi)


def short(text: str, length: int = 30) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= length else text[: length - 1] + "…"


def label(text: str) -> str:
    """Text that fits along a panel's side."""
    return textwrap.fill(short(text, 56), 30, break_on_hyphens=False)


def legend(panel: Any, entries: list[tuple[Any, str]]) -> None:
    """A legend in one line above the panel, where it hides no data."""
    if entries:
        handles, names = zip(*entries)
        panel.legend(
            handles, names, loc="lower right", bbox_to_anchor=(1, 1), ncols=7, borderaxespad=0, handlelength=1.4
        )


def place(model: Model, t: Array) -> Array:
    """Where times on the model's axis lie on a panel: Matplotlib counts dates in days."""
    from matplotlib import dates

    if model.axis.origin is None:
        return t
    return dates.date2num(model.axis.origin.to_datetime64()) + t / model.axis.length("1 day")


def logarithmic(panel: Any, values: Array) -> None:
    """A log scale, if the values are positive and a plain one would hide the low ones."""
    if 0 < 30 * np.nanmin(values) < np.nanmax(values):
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter("{x:g}")


def scatter(panel: Any, model: Model, t: Array, x: Array, colour: str = INK) -> Any:
    t, x = points(t, x)
    size, opacity = (4, 0.7) if len(t) < 500 else (2.5, 0.5) if len(t) < 5000 else (1.8, 0.4)
    return panel.plot(place(model, t), x, "o", color=colour, ms=size, mew=0, alpha=opacity, rasterized=len(t) > 5000)[0]


def banded(panel: Any, x: Any, estimate: Any, lower: Any, upper: Any, colour: str = BLUE) -> tuple[Any, Any]:
    band = panel.fill_between(x, lower, upper, color=colour, alpha=0.22, linewidth=0)
    return panel.plot(x, estimate, color=colour)[0], band
