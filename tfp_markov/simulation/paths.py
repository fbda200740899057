"""Draws paths block by block, so that little memory is needed beside the result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from .. import transitions
from ..data.steps import Steps
from ..errors import InputError
from ..interface import Model
from ..parameters import Array
from ..progress import progress
from .move import is_hidden, move, observed
from .noise import Noise
from .recursions import Recursion
from .stepper import Reading, Stepper, stepper_for

# So many parameter values are read at once, and so many states are drawn at once.
_CHUNK = 1 << 18
_BLOCK = 1 << 17
# From this many steps on, compiling the loop with XLA takes less time than it saves.
_COMPILE = 4000


def run(
    model: Model,
    steps: Steps,
    start: Array,
    random: np.random.Generator,
    shifts: dict[str, Array] | None = None,
    noise: Array | None = None,
    every: int = 1,
) -> Array:
    """The state after each step, as (paths, steps) or (paths, steps, d).

    `start` is (paths, [order,] [d]), newest first, or a hidden state (paths, h). `shifts` (paths, steps, components)
    move learned parameters on their unconstrained scale. `noise` (paths, steps, ...) gives the standard Normal
    numbers. With `every`, only the last of each so many steps is kept, and `shifts` has one row for each that is.
    """
    dimension = len(model.columns)
    out = np.empty((steps.size // every, len(start), *([dimension] if dimension > 1 else [])))
    fill(out, model, steps, start, random, shifts, noise, every)
    return out.swapaxes(0, 1)


def fill(
    out: Array,
    model: Model,
    steps: Steps,
    start: Array,
    random: np.random.Generator,
    shifts: dict[str, Array] | None,
    noise: Array | None,
    every: int,
) -> None:
    """`run`, written into `out` with time on the first axis."""
    steps = Steps(steps.t, steps.dt, steps.span, covariates=steps.covariates, series=steps.series)
    source = Noise(random, noise)
    if is_hidden(model):
        start = np.pad(start, [(0, 0), (0, len(model.columns))])
    if model.order:
        blocks = _chain(model, steps, np.array(start, float), shifts or {}, source, every)
    else:
        blocks = _independent(model, steps, len(start), shifts or {}, source)
    done, before = 0, observed(model, start[None])[0]
    with progress(f"Simulating {type(model).__name__}", total=steps.size, unit="step") as bar:
        for block in blocks:
            if not np.isfinite(block).all():
                raise InputError(_explain(model, steps.take(slice(done, None)), before, block))
            kept = block[(-done - 1) % every :: every]
            out[done // every :][: len(kept)] = kept
            done, before = done + len(block), block[-1]
            bar.update(len(block))


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _independent(model: Model, steps: Steps, paths: int, shifts: dict[str, Array], noise: Noise) -> Iterator[Array]:
    """Observations that do not depend on earlier ones: every time and path is one row of a batch."""
    for rows in _slices(steps.size, max(_BLOCK // paths // len(model.columns) ** 2, 1)):
        count = rows.stop - rows.start
        step = steps.take(rows).map(lambda field: tf.constant(field.repeat(paths, 0)))
        moved = {name: shift[:, rows].swapaxes(0, 1).reshape(count * paths, -1) for name, shift in shifts.items()}

        def normals(width: int, count: int = count) -> Any:
            return tf.constant(noise.take(count, paths, width).reshape(-1, width), tf.float64)

        source = transitions.from_curves(model.parameter_curves, step, moved)
        block = move(model, step, source, 1, normals, noise.seeds()).numpy()
        yield block.reshape(count, paths, *block.shape[1:])


def _chain(
    model: Model, steps: Steps, state: Array, shifts: dict[str, Array], noise: Noise, every: int
) -> Iterator[Array]:
    paths = len(state)
    pieces = _pieces(model, steps, state)
    # A power of two, so that XLA meets few shapes.
    size = 1 << int(np.log2(np.clip(_BLOCK // state.size, 1, 4096)))
    chunk = max(_CHUNK // (pieces * (paths if shifts else 1) * len(model.columns) ** 2), 1)
    size = min(size, 1 << int(np.log2(chunk)))
    stepper = None
    for rows in _slices(steps.size, chunk - chunk % size):
        part = steps.take(rows)
        moved = {name: shift[:, np.arange(rows.start, rows.stop) // every] for name, shift in shifts.items()}
        reading = Reading(model, part, state, pieces, moved)
        stepper = stepper or stepper_for(model, part, state, pieces, reading)
        if recursion := stepper.recursion:
            blocks = _recurred(recursion, stepper.coefficients(part, reading.values, recursion.at), state, noise)
        else:
            blocks = _looped(model, stepper, part, reading.values, state, noise, size, steps.size >= _COMPILE)
        for block in blocks:
            state = block[-1]
            yield observed(model, block)


def _pieces(model: Model, steps: Steps, state: Array) -> int:
    """Into how many pieces the model cuts a step, if it does."""
    counts = [1]

    def count() -> int:
        counts.append(transitions.pieces_for(model, steps))
        return 1

    if not all(curve.is_flat for curve in model.parameter_curves.values()):
        Reading(model, steps.take(slice(0, 1)), state, count, {})
    return counts[-1]


def _recurred(recursion: Recursion, coefficients: dict[str, Array], state: Array, noise: Noise) -> Iterator[Array]:
    for rows in _slices(max(map(len, coefficients.values())), max(_BLOCK // len(state), 1)):
        with np.errstate(all="ignore"):
            block = recursion.run(state, noise, **{name: part[rows] for name, part in coefficients.items()})
        state = block[-1]
        yield block


def _looped(
    model: Model,
    stepper: Stepper,
    steps: Steps,
    values: list[Array],
    state: Array,
    noise: Noise,
    size: int,
    compiled: bool,
) -> Iterator[Array]:
    for rows in _slices(steps.size, size):
        count = rows.stop - rows.start
        # XLA compiles for each shape, so a short last block repeats its last step.
        padded = np.minimum(np.arange(size if compiled else count), count - 1)
        normals = noise.take(count, len(state), stepper.width)
        normals = normals if len(padded) == count else normals[padded]
        own = rows.start + padded
        inputs = steps.take(own), [value[own] for value in values], state, normals, noise.seeds(len(own))
        block = stepper.loop(model, *inputs, compiled)[:count]
        state = block[-1]
        yield block


def _explain(model: Model, steps: Steps, before: Array, block: Array) -> str:
    row, path = np.argwhere(~np.isfinite(block))[0, :2]
    last = np.array2string((block[row - 1] if row else before)[path], precision=3)
    time = model.axis.label(steps.time(1.0)[row], steps.dt[row])
    return (
        f"Path {path} of {type(model).__name__} is no longer finite at time {time}, after the value {last}. "
        "It has exploded, or has left the range in which the model is defined.\n"
        "Check the parameters and x0. If the steps are approximate, use more `substeps`, an exact density, "
        "or density='matched' in a class that declares its `support`."
    )
