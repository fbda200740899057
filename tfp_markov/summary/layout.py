"""Lays the content of a summary out as tables and sentences."""

import math
from typing import Any

from .display import Section, number

# How many rows of a table and sentences of a kind are printed. `to_dict` holds them all.
_MOST_ROWS, _MOST_SENTENCES = 40, 6


def sections(content: dict[str, Any]) -> list[Section]:
    if not content["fitted"]:
        title = f"{content['model']}, not fitted"
        return [Section(title, rows=[*content["specification"].items(), *_options(content)])]
    level, curves = f"{100 * content['level']:g}%", content["curves"]
    constants = [
        (name, *_estimate_and_interval(entry), entry["unit"], _unbiased(entry))
        for name, entry in content["parameters"].items()
    ]
    constants += [(name, number(value), "fixed", "", "") for name, value in content["fixed"].items()]
    varying = [
        (name, _range(entry["minimum"], entry["maximum"]), *_estimate_and_interval(entry["latest"]))
        + (entry["unit"], _verdict(entry))
        for name, entry in curves.items()
    ]
    found = [entry["findings"] for entry in curves.values()]
    # Each curve's largest finding comes before any curve's second.
    ranked = [own[rank] for rank in range(max(map(len, found), default=0)) for own in found if rank < len(own)]
    return [
        Section(f"{content['model']} fitted to {_listed(content['columns'])}", rows=_overview(content)),
        _table("Constant parameters", ("", "estimate", f"{level} interval", "unit", "median-unbiased"), constants),
        _table("Varying parameters", ("", "range", "latest", f"{level} band", "unit", "does it vary?"), varying),
        Section("Findings", sentences=_texts(ranked)),
        Section("Covariates and series", sentences=_texts(content["effects"]) + _texts(content["random_effects"])),
        Section("What it means", sentences=_texts(content["facts"])),
        Section("Left out of the fit", sentences=_texts(content["stale"]) + _texts(content["outliers"])),
    ]


def _options(content: dict[str, Any]) -> list[tuple[str, str]]:
    return [(key.replace("_", " "), str(value)) for key, value in content["options"].items() if value is not None]


def _overview(content: dict[str, Any]) -> list[tuple[str, str]]:
    count = f"{content['observations']:,}" + (f" in {content['series']:,} series" if content["series"] > 1 else "")
    if dropped := content["dropped"]:
        count += f" ({dropped:,} row{'s' * (dropped > 1)} dropped for a missing value or time)"
    start, end = content["start"], content["end"]
    span = f"{start} to {end}".replace("T", " ") if isinstance(start, str) else _range(start, end)
    time = f"unit {content['unit'] or 'as given'}, {content['clock']} clock"
    rows = [("observations", count), ("span", span), ("time", time)]
    if options := _options(content):
        rows.append(("settings", ", ".join(map(" ".join, options))))
    names = {"log_likelihood": "log-likelihood", "aic": "AIC", "evidence": "log evidence"}
    if scores := [f"{name} {content[key]:,.1f}" for key, name in names.items() if content[key] is not None]:
        rows += [("fit", ", ".join(scores)), ("effective d.f.", f"{content['effective_weights']:,.1f}")]
    return rows


def _range(low: float | None, high: float | None) -> str:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return f"{number(low, 4, high)} to {number(high, 4, low)}"


def _estimate_and_interval(entry: dict[str, Any]) -> tuple[str, str]:
    interval = "" if entry["lower"] == entry["upper"] else _range(entry["lower"], entry["upper"])
    return number(entry["estimate"], 4, entry["lower"]), interval


def _unbiased(entry: dict[str, Any]) -> str:
    return "" if entry.get("median_unbiased") is None else number(entry["median_unbiased"])


def _verdict(entry: dict[str, Any]) -> str:
    if (p := entry["p_constant"]) is None:
        return "not tested" if entry["learned"] else "given"
    return f"{'yes' if p < 0.05 else 'no sign of it'} ({'p < 0.001' if p < 0.001 else f'p = {p:.2g}'})"


def _listed(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _more(count: int) -> list[str]:
    return [f"{count:,} more are in to_dict() and summary.json."] if count > 0 else []


def _table(title: str, header: tuple[str, ...], rows: list[Any]) -> Section:
    """A table of the first rows, without the columns that are empty."""
    used = [column for column, cells in enumerate(zip(*rows)) if any(cells)]
    kept = [[row[column] for column in used] for row in (header, *rows[:_MOST_ROWS])]
    return Section(title, kept[0], kept[1:], _more(len(rows) - _MOST_ROWS))


def _texts(entries: list[dict[str, Any]]) -> list[str]:
    shown = len(entries) if len(entries) <= _MOST_SENTENCES + 1 else _MOST_SENTENCES
    return [entry["text"] for entry in entries[:shown]] + _more(len(entries) - shown)
