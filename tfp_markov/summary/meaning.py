"""What parameters mean in the field's terms: their units, annualised volatility and half-life."""

from typing import Any

import numpy as np

from ..data.time_axis import SECONDS, WEEKDAYS
from ..interface import Model
from .display import number


def unit_of(model: Model, parameter: str) -> str:
    """Such as "per year", or nothing where the parameter's unit does not involve time or is not declared."""
    unit, power = model.axis.unit or "unit of time", model.parameters[parameter].per_time
    words = {-1.0: unit, 0.0: "", 0.5: f"per root {unit}", 1.0: f"per {unit}", 1.5: f"per {unit} and root {unit}"}
    return words.get(power, f"per {unit}^{power:g}")


def _units_per_year(axis: Any) -> float:
    if axis.clock == "trading":
        return WEEKDAYS["year"] / WEEKDAYS.get(axis.unit, SECONDS[axis.unit] / SECONDS["day"])
    return SECONDS["year"] / SECONDS[axis.unit]


def _duration(axis: Any, length: float) -> str:
    """A length on the model's clock."""
    if not length < 1e12:
        return "infinity"
    if axis.clock == "trading":
        years = length / _units_per_year(axis)
        return f"{number(years * WEEKDAYS['year'], 3)} trading days" if years < 1 else f"{number(years, 3)} years"
    return axis.duration(length)


def interpret(model: Model, parameter: str, name: str, latest: dict[str, float], when: str) -> dict[str, Any] | None:
    """The annualised volatility or half-life that one component, with its `latest` value and limits, stands for."""
    declared, label = model.parameters[parameter], name.removeprefix(parameter)
    is_volatility = declared.role == "scale" and declared.relative and declared.per_time == 0.5
    values = np.array([latest[key] for key in ("estimate", "lower", "upper")])
    if is_volatility and model.axis.unit in SECONDS:
        kind, values = "annualised volatility", values * np.sqrt(_units_per_year(model.axis))
        texts = [f"{number(100 * value, 3)}%" for value in values]
    elif parameter == model._linear_reversion() and declared.shape != "matrix":
        with np.errstate(divide="ignore", over="ignore"):
            kind, values = "half-life", np.log(2) / np.maximum(values[[0, 2, 1]], 0.0)
        texts = [_duration(model.axis, value) for value in values]
    else:
        return None
    subject = f"{kind} of {label[1:-1]}" if label else kind
    interval = f" ({texts[1]} to {texts[2]})" if texts[1] != texts[2] else ""
    limits = dict(zip(("estimate", "lower", "upper"), values.tolist()))
    return {"kind": kind, "parameter": name, **limits, "text": f"The {subject} is {texts[0]}{interval}{when}."}
