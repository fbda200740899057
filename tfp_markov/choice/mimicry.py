"""Whether a model learns how fast it reverts, which a random walk mimics easily."""

import numpy as np
import tensorflow as tf

from .. import transitions
from ..curves import Learned
from ..data.steps import Steps
from ..interface import Model

# Relative differences below this are rounding.
_ROUNDING = 1e-6


def learns_reversion(model: Model, steps: Steps) -> bool:
    """Whether a learned parameter is a rate of reversion. Where roles are not declared, the predictions show it."""
    learned = {name: c for name, c in model.parameter_curves.items() if isinstance(c, Learned) and c.labels}
    roles = {curve.constraint.role for curve in learned.values()}
    if "reversion" in roles or None not in roles or not model.order or transitions.remembers(model, steps):
        return "reversion" in roles
    return any(_can_pull(model, learned, steps, column) for column in range(len(model.columns)))


def _can_pull(model: Model, learned: dict[str, Learned], steps: Steps, column: int) -> bool:
    """Whether the parameters can raise the prediction from the lowest state and lower that from the highest.

    A drift cannot, and nor can a rate of growth: each moves both predictions the same way.
    """
    states = steps.x.reshape(steps.size, -1)
    pair = steps.take(np.full(2, steps.size // 2))._replace(observed=None)
    ends = np.tile(states[steps.size // 2], (2, 1))
    ends[:, column] = states[:, column].min(), states[:, column].max()
    x = ends.reshape(pair.x.shape)
    pair = pair._replace(x=x, history=None if pair.history is None else x[:, None].repeat(model.order, 1))
    shifts = {name: tf.zeros([2, len(curve.labels)], tf.float64) for name, curve in learned.items()}
    with tf.GradientTape() as tape:
        tape.watch(shifts)
        try:
            predicted = tf.reshape(transitions.centre(transitions.forward(model, pair, shifts)), [-1, ends.shape[1]])
        except NotImplementedError:
            return False
        predicted = predicted[:, column]
    slopes = tape.gradient(predicted, shifts, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    # What one standard error of each component does to the two predictions.
    errors = [estimate.sd(pair.t[:1])[0] for curve in learned.values() for estimate in curve.estimates]
    effects = np.nan_to_num(np.hstack([slopes[name] for name in learned]) * errors)
    move = np.nanmean(np.abs(steps.y.reshape(states.shape) - states)[:, column])
    low, high = effects[:, np.abs(effects).max(axis=0) > _ROUNDING * move]
    # Two components that move the predictions in different proportions can together move them in any way.
    return bool((low * high < 0).any() or len(low) and np.ptp(np.arctan2(np.abs(low), np.abs(high))) > _ROUNDING)
