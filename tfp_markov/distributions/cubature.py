"""The averages of an SDE's equations under a Normal law, from differences across that law's own spread.

The equations need no derivatives, and may jump. Shapes are those of `moments`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..parameters import Array, Tensor
from .batched import total
from .moments import Averages, Field, Place, as_diagonal, diagonal, updated

# Products of two coordinates cost d (d - 1) more points, so beyond this dimension their covariance is left out of E f.
_MOST_PAIRED = 6
# Points go at most this share of the way to a bound, where the equations may have a pole.
_TOWARDS_BOUND = 0.9
# Near a bound the points lie closer than the spread. Their curvature says nothing beyond so many times their distance.
_MOST_EXTRAPOLATED = 30.0
# A jump is sought within so many standard deviations of a step, by cutting that range into eighths so many times.
_REACH, _CUTS = 5.0, 13
# One below this share of the step's noise is left to the differences.
_LEAST_JUMP = 0.003

# From a place and states (d, points, rows) to the drift in that shape, and Q: in that shape too if it is diagonal, and
# else as (d, d, points, rows).
Terms = Callable[[Place, Tensor], tuple[Tensor, Tensor]]
# The lower and the upper bound: numbers, or one for each coordinate as (d, 1).
Support = tuple[Any, Any]


class Jumps(NamedTuple):
    """Where each coordinate's own drift and squared diffusion jump as it rises, and by how much. Each is (d, rows)."""

    at: Tensor
    drift: Tensor
    noise: Tensor


class Spread(NamedTuple):
    """The `values` of some equations at `states` (d, points, rows), which lie `width` to either side of a mean."""

    states: Tensor
    width: Tensor
    weights: Tensor
    values: Sequence[Tensor]

    @classmethod
    def of(cls, equations: Callable[[Tensor], Any], support: Support, mean: Tensor, covariance: Tensor) -> Spread:
        """For a Normal law. The `equations` are called within `support` only."""
        # A trial stage may have a negative variance. Points that closed up there would weigh their rounding errors.
        size, variance = mean.shape[0], tf.abs(diagonal(covariance))
        offsets, curvature = _stencil(size)

        def points(width: Tensor) -> Tensor:
            return tf.expand_dims(mean, 1) + offsets * tf.expand_dims(width, 1)

        # The three-point Gauss-Hermite rule has its points at √3 standard deviations.
        width = tf.sqrt(3 * variance + 1e-14 * tf.square(mean) + 1e-200)
        if np.isfinite(support).any():
            room = tf.minimum(mean - support[0], support[1] - mean)
            width = tf.minimum(width, tf.maximum(_TOWARDS_BOUND * room, 1e-100))
            kept = _MOST_EXTRAPOLATED * width
            kept /= tf.maximum(tf.sqrt(variance + 1e-200), kept)
            covariance *= kept * tf.expand_dims(kept, 1)
        else:
            # Equations may have a range that they do not declare, as a square root has.
            probe = sum(tf.reduce_sum(part, list(range(part.shape.rank - 1))) for part in equations(points(width)))
            width *= tf.where(tf.math.is_finite(probe), np.float64(1), 0.01)
        weights = tf.matmul(curvature, tf.reshape(covariance / width / tf.expand_dims(width, 1), [size * size, -1]))
        return cls(states := points(width), width, weights, equations(states))

    def average(self, values: Tensor) -> Tensor:
        centre = tf.gather(values, [0], axis=values.shape.rank - 2)
        return tf.squeeze(centre, -2) + total((values - centre) * self.weights, -2)

    def along_axes(self, values: Tensor) -> list[Tensor]:
        """Of values (k, points, rows), those at the mean, above it and below it."""
        return tf.split(values, [1, self.states.shape[0], self.states.shape[0], -1], 1)[:3]

    def slope(self, values: Tensor) -> Tensor:
        _, up, down = self.along_axes(values)
        return (up - down) / (2 * self.width)


def averages(terms: Terms, support: Support, jumps: Jumps | None = None) -> Field:
    """The field of `terms`, which are called within `support` only."""

    def field(place: Place, mean: Tensor, covariance: Tensor) -> Averages:
        around = Spread.of(partial(terms, place), support, mean, covariance)
        (states, width, _, (drift, noise)), variance = around, tf.maximum(diagonal(covariance), 0.0)
        average, along_axes = around.average, around.along_axes
        slope, drift = around.slope(drift), average(drift)
        centre, up, down = along_axes(_own(noise))
        bend = tf.where(variance > 0, diagonal((up + down) / 2 - centre) / width**2, np.float64(0))
        noise = average(noise) if noise.shape.rank == 4 else as_diagonal(average(noise))
        if jumps is not None:
            # A few points cannot place a jump. So what they make of a unit step is swapped for its exact averages.
            at, in_drift, in_noise = tf.unstack(tf.gather(tf.stack(jumps), place.rows, axis=2))
            unit, spread = tf.cast(states > tf.expand_dims(at, 1), tf.float64), tf.cast(variance > 0, tf.float64)
            scale = tf.sqrt(2 * variance + (1 - spread))
            _, up, down = along_axes(unit)
            missed = spread * (tf.math.erfc(z := (at - mean) / scale) / 2 - average(unit))
            steepness = spread * tf.exp(-tf.square(z)) / (np.sqrt(np.pi) * scale) - diagonal(up - down) / (2 * width)
            drift, noise = drift + in_drift * missed, noise + as_diagonal(in_noise * missed)
            slope += as_diagonal(in_drift * steepness)
        return Averages(drift, slope, noise, bend)

    return field


