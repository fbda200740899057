"""Decides which cycles each varying curve has, and how many harmonics each needs."""

import numpy as np

from ...curves import Varying
from ...curves.terms import Cycle
from ...parameters import Array
from ..likelihood.point import Attached
from ..smoothing import cycles
from ..smoothing.curve_fit import CurveFit
from ..smoothing.cycles import Periodogram
from ..smoothing.grid import BASE_CELLS
from ..smoothing.problem import prior_gain
from .descent import Descent
from .requested import given_cycles

MOST_CYCLES = 5
# In turns over the data: the slowest cycle that counts as one, and the slowest that is sought before units grow.
_FEWEST_TURNS, _SLOW = 2.8, 12.0
# Minus the log prior odds of a daily, weekly or yearly cycle in dated data.
_CALENDAR_COST = 3.5


class Seasons:
    """The search for cycles in one fit. `gains` holds the evidence that each slot's cycles brought."""

    def __init__(self, descent: Descent, usual_step: float) -> None:
        self.descent, self.usual_step = descent, usual_step
        self.gains = np.zeros(len(descent.varying))
        self.rejected: dict[int, list[float]] = {fit.slot: [] for fit in descent.fits}
        axis, length = descent.data.model.axis, descent.data.grid.length
        # On the trading clock, a weekly pattern says how long a weekend is, not how a parameter moves.
        self.fastest = length / (axis.length("10 days") if axis.clock == "trading" else 2 * usual_step) * 1.001
        periods = [axis.length(name) for name in ("1 day", "1 week", "1 year")] if axis.dated else []
        self.calendar = [length / period for period in periods if 1.9 < length / period <= self.fastest]

    def _candidate(self, periodogram: Periodogram, taken: Array, slot: int, band: tuple[float, float]) -> float | None:
        """The frequency to try next: one of the calendar's if it shows, or else the periodogram's peak."""
        for turns in self.calendar:
            orders = turns * np.arange(1, 4)
            fresh = np.abs(np.append(taken, self.rejected[slot]) - turns).min(initial=np.inf) > 0.5
            orders = orders[(np.abs(orders[:, None] - taken) > 0.5).all(axis=1)]
            if (
                fresh
                and (turns >= _SLOW or band[0] < _SLOW)
                and np.cumsum(periodogram.contrast(orders) - 1.5).max() > 4
            ):
                return turns
        return periodogram.peak(np.append(taken, self.rejected[slot]), *band)

    def add_given(self) -> None:
        """Attaches the seasons that the user knows, shortest first, so that a week leaves its days to them."""
        descent = self.descent
        point = descent.point
        for fit in descent.fits:
            curve = descent.data.slots[fit.slot].curve
            assert isinstance(curve, Varying)
            for cycle in given_cycles(curve, descent.data, 3, self._variance(fit)):
                point = point.with_term(len(point.terms), Attached(fit.slot, cycle))
        if point is not descent.point:
            descent.measure(point)
            descent.step("pilot")

    def search(self, effort: str, coarse: bool = False) -> bool:
        """Adds the most promising cycle and missing harmonics to each curve. Returns whether anything was added.

        A `coarse` search sees only what the grid resolves, and needs no data pass for that.
        """
        descent, grid = self.descent, self.descent.data.grid
        periodograms = self._periodograms(coarse)
        band = (_SLOW if effort == "pilot" else _FEWEST_TURNS, min(self.fastest, 2 * _SLOW if coarse else np.inf))
        before, trials, extended = descent.point, [], False
        point = before
        for fit, periodogram in zip(descent.fits, periodograms):
            if fit in descent.stiff:
                continue
            variance = self._variance(fit)
            own = [n for n, (slot, term) in enumerate(point.terms) if slot == fit.slot and isinstance(term, Cycle)]
            for number in own:
                term, weights = point.terms[number].term, point.weights[point.columns[number]]
                assert isinstance(term, Cycle)
                turns = grid.length / term.period
                others = self._frequencies(point.terms, fit.slot, but=number)
                harmonics = periodogram.harmonics(turns, term.harmonics, others, 0)
                if len(harmonics) > len(term.harmonics):
                    wider, weights = cycles.with_harmonics(term, weights, harmonics, variance)
                    point, extended = point.with_term(number, Attached(fit.slot, wider), weights), True
            taken = self._frequencies(point.terms, fit.slot)
            if len(own) < MOST_CYCLES and (found := self._candidate(periodogram, taken, fit.slot, band)):
                harmonics = periodogram.harmonics(found, np.zeros(0, int), taken, 1)
                if len(harmonics):
                    trials.append((fit, len(point.terms), found))
                    cycle = cycles.new_cycle(grid.length / found, grid, found not in self.calendar, harmonics, variance)
                    cycle = cycle.on(descent.data.model.axis, bool(descent.data.bounded[fit.slot]))
                    point = point.with_term(len(point.terms), Attached(fit.slot, cycle))
        if point is before:
            return False
        sums = descent.sums
        descent.measure(point)
        for fit, number, found in reversed(trials):
            gain = self._gain(fit, number, effort) - (
                _CALENDAR_COST if found in self.calendar else cycles.cycle_cost(found)
            )
            if gain > 0:
                self.gains[fit.slot] += gain
                extended = True
            else:
                self.rejected[fit.slot].append(found)
                point = point.with_term(number, None)
        if not extended:
            descent.point, descent.sums = before, sums
            return False
        if point is not descent.point:
            descent.measure(point)
        return True

    def _frequencies(self, terms: tuple[Attached, ...], slot: int, but: int = -1) -> Array:
        length = self.descent.data.grid.length
        own = [term for n, (owner, term) in enumerate(terms) if owner == slot and n != but]
        return np.concatenate([np.zeros(0), *(t.harmonics * length / t.period for t in own if isinstance(t, Cycle))])

    def _variance(self, fit: CurveFit) -> float:
        """A prior variance for new weights that is wide but proper, until it is tuned."""
        descent = self.descent
        per_step = descent.sums.total[fit.slot, fit.slot] / descent.data.grid.counts.sum()
        return float(descent.sums.dispersion[fit.slot] / max(per_step, 1e-290) + descent.point.values[fit.slot].var())

    def _periodograms(self, coarse: bool) -> list[Periodogram]:
        descent, grid = self.descent, self.descent.data.grid
        periodograms = [
            Periodogram(grid, max(self.usual_step, coarse * grid.length / BASE_CELLS)) for _ in descent.fits
        ]
        # A supple smooth part may have absorbed a cycle, so it is put back into the scores.
        absorbed = [self._absorbed(fit) for fit in descent.fits]

        if coarse:
            for fit, periodogram, smooth in zip(descent.fits, periodograms, absorbed):
                periodogram.add(grid.nodes, descent.sums.score[fit.slot] + descent.sums.information[fit.slot] * smooth)
        else:
            for chunk, rows in descent.data.rows(descent.point):
                for fit, periodogram, smooth in zip(descent.fits, periodograms, absorbed):
                    restored = np.asarray(rows.information(fit.slot, fit.slot)) * smooth[rows.cell.numpy()]
                    periodogram.add(chunk.times, restored + rows.score[fit.slot].numpy())
        for fit, periodogram in zip(descent.fits, periodograms):
            periodogram.finish(max(descent.sums.squares[fit.slot], descent.sums.total[fit.slot, fit.slot], 1e-290))
        return periodograms

    def _absorbed(self, fit: CurveFit) -> Array:
        grid, values = self.descent.data.grid, self.descent.point.values[fit.slot]
        root = np.sqrt(self.descent.sums.information[fit.slot])
        stiff = np.column_stack(
            [np.polynomial.legendre.legvander(2 * grid.u - 1, 2), *(u.column(grid) for u in fit.best.units)]
        )
        centred = values - values.mean()
        return centred - stiff @ np.linalg.lstsq(stiff * root[:, None], centred * root)[0]

    def _gain(self, fit: CurveFit, number: int, effort: str) -> float:
        """The evidence that cycle `number` adds, with the smoothness tuned again with it and without it."""
        quadratic = self.descent.quadratic()
        point, slots = quadratic.point, len(quadratic.slots)
        columns = np.arange(len(point.weights))[point.columns[number]]
        quadratic.move_side(slots + columns, -point.weights[columns])
        members = quadratic.members(fit.slot)
        term = point.terms[number].term
        members = members[~np.isin(members, slots + columns[-Cycle.EXTRAS :])]
        side, mine = quadratic.side(fit.slot, members), np.isin(members, slots + columns)
        local, hypothesis = quadratic.local(fit.slot, side), fit.best
        rough_only = effort == "pilot" and self.descent.data.grid.length / term.period > 40  # type: ignore[attr-defined]
        without = hypothesis.problem(local, side.select(~mine)).assess(hypothesis.units, rough_only)
        state = hypothesis.problem(local, side).assess(hypothesis.units, rough_only)
        # The evidence under the present wide prior is converted to one under priors as wide as the weights.
        solution = state.solution
        rows = solution.own + np.flatnonzero(mine)
        errors = np.square(solution.root[rows]).sum(axis=1)
        squared_z = solution.weights[rows] ** 2 / errors / local.dispersion
        pairs = np.add(*np.split(squared_z, 2)) / 2
        retuned = 2 * np.maximum(prior_gain(pairs), np.where(np.arange(len(pairs)) > 0, -0.2, -np.inf)).sum()
        return float(state.evidence - without.evidence - (squared_z + np.log(errors)).sum() / 2 + retuned)
