"""Lays the content of a summary out as tables and sentences."""

import math
from collections.abc import Sequence
from typing import Any

from ..curves import STATE
from ..curves.estimate import shows_variation
from .display import Section, number

# How many rows of a table and sentences of a kind are printed. `to_dict` holds them all.
_MOST_ROWS, _MOST_SENTENCES = 40, 6


def sections(content: dict[str, Any]) -> list[Section]:
    if not content["fitted"]:
        title = f"{content['model']}, not fitted"
        return [Section(title, rows=[*content["specification"].items(), *_options(content)])]
    if "features" in content:
        return _on_features(content)
    level, printed = f"{100 * content['level']:g}%", content["printed"]
    curves, parameters = (
        {name: _scaled(entry, printed[name]["factor"]) for name, entry in content[key].items()}
        for key in ("curves", "parameters")
    )
    doubts = {entry["parameter"]: "typical value" for entry in content["effects"]}
    doubts |= {name: "not determined" for entry in content["undetermined"] for name in entry["parameters"]}
    constants = [
        (name, *_estimate_and_interval(entry), printed[name]["unit"], _unbiased(entry), doubts.get(name, ""))
        for name, entry in parameters.items()
    ]
    constants += [
        (name, number(value * printed[name]["factor"]), "fixed", printed[name]["unit"], "", "")
        for name, value in content["fixed"].items()
    ]
    varying = [
        (name, _extent(entry), *_estimate_and_interval(entry["latest"]), printed[name]["unit"], _verdict(entry))
        for name, entry in _varying_first(curves)
    ]
    of_state = [entry["covariate"].startswith(STATE) for entry in content["effects"]]
    held = ["the average over the observed states"] * any(of_state) + ["covariates at their means"] * (
        not all(of_state)
    )
    held += ["a typical series"] * bool(content["random_effects"])
    question = "does it vary in time?" if held else "does it vary?"
    notes = [f"These figures are for {' and '.join(held)}."] if held and varying else []
    for name, entry in curves.items():
        if plain := entry.get("latest_without_cycles"):
            value, interval = _estimate_and_interval(_scaled(plain, printed[name]["factor"]))
            notes.append(
                f"The range and the latest {name} include its cycles. Without them it is {value} ({interval})."
            )
    found = [entry["findings"] + entry["peaks"] for entry in curves.values()]
    # Each curve's largest finding comes before any curve's second.
    ranked = [own[rank] for rank in range(max(map(len, found), default=0)) for own in found if rank < len(own)]
    ranked.sort(key=lambda entry: entry.get("kind") == "feedback" and entry["lower"] < 0 < entry["upper"])
    return [
        Section(f"{content['model']} fitted to {_listed(content['columns'])}", rows=_overview(content)),
        _table("Constant parameters", ("", "estimate", f"{level} interval", "unit", "median-unbiased", ""), constants),
        _table("Varying parameters", ("", "range", "latest", f"{level} band", "unit", question), varying, notes),
        Section("Not determined by the data", sentences=_texts(content["undetermined"])),
        Section("Known changes", sentences=_texts(content["changes"], _MOST_ROWS)),
        Section("Findings", sentences=_texts(ranked) + _texts(content["crashes"])),
        Section(
            "State, covariates and series" if any(of_state) else "Covariates and series",
            sentences=_texts(content["effects"]) + _texts(content["random_effects"]),
        ),
        Section("What it means", sentences=_texts(content["facts"])),
        Section("Left out of the fit", sentences=_texts([*content["held"], *content["stale"], *content["outliers"]])),
    ]


def _varying_first(curves: dict[str, Any]) -> list[tuple[str, Any]]:
    """The curves in their own order, unless the table would then cut off some that vary."""
    is_cut = len(curves) > _MOST_ROWS
    return sorted(curves.items(), key=lambda item: is_cut and not shows_variation(item[1]["p_constant"]))


def _on_features(content: dict[str, Any]) -> list[Section]:
    level, clear = f"{100 * content['level']:g}%", [entry for entry in content["effects"] if entry["is_clear"]]
    constants = [(name, *_estimate_and_interval(entry)) for name, entry in content["parameters"].items()]
    constants += [(name, number(value), "fixed") for name, value in content["fixed"].items()]
    varying = []
    for name, entry in content["curves"].items():
        used = [one["covariate"] for one in clear if one["parameter"] == name]
        used += [feature for one in content["pairs"] if one["parameter"] == name for feature in one["features"]]
        found = _listed(list(dict.fromkeys(used))) or "none"
        varying.append((name, *_estimate_and_interval(entry["typical"]), f"{entry['effective_weights']:.1f}", found))
    notes = ["Typical values and effects hold the other features at their means."]
    header = ("", "typical", f"{level} band", "d.f.", "clear effects")
    return [
        Section(f"{content['model']} fitted to {_listed(content['columns'])}", rows=_overview(content)),
        _table("Constant parameters", ("", "estimate", f"{level} interval"), constants),
        _table("Parameters that depend on the features", header, varying, notes if varying else ()),
        Section("Not determined by the data", sentences=_texts(content["undetermined"])),
        Section("Effects", sentences=_texts(clear, _MOST_ROWS)),
        Section("Pairs", sentences=_texts(content["pairs"], _MOST_ROWS)),
    ]


