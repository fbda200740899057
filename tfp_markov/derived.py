"""Any function of a model's parameters, with its band from joint draws of the posterior."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy.special import ndtr, ndtri

from . import tables
from .curves import Learned
from .curves.base import view
from .curves.links import owner
from .errors import InputError
from .interface import Model
from .parameters import Array
from .tables import BAND

# With the most draws, a 95% limit is off by about 2% of its distance. Beyond 10,000 times they are fewer, to save time.
_MOST_DRAWS, _FEWEST_DRAWS, _DRAWN_VALUES = 4096, 512, 41_000_000
# So many values of a parameter are drawn at once.
_BLOCK = 1 << 22
# The Normal scores at which a constant's band is read. The last is beyond that of any draw.
_SCORES = np.linspace(0.001, 4, 9)
# A parameter is tied to others that explain this share of its variance: they fix it over twice as well as it is known.
_TIED = 0.8


class Parameters:
    """What the user's function takes: `p.sigma` is (draws, times), with a last axis if it has several components."""

    def __init__(self, model: Model, t: Array, draws: Mapping[str, Array]) -> None:
        self._model, self._t, self._draws, self._read = model, tf.constant(t), draws, set[str]()

    def __getitem__(self, name: str) -> Array:
        curves = self._model.parameter_curves
        if name not in curves:
            raise InputError(f"{type(self._model).__name__} has no parameter {name!r}, only {list(curves)}.")
        self._read.add(name := owner(curves, name))
        value = self._draws[name] if name in self._draws else curves[name].value(self._t).numpy()
        count = max(map(len, self._draws.values()), default=1)
        value = np.broadcast_to(value, (count, len(self._t), value.shape[-1])).copy()
        return value[..., 0] if value.shape[-1] == 1 else value

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


def derive(model: Model, function: Callable[[Any], Any], t: Any = None, level: float = 0.95) -> pd.DataFrame:
    """A function of the parameters, such as `lambda p: p.beta / p.gamma`, with its pointwise band by time.

    It is given NumPy arrays (draws, times), with a last axis where a parameter has several components.
    """
    if not callable(function):
        raise InputError(f"derive takes a function such as lambda p: p.mu / p.sigma, not {function!r}.")
    tables.check_level(level)
    model, index, numbers = tables.located(model, t)
    if not len(numbers):
        return pd.DataFrame(np.zeros((0, len(BAND))), index, BAND)
    values = band(model, function, numbers, level)
    if values.ndim == 2:
        return pd.DataFrame(values, index, BAND)
    return pd.DataFrame(values.reshape(len(index), -1), index, pd.MultiIndex.from_product([model.columns, BAND]))


