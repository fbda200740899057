"""Checks what a user asks to simulate, and turns it into steps and starting states."""

from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import tables, transitions
from ..curves import Learned
from ..curves.given import given_dimension
from ..data import TimeAxis, Trajectory
from ..data.columns import as_columns
from ..data.steps import Steps
from ..errors import InputError
from ..interface import Model, MomentFilter
from ..limits import check_count, check_seed, require_memory
from ..parameters import Array
from ..tables import time_axis
from . import stationarity
from .noise import Noise
from .paths import fill


class Request(NamedTuple):
    """Checked `steps`, which lead from `start` to the last rows of `out` (times, paths, [d]), and any given `noise`."""

    steps: Steps
    start: Array
    out: Array
    substeps: int
    noise: Array | None


def simulate(model: Model, t: Any, x0: Any, paths: int, seed: int | None, substeps: int = 1) -> Array:
    """Paths of the model's curves as they are, at any times."""
    check_seed(seed)
    request = checked(model, t, x0, paths, substeps)
    along_curves(model, request, np.arange(request.steps.size), np.random.default_rng(seed))
    return request.out.swapaxes(0, 1)


def along_curves(
    model: Model, request: Request, rows: Array, random: np.random.Generator, parameter_uncertainty: bool = False
) -> Array:
    """`draw`, with the model's own curves or draws of them."""
    if not parameter_uncertainty or not len(rows):
        return draw(model, request, rows, random, {})
    shifts = tables.draw_shifts(model, request.steps.t[rows], len(request.start), random.spawn(1)[0])
    steps = request.steps.take(rows)
    shifts = stationarity.recentred(model, steps, stationarity.restrained(model, steps, shifts, 1, {}))
    return draw(model, request, rows, random, shifts)


def draw(
    model: Model,
    request: Request,
    rows: Array,
    random: np.random.Generator,
    shifts: dict[str, Array],
    noise: Array | None = None,
) -> Array:
    """Takes the steps `rows` of a request, and returns the start of those that follow. `noise` replaces its own."""
    steps, start, out, substeps, given = request
    if not len(rows):
        return start
    if noise is None and given is not None:
        noise = given[:, (rows[:, None] * substeps + np.arange(substeps)).ravel()]
    # Steps in their order are written in place, since the result may fill the memory.
    own = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
    part = out[-steps.size :][own]
    end = fill(part, model, cut(steps.take(own), substeps), start, Noise(random, noise), shifts, substeps)
    if own is rows:
        out[-steps.size :][rows] = part
    if model.order > 1:
        return np.concatenate([part[: -model.order - 1 : -1].swapaxes(0, 1), start], 1)[:, : model.order]
    return end


def checked(
    model: Model,
    t: Any,
    x0: Any,
    paths: int,
    substeps: int,
    noise: Any = None,
    covariates: Any = None,
    parameter_uncertainty: bool = False,
) -> Request:
    """The request of `model.simulate`, whose arguments these are."""
    check_count("paths", paths)
    check_count("substeps", substeps)
    if substeps > 1 and not model.takes_substeps:
        name = type(model).__name__
        raise InputError(f"substeps cut the steps of an SDE for accuracy, and {name} needs none. Leave them out.")
    paths, substeps = int(paths), int(substeps)
    _require_room(length_hint(t), paths, substeps)

    fitted = model.fitted is not None
    if not fitted:
        _require_given(model)
    axis = time_axis(model, t)
    index = axis.index(t)
    times = axis.numbers(index)
    if not len(times) or not np.isfinite(times).all():
        raise InputError("t must hold at least one time, and only finite ones.")
    if fitted and isinstance(x0, pd.Series | pd.DataFrame) and sorted(map(str, x0.keys())) == sorted(model.columns):
        x0 = x0.set_axis(x0.keys().astype(str), axis=x0.ndim - 1)[list(model.columns)]
    x0 = None if x0 is None or (fitted and not model.order) else _numbers(x0, "x0")
    hidden = model._moment_filter()
    hidden = hidden if hidden and hidden.has_initial_law else None
    if not fitted:
        if covariates is not None:
            model.covariate_names = as_columns(covariates, "covariates", len(times), lambda row: f"in row {row}")[1]
        if hidden and not model.columns:
            model._bind_columns(["x"])
        dimension = hidden.observed_width() if hidden else _dimension(model, x0, paths, times)
        model._bind_columns(["x"] if dimension == 1 else [str(k) for k in range(dimension)])
    dimension = len(model.columns)
    components = sum(len(c.labels) for c in model.parameter_curves.values() if isinstance(c, Learned))
    _require_room(len(times), paths, substeps, dimension + 3 * components * parameter_uncertainty)

    steps = steps_between(axis, index) if model.order else Steps(times, np.zeros(len(times)))
    if covariates is not None:
        table = covariates_of(model, covariates, len(times))
        steps = steps._replace(covariates=table[: steps.size], ahead=table[1:] if model._moment_filter() else None)
    steps = _with_opening(steps, hidden) if hidden else steps
    if noise is not None:
        noise = _numbers(noise, "noise")
        if noise.ndim > 3 or noise.shape[:2] != (paths, steps.size * substeps):
            raise InputError(
                f"noise must have the shape (paths, steps) = {paths, steps.size * substeps}, with a last axis for "
                f"several sources of noise, but it has the shape {noise.shape}."
            )
    out = np.empty((len(times), paths, *([dimension] if dimension > 1 else [])))
    if hidden:
        return Request(steps, _hidden_start(model, x0, paths, hidden.system.size), out, substeps, noise)
    start = _start(model, x0, paths) if model.order else np.zeros(paths)
    if model.order:
        out[0] = start[:, 0] if model.order > 1 else start
    if (state := model._hidden_state()) is not None:
        start = state._begin(start)
    return Request(steps, start, out, substeps, noise)


