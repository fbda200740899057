"""The Gaussian linear model for one curve on the grid: its evidence for a set of features, and its posterior.

The curve is a level, plus local features, plus a Gaussian process. The unknowns outside that process are ordered:
level, features, nuisance parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...parameters import Array
from .algebra import cholesky, inverse_root
from .features import Feature, log_prior
from .priors import RUNGS, TIERS, Family, Prior, Smoother
from .working import Link, Nuisance, WorkingCurve

# A log scale is expanded anew, so often at most, while the cubic term of its log-likelihood exceeds about 1.
_MOST_EXPANSIONS, _CUBIC = 5, 1.5
# That a curve is constant is a likely truth. That a few features are all there is to it is this much less likely.
_FEATURES_ALONE = 0.2
# Above these degrees of freedom, smooth priors are costly. If they are this far behind there, they are not tried again.
_VERY_ROUGH, _HOPELESS = 100, 10.0
# Together so many ladders of rough priors span a factor of 40.
_MOST_LADDERS = 8


@dataclass(frozen=True, eq=False)
class LinearModel:
    """The `working` model in terms of a link's predictor, expanded around `current`, with the `smoother`'s information.

    `score` is that of each cell there, and `gain` the log-likelihood there less that of the data pass.
    """

    working: WorkingCurve
    link: Link
    smoother: Smoother
    nuisance: Nuisance
    current: Array
    score: Array
    is_rough: bool = False
    # Where the last assessment laid its ladder of rough priors, if there was one on this grid.
    roughness: float = 0.0
    gain: float = 0.0
    _columns: dict[Feature, Array] = field(default_factory=dict)

    @cached_property
    def centre(self) -> float:
        """The curve's mean. Without it, a curve far from zero keeps its precision."""
        return self.smoother.information @ self.current / self.smoother.information.sum()

    @cached_property
    def linear(self) -> Array:
        """The score of each cell where the curve is flat at its centre."""
        return self.score + self.smoother.weighed(self.current - self.centre)

    @cached_property
    def _flat(self) -> float:
        return self.modelled(np.full(len(self.score), self.centre))

    def modelled(self, curve: Array) -> float:
        """The quadratic model of the log-likelihood of `curve`, less that of the data pass, times the dispersion."""
        change = curve - self.current
        return self.gain + self.score @ change - self.smoother.weighed(change) @ change / 2

    def around(self, curve: Array) -> LinearModel:
        """The model of a log scale expanded anew around `curve`. Its evidences stay comparable."""
        gain, score = self.working.exact(self.link.values(curve))
        score = score * self.link.slope(curve)
        # What overlaps the curve in a cell shares in the change of that cell's score.
        shared = (score - self.score) / self.smoother.information @ self.nuisance.cross
        nuisance = replace(self.nuisance, score=self.nuisance.score + shared)
        return replace(self, nuisance=nuisance, current=curve, score=score, gain=gain)

    def column(self, feature: Feature) -> Array:
        if feature not in self._columns:
            self._columns[feature] = feature.column(self.working.grid)
        return self._columns[feature]

    def system(self, features: Sequence[Feature]) -> tuple[Array, Array, Array]:
        """The columns (cells, own) of the level and the features, and the normal equations of all k unknowns.

        Those are their information with each cell (cells, k + 1) and each other (k + 1, k + 1). Scores come last.
        """
        if (features := tuple(features)) not in self._latest:
            self._latest.clear()
            self._latest[features] = self._system(features)
        return self._latest[features]

    @cached_property
    def _latest(self) -> dict[tuple[Feature, ...], tuple[Array, Array, Array]]:
        """The last `system`, which an assessment and all its solutions share."""
        return {}

    def _system(self, features: Sequence[Feature]) -> tuple[Array, Array, Array]:
        own, nuisance = 1 + len(features), self.nuisance
        shapes = np.array([np.ones(len(self.score)), *map(self.column, features)])
        weighted = np.concatenate([self.smoother.weighed(shapes), nuisance.cross.T, self.linear[None]]).T
        gram = np.zeros((weighted.shape[1],) * 2)
        gram[:own] = shapes @ weighted
        gram[own:, :own] = gram[:own, own:].T
        gram[own:-1, own:-1] = nuisance.gram
        gram[own:-1, -1] = gram[-1, own:-1] = nuisance.score + (self.current - self.centre) @ nuisance.cross
        gram[range(1, own), range(1, own)] += [self.working.dispersion / feature.size**2 for feature in features]
        return shapes.T, weighted, gram

    def reduced(self, families: Sequence[Family], weighted: Array, gram: Array) -> Array:
        """The normal equations (priors, k + 1, k + 1) that are left once the process has adapted."""
        weighted = weighted if self.smoother.envelope is None else weighted * self.smoother.envelope[:, None]
        return gram - np.concatenate([family.reduce(weighted) for family in families])

    def assess(self, features: Sequence[Feature], rough_only: bool = False) -> Assessment:
        """The log evidence for `features`, relative to the log-likelihood of the data pass, summed over all priors."""
        (_, weighted, gram), dispersion, smoother = self.system(features), self.working.dispersion, self.smoother
        constant = self._flat / dispersion
        constant += sum(np.log(dispersion / feature.size**2) for feature in features) / 2

        def evidences(families: list[Family]) -> Array:
            reduced = self.reduced(families, weighted, gram)
            # With a large last entry the factor exists, and its last row solves the equations along the way.
            explained = -reduced[:, -1, -1]
            reduced[:, -1, -1] = 1e100
            factor = cholesky(reduced)
            explained += np.square(factor[:, -1, :-1]).sum(axis=1)
            volume = np.log(np.diagonal(factor, axis1=1, axis2=2)[:, :-1]).sum(axis=1)
            result = np.concatenate([family.baseline for family in families]) + explained / 2 / dispersion - volume
            return np.where(np.isfinite(result), result + constant, -1e300)

        if smoother.only is not None:
            only = [smoother.flat, *smoother.only]
            return Assessment.of(self, features, only, evidences(only), rough_only)
        if self.working.is_random and self.roughness:
            return self._climbed(features, evidences, rough_only)
        best = int(evidences([smoother.survey]).argmax())
        families: list[Family] = [smoother.flat, smoother.rough(around := smoother.survey.roughness[best])]
        if rough_only or self.working.is_random:
            return Assessment.of(self._near(around), features, families, evidences(families), rough_only)
        roughs, is_costly = 1 + len(families[1].baseline), smoother.survey.edf[best] > _VERY_ROUGH
        tiers = [] if is_costly and self.is_rough else [t for t in TIERS if smoother.survey.edf[best] >= t.needed_from]
        families += [smoother.spectral(tier) for tier in tiers if not tier.needed_from]
        log_evidences = evidences(families)
        # The costly tiers are built only when the cheap ones are stretched.
        for tier in tiers[len(families) - 2 :]:
            leader, edf = int(log_evidences.argmax()), np.concatenate([family.edf for family in families])
            if leader >= roughs and edf[leader] < tier.needed_from / 2:
                break
            families.append(smoother.spectral(tier))
            log_evidences = np.append(log_evidences, evidences(families[-1:]))
        hopeless = is_costly and tiers and log_evidences[roughs:].max() < log_evidences.max() - _HOPELESS
        model = replace(self, is_rough=True) if hopeless else self
        return Assessment.of(model, features, families, log_evidences, rough_only)

    def _near(self, roughness: float) -> LinearModel:
        return self if roughness == self.roughness else replace(self, roughness=roughness)

    def _climbed(
        self, features: Sequence[Feature], evidences: Callable[[list[Family]], Array], rough_only: bool
    ) -> Assessment:
        """The assessment of a random process. Its ladder moves on from the last one until the best rung is inside."""
        around, tried = self.roughness, list[Family]()
        while (ladder := self.smoother.rough(around)) not in tried and len(tried) < _MOST_LADDERS:
            tried.append(ladder)
            log_evidences = evidences([self.smoother.flat, ladder])
            if (rung := log_evidences[1:].argmax() % len(RUNGS)) in (0, len(RUNGS) - 1):
                around = max(ladder.roughness[rung], 1.0)
        return Assessment.of(self._near(around), features, [self.smoother.flat, tried[-1]], log_evidences, rough_only)


