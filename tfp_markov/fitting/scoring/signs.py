"""Scales that can cross zero. The data show only their size, so each stretch between two zeros has a mirror image."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.signal import find_peaks

from ...curves import Held, Learned
from ...curves.base import view
from ...curves.estimate import Estimate
from ...parameters import Array
from ..likelihood.point import Point
from ..likelihood.source import log_likelihood
from ..report import Posterior
from ..smoothing.curve import TUNE, Average
from .refinement import SAMPLE
from .state import State
from .step import step
from .working import WorkingModel

Estimates = dict[str, tuple[Estimate, ...]]

# Under a floor of so many times the residuals' mean square, the information is in proportion to the squared scale.
_HIGH_FLOOR = 1e4
# A curve touches a zero if it comes within this share of its median distance. So many touches bound the work.
_TOUCH, _MOST_TOUCHES = 0.05, 8
# Points whose log-likelihoods differ by less than this are one model under two names, as are sigma and -sigma.
_SAME = 0.05
# A mirror image that is this far behind in log evidence after one step is not followed up.
_HOPELESS = 10.0
# The shifts that may take a curve off a pole, in its smallest standard errors.
_SHIFTS = np.linspace(-2, 2, 17)


def mirror_images(state: State) -> Iterator[tuple[int, Point]]:
    """Each slot that can take the scale through zero, with the points at which it, or a stretch of it, is mirrored."""
    for slot in _slots(state):
        distance, counts = _distance_to_zero(state, slot), state.data.grid.counts
        near = _TOUCH * np.median(np.abs(distance))
        touches, found = find_peaks(-np.abs(distance), -near, prominence=near)
        touches = touches[np.argsort(-found["prominences"])[:_MOST_TOUCHES]]
        stretch = np.searchsorted(np.sort(touches), np.arange(len(distance)))
        for inside in [stretch >= 0, *(stretch == np.arange(len(touches) + 1)[:, None] if len(touches) else ())]:
            values = state.point.values.copy()
            values[slot] += 2 * distance * inside
            point = replace(state.point, values=values)
            if counts @ inside < counts.sum() / 2 or abs(state.data.run(point).log_prob - state.sums.log_prob) > _SAME:
                yield slot, point


def best_mirrored(state: State) -> State | None:
    """The state one step on from the most promising mirror image of a state with curves, unless all are hopeless."""
    best, to_beat = None, None
    for slot, point in mirror_images(state):
        to_beat = _log_evidence(state) - _HOPELESS if to_beat is None else to_beat
        # The features that described the curve do not describe its image.
        fresh = {slot: Average(False)} if slot in state.curves else {}
        trial = replace(state, curves={**state.curves, **fresh}).at(point)
        if trial.sums.is_finite and (evidence := _log_evidence(trial := step(trial, TUNE))) > to_beat:
            best, to_beat = trial, evidence
    return best


def off_poles(state: State, posterior: Posterior) -> Posterior:
    """The posterior with its curves moved, well within their bands, to where the exact likelihood is highest.

    The floor hides that a step is all but impossible if a curve happens to give it a scale of nearly zero.
    """
    for slot in _slots(state) if state.curves else ():
        estimates = posterior.estimates
        total = _log_likelihood(state, estimates)
        # A floor lowers the likelihood, unless it hides a pole.
        if not total > state.data.score(state.point, (state.shaped or state).sums):
            trials = list(_shifted(state, estimates, slot))
            totals = np.nan_to_num([_log_likelihood(state, trial) for trial in trials], nan=-np.inf)
            chosen = int(np.argmax(totals - _SHIFTS**2 / 2))
            total, estimates = float(totals[chosen]), trials[chosen]
        posterior = Posterior(estimates, replace(posterior.report, log_likelihood=total))
    return posterior


def _shifted(state: State, estimates: Estimates, slot: int) -> Iterator[Estimates]:
    curve, component = state.data.slots[slot]
    own = estimates[curve.parameter]
    for shift in _SHIFTS * own[component].sd(state.data.grid.nodes).min():
        moved = replace(own[component], values=own[component].values + shift)
        yield estimates | {curve.parameter: (*own[:component], moved, *own[component + 1 :])}


def _log_likelihood(state: State, estimates: Estimates) -> float:
    """Under the curves as the model will read them. Near a pole, those of the data pass are not close enough."""
    curves = dict(state.data.model.parameter_curves)
    held = {name: Held(one.at_estimates(estimates[name])) for name, one in curves.items() if isinstance(one, Learned)}
    return log_likelihood(view(state.data.model, parameter_curves=curves | held), state.data.source)


def _slots(state: State) -> list[int]:
    traits, slots = state.data.plan.traits, enumerate(state.data.slots)
    movers = traits.moves_scale if traits.crosses_zero else ()
    return [slot for slot, (curve, _) in slots if curve.parameter in movers and not curve.constraint.bounded]


def _distance_to_zero(state: State, slot: int) -> Array:
    """The change (cells,) that makes the scale least: the vertex of the parabola that its square follows."""
    spread = state.data.source.sample(SAMPLE).spread
    size = np.sqrt(state.data.source.weight / replace(state.data, floor=spread).run(state.point).total[slot, slot])
    high = replace(state.data, floor=_HIGH_FLOOR * spread)
    parabola = np.array([high.run(state.point.moved(slot, k * size)).information[slot] for k in (-1, 0, 1)])
    below, middle, above = parabola if slot in state.curves else parabola.sum(axis=1, keepdims=True) + 0 * parabola
    return np.nan_to_num(size * (below - above) / (2 * (below - 2 * middle + above)), posinf=0, neginf=0)


def _log_evidence(state: State) -> float:
    """That of the working model, up to what its constants and terms cost."""
    working, total = WorkingModel.at(state), state.sums.log_prob
    for slot, average in state.curves.items():
        own = working.own(slot)
        total += own.dispersion * average.best.searched(own, TUNE).log_odds
    return total
