"""The picture of a regression on features: the values against their predictions, pairs, and effects."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import transitions
from ..curves.pair import Pair
from ..data import Trajectory
from ..data.withheld import Withheld
from ..errors import InputError
from ..interface import Model
from ..summary import features
from ..summary.component import Component, components
from . import details
from .canvas import BLUE, INK, Target, drawing, label, short

_MOST_PANELS, _MOST_POINTS, _MOST_COLUMNS = 24, 5000, 3


def plot(model: Model, path: Target, level: float, chosen: Mapping[str, Sequence[int]], data: Trajectory) -> Any:
    """The `chosen` components by parameter. Where there are too many effects, the clearest are drawn."""
    shown = () if isinstance(data, Withheld) else range(min(len(model.columns), _MOST_COLUMNS))
    draws: list[Any] = [partial(_predicted, model, data, column) for column in shown]
    parts = [part for part in components(model) if part.position in chosen.get(part.curve.parameter, ())]
    draws += [partial(_pair, part, pair, data) for part in parts for pair in part.terms(Pair)][: _MOST_PANELS // 3]
    effects = [(part.name, name, table) for part in parts for name, table in part.effects(level).items()]
    clarity = [np.ptp(table.estimate) / (np.mean(table.upper - table.lower) + 1e-300) for *_, table in effects]
    kept = np.sort(np.argsort(clarity)[::-1][: _MOST_PANELS - len(draws)])
    draws += [partial(details.effect, *effects[number]) for number in kept]
    if not draws:
        raise InputError("No parameter depends on the features, and the model was saved without data. Pass data=.")
    with drawing(path, f"{type(model).__name__} fitted to {', '.join(model.columns)}", 0, len(draws)) as canvas:
        for draw, panel in zip(draws, canvas.small):
            draw(panel)
        # On one axis for each component, an effect that hardly matters looks flat.
        for number, panel in zip(kept, canvas.small[len(draws) - len(kept) :]):
            own = np.concatenate([table for name, _, table in effects if name == effects[number][0]])
            panel.update_datalim([(effects[number][2].index[0], end) for end in (own[:, 0].min(), own[:, 0].max())])
            panel.autoscale_view()
    return canvas.figure


def _predicted(model: Model, data: Trajectory, column: int, panel: Any) -> None:
    steps = model.steps(data).thinned(_MOST_POINTS)
    centres = np.broadcast_to(
        transitions.centre(transitions.forward(model, steps._replace(observed=None))), steps.y.shape
    )
    centres, values = (part.reshape(steps.size, -1)[:, column] for part in (centres, steps.y))
    panel.plot(centres, values, "o", color=BLUE, alpha=0.4, markersize=2, markeredgewidth=0)
    panel.plot(*[[centres.min(), centres.max()]] * 2, color=INK, linewidth=0.8)
    panel.set(xlabel="prediction", ylabel=label(model.columns[column]), title="Values and predictions")


def _pair(part: Component, pair: Pair, data: Trajectory, panel: Any) -> None:
    """Dots show where the data are. Far from them the surface is a guess."""
    values = (knots if len(knots) <= 5 else np.linspace(knots[0], knots[-1], 61) for knots in pair.knots)
    table = features.surface(part, pair, *values)
    # The colours span the cells that hold data, since a guess in an empty corner could dwarf the rest.
    dots = data.covariates[:: 1 + len(data) // 500, pair.columns].T
    dots = dots[:, np.isfinite(dots).all(axis=0)]
    seen = table.to_numpy()[*(axis.get_indexer(own, "nearest") for axis, own in zip(table.axes, dots))]
    low, high = (seen.min(), seen.max()) if len(seen) else np.quantile(table, [0.1, 0.9])
    image = panel.pcolormesh(table.index, table.columns, table.T, cmap="viridis", vmin=low, vmax=high, rasterized=True)
    panel.figure.colorbar(image, cax=panel.inset_axes((0.55, 1.08, 0.45, 0.04)), location="top").ax.tick_params(
        labelsize=7, pad=1
    )
    panel.plot(*dots, ".", color="white", markersize=1)
    panel.grid(False)
    panel.set(
        xlabel=short(table.index.name, 36), ylabel=label(table.columns.name), title=f"Pair in {short(part.name, 11)}"
    )
