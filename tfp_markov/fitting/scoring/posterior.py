"""The Laplace posterior at a state of the fit: each slot's estimate with its uncertainty, and the report."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...curves import Learned
from ...curves.changes import Changes
from ...curves.estimate import Estimate, Finding, shows_variation
from ...curves.terms import Cycle
from ...errors import FitError
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point, Slot, Sums
from ..likelihood.priors import under_prior
from ..report import FitReport, Posterior
from ..smoothing import cycles
from ..smoothing.algebra import cholesky, inverse_root, small_algebra
from ..smoothing.posterior import Averages, estimate_curve
from ..smoothing.working import Nuisance, WorkingCurve
from . import constancy, random_effects, volatility
from .profile import by_link
from .state import State
from .working import LEAST_INFORMATION, WorkingModel

# Curves that overlap this much widen each other's bands, through so many cosines in all. A prior holds each of those
# by about this share of its information. Tuned on the coverage of the benchmark curves.
_OVERLAP, _MOST_COSINES, _PRIOR_SHARE = 0.15, 120, 0.3


@small_algebra()
def posterior(state: State) -> Posterior:
    free = replace(state.shaped or state, held=frozenset())
    working, data, point = WorkingModel.at(random_effects.widened(free)), state.data, state.point
    slots, steps, shared = data.slots, data.grid.masses.sum(), int((~state.roles.varying).sum())
    averages = {
        slot: Averages.of(average, _at_rest(working, slot, state.held))
        for slot, average in working.state.curves.items()
    }
    root, owners = _error_of_constants(working, averages, state.held)
    given = root[np.isin(owners, [*data.priors.given])]
    estimates, complexity = [], data.priors.cost(point.values.mean(axis=1), given @ given.T, steps)
    # A slot's level is the last of its rows.
    variances = np.zeros(len(slots))
    variances[owners] = np.square(root).sum(axis=1)
    dispersion = data.priors.dispersion(working.point, working.state.sums, variances, working.state.data.measure)
    root = root * np.sqrt(dispersion[owners])[:, None]
    resolution = float(np.median(data.source.sample(256).dt))
    for slot in range(len(slots)):
        if slot in state.curves:
            estimate, occam = _varying(working, slot, averages[slot], root[len(root) - shared :, :shared])
            shift = point.values[slot].mean() - working.point.values[slot].mean()
            estimate = replace(estimate, values=estimate.values + shift, resolution=resolution)
        else:
            own = root[owners == slot][:, : None if slot in point.owners else shared]
            estimate, occam = Estimate.constant(float(point.values[slot, 0]), own[-1]), 0.0
            estimate = replace(estimate, shared=shared, weight_factor=own[:-1])
        estimate, effects_occam = random_effects.with_offsets(estimate, state, slot)
        estimate, terms_occam = _with_terms(estimate, state, slot)
        require_determined(slots[slot], estimate)
        estimates.append(constancy.tested(volatility.widened(estimate, state, slot), working, slot))
        complexity += occam + terms_occam + effects_occam
    # The log-likelihood is that of the curves as the user gets them, but the evidence is not affected.
    sums = replace(state.sums, log_prob=state.sums.log_prob - (lost := volatility.cut_corners(state)))
    result = concluded(data, point, sums, estimates, complexity - lost)
    return replace(result, report=replace(result.report, outliers=sorted(data.source.outliers + state.outliers)))


def require_determined(slot: Slot, estimate: Estimate) -> None:
    diverged = slot.curve.constraint.bounded and np.abs(estimate.values).max() > np.log(1e304)
    if diverged or not np.isfinite(estimate.values.sum() + estimate.factor.sum() + estimate.weights.sum()):
        raise FitError(f"The data do not determine {slot.name}. Give it a fixed value, or try a simpler model.")


def concluded(data: DataPass, point: Point, sums: Sums, estimates: list[Estimate], complexity: float) -> Posterior:
    """The posterior from each slot's estimate: with Student-t bands beside a learned scale, under the user's priors."""
    source, slots, edf = data.source, data.slots, sum(estimate.effective_weights for estimate in estimates)
    if any(slot.curve.parameter in data.plan.traits.scale for slot in slots):
        freedom = max(data.grid.masses.sum() - edf / len(data.model.columns), 1.0)
        estimates = [replace(estimate, degrees_of_freedom=freedom) for estimate in estimates]
    for slot, prior in data.priors.given.items():
        mean = data.priors.population(slot, float(point.values[slot, 0]))
        estimates[slot], gain = under_prior(estimates[slot], prior, mean)
        complexity, edf = complexity - gain, sum(estimate.effective_weights for estimate in estimates)
    names = [name for name, curve in data.model.parameter_curves.items() if isinstance(curve, Learned)]
    by_name = {name: tuple(e for e, slot in zip(estimates, slots) if slot.curve.parameter == name) for name in names}
    scores = data.score(point, sums), float(edf), float(complexity)
    return Posterior(by_name, FitReport(source.size, *scores, [*source.stale], held=source.held))


def _error_of_constants(
    working: WorkingModel, averages: Mapping[int, Averages], held: frozenset[int]
) -> tuple[Array, Array]:
    """A factor of the covariance of the slopes of lines and then the constants, and the slot that each row belongs to.

    The constants' own columns lead. Each curve's level is left free, and its shape adds to the error.
    """
    state, unknowns = working.state, working.beside(None)
    owners = np.append(np.arange(len(state.data.slots)), state.point.owners)
    root = inverse_root(working.nuisance(None, unknowns, LEAST_INFORMATION).gram)
    kept = ~state.roles.varying[owners[unknowns]]
    unknowns, covariance = unknowns[kept], root[kept] @ root[kept].T
    for slot, average in averages.items() if kept.any() else ():
        beside = working.beside(slot)
        here, there = np.nonzero(unknowns[:, None] == beside)
        there -= len(beside)
        covariance[np.ix_(here, here)] += average.added_covariance()[np.ix_(there, there)]
    # Levels that were held at their priors have learned nothing, and all else moves along with them.
    precision = state.data.priors.at(state.point.values.mean(axis=1))[2]
    for row in np.flatnonzero(np.isin(unknowns, [slot for slot in held if precision[slot] > 0])):
        along = covariance[row] / covariance[row, row]
        covariance += np.outer(along, along) * max(1 / precision[unknowns[row]] - covariance[row, row], 0.0)
    root = np.roll(cholesky(covariance[::-1, ::-1])[::-1, ::-1], np.sum(~state.roles.varying), axis=1)
    return root, owners[unknowns]


def _nuisance(working: WorkingModel, slot: int) -> Nuisance:
    """What widens the band of a curve: the unknowns beside it, after some cosines for each coupled curve.

    Those stand in for that curve's own uncertainty. Their scores are left for `_at_rest` to set.
    """
    state, ranks, unknowns = working.state, working.state.data.grid.ranks, working.beside(slot)
    plain = working.nuisance(slot, unknowns, LEAST_INFORMATION)
    overlap, slots = working.overlap(slot), len(state.data.slots)
    coupled = [other for other in state.curves if other != slot and other in unknowns and overlap[other] > _OVERLAP]
    sizes = [int(min(round(state.curves[c].edf) - 1, _MOST_COSINES / len(coupled), len(ranks) / 4)) for c in coupled]
    if not (count := sum(sizes)):
        return plain
    owners, orders = np.repeat(coupled, sizes), np.concatenate([np.arange(1, size + 1) for size in sizes])
    basis = np.cos(np.pi * np.outer(ranks, np.append(orders, np.zeros(slots))))
    joint = state.sums.project(basis, np.append(owners, range(slots)))[0]
    among = joint[:count, :count] * (1 + _PRIOR_SHARE * (owners[:, None] == owners))
    between = joint[:count, count + unknowns]
    cross = np.column_stack([*(state.sums.pull(o, own)[slot] for o, own in zip(owners, basis.T)), plain.cross])
    return Nuisance(cross, np.block([[among, between], [between.T, plain.gram]]), np.zeros(cross.shape[1]))


def _at_rest(working: WorkingModel, slot: int, held: frozenset[int]) -> WorkingCurve:
    """The curve with nuisance parameters that have no score once its level has taken its own last step.

    Scores of plain zero would turn what is left of the level's score into a long step along any ridge of the two.
    Levels that were `held` are not at rest, and keep their scores.
    """
    curve, link = working.curve(slot, _nuisance(working, slot)), working.state.curves[slot].best.link
    slope = link.slope(link.predictor(curve.values))
    step = slope * (slope @ curve.score) / (slope**2 @ curve.information)
    score = step @ curve.nuisance.cross
    if held:
        unknowns = working.beside(slot)
        score[-len(unknowns) :] += working.nuisance(slot, unknowns).score * np.isin(unknowns, [*held])
    return replace(curve, nuisance=replace(curve.nuisance, score=score))


def _varying(working: WorkingModel, slot: int, averages: Averages, constants: Array) -> tuple[Estimate, float]:
    """A varying slot's estimate without its terms, and minus its log Occam factor."""
    state, unknowns, best = working.state, working.beside(slot), averages.estimate.best
    estimate, factor = estimate_curve(averages, constants, state.data.anchor is not None)
    estimate = estimate if state.roles.volatility[slot] else replace(estimate, profile=by_link(averages.estimate))
    is_own = np.append(np.arange(len(state.data.slots)), state.point.owners)[unknowns] == slot

    curve = working.curve(slot, working.nuisance(slot, unknowns))
    model = best.linear(curve, curve.competing)
    log_odds = best.log_prior + model.assess(best.features).evidence
    estimate = replace(estimate, weight_factor=factor[len(factor) - len(unknowns) :][is_own])
    occam = max(-log_odds - np.log(curve.information.sum()) / 2, 0.0) * curve.dispersion
    if state.is_timeless(slot):
        level = Estimate.constant(float(np.median(estimate.values)), estimate.factor[len(estimate.knots) // 2])
        return replace(level, shared=estimate.shared, weight_factor=estimate.weight_factor), occam
    estimate = replace(estimate, p_constant=constancy.p_value(state, slot, model, log_odds))
    has_changes = any(owner == slot and isinstance(term, Changes) for owner, term in state.point.terms)
    if has_changes and not shows_variation(estimate.p_constant):
        steps, sd = averages.nuisance_if_flat()[:, -len(unknowns) :][:, is_own]
        weights = state.point.weights[state.point.owners == slot] + steps
        estimate = replace(estimate, weights_if_flat=np.stack([weights, sd]))
    return estimate, occam


def _with_terms(estimate: Estimate, state: State, slot: int) -> tuple[Estimate, float]:
    """The estimate with its terms and what they show, and minus their log Occam factor."""
    point = random_effects.without_contrasts(state.point)
    weights, variances = point.weights[point.owners == slot], point.variances[point.owners == slot]
    # The share of each weight's prior variance that the data leave. A weight with no prior costs as a level does.
    free, steps = variances > 1e20, state.data.grid.masses.sum()
    left = np.where(free, 1e-300, np.clip(np.square(estimate.weight_factor).sum(axis=1) / variances, 1e-300, 1.0))
    occam = np.where(free, np.log(steps), weights**2 / variances - np.log(left)).sum() / 2
    terms, findings, end = [], list(estimate.findings), 0
    for term in (term for owner, term in point.terms if owner == slot):
        start, end = end, end + len(term.variances)
        if isinstance(term, Cycle):
            term, weights[start:end] = cycles.retimed(term, weights[start:end], reshape=False)
            waves, factor = slice(start, end - Cycle.EXTRAS), estimate.weight_factor
            season = term.waves(term.turn(term.centre, 200)).numpy() @ weights[waves]
            low, high = (np.median(point.values[slot]) + np.array([season.min(), season.max()])).tolist()
            error = float(2 * term.found * np.linalg.norm(factor[end - 1]) * term.period)
            findings.append(Finding("cycle", term.period, term.period - error, term.period + error, 0.0, low, high))
        terms.append(term)
    estimate = replace(estimate, terms=terms, weights=weights, findings=findings)
    return replace(estimate, effective_weights=estimate.effective_weights + float((1 - left).sum())), float(occam)