def find_jumps(terms: Terms, support: tuple[float, float], states: Tensor, duration: Tensor, copies: int = 1) -> Jumps:
    """The largest jump along each coordinate that a step from `states` may meet. Runs of `copies` share its place."""
    size, rows = states.shape[0], tf.range(tf.size(duration))
    axes, eighths = np.eye(size)[..., None, None], np.linspace(0, 1, 9)[:, None]

    def along(rows: Tensor, values: Tensor) -> Tensor:
        """Each coordinate's own drift and Q, as (2, d, k, rows), with it alone set to its `values` (d, k, rows)."""
        moved = axes * values + (1 - axes) * tf.gather(states, rows, axis=1)[:, None, None]
        drift, noise = terms(Place.across(rows), tf.reshape(moved, [size, size * values.shape[1], -1]))
        shape = [size, size, values.shape[1], -1]
        return tf.stack([diagonal(tf.reshape(part, shape)) for part in (drift, _own(noise))])

    def search(rows: Tensor, _: Tensor) -> Tensor:
        start, time = tf.gather(states, rows, axis=1), tf.gather(duration, rows)
        drift, noise = tf.unstack(tf.squeeze(along(rows, start[:, None]), 2))
        reach = _REACH * tf.sqrt(noise * time) + tf.abs(drift) * time
        units = tf.math.reciprocal_no_nan(tf.stack([tf.sqrt(noise / time), noise]))[:, :, None]

        def cut(low: Tensor, width: Tensor, _: Tensor) -> tuple[Tensor, ...]:
            values = along(rows, low[:, None] + eighths * width[:, None]) * units
            rises = values[:, :, 1:] - values[:, :, :-1]
            excess = tf.reduce_sum(tf.abs(rises - tf.reduce_mean(rises, 2, keepdims=True)), 0)
            excess = tf.where(tf.math.is_finite(excess), excess, np.float64(0))
            low += tf.cast(tf.argmax(excess, 1), tf.float64) * width / 8
            return low, width / 8, tf.ensure_shape(tf.reduce_max(excess, 1), low.shape)

        # What is left of a smooth curve's excess shrinks 64 times with each cut.
        below, above = (tf.minimum(reach, _TOWARDS_BOUND * room) for room in (start - support[0], support[1] - start))
        first = start - below, below + above, tf.ones_like(start)
        low, width, excess = tf.while_loop(
            lambda *state: tf.reduce_any(state[2] > _LEAST_JUMP), cut, first, maximum_iterations=_CUTS
        )
        return tf.concat([tf.where(excess > _LEAST_JUMP, end, start) for end in (low - width, low + 2 * width)], 0)

    wanted = (duration > 0) & (rows % copies == 0) | (rows == 0)
    ends = tf.stop_gradient(updated(tf.transpose(tf.concat([states, states], 0)), wanted, search))
    low, high = tf.split(tf.transpose(tf.gather(ends, rows - rows % copies)), 2)
    below, above = tf.unstack(along(rows, tf.stack([low, high], 1)), axis=2)
    return Jumps((low + high) / 2, *tf.unstack(above - below))


def _own(noise: Tensor) -> Tensor:
    return noise if noise.shape.rank == 3 else diagonal(noise)


@cache
def _stencil(size: int) -> tuple[Array, Array]:
    """Points (d, points, 1) around 0, and the weights (points, d²) that give half of each second derivative."""
    unit, pairs = np.eye(size), list(combinations(range(size), 2)) if size <= _MOST_PAIRED else []
    corners = np.reshape([unit[i] + unit[j] for i, j in pairs], (-1, size))
    points = np.concatenate([np.zeros((1, size)), unit, -unit, corners, -corners])
    weights = np.zeros((len(points), size, size))
    for i in range(size):
        weights[[1 + i, 1 + size + i], i, i] = 0.5
    for number, (i, j) in enumerate(pairs, 1 + 2 * size):
        weights[[number, number + len(pairs)], i, j] = 0.5
        weights[[1 + i, 1 + j, 1 + size + i, 1 + size + j], i, j] = -0.5
    return points.T[..., None], weights.reshape(len(points), -1)
