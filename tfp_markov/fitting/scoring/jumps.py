"""Finds where a jump is, step by step, from the exact likelihood of the steps around it."""

from dataclasses import dataclass, replace

import numpy as np

from ...curves.estimate import Jump
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point, Sums
from ..smoothing.curve_fit import CurveFit
from ..smoothing.grid import Grid
from ..smoothing.units import SHARP, Unit

_MOST_CUTS = 30


@dataclass(eq=False)
class Located:
    """A jump, the curve if it were later or earlier than each of the old `cells`, and cuts that resolve it."""

    slot: int
    jump: Jump
    cells: slice
    before: Array
    after: Array
    cuts: Array

    def carry(self, old: Grid, new: Grid, values: Array) -> None:
        """Writes the curve around the jump into `values` on a new grid."""
        inside = (new.nodes >= old.edges[self.cells.start]) & (new.nodes <= old.edges[self.cells.stop])
        nodes = new.nodes[inside]
        before, after = (
            np.interp(nodes, old.nodes[self.cells], side[self.cells]) for side in (self.before, self.after)
        )
        values[self.slot, inside] = before + self.jump.probability(nodes) * (after - before)


def locate(data: DataPass, point: Point, sums: Sums, fit: CurveFit) -> list[Located]:
    """Gives each sharp unit of the best hypothesis the posterior of its position, if it has none yet."""
    grid, hypothesis, slot = data.grid, fit.best, fit.slot
    sharp = sorted((unit for unit in hypothesis.units if unit.kind in SHARP), key=lambda unit: unit.position)
    if all(unit.jump for unit in sharp):
        return []
    solution = max((c for c in fit.candidates if c.hypothesis is hypothesis), key=lambda c: c.share).solution
    fences = [0, *(grid.cell((a.position + b.position) / 2) for a, b in zip(sharp, sharp[1:])), len(grid)]
    strength = np.append(0.0, np.cumsum(sums.information[slot])) / sums.dispersion[slot]
    rows = np.append(0, np.cumsum(grid.counts))
    sides = np.stack([point.values] * 2)
    windows: dict[Unit, slice] = {}
    for unit, low, high in zip(sharp, fences, fences[1:]):
        if unit.jump:
            continue
        weight, cell = solution.weights[1 + hypothesis.units.index(unit)], grid.cell(unit.position)
        curves = [
            hypothesis.link.values(solution.curve + weight * (side - unit.column(grid))) for side in unit.sides(grid)
        ]
        reach = 50 / max((curves[1][cell] - curves[0][cell]) ** 2, 1e-300)
        start, stop = np.searchsorted(strength, [strength[cell] - reach, strength[cell + 1] + reach])
        near, far = (np.searchsorted(rows, rows[cell : cell + 2] + [-n, n]) for n in (60, max(60, rows[-1] / 12)))
        start, stop = max(min(start, near[0]) - 2, far[0] - 2, low), min(max(stop, near[1]) + 1, far[1] + 1, high)
        window = slice(start, stop)
        if window.stop > window.start:
            windows[unit] = window
            sides[:, slot, window] = [curve[window] for curve in curves]

    spans = [(grid.edges[window.start], grid.edges[window.stop]) for window in windows.values()]
    pieces: list[list[Array]] = [[] for _ in windows]
    for chunk in data.chunks():
        low, high = chunk.times.min(), chunk.times.max()
        if any(start <= high and end >= low for start, end in spans):
            before, after = (next(data.rows(replace(point, values=side), [chunk]))[1] for side in sides)
            preference = np.nan_to_num(before.log_prob.numpy() - after.log_prob.numpy(), posinf=1e6, neginf=-1e6)
            for collected, (start, end) in zip(pieces, spans):
                inside = (chunk.times >= start) & (chunk.times <= end)
                collected.append(np.stack([chunk.times[inside], preference[inside]]))

    found = []
    for (unit, window), collected in zip(windows.items(), pieces):
        times, preference = np.hstack(collected)
        times, which = np.unique(times, return_inverse=True)
        if len(times) < 2:
            continue
        # The jump lies in the gap after each time with a probability in proportion to the likelihood.
        log_masses = np.cumsum(np.bincount(which, preference))[:-1] / sums.dispersion[slot]
        masses = np.exp(log_masses - log_masses.max())
        passed = np.append(0.0, np.cumsum(masses) / masses.sum())
        first, last = int(np.searchsorted(passed, 1e-4)) - 1, int(np.searchsorted(passed, 1 - 1e-4))
        gaps = np.arange(max(first - 1, 0), min(last + 1, len(times) - 1))
        if len(gaps) > _MOST_CUTS:
            gaps = np.union1d(gaps[[0, -1]], np.searchsorted(passed, np.linspace(0.005, 0.995, _MOST_CUTS)) - 1)
        kept = np.unique(np.linspace(first, last, min(last - first + 1, 400)).astype(int))
        cell = grid.cell(unit.position)
        size = float(sides[1, slot, cell] - sides[0, slot, cell])
        jump = Jump(size, times[kept], np.concatenate([[0.0], passed[kept][1:-1], [1.0]]))
        position = float(grid.standard(np.interp(0.5, passed, times)))
        exact = replace(unit, position=position, jump=jump)
        hypothesis.units = tuple(exact if other is unit else other for other in hypothesis.units)
        found.append(Located(slot, jump, window, sides[0, slot], sides[1, slot], (times[gaps] + times[gaps + 1]) / 2))
    return found
