"""One step of Fisher scoring: backfitting in the working model, a trust region, a line search, and the REML term.

The limits and tolerances were tuned on the benchmark curves and on all built-in models.
"""

from dataclasses import replace

import numpy as np

from ...curves.terms import Cycle
from ...parameters import Array
from ..likelihood.point import Attached, Point, Sums
from ..smoothing import cycles, shrinkage
from ..smoothing.algebra import invert
from ..smoothing.curve import PILOT, SELECT, Average, Search
from ..smoothing.working import WorkingCurve
from . import random_effects, restricted
from .state import Move, State
from .working import WorkingModel

# Curves that correlate more than this are swept several times, until a sweep gains this little per degree of freedom.
_COUPLED, _MOST_SWEEPS, _SWEEP_GAIN = 0.5, 8, 0.02
# From this many curves on, each is averaged over few priors, to save time.
_MANY_CURVES = 20
# The longest move of a bounded level, and of a log scale whose likelihood is known exactly.
TRUSTED, _TRUSTED_EXACT = 1.5, 4.0
_STEP_LENGTHS = (1.0, 0.5, 0.25, 0.1, 0.03)


def step(state: State, search: Search) -> State:
    """The state at the optimum of the working model, or as far towards it as the likelihood agrees."""
    origin = WorkingModel.at(state)
    working, curves, exact = _backfit(origin, search)
    slope, length = origin.predicted(working)
    target, effects, effects_length = random_effects.stepped(working, curves)
    target = _trusted(state, target, exact)
    if not (found := _line_search(state, target, slope, length, bool(exact.any()))):
        # A constant that the data leave open, as a level without reversion is, may have run far down a bent ridge.
        if curves and (constants := frozenset(np.flatnonzero(~state.roles.varying).tolist())) - state.held:
            return replace(step(replace(state, held=constants | state.held), search), held=state.held)
        return replace(state, curves=curves, move=Move())
    share, point, sums = found
    new = replace(state, point=point, sums=state.data.measure(point, sums), curves=curves, random_effects=effects)
    if effects and state.data.priors.given:
        sampling = {slot: effect.spread**2 / len(effect.sd) for slot, effect in effects.items()}
        new = replace(new, data=replace(new.data, priors=replace(new.data.priors, sampling=sampling)))
    # A shortened step may leave weights far out under the priors that were tuned for its whole length.
    short = np.sum((target.weights - state.point.weights) ** 2 / target.variances) * (1 - share) ** 2
    length = (length / new.sums.dispersion.mean() + effects_length + short) / new.edf
    length = max([length, *_own_lengths(state, target, new)])
    is_exact = share == 1 and all(exact[state.roles.varying]) and not len(point.weights)
    return replace(
        new, reml=restricted.correction(new), move=Move(length, sums.log_prob - state.sums.log_prob, is_exact)
    )


def _own_lengths(state: State, target: Point, new: State) -> Array:
    """The step's length for each parameter alone, which would go unseen among another's many degrees of freedom."""
    sums, change, weights = state.sums, target.values - state.point.values, target.weights - state.point.weights
    lengths = change[:, 0] ** 2 * np.minimum(np.diag(sums.total), 100) / 3 * (state.data.bounded & ~state.roles.varying)
    signal = np.diag(sums.term_information) * target.variances
    for slot, curve in new.curves.items() if len(new.curves) > 1 else ():
        own = weights * (state.point.owners == slot)
        squared = change[slot] @ (_own_pull(sums, slot, change[slot]) + 2 * sums.term_cross[slot] @ own)
        edf = curve.edf + np.sum(signal / (1 + signal), where=state.point.owners == slot)
        lengths[slot] = (squared + own @ sums.term_information @ own) / new.sums.dispersion[slot] / (edf + 1)
    return lengths


def _own_pull(sums: Sums, slot: int, change: Array) -> Array:
    return sums.information[slot] * change if sums.dense is None else sums.pull(slot, change)[slot]


