"""Fisher information of a distribution, in coordinates that make it diagonal.

The estimator differentiates each coordinate with respect to the model's parameters, and so gets their information
without knowing the model. A distribution with no rule here falls back on its squared scores, pooled over neighbours.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..parameters import Tensor
from . import skewed, tfb, tfd
from .multivariate import Elliptical, NormalVector, StudentVector, marginal, solve_lower, whiten

# Each coordinate costs a backward pass. A vector's mean gets at most so many, and its covariance as many again.
_MOST_COORDINATES = 6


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


def _columns(*blocks: Coordinate, most: float = _MOST_COORDINATES) -> list[Coordinate]:
    """Coordinates from blocks (steps, k) of them.

    Too many are added up in a few groups, with random signs for each step. The products between members of a
    group then cancel over the steps, and the information stays right on average (a count sketch).
    """
    values = tf.concat([block.value for block in blocks], -1)
    information = tf.concat([block.information * tf.ones_like(block.value) for block in blocks], -1)
    count = values.shape[-1]
    if count <= most:
        return [Coordinate(*pair) for pair in zip(tf.unstack(values, axis=-1), tf.unstack(information, axis=-1))]
    signs = tf.cast(tf.sign(tf.random.stateless_uniform(tf.shape(values), [count, 0], -1, 1)), tf.float64)
    groups = np.arange(count)[:, None] % most == np.arange(most)
    sums = tf.matmul(values * tf.stop_gradient(signs * tf.sqrt(information)), groups.astype(float))
    return [Coordinate(value, tf.ones_like(value)) for value in tf.unstack(sums, axis=-1)]


def _independent(distribution: tfd.Distribution, *axes: Coordinate) -> list[Coordinate]:
    """`axes`, split up where the distribution has one member for each column of the data."""
    if distribution.batch_shape.rank < 2:
        return list(axes)
    zeros = tf.zeros(distribution.batch_shape_tensor(), tf.float64)
    zeros = tf.ensure_shape(zeros, distribution.batch_shape)
    return [column for axis in axes for column in _columns(Coordinate(axis.value + zeros, axis.information))]


@coordinates.register
def _(distribution: tfd.Independent) -> list[Coordinate] | None:
    return coordinates(distribution.distribution)


@coordinates.register
def _(distribution: tfd.Normal) -> list[Coordinate]:
    precision = tf.square(1 / distribution.scale)
    return _independent(
        distribution, Coordinate(distribution.loc, precision), Coordinate(distribution.scale, 2 * precision)
    )


@coordinates.register
def _(distribution: tfd.StudentT) -> list[Coordinate]:
    df, scale = tf.convert_to_tensor(distribution.df), distribution.scale
    location = Coordinate(distribution.loc, (df + 1) / ((df + 3) * tf.square(scale)))
    return _independent(distribution, location, *_scale_and_tails(scale, df))


@coordinates.register
def _(distribution: skewed.SkewStudent) -> list[Coordinate]:
    # The mode and the skewness are orthogonal to the scale and `df` of the two halves, whose information is Student's.
    df, skewness = distribution.df, distribution.skewness
    shift, spread = skewed.moments(df, skewness)
    sd, weight = distribution.scale / spread, (df + 1) / ((df + 3) * (1 - tf.square(skewness)))
    scale, coupling = sd * tf.sqrt(1 - 2 / df), _coupling(df)
    location = distribution.loc - shift * sd + tf.stop_gradient(coupling * scale) * skewness
    return _independent(
        distribution,
        Coordinate(location, weight / tf.square(scale)),
        Coordinate(skewness, weight * (3 - tf.square(coupling))),
        *_scale_and_tails(scale, df),
    )


def _coupling(df: Tensor) -> Tensor:
    """The move of a skewed Student-t's mode, in units of its scale, that is most like one of 1 in its skewness."""
    return 4 * skewed.peak(df) * tf.sqrt(1 - 2 / df)


