"""Values that repeat. Most are held: they bring no news, and the time that they last belongs to the moves around them.

A density can grow without bound on exact repeats, so a varying scale or heavy tails would collapse onto them.
A repeat is a value in its own right only where rounding explains it, or where the data rest, as rain does at zero.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from .hours import SHUT
from .recurrence import Sessions, runs
from .rests import Rest, rest_of
from .steps import Steps, target_numbers
from .time_axis import TimeAxis
from .times import DAY, tick_seconds, usual_step
from .trajectory import Trajectory

Array = np.ndarray

# So many repeats in a row are held even where rounding explains single ones. Fewer cannot make a scale collapse.
_RUN = 4
# Nor can single repeats that are rarer than this, whatever their cause.
_RARE = 0.02
# Rests at a bound are spread over this share of the values' standard deviation. A scale cannot fall far below that.
_REST_WIDTH = 0.05
# In moves: the standard deviation of the window over which held time is shared, and of that for the local volatility.
_WINDOW, _VOLATILITY_WINDOW = 10, 50
# The shares of a hold that its own move may make up for, and their log prior odds: a few holds are taken for halts.
_CATCH_UPS, _LOG_ODDS = (1.0, 0.5, 0.2, 0.05, 0.0), (2.0, 0.0, 0.0, 0.0, 1.0)
# One tick counts for at most so many standard deviations of a short step.
_TICK_SIZE = 2.0
# A hold is reported if it has so many steps, and less than this chance among the others.
_STALE, _STALE_CHANCE = 8, 0.01


class Habit(NamedTuple):
    """What the fitted rows of one column tell about its repeats. Later rows can then be read without them.

    It has its `rest`, if any, which is jittered by up to `spread`; that is NaN if rests are irregular. Runs of at
    least `shortest` repeats are held. A move lasts at `least` so long, makes up for a `share` of its hold, and on
    average follows the held time `pooled`.
    """

    rest: float = np.nan
    spread: float = 0.0
    shortest: float = _RUN
    least: float = 0.0
    share: float = 1.0
    pooled: float = 0.0


class Moves(NamedTuple):
    """The `steps` that bring news, and which `rows` of the original steps they are.

    `log_jacobian` turns the log density of each into that of the values as they were. `stale` has the first time,
    last time, number of steps and column of each exceptionally long hold, up to the move that ends it. `catch_up` has,
    for each column, the share of a hold that the next move makes up for. `ticks` has the end, the size and the column
    of the steps into and out of each bad tick that was set aside, and `held` counts the steps that only repeat.
    """

    steps: Steps
    rows: Array | slice = slice(None)
    log_jacobian: Array | float = 0.0
    stale: tuple[tuple[float, float, int, int], ...] = ()
    rests: tuple[Rest, ...] = ()
    catch_up: Array | float = 1.0
    habits: tuple[Habit, ...] = ()
    ticks: tuple[tuple[float, float, int], ...] = ()
    held: int = 0


def changes(steps: Steps) -> Array:
    """Each value less the one before it in its series, as (steps, columns). It is NaN where there is none."""
    values = steps.y.reshape(steps.size, -1)
    if steps.x is not None:
        return values - steps.x.reshape(values.shape)
    result = np.diff(values, axis=0, prepend=np.nan)
    result[_starts(steps)] = np.nan
    return result


def has_repeats(steps: Steps) -> bool:
    return bool((steps.y[1:] == steps.y[:-1] if steps.x is None else steps.y == steps.x).any())


def moves(
    steps: Steps,
    timed: bool,
    jitter: bool,
    until: float = np.inf,
    unbounded: bool = False,
    habits: Sequence[Habit] = (),
) -> Moves:
    """The steps without held values, column by column. The time that those took lengthens the moves that remain.

    A step has one length. Where columns need several, or the model is not `timed`, the move is scaled down instead.
    With `jitter`, repeats that stay are spread over their resolution, but for an irregular `Rest`. They cross a
    bound only if the model is `unbounded`. No step after the time `until` bears on those before it, as a backtest
    requires. Each column's habit is learned from the steps up to then, unless the `habits` are given.
    """
    change, ends, series = changes(steps), steps.time(1.0), np.cumsum(_starts(steps))
    values = steps.y.reshape(change.shape).copy()
    seen = ~np.isnan(values) if steps.observed is None else steps.observed.reshape(change.shape)
    held, lengths, stale, rests = np.zeros(change.shape, bool), np.full(change.shape, np.inf), set(), []
    catch_up, learned = np.zeros(change.shape[1]), []
    for column in range(change.shape[1]):
        rows = np.flatnonzero(seen[:, column])
        own, value, past = change[rows, column], values[rows, column], ends[rows] <= until
        found = None if habits else rest_of(column, value[past], own[past] == 0)
        habit = habits[column] if habits else _habit(found, value, own, steps.dt[rows] * timed, past, steps.x is None)
        is_resting = value == habit.rest
        held[rows, column] = is_held = _is_held(np.where(is_resting, np.nan, own), past, habit.shortest)
        if found and found.is_irregular:
            rests.append(found)
        elif jitter and not np.isnan(habit.spread):
            if (own[past] == 0).any():
                tied = is_resting[past] | (steps.x is None)
                values[rows[past], column] = _jittered(value[past], tied, habit, unbounded)
            # Later rests take their jitter from their time, so that it is the same whichever rows come with them.
            later = rows[is_resting & ~past]
            values[later, column] += habit.spread * (pd.util.hash_array(ends[later]) / 2.0**64 - unbounded / 2)
        for start, end in _exceptional(is_held):
            first, last = rows[start], rows[min(end, len(rows) - 1)]
            stale.add((float(steps.t[first]), float(ends[last]), int(last - first + 1), column))
        if steps.x is not None:
            dt = np.where(np.abs(own) > 0, np.maximum(steps.dt[rows], habit.least), steps.dt[rows])
            lengths[rows[~is_held], column], habit = _lengths(own, dt, is_held, series[rows], past, habit, not habits)
            catch_up[column] = habit.share * np.isnan(habit.rest)
        learned.append(habit)
    if not held.any() and (steps.x is None or (lengths == steps.dt[:, None])[seen].all()):
        steps = steps._replace(y=values.reshape(steps.y.shape))
        return Moves(steps, rests=tuple(rests), catch_up=catch_up, habits=tuple(learned))

    kept, log_jacobian = np.flatnonzero((seen & ~held).any(axis=1)), np.zeros(steps.size)
    if steps.x is not None:
        if timed:
            steps = steps._replace(dt=lengths.min(axis=1), span=steps.dt if steps.span is None else steps.span)
        factors = np.sqrt(np.divide(steps.dt[:, None], lengths, np.ones_like(lengths), where=np.isfinite(lengths)))
        log_jacobian, starts = np.log(factors).sum(axis=1), steps.x.reshape(values.shape)
        for column in np.flatnonzero((factors != 1).any(axis=0)).tolist():
            rows = np.flatnonzero(np.isfinite(lengths[:, column]))
            before, after, factor = starts[rows, column], values[rows, column], factors[rows, column]
            if steps.y.ndim == 1:
                values[rows, column] = before + (after - before) * factor
                continue
            values[rows, column], slopes = _scaled(before, after, factor, lengths[rows, column], ends[rows] <= until)
            log_jacobian[rows] += slopes
    observed = seen & ~held if steps.y.ndim > 1 else None
    steps = steps._replace(y=values.reshape(steps.y.shape), observed=observed).take(kept)
    if steps.first is not None:
        steps = steps._replace(first=np.diff(series[kept], prepend=-1) > 0)
    result = Moves(steps, kept, log_jacobian[kept], tuple(sorted(stale)), tuple(rests), catch_up, tuple(learned))
    return result._replace(held=len(change) - len(kept))


def untied(steps: Steps) -> Steps:
    """Rows in no order, with values that occur more than once moved by the standard deviation of their rounding."""
    values = steps.y.reshape(steps.size, -1).copy()
    for column in values.T:
        seen = ~np.isnan(column)
        column[seen] = _jittered(column[seen], seen[seen], Habit(), False)
    return steps._replace(y=values.reshape(steps.y.shape))


def running(data: Trajectory, are_usual: bool) -> Array:
    """The row from which each column of one series has been held. Unless holds `are_usual`, only runs count."""
    starts = np.full(data.dimension, len(data) - 1)
    for column, values in enumerate(data.matrix.T):
        if len(seen := np.flatnonzero(~np.isnan(values))):
            first = np.flatnonzero(np.diff(values[seen], prepend=np.nan))[-1]
            if len(seen) - first > (1 if are_usual else _RUN):
                starts[column] = seen[first]
    return starts


def shut_if_filled(data: Trajectory, found: Moves) -> TimeAxis | None:
    """For data on the calendar, the axis on which no time passes in the hours of the week that are always held."""
    if found.steps.span is None or found.steps.history is not None:  # no held time was given to other steps
        return None
    step, busy = usual_step(data.index, data.series) * tick_seconds(data.index), np.zeros(len(data), bool)
    busy[target_numbers(data, 1)[found.rows]] = True
    if step > DAY or len(moving := data[busy]) < 2:
        return None
    axis = TimeAxis(data.axis.origin, data.unit).with_closures(Sessions.of(moving.index, moving.series))
    if not (hours := axis.hours and axis.hours.around_zeros(None, step)):
        return None
    # Filled holidays keep to no timetable, and stay ordinary holds.
    hours = replace(hours, closures=tuple(replace(c, rate=SHUT) for c in hours.weekly), holidays=(), holiday_share=0.0)
    lengths = (axis := axis.with_hours(hours)).lengths(data.index)[busy[1:]]
    return axis if lengths.min() > np.median(lengths) / 100 else None


def _starts(steps: Steps) -> Array:
    """Which steps start a series."""
    if steps.first is not None:
        return steps.first
    return np.zeros(steps.size, bool) if steps.series is None else np.diff(steps.series, prepend=-2) != 0


def _habit(found: Rest | None, values: Array, change: Array, dt: Array, past: Array, independent: bool) -> Habit:
    """A column's habit in its `past` rows. `_lengths` adds how held time is shared."""
    rest, spread = found.value if found else np.nan, np.nan if found and found.is_irregular else 0.0
    if found and not found.is_irregular:
        distinct = np.unique(values[past])
        if inwards := int(rest == distinct[0]) - int(rest == distinct[-1]):
            spread = inwards * max(np.median(np.diff(distinct)) / 2, _REST_WIDTH * values[past].std())
    shortest = _shortest_hold(np.where(values == rest, np.nan, change), past, independent)
    return Habit(rest, spread, shortest, 0.0 if independent else _least_length(change[past], dt[past]))


