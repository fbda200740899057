"""A model of order 0 whose parameters depend on features in place of time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from .curves import Fixed, Known, Learned, Linear, Varying
from .curves.base import view
from .curves.estimate import Estimate
from .curves.links import Shared, owner
from .curves.network import Shift
from .curves.terms import Effect, Term
from .data import Trajectory
from .data.features import as_features
from .data.steps import Steps
from .data.withheld import Withheld
from .errors import InputError, warn
from .interface import Model, on_features
from .parameters import Array, Tensor

# The settings of a curve that need neither time nor series.
_TIMELESS = ("inputs", "network", "time", "prior")


def bind(model: Model, data: Trajectory | None) -> None:
    """Makes the curves depend on the features of `data`, or on time again. `transitions.align` refuses other orders."""
    names = None if data is None or data.has_time or model.order else data.covariate_names
    if names is not None:
        _check(model, names)
    for curve in model.parameter_curves.values():
        if isinstance(curve, Varying):
            curve.take_features(names)


def _check(model: Model, names: list[str]) -> None:
    for name, curve in model.parameter_curves.items():
        settings = {} if isinstance(curve, Fixed | Known) else curve.get_config()
        timed = [key for key, value in settings.items() if key not in _TIMELESS and value]
        if timed or isinstance(curve, Known | Linear):
            what = timed[0] if timed else "a function of time" if isinstance(curve, Known) else "Linear()"
            raise InputError(
                f"A regression on features has no time or series, so {name} cannot take {what}. Give it a number, "
                "Constant() or Varying(), or fit Trajectory(t, y, covariates=X) with Varying(inputs=[...])."
            )
        if unknown := set(settings.get("inputs", ())) - set(names):
            raise InputError(f"{name} takes {min(unknown)!r}, but the features are {', '.join(names)}.")


def require_time(model: Model, result: str) -> None:
    if on_features(model):
        raise InputError(
            f"This {type(model).__name__} was fitted to features and knows no time, so it has no {result}. "
            "Use predict(X), curves(X), evaluate(X, y), or model(X) for the distribution."
        )


def steps_at(model: Model, given: Any) -> Steps:
    """One step for each row of features."""
    values = as_features(given, wanted=model.covariate_names).to_numpy(float, na_value=np.nan)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        name = model.covariate_names[column]
        raise InputError(f"The feature {name} is missing or infinite in row {row}. Fill it in, or remove the row.")
    if not len(values):
        raise InputError("The features have no rows.")
    _warn_of_far_rows(model, values)
    return Steps(np.zeros(len(values)), np.zeros(len(values)), covariates=values)


def _warn_of_far_rows(model: Model, values: Array) -> None:
    forms = (form for curve in model.parameter_curves.values() if isinstance(curve, Learned) for form in curve.forms)
    effects = {term.column: term for form in forms for term in form.terms if isinstance(term, Effect)}
    for column, effect in effects.items():
        if len(rows := np.flatnonzero(values[:, column] != values[:, column].clip(*effect.limits))):
            warn(
                f"The feature {model.covariate_names[column]} is {values[rows[0], column]:g} in row {rows[0]}, far "
                f"outside its fitted range of {effect.knots[0]:g} to {effect.knots[-1]:g}. The data say nothing about "
                f"the {len(rows)} such row(s), so do not rely on their results. Check the feature's unit."
            )


@dataclass(frozen=True, eq=False)
class _ByRow(Term):
    """A `term` at the row of `table` whose number is given as the time."""

    term: Term
    table: Array

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        return self.term.features(0 * t, tf.constant(self.table[np.asarray(t, int)]))


def _at_rows(curve: Learned, component: int, table: Array) -> Estimate:
    estimate = curve.estimates[component]
    terms: list[Term] = [_ByRow(term, table, variances=term.variances) for term in estimate.terms]
    if not curve.network_inputs:
        return replace(estimate, terms=terms)
    # What a network adds is one more feature, whose weight is exactly 1. Its other terms carry the band.
    terms.append(_ByRow(Shift(curve, component, variances=np.zeros(1)), table, variances=np.zeros(1)))
    factor = np.pad(estimate.weight_factor.reshape(-1, estimate.factor.shape[1]), [(0, 1), (0, 0)])
    return replace(estimate, terms=terms, weights=np.append(estimate.weights, 1.0), weight_factor=factor)


def by_row(model: Model, given: Any) -> tuple[Model, pd.Index, Array]:
    """A view of the model whose times number the rows of these features, or of the fitted ones.

    Also returns the rows' labels and numbers. So all that reports a curve by time can report it by row.
    """
    assert model.fitted is not None
    if given is None and isinstance(model.fitted, Withheld):
        raise InputError("The model was saved without its data. Pass the features to report at.")
    table = model.fitted.covariates if given is None else steps_at(model, given).covariates
    index = model.fitted.index if given is None else given.index if isinstance(given, pd.DataFrame) else None
    curves = dict(model.parameter_curves)
    for name, curve in curves.items():
        if isinstance(curve, Learned):
            estimates = [_at_rows(curve, component, table) for component in range(len(curve.labels))]
            # To the code that reports it, the view is a curve in time.
            curves[name] = view(curve.at_estimates(estimates), time=True)
        elif isinstance(curve, Shared):
            curves[name] = view(curve, curve=curves[owner(curves, name)])
    index = pd.RangeIndex(len(table), name="row") if index is None else index
    return view(model, parameter_curves=curves), index, np.arange(len(table), dtype=float)