@dataclass(frozen=True, eq=False)
class Assessment:
    """The log `evidence` for a set of features, and the posterior probability of each prior in the `families`."""

    model: LinearModel
    features: tuple[Feature, ...]
    evidence: float
    families: list[Family]
    probabilities: Array
    rough_only: bool
    is_converged: bool = False

    @classmethod
    def of(
        cls, model: LinearModel, features: Sequence[Feature], families: list[Family], evidences: Array, rough_only: bool
    ) -> Assessment:
        """From the log evidence of each prior, its log prior probability included."""
        odds = np.exp(evidences - evidences.max())
        evidence = float(evidences.max() + np.log(odds.sum()))
        return cls(model, tuple(features), evidence, families, odds / odds.sum(), rough_only)

    @property
    def log_odds(self) -> float:
        """The log posterior odds of the features, up to a constant."""
        return self.evidence + log_prior(self.features)

    def log_odds_with(self, candidates: Sequence[Feature]) -> Array:
        """About the log odds if each of the candidates were added. One reduction serves them all."""
        model, own, count = self.model, 1 + len(self.features), len(candidates)
        _, weighted, gram = model.system((*self.features, *candidates))
        smoother, dispersion = model.smoother, model.working.dispersion
        # A feature may leave a rough curve much less to do.
        families = self.families + ([] if smoother.only is not None or model.working.is_random else [smoother.survey])
        order = np.r_[:own, own + count : len(gram) - 1, own : own + count, -1]
        reduced, first = model.reduced(families, weighted[:, order], gram[order][:, order]), len(gram) - count - 1
        # The unknowns that all candidates share are eliminated.
        factor = cholesky(reduced[:, :first, :first])
        shared = np.linalg.solve(factor, reduced[:, :first, first:])
        left = np.diagonal(reduced, axis1=1, axis2=2)[:, first:] - np.square(shared).sum(axis=1)
        score = reduced[:, -1, first:-1] - np.einsum("pk,pkc->pc", shared[:, :, -1], shared[:, :, :-1])
        volume = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1)
        before = np.concatenate([family.baseline for family in families]) - left[:, -1] / 2 / dispersion - volume
        precision = dispersion / np.array([candidate.size for candidate in candidates]) ** 2
        information = np.maximum(left[:, :-1], precision)
        gains = (score**2 / information / dispersion + np.log(precision / information)) / 2
        # The last column is the evidence without any candidate.
        after = before[:, None] + np.column_stack([gains, np.zeros(len(gains))])
        after = np.where(np.isfinite(after), after, -1e300)
        totals = (top := after.max(axis=0)) + np.log(np.exp(after - top).sum(axis=0))
        return self.evidence + totals[:-1] - totals[-1] + [log_prior((*self.features, new)) for new in candidates]

    def prior(self, number: int) -> Prior:
        for family in self.families:
            if number < len(family.baseline):
                break
            number -= len(family.baseline)
        prior, envelope = family.prior(number), self.model.smoother.envelope
        return prior if envelope is None else prior.times(envelope)

    @cached_property
    def solution(self) -> Solution:
        """The posterior under the most probable prior."""
        return Solution(self.model, self.features, self.prior(int(self.probabilities.argmax())))

    def converged(self) -> Assessment:
        """The assessment with its model expanded around its own solution, where the exact likelihood is known.

        The smoothness may swing between expansions, so each is judged by what its solution really gains.
        """
        now, judged, working, link = self, [], self.model.working, self.model.link
        if working.is_exact and self.rough_only and not self.probabilities.argmax() and len(self.families) > 1:
            # From a flat scale, a quiet stretch seems to gain a fraction of what it does. So the best curve gets a try.
            now, judged = replace(self, probabilities=np.append(0.0, self.probabilities[1:])), [self]
        for _ in range(_MOST_EXPANSIONS if working.is_exact and not self.is_converged else 0):
            model, curve = now.model, now.solution.curve
            change = (curve - model.current) * link.slope(model.current)
            if np.abs(change * change * change) @ working.information < _CUBIC * working.dispersion:
                judged.append(now)
                break
            shortfall = (model.modelled(curve) - working.exact(link.values(curve))[0]) / working.dispersion
            judged.append(replace(now, evidence=now.evidence - shortfall, is_converged=True))
            # A scoring step in a log scale overshoots upwards and crawls downwards. This is the exact one, bounded.
            further = link.predictor(link.values(model.current) + np.log(np.maximum(1 + 2 * change, 0.15)) / 2)
            now = model.around(further).assess(self.features, self.rough_only)
        return max(judged, key=lambda one: one.evidence, default=self)

    def representatives(self, count: int) -> list[tuple[float, Prior]]:
        """The priors at `count` even posterior quantiles of the effective degrees of freedom, with their shares."""
        probabilities = self.probabilities.copy()
        probabilities[0] *= _FEATURES_ALONE if self.features else 1.0
        order = np.argsort(np.concatenate([family.edf for family in self.families]))
        ranks = np.searchsorted(np.cumsum(probabilities[order]) / probabilities.sum(), (np.arange(count) + 0.5) / count)
        return [(times / count, self.prior(order[rank])) for rank, times in zip(*np.unique(ranks, return_counts=True))]


