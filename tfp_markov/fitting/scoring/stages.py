"""The stages of the default estimator, each a function from one state to the next. docs/method.md describes them.

A step's length is measured in squared standard errors per degree of freedom. The lengths at which a stage ends were
tuned on the benchmark curves.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from ...curves import Varying
from ...curves.terms import Line
from ...distributions.moment_filter import Easing
from ...errors import FitError
from ...interface import on_features
from ..likelihood import coarseness
from ..likelihood.data_pass import NO_CLIP, DataPass
from ..likelihood.point import Attached, Point
from ..smoothing.curve import ADAPT, DOUBT, EXPLORE, HOLD, PILOT, REVISE, SELECT, TUNE, Average, Search
from ..smoothing.grid import BASE_CELLS
from ..smoothing.working import CLIP
from . import checks, easing, feedback, levels, outliers, refinement, seasons, volatility
from .random_effects import with_contrasts
from .refinement import SAMPLE
from .requested import requested_terms
from .state import State
from .step import step
from .working import WorkingModel

Stage = Callable[[State], State]

_MOST_STEPS, _MOST_DIVISIONS, _OFFSET_STEPS = 25, 6, 4
# Features are selected afresh so many times at most, while that gains this much in log odds.
_MOST_SEARCHES, _GAIN = 3, 1.0
# A pilot ends at a step this short, and the fit at this. After a longer one than the last, the features are revised.
_NEAR, _CONVERGED, _FAR = 3.0, 0.3, 2.0
# Where the scale can cross zero, the floor under the variance as a share of the residuals' own: on the way to
# constants, while features are chosen, and for the final curves.
_CONSTANT_FLOORS, _SELECTION_FLOOR, _FINAL_FLOOR = (1.0, 0.1, 0.01, 1e-4), 0.1, 1e-4
# The dispersion of a scale at which its pilot is tried again. Student-t noise with 6 degrees of freedom stays below.
_OVERDISPERSED = 2.0
# A rise in the loss per step that is far beyond any difference between two schemes that work.
_BLOWN_UP = 1.0
# A level is left open by the data if it keeps more than this share of its prior variance.
_LEFT_OPEN = 0.2
# The least gain in log-likelihood that the finite differences of a filter resolve.
_BY_DIFFERENCES = 1e-4


def fit_constants(data: DataPass, guesses: Mapping[str, Any] | None = None) -> State:
    """The first state, under a scheme that suits the steps."""
    state = constants_from(data, guesses)
    if not coarseness.refine(state.data, state.point):
        return state
    finer = DataPass.of(data.model, data.source)
    # On few steps, levels that suited the rougher scheme may blow up the finer one. The model's own guess is safer.
    with suppress(FitError):
        if (refit := fit_constants(finer, coarseness.levels(state.data, state.point))).loss < state.loss + _BLOWN_UP:
            return refit
    return fit_constants(finer)


def constants_from(
    data: DataPass,
    guesses: Mapping[str, Any] | None = None,
    waiting: Mapping[str, Any] | None = None,
    start: Point | None = None,
) -> State:
    """Maximum likelihood if all is constant, and else a rough fit on a sample, with some levels `waiting` as given."""
    sample, few, model = data.source.sample(SAMPLE), data.on_sample(SAMPLE // 4), data.model
    checks.require_estimable(data, sample)
    varies = any(isinstance(slot.curve, Varying) for slot in data.slots)
    spread = sample.spread if data.plan.traits.crosses_zero else 0.0
    series = len(model.ids or ()) if any(slot.curve.random_effect for slot in data.slots) else 0
    # Beside levels that are still constant, tails look heavy and reversion slow, so those wait at their guesses.
    first = model._guess_beside_curves(data.source.sample(data.source.size)) if varies or series else {}
    waiting = {**first, **(waiting or {})}
    held = np.array([bool(varies and c.constraint.prior or c.parameter in waiting) for c, _ in data.slots])
    lines = tuple(one for one in ([] if on_features(model) else _requested(data)) if isinstance(one.term, Line))
    point = Point(np.zeros((len(held), 1)), lines, np.zeros(len(lines)), np.zeros((len(held), series)))
    if start is None:
        guesses = {**(guesses or model.guess(sample)), **waiting}
        if data.is_dense:
            count = easing.stages_before_curves(data) if varies or series else len(easing.SLACKS)
            data, few = (replace(one, easing=Easing(easing.SLACKS[count - 1])) for one in (data, few))
            start = easing.start(few, point, guesses, count)
            few = easing.tethered(few, start) if varies or series else few
    point = start or levels.start(replace(few, floor=spread), point, guesses or {})
    floors = [spread] if varies else [spread * share for share in _CONSTANT_FLOORS if spread]
    try:
        for floor in floors if varies or few is data else [*floors, 0.0]:
            point, sums = levels.maximise(replace(few, floor=floor), point, 1e-2, held=held)
        if not varies:
            data = data if few is data else replace(data, increments=few.scaled_to(sums).increments)
            tolerance = max(1e-10 * max(10, data.source.size), _BY_DIFFERENCES * data.is_dense)
            point, sums = levels.maximise(data, point, tolerance, held=held)
            if data.is_dense and (revived := easing.revived(data, point, sums)) is not point:
                point, sums = levels.maximise(data, revived, tolerance, held=held)
    except FitError:
        raise checks.impossible_step(data, point) from None
    checks.require_noise(few if varies else data, sample, sums)
    data = replace(data.scaled_to(sums), floor=spread * varies)
    return State.first(data, point, sums if varies else data.measure(point, sums))


def start_curves(state: State) -> State:
    """Lays out the grid and adds the effects of covariates. If steps stand far out, starts again without them."""
    data, found = outliers.set_aside(first := _on_first_grid(state), curves_fitted=False)
    if not found:
        return first
    again = fit_constants(replace(data, clip=NO_CLIP, floor=0.0).regridded(np.zeros(0)))
    return replace(_on_first_grid(again), outliers=found, timeless=state.timeless)


def hold_at_priors(state: State) -> State:
    """Holds the levels that waited for the curves behind a filter, if they have a prior.

    A curve can make up for nearly any value of them. So they would go to wherever that makes it look smoothest.
    """
    has_prior = state.data.priors.at(state.point.values.mean(axis=1))[2] > 0
    slots = np.flatnonzero(easing.waiting(state.data) & has_prior & ~state.roles.varying).tolist()
    return replace(state, held=state.held.union(slots)) if slots else state


def release_determined(state: State) -> State:
    """Frees those levels of `hold_at_priors` that the response to a sudden change determines."""
    if not (state.held and _has_filtered_jumps(state)):
        return state
    working = WorkingModel.at(replace(state, held=frozenset()))
    slot = max(state.curves, key=lambda slot: len(state.curves[slot].best.jumps))
    curve = state.curves[slot].solved(working.own(slot), 1)
    solution, precision = curve.typical(curve.best).solution, state.data.priors.at(state.point.values.mean(axis=1))[2]
    variances = dict(zip(working.beside(slot).tolist(), np.square(solution.root[solution.own :]).sum(axis=1)))
    held = {level for level in state.held if variances[level] * precision[level] > _LEFT_OPEN}
    return state if held == state.held else converge(step(replace(state, held=frozenset(held)), REVISE))


def start_offsets(state: State) -> State:
    """Random effects take their first steps while the levels that wait for them are held."""
    if not state.point.offsets.size:
        return state
    data, held, state = state.data, state.held, with_contrasts(state)
    guesses = data.model._guess_beside_curves(data.source.sample(SAMPLE))
    waiting = [slot for name in guesses for slot in data.slots_of(name)]
    state = replace(state, held=held.union(waiting))
    for _ in range(_OFFSET_STEPS if waiting else 0):
        state = step(state, PILOT)
    return replace(state, held=held)


def pilot(state: State) -> State:
    """Rough curves, which are cheap and can follow anything, bring the fit near its optimum."""
    for number in range(_MOST_STEPS):
        # A mean that stands far above its noise takes many steps, and a rough curve would never fit it closely.
        state = step(state, PILOT if number < 4 else TUNE)
        cells, (length, gain, exact) = len(state.data.grid), state.move
        state = refinement.for_curvature(state)
        if len(state.data.grid) <= cells and (length < _NEAR or exact or number > 3 and gain < _NEAR):
            break
    return state


def first_pilot(state: State) -> State:
    """A few crashes raise the dispersion, which may then hide all change in a scale. So another pilot ignores it."""
    usual, scales = pilot(state), state.roles.positive & state.roles.varying & state.data.plan.traits.normal
    if state.scales_penalised or usual.sums.dispersion[scales].max(initial=0) < _OVERDISPERSED:
        return usual
    bold = pilot(pilot(replace(state, sums=replace(state.sums, squares=0 * state.sums.squares))))
    return max(usual, bold, key=lambda one: one.sums.log_prob - one.edf)


def tighten(state: State) -> State:
    """Gives up what is left of a moment filter's easing, stage by stage."""
    for slack in easing.SLACKS:
        if state.data.easing and slack < state.data.easing.slack:
            data = replace(state.data, easing=Easing(slack))
            tighter = state.at(easing.with_noise_restored(data, state.point), data)
            if not tighter.sums.is_finite:
                raise checks.impossible_step(tighter.data, tighter.point)
            state = pilot(tighter)
    return state