def band(model: Model, function: Callable[[Any], Any], t: Array, level: float) -> Array:
    """The estimate, lower and upper limit as (times, 3) or (times, columns, 3), at times on the model's axis."""
    estimate = _applied(function, at_estimate := Parameters(model, t, {}), 1)[0]
    read = {name: curve for name, curve in model.parameter_curves.items() if name in at_estimate._read}
    learned = {name: curve for name, curve in read.items() if isinstance(curve, Learned) and curve.labels}
    times = t[:1] if all(curve.is_flat for curve in read.values()) else t
    count, tail = 2 ** int(np.log2(np.clip(_DRAWN_VALUES // len(times), _FEWEST_DRAWS, _MOST_DRAWS))), (1 - level) / 2
    size = max(_BLOCK // count // max((len(curve.labels) for curve in learned.values()), default=1), 1)
    limits, undefined = [], []
    draw = _sampler(model, learned, t[[len(t) // 2]], count, tail)
    for some in np.array_split(times, -(-len(times) // size)) if learned else ():
        draws = _applied(function, Parameters(model, some, draw(some)), count)
        undefined.append(is_undefined := np.isnan(draws).mean(axis=0))
        if is_undefined.max() <= tail:
            quantile = np.nanquantile if is_undefined.any() else np.quantile
            limits.append(quantile(draws, [tail, 1 - tail], axis=0, method="inverted_cdf"))
    is_bad = np.isnan(estimate) | (np.concatenate(undefined) > tail if learned else False)
    if is_bad.any():
        raise InputError(
            f"The function gives NaN at time {model.axis.label(t[np.argwhere(is_bad)[0, 0]])}, at the estimate or "
            "within the parameters' bands. Derive something that is defined there, such as the argument of a logarithm."
        )
    lower, upper = np.concatenate(limits, axis=1) if learned else (estimate, estimate)
    return np.stack([estimate, np.minimum(lower, estimate), np.maximum(upper, estimate)], axis=-1)


def _quantiles(model: Model, name: str, t: Array, count: int, tail: float) -> Array:
    """Ascending values (count, 1, components) of a constant, whose quantiles are the limits of its band at any level.

    So they hold whatever the model corrects, such as the bias of a speed of reversion.
    """
    scores = np.union1d(_SCORES, -ndtri(tail))
    _, lower, upper = np.stack([model._band(name, t, 2 * ndtr(score) - 1) for score in scores], axis=1)[:, :, 0]
    limits, scores = np.nan_to_num(np.vstack([lower[::-1], upper])), np.append(-scores[::-1], scores)
    even = ndtri((np.arange(count) + 0.5) / count)
    return np.stack([np.interp(even, scores, own) for own in limits.T], axis=-1)[:, None]


def _sampler(
    model: Model, learned: Mapping[str, Learned], middle: Array, count: int, tail: float
) -> Callable[[Array], dict[str, Array]]:
    """A function from times to joint draws (count, times or 1, components) that agree with each parameter's own band.

    Constants take their quantiles in the order of the posterior's draws (a Gaussian copula). But a band describes one
    parameter alone, and would break up what several fix together, so those that are tied at the `middle` time keep
    the posterior's draws. One seed keeps the band smooth from block to block.
    """
    read = view(model, parameter_curves=dict(learned))

    def shifts_at(t: Array) -> dict[str, Array]:
        return tables.draw_shifts(read, t, count, np.random.default_rng(0), even=True)

    tied = _tied(shifts_at(middle)) if len(learned) > 1 else set()
    constants = {
        name: _quantiles(model, name, middle, count, tail)
        for name, curve in learned.items()
        if name not in tied and curve.is_flat and curve.constraint.is_separable(len(curve.labels))
    }

    def draw(t: Array) -> dict[str, Array]:
        draws = {}
        for name, shifts in shifts_at(t).items():
            if name in constants:
                draws[name] = np.take_along_axis(constants[name], shifts[:, :1].argsort(0).argsort(0), axis=0)
                continue
            for estimate, shift in zip(learned[name].estimates, np.moveaxis(shifts, -1, 0)):
                shift *= estimate.widening(tail)
                if name not in tied:
                    shift[:] = np.sign(shift) * estimate.profiled(shift)
            draws[name] = learned[name].value(tf.constant(t), shift=shifts).numpy()
        return draws

    return draw


def _tied(shifts: Mapping[str, Array]) -> set[str]:
    """The parameters with a component whose shifts (draws, 1, components) mostly follow from those of the others."""
    tied = set()
    for name, shift in shifts.items():
        own, others = shift[:, 0], np.hstack([other[:, 0] for key, other in shifts.items() if key != name])
        others = others / np.maximum(others.std(axis=0), 1e-300)
        if np.any((others @ np.linalg.lstsq(others, own)[0]).var(axis=0) > _TIED * own.var(axis=0)):
            tied.add(name)
    return tied


def _applied(function: Callable[[Any], Any], p: Parameters, count: int) -> Array:
    with np.errstate(all="ignore"):
        result = np.asarray(function(p))
    shape, columns = (count, len(p._t)), len(p._model.columns)
    if result.dtype.kind not in "biuf" or result.shape not in (shape, (*shape, columns)):
        raise InputError(
            f"The function must return a number for each draw and time, as p.name has the shape {shape}, but it "
            f"returned {result.dtype} of shape {result.shape}. Pick a component as p.name[..., 0]."
        )
    return result.astype(float)
