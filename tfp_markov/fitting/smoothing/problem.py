"""The small problem: a weighted linear model for one curve, whose size does not depend on the data's.

Near the current curve, the log-likelihood is (bᵀ f - fᵀ W f / 2) / dispersion, with W the information per cell.
The curve f is a level, plus grown units, plus a smooth part. Side columns are everything else that is learned with it.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from ...parameters import Array
from .algebra import cholesky, inverse_root
from .grid import Grid
from .smooth import TIERS, Family, Setting, Smoother
from .units import Unit


class Exact(Protocol):
    """The log-likelihood of the cells where it is known beyond its quadratic model."""

    def at(self, curve: Array) -> tuple[float, Array]:
        """The gain over the curve of the data pass, and the score per cell."""

    def towards(self, current: Array, curve: Array) -> Array | None:
        """Where to expand next after a scoring step to `curve`, or None if the quadratic model holds that far."""


@dataclass(eq=False)
class Side:
    """Other unknowns, as steps from where they stand: their information with each cell and each other, and score."""

    cross: Array
    gram: Array
    score: Array

    def select(self, kept: Array) -> "Side":
        return Side(self.cross[:, kept], self.gram[np.ix_(kept, kept)], self.score[kept])

    def essential(self, information: Array) -> "Side":
        """The few combinations that a slow change of the curve could be mistaken for."""
        if not len(self.score):
            return self
        whiten = inverse_root(self.gram)
        cross = self.cross @ whiten
        starts = np.unique(np.linspace(0, len(information), 96, endpoint=False).astype(int))
        coarse = np.add.reduceat(cross, starts) / np.sqrt(np.add.reduceat(information, starts))[:, None]
        overlap, directions = np.linalg.eigh(coarse.T @ coarse)
        directions = directions[:, overlap > 0.1][:, -8:]
        return Side(cross @ directions, np.eye(directions.shape[1]), self.score @ whiten @ directions)


@dataclass(eq=False)
class Assessment:
    """The evidence for a set of units, and how probable each setting of the smoothness then is."""

    units: tuple[Unit, ...]
    evidence: float
    problem: "Problem"
    families: list[Family]
    probabilities: Array
    rough_only: bool
    is_settled: bool = False

    @property
    def merit(self) -> float:
        return self.evidence - sum(unit.cost for unit in self.units)

    @cached_property
    def weights(self) -> Array:
        return np.concatenate([family.weights for family in self.families])

    def setting(self, number: int) -> Setting:
        for family in self.families:
            if number < len(family.baseline):
                break
            number -= len(family.baseline)
        return family.setting(number)

    @cached_property
    def best(self) -> Setting:
        return self.setting(int(self.probabilities.argmax()))

    @cached_property
    def solution(self) -> "Solution":
        return Solution(self.problem, self.units, self.best)

    def settled(self) -> "Assessment":
        """The assessment with its problem expanded around its own solution, where the exact likelihood allows that.

        The smoothness may swing between expansions, so each is judged by what its solution really gains.
        """
        state, best = self, None
        for _ in range(5):
            problem = state.problem
            if (
                self.is_settled
                or not problem.exact
                or (further := problem.exact.towards(problem.current, state.solution.curve)) is None
            ):
                return state if best is None or state.evidence > best.evidence else best
            judged = replace(state, evidence=state.evidence - problem.shortfall(state.solution.curve), is_settled=True)
            best = judged if best is None or judged.evidence > best.evidence else best
            state = problem.around(further).assess(state.units, self.rough_only)
        return best or state

    def representatives(self, count: int) -> list[tuple[float, Setting]]:
        """Settings at even quantiles of wiggliness, stiffest first, with their shares."""
        # That a curve is constant is a likely truth. That a few units are all there is to it is far less likely.
        probabilities = self.probabilities.copy()
        probabilities[0] *= 0.2 if self.units else 1.0
        order = np.argsort(self.weights)
        ranks = np.searchsorted(np.cumsum(probabilities[order]) / probabilities.sum(), (np.arange(count) + 0.5) / count)
        return [
            (times / count, self.setting(order[rank])) for rank, times in zip(*np.unique(ranks, return_counts=True))
        ]


class Problem:
    """One curve's quadratic model around `current`, whose `score` per cell is given."""

    def __init__(
        self, grid: Grid, smoother: Smoother, current: Array, score: Array, dispersion: float, side: Side
    ) -> None:
        self.grid, self.smoother, self.dispersion, self.side = grid, smoother, dispersion, side
        self.information = information = smoother.information
        # Without its mean, a curve far from zero keeps its precision.
        self.centre = information @ current / information.sum()
        centred = current - self.centre
        self.linear = score + information * centred
        self.side_linear = side.score + centred @ side.cross
        self._at_current = self.linear @ centred - information @ centred**2 / 2
        self._columns: dict[Unit, Array] = {}
        self.current = current
        self.exact: Exact | None = None

    def around(self, curve: Array) -> "Problem":
        """The problem expanded anew around `curve`, by the exact likelihood. Its evidences stay comparable."""
        assert self.exact
        gain, score = self.exact.at(curve)
        moved, centred = copy.copy(self), curve - self.centre
        moved.current, moved.linear = curve, score + self.information * centred
        moved._at_current = moved.linear @ centred - self.information @ centred**2 / 2 - gain
        return moved

    def shortfall(self, curve: Array) -> float:
        """By how much the exact log-likelihood of `curve` lies below its quadratic model."""
        assert self.exact
        centred = curve - self.centre
        modelled = self.linear @ centred - self.information @ centred**2 / 2 - self._at_current
        return float(modelled - self.exact.at(curve)[0]) / self.dispersion

    def column(self, unit: Unit) -> Array:
        if unit not in self._columns:
            self._columns[unit] = unit.column(self.grid)
        return self._columns[unit]

    def system(self, units: Sequence[Unit]) -> tuple[Array, Array, Array]:
        """The level's and the units' columns; the information of all unknowns and of b with each cell; their Gram."""
        own = 1 + len(units)
        rows = np.empty((2 * own + len(self.side.score) + 1, len(self.grid)))
        rows[0], rows[2 * own : -1], rows[-1] = 1.0, self.side.cross.T, self.linear
        for number, unit in enumerate(units):
            rows[1 + number] = self.column(unit)
        np.multiply(rows[:own], self.information, out=rows[own : 2 * own])
        shapes, weighted = rows[:own].T, rows[own:].T
        gram = np.zeros((weighted.shape[1],) * 2)
        gram[:own] = shapes.T @ weighted
        gram[own:, :own] = gram[:own, own:].T
        gram[own:-1, own:-1] = self.side.gram
        gram[own:-1, -1] = gram[-1, own:-1] = self.side_linear
        for number, unit in enumerate(units, 1):
            gram[number, number] += self.dispersion / unit.size**2
        return shapes, weighted, gram

    def assess(self, units: Sequence[Unit], rough_only: bool = False) -> Assessment:
        """The log evidence, relative to the log-likelihood of the current curve, summed over all smoothness."""
        _, weighted, gram = self.system(units)
        log_prior = sum(np.log(self.dispersion / unit.size**2) for unit in units) / 2

        def evidences(families: list[Family]) -> Array:
            reduced = gram - np.concatenate([family.reduce(weighted) for family in families])
            # With a large last entry the factor exists, and its last row solves for b along the way.
            explained = -reduced[:, -1, -1]
            reduced[:, -1, -1] = 1e100
            factor = cholesky(reduced)
            explained += np.square(factor[:, -1, :-1]).sum(axis=1)
            volume = np.log(np.diagonal(factor, axis1=1, axis2=2)[:, :-1]).sum(axis=1)
            baseline = np.concatenate([family.baseline for family in families])
            result = baseline + (explained / 2 - self._at_current) / self.dispersion - volume + log_prior
            return np.where(np.isfinite(result), result, -1e300)

        smoother = self.smoother
        survey = smoother.survey
        best = int(evidences([survey]).argmax())
        families: list[Family] = [smoother.flat, smoother.rough(survey.roughness[best])]
        weights, rough = survey.weights[best], 1 + len(families[1].baseline)
        useful = 0 if rough_only else sum(weights >= t.needed_from for t in TIERS)
        families += [smoother.tier(number) for number in range(min(useful, 2))]
        log_evidences = evidences(families)
        # The costly tiers are built only when the cheap ones are stretched.
        while (number := len(families) - 2) < useful:
            leader = int(log_evidences.argmax())
            if (
                leader >= rough
                and np.concatenate([f.weights for f in families])[leader] < TIERS[number].needed_from / 2
            ):
                break
            families.append(smoother.tier(number))
            log_evidences = np.append(log_evidences, evidences(families[-1:]))
        probabilities = np.exp(log_evidences - log_evidences.max())
        total = probabilities.sum()
        return Assessment(
            tuple(units), float(log_evidences.max() + np.log(total)), self, families, probabilities / total, rough_only
        )


