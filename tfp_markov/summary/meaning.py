"""What parameters mean in the field's terms: annualised volatility and half-life."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Learned
from ..curves.terms import all_features
from ..data import Trajectory
from ..data.quantities import names_a_rate
from ..data.time_axis import SECONDS
from ..distributions.noise import quantile
from ..interface import Model, from_values, require_fit, with_role
from ..parameters import Array, DegreesOfFreedom
from ..tables import BAND, widened
from .display import number
from .expected import in_logarithms
from .units import Unit, named_axis, step_unit, typical

# Moves add up over a year only if the pull is slower than this, in time constants a year.
_FASTEST_PULL = 4.0
# A random walk's squared move exceeds this share of the sum of its squared steps five times in six (chi-squared).
_UNDONE = 0.045
# With fewer degrees of freedom, a standard deviation is over three times the size of a usual move.
_WILD = 2.5
# The roles of the parameters of a plain random walk.
_OF_A_WALK = ("drift", "scale", "shape", "error")


def moves_add_up(model: Model) -> list[bool]:
    """For each column, whether relative moves last for long, as a price's do and a river's do not."""
    pulls = [typical(model, model.parameter_curves[name]) for name in with_role(model, "reversion")]
    if max(pulls, default=0) * model.axis.units_per_year > _FASTEST_PULL:
        return [False] * len(model.columns)
    presumed = [True] * len(model.columns)

    def find(data: Trajectory) -> list[bool]:
        if data.skipped:
            return presumed
        rows = max(data.series_rows(), key=lambda rows: rows.stop - rows.start)
        return [_lasts(data.t[rows][x > 0], np.log(x[x > 0]), model.axis.length("year")) for x in data.matrix[rows].T]

    return from_values(model, "adds up", find, presumed)


def _lasts(t: Array, logs: Array, year: float) -> bool:
    """Whether moves over a year, or a fifth of the data, are as large as a random walk's.

    It is a variance ratio, taken as a count so that no single value decides.
    """
    if len(t) < 100 or np.ptp(t) < year:
        return True
    lag = max(int(len(t) * min(year / np.ptp(t), 0.2)), 1)
    squares = np.append(0, np.cumsum(np.diff(logs) ** 2))
    moves, sums = (logs[lag:] - logs[:-lag]) ** 2, squares[lag:] - squares[:-lag]
    return bool(np.mean(moves >= _UNDONE * sums) > 1 / 3)


def is_logarithm(model: Model, parameter: str) -> bool:
    """Whether the parameter is a level of the logarithm of the values."""
    declared = model.parameters[parameter]
    relative = any(model.parameters[name].relative for name in with_role(model, "scale"))
    return declared.role == "level" and not declared.bounded and relative and in_logarithms(model)


def unit_words(model: Model, parameter: str, unit: Unit) -> str:
    """Such as "per day", or nothing for a pure number and for what has the unit of the values."""
    return "in logs" if is_logarithm(model, parameter) else unit.words(model.parameters[parameter].per_time)


def is_volatility(model: Model, parameter: str) -> bool:
    declared = model.parameters[parameter]
    return declared.role == "scale" and declared.relative and declared.per_time == 0.5 and model.axis.unit in SECONDS


def _duration(axis: Any, length: float) -> str:
    """A length on the model's clock."""
    if not length < 1e12:
        return "infinity"
    if axis.clock == "trading":
        years = length / axis.units_per_year
        days = years * axis.trading_days("year")
        return f"{number(days, 3)} trading days" if years < 1 else f"{number(years, 3)} years"
    if axis.hours is None or axis.hours.pace == 1:
        return axis.duration(length)
    if (seconds := length * axis.clock_seconds) < 60 * axis.hours.open_day:
        return f"{axis.duration(seconds / SECONDS[axis.unit])} of open time"
    return axis.duration(seconds / axis.hours.pace / SECONDS[axis.unit])


def _annualised(model: Model, parameter: str, name: str, values: Array, level: float) -> Array:
    """A volatility's latest estimate and limits per root year. Across closures, that takes in a whole week's cycles."""
    axis, curve = model.axis, model.parameter_curves[parameter]
    values = values * np.sqrt(axis.units_per_year)
    if axis.hours is None or not isinstance(curve, Learned) or model.fitted is None:
        return values
    estimate, t = curve.estimates[curve.names.index(name)], model.fitted.t
    t = np.unique(t[t >= t.max() - axis.length("week")])
    if estimate.terms and len(t) > 1:
        middles, spans = np.append((t[1:] + t[:-1]) / 2, t[-1]), np.append(np.diff(t), 1e-12)
        logs = all_features(estimate.terms, tf.constant(middles), None, tf.constant(spans)).numpy() @ estimate.weights
        mean = values[0] * np.sqrt(np.average(np.exp(2 * (logs[:-1] - logs[-1])), weights=axis.lengths(t)))
        # While closed, a cycle has its mean over a session, which is known far better than its value at the close.
        ahead = t[-1] + np.linspace(0, axis.length("week"), 2000)
        closed = ahead[axis.closed(ahead).sum(axis=0).round().argmax() :][:2].mean(keepdims=True)
        band = np.stack(model._band(parameter, closed, level))[:, 0, curve.names.index(name)]
        values = mean * band / band[0]
    # In hours or minutes, the error of the closures' lengths is not yet in the band.
    return np.array(widened(tuple(values), (axis.hours.pace_error - axis.unit_error) / 2, level))


