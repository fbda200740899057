"""The data pass: all the work of a fit that grows with the number of steps."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import Fixed, Known, Learned, state
from ...curves.terms import Line
from ...data.steps import Steps
from ...distributions.moment_filter import Easing
from ...errors import InputError
from ...interface import Model
from ...parameters import Array, Tensor
from ..smoothing.grid import Grid, cell_counts
from . import device, kernel, replicas
from .calibration import calibrate
from .chunk import Chunk, Rows, with_terms
from .point import Point, Slot, Sums
from .priors import Priors
from .source import CHUNK, Source, is_continuous
from .tangents import FilterPass

NO_CLIP = 1e300
# The finite difference for a model with memory, in standard errors of one step. On a bounded parameter's scale it stays
# between both numbers. If it were fixed there, rounding would drown the effect of a rate on very short steps.
_INCREMENT, _LARGEST_INCREMENT = 1e-6, 1e-3
# Of the span: well above the error that adding up a million steps leaves in a time.
_SAME_TIME = 1e-11


@dataclass(frozen=True, eq=False)
class DataPass:
    """The log-likelihood of a model on a source of steps, as a function of a `Point` on a `grid`.

    Start from `DataPass.of(model, source)`. Other settings give another pass: `replace(data, floor=0.1)`.
    """

    model: Model
    source: Source
    plan: kernel.Plan
    slots: list[Slot]
    continuous: bool
    priors: Priors
    grid: Grid = None  # type: ignore[assignment]
    # See `robust_normal`. The floor applies only where the scale can cross zero.
    clip: float = NO_CLIP
    floor: float = 0.0
    # The rows that are left out, by the number of their chunk.
    excluded: Mapping[int, Array] = field(default_factory=dict)
    # The finite difference for each slot of a model with memory. Without them, each pass measures its own first.
    increments: Array | None = None
    # Whether the score and information of the terms' weights are summed. Otherwise they read as zero.
    sums_terms: bool = True
    # See `scoring.easing`.
    easing: Easing | None = None
    _chunks: dict[int, Chunk] = field(default_factory=dict)
    _traces: kernel.Traces = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, source: Source) -> DataPass:
        """The pass over one cell that holds all steps."""
        plan, curves = kernel.plan_for(model, source), model.parameter_curves.values()
        slots = [Slot(curve, k) for curve in curves if isinstance(curve, Learned) for k in range(len(curve.labels))]
        continuous, steps = is_continuous(plan.traits, source.sample(256)), source.sample(source.size)
        # A sample of a stream could miss the very steps that set the size of a prior.
        weak = model._weak_priors(steps) if steps.size == source.size else {}
        return cls(model, source, plan, slots, continuous, Priors.of(slots, weak)).regridded(np.zeros(0))

    @property
    def bounded(self) -> Array:
        return np.array([slot.curve.constraint.bounded for slot in self.slots], bool)

    @property
    def is_dense(self) -> bool:
        """Whether the steps go through a moment filter, which couples the cells."""
        return self.model._moment_filter() is not None

    @property
    def noises(self) -> Array:
        """Which slots are the `Noises` of a hidden state, as (2, slots)."""
        kinds = hidden.noises if (hidden := self.model._moment_filter()) else ((), ())
        return np.array([[slot.curve.parameter in names for slot in self.slots] for names in kinds], bool)

    @property
    def anchor(self) -> float | None:
        """The fraction of each step at which it reads the curves: its middle, or None for its start."""
        return 0.5 if self.plan.traits.integrates else None

    def regridded(self, cuts: Array) -> DataPass:
        """The pass with time divided at `cuts`. Cells with no step in them are merged into the next."""
        cuts = np.unique(cuts)
        sums, low, high, origin = np.zeros((3, len(cuts) + 1)), np.inf, -np.inf, np.nan
        for chunk in self.chunks():
            order = np.argsort(chunk.times) if self.source.whole else slice(None)
            times, weight = chunk.times[order], chunk.steps.weight
            origin, counts = times[0] if np.isnan(origin) else origin, cell_counts(times, cuts)
            filled, starts = counts > 0, (np.cumsum(counts) - counts)[counts > 0]
            masses = counts[filled] if weight is None else np.add.reduceat(weight[order], starts)
            sums[:, filled] += counts[filled], masses, np.add.reduceat(times - origin, starts)
            low, high = min(low, times[0]), max(high, times[-1])
        used = np.flatnonzero(sums[0])
        # Cells whose times differ only by rounding are one, as the middles of 0 to 0.3 and of 0.1 to 0.2 are.
        rounding = 8 * np.spacing(max(-low, high)) + _SAME_TIME * (high - low)
        apart = np.diff(sums[2, used] / sums[0, used]) > rounding
        counts, masses, times = np.add.reduceat(sums[:, used], np.flatnonzero(np.append(True, apart)), axis=1)
        edges = np.concatenate([[low], cuts[used[:-1][apart]], [high]])
        return replace(self, grid=Grid(edges, origin + times / counts, counts.astype(int), masses))

    def without(self, rows: Iterable[tuple[Chunk, Array]]) -> DataPass:
        """The pass without these rows of some chunks. Regrid it before use."""
        excluded, chunks = dict(self.excluded), dict(self._chunks)
        for chunk, own in rows:
            before = excluded.get(chunk.number, np.zeros(0, int))
            present = np.delete(np.arange(chunk.steps.size + len(before)), before)
            excluded[chunk.number] = np.union1d(before, present[own])
            chunks.pop(chunk.number, None)
        return replace(self, excluded=excluded, _chunks=chunks)

    def under(self, other: DataPass) -> DataPass:
        """The pass with the model of an `other`, which has the same slots."""
        return replace(self, model=other.model, plan=other.plan, slots=other.slots, _traces=other._traces)

    def for_levels(self, point: Point) -> DataPass:
        """The pass for moving only levels and lines. With many other terms it is several times as fast."""
        return replace(self, sums_terms=any(isinstance(term, Line) for _, term in point.terms))

    def score(self, point: Point, sums: Sums) -> float:
        """The log-likelihood of all steps at `point`, given the `sums` of those that are not left out."""
        whole = replace(self, excluded={}, _chunks={}).run(point) if self.excluded else sums
        return whole.log_prob - whole.opening + self.source.log_jacobian

    def on_sample(self, count: int) -> DataPass:
        """The pass over about `count` of the steps, in one cell. It is this one if there are not many more."""
        if self.source.size <= 2 * count:
            return self
        if self.source.whole:
            steps = next(iter(self.source)).take(slice(count))
        else:
            rows = slice(None, None, self.source.size // count)
            steps = Steps.joined([chunk.steps.take(rows).map(np.array) for chunk in self.chunks()])
        return replace(self, source=Source(steps, self.source.whole), excluded={}, _chunks={}).regridded(np.zeros(0))

    def scaled_to(self, sums: Sums) -> DataPass:
        """The pass with finite differences that suit the information in `sums`."""
        if not self.model.has_memory:
            return self
        per_step = np.diag(sums.total) / self.source.size
        sizes = _INCREMENT / np.sqrt(np.where(np.isfinite(per_step) & (per_step > 0), per_step, 1.0))
        return replace(self, increments=np.where(self.bounded, np.clip(sizes, _INCREMENT, _LARGEST_INCREMENT), sizes))

    def measure(self, point: Point, sums: Sums | None = None) -> Sums:
        """The sums at `point`, with information that is calibrated where the distribution has no rule for it.

        Pass the `sums` of `run` if they are at hand.
        """
        sums = sums or self.run(point)
        if self.plan.traits.has_information or not sums.is_finite:
            return sums
        return calibrate(sums, point, self.slots, self.grid.counts, self.run)

    def run(self, point: Point) -> Sums:
        """One pass. Where the distribution has no rule for its information, squared scores stand in."""
        if self.increments is None and self.model.has_memory:
            return self.scaled_to(replace(self, increments=np.full(len(self.slots), _INCREMENT)).run(point)).run(point)
        if self.is_dense:
            return self._filtered(point, next(self.chunks()))[0]
        shared, grouped = self._shared_inputs(point), [n for n, s in enumerate(self.slots) if s.curve.random_effect]
        # Squared scores are calibrated cell by cell.
        ruled = self.slots if self.plan.traits.has_information else []
        flat = [number for number, slot in enumerate(ruled) if slot.curve.is_flat and number not in point.owners]

        def chunk_sums(chunk: Chunk) -> dict[str, Any]:
            sums, rows = self._evaluate(point, chunk, shared)
            chunk.latest = None if chunk.number else (weakref.ref(self), point, rows)
            if has_terms := bool(point.terms and self.sums_terms):
                features = chunk.features(point, self.plan.traits.integrates)
                sums |= rows.term_sums(point, features, kernel.sums_in_order(self.model, self.plan), flat)
            if point.offsets.size:
                sums["by_series"] = rows.series_sums(point, grouped, chunk.tensors(self.grid, not self.source.whole))
            chunk.trim(point)
            found = device.fetch(sums, bool(self.plan.memory))
            return with_terms(found, point) if has_terms else found

        count = len(point.weights)
        totals: dict[str, Any] = {"term_score": np.zeros(count), "term_information": np.zeros((count, count))}
        totals |= {"term_cross": np.broadcast_to(0.0, (*point.values.shape, count)), "pairs": None}
        totals |= {"by_series": np.zeros((2, *point.offsets.shape))}
        totals |= replicas.total(self.model, self.chunks(), chunk_sums)
        if (pairs := totals["pairs"]) is not None:
            totals |= {"information": np.einsum("ppc->pc", pairs), "total": pairs.sum(axis=2)}
        return Sums(float(totals.pop("log_prob")), float(totals.pop("largest")), **totals)

    def rows(self, point: Point, chunks: Iterable[Chunk] | None = None) -> Iterator[tuple[Chunk, Rows]]:
        """The results step by step, for some or all chunks."""
        shared = cache(lambda: self._shared_inputs(point))
        for chunk in self.chunks() if chunks is None else chunks:
            if chunk.latest and chunk.latest[0]() is self and chunk.latest[1] is point:
                yield chunk, chunk.latest[2]
                continue
            yield chunk, (self._filtered(point, chunk) if self.is_dense else self._evaluate(point, chunk, shared()))[1]
            chunk.trim(point)

    def chunks(self) -> Iterator[Chunk]:
        size = CHUNK
        if self.plan.memory:  # as few chunks as the memory allows, but one for each replica
            share = -(-self.source.size // self.model.distribute_strategy.num_replicas_in_sync)
            size = min(device.capacity(self.plan.memory, len(self.model.columns), self.plan.pieces), share)
        for number, steps in enumerate(self.source.chunks(size)):
            chunk = self._chunks.get(number) or self._load(number, steps)
            if self.source.resident:
                self._chunks[number] = chunk
            if chunk.steps.size:
                yield chunk

    def _load(self, number: int, steps: Steps) -> Chunk:
        if self.plan.traits.counts and (broken := np.nonzero(steps.y % 1 > 0)[0]).size:
            raise InputError(transitions.explain_impossible(self.model, steps.take(broken[:1])))
        if steps.series is not None and not self.source.whole:
            steps = steps.take(np.argsort(steps.time(self.anchor), kind="stable"))
        if number in self.excluded:
            steps = steps.take(np.delete(np.arange(steps.size), self.excluded[number]))
        fractions = (self.plan.fractions if self.anchor else np.zeros(1))[:, None]
        samples = {
            "samples:" + name: curve.value(tf.constant(steps.time(fractions)), steps.covariates, steps.series)
            for name, curve in self.model.parameter_curves.items()
            if isinstance(curve, Known)
        }
        return Chunk(number, steps, steps.time(self.anchor), samples)

    def slots_of(self, name: str) -> list[int]:
        return [number for number, slot in enumerate(self.slots) if slot.curve.parameter == name]

    def _shared_inputs(self, point: Point) -> dict[str, Tensor]:
        """The kernel's inputs that are the same for all chunks, and the weights of terms and the offsets of series."""
        increments = np.full(len(self.slots), _INCREMENT) if self.increments is None else self.increments
        inputs = {"settings": np.append([self.clip, self.floor], increments)}
        for name, curve in self.model.parameter_curves.items():
            if isinstance(curve, Fixed):
                inputs["fixed:" + name] = curve.components
            elif isinstance(curve, Learned):
                values = point.values[self.slots_of(name)]
                inputs |= {"level:" + name: values.T, "extra:" + name: np.zeros((1, len(values)))}
                if not curve.is_flat:
                    inputs["slope:" + name] = self.grid.slopes(values).T
        inputs |= {f"weights:{number}": point.weights[columns, None] for number, columns in enumerate(point.columns)}
        inputs |= {f"offsets:{slot}": own[:, None] for slot, own in enumerate(point.offsets) if own.any()}
        return device.send(inputs, bool(self.plan.memory)) | self.state_tables(point)

    def state_tables(self, point: Point) -> dict[str, Tensor]:
        """The effects of the state at `point`, as `kernel.with_tables` takes them."""
        tables: dict[str, list[Tensor]] = {}
        for slot, (curve, _) in enumerate(self.slots):
            if curve.follows_state and curve.parameter not in self.plan.captured:
                terms, weights = [term for owner, term in point.terms if owner == slot], point.weights
                table = state.tabulated(terms, weights[point.owners == slot], len(self.model.columns))
                tables.setdefault("state:" + curve.parameter, []).append(table)
        return {name: tf.stack(own) for name, own in tables.items()}

    def _evaluate(self, point: Point, chunk: Chunk, shared: dict[str, Tensor]) -> tuple[dict[str, Any], Rows]:
        """The kernel's sums and rows for one chunk. Terms and offsets reach it as an "extra" for each step."""
        inputs = shared | chunk.tensors(self.grid, not self.source.whole)
        extras: dict[int, Tensor] = {}
        features = chunk.features(point, self.plan.traits.integrates)
        for number, ((slot, term), own) in enumerate(zip(point.terms, features)):
            weights = inputs.pop(f"weights:{number}")
            if isinstance(term, state.StateEffect):  # which changes within a step, and so comes as a table
                continue
            extra = tf.raw_ops.MatMul(a=own, b=weights)
            extras[slot] = extras[slot] + extra if slot in extras else extra
        for slot in np.flatnonzero(point.offsets.any(axis=1)).tolist():
            extra = tf.gather(inputs.pop(f"offsets:{slot}"), inputs["series"])
            extras[slot] = extras[slot] + extra if slot in extras else extra
        for name in {slot.curve.parameter for slot in self.slots}:
            slots = self.slots_of(name)
            if any(slot in extras for slot in slots):
                parts = [extras[s] if s in extras else tf.zeros_like(next(iter(extras.values()))) for s in slots]
                inputs["extra:" + name] = tf.concat(parts, axis=1) if len(parts) > 1 else parts[0]
            if name in self.plan.sampled:
                inputs["samples:" + name] = tf.constant(np.stack([self._across(point, s, chunk) for s in slots], -1))
        sums, rows = kernel.traced(self.model, self.plan, inputs, self._traces)(inputs)
        return sums, Rows(inputs["cell"], **rows)

    def _filtered(self, point: Point, chunk: Chunk) -> tuple[Sums, Rows]:
        chunk.filter_pass = chunk.filter_pass or FilterPass.of(self.model, chunk.steps)
        increments = np.full(len(self.slots), _INCREMENT) if self.increments is None else self.increments
        return chunk.filter_pass.run(point, self.grid, self.slots, increments, self.easing)

    def _across(self, point: Point, slot: int, chunk: Chunk) -> Array:
        """How a learned curve changes across each step, as (fractions, steps)."""
        times = chunk.steps.time(self.plan.fractions[:, None])
        change = np.interp(times, self.grid.nodes, point.values[slot])
        change -= np.interp(chunk.times, self.grid.nodes, point.values[slot])
        for (owner, term), columns in zip(point.terms, point.columns):
            if owner == slot and isinstance(term, Line):
                change += point.weights[columns] * (times - chunk.times) / term.scale
        return change
