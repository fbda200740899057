"""The interaction of two covariates, as a term of a learned curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ..parameters import Array, Tensor, interpolate
from .terms import Term


@dataclass(frozen=True, eq=False)
class Pair(Term):
    """A tensor product: each function of one of two `columns` times each of the other.

    Those are the columns of `tables` at `knots`. They have mean zero over the data, and are flat beyond them.
    `usual` has a low and a high value of each covariate, at which a summary describes the pair.
    Covariates that are not given are at their `means`, where a pair need not vanish.
    """

    columns: list[int]
    knots: list[Array]
    tables: list[Array]
    usual: list[Array]
    means: Sequence[float] = ()

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        if covariates is not None:
            values = [covariates[:, column] for column in self.columns]
        elif len(self.means):
            values = [tf.fill([tf.size(t)], np.float64(mean)) for mean in self.means]
        else:
            return tf.zeros([tf.size(t), len(self.variances)], tf.float64)
        margins = zip(self.knots, self.tables, values)
        first, second = (interpolate(tf.constant(knots), tf.constant(table), at) for knots, table, at in margins)
        return tf.reshape(tf.expand_dims(first, 2) * tf.expand_dims(second, 1), [-1, len(self.variances)])

    @property
    def identity(self) -> Any:
        return *self.columns, *(table.tobytes() for table in self.tables)

    @property
    def orders(self) -> list[Array]:
        return [frequencies(*(table.shape[1] for table in self.tables))]


def frequencies(first: int, second: int) -> Array:
    """How wiggly each of the products of so many functions with so many others is."""
    return np.hypot.outer(np.arange(1, first + 1), np.arange(1, second + 1)).ravel()
