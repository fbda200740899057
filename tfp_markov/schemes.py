"""Which steps of an SDE are too coarse for Euler's scheme, so that the default density carries their moments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .curves.base import view
from .interface import COARSE, EULER, Model, Scheme
from .parameters import Array

# Euler's scheme is kept up to this error in a step's variance. Rates and scales are then off by half as much at most.
_FINE = 0.015
# The error is measured on so many steps, and on the longest ones.
_SAMPLE, _LONGEST = 2000, 100


def chooses(model: Model) -> bool:
    """Whether the model's density depends on a scheme."""
    return (sde := model._as_sde()) is not None and sde.density == "moments"


def scheme_of(model: Model) -> Scheme | None:
    """The scheme of the last fit, if the model has one."""
    return None if (sde := model._as_sde()) is None else sde._scheme


def is_coarse(model: Model) -> bool:
    """Whether the fitted steps take substeps, which cost the more the quicker the equations are."""
    return (scheme := scheme_of(model)) is not None and scheme.coarse


def is_euler(model: Model) -> bool:
    """Whether all steps are Euler's, whatever their length."""
    return (sde := model._as_sde()) is not None and (sde.density == "euler" or sde._scheme == EULER)


def pinned(model: Model, scheme: Scheme) -> Any:
    """A view of the model that uses `scheme`."""
    return view(model, _pinned=scheme) if chooses(model) else model


def on_fitted_steps(model: Model) -> Any:
    """The model for steps no longer than those of its fit. If those were fine, a trace then holds only Euler's step."""
    return model if (scheme := scheme_of(model)) is None or scheme.coarse else pinned(model, EULER)


def for_data_pass(model: Model) -> Any:
    """The model for its fitted steps, where only gradients in its parameters are wanted."""
    return view(on_fitted_steps(model), _by_differences=True) if chooses(model) else model


def needed(lengths: Array, errors: Callable[[Array], Array], power: int = 2) -> Scheme:
    """The scheme for steps of these `lengths`. `errors(rows)` gives the error of Euler's scheme in some of them.

    They are averaged in that `power`. A likelihood loses by their squares.
    """
    count = len(lengths)
    rows, weights = np.arange(count), np.ones(count)
    if count > _SAMPLE + _LONGEST:
        even = np.linspace(0, count - 1, _SAMPLE).astype(int)
        long = np.flatnonzero(lengths > 2 * np.quantile(lengths[even], 0.99))
        even, top = np.setdiff1d(even, long), long[np.argsort(-lengths[long])[:: 1 + len(long) // _LONGEST]]
        rows = np.append(even, top)
        weights = np.repeat([(count - len(long)) / len(even), len(long) / max(len(top), 1)], [len(even), len(top)])
    # Limits are powers of two, so that few traces serve all data.
    powers, group = np.unique(np.ceil(np.log2(lengths[rows] * 1.001)), return_inverse=True)
    excess = np.cumsum(np.bincount(group, weights * (np.nan_to_num(errors(rows) ** power) - _FINE**power)))
    if excess[-1] <= 0:
        return Scheme(float(2 ** powers[-1]), False)
    fine = np.flatnonzero((excess <= 0) & (np.cumsum(np.bincount(group, weights)) > count / 2))
    return Scheme(float(2 ** powers[fine[-1]]), True) if len(fine) else COARSE
