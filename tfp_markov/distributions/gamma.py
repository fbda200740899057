"""The noncentral Gamma distribution, which square-root diffusions follow, and the information of its relatives.

TFP's `NoncentralChi2` is the same family, but its gradient in the degrees of freedom is wrong.
"""

from itertools import accumulate
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from numpy.polynomial import Polynomial
from scipy import special

from ..parameters import Array, Tensor
from . import tfb, tfd
from .base import Mapped, Scalar, broadcast, on_host
from .information import Coordinate, coordinates

# Below this radius the Bessel function is summed as a power series, above it expanded. Both are good to 1e-9.
_RADIUS = 30.0
_SERIES_TERMS = 42
# From this mean on, SciPy's sum for the CDF is slow and the saddlepoint is within 1e-7 of it.
_LARGE = 3000.0


def _debye_coefficients(count: int) -> Array:
    """Debye's polynomials U_k(p) / p^k in powers of p^2, row by row, by the recurrence in DLMF 10.41.9."""
    p, polynomials = Polynomial([0, 1]), [Polynomial([1])]
    for _ in range(count):
        last = polynomials[-1]
        polynomials.append(p**2 * (1 - p**2) * last.deriv() / 2 + ((1 - 5 * p**2) * last).integ() / 8)
    return np.array([np.pad(polynomial.coef[k::2], (0, count - k)) for k, polynomial in enumerate(polynomials)])


_DEBYE = _debye_coefficients(5)


def _horner(coefficients: list[Any], x: Tensor) -> Tensor:
    result = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def log_density(shape: Tensor, count: Tensor, value: Tensor) -> Tensor:
    """The log density of Gamma(shape + Poisson(count)) at a positive value."""
    shape, count, value = broadcast(shape, count, value)
    full, static = tf.shape(value), value.shape
    shape, count, value = (tf.reshape(tensor, [-1]) for tensor in (shape, count, value))
    order = shape - 1
    squared = tf.square(order) + 4 * count * value
    near = squared < _RADIUS**2

    # Debye's expansion (DLMF 10.41.3), arranged so that no large terms cancel.
    radius = tf.sqrt(tf.maximum(squared, _RADIUS**2))
    inverse = 1 / radius
    share = tf.square(order * inverse)
    # One product gives all polynomials, which takes a fraction of the operations of one at a time.
    powers = tf.stack([*accumulate([share] * (len(_DEBYE) - 1), tf.multiply)])
    correction = _horner([1.0, *tf.unstack(tf.matmul(_DEBYE[1:, 1:], powers) + _DEBYE[1:, :1])], inverse)
    gap = count - value
    result = (order - gap) * (order + gap) / (radius + count + value) + order * tf.math.log(
        2 * value / (order + radius)
    )
    result += tf.math.log(correction * tf.sqrt(inverse / (2 * np.pi)))

    # The series costs far more, so only the rows that need it get it.
    rows = tf.where(near)
    shape, count, value = (tf.gather_nd(tensor, rows) for tensor in (shape, count, value))
    k = np.arange(_SERIES_TERMS, dtype=float)
    ratios = tf.expand_dims(count * value, 1) / ((k + 1) * (tf.expand_dims(shape, 1) + k))
    terms = tf.exp(tf.cumsum(tf.math.log(ratios + 1e-300), axis=1))
    series = tf.math.log1p(tf.reduce_sum(terms, axis=1)) + tf.math.xlogy(shape - 1, value)
    series -= tf.math.lgamma(shape) + count + value
    result = tf.where(near, tf.scatter_nd(rows, series, tf.shape(result, tf.int64)), result)
    return tf.ensure_shape(tf.reshape(result, full), static)


def draw(shape: Tensor, count: Tensor, seed: Any) -> Tensor:
    """One draw of Gamma(shape + Poisson(count)) for each element."""
    shape, count = broadcast(shape, count)
    seeds = tfp.random.split_seed(seed)
    direct = shape > 0.5
    events = tfd.Poisson(tf.where(direct, tf.zeros_like(count), count)).sample(seed=seeds[0])
    gamma, square = parts(tf.where(direct, shape - 0.5, shape + events), count, seeds[1])
    return tf.where(direct, gamma + square, gamma)


def parts(rest: Tensor, count: Tensor, seed: Any) -> tuple[Tensor, Tensor]:
    """Gamma(rest), and a squared Normal that is Gamma(1/2 + Poisson(count)) and stays exact for any count."""
    seeds = tfp.random.split_seed(seed)
    normal = tfd.Normal(tf.sqrt(count), np.sqrt(0.5)).sample(seed=seeds[0])
    return tfd.Gamma(rest, np.float64(1)).sample(seed=seeds[1]), tf.square(normal)


def cdf(shape: Tensor, count: Tensor, value: Tensor) -> Tensor:
    def function(shape: Array, count: Array, value: Array) -> Array:
        large, result = count + shape > _LARGE, np.empty(np.shape(value))
        result[~large] = special.chndtr(2 * value[~large], 2 * shape[~large], 2 * count[~large])
        result[large] = special.ndtr(_normal_score(shape[large], count[large], value[large]))
        return result

    return on_host(function, shape, count, tf.maximum(value, 0.0))


