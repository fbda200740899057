"""The traced core of the data pass: from one chunk of steps to its log density, scores and information."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import tensorflow as tf

from ... import schemes, transitions, unrolling
from ...curves import Fixed, Known, Learned, Linear, state
from ...curves.base import view
from ...curves.learned import follow_state
from ...data.steps import Steps
from ...distributions.information import Coordinate, coordinates, unwrap
from ...graphs import Derivatives, lightly_optimised
from ...interface import Model
from ...mistakes import tracing
from ...parameters import Array, Tensor
from . import device
from .chunk import by_cell
from .normal import Density, robust_normal
from .shocks import standardised
from .source import Source
from .traits import Traits, inspect, signature

# Up to this many learned components, the information between each pair of them is kept cell by cell.
_NARROW = 12
# More are kept if each is a parameter of its own. Those overlap strongly, as a level's cycle does with seasonal lags.
_NARROW_SCALARS = 20
# Up to this many steps, they are coarse enough for a learned curve's change within one to matter.
_COARSE = 2000
# Up to this many columns the law is unrolled. Its operations grow with the cube of that number.
_UNROLLED = 3

# Derivatives (steps, components) with respect to each learned parameter, or None where they are zero.
Blocks = list[Tensor | None]
Outputs = tuple[dict[str, Tensor], dict[str, Any]]
Traces = dict["Plan", Callable[[dict[str, Tensor]], Outputs]]
_shared: Traces = {}


@dataclass(frozen=True)
class Plan:
    """All that a trace depends on. `sampled` parameters come with their values across each step.

    `captured` has what tells apart the curves that the trace itself reads, as it does a network of the state.
    """

    model: tuple[Any, ...]
    traits: Traits
    pieces: int
    sampled: tuple[str, ...]
    captured: tuple[Any, ...] = ()
    # The bytes of the accelerator that it runs on, or 0 on a CPU.
    memory: int = 0

    @property
    def fractions(self) -> np.ndarray:
        """Where in each step the sampled parameters are given: its ends and the middles of its pieces."""
        return np.concatenate([[0.0], (np.arange(self.pieces) + 0.5) / self.pieces, [1.0]])


def plan_for(model: Model, source: Source) -> Plan:
    sample, curves = source.sample(_COARSE), model.parameter_curves.values()
    traits = inspect(model, sample)
    if model._moment_filter() is not None:  # which reads the curves by itself, and needs no kernel
        return Plan((), traits, 1, ())
    known = [curve for curve in curves if isinstance(curve, Known)]
    pieces = transitions.count_pieces(known, sample, source.size) if traits.integrates else 1
    moving = [c for c in curves if isinstance(c, Learned if traits.reads_times else Linear) and not c.is_flat]
    within = moving if traits.integrates and source.size <= _COARSE else []
    sampled = tuple(curve.parameter for curve in [*known, *within])
    own = signature(schemes.on_fitted_steps(model), sample)
    return Plan(own, traits, max(pieces, 16 if within else 1), sampled, tuple(follow_state(known)), device.memory())


def traced(model: Model, plan: Plan, example: dict[str, Tensor], own: Traces) -> Callable[[dict[str, Tensor]], Outputs]:
    """`evaluate_chunk` for any number of steps and cells. A trace that cannot be shared is kept in `own`."""
    traces = _shared if model.built_in and not plan.captured else own
    if plan not in traces:
        # A shared trace outlives the model, and so must reach it only while it is made.
        names, lent = sorted(example), [schemes.for_data_pass(model)]
        specs = [_spec(name, example[name]) for name in names]
        function = tf.function(lambda *flat: evaluate_chunk(lent[0], plan, dict(zip(names, flat))), autograph=False)
        with tracing(model):
            concrete = function.get_concrete_function(*specs)
        lent.clear()
        # Calling the function itself would check each input's type again, which takes longer than a small chunk.
        call = lightly_optimised()(concrete.inference_fn.call_with_captures)
        traces[plan] = lambda inputs: call([inputs[name] for name in names], {}, concrete.captured_inputs)
    return traces[plan]


def sums_in_order(model: Model, plan: Plan) -> bool:
    """Whether cells are summed as sorted segments. On an accelerator each such sum would copy its size to the host."""
    return not (model.has_memory or plan.memory)


def _rows_axis(name: str) -> int | None:
    """The axis of an input that runs over steps or cells."""
    return None if name.startswith(("fixed", "settings", "state")) else int(name.startswith("samples"))


def _spec(name: str, example: Tensor) -> tf.TensorSpec:
    shape = [None if axis == _rows_axis(name) else size for axis, size in enumerate(example.shape)]
    return tf.TensorSpec(shape, example.dtype)


def evaluate_chunk(model: Model, plan: Plan, inputs: dict[str, Tensor]) -> Outputs:
    """The chunk's share of the fields of `Sums`, and the fields of `Rows` that it comes from.

    The steps are independent given the parameters, so one backward pass gives each step's own derivatives.
    """
    steps, curves = Steps(**{name: inputs.get(name) for name in Steps._fields}), model.parameter_curves
    names = [name for name, curve in curves.items() if isinstance(curve, Learned)]
    widths, density = [len(curves[name].labels) for name in names], partial(_density, model, plan, inputs)
    if not (found := _unrolled(model, plan, inputs, names)):
        values = [_unconstrained(name, curves[name].is_flat, inputs) for name in names]
        found = values, density(values)
    values, law = found

    def targets(law: Density) -> list[Tensor]:
        """What is differentiated: the coordinates, and the log density unless their scores are known."""
        own = [c.value if c.value.shape.rank else tf.broadcast_to(c.value, tf.shape(steps.t)) for c in law.coordinates]
        return own if law.scores else [*own, law.log_prob]

    if model.has_memory:
        increments = tf.unstack(inputs["settings"])[2:]
        jacobians = _differences(lambda moved: targets(density(moved)), values, targets(law), increments)
    else:
        jacobians = [*map(Derivatives(values).of, targets(law))]
    score = jacobians[-1]
    if law.scores:
        score = [_total([_times(j[i], s) for j, s in zip(jacobians, law.scores)]) for i in range(len(values))]
    zeros = [tf.zeros_like(value) for value in values]
    score = [zero if block is None else block for block, zero in zip(score, zeros)]
    # The information is a sum of squares of these directions, each times its factor.
    directions = [(j, axis.information) for j, axis in zip(jacobians, law.coordinates)] or [(score, None)]
    log_prob = law.log_prob
    if steps.weight is not None:
        log_prob, score = log_prob * steps.weight, [_times(block, steps.weight) for block in score]
        directions = [(j, steps.weight if factor is None else steps.weight * factor) for j, factor in directions]

    cells = tf.shape(inputs["level:" + names[0]])[0]
    summed = _narrow_sums if sum(widths) <= (_NARROW if max(widths) > 1 else _NARROW_SCALARS) else _wide_sums
    sums, rows = summed(
        score,
        directions,
        zeros,
        partial(by_cell, cell=inputs["cell"], cells=cells, in_order=sums_in_order(model, plan)),
    )
    sums |= {"log_prob": tf.reduce_sum(log_prob), "largest": tf.maximum(tf.reduce_max(law.squared_residuals), 0.0)}
    return sums, rows | {"log_prob": log_prob, "squared_residuals": law.squared_residuals, "shocks": law.shocks}


def _density(model: Model, plan: Plan, inputs: dict[str, Tensor], values: list[Tensor]) -> Density:
    """At these unconstrained `values` of the learned parameters."""
    steps, model = Steps(**{name: inputs.get(name) for name in Steps._fields}), with_tables(model, inputs)
    names = [name for name, curve in model.parameter_curves.items() if isinstance(curve, Learned)]
    source = _source(model.parameter_curves, plan, dict(zip(names, values)), inputs)
    distribution = transitions.transition(model, steps, source, plan.pieces)
    if plan.traits.normal:
        clip, floor, *_ = tf.unstack(inputs["settings"])
        return robust_normal(distribution, steps, floor if plan.traits.crosses_zero else None, clip)
    log_prob = transitions.log_prob(distribution, steps.y)
    axes, shocks = coordinates(unwrap(distribution)[0]) or [], standardised(distribution, steps.y)
    return Density(log_prob, axes, [], tf.zeros([0], tf.float64), shocks)


def _unrolled(
    model: Model, plan: Plan, inputs: dict[str, Tensor], names: list[str]
) -> tuple[list[Tensor], Density] | None:
    """The value (steps, 1) of each component and the density there, if the law is of a few columns and unrolls."""
    is_by_row = model._separates() and not (model.has_memory or "known" in inputs or schemes.is_coarse(model))
    is_by_row = is_by_row and not follow_state(model.parameter_curves.values())
    if not (is_by_row and 1 < len(model.columns) <= _UNROLLED and plan.pieces == 1):
        return None
    curves, zeros = model.parameter_curves, tf.zeros_like(inputs["t"])
    parts = [
        [_unconstrained(name, curves[name].is_flat, inputs, slice(k, k + 1)) for k in range(len(curves[name].labels))]
        for name in names
    ]
    given = {name: value for name, value in inputs.items() if not name.startswith(("level", "slope", "extra"))}
    entries = {name: unrolling.columns(value, _rows_axis(name)) for name, value in given.items()}
    values = [np.fromiter((tf.squeeze(part, 1) for part in own), object)[None] for own in parts]
    dtypes = {name: value.dtype for name, value in given.items()}, [tf.float64] * len(values)

    def column(own: Array) -> Tensor:
        entry = tf.convert_to_tensor(own.item(), tf.float64)
        return entry if entry.shape.rank else entry + zeros

    with suppress(unrolling.NoRule):
        law = unrolling.unrolled(lambda both: _density(model, plan, *both), (entries, values), dtypes)
        axes = [Coordinate(*map(column, axis)) for axis in law.coordinates]
        shocks = tf.stack([column(own) for own in law.shocks.T], 1)
        return sum(parts, []), Density(column(law.log_prob), axes, [], tf.zeros([0], tf.float64), shocks)
    return None


def with_tables(model: Model, inputs: dict[str, Tensor]) -> Model:
    """A view of the model whose curves take the effects of the state from the tables among the `inputs`."""
    tabulated = {
        name: state.with_tables(curve, inputs["state:" + name])
        for name, curve in model.parameter_curves.items()
        if "state:" + name in inputs
    }
    return view(model, parameter_curves=dict(model.parameter_curves) | tabulated) if tabulated else model


def _unconstrained(name: str, is_flat: bool, inputs: dict[str, Tensor], components: slice | None = None) -> Tensor:
    """All or some `components` of a learned parameter at each step, as (steps, components)."""
    cell, tables = inputs["cell"], (inputs[kind + name] for kind in ("level:", "extra:", "slope:")[: 3 - is_flat])
    level, extra, *slope = tables if components is None else (table[:, components] for table in tables)
    if is_flat:
        return tf.broadcast_to(level[:1] + extra, [tf.size(cell), level.shape[1]])
    return tf.gather(level, cell) + tf.gather(slope[0], cell) * inputs["offset"][:, None] + extra


def _source(
    curves: dict[str, Any], plan: Plan, values: dict[str, Tensor], inputs: dict[str, Tensor]
) -> Callable[[str, Tensor], Tensor]:
    """The parameters as `transitions.transition` reads them, from the unconstrained `values` of the learned ones."""

    @cache
    def constrained(name: str) -> Tensor:
        if isinstance(curve := curves[name], Fixed):
            return tf.broadcast_to(inputs["fixed:" + name], [tf.size(inputs["t"]), len(curve.labels)])
        return curve.constraint.forward(values[name])

    def source(name: str, fraction: Tensor) -> Tensor:
        if name in plan.sampled:
            samples = _sample_at(inputs["samples:" + name], fraction, plan)
            return curves[name].constraint.forward(values[name] + samples) if name in values else samples
        value = constrained(name)
        if fraction is None:
            return value
        if not tf.is_tensor(fraction) and plan.pieces == 1:
            return tf.expand_dims(value, 0)
        return value + tf.zeros_like(fraction)[..., None]

    return source


def _sample_at(samples: Tensor, fraction: Tensor, plan: Plan) -> Tensor:
    """Values across each step (fractions, steps, components) at a `fraction` of it."""
    if fraction is None:
        return samples[0]
    if not tf.is_tensor(fraction):
        return samples[1:-1]
    knots, count = tf.constant(plan.fractions), tf.shape(samples)[1]
    left = tf.cast(tf.clip_by_value(tf.floor(fraction * plan.pieces + 0.5), 0, plan.pieces), tf.int32)
    share = (fraction - tf.gather(knots, left)) / tf.gather(np.diff(plan.fractions), left)
    flat, index = tf.reshape(samples, [-1, samples.shape[-1]]), left * count + tf.range(count)
    low, high = tf.gather(flat, index), tf.gather(flat, index + count)
    return low + share[..., None] * (high - low)


def _differences(
    function: Callable[[list[Tensor]], list[Tensor]], values: list[Tensor], base: list[Tensor], increments: list[Tensor]
) -> list[Blocks]:
    """Derivatives with respect to moving a parameter at all steps at once, for steps that remember earlier ones.

    Each step's derivative then is a martingale difference, just as an independent step's score is.
    """
    sizes = iter(increments)
    jacobians: list[Blocks] = [[] for _ in base]
    for i, value in enumerate(values):
        columns = []
        for unit in np.eye(value.shape[1]):
            size = next(sizes)
            moved = function([*values[:i], value + size * unit, *values[i + 1 :]])
            columns.append([(after - before) / size for after, before in zip(moved, base)])
        for k, jacobian in enumerate(jacobians):
            jacobian.append(tf.stack([column[k] for column in columns], axis=1) if columns else None)
    return jacobians


def _times(block: Tensor | None, factor: Tensor) -> Tensor | None:
    """Each row of a block times its factor."""
    if block is None:
        return None
    if block.shape[1] == 1:
        return tf.expand_dims(tf.squeeze(block, 1) * factor, 1)
    return block * tf.reshape(factor, [-1, 1])


def _total(terms: Blocks) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return tf.add_n(present) if present else None


def _narrow_sums(
    score: list[Tensor], directions: list[tuple[Blocks, Tensor]], zeros: list[Tensor], by_cell: Callable[..., Tensor]
) -> Outputs:
    """Column by column, which is fastest for few components and skips the pairs that are zero by structure."""

    def columns(blocks: Blocks) -> Blocks:
        result: Blocks = []
        for block, zero in zip(blocks, zeros):
            width = zero.shape[1]
            if block is None or width == 0:
                result += [None] * width
            else:
                result += [tf.reshape(block, [-1])] if width == 1 else tf.unstack(block, width, axis=1)
        return result

    scores, split = columns(score), [(columns(blocks), weight) for blocks, weight in directions]
    weighted = [[c if c is None or weight is None else c * weight for c in plain] for plain, weight in split]
    # Pairs are numbered from 1, and 0 stands for those that are zero.
    pairs: dict[str, Tensor] = {}
    numbers = np.zeros((len(scores),) * 2, int)
    for p, q in combinations_with_replacement(range(len(scores)), 2):
        factors = [(w[p], plain[q]) for w, (plain, _) in zip(weighted, split)]
        terms = [left * right for left, right in factors if left is not None and right is not None]
        if terms or p == q:
            numbers[p, q] = numbers[q, p] = len(pairs) + 1
            pairs[f"{p},{q}"] = tf.add_n(terms) if terms else tf.zeros_like(scores[p])
    sums = {
        "score": by_cell(scores),
        "pairs": tf.gather(tf.pad(by_cell([*pairs.values()]), [[1, 0], [0, 0]]), numbers),
        "squares": tf.stack([tf.reduce_sum(tf.square(column)) for column in scores]),
    }
    return sums, {"score": scores, "pairs": pairs}


def _wide_sums(
    score: list[Tensor], directions: list[tuple[Blocks, Tensor]], zeros: list[Tensor], by_cell: Callable[..., Tensor]
) -> Outputs:
    """As matrices, with the information between components summed over all cells."""

    def matrix(blocks: Blocks) -> Tensor:
        return tf.concat([zero if block is None else block for block, zero in zip(blocks, zeros)], axis=1)

    scores = matrix(list(score))
    roots = [matrix(blocks) if w is None else _times(matrix(blocks), tf.sqrt(w)) for blocks, w in directions]
    information = tf.add_n([tf.square(root) for root in roots])
    cell_scores, cell_information = tf.unstack(tf.transpose(by_cell([scores, information]), [0, 2, 1]), 2)
    sums = {
        "score": cell_scores,
        "information": cell_information,
        "total": tf.add_n([tf.matmul(root, root, transpose_a=True) for root in roots]),
        "squares": tf.reduce_sum(tf.square(scores), axis=0),
    }
    return sums, {"score": tf.transpose(scores), "diagonal": tf.transpose(information)}
