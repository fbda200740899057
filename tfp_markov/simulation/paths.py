"""Draws paths block by block, so that little memory is needed beside the result."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import tensorflow as tf

from .. import schemes, transitions
from ..curves.learned import follow_state
from ..data.steps import Steps
from ..errors import InputError
from ..fitting.smoothing.algebra import small_algebra
from ..interface import COARSE, EULER, Lags, Model, Scheme
from ..parameters import Array
from ..progress import progress
from .move import is_hidden, move, observed
from .noise import Noise
from .recursions import NORMAL, Recursion, refined
from .shapes import Errors
from .stepper import Reading, Stepper, reading_for, stepper_for

# So many parameter values are read at once, and so many states are drawn at once.
_CHUNK = 1 << 18
_BLOCK = 1 << 17
# From this many steps on, compiling the loop with XLA takes less time than it saves. Substeps make each step slower.
_COMPILE, _COMPILE_SUBSTEPS = 4000, 1000
# From so many earlier states over all paths, a loop spends its time on moving them along.
_WIDE = 1 << 10


def run(
    model: Model,
    steps: Steps,
    start: Array,
    random: np.random.Generator,
    shifts: dict[str, Array] | None = None,
    noise: Array | None = None,
    origins: int = 1,
) -> Array:
    """The state after each step, as (paths, steps) or (paths, steps, d).

    `start` is (paths, [order,] [d]), newest first, or a hidden state (paths, h). `shifts` (paths, steps, components)
    move learned parameters on their unconstrained scale. `noise` (paths, steps, ...) gives the standard Normal
    numbers. With several `origins`, each has an equal run of the paths and steps of its own: `steps` holds the first
    step of every origin, then the second of every origin, and so on.
    """
    dimension = len(model.columns)
    out = np.empty((steps.size // origins, len(start), *([dimension] if dimension > 1 else [])))
    fill(out, model, steps, start, Noise(random, noise), shifts or {}, origins=origins)
    return out.swapaxes(0, 1)


def fill(
    out: Array,
    model: Model,
    steps: Steps,
    start: Array,
    noise: Noise,
    shifts: dict[str, Array],
    every: int = 1,
    origins: int = 1,
) -> Array:
    """`run`, written into `out` with time on the first axis. Returns the last state, perhaps without earlier ones.

    With `every`, only the last of each so many steps is kept, and `shifts` has one row for each that is.
    """
    steps = Steps(
        steps.t,
        steps.dt,
        steps.span,
        covariates=steps.covariates,
        series=steps.series,
        ahead=steps.ahead,
        restart=steps.restart,
    )
    if (scheme := schemes.scheme_of(model)) is not None:
        # Reading the parameters and tracing the loop must go the same way, whichever steps each of them sees.
        is_fine = not scheme.coarse and steps.dt.max() <= scheme.longest
        model = schemes.pinned(model, EULER if is_fine else Scheme(scheme.longest, True))
    elif schemes.chooses(model):
        # Without a fit, Euler's own paths show whether its scheme will do. If they explode, it will not.
        scheme, unused = COARSE, deepcopy(noise)
        with suppress(_Exploded):
            end = fill(out, schemes.pinned(model, EULER), steps, start, noise, shifts, every, origins)
            scheme = _scheme_along(out, model, steps.take(slice(None, None, every * origins)), start)
            if not scheme.coarse:
                return end
        model, noise = schemes.pinned(model, scheme), unused
    size = start.shape[-1]
    if is_hidden(model):
        start = np.pad(start, [(0, 0), (0, len(model.columns))])
    lags = None if follow_state(model.parameter_curves.values()) else model._lags()
    if model.order > 1 and start.size >= _WIDE and every == 1 and lags and lags.additive:
        blocks = _lagged(model, lags, steps, start, shifts, noise, origins)
    elif model.order:
        blocks = _chain(model, steps, np.array(start, float), shifts, noise, every, origins)
    else:
        blocks = _independent(model, steps, len(start), shifts, noise, origins)
    done, before = 0, observed(model, start[None])[0]
    with progress(f"Simulating {type(model).__name__}", total=steps.size // origins, unit="step") as bar:
        for states in blocks:
            if not np.isfinite(block := observed(model, states)).all():
                raise _Exploded(_explain(model, steps.take(slice(done * origins, None)), before, block, origins))
            kept = block[(-done - 1) % every :: every]
            out[done // every :][: len(kept)] = kept
            done, before, start = done + len(block), block[-1], states[-1]
            bar.update(len(block))
    return start[:, :size] if is_hidden(model) else start


class _Exploded(InputError):
    """A path is no longer finite."""


def _scheme_along(ends: Array, model: Model, steps: Steps, start: Array) -> Scheme:
    """The scheme that `steps` need on paths from `start` whose states after them are `ends` (steps, paths, ...)."""
    paths = min(len(start), max(_BLOCK // steps.size, 1))

    def errors(rows: Array) -> Array:
        row, path = np.divmod(rows, paths)
        states = ends[row - 1, path]
        states[row == 0] = start[path[row == 0]]
        few = steps.take(row)._replace(x=states)
        return transitions.euler_errors(model, few, transitions.from_curves(model.parameter_curves, few))

    # A few steps across a jump in the drift hardly change the law of the paths, and their moments are costly.
    return schemes.needed(steps.dt.repeat(paths), errors, power=1)


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def _of_all(steps: Steps, rows: slice, origins: int) -> Steps:
    return steps.take(slice(rows.start * origins, rows.stop * origins))


def _independent(
    model: Model, steps: Steps, paths: int, shifts: dict[str, Array], noise: Noise, origins: int
) -> Iterator[Array]:
    """Observations that do not depend on earlier ones: every time and path is one row of a batch.

    A model with lags is taken with their coefficients at zero.
    """
    lags, zero = model._lags(), tf.zeros([1, 1], tf.float64)
    for rows in _slices(
        steps.size // origins, max((_CHUNK if lags else _BLOCK) // paths // len(model.columns) ** 2, 1)
    ):
        count, part = rows.stop - rows.start, _of_all(steps, rows, origins)
        step = part.map(lambda field: tf.constant(field.repeat(paths // origins, 0)))
        step = step._replace(x=np.ones(1), history=np.ones((1, model.order))) if lags else step
        moved = {name: shift[:, rows] for name, shift in shifts.items()}

        def source(name: str, _: Any, part: Steps = part, moved: Any = moved, count: int = count) -> Any:
            if lags and name in lags.weights:
                return zero
            (value,) = Reading([(name, None)], 0, False).values(model, part, moved, paths, origins)
            return tf.constant(np.broadcast_to(value, (count, paths, value.shape[-1])).reshape(count * paths, -1))

        def normals(width: int, count: int = count) -> Any:
            return tf.constant(noise.take(count, paths, width).reshape(-1, width), tf.float64)

        block = move(model, step, source, 1, normals, noise.seeds()).numpy()
        yield block.reshape(count, paths, *block.shape[1:])


def _lagged(
    model: Model, lags: Lags, steps: Steps, start: Array, shifts: dict[str, Array], noise: Noise, origins: int
) -> Iterator[Array]:
    """Blocks of the newest states under additive `lags`: the steps without them, plus what they add to each in turn."""
    order, paths, weights = model.order, len(start), np.array([own[::-1] for own in lags.weights.values()])
    inward, outward = (np.log, np.exp) if lags.logarithmic else (np.asarray, np.asarray)
    reading = Reading([(name, None) for name in [*lags.weights, lags.centre] if name], 0, False)
    # What came before the first step is kept apart, since a forecast has it only once for all paths.
    given, values, done = inward(start[: None if start.strides[0] else 1, ::-1].T), np.zeros((0, paths)), 0
    for block in _independent(model, steps, paths, shifts, noise, origins):
        rows = slice(done, done := done + len(block))
        moved = {name: shift[:, rows] for name, shift in shifts.items()}
        read = reading.values(model, _of_all(steps, rows, origins), moved, paths, origins)
        with small_algebra():
            values = np.concatenate([values[-order:], inward(block)])
            for k, row in enumerate(range(len(values) - len(block), len(values))):
                old = given[rows.start + k :]
                terms = weights[:, len(old) :] @ values[row + len(old) - order : row]
                earlier = weights[:, : len(old)] @ old - (read[-1][k, :, 0] if lags.centre else 0.0)
                for coefficient, term, rest in zip(read, terms, earlier):
                    term += rest
                    values[row] += np.multiply(term, coefficient[k, :, 0], term)
            states = outward(values[-len(block) :, :, None])
        yield states


def _chain(
    model: Model, steps: Steps, state: Array, shifts: dict[str, Array], noise: Noise, every: int, origins: int
) -> Iterator[Array]:
    paths, steppers, pieces = len(state), dict[int, Stepper](), 1
    # Paths with their own draw of a parameter's level have their own of its shape in the state too.
    errors = Errors.of(model, shifts)
    drawn = errors.drawn(paths, noise.random)

    def read(part: Steps, pieces: int, shifts: dict[str, Array], paths: int) -> tuple[Stepper, list[Array]]:
        reading = reading_for(model, part, state, pieces)
        values = reading.values(model, part, shifts, paths, origins)
        values += [np.broadcast_to(own, (part.size // origins, *own.shape)) for own in drawn]
        if pieces not in steppers:
            steppers[pieces] = stepper_for(model, part, state, pieces, reading.width, values, [*errors.effects])
        return steppers[pieces], values

    curves, first = model.parameter_curves.values(), steps.take(slice(origins))
    by_path = paths if shifts or origins > 1 else 1
    if not all(curve.is_flat for curve in curves) and reading_for(model, first, state, 1).cuts:
        pieces = transitions.pieces_for(model, steps, coarse=by_path > 1)
    # Shifts last a whole step, so a recursion takes each path in one piece, and what the pieces add only once.
    is_split = pieces > 1 and by_path > 1 and read(first, 1, {}, origins)[0].recursion is not None
    values_per_step = max(pieces * origins, by_path) if is_split else pieces * by_path
    chunk = max(_CHUNK // (values_per_step * len(model.columns) ** 2), 1)
    compiled = steps.size >= origins * (_COMPILE_SUBSTEPS if schemes.is_coarse(model) else _COMPILE)
    # A power of two, so that XLA meets few shapes.
    size = 1 << int(np.log2(np.clip(_BLOCK // state.size, 1, min(chunk, 4096))))
    for rows in _slices(steps.size // origins, chunk - chunk % size):
        part = _of_all(steps, rows, origins)
        own = rows if every == 1 else np.arange(rows.start, rows.stop) // every
        stepper, values = read(part, 1 if is_split else pieces, {name: s[:, own] for name, s in shifts.items()}, paths)
        if stepper.recursion:
            coefficients = stepper.coefficients(part, values, origins)
            if is_split:
                plain = (read(part, count, {}, origins) for count in (1, pieces))
                coefficients = refined(coefficients, *(one.coefficients(part, own, origins) for one, own in plain))
            # No origin's paths may depend on a later origin's data, not even through the random numbers.
            noises = [noise] if origins == 1 or coefficients.keys() == NORMAL else noise.apart(origins)
            blocks = _recurred(stepper.recursion, coefficients, state, noises)
        else:
            blocks = _looped(model, stepper, part, values, state, noise, size, origins, compiled)
        for block in blocks:
            state = block[-1]
            yield block


def _recurred(
    recursion: Recursion, coefficients: dict[str, Array], state: Array, noises: list[Noise]
) -> Iterator[Array]:
    """Blocks of states. Each of the `noises` drives an equal run of the paths."""
    runs = list(zip(noises, _slices(len(state), len(state) // len(noises))))
    for rows in _slices(max(map(len, coefficients.values())), max(_BLOCK * len(runs) // len(state), 1)):
        with np.errstate(all="ignore"):
            parts = [
                recursion.run(state[own], noise, **{name: part[rows, own] for name, part in coefficients.items()})
                for noise, own in runs
            ]
        block = np.hstack(parts) if len(parts) > 1 else parts[0]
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
    origins: int,
    compiled: bool,
) -> Iterator[Array]:
    for rows in _slices(steps.size // origins, size):
        count = rows.stop - rows.start
        normals, seeds = noise.take(count, len(state), stepper.width), noise.seeds(count)
        own = _of_all(steps, rows, origins), [value[rows] for value in values]
        block = stepper.loop(model, *own, state, normals, seeds, size * compiled)
        state = block[-1]
        yield block


def _explain(model: Model, steps: Steps, before: Array, block: Array, origins: int) -> str:
    row, path = np.argwhere(~np.isfinite(block))[0, :2]
    last = np.array2string((block[row - 1] if row else before)[path], precision=3)
    step = row * origins + path * origins // len(before)
    time = model.axis.label(steps.time(1.0)[step], steps.dt[step])
    return (
        f"Path {path} of {type(model).__name__} is no longer finite at time {time}, after the value {last}. "
        "It has exploded, or has left the range in which the model is defined.\n"
        "Check the parameters and x0. If the steps are approximate, use more `substeps`, an exact density, "
        "or a class that declares its `support`."
    )