def _backfit(origin: WorkingModel, search: Search) -> tuple[WorkingModel, dict[int, Average], Array]:
    """Solves each curve in turn given the others. Also returns which slots were solved by their exact likelihood."""
    state, working, varying = origin.state, origin, origin.state.roles.varying
    curves, exact, gains = dict(state.curves), np.zeros(len(varying), bool), []
    coupling = np.abs(state.sums.correlation - np.eye(len(varying)))[np.ix_(varying, varying)].max(initial=0)
    priors = search.priors if len(curves) < _MANY_CURVES else min(search.priors, SELECT.priors)
    for sweep in range(_MOST_SWEEPS if coupling > _COUPLED else 1):
        for slot, average in curves.items():
            unknowns, penalised = working.beside(slot), state.is_penalised(slot)
            own = working.curve(slot, working.nuisance(slot, unknowns), penalised)
            if searched := search.smoothness and not sweep:
                average = average.searched(own, PILOT if penalised or state.is_timeless(slot) else search)
            if searched and any(owner == slot and term.orders for owner, term in working.point.terms):
                average = average.solved(own, 1)
                working = replace(working, point=_with_tuned_terms(working.point, slot, unknowns, average, own))
                own = working.curve(slot, working.nuisance(slot, unknowns), penalised)
            curves[slot], exact[slot] = average.solved(own, priors, searched), own.is_exact
            values, change = curves[slot].mean()
            working = working.moved(unknowns, change, {slot: np.maximum(values, state.roles.lowest[slot]) - own.values})
        gains.append(np.dot(origin.predicted(working), [1, -0.5]))
        if sweep and abs(gains[-1] - gains[-2]) < _SWEEP_GAIN * state.edf:
            break
    if not curves or state.sums.pairs is None and len(state.point.weights):
        rest = working.nuisance(None, unknowns := working.beside(None))
        working = working.moved(unknowns, invert(rest.gram) @ rest.score)
    return working, curves, exact


def _with_tuned_terms(point: Point, slot: int, unknowns: Array, average: Average, own: WorkingCurve) -> Point:
    """The point with the priors of the slot's terms tuned by evidence."""
    solution = average.candidates[0].solution
    for number, ((owner, term), columns) in enumerate(zip(point.terms, point.columns)):
        if owner == slot and term.orders:
            rows = solution.own + np.flatnonzero(np.isin(unknowns - len(point.values), np.r_[columns]))
            root, weights = solution.root[rows], point.weights[columns]
            term = shrinkage.tune(term, weights + solution.weights[rows], own.dispersion * root @ root.T)
            point = point.with_term(number, Attached(slot, term), weights)
    return point


def _trusted(state: State, target: Point, exact: Array) -> Point:
    """The target with bounded parameters kept to moves for which the working model can be trusted."""
    start, limits = state.point, np.where(exact, _TRUSTED_EXACT, np.where(state.data.bounded, TRUSTED, np.inf))
    # Levels may trade off against each other, so they are cut back together.
    target = start.towards(target, 1 / np.max(np.abs((target.values - start.values).mean(axis=1)) / limits, initial=1))
    change = np.clip(target.values - start.values, -1.5 * limits[:, None], 1.5 * limits[:, None])
    return replace(target, values=start.values + change)


def _line_search(
    state: State, target: Point, slope: float, length: float, exact: bool
) -> tuple[float, Point, Sums] | None:
    """The first step length at which the likelihood is not far below the working model's, with its point and sums.

    The likelihood may fall, since the prior pulls too, but by no more than the degrees of freedom had gained.
    """
    most = 4 * state.edf * min(state.sums.dispersion.max(), 5.0) + 30
    for share in _STEP_LENGTHS:
        sums = state.data.run(trial := _retimed(state.point.towards(target, share)))
        # A scale that was solved exactly may lose more than its quadratic model says, and rightly so.
        modelled = (3.0 if exact else 1.5) * max(share**2 * length / 2 - share * slope, 0.0)
        allowed = min(modelled + min(0.2 * share**2 * length, state.edf / 2), most) + 3
        if sums.is_finite and state.sums.log_prob - sums.log_prob < allowed:
            return share, trial, sums
    return None


def _retimed(point: Point) -> Point:
    """The point with the periods and shapes of its cycles brought up to date."""
    for number, ((slot, term), columns) in enumerate(zip(point.terms, point.columns)):
        if isinstance(term, Cycle) and cycles.needs_retiming(term, point.weights[columns]):
            term, weights = cycles.retimed(term, point.weights[columns])
            point = point.with_term(number, Attached(slot, term), weights)
    return point
