"""The working model of Fisher scoring: the quadratic model of one data pass, for all unknowns together.

`unknowns` number the level of each slot, and then each weight of a term.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...curves.links import Coefficient
from ...parameters import Array
from ..likelihood.point import Point
from ..smoothing.working import Nuisance, WorkingCurve
from .state import State

# Added to the information of a bounded level, so that one the data hardly determine takes short steps.
_DAMPING = 2.0
# Added to the information of a level that is held.
_HOLDING = 1e12
# For a band, this much is added instead. The standard deviation of a bounded level is then at most 10.
LEAST_INFORMATION = 0.01
# A curve is solved together with the levels of so many other curves at most, of those that overlap it this much.
_MOST_NEIGHBOURS, _LEAST_OVERLAP = 10, 0.05
# The fewest steps per degree of freedom. With fewer, a mean would swallow the noise and a scale mimic heavy tails.
# A scale that is known to be a random process may be as rough as a mean.
_STEPS_PER_MEAN_EDF, _STEPS_PER_EDF = 4, 14
# An event where hardly any is expected has a score far beyond its information. It may move a bounded cell this far.
_LONGEST_PULL = 8
# Coupled cells get this share of their mean information each, so that every shape has some.
_RIDGE = 1e-9
# Curves and offsets count as using up at most this share of the information on a noise, which keeps its steps stable.
_MOST_USED = 0.7


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """The scores of cells (slots, cells) and of weights that the sums of `state` predict at `point`."""

    state: State
    point: Point
    score: Array
    term_score: Array

    @classmethod
    def at(cls, state: State) -> WorkingModel:
        """The model where the state stands, with the REML correction, and with no pull below the lowest values."""
        point, sums, score = state.point, state.sums, state.sums.score + state.reml
        score[(point.values < state.roles.lowest[:, None] + 0.01) & (score < 0)] = 0.0
        # What is added to the scores of cells must reach the weights too, or the two would pull against each other.
        added = (score - sums.score) / np.maximum(sums.information, 1e-300)
        own = (added[point.owners] * sums.term_cross[point.owners, :, np.arange(len(point.owners))]).sum(axis=1)
        return cls(state, point, score, sums.term_score + own)

    def moved(self, unknowns: Array, step: Array, curves: Mapping[int, Array] | None = None) -> WorkingModel:
        """The model after a `step` in some unknowns, and a change (cells,) in each of some other `curves`."""
        sums, (slots, cells) = self.state.sums, self.score.shape
        levels = {slot: np.full(cells, size) for slot, size in zip(unknowns, step) if slot < slots}
        weights = np.zeros(len(self.term_score))
        weights[unknowns[unknowns >= slots] - slots] = step[unknowns >= slots]
        values, score = self.point.values.copy(), self.score - sums.term_cross @ weights
        term_score = self.term_score - sums.term_information @ weights
        for slot, change in {**levels, **(curves or {})}.items():
            values[slot] += change
            score -= sums.pull(slot, change)
            term_score -= change @ sums.term_cross[slot]
        point = replace(self.point, values=values, weights=self.point.weights + weights)
        return WorkingModel(self.state, point, score, term_score)

    def predicted(self, moved: WorkingModel) -> tuple[float, float]:
        """The slope of the log-likelihood on the way to `moved`, and the squared length of that way in information."""
        change, weights = moved.point.values - self.point.values, moved.point.weights - self.point.weights
        slope = np.vdot(self.state.sums.score, change) + self.state.sums.term_score @ weights
        length = np.vdot(self.score - moved.score, change) + (self.term_score - moved.term_score) @ weights
        return float(slope), float(length)

    def overlap(self, slot: int) -> Array:
        """How strongly each slot is coupled to this one, from 0 to 1."""
        sums, diagonal = self.state.sums, np.diag(self.state.sums.total)
        if sums.pairs is None:
            return np.abs(sums.correlation[slot])
        return np.abs(sums.pairs[slot]).sum(axis=1) / np.sqrt(diagonal * diagonal[slot] + 1e-300)

    def beside(self, slot: int | None) -> Array:
        """The unknowns to solve with a curve, or all: weights, levels of other curves, and last the constants."""
        varying, weights = self.state.roles.varying, np.arange(len(self.point.weights))
        others = np.flatnonzero(varying & (np.arange(len(varying)) != slot))
        if slot is not None:
            overlap = self.overlap(slot)[others]
            others = others[np.argsort(-overlap)[: min(np.sum(overlap > _LEAST_OVERLAP), _MOST_NEIGHBOURS)]]
            weights = weights[self.point.owners == slot] if self.state.sums.pairs is None else weights
        return np.concatenate([len(varying) + weights, others, np.flatnonzero(~varying)])

    def nuisance(self, slot: int | None, unknowns: Array, damping: float = _DAMPING) -> Nuisance:
        """`unknowns` under their priors, with their information with the cells of `slot`."""
        point, sums, data = self.point, self.state.sums, self.state.data
        _, pull, own = data.priors.at(point.values.mean(axis=1))
        # A prior that the user gave damps as far as it goes, and leaves a band as wide as itself.
        own += np.maximum(np.where(data.bounded, damping, 0.0) - own * data.priors.is_given, 1e-300)
        precision = np.concatenate([own, sums.dispersion[point.owners] / point.variances])
        score = np.append(self.score.sum(axis=1) + pull, self.term_score - precision[len(own) :] * point.weights)
        precision[[*self.state.held]] += _HOLDING
        left = self._left()[unknowns]
        gram = sums.joint_information[np.ix_(unknowns, unknowns)] * np.outer(left, left) + np.diag(precision[unknowns])
        cross = np.hstack([sums.coupling(slot or 0).T, sums.term_cross[slot or 0]])[:, unknowns]
        return Nuisance(cross * left * (slot is not None), gram, score[unknowns])

    def _left(self) -> Array:
        """For each unknown, the root of the share of its information that restricted likelihood leaves.

        The correction to a log noise's score counts the steps that curves and offsets use up, each of information 2.
        """
        state, used = self.state, np.zeros(len(self.score) + len(self.term_score))
        if state.data.is_dense:
            used[: len(self.score)] = 2 * state.reml.sum(axis=1) / np.maximum(np.diag(state.sums.total), 1e-300)
        return np.sqrt(1 - np.clip(used, 0, _MOST_USED))

    def own(self, slot: int) -> WorkingCurve:
        """The model as one curve sees it, with all the unknowns beside it."""
        return self.curve(slot, self.nuisance(slot, self.beside(slot)))

    def curve(self, slot: int, nuisance: Nuisance, penalised: bool = False) -> WorkingCurve:
        """The model as one curve sees it."""
        data, sums, values, score = self.state.data, self.state.sums, self.point.values[slot], self.score[slot]
        grid, information, is_mean = data.grid, sums.information[slot], self.state.roles.mean[slot]
        # An information of 2 per step marks a parameter that is the log scale itself.
        is_two = np.all(np.abs(information - 2 * grid.masses) <= 0.05 * grid.masses + 1e-8)
        is_log_scale = bool(data.plan.traits.normal and not is_mean and is_two)
        is_log_scale &= not isinstance(data.slots[slot].curve.constraint, Coefficient)  # of a covariate of ±1
        least = 1e-9 * np.median(information / grid.counts) + 1e-12 * information.mean() + 1e-290
        information = np.maximum(information, np.maximum(least, np.abs(score) / _LONGEST_PULL * data.bounded[slot]))
        penalised |= self.state.is_timeless(slot)
        is_random = slot in self.state.stochastic
        # What drives a hidden state acts on the predictions as a mean does.
        is_mean |= data.is_dense and not data.noises[:, slot].any()
        most = (
            0.0 if penalised else grid.masses.sum() / (_STEPS_PER_MEAN_EDF if is_mean or is_random else _STEPS_PER_EDF)
        )
        curve = WorkingCurve(grid, values, score, information, sums.dispersion[slot], nuisance, most, is_log_scale)
        if sums.dense is not None:
            block = sums.dense.block(slot)
            block = block + np.eye(len(block)) * (_RIDGE * np.diag(block).mean() + 1e-290)
            curve = replace(curve, information=np.maximum(sums.information[slot], least), coupling=block)
        is_scale = bool(is_log_scale or self.state.roles.volatility[slot])
        curve = replace(curve, is_scale=is_scale, noise=self._noise(slot) if self.state.roles.mean[slot] else None)
        # A random scale that is smoothed too much scatters the scores as heavy tails do, so each is half believed.
        return replace(curve, is_random=True, dispersion=np.sqrt(curve.dispersion)) if is_random else curve

    def _noise(self, slot: int) -> Array | None:
        """The varying scale of a slot's column, relative to its usual size.

        The slot's own information will not do. It depends on the states, so a prior shaped by it would know the data.
        """
        slots, roles = self.state.data.slots, self.state.roles
        own = roles.volatility & [other.component == slots[slot].component for other in slots]
        log_scale = self.point.values[own].sum(axis=0)
        return np.exp(log_scale - np.median(log_scale)) if own.any() else None