def _scaled(entry: dict[str, Any], factor: float) -> dict[str, Any]:
    """A parameter's entry in the printed unit."""
    keys = entry.keys() & {"estimate", "lower", "upper", "median_unbiased", "minimum", "maximum"}
    scaled = entry | {key: factor * entry[key] for key in keys if entry[key] is not None}
    return scaled | ({"latest": _scaled(entry["latest"], factor)} if "latest" in entry else {})


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _options(content: dict[str, Any]) -> list[tuple[str, str]]:
    return [(key.replace("_", " "), _setting(value)) for key, value in content["options"].items() if value is not None]


def _overview(content: dict[str, Any]) -> list[tuple[str, str]]:
    has_time, series = "features" not in content, content.get("series", 1)
    count = f"{content['observations']:,}" + (f" in {series:,} series" if series > 1 else "")
    if dropped := content["dropped"]:
        count += f" ({dropped:,} row{'s' * (dropped > 1)} dropped for a missing value{' or time' * has_time})"
    rows = [("observations", count)]
    if has_time:
        rows += [("span", " to ".join(content["span"])), ("time", _time(content))]
    else:
        rows.append(("features", _listed(content["features"])))
    if options := _options(content):
        rows.append(("settings", ", ".join(map(" ".join, options))))
    names = {"log_likelihood": "log-likelihood", "aic": "AIC", "evidence": "log evidence"}
    if scores := [f"{name} {content[key]:,.1f}" for key, name in names.items() if content[key] is not None]:
        rows += [("fit", ", ".join(scores)), ("effective d.f.", f"{content['effective_weights']:,.1f}")]
    return rows


def _time(content: dict[str, Any]) -> str:
    if not content["unit"]:
        return f"in the units of {content['time_name']}"
    text = f"unit {content['unit']}, {content['clock']} clock"
    if content["printed_unit"] != content["unit"]:
        text += f"; rates are shown per {content['printed_unit']}, but per {content['unit']} in curves and JSON"
    return text


def _extent(entry: dict[str, Any]) -> str:
    """A curve's range, with no more digits than its band warrants."""
    low, high, latest = entry["minimum"], entry["maximum"], entry["latest"]
    if None in (low, high, latest["lower"], latest["upper"]):
        return _range(low, high)
    gap = max(high - low, latest["upper"] - latest["lower"])
    return " to ".join(dict.fromkeys(number(end, 4, end + gap) for end in (low, high)))


def _range(low: float | None, high: float | None) -> str:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return f"{number(low, 4, high)} to {number(high, 4, low)}"


def _estimate_and_interval(entry: dict[str, Any]) -> tuple[str, str]:
    interval = "" if entry["lower"] == entry["upper"] else _range(entry["lower"], entry["upper"])
    return number(entry["estimate"], 4, entry["lower"]), interval


def _unbiased(entry: dict[str, Any]) -> str:
    return "" if entry.get("median_unbiased") is None else number(entry["median_unbiased"])


def _verdict(entry: dict[str, Any]) -> str:
    if "same_as" in entry:
        return f"the same curve as {entry['same_as']}"
    if (p := entry["p_constant"]) is None:
        return "not tested" if entry["learned"] else "given"
    return f"{'yes' if shows_variation(p) else 'no sign of it'} ({'p < 0.001' if p < 0.001 else f'p = {p:.2g}'})"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _more(count: int) -> list[str]:
    return [f"{count:,} more are in to_dict() and summary.json."] if count > 0 else []


def _table(title: str, header: tuple[str, ...], rows: list[Any], notes: Sequence[str] = ()) -> Section:
    """A table of the first rows, without the columns that are empty."""
    used = [column for column, cells in enumerate(zip(*rows)) if any(cells)]
    kept = [[row[column] for column in used] for row in (header, *rows[:_MOST_ROWS])]
    return Section(title, kept[0], kept[1:], [*_more(len(rows) - _MOST_ROWS), *notes])


def _texts(entries: list[dict[str, Any]], most: int = _MOST_SENTENCES) -> list[str]:
    shown = len(entries) if len(entries) <= most + 1 else most
    return [entry["text"] for entry in entries[:shown]] + _more(len(entries) - shown)
