"""The terms of a curve that depends on the state."""

import numpy as np

from ... import schemes
from ...curves import Varying
from ...curves.state import StateEffect
from ...curves.terms import Term
from ...data.steps import Steps
from ...errors import InputError
from ...interface import Model
from ...parameters import Array

# The cosines of the state are even within so many interquartile ranges, and reach this share beyond each end.
# Tuned on seven drifts: double wells, and straight, wavy, saturating and lopsided ones.
_WIDTH, _MARGIN, _KNOTS, _WEIGHTS = 4.0, 0.2, 257, 20


def state_effects(curve: Varying, component: int, model: Model, sample: Steps, variance: float) -> list[Term]:
    """An effect of each column of the state, whose weights have this prior `variance`.

    Beyond the observed states a drift gains a pull towards them: that of the Ornstein-Uhlenbeck process with the
    data's noise and spread. It is firm where they keep to a range, and next to none where they wander or grow.
    """
    assert model.fitted is not None
    (starts, ends), whole = (x.reshape(sample.size, -1) for x in (sample.x, sample.y)), model.fitted.overview
    is_drift = curve.constraint.role == "drift" and not (curve.constraint.relative or curve.constraint.bounded)
    terms: list[Term] = []
    for column, (name, seen) in enumerate(zip(model.columns, whole.x.reshape(len(whole), -1).T)):
        values = starts[:, column]
        knots, table = _features(name, values, np.nanmin(seen), np.nanmax(seen))
        rate = np.nanmean((ends[:, column] - values) ** 2 / sample.dt) / (2 * np.nanvar(seen))
        pull = float(rate) * (is_drift and column == component)
        passed = _passed(knots, table, values, ends[:, column]) if schemes.is_coarse(model) else None
        terms.append(StateEffect(column, knots, table, pull, passed, variances=np.full(table.shape[1], variance)))
    return terms


def _features(name: str, values: Array, low: float, high: float) -> tuple[Array, Array]:
    """Knots from `low` to `high`, and at them a line and cosines that average zero over the `values`.

    A drift is steepest where the state is seldom seen, so unlike those of a covariate the cosines are hardly slower
    there. Only long tails are drawn in.
    """
    if not np.ptp(values):
        raise InputError(f"{name} is always {values[0]:g}, so the state has no effect to learn. Leave tm.STATE out.")
    first, centre, third = np.quantile(values, [0.25, 0.5, 0.75])
    width = _WIDTH * (third - first or values.std())
    start, end = np.arcsinh((np.array([low, high]) - centre) / width)
    knots = centre + width * np.sinh(np.linspace(start, end, _KNOTS))
    knots[[0, -1]] = low, high
    orders = np.arange(2, min(_WEIGHTS, 2 * len(np.unique(values)) - 2) + 1)
    waves = np.cos(np.pi * np.outer(np.linspace(_MARGIN, 1 - _MARGIN, len(knots)), orders))
    table = np.column_stack([(knots - centre) / (high - low), waves])
    return knots, table - [np.interp(values, knots, feature).mean() for feature in table.T]


def _passed(knots: Array, table: Array, starts: Array, ends: Array) -> Array:
    """The means of the features in `table` along a step from each knot: a Brownian motion like the steps near it."""
    seen = np.flatnonzero(~np.isnan(ends))
    order, count = seen[np.argsort(starts[seen])], int(np.sqrt(len(seen)))
    starts, ends = starts[order], ends[order]
    firsts = np.clip(np.searchsorted(starts, knots) - count // 2, 0, len(starts) - count)
    changes = (ends - starts)[firsts[:, None] + np.arange(count)]
    normals, weights = np.polynomial.hermite_e.hermegauss(9)
    shares = np.array([1, 3, 5])[:, None, None] / 6
    states = knots + shares * changes.mean(axis=1) + np.sqrt(shares) * normals[:, None] * changes.std(axis=1)
    return np.column_stack([weights @ np.interp(states, knots, f).mean(axis=0) for f in table.T]) / weights.sum()
