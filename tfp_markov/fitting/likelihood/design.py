"""The data pass for curves that are a level plus terms: each row's score and information, beside its features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import tensorflow as tf

from ...curves.terms import Term, all_features
from ...parameters import Array, Tensor
from .data_pass import DataPass
from .point import Attached, Point

# The finite difference for a curvature: in standard errors of one row, and at most this for a bounded parameter.
_DIFFERENCE = 1e-3
# Slots that correlate less than this do so by rounding.
_UNCOUPLED = 1e-9
# Multiplications that take about 10 ms.
_LARGE = 1e8


@dataclass(frozen=True, eq=False)
class _Design(Term):
    """A column of ones and several terms as one, so that the pass takes one product for each slot."""

    terms: tuple[Term, ...]

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        return tf.pad(all_features(list(self.terms), t, covariates), [[0, 0], [1, 0]], constant_values=1.0)


def product(left: Array, right: Array) -> Array:
    """Of two matrices. TensorFlow shares out a large one. A small one is done in NumPy before it would start."""
    return left @ right if left.size * right.shape[1] < _LARGE else tf.matmul(left, right).numpy()


def cross(left: Array, weights: Array, right: Array) -> Array:
    """The sum over the rows of `left` (rows, a) times `weights` (rows,) times `right` (rows, b), as (a, b)."""
    return product((right * weights[:, None]).T, left).T


def joined(point: Point) -> Point:
    """The same point with one term for each slot."""
    terms, weights = [], []
    for slot in range(len(point.values)):
        weights.append(np.append(0.0, point.weights[point.owners == slot]))
        own = tuple(term for owner, term in point.terms if owner == slot)
        terms.append(Attached(slot, _Design(own, variances=np.full(len(weights[-1]), np.inf))))
    return replace(point, terms=tuple(terms), weights=np.concatenate(weights))


@dataclass(frozen=True, eq=False)
class Local:
    """The quadratic model of the log-likelihood at a `point`, whose unknowns are the levels and then the weights.

    For each chunk it has each slot's `designs` (rows, unknowns of the slot), and the `scores` (slots, rows).
    """

    data: DataPass
    point: Point
    log_prob: float
    designs: list[list[Array]]
    scores: list[Array]
    _pairs: list[Array]

    @classmethod
    def at(cls, data: DataPass, point: Point) -> Local:
        log_prob, designs, scores, pairs = 0.0, [], [], []
        whole, slots = joined(point), len(data.slots)
        for chunk, rows in data.rows(whole):
            log_prob += float(rows.log_prob.numpy().sum())
            designs.append([np.asarray(memoryview(own)) for own in chunk.features(whole, False)])  # not copied
            scores.append(np.array(rows.score))
            pairs.append(np.zeros((slots, slots, chunk.steps.size)))
            for one, other in combinations_with_replacement(range(slots), 2):
                if (information := rows.information(one, other)) is not None:
                    pairs[-1][one, other] = pairs[-1][other, one] = information
        if rows.diagonal is not None:
            # Among many slots the pass keeps only the overall correlations, which then stand for those of each row.
            correlation = replace(data, sums_terms=False).run(whole).correlation[..., None]
            roots = (np.sqrt(np.einsum("ppr->pr", part)) for part in pairs)
            pairs = [correlation * (np.abs(correlation) > _UNCOUPLED) * root * root[:, None] for root in roots]
        is_finite = np.isfinite(log_prob + sum(part.sum() for part in scores + pairs))
        return cls(data, point, log_prob if is_finite else -np.inf, designs, scores, pairs)

    @cached_property
    def owners(self) -> Array:
        """The slot of each unknown."""
        return np.append(np.arange(len(self.data.slots)), self.point.owners)

    @cached_property
    def unknowns(self) -> list[Array]:
        """Those of each slot."""
        return [np.flatnonzero(self.owners == slot) for slot in range(len(self.data.slots))]

    @cached_property
    def pairs(self) -> list[Array]:
        """The information (slots, slots, rows) of each chunk. Without a rule, it is the positive part of the curvature.

        Squared scores would not do row by row: they vanish wherever a value happens to be fitted well.
        """
        if self.data.plan.traits.has_information:
            return self._pairs
        squares = np.diag(sum(part.sum(axis=2) for part in self._pairs)) / self.data.source.weight
        sizes = _DIFFERENCE / np.sqrt(np.maximum(squares, np.where(self.data.bounded, 1.0, 1e-200)))
        moved = [Local.at(self.data, self.point.moved(slot, size)).scores for slot, size in enumerate(sizes)]
        result, units = [], np.outer(sizes, sizes)[..., None]
        for score, *others in zip(self.scores, *moved):
            curvature = np.nan_to_num((score - np.array(others)) * sizes[:, None], posinf=0, neginf=0).T
            values, vectors = tf.linalg.eigh((curvature + curvature.swapaxes(1, 2)) / 2)
            result.append(tf.matmul(vectors * tf.nn.relu(values)[:, None], vectors, transpose_b=True).numpy().T / units)
        return result

    @cached_property
    def total(self) -> Array:
        """The information (slots,) of each level."""
        return np.maximum(sum(np.einsum("ppr->p", part) for part in self.pairs), 1e-200)

    @cached_property
    def dispersion(self) -> Array:
        """As `Sums.dispersion`."""
        return np.maximum(sum(np.square(score).sum(axis=1) for score in self.scores) / self.total, 1.0)

    @cached_property
    def information(self) -> Array:
        result = np.zeros((len(self.owners),) * 2)
        for designs, pairs in zip(self.designs, self.pairs):
            for one, other in combinations_with_replacement(range(len(designs)), 2):
                if pairs[one, other].any():
                    block = np.ix_(self.unknowns[one], self.unknowns[other])
                    result[block] += cross(designs[one], pairs[one, other], designs[other])
                    result.T[block] = result[block]
        return result

    def gathered(self, scores: list[Array]) -> Array:
        """The score of each unknown, from these (slots, rows) of each chunk."""
        result = np.zeros(len(self.owners))
        for designs, own in zip(self.designs, scores):
            for unknowns, design, score in zip(self.unknowns, designs, own):
                result[unknowns] += score @ design
        return result

    def changes(self, slot: int, step: Array) -> Iterator[Array]:
        """What a `step` in the unknowns does to a slot, in the rows of each chunk."""
        return (designs[slot] @ step[self.unknowns[slot]] for designs in self.designs)

    def leverages(self, slot: int, covariance: Array) -> Iterator[Array]:
        """Each row's share of a slot's effective degrees of freedom, by chunk."""
        own = covariance[np.ix_(self.unknowns[slot], self.unknowns[slot])]
        for designs, pairs in zip(self.designs, self.pairs):
            yield pairs[slot, slot] * np.einsum("rk,rk->r", product(designs[slot], own), designs[slot])
