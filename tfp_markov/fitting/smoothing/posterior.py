"""A curve's estimate from its model average: its band, its course beyond the data, and what was found in it."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...curves.estimate import Estimate, Finding, Jump
from ...parameters import Array
from . import sudden
from .curve import TUNE, Average, Candidate
from .features import SHARP, Feature
from .grid import Grid
from .linear import Solution
from .selection import alternatives
from .working import WorkingCurve

# Distances beyond the data, in spans of the data, at which the table goes on.
_BEYOND = np.geomspace(1e-5, 30, 48)
_NONE = np.zeros(2)
# Features are averaged for models of this probability, over their likeliest shapes. To save time, no more are used.
_LIKELY_MODEL, _MOST_SHAPES = 0.1, 40
# A jump is open between the times by which it has happened with this probability, and has not. They are reported.
_OPEN = 0.025
_DATES = (0.5, _OPEN, 1 - _OPEN)
_LASTING = ("step", "ramp", "bend", "kink", "trend")
# For a band, a prior that leaves so many degrees of freedom has half its odds. Tuned on the coverage study. If the odds
# of all priors fall by less than this share, it makes no difference.
SOME_VARIATION, _SAME = 0.3, 0.05
# The evidence for the smoothness may have a second mode, and a band must describe the one that was fitted. It is the
# other if it has so many times the degrees of freedom, or of a few.
_OTHER_MODE, _FEW = 3, 10


class Averages(NamedTuple):
    """Two averages of one `working` curve: the one that its estimate comes from, and the one that its band does.

    The estimate does best under a prior that favours plain curves. Its band would then leave out variation that is too
    weak to detect, so that takes some variation as given. Where the data show variation, the two are the same.
    """

    working: WorkingCurve
    estimate: Average
    band: Average

    @classmethod
    def of(cls, average: Average, working: WorkingCurve) -> Averages:
        fitted, average, models, lost = average, average.solved(working, TUNE.priors), [], 0.0
        if average.edf > _OTHER_MODE * max(fitted.edf, _FEW):
            average = fitted.solved(working, TUNE.priors, drift=np.inf)
        for model in average.models:
            edf = np.concatenate([family.edf for family in model.assessment.families])
            odds = model.assessment.probabilities * (edf + 1e-9) / (edf + SOME_VARIATION)
            assessment = replace(model.assessment, probabilities=odds / odds.sum())
            models.append(
                replace(model, assessment=assessment, roughness=model.roughness and model.roughness.widened())
            )
            lost = 1.0 if model.roughness else max(lost, 1 - odds.sum())
        band = replace(average, models=tuple(models))
        return cls(working, average, band.solved(working, TUNE.priors, drift=np.inf) if lost > _SAME else average)

    @property
    def _flat(self) -> Solution:
        model = self.band.candidates[0].solution.model
        return Solution(model, (), model.smoother.flat.prior(0))

    def nuisance_if_flat(self) -> Array:
        """The step of each nuisance parameter and, in a second row, its standard deviation, if the curve is flat."""
        flat = self._flat
        sd = np.sqrt(self.working.dispersion) * np.linalg.norm(flat.root[flat.own :], axis=1)
        return np.stack([flat.weights[flat.own :], sd])

    def added_covariance(self) -> Array:
        """What the curve's unknown shape adds to the covariance of its nuisance parameters, at a dispersion of 1."""

        def covariance(solution: Solution) -> Array:
            return solution.root[solution.own :] @ solution.root[solution.own :].T

        result, centre = -covariance(self._flat), self.estimate.mean()[1]
        for share, _, solution in self.band.candidates:
            step = solution.weights[solution.own :] - centre
            result += share * (covariance(solution) + np.outer(step, step) / self.working.dispersion)
        return result


