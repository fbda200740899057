"""Opening hours: when data are closed, and how much open time each kind of closure counts for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from typing import Any

import numpy as np

from .recurrence import DAY_MINUTES, MONDAY, WEEK_MINUTES, Sessions, circular_runs, open_minutes, open_week
from .times import DAY
from .zones import offsets

HOLIDAY = "holiday"
WEEK = 7 * DAY
# The rate of a closure in which nothing happens. It leaves a step a length, and a count no events.
SHUT = 1e-9
# A gap that skips more open days than this is a hole in the data, during which all went on as usual.
_LONGEST_HOLIDAY = 5.5


@dataclass(frozen=True)
class Closure:
    """One kind of closure. It lasts `minutes` from each of `starts`, which are minutes after Monday 00:00, local time.

    Its time counts at the `rate` of open time, and `error` is the standard error of that rate's logarithm.
    A holiday has no `starts`, and stands for the open minutes of one day.
    """

    name: str
    starts: tuple[int, ...]
    minutes: int
    rate: float = 1.0
    error: float = 0.0


@dataclass(frozen=True)
class Hours:
    """A weekly timetable in some zone, and the Unix times between which the data showed `holidays` or half days.

    Rows come every `step` seconds, but not in the stretches of the week whose first minutes and lengths are `absent`.
    Counts may be closed for longer, with rows of zeros. Holidays take a `holiday_share` of the open time.
    """

    closures: tuple[Closure, ...]
    absent: tuple[tuple[int, int], ...]
    step: float
    holidays: tuple[tuple[float, float], ...] = ()
    holiday_share: float = 0.0

    @classmethod
    def find(cls, sessions: Sessions, zone: tzinfo) -> Hours | None:
        """The hours that the sessions keep, with all closures at the rate of open time. None if no gap recurs."""
        is_open = open_week(sessions, zone)
        if is_open.all():
            return None
        # A closure runs from the last open minute to the next.
        gaps = circular_runs(~is_open)
        stretches = tuple(sorted(((first - 1) % WEEK_MINUTES, length + 1) for first, length in gaps))
        hours = cls(_kinds(stretches), stretches, float(sessions.step))
        starts, ends = sessions.on_the_wall(zone)
        skipped = open_minutes(is_open, starts[1:]) - open_minutes(is_open, ends[:-1] + 1)
        day, adjoins = hours.open_day, starts[1:] - ends[:-1] - 1 > skipped
        # A half day adjoins a closure. Any other gap is a holiday only if it takes most of a day.
        least = np.maximum(np.where(adjoins, day / 8, 0.75 * day), 2 * sessions.gap / 60)
        # Where rows are often missing, it must be longer than one in a hundred such samples would show by chance.
        common = skipped[(skipped * 60 > sessions.gap) & (skipped <= least)]
        by_chance = common.mean() * np.log(100 * len(common)) if len(common) > 2 else 0
        found = (skipped > np.maximum(least, by_chance)) & (skipped < _LONGEST_HOLIDAY * day)
        if not found.any():
            return hours
        holidays = tuple(zip(sessions.ends[:-1][found].tolist(), sessions.starts[1:][found].tolist()))
        share = skipped[found].sum() / np.ptp(open_minutes(is_open, np.array([starts[0], ends[-1]])))
        closures = (*hours.closures, Closure(HOLIDAY, (), round(day)))
        return replace(hours, closures=closures, holidays=holidays, holiday_share=float(share))

    def around_zeros(self, recorded: Hours | None, step: float) -> Hours | None:
        """The hours of counts that have rows of zeros while closed.

        These hours are those of the counts above zero, and `recorded` are those of all rows. A count covers the
        `step` before its time, so the opening is at the last zero. None if no zeros recur.
        """
        absent = () if recorded is None else recorded.absent
        openings, minutes = {(first + length) % WEEK_MINUTES for first, length in absent}, round(step / 60)
        if sum(length for _, length in self.absent) < sum(length for _, length in absent) + max(minutes, 60):
            return None
        stretches = tuple(
            (first, length if (first + length) % WEEK_MINUTES in openings else length - minutes)
            for first, length in self.absent
        )
        return replace(
            self, closures=_kinds(stretches) + self.closures[len(self.weekly) :], absent=absent, step=float(step)
        )

    @property
    def weekly(self) -> tuple[Closure, ...]:
        return tuple(closure for closure in self.closures if closure.starts)

    @property
    def stretches(self) -> list[tuple[int, int]]:
        """The first minute and the length of each closure of the week, in order."""
        return sorted((start, closure.minutes) for closure in self.weekly for start in closure.starts)

    @property
    def open_day(self) -> float:
        """The open minutes of a day that has any."""
        closed_days = sum(length // DAY_MINUTES for _, length in self.stretches)
        return max(WEEK_MINUTES - sum(length for _, length in self.stretches), 1) / max(7 - closed_days, 1)

    @property
    def rates(self) -> np.ndarray:
        return np.array([closure.rate for closure in self.closures])

    @property
    def shares(self) -> np.ndarray:
        """The share of all time that each kind of closure takes."""
        shares = [len(closure.starts) * closure.minutes / WEEK_MINUTES for closure in self.weekly]
        return np.array(shares + [(1 - sum(shares)) * self.holiday_share] * bool(self.holidays))

    @property
    def pace(self) -> float:
        """The open time that a unit of calendar time counts for in the long run."""
        return float(1 - self.shares @ (1 - self.rates))

    @property
    def pace_error(self) -> float:
        """The standard error of the logarithm of `pace`."""
        return float(np.linalg.norm(self.shares * self.rates * [c.error for c in self.closures]) / self.pace)

    def at_rates(self, rates: Iterable[float], errors: Iterable[float]) -> Hours:
        changed = zip(self.closures, map(float, rates), map(float, errors))
        return replace(self, closures=tuple(replace(old, rate=rate, error=error) for old, rate, error in changed))

    def closed(self, zone: tzinfo, seconds: np.ndarray) -> np.ndarray:
        """The seconds `(kinds, n - 1)` that each step between these Unix times spends in each kind of closure."""
        first, last = seconds.min(), seconds.max()
        dated = [_dated([(start, c.minutes) for start in c.starts], zone, first, last) for c in self.weekly]
        closed = [np.diff(_within(edges, seconds)) for edges in dated]
        if self.holidays:
            # Only their open time counts here. The nights around them stay nights.
            holidays, weekly = np.ravel(self.holidays), np.sort(np.concatenate(dated))
            closed.append(np.diff(_within(holidays - _within(weekly, holidays), seconds - _within(weekly, seconds))))
        return np.array(closed)

    def following(self, zone: tzinfo, last: int, step: int, count: int, tick: float) -> np.ndarray:
        """The `count` times after `last` at which rows are due: every `step`, and anew from each opening. In ticks."""
        times, left = [], count
        while left:
            edges = _dated(self.absent, zone, last * tick, last * tick + WEEK) * round(1 / tick)
            for close, opening in edges.reshape(-1, 2).tolist():
                if opening > last and left:
                    # The last bar of a session may be a short one.
                    due = last + step * np.arange(1, min((close - last + 3 * step // 4) // step, left) + 1)
                    times.append(np.append(np.minimum(due, close), opening)[:left])
                    last, left = opening, left - len(times[-1])
        return np.concatenate([np.zeros(0, np.int64), *times])

    def get_config(self) -> dict[str, Any]:
        return {
            "closures": [
                {"name": c.name, "starts": list(c.starts), "minutes": c.minutes, "rate": c.rate, "error": c.error}
                for c in self.closures
            ],
            "absent": [list(stretch) for stretch in self.absent],
            "step": self.step,
            "holidays": [list(holiday) for holiday in self.holidays],
            "holiday_share": self.holiday_share,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Hours:
        return cls(
            tuple(
                Closure(c["name"], tuple(c["starts"]), c["minutes"], c["rate"], c["error"]) for c in config["closures"]
            ),
            tuple((first, length) for first, length in config["absent"]),
            config["step"],
            tuple((start, end) for start, end in config["holidays"]),
            config["holiday_share"],
        )


def _kinds(stretches: Sequence[tuple[int, int]]) -> tuple[Closure, ...]:
    """Stretches that start at the same time of day and last as long are of one kind."""
    kinds: dict[tuple[int, int], list[int]] = {}
    for first, length in stretches:
        kinds.setdefault((length, first % DAY_MINUTES), []).append(first)
    return tuple(Closure(_name(length, starts), tuple(starts), length) for (length, _), starts in sorted(kinds.items()))


def _name(minutes: int, starts: list[int]) -> str:
    if minutes < DAY_MINUTES:
        return "night" if minutes >= DAY_MINUTES / 4 else "break"
    # Whether it reaches into the days from Friday noon to Sunday noon.
    return "weekend" if starts[0] < 6.5 * DAY_MINUTES and starts[0] + minutes > 4.5 * DAY_MINUTES else "closed day"


def _dated(stretches: Sequence[tuple[int, int]], zone: tzinfo, first: float, last: float) -> np.ndarray:
    """The Unix times at which sorted stretches of the week start and end, in turn, from before `first` past `last`."""
    weeks = np.arange(int((first - MONDAY) // WEEK) - 2, int((last - MONDAY) // WEEK) + 2)
    wall = (MONDAY + WEEK * weeks[:, None] + 60 * np.cumsum(stretches, axis=1).ravel()).ravel()
    return np.maximum.accumulate(wall - offsets(zone, wall - offsets(zone, wall)))


def _within(edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The time up to each of `times` that lies in the intervals whose starts and ends are the sorted `edges`."""
    inside = np.diff(edges, prepend=edges[0]) * (np.arange(len(edges)) % 2)
    return np.interp(times, edges, np.cumsum(inside))
