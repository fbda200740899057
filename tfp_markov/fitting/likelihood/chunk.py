"""One chunk of the data pass: its steps, their results, and the sums for terms and series that follow from them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from ...curves.terms import Cycle
from ...data.steps import Steps
from ...parameters import Array, Tensor
from ..smoothing.grid import Grid
from .point import Point

# From this chunk on, memory matters more than the cost of copying.
_LEAN_FROM = 64
_MOST_CACHED_FEATURES = 100_000_000


@dataclass(eq=False)
class Chunk:
    """Steps with their tensors. `times` are where the parameters are read: at each step's start or middle."""

    number: int
    steps: Steps
    times: Array
    tensors: dict[str, Tensor]
    grid: Grid | None = None
    _features: dict[Any, Tensor] = field(default_factory=dict)

    def features(self, point: Point, integrates: bool) -> list[Tensor]:
        """Each term's features, averaged over the steps if the model `integrates` across them."""
        identities = [term.identity for _, term in point.terms]
        self._features = {key: value for key, value in self._features.items() if key in identities}
        for identity, (_, term) in zip(identities, point.terms):
            if identity not in self._features:
                span = self.tensors.get("span", self.tensors["dt"]) if integrates else None
                if span is not None and (longest := tf.reduce_max(span)) < 1.001 * tf.reduce_min(span):
                    span = longest
                self._features[identity] = term.features(tf.constant(self.times), self.tensors.get("covariates"), span)
        self._features = {key: tf.cast(value, tf.float64) for key, value in self._features.items()}
        return [self._features[identity] for identity in identities]

    def load(self) -> None:
        """Makes tensors of the steps, where they are missing."""
        for name, value in self.steps._asdict().items():
            if value is not None and name not in self.tensors:
                self.tensors[name] = tf.constant(value)

    def trim(self, point: Point) -> None:
        """Frees memory between passes. Features are kept for as many chunks as a fixed amount of it holds."""
        if self.number * self.steps.size * len(point.weights) > _MOST_CACHED_FEATURES:
            self._features = {}
        if self.number >= _LEAN_FROM:
            self.tensors = {name: tensor for name, tensor in self.tensors.items() if name.startswith("samples:")}
            self.grid = None
            if all(isinstance(term, Cycle) for _, term in point.terms):
                self._features = {key: tf.cast(value, tf.float32) for key, value in self._features.items()}


class Rows:
    """A chunk's results step by step."""

    def __init__(self, rows: dict[str, Any]) -> None:
        self.rows = rows

    def score(self, slot: int) -> Tensor:
        return self.rows["score"][slot]

    def information(self, slot: int, other: int) -> Tensor | None:
        if "diagonal" in self.rows:
            return self.rows["diagonal"][slot] if slot == other else None
        return self.rows["information"].get(f"{min(slot, other)},{max(slot, other)}")

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.rows[name])


def feature_sums(point: Point, features: list[Tensor], rows: Rows, cell: Tensor, in_order: bool) -> dict[str, Array]:
    """The score of the weights, and their information with each other and with each cell."""
    (slots, cells), count = point.values.shape, len(point.weights)
    score, gram, cross = np.zeros(count), np.zeros((count, count)), np.zeros((slots, cells, count))
    for (owner, _), columns, own in zip(point.terms, point.columns, features):
        score[columns] = tf.linalg.matvec(own, rows.score(owner), transpose_a=True)
        for slot in range(slots):
            if (information := rows.information(slot, owner)) is None:
                continue
            weighted = own * information[:, None]
            summed = (
                tf.math.segment_sum(weighted, cell) if in_order else tf.math.unsorted_segment_sum(weighted, cell, cells)
            )
            cross[slot, : len(summed), columns] = summed
            for (other_owner, _), other_columns, other in zip(point.terms, point.columns, features):
                if other_owner == slot:
                    gram[other_columns, columns] = tf.matmul(other, weighted, transpose_a=True)
    return {"feature_score": score, "feature_gram": gram, "feature_cross": cross}


def series_sums(point: Point, slots: Iterable[int], rows: Rows, series: Tensor) -> dict[str, Array]:
    """The score and the information of each series' offset in `slots`."""
    sums = np.zeros((2, *point.offsets.shape))
    for slot in slots:
        for k, values in enumerate([rows.score(slot), rows.information(slot, slot)]):
            sums[k, slot] = tf.math.unsorted_segment_sum(values, series, sums.shape[2])
    return {"by_series": sums}
