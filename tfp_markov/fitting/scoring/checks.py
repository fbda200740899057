"""Data on which a likelihood has no maximum, or no value."""

from dataclasses import replace

import numpy as np

from ... import transitions
from ...curves.links import coefficients
from ...data import Trajectory
from ...data.steps import Steps
from ...errors import FitError, InputError
from ...interface import Model
from ...parameters import Correlation
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point, Sums


def require_noise(data: DataPass, sample: Steps, sums: Sums) -> None:
    """Refuses a fit whose mean log density is higher than any real noise could give."""
    resolution, log_prob = 8 * np.spacing(np.nanmax(np.abs(sample.y), axis=0)), sums.log_prob / data.grid.masses.sum()
    if data.continuous and log_prob > -np.log(resolution).sum():
        raise FitError(
            f"{type(data.model).__name__} follows the values exactly, so there is no noise to estimate. "
            "Use more data, or fix more of the parameters."
        )
    if data.plan.traits.counts and log_prob > 1e-9:
        raise FitError(f"Some values lie outside the range of {type(data.model).__name__}'s distribution. Check them.")


def require_time_span(data: DataPass) -> None:
    if data.grid.edges[0] == data.grid.edges[-1] and not all(slot.curve.is_flat for slot in data.slots):
        raise InputError("All steps start at one time, so nothing can vary in time. Use Constant(), or more data.")


def require_estimable(data: DataPass, sample: Steps) -> None:
    """Refuses data that cannot determine the curves, the random effects or the correlations."""
    require_time_span(data)
    if any(slot.curve.random_effect for slot in data.slots) and len(data.model.ids or ()) < 2:
        raise InputError("A random effect needs several series. Pass id= when you build or read the data.")
    for name, one in coefficients(data.model.parameters).items():
        assert data.model.fitted is not None
        if not np.ptp(data.model.fitted.overview.covariates[:, data.model.covariate_names.index(one.covariate)]):
            raise InputError(f"{one.covariate} never changes, so {name} cannot be told from {one.of}. Leave by out.")
    if any(isinstance(slot.curve.constraint, Correlation) for slot in data.slots):
        require_distinct_columns(data.model, sample)


def require_distinct_columns(model: Model, sample: Steps) -> None:
    changes = sample.y if sample.x is None else sample.y - sample.x
    if len(changes := changes[np.isfinite(changes).all(axis=1)]) > changes.shape[1] + 1:
        values, vectors = np.linalg.eigh(np.nan_to_num(np.corrcoef(changes.T)) + np.diag(changes.std(axis=0) == 0))
        if values[0] < 1e-12:
            names = [name for name, weight in zip(model.columns, vectors[:, 0]) if abs(weight) > 1e-4]
            raise InputError(f"The columns {', '.join(names)} determine each other exactly. Leave one of them out.")


def impossible_step(data: DataPass, point: Point) -> FitError:
    """An error that names the first step with no finite likelihood."""
    name = type(data.model).__name__
    point = replace(point, values=np.broadcast_to(point.values[:, :1], (len(point.values), len(data.grid))))
    for chunk, rows in data.rows(point):
        bad = np.flatnonzero(~np.isfinite(rows.log_prob + np.sum(rows.score, axis=0)))
        if len(bad):
            return FitError(transitions.explain_impossible(data.model, chunk.steps.take(bad[:1])))
    return FitError(f"{name} has no finite likelihood on these data. Check the values, or try another model.")


def require_variation(data: Trajectory) -> None:
    values = data.x.reshape(len(data), -1)
    for name, column in zip(data.columns, values.T):
        low, high = np.nanmin(column, initial=np.inf), np.nanmax(column, initial=-np.inf)
        if not low < high:
            state = f"all {len(data)} values are equal" if low == high else "all its values are missing"
            raise InputError(
                f"{name} has no variation: {state}, so there is no noise to estimate. Is it the right column?"
            )
        # Squares and their reciprocals must stay within floating point.
        if not 1e-60 < high - low < 1e60:
            raise InputError(f"{name} spans {high - low:.3g}, which is beyond 1e-60 to 1e60. Change its unit.")