def revive(state: State) -> State:
    """Behind a filter, a noise or a rate may have faded while the likelihood was eased or the curves were wrong."""
    point = easing.revived(state.data, state.point, state.sums) if state.data.is_dense else state.point
    return state if point is state.point else pilot(state.at(point))


def release_scales(state: State) -> State:
    """Frees the scales, after resolving any mean that moves by more than the noise from cell to cell."""
    precision = (state.sums.information / state.data.grid.counts)[state.roles.mean, 1:]
    if np.any(np.diff(state.point.values[state.roles.mean]) ** 2 * precision > 1):
        state = find_fast_cycles(_resolved(step(state, ADAPT)))
    return first_pilot(replace(state, scales_penalised=False)) if state.scales_penalised else state


def _resolved(state: State) -> State:
    """The state on a grid that is as fine as each adaptive spline needs it, where it needs it."""
    for _ in range(_MOST_DIVISIONS):
        if (finer := refinement.for_detail(state)) is state:
            break
        state = step(finer, ADAPT)
    return state


def find_fast_cycles(state: State) -> State:
    for _ in range(seasons.MOST_CYCLES + 2):
        if (found := seasons.with_found(state, slow=False)).point is state.point:
            return found
        state = pilot(found)
    return state


def find_features(state: State) -> State:
    """Selects local features on a grid that resolves them, and then slow cycles, which could pass for nearly any."""
    state = refinement.for_roughness(step(state, SELECT))
    coarse = not state.has_local_features
    for _ in range(4):
        if (finer := refinement.for_features(state)) is state:
            break
        state = step(finer, SELECT)
    if (finer := refinement.for_jumps(state)) is not state:
        state = step(finer, SELECT)
    for _ in range(3):
        if (found := seasons.with_found(state, slow=True, coarse=coarse)).point is state.point:
            return found
        state = step(step(found, TUNE), REVISE)
    return state


