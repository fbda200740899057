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
    # Where cells are coupled. `information` then only says where it lies, and `pairs` is that of cells with levels.
    dense: Coupling | None = None
    # The part of `log_prob` that belongs to no step, but to the first observation of each series.
    opening: float = 0.0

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
        """The information (slots, cells) between each cell of `slot` and the level of every slot."""
        if self.pairs is not None:
            return self.pairs[slot]
        return self.correlation[slot][:, None] * np.sqrt(self.information * self.information[slot])

    def pull(self, slot: int, change: Array) -> Array:
        """How far the scores (slots, cells) fall with a `change` (cells,) in one slot."""
        return self.coupling(slot) * change if self.dense is None else self.dense.pull(slot, change)

    def between(self, slot: int, own: Array, owners: Array, basis: Array) -> Array:
        """The information between changes `own` (m, cells) in `slot`, and the columns of `project`'s basis."""
        if self.dense is None:
            return own @ (self.coupling(slot)[owners].T * basis)
        return np.array([np.einsum("kc,ck->k", self.pull(slot, change)[owners], basis) for change in own])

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
            among[owners == slot] = self.between(slot, own, owners, basis)
            cross[owners == slot] = own @ self.term_cross[slot]
        score = np.append(np.einsum("kc,ck->k", self.score[owners], basis), self.term_score)
        return np.block([[among, cross], [cross.T, self.term_information]]), score


@dataclass(frozen=True, eq=False)
class Coupling:
    """The information `gram` among the `cells` of all slots, followed by the weights of terms.

    A slot that cannot change its shape has one unknown for all cells. Each cell then counts for its share of it.
    """

    gram: Array
    cells: list[slice]
    shares: Array

    def _by_cell(self, values: Array) -> Array:
        """Values (unknowns, ...) as (slots, cells, ...)."""
        parts = (values[own] for own in self.cells)
        return np.array([np.multiply.outer(self.shares, part[0]) if len(part) == 1 else part for part in parts])

    def block(self, slot: int) -> Array:
        return self.gram[self.cells[slot], self.cells[slot]]

    def pull(self, slot: int, change: Array) -> Array:
        columns = self.gram[:, self.cells[slot]]
        return self._by_cell(columns @ change if columns.shape[1] > 1 else columns[:, 0] * (self.shares @ change))

    def sums(self, log_prob: float, score: Array, squares: Array, by_series: Array, opening: float) -> Sums:
        first = self.cells[-1].stop
        by_level = np.add.reduceat(self.gram[:, :first], [own.start for own in self.cells], axis=1)
        pairs = self._by_cell(by_level).swapaxes(1, 2)
        total, diagonal = pairs.sum(axis=2), self._by_cell(np.diag(self.gram)) + 1e-300
        information = diagonal * (np.maximum(np.diag(total), 0.0) / diagonal.sum(axis=1))[:, None]
        terms = score[first:], self.gram[first:, first:], self._by_cell(self.gram[:, first:])
        levels = self._by_cell(score), information, total, pairs, squares
        return Sums(float(log_prob), 0.0, *levels, *terms, by_series, self, float(opening))
