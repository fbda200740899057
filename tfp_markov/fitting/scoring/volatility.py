"""Stochastic volatility: a scale that is a random process, and what follows for its band and for a drift beside it."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.signal import lfilter
from scipy.special import softmax

from ...curves.estimate import Estimate
from ...curves.terms import Feedback
from ...parameters import Array
from ..likelihood.data_pass import NO_CLIP
from ..likelihood.point import Point
from ..smoothing.curve import EXPLORE, TUNE
from ..smoothing.priors import Rough
from ..smoothing.whittle import smooth_lead
from ..smoothing.working import CLIP
from . import levels, refinement
from .state import State
from .step import step
from .working import WorkingModel

# A scale that turns every few dozen steps is seldom smooth. So a rough prior gains log odds: so many for each degree
# of freedom per step, but no more than so many for each. With these log odds in all, smooth priors are given up.
_ODDS_PER_DENSITY, _ODDS_PER_EDF, _DECISIVE = 300.0, 1 / 6, 3.0
# With these log odds by a guess on so many cells, smooth priors are never tried. Chirps and spikes stay below.
_PLAIN, _FEWEST_CELLS = 7.0, 100
# Cells for each degree of freedom. With half as many, they hide a twentieth of the variance that the data leave open.
_CELLS_PER_EDF = 20
# How far below the smoothed log scale its prediction may lie. It keeps one sudden jump from deciding a drift.
_LARGEST_SURPRISE = 1.0
# The clip is allowed for up to this variance of quick changes, twice that of rough volatility. More is heavy tails.
_MOST_UNRESOLVED = 0.1
# Feedback is off by this share of its size if its memory is off by a quarter, as it is on a few thousand steps.
_MEMORY_ERROR = 0.125
# The realised growth lies within so many standard errors of a drift, and so inside its 90% interval.
_HOLDS = 1.645


def recognised(state: State) -> State:
    """Finds the scales whose pilots are plainly random processes, which spares them the costly smooth priors."""
    found = frozenset(slot for slot in state.curves if state.roles.volatility[slot] and _is_plainly_random(state, slot))
    return replace(state, stochastic=found) if found else state


def resolved(state: State) -> State:
    """Finds the other scales that are random processes, and gives all as many cells as the data can use."""
    scales = (slot for slot in state.curves if state.roles.volatility[slot])
    found = frozenset(slot for slot in scales if slot in state.stochastic or _is_random(state, slot))
    before, state = state, replace(state, stochastic=found) if found else state
    for _ in range(3 if found else 0):
        edf = max(state.curves[slot].edf for slot in found)
        # A random walk has this many more degrees of freedom than coarse cells show.
        cells = _CELLS_PER_EDF * int(edf / np.sqrt(1 - min(edf / len(state.data.grid), 0.9) ** 2))
        cells = min(cells, refinement.affordable(state), refinement.FINEST)
        if cells < 1.5 * len(state.data.grid):
            break
        state = step(refinement.divided(state, cells, refinement.FINEST), TUNE)
    # A scale that then loses most of its shape was a few bursts, which a stationary process can only smooth over.
    return before if any(state.curves[slot].edf < before.curves[slot].edf / 2 for slot in found) else state


def looks_random(state: State) -> bool:
    """Whether some scale, which may be a pilot, turns so often that it would take a smooth prior to show otherwise."""
    grid = state.data.grid
    edfs = [curve.edf for slot, curve in state.curves.items() if state.roles.volatility[slot]]
    # A scale that the cells cannot follow may turn as often as any.
    return any(_lead(edf, 1 if edf > len(grid) / 2 else grid.masses.sum()) > 2 * _DECISIVE for edf in edfs)


def _lead(edf: float, steps: float) -> float:
    """The log prior odds that a rough prior gains."""
    return edf * min(_ODDS_PER_DENSITY / steps, _ODDS_PER_EDF)


def _is_plainly_random(state: State, slot: int) -> bool:
    """Feedback that nobody asked for is a sign of it. Without that, jumps and bursts must have their chance."""
    curve, has_feedback = state.curves[slot], any(o == slot and isinstance(t, Feedback) for o, t in state.point.terms)
    responds = has_feedback and not state.data.slots[slot].curve.feedback
    lead = _lead(curve.edf, state.data.grid.masses.sum())
    if lead < _DECISIVE or len(state.data.grid) < _FEWEST_CELLS or curve.best.is_uneven and not responds:
        return False
    return lead - smooth_lead(WorkingModel.at(state).own(slot), curve.edf) > (_DECISIVE if responds else _PLAIN)


def _is_random(state: State, slot: int) -> bool:
    assessment = (curve := state.curves[slot]).best.assessment
    is_rough = np.concatenate([np.full(len(family.edf), isinstance(family, Rough)) for family in assessment.families])
    probabilities = assessment.probabilities * is_rough
    share, edf = probabilities.sum(), np.concatenate([f.edf for f in assessment.families])[probabilities.argmax()]
    odds = np.log(share / max(1 - share, 1e-9)) + _lead(edf, state.data.grid.masses.sum())
    if odds > _DECISIVE and share < 0.5:
        # The data favour a smooth curve, and those that are quick in places have not had their chance.
        own = WorkingModel.at(state).own(slot)
        odds -= curve.searched(own, EXPLORE).best.log_odds - curve.searched(own, TUNE).best.log_odds
    return bool(odds > _DECISIVE)


def unbiased(state: State) -> State:
    """Takes out of the levels what a smoothed scale puts in, since it has followed each step's own noise.

    Its level rises from the posterior mode to the mean, as a variance does by its degrees of freedom.
    Locations are fitted again under the scale that the past alone predicts. Under the smoothed one, large steps
    count less, and with skewed noise or leverage those go one way.
    """
    if not state.stochastic:
        return state
    data, point, sums = state.data, state.point, (state.shaped or state).sums
    values, predicted = point.values.copy(), point.values.copy()
    for slot in state.stochastic:
        edf, information = state.curves[slot].edf, np.maximum(sums.information[slot], 1e-300)
        values[slot] += max(edf / information.sum() - _unresolved(state, slot), 0.0)
        # An exponential average of the cells' mean squares, with as many degrees of freedom as the smoother.
        ratios = np.maximum(1 + 2 * state.sums.score[slot] / information, 0.0)
        squares, gain = np.exp(2 * point.values[slot]) * ratios, 2 * edf / (len(data.grid) + edf)
        past = lfilter([0, gain], [1, gain - 1], squares, zi=np.exp(2 * point.values[slot, :1]))[0]
        predicted[slot] = np.maximum(np.log(past) / 2, point.values[slot] - _LARGEST_SURPRISE)
    if (location := state.roles.location).any():
        best, causal = levels.maximise(data.for_levels(point), replace(point, values=predicted), 0.05, held=~location)
        values[location], point = best.values[location], replace(point, weights=best.weights)
        # The sandwich variance of these estimates, as a dispersion of the smoothed fit's information.
        squares = causal.squares * (np.diag(sums.total) / np.diag(causal.total)) ** 2
        squares = np.maximum(squares, (np.diag(sums.total) * _gaps_to_realised(state, best) / _HOLDS) ** 2)
        sums = replace(sums, squares=np.where(location, squares, sums.squares))
    point = replace(point, values=values)
    return replace(
        state, point=point, sums=data.for_levels(point).run(point), shaped=replace(state.shaped or state, sums=sums)
    )


def _gaps_to_realised(state: State, point: Point) -> Array:
    """How far each constant drift lies from its estimate under flat scales, which is about the realised growth.

    The two differ if calm spells had another drift than wild ones. The interval must then hold both.
    """
    is_drift = np.array([curve.is_flat and curve.constraint.role == "drift" for curve, _ in state.data.slots])
    if not is_drift.any():
        return np.zeros(len(is_drift))
    values = point.values.copy()
    for slot in state.stochastic:
        values[slot] = np.log(np.average(np.exp(2 * state.point.values[slot]), weights=state.data.grid.masses)) / 2
    point = replace(point, values=values, weights=point.weights * ~np.isin(point.owners, [*state.stochastic]))
    flat = replace(state.data.for_levels(point), clip=NO_CLIP).measure(point)
    return is_drift * np.nan_to_num(flat.score.sum(axis=1) / np.maximum(np.diag(flat.total), 1e-300))


def widened(estimate: Estimate, state: State, slot: int) -> Estimate:
    """The estimate with the errors that its curve leaves out: changes within a few steps, and those of feedback."""
    if slot in state.stochastic:
        estimate = replace(estimate, white_sd=float(np.sqrt(_unresolved(state, slot))))
    for term, weight, _ in estimate.feedback if slot in state.curves else ():
        # Each shock is as uncertain as the scale that it was divided by. A kurtosis that shows more has counted this.
        share = np.mean(estimate.sd(estimate.knots) ** 2) - estimate.white_sd**2 + _MEMORY_ERROR**2
        estimate = replace(estimate, white_sd=max(estimate.white_sd, abs(weight) * np.sqrt(term.table.var() * share)))
        beyond = np.maximum(estimate.knots - term.times[-1], 0) + np.maximum(term.times[0] - estimate.knots, 0)
        variance = estimate.rough_sd**2 - weight**2 * term.table.var() * np.expm1(-2 * beyond / term.memory)
        estimate = replace(estimate, rough_sd=np.sqrt(variance))
    return estimate


def cut_corners(state: State) -> float:
    """The log-likelihood that random scales lose in their tables, whose straight lines miss the means of the cells."""
    if not (slots := [*state.stochastic]) or state.data.excluded:  # which `DataPass.score` measures anew
        return 0.0
    grid = state.data.grid
    is_spread = (grid.counts > 1) | (state.data.anchor is not None)
    return -float(np.sum((state.sums.score[slots] * is_spread)[:, 1:-1] * grid.bends(state.point.values[slots])))


def _unresolved(state: State, slot: int) -> float:
    """The variance v of the changes in a log scale that are too quick for its curve.

    They raise the kurtosis of Normal noise to 3 exp(4 v). By following each step's own noise, the smoother lowers it
    again as if v were less by the curve's posterior variance. Under other noise they belong to the tails.
    """
    if not state.data.plan.traits.normal:
        return 0.0
    sums = (state.shaped or state).sums
    information = sums.total[slot, slot]
    # The mean square of the shocks. The shapes were final before the level was, so it is not quite 1.
    second = max(1 + 2 * sums.score[slot].sum() / information, 0.5)
    kurtosis = max((2 * sums.squares[slot] / information + 2 * second - 1) / second**2, 1.0)
    seen = np.log(kurtosis / 3) / 4
    return max(seen + np.interp(seen, *_hidden_by_clip()) + state.curves[slot].edf / information, 0.0)


@cache
def _hidden_by_clip() -> tuple[Array, Array]:
    """For a range of v: how much of it shows in the kurtosis of clipped shocks, and how much does not."""
    variances, points = np.linspace(0, _MOST_UNRESOLVED, 11), np.linspace(-6, 6, 121)
    scales = np.exp(2 * np.outer(np.sqrt(variances), points) - 2 * variances[:, None])
    squares, weights = np.minimum(scales[..., None] * points**2, CLIP), softmax(-(points**2) / 2)
    seen = np.log(squares**2 @ weights @ weights / (squares @ weights @ weights) ** 2 / 3) / 4
    return seen, variances - seen
