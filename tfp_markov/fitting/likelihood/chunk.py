"""One chunk of the data pass: its steps with their cached tensors, and its results step by step."""

from collections.abc import Callable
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

    def term_sums(self, point: Point, features: list[Tensor], in_order: bool, flat: list[int]) -> dict[Any, Tensor]:
        """The score of the terms' weights, and their information with each other and with each cell.

        They come in the blocks that `with_terms` takes. `flat` slots have no terms and move in all cells alike.
        """
        (slots, cells), blocks = point.values.shape, dict[Any, Tensor]()
        for term, ((owner, _), own) in enumerate(zip(point.terms, features)):
            coupled = {slot: part for slot in range(slots) if (part := self.information(slot, owner)) is not None}
            constants = tuple(slot for slot in coupled if slot in flat)
            # One product for all of them reads the features only once.
            stacked = _ops.Pack(values=[self.score[owner], *map(coupled.pop, constants)])
            blocks["score", term, constants] = _ops.MatMul(a=stacked, b=own)
            for slot, information in coupled.items():
                weighted = _ops.Mul(x=own, y=_ops.ExpandDims(input=information, axis=1))
                blocks["cross", term, slot] = _segment_sums(weighted, self.cell, cells, in_order)
                for other in (other for other in range(term + 1) if point.terms[other].slot == slot):
                    blocks["gram", term, other] = _ops.MatMul(a=features[other], b=weighted, transpose_a=True)
        return blocks

    def series_sums(self, point: Point, slots: list[int], steps: dict[str, Tensor]) -> Tensor:
        """The score and the information (2, slots, series) of each series' offset in `slots`."""
        count, size = point.offsets.shape
        rows = [[self.score[slot] for slot in slots], [self.information(slot, slot) for slot in slots]]
        sums = [dict(zip(slots, (_segment_sums(one, steps["series"], size, False) for one in own))) for own in rows]
        zeros = tf.zeros_like(sums[0][slots[0]])
        return tf.stack([tf.stack([own.get(slot, zeros) for slot in range(count)]) for own in sums])


def with_terms(sums: dict[Any, Array], point: Point) -> dict[str, Array]:
    """The `sums` with the blocks of `Rows.term_sums` put together. The first cell takes the sum for a flat slot."""
    count = len(point.weights)
    score, gram, cross = np.zeros(count), np.zeros((count, count)), np.zeros((*point.values.shape, count))
    for kind, term, other in [key for key in sums if isinstance(key, tuple)]:
        block, columns = sums.pop((kind, term, other)), point.columns[term]
        if kind == "score":
            score[columns], cross[list(other), 0, columns] = np.split(block, [1])
        elif kind == "cross":
            cross[other, : len(block), columns] = block
        else:
            gram[point.columns[other], columns], gram[columns, point.columns[other]] = block, block.T
    return sums | {"term_score": score, "term_information": gram, "term_cross": cross}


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
