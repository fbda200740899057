"""The p-value of the hypothesis that a fitted curve is constant in time, and the findings that it bears out."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from ...curves.estimate import Estimate, shows_variation
from ...curves.terms import Cycle
from ..likelihood.point import Attached
from ..smoothing.algebra import invert
from ..smoothing.constancy import smooth_test
from ..smoothing.linear import LinearModel
from ..smoothing.working import WorkingCurve
from .seasons import wide_variance
from .state import State
from .working import WorkingModel

# The share of the level of `p_constant` that goes to a Bayes factor, whose reciprocal bounds a p-value.
_BAYES_SHARE = 0.1
# The share that goes to a test of a cycle's first so many harmonics. Those after the third were chosen by their size.
_HARMONIC_SHARES = {1: 0.5, 3: 0.49, np.inf: 0.01}
# Below this p-value a cycle needs no finer test, which takes as long as a step of the fit.
_BEYOND_DOUBT = 1e-9


def p_value(state: State, slot: int, model: LinearModel, log_odds: float) -> float:
    """For a slot whose best `model` has these log posterior odds."""
    curve, best, gain = model.working, state.curves[slot].best, 0.0
    if best.has_local_features or best.roughness:
        flat = model.assess((), rough_only=True)
        gain = log_odds - flat.evidence - np.log(flat.probabilities[0] + 1e-300)
    p_constant = min(smooth_p_value(curve), _bayes_p_value(gain))
    if p_constant > 1e-3 and state.data.bounded[slot] and np.ptp(curve.values) > 1.5:
        # From so far away the working model cannot tell what a constant would score, so a data pass does.
        values = state.point.values.copy()
        values[slot] = np.average(values[slot], weights=state.sums.information[slot])
        level = WorkingModel.at(replace(state, reml=0 * state.reml).at(replace(state.point, values=values)))
        p_constant = smooth_p_value(level.curve(slot, curve.nuisance))
    by_cycles = _bayes_p_value(sum(odds for owner, _, odds in state.cycles_tried if owner == slot and odds > 0))
    return min(p_constant, by_cycles)


def tested(estimate: Estimate, working: WorkingModel, slot: int) -> Estimate:
    """The estimate with feedback and cycles of known period in its p-value, and without unsupported findings."""
    if estimate.p_constant is None:
        return estimate
    cycles = {n: t for n, (owner, t) in enumerate(working.point.terms) if owner == slot and isinstance(t, Cycle)}
    p_values = [
        plain if plain < _BEYOND_DOUBT else _cycle_p_value(working, slot, number, cycle)
        for plain, (number, cycle) in zip(_shrunk_p_values(estimate), cycles.items())
    ]
    known = [p_value for p_value, cycle in zip(p_values, cycles.values()) if not cycle.found]
    for term, weight, sd in estimate.feedback:
        known.append(_bayes_p_value(((weight / sd) ** 2 + np.log(sd**2 / term.variances[0])) / 2))
    # By Bonferroni's rule. A period that was searched for has answered for that by its odds.
    tests = 1 + len(known)
    supported = (shows_variation(tests * p_value) for p_value in p_values)
    findings = [finding for finding in estimate.findings if finding.kind != "cycle" or next(supported)]
    return with_p_value(replace(estimate, findings=findings), min(tests * min([estimate.p_constant, *known]), 1.0))


def with_p_value(estimate: Estimate, p_constant: float) -> Estimate:
    return replace(estimate, p_constant=p_constant, findings=estimate.findings if shows_variation(p_constant) else [])


def _shrunk_p_values(estimate: Estimate) -> Iterator[float]:
    """For each cycle, that of its clearest wave as it is fitted, by Bonferroni's rule. Shrinkage makes it cautious."""
    squared_z, start = estimate.weights**2 / (np.square(estimate.weight_factor).sum(axis=1) + 1e-300), 0
    for term in estimate.terms:
        if isinstance(term, Cycle):
            yield len(term.shape) * float(chdtrc(1, squared_z[start : start + len(term.shape)].max()))
        start += len(term.variances)


def _cycle_p_value(working: WorkingModel, slot: int, number: int, cycle: Cycle) -> float:
    """Of Wald's tests of a cycle's harmonics, under a wide prior, since the tuned one shrinks them."""
    point, best, count = working.point, working.state.curves[slot].best, len(cycle.shape)
    variances = np.append(np.full(count, wide_variance(working.state, slot)), np.full(Cycle.EXTRAS, 1e-12))
    weights = point.weights[columns := point.columns[number]]
    wide = replace(working, point=point.with_term(number, Attached(slot, replace(cycle, variances=variances)), weights))
    curve = wide.curve(slot, wide.nuisance(slot, unknowns := wide.beside(slot)))
    solution = best.linear(curve, curve.nuisance).assess(best.features).solution
    rows = solution.own + np.flatnonzero(np.isin(unknowns - len(point.values), np.r_[columns][:count]))
    waves, root, p_values = weights[:count] + solution.weights[rows], solution.root[rows], []
    for most, share in _HARMONIC_SHARES.items():
        some = np.arange(count) % (count // 2) < most
        statistic = waves[some] @ invert(root[some] @ root[some].T) @ waves[some] / curve.dispersion
        p_values.append(chdtrc(some.sum(), statistic) / share)
    return float(min(p_values))


def smooth_p_value(curve: WorkingCurve) -> float:
    steps = curve.grid.masses.sum()
    p_value = smooth_test(curve.values, curve.score, curve.information, curve.dispersion, steps, curve.coupling)
    return min(p_value / (1 - _BAYES_SHARE), 1.0)


def _bayes_p_value(log_bayes_factor: float) -> float:
    return float(min(np.exp(-log_bayes_factor) / _BAYES_SHARE, 1.0))
