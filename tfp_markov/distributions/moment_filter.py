"""The filter for any SDE that is seen through any law with a mean and a variance.

`moments` carries the state's mean and covariance over a step, and `cubature` joins them with the observation's. A row
cannot be linearised until the one before it has been filtered, so the rows are taken in turn, by a compiled loop.

Each row is also taken from slightly moved states and parameters. That gives its derivatives, from which those of the
whole filter follow by a linear recursion. The moved copies lie on the last axis, as rows do in `moments`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..parameters import Array, Tensor
from . import cubature, moments
from .batched import total
from .filtering import update
from .moments import Moments, Place
from .predictive import Family

# A finite difference, as a share of the size of what is moved.
INCREMENT = 1e-6
# The most substeps for each usual step. It keeps trials of absurd rates from taking long.
USUAL_SUBSTEPS = 128
# XLA compiles for one shape, so it gets so many rows at a time.
_BLOCK = 256
# A substep's length times the quickest rate. A variance is then right to 0.04%. Full slack adds the second.
_ACCURATE, _ROUGH = 0.2, 0.8
# One update takes a mean at most this share of the way to a bound.
_TOWARDS_BOUND = 0.9


class Rows(NamedTuple):
    """One row for each observation: the stretch of time that leads up to it, and its values `y`, NaN where not seen.

    `step` is the step that a row comes from, and a row that `opens` a series starts from the initial law.
    The last row of a step `closes` it. Any before that are its `blanks`.
    `values` (rows, pieces + 1, k) are what the equations read: in each piece of the stretch, and last at its end.
    `restart` is that of `Steps`, and `most` limits the substeps.
    """

    step: Tensor
    opens: Tensor
    closes: Tensor
    t: Tensor
    span: Tensor
    dt: Tensor
    restart: Tensor
    most: Tensor
    values: Tensor
    y: Tensor


class Stretch(NamedTuple):
    """The times (n,) of some `Rows`, and the `values` (pieces, n, k) within them."""

    t: Tensor
    span: Tensor
    dt: Tensor
    restart: Tensor
    values: Tensor

    def time(self, place: Place) -> Tensor:
        return tf.gather(self.t, place.rows) + place.now * tf.gather(self.span, place.rows)


class Easing(NamedTuple):
    """Each step of the mean is taken to be off by the share `slack` of itself, and the observations to have the
    variances `noise` in place of their own, unless those are NaN. A state is lost if it moves so quickly that
    its rate times a usual step exceeds `quickest`. All that helps a fit to start.
    """

    slack: float = 0.0
    noise: Any = np.nan
    quickest: float = np.inf


class Parts(NamedTuple):
    """What a row gives, in this order. A state is a mean followed by the lower triangle of a covariance.

    The `state` is given the row's observation, and `predicted` is that from before it. `mean` and `covariance` are
    the observation's, and `each_mean` and `each_variance` those of each column given the columns before it.
    """

    state: Any
    predicted: Any
    mean: Any
    covariance: Any
    each_mean: Any
    each_variance: Any


@dataclass(frozen=True, eq=False)
class System:
    """A model's equations as functions of times (n,), states (n, h) and the k `values` (n, k) that they read.

    `terms` gives the drift (n, h), and the diffusion in that shape or as matrices (n, h, m). `observed` gives the
    mean (n, d) and the covariance of an observation, on the scale of its `family`. `initial` takes only the values.
    `support` (2, h) bounds the state, and `resets` (h,) marks what restarts from zero after an observation.
    `moves` (r, pieces + 1, k) are the directions in the values for which derivatives are wanted, and those that
    `sway` (r,) the state before it is observed are the ones that `terms` or `initial` read.
    A system that only predicts has no moves, and is not `sloped` in its state either.
    """

    terms: Any
    observed: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    initial: Callable[[Tensor], tuple[Tensor, Tensor]]
    family: Family
    width: int
    support: Array
    resets: Array
    sway: Array
    moves: Array
    sloped: bool = True

    @property
    def size(self) -> int:
        return len(self.resets)

    @property
    def entries(self) -> int:
        """The numbers in a state."""
        return self.size * (self.size + 3) // 2

    @cached_property
    def parts(self) -> Parts:
        """Where each part lies among a row's outputs."""
        ends = np.cumsum([0, self.entries, self.entries, self.width, self.width**2, self.width, self.width])
        return Parts(*map(slice, ends[:-1].tolist(), ends[1:].tolist()))

    @cached_property
    def _triangle(self) -> tuple[Array, Array]:
        """The flat places (h, h) of a covariance's lower triangle, and the place in that triangle of each entry."""
        rows, columns = np.tril_indices(self.size)
        places = np.zeros((self.size, self.size), np.int32)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        return rows * self.size + columns, places

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        """The copies of a row whose states may differ before the observation, and which of those each copy equals."""
        is_kept = np.append(~self.resets, np.outer(~self.resets, ~self.resets).flat[self._triangle[0]])
        differs = np.concatenate([[True], is_kept[: self.entries * self.sloped], self.sway])
        return np.flatnonzero(differs), (np.cumsum(differs) - 1) * differs

    def packed(self, mean: Tensor, covariance: Tensor) -> Tensor:
        """States (entries, ...) from means (h, ...) and covariances (h, h, ...)."""
        flat = tf.reshape(covariance, [self.size**2, *covariance.shape[2:]])
        return tf.concat([mean, tf.gather(flat, self._triangle[0])], 0)

    def unpacked(self, states: Array) -> tuple[Array, Array]:
        """The means (rows, h) and covariances (rows, h, h) of `states` (rows, entries)."""
        return states[:, : self.size], states[:, self.size + self._triangle[1]]

    def run(
        self, rows: Rows, increments: Tensor, easing: Easing | None = None, start: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs (rows, outputs), and their derivatives (rows, outputs, entries + r) in the state and the moves.

        `increments` (rows, r) are the finite differences of the moves. A first row that opens no series goes on from
        the state `start`.
        """
        start, (slack, noise, quickest) = np.zeros(self.entries) if start is None else start, easing or Easing()
        most = rows.most * min(quickest / (_ACCURATE + _ROUGH * slack) / USUAL_SUBSTEPS, 1.0)
        fields = rows.opens, rows.t, rows.span, rows.dt, rows.restart, most, rows.values, self.family.scaled(rows.y)
        length, widths = tf.size(rows.t), [1] * 6 + self._widths[1:3]
        table = [tf.reshape(tf.cast(field, tf.float64), [-1, width]) for field, width in zip(fields, widths)]
        table = tf.concat([*table, increments], 1)
        blocks = tf.reshape(tf.pad(table, [[0, -length % _BLOCK], [0, 0]]), [-1, _BLOCK, sum(self._widths)])
        settings = tf.constant(np.append(slack, np.broadcast_to(noise, self.width)))

        def advance(number: Tensor, state: Tensor, swayed: Tensor, results: Any) -> tuple[Any, ...]:
            size = tf.minimum(length - number * _BLOCK, _BLOCK)
            state, swayed, found = self._compiled(size, state, swayed, settings, tf.gather(blocks, number))
            return number + 1, state, swayed, results.write(number, found)

        # Outside a graph this loop is Python's, so a long pass can be interrupted.
        count = tf.shape(blocks)[0]
        first = tf.constant(0), tf.constant(start), tf.zeros(self.size, tf.float64), tf.TensorArray(tf.float64, count)
        results = tf.while_loop(lambda number, *_: number < count, advance, first)[-1].concat()[:length]
        return results[..., 0], results[..., 1:]

    def _carried(self, start: Moments, stretch: Stretch, most: Tensor, slack: Tensor) -> Moments:
        """The moments (h, ..., copies) after a stretch. The resets are made first, and again at any restart."""
        kept, support = (~self.resets).astype(float)[:, None], self.support[..., None]

        def between(early: Tensor, late: Tensor, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
            def terms(place: Place, states: Tensor) -> tuple[Tensor, Tensor]:
                place = Place(place.rows, *(early + (late - early) * share for share in place[1:]))
                drift, loading = self._at_points(self.terms, stretch.time(place), place.mean_of(stretch.values), states)
                return drift, loading**2 if loading.shape.rank == 3 else total(loading[:, None] * loading, 2)

            field, first = (
                cubature.averages(terms, (support[0], support[1])),
                (mean * kept, covariance * kept * kept[:, None]),
            )
            end = moments.carry(field, Moments(*first), stretch.dt * (late - early), _ACCURATE + _ROUGH * slack, most)
            return tf.reshape(end.mean, mean.shape), tf.reshape(end.covariance, covariance.shape)

        def part(early: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
            late = tf.where(early < stretch.restart[0], stretch.restart[0], np.float64(1))
            return late, *between(early, late, *state)

        if not self.resets.any():
            return Moments(*between(0.0, 1.0, *start[:2]))
        return Moments(*tf.while_loop(lambda early, *_: early < 1, part, (np.float64(0), *start[:2]))[1:])

    def inside(self, states: Tensor) -> Tensor:
        """`states` (n, h) within the support."""
        return tf.clip_by_value(states, *self.support) if np.isfinite(self.support).any() else states

    def _at_points(self, equations: Callable[..., Any], t: Tensor, values: Tensor, states: Tensor) -> list[Tensor]:
        """Results (..., points, n) of some of the equations at `states` (h, points, n)."""
        points = states.shape[1]
        x = self.inside(tf.transpose(tf.reshape(states, [self.size, -1])))
        found = equations(tf.tile(t, [points]), x, tf.tile(values, [points, 1]))
        return [
            tf.reshape(tf.transpose(part, [*range(1, part.shape.rank), 0]), [*part.shape[1:], points, -1])
            for part in found
        ]

    def _observation(self, t: Tensor, values: Tensor, state: Moments, given: Tensor) -> tuple[Tensor, Tensor]:
        """The joint mean (d + h, n) and covariance of an observation, whose variances may be `given`, and a state."""
        support = self.support[0][:, None], self.support[1][:, None]
        seen = cubature.Spread.of(partial(self._at_points, self.observed, t, values), support, *state[:2])
        values, noise = seen.values
        mean, slope = seen.average(values), seen.slope(values)
        cross = tf.reduce_sum(slope[:, :, None] * state.covariance, 1)
        # A quadratic in one Normal number adds twice the square of what it adds to the mean.
        curved = mean - values[:, 0]
        noise = tf.where(tf.reduce_all(given > 0), moments.as_diagonal(given[:, None]), seen.average(noise))
        among = tf.reduce_sum(cross[:, None] * slope, 2) + noise + 2 * curved[:, None] * curved
        mean, among = self.family.possible(mean, among)
        lower = tf.concat([tf.transpose(cross, [1, 0, 2]), state.covariance], 1)
        return tf.concat([mean, state.mean], 0), tf.concat([tf.concat([among, cross], 1), lower], 0)

    def _row(self, states: Tensor, clock: Tensor, values: Tensor, y: Tensor, easing: Tensor) -> Tensor:
        """One row's outputs (outputs, copies), from `states` (entries, copies) and `values` (places, copies, k)."""
        size, width, (distinct, equals) = self.size, self.width, self._distinct
        (opens, *times, most), states, read = (
            tf.unstack(clock),
            *(tf.gather(a, distinct, axis=1) for a in (states, values)),
        )
        stretch = Stretch._make([*(time * np.ones(len(distinct)) for time in times), read[:-1]])
        first_mean, first_covariance = map(tf.transpose, self.initial(read[-1]))
        mean = tf.where(opens > 0, first_mean, states[:size])
        covariance = tf.where(opens > 0, first_covariance, tf.gather(states, size + self._triangle[1]))
        end = self._carried(Moments(mean, covariance), stretch, tf.cast(most, tf.int32), easing[0])
        missed = easing[0] * (end.mean - mean * (~self.resets)[:, None])
        laws = end.mean, end.covariance + moments.as_diagonal(missed**2)
        end, time = (
            Moments(*(tf.gather(a, equals, axis=-1) for a in laws)),
            (times[0] + times[1]) * np.ones(len(equals)),
        )

        mean, covariance = self._observation(time, values[-1], end, easing[1:])
        law = mean[:width], tf.reshape(covariance[:width, :width], [width**2, -1])
        (mean, covariance, _), columns = update(Moments(mean, covariance), tf.unstack(y))
        mean, each = mean[width:], map(tf.stack, zip(*(column[:2] for column in columns)))
        for bound, limit in zip(self.support[..., None], (tf.maximum, tf.minimum)):
            if (is_finite := np.isfinite(bound)).any():
                bound = np.where(is_finite, bound, 0.0)
                nearest = bound + (1 - _TOWARDS_BOUND) * (limit(end.mean, bound) - bound)
                mean = tf.where(is_finite, limit(mean, nearest), mean)
        state, predicted = self.packed(mean, covariance[width:, width:]), self.packed(*end[:2])
        return tf.concat([state, predicted, *law, *each], 0)

    def _increments(self, state: Tensor, swayed: Tensor) -> Tensor:
        """The finite differences in a state, whose mean the parameters have `swayed` by so much in one row."""
        mean, sd = state[: self.size], tf.sqrt(tf.abs(tf.gather(state, self.size + np.diag(self._triangle[1]))))
        # Those of what is known exactly must be neither zero nor lost in rounding.
        spread = sd + 1e-8 * tf.abs(mean) + 1e-101
        sizes = self.packed(spread + 0.01 * (tf.abs(mean) + swayed), spread[:, None] * spread)
        return INCREMENT * tf.where(tf.math.is_finite(sizes), sizes, np.float64(1))

    def _block(self, count: Tensor, state: Tensor, swayed: Tensor, easing: Tensor, block: Tensor) -> Any:
        """The state after the first `count` rows of a block, and each row's outputs followed by their derivatives."""
        entries, moved = self.entries, self.entries * self.sloped
        copies = 1 + moved + len(self.moves)
        moves = np.pad(self.moves, [(1 + moved, 0), (0, 0), (0, 0)]).swapaxes(0, 1)

        def advance(row: Tensor, state: Tensor, swayed: Tensor, results: Tensor) -> tuple[Tensor, ...]:
            clock, values, y, increments = tf.split(tf.gather(block, row), self._widths)
            sizes = tf.concat([np.ones(1), self._increments(state, swayed)[:moved], increments], 0)
            states = state[:, None] + np.eye(entries, copies, 1) * sizes
            values = tf.reshape(values, [len(moves), 1, -1]) + moves * sizes[:, None]
            found = self._row(states, clock, values, y, easing)
            changes = found - found[:, :1] * np.sign(np.arange(copies))
            swayed = tf.reduce_sum(tf.abs(changes[: self.size, 1 + moved :]), 1) / INCREMENT
            results = tf.tensor_scatter_nd_update(results, [[row]], [changes / sizes])
            return row + 1, tf.ensure_shape(found[:entries, 0], state.shape), tf.reshape(swayed, [self.size]), results

        results = tf.zeros([_BLOCK, self.parts[-1].stop, copies], tf.float64)
        return tf.while_loop(lambda row, *_: row < count, advance, (0, state, swayed, results))[1:]

    @cached_property
    def _widths(self) -> list[int]:
        """Of the clock, the values, the observation and the increments in a block's row."""
        return [6, int(np.prod(self.moves.shape[1:])), self.width, len(self.moves)]

    @cached_property
    def _compiled(self) -> Callable[..., Any]:
        shapes = [self.entries], [self.size], [1 + self.width], [_BLOCK, sum(self._widths)]
        specs = tf.TensorSpec([], tf.int32), *(tf.TensorSpec(shape, tf.float64) for shape in shapes)
        with tf.init_scope():
            return tf.function(self._block, autograph=False, jit_compile=True).get_concrete_function(*specs)

    def differentiable(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Each row's mean (rows, d) and covariance of its observation, with gradients along the moves."""
        held = rows._replace(values=tf.stop_gradient(rows.values))
        entries, law = self.entries, slice(self.parts.mean.start, self.parts.covariance.stop)
        outputs, slopes = map(tf.stop_gradient, self.run(held, self.usual_increments(held.values)))

        @tf.custom_gradient
        def linked(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            def backward(upstream: Tensor) -> Tensor:
                def earlier(later: Tensor, row: tuple[Tensor, Tensor]) -> Tensor:
                    return row[0] + tf.reduce_sum(later[:entries, None] * row[1], 0)

                direct = tf.reduce_sum(tf.convert_to_tensor(upstream)[..., None] * slopes[:, law], 1)
                totals = tf.scan(earlier, (direct, slopes[:, :entries]), tf.zeros_like(direct[0]), reverse=True)
                return tf.tensordot(totals[:, entries:], self._shares, 1)

            return tf.identity(outputs[:, law]), backward

        mean, covariance = tf.split(linked(rows.values), [self.width, -1], 1)
        return mean, tf.reshape(covariance, [-1, self.width, self.width])

    @cached_property
    def _shares(self) -> Array:
        """Each move's share of the values that it moves."""
        return self.moves / self.moves.sum(axis=(1, 2), keepdims=True)

    def usual_increments(self, values: Tensor) -> Tensor:
        """Finite differences (rows, r) in proportion to the `values` that they move."""
        sizes = tf.abs(tf.tensordot(values, self._shares, [[1, 2], [1, 2]]))
        sizes += 0.01 * tf.reduce_mean(sizes, 0)
        return INCREMENT * tf.where(sizes > 0, sizes, np.float64(1))
