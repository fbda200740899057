"""The p-value of the hypothesis that a fitted curve is constant in time."""

from dataclasses import replace

import numpy as np

from ..smoothing.constancy import smooth_test
from ..smoothing.linear import LinearModel
from ..smoothing.working import WorkingCurve
from .state import State
from .working import WorkingModel

# The share of the level of `p_constant` that goes to a Bayes factor, whose reciprocal bounds a p-value.
_BAYES_SHARE = 0.1


def p_value(state: State, slot: int, model: LinearModel, log_odds: float) -> float:
    """For a slot whose best `model` has these log posterior odds."""
    curve, best, flat = model.working, state.curves[slot].best, model.assess((), rough_only=True)
    gain = log_odds - flat.evidence - np.log(flat.probabilities[0] + 1e-300) if best.has_local_features else 0.0
    p_constant = min(_smooth_p_value(curve), bayes_p_value(gain))
    if p_constant > 1e-3 and state.data.bounded[slot] and np.ptp(curve.values) > 1.5:
        # From so far away the working model cannot tell what a constant would score, so a data pass does.
        values = state.point.values.copy()
        values[slot] = np.average(values[slot], weights=state.sums.information[slot])
        level = WorkingModel.at(replace(state, reml=0 * state.reml).at(replace(state.point, values=values)))
        p_constant = _smooth_p_value(level.curve(slot, curve.nuisance))
    by_cycles = bayes_p_value(sum(odds for owner, _, odds in state.cycles_tried if owner == slot and odds > 0))
    return min(p_constant, by_cycles)


def _smooth_p_value(curve: WorkingCurve) -> float:
    p_value = smooth_test(curve.values, curve.score, curve.information, curve.dispersion, curve.grid.masses.sum())
    return min(p_value / (1 - _BAYES_SHARE), 1.0)


def bayes_p_value(log_bayes_factor: float) -> float:
    return float(min(np.exp(-log_bayes_factor) / _BAYES_SHARE, 1.0))
