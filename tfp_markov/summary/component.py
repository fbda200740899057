"""One component of a learned curve, and its additive parts: covariates' effects, cycles and the offsets of series.

Each is shown as the parameter's own value, with everything else held at its typical level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import ndtri

from ..curves import STATE, Curve, Learned
from ..curves.estimate import Estimate
from ..curves.pair import Pair
from ..curves.state import StateEffect
from ..curves.terms import Cycle, Effect, Term
from ..interface import Model, require_fit
from ..parameters import Array, Tensor
from ..tables import BAND

# The band of an effect of the state takes a prior of so many times the tuned variance, for what the smoothing hides.
# On seven drifts of 24 paths each, that raised the coverage of 95% bands from between 91% and 95% to 96% or 97%.
_WIDER = 10.0


@dataclass(eq=False)
class Component:
    """One learned component of a parameter, such as `mean[a]`."""

    model: Model
    curve: Any
    position: int
    name: str
    estimate: Estimate
    # The unconstrained medians of all the curve's components.
    medians: Array

    def terms(self, kind: Any) -> list[Any]:
        return [term for term in self.estimate.terms if isinstance(term, kind)]

    def rows(self, term: Term) -> slice:
        """Where a term's weights lie among those of the estimate."""
        start = sum(len(other.variances) for other in self.estimate.terms[: self.estimate.terms.index(term)])
        return slice(start, start + len(term.variances))

    def without(self, terms: list[Any]) -> Estimate:
        """The estimate with the weights of these `terms`, and their errors, at zero."""
        weights, factor = self.estimate.weights.copy(), self.estimate.weight_factor.copy()
        for term in terms:
            weights[self.rows(term)] = factor[self.rows(term)] = 0.0
        return replace(self.estimate, weights=weights, weight_factor=factor)

    def course(self, t: Array) -> Array:
        """The unconstrained curve at times `t`, apart from its cycles."""
        if not self.estimate.terms:
            return np.interp(t, self.estimate.knots, self.estimate.values)
        return self.without(self.terms(Cycle)).value(tf.constant(t)).numpy()

    def typical(self) -> float:
        """The median of the `course` over the fitted times."""
        t = require_fit(self.model, "typical level").overview.t
        return float(np.median(self.course(t[:: 1 + len(t) // 2000])))

    def constrain(self, unconstrained: Array) -> Array:
        """The parameter for unconstrained values of this component. A correlation also depends on the others."""
        full = np.tile(self.medians, (np.size(unconstrained), 1))
        full[:, self.position] = np.ravel(unconstrained)
        return self.curve.constraint.forward(tf.constant(full)).numpy()[:, self.position].reshape(unconstrained.shape)

    def term(self, term: Term, features: Tensor) -> tuple[Array, Array]:
        """What the first features of a term add to the unconstrained curve, and its standard deviation."""
        weights, factor = (
            table[self.rows(term)][: features.shape[1]]
            for table in (self.estimate.weights, self.estimate.weight_factor)
        )
        return np.dot(features, weights), np.linalg.norm(np.dot(features, factor), axis=1)

    def turn(self, cycle: Cycle, start: float) -> Array:
        """The unconstrained curve at its typical level, over one turn of a cycle from `start`."""
        return self.typical() + self.term(cycle, cycle.waves(cycle.turn(start, 241)))[0]

    def band(self, shift: Array, sd: Array, level: float, index: Any) -> pd.DataFrame:
        """The parameter and its band where it is shifted from its typical level."""
        centre = self.typical() + shift
        limits = centre[:, None] + np.outer(sd, [0, -1, 1]) * ndtri((1 + level) / 2)
        return pd.DataFrame(self.constrain(limits), index, BAND)

    def effects(self, level: float) -> dict[str, pd.DataFrame]:
        """The parameter over the observed range of the state and of each of its covariates."""
        tables = {}
        for term in self.terms(Effect | StateEffect):
            values = term.knots if len(term.knots) <= 20 else np.linspace(term.knots[0], term.knots[-1], 101)
            if isinstance(term, StateEffect):
                name, (shift, sd) = state_label(self.model, term.column), self._with_level(term, term.at(values))
            else:
                name, (shift, sd) = self.model.covariate_names[term.column], self._from_mean(term, values)
            if self.curve.network_inputs:
                shift = shift + self.curve.network_effect(term, values)[:, self.position]
            tables[name] = self.band(shift, sd, level, values)
        return tables

    def at_means(self, count: int) -> Array:
        """So many rows of covariates, with those that have an effect at their means."""
        table = np.zeros((count, len(self.model.covariate_names)))
        for term in self.terms(Effect):
            table[:, term.column] = term.mean
        return table

    def _from_mean(self, effect: Effect, values: Array) -> tuple[Array, Array]:
        """What one covariate's move from its mean to `values` adds, in pairs too, and the standard deviation."""
        t, table = tf.constant(0.0 * values), self.at_means(len(values))
        table[:, effect.column] = values
        changes = np.zeros((len(values), len(self.estimate.weights)))
        for term in [effect, *(pair for pair in self.terms(Pair) if effect.column in pair.columns)]:
            changes[:, self.rows(term)] = term.features(t, tf.constant(table)) - term.features(t)
        return changes @ self.estimate.weights, np.linalg.norm(changes @ self.estimate.weight_factor, axis=1)

    def _with_level(self, term: Term, features: Tensor) -> tuple[Array, Array]:
        """`term`, with the error of the curve's mean over the fitted times in its standard deviation."""
        estimate, t = self.estimate, require_fit(self.model, "effect to show").overview.t
        rows = np.searchsorted(estimate.knots[:-1], t[:: 1 + len(t) // 2000])
        factor = estimate.weight_factor[self.rows(term)]
        errors = estimate.factor[rows].mean(axis=0) + np.dot(features, factor)
        # The prior's share of the precision in each direction, of which the band keeps only a part.
        shares, directions = np.linalg.eigh(factor.T / term.variances @ factor)
        errors = errors @ directions / np.sqrt(1 - shares.clip(0, 1) * (1 - 1 / _WIDER))
        # A rough curve has about one independent error for each degree of freedom.
        rough = np.mean(estimate.rough_sd[rows] ** 2) / estimate.effective_weights if len(estimate.rough_sd) else 0.0
        return self.term(term, features)[0], np.sqrt(np.square(errors).sum(axis=1) + rough)

    def by_series(self, level: float) -> pd.DataFrame:
        return self.band(self.estimate.offsets, self.estimate.offset_sd, level, self.model.ids)


def state_label(model: Model, column: int) -> str:
    """How `effects` names a column of the state."""
    return STATE + (f"[{model.columns[column]}]" if len(model.columns) > 1 else "")


def in_words(model: Model, label: str) -> str:
    """A covariate's name, or for a `state_label` that of the column."""
    return {state_label(model, k): name for k, name in enumerate(model.columns)}.get(label, label)


def estimates_of(curve: Curve) -> Sequence[Estimate]:
    return curve.estimates if isinstance(curve, Learned) else ()


def components_of(model: Model, curve: Curve) -> list[Component]:
    """Those that are learned. `curve.estimates` checks all the weights for changes, so it is read only once."""
    estimates = estimates_of(curve)
    medians = np.array([np.median(estimate.values) for estimate in estimates])
    return [Component(model, curve, k, *own, medians) for k, own in enumerate(zip(curve.names, estimates))]


def components(model: Model) -> list[Component]:
    return [part for curve in model.parameter_curves.values() for part in components_of(model, curve)]