def quantile(shape: Tensor, count: Tensor, probability: Tensor) -> Tensor:
    def function(shape: Array, count: Array, probability: Array) -> Array:
        large, result = (count + shape > _LARGE) & (np.abs(probability - 0.5) < 0.5), np.empty(np.shape(probability))
        result[~large] = special.chndtrix(probability[~large], 2 * shape[~large], 2 * count[~large]) / 2
        shape, count, score = shape[large], count[large], special.ndtri(probability[large])
        # The root of the value is nearly linear in its score.
        root, slope = np.sqrt(shape + count), np.sqrt((shape + 2 * count) / (shape + count)) / 2
        for _ in range(8):
            root += slope * (score - _normal_score(shape, count, root**2))
        result[large] = root**2
        return result

    return on_host(function, shape, count, probability)


def _normal_score(shape: Array, count: Array, value: Array) -> Array:
    """The Normal quantile of the CDF by the saddlepoint (Barndorff-Nielsen, 1986), arranged so that nothing cancels."""
    value = np.clip(value, (shape + count) / 100, (shape + count) * 100)
    t = 2 * value / (shape + np.sqrt(shape**2 + 4 * count * value)) - 1
    t = np.where(t == 0, 1e-30, t)
    bend = np.where(np.abs(t) < 1e-3, 2 / 3 - t / 2 + 0.4 * t * t, (1 - 2 * (t - np.log1p(t)) / (t * t)) / t)
    variance = 2 * count + shape * (1 - t * bend)
    score = t * np.sqrt(variance)
    return score + np.log1p(t * (2 * count + shape * bend) / variance) / (2 * score)


class NoncentralGamma(Scalar):
    """`unit` times Gamma(`shape` + N), where N is Poisson with mean `count`."""

    shape: Tensor
    count: Tensor
    unit: Tensor

    def _log_prob(self, x: Tensor) -> Tensor:
        density = log_density(self.shape, self.count, tf.abs(x) / self.unit) - tf.math.log(self.unit)
        return tf.where(x < 0, np.float64(-np.inf), density)

    def _cdf(self, x: Tensor) -> Tensor:
        return cdf(self.shape, self.count, x / self.unit)

    def _quantile(self, probability: Tensor) -> Tensor:
        return self.unit * quantile(self.shape, self.count, probability)

    def _sample_n(self, n: Tensor, seed: Any = None) -> Tensor:
        return self.unit * draw(tf.broadcast_to(self.shape, self._draws_shape(n)), self.count, seed)

    def _mean(self) -> Tensor:
        return self.unit * (self.shape + self.count)

    def _stddev(self) -> Tensor:
        return self.unit * tf.sqrt(self.shape + 2 * self.count)


class InverseNoncentralGamma(Mapped):
    """One over a `NoncentralGamma` whose shape is above 2."""

    mapping = tfb.Reciprocal

    def _cdf(self, x: Tensor) -> Tensor:
        return 1 - self.distribution.cdf(1 / tf.maximum(x, 1e-150))

    def _quantile(self, probability: Tensor) -> Tensor:
        return 1 / self.distribution.quantile(1 - probability)

    def _mean(self) -> Tensor:
        # The integral of the Laplace transform over all arguments, by the double-exponential rule.
        base, nodes = self.distribution, np.linspace(-3.5, 3.5, 57)
        shape, count = (tensor[..., None] for tensor in broadcast(base.shape, base.count))
        argument = np.exp(np.pi / 2 * np.sinh(nodes)) / (shape + count)
        transform = tf.exp(-shape * tf.math.log1p(argument) - count * argument / (1 + argument))
        return tf.reduce_sum(transform * argument * (np.pi / 16 * np.cosh(nodes)), -1) / base.unit


def _gamma_coordinates(mean: Tensor, shape: Tensor) -> list[Coordinate]:
    # The second is a rational fit to trigamma(shape) - 1 / shape, exact at both ends and within 3% between.
    on_shape = (1 + 1 / (1 + 2.5 * shape)) / 2
    return [Coordinate(mean, shape / tf.square(mean)), Coordinate(tf.math.log(shape), on_shape)]


@coordinates.register
def _(distribution: tfd.Gamma) -> list[Coordinate]:
    return _gamma_coordinates(*broadcast(distribution.mean(), tf.convert_to_tensor(distribution.concentration)))


@coordinates.register
def _(distribution: NoncentralGamma) -> list[Coordinate]:
    shape, count = broadcast(distribution.shape, distribution.count)
    matched = tf.square(shape + count) / (shape + 2 * count)
    # Beyond the Gamma with the same two moments: where N is 0, the pile-up at zero shows the shape itself.
    pile_up = Coordinate(tf.math.log(shape), tf.exp(-count) * tf.maximum(1 - tf.square(shape / matched), 0.0))
    return [*_gamma_coordinates(distribution.mean(), matched), pile_up]


@coordinates.register
def _(distribution: InverseNoncentralGamma) -> list[Coordinate] | None:
    return coordinates(distribution.distribution)


@coordinates.register
def _(distribution: tfd.Beta) -> list[Coordinate]:
    # The Cholesky factor of the exact information.
    a, b = broadcast(*map(tf.convert_to_tensor, (distribution.concentration1, distribution.concentration0)))
    on_a, on_b, on_sum = (tf.stop_gradient(tf.math.polygamma(np.float64(1), value)) for value in (a, b, a + b))
    link = on_sum / (on_a - on_sum)
    return [Coordinate(a - link * b, on_a - on_sum), Coordinate(b, tf.maximum(on_b - on_sum * (1 + link), 0.0))]
