"""A model's curves at the resolution of a picture."""

from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..curves.terms import Cycle
from ..data import Trajectory
from ..interface import Model
from ..parameters import Array
from ..summary.component import Component, components_of, estimates_of

# More turns of a cycle than this, side by side, are a smear.
MOST_TURNS = 45


@dataclass
class Trace:
    """A parameter at times `t`, with arrays (times, components).

    Cycles that are too fast to draw are left out of the estimate and its band. The curve then swings between
    `trough` and `crest`, which otherwise equal the estimate.
    """

    t: Array
    estimate: Array
    lower: Array
    upper: Array
    trough: Array
    crest: Array
    truth: Array | None = None

    def scaled(self, factor: float) -> Trace:
        """The same in another unit."""
        arrays = {name: factor * values for name, values in vars(self).items() if name != "t" and values is not None}
        return replace(self, **arrays)


def times(model: Model, data: Trajectory) -> Array:
    """Even times over the data, and the curves' own knots, which catch jumps and narrow bursts."""
    start, end = data.t.min(), data.t.max()
    knots = [e.knots for curve in model.parameter_curves.values() for e in estimates_of(curve)]
    if len(knots) > 12:
        return np.linspace(start, end, 600)
    return np.unique(np.clip(np.concatenate([np.linspace(start, end, 2000), *knots]), start, end))


def trace(model: Model, parameter: str, t: Array, level: float) -> Trace:
    curve = model.parameter_curves[parameter]
    parts = components_of(model, curve)
    fast = [[cycle for cycle in part.terms(Cycle) if np.ptp(t) > MOST_TURNS * cycle.period] for part in parts]
    if not any(fast):
        band = model._band(parameter, t[:1] if curve.is_flat else t, level)
        estimate, lower, upper = (np.broadcast_to(values, (len(t), values.shape[1])) for values in band)
        return Trace(t, estimate, lower, upper, estimate, estimate)
    slow = parts[0].curve.at_estimates([part.without(cycles) for part, cycles in zip(parts, fast)])
    swings = np.stack([_swing(part, cycles, t) for part, cycles in zip(parts, fast)], axis=-1)
    trough, crest = (slow.value(tf.constant(t), shift=shift).numpy() for shift in swings)
    estimate, lower, upper = slow.band(t, level)
    return Trace(t, estimate, lower, upper, trough, crest)


def _swing(part: Component, cycles: list[Cycle], t: Array) -> Array:
    """How far the cycles together reach down and up, as (2, times). Their size may change slowly."""
    if not cycles:
        return np.zeros((2, len(t)))
    longest = max(cycle.period for cycle in cycles)
    places = np.linspace(t[0], t[-1], 25)
    # Whole turns apart, so that each place sees the same phases.
    sample = (places // longest)[:, None] * longest + np.linspace(0, 3 * longest, 601)
    waves = [part.term(cycle, cycle.features(tf.constant(sample.ravel())))[0] for cycle in cycles]
    total = np.sum(waves, axis=0).reshape(sample.shape)
    return np.stack([np.interp(t, places, ends) for ends in (total.min(axis=1), total.max(axis=1))])


def true_values(truth: Any, model: Model, parameter: str, t: Array) -> Array:
    """A curve's values in another model, or in a mapping from names to numbers or functions. NaN where not given."""
    curve = model.parameter_curves[parameter]
    if isinstance(truth, keras.Model):
        if truth.fitted is None:
            truth._bind_columns(model.columns)
        table = truth.curves(t)
        truth = {name: table[name, "estimate"].to_numpy() for name in curve.names if name in table}

    def given(name: str) -> Array:
        value = truth.get(name, np.nan)
        return np.asarray(value(t) if callable(value) else value, float)

    whole = given(parameter)
    values = np.array(np.broadcast_to(whole.reshape(len(t), -1) if whole.ndim else whole, (len(t), len(curve.names))))
    for position, name in enumerate(curve.names):
        if name in truth:
            values[:, position] = given(name)
    return values