class Solution:
    """The posterior under one prior: the `curve` (cells,), and the `weights` (k,) of the unknowns.

    The first `own` are the level and the features. Their covariance is the dispersion times `root` rootᵀ.
    """

    def __init__(self, model: LinearModel, features: Sequence[Feature], prior: Prior) -> None:
        self.model, self.features, self.prior, self.own = model, tuple(features), prior, 1 + len(features)
        self.information, self._weighed = model.smoother.information, model.smoother.weighed
        shapes, weighted, gram = model.system(features)
        smoothed = prior.solve(weighted)
        reduced = gram - weighted.T @ smoothed
        self.root = inverse_root(reduced[:-1, :-1])
        self.weights = self.root @ (self.root.T @ reduced[:-1, -1])
        # How the curve moves with each unknown, once the Gaussian process has adapted.
        self.directions = -smoothed[:, :-1]
        self.directions[:, : self.own] += shapes
        self.curve = model.centre + smoothed[:, -1] + self.directions @ self.weights
        self._projector = (weighted[:, :-1] - self._weighed(smoothed[:, :-1].T).T) @ self.root
        # The score per cell that the solution leaves.
        fitted = self._weighed(self.curve - model.centre) + model.nuisance.cross @ self.weights[self.own :]
        self.residual = model.linear - fitted

    def gains(self, candidates: Array) -> tuple[Array, Array, Array]:
        """For new columns (candidates, cells): the log evidence that each would add, its weight, and its prior size."""
        weighted, squares, working = self._weighed(candidates), np.square(candidates), self.model.working
        plain = squares @ self.information if working.coupling is None else (weighted * candidates).sum(axis=1)
        information = plain - self.prior.quadratic(weighted.T) - np.square(candidates @ self._projector).sum(axis=1)
        # A column of which the rest leaves less than half a step's worth is not determined at all.
        one_step = plain / np.maximum(squares @ working.grid.counts, 1e-300) * squares.max(axis=1)
        determined = information > np.maximum(0.5 * one_step * (working.coupling is None), 1e-9 * plain)
        information = np.where(determined, information, plain + 1e-300)
        weights = np.where(determined, candidates @ self.residual, 0.0) / information
        gains = np.where(determined, log_bayes_factor(weights**2 * information / working.dispersion), -10.0)
        return gains, weights, np.maximum(np.abs(weights), 2 * np.sqrt(working.dispersion / information))

    def factor(self) -> Array:
        """A factor (cells, rank) of the curve's covariance given the nuisance parameters, apart from any chain."""
        return np.hstack([self.prior.factor, self.directions[:, : self.own] @ self.root[: self.own, : self.own]])

    def leverage(self) -> Array:
        """Each cell's share of the effective degrees of freedom, given the nuisance parameters."""
        variance = np.square(self.factor()).sum(axis=1)
        return self.information * (variance + (self.prior.chain()[0] ** 2 if self.prior.chain else 0.0))

    def leftover(self, shapes: Array) -> Array:
        """What remains of `shapes` (cells, count) once the rest of the model has adapted to them."""
        adapted = self.prior.solve(self._weighed(shapes.T).T)
        return shapes - adapted - self.directions @ (self.root @ (self._projector.T @ shapes))


def log_bayes_factor(squared_z: Array) -> Array:
    """Of one weight with this squared z-score, under a Normal prior as wide as its estimate or two standard errors."""
    width = np.maximum(squared_z, 4.0)
    return (squared_z * width / (1 + width) - np.log1p(width)) / 2
