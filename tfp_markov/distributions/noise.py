"""Noise with a given mean and standard deviation, in one dimension or several."""

from typing import Any

import tensorflow as tf
from scipy.special import ndtri

from ..parameters import Array, Tensor
from . import skewed, tfb, tfd
from .multivariate import Elliptical, LogVector, NormalVector, StudentVector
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
