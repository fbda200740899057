"""The stable states of an SDE whose drift was learned as a function of the state, and the tipping points between."""

from itertools import pairwise, product
from typing import Any

import numpy as np
import tensorflow as tf

from .. import transitions
from ..curves import STATE
from ..data.steps import Steps
from ..interface import Model, require_fit
from ..parameters import Array, Tensor, Values
from .component import components
from .display import number

# A random walk seems to revert: its Dickey-Fuller statistic passes 3.1, the quantile of this level, 3 times in 100.
_STRICT = 0.998


def describe(model: Model, level: float) -> list[dict[str, Any]]:
    """Each stable state and tipping point as a fact, with the stretch on which the drift's band holds zero."""
    if (found := _drift(model, level)) is None or (strict := _drift(model, max(level, _STRICT))) is None:
        return []
    name = model.columns[0]
    rises, falls = np.flatnonzero(strict[2] > 0), np.flatnonzero(strict[3] < 0)
    if not (len(rises) and len(falls) and rises[0] < falls[-1]):
        return [{"kind": "no stable state", "text": f"The drift shows no clear stable state of {name}."}]
    return equilibria(name, *found)


def equilibria(name: str, x: Array, drift: Array, lower: Array, upper: Array) -> list[dict[str, Any]]:
    """The facts between each two neighbouring states at which the band gives the drift a sign."""

    def told(*values: float) -> list[str]:
        return [number(value, 3, value + np.ptp(x)) for value in values]

    signs, facts = (lower > 0).astype(int) - (upper < 0), []
    for left, right in pairwise(np.flatnonzero(signs).tolist()):
        is_stable, rows = signs[left] >= signs[right], np.arange(left, right)
        side = 1 if is_stable else -1
        zeros = [_zero(x, drift, row) for row in rows[(side * drift[rows] > 0) & (side * drift[rows + 1] <= 0)]]
        if not zeros:
            continue
        first, last = (lower if signs[end] > 0 else upper for end in (left, right))
        low, high = _zero(x, first, left), _zero(x, last, right - 1)
        kind, (start, end, *places) = "stable state" if is_stable else "tipping point", told(low, high, *zeros)
        if signs[left] == signs[right]:
            kind = "possible stable state"
            text = f"{name} may have a stable state at {' and '.join(places)}, but the drift's band allows for none."
        elif len(zeros) > 1:
            text = f"{name} has {kind}s at {' and '.join(places)}, or a single one between {start} and {end}."
        else:
            text = f"{name} has a {kind} at {places[0]} ({start} to {end})."
        facts.append({"kind": kind, "at": zeros, "lower": low, "upper": high, "text": text})
    return facts


def _zero(x: Array, values: Array, row: int) -> float:
    """Where the line through the `values` of one row and the next is zero."""
    return float(x[row] + (x[row + 1] - x[row]) * values[row] / (values[row] - values[row + 1]))


def _drift(model: Model, level: float) -> tuple[Array, Array, Array, Array] | None:
    """The observed states, and there the drift and the limits of its band, with all else at its typical level.

    None unless the model is an SDE of one column whose drift reads a curve of the state, and whose equations read no
    covariate.
    """
    parts = list(components(model))
    sde = None if len(model.columns) > 1 or model._inputs_read else model._as_sde()
    if sde is None or not any(part.curve.follows_state for part in parts):
        return None
    tables = {part.curve.parameter: part.effects(level)[STATE] for part in parts if part.curve.follows_state}
    typical = {part.curve.parameter: part.constrain(np.array([part.typical()])) for part in parts}
    x, read = next(iter(tables.values())).index.to_numpy(), set()
    steps = Steps(np.full(len(x), np.median(require_fit(model, "drift").overview.t)), np.ones(len(x)), x=x)
    given = transitions.from_curves(model.parameter_curves, steps)

    def drift(sides: dict[str, str]) -> Array:
        def source(name: str, fraction: Tensor) -> Tensor:
            read.add(name)
            if name in tables:
                return tf.constant(tables[name][[sides.get(name, "estimate")]].to_numpy())
            return tf.constant(np.tile(typical[name], (len(x), 1))) if name in typical else given(name, fraction)

        step = steps.map(tf.constant)
        return np.asarray(sde.drift(step.t, step.x, Values(source, step))) + 0 * x

    estimate, names = drift({}), sorted(read & set(tables))
    limits = [drift(dict(zip(names, sides))) for sides in product(("lower", "upper"), repeat=len(names))]
    return (x, estimate, np.min(limits, axis=0), np.max(limits, axis=0)) if names else None
