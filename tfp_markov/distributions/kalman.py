"""Linear Gaussian steps of a hidden state, and their rows for the filter.

The state's first d entries are the observed coordinates; others, such as velocities, may follow. Every state is
measured from the observation at its step's start, so that values far from zero lose no precision.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..parameters import Array, Tensor
from . import scan
from .filtering import Forward, Innovation, Layout, at_ends, observations, predict
from .moments import Moments
from .predictive import NORMAL

# The variance of a coordinate that has not been seen yet, relative to that of its first step.
_VAGUE = 1e6


class LinearStep(NamedTuple):
    """Measured from the step's `x`, a state z moves to `change + matrix z`, plus noise of this `covariance`.

    Shapes are (steps, h) and (steps, h, h), or all (steps,) for a single number. No matrix means the identity.
    """

    change: Tensor
    covariance: Tensor
    matrix: Tensor = None

    def full(self) -> LinearStep:
        """The same with vectors and matrices throughout."""
        change, covariance, matrix = self
        if change.shape.rank == 1:
            change, covariance = change[:, None], covariance[:, None, None]
            matrix = None if matrix is None else matrix[:, None, None]
        if matrix is None:
            matrix = tf.zeros_like(covariance) + np.eye(change.shape[-1])
        return LinearStep(change, covariance, matrix)


# From the steps that start a series to the law then of the entries that are never seen, with zeros for the others.
Rest = Callable[[Tensor], LinearStep | None]


def chain(pieces: LinearStep) -> LinearStep:
    """One step from its pieces, which lie on the first axis and whose number is a power of two."""
    if (count := pieces.change.shape[0]) == 1:
        return LinearStep(*(tf.squeeze(part, 0) for part in pieces))
    # The pieces of all steps become one batch, in which each round joins neighbours.
    parts = [tf.transpose(part, [*range(2, part.shape.rank), 1, 0]) for part in pieces]
    for _ in range(count.bit_length() - 1):
        pairs = (
            tf.unstack(tf.reshape(part, [*part.shape[: 1 + (k > 0)], -1, 2]), axis=-1) for k, part in enumerate(parts)
        )
        parts = list(predict(*map(Moments._make, zip(*pairs))))
    return LinearStep(*(tf.transpose(part, np.roll(range(part.shape.rank), 1)) for part in parts))


def solve_linear_sde(slope: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """For dZ = slope Z dt + noise of this covariance, over a time of 1: exp(slope) - I, and the covariance of Z.

    A Taylor series covers a short time, which is then doubled. Unlike Van Loan's method, this cannot overflow.
    """
    size = tf.stop_gradient(tf.reduce_max(tf.reduce_sum(tf.abs(slope), -1)))
    halvings = tf.clip_by_value(tf.math.ceil(tf.math.log(16 * size) / np.log(2)), 0, 60)
    slope, covariance = slope * 0.5**halvings, covariance * 0.5**halvings
    growth, total = slope, covariance
    for order in range(6, 1, -1):
        growth = slope + tf.matmul(slope, growth) / order
        moved = tf.matmul(slope, total)
        total = covariance + (moved + tf.linalg.matrix_transpose(moved)) / order

    def double(count: Tensor, growth: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        matrix = growth + np.eye(growth.shape[-1])
        carried = tf.matmul(tf.matmul(matrix, total), matrix, transpose_b=True)
        return count + 1, growth + tf.matmul(matrix, growth), total + carried

    return tf.while_loop(lambda count, *_: count < halvings, double, (0 * halvings, growth, total))[1:]


def predicted(step: Steps, linear: LinearStep, noise: Tensor = None, rest: Rest | None = None) -> tuple[Tensor, Tensor]:
    """The mean and covariance of the observation at each step's end, given its series up to the step's start.

    `noise` is the variance of each coordinate of `step.x`. Nothing is assumed about these before a series' first
    value.
    """
    layout, rows = Layout.of(step.first), _own_rows(step, linear.full(), noise)
    opening = _opening(step, layout, rows, noise, rest)
    kept, size = tf.where(~layout.opens)[:, 0], step.x.shape[0]
    found = scan.filtered(_joined(rows, opening), layout.order, _observed)
    mean, covariance = (tf.ensure_shape(tf.gather(part, kept), [size, *part.shape[1:]]) for part in found)
    if step.x.shape.rank == 1:
        return step.x + tf.reshape(mean, [-1]), tf.reshape(covariance, [-1]) + tf.reshape(rows.noise, [-1])
    return step.x + mean, covariance + tf.linalg.diag(rows.noise)


def forward(
    step: Steps,
    linear: LinearStep,
    noises: tuple[Tensor, Tensor],
    rest: Rest | None,
    start: tuple[Array, Array] | None = None,
) -> Forward:
    """The same for the state, given `step.y` too. `noises` are those at the start and at the end of each step.

    A single series may `start` from a known mean and covariance at its first row.
    """
    layout, rows = Layout.of(step.first), _own_rows(step, linear.full(), *noises, step.y)
    size, width = rows.change.shape[1], rows.y.shape[1]
    origin = np.pad(np.reshape(step.x, (-1, width)), [(0, 0), (0, size - width)])[layout.step]
    opening = _opening(step, layout, rows, noises[0], rest)
    rows = _joined(rows, opening if start is None else (start[0] - origin[:1], start[1][None]))
    found = map(np.asarray, scan.filtered(rows, layout.order, _everything))
    mean, covariance, before, spread, each_mean, each_variance = found
    flow, y = (np.asarray(part)[layout.order] for part in (rows.matrix, rows.y))
    log_prob = NORMAL.by_row(y, each_mean, each_variance)
    return Forward(origin + mean, covariance, origin + before, spread, flow, np.asarray(layout.opens), log_prob)


def _observed(before: Moments, _: Moments, columns: list[Innovation]) -> list[Tensor]:
    return [before.mean[: len(columns)], before.covariance[: len(columns), : len(columns)]]


def _everything(before: Moments, after: Moments, columns: list[Innovation]) -> list[Tensor]:
    return [*after[:2], *before[:2], *map(tf.stack, zip(*(column[:2] for column in columns)))]


def _own_rows(
    step: Steps, linear: LinearStep, noise: Tensor, last_noise: Tensor = None, last: Tensor = None
) -> scan.LinearRows:
    """The row of each step. By default a series' `last` value is not seen, and is as noisy as the one before it."""
    width = 1 if step.x.shape.rank == 1 else step.x.shape[1]
    x, y = tf.reshape(step.x, [-1, width]), observations(step, width, last)[1]
    if noise is not None:
        noise, last_noise = (tf.reshape(noise if part is None else part, [-1, width]) for part in (noise, last_noise))
        noise = at_ends(step.first, noise, last_noise)
    shift = tf.where(step.first[:, None], np.float64(0), tf.concat([x[:1], x[:-1]], 0) - x)
    return scan.LinearRows(*linear, shift, y - x, tf.zeros_like(x) if noise is None else noise)


