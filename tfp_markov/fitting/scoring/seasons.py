"""Chooses each curve's cycles and their harmonics. Frequencies are turns over the data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...curves import Varying
from ...curves.terms import Cycle
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Attached, Point
from ..smoothing import cycles
from ..smoothing.curve import PILOT
from ..smoothing.grid import BASE_CELLS
from ..smoothing.linear import log_bayes_factor
from .requested import given_cycles, usual_step
from .state import State
from .step import step
from .working import WorkingModel

MOST_CYCLES = 5
# The slowest cycle that counts as one, the slowest that is sought before local features, and the slowest that only
# a rough curve could mimic. Tuned on the benchmark curves.
_FEWEST_TURNS, _SLOW, _FAST = 2.8, 12.0, 40.0
# Minus the log prior odds of a daily, weekly or yearly cycle in dated data.
_CALENDAR_OCCAM = 3.5
_FIRST_HARMONICS = 3
# A rough curve's spectrum is never quite its prior's, so where that has power a cycle must gain this much more.
# Without it, 3 of 48 GJR-GARCH paths with skewed noise had a cycle.
_OTHER_SPECTRUM = 3.5
# Steps times squared slots, which is about twice the numbers in a pass's rows: 0.4 GB.
_MOST_KEPT = 1e8


def with_given(state: State) -> State:
    """Attaches the cycles whose periods the user knows."""
    point = state.point
    for slot, (curve, _) in enumerate(state.data.slots):
        if isinstance(curve, Varying):
            for cycle in given_cycles(curve, state.data, _FIRST_HARMONICS, wide_variance(state, slot)):
                point = point.with_term(len(point.terms), Attached(slot, cycle))
    return state if point is state.point else step(state.at(point), PILOT)


def with_found(state: State, slow: bool, coarse: bool = False) -> State:
    """Adds missing harmonics to each curve, and its most promising cycle if that pays. Else returns the same state.

    A `coarse` search sees only the slow cycles that the grid resolves, and needs no data pass.
    """
    axis, grid, spacing = state.data.model.axis, state.data.grid, usual_step(state.data)
    fastest, calendar = _sought(state.data, spacing)
    band = _FEWEST_TURNS if slow else _SLOW, min(fastest, 2 * _SLOW if coarse else np.inf)
    point, trials, widened = state.point, [], False
    slots = [slot for slot in state.curves if not (state.is_penalised(slot) or state.is_timeless(slot))]
    for slot, periodogram in zip(slots, _periodograms(state, slots, spacing, coarse)):
        variance = wide_variance(state, slot)
        for number, term in (own := _cycles(point, slot)).items():
            others = _frequencies(point.with_term(number, None), slot, grid.length)
            harmonics = periodogram.harmonics(grid.length / term.period, term.harmonics, others, 0)
            if len(harmonics) > len(term.harmonics):
                wider, weights = cycles.with_harmonics(term, point.weights[point.columns[number]], harmonics, variance)
                point, widened = point.with_term(number, Attached(slot, wider), weights), True
        taken = _frequencies(point, slot, grid.length)
        barred = np.append(taken, [t for owner, t, odds in state.cycles_tried if owner == slot and not odds > 0])
        shown = (
            t
            for t in calendar
            if np.all(np.abs(barred - t) > cycles.RESOLUTION)
            and ((slow or t >= _SLOW) and periodogram.shows(t, taken) or periodogram.shows_lines(t, taken, band[0]))
        )
        turns = next(shown, None) or periodogram.peak(barred, *band)
        if turns and len(own) < MOST_CYCLES and len(harmonics := periodogram.harmonics(turns, np.zeros(0), taken, 1)):
            trials.append((slot, len(point.terms), turns))
            cycle = cycles.new_cycle(grid.length / turns, grid, turns not in calendar, harmonics, variance)
            point = point.with_term(len(point.terms), Attached(slot, cycle.on(axis, bool(state.data.bounded[slot]))))
    if point is state.point:
        return state
    trial, tried = state.at(point), state.cycles_tried
    for slot, number, turns in reversed(trials):
        odds = _log_bayes_factor(trial, slot, number, turns, not slow and turns > _FAST)
        odds -= _CALENDAR_OCCAM if turns in calendar else float(cycles.cycle_occam(turns))
        point, tried = point if odds > 0 else point.with_term(number, None), (*tried, (slot, turns, odds))
    if not widened and len(point.terms) == len(state.point.terms):
        return replace(state, cycles_tried=tried)
    return replace(trial if point is trial.point else trial.at(point), cycles_tried=tried)


def hints_at_cycle(periodogram: cycles.Periodogram, data: DataPass, spacing: float) -> bool:
    """Whether a curve with no cycle so far would be given one to try."""
    (fastest, calendar), none = _sought(data, spacing), np.zeros(0)
    return any(periodogram.shows(t, none) for t in calendar) or bool(periodogram.peak(none, _FEWEST_TURNS, fastest))


def _sought(data: DataPass, spacing: float) -> tuple[float, list[float]]:
    """The highest frequency, and those of the calendar up to it."""
    axis, length = data.model.axis, data.grid.length
    # On the trading clock, a weekly pattern says how long a weekend is, not how a parameter moves.
    fastest = length / (axis.length("10 days") if axis.clock == "trading" else 2 * spacing) * 1.001
    calendar = [length / axis.length(name) for name in ("1 day", "1 week", "1 year") if axis.dated]
    return fastest, [turns for turns in calendar if 1.9 < turns <= fastest]


def _cycles(point: Point, slot: int) -> dict[int, Cycle]:
    return {n: term for n, (owner, term) in enumerate(point.terms) if owner == slot and isinstance(term, Cycle)}


def _frequencies(point: Point, slot: int, span: float) -> Array:
    return np.array([k * span / cycle.period for cycle in _cycles(point, slot).values() for k in cycle.harmonics])


def wide_variance(state: State, slot: int) -> float:
    """A prior variance for new weights that is wide but proper, until it is tuned."""
    per_step = state.sums.total[slot, slot] / state.data.grid.masses.sum()
    return float(state.sums.dispersion[slot] / max(per_step, 1e-290) + state.point.values[slot].var())


def _periodograms(state: State, slots: list[int], spacing: float, coarse: bool) -> Iterator[cycles.Periodogram]:
    """Of the scores at a quadratic plus the local features, since a wiggly curve may have absorbed a cycle."""
    grid, sums = state.data.grid, state.sums
    # One pass serves all slots, if memory allows.
    is_shared = not coarse and len(slots) > 1 and state.data.source.size * len(sums.total) ** 2 < _MOST_KEPT
    kept = list(state.data.rows(state.point)) if is_shared else None
    for slot in slots:
        centred = state.point.values[slot] - state.point.values[slot].mean()
        features, root = (f.column(grid) for f in state.curves[slot].best.features), np.sqrt(sums.information[slot])
        basis = np.column_stack([np.polynomial.legendre.legvander(2 * grid.u - 1, 2), *features])
        absorbed = centred - basis @ np.linalg.lstsq(basis * root[:, None], centred * root)[0]
        information = max(sums.squares[slot], sums.total[slot, slot], 1e-290)
        if coarse:
            cells = [(grid.nodes, sums.score[slot] + sums.information[slot] * absorbed)]
            yield cycles.Periodogram(grid, max(spacing, grid.length / BASE_CELLS), cells, information)
            continue
        steps = (
            (chunk.times, np.asarray(rows.information(slot, slot)) * absorbed[rows.cell] + np.asarray(rows.score[slot]))
            for chunk, rows in kept or state.data.rows(state.point)
        )
        yield cycles.Periodogram(grid, spacing, steps, information)


def _log_bayes_factor(state: State, slot: int, number: int, turns: float, rough_only: bool) -> float:
    """For the new cycle that is term `number`, with the smoothness tuned again with it and without it."""
    working, best = WorkingModel.at(state), state.curves[slot].best
    own, unknowns = len(state.data.slots) + np.r_[state.point.columns[number]], working.beside(slot)
    unknowns = unknowns[~np.isin(unknowns, own[-Cycle.EXTRAS :])]
    curve, mine = working.curve(slot, working.nuisance(slot, unknowns)), np.isin(unknowns, own)
    model = best.linear(curve, curve.nuisance)
    without = replace(model, nuisance=model.nuisance.select(~mine)).assess(best.features, rough_only)
    full = model.assess(best.features, rough_only)
    # The evidence under the present wide prior is converted to one under priors as wide as the weights.
    rows = full.solution.own + np.flatnonzero(mine)
    errors = np.square(full.solution.root[rows]).sum(axis=1)
    squared_z = full.solution.weights[rows] ** 2 / errors / curve.dispersion
    by_harmonic = 2 * log_bayes_factor(np.add(*np.split(squared_z, 2)) / 2)
    # An idle higher harmonic will be shrunk away, so it costs little.
    retuned = by_harmonic[0] + np.maximum(by_harmonic[1:], -0.4).sum()
    prior = full.solution.prior
    doubt = _OTHER_SPECTRUM * min(prior.edf / turns, 1.0) if prior.chain else 0.0
    return float(full.evidence - without.evidence - (squared_z + np.log(errors)).sum() / 2 + retuned - doubt)
