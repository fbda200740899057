"""Carries the mean m and covariance P of an SDE's state through time, in as many substeps as its equations need.

For the drift f, its slope A and the squared diffusion Q, with expectations under a Normal law,

    dm/dt = E f,    dP/dt = A P + P Aᵀ + E Q.

Time is stepped by the classical Runge-Kutta rule, and `cubature` gives the expectations. P may be singular. Both
moments are exact where f is linear and Q is quadratic.

Rows are independent, and lie on the last axis, where TensorFlow is quick: means are (d, rows), matrices (d, d, rows).
"""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..graphs import lightly_optimised
from ..parameters import Tensor
from .batched import is_compiled, product, transposed

# A substep's length times the quickest rate. At the first, a variance is right to 0.3%; from 1.39 on the rule diverges.
_ACCURATE, _STABLE = 1 / 3, 1.2
# Steps that would need more accurate substeps than this are stiff: their quick part has died out long before the end.
_STIFF = 64.0
MOST_SUBSTEPS = 2048
# Noise that multiplies a variance by more than e to this power leaves nothing that two moments could describe.
_MOST_GROWTH = 6.0
# A state is at rest if its present rates would move it by less than this share of its spread in the rest of the step.
_AT_REST = 1e-3
# A share of a step at which no cycle that fits into it is back at its start.
_GOLDEN = 0.382
# This keeps the gradients of roots and ratios finite.
_TINY = 1e-100
# So many eager calls of the equations take about as long as tracing them.
_EAGER_CALLS = 6
# The node and the weight of each stage.
_RUNGE_KUTTA = np.array([[0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1, 1 / 6]])


class Moments(NamedTuple):
    """`flow`, where it is asked for, is the derivative of the mean with respect to the one at the start."""

    mean: Tensor
    covariance: Tensor
    flow: Tensor = None


class Averages(NamedTuple):
    """E f, A and E Q, and the rate (d, rows) at which Q adds to each variance in proportion to it."""

    drift: Tensor
    slope: Tensor
    noise: Tensor
    spreading: Tensor


class Place(NamedTuple):
    """Some `rows`, and fractions of their steps: the time, and those between which parameters are averaged."""

    rows: Tensor
    now: Tensor
    early: Tensor
    late: Tensor

    @classmethod
    def across(cls, rows: Tensor, now: Tensor = 0.0) -> Place:
        zeros = tf.zeros_like(rows, tf.float64)
        return cls(rows, zeros + now, zeros, zeros + 1)

    def mean_of(self, pieces: Tensor) -> Tensor:
        """The mean (rows, components) over this stretch of a parameter's `pieces` (pieces, steps, components)."""
        count = pieces.shape[0]
        if count == 1:
            return tf.gather(tf.squeeze(pieces, 0), self.rows)
        edges = np.arange(count + 1)[:, None] / count
        shares = tf.maximum(tf.minimum(self.late, edges[1:]) - tf.maximum(self.early, edges[:-1]), 0.0)
        return tf.reduce_sum(tf.gather(pieces, self.rows, axis=1) * (shares / (self.late - self.early))[..., None], 0)


# The equations: from a place, means and covariances to the averages there.
Field = Callable[[Place, Tensor, Tensor], Averages]


