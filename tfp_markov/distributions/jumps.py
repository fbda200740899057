"""Normal noise with a Poisson number of Normal jumps."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from ..parameters import Tensor
from . import tfd
from .base import Mapped, Scalar, broadcast

_MOST_TERMS = 64
# A term this far below the largest, in log probability, ends the sum. Its end moves out by half at most so often.
_NEGLIGIBLE, _MOST_WIDENINGS = 20.0, 20


class NormalWithJumps(Scalar):
    """Normal(`centre`, `noise`) plus the sum of Poisson(`count`) jumps, each Normal(`size`, `spread`).

    `noise` and `spread` are variances.
    """

    centre: Tensor
    noise: Tensor
    count: Tensor
    size: Tensor
    spread: Tensor

    def _given(self, jumps: Tensor, expand: bool = False) -> tfd.Normal:
        parts = (self.centre, self.noise, self.size, self.spread)
        centre, noise, size, spread = (part[..., None] for part in parts) if expand else parts
        return tfd.Normal(centre + jumps * size, tf.sqrt(noise + jumps * spread))

    def _mixture(self, x: Tensor) -> tuple[Tensor, tfd.Normal]:
        """Log weights and components, on a last axis, for all likely numbers of jumps; of very many, every few."""
        count = self.count[..., None] + 1e-300
        first, last = (end[..., None] for end in self._likely(x))
        stride = tf.math.ceil((last - first) / _MOST_TERMS)
        needed = tf.where(tf.math.is_finite(last), (last - first) / stride, tf.ones_like(last))
        jumps = first + stride * tf.range(tf.maximum(tf.reduce_max(needed), 1.0), dtype=tf.float64)
        weights = jumps * tf.math.log(count) - tf.math.lgamma(jumps + 1)
        # For very many jumps, rounding would spoil the exact total.
        total = tf.where(count < 1e3, count - tf.math.log(stride), tf.reduce_logsumexp(weights, -1, keepdims=True))
        return weights - total, self._given(jumps, expand=True)

    def _likely(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The range of the number of jumps: those that are likely beforehand, and those that it takes to reach `x`."""
        parts = x - self.centre, self.noise, self.count + 1e-300, self.size, self.spread
        gap, noise, count, size, spread = broadcast(*map(tf.stop_gradient, parts))
        log_count, reach = tf.math.log(count), 7 * tf.sqrt(count)

        def term(jumps: Tensor) -> Tensor:
            variance = noise + jumps * spread
            misfit = tf.math.log(variance) + tf.square(gap - jumps * size) / variance
            return jumps * log_count - tf.math.lgamma(jumps + 1) - misfit / 2

        def widen(first: Tensor, last: Tensor, best: Tensor, _: Tensor) -> tuple[Tensor, ...]:
            low, high = term(first), term(last)
            best = tf.maximum(best, tf.maximum(low, high))
            down, up = (low > best - _NEGLIGIBLE) & (first > 0), high > best - _NEGLIGIBLE
            ends = tf.where(down, tf.floor(first / 1.5), first), tf.where(up, 1.5 * last, last)
            return *ends, best, tf.reduce_any(down | up)

        # Where jumps are rare, a few terms leave out less than 1e-12 of the probability.
        few = tf.clip_by_value(-28 / tf.minimum(log_count, -0.7), 2.0, 7.0)
        start = tf.floor(tf.maximum(count - reach, 0.0)), count + reach + few, term(tf.math.ceil(count)), True
        first, last, *_ = tf.while_loop(lambda *state: state[3], widen, start, maximum_iterations=_MOST_WIDENINGS)
        return tf.stop_gradient(first), tf.stop_gradient(last)

    def _log_prob(self, x: Tensor) -> Tensor:
        weights, components = self._mixture(x)
        return tf.reduce_logsumexp(weights + components.log_prob(x[..., None]), -1)

    def _cdf(self, x: Tensor) -> Tensor:
        weights, components = self._mixture(x)
        return tf.minimum(tf.reduce_sum(tf.exp(weights) * components.cdf(x[..., None]), -1), 1.0)

    def _sample_n(self, n: Tensor, seed: Any = None) -> Tensor:
        seeds = tfp.random.split_seed(seed)
        jumps = tfd.Poisson(tf.broadcast_to(self.count, self._draws_shape(n))).sample(seed=seeds[0])
        return self._given(jumps).sample(seed=seeds[1])

    def _mean(self) -> Tensor:
        return broadcast(self.centre + self.count * self.size, self.noise, self.spread)[0]

    def _stddev(self) -> Tensor:
        return broadcast(tf.sqrt(self.noise + self.count * (tf.square(self.size) + self.spread)), self.centre)[0]


class LogNormalWithJumps(Mapped):
    """The exponential of a `NormalWithJumps`."""

    mapping = tfp.bijectors.Exp

    def _mean(self) -> Tensor:
        log = self.distribution
        return tf.exp(log.centre + log.noise / 2 + log.count * tf.math.expm1(log.size + log.spread / 2))
