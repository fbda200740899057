"""How the user's times become numbers and step lengths, and back."""

import re
from dataclasses import dataclass, replace
from datetime import timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from ..errors import InputError
from .hours import Hours
from .recurrence import Sessions
from .times import (
    DAY,
    SHORTEST_DAY,
    WEEKEND,
    as_index,
    closed_weekdays,
    continued,
    format_time,
    in_zone,
    is_numeric,
    tick_seconds,
    unix_seconds,
    usual_step,
    weekday_steps,
)
from .zones import best_zone

YEAR = 365.25 * DAY
SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": DAY, "week": 7 * DAY, "month": YEAR / 12, "year": YEAR}
WEEKDAYS = {"week": 5, "month": 21, "year": 252}
CLOCKS = ("calendar", "trading", "open")
# How much more punctual the gaps must be in another zone than in their own, in `Sessions.punctuality`.
_MORE_PUNCTUAL = 0.01


def _singular(unit: str) -> str:
    """The name in `SECONDS` for a unit in any case or number. Other labels stay as they are."""
    name = unit.strip().lower().removesuffix("s")
    return name if name in SECONDS else unit


def _unit_seconds(unit: str | None) -> float:
    if unit is None or unit not in SECONDS:
        raise InputError(f"Dates and durations need a unit of time, but `unit` is {unit!r}. Use {', '.join(SECONDS)}.")
    return SECONDS[unit]


