"""Says when the data are closed or at rest, and what each kind of closure counts for."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..data.hours import HOLIDAY, SHUT, Closure, Hours
from ..data.recurrence import DAY_MINUTES, circular_runs
from ..data.rests import Rest
from ..data.time_axis import SECONDS, TimeAxis
from ..data.times import DAY, WEEKEND
from ..forecast import resting
from ..interface import Model
from ..tables import BAND
from .display import joined

_MOST_SPELLS = 3
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def describe(model: Model, level: float) -> list[dict[str, Any]]:
    """The summary's facts about closures and local time."""
    axis = model.axis
    zone = f"{axis.local} time" if axis.local and axis.zone != axis.own_zone else ""
    if axis.clock == "trading" and axis.weekend != WEEKEND:
        days = joined([f"{_DAYS[day]}s" for day in axis.weekend])
        text = f"The data are closed on {days}, and a year has {axis.trading_days('year'):.0f} trading days."
        return [{"kind": "closures", "closures": [], "text": text}]
    if axis.hours is None:
        return [{"kind": "local time", "text": f"Daily and weekly cycles follow {zone}."}] if zone else []
    closures = sorted(axis.hours.closures, key=lambda closure: -len(closure.starts))
    entries = [_entry(closure, level) for closure in closures]
    times = joined([_when(closure, axis.hours) for closure in closures])
    text = f"The data are closed {times}{f', in {zone}' if zone else ''}."
    if all(closure.rate == 1 for closure in closures):
        has_rates = any(declared.per_time for declared in model.parameters.values())
        text += " Closed time counts like open time." * has_rates
    elif all(closure.rate == SHUT for closure in axis.hours.weekly):
        text += " Nothing happens while they are closed."
    else:
        worths = [f"a {entry['name']} {'counts ' * (entry is entries[0])}for {entry['text']}" for entry in entries]
        text += f" In open time, {joined(worths)}."
    return [{"kind": "closures", "closures": entries, "text": text}]


def at_rest(model: Model) -> list[dict[str, Any]]:
    """The summary's facts about values at which the data rest."""
    facts = []
    for rest in resting.rests(model):
        text, kept = rest.described(model.columns), []
        if any(rest.due):
            text += f", and always {_resting_times(rest, model.axis)}"
            kept.append(f"are exactly {rest.value:g} then")
        if rest.side:
            kept.append(f"never go {'below' if rest.side > 0 else 'above'} {rest.value:g}")
        text += f". Forecasts {' and '.join(kept)}."
        facts.append({"kind": "rest", "value": rest.value, "share": rest.share, "text": text})
    return facts


def _resting_times(rest: Rest, axis: TimeAxis) -> str:
    """Such as "from 18:00 to 06:00"."""
    spells = circular_runs(due := np.array(rest.due))
    if not axis.dated or len(spells) > _MOST_SPELLS:
        return f"at {due.sum():,} of the {len(due):,} times in every {axis.duration(rest.period)}"
    days, slot = rest.period * SECONDS[str(axis.unit)] / DAY, rest.period / len(due)
    spelling = "%H:%M" if days < 2 else "%d %B" if days > 8 else "%A" if len(due) <= 7 else "%A %H:%M"

    def named(number: int) -> str:
        return pd.Timestamp(round((rest.start + number * slot) * SECONDS[str(axis.unit)]), unit="s").strftime(spelling)

    return joined([f"from {named(start)} to {named(start + length - 1)}" for start, length in spells])


def _entry(closure: Closure, level: float) -> dict[str, Any]:
    hours = closure.minutes / 60 * closure.rate * np.exp(ndtri((1 + level) / 2) * closure.error * np.array([0, -1, 1]))
    estimate, lower, upper = map(_duration, hours)
    text = "nothing" if closure.rate == SHUT else f"{estimate} ({lower} to {upper})" if lower != upper else estimate
    name = "holiday's own hours" if closure.name == HOLIDAY else closure.name
    limits = dict(zip(BAND, hours.tolist()))
    return {"name": name, "hours": closure.minutes / 60, **limits, "text": text}


def _duration(hours: float) -> str:
    value, unit = (
        (hours, "hour") if hours >= 1 else (60 * hours, "minute") if hours >= 1 / 60 else (3600 * hours, "second")
    )
    text = f"{float(f'{value:.2g}'):g}"
    return f"{text} {unit}{'s' * (text != '1')}"


def _when(closure: Closure, hours: Hours) -> str:
    holidays = len(hours.holidays)
    if closure.name == HOLIDAY:
        return f"on {holidays:,} holiday{'s' * (holidays > 1)} or half day{'s' * (holidays > 1)}"
    ends = (closure.starts[0], closure.starts[0] + closure.minutes)
    if hours.step >= DAY:  # a count covers the day before its time
        days = [
            (start + closure.minutes) // DAY_MINUTES - back
            for start in closure.starts
            for back in range(closure.minutes // DAY_MINUTES)
        ]
        return "on " + joined([f"{_DAYS[day % 7]}s" for day in sorted(days)])
    start, end = (f"{minute % DAY_MINUTES // 60:02}:{minute % 60:02}" for minute in ends)
    if len(closure.starts) > 1:
        return f"from {start} to {end}"
    first, last = (_DAYS[minute // DAY_MINUTES % 7] for minute in ends)
    return f"from {first} {start} to {last} {end}"
