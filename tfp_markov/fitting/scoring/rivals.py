"""Rival optima, compared by their evidence. The best is reported, and its bands hold those that come close.

Scoring finds the optimum nearest to its start. There may be a better one: on the other side of a scale that crosses
zero, or with a curve flat, where that curve trades off against another parameter as a level does against reversion.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...curves import Constant
from ...curves.estimate import Estimate
from ...errors import FitError
from ..likelihood.data_pass import DataPass
from ..report import Posterior
from ..smoothing.algebra import small_algebra
from ..smoothing.curve import TUNE, Average
from ..smoothing.mixtures import covering_variance
from ..smoothing.priors import LOG_PRIOR_FLAT
from . import constancy, levels, restricted, signs, stages
from .posterior import posterior
from .requested import flattened
from .state import State
from .step import step
from .working import WorkingModel

# A curve trades off against a level if so many pieces of it, at the least, take this share of the information on it.
_PIECES, _TRADES_OFF = 32, 0.1
# A lead in log evidence that a fit from scratch does not make up: this much, and this much for each degree of freedom
# of the other curves, whose search has its own luck. Tuned on reverting models.
_DECISIVE, _LUCK = 10.0, 0.25
# So many times in a row, a mirror image may take the lead.
_MOST_MIRRORS = 3


class Fit(NamedTuple):
    """A finished state with its posterior."""

    state: State
    posterior: Posterior

    @classmethod
    def of(cls, state: State) -> "Fit":
        return cls(state, posterior(state))

    @property
    def evidence(self) -> float:
        """The log evidence. Under a floor it is of the floored likelihood, since poles make the exact one a lottery."""
        report, shaped = self.posterior.report, self.state.shaped
        return shaped.sums.log_prob - report.complexity if shaped and shaped.data.floor else report.evidence

    def estimate(self, slot: int) -> Estimate:
        curve, component = self.state.data.slots[slot]
        return self.posterior.estimates[curve.parameter][component]

    def with_estimates(self, changed: dict[int, Estimate]) -> "Fit":
        estimates = {name: list(own) for name, own in self.posterior.estimates.items()}
        for slot, estimate in changed.items():
            curve, component = self.state.data.slots[slot]
            estimates[curve.parameter][component] = estimate
        return self._replace(posterior=replace(self.posterior, estimates={k: tuple(v) for k, v in estimates.items()}))


@small_algebra()
def best(first: State, last: State) -> Fit:
    """The best of the fit that went from the `first` state to the `last`, and of its rivals."""
    winner, losers = Fit.of(last), []
    with suppress(FitError):
        for _ in range(_MOST_MIRRORS):
            if (rival := _mirrored(winner.state)) is None:
                break
            if rival.evidence < winner.evidence + 1:
                losers.append(rival)
                break
            winner, losers = rival, [*losers, winner]
    odds = [(loser, loser.evidence - winner.evidence) for loser in losers]
    with suppress(FitError):
        winner = _beside_contained(first, winner)
    state, result = _holding(winner, odds)
    return Fit(state, signs.off_poles(state, result))


def _mirrored(state: State) -> Fit | None:
    """The fit from the best mirror image, if a scale can cross zero."""
    if not state.curves:
        starts = (point for _, point in signs.mirror_images(state))
        fits = (Fit.of(stages.finished(stages.fit_constants(state.data, start=start))) for start in starts)
        return max(fits, key=lambda fit: fit.evidence, default=None)
    start = signs.best_mirrored(replace(state.shaped or state, shaped=None))
    return start and Fit.of(stages.reselected(start))


def _beside_contained(first: State, fit: Fit) -> Fit:
    """The better of `fit` and one that starts from the fit which it contains, with doubtful curves flat."""
    state, nulls, leads = fit.state, {}, {}
    for slot in state.curves if state.sums.pairs is not None else ():
        if _trades_off(state.shaped or state, slot):
            nulls[slot] = Fit.of(_flat(first, state, [slot]))
            leads[slot] = (fit.evidence - nulls[slot].evidence) / state.sums.dispersion[slot]
        elif _is_idle(fit, slot):
            leads[slot] = -np.inf
    lead = min(leads.values(), default=np.inf)
    doubtful = [slot for slot, own in leads.items() if own < 0 or own == lead]
    if lead < _DECISIVE + _LUCK * sum(curve.edf for slot, curve in state.curves.items() if slot not in doubtful):
        twin = _twin(state, doubtful)
        contained = Fit.of(twin) if twin else nulls[doubtful[0]] if [*nulls] == doubtful[:1] == doubtful else None
        contained = contained or Fit.of(_flat(first, state, doubtful))
        start = _released(contained.state, state, doubtful)
        rival = Fit.of(_stepped(start, doubtful))
        if rival.evidence < contained.evidence + LOG_PRIOR_FLAT * len(doubtful):
            rival = max(rival, Fit.of(stages.fit_levels(start)), key=lambda one: one.evidence)
        # A fit that is ahead only by the luck of its other curves has no claim.
        ahead = min(fit.evidence - rival.evidence, lead)
        flat = contained.evidence + LOG_PRIOR_FLAT - rival.evidence
        fit = (
            _holding(fit, [(rival, -ahead), (contained, flat - ahead)])
            if ahead > 0
            else _holding(rival, [(fit, ahead), (contained, flat)])
        )
    return fit.with_estimates({slot: _tested(fit, null, slot, leads[slot]) for slot, null in nulls.items()})


def _trades_off(state: State, slot: int) -> bool:
    """Whether slow changes of the curve, beyond its level, could stand in for the level of another slot."""
    sums, pieces = state.sums, max(_PIECES, 2 * int(state.curves[slot].edf))
    starts = np.unique(np.linspace(0, len(state.data.grid), pieces, endpoint=False).astype(int))
    cross = np.add.reduceat(sums.coupling(slot), starts, axis=1)
    by_level, by_pieces = sums.total[slot] ** 2 / sums.total[slot, slot], cross**2 @ (1 / (cross[slot] + 1e-300))
    return bool(np.delete(by_pieces - by_level > _TRADES_OFF * (np.diag(sums.total) - by_level), slot).any())


def _is_idle(fit: Fit, slot: int) -> bool:
    """Whether a curve that is constant by default shows no sign of varying, yet has swayed the search for others."""
    estimate, curves = fit.estimate(slot), fit.state.curves
    by_request = fit.state.data.slots[slot].curve.constraint.default is Constant
    others = any(fit.estimate(other).p_constant < constancy.LEVEL for other in curves)
    return by_request and others and not estimate.terms and estimate.p_constant >= constancy.LEVEL


def _flat(first: State, state: State, slots: list[int]) -> State:
    """The fit with these slots flat in time, apart from their terms, and with the shapes of other curves held."""
    state = replace(state.shaped or state, shaped=None)
    varying = state.roles.varying & ~np.isin(np.arange(len(state.data.slots)), slots)
    curves = {slot: curve for slot, curve in state.curves.items() if varying[slot]}
    values = np.where(varying[:, None], state.point.values, first.point.values)
    state = replace(state, roles=state.roles._replace(varying=varying, mean=state.roles.mean & varying), curves=curves)
    state = state.at(levels.maximise(state.data, replace(state.point, values=values), 0.05)[0])
    state = replace(state, reml=restricted.correction(state))
    if np.isin(state.point.owners, slots).any() or state.random_effects:
        state = stages.converge(step(state, TUNE))
    return stages.fit_levels(state)


def _twin(state: State, slots: list[int]) -> State | None:
    """The fit from scratch with `Constant` in these slots, unless that is no model or `_flat` gives the same."""
    data, names = state.data, {state.data.slots[slot].curve.parameter for slot in slots}
    whole = len(slots) == sum(slot.curve.parameter in names for slot in data.slots)
    if not whole or len(slots) == len(state.curves) or np.isin(state.point.owners, slots).any():
        return None
    return stages.finished(stages.fit_constants(DataPass.of(flattened(data.model, names), data.source)))


def _released(contained: State, like: State, slots: list[int]) -> State:
    """The `contained` fit where it stands, with these slots free to vary as in the state that it is `like`."""
    state = contained.shaped or contained
    state = replace(state, data=state.data.under(like.data), roles=like.roles, shaped=None)
    working, curves = WorkingModel.at(state), dict(state.curves)
    for slot in slots:
        own = working.curve(slot, working.nuisance(slot, working.beside(slot)))
        curves[slot] = Average(like.curves[slot].positive).searched(own, TUNE).solved(own, TUNE.priors, True)
    return replace(state, curves=curves)


def _stepped(state: State, slots: list[int]) -> State:
    """The finished state after one step in these curves. More might lead back to the optimum that it is to rival."""
    own = replace(state, curves={slot: state.curves[slot] for slot in slots}, reml=restricted.correction(state))
    moved = step(own, TUNE)
    return stages.fit_levels(replace(moved, curves={**state.curves, **moved.curves}, reml=own.reml))


def _tested(fit: Fit, null: Fit, slot: int, lead: float) -> Estimate:
    """The slot's estimate, with its p-value no lower than the `null` fit bears out.

    The usual test holds the other parameters at values that presume the variation, and so overstates it.
    """
    estimate, working = fit.estimate(slot), WorkingModel.at(null.state.shaped or null.state)
    if any(finding.kind == "cycle" for finding in estimate.findings):
        return estimate
    by_scores = constancy.smooth_p_value(working.curve(slot, working.nuisance(slot, np.zeros(0, int))))
    return constancy.with_p_value(estimate, max(estimate.p_constant or 0.0, min(by_scores, float(np.exp(-lead)))))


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
