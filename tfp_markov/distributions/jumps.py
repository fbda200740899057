"""Normal noise with a Poisson number of Normal jumps."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from ..parameters import Tensor
from . import tfd
from .base import Mapped, Scalar, broadcast

_MOST_TERMS = 64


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

    def _mixture(self) -> tuple[Tensor, tfd.Normal]:
        """Log weights and components, on a last axis, for all likely numbers of jumps; of very many, every few."""
        count = self.count[..., None] + 1e-300
        reach = 7 * tf.sqrt(count)
        first = tf.stop_gradient(tf.floor(tf.maximum(count - reach, 0.0)))
        # Where jumps are rare, a few terms leave out less than 1e-12 of the probability.
        few = tf.clip_by_value(-28 / tf.math.log(tf.minimum(count, 0.5)), 2.0, 7.0)
        width = tf.stop_gradient(count + reach + few - first)
        stride = tf.math.ceil(width / _MOST_TERMS)
        needed = tf.where(tf.math.is_finite(width), width / stride, tf.ones_like(width))
        jumps = tf.stop_gradient(first + stride * tf.range(tf.maximum(tf.reduce_max(needed), 1.0), dtype=tf.float64))
        weights = jumps * tf.math.log(count) - tf.math.lgamma(jumps + 1)
        return weights - tf.reduce_logsumexp(weights, -1, keepdims=True), self._given(jumps, expand=True)

    def _log_prob(self, x: Tensor) -> Tensor:
        weights, components = self._mixture()
        return tf.reduce_logsumexp(weights + components.log_prob(x[..., None]), -1)

    def _cdf(self, x: Tensor) -> Tensor:
        weights, components = self._mixture()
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
