"""Where a fit stands, and the quadratic model of the log-likelihood there."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...curves.terms import Term
from ...parameters import Array


class Slot(NamedTuple):
    """One component of one learned parameter."""

    curve: Any
    component: int

    @property
    def name(self) -> str:
        return self.curve.names[self.component]


class Attached(NamedTuple):
    """A term of the curve in `slot`."""

    slot: int
    term: Term


@dataclass(frozen=True, eq=False)
class Point:
    """Unconstrained `values` (slots, cells), the `weights` of all terms in a row, and `offsets` (slots, series)."""

    values: Array
    terms: tuple[Attached, ...]
    weights: Array
    offsets: Array

    @cached_property
    def columns(self) -> list[slice]:
        """Which of the weights belong to each term."""
        ends = np.cumsum([len(term.variances) for _, term in self.terms], dtype=int)
        return [slice(end - len(term.variances), end) for end, (_, term) in zip(ends, self.terms)]

    @cached_property
    def owners(self) -> Array:
        """The slot of each weight."""
        return np.array([slot for slot, term in self.terms for _ in term.variances], int)

    @property
    def variances(self) -> Array:
        return np.concatenate([np.zeros(0), *(term.variances for _, term in self.terms)])

    def towards(self, other: "Point", share: float) -> "Point":
        def mix(mine: Array, theirs: Array) -> Array:
            return mine + share * (theirs - mine)

        values, weights = mix(self.values, other.values), mix(self.weights, other.weights)
        return Point(values, other.terms, weights, mix(self.offsets, other.offsets))

    def moved(self, step: Array) -> "Point":
        """After a step in the level of each slot and then in each weight."""
        slots = len(self.values)
        return replace(self, values=self.values + step[:slots, None], weights=self.weights + step[slots:])

    def raised(self, slot: int, amount: float) -> "Point":
        """With the level of one slot raised."""
        values = self.values.copy()
        values[slot] += amount
        return replace(self, values=values)

    def with_term(self, number: int, attached: Attached | None, weights: Array | None = None) -> "Point":
        """With term `number` replaced, removed (None) or, one past the last, added."""
        terms, parts = list(self.terms), [self.weights[columns] for columns in self.columns]
        terms[number : number + 1] = [attached] if attached else []
        if attached and weights is None:
            weights = np.zeros(len(attached.term.variances))
        parts[number : number + 1] = [] if weights is None else [weights]
        return replace(self, terms=tuple(terms), weights=np.concatenate([np.zeros(0), *parts]))


@dataclass(eq=False)
class Sums:
    """The result of one data pass.

    `score` and `information` are (slots, cells); `total` (slots, slots) is the information summed over all cells, and
    `pairs` (slots, slots, cells) has it cell by cell where slots are few. `squares` sums the squared scores.
    `feature_cross` (slots, cells, weights) is the information between each cell and each weight.
    """

    log_prob: float
    # The largest squared residual of a Normal transition.
    largest: float
    score: Array
    information: Array
    total: Array
    pairs: Array | None
    squares: Array
    feature_score: Array
    feature_gram: Array
    feature_cross: Array
    series_score: Array
    series_information: Array

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.log_prob + self.score.sum() + self.total.sum()))

    @cached_property
    def dispersion(self) -> Array:
        """How much more each slot's scores scatter than the model says. Heavy tails raise it."""
        return np.maximum(self.squares / np.maximum(np.diag(self.total), 1e-300), 1.0)

    @cached_property
    def correlation(self) -> Array:
        root = np.sqrt(np.maximum(np.diag(self.total), 1e-300))
        return self.total / root / root[:, None]

    def coupling(self, slot: int) -> Array:
        """The information (slots, cells) between `slot` and every slot."""
        if self.pairs is not None:
            return self.pairs[slot]
        return self.correlation[slot][:, None] * np.sqrt(self.information * self.information[slot])

    @cached_property
    def joint_information(self) -> Array:
        """Of the level of each slot, followed by each weight."""
        if not len(self.feature_score):
            return self.total
        cross = self.feature_cross.sum(axis=1)
        return np.block([[self.total, cross], [cross.T, self.feature_gram]])

    @property
    def joint_score(self) -> Array:
        return np.concatenate([self.score.sum(axis=1), self.feature_score])
