"""The backward pass of Rauch, Tung and Striebel. It is the filter of linear steps back in time, with nothing seen."""

import numpy as np
import tensorflow as tf

from ..parameters import Array, Tensor
from . import scan
from .filtering import Forward, Innovation
from .moments import Moments

# Added to the correlations of a predicted state, since some combination of its entries may be known exactly.
_JITTER = 1e-10


def smoothed(forward: Forward) -> tuple[Array, Array]:
    """The state's mean (rows, h) and covariance at each row, given its whole series.

    A series whose filter was lost gets NaN, and leaves the others as they are.
    """
    next_mean, next_covariance, flow, last = (np.roll(part, -1, 0) for part in forward[2:6])
    (mean, covariance), last, zero = forward[:2], last[:, None], np.float64(0)
    cross = tf.where(last[..., None], zero, tf.matmul(flow, covariance))
    sd = tf.sqrt(tf.maximum(tf.linalg.diag_part(next_covariance), 0.0))
    scale = tf.where(last | (sd < 1e-100), zero, 1 / sd)[..., None]
    correlation = tf.math.multiply_no_nan(next_covariance, scale * tf.linalg.matrix_transpose(scale))
    factor = tf.linalg.cholesky(tf.linalg.set_diag(correlation, tf.ones_like(sd) + _JITTER))
    gain = tf.linalg.matrix_transpose(tf.linalg.cholesky_solve(factor, cross * scale) * scale)
    # The steps carry what the later rows add to the filter's mean, so values far from zero lose no precision.
    change = tf.linalg.matvec(gain, tf.where(last, zero, np.roll(mean, -1, 0) - next_mean))
    steps = [part.numpy() for part in (change, covariance - tf.matmul(gain, cross), gain)]
    series = np.cumsum(forward.opens)
    is_finite = np.isfinite(sum(part.reshape(len(mean), -1).sum(axis=1) for part in (mean, *steps)))
    is_lost = np.isin(series, series[~is_finite])
    for part in steps:
        part[is_lost] = 0.0
    rows = scan.LinearRows(*steps, *np.zeros((3, len(mean), 0)))
    added, covariance = (part.numpy()[::-1] for part in scan.filtered(rows, tf.range(len(mean))[::-1], _law))
    added[is_lost] = covariance[is_lost] = np.nan
    return mean + added, covariance


def _law(before: Moments, after: Moments, _: list[Innovation]) -> list[Tensor]:
    return [after.mean, after.covariance]
