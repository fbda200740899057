"""Chooses the grown units of a curve by evidence: adds, moves, exchanges and prunes them."""

from dataclasses import dataclass, replace

import numpy as np

from ..parameters import Array
from .problem import Assessment, Problem, Solution
from .scan import Scan
from .units import SHARP, WIDTHLESS, Unit, shapes

MOST_UNITS = 40
# Minus the log prior odds of one more unit of a kind, somewhere. Choosing where and how wide is charged apart.
_KIND_COST = {"step": 3.0, "decay": 3.5, "rise": 5.0, "cusp": 3.5, "bump": 3.5, "ramp": 3.5, "bend": 4.0, "kink": 4.0}
_TREND_COST = 1.5
# Widths are log-uniform over this many factors of e.
_WIDTH_RANGE = 5.0
# For each kind, the kinds that it is mistaken for, with their shift and width in its own widths.
_RIVALS = {
    "step": (("decay", 0, 0.2), ("ramp", 0, 0.005)),
    "decay": (("cusp", 0.3, 0.6), ("step", 0, 1)),
    "rise": (("cusp", -0.3, 0.6), ("step", 0, 1)),
    "cusp": (("bump", 0, 1.0), ("decay", -0.5, 1.6)),
    "bump": (("cusp", 0, 1.1), ("decay", -1.0, 2.0)),
    "ramp": (("step", 0, 1), ("bend", 0, 0.7)),
    "bend": (("step", 0, 1), ("ramp", 0, 1.4)),
    "kink": (),
}


@dataclass(eq=False)
class Neighbourhood:
    """Units near the best one of a kind, with their weights and log posterior masses."""

    best: Unit
    shapes: Array
    weights: Array
    log_masses: Array

    @property
    def merit(self) -> float:
        return float(np.logaddexp.reduce(self.log_masses))


def refine(unit: Unit, rest: Solution, rounds: int = 5) -> Neighbourhood:
    """Moves a unit to its best position and width given the `rest`, on a lattice that adapts to their uncertainty.

    The last lattice also integrates over them, which gives the unit's cost.
    """
    grid, kind = rest.problem.grid, unit.kind
    sharp, has_width = kind in SHARP, kind not in WIDTHLESS
    position, width = unit.position, unit.width
    cell = grid.cell(position)
    finest = max(grid.widths[cell] / min(grid.counts[cell], 4), 1e-9)
    reach = 0 if unit.jump else 6 if sharp and not has_width else 3
    along, across = np.meshgrid(np.arange(-reach, reach + 1.0), np.arange(-2.0, 3) if has_width else [0.0])
    along, across = along.ravel(), across.ravel()
    stride, width_stride = unit.spread
    if not stride:
        stride = {"step": grid.widths[cell], "kink": 0.02}.get(kind, width * (0.1 if sharp else 0.25))
    stride, width_stride = max(stride, finest / (1 if sharp else 8)), width_stride or 0.35
    for attempt in range(rounds):
        positions, widths = position + stride * along, width * np.exp(width_stride * across)
        valid = (positions >= 0) & (positions <= 1)
        if has_width:
            # A unit spans a few steps at least: a single odd value is an outlier, not a feature.
            narrowest = grid.widths[cell] * max(0.4, 2.5 / grid.counts[cell])
            valid &= (widths >= min(narrowest, width)) & (widths <= max(1.0 if sharp else 0.3, width))
        valid |= (along == 0) & (across == 0)
        positions, widths = positions[valid], widths[valid]
        if unit.jump:
            candidates = np.stack([replace(unit, width=w).column(grid) for w in widths])
        else:
            candidates = shapes(kind, positions, widths, grid)
        gains, weights, information = rest.gains(candidates)
        best = int(gains.argmax())
        masses = np.exp(gains - gains[best])
        volume = stride * (width_stride / _WIDTH_RANGE if has_width else 1.0)
        position, width = float(positions[best]), float(widths[best])
        offsets = np.stack([along[valid], across[valid]])
        scatter = np.sqrt((offsets - offsets[:, best, None]) ** 2 @ masses / masses.sum())
        at_rim = np.abs(offsets[:, best]) >= (max(reach, 1), 2)
        factors = np.where(at_rim, 1.5, np.clip(scatter, 0.3, 1.5))
        next_stride = stride if unit.jump else max(stride * factors[0], finest / (1 if sharp else 8))
        next_width_stride = float(np.clip(width_stride * factors[1], 0.005, 0.6)) if has_width else width_stride
        settled = not at_rim.any() and next_stride > 0.6 * stride and next_width_stride > 0.6 * width_stride
        stride, width_stride = min(next_stride, 0.1), next_width_stride
        if settled or (attempt and gains[best] < 1):
            break
    log_masses = gains + np.log(volume) - _KIND_COST[kind]
    cost = float(gains[best] - np.logaddexp.reduce(log_masses))
    size = max(abs(weights[best]), 2 * np.sqrt(rest.problem.dispersion / information[best]))
    moved = Unit(kind, position, width, float(size), cost, (stride, width_stride), unit.jump)
    return Neighbourhood(moved, candidates, weights, log_masses)


