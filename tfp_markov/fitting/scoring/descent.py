"""Steps of the estimator: every curve solves its small problem in turn, and a data pass checks the result."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...curves import Varying
from ...curves.terms import Cycle
from ...parameters import Array, Positive
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Attached, Point, Sums
from ..smoothing import cycles, shrinkage
from ..smoothing.algebra import invert
from ..smoothing.curve_fit import CurveFit
from .jumps import Located
from .quadratic import Quadratic


class Descent:
    """The present `point` of a fit, the `sums` there, and the search for each varying curve."""

    def __init__(self, data: DataPass, point: Point, sums: Sums) -> None:
        self.data, self.point, self.sums = data, point, sums
        slots, traits = data.slots, data.plan.traits
        self.varying = np.array([isinstance(slot.curve, Varying) for slot in slots])
        positive = [isinstance(slot.curve.constraint, Positive) for slot in slots]
        self.is_scale = np.array([p and slot.curve.parameter in traits.scale for p, slot in zip(positive, slots)])
        self.fits = [CurveFit(int(slot), positive[slot]) for slot in np.flatnonzero(self.varying)]
        self.means = [fit for fit in self.fits if slots[fit.slot].curve.parameter in traits.location]
        # At first, a supple scale would swell wherever the mean is still wrong, and so excuse it.
        self.stiff = [fit for fit in self.fits if self.is_scale[fit.slot] and self.means]
        # Beside a varying mean, a far smaller scale would only measure rounding errors.
        reach = np.log(3e6 / np.sqrt(data.source.size))
        self.lowest = np.where(self.is_scale & bool(self.means), point.values[:, 0] - reach, -np.inf)
        # By how much the last step raised the log-likelihood, and the effective number of weights after it.
        self.gain = 0.0
        self.weights: float = len(slots)
        # Whether the last step solved the exact likelihood, and not only its quadratic model.
        self.was_exact = False
        self.spreads: dict[int, tuple[Array, float]] = {}
        self.leverage = np.zeros((len(slots), 1))
        # The model under which the curves took their final shapes, once only their levels still move.
        self.shaped: Quadratic | None = None

    def release(self) -> None:
        """Lets the scales that were held stiff go."""
        self.stiff = []

    def has_steep_mean(self) -> bool:
        """Whether some mean changes by more than the noise from one cell to the next."""
        slots = [fit.slot for fit in self.means]
        precision = (self.sums.information[slots] / self.data.grid.counts)[:, 1:]
        return bool(np.any(np.diff(self.point.values[slots]) ** 2 * precision > 1))

    def measure(self, point: Point) -> None:
        self.point, self.sums = point, self.data.measure(point)

    def quadratic(self) -> Quadratic:
        score = self.sums.score + self.leverage
        score[(self.point.values < self.lowest[:, None] + 0.01) & (score < 0)] = 0.0
        return Quadratic(self.data, self.varying, self.point, self.sums, score)

    def regrid(self, cuts: Array, jumps: list[Located] | None = None) -> None:
        """Moves to a grid with these cuts, and measures there."""
        old = self.data.grid
        self.data = self.data.regridded(cuts)
        new = self.data.grid

        def carried(rows: Array) -> Array:
            return np.array([np.interp(new.nodes, old.nodes, row) for row in rows])

        values = carried(self.point.values)
        for jump in jumps or []:
            jump.carry(old, new, values)
        self.leverage = carried(self.leverage / old.counts) * new.counts
        self.measure(replace(self.point, values=values))

    def step(self, effort: str) -> float:
        """Moves to the optimum of the quadratic model. Returns the squared length of the move per effective weight."""
        quadratic = self.quadratic()
        coupling = np.abs(self.sums.correlation - np.eye(len(self.varying)))[np.ix_(self.varying, self.varying)]
        # Only the last steps need a fine average over the smoothness.
        settings = 1 if effort == "pilot" else 12 if len(self.fits) < 20 and effort != "grow" else 4
        exact = np.zeros(len(self.varying), bool)
        for sweep in range(8 if coupling.max(initial=0) > 0.5 else 1):
            before = quadratic.expected()[0]
            for fit in self.fits:
                members = quadratic.members(fit.slot)
                stiff = fit in self.stiff
                local = quadratic.local(fit.slot, quadratic.side(fit.slot, members), stiff)
                if searched := not sweep and effort != "hold":
                    fit.search(local, "pilot" if stiff else effort)
                if searched and self._tune_terms(quadratic, fit, members, local):
                    local = quadratic.local(fit.slot, quadratic.side(fit.slot, members), stiff)
                values, side_step = fit.solve(local, settings, searched)
                quadratic.move_curve(fit.slot, np.maximum(values, self.lowest[fit.slot]) - local.values)
                exact[fit.slot] = local.is_exact
                quadratic.move_side(members, side_step)
            if sweep and abs(quadratic.expected()[0] - before) < 0.02 * self.weights:
                break
        if not self.fits or self.sums.pairs is None and len(self.point.weights):
            members = quadratic.members(None)
            side = quadratic.side(None, members)
            quadratic.move_side(members, invert(side.gram) @ side.score)
        expected, length = quadratic.expected()
        target, offset_length = self._with_offsets(quadratic.point)
        self.was_exact = bool(exact[self.varying].all()) and not len(self.point.weights)
        target = self._limited(target, exact)
        astray = self._astray(target.values - self.point.values, quadratic.bounded)
        if not self._search_line(target, expected, length, bool(exact.any())):
            return 0.0
        self._note_leverage()
        weights = self.weights = len(self.varying) + len(self.point.weights) + sum(fit.weights for fit in self.fits)
        return float(max((length / self.sums.dispersion.mean() + offset_length) / weights, astray))

    def _astray(self, change: Array, bounded: Array) -> float:
        """A move of one bounded constant, or a long one in a few cells, would go unseen among hundreds of weights."""
        constants = ~self.varying & bounded
        moves = change[constants, 0] ** 2 * np.minimum(np.diag(self.sums.total)[constants], 100) / 3
        return float(moves.max(initial=0))

    def _tune_terms(self, quadratic: Quadratic, fit: CurveFit, members: Array, local: Any) -> bool:
        point = quadratic.point
        own = [n for n, (slot, term) in enumerate(point.terms) if slot == fit.slot and term.orders]
        if not own:
            return False
        fit.solve(local, 1)
        solution = fit.candidates[0].solution
        for number in own:
            columns = np.arange(len(point.weights))[point.columns[number]]
            rows = solution.own + np.flatnonzero(np.isin(members, len(self.varying) + columns))
            root, weights = solution.root[rows], point.weights[columns]
            term = shrinkage.tune(
                point.terms[number].term, weights + solution.weights[rows], local.dispersion * root @ root.T
            )
            point = point.with_term(number, Attached(fit.slot, term), weights)
        quadratic.point = point
        return True

    def _with_offsets(self, point: Point) -> tuple[Point, float]:
        length = 0.0
        for number, slot in enumerate(self.data.slots if point.offsets.size else []):
            if slot.curve.random_effect:
                score, information = self.sums.by_series[:, number]
                score = score - information * score.sum() / information.sum()
                scale = self.sums.dispersion[number]
                offsets, sd, spread = shrinkage.random_effects(
                    point.offsets[number], score / scale, information / scale
                )
                change = offsets - point.offsets[number]
                if slot.curve.constraint.bounded:
                    change = np.clip(change, -1, 1)
                # The level has had its own step, so together they leave the weighted mean where that put it.
                mean = information @ change / information.sum()
                point.offsets[number] += change
                point.values[number] -= mean
                self.spreads[number] = sd, spread
                length += information @ (change - mean) ** 2 / scale
        return point, length

    def _limited(self, target: Point, exact: Array) -> Point:
        """The target with bounded parameters kept to moves that their model can be trusted for."""
        limits = np.where(exact, 4.0, np.where(self.data.bounded, 1.5, np.inf))
        # Levels may trade off against each other, so they are cut back together.
        levels = np.abs((target.values - self.point.values).mean(axis=1)) / limits
        target = self.point.towards(target, 1 / max(levels.max(), 1.0))
        change = np.clip(target.values - self.point.values, -1.5 * limits[:, None], 1.5 * limits[:, None])
        return replace(target, values=self.point.values + change)

    def _search_line(self, target: Point, expected: float, length: float, exact: bool) -> bool:
        """Halves the step while the likelihood falls short of the model. It may fall: the prior pulls too."""
        start, sums = self.point, self.sums
        slope, scatter = expected + length / 2, min(sums.dispersion.max(), 5.0)
        for share in (1.0, 0.5, 0.25, 0.1, 0.03):
            trial = self._retimed(start.towards(target, share))
            trial_sums = self.data.run(trial)
            # A scale that was solved exactly may lose more than its quadratic model says, and rightly so. But the
            # prior can claim back no more than the weights had gained.
            allowed = (3.0 if exact else 1.5) * min(share * slope - share**2 * length / 2, 0.0)
            allowed = (
                max(allowed - min(0.2 * share**2 * length, self.weights / 2), -4 * self.weights * scatter - 30) - 3
            )
            if trial_sums.is_finite and trial_sums.log_prob - sums.log_prob > allowed:
                self.gain = trial_sums.log_prob - sums.log_prob
                self.was_exact &= share == 1
                self.point, self.sums = trial, self.data.measure(trial, trial_sums)
                return True
        return False

    def _retimed(self, point: Point) -> Point:
        """The point with its cycles brought up to date."""
        updated = point
        for number, ((slot, term), columns) in enumerate(zip(point.terms, point.columns)):
            if isinstance(term, Cycle):
                weights = point.weights[columns]
                if cycles.is_stale(term, weights):
                    term, weights = cycles.retimed(term, weights)
                updated = updated.with_term(number, Attached(slot, term), weights)
        return updated

    def _note_leverage(self) -> None:
        """A fitted mean absorbs some noise, which biases whatever sets its information: a scale, a rate of reversion.

        As in restricted likelihood, their scores get the derivative of the mean's Laplace volume.
        """
        self.leverage = np.zeros_like(self.sums.score)
        means = [fit for fit in self.means if fit.candidates]
        elasticity = self._elasticities() if means else np.zeros(0)
        for fit in means:
            solution = max(fit.candidates, key=lambda candidate: candidate.share).solution
            leverage = np.minimum(solution.leverage(), 0.9 * self.data.grid.counts)
            self.leverage -= elasticity[:, fit.slot, None] * leverage / 2

    def _elasticities(self) -> Array:
        """The derivative of each slot's log information (columns) with respect to each slot's level (rows)."""
        slots = self.data.slots
        components = np.array([slot.component for slot in slots])
        result = -2.0 * self.is_scale[:, None] * (components[:, None] == components)
        rates = [
            n for n, slot in enumerate(slots) if isinstance(slot.curve.constraint, Positive) and not self.is_scale[n]
        ]
        if self.sums.pairs is not None and (rates or self.is_scale.sum() > len(set(components[self.is_scale]))):
            for slot in [*rates, *np.flatnonzero(self.is_scale)]:
                moved = np.diag(self.data.run(self.point.moved(slot, 0.01)).total) / np.diag(self.sums.total)
                result[slot] = (
                    np.nan_to_num(np.log(moved) / 0.01, posinf=0, neginf=0) * self.data.plan.traits.has_information
                )
        return result
