"""The default estimator on features: penalised Fisher scoring of smooth effects and of pairs, all solved together.

With no curve in time there is no grid to search, so the stages of `stages.py` have nothing to do beyond the first.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...curves.estimate import Estimate
from ...curves.pair import Pair
from ...errors import FitError
from ...limits import require_memory
from ...parameters import Array
from ..likelihood.data_pass import NO_CLIP
from ..likelihood.design import Local, joined
from ..likelihood.point import Attached, Point
from ..report import Posterior
from ..smoothing import amplitudes
from ..smoothing.algebra import inverse_root, small_algebra
from ..smoothing.working import CLIP
from . import checks, levels
from .identifiability import judged
from .pairs import Candidates
from .posterior import concluded, require_determined
from .refinement import SAMPLE
from .requested import feature_effects
from .state import Roles, State
from .step import TRUSTED
from .working import LEAST_INFORMATION

# Lengths of a step, in squared standard errors per degree of freedom: unsettled, ready for pairs, and final.
_FAR, _NEAR, _CONVERGED = 5.0, 0.2, 0.02
_MOST_STEPS, _MOST_HALVINGS, _MOST_SEARCHES = 80, 12, 20
# Prior variances fall with this power of the frequency, as those of a cubic spline do.
_POWER = 4
# Rounding in a posterior covariance hides any information below this share of the prior's.
_LEAST_SHARE = 1e-12


@dataclass(frozen=True, eq=False)
class Fit:
    """The `local` model at a point, and the prior variance of each weight. `length` is that of the last step."""

    local: Local
    roles: Roles
    variances: Array
    length: float = np.inf
    # The log Bayes factor of each pair, by its slot and its columns.
    evidence: dict[tuple[int, ...], float] | None = None

    @cached_property
    def precision(self) -> Array:
        """That of each unknown's prior, times the dispersion."""
        data, point = self.local.data, self.local.point
        own = np.maximum(data.priors.at(point.values[:, 0])[2], np.where(data.bounded, LEAST_INFORMATION, 1e-300))
        return np.append(own, self.local.dispersion[point.owners] / self.variances)

    @cached_property
    def root(self) -> Array:
        return inverse_root(self.local.information + np.diag(self.precision))

    @cached_property
    def covariance(self) -> Array:
        """That of the unknowns, over the dispersion."""
        return self.root @ self.root.T

    @cached_property
    def edf(self) -> Array:
        """The effective degrees of freedom of each slot."""
        return np.bincount(self.local.owners, 1 - self.precision * np.diag(self.covariance))

    @cached_property
    def reml(self) -> list[Array]:
        """What is added to the scores (slots, rows) of each chunk, lest a scale come out too small where data are few.

        It gets back the noise that its mean absorbs, as in restricted likelihood. Its own leverage removes the bias of
        its logarithm, which is -1 / (2 m) on m rows. And the square of its lowest value is added to each residual's.
        """
        result, columns = [0 * score for score in self.local.scores], [one.component for one in self.local.data.slots]
        scales = self.roles.scale
        for slot in np.flatnonzero(self.roles.mean | scales & self.roles.varying).tolist() if scales.any() else ():
            for part, leverage in zip(result, self.local.leverages(slot, self.covariance)):
                part[slot if scales[slot] else scales & np.equal(columns, columns[slot])] += leverage
        unknowns = np.append(self.local.point.values, self.local.point.weights)
        for slot in np.flatnonzero(np.isfinite(self.roles.lowest)).tolist():
            for part, values in zip(result, self.local.changes(slot, unknowns)):
                part[slot] += np.exp(2 * np.minimum(self.roles.lowest[slot] - values, 1.0))
        return result

    def log_prior(self, point: Point) -> tuple[float, Array]:
        """The log density of the prior at `point`, up to a constant, and its slope."""
        density, slope, _ = self.local.data.priors.at(point.values[:, 0])
        pull = -self.precision[len(slope) :] * point.weights
        return density.sum() + pull @ point.weights / 2, np.append(slope, pull)

    def shapes(self, attached: Attached) -> Array:
        """The prior variances of a term's weights at an amplitude of 1."""
        return attached.term.variances * self.local.data.source.weight / self.local.total[attached.slot]


