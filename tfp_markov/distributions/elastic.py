"""The step of a price with constant elasticity of variance (Cox, 1975; Emanuel and MacBeth, 1982)."""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from ..parameters import Tensor
from . import gamma, tfd
from .base import Scalar, broadcast
from .information import Coordinate, coordinates


class Elastic(Scalar):
    """Where dX = X^(1 - `power`) dW, from 1, is after a time `duration`, times `forward`. `power` is not 0.

    A power of X is a squared Bessel process. For a positive `power` it can reach zero and stays there; `log_prob` at
    zero is the log of that probability.
    """

    forward: Tensor
    duration: Tensor
    power: Tensor

    def _bessel(self, x: Tensor = None) -> list[Tensor]:
        """The Bessel process's index, its start, and its value at `x`, in the units of `gamma.log_density`."""
        start = 1 / (2 * tf.square(self.power) * self.duration)
        ratio = 1.0 if x is None else tf.maximum(x / self.forward, 1e-300)
        return broadcast(0.5 / tf.abs(self.power), start, start * ratio ** (2 * self.power), self.forward)[:3]

    def _log_prob(self, x: Tensor) -> Tensor:
        inside = tf.where(x > 0, x, self.forward)
        index, start, value = self._bessel(inside)
        absorbs = self.power > 0
        density = gamma.log_density(index + 1, tf.where(absorbs, value, start), tf.where(absorbs, start, value))
        density += tf.math.log(value / (index * inside))
        at_zero = tf.math.log(tf.stop_gradient(tf.math.igammac(index, tf.where(x == 0, start, np.float64(0)))))
        return tf.where(x > 0, density, tf.where(absorbs & (x == 0), at_zero, np.float64(-np.inf)))

    def _cdf(self, x: Tensor) -> Tensor:
        index, start, value = self._bessel(x)
        absorbs, value = self.power > 0, tf.minimum(value, 1e100)
        shape = tf.where(absorbs, index, index + 1)
        above = gamma.cdf(shape, tf.where(absorbs, value, start), tf.where(absorbs, start, value))
        return tf.where(x < 0, np.float64(0), 1 - above)

    def _sample_n(self, n: Tensor, seed: Any = None) -> Tensor:
        # A Gamma draw decides on absorption, and what it leaves of the start carries on (Makarov and Glew, 2010).
        seeds = tfp.random.split_seed(seed)
        index, start, _ = self._bessel()
        absorbs = self.power > 0
        left = start - tf.where(absorbs, tfd.Gamma(index, np.float64(1)).sample(n, seed=seeds[0]), np.float64(0))
        rest = tf.where(absorbs, tf.zeros_like(left), index) + 0.5
        value = tf.add(*gamma.parts(rest, tf.maximum(left, 0.0), seeds[1]))
        return tf.where(left > 0, self.forward * (value / start) ** (0.5 / self.power), np.float64(0))

    def _mean(self) -> Tensor:
        # For a negative power the price is only a local martingale, and its mean falls short.
        index, start, _ = self._bessel()
        return self.forward * tf.where(self.power > 0, np.float64(1), tf.math.igamma(index, start))


@coordinates.register
def _(distribution: Elastic) -> list[Coordinate]:
    # That of a log-normal, which is the limit for short steps, and the skew's share for the power.
    forward, duration, power = broadcast(distribution.forward, distribution.duration, distribution.power)
    return [
        Coordinate(tf.math.log(forward), 1 / duration),
        Coordinate(tf.math.log(duration), tf.ones_like(duration) / 2),
        Coordinate(power, 1.5 * duration),
    ]