def estimate_curve(averages: Averages, constants: Array, whole_steps: bool) -> tuple[Estimate, Array]:
    """The curve's table, and a factor (nuisance parameters, columns of the table's) of the nuisance parameters' error.

    Those end with the constants, whose error has the factor `constants`. Their columns lead. All else is worked out
    given them, so that a curve and a constant that trade off against each other do so in draws too.
    `whole_steps` says that a step saw the curve all along its length, not only at its start.
    """
    working, average, band = averages
    grid, shared = working.grid, len(constants)
    candidates, others = band.candidates, len(working.nuisance.score) - shared
    shares, errors = np.array([c.share for c in candidates]), [_error(c, shared) for c in candidates]
    variance = shares @ [np.square(e.factor).sum(axis=1) + e.rough_sd**2 for e in errors]
    curves = np.array([e.values for e in errors])
    centre = np.sum([c.share * _given_constants(c, shared)[0] for c in average.candidates], axis=0)
    leading = average.typical(average.best)
    findings, jumps = _found(average, leading)
    # Where a change may or may not have happened, its jump describes that better than a variance would.
    is_settled = np.ones(len(grid), bool)
    for jump in jumps if working.coupling is not None else ():
        is_settled &= np.abs(jump.probability(grid.nodes) - 0.5) > 0.5 - _OPEN
    values, disagreement = working.values.copy(), list(np.sqrt(shares)[:, None] * (curves - centre))
    for model in average.models:
        if (share := sum(c.share for c in average.candidates if c.model is model)) > _LIKELY_MODEL:
            shift, columns = _average_features(average.typical(model))
            # Averaging cannot move the curve by more than its own uncertainty.
            limit = 3 * np.sqrt(variance + np.square(columns).sum(axis=1))
            values += share * np.clip(shift, -limit, limit)
            disagreement += list(np.sqrt(share) * columns.T * is_settled)

    # One candidate lends the correlations: a lightly penalised one, which errs towards wider simultaneous bands.
    order = np.argsort([c.solution.prior.edf for c in candidates])
    chosen = order[np.searchsorted(np.cumsum(shares[order]), 0.75)]
    solution, (_, factor, rough_sd, rough_correlation, _) = candidates[chosen].solution, errors[chosen]
    own, by_others = np.hsplit(factor, [factor.shape[1] - others])
    own_variance = np.square(own).sum(axis=1) + rough_sd**2
    stretch = np.sqrt(np.maximum(variance - np.square(by_others).sum(axis=1), own_variance / 4) / own_variance)
    by_constants = np.tensordot(shares, [e.slopes for e in errors], 1) @ constants
    factor = np.column_stack([by_constants, by_others, own * stretch[:, None], _principal(np.array(disagreement).T)])
    nuisance, rows = np.zeros((others + shared, factor.shape[1])), slice(solution.own, None)
    nuisance[:, :shared] = _following(solution, shared)[rows] @ constants
    nuisance[:, shared : shared + others] = np.sqrt(working.dispersion) * solution.root[rows, rows][:, :others]

    estimate = Estimate(grid.nodes, values, factor, shared, rough_sd * stretch, rough_correlation, jumps)
    estimate.findings, estimate.effective_weights = sorted(findings, key=lambda f: f.time), average.edf
    estimate = _hold_over_steps(estimate, grid) if whole_steps and jumps and working.coupling is None else estimate
    return _continued(estimate, leading, working), nuisance


def _found(average: Average, leading: Candidate) -> tuple[list[Finding], list[Jump]]:
    """The features of the `leading` candidate as findings, and the jumps of those whose position has a posterior."""
    solution, findings, jumps = leading.solution, [], []
    working = solution.model.working
    for feature in solution.features:
        finding, jump = _finding(feature, leading, working.grid), feature.jump
        if working.coupling is not None and feature.kind in SHARP:
            jump = sudden.date(feature, solution)
            finding.doubt = math.fsum(c.share for c in average.candidates if sudden.lacks(c.model.features, feature))
        if jump:
            finding.time, finding.earliest, finding.latest = np.interp(_DATES, jump.passed, jump.times).tolist()
            jump = replace(jump, size=finding.after - finding.before)
            jumps.append(jump if working.coupling is None else sudden.on_cells(jump, working.grid))
        findings.append(finding)
    return findings, jumps


class _Error(NamedTuple):
    """A candidate with the constants held where they stand, on the unconstrained scale."""

    values: Array
    factor: Array
    rough_sd: Array
    rough_correlation: Array
    # How the curve moves with each constant.
    slopes: Array


def _following(solution: Solution, shared: int) -> Array:
    """How each unknown moves with each of the last `shared`."""
    first = len(solution.root) - shared
    return solution.root[:, first:] @ np.linalg.inv(solution.root[first:, first:])


def _given_constants(candidate: Candidate, shared: int) -> tuple[Array, Array]:
    """The curve with the constants held where they stand, and how it moves with each."""
    solution = candidate.solution
    slopes = solution.directions @ _following(solution, shared) * candidate.model.link.slope(solution.curve)[:, None]
    return candidate.values - slopes @ solution.weights[len(solution.root) - shared :], slopes


