"""The models of one varying curve, and their Bayesian model average."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...parameters import Array
from . import selection, sudden
from .adaptive import Roughness, Spline, tuned
from .coupled import CoupledSmoother
from .features import SHARP, Feature
from .linear import Assessment, LinearModel, Solution
from .priors import Family, Smoother
from .warp import Warp, learn_warp
from .working import Link, Nuisance, WorkingCurve

# Occam's window: a model this far behind the best in log odds is dropped.
_WINDOW = 4.0
# A smoother serves until the logarithm of some cell's information has changed by this much. That saves 10% of the time.
_DRIFT = 0.2
# The additive link is tried where the log of the curve has a range between these, with a floor this far below it.
_LINK_RANGE, _LINK_MARGIN = (0.25, 4.0), np.log(5.0)
# A curve of fewer degrees of freedom has no rivals, and on fewer cells or degrees of freedom no spline is tried.
_SHAPELESS, _FEWEST_CELLS = 4, 20
# A curve may follow noise whose logarithm has this standard deviation. Then these are minus the log prior odds.
_UNEVEN_NOISE, _FOLLOWS_NOISE = 0.25, 1.0


class Search(NamedTuple):
    """What a step may change about a curve, and over how many priors it averages."""

    smoothness: bool = True
    rough_only: bool = False
    moves_features: bool = False
    adds_features: bool = False
    tries_spline: bool = False
    tries_rivals: bool = False
    tries_gradual: bool = False
    priors: int = 12


HOLD, TUNE, PILOT = Search(smoothness=False), Search(), Search(rough_only=True, priors=1)
REVISE, SELECT = Search(moves_features=True), Search(moves_features=True, adds_features=True, priors=4)
ADAPT, EXPLORE = Search(tries_spline=True, priors=4), Search(tries_spline=True, tries_rivals=True)
DOUBT = Search(tries_gradual=True)


@dataclass(frozen=True, eq=False)
class CurveModel:
    """One description of a curve: a link, local features, and a Gaussian process.

    That is stationary, or else so in a `warp` of time, or as large as the noise (`follows_noise`), or an adaptive
    spline of some `roughness`. The last search gave the `log_odds`, and their part that is `log_prior`, not evidence.
    """

    link: Link = Link()
    warp: Warp | None = None
    features: tuple[Feature, ...] = ()
    follows_noise: bool = False
    roughness: Roughness | None = None
    log_odds: float = 0.0
    log_prior: float = 0.0
    assessment: Assessment = None  # type: ignore[assignment]

    @property
    def has_local_features(self) -> bool:
        return any(feature.kind != "trend" for feature in self.features)

    @property
    def edf(self) -> float:
        """About the effective degrees of freedom, with a position and a width for each feature."""
        return self.assessment.solution.prior.edf + 3 * len(self.features)

    @property
    def jumps(self) -> tuple[Feature, ...]:
        return tuple(feature for feature in self.features if feature.kind in SHARP)

    @cached_property
    def is_uneven(self) -> bool:
        """Whether the process moves in a few places only: the kurtosis of its slopes is 2 standard errors above 3."""
        solution = self.assessment.solution
        if solution.prior.edf < _FEWEST_CELLS:
            return False
        local = sum(weight * solution.model.column(f) for f, weight in zip(self.features, solution.weights[1:]))
        gaps = np.diff(solution.model.working.grid.u)
        squares = (np.diff(solution.curve - local) / gaps) ** 2
        return bool(gaps @ squares**2 * gaps.sum() > (3 + 2 * np.sqrt(24 / solution.prior.edf)) * (gaps @ squares) ** 2)

    def linear(self, working: WorkingCurve, nuisance: Nuisance, drift: float = _DRIFT) -> LinearModel:
        predictor, last = self.link.predictor(working.values), self.assessment and self.assessment.model
        if working.coupling is not None:
            return self._coupled(working, working.coupling, nuisance)
        slope = self.link.slope(predictor)
        information, score = working.information * slope**2, working.score * slope
        smoother = last.smoother if last and last.working.grid is working.grid else None
        if (
            smoother is None
            or smoother.only is not None
            or np.abs(np.log(information / smoother.information)).max() > drift
        ):
            u = working.grid.u if self.warp is None else self.warp(working.grid.u)
            envelope = working.noise if self.follows_noise else None
            only: list[Family] | None = None if working.most_edf else []
            only = [Spline(working, self.roughness)] if self.roughness else only
            smoother = Smoother(u, information, predictor + score / information, working.most_edf, envelope, only)
        # The smoother's information may be a little off. What trades off against the curve must stay as it is.
        ratio, cross = smoother.information / information, nuisance.cross * slope[:, None]
        gram = nuisance.gram + cross.T * ((ratio - 1) / information) @ cross
        adjusted = Nuisance(cross * ratio[:, None], gram, nuisance.score)
        hints = (last.is_rough, last.roughness * (last.working.grid is working.grid)) if last else (False, 0.0)
        return LinearModel(working, self.link, smoother, adjusted, predictor, score, *hints)

    def _coupled(self, working: WorkingCurve, coupling: Array, nuisance: Nuisance) -> LinearModel:
        """`linear` for coupled cells, which have neither another link nor a prior that is not stationary."""
        smoother = self.assessment.model.smoother if self.assessment else None
        if not isinstance(smoother, CoupledSmoother) or not np.array_equal(smoother.coupling, coupling):
            smoother = CoupledSmoother(working)
        return LinearModel(working, self.link, smoother, nuisance, working.values, working.score)

    def searched(self, working: WorkingCurve, search: Search) -> CurveModel:
        model, new = self.linear(working, working.competing), self
        if self.roughness:
            new = replace(self, roughness=tuned(self.roughness, working, *model.system(self.features)[1:]))
            model = new.linear(working, working.competing)
        best = model.assess(self.features, search.rough_only).converged()
        best = selection.revised(best) if search.moves_features else best
        # Far from its optimum, a quadratic model makes much of one odd step. An exact one has judged it rightly.
        best = selection.pruned(best) if search.tries_rivals and not working.is_exact else best
        # A spline has bent to any feature that it lacks, so none would seem to gain.
        best = selection.extended(best) if search.adds_features and not self.roughness else best
        # The level's prior is flat on the unconstrained scale, whatever the link.
        jacobian = np.log(model.smoother.information.sum() / working.information.sum()) / 2
        occam = (self.warp.occam if self.warp else 0.0) + _FOLLOWS_NOISE * self.follows_noise
        log_odds = float(np.fmax(best.log_odds + jacobian - occam, -1e300))
        log_prior = log_odds - best.evidence
        return replace(new, features=best.features, log_odds=log_odds, log_prior=log_prior, assessment=best)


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

    def searched(self, working: WorkingCurve, search: Search) -> Average:
        models = [model.searched(working, search) for model in self.models]
        if working.coupling is not None:
            return self._in_window(_beside_gradual(models, working) if search.tries_gradual else models)
        splines = [model for model in models if model.roughness]
        if search.adds_features and splines == models and not splines[0].features:
            # The spline has shown where cells are needed. On those, features get their chance, alone and beside it.
            plain = CurveModel(features=selection.first_steps(splines[0].assessment)).searched(working, search)
            beside = [_spline(plain, working)] if plain.jumps else []
            models += [plain, *(model for model in beside if model.features)]
        if search.tries_rivals and not models[0].roughness:
            models += _additive(models[0], working) if self.positive else _following_noise(models[0], working)
            plain = max((model for model in models if not model.follows_noise), key=lambda model: model.log_odds)
            models += [] if plain.roughness or working.is_random else _warped(plain, working)
        if search.tries_spline and not splines and not working.is_random and models[0].is_uneven:
            models.append(_spline(models[0], working))
        return self._in_window(models)

    def _in_window(self, models: list[CurveModel]) -> Average:
        models = sorted(models, key=lambda model: -model.log_odds)
        return replace(self, models=tuple(m for m in models if m.log_odds >= models[0].log_odds - _WINDOW))

    def solved(self, working: WorkingCurve, priors: int, searched: bool = False, drift: float = _DRIFT) -> Average:
        """The average with candidates from about so many `priors` in all.

        If it has just been `searched`, the solutions start from where the search expanded the likelihood.
        The smoothness is tuned again if the log information has changed by more than `drift` since.
        """
        odds = np.exp([model.log_odds - self.best.log_odds for model in self.models])
        models, candidates = [], []
        for model, share in zip(self.models, odds / odds.sum()):
            linear = model.linear(working, working.nuisance, drift)
            if linear.smoother is not model.assessment.model.smoother:
                model = replace(model, assessment=linear.assess(model.features).converged())
            if searched and working.is_exact and model.assessment.model.working.is_exact:
                linear = linear.around(model.assessment.model.current)
            models.append(model)
            for part, prior in model.assessment.representatives(max(round(priors * share), 1)):
                candidates.append(Candidate(share * part, model, Solution(linear, model.features, prior)))
        if all(c.model.link.serves(c.solution.curve, working) for c in candidates):
            return Average(self.positive, tuple(models), tuple(candidates))
        plain = [model for model in models if model.link == Link()]
        plain = plain or [CurveModel(features=tuple(replace(feature, size=1.0) for feature in self.best.features))]
        return Average(self.positive, tuple(plain)).searched(working, REVISE).solved(working, priors, True)


def _beside_gradual(models: list[CurveModel], working: WorkingCurve) -> list[CurveModel]:
    """The best of the `models`, and those in which one of its sudden changes is gradual."""
    best = max(models, key=lambda model: model.log_odds)
    rivals = (replace(best, features=one.features) for one in sudden.gradual(best.assessment))
    return [best, *(rival.searched(working, TUNE) for rival in rivals)]


def _additive(plain: CurveModel, working: WorkingCurve) -> list[CurveModel]:
    """The model whose parts add up in a positive parameter itself, if that could differ from `plain` and serves."""
    edf, (low, high) = plain.assessment.solution.prior.edf, _LINK_RANGE
    if not ((plain.features or edf > 1.5) and edf < 150 and low < np.ptp(working.values) < high):
        return []
    # A scale trades off against a power of the state along a line that is straight only in its logarithm.
    if working.is_scale and len(working.competing.score) and not working.is_log_scale:
        return []
    # A random walk in the parameter itself moves less in its logarithm where it is high.
    heights = working.values[1:] + working.values[:-1]
    if working.is_random and (np.diff(working.values) ** 2 / np.diff(working.grid.u)) @ (heights - heights.mean()) > 0:
        return []
    link = Link(float(working.values.min() - _LINK_MARGIN))
    scales = link.predictor(np.interp([f.position for f in plain.features], working.grid.u, working.values))
    features = tuple(replace(feature, size=feature.size * scale) for feature, scale in zip(plain.features, scales))
    # Where the logarithm shows no feature, the parameter itself hardly ever does.
    search = SELECT if plain.has_local_features and not working.is_random else REVISE
    model = CurveModel(link, None, features).searched(working, TUNE if working.is_random and not features else search)
    return [model] if link.serves(model.assessment.solution.curve, working) else []


def _following_noise(plain: CurveModel, working: WorkingCurve) -> list[CurveModel]:
    """The model that moves most where the noise is largest, if the noise changes and the curve has some shape."""
    if working.noise is None or np.log(working.noise).std() < _UNEVEN_NOISE or plain.edf < _SHAPELESS:
        return []
    model = CurveModel(features=plain.jumps, follows_noise=True).searched(working, TUNE)
    return [model.searched(working, SELECT) if model.log_odds > plain.log_odds - _WINDOW and plain.features else model]


def _spline(plain: CurveModel, working: WorkingCurve) -> CurveModel:
    """The adaptive spline with the jumps of `plain`. It starts too rough, since what it smooths over stays lost."""
    model = CurveModel(features=plain.jumps, roughness=Roughness.even(working, 2 * plain.edf))
    return model.searched(working, REVISE if plain.jumps else TUNE)


def _warped(plain: CurveModel, working: WorkingCurve) -> list[CurveModel]:
    """The model in a learned warp of time, if one pays. Of the features it starts with the jumps alone."""
    jumps, full = tuple(feature for feature in plain.features if feature.jump), plain.assessment
    start = full if jumps == plain.features else full.model.assess(jumps)
    # On the benchmark curves, a warp made up for no larger loss than this.
    if start.log_odds < full.log_odds - 15 - 3 * len(plain.features) or not (warp := learn_warp(start)):
        return []
    model = CurveModel(plain.link, warp, jumps).searched(working, TUNE)
    return [model.searched(working, SELECT) if model.log_odds > plain.log_odds - _WINDOW and plain.features else model]
