"""The posterior of a change point's position, from the exact likelihood of the steps around it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...curves.estimate import Jump
from ...parameters import Array
from ..smoothing.features import SHARP, Feature
from ..smoothing.grid import Grid
from .state import State
from .step import TRUSTED

# The steps around a jump reach as far as gives this squared z-score between its sides, and at least so many.
_DECISIVE, _FEWEST_STEPS = 50, 60
# The posterior mass left out at each end, and the most cuts and knots that describe the rest.
_TAIL, _MOST_CUTS, _MOST_KNOTS = 1e-4, 30, 400


class Located(NamedTuple):
    """A `feature` with its jump, the curve's two `sides` on some old `cells`, and `cuts` that resolve it."""

    slot: int
    feature: Feature
    cells: slice
    sides: Array
    cuts: Array

    def carried(self, old: Grid, new: Grid, values: Array) -> Array:
        """`values` on a new grid, with the curve around the jump."""
        assert self.feature.jump
        inside = (new.nodes >= old.edges[self.cells.start]) & (new.nodes <= old.edges[self.cells.stop])
        before, after = (np.interp(new.nodes, old.nodes[self.cells], side[self.cells]) for side in self.sides)
        return np.where(inside, before + self.feature.jump.probability(new.nodes) * (after - before), values)


def locate(state: State, slot: int) -> dict[Feature, Located]:
    """Each sharp feature of the slot's best model whose position has no posterior yet, with that posterior."""
    grid, found, (windows, sides) = state.data.grid, {}, _windows(state, slot)
    spans = [(grid.edges[window.start], grid.edges[window.stop]) for window in windows.values()]
    pieces: list[list[Array]] = [[] for _ in windows]
    for chunk in state.data.chunks() if windows else []:
        masks = [(chunk.times >= start) & (chunk.times <= end) for start, end in spans]
        if np.any(masks):
            before, after = (next(state.data.rows(replace(state.point, values=side), [chunk]))[1] for side in sides)
            ratios = np.nan_to_num(before.log_prob - after.log_prob, posinf=1e6, neginf=-1e6)
            for collected, inside in zip(pieces, masks):
                collected.append(np.stack([chunk.times[inside], ratios[inside]]))
    for (feature, window), (times, ratios) in zip(windows.items(), map(np.hstack, pieces)):
        times, which = np.unique(times, return_inverse=True)
        if len(times) < 2:
            continue
        # The jump lies in the gap after each time with a probability in proportion to the likelihood.
        log_masses = np.cumsum(np.bincount(which, ratios))[:-1] / state.sums.dispersion[slot]
        masses = np.exp(log_masses - log_masses.max())
        passed = np.append(0.0, np.cumsum(masses) / masses.sum())
        first, last = np.searchsorted(passed, [_TAIL, 1 - _TAIL]) - [1, 0]
        gaps = np.arange(max(first - 1, 0), min(last + 1, len(times) - 1))
        if len(gaps) > _MOST_CUTS:
            gaps = np.union1d(gaps[[0, -1]], np.searchsorted(passed, np.linspace(0.005, 0.995, _MOST_CUTS)) - 1)
        kept = np.unique(np.linspace(first, last, min(last - first + 1, _MOST_KNOTS)).astype(int))
        size = np.diff(sides[:, slot, grid.cell(feature.position)]).item()
        jump = Jump(size, times[kept], np.concatenate([[0.0], passed[kept][1:-1], [1.0]]))
        exact = replace(feature, position=float(grid.standard(np.interp(0.5, passed, times))), jump=jump)
        found[feature] = Located(slot, exact, window, sides[:, slot], (times[gaps] + times[gaps + 1]) / 2)
    return found


def _windows(state: State, slot: int) -> tuple[dict[Feature, slice], Array]:
    """The cells in which each new jump may lie, and the values (2, slots, cells) if all were later, and all earlier."""
    grid, curve, sides = state.data.grid, state.curves[slot], np.stack([state.point.values] * 2)
    sharp = sorted((f for f in curve.best.features if f.kind in SHARP), key=lambda feature: feature.position)
    fences = [0, *(grid.cell((a.position + b.position) / 2) for a, b in zip(sharp, sharp[1:])), len(grid)]
    strength = np.append(0.0, np.cumsum(state.sums.information[slot])) / state.sums.dispersion[slot]
    rows, windows = np.append(0, np.cumsum(grid.counts)), {}
    for feature, low, high in zip(sharp, fences, fences[1:]):
        # A jump right beside another has no steps of its own on that side to be weighed by.
        crowded = low and feature.position < grid.u[low] or high < len(grid) and feature.position > grid.u[high - 1]
        if feature.jump or crowded:
            continue
        solution, cell = curve.typical(curve.best).solution, grid.cell(feature.position)
        weight = solution.weights[1 + curve.best.features.index(feature)]
        both = curve.best.link.values(solution.curve + weight * (np.stack(feature.sides(grid)) - feature.column(grid)))
        if state.data.bounded[slot]:  # a jump within a sliver of the last cell may have any size
            both = both.clip(state.point.values[slot].min() - TRUSTED, state.point.values[slot].max() + TRUSTED)
        needed = _DECISIVE / max((both[1, cell] - both[0, cell]) ** 2, 1e-300)
        start, stop = np.searchsorted(strength, [strength[cell] - needed, strength[cell + 1] + needed])
        counts = _FEWEST_STEPS, max(_FEWEST_STEPS, rows[-1] / 12)
        near, far = (np.searchsorted(rows, rows[cell : cell + 2] + [-count, count]) for count in counts)
        start, stop = max(min(start, near[0]) - 2, far[0] - 2, low), min(max(stop, near[1]) + 1, far[1] + 1, high)
        if stop > start:
            windows[feature], sides[:, slot, start:stop] = slice(start, stop), both[:, start:stop]
    return windows, sides