@dataclass(frozen=True)
class TimeAxis:
    """An origin, a unit and a clock. Without an origin, times are plain numbers and the unit is only a label.

    The trading clock passes over the days of the `weekend`, and the open clock follows `hours`. Those, and daily
    and weekly cycles, keep to the wall clocks of the zone named `local`, or else to the origin's offset from UTC.
    """

    origin: pd.Timestamp | None = None
    unit: str | None = None
    clock: str = "calendar"
    weekend: tuple[int, ...] = WEEKEND
    local: str | None = None
    hours: Hours | None = None

    def __post_init__(self) -> None:
        if self.unit is not None:
            object.__setattr__(self, "unit", _singular(str(self.unit)))
        if self.clock not in CLOCKS:
            raise InputError(f"`clock` must be 'open', 'calendar' or 'trading', not {self.clock!r}.")
        if self.dated:
            _unit_seconds(self.unit)
        elif self.clock != "calendar":
            raise InputError(f"The {self.clock} clock needs dates, but the times are numbers. Leave `clock` out.")

    @classmethod
    def infer(
        cls, times: Any, unit: str | None = None, clock: str | None = None, series: np.ndarray | None = None
    ) -> TimeAxis:
        """The axis for `times`, sorted within each of `series`. A unit that is given is kept.

        So is a clock, except that data within the day are on the open clock if and only if they have closures.
        """
        index = as_index(times)
        if is_numeric(index):
            return cls(None, unit, clock or "calendar")
        step = usual_step(index, series) * tick_seconds(index)
        unit = unit or ("year" if step >= DAY - 3600 else "day")  # daylight saving shortens a day by an hour
        if isinstance(index, pd.TimedeltaIndex):
            return cls(None, unit, clock or "calendar")
        axis = cls(index[index.asi8.argmin()], unit, "calendar" if clock in (None, "open") else clock)
        if clock == "calendar" or step >= 1.5 * DAY:
            return axis
        if step < SHORTEST_DAY:
            return axis.with_closures(Sessions.of(index, series))
        weekend = closed_weekdays(index, series)
        return replace(axis, clock="trading", weekend=weekend) if weekend else axis

    def with_closures(self, sessions: Sessions | None) -> TimeAxis:
        """On the open clock if gaps between the sessions recur. The closures count in full until a fit learns more."""
        if sessions is None or len(sessions.starts) < 2:
            return self
        zone = best_zone(self.own_zone, sessions.starts[0], sessions.ends[-1], sessions.punctuality, _MORE_PUNCTUAL)
        axis = replace(self, local=getattr(zone, "key", None))
        return self if (hours := Hours.find(sessions, axis.zone)) is None else axis.with_hours(hours)

    def with_hours(self, hours: Hours) -> TimeAxis:
        return replace(self, clock="open", hours=hours)

    @property
    def own_zone(self) -> tzinfo:
        """The zone that the times are stamped in, if it has a name; else their offset from UTC."""
        zone = getattr(self.origin, "tz", None)
        return zone if isinstance(zone, ZoneInfo) else replace(self, local=None).zone

    @property
    def zone(self) -> tzinfo:
        """The zone of local time. Times without a zone count as UTC."""
        offset = None if self.origin is None else self.origin.utcoffset()
        return ZoneInfo(self.local) if self.local else timezone(offset or timedelta())

    @property
    def units_per_year(self) -> float:
        """The length of a year on the clock."""
        if self.clock == "trading":
            return self.trading_days("year") / self.trading_days(self.unit)
        return YEAR * (self.hours.pace if self.hours else 1.0) / self.clock_seconds

    @property
    def unit_error(self) -> float:
        """The standard error of the logarithm of `clock_seconds`, which holds the learned lengths of closures."""
        return self.hours.pace_error if self.hours and _unit_seconds(self.unit) >= DAY else 0.0

    @property
    def clock_seconds(self) -> float:
        """The seconds of open time in one unit on the calendar clock or the open clock.

        An hour is an open hour. A day or a longer unit is as much as that much calendar time holds on average.
        """
        seconds = _unit_seconds(self.unit)
        return seconds * self.hours.pace if self.hours and seconds >= DAY else seconds

    @property
    def dated(self) -> bool:
        return self.origin is not None

    def index(self, times: Any) -> pd.Index:
        """Times in any form as an index of numbers, durations, or datetimes in the origin's zone."""
        index = as_index(times)
        if self.dated and is_numeric(index) and not hasattr(times, "dtype") and np.asarray(times).dtype.kind == "U":
            index = as_index([f"{year}-01" if re.fullmatch(r"\d{4}", year) else year for year in np.ravel(times)])
        if self.origin is not None and isinstance(index, pd.DatetimeIndex):
            return in_zone(index, self.origin.tz)
        return index

    def numbers(self, times: Any) -> np.ndarray:
        """Calendar time in units since the origin. Numbers pass as they are."""
        index = self._placed(times)
        if is_numeric(index):
            return index.to_numpy(np.float64)
        start = 0
        if self.origin is not None and isinstance(index, pd.DatetimeIndex):
            if tick_seconds(self.origin) < tick_seconds(index) and self.origin.as_unit(index.unit) != self.origin:
                index = index.as_unit(self.origin.unit)
            start = int(self.origin.as_unit(index.unit).asm8.view(np.int64))
        # Subtract integers where they cannot overflow, so that times close together stay apart.
        wide = len(index) and max(int(index.asi8.max()) - start, start - int(index.asi8.min())) >= 2**63
        numbers = np.subtract(index.asi8, float(start) if wide else start, out=np.empty(len(index)))
        numbers /= self._ticks_per_unit(index)
        return numbers

    def times(self, numbers: Any) -> pd.Index:
        """The inverse of `numbers`."""
        numbers = np.atleast_1d(np.asarray(numbers, np.float64))
        if self.origin is None:
            return pd.Index(numbers)
        microseconds = numbers * (_unit_seconds(self.unit) * 1e6)
        # After some years a float no longer holds microseconds, and midnight would come back as 23:59:59.999999.
        microseconds = np.where(np.abs(microseconds) < 1e14, microseconds.round(), microseconds.round(-3))
        return self.origin + pd.TimedeltaIndex(microseconds.astype("timedelta64[us]"))

    def lengths(self, times: Any) -> np.ndarray:
        """The `(n - 1,)` lengths of the steps between consecutive times, in units on the clock."""
        index = self._placed(times)
        if self.hours is not None and len(index) > 1:
            passed = np.diff(index.to_numpy() * _unit_seconds(self.unit) if is_numeric(index) else index.asi8)
            passed = passed * (1.0 if is_numeric(index) else tick_seconds(index))
            closed = self.closed(index)
            return (np.maximum(passed - closed.sum(axis=0), 0) + self.hours.rates @ closed) / self.clock_seconds
        if is_numeric(index):
            return np.diff(index.to_numpy()).astype(np.float64, copy=False)
        if self.clock == "trading" and isinstance(index, pd.DatetimeIndex):
            return weekday_steps(index, self.weekend) / self.trading_days(self.unit)
        return np.diff(index.asi8) / self._ticks_per_unit(index)

    def closed(self, times: Any) -> np.ndarray:
        """The seconds `(kinds, n - 1)` that the steps between consecutive times spend in each kind of closure."""
        return np.zeros((0, len(times) - 1)) if self.hours is None else self.hours.closed(self.zone, self.unix(times))

    def errors(self, times: Any) -> np.ndarray:
        """The standard errors `(kinds, n - 1)` that each kind of closure gives the logarithms of the `lengths`."""
        if self.hours is None:
            return self.closed(times)
        errors = self.hours.rates * [closure.error for closure in self.hours.closures]
        return errors[:, None] * self.closed(times) / (self.lengths(times) * self.clock_seconds)

    def unix(self, times: Any) -> np.ndarray:
        """Times on a dated axis as seconds since 1970."""
        index = self._placed(times)
        if isinstance(index, pd.DatetimeIndex):
            return unix_seconds(index)
        return self.unix(self.origin) + self.numbers(index) * _unit_seconds(self.unit)

    def following(self, times: Any, steps: int) -> pd.Index:
        """The next `steps` times after the observed `times`, in their rhythm."""
        index = self._placed(times)
        if not index.is_monotonic_increasing:
            index = index.sort_values()
        if self.hours is None or not self.hours.absent or not isinstance(index, pd.DatetimeIndex):
            return continued(index, steps, self.weekend if self.clock == "trading" else ()).rename(index.name)
        tick = tick_seconds(index)
        step = int(usual_step(index)) or round(3600 / tick)
        due = self.hours.following(self.zone, int(index.asi8[-1]), step, steps, tick)
        times = pd.DatetimeIndex(due.view(f"datetime64[{index.unit}]"), name=index.name)
        return times if index.tz is None else times.tz_localize("UTC").tz_convert(index.tz)

    def label(self, number: float, resolution: float | None = None) -> str:
        """A time for a sentence, as precise as a typical step of `resolution` units calls for."""
        if self.origin is None:
            digits = np.log10(abs(number) / resolution) + 2 if resolution and number else 4
            return f"{number:.{int(np.clip(max(digits, np.log10(abs(number) + 1) + 1), 4, 15))}g}"
        time = self.times(number)[0]
        seconds = resolution * _unit_seconds(self.unit) if resolution else DAY
        if seconds >= DAY / 2:
            return time.date().isoformat()
        return format_time(time, "minutes" if seconds >= 59 else "seconds" if seconds >= 0.99 else "microseconds")

    def duration(self, length: float) -> str:
        """A length of calendar time for a sentence, such as "7 days"."""
        unit = self.unit
        if self.dated:
            seconds = length * _unit_seconds(unit)
            fitting = [name for name in ("minute", "hour", "day", "year") if abs(seconds) >= 0.995 * SECONDS[name]]
            unit = fitting[-1] if fitting else "second"
            length = seconds / SECONDS[unit]
            length = 1 if abs(length - 1) <= 0.005 else length  # 365 days are a year too
        number = f"{float(f'{length:.3g}'):g}"
        if unit is None:
            return number
        return f"{number} {unit}{'s' if unit in SECONDS and number != '1' else ''}"

    def length(self, value: Any) -> float:
        """A length of calendar time in units, from a number or a duration such as "7D", "1 year" or "week"."""
        if isinstance(value, int | float | np.number) and not isinstance(value, np.timedelta64):
            return float(value)
        words = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)?\s*([A-Za-z]*)\s*", value) if isinstance(value, str) else None
        if words and words[1] and not words[2]:
            return float(words[1])
        if words and _singular(words[2]) in SECONDS:
            seconds = float(words[1] or 1) * SECONDS[_singular(words[2])]
        else:
            try:
                seconds = pd.Timedelta(value) / pd.Timedelta(seconds=1)
            except TypeError, ValueError:
                raise InputError(f"{value!r} is no length of time. Give a number, or say '7 days' or 'year'.") from None
        if self.unit not in SECONDS:
            raise InputError(f"The times are plain numbers, so {value!r} has no length. Give a number, or set `unit`.")
        return seconds / _unit_seconds(self.unit)

    def get_config(self) -> dict[str, Any]:
        config: dict[str, Any] = {"origin": None, "zone": None, "unit": self.unit, "clock": self.clock}
        config.update(weekend=list(self.weekend), local=self.local, hours=self.hours and self.hours.get_config())
        if self.origin is not None:
            # A zone without a name is saved as the offset that the ISO form carries.
            config.update(origin=self.origin.isoformat(), zone=getattr(self.origin.tz, "key", None))
        return config

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> TimeAxis:
        origin = None if config["origin"] is None else pd.Timestamp(config["origin"])
        if origin is not None and config["zone"]:
            origin = origin.tz_convert(config["zone"])
        hours = Hours.from_config(config["hours"]) if config.get("hours") else None
        weekend = tuple(config.get("weekend", WEEKEND))
        return cls(origin, config["unit"], config["clock"], weekend, config.get("local"), hours)

    def trading_days(self, unit: str | None) -> float:
        if unit in WEEKDAYS:
            return WEEKDAYS[unit] * ((7 - len(self.weekend)) / 5)
        return _unit_seconds(unit) / DAY

    def _placed(self, times: Any) -> pd.Index:
        """`index`, refusing times that have no place on this axis."""
        index = self.index(times)
        if isinstance(index, pd.DatetimeIndex) and not self.dated:
            raise InputError("These times are dates, but the model's times are plain numbers. Give numbers.")
        if index.hasnans:
            raise InputError(f"The time at position {index.isna().argmax()} is missing. Remove it.")
        return index

    def _ticks_per_unit(self, index: pd.Index) -> float:
        return _unit_seconds(self.unit) * round(1 / tick_seconds(index))
