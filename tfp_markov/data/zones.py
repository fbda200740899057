"""Local time: when a zone changes its clocks, and which zone some data keep to."""

from collections.abc import Callable
from datetime import tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from .times import DAY

# One zone for each of the common rules of daylight saving. A file that is stamped in UTC may keep to any of them.
_RULES = ("America/New_York", "Europe/London", "Australia/Sydney")
_YEAR = 365 * DAY


@lru_cache(maxsize=32)
def clock_changes(zone: tzinfo) -> tuple[np.ndarray, np.ndarray]:
    """The `(k,)` Unix times from 1900 to 2100 at which the clocks change, and the `(k + 1,)` offsets around them."""

    def offset(seconds: np.ndarray) -> np.ndarray:
        return (
            pd.DatetimeIndex(seconds.astype("datetime64[s]"), tz="UTC").tz_convert(zone).tz_localize(None).asi8
            - seconds
        )

    times = np.arange(-70 * _YEAR, 130 * _YEAR, 14 * DAY)
    found = offset(times)
    changed = np.flatnonzero(np.diff(found))
    before, after = times[changed], times[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        early = offset(middle) == found[changed]
        before, after = np.where(early, middle, before), np.where(early, after, middle)
    return after, np.append(found[0], found[changed + 1])


def offsets(zone: tzinfo, seconds: np.ndarray) -> np.ndarray:
    """The seconds by which the zone's clocks are ahead of UTC at these Unix times."""
    changes, around = clock_changes(zone)
    return around[np.searchsorted(changes, seconds, "right")]


def changes_between(zone: tzinfo, first: float, last: float) -> bool:
    return bool(np.ptp(np.searchsorted(clock_changes(zone)[0], [first, last])))


def best_zone(own: tzinfo, first: float, last: float, score: Callable[[tzinfo], float], margin: float) -> tzinfo:
    """The data's `own` zone, unless their times of day `score` higher by a `margin` under another rule."""
    rivals = [ZoneInfo("UTC")] if changes_between(own, first, last) else []
    for name in _RULES:
        try:
            rivals += [zone] if changes_between(zone := ZoneInfo(name), first, last) else []
        except ZoneInfoNotFoundError:  # a system without the database of zones
            continue
    if not rivals:
        return own
    scores = [score(own) + margin, *map(score, rivals)]
    return [own, *rivals][int(np.argmax(scores))]


def daily_pattern(seconds: np.ndarray, changes: np.ndarray) -> Callable[[tzinfo], float]:
    """For a zone, the log-likelihood that its hour of the day gains for the ranks of `changes` and of their sizes."""
    ranks = pd.DataFrame(np.column_stack([changes, np.abs(changes)])).rank()
    scores = ((ranks - ranks.mean()) / ranks.std()).fillna(0.0).to_numpy()

    def gain(zone: tzinfo) -> float:
        hour = ((seconds + offsets(zone, seconds)) % DAY // 3600).astype(int)
        counts = np.maximum(np.bincount(hour), 1)
        return sum((np.bincount(hour, column) ** 2 / counts).sum() for column in scores.T) / 2

    return gain
