"""Calls a model's `transition` on a batch of steps. Fitting, scoring, simulating and exporting all come this way."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from .curves import Curve
from .curves.learned import used_covariates
from .curves.links import coefficients, owner
from .data import Trajectory
from .data.datasets import as_data
from .data.features import matching
from .data.steps import Steps, make_steps, target_rows
from .distributions import tfd
from .distributions.multivariate import Elliptical, marginal
from .errors import InputError
from .interface import Model, on_features
from .mistakes import explained
from .parameters import INPUT, Array, Count, Source, Tensor, Values

# Each count of pieces is traced on its own, so there are few of them.
_PIECE_COUNTS = np.array([1, 4, 16, 64, 256, 1024, 4096, 16384])
_MOST_PIECE_VALUES = 1 << 24
# So many values are evaluated at once.
_CHUNK = 1 << 18


def arguments(model: Model, steps: Steps, source: Source, pieces: Count = 1) -> tuple[Steps, Values]:
    """`step` and `p` as a model's equations take them, with the parameters that `source` gives (see `Values`)."""
    step = steps._replace(y=None).map(tf.convert_to_tensor)
    if len(model.columns) > 1:
        step = step._replace(t=step.t[:, None], dt=step.dt[:, None])

    def checked(name: str, fraction: Tensor) -> Tensor:
        require_readable(model, name)
        return _covariate(model, step, name.removeprefix(INPUT), fraction) if INPUT in name else source(name, fraction)

    return step, Values(linked(model, step, with_state(model.parameter_curves, step, checked)), step, pieces)


def linked(model: Model, step: Steps, source: Source) -> Source:
    """The `source`, with shared curves read where they are learned, and each coefficient times its covariate added.

    Steps without covariates have them at their means.
    """

    def whole(name: str, fraction: Tensor) -> Tensor:
        value = source(name := owner(model.parameter_curves, name), fraction)
        for key, coefficient in coefficients(model.parameters, name).items():
            require_readable(model, INPUT + (covariate := coefficient.covariate))
            size = (
                model._covariate_means[covariate]
                if step.covariates is None
                else _covariate(model, step, covariate, None)
            )
            value = coefficient.parent.moved(value, source(key, fraction) * size)
        return value

    return whole


def with_state(curves: Mapping[str, Curve], step: Steps, source: Source) -> Source:
    """The `source`, with the parameters that depend on the state taken at that of each step's start."""

    def at_state(name: str, fraction: Tensor) -> Tensor:
        value = source(name, fraction)
        if name not in curves or not curves[name].follows_state:
            return value
        x = step.x[:, None] if step.x.shape.rank == 1 else step.x
        shift = curves[name].state_shift(x.shape[1])(tf.reshape(step.t, [-1]), step.covariates, x)
        return curves[name].constraint.moved(value, shift)

    return at_state


def require_readable(model: Model, name: str) -> None:
    """Refuses a parameter or a covariate that the model lacks, and takes note of the covariates that it reads."""
    title, covariate = type(model).__name__, name.removeprefix(INPUT)
    if name == covariate and name not in model.parameters:
        raise InputError(f"{title} has no parameter {name!r}, only {list(model.parameters)}.")
    if name != covariate:
        if covariate not in model.covariate_names:
            raise InputError(
                f"{title} reads the covariate {covariate!r}, but it has {model.covariate_names or 'none'}. "
                "Pass it as covariates= when you build or read the data, or when you simulate."
            )
        model._inputs_read.add(covariate)


def covariates_used(model: Model) -> list[str]:
    """Those that the curves or the equations read, in the model's order."""
    used = used_covariates(model.parameter_curves.values()) | model._inputs_read
    return [name for name in model.covariate_names if name in used or on_features(model)]


def _covariate(model: Model, step: Steps, name: str, fraction: Tensor) -> Tensor:
    """One covariate as (..., steps, 1). It has its next value only at the very end of a step."""
    if (table := step.covariates) is None:
        raise InputError(f"{type(model).__name__} reads the covariate {name!r}. Give its values as covariates=.")
    if isinstance(fraction, float) and fraction == 1:
        table = step.ahead
        if table is None and step.first is not None:
            table = tf.where(tf.roll(step.first, -1, 0)[:, None], step.covariates, tf.roll(step.covariates, -1, 0))
    column = (step.covariates if table is None else table)[:, model.covariate_names.index(name), None]
    return column if fraction is None else column + tf.zeros_like(fraction, tf.float64)[..., None]


