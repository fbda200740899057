"""Noise with a given mean and standard deviation, in one dimension or several."""

import tensorflow as tf

from ..parameters import Tensor
from . import tfb, tfd
from .multivariate import Elliptical, LogVector, NormalVector, StudentVector


def univariate(mean: Tensor, sd: Tensor, df: Tensor = None) -> tfd.Distribution:
    """A Normal, or a Student-t with `df` degrees of freedom and the same standard deviation."""
    return tfd.Normal(mean, sd) if df is None else tfd.StudentT(df, mean, sd * tf.sqrt(1 - 2 / df))


def multivariate(mean: Tensor, factor: Tensor, df: Tensor = None) -> tfd.Distribution:
    """The same for vectors (..., d), whose covariance has the Cholesky `factor`. `df` has shape (..., 1)."""
    if df is None:
        return NormalVector(mean, factor)
    scale = tf.linalg.LinearOperatorLowerTriangular(factor * tf.sqrt(1 - 2 / df)[..., None], is_non_singular=True)
    return StudentVector(df[..., 0], mean, scale)


def exponential(noise: tfd.Distribution) -> tfd.Distribution:
    """The distribution of a value whose logarithm is `noise`."""
    if isinstance(noise, Elliptical):
        return LogVector(noise, tfb.Exp())
    if isinstance(noise, tfd.Normal):
        return tfd.LogNormal(noise.loc, noise.scale)
    return tfd.TransformedDistribution(noise, tfb.Exp())