def carry(
    field: Field, start: Moments, duration: Tensor, accurate: float = _ACCURATE, most: Tensor = MOST_SUBSTEPS
) -> Moments:
    """The moments after each row's `duration`. They are NaN where the `most` substeps are too few.

    Substeps are as long as the rates allow and the last takes what is left, so the result is continuous in all inputs.
    """
    size, count = start.mean.shape[0], tf.shape(duration)[0]
    shapes = [[size], [size, size], [size, size]][: 2 if start.flow is None else 3]
    widths = [int(np.prod(shape)) for shape in shapes]
    field = _traced_once(field, size)

    def packed(moments: Moments) -> Tensor:
        return tf.concat([tf.reshape(part, [width, -1]) for part, width in zip(moments, widths)], 0)

    def unpacked(state: Tensor) -> Moments:
        return Moments(*(tf.reshape(part, [*shape, -1]) for part, shape in zip(tf.split(state, widths), shapes)))

    def plan(rows: Tensor, row: Tensor) -> Tensor:
        (done, _, _), state = tf.unstack(row[:3], 3), row[3:]
        counts = _first_counts(field, rows, unpacked(state), tf.gather(duration, rows), accurate)
        return tf.concat([[done, *counts], state], 0)

    def substep(rows: Tensor, row: Tensor) -> Tensor:
        control, state = tf.split(row, [3, sum(widths)])
        (done, fewest, needed), length = tf.unstack(control), tf.gather(duration, rows)
        end = tf.where(done + 1 / needed < 1 - 1e-9, done + 1 / needed, np.float64(1))
        time = (end - done) * length

        def stage(number: Tensor, total: Tensor, rates: Tensor, _: Tensor) -> tuple[Tensor, ...]:
            node, weight = tf.unstack(tf.gather(_RUNGE_KUTTA, number))
            trial = unpacked(state + node * time * rates)
            averages = field(Place(rows, done + node * (end - done), done, end), trial.mean, trial.covariance)
            rates = packed(_rates(averages, trial))
            return number + 1, total + weight * time * rates, rates, _turns(averages, length)

        first = (0, state, tf.zeros_like(state), time)
        _, total, rates, turns = tf.while_loop(lambda number, *_: number < 4, stage, first, maximum_iterations=4)
        before, needed = needed, _count(turns, fewest, accurate)
        # A state that explodes would use up all substeps first.
        is_lost = (needed > MOST_SUBSTEPS) & (needed > 2 * before)
        end, total = tf.where(is_lost, np.float64(1), end), tf.where(is_lost, np.float64("nan"), total)
        # Only the end of a long step matters to a state that has come to rest.
        end = tf.where(_rests(unpacked(rates), unpacked(total), length), tf.maximum(end, 1 - _STIFF / 2 / needed), end)
        return tf.concat([[end, fewest, needed], total], 0)

    # A row holds the share of its step that is done, the least and the present number of substeps, and the moments.
    done = tf.cast(duration <= 0, tf.float64)
    rows = tf.transpose(tf.concat([[done, done + 1, done + 1], packed(start)], 0))
    (rows,) = tf.while_loop(
        lambda rows: tf.reduce_any(rows[:, 0] < 1),
        lambda rows: (updated(rows, rows[:, 0] < 1, substep),),
        (updated(rows, (done < 1) | (tf.range(count) == 0), plan),),
        maximum_iterations=most,
        parallel_iterations=1,
    )
    return unpacked(tf.transpose(tf.where(rows[:, :1] < 1, np.float64("nan"), rows[:, 3:])))


def euler_error(field: Field, mean: Tensor, duration: Tensor) -> Tensor:
    """How far Euler's law of each step is off, to leading order: about the relative error of its variance.

    It is twice the root of the Kullback-Leibler divergence, in the coordinate where that is largest.
    """
    rows = tf.range(tf.size(duration))
    first = field(Place.across(rows), mean, tf.zeros_like(mean[:, None] * mean))
    spread = first.noise * duration / 2
    middle = field(Place.across(rows, 0.5), mean + first.drift * duration / 2, spread)
    before, after = diagonal(first.noise), diagonal(middle.noise)
    noise = tf.maximum(tf.maximum(before, after), 1e-300)
    # Where a diffusion passes through zero its relative change has no bound, and a few such steps bias nothing.
    variance = tf.clip_by_value((after - before) / noise, -0.2, 0.2)
    variance += 2 * diagonal(product(middle.slope, spread)) / noise
    return tf.sqrt(tf.reduce_max(variance**2 + 2 * (middle.drift - first.drift) ** 2 * duration / noise, 0))


def as_diagonal(values: Tensor) -> Tensor:
    return values * np.eye(values.shape[0])[..., None]


def diagonal(matrices: Tensor) -> Tensor:
    """The diagonal (d, ...) of `matrices` (d, d, ...)."""
    return tf.stack([tf.unstack(row)[i] for i, row in enumerate(tf.unstack(matrices))])


def _rates(averages: Averages, moments: Moments) -> Moments:
    turned = product(averages.slope, moments.covariance)
    flow = None if moments.flow is None else product(averages.slope, moments.flow)
    return Moments(averages.drift, turned + transposed(turned) + averages.noise, flow)


def quickest_rate(slope: Tensor) -> Tensor:
    """About the largest eigenvalue in size of each `slope` (d, d, rows)."""
    squared = product(size := tf.abs(slope), size)
    return tf.sqrt(tf.sqrt(tf.reduce_sum(squared * transposed(squared), [0, 1]) + _TINY))


