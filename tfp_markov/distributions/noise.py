"""Noise with a given mean and standard deviation, in one dimension or several."""

import tensorflow as tf

from ..parameters import Tensor
from . import tfd


def univariate(mean: Tensor, sd: Tensor, df: Tensor = None) -> tfd.Distribution:
    """A Normal, or a Student-t with `df` degrees of freedom and the same standard deviation."""
    return tfd.Normal(mean, sd) if df is None else tfd.StudentT(df, mean, sd * tf.sqrt(1 - 2 / df))
