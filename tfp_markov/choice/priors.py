"""What the search believes before it sees the evidence, as costs in log prior odds.

A curve with many weights imitates what is no curve: a rough level imitates a process with memory, and a rough scale
any dependence of the noise on the value. Such rivals forecast alike, and their evidence turns on the curve's prior.
"""

import numpy as np
from scipy import stats

from .. import transitions
from ..curves import Learned
from ..data import Trajectory
from ..data.quantities import is_rate, may_be_rate
from ..data.steps import Steps
from ..distributions import tfd
from ..interface import Model, with_role
from ..parameters import Role
from .clues import memory_of
from .designs import Design, takes_logarithms

# For each effective weight of a level or a drift.
_PER_WEIGHT = 0.3
# A level that may vary and an error that may be zero cost almost nothing when idle, and the plainer model should win.
_IDLE = 2.0
# Odds of 20 to 1 against a drift that varies, lags in place of rates, a price that reverts, and unusual units.
_UNUSUAL = 3.0
# Positive values that wander are mostly prices, which move in percent, so a rival's lead must be more than decisive.
_PERCENT = 6.0
# The gain per step that narrows forecasts by 2%. On 29 stretches of oil prices and share indices, Brownian motion led
# Black-Scholes by 0.013 per step at most.
_CLEARLY_BETTER = 0.02
# The rate of reversion times the span that a random walk exceeds about once in 100.
_LEAST_REVERSION = 20.7


def shape_cost(design: Design, model: Model) -> float:
    """How far a fitted model must lead to be preferred to a diffusion with a constant level."""
    varies = (_UNUSUAL if design.process in ("walk", "velocity") else _IDLE) * design.level + _IDLE * design.error
    varies += _IDLE * (design.own_level + design.own_scale)
    return varies + _UNUSUAL * (design.process == "autoregression") + _PER_WEIGHT * _weights(model, "level", "drift")


def scale_cost(design: Design, model: Model, data: Trajectory) -> float:
    """How far a fitted model must lead to be preferred to one on the scale that is usual for such values."""
    if not takes_logarithms(data):
        return 0.0
    lengths = np.concatenate([np.diff(data.t[rows]) for rows in data.series_rows()])
    imitation = min(_weights(model, "scale", "level"), _CLEARLY_BETTER * data.x.size)
    pull = 1 - sum(memory_of(model, lengths.mean()))
    if model.order and pull * len(lengths) < _LEAST_REVERSION and not plainly_reverts(data):
        if is_rate(data):  # which is quoted in points, and may reach zero
            return (_UNUSUAL + imitation) * design.logarithms
        return _UNUSUAL * (pull > 0) if design.logarithms else _PERCENT + imitation * (not may_be_rate(data))
    return _UNUSUAL + imitation if design.logarithms or design.process == "square-root" else 0.0


def count_cost(model: Model, steps: Steps) -> float:
    """Whole numbers that scatter far more than counts of independent events are more likely rounded measurements."""
    law = transitions.forward(model, steps.thinned(100), pieces=1)
    if not isinstance(law, tfd.NegativeBinomial):
        return 0.0
    return float(np.log(np.sum(law.variance()) / np.sum(law.mean())))


def plainly_reverts(data: Trajectory) -> bool:
    """Whether the ranks of the values, which bad ticks do not sway, revert twice as fast as any walk's would."""
    values = data.x.reshape(len(data), -1)[:, 0]
    ranks = stats.rankdata(values, nan_policy="omit")
    squares = sum(np.nansum(np.diff(ranks[rows]) ** 2) for rows in data.series_rows())
    return bool(squares / (2 * np.nanvar(ranks)) > 2 * _LEAST_REVERSION * len(data.series_rows()))


def _weights(model: Model, *roles: Role) -> float:
    """The effective weights of the curves with these roles, apart from their levels, cycles and covariates."""
    curves = [model.parameter_curves[name] for name in with_role(model, *roles)]
    estimates = [estimate for curve in curves if isinstance(curve, Learned) for estimate in curve.estimates]
    return sum(max(e.effective_weights - 1 - len(e.weights) - len(e.offsets), 0.0) for e in estimates)
