"""Times as a pandas index: converting to one, finding its rhythm, and continuing it."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from .dates import counted_dates, parse_dates
from .numbers import parse_numbers, without_missing

DAY = 86400
SHORTEST_DAY = 0.75 * DAY  # daily stamps move with daylight saving and early closes
LONGEST_HOLIDAY = 2  # weekdays in a row
STEP_SAMPLE = 20_000
WEEKEND = (5, 6)  # Monday is day 0


def as_index(times: Any) -> pd.Index:
    """Numbers, datetimes or durations, from any container. It may share memory with `times`."""
    if isinstance(times, pd.DataFrame) and times.shape[1] == 1:
        times = times.iloc[:, 0]
    if not isinstance(times, pd.Index | pd.Series | range | pd.api.extensions.ExtensionArray):
        try:
            times = np.atleast_1d(times)
        except ValueError:
            raise InputError("The times are nested lists. Give one time for each row.") from None
        if times.shape[1:] not in ((), (1,)):
            raise InputError(f"The times have shape {times.shape}. Give one time for each row, shape (n,).")
        times = times.reshape(-1)
    if isinstance(times, pd.MultiIndex):
        raise InputError("The index has several levels. Pass the time level as `t` and the series level as `id`.")
    index = pd.Index(times, copy=False)
    if isinstance(index, pd.CategoricalIndex) or isinstance(index.dtype, pd.ArrowDtype):
        index = index.astype(object)
    if index.dtype == object:
        index = index.infer_objects()
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
        return index
    if index.dtype.kind in "iuf":
        exact = index.dtype.kind in "iu" and not index.hasnans
        return index.astype(np.int64 if exact else np.float64, copy=False)
    if index.dtype.kind != "O":
        raise InputError(f"Times must be numbers or dates, not {index.dtype}.")
    return _parse(pd.Series(index, name=index.name or "The time")).rename(index.name)


def _parse(cells: pd.Series) -> pd.Index:
    text = without_missing(cells)
    numbers = pd.to_numeric(text.dropna().head(100), errors="coerce")
    if numbers.notna().mean() < 0.5:
        return parse_dates(text, "in row {}".format)
    return counted_dates(parse_numbers(text, "in row {}".format), text, "in row {}".format, None)


def is_numeric(index: pd.Index) -> bool:
    return index.dtype.kind in "if"


def ticks(index: pd.Index) -> np.ndarray:
    """The numbers themselves, or the integers behind datetimes (in UTC) or durations."""
    return index.to_numpy() if is_numeric(index) else index.asi8


def tick_seconds(times: Any) -> float:
    """The seconds in one count of the integers behind datetimes or durations."""
    return {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}[times.unit]


def unix_seconds(index: pd.DatetimeIndex) -> np.ndarray:
    """The seconds since 1970, exact for whole seconds. Times without a zone count as UTC."""
    whole, rest = np.divmod(index.asi8, round(1 / tick_seconds(index)))
    return whole + rest * tick_seconds(index)


def in_zone(index: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    """The times in `zone`. Where either side has no zone, the time on the wall is kept."""
    if zone is None:
        return index if index.tz is None else index.tz_localize(None)
    if index.tz is not None:
        return index.tz_convert(zone)
    # An hour that daylight saving repeats is the earlier one when it first appears.
    return index.tz_localize(zone, ambiguous=~index.duplicated(), nonexistent="shift_forward")


def format_time(time: pd.Timestamp, precision: str = "auto") -> str:
    return time.tz_localize(None).isoformat(" ", precision)


def usual_step(index: pd.Index, series: np.ndarray | None = None) -> Any:
    """The median positive step within a series, in the index's own numbers or ticks; 0 if there is none."""
    values = ticks(index)
    count = max(len(values) - 1, 0)
    # A random sample is enough for a median, and a stride could fall in with the week.
    sample = np.random.default_rng(0).integers(count, size=STEP_SAMPLE) if count > STEP_SAMPLE else np.arange(count)
    steps = values[sample + 1] - values[sample]
    steps = steps[(steps > 0) & (True if series is None else series[sample + 1] == series[sample])]
    if len(steps) == 0:  # the times nearly all tie
        steps = np.diff(np.unique(values))
    return np.quantile(steps, 0.5, method="lower") if len(steps) else 0


