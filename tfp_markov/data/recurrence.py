"""Finds the gaps in some times that recur at the same local time of day or of the week.

A week is a mask of its minutes, from Monday 00:00. Minutes on the wall are counted from a Monday too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from .times import DAY, STEP_SAMPLE, tick_seconds, unix_seconds
from .zones import offsets

DAY_MINUTES, WEEK_MINUTES = 1440, 7 * 1440
MONDAY = -3 * DAY  # the Unix time of a Monday, 00:00
# In seconds. Pauses between bursts of ticks are shorter.
_SHORTEST_GAP = 600
# A gap stands for a closure if it covers this share of it, and a closure is kept on this share of its days.
_COVERED, _KEPT = 2 / 3, 0.75
# The chance that gaps at random pass for one closure.
_FALSE_ALARM = 0.003
# With more closures a day than this, the data come in bursts and have no opening hours.
_MOST_A_DAY = 4


@dataclass(frozen=True)
class Sessions:
    """The Unix times at which stretches of data start and end. Between them lie more than `gap` seconds."""

    starts: np.ndarray
    ends: np.ndarray
    step: float
    gap: float

    @classmethod
    def of(cls, index: pd.DatetimeIndex, series: np.ndarray | None) -> Sessions | None:
        """The sessions of times that are sorted within each series. None if there is no step."""
        steps = np.diff(index.asi8)
        if series is not None:
            steps[series[1:] != series[:-1]] = -1
        sample = steps if len(steps) <= STEP_SAMPLE else np.random.default_rng(0).choice(steps, STEP_SAMPLE)
        if not (sample > 0).any():
            return None
        # Low quantiles, since many steps may be nights. Even steps end a session at 1.5 times their length, and
        # those of a Poisson process at 3.7 times their mean.
        short, step = np.quantile(sample[sample > 0], [0.2, 0.4], method="lower") * (tick := tick_seconds(index))
        gap = max(1.5 * step + 10 * (step - short), _SHORTEST_GAP)
        breaks = np.flatnonzero((steps > gap / tick) | (steps < 0))
        starts, ends = index[np.append(0, breaks + 1)], index[np.append(breaks, -1)]
        return cls.joined([cls(unix_seconds(starts), unix_seconds(ends), step, gap)])

    @classmethod
    def joined(cls, parts: Sequence[Sessions]) -> Sessions:
        """The stretches in which any of the parts has data."""
        starts, ends = np.concatenate([p.starts for p in parts]), np.concatenate([p.ends for p in parts])
        step, gap = np.median([(part.step, part.gap) for part in parts], axis=0)
        order = np.argsort(starts)
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        apart = starts[1:] - ends[:-1] > gap
        return cls(starts[np.append(True, apart)], ends[np.append(apart, True)], step, gap)

    def on_the_wall(self, zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
        """The first and last minute of each session, in local time."""
        starts, ends = (np.round(times + offsets(zone, times) - MONDAY, 3) / 60 for times in (self.starts, self.ends))
        return np.floor(starts).astype(np.int64), np.ceil(ends).astype(np.int64)

    def punctuality(self, zone: tzinfo) -> float:
        """The log of the chance that two gaps start, or end, in the same quarter of an hour of the zone's day."""
        starts, ends = self.on_the_wall(zone)
        weights = np.minimum(self.starts[1:] - self.ends[:-1], DAY)
        counts = [np.bincount(minutes % DAY_MINUTES // 15, weights) for minutes in (starts[1:], ends[:-1])]
        return float(np.log(np.square(np.concatenate(counts) / weights.sum()).sum() / 2))


def runs(mask: np.ndarray) -> np.ndarray:
    """The starts and ends (2, runs) of the runs of True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T


def circular_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """The first place and the length of each run of True in a circular mask that is not all True."""
    first = int(mask.argmin())
    return sorted(((start + first) % len(mask), end - start) for start, end in runs(np.roll(mask, -first)).T.tolist())


def open_minutes(is_open: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """How many minutes before each of `minutes` are open."""
    weeks, rest = np.divmod(minutes, WEEK_MINUTES)
    return weeks * is_open.sum() + np.append(0, np.cumsum(is_open))[rest]


def open_week(sessions: Sessions, zone: tzinfo) -> np.ndarray:
    """The mask of the minutes that lie in no recurring gap. Daily gaps are sought first, and long ones before short."""
    starts, ends = sessions.on_the_wall(zone)
    is_open = np.ones(WEEK_MINUTES, bool)
    # A few days with data, such as special sessions, do not make a time open. One day a week does.
    for period, rare in ((DAY_MINUTES, 0.1), (WEEK_MINUTES, 0.25)):
        seen = _visits(starts, ends, period)
        empty = (seen <= max(rare * seen.max(), seen.max() >= 4)) & is_open[:period]
        for first, length in sorted(circular_runs(empty), key=lambda run: -run[1]):
            whole = not (is_open[first - 1] or is_open[(first + length) % WEEK_MINUTES])
            long = whole or (length + 1) * 60 > sessions.gap
            usual = period == WEEK_MINUTES and _is_weekend(first, length, whole, ~empty & is_open, ends[-1] - starts[0])
            if usual or long and _recurs(sessions, starts, ends, is_open, first, length, period):
                is_open.reshape(-1, period)[:, np.arange(first, first + length) % period] = False
    return is_open if len(circular_runs(~is_open)) <= 7 * _MOST_A_DAY else np.ones(WEEK_MINUTES, bool)


def _is_weekend(first: int, length: int, whole: bool, seen: np.ndarray, extent: int) -> bool:
    """Whether these minutes without data are a usual weekend, which need not recur to be believed.

    That is a `whole` session between nights on Saturday or Sunday, or on Friday if Sunday morning is `seen`. Without
    nights, it is a gap from Friday evening to Sunday evening or Monday morning in data whose `extent` is a week.
    """
    start, end = first / DAY_MINUTES, (first + length) / DAY_MINUTES
    if not whole:
        return 4.6 < start < 5.3 and 6.6 < end < 7.4 and extent >= WEEK_MINUTES - length
    day = (start + end) / 2 % 7
    return day >= 5 or day >= 4 and bool(seen[6 * DAY_MINUTES :][: DAY_MINUTES // 2].any())


def _visits(starts: np.ndarray, ends: np.ndarray, period: int) -> np.ndarray:
    """How often each minute of the period lies in a session."""
    edges = np.bincount(starts % period, minlength=period) - np.bincount((ends + 1) % period, minlength=period)
    return np.cumsum(edges) + ((ends + 1) // period - starts // period).sum()


def _recurs(
    sessions: Sessions, starts: np.ndarray, ends: np.ndarray, is_open: np.ndarray, first: int, length: int, period: int
) -> bool:
    """Whether gaps cover these minutes of the period more often, and more exactly, than chance would have it."""
    middle = first + length // 2
    lows = first + period * np.arange((starts[0] - middle) // period + 1, (ends[-1] - middle) // period + 1)
    closes, opens = ends[:-1] + 1, starts[1:]
    nearest = np.maximum(np.searchsorted(closes, lows + length // 2, "right") - 1, 0)
    covered = np.minimum(opens[nearest], lows + length) - np.maximum(closes[nearest], lows) >= _COVERED * length
    own = np.unique(nearest[covered])
    # Data that start at the opening and end at the close show the closure once more.
    slack = np.array([starts[0] - first - length, first - 1 - ends[-1]]) % period
    count, misses = len(own) + (slack.max() * 60 < sessions.gap), int((~covered).sum())
    if count < max(2, _KEPT * (count + misses)):
        return False
    gaps = open_minutes(is_open, opens) - open_minutes(is_open, closes)
    others, error = np.delete(gaps, own), np.median(np.abs(gaps[own] - length)) + sessions.step / 60
    if period == DAY_MINUTES and error > length + sessions.gap / 60:  # these gaps overlap, but keep no hours
        return False
    total = np.ptp(open_minutes(is_open, np.array([starts[0], ends[-1]]))) - gaps[own].sum()
    chance = min(others[others >= _COVERED * length].sum() / max(total, 1), 1.0)
    among_others = bdtrc(count - 1, count + misses, chance) * is_open[:period].sum() / length
    by_themselves = min(error / period * min(error / length, 1.0), 1.0) ** (count - 1)
    return bool(among_others + by_themselves < _FALSE_ALARM)