class Solution:
    """The posterior under one setting of the smoothness. Unknowns are ordered: level, units, side."""

    def __init__(self, problem: Problem, units: Sequence[Unit], setting: Setting) -> None:
        self.problem, self.units, self.setting = problem, tuple(units), setting
        shapes, weighted, gram = problem.system(units)
        self.own = shapes.shape[1]
        smoothed = setting.solve(weighted)
        reduced = gram - weighted.T @ smoothed
        self.root = inverse_root(reduced[:-1, :-1])
        self.weights = self.root @ (self.root.T @ reduced[:-1, -1])
        # How the curve moves with each unknown, once the smooth part has adapted.
        self.directions = -smoothed[:, :-1]
        self.directions[:, : self.own] += shapes
        smooth = smoothed[:, -1] - smoothed[:, :-1] @ self.weights
        self.curve = problem.centre + smooth + shapes @ self.weights[: self.own]
        self._unexplained = weighted[:, :-1] - problem.information[:, None] * smoothed[:, :-1]

    @cached_property
    def residual(self) -> Array:
        """The score per cell that the solution leaves."""
        problem = self.problem
        fitted = problem.information * (self.curve - problem.centre) + problem.side.cross @ self.weights[self.own :]
        return problem.linear - fitted

    @cached_property
    def _projector(self) -> Array:
        return self._unexplained @ self.root

    def gains(self, candidates: Array) -> tuple[Array, Array, Array]:
        """For candidate units (candidates, cells): the evidence that each would add, its weight, and its information.

        Each is judged under a prior as wide as its own weight, or its standard error if that is larger.
        """
        weighted = candidates * self.problem.information
        plain = np.einsum("ij,ij->i", weighted, candidates)
        information = plain - self.setting.quadratic(weighted.T) - np.square(candidates @ self._projector).sum(axis=1)
        # A unit of which the rest leaves less than a step's worth is not determined at all.
        squares = np.square(candidates)
        one_step = plain / np.maximum(squares @ self.problem.grid.counts, 1e-300) * squares.max(axis=1)
        determined = information > np.maximum(0.5 * one_step, 1e-9 * plain)
        information = np.where(determined, information, plain + 1e-300)
        score = np.where(determined, candidates @ self.residual, 0.0)
        gains = prior_gain(score**2 / information / self.problem.dispersion)
        return np.where(determined, gains, -10.0), score / information, information

    def leverage(self) -> Array:
        """Each cell's share of the effective number of weights, given the side."""
        own = self.directions[:, : self.own] @ self.root[: self.own, : self.own]
        variance = np.square(np.hstack([self.setting.factor, own])).sum(axis=1)
        return self.problem.information * (variance + (self.setting.chain()[0] ** 2 if self.setting.chain else 0.0))

    def leftover(self, shapes: Array) -> Array:
        """What remains of `shapes` (cells, count) once the rest of the model has adapted to them."""
        adapted = self.setting.solve(shapes * self.problem.information[:, None])
        return shapes - adapted - self.directions @ (self.root @ (self._projector.T @ shapes))


def prior_gain(squared_z: Array) -> Array:
    """The log Bayes factor of one weight with this squared z-score, under a Normal prior as wide as its estimate."""
    width = np.maximum(squared_z, 4.0)
    return (squared_z * width / (1 + width) - np.log1p(width)) / 2