def _shortest_hold(change: Array, past: Array, independent: bool) -> float:
    """Any repeat is held if the `past` has more than rounding explains, and otherwise those in runs.

    Rounding makes a change of zero about as common as one of the smallest size in either direction.
    """
    sizes = np.abs(change[past & (np.abs(change) > 0)])
    if len(sizes) < 3 and past.any():
        return np.inf
    tick = sizes.min(initial=np.inf)
    chance = 1.5 * np.count_nonzero(sizes < 1.5 * tick) + 2
    # Independent values that hardly exceed their rounding repeat often, and each repeat tells of their mean.
    if independent and len(sizes) and np.median(sizes) < 2.5 * tick:
        return np.inf
    return 1 if np.count_nonzero((change == 0) & past) > max(chance, _RARE * len(sizes)) else _RUN


def _is_held(change: Array, past: Array, shortest: float) -> Array:
    """The repeats in runs of the `shortest` length or more. After the `past`, a run counts as far as it has come."""
    repeated = change == 0
    (starts, ends), rows = runs(repeated), np.flatnonzero(repeated)
    starts, ends = starts.repeat(ends - starts), ends.repeat(ends - starts)
    counted = np.append(0, np.cumsum(past))
    repeated[rows] = np.where(past[rows], counted[ends] - counted[starts], rows + 1 - starts) >= shortest
    return repeated


