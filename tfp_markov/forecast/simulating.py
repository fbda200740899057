"""`model.simulate`: along the curves within the fitted times, and by the law of forecasts beyond them."""

from typing import Any

import numpy as np

from ..data.steps import Steps
from ..errors import InputError
from ..interface import Model
from ..limits import check_seed, require_memory
from ..parameters import Array
from ..simulation import request as requests
from . import resting
from .digests import SAME
from .forecasting import Outlook, scenarios
from .future import DRAWS, Future, states
from .observations import fitted_end
from .past import latest_rows, recall


def simulate(
    model: Model,
    t: Any,
    x0: Any = None,
    paths: int = 1,
    seed: int | None = None,
    *,
    substeps: int = 1,
    noise: Any = None,
    covariates: Any = None,
    parameter_uncertainty: bool = False,
) -> Array:
    """Random paths at the times `t`, as (paths, len(t)) or (paths, len(t), d).

    Beyond the fitted times they have the law of `forecast`, in which the parameters are uncertain and go on moving.

    Args:
        t: Increasing numbers or datetimes.
        x0: The state at `t[0]`, or one row for each path. A model of higher order takes its last states, oldest
            first. A regression needs none. For a model that names its `hidden` state it is that state, in place of
            a draw from the initial law.
        paths: How many paths to draw.
        seed: The same seed gives the same paths, and gives two models the same noise.
        substeps: Into how many steps an SDE cuts each interval of `t`, which makes approximate steps more accurate.
        noise: The standard Normal numbers that drive the steps, (paths, steps) or (paths, steps, sources of noise).
        covariates: One row for each time. By default they are held at their means, or from the last observation on at
            their last values.
        parameter_uncertainty: Whether each path follows its own draw of the curves within the fitted times.
    """
    check_seed(seed)
    has_start = (hidden := model._moment_filter()) is not None and hidden.has_initial_law and noise is None
    if has_start and substeps == 1 and (values := _after_last(model, t, x0, paths, seed, covariates)) is not None:
        return values
    request = requests.checked(model, t, x0, paths, substeps, noise, covariates, parameter_uncertainty)
    steps, random = request.steps, np.random.default_rng(seed)
    is_later = steps.time(0.5) > (np.inf if model.fitted is None else fitted_end(model))
    width, count = sum(len(curve.labels) for curve in model.parameter_curves.values()), int(is_later.sum())
    require_memory(2 * count * (paths + DRAWS) * width, f"{count:,} steps beyond the fit", "Ask for fewer.")
    if count and noise is None and substeps == 1 and (outlook := _outlook(model, t, request, covariates)):
        request.out[1:] = outlook.paths(paths, random).swapaxes(0, 1).reshape(-1, *request.out.shape[1:])
        return request.out.swapaxes(0, 1)
    start = requests.along_curves(model, request, np.flatnonzero(~is_later), random, parameter_uncertainty)
    if len(rows := np.flatnonzero(is_later)):
        rows = rows[np.argsort(steps.t[rows], kind="stable")]  # a regression takes times in any order
        errors = model.axis.errors(model.axis.index(t))
        # A hidden state's initial law adds a step before the first time.
        errors = np.pad(errors, [(0, 0), (max(steps.size - errors.shape[1], 0), 0)])
        future = _future(model, steps.take(rows), errors, rows)
        start = _with_drifts(future, start, random) if model._moment_filter() else start
        _draw(future, request._replace(start=start), rows, random)
        if resting.rests(model):
            rows = rows + len(request.out) - steps.size
            values = request.out[rows].reshape(1, len(rows), paths, -1).swapaxes(1, 2)
            request.out[rows] = (
                resting.confined(model, values, future.ends).swapaxes(1, 2).reshape(-1, *request.out.shape[1:])
            )
    return request.out.swapaxes(0, 1)


def _after_last(model: Model, t: Any, x0: Any, paths: int, seed: int | None, covariates: Any) -> Array | None:
    """The paths of a model with an initial law, if they go on from the last observation of a single series."""
    if (data := latest_rows(model) or model.fitted) is None or data.ids is not None:
        return None
    index, last = model.axis.index(t), data.x[-1]
    if len(index) < 2 or model.axis.numbers(index)[0] != data.t[-1]:
        return None
    if x0 is not None and (np.shape(x0) != np.shape(last) or not np.allclose(x0, last, rtol=SAME, atol=0)):
        return None
    given = None if covariates is None else requests.covariates_of(model, covariates, len(index))[1:]
    values = scenarios(model, index[1:], paths=paths, seed=seed, covariates=given)
    return np.concatenate([np.broadcast_to(last, values[:, :1].shape), values], axis=1)


def _with_drifts(future: Future, start: Array, random: np.random.Generator) -> Array:
    """Hidden states (paths, h), followed by draws of the drifts that a forecast carries after the first series."""
    past = recall(future.model)
    state = past.hidden_state(*next(iter(past.series().items())))
    assert state is not None
    drawn = states(*state, random.standard_normal((1, len(start), state[0].size)))
    return np.hstack([start, drawn[:, start.shape[1] :]])


def _outlook(model: Model, t: Any, request: requests.Request, covariates: Any) -> Outlook | None:
    """That of a request which goes on from the last observation of a single series.

    More is then known than `x0` tells: a hidden state, a running hold, and the latest covariates.
    """
    data, steps = latest_rows(model) or model.fitted, request.steps
    if data is None or data.ids is not None or not model.order or steps.t[0] != data.t[-1]:
        return None
    if steps.size == len(request.out):  # it starts from an initial law
        return None
    lasts = request.start if model.order > 1 else request.out[0][:, None]
    if not np.allclose(lasts, data.x[::-1][: model.order], rtol=SAME, atol=0):
        return None
    past, given = recall(model), None if covariates is None else steps.covariates
    return Outlook(past, "", past.data, model.axis.index(t)[1:], given)


def _draw(future: Future, request: requests.Request, rows: Array, random: np.random.Generator) -> None:
    """Takes the steps `rows` of a request by the law of the `future`."""
    paths, cuts, width = len(request.start), request.substeps, len(future.model.columns)
    given = None if request.noise is None else request.noise.reshape(paths, request.steps.size, cuts, -1)[:, rows]
    if given is not None and future.tracker.volatility and given.shape[-1] != width:
        raise InputError(f"Beyond the fitted times, noise needs {width} number(s) for each step: one for each column.")
    normals = None if given is None else given.sum(axis=2) / np.sqrt(cuts)
    model, shifts, shocks = future.drawn(future.posterior(random), paths, random, normals)
    if shocks is not None and cuts > 1:
        # The filter gives the shock of each whole step, and a Brownian bridge of their size leads there.
        bridge = random.standard_normal((paths, len(rows), cuts, width)) if given is None else given
        bridge = (bridge - bridge.mean(axis=2, keepdims=True)) * np.sqrt(np.mean(shocks**2, axis=0))[:, None]
        shocks = (shocks[:, :, None] / np.sqrt(cuts) + bridge).reshape(paths, -1, width)
    requests.draw(model, request, rows, random, shifts, shocks)


def _future(model: Model, steps: Steps, errors: Array, rows: Array) -> Future:
    """The `steps`, which are these `rows` of a request, given all that the model knows before they start."""
    latest = latest_rows(model)
    past = recall(model, None if latest is not None and latest.t.max() < steps.time(0.5)[0] else model.fitted)
    errors = errors[:, rows] if model.order else errors[:0]
    return Future(model, past.tracker, steps, past.data.t.max(keepdims=True), steps.time(1.0)[None], errors)
