"""The picture of a fit: the data and the curves over time, and below them cycles, effects and series."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from .. import transitions
from ..curves import Learned
from ..data import Trajectory
from ..data.withheld import Withheld
from ..errors import InputError
from ..interface import Model, Prediction
from ..parameters import Correlation, Positive
from ..summary.effects import components, require_fit
from ..summary.meaning import unit_of
from ..tables import check_level
from . import details, traces
from .canvas import BLUE, COLOURS, INK, Target, banded, drawing, label, legend, place, scatter, short, thinned
from .traces import Trace

# More columns or components than this share one panel.
_MOST_APART = 3
_MOST_SERIES, _MOST_SMALL = 200, 12


def plot(
    model: Model,
    path: Target = None,
    level: float = 0.95,
    parameters: str | Sequence[str] | None = None,
    truth: Any = None,
    data: Any = None,
) -> Any:
    """A Matplotlib figure of the data and each varying curve with its band, saved to `path` if one is given.

    `parameters` picks the curves to show, by names such as "sigma" or "mean[a]". `truth` adds dashed true curves,
    from another model or from a mapping of such names to numbers or functions of time. `data` are drawn in place of
    the fitted data, which a loaded model may lack.
    """
    check_level(level)
    fitted, prediction = require_fit(model, "picture").overview, model._prediction()
    chosen, t = _chosen(model, parameters), traces.times(model, fitted)
    data = fitted if data is None else transitions.align(model, data)
    needed = [*chosen, *filter(None, prediction or ())]
    traced = {parameter: traces.trace(model, parameter, t, level) for parameter in dict.fromkeys(needed)}
    for parameter in chosen if truth is not None else ():
        traced[parameter].truth = traces.true_values(truth, model, parameter, t)

    wide = []
    if len(model.columns) > _MOST_APART and not isinstance(data, Withheld):
        wide.append(partial(_all_columns, model, data))
    elif not isinstance(data, Withheld):
        wide += [partial(_column, model, data, k, traced) for k in range(len(model.columns))]
    for parameter, positions in chosen.items():
        if len(positions) > _MOST_APART and parameters is None or len(positions) > 12:
            wide.append(partial(_components, model, parameter, traced[parameter]))
        else:
            wide += [partial(_curve, model, parameter, k, traced[parameter], level) for k in positions]
    parts = [p for p in components(model) if parameters is None or p.position in chosen.get(p.curve.parameter, ())]
    small = [draw for part in parts for draw in details.panels(part, level)][:_MOST_SMALL]
    if parameters is None and len(model.columns) > 2:
        matrices = [name for name, constraint in model.parameters.items() if isinstance(constraint, Correlation)]
        small += [partial(details.correlations, model, name, data.t.max()) for name in matrices]

    subject = f"{len(model.columns)} columns" if len(model.columns) > _MOST_APART else ", ".join(model.columns)
    title = f"{type(model).__name__} fitted to {subject}"
    with drawing(path, title, len(wide), len(small)) as canvas:
        for draw, panel in zip(wide + small, canvas.wide + canvas.small):
            draw(panel)
        canvas.label_time(model, t[0], t[-1])
        canvas.close_gaps(model, data.t)
    return canvas.figure


def _chosen(model: Model, names: str | Sequence[str] | None) -> dict[str, list[int]]:
    """The components to draw, by parameter. By default those that vary, or the constants if none does."""
    curves = {parameter: curve for parameter, curve in model.parameter_curves.items() if curve.labels}
    if names is None:
        names = [parameter for parameter, curve in curves.items() if not curve.is_flat]
        names = names or [parameter for parameter, curve in curves.items() if isinstance(curve, Learned)]
    chosen: dict[str, list[int]] = {}
    for name in [names] if isinstance(names, str) else names:
        parameter = name.partition("[")[0]
        known = curves[parameter].names if parameter in curves else []
        if not (positions := [k for k, component in enumerate(known) if name in (parameter, component)]):
            raise InputError(f"There is no parameter {name!r}. Choose among {', '.join(known or curves)}.")
        chosen.setdefault(parameter, []).extend(positions)
    return chosen


def _column(model: Model, data: Trajectory, column: int, traced: dict[str, Trace], panel: Any) -> None:
    series = data.series_rows()
    x = data.x.reshape(len(data), -1)[:, column]
    few, entries = 1 < len(series) <= len(COLOURS), []
    if model.order == 0 and not few:
        scatter(panel, model, data.t, x)
        series = []
    elif len(series) > _MOST_SERIES:
        # The series that hold the extremes are always among those shown.
        extremes = np.searchsorted([rows.stop for rows in series], [np.nanargmin(x), np.nanargmax(x)], side="right")
        shown = np.union1d(np.linspace(0, len(series) - 1, _MOST_SERIES - 2).astype(int), extremes)
        panel.set_title(f"{len(shown)} of {len(series):,} series")
        series = [series[k] for k in shown]
    for k, rows in enumerate(series):
        colour = COLOURS[k % len(COLOURS)] if len(series) > 1 else INK
        if model.order == 0:
            line = scatter(panel, model, data.t[rows], x[rows], colour)
        else:
            t, values = thinned(data.t[rows], x[rows], max(3000 // len(series), 100))
            opacity = 1 if len(series) <= len(COLOURS) else 0.5
            (line,) = panel.plot(place(model, t), values, color=colour, linewidth=0.7, alpha=opacity)
        if few and data.ids is not None and data.series is not None:
            entries.append((line, short(data.ids[data.series[rows.start]], 14)))
    if prediction := model._prediction():
        entries = entries[:3] + _prediction(model, prediction, column, traced, panel)
    legend(panel, entries)
    panel.set_ylabel(label(model.columns[column]))


def _prediction(
    model: Model, names: Prediction, column: int, traced: dict[str, Trace], panel: Any
) -> list[tuple[Any, str]]:
    """A regression's mean, and the intervals that hold 68% and 95% of the observations."""
    mean, scale = traced[names.mean], traced[names.sd].crest[:, column]
    x, entries = place(model, mean.t), []
    for level, opacity in ((0.68, 0.3), (0.95, 0.16)):
        reach = ndtri((1 + level) / 2)
        if names.df:
            df = traced[names.df].estimate[:, 0]
            reach = stdtrit(df, (1 + level) / 2) * np.sqrt(1 - 2 / df)
        lower, upper = mean.trough[:, column] - reach * scale, mean.crest[:, column] + reach * scale
        band = panel.fill_between(x, lower, upper, color=BLUE, alpha=opacity, linewidth=0, zorder=2.5)
        entries.append((band, f"{level:.0%} prediction interval"))
    return [(panel.plot(x, mean.estimate[:, column], color=BLUE, zorder=3)[0], "mean"), *entries]


