"""What a model has learned, as arrays: the first holds a description in JSON, which refers to the others by number."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from ..curves import Known, Learned
from ..curves.tabulation import Table
from ..data import Trajectory
from ..errors import InputError
from ..fitting.keras.gradient import users_variables
from ..parameters import Array
from .codec import FORMAT, Writer, check_format, decode


def get_weights(model: Any) -> list[Array]:
    """The values of users' Keras variables, followed by arrays that hold the fit. Only `set_weights` reads those.

    While an optimizer trains, the variables alone say where it stands.
    """
    if model.run is not None and model.run.active:
        return keras.Model.get_weights(model)
    return [variable.numpy() for variable in users_variables(model)] + _pack(model, {})


def set_weights(model: Any, weights: Sequence[Array]) -> None:
    """Puts the model back to where it was when `get_weights` gave `weights`."""
    variables = users_variables(model)
    if len(weights) > len(variables) and np.asarray(weights[len(variables)]).dtype == np.uint8:
        state = _unpack(model, weights[len(variables) :])
        for variable, value in zip(variables, weights):
            variable.assign(value)
        _apply(model, state)
    elif model.run is not None:
        keras.Model.set_weights(model, weights)
        model.run.weights_changed()
    else:
        raise InputError("set_weights takes the whole list from get_weights of a model built with the same arguments.")


def save_own_variables(model: Any, store: Any) -> None:
    keras.Model.save_own_variables(model, store)
    times = None if model.fitted is None else model.fitted.overview.t
    tables = {name: curve.table(times) for name, curve in model.parameter_curves.items() if isinstance(curve, Known)}
    for number, array in enumerate(_pack(model, tables)):
        store[f"state_{number}"] = array


def load_own_variables(model: Any, store: Any) -> None:
    keys = list(store.keys())
    state = _unpack(model, [store[f"state_{i}"] for i in range(sum(key.startswith("state_") for key in keys))])
    keras.Model.load_own_variables(model, {key: store[key] for key in keys if not key.startswith("state_")})
    _apply(model, state)


def _kinds(model: Any) -> dict[str, str]:
    return {name: type(curve).__name__ for name, curve in model.parameter_curves.items()}


def _pack(model: Any, tables: dict[str, Any]) -> list[Array]:
    writer = Writer()
    state = {
        "kinds": _kinds(model),
        "columns": list(model.columns),
        "data": None if model.fitted is None else model.fitted.to_arrays(),
        "estimates": {name: c.estimates for name, c in model.parameter_curves.items() if isinstance(c, Learned)},
        "report": model.report,
        "tables": tables,
    }
    text = json.dumps({"format": FORMAT, "state": writer.encode(state)})
    return [np.frombuffer(text.encode(), np.uint8), *writer.arrays]


def _unpack(model: Any, arrays: Sequence[Array]) -> dict[str, Any]:
    if not arrays:
        raise InputError("These weights are not those of a tfp-markov model.")
    description = json.loads(np.asarray(arrays[0]).tobytes())
    check_format(description["format"])
    state = decode(description["state"], arrays[1:])
    # Some parameters, such as a correlation, exist only once the columns are known.
    own, saved = _kinds(model), state["kinds"]
    if any(saved.get(name) != own[name] for name in own if name in saved or name in type(model).parameters):
        raise InputError(
            f"These weights are for a model with the curves {saved}, but this one has {own}. "
            "Build the model with the same arguments."
        )
    return state


def _apply(model: Any, state: dict[str, Any]) -> None:
    if model.run is not None and model.run.active:  # a callback is loading a checkpoint, whose variables say it all
        model.run.weights_changed()
        return
    model.run = None
    model._bind_data(None if state["data"] is None else Trajectory.from_arrays(*state["data"]))
    if state["columns"]:
        model._bind_columns(state["columns"])
    model.report = state["report"]
    for name, estimates in state["estimates"].items():
        model.parameter_curves[name].estimates = estimates
    for name, table in state["tables"].items():
        function = model.parameter_curves[name].function
        if isinstance(function, Table) and not len(function.knots):
            vars(function).update(vars(table))