def _jittered(values: Array, tied: Array, habit: Habit, unbounded: bool) -> Array:
    """The `tied` values moved by the standard deviation of their rounding, in a fixed random order."""
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    gaps, rows = np.diff(distinct, prepend=-np.inf, append=np.inf), np.flatnonzero(tied & (counts[which] > 1))
    rounding, random = np.nan_to_num(np.fmin(gaps[1:], gaps[:-1])[which[rows]], posinf=0.0), np.random.default_rng(0)
    shifts = rounding / np.sqrt(12) * random.choice([-1, 1], len(rows))
    if distinct[0] >= 0:  # data that are never negative may have to stay so
        shifts = np.where(shifts < -values[rows] / 2, -shifts, shifts)
    if habit.spread:
        shifts = np.where(values[rows] == habit.rest, habit.spread * (random.random(len(rows)) - unbounded / 2), shifts)
    return values + np.bincount(rows, shifts, len(values))


def _scaled(before: Array, after: Array, factor: Array, lengths: Array, past: Array) -> tuple[Array, Array]:
    """The values after steps whose `lengths` shrink by the square of `factor`, and what that adds to the log Jacobian.

    The noise shrinks by the factor, but the drift of the `past` by its square. Positive values shrink in logarithms.
    """
    positive = min(before.min(), after.min()) > 0
    change = np.log(after / before) if positive else after - before
    drift = lengths * (change @ (factor * past)) / max(lengths @ (factor * past), 1e-300)
    shift = drift * factor**2 + (change - drift) * factor - change
    return (after * np.exp(shift), shift) if positive else (after + shift, np.zeros(len(after)))


