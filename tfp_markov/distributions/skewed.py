"""Hansen's skewed Student-t, given by its mean and standard deviation, in one dimension or several.

The right half of a Student-t is stretched by 1 + `skewness` and the left by 1 - `skewness`, and each gets that share
of the mass. The functions take tensors or arrays of values with mean 0 and variance 1.
"""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import poch, stdtr, stdtrit

from ..parameters import Array, Tensor
from . import tfb, tfd
from .base import Mapped, Scalar, broadcast, on_host
from .multivariate import StudentVector

_PLAIN = np.ndarray, np.generic, float


def _library(*values: Tensor) -> Any:
    # For an array, `tf.is_tensor` takes as long as arithmetic on thousands of numbers.
    return np if all(isinstance(value, _PLAIN) or not tf.is_tensor(value) for value in values) else tf


def peak(df: Tensor) -> Tensor:
    """The density at 0 of the Student-t with variance 1."""
    if _library(df) is np:
        return poch(df / 2, 0.5) / np.sqrt(np.pi * (df - 2))
    return tf.exp(tf.math.lgamma((df + 1) / 2) - tf.math.lgamma(df / 2)) / tf.sqrt(np.pi * (df - 2))


def moments(df: Tensor, skewness: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation that the stretching gives a Student-t with variance 1."""
    mean = 4 * skewness * peak(df) * (df - 2) / (df - 1)
    return mean, _library(mean).sqrt(1 + 3 * skewness * skewness - mean * mean)


def unskewed(values: Tensor, df: Tensor, skewness: Tensor) -> tuple[Tensor, Tensor]:
    """The Student-t values of variance 1 that were stretched to `values`, and the ratio of the densities there."""
    mean, sd = moments(df, skewness)
    stretched = mean + sd * values
    return stretched / (1 + skewness * _library(stretched).sign(stretched)), sd


def skewed(student: Tensor, uniform: Tensor, df: Tensor, skewness: Tensor) -> Tensor:
    """Draws, from those of a Student-t with variance 1. By `uniform` numbers, some change to the heavier side."""
    library, (mean, sd) = _library(student), moments(df, skewness)
    sizes = abs(student)
    moved = library.where(uniform < abs(skewness), sizes * library.sign(skewness), student)
    return (moved + skewness * sizes - mean) / sd


def log_density(values: Tensor, df: Tensor, skewness: Tensor) -> Tensor:
    student, ratio = unskewed(values, df, skewness)
    functions = np if _library(student) is np else tf.math
    square = student * student / (df - 2)
    # For draws in single precision, NumPy's log is five times as fast as its log1p.
    logs = np.log(1 + square) if functions is np and np.result_type(square) == np.float32 else functions.log1p(square)
    return functions.log(ratio * peak(df)) - (df + 1) / 2 * logs


def reweighted(probabilities: Array, skewness: Any) -> Array:
    """The cdf of the skewed distribution, from the `probabilities` of the `unskewed` values."""
    return np.where(probabilities < 0.5, (1 - skewness) * probabilities, 1 - (1 + skewness) * (1 - probabilities))


def cdf(values: Array, df: Any, skewness: Any) -> Array:
    return reweighted(stdtr(df, unskewed(values, df, skewness)[0] / np.sqrt(1 - 2 / df)), skewness)


def quantile(probabilities: Any, df: Any, skewness: Any) -> Array:
    side, (mean, sd) = np.where(probabilities < (1 - skewness) / 2, -1, 1), moments(df, skewness)
    stretch = 1 + side * skewness
    tail = np.where(side < 0, probabilities, 1 - probabilities) / stretch
    return (-side * stretch * stdtrit(df, tail) * np.sqrt(1 - 2 / df) - mean) / sd


def _draws(shape: Tensor, mixing: Tensor, df: Tensor, skewness: Tensor, seed: Any) -> Tensor:
    """Standard draws of a `shape`. Those that the shape `mixing` does not tell apart share their size."""
    seeds = tf.random.split(tf.cast(tfd.Uniform(0.0, 2.0**30).sample(2, seed=seed), tf.int32), 3)
    size = tf.sqrt((df / 2 - 1) / tf.random.stateless_gamma(mixing, seeds[0], df / 2, dtype=tf.float64))
    student = size * tf.random.stateless_normal(shape, seeds[1], dtype=tf.float64)
    return skewed(student, tf.random.stateless_uniform(shape, seeds[2], dtype=tf.float64), df, skewness)


class SkewStudent(Scalar):
    """One number with the mean `loc` and the standard deviation `scale`."""

    loc: Tensor
    scale: Tensor
    df: Tensor
    skewness: Tensor

    def _log_prob(self, x: Tensor) -> Tensor:
        return log_density((x - self.loc) / self.scale, self.df, self.skewness) - tf.math.log(self.scale)

    def _cdf(self, x: Tensor) -> Tensor:
        return on_host(cdf, (x - self.loc) / self.scale, self.df, self.skewness)

    def _quantile(self, probability: Tensor) -> Tensor:
        return self.loc + self.scale * on_host(quantile, probability, self.df, self.skewness)

    def _mean(self) -> Tensor:
        return broadcast(self.loc, self.scale, self.df, self.skewness)[0]

    def _stddev(self) -> Tensor:
        return broadcast(self.loc, self.scale, self.df, self.skewness)[1]

    def _sample_n(self, n: Tensor, seed: Any = None) -> Tensor:
        shape = self._draws_shape(n)
        return self.loc + self.scale * _draws(shape, shape, self.df, self.skewness, seed)


class LogSkewStudent(Mapped):
    """The exponential of a `SkewStudent`. It has no mean."""

    mapping = tfb.Exp


class SkewStudentVector(StudentVector):
    """A multivariate Student-t in which each whitened coordinate is skewed, by its own `skewness` (..., d).

    The covariance is nearly that of the Student-t: two skews of 0.2 add at most 0.02 to a correlation at `df` 6.
    Where coordinates are missing, the others get this law with their own mean and covariance. That is their exact
    marginal if the missing ones are the last, and close to it otherwise.
    """

    skewness: Tensor

    def _whitened(self, factor: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        df = self.df[..., None]
        sd = tf.sqrt(df / (df - 2))
        student, ratio = unskewed(super()._whitened(factor, x)[0] / sd, df, self.skewness)
        return self.masked(student * sd), tf.reduce_sum(self.masked(tf.math.log(ratio)), -1)

    def _sample_n(self, n: Tensor, seed: Any = None) -> Tensor:
        df, batch = self.df[..., None], tf.concat([[n], self.batch_shape_tensor()], 0)
        shape, mixing = (tf.concat([batch, last], 0) for last in (self.event_shape_tensor(), [1]))
        shocks = _draws(shape, mixing, df, self.skewness, seed) * tf.sqrt(df / (df - 2))
        return self.loc + tf.linalg.matvec(self.scale_tril, shocks)