def _column(model: Model, parameter: str, name: str) -> int | None:
    """The column to which a parameter's component belongs, if it has one for each."""
    names = model.parameter_curves[parameter].names
    return names.index(name) if len(names) == len(model.columns) else None


def _last_rate(model: Model, parameter: str, name: str) -> float:
    """The last value of a component's column if that is one series of a rate, and else NaN."""
    data, column = model.fitted, _column(model, parameter, name)
    if data is None or column is None or data.series is not None or not names_a_rate(model.columns[column]):
        return np.nan
    return float(np.ravel(data.x[-1])[column])


def _is_scale_of_rate(model: Model, parameter: str, name: str) -> bool:
    """Whether a component is the volatility in points of a rate that does not revert."""
    declared, column = model.parameters[parameter], _column(model, parameter, name)
    walks = bool(with_role(model, "drift")) and all(one.role in _OF_A_WALK for one in model.parameters.values())
    is_scale = declared.role == "scale" and declared.per_time == 0.5 and model.axis.unit in SECONDS
    return walks and is_scale and column is not None and names_a_rate(model.columns[column])


def growth(model: Model, parameter: str, name: str, latest: dict[str, float]) -> dict[str, Any] | None:
    """What a constant relative drift means for a typical path, which falls behind the mean by half the variance."""
    declared, curve, scales = model.parameters[parameter], model.parameter_curves[parameter], with_role(model, "scale")
    if not (declared.role == "drift" and declared.relative and isinstance(curve, Learned) and curve.is_flat):
        return None
    if len(model.columns) > 1 or len(scales) != 1 or not is_volatility(model, scales[0]):
        return None
    if not all(one.role in _OF_A_WALK for one in model.parameters.values()):
        return None
    t = np.unique(require_fit(model, "growth").overview.t)
    t = t[:: 1 + len(t) // 5000]
    variance = np.average(model.parameter_curves[scales[0]](t[1:]).numpy()[:, 0] ** 2, weights=model.axis.lengths(t))
    limits = {key: (value - variance / 2) * model.axis.units_per_year for key, value in latest.items()}
    estimate, lower, upper = (f"{number(100 * value, 2)}%" for value in limits.values())
    text = (
        f"The drift is the growth of the mean. The logarithm grows by half the variance less: {estimate} a year "
        f"({lower} to {upper}) over the fitted period."
    )
    return {"kind": "log growth", "parameter": name, **limits, "text": text}


def interpret(
    model: Model, parameter: str, name: str, latest: dict[str, float], when: str, level: float
) -> dict[str, Any] | None:
    """The volatility, half-life or level that one component, with its `latest` value and limits, stands for."""
    declared, label = model.parameters[parameter], name.removeprefix(parameter)
    values = np.array([latest[key] for key in BAND])
    if is_volatility(model, parameter):
        if moves_add_up(model)[model.parameter_curves[parameter].names.index(name)]:
            kind, values = "annualised volatility", _annualised(model, parameter, name, values, level)
        else:
            unit = Unit.named(model.axis, step_unit(model))
            kind, values = f"volatility over one {unit.name}", values * np.sqrt(unit.length)
        texts = [f"{number(100 * value, 3)}%" for value in values]
        when += ", apart from the jumps" * bool(with_role(model, "jump"))
        if (last := _last_rate(model, parameter, name)) > 0:
            when += f", or {number(last * values[0], 3)} in the rate's own units at its level of {last:g}"
    elif _is_scale_of_rate(model, parameter, name):
        kind = "annualised volatility in the rate's own units"
        values = _annualised(model, parameter, name, values, level)
        texts = [number(value, 3) for value in values]
    elif is_logarithm(model, parameter):
        with np.errstate(over="ignore"):
            kind, values = f"level exp({parameter})", np.exp(values)
        texts = [number(value, 3) for value in values]
    elif parameter == model._linear_reversion() and declared.shape != "matrix":
        with np.errstate(divide="ignore", over="ignore"):
            kind, values = "half-life", np.log(2) / np.maximum(values[[0, 2, 1]], 0.0)
        texts = [_duration(named_axis(model), value) for value in values]
        texts[0] += "" if named_axis(model).unit or not values[0] < 1e12 else " units of time"
    elif isinstance(declared, DegreesOfFreedom) and values[0] < _WILD:
        text = (
            f"{name} is near its least value, 2.1: the noise has barely a variance, as when calm and active spells "
            "alternate. The scale then rests on the rare large moves. Half of all moves are within "
            f"{quantile(0.75, values[0]):.0%} of it."
        )
        return {"kind": "heavy tails", "parameter": name, "text": text}
    else:
        return None
    subject = f"{kind} of {label[1:-1]}" if label else kind
    interval = f" ({texts[1]} to {texts[2]})" if texts[1] != texts[2] else ""
    limits = dict(zip(BAND, values.tolist()))
    return {"kind": kind, "parameter": name, **limits, "text": f"The {subject} is {texts[0]}{interval}{when}."}
