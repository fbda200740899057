"""Linear Gaussian steps of a hidden state, and a Kalman filter that is vectorised over all of them.

The state's first d entries are the observed coordinates; others, such as velocities, may follow. Every state is
measured from the observation at its time, so that values far from zero lose no precision.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..parameters import Tensor
from .multivariate import restrict, solve_lower

# The variance of a coordinate that has not been seen yet, relative to that of its first step.
_VAGUE = 1e6
_BLOCK = 1 << 13
# A trace costs about as much as so many blocks do without one.
_EAGER_BLOCKS = 2
Combine = Callable[[Tensor, Tensor], Tensor]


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

    def then(self, later: LinearStep) -> LinearStep:
        return LinearStep(*later.apply(self.change, self.covariance), _product(later.matrix, self.matrix))

    def apply(self, mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and covariance after the step, of a state that has these before it."""
        carried = _product(_product(self.matrix, covariance), _transposed(self.matrix))
        return self.change + _product(self.matrix, mean[..., None])[..., 0], carried + self.covariance


def chain(pieces: LinearStep) -> LinearStep:
    """One step from its pieces, which lie on the first axis and whose number is a power of two."""
    while pieces.change.shape[0] > 1:
        pieces = LinearStep(*(part[::2] for part in pieces)).then(LinearStep(*(part[1::2] for part in pieces)))
    return LinearStep(*(part[0] for part in pieces))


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
        total = covariance + (moved + _transposed(moved)) / order

    def double(count: Tensor, growth: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        matrix = growth + np.eye(growth.shape[-1])
        carried = tf.matmul(tf.matmul(matrix, total), matrix, transpose_b=True)
        return count + 1, growth + tf.matmul(matrix, growth), total + carried

    return tf.while_loop(lambda count, *_: count < halvings, double, (0 * halvings, growth, total))[1:]


def filtered(step: Steps, linear: LinearStep, noise: Tensor = None, rest: LinearStep | None = None) -> LinearStep:
    """The state at each step's start given its series up to there: the mean as `change`, and the `covariance`.

    `noise` is the variance of each coordinate of `step.x`. Nothing is assumed about these before a series' first
    value; `rest` is the distribution of the other entries of the state then, with zeros for the coordinates.
    """
    linear = linear.full()
    x = step.x if step.x.shape.rank > 1 else step.x[:, None]
    width, size = x.shape[-1], linear.change.shape[-1]
    noise = tf.zeros_like(x) if noise is None else tf.reshape(noise, [-1, width])
    known = tf.ones_like(x, tf.bool) if step.known is None else step.known
    first = step.first[:, None]

    def lifted(coordinates: Tensor) -> Tensor:
        return tf.pad(coordinates, [[0, 0], [0, size - width]])

    # Row k takes the step that leads up to x[k], or a series' start, and then observes x[k].
    vague = _VAGUE * (tf.linalg.diag_part(linear.covariance)[:, :width] + noise)
    start_mean, start_covariance = (np.float64(0), 0.0) if rest is None else rest[:2]
    start_covariance += tf.linalg.diag(lifted(tf.where(known, noise, vague)))
    change, covariance, matrix = (tf.roll(part, 1, 0) for part in linear)
    change = tf.where(first, start_mean, change + lifted(tf.roll(x, 1, 0) - x))
    covariance = tf.where(first[..., None], start_covariance, covariance)
    matrix = tf.where(first[..., None], np.float64(0), matrix)

    seen = known & ~first
    prior = tf.concat([matrix, change[..., None], covariance], -1)
    surprise = restrict(covariance[:, :width, :width] + tf.linalg.diag(noise), seen)
    rows = tf.where(seen[..., None], prior[:, :width], np.float64(0))
    rows = rows / tf.sqrt(surprise) if width == 1 else solve_lower(tf.linalg.cholesky(surprise), rows)
    posterior = prior - _product(_transposed(rows[..., size + 1 :]), rows)
    evidence = _product(_transposed(rows[..., :size]), rows[..., : size + 1])
    elements = scan(tf.concat([posterior, evidence], -1), _combine)
    return LinearStep(elements[..., size], elements[..., size + 1 : 2 * size + 1])


def predicted(
    step: Steps, linear: LinearStep, noise: Tensor = None, rest: LinearStep | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and covariance of the observation at each step's end, given its series up to the step's start."""
    mean, covariance = linear.full().apply(*filtered(step, linear, noise, rest)[:2])
    flat = step.x.shape.rank == 1
    if flat:
        mean, covariance = mean[:, 0], covariance[:, 0, 0]
    else:
        mean, covariance = mean[:, : step.x.shape[-1]], covariance[:, : step.x.shape[-1], : step.x.shape[-1]]
    if noise is not None:
        # A step's end is the start of the next. A series' last value is as noisy as the one before it.
        last = tf.concat([step.first[1:], step.first[:1]], 0)
        noise = tf.where(last if flat else last[:, None], noise, tf.roll(noise, -1, 0))
        covariance += noise if flat else tf.linalg.diag(noise)
    return step.x + mean, covariance


def scan(elements: Tensor, combine: Combine) -> Tensor:
    """Each element combined with all before it. Every round copies its whole block, so long series are cut up."""
    if tf.executing_eagerly() and len(elements) > _EAGER_BLOCKS * _BLOCK:
        return _traced_scan(combine, *elements.shape[1:])(elements)
    total, shape = tf.shape(elements)[0], elements.shape[1:]
    count = (total - 1) // _BLOCK + 1
    blocks = tf.reshape(tf.pad(elements, [[0, -total % count], [0, 0], [0, 0]]), [count, -1, *shape])

    def advance(before: Tensor, block: Tensor) -> Tensor:
        return tf.ensure_shape(_scan_block(tf.concat([before[-1:], block], 0), combine)[1:], before.shape)

    # The first element starts a series, so what stands before it does not matter.
    scanned = tf.scan(advance, blocks, tf.zeros_like(blocks[0]), parallel_iterations=1)
    return tf.ensure_shape(tf.reshape(scanned, [-1, *shape])[:total], elements.shape)


@cache
def _traced_scan(combine: Combine, *shape: int) -> Callable[[Tensor], Tensor]:
    spec = tf.TensorSpec([None, *shape], tf.float64)
    return tf.function(lambda elements: scan(elements, combine), input_signature=[spec], autograph=False)


def _scan_block(elements: Tensor, combine: Combine) -> Tensor:
    """The same in 2 n combinations and 2 log n rounds (Brent and Kung, 1982)."""
    count = tf.shape(elements)[0]
    strides = tf.constant([2**power for power in range(30)])
    strides = tf.boolean_mask(strides, 2 * strides <= count)
    starts = tf.concat([2 * strides, 3 * strides[::-1]], 0) - 1
    strides = tf.concat([strides, strides[::-1]], 0)

    def sweep(turn: Tensor, elements: Tensor) -> tuple[Tensor, Tensor]:
        stride = tf.gather(strides, turn)
        rows = tf.range(tf.minimum(tf.gather(starts, turn), count), count, 2 * stride)
        combined = combine(tf.gather(elements, rows - stride), tf.gather(elements, rows))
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
