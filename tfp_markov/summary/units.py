"""The unit of time in which a reader would give the parameters. Tables and `to_dict` keep the model's own."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..curves import Curve
from ..data import TimeAxis
from ..data.time_axis import SECONDS
from ..interface import Model, require_fit

# A unit is too long if more events than this happen in it: a year, for what takes under a month.
_MOST_EVENTS = 12


class Unit(NamedTuple):
    """A unit of time, and its `length` in the model's own unit and on its clock."""

    name: str
    length: float = 1.0

    @classmethod
    def own(cls, axis: TimeAxis) -> Unit:
        return cls(axis.unit or "unit of time")

    @classmethod
    def named(cls, axis: TimeAxis, name: str) -> Unit:
        is_open = axis.hours is not None and axis.hours.pace != 1 and SECONDS[name] < SECONDS["day"]
        prefix = "open " if is_open else "trading " if axis.clock == "trading" and name == "day" else ""
        return cls(prefix + name, axis.units_per_year / replace(axis, unit=name).units_per_year)

    def words(self, power: float) -> str:
        """Such as "per year", for a parameter that declares this power of 1 / time."""
        unit = self.name
        words = {-1.0: unit, 0.0: "", 0.5: f"per root {unit}", 1.0: f"per {unit}", 1.5: f"per {unit} and root {unit}"}
        return words.get(power, f"per {unit}^{power:g}")


def named_axis(model: Model) -> TimeAxis:
    """The model's axis. Plain numbers in a column such as "years" get that as their unit, for sentences alone."""
    name = require_fit(model, "unit").time_name.lower().removesuffix("s")
    return replace(model.axis, unit=name) if model.axis.unit is None and name in SECONDS else model.axis


def usual_step(model: Model) -> float | None:
    """The median calendar time from one row to the next."""
    steps = np.diff(require_fit(model, "usual step").t[:100_000])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else None


def step_unit(model: Model) -> str:
    """The longest named unit that the usual step holds, on an axis whose unit is one of those."""
    seconds = (usual_step(model) or 1.0) * SECONDS[str(model.axis.unit)]
    return max((name for name in SECONDS if SECONDS[name] <= 1.1 * seconds), key=SECONDS.__getitem__, default="second")


def typical(model: Model, curve: Curve) -> float:
    """The median over the fitted times of a parameter's largest component."""
    t = require_fit(model, "typical value").overview.t
    return float(np.median(curve(t[:: 1 + len(t) // 500]).numpy().max(axis=1)))


def readers_unit(model: Model) -> Unit:
    """The model's own unit, unless that was not asked for and is far too long for its rates of events or reversion."""
    axis, data = model.axis, require_fit(model, "unit")
    unit = Unit.own(named_axis(model))
    if axis.unit not in SECONDS or axis.unit != TimeAxis.infer(data.index, None, "calendar", data.series).unit:
        return unit
    rates = [
        typical(model, model.parameter_curves[name])
        for name, declared in model.parameters.items()
        if declared.per_time == 1 and declared.role not in ("drift", "jump") and model.parameter_curves[name].labels
    ]
    shortest = step_unit(model)
    for name in [name for name in ("day", "hour", "minute") if SECONDS[name] > SECONDS[shortest]] + [shortest]:
        if SECONDS[name] < SECONDS[axis.unit] and max(rates, default=0) * unit.length > _MOST_EVENTS:
            unit = Unit.named(axis, name)
    return unit