def _least_length(change: Array, dt: Array) -> float:
    """The length in which one tick of rounded values is no surprise. In a shorter step it may have long been due."""
    sizes = np.abs(change)
    if not (sizes == 0).any() or not (moved := sizes > 0).any() or not dt.any():
        return 0.0
    tick, variance = sizes[moved].min(), np.square(sizes[moved]).sum() / dt.sum()
    return float(min(tick**2 / variance / _TICK_SIZE**2, np.median(dt) / 2))


def _lengths(
    change: Array, dt: Array, held: Array, series: Array, past: Array, habit: Habit, learn: bool
) -> tuple[Array, Habit]:
    """The lengths of the steps that are not `held`, which take up the held time; and the habit, if it is to `learn`.

    A price that was not quoted makes up for its hold in the next move, whereas a rate that is set moves as far after
    a week as after a year. So a share of each hold goes to its own move, and the rest to all the moves around it.
    That share is the one that predicts the sizes of the `past` moves best, under Laplace noise.
    """
    rows = np.flatnonzero(~held)
    if not len(rows) or len(rows) == len(held) and not habit.pooled:
        return dt[rows], habit
    following = np.minimum(np.cumsum(~held), len(rows) - 1)
    # A hold at the end of a series has no move of its own.
    ended = (rows[following] > np.arange(len(held))) & (series[rows[following]] == series)
    own = np.bincount(following, dt * (held & ended), len(rows))
    last = np.maximum(np.cumsum(~held) - 1, 0)
    pool = own + np.bincount(last, dt * (held & ~ended & past), len(rows))
    known, sizes = past[rows], np.abs(change[rows])
    earlier = np.full(0 if learn else 10 * _WINDOW, habit.pooled)
    shared = pd.Series(np.append(earlier, pool)).ewm(span=3.5 * _WINDOW).mean().to_numpy(copy=True)[len(earlier) :]
    shared[known] = gaussian_filter1d(pool[known], _WINDOW)
    if not learn:
        return dt[rows] + habit.share * own + (1 - habit.share) * shared, habit
    candidates = [dt[rows] + share * own + (1 - share) * shared for share in _CATCH_UPS]

    def log_likelihood(lengths: Array) -> float:
        scale = gaussian_filter1d(sizes[known] / (roots := np.sqrt(lengths[known])), _VOLATILITY_WINDOW)
        return -np.log(roots * scale + 1e-300).sum()

    best = int(np.argmax([log_likelihood(one) + odds for one, odds in zip(candidates, _LOG_ODDS)]))
    return candidates[best], habit._replace(share=_CATCH_UPS[best], pooled=pool[known].sum() / max(known.sum(), 1))


def _exceptional(held: Array) -> Array:
    """The starts and ends (runs, 2) of the holds that are too long for the rate of holding around them."""
    starts, ends = runs(held)
    total, steps = np.append(0, np.cumsum(held)), ends - starts
    before, after = np.maximum(starts - 5 * steps, 0), np.minimum(ends + 5 * steps, len(held))
    rate = (total[after] - total[before] - steps + 1) / (after - before - steps + 2)
    return np.column_stack([starts, ends])[(steps >= _STALE) & (rate**steps * len(starts) < _STALE_CHANCE)]
