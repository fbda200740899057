"""What parameters mean in the field's terms: their units, annualised volatility and half-life."""

from typing import Any

import numpy as np

from ..data.time_axis import SECONDS, WEEKDAYS
from ..interface import Model
from .display import number

# Families whose sigma is the volatility of the logarithm, and those whose mu is a drift and not a level.
_RELATIVE = {"BlackScholes", "MertonJumpDiffusion", "ExponentialOrnsteinUhlenbeck"}
_DRIFTING = {"BrownianMotion", "BlackScholes", "ThresholdDiffusion", "MertonJumpDiffusion", "CEV"}


def _is(model: Model, families: set[str]) -> bool:
    return any(cls.__name__ in families for cls in type(model).__mro__)


def unit_of(model: Model, parameter: str) -> str:
    """Such as "per year", or nothing where the parameter's unit does not involve time or is not known."""
    unit = model.axis.unit or "unit of time"
    if not (hasattr(model, "drift") or _is(model, _DRIFTING)):
        return ""
    if parameter == "sigma":
        # Where the noise drives a velocity, sigma is that velocity's.
        return f"per {unit} and root {unit}" if _is(model, {"IntegratedOrnsteinUhlenbeck"}) else f"per root {unit}"
    is_drift = parameter == "mu" and _is(model, _DRIFTING)
    return f"per {unit}" if is_drift or parameter == "kappa" else ""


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


def interpret(model: Model, name: str, latest: dict[str, float], when: str) -> dict[str, Any] | None:
    """The annualised volatility or half-life that one component, with its `latest` value and limits, stands for."""
    parameter, bracket, label = name.partition("[")
    values = np.array([latest[key] for key in ("estimate", "lower", "upper")])
    if parameter == "sigma" and _is(model, _RELATIVE) and model.axis.unit in SECONDS:
        kind, values = "annualised volatility", values * np.sqrt(_units_per_year(model.axis))
        texts = [f"{number(100 * value, 3)}%" for value in values]
    elif parameter == "kappa" and getattr(model, "pulled", False) and "," not in label:
        with np.errstate(divide="ignore", over="ignore"):
            kind, values = "half-life", np.log(2) / values[[0, 2, 1]]
        texts = [_duration(model.axis, value) for value in values]
    else:
        return None
    subject = f"{kind} of {label[:-1]}" if bracket else kind
    interval = f" ({texts[1]} to {texts[2]})" if texts[1] != texts[2] else ""
    limits = dict(zip(("estimate", "lower", "upper"), values.tolist()))
    return {"kind": kind, "parameter": name, **limits, "text": f"The {subject} is {texts[0]}{interval}{when}."}
