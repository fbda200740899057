"""Calls a model's `transition` on a batch of steps. Fitting, scoring, simulating and exporting all come this way."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from .data.steps import Steps
from .distributions import tfd
from .distributions.multivariate import marginal
from .errors import InputError
from .mistakes import explained
from .parameters import Count, Source, Tensor, Values

# Each count of pieces is traced on its own, so there are few of them.
_PIECE_COUNTS = np.array([1, 4, 16, 64, 256, 1024, 4096, 16384])
_MOST_PIECE_VALUES = 1 << 24


def arguments(model: Any, steps: Steps, source: Source, pieces: Count = 1) -> tuple[Steps, Values]:
    """`step` and `p` as a model's equations take them, with the parameters that `source` gives (see `Values`)."""
    step = steps._replace(y=None).map(tf.convert_to_tensor)
    if len(model.columns) > 1:
        step = step._replace(t=step.t[:, None], dt=step.dt[:, None])

    def checked(name: str, fraction: Tensor) -> Tensor:
        if name not in model.parameters:
            raise InputError(f"{type(model).__name__} has no parameter {name!r}, only {list(model.parameters)}.")
        return source(name, fraction)

    return step, Values(checked, step, pieces)


def transition(model: Any, steps: Steps, source: Source, pieces: Count = 1) -> Any:
    """The distribution of each next state. It scores only the coordinates that the steps have."""
    step, p = arguments(model, steps, source, pieces)
    with explained(model):
        distribution = model.transition(step, p)
    if not hasattr(distribution, "log_prob"):
        raise InputError(f"transition must return a TFP distribution, but it returned {type(distribution).__name__}.")
    observed, filters = step.observed, len(model.columns) > 1 and model.has_memory
    if observed is None and not filters:
        return distribution
    if step.known is not None and not getattr(model, "bridges_gaps", False):
        observed &= tf.reduce_all(step.known, axis=-1, keepdims=True)
    result = marginal(distribution, observed, steps.y if filters else None)
    if result is None:
        raise InputError(
            f"Some coordinates are missing, and a {type(distribution).__name__} cannot be marginalised over them. "
            "Drop the incomplete rows, or return a multivariate Normal or independent coordinates."
        )
    return result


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
        if not hasattr(distribution, "bijector"):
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


def remembers(model: Any, steps: Steps) -> bool:
    """Whether a transition reads earlier steps, as it does to see through noise or to bridge a missing value."""
    return bool(model.has_memory or steps.known is not None)
