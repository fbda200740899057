"""Puts what a fit found into sentences, in the user's own times."""

from typing import Any

import numpy as np

from ..curves.estimate import Finding
from ..interface import Model
from .display import number
from .effects import Component, require_fit

# `{way}` is the first word where the parameter goes up, and the second where it goes down.
_WORDING = {
    "step": ("{way} from {before} to {after} at {when}", "jumps", "drops"),
    "ramp": ("{way} from {before} to {after} over about {span} around {when}", "climbs", "falls"),
    "kink": ("changes slope at {when}, and {way} from {before} to {after} {side} it", "rises", "falls"),
    "cusp": ("{way} sharply from {before} to {after} at {when}, for about {span}", "peaks", "dips"),
    "bump": ("{way} from {before} to {after} around {when}, for about {span}", "swells", "dips"),
    "decay": (
        "{way} from {before} to {after} at {when}, and then returns with a half-life of {half}",
        "jumps",
        "drops",
    ),
    "rise": ("{way} from {after} to {before}, and snaps back at {when}", "builds up", "sinks"),
    "trend": ("{way} from {before} to {after} over the whole period", "trends up", "trends down"),
}


class Times:
    """Spells times on a model's axis as precisely as its data call for."""

    def __init__(self, model: Model) -> None:
        self.axis = model.axis
        steps = np.diff(require_fit(model, "finding").t[:100_000])
        self.resolution = float(np.median(steps[steps > 0])) if (steps > 0).any() else None

    def label(self, time: float) -> str:
        return self.axis.label(time, self.resolution)

    def value(self, time: float) -> str | float:
        """A time for JSON: ISO text, or a number."""
        return self.label(time).replace(" ", "T") if self.axis.dated else float(time)

    def uncertain(self, finding: Finding) -> str:
        """Such as "2020-03-09 (between 03-06 and 03-11)"."""
        time, first, last = map(self.label, (finding.time, finding.earliest, finding.latest))
        if first == last:
            return time
        for shared in (11, 5) if self.axis.dated else ():  # the day or the year need not be said three times
            if len(time) > shared and first[:shared] == last[:shared]:
                return f"{time} (between {first[shared:]} and {last[shared:]})"
        return f"{time} (between {first} and {last})"


def describe(component: Component, times: Times) -> list[dict[str, Any]]:
    """A component's findings as plain values and a sentence each, the largest first."""
    found = sorted(component.estimate.findings, key=lambda finding: -abs(finding.after - finding.before))
    if not found:
        return []
    levels = component.constrain(np.array([(finding.before, finding.after) for finding in found])).tolist()
    return [_entry(component.name, finding, before, after, times) for finding, (before, after) in zip(found, levels)]


def _entry(name: str, finding: Finding, before: float, after: float, times: Times) -> dict[str, Any]:
    duration, width = times.axis.duration, abs(finding.width)
    words = {"before": number(before, 3, after), "after": number(after, 3, before)}
    if finding.kind == "cycle":
        period, shortest, longest = map(duration, (finding.time, finding.earliest, finding.latest))
        doubt = "" if period in (shortest, longest) else f" (between {shortest} and {longest})"
        text = f"{name} has a cycle of {period}{doubt}, from {words['before']} at its trough to {words['after']}."
        return {"kind": "cycle", "period": finding.time, "trough": before, "crest": after, "text": text}
    wording, up, down = _WORDING[finding.kind]
    words |= {"when": times.uncertain(finding), "side": "after" if finding.width > 0 else "before"}
    words |= {"span": duration(float(f"{2 * width:.2g}")), "half": duration(np.log(2) * width)}
    if finding.kind == "rise":  # the peak comes before the snap
        text = wording.format(way=up if before > after else down, **words)
    else:
        text = wording.format(way=up if after > before else down, **words)
    place = {key: times.value(getattr(finding, key)) for key in ("time", "earliest", "latest")}
    return {"kind": finding.kind, **place, "width": width, "before": before, "after": after, "text": f"{name} {text}."}


def slope(component: Component, value: float, reach: float) -> dict[str, Any]:
    """The slope of a straight line, with its interval."""
    lower, upper, unit = value - reach, value + reach, component.model.axis.unit or "unit of time"
    text = f"{component.name} changes by {number(value)} per {unit} ({number(lower)} to {number(upper)})."
    return {"kind": "slope", "estimate": value, "lower": lower, "upper": upper, "text": text}


def set_aside(model: Model, times: Times) -> dict[str, list[dict[str, Any]]]:
    """The stale stretches and the outliers that the fit left out, the largest first."""
    stale = [
        {
            "start": times.value(start),
            "end": times.value(end),
            "steps": int(steps),
            "text": f"The value is stale from {times.label(start)} to {times.label(end)} ({steps:,} steps).",
        }
        for start, end, steps in sorted(model.report.stale if model.report else (), key=lambda run: -run[2])
    ]
    outliers = [
        {
            "time": times.value(time),
            "size": float(size),
            "text": f"An outlier at {times.label(time)} is {number(size, 3)} standard deviations off.",
        }
        for time, size in sorted(model.report.outliers if model.report else (), key=lambda outlier: -outlier[1])
    ]
    return {"stale": stale, "outliers": outliers}
