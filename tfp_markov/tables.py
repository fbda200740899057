"""A model's curves as pandas tables, indexed by the user's own times."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import ndtri
from scipy.stats import qmc

from . import features
from .curves.learned import Learned
from .curves.links import owner
from .data import TimeAxis
from .errors import InputError
from .interface import Model, on_features
from .limits import check_count, check_seed, require_memory
from .parameters import Array

BAND = ["estimate", "lower", "upper"]


def check_level(level: float) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level is a probability such as 0.95, but it is {level}.")


def widened(band: tuple[Array, ...], error: float, level: float) -> tuple[Array, Array, Array]:
    """A positive estimate with its limits, given one more independent standard `error` of its logarithm."""
    estimate, *limits = band
    with np.errstate(all="ignore"):
        below, above = (np.hypot(np.log(limit / estimate), ndtri((1 + level) / 2) * error) for limit in limits)
    return estimate, estimate * np.exp(-below), estimate * np.exp(above)


def time_axis(model: Model, t: Any) -> TimeAxis:
    """The model's own axis. One that was never fitted takes the times as they come."""
    if model.fitted is not None:
        return model.axis
    return TimeAxis.infer(t, model.usual_unit) if (axis := TimeAxis.infer(t)).unit and model.usual_unit else axis


def times(model: Model, t: Any) -> tuple[pd.Index, Array]:
    """The times to report at, as the user's and as numbers. By default they are the distinct fitted ones."""
    features.require_time(model, "result by time")
    if not model.columns:
        model._bind_columns(["x"])
    if t is not None:
        axis = time_axis(model, t)
        index = axis.index(t)
        numbers = axis.numbers(index)
        if not np.isfinite(numbers).all():
            raise InputError(f"The time at position {np.argmin(np.isfinite(numbers))} is missing or infinite.")
        return index if index.name or model.fitted is None else index.rename(model.fitted.time_name), numbers
    if model.fitted is None:
        raise InputError("The model has not been fitted. Call fit first, or pass the times t.")
    if (data := model.fitted.overview).series is None:
        return data.index, data.t
    numbers, rows = np.unique(data.t, return_index=True)
    return data.index[rows], numbers


def located(model: Model, t: Any) -> tuple[Model, pd.Index, Array]:
    """The model and its `times`. Given features in place of `t`, it is a view whose times number their rows."""
    return features.by_row(model, t) if on_features(model) else (model, *times(model, t))


def curves(model: Model, t: Any = None, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
    """Each parameter with its band, by time. A simultaneous band holds the whole curve with that probability."""
    check_level(level)
    model, index, numbers = located(model, t)
    columns = {}
    for name, curve in model.parameter_curves.items():
        if curve.labels and len(numbers):
            parts = model._band(name, numbers[:1] if curve.is_flat else numbers, level, simultaneous)
            for component, label in enumerate(curve.names):
                for kind, part in zip(BAND, parts):
                    columns[label, kind] = np.broadcast_to(part[:, component], len(numbers))
    return pd.DataFrame(columns, index)


def draw_shifts(
    model: Model, t: Array, count: int, random: np.random.Generator, even: bool = False
) -> dict[str, Array]:
    """Posterior draws (count, times, components) of each learned parameter's shift, on its unconstrained scale.

    If they are to be `even`, the errors of the constants are a Sobol sequence, and `count` is a power of two.
    """
    learned = {name: c for name, c in model.parameter_curves.items() if isinstance(c, Learned) and c.labels}
    size = max((estimate.shared for curve in learned.values() for estimate in curve.estimates), default=0)
    shared = ndtri(qmc.Sobol(size, rng=random).random(count)).T if even else random.standard_normal((size, count))
    return {name: curve.deviations(t, shared, random) for name, curve in learned.items()}


def with_offsets(
    model: Model, shifts: dict[str, Array], series: Array | None, random: np.random.Generator
) -> dict[str, Array]:
    """The `shifts` of steps that belong to these `series`, with the errors of their random effects."""
    shifts = dict(shifts)
    for name, shift in shifts.items():
        curve = model.parameter_curves[name]
        if curve.random_effect and series is not None:
            # A series that the fit has not seen has the code -1, and is one more draw from the population.
            sd = np.transpose([np.append(part.offset_sd, part.spread)[series] for part in curve.estimates])
            shifts[name] = shift + sd * random.standard_normal(shift[:, :1].shape)
    return shifts


def draws(model: Model, count: int = 100, t: Any = None, seed: int | None = None) -> pd.DataFrame:
    """Whole curves drawn from the posterior, by time, with columns (parameter, draw)."""
    check_count("count", count)
    check_seed(seed)
    model, index, numbers = located(model, t)
    components = sum(len(curve.labels) for curve in model.parameter_curves.values())
    require_memory(
        4 * count * len(numbers) * components, f"{count:,} draws at {len(numbers):,} times", "Ask for fewer."
    )
    centres = {name: curve.value(tf.constant(numbers)) for name, curve in model.parameter_curves.items()}
    shifts = draw_shifts(model, numbers, count, np.random.default_rng(seed))
    frames: dict[str, pd.DataFrame] = {}
    for name, curve in model.parameter_curves.items():
        shift = shifts.get(owner(model.parameter_curves, name))
        values = centres[name] if shift is None else curve.value(tf.constant(numbers), shift=shift)
        values = np.broadcast_to(values, (count, *centres[name].shape))
        frames |= {label: pd.DataFrame(values[..., k].T, index) for k, label in enumerate(curve.names)}
    return pd.concat(frames, axis=1)
