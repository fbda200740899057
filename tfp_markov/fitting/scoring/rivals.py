"""Rival optima, compared by their evidence. The best is reported, and its bands hold those that come close.

Scoring finds the optimum nearest to its start. There may be a better one: on the other side of a scale that crosses
zero, from another start that the model knows of, or with a curve flat. Each rival is fitted only on a sign of it.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...curves import Constant
from ...curves.base import view
from ...curves.estimate import Estimate, shows_variation
from ...curves.links import coefficients
from ...errors import FitError
from ...parameters import Array
from ..likelihood import coarseness
from ..likelihood.data_pass import DataPass
from ..report import Posterior
from ..smoothing.algebra import small_algebra
from ..smoothing.curve import TUNE, Average
from ..smoothing.mixtures import covering_variance
from ..smoothing.priors import LOG_PRIOR_FLAT
from . import constancy, easing, levels, restricted, signs, stages
from .identifiability import judged
from .posterior import posterior
from .profile import profiled
from .requested import flattened
from .state import State
from .step import step
from .tied import with_joint_errors
from .working import WorkingModel

# A curve trades off against a level if so many pieces of it, at the least, take this share of the information on it.
_PIECES, _TRADES_OFF = 32, 0.1
# Another curve mimics it if that takes this share of its information, piece by piece.
_MIMICS = 0.6
# With a lead of this much in log evidence, a rival has no weight in a band.
_DECISIVE = 7.0
# Up to so many degrees of freedom, a curve that passes for constant is the flat fit in all but name.
_NEARLY_FLAT = 3.0
# Up to so many degrees of freedom in all, the search for curves ended alike from any start on random truths.
_PLAIN = 12.0
# So many times in a row, a mirror image may take the lead. A smaller lead than this is the same optimum found again.
_MOST_MIRRORS, _SAME = 3, 1.0
# On 16 random walks, a drift in time beside one in the state led by up to 8.6. Below this p-value, scores support it.
_MIMICRY, _BORNE_OUT = 2 * _DECISIVE, 0.01


class Fit(NamedTuple):
    """A finished state with its posterior."""

    state: State
    posterior: Posterior

    @classmethod
    def of(cls, state: State) -> Fit:
        return cls(state, posterior(state))

    @property
    def evidence(self) -> float:
        """The log evidence. Under a floor it is of the floored likelihood, since poles make the exact one a lottery."""
        report, shaped = self.posterior.report, self.state.shaped
        return shaped.sums.log_prob - report.complexity if shaped and shaped.data.floor else report.evidence

    @property
    def estimates(self) -> list[Estimate]:
        return self.posterior.of_slots(self.state.data.slots)

    def estimate(self, slot: int) -> Estimate:
        return self.posterior.of_slots([self.state.data.slots[slot]])[0]

    def with_estimates(self, changed: dict[int, Estimate]) -> Fit:
        slots = [self.state.data.slots[slot] for slot in changed]
        return self._replace(posterior=self.posterior.with_estimates(slots, [*changed.values()]))


@small_algebra()
def best(first: State, last: State) -> Fit:
    """The best of the fit that went from the `first` state to the `last`, and of its rivals.

    A rival that cannot be fitted is no rival.
    """
    fit = Fit.of(last)
    with suppress(FitError):
        fit = _beside_mirrored(fit)
    with suppress(FitError):
        fit = _beside_restarted(first, fit)
    with suppress(FitError):
        fit = _beside_other_explanations(fit)
    with suppress(FitError):
        fit = _beside_timeless(first, fit)
    for slot in [slot for slot in last.curves if not fit.state.is_timeless(slot)]:
        with suppress(FitError):
            fit = _beside_flat(first, fit, slot)
    with suppress(FitError):
        fit = _without_idle(fit)
    fit = _with_joint_errors(fit)
    result = profiled(fit.state, signs.off_poles(*fit))
    return fit._replace(posterior=judged(fit.state.data, (fit.state.shaped or fit.state).sums.total, result))


def _beside_mirrored(fit: Fit) -> Fit:
    """The best of `fit` and of those from its mirror images, if a scale can cross zero."""
    losers = []
    for _ in range(_MOST_MIRRORS):
        if (rival := _mirrored(fit.state)) is None:
            break
        if rival.evidence < fit.evidence + _SAME:
            losers.append(rival)
            break
        fit, losers = rival, [*losers, fit]
    return _holding(fit, [(loser, loser.evidence - fit.evidence) for loser in losers])


def _mirrored(state: State) -> Fit | None:
    if state.curves:
        start = signs.best_mirrored(replace(state.shaped or state, shaped=None))
        return Fit.of(stages.reselected(start)) if start else None
    starts = (point for _, point in signs.mirror_images(state))
    fits = (Fit.of(stages.finished(stages.constants_from(state.data, start=start))) for start in starts)
    return max(fits, key=lambda fit: fit.evidence, default=None)


def _beside_restarted(first: State, fit: Fit) -> Fit:
    """The better of `fit` and one with the model's rival guesses, which are held until the curves have their shapes."""
    if not first.curves:
        return fit
    data, size, found = first.data, first.data.source.size, coarseness.levels(fit.state.data, fit.state.point)
    if not (guesses := data.model._rival_guess(data.source.sample(size), found, fit.evidence / size)):
        return fit
    start = stages.constants_from(replace(data, floor=0.0), coarseness.levels(data, first.point), guesses)
    held = frozenset(slot for name in guesses for slot in data.slots_of(name))
    loser, winner = sorted([fit, Fit.of(stages.finished(start, held))], key=lambda one: one.evidence)
    return _holding(winner, [(loser, loser.evidence - winner.evidence)])


