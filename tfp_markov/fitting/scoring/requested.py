"""The terms that a user asks for: a straight line, or the effects of covariates."""

from typing import Any

import numpy as np

from ...curves import Linear, Varying
from ...curves.terms import Effect, Line, Term
from ...data.steps import Steps
from ...errors import InputError
from ...interface import Model
from ...parameters import Array
from ..smoothing.grid import Grid

_EFFECT_WEIGHTS = 20
_WIDE = 1e30


def requested_terms(curve: Any, model: Model, sample: Steps, grid: Grid) -> list[Term]:
    """The line or the covariate effects that a curve's settings call for."""
    if isinstance(curve, Linear):
        return [Line(float(grid.nodes[0]), grid.length, variances=np.array([np.inf]))]
    if not isinstance(curve, Varying):
        return []
    terms: list[Term] = []
    for name in curve.inputs:
        if name not in model.covariate_names:
            raise InputError(
                f"{curve.parameter} takes the covariate {name!r}, but the data have {model.covariate_names or 'none'}. "
                "Pass it as covariates= when you build or read the data."
            )
        column = model.covariate_names.index(name)
        terms.append(_effect(name, column, sample.covariates[:, column]))
    return terms


def _effect(name: str, column: int, values: Array) -> Effect:
    """Cosines of a blend of the covariate and its rank, so that a skewed covariate is resolved where its data are."""
    distinct = np.unique(values)
    if len(distinct) < 2:
        raise InputError(f"The covariate {name} is always {distinct[0]:g}, so it has no effect to learn. Leave it out.")
    shares = np.linspace(0, 1, 129)
    knots = (
        distinct
        if len(distinct) <= 256
        else np.union1d(np.quantile(values, shares), np.linspace(distinct[0], distinct[-1], 129))
    )
    ranks = np.interp(knots, distinct, np.linspace(0, 1, len(distinct)))
    # Smoothing the ranks keeps their sampling noise out of the effect.
    scaled = (knots - knots[0]) / (knots[-1] - knots[0])
    coarse = np.interp(scaled, np.interp(shares[::16], ranks, scaled), shares[::16])
    position = 0.1 + 0.8 * (0.7 * scaled + 0.3 * coarse)
    table = np.cos(np.pi * np.outer(position, np.arange(2, min(_EFFECT_WEIGHTS, 2 * len(distinct) - 2) + 1)))
    mean = float(values.mean())
    table -= np.array([np.interp(mean, knots, part) for part in table.T])
    return Effect(column, mean, knots, table, variances=np.full(table.shape[1] + 1, _WIDE))