def fits(first: State) -> Iterator[Fit]:
    """The fit after each stage, from that of constants."""
    data, point, roles = replace(first.data, clip=CLIP, floor=0.0), first.point, first.roles
    sample = data.source.sample(SAMPLE)
    for slot, effects in feature_effects(data, roles.mean).items():
        for effect in effects:
            # The line and the cosines each get a variance of about 1.
            line = np.var(sample.covariates[:, effect.column]) / np.ptp(effect.knots) ** 2
            shape = np.append(1 / line, 2 * (np.arange(2, len(effect.variances) + 1) / 2) ** -_POWER)
            point = point.with_term(len(point.terms), Attached(slot, replace(effect, variances=shape)))
    request = f"{len(point.weights):,} weights on {data.source.size:,} rows"
    require_memory(
        (len(point.weights) + 2 * len(data.slots) ** 2) * data.source.size,
        request,
        "Use fewer rows or features, or a network.",
    )
    fit = Fit(Local.at(data, point), roles, np.zeros(0))
    if not np.isfinite(fit.local.log_prob):
        raise checks.impossible_step(data, point)
    # A scale would swell wherever the mean is still wrong, and so excuse it.
    waiting = ~roles.mean & roles.mean.any()
    shapes = np.concatenate([np.zeros(0), *map(fit.shapes, point.terms)])
    fit = replace(fit, variances=np.where(waiting[point.owners], amplitudes.LADDER[0], amplitudes.USUAL) * shapes)
    if (waiting & roles.varying).any():
        fit = _converged(fit, _NEAR, waiting)
        # They are all freed at once, since correlations may be able to move only together.
        fit = replace(fit, variances=np.where(waiting[point.owners], amplitudes.USUAL * shapes, fit.variances))
    yield (fit := _converged(fit, _NEAR))
    candidates = Candidates.of(data, point, _POWER)
    for _ in range(_MOST_SEARCHES):
        found = candidates.best(fit.local, fit.covariance, _score(fit, fit.reml))
        for attached, amplitude in found:
            point = fit.local.point.with_term(len(fit.local.point.terms), attached)
            variances = np.append(fit.variances, amplitude * fit.shapes(attached))
            fit = replace(fit, local=Local.at(data, point), variances=variances)
        if not found:
            break
        fit = _converged(fit, _NEAR)
    fit = _converged(fit, _CONVERGED)
    # A pair may have stood in for one that was found later.
    while fit.evidence and min(fit.evidence.values()) < candidates.threshold:
        fit = _converged(_without(fit, min(fit.evidence, key=fit.evidence.__getitem__)), _CONVERGED)
    yield fit


def _converged(fit: Fit, tolerance: float, waiting: Array | None = None) -> Fit:
    """Priors may swing between two explanations of the data. So they are damped whenever a step is no shorter."""
    share, last = 1.0, np.inf
    for _ in range(_MOST_STEPS):
        if (fit := _stepped(fit, waiting, share)).length < tolerance:
            break
        share, last = share / (2 if last <= fit.length < _FAR else 1), fit.length
    return fit


def _score(fit: Fit, reml: list[Array]) -> Array:
    """The slope of the log posterior."""
    return fit.local.gathered([a + b for a, b in zip(fit.local.scores, reml)]) + fit.log_prior(fit.local.point)[1]


def _stepped(fit: Fit, waiting: Array | None, share: float) -> Fit:
    """The fit with its priors tuned, and then as far towards their optimum as the likelihood agrees."""
    local, point, pull, edf = fit.local, fit.local.point, fit.local.gathered(fit.reml), fit.edf.sum()
    fit, score = (
        _tuned(fit, fit.covariance @ _score(fit, fit.reml), waiting, share),
        local.gathered(local.scores) + pull,
    )
    log_prior, slope = fit.log_prior(point)
    step = fit.root @ (fit.root.T @ (score + slope))
    length = step @ ((local.information @ step) / local.dispersion[local.owners]) / max(edf, 1.0)
    moves = [
        np.abs(part).max() for slot in np.flatnonzero(local.data.bounded).tolist() for part in local.changes(slot, step)
    ]
    step *= min(1.0, 2 * TRUSTED / max(moves + [1.0]))
    for _ in range(_MOST_HALVINGS):
        trial = Local.at(local.data, point.moved(np.arange(len(step)), step))
        gain = trial.log_prob - local.log_prob + pull @ step + fit.log_prior(trial.point)[0] - log_prior
        # A step that gains far less than its slope promises has overshot, and the next would swing back.
        if gain > (score + slope) @ step / 8:
            return replace(fit, local=trial, length=length)
        step /= 2
    return replace(fit, length=0.0)


