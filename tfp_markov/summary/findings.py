"""Puts what a fit found into sentences, in the user's own times."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..curves.estimate import Finding
from ..curves.terms import Cycle
from ..interface import Model
from ..parameters import Array
from .component import Component
from .display import number
from .expected import turn_start
from .units import Unit, named_axis, usual_step

# A sudden change is in doubt from the customary 5% on.
_DOUBTFUL = 0.05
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
        self.axis, self.resolution = named_axis(model), usual_step(model)

    def duration(self, length: float) -> str:
        return self.axis.duration(length) + ("" if self.axis.unit else " units of time")

    def label(self, time: float) -> str:
        return self.axis.label(time, self.resolution)

    def value(self, time: float) -> str | float:
        """A time for JSON: ISO text, or a number."""
        return self.label(time).replace(" ", "T") if self.axis.dated else float(time)

    def uncertain(self, finding: Finding) -> str:
        """Such as "2020-03-09 (between 2020-03-06 and 2020-03-11)"."""
        time, first, last = map(self.label, (finding.time, finding.earliest, finding.latest))
        if first == last:
            return time
        if self.axis.dated and first.split()[0] == last.split()[0]:  # the day need not be said three times
            first, last = first.split()[-1], last.split()[-1]
        return f"{time} (between {first} and {last})"


def on_curve(component: Component, t: Array) -> list[Finding]:
    """A component's findings, with the levels that its curve has at the times `t`, apart from its cycles.

    The estimator takes them from its best model, whereas the curve that is shown is an average of several.
    """
    if not component.estimate.findings:
        return []
    t = np.unique(t)
    course = component.course(t)

    def between(start: float, end: float) -> Array:
        """From the last time before `start` to the first after `end`."""
        return course[max(np.searchsorted(t, start) - 1, 0) : np.searchsorted(t, end, "right") + 1]

    def moved(finding: Finding) -> Finding:
        kind, time, width, way = finding.kind, finding.time, abs(finding.width), np.sign(finding.after - finding.before)
        start, end = finding.earliest, finding.latest
        match kind:
            case "step" | "ramp":
                before, after = between(min(start, time - 2 * width), max(end, time + 2 * width))[[0, -1]]
            case "trend" | "kink":
                ends = (time, np.inf) if finding.width > 0 else (-np.inf, time)
                before, after = (course if kind == "trend" else between(*ends))[[0, -1]]
            case "bump" | "cusp" | "decay":
                before, after = finding.before, way * np.max(way * between(start - width, end + width))
            case "rise":
                before, after = way * np.min(way * between(start - width, end)), finding.after
            case "cycle":
                cycle = min(component.terms(Cycle), key=lambda cycle: abs(cycle.period - time))
                turn = component.turn(cycle, turn_start(component.model, cycle, t))
                before, after = turn.min(), turn.max()
            case _:
                return finding
        return replace(finding, before=before, after=after) if (after - before) * way > 0 else finding

    return [moved(finding) for finding in component.estimate.findings]


def describe(
    component: Component,
    times: Times,
    found: list[Finding],
    limits: tuple[float, float] = (-np.inf, np.inf),
    factor: float = 1.0,
) -> list[dict[str, Any]]:
    """The findings `found` in a component, as plain values and a sentence each, the largest first.

    Their levels stay within the `limits` of the curve. The sentences give them times `factor`, in the reader's unit.
    """
    found = sorted(found, key=lambda finding: -abs(finding.after - finding.before))
    if not found:
        return []
    levels = component.constrain(np.array([(finding.before, finding.after) for finding in found])).clip(*limits)
    pairs = zip(found, levels.tolist())
    return [_entry(component.name, finding, before, after, times, factor) for finding, (before, after) in pairs]


def with_swing(entry: dict[str, Any], name: str, values: Array, times: Times, is_log: bool) -> dict[str, Any]:
    """The entry of a level's cycle, told by the `values` over one turn: those expected, and the observed means."""
    low, high, trough, crest = float(values[0].min()), float(values[0].max()), entry["trough"], entry["crest"]
    subject, level = ("median", f"{name}, a logarithm,") if is_log else ("expected value", f"To pull it along, {name}")
    text = (
        f"The {subject} has a cycle of {times.duration(entry['period'])}, from {number(low, 3, high)} at its trough "
        f"to {number(high, 3, low)}. {level} swings from {number(trough, 3, crest)} to {number(crest, 3, trough)}."
    )
    least, most = values[-1].min(), values[-1].max()
    if not is_log and max(abs(least - low), abs(most - high)) > (high - low) / 10:
        means = f"{number(least, 3, most)} to {number(most, 3, least)}"
        text += f" The observed means run from {means}, since they give full weight to spikes and wild spells."
    return entry | {"expected_trough": low, "expected_crest": high, "text": text}


def _entry(name: str, finding: Finding, before: float, after: float, times: Times, factor: float) -> dict[str, Any]:
    duration, width, first, second = times.duration, abs(finding.width), factor * before, factor * after
    words = {"before": number(first, 3, second), "after": number(second, 3, first)}
    if finding.kind == "cycle":
        period, shortest, longest = map(duration, (finding.time, finding.earliest, finding.latest))
        doubt = "" if period in (shortest, longest) else f" (between {shortest} and {longest})"
        text = f"{name} has a cycle of {period}{doubt}, from {words['before']} at its trough to {words['after']}."
        return {"kind": "cycle", "period": finding.time, "trough": before, "crest": after, "text": text}
    wording, up, down = _WORDING[finding.kind]
    words |= {"when": times.uncertain(finding), "side": "after" if finding.width > 0 else "before"}
    words |= {"span": duration(float(f"{2 * width:.2g}")), "half": duration(np.log(2) * width)}
    goes_up = before > after if finding.kind == "rise" else after > before  # a rise has its peak before the snap
    text = wording.format(way=up if goes_up else down, **words)
    if finding.doubt >= _DOUBTFUL:
        text += f". It may instead have changed gradually (probability {finding.doubt:.0%})"
    place = {key: times.value(getattr(finding, key)) for key in ("time", "earliest", "latest")}
    return {"kind": finding.kind, **place, "width": width, "before": before, "after": after, "text": f"{name} {text}."}


def slope(component: Component, value: float, reach: float, factor: float) -> dict[str, Any]:
    """The slope of a straight line, with its interval. The sentence gives the parameter times `factor`."""
    lower, upper, unit = value - reach, value + reach, Unit.own(named_axis(component.model)).name
    texts = [number(factor * each) for each in (value, lower, upper)]
    text = f"{component.name} changes by {texts[0]} per {unit} ({texts[1]} to {texts[2]})."
    return {"kind": "slope", "estimate": value, "lower": lower, "upper": upper, "text": text}