def drop_outliers(state: State) -> State:
    data, found = outliers.set_aside(state, curves_fitted=True)
    if not found:
        return state
    state = replace(state, data=data, outliers=state.outliers + found)
    return step(refinement.regridded(state, data.grid.edges[1:-1]), REVISE)


def lower_floor(share: float, search: Search) -> Stage:
    """The stage that lowers the floor under the variance bit by bit, to a share of the residuals' own size."""

    def stage(state: State) -> State:
        while state.data.floor and state.data.floor > 1.01 * share * state.data.source.sample(SAMPLE).spread:
            state = state.at(state.point, replace(state.data, floor=state.data.floor / np.sqrt(10)))
            for _ in range(4):
                if (state := step(state, search)).move.length < 1:
                    break
        return state

    return stage


def explore(state: State) -> State:
    """Tries the other link, and the priors that are not stationary."""
    return _resolved(step(state, EXPLORE))


def converge(state: State) -> State:
    """Steps until the curves, or else the random effects, stand still and every jump is located."""
    if state.curves:
        tolerance, finer = _FAR if state.move.exact else _CONVERGED, refinement.for_jumps(state)
        if finer is state and state.move.length <= tolerance:
            return state
        state = finer
    length = 0.0
    for number in range(_MOST_STEPS):
        # After a long move, the features were chosen under a model that no longer holds. Choices that swing are held.
        state = step(state, HOLD if number > 7 else REVISE if length > _FAR else TUNE)
        if (length := state.move.length) < (_CONVERGED if state.curves else 1e-3):
            if (finer := refinement.for_jumps(state)) is state:
                break
            state = finer
    return state