def transition(model: Model, steps: Steps, source: Source, pieces: Count = 1) -> Any:
    """The distribution of each next state. It scores only the coordinates that the steps have."""
    step, p = arguments(model, steps, source, pieces)
    with explained(model):
        distribution = model.transition(step, p)
    if not hasattr(distribution, "log_prob"):
        raise InputError(f"transition must return a TFP distribution, but it returned {type(distribution).__name__}.")
    observed, filters = step.observed, len(model.columns) > 1 and model.has_memory
    if observed is None and not filters:
        return distribution
    if step.known is not None and not model.bridges_gaps:
        observed &= tf.reduce_all(step.known, axis=-1, keepdims=True)
    result = marginal(distribution, observed, steps.y if filters else None)
    if result is None:
        raise InputError(
            f"Some coordinates are missing, and a {type(distribution).__name__} cannot be marginalised over them. "
            "Drop the incomplete rows, or return a multivariate Normal or independent coordinates."
        )
    return result


def euler_errors(model: Model, steps: Steps, source: Source) -> Array:
    """About the relative error that Euler's scheme makes in the variance of each step of an SDE."""
    sde = model._as_sde()
    assert sde is not None
    with explained(model):
        return sde._euler_error(*arguments(model, steps, source)).numpy()


def from_curves(curves: Mapping[str, Any], steps: Steps, shifts: Mapping[str, Tensor] | None = None) -> Source:
    """A source of parameters that reads a model's curves. `shifts` move learned ones on the unconstrained scale."""
    steps = steps._replace(x=None, y=None, history=None).map(tf.convert_to_tensor)
    return lambda name, fraction: curves[name].value(
        steps.time(fraction), steps.covariates, steps.series, (shifts or {}).get(name)
    )


def log_prob(distribution: Any, outcomes: Tensor) -> Tensor:
    """One log density per step, in float64. Independent coordinates are summed."""
    if distribution.dtype.is_floating and distribution.dtype != tf.float64:
        raise InputError(
            f"transition returned a {distribution.dtype.name} distribution. Build it from the step and the "
            "parameters, which are float64, and write constants as tf.constant(value, tf.float64)."
        )
    result = distribution.log_prob(outcomes)
    if result.shape.rank > outcomes.shape.rank or not result.shape.is_compatible_with(
        outcomes.shape[: result.shape.rank]
    ):
        raise InputError(
            f"transition returned a distribution of batch shape {distribution.batch_shape} and event shape "
            f"{distribution.event_shape} for states of shape {outcomes.shape}. It must describe one state per step."
        )
    return result if result.shape.rank == 1 else tf.reduce_sum(result, axis=-1)


def centre(distribution: Any) -> Tensor:
    """The mean, or the median of a distribution that has none, such as a Cauchy or a log-Student-t."""
    try:
        mean = distribution.mean()
    except NotImplementedError:
        if not isinstance(distribution, tfd.TransformedDistribution):
            raise
        return distribution.bijector.forward(centre(distribution.distribution))
    if isinstance(distribution, tfd.Cauchy | tfd.StudentT):
        return distribution.loc + tf.zeros_like(mean)
    return mean


def count_pieces(curves: Any, steps: Steps, total: int | None = None, coarse: bool = False) -> int:
    """Into how many pieces to cut steps like these, `total` in all, so that the curves count as constant in each."""
    moving = [curve for curve in curves if not curve.is_flat]
    if not moving:
        return 1
    rows = np.append(np.linspace(0, steps.size - 1, min(steps.size, 2000)).astype(int), np.argmax(steps.dt))
    sample = Steps(steps.t, steps.dt, steps.span).take(rows)
    needed = min(max(curve.pieces(sample, coarse) for curve in moving), _MOST_PIECE_VALUES / 4 / (total or steps.size))
    return int(_PIECE_COUNTS[min(np.searchsorted(_PIECE_COUNTS, needed), len(_PIECE_COUNTS) - 1)])