def _dates(index: pd.DatetimeIndex) -> np.ndarray:
    return in_zone(index, None).to_numpy().astype("datetime64[D]")


def closed_weekdays(index: pd.DatetimeIndex, series: np.ndarray | None) -> tuple[int, ...]:
    """The days of the week that daily times pass over: Saturday and Sunday once, or others too often for chance."""
    days = _dates(index).view(np.int64) + 3  # 1970-01-01 was a Thursday, so these count from a Monday
    counts = np.bincount(days % 7, minlength=7)
    if not counts[5:].any():
        within = True if series is None else series[1:] == series[:-1]
        return WEEKEND if ((np.diff(days // 7) > 0) & within).any() else ()
    closed = counts <= counts.max() / 20  # a market may hold a special session now and then
    if not 1 <= closed.sum() <= 3:
        return ()
    weeks = np.ptp(days) // 7
    missed = 1 - np.mean(np.bincount(np.unique(days) % 7, minlength=7)[~closed]) / (weeks + 1)
    return tuple(np.flatnonzero(closed).tolist()) if weeks > 1 and missed ** (weeks * closed.sum()) < 1e-3 else ()


def _weekmask(weekend: tuple[int, ...]) -> list[bool]:
    return [day not in weekend for day in range(7)]


def weekday_steps(index: pd.DatetimeIndex, weekend: tuple[int, ...]) -> np.ndarray:
    """The trading days between consecutive times. A step within a day counts as the part of a day that passed."""
    dates = _dates(index)
    weekdays = np.busday_count(dates[:-1], dates[1:], _weekmask(weekend))
    seconds = np.diff(index.asi8) * tick_seconds(index)
    return np.where(seconds < SHORTEST_DAY, seconds / DAY, np.where(weekdays > LONGEST_HOLIDAY + 1, weekdays, 1))


def continued(index: pd.Index, steps: int, weekend: tuple[int, ...] = ()) -> pd.Index:
    """The `steps` times that would come after the sorted `index`. Daily ones pass over the `weekend`."""
    ahead = np.arange(1, steps + 1)
    step = usual_step(index)
    if is_numeric(index):
        return pd.Index(index[-1] + ahead * (step or 1))
    step = pd.Timedelta(int(step), index.unit) if step else pd.Timedelta(days=1)
    days = round(step.total_seconds() / DAY)
    if isinstance(index, pd.TimedeltaIndex) or days == 0 or abs(step.total_seconds() - days * DAY) > 3600:
        return index[-1] + pd.TimedeltaIndex(ahead * step.to_timedelta64())
    wall = in_zone(index[-STEP_SAMPLE:], None)  # whole days keep the time of day through daylight saving
    last = wall[-1]
    if weekend and days == 1:
        dates = np.busday_offset(last.date(), ahead, roll="backward", weekmask=_weekmask(weekend))
        times = pd.DatetimeIndex(dates) + (last - last.normalize())
    elif (month := _monthly_offset(wall, days)) is not None:
        times = pd.DatetimeIndex([last + month * int(count) for count in ahead])
    else:
        times = last + pd.TimedeltaIndex(ahead * (pd.Timedelta(days=days) if index.tz else step).to_timedelta64())
    return in_zone(times.as_unit(index.unit), index.tz)


def _monthly_offset(index: pd.DatetimeIndex, days: int) -> pd.DateOffset | None:
    """The whole months between times that keep one place in the month, if they do."""
    months = round(days / 30.44)
    if months == 0 or abs(days - 30.44 * months) > 4:
        return None
    recent = index[-24:]
    for offset in (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin):
        if all(offset().is_on_offset(time) for time in recent):
            return offset(months)
    return pd.DateOffset(months=months) if recent.day.nunique() == 1 else None
