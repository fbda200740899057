"""Tells which parameters the data do not determine."""

from typing import Any

from ..fitting.report import Undetermined
from ..interface import Model
from .display import joined


def describe(model: Model) -> list[dict[str, Any]]:
    found = model.report.undetermined if model.report else ()
    with_prior = {name for curve in model.parameter_curves.values() if curve.level_prior for name in curve.names}
    return [{"kind": one.kind, "parameters": list(one.names), "text": _text(one, with_prior)} for one in found]


def _text(found: Undetermined, with_prior: set[str]) -> str:
    names = joined(found.names)
    if found.kind == "combination":
        text = f"The data do not determine {names} separately, only in combination."
        if known := [name for name in found.names if name in with_prior]:
            return f"{text} What tells them apart is the prior on {' and '.join(known)}."
        return f"{text} Fix one of them, or give it a prior."
    if found.kind == "prior":
        width = "about as wide as" if found.kept > 0.95 else f"{found.kept:.0%} as wide as"
        return f"The data do not determine {names}: its interval is {width} that of its prior alone."
    return f"The data do not determine {names}: go by its interval, and not by its estimate."
