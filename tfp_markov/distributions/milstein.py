"""The distribution of one step of Milstein's scheme."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..parameters import Tensor
from . import tfd
from .base import Scalar, broadcast
from .information import Coordinate, coordinates

_LEAST_SLOPE = 0.25
_NORMAL = tfd.Normal(np.float64(0), np.float64(1))


class Milstein(Scalar):
    """`loc` + `scale` (Z + `bend` (Z^2 - 1)) for a standard Normal Z (Elerian, 1998).

    That parabola has a vertex, where the density is infinite and beyond which it is zero. Here it goes on as a
    straight line from where its slope has fallen to a quarter, so that every outcome has a finite likelihood.
    """

    loc: Tensor
    scale: Tensor
    bend: Tensor

    def _from_normal(self, z: Tensor) -> Tensor:
        beyond = tf.minimum(1 + 2 * self.bend * z - _LEAST_SLOPE, 0.0)
        straightening = tf.math.divide_no_nan(tf.square(beyond), 4 * self.bend)
        return self.loc + self.scale * (z + self.bend * (tf.square(z) - 1) - straightening)

    def _to_normal(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Z, and the slope there."""
        height = (x - self.loc) / self.scale + self.bend
        squared = 1 + 4 * self.bend * height
        curved = squared > _LEAST_SLOPE**2
        slope = tf.sqrt(tf.maximum(squared, _LEAST_SLOPE**2))
        offset = (1 - _LEAST_SLOPE) ** 2 / (4 * tf.where(curved, np.float64(1), self.bend))
        return tf.where(curved, 2 * height / (1 + slope), (height + offset) / _LEAST_SLOPE), slope

    def _log_prob(self, x: Tensor) -> Tensor:
        z, slope = self._to_normal(x)
        return -0.5 * tf.square(z) - tf.math.log(np.sqrt(2 * np.pi) * self.scale * slope)

    def _cdf(self, x: Tensor) -> Tensor:
        return _NORMAL.cdf(self._to_normal(x)[0])

    def _quantile(self, probability: Tensor) -> Tensor:
        return self._from_normal(_NORMAL.quantile(probability))

    def _sample_n(self, n: Tensor, seed: Any = None) -> Tensor:
        return self._from_normal(_NORMAL.sample(self._draws_shape(n), seed=seed))

    def _tail(self) -> tuple[Tensor, Tensor, Tensor]:
        """How far out the straight part starts, the Normal probability beyond that, and the density there."""
        edge = (1 - _LEAST_SLOPE) / (2 * tf.maximum(tf.abs(self.bend), 0.01))
        return edge, _NORMAL.cdf(-edge), _NORMAL.prob(edge)

    def _straightening(self) -> Tensor:
        edge, beyond, density = self._tail()
        return self.bend * ((1 + edge**2) * beyond - edge * density)

    def _mean(self) -> Tensor:
        return self.loc - self.scale * self._straightening()

    def _stddev(self) -> Tensor:
        # From the moments of a Normal's excess over the edge.
        edge, beyond, density = self._tail()
        fourth = (edge**4 + 6 * edge**2 + 3) * beyond - (edge**3 + 5 * edge) * density
        square = 1 + self.bend**2 * (2 + fourth - 4 * beyond) + 4 * tf.abs(self.bend) * (density - edge * beyond)
        return broadcast(self.scale * tf.sqrt(square - self._straightening() ** 2), self.loc)[0]


@coordinates.register
def _(distribution: Milstein) -> list[Coordinate]:
    # To first order in the bend, the three scores are Hermite polynomials of Z.
    loc, scale, bend = broadcast(distribution.loc, distribution.scale, distribution.bend)
    precision = tf.square(1 / scale)
    return [Coordinate(loc, precision), Coordinate(scale, 2 * precision), Coordinate(bend, 6 * tf.ones_like(bend))]
