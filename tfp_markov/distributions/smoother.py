"""The backward pass of Rauch, Tung and Striebel, from what any Gaussian filter leaves. It is a parallel scan."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..parameters import Array, Tensor
from .kalman import LinearStep, scan
from .multivariate import restrict, whiten

# Added to the correlations of a predicted state, since some combination of its entries may be known exactly.
_JITTER = 1e-10


class Forward(NamedTuple):
    """A filter's results at each row, given the rows up to it: vectors (rows, h) and matrices (rows, h, h).

    `next_mean` and `next_covariance` are those of the next row's state, and `cross` is the covariance of this state
    with that one. They are not read where a row is the `last` of its series. `log_prob` sums to the likelihood's log.
    """

    mean: Tensor
    covariance: Tensor
    next_mean: Tensor
    next_covariance: Tensor
    cross: Tensor
    last: Array
    log_prob: Array


def gaussian_scores(residual: Array, covariance: Tensor) -> Array:
    """Normal log densities (rows,), up to a constant, of the entries of `residual` (rows, d) that are not NaN."""
    factor = tf.linalg.cholesky(restrict(covariance, ~np.isnan(residual)))
    squares = tf.square(whiten(factor, tf.constant(np.nan_to_num(residual))))
    return -tf.reduce_sum(squares / 2 + tf.math.log(tf.linalg.diag_part(factor)), -1).numpy()


def smoothed(forward: Forward) -> tuple[Array, Array]:
    """The state's mean (rows, h) and covariance at each row, given its whole series.

    A series whose filter was lost gets NaN, and leaves the others as they are.
    """
    mean, covariance, next_mean, next_covariance, cross = map(tf.convert_to_tensor, forward[:5])
    last, size, zero = forward.last[:, None], mean.shape[-1], np.float64(0)
    cross = tf.where(last[..., None], zero, cross)
    sd = tf.sqrt(tf.maximum(tf.linalg.diag_part(next_covariance), 0.0))
    scale = tf.where(last | (sd < 1e-100), zero, 1 / sd)
    correlation = tf.math.multiply_no_nan(next_covariance, scale[:, None] * scale[..., None])
    factor = tf.linalg.cholesky(tf.linalg.set_diag(correlation, tf.ones_like(sd) + _JITTER))
    gain = tf.linalg.matrix_transpose(
        tf.linalg.cholesky_solve(factor, tf.linalg.matrix_transpose(cross * scale[:, None])) * scale[..., None]
    )
    # The scan carries what the later rows add to the filter's mean, so values far from zero lose no precision.
    change = tf.linalg.matvec(gain, tf.where(last, zero, tf.roll(mean, -1, 0) - next_mean))
    elements = tf.concat([change[..., None], covariance - tf.matmul(gain, cross, transpose_b=True), gain], -1)
    series = np.cumsum(forward.last) - forward.last
    is_lost = np.isin(series, series[~np.isfinite(tf.reduce_sum(elements, [1, 2]) + tf.reduce_sum(mean, 1))])
    is_lost = is_lost[:, None, None]
    elements = scan(tf.where(is_lost, zero, elements)[::-1], _combine)[::-1]
    elements = tf.where(is_lost, np.float64("nan"), elements)
    return (mean + elements[..., 0]).numpy(), elements[..., 1 : size + 1].numpy()


def _combine(later: Tensor, earlier: Tensor) -> Tensor:
    """An element is a `LinearStep` back in time, with its three parts side by side."""
    size = later.shape[-2]
    first, second = (LinearStep(one[..., 0], *tf.split(one[..., 1:], [size, size], -1)) for one in (later, earlier))
    change, covariance, matrix = first.then(second)
    return tf.concat([change[..., None], covariance, matrix], -1)