def _opening(
    step: Steps, layout: Layout, rows: scan.LinearRows, noise: Tensor, rest: Rest | None
) -> tuple[Tensor, Tensor]:
    """The mean and covariance of the state at each series' first value."""
    size, width = rows.change.shape[1], rows.y.shape[1]
    covariance = tf.gather(rows.covariance, layout.starts)
    variance = tf.linalg.diag_part(covariance)[:, :width]
    noise = tf.zeros_like(variance) if noise is None else tf.gather(tf.reshape(noise, [-1, width]), layout.starts)
    if step.known is not None:
        noise = tf.where(tf.gather(step.known, layout.starts), noise, _VAGUE * (variance + noise))
    own = tf.linalg.diag(tf.pad(noise, [[0, 0], [0, size - width]]))
    if (law := rest and rest(layout.starts)) is None:
        return tf.zeros_like(own[:, 0]), own
    return law.change, own + law.covariance


def _joined(rows: scan.LinearRows, opening: tuple[Tensor, Tensor]) -> scan.LinearRows:
    """The `rows` of the steps, and after them those that open a series with these means and covariances."""
    mean, covariance = map(tf.convert_to_tensor, opening)
    zeros = tf.zeros_like(mean[:, : rows.y.shape[1]])
    added = mean, covariance, tf.zeros_like(covariance), zeros, zeros + np.nan, zeros
    return scan.LinearRows(*(tf.concat(pair, 0) for pair in zip(rows, added)))
