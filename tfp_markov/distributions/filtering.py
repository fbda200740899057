"""The Gaussian filter of every hidden state: its rows, its prediction, its update and its result.

A series has a row that opens it with its initial law, and then one for each step, which ends in an observation.
Only the moments of a step differ between models. Those of a linear one are known beforehand, so `scan` takes its rows
in parallel. Others depend on the state, so `moment_filter` takes them in turn.

Laws have the shapes of `batched`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..parameters import Array, Tensor
from .batched import product, transposed
from .moments import Moments


class Layout(NamedTuple):
    """For each row: the `step` that it comes from, whether it `opens` a series, and its place in the `order`.

    That counts the steps first, and then the `starts`, which are the steps that begin a series.
    """

    step: Tensor
    opens: Tensor
    order: Tensor
    starts: Tensor

    @classmethod
    def of(cls, first: Tensor) -> Layout:
        first = tf.concat([[True], first[1:]], 0)
        step, is_own = tf.unstack(tf.cast(tf.where(tf.stack([first, tf.ones_like(first)], 1)), tf.int32), axis=1)
        order = tf.where(is_own == 0, tf.size(first) - 1 + tf.cumsum(1 - is_own), step)
        return cls(step, is_own == 0, order, step[is_own == 0])


class Innovation(NamedTuple):
    """One column's `mean` and `variance` given those before it, and the derivative (h, n) that goes with a `flow`.

    The `error` is the value less that mean, and the `divisor` is the variance, or infinite if nothing was seen.
    """

    mean: Tensor
    variance: Tensor
    flow: Tensor
    error: Tensor
    divisor: Tensor


class Forward(NamedTuple):
    """The filter's results at each row, as vectors (rows, h) and matrices (rows, h, h).

    The `mean` and `covariance` are given the row's observation, and the predicted ones are from before it.
    `flow` is the derivative of the predicted mean in the mean of the row before.
    """

    mean: Array
    covariance: Array
    predicted_mean: Array
    predicted_covariance: Array
    flow: Array
    opens: Array
    log_prob: Array


def at_ends(first: Tensor, values: Tensor, last: Tensor) -> Tensor:
    """The `values` (steps, d) at each step's end, which is the start of the next. A series ends with its `last`."""
    return tf.where(tf.concat([first[1:], [True]], 0)[:, None], last, tf.roll(values, -1, 0))


def observations(step: Steps, width: int, last: Tensor = None) -> tuple[Tensor, Tensor]:
    """The values (steps, d) at the start and at the end of each step, which are NaN where they were not seen.

    So is the end of a series, unless it is given as the `last` outcome.
    """
    unseen = np.float64("nan")
    x = tf.reshape(step.x if step.known is None else tf.where(step.known, step.x, unseen), [-1, width])
    return x, at_ends(step.first, x, unseen if last is None else tf.reshape(last, [-1, width]))


def predict(state: Moments, step: Moments) -> Moments:
    """The law after a linear step, which takes z to `step.mean + step.flow z` plus noise of `step.covariance`."""
    matrix = step.flow
    covariance = product(matrix, transposed(product(matrix, state.covariance))) + step.covariance
    flow = None if state.flow is None else product(matrix, state.flow)
    return Moments(product(matrix, state.mean) + step.mean, covariance, flow)


def update(
    state: Moments, y: Sequence[Tensor], noise: Sequence[Tensor] | None = None
) -> tuple[Moments, list[Innovation]]:
    """The law given the values `y` (d, n) of its first entries, where they were seen, with errors of variance `noise`.

    The columns are taken in turn, so any of them may be missing, and no matrix is factored.
    """
    (mean, covariance, flow), found = state, []
    for column, value in enumerate(y):
        related, is_seen = covariance[column], tf.math.is_finite(value)
        variance = related[column] if noise is None else related[column] + noise[column]
        divisor, expected = tf.where(is_seen, variance, np.float64("inf")), mean[column]
        error, slope = tf.where(is_seen, value, expected) - expected, None if flow is None else flow[column]
        found.append(Innovation(expected, variance, slope, error, divisor))
        # A gain from the column, where `related` is the row, damps the asymmetry that rounding leaves.
        gain = covariance[:, column] / divisor
        mean, gain = mean + gain * error, gain[:, None]
        covariance, flow = covariance - gain * related, None if flow is None else flow - gain * slope
    return Moments(mean, covariance, flow), found
