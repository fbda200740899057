"""The filter of linear steps, parallel in time.

The rows are cut into blocks that are filtered side by side, twice. The first time each block starts from an unknown
state, and ends in a law that is linear in it. An associative scan joins those, which gives each block its true start.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..parameters import Tensor
from .batched import Entries, stacked
from .filtering import Innovation, predict, update
from .moments import Moments

# A turn of the loops costs as much as joining so many blocks, in a graph and outside one. So there are that many blocks
# for each row of a block.
_BLOCKS_PER_TURN = 32, 2048
# Up to this size of the state, its algebra is done on `Entries`.
_BY_ENTRY = 2
# A trace costs about as much as so many rows do without one.
_EAGER_ROWS = 1 << 14

# What is kept of a row, each part as (..., blocks): from its law before and after the update, and its innovations.
Keep = Callable[[Moments, Moments, list[Innovation]], list[Tensor]]


class LinearRows(NamedTuple):
    """A state z moves to `change + matrix (z + shift)`, plus noise of this `covariance`. Then it is seen as `y`.

    The first three are (n, h) and (n, h, h). `shift`, `y` and the variances of its `noise` are (n, d), and concern the
    state's first entries. A row that opens a series has a matrix of zeros.
    """

    change: Tensor
    covariance: Tensor
    matrix: Tensor
    shift: Tensor
    y: Tensor
    noise: Tensor


def filtered(rows: LinearRows, order: Tensor, keep: Keep) -> list[Tensor]:
    """What is to `keep` of the `rows`, taken in this `order`. Each part has them on its first axis."""
    rows = LinearRows(*map(tf.convert_to_tensor, rows))
    if tf.executing_eagerly() and len(order) <= _EAGER_ROWS:
        return _in_blocks(rows, order, keep)
    with tf.init_scope():
        traced = _traced(keep, *(tuple(part.shape[1:]) for part in rows))
    return traced(rows, order)


def _in_blocks(rows: LinearRows, order: Tensor, keep: Keep) -> list[Tensor]:
    total, size = tf.size(order), rows.change.shape[1]
    length = tf.maximum(tf.cast(tf.sqrt(total / _BLOCKS_PER_TURN[tf.executing_eagerly()]), tf.int32), 1)
    count = (total - 1) // length + 1
    places = tf.transpose(tf.reshape(tf.pad(order, [[0, -total % length]]), [count, length]))

    def advance(turn: Tensor, state: Moments) -> tuple[Moments, Moments, list[Innovation]]:
        taken = tf.gather(places, turn)
        row = LinearRows(*(tf.gather(part, taken) for part in rows))
        shift = tf.pad(tf.transpose(row.shift), [[0, size - row.shift.shape[1]], [0, 0]])
        state = state._replace(mean=state.mean + shift)
        if size <= _BY_ENTRY:
            state = Moments(*(Entries.of(part) for part in state if part is not None))
            step = Moments(*(Entries.of(part, batch=0) for part in row[:3]))
        else:
            step = Moments(*(tf.transpose(part, [*range(1, part.shape.rank), 0]) for part in row[:3]))
        before = predict(state, step)
        return before, *update(before, tf.unstack(row.y, axis=1), tf.unstack(row.noise, axis=1))

    def summarise(turn: Tensor, state: Moments, precision: Tensor, pull: Tensor) -> tuple[Tensor, ...]:
        _, state, innovations = advance(turn, state)
        for one in innovations:
            weighted = one.flow / one.divisor
            precision, pull = precision + stacked(weighted[:, None] * one.flow), pull - stacked(weighted * one.error)
        return turn + 1, Moments(*map(stacked, state)), precision, pull

    vector, matrix = (tf.zeros([*shape, count], tf.float64) for shape in ([size], [size, size]))
    unknown = Moments(vector, matrix, matrix + np.eye(size)[..., None])
    _, ends, precision, pull = _repeat(summarise, length, unknown, matrix, vector)
    elements = tf.concat([ends.flow, ends.mean[:, None], ends.covariance, precision, pull[:, None]], 1)
    # The first row opens a series, so what stands before it does not matter.
    starts = _scan(tf.transpose(elements, [2, 0, 1]))[:-1, :, size : 2 * size + 1]
    starts = tf.transpose(tf.pad(starts, [[1, 0], [0, 0], [0, 0]]), [2, 1, 0])
    shapes: list[list[int]] = []

    def record(turn: Tensor, mean: Tensor, covariance: Tensor, results: tf.TensorArray) -> tuple[Tensor, ...]:
        before, after, innovations = advance(turn, Moments(mean, covariance))
        parts = [stacked(part) for part in keep(before, after, innovations)]
        shapes[:] = [part.shape[:-1].as_list() for part in parts]
        flat = tf.concat([tf.reshape(part, [-1, count]) for part in parts], 0)
        return turn + 1, stacked(after.mean), stacked(after.covariance), results.write(turn, flat)

    results = _repeat(record, length, starts[0], starts[1:], tf.TensorArray(tf.float64, length))[-1].stack()
    widths = [int(np.prod(shape)) for shape in shapes]
    results = tf.reshape(tf.transpose(tf.reshape(results, [-1, count])), [-1, sum(widths)])[:total]
    return [tf.reshape(part, [-1, *shape]) for part, shape in zip(tf.split(results, widths, 1), shapes)]


def _repeat(body: Callable[..., tuple[Tensor, ...]], times: Tensor, *first: Tensor) -> tuple[Tensor, ...]:
    return tf.while_loop(lambda turn, *_: turn < times, body, (0, *first), parallel_iterations=1)


@cache
def _traced(keep: Keep, *shapes: tuple[int, ...]) -> Callable[[LinearRows, Tensor], list[Tensor]]:
    specs = (
        LinearRows(*(tf.TensorSpec([None, *shape], tf.float64) for shape in shapes)),
        tf.TensorSpec([None], tf.int32),
    )
    return tf.function(lambda rows, order: _in_blocks(rows, order, keep), autograph=False).get_concrete_function(*specs)


def _scan(elements: Tensor) -> Tensor:
    """Each element combined with all before it, in 2 n combinations and 2 log n rounds (Brent and Kung, 1982)."""
    count = tf.shape(elements)[0]
    strides = tf.constant([2**power for power in range(30)])
    strides = tf.boolean_mask(strides, 2 * strides <= count)
    starts = tf.concat([2 * strides, 3 * strides[::-1]], 0) - 1
    strides = tf.concat([strides, strides[::-1]], 0)

    def sweep(turn: Tensor, elements: Tensor) -> tuple[Tensor, Tensor]:
        stride = tf.gather(strides, turn)
        rows = tf.range(tf.minimum(tf.gather(starts, turn), count), count, 2 * stride)
        combined = _combine(tf.gather(elements, rows - stride), tf.gather(elements, rows))
        return turn + 1, tf.tensor_scatter_nd_update(elements, rows[:, None], combined)

    return tf.while_loop(lambda turn, _: turn < tf.size(strides), sweep, (0, elements))[1]


def _combine(earlier: Tensor, later: Tensor) -> Tensor:
    """Särkkä and García-Fernández (2021), lemma 8. An element is their A, b, C, J and -η side by side."""
    size = earlier.shape[-2]
    widths = [size + 1, size, size + 1]
    (step, covariance, evidence), (later_step, later_covariance, later_evidence) = (
        tf.split(elements, widths, -1) for elements in (earlier, later)
    )
    matrix, later_change = tf.split(later_step, [size, 1], -1)
    precision, pull = tf.split(later_evidence, [size, 1], -1)
    last = np.eye(size + 1)[-1]
    system = np.eye(size) + _product(covariance, precision)
    solved = _solve(system, tf.concat([step - _product(covariance, pull) * last, covariance], -1))
    moved_step, moved_covariance = tf.split(_product(matrix, solved), widths[:2], -1)
    parts = [
        moved_step + later_change * last,
        _product(moved_covariance, _transposed(matrix)) + later_covariance,
        _product(_transposed(solved[..., :size]), _product(precision, step) + pull * last) + evidence,
    ]
    return tf.concat(parts, -1)


def _solve(system: Tensor, right: Tensor) -> Tensor:
    if system.shape[-1] == 1:
        return right / system
    if system.shape[-1] == 2:
        a, b, c, d = tf.unstack(tf.reshape(system, [-1, 4]), axis=1)
        inverse = tf.stack([d, -b, -c, a], 1) / (a * d - b * c)[:, None]
        return tf.matmul(tf.reshape(inverse, [-1, 2, 2]), right)
    # Wild trial parameters must give NaN, where the solver would raise.
    sane = tf.math.is_finite(tf.reduce_sum(system, [-2, -1])) & (tf.abs(tf.linalg.trace(system)) < 1e15)
    sane = sane[:, None, None]
    return tf.where(sane, tf.linalg.solve(tf.where(sane, system, np.eye(system.shape[-1])), right), np.float64("nan"))


def _product(left: Tensor, right: Tensor) -> Tensor:
    return left * right if left.shape[-1] == 1 else tf.matmul(left, right)


def _transposed(matrix: Tensor) -> Tensor:
    return matrix if matrix.shape[-2] == matrix.shape[-1] == 1 else tf.linalg.matrix_transpose(matrix)
