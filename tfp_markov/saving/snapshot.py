"""All that a fit leaves in a model, apart from the variables of users' layers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..curves import Known
from ..curves.component import ComponentFit
from ..curves.network import assign_outputs
from ..curves.tabulation import Table
from ..data import Trajectory
from ..data.withheld import Withheld, same_data, withhold
from ..errors import FitError, InputError
from ..fitting.keras import laplace, warm_start
from ..fitting.keras.state import KerasModel, frozen, install, learned, undone_on_failure
from ..fitting.report import FitReport
from ..forecast import past, updating
from ..interface import EULER, Scheme
from ..parameters import Array
from ..summary import reversion, summary


@dataclass(eq=False)
class Snapshot:
    """The kind of each curve, the data or what is kept of them, each learned curve's `fits`, and the model's `State`.

    `tables` stand for known functions, which a file cannot hold.
    """

    kinds: dict[str, str]
    columns: list[str]
    data: Trajectory | None
    fits: dict[str, Sequence[ComponentFit]]
    report: FitReport | None
    described: int | None
    derived: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    scheme: tuple[float, bool] | None = None
    covariate_means: dict[str, float] = field(default_factory=dict)


def take(model: KerasModel) -> Snapshot:
    """The model's fit as it stands, with its data."""
    fits: dict[str, Sequence[ComponentFit]] = {name: curve.fits for name, curve in learned(model).items()}
    state, kinds, columns = model._state, _kinds(model), list(model.columns)
    scheme, means = state.scheme and (state.scheme.longest, state.scheme.coarse), state.covariate_means
    return Snapshot(kinds, columns, model.fitted, fits, state.report, state.described, state.derived, {}, scheme, means)


def without_data(model: KerasModel, for_forecasts: bool) -> Snapshot:
    """The fit without the observations. What results need from those is worked out first."""
    if model.fitted is None:
        return take(model)
    for_forecasts &= model.fitted.has_time
    if not isinstance(model.fitted, Withheld) and (for_forecasts or not model._state.is_fitting):
        laplace.refresh(model)
        # What cannot be worked out now could not be later, and is no reason to lose the fit.
        with suppress(InputError, FitError, NotImplementedError):
            reversion.law(model)
            if for_forecasts:
                updating.prepare(model)
                summary.prepare(model)
                past.prepare(model)
    snapshot = take(model)
    derived = {key: value for key, value in snapshot.derived.items() if for_forecasts or key == reversion.KEY}
    if past.LATEST in derived:
        with suppress(InputError):  # without a state, the rows stay
            derived[past.LATEST] = updating.condensed(model)
    return replace(snapshot, data=withhold(model.fitted, max(model.order, 1) * for_forecasts), derived=derived)


def restore(model: KerasModel, snapshot: Snapshot) -> None:
    """Puts the fit into a model that was built with the same arguments. If it holds the same data, it keeps them."""
    own, saved, state = _kinds(model), snapshot.kinds, model._state
    # Some parameters, such as a correlation, exist only once the columns are known.
    always = class_parameters(model)
    if any(saved.get(name) != own[name] for name in own if name in saved or name in always) or (
        {name for name in saved if ":" in name} != {name for name in own if ":" in name}
    ):
        raise InputError(
            f"These weights are for a model with the curves {saved}, but this one has {own}. "
            "Build the model with the same arguments."
        )
    same = same_data(snapshot.data, model.fitted)
    if state.is_fitting and not (same and (state.laplace is None or _sizes(snapshot) == _sizes(take(model)))):
        # A callback has loaded a backup. The fit stays with the data that it was given.
        if snapshot.data is not None and warm_start.is_comparable(model, snapshot.data):
            warm_start.resemble(model, snapshot.fits, snapshot.data)
        return
    if not same or isinstance(model.fitted, Withheld) and _kept(snapshot.data) > _kept(model.fitted):
        model._bind_data(snapshot.data)
        state.step_weights = None
    if snapshot.columns:
        model._bind_columns(snapshot.columns)
    if snapshot.data is not None:  # only the data tell how many inputs some networks have
        assign_outputs((c for c in learned(model).values() if not getattr(c.network, "built", True)), model.columns)
    install(model, {name: snapshot.fits.get(name, ()) for name in learned(model)})
    state.report, state.described, state.derived = snapshot.report, snapshot.described, dict(snapshot.derived)
    state.scheme = Scheme(*snapshot.scheme or EULER) if snapshot.data is not None else None
    state.covariate_means = dict(snapshot.covariate_means)
    state.laplace = state.laplace if state.is_fitting else None
    state.foreign = state.foreign if same else frozenset(frozen(model))
    for name, table in snapshot.tables.items():
        curve = model.parameter_curves[name]
        if isinstance(curve, Known) and isinstance(curve.function, Table) and not len(curve.function.knots):
            vars(curve.function).update(vars(table))


def class_parameters(model: Any) -> list[str]:
    """The parameters that a model's class declares, whatever its options and columns."""
    return list(type(model).parameters)


def _kinds(model: KerasModel) -> dict[str, str]:
    return {name: type(curve).__name__ for name, curve in model.parameter_curves.items()}


def _sizes(snapshot: Snapshot) -> list[int]:
    return [len(fit.weights) for fits in snapshot.fits.values() for fit in fits]


def _kept(data: Trajectory | None) -> int:
    return len(data.kept) if isinstance(data, Withheld) else len(data or ())


class Weights(list[Array]):
    """The values of a model's variables. The list also knows the `fit` that they belong to, without its data.

    The data decide how many weights a curve has and what each means, so another model needs that to take them.
    """

    fit: Snapshot


def get_weights(model: KerasModel) -> list[Array]:
    """The learned numbers: one array for each of `model.weights`."""
    weights = Weights(weight.numpy() for weight in model.weights)
    weights.fit = without_data(model, for_forecasts=False)
    return weights


def set_weights(model: KerasModel, weights: Sequence[Array]) -> None:
    """Sets `model.weights`. The very list from `get_weights` also fits another model with the same arguments."""
    with undone_on_failure(model, is_fitting=model._state.is_fitting):
        if isinstance(weights, Weights):
            restore(model, weights.fit)
        shapes, given = [tuple(weight.shape) for weight in model.weights], [np.shape(value) for value in weights]
        if given != shapes:
            raise InputError(
                f"The model's weights have the shapes {shapes}, but got {given}. The data decide those shapes. To move "
                "a fit, pass the list from get_weights as it is, or use save_weights and load_weights."
            )
        for weight, value in zip(model.weights, weights):
            weight.assign(value)
