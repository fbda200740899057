"""The panels that show the data, with what the model expects of them."""

from typing import Any

import numpy as np
import tensorflow as tf

from .. import transitions
from ..curves import Learned
from ..curves.terms import Cycle
from ..data import Trajectory
from ..data.steps import target_rows
from ..distributions.noise import quantile
from ..interface import Model, Prediction, with_role
from ..parameters import Array
from ..summary.component import components
from ..summary.expected import Expected
from .canvas import BLUE, COLOURS, INK, ORANGE, label, legend, logarithmic, place, scatter, short
from .states import StatePath, draw
from .thinning import binned, thinned
from .traces import MOST_TURNS, Trace

_MOST_SERIES = 200
Entries = list[tuple[Any, str]]


def column(
    model: Model,
    data: Trajectory,
    k: int,
    traced: dict[str, Trace],
    expected: Expected | None,
    state: StatePath | None,
    panel: Any,
) -> None:
    x = data.matrix[:, k]
    entries, values = _values(model, data, x, panel), list(panel.lines)
    if prediction := model._prediction():
        entries = entries[:3] + _prediction(model, data, prediction, k, traced, panel)
    elif expected is not None:
        entries = entries[:4] + _expected(model, data, expected, k, panel)
    elif state is None and model._moment_filter():
        entries = entries[:5] + _one_step_ahead(model, data, k, panel)
    if state is not None:
        for line in values:
            line.set_alpha(0.45)
        entries = entries[:5] + draw(model, state, panel)
    legend(panel, entries)
    panel.set_ylabel(label(model.columns[k]))
    if any(model.parameters[name].relative for name in with_role(model, "scale")):
        logarithmic(panel, x)


