"""Where a fit stands, and the score and information there."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...curves import Learned
from ...curves.terms import Term
from ...parameters import Array


class Slot(NamedTuple):
    """One component of one learned parameter."""

    curve: Learned
    component: int

    @property
    def name(self) -> str:
        return self.curve.names[self.component]


@dataclass(frozen=True, eq=False)
class Contrasts(Term):
    """Patterns of offsets, a `table` (series, weights), that a fit solves along with other terms."""

    table: Array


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

    def towards(self, other: Point, share: float) -> Point:
        """The point a `share` of the way to `other`, with the terms of that."""
        pairs = (self.values, other.values), (self.weights, other.weights), (self.offsets, other.offsets)
        values, weights, offsets = (mine + share * (theirs - mine) for mine, theirs in pairs)
        return Point(values, other.terms, weights, offsets)

    def moved(self, unknowns: Array | int, change: Array | float) -> Point:
        """The point after a change in some `unknowns`, which number the level of each slot and then each weight."""
        slots, step = len(self.values), np.zeros(len(self.values) + len(self.weights))
        step[unknowns] = change
        return replace(self, values=self.values + step[:slots, None], weights=self.weights + step[slots:])

    def with_term(self, number: int, attached: Attached | None, weights: Array | None = None) -> Point:
        """The point with term `number` replaced, removed (None) or, one past the last, added."""
        terms, parts = list(self.terms), [self.weights[columns] for columns in self.columns]
        terms[number : number + 1] = [attached] if attached else []
        if attached and weights is None:
            weights = np.zeros(len(attached.term.variances))
        parts[number : number + 1] = [] if weights is None else [weights]
        return replace(self, terms=tuple(terms), weights=np.concatenate([np.zeros(0), *parts]))


@dataclass(frozen=True, eq=False)
class Sums:
    """The result of one data pass: the log-likelihood, and its score and Fisher information."""

    log_prob: float
    # The largest squared residual of a Normal transition.
    largest: float
    # Of the value of each slot in each cell, as (slots, cells).
    score: Array
    information: Array
    # The information between slots: over all cells (slots, slots), and where slots are few, (slots, slots, cells).
    total: Array
    pairs: Array | None
    # The sum of the steps' squared scores, for each slot.
    squares: Array
    # Of the weights of terms: (weights,), (weights, weights), and with each cell (slots, cells, weights).
    term_score: Array
    term_information: Array
    term_cross: Array
    # The score and the information of the offset of each series, as (2, slots, series).
    by_series: Array

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.log_prob + self.score.sum() + self.total.sum()))

    @cached_property
    def dispersion(self) -> Array:
        """The sandwich factor of each slot: how much more its scores scatter than the model says, and at least 1."""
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
        cross = self.term_cross.sum(axis=1)
        return np.block([[self.total, cross], [cross.T, self.term_information]]) if cross.size else self.total

    def project(self, basis: Array, owners: Array) -> tuple[Array, Array]:
        """The information and score of coefficients on `basis` (cells, k), followed by the weights of all terms.

        Column j of the basis moves the slot `owners[j]`.
        """
        among, cross = np.zeros((len(owners),) * 2), np.zeros((len(owners), len(self.term_score)))
        for slot in np.unique(owners):
            own = basis[:, owners == slot].T
            among[owners == slot] = own @ (self.coupling(slot)[owners].T * basis)
            cross[owners == slot] = own @ self.term_cross[slot]
        score = np.append(np.einsum("kc,ck->k", self.score[owners], basis), self.term_score)
        return np.block([[among, cross], [cross.T, self.term_information]]), score
