"""Learns what the time axis leaves to a model: which local time its cycles follow, and what each closure counts for.

A closure's length is the one under which the model predicts the steps across it best. So a price may move as much in
a night as in two open hours, a count not at all, and a temperature for as long as the night lasts.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import ndimage
from scipy.interpolate import CubicSpline
from scipy.special import log_softmax, logsumexp, softmax, xlogy

from ... import transitions
from ...curves import Learned
from ...curves.base import view
from ...data import TimeAxis, Trajectory
from ...data.held import shut_if_filled
from ...data.hours import HOLIDAY, SHUT, Hours
from ...data.recurrence import Sessions
from ...data.steps import Steps, make_steps, target_rows
from ...data.ticks import lone_ticks
from ...data.times import DAY, SHORTEST_DAY, STEP_SAMPLE, tick_seconds, usual_step
from ...data.zones import best_zone, daily_pattern
from ...interface import Model
from ...parameters import Array
from ..likelihood.source import Source, moves_of
from ..likelihood.traits import inspect
from .estimator import estimate

# The log rates at which the likelihood is evaluated, and those to which it is interpolated.
_LOG_RATES, _FINE = np.linspace(-16, 5, 43), np.linspace(-16, 5, 4201)
# The prior, which matters for a few nights only. A night of 17.5 hours counts for 0.3 open days, and other closures by
# the fourth root of their length. In logs, all of them may differ from that together, and each by itself.
_NIGHT, _NIGHT_WORTH = 1050, 0.3
# Nights and weekends are alike, so their Student-t has light tails. The others may be far off.
_TOGETHER, _APART, _LIGHT_TAILS, _HEAVY_TAILS = 1.0, 0.5, 30, 3
# The log prior odds of the zone that the times are stamped in.
_OWN_ZONE = 20.0
# Those of closures that count in full. A state that is forgotten within one cannot tell how much longer it is, and
# keeps the calendar. Any other does better with a length that is learned, even from a few nights.
_FULL_IF_FORGOTTEN, _FULL = 4.0, -2.5
_MOST_STEPS, _MOST_PILOTS = 4000, 3
# For a model with memory: how many steps before a closure start its filter, and how many after it still feel it.
_BEFORE, _AFTER = 16, 4
# A step may be a crash that tells nothing of its closure. So it counts against a length by at most this much, which is
# 4.7 standard deviations of Normal noise; or else by as much as would lengthen its kind of closure by a fifth.
_CRASH, _CRASH_PER_STEP = 9.0, 0.1


def learn(model: Model, data: Trajectory, constant: bool) -> Trajectory:
    """`data` on the axis that suits them and the `model`, which is bound to them.

    The lengths start from those of a random walk or a Poisson process, and pilot fits by the default estimator correct
    them. With `constant`, those take every curve for a constant, as they must beside a network.
    """
    if not isinstance(data.index, pd.DatetimeIndex) or data.given_clock == "calendar" or data.clock == "trading":
        return data
    counts = bool(model.order) and _may_be_shut(data) and inspect(model, _steps(model, data)).counts
    if model.order and not data.axis.hours and (shut := shut_if_filled(data, moves_of(model, _steps(model, data)))):
        return data.on(shut)
    axis = _around_zeros(data) if counts else data.axis
    if axis.hours is None:
        return data.on(_on_local_time(data))
    if not model.order:
        return data.on(axis)
    data = data.on(axis)
    data = data.on(_relearned(model, data, _plain_model(model, data, counts), counts)[0])
    for _ in range(_MOST_PILOTS):
        axis, sway = _relearned(model, data, _fitted_model(model, data, constant), counts)
        data = data.on(axis)
        if sway < 0.5:
            break
    return data


def _steps(model: Model, data: Trajectory) -> Steps:
    model.check(data)
    return make_steps(data, model.order)


def _may_be_shut(data: Trajectory) -> bool:
    """Whether the values could be counts with closed hours, which show as gaps or as zeros."""
    return data.dimension == 1 and (data.axis.hours is not None or data.x.min() == 0) and not (data.x % 1).any()


def _around_zeros(data: Trajectory) -> TimeAxis:
    """The axis on which counts are closed wherever they are nearly always zero."""
    step, busy = usual_step(data.index, data.series) * tick_seconds(data.index), data[data.x > 0]
    if step > DAY or len(busy) == len(data):
        return data.axis
    axis = TimeAxis(data.axis.origin, data.unit).with_closures(Sessions.of(busy.index, busy.series))
    hours = axis.hours and axis.hours.around_zeros(data.axis.hours, step)
    return axis.with_hours(hours) if hours else data.axis


def _on_local_time(data: Trajectory) -> TimeAxis:
    """The axis whose zone gives the values the sharpest daily pattern. Times without a zone are local already."""
    axis = data.axis
    if data.index.tz is None or usual_step(data.index, data.series) * tick_seconds(data.index) >= SHORTEST_DAY:
        return axis
    rows = np.arange(1, len(data))
    rows = rows if len(rows) <= STEP_SAMPLE else np.random.default_rng(0).choice(rows, STEP_SAMPLE)
    values, times = data.x.reshape(len(data), -1)[:, :4], axis.unix(data.index[rows])
    pattern = daily_pattern(times, values[rows] - values[rows - 1])
    zone = best_zone(axis.own_zone, times.min(initial=np.inf), times.max(initial=-np.inf), pattern, _OWN_ZONE)
    return replace(axis, local=getattr(zone, "key", None))


def _plain_model(model: Model, data: Trajectory, counts: bool) -> Callable[[Steps], Array]:
    """The log-likelihood of a Poisson process, or of independent random walks, that is fitted to the open hours."""
    steps = _steps(model, data)
    is_open = _closed(data, model.order).sum(axis=0) == 0
    steps = steps.take(is_open) if is_open.any() else steps
    if counts:
        rate = (steps.y.sum() + 0.5) / steps.dt.sum()
        return lambda some: xlogy(some.y, some.dt) - rate * some.dt

    def squares(some: Steps) -> Array:
        return np.square(some.y - some.x).reshape(some.size, -1)

    variance = np.maximum(np.nansum(squares(steps), axis=0) / steps.dt.sum(), 1e-200)
    return lambda some: -np.nansum(squares(some) / variance / some.dt[:, None] + np.log(some.dt)[:, None], axis=1) / 2


def _fitted_model(model: Model, data: Trajectory, constant: bool) -> Callable[[Steps], Array]:
    """The log-likelihood of the model itself, fitted to the data on their present axis."""
    curves = dict(model.parameter_curves)
    for name, curve in model.parameter_curves.items():
        if constant and isinstance(curve, Learned):
            curves[name] = curve.flattened()
    bound = view(model, axis=data.axis, fitted=data, parameter_curves=dict(curves))
    for name, estimates in estimate(bound, Source.of(bound, _steps(model, data))).estimates.items():
        curves[name] = cast(Learned, curves[name]).at_estimates(estimates)
    fitted = view(bound, parameter_curves=curves)
    # In one piece, a step reads its curves where the fit did.
    return lambda some: transitions.log_prob(transitions.forward(fitted, some, pieces=1), tf.constant(some.y)).numpy()


def _closed(data: Trajectory, order: int) -> Array:
    """The time `(kinds, steps)` that each step spends in each kind of closure, in units on the clock."""
    closed = np.pad(data.axis.closed(data.index), [(0, 0), (1, 0)])
    return closed[:, target_rows(data, order)] / data.axis.clock_seconds


class _Profile(NamedTuple):
    """The log-likelihood `(kinds, rates)` at `_FINE`, and in all if closures count in full and for four times that.

    `leverage` (kinds,) is the share of the steps that cross each kind.
    """

    table: Array
    full: float
    fourfold: float
    crossings: int
    leverage: Array


def _relearned(
    model: Model, data: Trajectory, log_probs: Callable[[Steps], Array], counts: bool
) -> tuple[TimeAxis, float]:
    """The axis with the most probable rates, and by how many standard errors another fit might still move them."""
    hours, steps, closed = data.axis.hours, _steps(model, data), _closed(data, model.order)
    assert hours is not None
    # A step speaks for a holiday if it holds one, and otherwise for the closure that takes most of it.
    kinds = np.where(closed.any(axis=0), closed.argmax(axis=0), -1)
    kinds[(closed[-1] > 0) & bool(hours.holidays)] = len(closed) - 1
    if not counts:
        kinds[lone_ticks(steps).any(axis=1)] = -1
    if (kinds < 0).all():
        return data.axis, 0.0
    profile = _profile(steps, closed, hours.rates, kinds, log_probs, transitions.remembers(model, steps), not counts)
    rates, errors, evidence = _posterior(profile.table, *_prior(hours, counts))
    # If the closures were four times as long, a random walk would lose 0.3 to 0.7 at each.
    forgets = abs(profile.full - profile.fourfold) < 0.15 * profile.crossings
    if evidence < profile.full + (_FULL_IF_FORGOTTEN if forgets else _FULL):
        rates, errors = np.ones_like(rates), np.zeros_like(rates)
    for kind in range(len(closed)) if counts else ():
        # Counts that are all zero, or closures that go unseen beside such.
        if not steps.y[kinds == kind if (kinds == kind).any() else kinds >= 0].any():
            rates[kind], errors[kind] = SHUT, 0.0
    moved = np.abs(np.log(rates / hours.rates)) * profile.leverage / np.where(errors > 0, errors, 0.1)
    return data.axis.with_hours(hours.at_rates(rates, errors)), float(moved.max())


def _profile(
    steps: Steps,
    closed: Array,
    rates: Array,
    kinds: Array,
    log_probs: Callable[[Steps], Array],
    remembers: bool,
    may_crash: bool,
) -> _Profile:
    crossing = np.flatnonzero(kinds >= 0)
    most = _MOST_STEPS // (1 + remembers * (_BEFORE + _AFTER))
    chosen = np.zeros(steps.size, bool)
    chosen[np.random.default_rng(0).permutation(crossing)[:most]] = True
    owners, kept = np.where(chosen, kinds, -1), chosen
    if remembers:
        owners = pd.Series(kinds).where(chosen).ffill(limit=_AFTER).fillna(-1).to_numpy(int)
        kept = ndimage.binary_dilation(owners >= 0, np.arange(2 * _BEFORE + 1) <= _BEFORE)
    near = steps._replace(first=steps.first | ~np.append(False, kept[:-1])).take(kept)
    owners, kinds, closed = owners[kept], kinds[kept], closed[:, kept]
    own = np.where(kinds >= 0, closed[kinds, np.arange(near.size)], 0.0)
    # Rounding must not leave a step that is wholly closed with a negative length.
    others = np.maximum(near.dt - own * rates[kinds], 0.0)
    is_open = np.maximum(near.dt - rates @ closed, 0.0)
    lengths = np.vstack([others + np.exp(_LOG_RATES)[:, None] * own, is_open + [[1], [4]] * closed.sum(axis=0)])
    with np.errstate(all="ignore"):
        found = log_probs(near.take(np.tile(np.arange(near.size), len(lengths)))._replace(dt=lengths.ravel()))
        found = found.reshape(len(lengths), -1)
        found = found - np.max(found, axis=0, initial=-1e300, where=np.isfinite(found))
        if may_crash:
            most_said = np.maximum(_CRASH + steps.y[0].size - 1, _CRASH_PER_STEP * np.bincount(owners + 1)[owners + 1])
            found = np.logaddexp(found, -most_said)
        sums = np.array([found[:, owners == kind].sum(axis=1) for kind in range(len(rates))])
    sums = np.nan_to_num(sums * len(crossing) / chosen.sum(), nan=-1e30, neginf=-1e30)
    table = np.array([_interpolated(row) for row in sums[:, :-2]])
    leverage = np.bincount(kinds[kinds >= 0], minlength=len(rates)) * len(crossing) / chosen.sum() / steps.size
    return _Profile(table, sums[:, -2].sum(), sums[:, -1].sum(), len(crossing), leverage)


def _interpolated(values: Array) -> Array:
    """Log-likelihoods at `_FINE`. A cubic joins those near the best, and would ring if it went on down the cliffs."""
    result, best = np.interp(_FINE, _LOG_RATES, values), int(values.argmax())
    near = np.flatnonzero((np.abs(np.arange(len(values)) - best) <= 4) & (values > -1e29))
    if len(near) > 3:
        inside = slice(*np.searchsorted(_FINE, _LOG_RATES[near[[0, -1]]]))
        result[inside] = CubicSpline(_LOG_RATES[near], values[near])(_FINE[inside])
    return result


def _prior(hours: Hours, counts: bool) -> tuple[Array, Array]:
    """The centre and the degrees of freedom of each log rate. A count across a gap is that of one step."""
    minutes = np.array([closure.minutes for closure in hours.closures])
    worth = hours.step / 60 if counts else _NIGHT_WORTH * hours.open_day * (minutes / _NIGHT) ** 0.25
    alike = [closure.name not in ("break", HOLIDAY) and not counts for closure in hours.closures]
    return np.log(worth / minutes), np.where(alike, _LIGHT_TAILS, _HEAVY_TAILS)


def _log_student(z: Array, freedom: Array | float) -> Array:
    return -(freedom + 1) / 2 * np.log1p(z**2 / freedom)


def _posterior(table: Array, centres: Array, freedoms: Array) -> tuple[Array, Array, float]:
    """The most probable rates `(kinds,)`, the standard deviations of their logarithms, and the log evidence."""
    common = np.linspace(-10, 6, 49)
    prior = _log_student((_FINE - centres[:, None, None] - common[:, None]) / _APART, freedoms[:, None, None])
    joint = prior - logsumexp(prior, axis=2, keepdims=True) + table[:, None]
    each = logsumexp(joint, axis=2)
    together = log_softmax(_log_student(common / _TOGETHER, _HEAVY_TAILS)) + each.sum(axis=0)
    weights = softmax(logsumexp(joint + (together - each)[..., None], axis=1), axis=1)
    means = weights @ _FINE
    spreads = np.sqrt((weights * (_FINE - means[:, None]) ** 2).sum(axis=1))
    return np.exp(_FINE[weights.argmax(axis=1)]), spreads, float(logsumexp(together))
