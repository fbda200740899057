"""Turns the search for a curve into an estimate: its band, its course beyond the data, and what was found in it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...curves.estimate import Estimate, Finding, Jump
from ...parameters import Array
from .curve_fit import Candidate, CurveFit
from .grid import Grid
from .growth import alternatives
from .hypothesis import Local
from .problem import Solution
from .units import Unit

# Distances beyond the data, in spans of the data, at which the table goes on.
_BEYOND = np.geomspace(1e-5, 30, 48)
_NONE = np.zeros(2)
_LASTING = ("step", "ramp", "bend", "kink", "trend")


def estimate_curve(fit: CurveFit, local: Local, constants: Array, whole_steps: bool) -> tuple[Estimate, Array]:
    """The curve's table, and the factor of the side's error in the same columns.

    The side ends with the constants, whose error has the factor `constants`. Their columns lead. All else is worked
    out given them, so that a curve and a constant that trade off against each other do so in draws too.
    `whole_steps` says that a step saw the curve all along its length, not only at its start.
    """
    grid, values, shared = local.grid, local.values.copy(), len(constants)
    fit = fit.copy()
    fit.solve(local, 12)
    candidates = fit.candidates
    errors = [_error(c, shared) for c in candidates]
    mean = sum(c.share * e.values for c, e in zip(candidates, errors))
    variance = sum(c.share * (np.square(e.factor).sum(axis=1) + e.rough_sd**2) for c, e in zip(candidates, errors))
    slopes = sum(c.share * e.slopes for c, e in zip(candidates, errors))

    # One candidate lends the correlations: a supple one, which errs towards wider simultaneous bands.
    order = np.argsort([c.solution.setting.weights for c in candidates])
    chosen = order[np.searchsorted(np.cumsum([candidates[i].share for i in order]), 0.75)]
    solution, (_, factor, rough_sd, rough_correlation, _) = candidates[chosen].solution, errors[chosen]
    others = len(local.side.score) - shared
    own, by_others = np.hsplit(factor, [factor.shape[1] - others])
    own_variance = np.square(own).sum(axis=1) + rough_sd**2
    stretch = np.sqrt(np.maximum(variance - np.square(by_others).sum(axis=1), own_variance / 4) / own_variance)
    disagreement = [np.sqrt(c.share) * (e.values - mean) for c, e in zip(candidates, errors)]

    findings: list[Finding] = []
    for hypothesis in fit.hypotheses:
        mine = [c for c in candidates if c.hypothesis is hypothesis]
        share, typical = sum(c.share for c in mine), max(mine, key=lambda c: c.share)
        if share > 0.1:
            shift, columns = _average_units(typical)
            # Averaging cannot move the curve by more than its own uncertainty.
            limit = 3 * np.sqrt(variance + np.square(columns).sum(axis=1))
            values += share * np.clip(shift, -limit, limit)
            disagreement += list(np.sqrt(share) * columns.T)
        if hypothesis is fit.best:
            findings = [_finding(unit, typical, grid) for unit in typical.solution.units]
            leading = typical

    factor = np.column_stack(
        [slopes @ constants, by_others, own * stretch[:, None], _principal(np.array(disagreement).T)]
    )
    side_factor = np.zeros((others + shared, factor.shape[1]))
    side_factor[:, :shared] = _following(solution, shared)[solution.own :] @ constants
    side_root = solution.root[solution.own :, solution.own :]
    side_factor[:, shared : shared + others] = np.sqrt(local.dispersion) * side_root[:, :others]
    estimate = Estimate(grid.nodes, values, factor, shared, rough_sd * stretch, rough_correlation)
    estimate.findings = sorted(findings, key=lambda finding: finding.time)
    estimate.jumps = [
        replace(unit.jump, size=f.after - f.before) for unit, f in zip(leading.solution.units, findings) if unit.jump
    ]
    estimate.effective_weights = fit.weights
    if whole_steps and estimate.jumps:
        estimate = _hold_over_steps(estimate, grid)
    return _continued(estimate, leading, local), side_factor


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


def _error(candidate: Candidate, shared: int) -> _Error:
    solution, setting, link = candidate.solution, candidate.solution.setting, candidate.hypothesis.link
    first, slope = len(solution.root) - shared, link.slope(solution.curve)
    scale = slope * np.sqrt(solution.problem.dispersion)
    sd, correlation = setting.chain() if setting.chain else (np.zeros(len(scale)), np.zeros(len(scale) - 1))
    factor = np.hstack([setting.factor, solution.directions @ solution.root[:, :first]]) * scale[:, None]
    slopes = solution.directions @ _following(solution, shared) * slope[:, None]
    return _Error(candidate.values - slopes @ solution.weights[first:], factor, sd * scale, correlation, slopes)


def _principal(columns: Array, most: int = 24) -> Array:
    """Fewer columns with nearly the same outer product."""
    if columns.shape[1] <= most:
        return columns
    return columns @ np.linalg.eigh(columns.T @ columns)[1][:, -most:]


def _average_units(candidate: Candidate) -> tuple[Array, Array]:
    """The change from averaging each unit over its kind, position and width, and a factor of the variance it adds."""
    solution = candidate.solution
    problem, units = solution.problem, solution.units
    shift, columns = np.zeros(len(problem.grid)), [np.zeros((len(problem.grid), 0))]
    for number, unit in enumerate(units):
        if unit.kind == "trend":
            continue
        rest = Solution(problem, units[:number] + units[number + 1 :], solution.setting)
        options = alternatives(unit, rest)
        log_masses = np.concatenate([option.log_masses for option in options])
        shapes = np.concatenate([option.shapes * option.weights[:, None] for option in options])
        likely = np.argsort(-log_masses)[:40]
        masses = np.exp(log_masses[likely] - log_masses.max())
        masses /= masses.sum()
        mean = masses @ shapes[likely]
        present = problem.column(unit)
        present = present * rest.gains(present[None])[1]
        spread = _principal((shapes[likely] - mean).T * np.sqrt(masses), 5)
        left = rest.leftover(np.column_stack([mean - present, spread]))
        shift += left[:, 0]
        columns.append(left[:, 1:])
    link = candidate.hypothesis.link
    change = link.values(solution.curve + shift) - candidate.values
    return change, np.hstack(columns) * link.slope(solution.curve)[:, None]


def _finding(unit: Unit, candidate: Candidate, grid: Grid) -> Finding:
    solution = candidate.solution
    weight, column = solution.weights[1 + solution.units.index(unit)], unit.column(grid)
    without = np.interp(unit.position, grid.u, solution.curve - weight * column)
    if unit.kind == "trend":
        levels = solution.curve[[0, -1]]
    elif unit.kind == "kink":
        end = -1 if unit.width > 0 else 0
        levels = np.array([without, solution.curve[end]])[:: 1 if end else -1]
    else:
        levels = without + weight * np.array([1.0, 0.0] if unit.kind == "rise" else [0.0, 1.0])
    if unit.jump:
        times = np.interp([0.5, 0.025, 0.975], unit.jump.passed, unit.jump.times)
    else:
        times = grid.time(np.clip(unit.position + 2 * unit.spread[0] * np.array([0, -1, 1]), 0, 1))
    before, after = candidate.hypothesis.link.values(levels)
    kind = "ramp" if unit.kind == "bend" else unit.kind
    width = unit.width * grid.length if kind != "step" else 0.0
    return Finding(kind, float(times[0]), float(times[1]), float(times[2]), width, float(before), float(after))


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


def _continued(estimate: Estimate, candidate: Candidate, local: Local) -> Estimate:
    """The estimate beyond the data, from the lasting and the passing parts of `candidate`."""
    grid, solution, link = local.grid, candidate.solution, candidate.hypothesis.link
    share, setting = grid.widths / grid.widths.sum(), solution.setting
    lasting = np.zeros(len(grid))
    for unit, weight in zip(solution.units, solution.weights[1:]):
        lasting += weight * unit.column(grid) if unit.kind in _LASTING else 0.0
    settled = link.values(lasting + share @ (solution.curve - lasting))
    passing = candidate.values - settled
    passing_variance = share @ (passing**2 + estimate.rough_sd.mean() ** 2)
    lasting_variance = share @ (settled - share @ settled) ** 2 + local.dispersion / local.information.sum()
    # The time over which the passing part forgets, from how fast the prior lets it move.
    rate = setting.variance * local.dispersion * share @ link.slope(solution.curve) ** 2 / setting.length
    memory = passing_variance / rate if setting.chain and rate > 0 else min(setting.length, 2 / (1 + setting.weights))
    memory = float(np.clip(memory, 1e-4, 1.0))
    to_edge = grid.slopes(local.values)[[0, -1]] * (grid.edges - np.append(grid.nodes[:1], grid.nodes))[[0, -1]]
    return extended(
        estimate, grid.edges[[0, -1]], lasting_variance, passing_variance, memory, passing[[0, -1]], to_edge
    )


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
