"""What a fit says, as plain values that print as one page."""

import copy
import math
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from ..curves import Curve, Fixed, Learned, Linear, Varying
from ..curves.links import Coefficient, Shared, coefficients
from ..curves.terms import Cycle, Line
from ..interface import Model
from ..parameters import Array, Positive
from ..tables import BAND, check_level
from . import (
    changes,
    closures,
    effects,
    equilibria,
    expected,
    features,
    feedback,
    findings,
    omissions,
    peaks,
    undetermined,
)
from .component import Component, components, components_of, estimates_of
from .display import Printable, Section
from .layout import sections
from .meaning import growth, interpret, is_logarithm, is_volatility, moves_add_up, unit_words
from .reversion import median_unbiased
from .units import Unit, readers_unit


class Summary(Printable):
    """Prints as tables and sentences, in a terminal and in a notebook."""

    def __init__(self, content: dict[str, Any]) -> None:
        self._content = _plain(content)

    def to_dict(self) -> dict[str, Any]:
        """Everything in the summary as plain values that JSON can hold, with None for what is not finite."""
        return copy.deepcopy(self._content)

    def sections(self) -> list[Section]:
        return sections(self._content)


def summary(model: Model, level: float = 0.95, print_fn: Any = None) -> Summary:
    """The data, the parameters with their intervals, and what the fit found. `print_fn` is given its text."""
    if print_fn:
        print_fn(str(result := summary(model, level)))
        return result
    check_level(level)
    content: dict[str, Any] = {
        "model": type(model).__name__,
        "options": model.options,
        "fitted": model.fitted is not None,
        "specification": {name: _specification(curve) for name, curve in model.parameter_curves.items()},
    }
    if (data := model.fitted) is None:
        return Summary(content)
    times, learned = findings.Times(model), components(model)
    content |= {"columns": model.columns, "observations": len(data) + data.skipped, "dropped": data.dropped}
    content |= {"level": level} | dict.fromkeys(("steps", "log_likelihood", "effective_weights", "aic", "evidence"))
    if report := model.report:
        content |= {"steps": report.steps, "log_likelihood": report.log_likelihood, "aic": report.aic}
        content |= {"effective_weights": report.effective_weights, "evidence": report.evidence}
        content |= model._derived.get("scores", {})  # as the comparison that fitted the model gave them
    content["undetermined"] = undetermined.describe(model)
    if not data.has_time:
        content |= {"features": model.covariate_names, **features.parameters(model, level)}
        content["effects"] = [entry for part in learned for entry in effects.describe(part, level, 1.0)]
        return Summary(content | {"pairs": [entry for part in learned for entry in features.pairs(part)]})
    content |= {
        "series": len(model.ids or [None]),
        "start": times.value(data.overview.t.min()),
        "end": times.value(data.t.max()),
        "span": [times.label(data.overview.t.min()), times.label(data.t.max())],
        "time_name": data.time_name,
    }
    content |= {"unit": model.axis.unit, "clock": model.axis.clock}
    unit = readers_unit(model)
    content["printed_unit"] = unit.name
    content["printed"] = {
        name: {"unit": unit_words(model, curve.parameter, unit), "factor": unit.length**curve.constraint.per_time}
        for curve in model.parameter_curves.values()
        for name in curve.names
    }
    factors = {name: entry["factor"] for name, entry in content["printed"].items()}
    content |= _parameters(model, data.overview.t, level, times, {part.name: part for part in learned}, factors)
    content["changes"] = []
    for part in learned:
        if own := changes.describe(part, times, level, factors[part.name]):
            content["changes"] += own
            curve = content["curves"][part.name]
            curve["p_constant"] = changes.with_changes(curve["p_constant"], own)
    content["effects"] = [entry for part in learned for entry in effects.describe(part, level, factors[part.name])]
    content["random_effects"] = [
        effects.of_series(part, level, factors[part.name]) for part in learned if len(part.estimate.offsets)
    ]
    return Summary(content | omissions.describe(model, times))


def prepare(model: Model) -> None:
    """Works out what a summary needs from the values, so that a model saved without them gives the same one."""
    model.describe()
    expected.swings(model)
    omissions.by_column(model)
    omissions.lasting_moves(model)
    for parameter in model.parameters:
        is_logarithm(model, parameter)
        if is_volatility(model, parameter):
            moves_add_up(model)


def _specification(curve: Curve) -> str:
    if isinstance(curve, Fixed):
        return f"fixed at {curve.fixed.tolist()}"
    if isinstance(curve, Shared):
        return f"the same as {curve.curve.parameter}"
    words = [type(curve).__name__.lower()]
    if isinstance(curve, Varying):
        words += [f"period {period}" for period in curve.periods] + [f"depends on {name}" for name in curve.inputs]
        words += [f"changes at {time}" for time in curve.changes]
        words += ["depends on the state"] * curve.follows_state + ["not on time"] * curve.is_flat
    if curve.level_prior:
        words.append(f"{type(curve.level_prior.distribution).__name__} prior")
    return ", ".join(words + ["random effect"] * (isinstance(curve, Learned) and curve.random_effect))