def reconsider(state: State) -> State:
    """Behind a filter, the working model holds only near the optimum. So features are selected afresh from there."""
    for _ in range(_MOST_SEARCHES if state.data.is_dense else 0):
        working, better = WorkingModel.at(state), {}
        for slot, average in state.curves.items():
            own = working.own(slot)
            fresh, kept = Average(average.positive).searched(own, SELECT), average.searched(own, SELECT)
            found = max(fresh, kept, key=lambda one: one.best.log_odds)
            if found.best.log_odds > average.searched(own, TUNE).best.log_odds + _GAIN:
                better[slot] = found.solved(own, TUNE.priors, True)
        if not better:
            break
        state = converge(step(replace(state, curves={**state.curves, **better}), REVISE))
    return state


def doubt_jumps(state: State) -> State:
    """Behind a filter, each curve is averaged with those in which a sudden change is gradual."""
    return converge(step(state, DOUBT)) if _has_filtered_jumps(state) else state


def _has_filtered_jumps(state: State) -> bool:
    return state.data.is_dense and any(curve.best.jumps for curve in state.curves.values())


def fit_levels(state: State) -> State:
    """With the shapes held, levels and constants get their maximum likelihood from unclipped residuals."""
    data, pull, other = replace(state.data, clip=NO_CLIP), state.reml.sum(axis=1), ~state.roles.scale
    point, sums = levels.maximise(data, state.point, 0.05, pull, levels.held_by_pull(state))
    checks.require_noise(data, data.source.sample(SAMPLE), sums)
    # The information of a very different point would give wrong bands.
    far = np.abs(point.values - state.point.values)[data.bounded & other].max(initial=0) > 0.5
    shaped, sums = state.at(point, data) if far else state, replace(data, floor=0.0).run(point) if data.floor else sums
    return replace(state, data=replace(data, floor=0.0), point=point, sums=sums, shaped=shaped)


# After `fit_constants`, the first list finds what the curves are made of. Each state from its last on is a usable fit.
SELECTION: list[Stage] = [
    start_curves,
    hold_at_priors,
    start_offsets,
    first_pilot,
    lower_floor(_SELECTION_FLOOR, TUNE),
    seasons.with_given,
    tighten,
    revive,
    release_scales,
    find_fast_cycles,
    feedback.with_feedback,
    volatility.recognised,
    find_features,
    volatility.resolved,
]
FINISH: list[Stage] = [
    drop_outliers,
    feedback.renewed,
    lower_floor(_FINAL_FLOOR, REVISE),
    revive,
    explore,
    converge,
    reconsider,
    release_determined,
    doubt_jumps,
    fit_levels,
    volatility.unbiased,
]
RANDOM_EFFECTS_ONLY: list[Stage] = [
    lambda state: state.at(state.point),
    start_offsets,
    tighten,
    revive,
    converge,
    fit_levels,
]


def following(first: State) -> tuple[list[Stage], list[Stage]]:
    """The stages after the `first` state: those that select, and those that finish."""
    return (SELECTION, FINISH) if first.curves else ([], RANDOM_EFFECTS_ONLY if first.point.offsets.size else [])


def finished(first: State, held: frozenset[int] = frozenset()) -> State:
    """The last state from the `first`. The levels of the `held` slots stay as they are while features are selected."""
    selection, finish = following(first)
    return _through(finish, replace(_through(selection, replace(first, held=held)), held=frozenset()))


def reselected(state: State) -> State:
    """The last state from one whose curves have been changed by more than a step."""
    return _through([pilot, find_fast_cycles, find_features, *FINISH], replace(state, cycles_tried=()))


def levelled(state: State) -> State:
    """The last state from one whose curves have their shapes."""
    return _through(FINISH[FINISH.index(fit_levels) :], state)


def _through(stages: list[Stage], state: State) -> State:
    return reduce(lambda state, stage: stage(state), stages, state)


def _requested(data: DataPass) -> list[Attached]:
    sample = data.source.sample(SAMPLE)
    by_slot = (requested_terms(slot.curve, data.model, sample, data.grid, slot.component) for slot in data.slots)
    return [Attached(slot, term) for slot, terms in enumerate(by_slot) for term in terms]


def _on_first_grid(state: State) -> State:
    point = state.point
    for attached in (one for one in _requested(state.data) if not isinstance(one.term, Line)):
        point = point.with_term(len(point.terms), attached)
    state = replace(state, data=replace(state.data, clip=CLIP), point=point)
    state = refinement.divided(state, BASE_CELLS if state.data.source.size > 4000 else BASE_CELLS // 2)
    if not state.sums.is_finite:
        raise checks.impossible_step(state.data, state.point)
    return state
