"""The Normal log density, made robust to a scale that reaches zero and to far residuals."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...data.steps import Steps
from ...distributions.information import Coordinate, unwrap
from ...parameters import Tensor


class Density(NamedTuple):
    """The log density of each step, the `coordinates` of its law with their `scores`, and its squared residual."""

    log_prob: Tensor
    coordinates: list[Coordinate]
    scores: list[Tensor]
    squared_residuals: Tensor
    shocks: Tensor


def robust_normal(distribution: Any, steps: Steps, floor: Tensor = None, clip: Tensor = None) -> Density:
    """The density of `steps.y` under a Normal or log-Normal `distribution`. All parts have the shape of `steps.y`.

    `floor`, a variance per unit of time, is added to both the squared residual and the variance. That keeps the scores
    unbiased, and takes away the poles where the scale is zero.
    A squared standardised residual beyond `clip` counts as `clip` in the score of the scale.
    """
    normal, pull_back = unwrap(distribution)
    outcome = pull_back(steps.y)
    location, scale = (tf.broadcast_to(part, tf.shape(outcome)) for part in (normal.loc, normal.scale))
    residual = outcome - location
    squared = tf.square(residual)
    if floor is not None:
        floor = floor * (1.0 if steps.x is None else steps.dt)
        scale, squared = tf.sqrt(tf.square(scale) + floor), squared + floor
    inverse = 1 / scale
    precision = tf.square(inverse)
    squared = clipped = deviance = squared * precision
    if clip is not None:
        clipped = tf.minimum(squared, clip)
        deviance = clipped + clip * tf.math.log(tf.maximum(squared * (1 / clip), 1.0))
    log_prob = tf.math.log(inverse) - 0.5 * (deviance + np.log(2 * np.pi))
    if normal is not distribution:
        log_prob -= outcome
    axes = [Coordinate(location, precision), Coordinate(scale, 2 * precision)]
    return Density(log_prob, axes, [residual * precision, (clipped - 1) * inverse], squared, residual * inverse)
