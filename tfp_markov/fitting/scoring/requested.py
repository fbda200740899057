"""The terms that a user asks for: a straight line, the effects of covariates, or cycles of known period."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.interpolate import make_interp_spline

from ...curves import Learned, Linear, Varying
from ...curves.base import view
from ...curves.changes import Changes
from ...curves.terms import Cycle, Effect, Line, Term
from ...data.steps import Steps
from ...errors import InputError
from ...interface import Model
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..smoothing import cycles
from ..smoothing.grid import Grid
from .state_effects import state_effects

# An effect has at most so many cosines, under a prior that is as good as flat until it is tuned.
_EFFECT_WEIGHTS = 20
_WIDE = 1e30
# Beyond the data an effect keeps the slope that it has over this last share of their range.
_END_SHARE = 0.15
# The prior standard deviation of a step in a logarithm or a logit. It keeps one to a count of zero finite.
_BOUNDED_STEP = 5.0
# The effects of many features share about so many weights, which bounds the work.
_FEATURE_WEIGHTS = 600
# With fewer series for each weight, an effect would pass through their offsets. A mean has as many steps.
_SERIES_PER_WEIGHT = 4


def requested_terms(curve: Any, model: Model, sample: Steps, grid: Grid, component: int = 0) -> list[Term]:
    """The line, the known changes, or the effects of covariates and of the state, that a curve's settings call for."""
    if isinstance(curve, Linear):
        return [Line(float(grid.nodes[0]), grid.length, variances=np.array([np.inf]))]
    if not isinstance(curve, Varying):
        return []
    terms: list[Term] = []
    if curve.changes:
        assert model.fitted is not None
        variance = _BOUNDED_STEP**2 if curve.constraint.bounded else _WIDE
        terms.append(Changes.among(model.fitted.overview.t, model.axis, curve.changes, curve.parameter, variance))
    for name in curve.inputs:
        if name not in model.covariate_names:
            raise InputError(
                f"{curve.parameter} takes the covariate {name!r}, but the data have {model.covariate_names or 'none'}. "
                "Pass it as covariates= when you build or read the data."
            )
        column = model.covariate_names.index(name)
        values, most = sample.covariates[:, column], _EFFECT_WEIGHTS
        if curve.random_effect and sample.series is not None:
            series = len(np.unique(sample.series))
            # A covariate that is constant within each series has only those to go by, however long they are.
            if len(np.unique(np.column_stack([sample.series, values]), axis=0)) == series:
                most = min(most, series // _SERIES_PER_WEIGHT)
        terms.append(_effect(name, column, values, most))
    return terms + (state_effects(curve, component, model, sample, _WIDE) if curve.follows_state else [])


def feature_effects(data: DataPass, is_mean: Array) -> dict[int, list[Effect]]:
    """For each varying slot of a regression on features, the effects of those that are not constant."""
    names, sample = data.model.covariate_names, data.source.sample(data.source.size).covariates
    columns = {
        slot: [names.index(name) for name in curve.inputs if np.ptp(sample[:, names.index(name)])]
        for slot, (curve, _) in enumerate(data.slots)
        if isinstance(curve, Varying)
    }
    most = int(np.clip(_FEATURE_WEIGHTS // max(sum(map(len, columns.values())), 1), 3, _EFFECT_WEIGHTS))
    # Beside a mean, the data say too little about anything else to show much detail.
    sizes = np.where(is_mean | ~is_mean.any(), most, min(most, _EFFECT_WEIGHTS // 2))
    return {
        slot: [replace(_effect(names[c], c, sample[:, c], sizes[slot]), is_held=True) for c in own]
        for slot, own in columns.items()
    }


def flattened(model: Model, names: Iterable[str]) -> Model:
    """A view of the model with `Constant` in place of these curves. They keep their random effects and priors."""
    curves = dict(model.parameter_curves)
    for name in names:
        curves[name] = cast(Learned, curves[name]).flattened()
    return view(model, parameter_curves=curves)


def usual_step(data: DataPass) -> float:
    """The spacing in time that the data resolve."""
    gaps = np.diff(next(iter(data.source)).t)
    gaps = gaps[gaps > 0] if (gaps > 0).any() else np.diff(data.grid.nodes)
    usual = float(np.median(gaps))
    # Uneven times resolve more than their usual step suggests, and bins of that length would blur it.
    return usual if np.mean(np.abs(gaps / usual - 1) < 0.01) > 0.5 else usual / 2


def given_cycles(curve: Varying, data: DataPass, most_harmonics: int, variance: float) -> list[Cycle]:
    """A cycle for each of the curve's periods, whose harmonics have this prior variance.

    The shortest comes first, and a longer one leaves it the frequencies that they share, as a week does its days.
    """
    axis, grid, result, taken = data.model.axis, data.grid, [], np.zeros(0)
    for period in sorted({axis.length(period) for period in curve.periods}):
        resolved = int(period / usual_step(data) / 1.999)
        if not resolved or period > 3 * grid.length:
            limit = "longer than three times the data" if period > grid.length else "shorter than two steps"
            raise InputError(
                f"The period of {curve.parameter}, {period:g} {axis.unit or 'unit'}s, is {limit}, so the data cannot "
                "show it. Give it in the data's unit of time, or as text such as '7D'."
            )
        harmonics = cycles.untaken(np.arange(1, min(most_harmonics, resolved) + 1), grid.length / period, taken)
        if len(harmonics):
            result.append(cycles.new_cycle(period, grid, False, harmonics, variance).on(axis, curve.constraint.bounded))
            taken = np.append(taken, harmonics * grid.length / period)
    return result


def _effect(name: str, column: int, values: Array, most: int) -> Effect:
    """Cosines of a blend of the covariate and its rank, so that a skewed covariate is resolved where its data are."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        raise InputError(f"The covariate {name} is always {distinct[0]:g}, so it has no effect to learn. Leave it out.")
    shares = np.linspace(0, 1, 129)
    spread = np.union1d(np.quantile(values, shares), np.linspace(distinct[0], distinct[-1], len(shares)))
    knots = distinct if len(distinct) <= 256 else spread
    ranks = np.interp(knots, distinct, np.linspace(0, 1, len(distinct)))
    # Smoothing the ranks keeps their sampling noise out of the effect.
    scaled = (knots - knots[0]) / (knots[-1] - knots[0])
    coarse = np.interp(scaled, np.interp(shares[::16], ranks, scaled), shares[::16])
    position = 0.1 + 0.8 * (0.7 * scaled + 0.3 * coarse)
    table = np.cos(np.pi * np.outer(position, np.arange(2, min(most, 2 * len(distinct) - 2) + 1)))
    mean = float(values.mean())
    at_points = make_interp_spline(knots, table, 1)
    ends, inward = knots[[0, -1]], _END_SHARE * np.ptp(knots) * np.array([1, -1])
    slopes = (at_points(ends + inward) - at_points(ends)) / inward[:, None]
    return Effect(
        column, mean, knots, table - at_points(mean), slopes=slopes, variances=np.full(table.shape[1] + 1, _WIDE)
    )