def remembers(model: Model, steps: Steps) -> bool:
    """Whether a transition reads earlier steps, as it does to see through noise or to bridge a missing value."""
    return bool(model.has_memory or steps.known is not None)


def pieces_for(model: Model, steps: Steps, total: int | None = None, coarse: bool = False) -> int:
    """`count_pieces` for a model's own curves."""
    if not model.order or model.counts_steps:
        return 1
    return count_pieces(model.parameter_curves.values(), steps, total, coarse)


def forward(model: Model, steps: Steps, shifts: Mapping[str, Tensor] | None = None, pieces: int | None = None) -> Any:
    """`transition` with the model's own curves. `shifts` move learned ones on their unconstrained scale."""
    source = from_curves(model.parameter_curves, steps, shifts)
    result = transition(model, steps, source, pieces or partial(pieces_for, model, steps))
    if isinstance(result, Elliptical) and tf.executing_eagerly():
        singular = np.flatnonzero(~np.all(tf.linalg.diag_part(result.scale_tril) > 0, axis=-1))
        if len(singular) and (reason := model._why_impossible(steps.map(np.asarray).take(singular[:1]))):
            raise InputError(reason)
    return result


def over_chunks(model: Model, steps: Steps, function: Callable[[Any, Steps], Tensor], coarse: bool = False) -> Array:
    """`function(distribution, steps)` for all steps, in chunks that keep the memory small."""
    pieces = pieces_for(model, steps, coarse=coarse)
    size = steps.size if remembers(model, steps) else max(_CHUNK // pieces // len(model.columns) ** 2, 16)
    return np.concatenate([function(forward(model, chunk, pieces=pieces), chunk) for chunk in steps.chunks(size)])


def log_probs(model: Model, steps: Steps, coarse: bool = False) -> Array:
    return over_chunks(model, steps, lambda law, chunk: log_prob(law, tf.constant(chunk.y)), coarse)


def align(model: Model, data: Any) -> Trajectory:
    """`data` on the model's axis. A model that was never fitted takes it as it comes."""
    data = as_data(data)
    if not data.has_time and (model.order or model.fitted is not None and model.fitted.has_time):
        raise InputError(
            f"The times have shape {data.covariates.shape}. Give one time for each row, shape (n,). Features in place "
            "of time are for a Regression, or another model of order 0, that is fitted to them."
        )
    if on_features(model) and data is not model.fitted:
        if data.has_time:
            raise InputError(
                f"The model was fitted to the features {', '.join(model.covariate_names)}, but got times. "
                "Pass (X, y), or for a single feature Trajectory(None, y, covariates=X)."
            )
        columns = matching(data.covariate_names, model.covariate_names)
        data = copy.copy(data)
        data.covariates, data.covariate_names = data.covariates[:, columns], list(model.covariate_names)
    if model.fitted is None:
        model._bind_columns(data.columns)
        model.covariate_names = list(data.covariate_names)
        return data.by_default_in(model.usual_unit)
    if data.dimension != len(model.columns):
        raise InputError(f"The model has {len(model.columns)} column(s) of values, but the data have {data.dimension}.")
    if data.columns != model.columns and sorted(data.columns) == sorted(model.columns):
        data = data.in_order(model.columns)
    return data.on(model.axis)


def explain_impossible(model: Model, step: Steps) -> str:
    """Why the one step in `step` has no finite likelihood."""
    if reason := model._why_impossible(step):
        return reason
    data, place = model.fitted, f"at time {model.axis.label(step.time(1.0)[0])}"
    if data is not None and not data.skipped:
        rows = np.arange(len(data))[target_rows(data, model.order)]
        same = make_steps(data, model.order).t == step.t[0]
        if data.series is not None and step.series is not None:
            same &= data.series[rows] == step.series[0]
        same &= (data.x[rows] == step.y[0]).reshape(len(rows), -1).any(axis=1)
        place = data.where(int(rows[same.argmax()])) if same.any() else place
    return (
        f"{type(model).__name__} gives the value {step.y[0]} {place} no finite likelihood.\n"
        "Check that the value lies in the model's range, and that the noise there is not zero."
    )