def _scale_and_tails(scale: Tensor, df: Tensor) -> list[Coordinate]:
    # Lange, Little and Taylor (1989), appendix B, with the scale made orthogonal to the degrees of freedom.
    on_log_scale, cross = 2 * df / (df + 3), -2 / ((df + 1) * (df + 3))
    # A rational fit to the trigamma expression that is left for df, within 4% for df above 2.
    on_df = 1.5 / tf.square(df * (df + 1.06))
    return [
        Coordinate(tf.math.log(scale) + tf.stop_gradient(cross / on_log_scale) * df, on_log_scale),
        Coordinate(df, on_df),
    ]


@coordinates.register
def _(distribution: tfd.Poisson) -> list[Coordinate]:
    rate = distribution.rate_parameter()
    return _independent(distribution, Coordinate(rate, tf.math.divide_no_nan(tf.ones_like(rate), rate)))


@coordinates.register
def _(distribution: tfd.MultivariateNormalLinearOperator) -> list[Coordinate] | None:
    return coordinates(marginal(distribution, None))


@coordinates.register(NormalVector)
@coordinates.register(StudentVector)
def _(distribution: Elliptical) -> list[Coordinate]:
    (factor, count), loc, skews = distribution.observed_part(), distribution.loc, None
    if isinstance(distribution, skewed.SkewStudentVector):
        # As for one number, which is nearly right: the Student-t around the mode, and what is left of the skewness.
        skews, tails = distribution.skewness + tf.zeros_like(loc), distribution.df[..., None]
        shift, widening = skewed.moments(tails, skews)
        factor, coupling = factor / widening[..., None, :], _coupling(tails)
        loc -= tf.linalg.matvec(factor, distribution.masked(shift / tf.sqrt(1 - 2 / tails)))
        loc += tf.linalg.matvec(tf.stop_gradient(factor), distribution.masked(tf.stop_gradient(coupling) * skews))
    size, pivots = factor.shape[-1], tf.abs(tf.linalg.diag_part(factor))
    seen, log_pivots = distribution.masked(tf.ones_like(pivots)), tf.math.log(pivots)
    weight, shared = seen, []
    if isinstance(distribution, StudentVector):
        # Lange, Little and Taylor (1989), appendix B. The overall size is informed less than the shape.
        df, some = distribution.df, tf.maximum(count, np.float64(1))
        weight = seen * ((df + count) / (df + count + 2))[..., None]
        overall = tf.reduce_sum(log_pivots, -1) / some
        log_pivots -= overall[..., None]
        # A rational fit to the trigamma expression that is left for df, within 5% for df above 2.
        on_df = count * (count + 2) / (2 * tf.square(df * (df + count))) * (1 + (count - 1) / (count + 3) / (1.5 * df))
        shared = [
            Coordinate(overall + tf.math.log1p(some / df) / some, 2 * count * df / (df + count + 2)),
            Coordinate(df, on_df),
        ]
    if skews is not None:
        shared += _columns(Coordinate(skews, weight * (3 - tf.square(coupling)) / (1 - tf.square(skews))))
    spread = Coordinate(log_pivots, 2 * weight)
    if distribution.outcome is not None:
        # Finite differences see through stop_gradient. They get each coordinate's mean given those before it.
        standard = whiten(factor, distribution.masked(distribution.outcome - loc))
        if shared:
            weight *= ((df + count) / (df + tf.reduce_sum(tf.square(standard), -1)))[..., None]
        return _columns(Coordinate(pivots * standard, weight / tf.square(pivots)), spread, most=np.inf) + shared
    inverse = tf.stop_gradient(solve_lower(factor, np.eye(size)))
    rows, columns = np.tril_indices(size, -1)
    below = tf.gather(tf.reshape(tf.matmul(inverse, factor), [-1, size * size]), rows * size + columns, axis=-1)
    location = Coordinate(tf.linalg.matvec(inverse, distribution.masked(loc)), weight)
    return _columns(location) + _columns(spread, Coordinate(below, tf.gather(weight, rows, axis=-1))) + shared
