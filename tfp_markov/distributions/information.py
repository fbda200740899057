"""Fisher information of a distribution, in coordinates that make it diagonal.

The estimator differentiates each coordinate with respect to the model's parameters, and so gets their information
without knowing the model. A distribution with no rule here falls back on its squared scores, pooled over neighbours.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import tensorflow as tf

from ..parameters import Tensor
from . import tfb, tfd


class Coordinate(NamedTuple):
    """A differentiable quantity of shape (steps,) that the distribution depends on, and its information."""

    value: Tensor
    information: Tensor


def unwrap(distribution: tfd.Distribution) -> tuple[tfd.Distribution, Callable[[Tensor], Tensor]]:
    """The distribution behind a bijector that has no parameters, and the map from outcomes to its own."""
    if isinstance(distribution, tfd.TransformedDistribution):
        bijector = distribution.bijector
        if type(bijector) is tfb.Exp:
            return distribution.distribution, tf.math.log
    return distribution, lambda outcome: outcome


@singledispatch
def coordinates(distribution: tfd.Distribution) -> list[Coordinate] | None:
    """Coordinates in which the information is diagonal, or nearly so. Register a rule to speed a family up."""
    return None


@coordinates.register
def _(distribution: tfd.Normal) -> list[Coordinate]:
    precision = tf.square(1 / distribution.scale)
    return [Coordinate(distribution.loc, precision), Coordinate(distribution.scale, 2 * precision)]


@coordinates.register
def _(distribution: tfd.StudentT) -> list[Coordinate]:
    # Lange, Little and Taylor (1989), appendix B, with the scale made orthogonal to the degrees of freedom.
    df, scale = tf.convert_to_tensor(distribution.df), distribution.scale
    on_log_scale, cross = 2 * df / (df + 3), -2 / ((df + 1) * (df + 3))
    # A rational fit to the trigamma expression that is left for df, within 4% for df above 2.
    on_df = 1.5 / tf.square(df * (df + 1.06))
    return [
        Coordinate(distribution.loc, (df + 1) / ((df + 3) * tf.square(scale))),
        Coordinate(tf.math.log(scale) + tf.stop_gradient(cross / on_log_scale) * df, on_log_scale),
        Coordinate(df, on_df),
    ]


@coordinates.register
def _(distribution: tfd.Poisson) -> list[Coordinate]:
    rate = distribution.rate_parameter()
    return [Coordinate(rate, tf.math.divide_no_nan(tf.ones_like(rate), rate))]
