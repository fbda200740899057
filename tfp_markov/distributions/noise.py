"""Noise with a given mean and standard deviation, in one dimension or several."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import ndtri

from ..parameters import Array, Tensor
from . import skewed, tfb, tfd
from .base import broadcast
from .information import unwrap
from .multivariate import Elliptical, LogVector, NormalVector, StudentVector, marginal
from .skewed import SkewStudent, SkewStudentVector

KINDS = ("normal", "student", "skew-student")


def univariate(mean: Tensor, sd: Tensor, df: Tensor = None, skewness: Tensor = None) -> tfd.Distribution:
    """A Normal, or with the same two moments a Student-t with `df` degrees of freedom, which may be skewed."""
    if skewness is not None:
        return SkewStudent(mean, sd, df, skewness)
    return tfd.Normal(mean, sd) if df is None else tfd.StudentT(df, mean, sd * tf.sqrt(1 - 2 / df))


def multivariate(mean: Tensor, factor: Tensor, df: Tensor = None, skewness: Tensor = None) -> tfd.Distribution:
    """The same for vectors (..., d), whose covariance has the Cholesky `factor`. `df` has shape (..., 1)."""
    if df is None:
        return NormalVector(mean, factor)
    scale = tf.linalg.LinearOperatorLowerTriangular(factor * tf.sqrt(1 - 2 / df)[..., None], is_non_singular=True)
    if skewness is None:
        return StudentVector(df[..., 0], mean, scale)
    noise = SkewStudentVector(df[..., 0], mean, scale)
    noise.skewness = tf.convert_to_tensor(skewness, tf.float64)
    return noise


def quantile(probabilities: Any, df: Any = None, skewness: Any = 0.0) -> Array:
    """Quantiles of `univariate` noise with mean 0 and variance 1."""
    return ndtri(probabilities) if df is None else skewed.quantile(probabilities, df, skewness)


def exponential(noise: tfd.Distribution) -> tfd.Distribution:
    """The distribution of a value whose logarithm is `noise`."""
    if isinstance(noise, Elliptical):
        return LogVector(noise, tfb.Exp())
    if isinstance(noise, SkewStudent):
        return skewed.LogSkewStudent(noise)
    if isinstance(noise, tfd.Normal):
        return tfd.LogNormal(noise.loc, noise.scale)
    return tfd.TransformedDistribution(noise, tfb.Exp())


def is_noise(distribution: tfd.Distribution) -> bool:
    """Whether it is what `univariate` or `multivariate` give, or its `exponential`."""
    base = unwrap(distribution)[0]
    scalar = type(base) in (tfd.Normal, tfd.StudentT, SkewStudent) and base.batch_shape.rank == 1
    return scalar or isinstance(base, Elliptical)


def moments(distribution: tfd.Distribution) -> tuple[Tensor, Tensor]:
    """The mean, and the standard deviation or Cholesky factor, that such noise was given. Each has the whole batch."""
    base = unwrap(distribution)[0]
    if not isinstance(base, Elliptical):
        widening = tf.sqrt(base.df / (base.df - 2)) if type(base) is tfd.StudentT else 1.0
        return tuple(broadcast(base.loc, base.scale * widening))
    widening = tf.sqrt(base.df / (base.df - 2))[..., None, None] if isinstance(base, StudentVector) else 1.0
    return base.loc, base.scale_tril * widening + tf.zeros_like(base.loc)[..., None]


def replaced(distribution: tfd.Distribution, *arguments: Tensor) -> tfd.Distribution:
    """Such noise with other `arguments`. It keeps any exponential, and the coordinates that it scores."""
    base = unwrap(distribution)[0]
    if isinstance(base, Elliptical):
        noise = marginal(multivariate(*arguments), base.observed)
    else:
        noise = univariate(*arguments)
    return noise if base is distribution else exponential(noise)


def shape(distribution: tfd.Distribution) -> tuple[Array, Array] | None:
    """The degrees of freedom (steps, 1) and skewness (steps, columns) of such noise. None if it is Normal."""
    base = unwrap(distribution)[0]
    if isinstance(base, tfd.Normal | NormalVector):
        return None
    zeros = np.zeros((base.batch_shape.num_elements(), base.event_shape.num_elements()))
    is_skewed = isinstance(base, SkewStudent | SkewStudentVector)
    skewness = np.reshape(base.skewness, (-1, zeros.shape[1])) if is_skewed else 0.0
    return np.reshape(base.df, (-1, 1)) + zeros[:, :1], skewness + zeros


def tails(distribution: tfd.Distribution) -> tuple[float, Array] | None:
    """The `shape` at the last step."""
    found = shape(distribution)
    return found and (float(found[0][-1, 0]), found[1][-1])
