"""The picture of a fit: the data and the curves over time, and below them cycles, effects and series."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from .. import transitions
from ..curves import Learned
from ..data import Trajectory
from ..data.withheld import Withheld
from ..errors import InputError
from ..interface import Indicator, Model, require_fit
from ..parameters import Array, Correlation, Positive
from ..summary.component import components
from ..summary.expected import expected, sample, states_of, swings
from ..summary.meaning import unit_words
from ..summary.units import readers_unit
from ..tables import check_level
from . import details, features, observed, states, traces
from .canvas import COLOURS, INK, Target, banded, drawing, label, legend, logarithmic, place, short
from .traces import Trace

# More columns or components than this share one panel.
_MOST_APART = 3
_MOST_SMALL, _MOST_STATES = 12, 6


def plot(
    model: Model,
    path: Target = None,
    level: float = 0.95,
    parameters: str | Sequence[str] | None = None,
    truth: Any = None,
    data: Any = None,
) -> Any:
    """A Matplotlib figure of the data, any hidden state and each varying curve with its band, saved to any `path`.

    `parameters` picks the curves to show, by names such as "sigma" or "mean[a]". `truth` adds dashed true curves,
    from another model or from a mapping of such names to numbers or functions of time. `data` are drawn in place of
    the fitted data, which a loaded model may lack.
    """
    check_level(level)
    fitted, prediction = require_fit(model, "picture").overview, model._prediction()
    chosen, data = _chosen(model, parameters), fitted if data is None else transitions.align(model, data)
    if not fitted.has_time:
        if truth is not None:
            raise InputError("truth takes curves in time, but the model was fitted to features. Leave it out.")
        every = {name: range(len(curve.labels)) for name, curve in model.parameter_curves.items()}
        return features.plot(model, path, level, every if parameters is None else chosen, data)
    t = traces.times(model, fitted)
    if parameters is None and truth is None and model._hidden_state() and not isinstance(data, Withheld):
        # Beside the state there is enough to see without flat lines.
        chosen = {name: own for name, own in chosen.items() if not model.parameter_curves[name].is_flat}
    needed = [*chosen, *(prediction.parameters if prediction else ())]
    traced = {parameter: traces.trace(model, parameter, t, level) for parameter in dict.fromkeys(needed)}
    for parameter in chosen if truth is not None else ():
        traced[parameter].truth = traces.true_values(truth, model, parameter, t)

    wide, unit = [] if isinstance(data, Withheld) else _data_panels(model, data, traced, level), readers_unit(model)
    if parameters is None:
        wide += [partial(_indicator, model, one, level) for one in model._indicators(level)]
    for parameter, positions in chosen.items():
        trace = traced[parameter].scaled(unit.length ** model.parameters[parameter].per_time)
        side = label(f"{parameter} {unit_words(model, parameter, unit)}")
        if len(positions) > _MOST_APART and parameters is None or len(positions) > 12:
            wide.append(partial(_components, model, parameter, trace, side))
        else:
            wide += [partial(_curve, model, parameter, k, trace, side, level) for k in positions]
    parts = [p for p in components(model) if parameters is None or p.position in chosen.get(p.curve.parameter, ())]
    small = list(islice((draw for part in parts for draw in details.panels(part, level, unit, data)), _MOST_SMALL))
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


def _data_panels(model: Model, data: Trajectory, traced: dict[str, Trace], level: float) -> list[Any]:
    """The values, and any hidden state: over the column of the same name, or else in a panel of its own."""
    if len(model.columns) > _MOST_APART:
        return [partial(observed.all_columns, model, data)]
    if (outcomes := states_of(transitions.forward(model, sample(model.steps(data))))) is not None:
        return [partial(observed.shares, model, data, outcomes)]
    path = None if model._prediction() or require_fit(model, "picture").skipped else expected(model, data)
    hidden, count = states.state_paths(model, data, level), len(data.series_rows())
    # Among many series, the states of a few would be lost.
    over = [hidden.pop(name, None) if count <= len(COLOURS) else None for name in model.columns]
    panels = [partial(observed.column, model, data, k, traced, path, state) for k, state in enumerate(over)]
    return panels + [partial(states.alone, model, state, count) for state in hidden.values()][:_MOST_STATES]


def _chosen(model: Model, names: str | Sequence[str] | None) -> dict[str, list[int]]:
    """The components to draw, by parameter. By default those that vary, or the constants if none does."""
    curves = {parameter: curve for parameter, curve in model.parameter_curves.items() if curve.labels}
    if names is None:
        names = [parameter for parameter, curve in curves.items() if not curve.is_flat]
        learned = {parameter: curve for parameter, curve in curves.items() if isinstance(curve, Learned)}
        # Effects have panels of their own, beside which flat lines would say nothing.
        names = names or [*learned] * (not any(curve.inputs or curve.follows_state for curve in learned.values()))
    # A name cannot be parsed, since that of a covariate in it may have brackets of its own.
    places = {name: (parameter, [k]) for parameter, curve in curves.items() for k, name in enumerate(curve.names)}
    places |= {parameter: (parameter, list(range(len(curve.labels)))) for parameter, curve in curves.items()}
    chosen: dict[str, list[int]] = {}
    for name in [names] if isinstance(names, str) else names:
        if name not in places:
            meant = curves.get(name.partition("[")[0])
            choices = ", ".join(curves if meant is None else meant.names)
            raise InputError(f"There is no parameter {name!r}. Choose among {choices}.")
        parameter, positions = places[name]
        chosen.setdefault(parameter, []).extend(positions)
    return chosen


def _curve(model: Model, parameter: str, k: int, trace: Trace, side: str, level: float, panel: Any) -> None:
    curve, x = model.parameter_curves[parameter], place(model, trace.t)
    estimate, lower, upper, trough, crest = (
        values[:, k] for values in (trace.estimate, trace.lower, trace.upper, trace.trough, trace.crest)
    )
    entries, has_cycles = [], (trough < crest).any()
    # The cycles of a level that the values lag behind would dwarf it. The data's panel shows what they do.
    if has_cycles and curve.names[k] not in {name for name, _ in swings(model)}:
        swing = panel.fill_between(x, trough, crest, color=COLOURS[1], alpha=0.18, linewidth=0)
        entries.append((swing, "trough to crest of its cycles"))
    else:
        trough, crest = lower, upper
    line, band = banded(panel, x, estimate, lower, upper)
    if (lower < upper).any():
        name = "without cycles" if has_cycles else "estimate"
        entries = [(line, name), (band, f"{100 * level:g}% band"), *entries]
    lines = estimate[None]
    if trace.truth is not None and not np.isnan(trace.truth[:, k]).all():
        entries.append((panel.plot(x, trace.truth[:, k], "--", color=INK)[0], "truth"))
        lines = np.stack([estimate, trace.truth[:, k]])
    legend(panel, entries)
    held = ", covariates at their means" if isinstance(curve, Learned) and curve.inputs else ""
    held += ", averaged over the states" * curve.follows_state
    panel.set_title(short(curve.names[k], 40 - len(held) // 2) + held)
    panel.set_ylabel(side)
    _frame(panel, lines, np.fmin(lower, trough), np.fmax(upper, crest), isinstance(curve.constraint, Positive))


def _indicator(model: Model, indicator: Indicator, level: float, panel: Any) -> None:
    name, t, (estimate, lower, upper), threshold = indicator
    line, band = banded(panel, place(model, t), estimate, lower, upper)
    panel.axhline(threshold, color=INK, linestyle="--", linewidth=0.8)
    legend(panel, [(line, "estimate"), (band, f"{100 * level:g}% band")])
    panel.set_title(f"{name}(t)")
    panel.set_ylabel(f"{name}(t)")
    _frame(panel, np.stack([estimate, np.full(len(t), threshold)]), lower, upper, from_zero=True)


def _frame(panel: Any, lines: Array, lower: Array, upper: Array, from_zero: bool) -> None:
    """Limits that hold the `lines` (curves, times) and most of the band around the first.

    A band that opens wide where there are no data, or at a brief spike, would flatten the curve.
    """
    low, high = np.nanmin(lines), np.nanmax(lines)
    below, above = (max(2 * np.quantile(gap, 0.9), (high - low) / 2) for gap in (lines[0] - lower, upper - lines[0]))
    low, high = max(min(lower.min(), low), low - below), min(max(upper.max(), high), high + above)
    if np.isfinite(margin := 0.08 * (high - low)) and margin > 1e-12 * abs(high):
        panel.set_ylim(0 if from_zero and low < high / 3 else low - margin, high + margin)


def _components(model: Model, parameter: str, trace: Trace, side: str, panel: Any) -> None:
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
    panel.set_ylabel(side)
    if positive:
        logarithmic(panel, trace.estimate)