def _error(candidate: Candidate, shared: int) -> _Error:
    solution, prior, link = candidate.solution, candidate.solution.prior, candidate.model.link
    first, slope = len(solution.root) - shared, link.slope(solution.curve)
    scale = slope * np.sqrt(solution.model.working.dispersion)
    sd, correlation = prior.chain() if prior.chain else (np.zeros(len(scale)), np.zeros(len(scale) - 1))
    factor = np.hstack([prior.factor, solution.directions @ solution.root[:, :first]]) * scale[:, None]
    values, slopes = _given_constants(candidate, shared)
    return _Error(values, factor, sd * scale, correlation, slopes)


def _principal(columns: Array, most: int = 24) -> Array:
    """Fewer columns with nearly the same outer product."""
    if columns.shape[1] <= most:
        return columns
    return columns @ np.linalg.eigh(columns.T @ columns)[1][:, -most:]


def _average_features(candidate: Candidate) -> tuple[Array, Array]:
    """The change from averaging each feature over kind, position and width, and a factor of the added variance."""
    solution = candidate.solution
    model, features = solution.model, solution.features
    shift, columns = np.zeros(len(solution.curve)), [np.zeros((len(solution.curve), 0))]
    for number, feature in enumerate(features):
        if feature.kind == "trend":
            continue
        rest = Solution(model, features[:number] + features[number + 1 :], solution.prior)
        options = alternatives(feature, rest)
        log_masses = np.concatenate([option.log_masses for option in options])
        shapes = np.concatenate([option.curves for option in options])
        likely = np.argsort(-log_masses)[:_MOST_SHAPES]
        masses = np.exp(log_masses[likely] - log_masses.max())
        masses /= masses.sum()
        mean = masses @ shapes[likely]
        present = model.column(feature)
        present = present * rest.gains(present[None])[1]
        spread = _principal((shapes[likely] - mean).T * np.sqrt(masses), 5)
        left = rest.leftover(np.column_stack([mean - present, spread]))
        shift += left[:, 0]
        columns.append(left[:, 1:])
    link = candidate.model.link
    change = link.values(solution.curve + shift) - candidate.values
    return change, np.hstack(columns) * link.slope(solution.curve)[:, None]


def _finding(feature: Feature, candidate: Candidate, grid: Grid) -> Finding:
    """A feature as the summary tells it: when, and from which level to which."""
    solution = candidate.solution
    weight, column = solution.weights[1 + solution.features.index(feature)], feature.column(grid)
    without = np.interp(feature.position, grid.u, solution.curve - weight * column)
    if feature.kind == "trend":
        levels = solution.curve[[0, -1]]
    elif feature.kind == "kink":
        end = -1 if feature.width > 0 else 0
        levels = np.array([without, solution.curve[end]])[:: 1 if end else -1]
    else:
        levels = without + weight * np.array([1.0, 0.0] if feature.kind == "rise" else [0.0, 1.0])
    times = grid.time(np.clip(feature.position + 2 * feature.spread[0] * np.array([0, -1, 1]), 0, 1))
    before, after = candidate.model.link.values(levels)
    kind = "ramp" if feature.kind == "bend" else feature.kind
    width = feature.width * grid.length if kind != "step" else 0.0
    return Finding(kind, *map(float, [*times, width, before, after]))


def _with_rows(estimate: Estimate, rows: Array, knots: Array) -> Estimate:
    """The table with its rows repeated as `rows` says, at new knots."""
    correlation = np.where(np.diff(rows) > 0, np.append(estimate.rough_correlation, 1.0)[rows[:-1]], 1.0)
    tables = {name: getattr(estimate, name)[rows] for name in ("values", "factor", "rough_sd")}
    return replace(estimate, knots=knots, rough_correlation=correlation, **tables)