def _beside_other_explanations(fit: Fit) -> Fit:
    """The best of `fit` and of those in which only a parameter's own curve varies, or only its coefficients do.

    Where a covariate stays far from zero, as a price does, either can do the other's work, and backfitting leaves a
    change with the one that came first.
    """
    state, model = fit.state.shaped or fit.state, fit.state.data.model
    slots, fits = state.data.slots, [fit]
    moving = [slot for slot in state.curves if not state.is_timeless(slot)]
    tied = {
        name: one.of
        for name, one in coefficients(model.parameters).items()
        if any(slot in moving and _is_mimicked(state, slot) for slot in state.data.slots_of(name))
    }
    for held in (set(tied), set(tied.values())) if tied else ():
        curves = {n: view(curve, time=False) if n in held else curve for n, curve in model.parameter_curves.items()}
        first = stages.constants_from(DataPass.of(view(model, parameter_curves=curves), state.data.source))
        own = [slot for slot in moving if slots[slot].curve.parameter in held]
        fits.append(_released(Fit.of(stages.finished(first)), state, own))
    winner = max(fits, key=lambda one: one.evidence)
    return _holding(winner, [(one, one.evidence - winner.evidence) for one in fits if one is not winner])


def _beside_timeless(first: State, fit: Fit) -> Fit:
    """`fit`, or the one in which drifts that depend on the state do not change in time, if that will do.

    A path is a function of time too, so any path passes for one that is pulled towards a moving level. That takes
    the scores of the timeless fit to bear it out, or a lead in evidence that such a mimicry does not reach.
    """
    state = fit.state.shaped or fit.state
    slots = [
        slot
        for slot, curve in state.curves.items()
        if state.roles.location[slot] and state.data.slots[slot].curve.follows_state and not state.is_timeless(slot)
        if curve.edf > _NEARLY_FLAT or not _passes_for_constant(fit, slot)
    ]
    if not slots:
        return fit
    null = Fit.of(stages.finished(replace(first, timeless=frozenset(slots))))
    working = WorkingModel.at(null.state.shaped or null.state)
    p_values = {
        slot: constancy.smooth_p_value(working.curve(slot, working.nuisance(slot, np.zeros(0, int)))) for slot in slots
    }
    lead = (fit.evidence - null.evidence) / state.sums.dispersion[slots].max()
    if lead > _MIMICRY or lead > 0 and min(p_values.values()) * len(slots) < _BORNE_OUT:
        return fit
    return null.with_estimates({slot: replace(null.estimate(slot), p_constant=p) for slot, p in p_values.items()})


