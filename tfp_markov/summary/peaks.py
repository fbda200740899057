"""Says when a curve and its cycles are highest."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from ..curves.estimate import shows_variation
from ..curves.terms import Cycle
from ..interface import require_fit
from ..parameters import Array
from .component import Component
from .display import joined, number
from .expected import calendar_days, swings, turn_start
from .findings import Times

_MOST_PEAKS = 3
# A peak stands so many standard errors above the curve's median. Noise in a rough curve reaches about 3.
_CLEAR = 4.0
# The findings that tell of a peak already.
_PEAKED = ("bump", "cusp", "decay", "rise")


def of_curve(part: Component, t: Array, times: Times, factor: float) -> list[dict[str, Any]]:
    """One entry for the highest peaks that no finding names, if there are clear ones. They leave out cycles."""
    if not shows_variation(part.estimate.p_constant):
        return []
    plain, t = part.without(part.terms(Cycle)), np.unique(t)
    heights = part.course(t) - (median := part.typical())
    rows, found = find_peaks(np.pad(heights, 1), prominence=0, width=0)
    rows, own = rows - 1, heights[rows - 1]
    # Two peaks are one spell unless the curve falls half way back between them. An end or a plateau is no peak.
    kept = (own > heights.max() / 3) & (found["prominences"] > own / 2) & (found["widths"] < len(t) / 4)
    kept &= (rows > 0) & (rows < len(t) - 1)
    starts, ends = (np.interp(found[side] - 1, np.arange(len(t)), t) for side in ("left_ips", "right_ips"))
    for finding in part.estimate.findings:
        if finding.kind in _PEAKED or finding.kind in ("step", "ramp") and finding.after > finding.before:
            kept &= (finding.latest + abs(finding.width) < starts) | (finding.earliest > ends)
    rows = rows[kept][np.argsort(-own[kept])][:_MOST_PEAKS]
    if not len(rows) or not len(rows := rows[heights[rows] > _CLEAR * plain.sd(t[rows])]):
        return []
    usual, *values = part.constrain(median + np.append(0, heights[rows])).tolist()
    told = [f"{number(factor * v, 3, factor * usual)} at {times.label(t[r])}" for v, r in zip(values, rows)]
    listed = f"{'peaks' if len(told) > 1 else 'a peak'} of {joined(told)}"
    text = f"{part.name} has {listed}, against a median of {number(factor * usual, 3, factor * values[0])}."
    return [{"times": [times.value(time) for time in t[rows]], "values": values, "median": usual, "text": text}]


def with_crest(entry: dict[str, Any], part: Component, times: Times) -> dict[str, Any]:
    """The entry of a finding. That of a daily, weekly, monthly or yearly cycle gains the time of its crest."""
    model, cycle = part.model, next((one for one in part.terms(Cycle) if one.period == entry.get("period")), None)
    if cycle is None or (days := calendar_days(model, cycle)) is None:
        return entry
    start = turn_start(model, cycle, require_fit(model, "cycle").overview.t)
    if (swing := swings(model).get((part.name, cycle.period))) is None:
        course = part.turn(cycle, start)
        share, subject = course.argmax() / (len(course) - 1), "It"
    else:
        share, subject = swing[0, swing[1].argmax()], "The values' own cycle"
    time = model.axis.times(start)[0].tz_localize(None).round("min") + pd.Timedelta(days=days * share)
    hour, is_fine = f"{time.round('10min'):%H:%M}", (times.resolution or np.inf) < model.axis.length("day") / 2
    nearest = time if is_fine else time.round("D")
    when = {
        1.0: hour,
        7.0: f"{nearest:%A}" + f" {hour}" * is_fine,
        365.25: f"{nearest.day} {nearest:%B}",
    }.get(days, f"day {nearest.day} of the month")
    return entry | {"crest_time": when, "text": f"{entry['text']} {subject} is highest around {when}."}
