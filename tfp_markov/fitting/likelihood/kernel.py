"""The traced core of the data pass: from one chunk of steps to its log density, scores and information."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import Fixed, Known, Learned
from ...data.steps import Steps
from ...distributions.information import Coordinate, coordinates, unwrap
from ...interface import Model
from ...mistakes import tracing
from ...parameters import Tensor
from .traits import Traits

# Up to this many learned components, the information between each pair of them is kept cell by cell.
NARROW = 12

Blocks = list[Tensor | None]


@dataclass(frozen=True)
class Plan:
    """All that a trace depends on. `sampled` parameters come with their values across each step."""

    model: tuple[Any, ...]
    traits: Traits
    pieces: int
    sampled: tuple[str, ...]

    @property
    def fractions(self) -> np.ndarray:
        """Where in each step the sampled parameters are given: its ends and the middles of its pieces."""
        return np.concatenate([[0.0], (np.arange(self.pieces) + 0.5) / self.pieces, [1.0]])


_kernels: dict[Plan, Callable[..., Any]] = {}


def traced(model: Model, plan: Plan, example: dict[str, Any]) -> Callable[..., Any]:
    """`evaluate_chunk` for any number of steps and cells."""
    if plan in _kernels:
        return _kernels[plan]

    def loosened(name: str, tensor: Tensor) -> tf.TensorSpec:
        shape = tensor.shape.as_list()
        if shape and not name.startswith(("fixed", "epsilon")):
            shape[name.startswith("samples")] = None
        return tf.TensorSpec(shape, tensor.dtype)

    function = tf.function(lambda inputs: evaluate_chunk(model, plan, inputs), autograph=False)
    with tracing(model):
        concrete = function.get_concrete_function({name: loosened(name, tensor) for name, tensor in example.items()})
    names = sorted(example)

    def kernel(inputs: dict[str, Tensor]) -> dict[str, Any]:
        # Calling the function itself would check each input's type again, which takes longer than a small chunk.
        return concrete._call_flat([inputs[name] for name in names], concrete.captured_inputs)

    if model.built_in:
        _kernels[plan] = kernel
    return kernel


def evaluate_chunk(model: Model, plan: Plan, inputs: dict[str, Tensor]) -> dict[str, Any]:
    """Sums over the chunk, and the values per step that they come from.

    The steps are independent given the parameters, so one backward pass gives each step's own derivatives.
    """
    steps = Steps(**{name: inputs.get(name) for name in Steps._fields})
    curves = model.parameter_curves
    names = [name for name, curve in curves.items() if isinstance(curve, Learned)]
    widths = [len(curves[name].labels) for name in names]
    values = [_unconstrained(name, curves[name].is_flat, inputs) for name in names]
    by_differences = model.has_memory

    def targets(values: list[Tensor]) -> tuple[Tensor, list[Coordinate], list[Tensor], Tensor]:
        source = _source(curves, plan, dict(zip(names, values)), inputs)
        distribution = transitions.transition(model, steps, source, plan.pieces)
        if plan.traits.normal:
            return _normal(distribution, steps, inputs, plan.traits.crosses_zero)
        log_prob = transitions.log_prob(distribution, steps.y)
        return log_prob, coordinates(unwrap(distribution)[0]) or [], [], tf.zeros([0], tf.float64)

    def differentiable(result: tuple[Any, ...]) -> list[Tensor]:
        shape = tf.shape(steps.t)
        own = [tf.broadcast_to(c.value, shape) if c.value.shape.rank < 1 else c.value for c in result[1]]
        return own if plan.traits.normal else [*own, result[0]]

    result = log_prob, axes, axis_scores, squared_residuals = targets(values)
    if by_differences:
        jacobians = _differences(lambda moved: differentiable(targets(moved)), values, differentiable(result), inputs)
    else:
        jacobians = [tf.gradients(target, values) for target in differentiable(result)]
    if plan.traits.normal:
        score = [_total([_times(j[i], s) for j, s in zip(jacobians, axis_scores)]) for i in range(len(names))]
    else:
        score = jacobians[-1]
    zeros = [tf.zeros_like(value) for value in values]
    score = [zero if block is None else block for block, zero in zip(score, zeros)]
    directions = [(j, axis.information) for j, axis in zip(jacobians, axes)] or [(score, None)]

    cell, cells = inputs["cell"], tf.shape(inputs["level:" + names[0]])[0]

    def by_cell(rows: Tensor) -> Tensor:
        if by_differences:
            return tf.math.unsorted_segment_sum(rows, cell, cells)
        sums = tf.math.segment_sum(rows, cell)
        return tf.pad(sums, [[0, cells - tf.shape(sums)[0]]] + [[0, 0]] * (rows.shape.rank - 1))

    summed = _narrow_sums if sum(widths) <= NARROW else _wide_sums
    outputs = summed(score, directions, zeros, by_cell)
    outputs["sums"]["log_prob"] = tf.reduce_sum(log_prob)
    outputs["sums"]["largest"] = tf.maximum(tf.reduce_max(squared_residuals), 0.0)
    outputs["rows"] |= {"log_prob": log_prob, "squared_residuals": squared_residuals}
    return outputs


def _unconstrained(name: str, is_flat: bool, inputs: dict[str, Tensor]) -> Tensor:
    """A learned parameter at each step, as (steps, components)."""
    level, extra, cell = inputs["level:" + name], inputs["extra:" + name], inputs["cell"]
    if is_flat:
        return tf.broadcast_to(level[:1] + extra, [tf.size(cell), level.shape[1]])
    return tf.gather(level, cell) + tf.gather(inputs["slope:" + name], cell) * inputs["offset"][:, None] + extra


def _source(
    curves: dict[str, Any], plan: Plan, values: dict[str, Tensor], inputs: dict[str, Tensor]
) -> Callable[[str, Tensor], Tensor]:
    constrained: dict[str, Tensor] = {}

    def source(name: str, fraction: Tensor) -> Tensor:
        curve = curves[name]
        if name in plan.sampled:
            samples = _sample_at(inputs["samples:" + name], fraction, plan)
            return samples if isinstance(curve, Known) else curve.constraint.forward(values[name] + samples)
        if name not in constrained:
            if isinstance(curve, Fixed):
                value = tf.broadcast_to(inputs["fixed:" + name], [tf.size(inputs["t"]), len(curve.labels)])
            else:
                value = curve.constraint.forward(values[name])
            constrained[name] = value
        value = constrained[name]
        if fraction is None:
            return value
        if not tf.is_tensor(fraction) and plan.pieces == 1:
            return value[None]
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


def _normal(
    distribution: Any, steps: Steps, inputs: dict[str, Tensor], floored: bool
) -> tuple[Tensor, list[Coordinate], list[Tensor], Tensor]:
    """Log density, coordinates, their scores and the squared residuals of a Normal transition, made robust.

    A squared residual beyond `clip` counts as `clip` towards the scale. `floor` is added to both the squared
    residual and the variance, which keeps the scores unbiased and takes away the poles where the scale is zero.
    """
    normal, pull_back = unwrap(distribution)
    outcome = pull_back(steps.y)
    location, scale = (tf.broadcast_to(part, tf.shape(outcome)) for part in (normal.loc, normal.scale))
    residual = outcome - location
    squared = tf.square(residual)
    if floored:
        floor = inputs["floor"] * (1.0 if steps.x is None else steps.dt)
        scale, squared = tf.sqrt(tf.square(scale) + floor), squared + floor
    inverse = 1 / scale
    precision = tf.square(inverse)
    squared *= precision
    clipped = tf.minimum(squared, inputs["clip"])
    excess = inputs["clip"] * tf.math.log(tf.maximum(squared * (1 / inputs["clip"]), 1.0))
    log_prob = tf.math.log(inverse) - 0.5 * (clipped + excess + np.log(2 * np.pi))
    if normal is not distribution:
        log_prob -= outcome
    axes = [Coordinate(location, precision), Coordinate(scale, 2 * precision)]
    return log_prob, axes, [residual * precision, (clipped - 1) * inverse], squared


def _differences(
    function: Callable[[list[Tensor]], list[Tensor]], values: list[Tensor], base: list[Tensor], inputs: dict[str, Any]
) -> list[Blocks]:
    """Derivatives with respect to moving a parameter at all steps at once, for steps that remember earlier ones.

    Each step's derivative then is a martingale difference, just as an independent step's score is.
    """
    sizes = iter(tf.unstack(inputs["epsilon"]))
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
) -> dict[str, Any]:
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
    pairs, cells = {}, {}
    for p, q in combinations_with_replacement(range(len(scores)), 2):
        factors = [(w[p], plain[q]) for w, (plain, _) in zip(weighted, split)]
        terms = [left * right for left, right in factors if left is not None and right is not None]
        if terms or p == q:
            pairs[f"{p},{q}"] = tf.add_n(terms) if terms else tf.zeros_like(scores[p])
            cells[p, q] = cells[q, p] = by_cell(pairs[f"{p},{q}"])
    count, nothing = range(len(scores)), tf.zeros_like(cells[0, 0])
    sums = {
        "score": tf.stack([by_cell(column) for column in scores]),
        "pairs": tf.stack([tf.stack([cells.get((p, q), nothing) for q in count]) for p in count]),
        "squares": tf.stack([tf.reduce_sum(tf.square(column)) for column in scores]),
    }
    return {"sums": sums, "rows": {"score": scores, "information": pairs}}


def _wide_sums(
    score: list[Tensor], directions: list[tuple[Blocks, Tensor]], zeros: list[Tensor], by_cell: Callable[..., Tensor]
) -> dict[str, Any]:
    """As matrices, with the information between components summed over all cells."""

    def matrix(blocks: Blocks) -> Tensor:
        return tf.concat([zero if block is None else block for block, zero in zip(blocks, zeros)], axis=1)

    scores = matrix(list(score))
    roots = [matrix(blocks) if w is None else _times(matrix(blocks), tf.sqrt(w)) for blocks, w in directions]
    information = tf.add_n([tf.square(root) for root in roots])
    sums = {
        "score": tf.transpose(by_cell(scores)),
        "information": tf.transpose(by_cell(information)),
        "total": tf.add_n([tf.matmul(root, root, transpose_a=True) for root in roots]),
        "squares": tf.reduce_sum(tf.square(scores), axis=0),
    }
    return {"sums": sums, "rows": {"score": tf.transpose(scores), "diagonal": tf.transpose(information)}}
