"""A floor under each varying scale after a move that nothing in the fitted data foretold.

The filter learns from the past how fast a scale changes, so after years of calm it would shrug off a crash, and so
would heavy tails. Here a variance is at least a small share of each recent squared move, as in a GARCH model.
"""

import numpy as np

from ..curves import Varying
from ..data.steps import Steps
from ..distributions.information import unwrap
from ..interface import Model, with_role
from ..parameters import Array, Positive
from .mixtures import Mixture

# The share of a squared move, which passes the variance at 5 standard deviations.
_SHARE = 0.04
# In so many steps the floor under the scale falls by a factor of e: the variance's by 10% in each.
MEMORY = 19


def scales(model: Model) -> list[tuple[str, int]]:
    """The name and component of each varying scale that belongs to one column of a process."""
    return [
        (name, component)
        for name in (with_role(model, "scale") if model.order and model.fitted is not None else [])
        if isinstance(curve := model.parameter_curves[name], Varying) and isinstance(curve.constraint, Positive)
        for component in range(len(curve.labels) * (len(curve.labels) == len(model.columns)))
    ]


def heights(mixture: Mixture, series: int) -> Array:
    """How far the floor that each step sets lies above its log scale, as (steps, columns). `series` share the scale."""
    steps: Steps = mixture.steps
    try:
        (mean,), (sd,) = mixture.moments()
    except (NotImplementedError, ValueError):
        return np.full((steps.size, steps.y[0].size), -np.inf)
    errors = np.reshape(unwrap(mixture.distribution)[1](steps.y), mean.shape) - mean
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.log(np.abs(errors / sd) * np.sqrt(_SHARE / series)), nan=-np.inf, posinf=-np.inf)


def floors(times: Array, peaks: Array, memory: float) -> Array:
    """The floor at each of the sorted `times`, from the `peaks` that are set at them."""
    elapsed = (times - times[0]) / memory
    return np.maximum.accumulate(peaks + elapsed) - elapsed