def _beside_flat(first: State, fit: Fit, slot: int) -> Fit:
    """The better of `fit` and one that starts with this curve flat, if its shape is in doubt.

    It is if the curve passes for constant, if it trades off as a level does against reversion, or if another curve
    could do its work. The working model compares it with a flat one at the present values of the other parameters,
    which presume the variation.
    So the p-value is raised to what the flat fit bears out, by its scores or by the reciprocal of the Bayes factor.
    """
    state = fit.state.shaped or fit.state
    has_terms = np.isin(state.point.owners, slot).any()
    has_shape = state.curves[slot].edf > _NEARLY_FLAT or state.curves[slot].best.has_local_features
    if _passes_for_constant(fit, slot):
        is_doubtful, is_mimicked = has_shape, False
    else:
        is_doubtful = (has_shape or not has_terms) and state.sums.pairs is not None and _trades_off(state, slot)
        is_mimicked = not has_terms and _is_mimicked(state, slot)
    if not (is_doubtful or is_mimicked):
        return fit
    flat, dispersion = _flat(first, state, slot), state.sums.dispersion[slot]
    flat = stages.pilot(flat) if is_mimicked else flat
    # Beside constants alone, the flat fit's evidence is its likelihood less the cost of the levels. Else it is lower.
    level_costs = np.sum(~state.data.priors.is_given) * np.log(state.data.grid.masses.sum()) / 2
    gain = state.sums.log_prob - flat.sums.log_prob - (fit.posterior.report.complexity - level_costs)
    if gain > _DECISIVE * dispersion and not has_terms:
        return _tested(fit, slot, np.exp(-gain / dispersion))
    null = Fit.of(stages.reselected(flat) if is_mimicked else _settled(flat, slot))
    if (lead := (fit.evidence - null.evidence) / dispersion) < _DECISIVE:
        rival = _released(null, state, [slot])
        ahead, odds = fit.evidence - rival.evidence, null.evidence + LOG_PRIOR_FLAT - rival.evidence
        if ahead > 0:
            fit = _holding(fit, [(rival, -ahead), (null, odds - ahead)])
        else:
            fit = _holding(rival, [(fit, ahead), (null, odds)])
    working = WorkingModel.at(null.state.shaped or null.state)
    by_scores = constancy.smooth_p_value(working.curve(slot, working.nuisance(slot, np.zeros(0, int))))
    return _tested(fit, slot, min(by_scores, np.exp(-lead)))


def _without_idle(fit: Fit) -> Fit:
    """The fit that starts from the one with `Constant` in place of the curves that were asked for in vain.

    They have swayed the search for the others. For better or worse, that luck would pass for evidence about them.
    """
    state, slots = fit.state, fit.state.data.slots
    busy = {
        slots[slot].curve.parameter
        for slot in range(len(slots))
        if slot not in state.curves
        or slots[slot].curve.constraint.default is not Constant
        or fit.estimate(slot).terms
        or state.is_timeless(slot)
        or not _passes_for_constant(fit, slot)
    }
    idle = [slot for slot in state.curves if slots[slot].curve.parameter not in busy]
    if not idle or sum(curve.edf for slot, curve in state.curves.items() if slot not in idle) < _PLAIN:
        return fit
    data = DataPass.of(flattened(state.data.model, {slots[slot].curve.parameter for slot in idle}), state.data.source)
    return _released(Fit.of(stages.finished(stages.constants_from(data))), state, idle)


def _with_joint_errors(fit: Fit) -> Fit:
    """The fit in which curves that mimic each other have one error. Those of two columns each have their own data."""
    state, slots = fit.state.shaped or fit.state, fit.state.data.slots
    moving = [slot for slot in state.curves if not state.is_timeless(slot) and state.sums.dense is None]
    for component in sorted({slots[slot].component for slot in moving}):
        own = [slot for slot in moving if slots[slot].component == component]
        tied = [slot for slot in own if len(own) > 1 and _is_mimicked(state, slot, own)]
        # The joint error is linear, so it would let a bounded curve that shows no change cross its bound at no cost.
        tied = [slot for slot in tied if not (state.data.bounded[slot] and _passes_for_constant(fit, slot))]
        if len(tied) > 1:
            fit = fit.with_estimates(dict(enumerate(with_joint_errors(state, fit.estimates, tied))))
    return fit


def _passes_for_constant(fit: Fit, slot: int) -> bool:
    return not shows_variation(fit.estimate(slot).p_constant)


def _trades_off(state: State, slot: int) -> bool:
    """Whether slow changes of the curve, beyond its level, could stand in for the level of another slot."""
    sums = state.sums
    cross = np.add.reduceat(sums.coupling(slot), _pieces(state, slot), axis=1)
    by_level, by_pieces = sums.total[slot] ** 2 / sums.total[slot, slot], cross**2 @ (1 / (cross[slot] + 1e-300))
    return bool(np.delete(by_pieces - by_level > _TRADES_OFF * (np.diag(sums.total) - by_level), slot).any())


