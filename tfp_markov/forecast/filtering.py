"""A filter for one drifting number, seen through a table of each step's log-likelihood.

The number is the sum of a rough part (Matérn-1/2) and a smooth one (Matérn-3/2). The state holds the rough part,
the smooth part and its slope. A prior is four numbers: the standard deviation and the length of each part.
"""

import threading
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.optimize import differential_evolution

from ..parameters import Array, Tensor

# The values at which a table holds the log-likelihood, in units that the caller chooses.
GRID = 0.3 * np.arange(-15, 16)
# XLA compiles once per shape, so the filter always runs this many steps for this many priors.
_BLOCK, _PRIORS = 512, 32
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


class Belief(NamedTuple):
    """Normal distributions of the state: `mean` (3, n) and `covariance` (3, 3, n)."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def stationary(cls, prior: Array) -> Belief:
        """What is known before any data, for priors (4, n)."""
        variances = prior[[0, 2, 2]] ** 2
        return cls(np.zeros(variances.shape), np.eye(3)[..., None] * variances)

    def take(self, rows: Array) -> Belief:
        return Belief(self.mean[..., rows], self.covariance[..., rows])

    @property
    def value(self) -> Tensor:
        return self.mean[0] + self.mean[1]

    @property
    def variance(self) -> Tensor:
        return self.covariance[0, 0] + 2 * self.covariance[0, 1] + self.covariance[1, 1]

    def after(self, gap: Tensor, prior: Tensor) -> Belief:
        """The belief once a time `gap` has passed without data."""
        limit = np.eye(3)[..., None] * tf.reshape(tf.gather(prior, [0, 2, 2]), [3, -1]) ** 2
        half = tf.transpose(_carry(self.covariance - limit, gap, prior), [1, 0, 2])
        return Belief(_carry(self.mean, gap, prior), _carry(half, gap, prior) + limit)


def _carry(state: Tensor, gap: Tensor, prior: Tensor) -> Tensor:
    """The expected state (3, ...) after `gap`; see Särkkä and Solin (2019), section 12.3."""
    rough, smooth, slope = tf.unstack(state, 3)
    elapsed = gap / prior[3]
    decay, moved = tf.exp(-elapsed), elapsed * (smooth + slope)
    return tf.stack([tf.exp(-gap / prior[1]) * rough, decay * (smooth + moved), decay * (slope - moved)])


def prepare() -> None:
    """Starts to compile the filter, which takes most of a second, on another core."""
    priors = np.ones((4, _PRIORS))
    arguments = np.zeros((_BLOCK, len(GRID))), np.ones(_BLOCK), priors
    # Tracing stays in this thread, since it touches Python's global state.
    with tf.device("CPU"):
        _run_block.get_concrete_function(*arguments, Belief.stationary(priors))
    threading.Thread(target=_run, args=arguments).start()


def run(table: Array, gaps: Array, prior: Array, start: Belief | None = None) -> Belief:
    """The belief before the first step and after each. `table` is (steps, grid); `gaps` lead up to each step."""
    start = start or Belief.stationary(prior[:, None])
    blocks = _run(table, gaps, np.tile(prior[:, None], _PRIORS), start.take(np.zeros(_PRIORS, int)))[1]
    parts = ([first, *(np.moveaxis(block, 0, -1) for block in rest)] for first, rest in zip(start, zip(*blocks)))
    return Belief(*(np.concatenate(part, axis=-1)[..., : len(table) + 1] for part in parts))


def tune(table: Array, gaps: Array, size: float, rough: bool = False) -> Array:
    """The prior with the best one-step predictive likelihood, for a number that varies by about `size`.

    A `rough` search will do for a first round that only serves to tune the noise.
    """
    usual, span = np.median(gaps[gaps > 0]), gaps.sum()
    sizes, lengths = (size / 30, 4 * size), (usual, 3 * span)
    bounds = np.log([sizes, lengths, (size / 30, 20 * size), (min(10 * usual, span), 3 * span)])

    def loss(log_priors: Array) -> Array:
        # A slight pull to the middle settles what the data leave open.
        pull = ((log_priors - bounds.mean(axis=1)[:, None]) ** 2).sum(axis=0) / 50
        return np.nan_to_num(pull - _run(table, gaps, np.exp(log_priors))[0], nan=np.inf)

    options = {
        "popsize": _PRIORS // 4,
        "maxiter": 1 if rough else 10,
        "tol": 0,
        "init": "sobol",
        "polish": False,
        "rng": 0,
    }
    return np.exp(differential_evolution(loss, bounds, vectorized=True, updating="deferred", **options).x)


def draw(start: Belief, gaps: Array, prior: Array, count: int, random: np.random.Generator) -> Array:
    """Paths (count, steps) of the number, from one belief onward."""
    state = start.mean + _root(start.covariance)[0] @ random.standard_normal((3, count))
    shocks = _root(Belief(np.zeros((3, 1)), np.zeros((3, 3, 1))).after(gaps, prior).covariance)
    moves = np.moveaxis(_carry(np.eye(3)[..., None], gaps, prior).numpy(), -1, 0)
    paths = np.empty((len(gaps), count))
    for step, (move, shock) in enumerate(zip(moves, shocks)):
        state = move @ state + shock @ random.standard_normal((3, count))
        paths[step] = state[0] + state[1]
    return paths.T


def _root(covariance: Tensor) -> Array:
    variances, directions = np.linalg.eigh(np.moveaxis(np.asarray(covariance), -1, 0))
    return directions * np.sqrt(np.maximum(variances, 0.0))[:, None, :]


def _run(table: Array, gaps: Array, priors: Array, first: Belief | None = None) -> tuple[Array, list[Belief]]:
    """The predictive log-likelihood under each prior, and the beliefs under the first, by block."""
    belief, total, blocks = first or Belief.stationary(priors), np.zeros(_PRIORS), []
    # One step follows from another, which a GPU does slowly.
    with tf.device("CPU"):
        for start in range(0, len(table), _BLOCK):
            rows, padding = slice(start, start + _BLOCK), (0, max(start + _BLOCK - len(table), 0))
            block = np.pad(table[rows], (padding, (0, 0))), np.pad(gaps[rows], padding)
            belief, score, beliefs = _run_block(*block, priors, belief)
            total += score.numpy()
            blocks.append(beliefs)
    return total, blocks


@tf.function(jit_compile=True, autograph=False)
def _run_block(table: Tensor, gaps: Tensor, priors: Tensor, belief: Belief) -> tuple[Belief, Tensor, Belief]:
    def advance(state: tuple[Belief, Tensor], step: tuple[Tensor, Tensor]) -> tuple[Belief, Tensor]:
        return _update(state[0].after(step[1], priors), step[0])

    beliefs, scores = tf.scan(advance, (table, gaps), (belief, tf.zeros(_PRIORS, tf.float64)))
    return Belief(*(part[-1] for part in beliefs)), tf.reduce_sum(scores, 0), Belief(*(b[..., 0] for b in beliefs))


def _update(belief: Belief, row: Tensor) -> tuple[Belief, Tensor]:
    """The Normal belief with the moments of the posterior, and the log of the step's predictive likelihood."""
    value, variance = belief.value, belief.variance
    # A Newton step finds the posterior roughly. Quadrature around that gives its moments.
    _, slope, bend = _look_up(row, value)
    rough_variance = variance / (1 + variance * tf.nn.relu(-bend))
    moves = rough_variance * slope + tf.sqrt(rough_variance) * _NODES[:, None]
    logs = _look_up(row, value + moves)[0] - moves**2 / (2 * variance)
    logs += (_NODES**2 / 2 + np.log(_WEIGHTS / _WEIGHTS.sum()))[:, None]
    largest = tf.reduce_max(logs, 0)
    weights = tf.exp(logs - largest)
    total = tf.reduce_sum(weights, 0)
    move = tf.reduce_sum(weights * moves, 0) / total
    # After an extreme step one node takes all the weight, which says little about the variance.
    left = tf.maximum(tf.reduce_sum(weights * (moves - move) ** 2, 0) / total, rough_variance / 2)
    gain = (belief.covariance[0] + belief.covariance[1]) / variance
    posterior = Belief(belief.mean + gain * move, belief.covariance + gain[:, None] * gain * (left - variance))
    return posterior, largest + tf.math.log(total * tf.sqrt(rough_variance / variance))


def _look_up(row: Tensor, at: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The value and two derivatives of the cubic through the four nearest entries. It is flat beyond the grid."""
    spacing = GRID[1] - GRID[0]
    position = tf.clip_by_value((at - GRID[0]) / spacing, 0.0, len(GRID) - 1.0)
    cell = tf.clip_by_value(tf.floor(position), 1.0, len(GRID) - 3.0)
    before, here, after, last = (tf.gather(row, tf.cast(cell, tf.int32) + offset) for offset in (-1, 0, 1, 2))
    second, third, u = before - 2 * here + after, last - 3 * (after - here) - before, position - cell
    first = (after - before) / 2 - third / 6
    value = here + u * (first + u * (second / 2 + u * third / 6))
    return value, (first + u * (second + u * third / 2)) / spacing, (second + u * third) / spacing**2
