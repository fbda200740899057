"""The data pass: all the work of a fit that grows with the number of steps."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import Fixed, Known, Learned, Linear, Varying
from ...curves.terms import Line
from ...data.steps import Steps
from ...errors import InputError
from ...interface import Model
from ...parameters import Array, Tensor
from ..smoothing.grid import Grid, cell_counts
from . import kernel, replicas
from .chunk import Chunk, Rows, feature_sums, series_sums
from .point import Point, Slot, Sums
from .source import Source, blur_repeats, repeats, stale_runs
from .traits import inspect, signature

# Below this many steps, they are coarse enough for a learned curve's change within one to matter.
_COARSE = 2000
NO_CLIP = 1e300


class DataPass:
    """Scores a model's learned parameters on a source of steps, and sums the results onto a grid."""

    def __init__(self, model: Model, source: Source, plan: kernel.Plan | None = None) -> None:
        self.model, self.source = model, source
        self.curves = dict(model.parameter_curves)
        self.learned = {name: curve for name, curve in self.curves.items() if isinstance(curve, Learned)}
        self.slots = [Slot(curve, k) for curve in self.learned.values() for k in range(len(curve.labels))]
        self.bounded = np.array([slot.curve.constraint.bounded for slot in self.slots], bool)
        self.plan = plan or self._plan()
        self.anchor = 0.5 if self.plan.traits.integrates else None
        self.clip, self.floor = NO_CLIP, 0.0
        self.epsilon = np.full(len(self.slots), 1e-7)
        self.passes = 0
        states = source.sample(256).y
        # Counts and categories repeat by nature.
        self.continuous = bool(self.plan.traits.has_scale or (states % 1 > 0).any())
        # By chunk, since a chunk that is loaded again finds its stretches again.
        self._stale: dict[int, list[tuple[float, float, int]]] = {}
        self.kernels: dict[kernel.Plan, Callable[..., Any]] = {}
        self._excluded: dict[int, Array] = {}
        self._chunks: dict[int, Chunk] = {}
        self.grid = self.regrid(np.zeros(0))

    @property
    def stale(self) -> list[tuple[float, float, int]]:
        """The first time, last time and number of steps of each stale stretch."""
        return sorted(run for runs in self._stale.values() for run in runs)

    def on_sample(self, count: int) -> "DataPass":
        """The same pass over a share of the steps."""
        if self.source.size <= 2 * count:
            return self
        if self.source.whole:
            steps = next(iter(self.source)).take(slice(count))
        else:
            stride = self.source.size // count
            parts = [chunk.steps.take(slice(None, None, stride)).map(np.array) for chunk in self.chunks()]
            steps = Steps.joined(parts)
        sampled = DataPass(self.model, Source(steps, self.source.whole), self.plan)
        sampled.kernels = self.kernels
        return sampled

    def regrid(self, cuts: Array) -> Grid:
        """Divides time at `cuts`. Cells with no step in them are merged into the next."""
        cuts = np.unique(cuts)
        counts, sums, low, high = np.zeros(len(cuts) + 1, int), np.zeros(len(cuts) + 1), np.inf, -np.inf
        origin = np.nan
        for chunk in self.chunks():
            times = chunk.times if not self.source.whole else np.sort(chunk.times)
            origin = times[0] if np.isnan(origin) else origin
            own = cell_counts(times, cuts)
            sums[own > 0] += np.add.reduceat(times - origin, (np.cumsum(own) - own)[own > 0])
            counts, low, high = counts + own, min(low, times[0]), max(high, times[-1])
        filled = np.flatnonzero(counts)
        edges = np.concatenate([[low], cuts[filled[:-1]], [high]])
        self.grid = Grid(edges, origin + sums[filled] / counts[filled], counts[filled])
        return self.grid

    def exclude(self, chunk: Chunk, rows: Array) -> None:
        """Leaves rows of a chunk out of later passes. Call `regrid` afterwards."""
        excluded = self._excluded.get(chunk.number, np.zeros(0, int))
        original = np.delete(np.arange(chunk.steps.size + len(excluded)), excluded)
        self._excluded[chunk.number] = np.union1d(excluded, original[rows])
        self._chunks.pop(chunk.number, None)

    def chunks(self) -> Iterator[Chunk]:
        for number, steps in enumerate(self.source):
            chunk = self._chunks.get(number) or self._load(number, steps)
            if self.source.resident:
                self._chunks[number] = chunk
            if chunk.steps.size:
                yield chunk

    def revisit(self, point: Point, visit: Callable[[Chunk, Rows], None]) -> None:
        """Shows each chunk's results, step by step, to `visit`."""
        for chunk, outputs in self.evaluate(point, self.chunks()):
            visit(chunk, Rows(outputs["rows"]))

    def run(self, point: Point) -> Sums:
        """One pass."""
        self.passes += 1
        shared = self._shared_inputs(point)

        def chunk_sums(chunk: Chunk) -> dict[str, Any]:
            outputs = self._outputs(point, chunk, shared)
            sums, rows = dict(outputs["sums"]), Rows(outputs["rows"])
            if point.terms:
                features = chunk.features(point, self.plan.traits.integrates)
                sums |= feature_sums(point, features, rows, chunk.tensors["cell"], not self.source.whole)
            if point.offsets.size:
                grouped = [number for number, slot in enumerate(self.slots) if slot.curve.random_effect]
                sums |= series_sums(point, grouped, rows, chunk.tensors["series"])
            chunk.trim(point)
            return sums

        sums = self._collect(point, replicas.total(self.model, self.chunks(), chunk_sums))
        if self.model.has_memory and sums.is_finite:
            per_step = np.diag(sums.total) / self.source.size
            self.epsilon = np.where(per_step > 0, 1e-6 / np.sqrt(np.maximum(per_step, 1e-300)), self.epsilon)
            self.epsilon = np.where(self.bounded, 1e-6, self.epsilon)
        return sums

    def evaluate(self, point: Point, chunks: Any) -> Iterator[tuple[Chunk, dict[str, Any]]]:
        """The kernel's outputs for each of `chunks`."""
        shared = self._shared_inputs(point)
        for chunk in chunks:
            yield chunk, self._outputs(point, chunk, shared)
            chunk.trim(point)

    def _outputs(self, point: Point, chunk: Chunk, shared: dict[str, Tensor]) -> dict[str, Any]:
        inputs = shared | self._chunk_inputs(point, chunk)
        if self.plan not in self.kernels:
            self.kernels[self.plan] = kernel.traced(self.model, self.plan, inputs)
        return self.kernels[self.plan](inputs)

    def _plan(self) -> kernel.Plan:
        sample = self.source.sample(2000)
        traits = inspect(self.model, sample)
        known = [curve for curve in self.curves.values() if isinstance(curve, Known)]
        sampled, pieces = [curve.parameter for curve in known], 1
        if traits.integrates:
            pieces = transitions.count_pieces(known, sample, self.source.size)
            within = [
                name
                for name, curve in self.learned.items()
                if self.source.size <= _COARSE
                and (isinstance(curve, Linear) or traits.reads_times and not curve.is_flat)
            ]
            sampled, pieces = sampled + within, max(pieces, 16 if within else 1)
        return kernel.Plan(signature(self.model, sample), traits, pieces, tuple(sampled))

    def _load(self, number: int, steps: Steps) -> Chunk:
        if self.plan.traits.counts and (broken := np.nonzero(steps.y % 1 > 0)[0]).size:
            raise InputError(transitions.explain_impossible(self.model, steps.take(broken[:1])))
        if self.continuous:
            steps = self._without_repeats(number, steps)
        if steps.series is not None and not self.source.whole:
            steps = steps.take(np.argsort(steps.time(self.anchor), kind="stable"))
        if number in self._excluded:
            steps = steps.take(np.delete(np.arange(steps.size), self._excluded[number]))
        times = steps.time(self.anchor)
        tensors = {}
        for name, curve in self.curves.items():
            if isinstance(curve, Known):
                fractions = self.plan.fractions if self.anchor else np.zeros(1)
                within = tf.constant(steps.time(fractions[:, None]))
                tensors["samples:" + name] = curve.value(within, steps.covariates, steps.series)
        return Chunk(number, steps, times, tensors)

    def _without_repeats(self, number: int, steps: Steps) -> Steps:
        repeated = repeats(steps)
        if not repeated.any():
            return steps
        runs = stale_runs(repeated) if steps.x is not None and not self.source.whole else []
        ends = [(steps.t[start], steps.take(slice(end - 1, end)).time(1.0)[0], end - start) for start, end in runs]
        self._stale[number] = [(float(start), float(end), count) for start, end, count in ends]
        # Constants keep their exact maximum likelihood wherever that exists.
        varies = any(isinstance(curve, Varying) for curve in self.learned.values())
        if varies or not self.plan.traits.normal and repeated.mean() > 0.5:
            steps = blur_repeats(steps)
        kept = np.ones(steps.size, bool)
        for start, end in runs:
            kept[start:end] = False
        if kept.sum() < 3 and self.source.size == steps.size:
            self._stale[number] = []
            return steps
        return steps.take(kept) if runs else steps

    def _slots_of(self, name: str) -> list[int]:
        return [number for number, slot in enumerate(self.slots) if slot.curve.parameter == name]

    def _shared_inputs(self, point: Point) -> dict[str, Tensor]:
        inputs = {"clip": np.float64(self.clip), "floor": np.float64(self.floor), "epsilon": self.epsilon}
        for name, curve in self.curves.items():
            if isinstance(curve, Fixed):
                inputs["fixed:" + name] = curve.components
            elif name in self.learned:
                values = point.values[self._slots_of(name)]
                inputs["level:" + name] = values.T
                inputs["extra:" + name] = np.zeros((1, len(values)))
                if not curve.is_flat:
                    inputs["slope:" + name] = self.grid.slopes(values).T
        return {name: tf.constant(value) for name, value in inputs.items()}

    def _chunk_inputs(self, point: Point, chunk: Chunk) -> dict[str, Tensor]:
        chunk.load()
        if chunk.grid is not self.grid:
            cuts = self.grid.edges[1:-1]
            if self.source.whole:
                cell = np.searchsorted(cuts, chunk.times, "right").astype(np.int32)
                nodes = self.grid.nodes[cell]
            else:
                counts = cell_counts(chunk.times, cuts)
                cell = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
                nodes = np.repeat(self.grid.nodes, counts)
            chunk.tensors |= {"cell": tf.constant(cell), "offset": tf.constant(chunk.times - nodes)}
            chunk.grid = self.grid
        inputs = dict(chunk.tensors)
        extras: dict[int, Tensor] = {}
        features = chunk.features(point, self.plan.traits.integrates)
        for (slot, _), columns, own in zip(point.terms, point.columns, features):
            extra = tf.linalg.matvec(own, point.weights[columns])
            extras[slot] = extras[slot] + extra if slot in extras else extra
        for slot in np.flatnonzero(point.offsets.any(axis=1)).tolist():
            extras[slot] = extras.get(slot, 0.0) + tf.gather(point.offsets[slot], chunk.tensors["series"])
        for name in self.learned:
            slots = self._slots_of(name)
            if any(slot in extras for slot in slots):
                parts = [extras[slot] if slot in extras else tf.zeros_like(inputs["t"]) for slot in slots]
                inputs["extra:" + name] = tf.stack(parts, axis=1)
            if name in self.plan.sampled:
                inputs["samples:" + name] = tf.constant(np.stack([self._across(point, s, chunk) for s in slots], -1))
        return inputs

    def _across(self, point: Point, slot: int, chunk: Chunk) -> Array:
        """How a learned curve changes across each step, as (fractions, steps)."""
        times = chunk.steps.time(self.plan.fractions[:, None])
        change = np.interp(times, self.grid.nodes, point.values[slot])
        change -= np.interp(chunk.times, self.grid.nodes, point.values[slot])
        for (owner, term), columns in zip(point.terms, point.columns):
            if owner == slot and isinstance(term, Line):
                change += point.weights[columns] * (times - chunk.times) / term.scale
        return change

    def _collect(self, point: Point, totals: dict[str, Array]) -> Sums:
        pairs = totals.get("pairs")
        information = totals["information"] if pairs is None else np.einsum("ppc->pc", pairs)
        by_series = totals.get("by_series", np.zeros((2, *point.offsets.shape)))
        return Sums(
            log_prob=float(totals["log_prob"]),
            largest=float(totals["largest"]),
            score=totals["score"],
            information=information,
            total=totals["total"] if pairs is None else pairs.sum(axis=2),
            pairs=pairs,
            squares=totals["squares"],
            feature_score=totals.get("feature_score", np.zeros(0)),
            feature_gram=totals.get("feature_gram", np.zeros((0, 0))),
            feature_cross=totals.get("feature_cross", np.zeros((*information.shape, 0))),
            series_score=by_series[0],
            series_information=by_series[1],
        )