def alternatives(unit: Unit, rest: Solution) -> list[Neighbourhood]:
    """The unit refined, and the kinds that it could be mistaken for, best first."""
    options = [refine(unit, rest)]
    unit = options[0].best
    for kind, shift, factor in _RIVALS[unit.kind]:
        if unit.jump and kind not in SHARP:
            continue
        position = float(np.clip(unit.position + shift * unit.width, 0, 1))
        width = 1.0 if kind in WIDTHLESS else unit.width * factor
        spread = (unit.spread[0], 0.6) if unit.kind in SHARP and kind in SHARP else (0.0, 0.0)
        options.append(refine(Unit(kind, position, width, spread=spread, jump=unit.jump), rest))
    return sorted(options, key=lambda option: -option.merit)


class Growth:
    """A search over sets of units for one problem."""

    def __init__(self, problem: Problem, units: tuple[Unit, ...]) -> None:
        self.problem = problem
        self.state = self.problem.assess(units)

    @staticmethod
    def merit(state: Assessment) -> float:
        """Evidence less costs. A curve that has shown one unit of a kind is likelier to hold another."""
        kinds = [unit.kind for unit in state.units]
        return state.merit + sum(min(1.5 * np.log1p(kinds[:i].count(kind)), 2.5) for i, kind in enumerate(kinds))

    def _accept(self, state: Assessment) -> bool:
        better = self.merit(state) > self.merit(self.state)
        if better:
            self.state = state
        return better

    def grow(self) -> None:
        """Adds units while they pay. Units that pay only together are found by going on for a while at a loss."""
        scan, start = Scan(self.problem), self.state
        self._toggle_trend()
        path, losses = self.state, 0
        while len(path.units) < min(MOST_UNITS, len(self.problem.grid) // 8):
            proposals = scan.propose(path.units, Solution(self.problem, path.units, path.best), least_gain=1.0)
            if not proposals:
                break
            trial = max((self.problem.assess((*path.units, unit)) for unit in proposals), key=self.merit)
            if self.merit(trial) < self.merit(self.state) - 6 - 2 * losses:
                break
            path = self._moved(trial, len(path.units), exchange=True)
            if self._accept(path):
                losses = 0
                if len(path.units) > 1:
                    self._revise_neighbours()
                    path = self.state
            elif (losses := losses + 1) > 2:
                break
        if self.state is not start and self.state.units:
            self.revise()

    def revise(self, exchange: bool = True) -> None:
        """Moves each unit given the others, and drops those that no longer pay."""
        for unit in self.state.units:
            self.state = self._moved(self.state, self.state.units.index(unit), exchange)
        for unit in self.state.units:
            self._prune(unit)
        if self.state.units:
            self._toggle_trend()

    def _revise_neighbours(self) -> None:
        """Earlier units made do without the newest, so those that overlap it most are looked at again."""
        units = self.state.units
        root = Solution(self.problem, units, self.state.best).root[1 : len(units) + 1]
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        overlap = np.abs(root[:-1] @ root[-1])
        for number in np.argsort(-overlap)[:2]:
            if overlap[number] > 0.3 and not self._prune(units[number]):
                self._accept(self._moved(self.state, self.state.units.index(units[number]), exchange=True))

    def _prune(self, unit: Unit) -> bool:
        return self._accept(self.problem.assess(tuple(other for other in self.state.units if other is not unit)))

    def _toggle_trend(self) -> None:
        if all(unit.kind != "trend" for unit in self.state.units):
            trend = self._sized(Unit("trend", cost=_TREND_COST), self.state.units)
            self._accept(self.problem.assess((trend, *self.state.units)))

    def _sized(self, trend: Unit, others: tuple[Unit, ...]) -> Unit:
        rest = Solution(self.problem, others, self.problem.smoother.flat.setting(0))
        _, weight, information = rest.gains(self.problem.column(trend)[None])
        return replace(trend, size=float(max(abs(weight[0]), 2 * np.sqrt(self.problem.dispersion / information[0]))))

    def _moved(self, state: Assessment, number: int, exchange: bool) -> Assessment:
        unit, before, after = state.units[number], state.units[:number], state.units[number + 1 :]
        if unit.kind == "trend":
            moved = self._sized(unit, before + after)
        else:
            rest = Solution(self.problem, before + after, state.best)
            moved = (alternatives(unit, rest)[0] if exchange else refine(unit, rest)).best
        return self.problem.assess((*before, moved, *after))
