"""The quadratic model of one data pass, in which the curves take turns to move before the next pass."""

from dataclasses import replace

import numpy as np

from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point, Sums
from ..smoothing.hypothesis import Local
from ..smoothing.problem import Side
from .levels import constraint_priors

# Added to the information of a bounded level, so that one the data hardly determine takes short steps.
_DAMPING = 2.0
# A curve is solved together with at most this many levels of other varying curves.
_MOST_NEIGHBOURS = 10


class Quadratic:
    """Holds a `point` that moves, and the score that the model predicts there."""

    def __init__(self, data: DataPass, varying: Array, point: Point, sums: Sums, score: Array) -> None:
        self.grid, self.slots, self.varying, self.sums, self.origin = data.grid, data.slots, varying, sums, point
        self.traits = data.plan.traits
        self.point = replace(point, values=point.values.copy(), offsets=point.offsets.copy())
        self.first_score, self.score = score, score.copy()
        # What was added to the scores of cells must reach the weights too, or the two would pull against each other.
        added = (score - sums.score) / np.maximum(sums.information, 1e-300)
        own = (added[point.owners] * sums.term_cross[point.owners, :, np.arange(len(point.owners))]).sum(axis=1)
        self.first_feature_score = sums.term_score + own
        self.term_score = self.first_feature_score.copy()
        self.bounded = data.bounded

    def move_curve(self, slot: int, change: Array) -> None:
        self.point.values[slot] += change
        self.score -= self.sums.coupling(slot) * change
        self.term_score -= change @ self.sums.term_cross[slot]

    def move_side(self, members: Array, step: Array) -> None:
        """Moves levels and weights, numbered in that order."""
        slots = len(self.slots)
        for slot, change in zip(members[members < slots], step[members < slots]):
            self.move_curve(slot, np.full(len(self.grid), change))
        weights = np.zeros(len(self.point.weights))
        weights[members[members >= slots] - slots] = step[members >= slots]
        if len(weights):
            self.score -= self.sums.term_cross @ weights
            self.term_score -= self.sums.term_information @ weights
            self.point = replace(self.point, weights=self.point.weights + weights)

    def overlap(self, slot: int) -> Array:
        """How strongly each slot is coupled to this one, from 0 to 1."""
        diagonal = np.diag(self.sums.total)
        if self.sums.pairs is None:
            return np.abs(self.sums.correlation[slot])
        return np.abs(self.sums.pairs[slot]).sum(axis=1) / np.sqrt(diagonal * diagonal[slot] + 1e-300)

    def members(self, slot: int | None) -> Array:
        """What is solved together with a curve: weights, the levels of other curves, and last the constants."""
        others = np.flatnonzero(self.varying & (np.arange(len(self.slots)) != slot))
        if slot is not None:
            overlap = self.overlap(slot)[others]
            others = others[np.argsort(-overlap)[: min(np.sum(overlap > 0.05), _MOST_NEIGHBOURS)]]
        weights = np.arange(len(self.point.weights))
        if slot is not None and self.sums.pairs is None:
            weights = weights[self.point.owners == slot]
        return np.concatenate([len(self.slots) + weights, others, np.flatnonzero(~self.varying)])

    def side(self, slot: int | None, members: Array, damping: float = _DAMPING) -> Side:
        """`members` under their priors, and their information with the cells of `slot`."""
        point, sums = self.point, self.sums
        centre, precision = constraint_priors(self.slots)
        precision = np.concatenate([precision, sums.dispersion[point.owners] / point.variances])
        distance = np.concatenate([point.values.mean(axis=1) - centre, point.weights])
        score = np.concatenate([self.score.sum(axis=1), self.term_score]) - precision * distance
        ridge = np.concatenate([np.where(self.bounded, damping, 1e-300), np.zeros(len(point.weights))])
        gram = sums.joint_information[np.ix_(members, members)] + np.diag((precision + ridge)[members])
        if slot is None:
            return Side(np.zeros((len(self.grid), len(members))), gram, score[members])
        return Side(np.hstack([sums.coupling(slot).T, sums.term_cross[slot]])[:, members], gram, score[members])

    def local(self, slot: int, side: Side, stiff: bool = False) -> Local:
        information = self.sums.information[slot]
        least = 1e-9 * np.median(information / self.grid.counts) + 1e-12 * information.mean() + 1e-290
        dispersion = float(self.sums.dispersion[slot])
        values, score = self.point.values[slot].copy(), self.score[slot].copy()
        # An information of 2 per step marks a parameter that is the log scale itself, whatever the model calls it.
        name, per_step = self.slots[slot].curve.parameter, information / self.grid.masses
        is_log_scale = (
            self.traits.normal
            and np.abs(per_step - 2)[self.grid.masses > 0].max() < 0.05
            and name not in self.traits.location
        )
        # An event where hardly any is expected has a score far beyond its information, and would fling the curve.
        information = np.maximum(information, np.maximum(least, np.abs(score) / 8 * self.bounded[slot]))
        # A scale that changes every few steps would only mimic heavy tails, and a mean would swallow the noise.
        most = 0.0 if stiff else self.grid.counts.sum() / (4 if name in self.traits.location else 14)
        return Local(self.grid, values, score, information, dispersion, side, most, is_log_scale)

    def with_wiggles(self, slot: int | None, members: Array, side: Side, weights: dict[int, float]) -> Side:
        """The side with, in front, as many free cosines for each coupled curve as that has effective `weights`.

        They stand in for the other curves' uncertainty when the band of `slot`, or of the constants, is worked out.
        """
        sums, share = self.sums, self.grid.ranks
        overlap = np.max(
            [self.overlap(p) for p in (np.flatnonzero(~self.varying).tolist() if slot is None else [slot])], axis=0
        )
        coupled = [other for other in weights if other != slot and other in members and overlap[other] > 0.15]
        sizes = {other: int(min(round(weights[other]) - 1, 120 / len(coupled), len(share) / 4)) for other in coupled}
        bases = {
            other: np.cos(np.pi * np.outer(share, np.arange(1, size + 1))) for other, size in sizes.items() if size > 0
        }
        if not bases:
            return side
        owners, basis = np.repeat(list(bases), [b.shape[1] for b in bases.values()]), np.hstack(list(bases.values()))
        count, slots = len(owners), len(self.slots)
        joint = sums.project(np.hstack([basis, np.ones((len(share), slots))]), np.append(owners, range(slots)))[0]
        # A learned weight is held by its prior as well, by about a third of its information.
        among, between = joint[:count, :count] * (1 + 0.3 * (owners[:, None] == owners)), joint[:count, count + members]
        cross = np.hstack([sums.coupling(slot or 0)[owners].T * basis, side.cross])
        return Side(
            cross, np.block([[among, between], [between.T, side.gram]]), np.append(np.zeros(len(among)), side.score)
        )

    def expected(self) -> tuple[float, float]:
        """The gain in log-likelihood that the model predicts from the moves so far, and their squared length."""
        change, weights = self.point.values - self.origin.values, self.point.weights - self.origin.weights
        slope = np.vdot(self.sums.score, change) + self.sums.term_score @ weights
        length = np.vdot(self.first_score - self.score, change) + (self.first_feature_score - self.term_score) @ weights
        return float(slope - length / 2), float(length)
