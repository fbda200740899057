"""Chooses the grown units of a curve by evidence: adds, moves, exchanges and prunes them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ...parameters import Array
from .problem import Assessment, Problem, Solution
from .scan import Scan
from .units import SHARP, WIDTHLESS, Unit, shapes

MOST_UNITS = 40
# Minus the log prior odds of one more unit of a kind, somewhere. Choosing where and how wide is charged apart.
_KIND_COST = {"step": 1.8, "decay": 2.5, "rise": 4.0, "cusp": 2.5, "bump": 2.5, "ramp": 2.3, "bend": 2.8, "kink": 3.0}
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
    finest = max(grid.widths[cell] / grid.counts[cell] / (1 if sharp else 8), 1e-9)
    reach = 0 if unit.jump else 6 if sharp and not has_width else 3
    along, across = np.meshgrid(np.arange(-reach, reach + 1.0), np.arange(-2.0, 3) if has_width else [0.0])
    along, across = along.ravel(), across.ravel()
    stride, width_stride = unit.spread
    if not stride:
        stride = {"step": grid.widths[cell], "kink": 0.02}.get(kind, width * (0.1 if sharp else 0.25))
    stride, width_stride = max(stride, finest), width_stride or 0.35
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
        next_stride = stride if unit.jump else max(stride * factors[0], finest)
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


def merit(state: Assessment) -> float:
    """Evidence less costs. A curve that has shown one unit of a kind is likelier to hold another."""
    kinds = [unit.kind for unit in state.units]
    return state.merit + sum(min(1.5 * math.log1p(kinds[:i].count(kind)), 2.5) for i, kind in enumerate(kinds))


class Growth:
    """A search over sets of units for one curve. `state` is the best so far."""

    def __init__(self, problem: Problem, units: tuple[Unit, ...]) -> None:
        self.state = problem.assess(units).settled()

    def _accept(self, state: Assessment) -> bool:
        if merit(state) > merit(self.state) - 5:
            state = state.settled()
        better = merit(state) > merit(self.state)
        if better:
            self.state, state = state, self.state
        return better

    def _try(self, units: Iterable[Unit]) -> bool:
        return self._accept(self.state.problem.assess(tuple(units)))

    def grow(self) -> None:
        """Adds units while they pay. Units that pay only together are found by going on for a while at a loss."""
        self.revise()
        scan, start = Scan(self.state.problem), self.state
        path, losses = self.state, 0
        while len(path.units) < min(MOST_UNITS, len(path.problem.grid) // 8):
            if not (proposals := scan.propose(path.units, path.solution)):
                break
            trial = max((path.problem.assess((*path.units, unit)) for unit in proposals), key=merit)
            if merit(trial) < merit(self.state) - 6 - 2 * losses:
                break
            path = _moved(trial.settled(), len(path.units))
            if self._accept(path):
                losses = 0
                self._try_plateaus()
                path = self.state
            elif (losses := losses + 1) > 2:
                break
        if len(self.state.units) > 1 and self.state is not start:
            self.revise()

    def revise(self) -> None:
        """Moves each unit given the others, and drops those that no longer pay."""
        for number in range(len(self.state.units)):
            # Costs are estimated anew with each move, so a small loss of merit may be no loss at all.
            moved = _moved(self.state, number).settled()
            exchanged = moved.units[number].kind != self.state.units[number].kind
            self.state = moved if merit(moved) > merit(self.state) - (0 if exchanged else 3) else self.state
        for unit in self.state.units:
            self._prune(unit)
        self._try_plateaus()
        self._toggle_trend()

    def _try_plateaus(self) -> None:
        """No single move leads to a plateau from bursts. Two steps are tried at once."""
        state, grid = self.state, self.state.problem.grid
        weights = dict(zip(state.units, state.solution.weights[1:]))
        bursts = [unit for unit in state.units if unit.kind in ("cusp", "bump", "decay", "rise")]
        excursion = np.abs(sum((weights[unit] * state.problem.column(unit) for unit in bursts), np.zeros(len(grid))))
        tried = set()
        for unit in bursts:
            cell = grid.cell(unit.position + unit.width / 4 * {"decay": 1, "rise": -1}.get(unit.kind, 0))
            outside = np.flatnonzero(excursion < 0.4 * excursion[cell])
            before, after = outside[outside < cell], outside[outside > cell]
            if not len(before) or not len(after) or self.state is not state:
                continue
            low, high = grid.bounds[before[-1] + 1], grid.bounds[after[0]]
            inside = [other for other in bursts if low - other.width / 2 <= other.position <= high + other.width / 2]
            if (key := frozenset(inside)) in tried or len(inside) == 1 and unit.kind != "bump":
                continue
            tried.add(key)
            steps = [Unit("step", end, 1.0, excursion[cell], 8.0, ((high - low) / 20, 0.0)) for end in (low, high)]
            trial = state.problem.assess((*(other for other in state.units if other not in inside), *steps)).settled()
            strength = excursion[before[-1] : after[0]] ** 2 @ state.problem.information[before[-1] : after[0]]
            if trial.evidence > state.evidence - 10 - 0.1 * strength / state.problem.dispersion:
                for number in (-2, -1):
                    trial = _moved(trial, len(trial.units) + number, exchange=False).settled()
                self._accept(trial)

    def _prune(self, unit: Unit) -> bool:
        return self._try(other for other in self.state.units if other is not unit)

    def _toggle_trend(self) -> None:
        if all(unit.kind != "trend" for unit in self.state.units):
            trend = _sized(Unit("trend", cost=_TREND_COST), self.state.problem, self.state.units)
            self._try((trend, *self.state.units))


def _sized(trend: Unit, problem: Problem, others: tuple[Unit, ...]) -> Unit:
    _, weight, information = Solution(problem, others, problem.smoother.flat.setting(0)).gains(
        problem.column(trend)[None]
    )
    return replace(trend, size=float(max(abs(weight[0]), 2 * np.sqrt(problem.dispersion / information[0]))))


def _moved(state: Assessment, number: int, exchange: bool = True) -> Assessment:
    unit, before, after = state.units[number], state.units[:number], state.units[number + 1 :]
    if unit.kind == "trend":
        moved = _sized(unit, state.problem, before + after)
    else:
        rest = Solution(state.problem, before + after, state.best)
        moved = (alternatives(unit, rest)[0] if exchange else refine(unit, rest)).best
    return state.problem.assess((*before, moved, *after))