def _is_mimicked(state: State, slot: int, among: list[int] | None = None) -> bool:
    """Whether another curve has much the same effect at each time, as a count's contagion has with its rate."""
    starts, sums = _pieces(state, slot), state.sums
    cross, information = (np.add.reduceat(part, starts, axis=1) for part in (sums.coupling(slot), sums.information))
    explained = (cross**2 / (information + 1e-300)).sum(axis=1) / information[slot].sum()
    return any(explained[other] > _MIMICS for other in among or state.curves if other != slot)


def _pieces(state: State, slot: int) -> Array:
    """The first cells of stretches of time that are short enough to follow the curve."""
    count = max(_PIECES, 2 * int(state.curves[slot].edf))
    return np.unique(np.linspace(0, len(state.data.grid), count, endpoint=False).astype(int))


def _flat(first: State, state: State, slot: int) -> State:
    """The best levels with this slot flat in time, apart from its terms, and with the shapes of other curves held."""
    varying = state.roles.varying & (np.arange(len(state.data.slots)) != slot)
    curves = {other: curve for other, curve in state.curves.items() if other != slot}
    start = replace(state.point, values=np.where(varying[:, None], state.point.values, first.point.values))
    point, sums = levels.maximise(state.data, start, 0.5, held=easing.waiting(state.data))
    roles = state.roles._replace(varying=varying, mean=state.roles.mean & varying)
    return replace(
        state, point=point, sums=sums, roles=roles, curves=curves, stochastic=state.stochastic - {slot}, shaped=None
    )


def _settled(flat: State, slot: int) -> State:
    """The finished state from that of `_flat`."""
    held = np.isin(range(len(flat.data.slots)), [*flat.held])
    state = flat.at(levels.maximise(flat.data, flat.point, 0.01, held=held)[0])
    state = replace(state, reml=restricted.correction(state))
    if np.isin(state.point.owners, slot).any() or state.random_effects:
        state = stages.converge(step(state, TUNE))
    return stages.levelled(state)


def _released(contained: Fit, like: State, slots: list[int]) -> Fit:
    """The `contained` fit with these slots free to vary, as in the state that it is `like`.

    They take one step, since more might lead back to the optimum that this one is to rival.
    """
    state = contained.state.shaped or contained.state
    state = replace(state.at(state.point, state.data.under(like.data)), roles=like.roles, shaped=None)
    working, fresh = WorkingModel.at(state), {}
    for slot in slots:
        own = working.own(slot)
        fresh[slot] = Average(like.curves[slot].positive).searched(own, TUNE).solved(own, TUNE.priors, True)
    state = replace(state, curves={**state.curves, **fresh})
    reml = restricted.correction(state)
    moved = step(replace(state, curves=fresh, reml=reml), TUNE)
    fit = Fit.of(stages.levelled(replace(moved, curves={**state.curves, **moved.curves}, reml=reml)))
    if fit.evidence >= contained.evidence + LOG_PRIOR_FLAT * len(slots):
        return fit
    return max(fit, Fit.of(stages.levelled(state)), key=lambda one: one.evidence)


def _tested(fit: Fit, slot: int, least: float) -> Fit:
    """The fit with at `least` this p-value for the slot's constancy, unless a cycle has answered for that."""
    estimate = fit.estimate(slot)
    if any(finding.kind == "cycle" for finding in estimate.findings):
        return fit
    return fit.with_estimates({slot: constancy.with_p_value(estimate, max(estimate.p_constant or 0.0, float(least)))})


def _holding(winner: Fit, rivals: list[tuple[Fit, float]]) -> Fit:
    """The `winner` with bands that hold the mixture of it and its `rivals`, each with its log odds against it.

    The added error is one more that all estimates share, so that draws move towards a rival together.
    """
    shares = softmax([0.0, *(odds for _, odds in rivals)])
    if shares[0] > 0.999:
        return winner
    changed = {}
    for slot in range(len(winner.state.data.slots)):
        own, estimates = winner.estimate(slot), [fit.estimate(slot) for fit in (winner, *(fit for fit, _ in rivals))]
        means = np.column_stack([np.interp(own.knots, one.knots, one.values) - own.values for one in estimates])
        variances = np.column_stack([replace(one, terms=[]).sd(own.knots) ** 2 for one in estimates])
        added = np.sqrt(np.maximum(covering_variance(shares, means, variances) - variances[:, 0], 0.0))
        factor = np.column_stack([np.copysign(added, means @ shares), own.factor])
        weight_factor = np.pad(own.weight_factor, [(0, 0), (1, 0)])
        changed[slot] = replace(own, factor=factor, weight_factor=weight_factor, shared=own.shared + 1)
    return winner.with_estimates(changed)
