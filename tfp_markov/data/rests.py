"""A value at which data rest, as sunshine and rain do at zero. Such repeats are values in their own right."""

from typing import NamedTuple

import numpy as np
from scipy.signal import correlate

from .recurrence import runs
from .time_axis import SECONDS, TimeAxis
from .trajectory import Trajectory
from .zones import offsets

Array = np.ndarray

# A value at which the data rest has this share of the steps, and this number and share of the runs of repeats.
_REST_STEPS, _REST_RUNS, _REST_SHARE = 0.1, 5, 0.6
# Rounding does not make one value so many times as common as any other.
_BEYOND_ROUNDING = 5
# Rests keep to a rhythm if their autocorrelation comes back to this.
_RHYTHM = 0.7
# A longer period must explain this share of all rows more than a shorter one, since it finds some by chance.
_MORE_EXPLAINED = 0.05


class Rest(NamedTuple):
    """The `value` at which a `column` rests in a `share` of the rows. `side` is 1 for a floor, and -1 for a ceiling.

    If rests keep a rhythm, a `period` from the time `start` is cut into slots, and those that are `due` always rest.
    `stretch` widens a forecast before it is cut off at the bound.
    """

    column: int
    value: float
    share: float
    side: int
    is_irregular: bool
    period: float = 1.0
    start: float = 0.0
    due: tuple[bool, ...] = (False,)
    stretch: float = 1.0

    def slots(self, axis: TimeAxis, t: Array, count: int) -> Array:
        """The nearest of `count` slots to each time, by the wall clock."""
        return np.rint((wall_clock(axis, t) - self.start) / self.period * count).astype(int) % count

    def is_due(self, axis: TimeAxis, t: Array) -> Array:
        return np.array(self.due)[self.slots(axis, t, len(self.due))]

    def described(self, columns: list[str]) -> str:
        return f"{columns[self.column]} is exactly {self.value:g} in {self.share:.0%} of the rows"

    @property
    def two_parts(self) -> str:
        return (
            f"The whole distribution takes two parts: MarkovChain for whether the value is {self.value:g}, and "
            "Regression on the logarithm of its distance from there when it is not."
        )

    def refusal(self, columns: list[str], model: str, remedies: list[str], has_time: bool = True) -> str:
        if not has_time:
            return (
                f"{self.described(columns)}. {model} would shrink its noise to nothing there, and misjudge the other "
                f"rows.\nFor the mean, use {' and '.join(remedies)}. Or fit the other rows alone."
            )
        return (
            f"{self.described(columns)}, in spells that keep no rhythm. {model} would shrink its noise to nothing "
            f"there, and misjudge the other rows.\nFor the mean and the variance, use {' and '.join(remedies)}. "
            f"{self.two_parts} For counts, use NegativeBinomialProcess."
        )


def rest_of(column: int, values: Array, repeated: Array) -> Rest | None:
    """The one value to which the data keep returning and at which they stay, without its timetable."""
    distinct, counts = np.unique(values[runs(repeated)[0]], return_counts=True)
    if counts.max(initial=0) < max(_REST_RUNS, _REST_SHARE * counts.sum()):
        return None
    value = float(distinct[counts.argmax()])
    if np.mean(repeated & (resting := values == value)) < _REST_STEPS:
        return None
    # At a true bound they rest far more often than rounding would have it.
    is_bound = resting.sum() >= _BEYOND_ROUNDING * np.unique(values[~resting], return_counts=True)[1].max(initial=0)
    side = (int(value == values.min()) - int(value == values.max())) * int(is_bound)
    return Rest(column, value, float(resting.mean()), side, bool(side) and not _rhythm(resting))


def point_masses(values: Array) -> tuple[Rest, ...]:
    """The rests of `values` (rows, columns) that are in no order."""
    found = []
    for column, own in enumerate(values.T):
        distinct, counts = np.unique(own[~np.isnan(own)], return_counts=True)
        *_, second, most = np.sort(np.append(0, counts))
        if most >= max(_REST_STEPS * counts.sum(), _BEYOND_ROUNDING * second):
            found.append(Rest(column, float(distinct[counts.argmax()]), most / counts.sum(), 0, True))
    return tuple(found)


def rests_of(data: Trajectory) -> list[Rest]:
    """The rest of each column that has one."""
    found = []
    for column, values in enumerate(data.matrix.T):
        if (values[1:] == values[:-1]).any():
            t, values = data.t[~np.isnan(values)], values[~np.isnan(values)]
            if rest := rest_of(column, values, np.diff(values, prepend=np.nan) == 0):
                found.append(_with_timetable(rest, data.axis, t, values == rest.value))
    return [rest for rest in found if rest.side or any(rest.due)]


def always_resting(data: Trajectory) -> Array:
    """Which values (rows, columns) are due to rest. They say nothing about a model."""
    mask = np.zeros((len(data), data.dimension), bool)
    for rest in rests_of(data):
        mask[:, rest.column] = rest.is_due(data.axis, data.t)
    return mask


def wall_clock(axis: TimeAxis, t: Array) -> Array:
    """Numbers as they are, and dates as units since 1970 in local time."""
    if not axis.dated:
        return t
    seconds = axis.unix(np.ravel(t))
    return np.reshape(seconds + offsets(axis.zone, seconds), np.shape(t)) / SECONDS[str(axis.unit)]


def _rhythm(resting: Array) -> int:
    """After how many rows the rests come back, or 0."""
    centred = resting - resting.mean()
    sums = correlate(centred, centred)[len(resting) - 1 :][: len(resting) // 2]
    related = sums / (len(resting) - np.arange(len(sums))) / max(centred.var(), 1e-300)
    peaks = runs((np.minimum.accumulate(related) < 0) & (related >= _RHYTHM))
    return int(peaks[0, 0] + related[slice(*peaks[:, 0])].argmax()) if peaks.size else 0


def _with_timetable(rest: Rest, axis: TimeAxis, t: Array, resting: Array) -> Rest:
    """The `rest` with its slots that are `due`: those of a day, a week or a year in which no row has been active."""
    if not (lag := _rhythm(resting)) or not (steps := np.diff(t)).max() > 0:
        return rest
    step, start, explained = float(np.median(steps[steps > 0])), float(wall_clock(axis, t[-1:])[0]), 0.0
    periods = [axis.length(name) for name in ("day", "week", "year")] if axis.dated else [lag * step, 7 * lag * step]
    for period in (period for period in periods if 1.5 * step < period < len(t) * step):
        trial, count = rest._replace(period=period, start=start), round(period / step)
        slots = trial.slots(axis, t, count)
        seen, active = (np.bincount(slots, weights, count) for weights in (None, ~resting))
        due = (seen >= _REST_RUNS) & (active == 0)
        if due[slots].mean() > explained + _MORE_EXPLAINED:
            rest, explained = trial._replace(due=tuple(due.tolist())), due[slots].mean()
    return rest