def _parameters(
    model: Model,
    t: Array,
    level: float,
    times: findings.Times,
    learned: dict[str, Component],
    factors: dict[str, float],
) -> dict[str, Any]:
    """The constant, fixed and varying parameters by component, and the facts that follow from them."""
    tables: dict[str, dict[str, Any]] = {"parameters": {}, "fixed": {}, "curves": {}}
    facts, growths, most, end = [], [], max(200_000 // max(len(learned), 1), 1000), t.max()
    for parameter, curve in model.parameter_curves.items():
        if not curve.labels:
            continue
        last, plain = _bands(model._band(parameter, np.array([end]), level)), _without_cycles(model, curve, end, level)
        values = None if curve.is_flat else curve(telling := _telling_times(t, curve, most)).numpy()
        unit = Unit.own(model.axis).words(curve.constraint.per_time)
        when = "" if curve.is_flat else f" at {times.label(end)}"
        when += "".join(f" where {one.covariate} is 0" for one in coefficients(model.parameters, parameter).values())
        for position, (name, latest) in enumerate(zip(curve.names, last)):
            if values is not None:
                limits = values[:, position].min(), values[:, position].max()
                shape = _shape(learned.get(name), times, level, telling, limits, factors[name])
                shape |= {"same_as": curve.curve.names[position]} if isinstance(curve, Shared) else {}
                shape |= {"latest_without_cycles": plain[name]} if name in plain else {}
                tables["curves"][name] = dict(zip(("minimum", "maximum"), limits), latest=latest, unit=unit) | shape
            elif isinstance(curve, Learned):
                tables["parameters"][name] = latest | {"unit": unit}
            else:
                tables["fixed"][name] = latest["estimate"]
            facts.append(interpret(model, parameter, name, latest, when, level))
            growths.append(growth(model, parameter, name, latest))
    if (rate := model._linear_reversion()) and (unbiased := median_unbiased(model)) is not None:
        tables["parameters"][rate]["median_unbiased"] = unbiased
    facts += [_coefficient(name, one) for name, one in coefficients(model.parameters).items()]
    facts += [{"kind": key, "text": f"{key}: {text}."} for key, text in model.describe().items()]
    facts += equilibria.describe(model, level)
    facts += closures.describe(model, level) + closures.at_rest(model)
    return tables | {"facts": [fact for fact in facts + growths if fact]}


def _coefficient(name: str, one: Coefficient) -> dict[str, str]:
    scale = "the logarithm of " if isinstance(one.parent, Positive) else "the logit of " * one.parent.bounded
    text = f"Each unit of {one.covariate} adds {name} to {scale}{one.of}."
    text += f" The figures for {one.of} are where {one.covariate} is 0."
    return {"kind": "coefficient", "parameter": name, "text": text}


def _bands(band: tuple[Array, Array, Array]) -> list[dict[str, float]]:
    """The estimate and limits of each component, from a curve's band at one time."""
    return [dict(zip(BAND, own)) for own in np.stack(band)[:, 0].T.tolist()]


def _without_cycles(model: Model, curve: Curve, time: float, level: float) -> dict[str, dict[str, float]]:
    """By name, the estimate and limits at one time of the components that have cycles, but without those."""
    parts = components_of(model, curve)
    if not any(part.terms(Cycle) for part in parts):
        return {}
    plain = parts[0].curve.at_estimates([part.without(part.terms(Cycle)) for part in parts])
    bands = _bands(plain.band(np.array([time]), level))
    return {part.name: band for part, band in zip(parts, bands) if part.terms(Cycle)}


def _telling_times(t: np.ndarray, curve: Curve, most: int) -> np.ndarray:
    """The observed times; or if they are too many, a sample and the times of the curve's own extremes."""
    if len(t) <= most:
        return t
    peaks = [e.knots[[e.values.argmin(), e.values.argmax()]] for e in estimates_of(curve)]
    sample = t[np.random.default_rng(0).integers(len(t), size=most)]
    return np.clip(np.concatenate([sample, [-np.inf, np.inf], *peaks]), t.min(), t.max())


def _shape(
    part: Component | None, times: findings.Times, level: float, t: Array, limits: tuple[float, float], factor: float
) -> dict[str, Any]:
    """Whether a curve varies, and its findings and peaks. `part` is None for a curve that was not learned."""
    if part is None:
        return {"learned": False, "p_constant": None, "effective_weights": 0.0, "findings": [], "peaks": []}
    p_constant = part.estimate.p_constant
    found = findings.describe(part, times, findings.on_curve(part, t), limits, factor)
    for rank, entry in enumerate(found):
        if (swing := expected.swings(part.model).get((part.name, entry.get("period", 0.0)))) is not None:
            found[rank] = findings.with_swing(
                entry, part.name, swing[1:], times, is_logarithm(part.model, part.curve.parameter)
            )
    for line in part.terms(Line) if isinstance(part.curve, Linear) else ():
        (slope,), (sd,) = part.term(line, np.array([[1 / line.scale]]))
        p_constant = 2 * ndtr(-abs(slope) / sd) if sd > 0 else None
        if not part.curve.constraint.bounded:
            found.append(findings.slope(part, slope, ndtri((1 + level) / 2) * sd, factor))
    found = feedback.describe(part, times, level) + [peaks.with_crest(entry, part, times) for entry in found]
    measures = {"p_constant": p_constant, "effective_weights": part.estimate.effective_weights}
    return {"learned": True, **measures, "findings": found, "peaks": peaks.of_curve(part, t, times, factor)}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
