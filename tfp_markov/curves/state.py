"""Curves that depend on the state.

A curve's own values leave the state out. `transitions.arguments` and the substeps then move them by its `state_shift`,
so whatever supplies the parameters, in a fit, a simulation or a forecast, they follow the state.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ..parameters import Array, Tensor, interpolate
from .base import Curve, view
from .terms import Term

# Among the `inputs` of a curve, this stands for the model's own values.
STATE = "<state>"
# The length of each table, so that one trace serves all data. It must exceed that of an effect's knots by two.
KNOTS = 264
# Tables go on beyond the observed states by multiples of so many times their range.
_FAR = 1e6


@dataclass(frozen=True, eq=False)
class StateEffect(Term):
    """A smooth function of one `column` of the state, which averages zero over the data. `table` has its features.

    Beyond the `knots` it keeps its last value, less `pull` times the distance. Where steps are coarse, `passed` has
    the features' means over the states that a step from each knot passes through.
    """

    column: int
    knots: Array
    table: Array
    pull: float
    passed: Array | None = None

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        return tf.zeros([tf.size(t), len(self.variances)], tf.float64)

    def at(self, values: Tensor) -> Tensor:
        """The features (steps, weights) at values of its own column."""
        return interpolate(tf.constant(self.knots), tf.constant(self.table), tf.convert_to_tensor(values))

    def along_steps(self, starts: Tensor) -> Tensor:
        """How far each weight moves the curve during steps from these values.

        A fit weighs the steps' scores by it. Those have mean zero at the truth, so a rough answer brings no bias.
        """
        return replace(self, table=self.table if self.passed is None else self.passed).at(starts)

    def tabulated(self, weights: Tensor) -> Tensor:
        """Its knots and its values at them, as (2, KNOTS)."""
        beyond = _FAR * np.ptp(self.knots) * np.arange(1, KNOTS - len(self.knots))
        knots = np.concatenate([self.knots[:1] - beyond[0], self.knots, self.knots[-1] + beyond])
        values = tf.linalg.matvec(np.pad(self.table, [(1, len(beyond)), (0, 0)], "edge"), weights)
        return tf.stack([knots, values - self.pull * (knots - knots.clip(*self.knots[[0, -1]]))])

    @property
    def orders(self) -> list[Array]:
        return [np.arange(len(self.variances))]


def tabulated(terms: list[Term], weights: Tensor, columns: int) -> Tensor:
    """The effects of the state among one component's `terms`, as (columns, 2, KNOTS)."""
    tables, end = [np.stack([np.arange(KNOTS), np.zeros(KNOTS)])] * columns, 0
    for term in terms:
        start, end = end, end + len(term.variances)
        if isinstance(term, StateEffect):
            tables[term.column] = term.tabulated(weights[start:end])
    return tf.stack(tables)


def read(tables: Tensor, t: Tensor, covariates: Tensor, x: Tensor) -> Tensor:
    """The `state_shift` of a curve whose components are `tabulated` as (components, columns, 2, KNOTS)."""
    columns = range(tables.shape[1])
    return tf.add_n([interpolate(tables[0, k, 0], tf.transpose(tables[:, k, 1]), x[:, k]) for k in columns])


def with_tables(curve: Curve, tables: Tensor) -> Any:
    """A view of the curve that reads these `tables` in place of its own."""
    return view(curve, state_shift=lambda _: partial(read, tables))