def _tuned(fit: Fit, step: Array, waiting: Array | None, share: float) -> Fit:
    """Tunes the amplitude of each group of weights in turn, given the others, and moves a `share` of the way there.

    `step` leads to the optimum under the present priors.
    """
    point, slots = fit.local.point, len(fit.local.data.slots)
    covariance, variances = fit.covariance[slots:, slots:].copy(), fit.variances.copy()
    weights, evidence = point.weights + step[slots:], {}
    for (slot, term), columns in zip(point.terms, point.columns):
        if waiting is not None and waiting[slot]:
            continue
        shapes, dispersion = fit.shapes(Attached(slot, term)), fit.local.dispersion[slot]
        # The straight part of a term and the rest of it may each be there without the other.
        first, total = columns.start, 0.0
        for own in slice(first, first + 1), slice(first + 1, columns.stop):
            if own.start == own.stop:
                continue
            # Along these directions the prior is white, and the posterior keeps a share of its variance.
            root, now = np.sqrt(dispersion / variances[own]), variances[own][0] / shapes[own.start - first]
            kept, directions = np.linalg.eigh(covariance[own, own] * np.outer(root, root))
            kept = np.clip(kept, 1e-30, 1 - _LEAST_SHARE)
            means, information = (root * weights[own]) @ directions, 1 / kept - 1
            score = means / kept / np.sqrt(dispersion * now)
            amplitude, odds = amplitudes.typical(information / now, score)
            amplitude, total = now * (amplitude / now) ** share, total + odds
            variances[own] *= amplitude / now
            # Woodbury's identity brings the posterior up to date for the next group.
            links = covariance[:, own] * root @ directions
            scaled = links * ((now / amplitude - 1) / kept / (information + now / amplitude))
            covariance -= scaled @ links.T
            weights = weights - scaled @ means
        if isinstance(term, Pair):
            evidence[slot, *term.columns] = total
    return replace(fit, variances=variances, evidence=evidence)


def _without(fit: Fit, pair: tuple[int, ...]) -> Fit:
    point = fit.local.point
    number = [isinstance(term, Pair) and (slot, *term.columns) for slot, term in point.terms].index(pair)
    local = Local.at(fit.local.data, point.with_term(number, None))
    return replace(fit, local=local, variances=np.delete(fit.variances, point.columns[number]))


@small_algebra()
def posterior(fit: Fit) -> Posterior:
    """The Laplace posterior, with levels and constants at their maximum likelihood from unclipped residuals."""
    local, point, slots = fit.local, fit.local.point, fit.local.data.slots
    if fit.length > _FAR:
        raise FitError(
            f"The fit of {type(local.data.model).__name__} to these features has not settled. "
            "Make some parameters Constant(), or use fewer features."
        )
    data, steps = replace(local.data, clip=NO_CLIP, sums_terms=False), local.data.source.weight
    # A scale that rests on its corrections more than on the residuals would run away under a constant pull.
    pull = np.sum([part.sum(axis=1) for part in fit.reml], axis=0)
    best, sums = levels.maximise(data, joined(point), 0.05, pull, held=pull > steps / 2)
    checks.require_noise(data, data.source.sample(SAMPLE), sums)
    root = fit.root * np.sqrt(local.dispersion[local.owners])[:, None]
    given = root[[*data.priors.given]]
    complexity, estimates = data.priors.cost(best.values[:, 0], given @ given.T, steps), []
    narrowing = np.linalg.slogdet((root[len(slots) :] @ root[len(slots) :].T) / np.sqrt(np.outer(*[fit.variances] * 2)))
    complexity += float(np.sum(point.weights**2 / fit.variances) - narrowing[1]) / 2
    for slot, own in enumerate(local.unknowns):
        terms = [
            replace(term, variances=fit.variances[columns])
            for (owner, term), columns in zip(point.terms, point.columns)
            if owner == slot
        ]
        estimate = replace(
            Estimate.constant(float(best.values[slot, 0]), root[slot]),
            terms=terms,
            weights=point.weights[point.owners == slot],
            weight_factor=root[own[1:]],
            effective_weights=float(fit.edf[slot]) if terms else 1.0,
        )
        require_determined(slots[slot], estimate)
        estimates.append(estimate)
    return judged(data, sums.total, concluded(data, best, sums, estimates, complexity))
