"""A Markov chain on a few states, with a transition matrix that may vary in time."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import expit, logit

from .. import tables
from ..curves import Learned
from ..data import Trajectory
from ..data.steps import Steps
from ..distributions import tfd
from ..distributions.information import Coordinate, coordinates
from ..errors import InputError
from ..limits import MOST_STATES
from ..parameters import Array, Constraint, Tensor, Values
from .discrete_time import DiscreteTime


class Moves(Constraint):
    """The probability of each move from one state to another, row by row. Staying takes what is left.

    What is learned is the logit of each move given that none before it in its row was made. These have separate
    likelihoods, so their errors are independent.
    """

    description = "probabilities whose rows add up to 1"
    elementwise = False
    # A move that was never seen has no maximum of the likelihood.
    prior = (0.0, 10.0)

    def __init__(self, states: Sequence[float]) -> None:
        super().__init__()
        self.states = np.array(states)
        self.start, self.end = np.nonzero(~np.eye(len(states), dtype=bool))
        self.same_row = (self.start[:, None] == self.start).astype(float)
        self.earlier = np.triu(self.same_row, 1)

    def labels(self, columns: list[str]) -> list[str]:
        return [f"[{self.states[i]:g},{self.states[j]:g}]" for i, j in zip(self.start, self.end)]

    def forward(self, unconstrained: Tensor) -> Tensor:
        passed = tf.linalg.matvec(self.earlier.T, tf.nn.softplus(unconstrained))
        return tf.sigmoid(unconstrained) * tf.exp(-passed)

    def is_separable(self, count: int) -> bool:
        return len(self.states) == 2

    def each(self, unconstrained: Tensor) -> Tensor:
        return tf.sigmoid(unconstrained)

    def inverse(self, value: Array) -> Array:
        return logit(value / (1 - value @ self.earlier))

    def allows(self, value: Array) -> Array:
        return (value >= 0) & (value @ self.same_row <= 1 + 1e-9)

    def components(self, given: Array, dimension: int, name: str, t: Array | None = None) -> Array:
        if given.shape[1:] == (len(self.states),) * 2:
            if not np.allclose(given.sum(axis=2), 1.0):
                raise InputError(f"Each row of {name} must add up to 1: it holds the moves from one state.")
            given = given[:, self.start, self.end]
        return super().components(given, dimension, name, t)

    def matrix(self, moves: Tensor) -> Tensor:
        """The transition matrices (steps, from, to) of `moves` (steps, components)."""
        count = len(self.states)
        placing = np.zeros((len(self.start), count, count))
        placing[range(len(placing)), self.start, self.end] = 1
        placing[range(len(placing)), self.start, self.start] = -1
        flat = tf.matmul(moves, placing.reshape(len(placing), -1))
        return tf.maximum(tf.reshape(flat, [-1, count, count]) + np.eye(count), 0.0)


class Choice(tfd.FiniteDiscrete):
    """TFP's own `log_prob` uses an op that a GPU cannot run in float64."""

    def _log_prob(self, x: Tensor) -> Tensor:
        chosen = tf.cast(tf.cast(x, tf.float64)[..., None] == self.outcomes, tf.float64)
        return tf.math.log(tf.reduce_sum(chosen * self.probs_parameter(), -1))


class MarkovChain(DiscreteTime, built_in=True):
    """A chain on `states`, which are numbers, or a count k for 0 to k - 1. `probability[a,b]` is that of a -> b."""

    def __init__(self, *curves: Any, states: int | Sequence[float] = 2, **named: Any) -> None:
        values = np.arange(min(int(states), MOST_STATES + 1)) if isinstance(states, Integral) else np.asarray(states)
        numeric = values.ndim == 1 and values.dtype.kind in "iuf" and np.isfinite(values).all()
        if not (numeric and 2 <= len(values) <= MOST_STATES and (values[1:] > values[:-1]).all()):
            raise InputError(f"states must be 2 to {MOST_STATES} increasing numbers, or their count, not {states!r}.")
        self.states = tuple(values.astype(float).tolist())
        super().__init__(*curves, **named)

    def declare(self) -> dict[str, Constraint]:
        return {"probability": Moves(self.states)}

    @property
    def options(self) -> dict[str, Any]:
        return {"states": self.states}

    @property
    def _moves(self) -> Any:
        return self.parameters["probability"]

    def transition(self, step: Steps, p: Values) -> Any:
        states = np.array(self.states)
        now = tf.cast(step.x[:, None] == states, tf.float64)
        row = tf.reduce_sum(now[:, :, None] * self._moves.matrix(p.probability), 1)
        return Choice(tf.constant(states), probs=row + 1e-300)

    def matrix(self, t: Any = None) -> Array:
        """The transition matrix at each of the times, by default the fitted ones, as (times, from, to)."""
        times = tf.constant(tables.times(self, t)[1])
        return self._moves.matrix(self.parameter_curves["probability"].value(times)).numpy()

    def check(self, data: Trajectory) -> None:
        need = f"one of the states {', '.join(f'{state:g}' for state in self.states)}"
        remedy = "List all the values in states=[...], or use PoissonProcess or Autoregression."
        self.require(data, np.isin(data.x, self.states), need, remedy)

    def guess(self, steps: Steps) -> dict[str, Any]:
        counts = np.full((len(self.states),) * 2, 0.5)
        np.add.at(counts, (np.searchsorted(self.states, steps.x), np.searchsorted(self.states, steps.y)), 1)
        return {"probability": (counts / counts.sum(axis=1, keepdims=True))[self._moves.start, self._moves.end]}

    def _band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        curve = self.parameter_curves[name]
        if not isinstance(curve, Learned) or curve.level_prior:
            return super()._band(name, t, level, simultaneous)
        # The delta method, on the logit of each probability.
        value, chance = curve.value(tf.constant(t)).numpy(), expit(curve.unconstrained(tf.constant(t)).numpy())
        reach = np.stack([estimate.reach(t, level, simultaneous) for estimate in curve.estimates], axis=-1)
        spread = np.sqrt(((1 - chance) * reach) ** 2 + (chance * reach[::-1]) ** 2 @ self._moves.earlier)
        # Wilson's limits for the count of trials that has this error. The logit's own reach 1 for a move never seen.
        pull = spread**2 * value / np.maximum(1 - value, 1e-15)
        reach = np.sqrt(pull * value * (1 - value) + pull**2 / 4) * np.array([-1, 1])[:, None, None]
        lower, upper = ((value + pull / 2 + reach) / (1 + pull)).clip(0, 1)
        return value, lower, upper


@coordinates.register
def _(distribution: tfd.FiniteDiscrete) -> list[Coordinate]:
    probabilities = tf.unstack(distribution.probs_parameter(), axis=-1)
    return [Coordinate(probability, 1 / tf.maximum(probability, 1e-100)) for probability in probabilities]