def _all_columns(model: Model, data: Trajectory, panel: Any) -> None:
    series = data.series_rows()[:10]
    for k, column in enumerate(data.x.T):
        centre, spread = np.nanmean(column), np.nanstd(column)
        for rows in series:
            t, x = thinned(data.t[rows], column[rows], 400)
            colour = COLOURS[k % len(COLOURS)]
            panel.plot(place(model, t), (x - centre) / spread, color=colour, linewidth=0.5, alpha=0.5)
    panel.set(title=f"{len(model.columns)} columns", ylabel="standardised value")


def _curve(model: Model, parameter: str, k: int, trace: Trace, level: float, panel: Any) -> None:
    curve, x = model.parameter_curves[parameter], place(model, trace.t)
    estimate, lower, upper, trough, crest = (
        values[:, k] for values in (trace.estimate, trace.lower, trace.upper, trace.trough, trace.crest)
    )
    entries, swings = [], (trough < crest).any()
    if swings:
        swing = panel.fill_between(x, trough, crest, color=COLOURS[1], alpha=0.18, linewidth=0)
        entries.append((swing, "trough to crest of its cycles"))
    line, band = banded(panel, x, estimate, lower, upper)
    if (lower < upper).any():
        entries = [(line, "without cycles" if swings else "estimate"), (band, f"{100 * level:g}% band"), *entries]
    if trace.truth is not None and not np.isnan(trace.truth[:, k]).all():
        entries.append((panel.plot(x, trace.truth[:, k], "--", color=INK)[0], "truth"))
        estimate = np.fmax(estimate, trace.truth[:, k])
    legend(panel, entries)
    panel.set_title(short(curve.names[k], 40))
    panel.set_ylabel(label(f"{parameter} {unit_of(model, parameter)}"))
    if isinstance(curve.constraint, Positive) and crest.max() > 0:
        # A band that opens wide where there are no data, or at a brief spike, would flatten the curve.
        ceiling = max(1.5 * estimate.max(), 3 * np.quantile(crest, 0.9))
        panel.set_ylim(0, 1.05 * min(np.max([estimate, upper, crest]), ceiling))
    elif isinstance(curve.constraint, Correlation):
        panel.set_ylim(-1, 1)


def _components(model: Model, parameter: str, trace: Trace, panel: Any) -> None:
    """Many components in grey, and those that move most in colour with their bands."""
    curve, x = model.parameter_curves[parameter], place(model, trace.t)
    positive = isinstance(curve.constraint, Positive) and trace.estimate.min() > 0
    movement = np.std(np.log(trace.estimate) if positive else trace.estimate, axis=0)
    panel.plot(x, trace.estimate, color="#aab0bb", linewidth=0.6)
    entries = []
    for k, colour in zip(np.argsort(-movement, kind="stable")[:_MOST_APART], COLOURS):
        line, _ = banded(panel, x, trace.estimate[:, k], trace.lower[:, k], trace.upper[:, k], colour)
        entries.append((line, short(curve.labels[k][1:-1], 18)))
    legend(panel, entries)
    panel.set_title(f"{parameter}: {len(movement)} curves, the most varying in colour")
    panel.set_ylabel(label(f"{parameter} {unit_of(model, parameter)}"))
    if positive and trace.estimate.max() > 30 * trace.estimate.min():
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter("{x:g}")
