"""One chunk of the data pass: its steps with their cached tensors, and its results step by step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from ...curves.state import StateEffect
from ...curves.terms import Cycle
from ...data.steps import Steps
from ...parameters import Array, Tensor
from ..smoothing.grid import Grid, cell_counts
from .point import Contrasts, Point

# From this chunk on (two million steps), memory matters more than the cost of copying.
_LEAN_FROM = 64
_MOST_CACHED_FEATURES = 100_000_000
# On a few thousand steps, the Python around an eager operation takes longer than the operation. These have the least.
_ops = tf.raw_ops


@dataclass(eq=False)
class Chunk:
    """Steps, the `times` at which they read the parameters, and `samples` (fractions, steps, ...) of known curves."""

    number: int
    steps: Steps
    times: Array
    samples: dict[str, Tensor]
    # The steps as a moment filter takes them, once it has.
    filter_pass: Any = None
    # The pass and the point of the last evaluation, with its rows. Only the first chunk keeps them.
    latest: tuple[Callable[[], Any], Point, Rows] | None = None
    _tensors: dict[str, Tensor] = field(default_factory=dict)
    _grid: Grid | None = None
    _features: dict[Any, Tensor] = field(default_factory=dict)

    def tensors(self, grid: Grid, in_order: bool) -> dict[str, Tensor]:
        """The fields of the steps, each step's "cell", and its "offset" from that cell's node."""
        if not self._tensors:
            self._tensors = {name: tf.constant(v) for name, v in self.steps._asdict().items() if v is not None}
        if self._grid is not grid:
            if in_order:
                counts = cell_counts(self.times, grid.edges[1:-1])
                cell, nodes = np.repeat(np.arange(len(grid), dtype=np.int32), counts), np.repeat(grid.nodes, counts)
            else:
                cell = np.searchsorted(grid.edges[1:-1], self.times, "right").astype(np.int32)
                nodes = grid.nodes[cell]
            self._tensors |= {"cell": tf.constant(cell), "offset": tf.constant(self.times - nodes)}
            self._grid = grid
        return self._tensors | self.samples

    def features(self, point: Point, integrates: bool) -> list[Tensor]:
        """Each term's features (steps, weights), averaged over each step if the model `integrates` across it."""
        kept, identities = {}, [term.identity for _, term in point.terms]
        for identity, (_, term) in zip(identities, point.terms):
            if identity not in self._features and isinstance(term, Contrasts):
                self._features[identity] = tf.gather(term.table, self.steps.series)
            elif identity not in self._features and isinstance(term, StateEffect):
                self._features[identity] = term.along_steps(self.steps.x.reshape(self.steps.size, -1)[:, term.column])
            elif identity not in self._features:
                span = self._tensors.get("span", self._tensors["dt"]) if integrates else None
                if span is not None and (longest := tf.reduce_max(span)) < 1.001 * tf.reduce_min(span):
                    span = longest
                self._features[identity] = term.features(tf.constant(self.times), self._tensors.get("covariates"), span)
            kept[identity] = tf.cast(self._features[identity], tf.float64)
        self._features = kept
        return [kept[identity] for identity in identities]

    def trim(self, point: Point) -> None:
        """Frees memory between passes. Features are kept for as many chunks as a fixed amount of it holds."""
        if self.number * self.steps.size * len(point.weights) > _MOST_CACHED_FEATURES:
            self._features = {}
        if self.number >= _LEAN_FROM:
            self._tensors, self._grid = {}, None
            if all(isinstance(term, Cycle) for _, term in point.terms):
                self._features = {key: tf.cast(value, tf.float32) for key, value in self._features.items()}


@dataclass(frozen=True, eq=False)
class Rows:
    """A chunk's results step by step. Each tensor is (steps,), and `score` has one for each slot."""

    cell: Tensor
    log_prob: Tensor
    squared_residuals: Tensor
    # In the shape of the outcomes.
    shocks: Tensor
    score: Any
    # The information: by "slot,slot" where slots are few, and otherwise only that of each slot with itself.
    pairs: dict[str, Tensor] = field(default_factory=dict)
    diagonal: Tensor = None

    def information(self, slot: int, other: int) -> Tensor | None:
        """Between two slots, or None where it is zero or was not kept."""
        if self.diagonal is not None and slot == other:
            return self.diagonal[slot]
        return self.pairs.get(f"{min(slot, other)},{max(slot, other)}")

    def term_sums(self, point: Point, features: list[Tensor], in_order: bool, flat: list[int]) -> dict[str, Array]:
        """The score of the terms' weights, and their information with each other and with each cell.

        `flat` slots have no terms and move in all cells alike, so their first cell takes the sum.
        """
        (slots, cells), count = point.values.shape, len(point.weights)
        score, gram, cross = np.zeros(count), np.zeros((count, count)), np.zeros((slots, cells, count))
        for (owner, _), columns, own in zip(point.terms, point.columns, features):
            coupled = {slot: part for slot in range(slots) if (part := self.information(slot, owner)) is not None}
            constants = [slot for slot in coupled if slot in flat]
            # One product for all of them reads the features only once.
            stacked = _ops.Pack(values=[self.score[owner], *map(coupled.pop, constants)])
            score[columns], cross[constants, 0, columns] = np.split(_ops.MatMul(a=stacked, b=own).numpy(), [1])
            for slot, information in coupled.items():
                weighted = _ops.Mul(x=own, y=_ops.ExpandDims(input=information, axis=1))
                summed = _segment_sums(weighted, self.cell, cells, in_order).numpy()
                cross[slot, : len(summed), columns] = summed
                for (other_owner, _), other_columns, other in zip(point.terms, point.columns, features):
                    if other_owner == slot and other_columns.start <= columns.start:
                        gram[other_columns, columns] = _ops.MatMul(a=other, b=weighted, transpose_a=True).numpy()
                        gram[columns, other_columns] = gram[other_columns, columns].T
        return {"term_score": score, "term_information": gram, "term_cross": cross}

    def series_sums(self, point: Point, slots: Iterable[int], series: Tensor) -> Array:
        """The score and the information (2, slots, series) of each series' offset in `slots`."""
        sums = np.zeros((2, *point.offsets.shape))
        for slot in slots:
            for k, values in enumerate([self.score[slot], self.information(slot, slot)]):
                sums[k, slot] = tf.math.unsorted_segment_sum(values, series, sums.shape[2])
        return sums


def by_cell(parts: list[Tensor], cell: Tensor, cells: Tensor, in_order: bool) -> Tensor:
    """Sums (parts, cells, ...) of `parts`, each (steps, ...)."""
    sums = tf.stack([_segment_sums(rows, cell, cells, in_order) for rows in parts])
    if not in_order:
        return sums
    missing = cells - tf.shape(sums)[1]
    return tf.pad(sums, [[0, 0], [0, missing]] + [[0, 0]] * (sums.shape.rank - 2))


def _segment_sums(rows: Tensor, cell: Tensor, cells: Tensor, in_order: bool) -> Tensor:
    """Sums by cell. Steps that are `in_order` of time are summed faster, and only up to the last one's cell."""
    if in_order:
        return _ops.SegmentSum(data=rows, segment_ids=cell)
    return _ops.UnsortedSegmentSum(data=rows, segment_ids=cell, num_segments=cells)