def _with_opening(steps: Steps, hidden: MomentFilter) -> Steps:
    """The `steps` after one that leads from a hidden state's initial law to the first observation."""
    if not steps.size:
        raise InputError("t must hold at least two times.")
    first, lead = steps.take(slice(1)), np.array([hidden.lead(steps.dt)])
    first = first._replace(t=first.t - lead, dt=lead, span=None if first.span is None else lead)
    return Steps.joined([first._replace(ahead=first.covariates), steps])


def _hidden_start(model: Model, x0: Array | None, paths: int, size: int) -> Array:
    """The hidden states (paths, h) that `x0` gives in place of the initial law. NaN stands for a draw from that."""
    try:
        if x0 is not None and size > 1 and x0.shape[-1:] != (size,):
            raise ValueError
        return np.broadcast_to(np.nan if x0 is None else x0.reshape(-1, size), (paths, size))
    except ValueError:
        raise InputError(
            f"x0 is the hidden state of {type(model).__name__}, so it needs the shape ({size},) or {paths, size}. "
            "Leave it out to draw it from the initial law, or use `scenarios` to go on from the data."
        ) from None


def steps_between(axis: TimeAxis, times: Any) -> Steps:
    """The steps from each of `times` to the next, on the clock of `axis`."""
    t = axis.numbers(times)
    span = np.diff(t)
    if not (span > 0).all():
        row = int(np.argmin(span > 0))
        raise InputError(
            f"The times must increase, but {axis.label(t[row + 1])} at position {row + 1} follows "
            f"{axis.label(t[row])}. Sort them, and remove repeated ones."
        )
    return Steps(t[:-1], axis.lengths(times), span if axis.clock != "calendar" else None)


def cut(steps: Steps, substeps: int) -> Steps:
    if substeps == 1:
        return steps
    fine = steps.map(lambda field: field.repeat(substeps, 0))
    starts = fine.time(np.tile(np.arange(substeps) / substeps, steps.size))
    return fine._replace(t=starts, dt=fine.dt / substeps, span=None if fine.span is None else fine.span / substeps)


def _numbers(value: Any, name: str) -> Array:
    try:
        numbers = np.asarray(value, float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be a number or an array of numbers.") from None
    if not numbers.size or not np.isfinite(numbers).all():
        raise InputError(f"{name} is empty, missing or infinite. Give finite numbers.")
    return numbers


def _require_room(times: int, paths: int, substeps: int, width: int = 1) -> None:
    request = f"{paths:,} path(s) of {times * substeps:,} steps"
    require_memory(times * (paths * width + 4 * substeps), request, "Ask for fewer paths or steps at a time.")


def _require_given(model: Model) -> None:
    # A parameter of pairs has no component in one dimension, and otherwise says so itself when it is read.
    curves = model.parameter_curves.items()
    if free := [name for name, c in curves if isinstance(c, Learned) and c.labels and c.constraint.shape != "pairs"]:
        raise InputError(f"{type(model).__name__} has no value for {', '.join(free)}. Call fit first, or give one.")


def _dimension(model: Model, x0: Array | None, paths: int, times: Array) -> int:
    """The number of coordinates of a model that has seen no data: from x0, or else from its parameters."""
    if model.univariate:
        return 1
    if x0 is not None and x0.ndim > (model.order > 1):
        if x0.shape == (paths,) and paths > 10:
            raise InputError(
                f"x0 could be {paths} starts or one start with {paths} coordinates. "
                f"Give it the shape ({paths}, 1) or (1, {paths})."
            )
        return x0.shape[-1]
    return given_dimension(model.parameter_curves.values(), times)


class _Starts(Trajectory):
    """Starting states in the form that a model checks."""

    def where(self, row: int) -> str:
        return "in x0"


def _start(model: Model, x0: Array | None, paths: int) -> Array:
    """The starting states as (paths, [order,] [d]), newest first."""
    if x0 is None:
        raise InputError(f"{type(model).__name__} needs x0, the state at the first time.")
    dimension = len(model.columns)
    shape = (paths, *([model.order] if model.order > 1 else []), *([dimension] if dimension > 1 else []))
    if dimension == 1 and x0.shape[-1:] == (1,):
        x0 = x0[..., 0]
    try:
        start = np.broadcast_to(x0, shape)
    except ValueError:
        raise InputError(
            f"x0 has the shape {x0.shape}. Give one start of the shape {shape[1:]}, or one for each path, {shape}."
        ) from None
    states = np.unique(start.reshape(-1, dimension), axis=0) if x0.ndim else start.reshape(-1, dimension)[:1]
    checked = _Starts(np.arange(len(states)), states)
    checked.columns = list(model.columns)
    model.check(checked)
    return start[:, ::-1] if model.order > 1 else start


def covariates_of(model: Model, given: Any, count: int) -> Array:
    """The user's covariates in the model's order. Unnamed ones are taken to be in it."""
    values, names = as_columns(given, "covariates", count, lambda row: f"in row {row}")
    wanted = list(model.covariate_names)
    used = set(transitions.covariates_used(model))
    if not hasattr(given, "keys") and len(names) == len(wanted):
        names = wanted
    if not wanted or not used <= set(names):
        raise InputError(f"The model was fitted with the covariates {wanted}, but got {names}.")
    return _numbers(values[:, [names.index(name) if name in names else 0 for name in wanted]], "covariates")
