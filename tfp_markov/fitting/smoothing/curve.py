"""The models of one varying curve, and their Bayesian model average."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...parameters import Array
from . import selection
from .features import Feature
from .linear import Assessment, LinearModel, Solution
from .priors import Smoother
from .warp import Warp, learn_warp
from .working import Link, Nuisance, WorkingCurve

# Occam's window: a model this far behind the best in log odds is dropped.
_WINDOW = 4.0
# A smoother serves until the logarithm of some cell's information has changed by this much. That saves 10% of the time.
_DRIFT = 0.2
# The additive link is tried where the log of the curve has a range between these, with a floor this far below it.
_LINK_RANGE, _LINK_MARGIN = (0.25, 4.0), np.log(2.5)


class Search(NamedTuple):
    """What a step may change about a curve, and over how many priors it averages."""

    smoothness: bool = True
    rough_only: bool = False
    moves_features: bool = False
    adds_features: bool = False
    links_and_warps: bool = False
    priors: int = 12


HOLD, TUNE, PILOT = Search(smoothness=False), Search(), Search(rough_only=True, priors=1)
REVISE, SELECT = Search(moves_features=True), Search(moves_features=True, adds_features=True, priors=4)
EXPLORE = Search(links_and_warps=True)


@dataclass(frozen=True, eq=False)
class CurveModel:
    """One description of a curve: a link, a warp of time, and local features.

    The last search gave its `log_odds`, and the part of them that is `log_prior` rather than evidence.
    """

    link: Link = Link()
    warp: Warp | None = None
    features: tuple[Feature, ...] = ()
    log_odds: float = 0.0
    log_prior: float = 0.0
    assessment: Assessment = None  # type: ignore[assignment]

    @property
    def has_local_features(self) -> bool:
        return any(feature.kind != "trend" for feature in self.features)

    def linear(self, working: WorkingCurve, nuisance: Nuisance) -> LinearModel:
        predictor, last = self.link.predictor(working.values), self.assessment and self.assessment.model
        slope = self.link.slope(predictor)
        information, score = working.information * slope**2, working.score * slope
        smoother = last.smoother if last and last.working.grid is working.grid else None
        if smoother is None or np.abs(np.log(information / smoother.information)).max() > _DRIFT:
            u = working.grid.u if self.warp is None else self.warp(working.grid.u)
            smoother = Smoother(u, information, predictor + score / information, working.most_edf)
        # The smoother's information may be a little off. What trades off against the curve must stay as it is.
        ratio, cross = smoother.information / information, nuisance.cross * slope[:, None]
        gram = nuisance.gram + cross.T * ((ratio - 1) / information) @ cross
        adjusted = Nuisance(cross * ratio[:, None], gram, nuisance.score)
        return LinearModel(working, self.link, smoother, adjusted, predictor, score, bool(last and last.is_rough))

    def searched(self, working: WorkingCurve, search: Search) -> "CurveModel":
        model = self.linear(working, working.competing)
        best = model.assess(self.features, search.rough_only).converged()
        best = selection.revised(best) if search.moves_features else best
        best = selection.extended(best) if search.adds_features else best
        # The level's prior is flat on the unconstrained scale, whatever the link.
        jacobian = np.log(model.smoother.information.sum() / working.information.sum()) / 2
        log_odds = float(np.fmax(best.log_odds + jacobian - (self.warp.occam if self.warp else 0.0), -1e300))
        return CurveModel(self.link, self.warp, best.features, log_odds, log_odds - best.evidence, best)


class Candidate(NamedTuple):
    """One curve in the average: a model under one prior, with its posterior probability."""

    share: float
    model: CurveModel
    solution: Solution

    @property
    def values(self) -> Array:
        return self.model.link.values(self.solution.curve)


@dataclass(frozen=True, eq=False)
class Average:
    """The `models` of a curve, best first, and the `candidates` that stood for them when it was last solved."""

    positive: bool
    models: tuple[CurveModel, ...] = (CurveModel(),)
    candidates: tuple[Candidate, ...] = ()

    @property
    def best(self) -> CurveModel:
        return self.models[0]

    @property
    def edf(self) -> float:
        """The effective degrees of freedom."""
        return sum(c.share * (c.solution.prior.edf + c.solution.own) for c in self.candidates)

    def typical(self, model: CurveModel) -> Candidate:
        """The most probable candidate of one of the models."""
        return max((c for c in self.candidates if c.model is model), key=lambda c: c.share)

    def mean(self) -> tuple[Array, Array]:
        """The averaged curve (cells,), and the step in the nuisance parameters that goes with it."""
        steps = [c.share * c.solution.weights[c.solution.own :] for c in self.candidates]
        return np.sum([c.share * c.values for c in self.candidates], axis=0), np.sum(steps, axis=0)

    def searched(self, working: WorkingCurve, search: Search) -> "Average":
        models = [model.searched(working, search) for model in self.models]
        if search.links_and_warps:
            models += _additive(models[0], working) if self.positive else []
            models += [] if working.is_random else _warped(max(models, key=lambda model: model.log_odds), working)
        models.sort(key=lambda model: -model.log_odds)
        return replace(self, models=tuple(m for m in models if m.log_odds >= models[0].log_odds - _WINDOW))

    def solved(self, working: WorkingCurve, priors: int, searched: bool = False) -> "Average":
        """The average with candidates from about so many `priors` in all.

        If it has just been `searched`, the solutions start from where the search expanded the likelihood.
        """
        odds = np.exp([model.log_odds - self.best.log_odds for model in self.models])
        models, candidates = [], []
        for model, share in zip(self.models, odds / odds.sum()):
            linear = model.linear(working, working.nuisance)
            if linear.smoother is not model.assessment.model.smoother:
                model = replace(model, assessment=linear.assess(model.features).converged())
            if searched and working.is_exact and model.assessment.model.working.is_exact:
                linear = linear.around(model.assessment.model.current)
            models.append(model)
            for part, prior in model.assessment.representatives(max(round(priors * share), 1)):
                candidates.append(Candidate(share * part, model, Solution(linear, model.features, prior)))
        if all(c.model.link.serves(c.solution.curve) for c in candidates):
            return Average(self.positive, tuple(models), tuple(candidates))
        plain = [model for model in models if model.link == Link()]
        plain = plain or [CurveModel(features=tuple(replace(feature, size=1.0) for feature in self.best.features))]
        return Average(self.positive, tuple(plain)).searched(working, REVISE).solved(working, priors, True)


def _additive(plain: CurveModel, working: WorkingCurve) -> list[CurveModel]:
    """The model whose parts add up in a positive parameter itself, if that could differ from `plain` and serves."""
    edf, (low, high) = plain.assessment.solution.prior.edf, _LINK_RANGE
    if not ((plain.features or edf > 1.5) and edf < 150 and low < np.ptp(working.values) < high):
        return []
    link = Link(float(working.values.min() - _LINK_MARGIN))
    scales = link.predictor(np.interp([f.position for f in plain.features], working.grid.u, working.values))
    features = tuple(replace(feature, size=feature.size * scale) for feature, scale in zip(plain.features, scales))
    # Where the logarithm shows no feature, the parameter itself hardly ever does.
    model = CurveModel(link, None, features).searched(working, SELECT if plain.has_local_features else REVISE)
    return [model] if link.serves(model.assessment.solution.curve) else []


def _warped(plain: CurveModel, working: WorkingCurve) -> list[CurveModel]:
    """The model in a learned warp of time, if one pays. Of the features it starts with the jumps alone."""
    jumps, full = tuple(feature for feature in plain.features if feature.jump), plain.assessment
    start = full if jumps == plain.features else full.model.assess(jumps)
    # On the benchmark curves, a warp made up for no larger loss than this.
    if start.log_odds < full.log_odds - 15 - 3 * len(plain.features) or not (warp := learn_warp(start)):
        return []
    model = CurveModel(plain.link, warp, jumps).searched(working, TUNE)
    return [model.searched(working, SELECT) if model.log_odds > plain.log_odds - _WINDOW and plain.features else model]