def _hold_over_steps(estimate: Estimate, grid: Grid) -> Estimate:
    """Around a jump, makes the curve keep each step's value from that step's start to its end."""
    near = np.any([(grid.nodes >= jump.times[0]) & (grid.nodes <= jump.times[-1]) for jump in estimate.jumps], axis=0)
    near &= grid.counts <= 2 * grid.counts[near].min(initial=grid.counts.max())
    near[[0, -1]] = False
    rows = np.repeat(np.arange(len(grid)), 1 + near)
    knots, first = grid.nodes[rows], np.flatnonzero(np.diff(rows) == 0)
    gaps = np.diff(grid.nodes)
    knots[first] = grid.edges[:-1][near] - 1e-3 * gaps[near[1:]]
    knots[first + 1] = grid.edges[1:][near] - 2e-3 * gaps[near[:-1]]
    if (np.diff(knots) <= 0).any():
        return estimate
    held = _with_rows(estimate, rows, knots)
    held.jumps = []
    for jump in estimate.jumps:
        passed = jump.probability(grid.nodes)[rows]
        window = slice(max(np.searchsorted(passed, 0, "right") - 1, 0), np.searchsorted(passed, 1) + 1)
        held.jumps.append(Jump(jump.size, knots[window], passed[window]))
    return held


def _continued(estimate: Estimate, candidate: Candidate, working: WorkingCurve) -> Estimate:
    """The estimate beyond the data, from the lasting and the passing parts of `candidate`."""
    grid, solution, link = working.grid, candidate.solution, candidate.model.link
    share, prior = grid.widths / grid.widths.sum(), solution.prior
    lasting = np.zeros(len(grid))
    for feature, weight in zip(solution.features, solution.weights[1:]):
        lasting += weight * feature.column(grid) if feature.kind in _LASTING else 0.0
    settled = link.values(lasting + share @ (solution.curve - lasting))
    passing = candidate.values - settled
    passing_variance = share @ (passing**2 + estimate.rough_sd.mean() ** 2)
    lasting_variance = share @ (settled - share @ settled) ** 2 + working.dispersion / working.information.sum()
    # The time over which the passing part forgets, from how fast the prior lets it move.
    rate = prior.variance * working.dispersion * share @ link.slope(solution.curve) ** 2 / prior.length
    memory = passing_variance / rate if prior.chain and rate > 0 else min(prior.length, 2 / (1 + prior.edf))
    memory = float(np.clip(memory, 1e-4, 1.0))
    ends = [0, -1]
    to_edge = grid.slopes(working.values)[ends] * (grid.edges[ends] - grid.nodes[ends])
    return extended(estimate, grid.edges[ends], lasting_variance, passing_variance, memory, passing[ends], to_edge)


def extended(
    estimate: Estimate,
    ends: Array,
    lasting_variance: float,
    passing_variance: float = 0.0,
    memory: float = 1.0,
    passing: Array = _NONE,
    shift: Array = _NONE,
) -> Estimate:
    """The estimate beyond the two `ends` of the data. Its table gets knots there, unless it has some.

    The curve is taken to be a lasting part, which stays and wanders about as far over a span of the data as it did
    within them, plus a passing part, which reverts to zero over `memory` such spans. At the two ends, that has the
    values `passing`, and the curve lies `shift` from its nearest knot.
    """
    span, size = ends[1] - ends[0] or 1.0, len(estimate.knots)
    if not len(estimate.rough_sd):
        estimate = replace(estimate, rough_sd=np.zeros(size), rough_correlation=np.zeros(size - 1))
    count = 0 if estimate.knots[0] < ends[0] and estimate.knots[-1] > ends[1] else len(_BEYOND)
    distances = span * _BEYOND[:count] + 4 * np.abs(np.spacing(ends[1])) * np.arange(1, count + 1)
    knots = np.concatenate([ends[0] - distances[::-1], estimate.knots, ends[1] + distances])
    result = _with_rows(estimate, np.clip(np.arange(-count, size + count), 0, size - 1), knots)
    for end, rows in enumerate([np.flatnonzero(knots < ends[0])[::-1], np.flatnonzero(knots > ends[1])]):
        beyond, last = np.abs(knots[rows] - ends[end]) / span, estimate.rough_sd[-end]
        result.values[rows] += shift[end] + passing[end] * np.expm1(-beyond / memory)
        added = -passing_variance * np.expm1(-2 * beyond / memory) - 2 * lasting_variance * np.expm1(-2 * beyond)
        result.rough_sd[rows] = sd = np.sqrt(last**2 + added + 1e-300)
        kept = np.exp(-np.diff(beyond, prepend=0) / memory) * passing_variance + lasting_variance
        kept /= passing_variance + lasting_variance + 1e-300
        result.rough_correlation[rows - end] = np.append(last, sd[:-1]) / sd * kept
    return result