def _turns(averages: Averages, duration: Tensor) -> Tensor:
    """The `duration` times the quickest rate of the drift, plus that of the diffusion."""
    spreading = tf.reduce_max(tf.abs(tf.minimum(averages.spreading * duration, _MOST_GROWTH)), 0)
    return quickest_rate(averages.slope) * duration + spreading / 2


def _count(turns: Tensor, fewest: Tensor, accurate: float) -> Tensor:
    """The substeps for a step whose length times its rate is `turns`. One that is lost already takes just one more."""
    needed = tf.maximum(tf.maximum(tf.minimum(turns / accurate, _STIFF), turns / _STABLE), fewest)
    return tf.where(tf.math.is_finite(needed), needed, np.float64(1))


def _rests(rates: Moments, moments: Moments, time: Tensor) -> Tensor:
    variance = diagonal(moments.covariance)
    moves = tf.maximum(tf.abs(rates.mean) * tf.sqrt(tf.abs(variance)), tf.abs(diagonal(rates.covariance))) * time
    return tf.reduce_all(moves < _AT_REST * variance, 0)


def _first_counts(field: Field, rows: Tensor, start: Moments, duration: Tensor, accurate: float) -> tuple[Tensor, ...]:
    """The fewest substeps, which the region ahead and the equations' own times need, and those at the start."""
    times = Place.across(tf.tile(rows, [3]), tf.repeat(np.array([0, _GOLDEN, 1]), tf.size(rows)))
    found = field(times, tf.tile(start.mean, [1, 3]), tf.tile(start.covariance, [1, 1, 3]))
    first, middle, last = map(Averages._make, zip(*(tf.split(part, 3, -1) for part in found)))
    turns = _turns(first, duration)
    ahead = duration / (1 + turns)
    reach = start.covariance + first.noise * ahead + as_diagonal((first.drift * ahead) ** 2 / 3)
    for_states = _turns(field(Place.across(rows), start.mean, reach), duration) / accurate
    # What a straight line in time misses, against the step's noise. Runge-Kutta's error falls with the fourth power.
    noise = tf.maximum(diagonal(first.noise + middle.noise + last.noise), _TINY)
    drift = (middle.drift - first.drift - _GOLDEN * (last.drift - first.drift)) * tf.sqrt(duration / noise)
    variance = diagonal(middle.noise - first.noise - _GOLDEN * (last.noise - first.noise)) / noise
    for_times = 4 * tf.reduce_max(tf.abs(drift) + tf.abs(variance) + _TINY, 0) ** 0.25
    fewest = tf.clip_by_value(tf.maximum(for_states, for_times), 1.0, _STIFF / 2)
    return fewest, _count(turns, fewest, accurate)


def _traced_once(field: Field, size: int) -> Field:
    """`field` as one function of the graph, which is quick to trace. Eagerly, it is traced once that pays."""
    vector, matrix = (tf.TensorSpec([*shape, None], tf.float64) for shape in ([size], [size, size]))
    places = Place(tf.TensorSpec([None], tf.int32), *[tf.TensorSpec([None], tf.float64)] * 3)
    function = tf.function(field, autograph=False, experimental_attributes={"_noinline": True})
    concrete, calls = cache(lambda: function.get_concrete_function(places, vector, matrix)), itertools.count()
    if not tf.executing_eagerly():
        concrete()

    def call(place: Place, mean: Tensor, covariance: Tensor) -> Averages:
        is_early = tf.executing_eagerly() and next(calls) < _EAGER_CALLS
        with lightly_optimised():
            return (field if is_early else concrete())(place, mean, covariance)

    return call


def updated(state: Tensor, active: Tensor, function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """`state` (rows, k), with `function(rows, their columns)` in the `active` rows. The others cost next to nothing."""
    if is_compiled():  # which needs fixed shapes
        moved = tf.transpose(function(tf.range(tf.shape(state)[0]), tf.transpose(state)))
        return tf.ensure_shape(tf.where(active[:, None], moved, state), state.shape)
    rows = tf.cast(tf.where(active), tf.int32)
    moved = tf.transpose(function(rows[:, 0], tf.transpose(tf.gather_nd(state, rows))))
    return tf.tensor_scatter_nd_update(state, rows, moved)
