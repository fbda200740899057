"""Keeps the future to the values at which the data rest: zero at night, and never less than no rain."""

import numpy as np
from scipy import optimize, stats

from .. import transitions
from ..data.rests import Rest, rests_of
from ..data.withheld import Withheld
from ..fitting.likelihood.source import is_continuous
from ..fitting.likelihood.traits import inspect
from ..interface import Model
from ..parameters import Array

# The paths give the mean that must be kept, so there are at least so many.
FEWEST_PATHS = 500
# In standard deviations: a mean at the bound or beyond it counts as this far inside, so that something can happen.
_LEAST_MEAN = 0.02
_MOST_STRETCH = 10.0


def rests(model: Model) -> list[Rest]:
    """Those of the fitted data. A model of whole numbers has its own account of them."""
    data, known = model.fitted, model._derived
    if "rests" not in known and data is not None and not isinstance(data, Withheld):
        found = rests_of(data)
        if found and not is_continuous(inspect(model, steps := model.steps(data)), steps):
            found = []
        known["rests"] = [rest._replace(stretch=_stretch(model, rest))._asdict() for rest in found]
    return [Rest(**fields) for fields in known.get("rests", ())]


def confined(model: Model, values: Array, ends: Array) -> Array:
    """Paths (origins, paths, steps, columns) at the times `ends` (origins, steps), changed in place.

    They are censored at a bound, after the shift that keeps each step's mean. Far from it that changes nothing.
    """
    for rest in rests(model):
        own = values[..., rest.column]
        if rest.side:
            own[:] = rest.value + rest.side * _censored(rest.side * (own - rest.value), rest.stretch)
        own[:] = np.where(rest.is_due(model.axis, ends)[:, None], rest.value, own)
    return values


def _censored(values: Array, stretch: float) -> Array:
    """The positive part of `stretch` times the `values` plus a shift, with their own mean along axis 1."""
    count, stretched = values.shape[1], stretch * values
    total = count * np.maximum(values.mean(axis=1, keepdims=True), _LEAST_MEAN * values.std(axis=1, keepdims=True))
    # The sum of the positive parts is the largest of the sums of the k largest values.
    shifts = (total - np.cumsum(-np.sort(-stretched, axis=1), axis=1)) / np.arange(1, count + 1)[:, None]
    return np.maximum(stretched + shifts.min(axis=1, keepdims=True), 0.0)


def _stretch(model: Model, rest: Rest) -> float:
    """The factor on the noise under which censored Normal steps have the variance that the fitted steps showed.

    Censoring takes variance away. Where rests keep a rhythm it has little to do, since the scale follows them.
    """
    if not rest.is_irregular:
        return 1.0
    steps = model.steps(model.fitted)
    centres = transitions.over_chunks(model, steps, lambda law, _: transitions.centre(law), coarse=True)
    means, values = (np.reshape(part, (steps.size, -1))[:, rest.column] for part in (centres, steps.y))
    sd = np.sqrt(np.nanmean((values - means) ** 2))
    means = np.maximum(rest.side * (means[~np.isnan(means)] - rest.value) / sd, _LEAST_MEAN)
    # The mean and the variance of the positive part of z plus a standard Normal.
    z = np.linspace(-5, 6, 221)
    first = z * stats.norm.cdf(z) + stats.norm.pdf(z)
    variance = z * first + stats.norm.cdf(z) - first**2

    def excess(stretch: float) -> float:
        return float(stretch**2 * np.interp(means / stretch, first, variance).mean() - 1)

    return optimize.brentq(excess, 0.5, _MOST_STRETCH) if excess(_MOST_STRETCH) > 0 else _MOST_STRETCH