def _values(model: Model, data: Trajectory, x: Array, panel: Any) -> Entries:
    series = data.series_rows()
    few, entries = 1 < len(series) <= len(COLOURS), []
    if model.order == 0 and not few:
        scatter(panel, model, data.t, x)
        return []
    if len(series) > _MOST_SERIES:
        # The series that hold the extremes are always among those shown.
        extremes = np.searchsorted([rows.stop for rows in series], [np.nanargmin(x), np.nanargmax(x)], side="right")
        shown = np.union1d(np.linspace(0, len(series) - 1, _MOST_SERIES - 2).astype(int), extremes)
        panel.set_title(f"{len(shown)} of {len(series):,} series")
        series = [series[k] for k in shown]
    for k, rows in enumerate(series):
        colour = COLOURS[k] if few else INK
        if model.order == 0:
            line = scatter(panel, model, data.t[rows], x[rows], colour)
        else:
            t, values = thinned(data.t[rows], x[rows], max(3000 // len(series), 100))
            opacity = 1 if len(series) <= len(COLOURS) else 0.25
            (line,) = panel.plot(place(model, t), values, color=colour, linewidth=0.7, alpha=opacity)
        if few:
            entries.append((line, short(data.id_at(rows.start), 14)))
    return entries


def _expected(model: Model, data: Trajectory, expected: Expected, k: int, panel: Any) -> Entries:
    """A line for each series; or where those would be a smear, their mean and range over whole cycles."""
    t, values, name = data.t[expected.rows], expected.values[:, k], "median" if expected.is_median else "expected value"
    series = np.split(np.arange(len(t)), 1 + np.flatnonzero(np.diff(expected.rows) > 1))
    periods = [cycle.period for part in components(model) for cycle in part.terms(Cycle)]
    periods += [model.axis.length("week")] if model.axis.hours else []
    # The length of the line, in heights of the panel. A wave of full height takes two.
    ink = sum(np.abs(np.diff(values[rows])).sum() for rows in series) / (np.ptp(values) or 1.0)
    if len(series) <= len(COLOURS) and ink <= 2 * MOST_TURNS:
        for rows in series:
            times, line = thinned(t[rows], values[rows])
            (drawn,) = panel.plot(place(model, times), line, color=INK if len(series) > 1 else ORANGE, linewidth=1.4)
        return [(drawn, name)]
    turn = max((period for period in periods if 8 * period < np.ptp(t)), default=np.ptp(t) / 100)
    width = turn * np.ceil(np.ptp(t) / 101 / turn)
    times, mean, low, high = binned(t, values, width)
    x = place(model, times)
    swing = panel.fill_between(x, low, high, color=ORANGE, alpha=0.3, linewidth=0, zorder=2.2)
    return [(panel.plot(x, mean, color=ORANGE, linewidth=1.6)[0], f"{name}, averaged"), (swing, "its range")]


def _one_step_ahead(model: Model, data: Trajectory, k: int, panel: Any) -> Entries:
    """A filter's prediction of each value from those before it, for a few series."""
    if len(data.series_rows()) > len(COLOURS):
        return []
    steps = model.steps(data)
    means = np.reshape(transitions.centre(transitions.forward(model, steps)), (steps.size, -1))[:, k]
    series = np.split(np.arange(steps.size), np.flatnonzero(steps.first)[1:])
    for rows in series:
        t, values = thinned(steps.time(1.0)[rows], means[rows])
        (line,) = panel.plot(place(model, t), values, color=INK if len(series) > 1 else ORANGE, linewidth=1.0)
    return [(line, "predicted from the values before")]


def _prediction(
    model: Model, data: Trajectory, names: Prediction, k: int, traced: dict[str, Trace], panel: Any
) -> Entries:
    """A regression's mean, and the intervals that hold 68% and 95% of the observations."""
    curves = [model.parameter_curves[name] for name in names.parameters]
    if by_row := any(
        isinstance(curve, Learned) and (curve.inputs or curve.by or curve.random_effect) for curve in curves
    ):
        # Each row has its own covariates and series, and so its own interval.
        steps = model.steps(data)
        steps = steps.thinned(100_000)
        t, inputs = steps.t, steps.map(tf.constant)
        source = transitions.linked(model, inputs, transitions.from_curves(model.parameter_curves, inputs))
        mean, scale, *shape = (source(name, None).numpy() for name in names.parameters)
        trough = crest = mean
    else:
        own, scale, shape = traced[names.mean], traced[names.sd].crest, [traced[n].estimate for n in names.shape]
        t, mean, trough, crest = own.t, own.estimate, own.trough, own.crest

    def drawn(values: Array, statistic: int) -> tuple[Array, Array]:
        bins = binned(t, values, np.ptp(t) / 600) if by_row else (t, values, values, values)
        return place(model, bins[0]), np.exp(bins[statistic]) if names.logarithmic else bins[statistic]

    entries = []
    for level, opacity in ((0.68, 0.3), (0.95, 0.16)):
        below, above = ((scale * quantile((1 + side * level) / 2, *shape))[:, k] for side in (-1, 1))
        (x, lower), (_, upper) = drawn(trough[:, k] + below, 2), drawn(crest[:, k] + above, 3)
        band = panel.fill_between(x, lower, upper, color=BLUE, alpha=opacity, linewidth=0, zorder=1.9)
        entries.append((band, f"{level:.0%} prediction interval"))
    (line,) = panel.plot(*drawn(mean[:, k], 1), color=BLUE, linewidth=0.5 if by_row else 1.2, zorder=3)
    return [(line, "median" if names.logarithmic else "mean"), *entries]


def shares(model: Model, data: Trajectory, states: Array, panel: Any) -> None:
    """How often each state occurs over time, and how often the model expects it from the states before."""
    longest = max(rows.stop - rows.start for rows in data.series_rows())
    steps, width = model.steps(data), np.ptp(data.t) / max(min(len(data) // 50, longest, 30), 2)
    t = data.t[target_rows(data, model.order)]
    chances = transitions.over_chunks(model, steps, lambda law, _: law.probs_parameter(), coarse=True)
    entries = []
    for k, state in enumerate(states):
        colour = COLOURS[k % len(COLOURS)]
        times, seen, *_ = binned(data.t, data.x == state, width, data.t.min())
        (dots,) = panel.plot(place(model, times), seen, "os"[k // len(COLOURS) % 2], color=colour, markersize=4)
        times, due, *_ = binned(t, chances[:, k], width, data.t.min())
        panel.plot(place(model, times), due, color=colour)
        entries.append((dots, f"{state:g}"))
    legend(panel, entries)
    panel.set(title="Observed (dots) and expected (lines)", ylabel=label(f"share of each {model.columns[0]}"))
    panel.set_ylim(bottom=0)


def all_columns(model: Model, data: Trajectory, panel: Any) -> None:
    series = data.series_rows()[:10]
    for k, values in enumerate(data.x.T):
        centre, spread = np.nanmean(values), np.nanstd(values)
        for rows in series:
            t, x = thinned(data.t[rows], values[rows], 400)
            colour = COLOURS[k % len(COLOURS)]
            panel.plot(place(model, t), (x - centre) / spread, color=colour, linewidth=0.5, alpha=0.5)
    panel.set(title=f"{len(model.columns)} columns", ylabel="standardised value")
