"""A snapshot in Keras's weights file: the first array holds JSON, which refers to the others by number."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import numpy as np

from ..curves import Known
from ..data import Trajectory
from ..data.withheld import Withheld
from ..errors import InputError
from ..fitting.keras import laplace
from ..fitting.keras.state import KerasModel
from ..fitting.keras.steps import build_optimizer
from . import format_1, snapshot
from .codec import Writer, decode
from .schema import FORMAT, check_format

_FIELDS = ("kinds", "columns", "fits", "report", "described", "derived", "tables", "scheme", "covariate_means")
# Keras passes no options down to a layer that it saves.
_includes_data = ContextVar("includes_data", default=False)


@contextmanager
def including_data(wanted: bool) -> Iterator[None]:
    token = _includes_data.set(wanted)
    try:
        yield
    finally:
        _includes_data.reset(token)


def save_own_variables(model: KerasModel, store: Any) -> None:
    keras.Model.save_own_variables(model, store)
    laplace.refresh(model)
    fit = snapshot.take(model) if _includes_data.get() else snapshot.without_data(model, for_forecasts=True)
    times = None if model.fitted is None else model.fitted.overview.t
    fit.tables = {name: c.table(times) for name, c in model.parameter_curves.items() if isinstance(c, Known)}
    writer, state = Writer(), {name: getattr(fit, name) for name in _FIELDS} | _data_fields(fit.data)
    text = json.dumps({"format": FORMAT, "state": writer.encode(state)})
    for number, array in enumerate([np.frombuffer(text.encode(), np.uint8), *writer.arrays]):
        store[f"state_{number}"] = array


def load_own_variables(model: KerasModel, store: Any) -> None:
    keys = list(store.keys())
    arrays = [np.asarray(store[f"state_{number}"]) for number in range(sum(key.startswith("state_") for key in keys))]
    if not arrays:
        raise InputError("These weights are not those of a tfp-markov model.")
    description = json.loads(arrays[0].tobytes())
    check_format(description["format"])
    state = decode(description["state"], arrays[1:])
    if description["format"] == 1:
        format_1.load(model, state, _data(state))
    else:
        snapshot.restore(model, snapshot.Snapshot(data=_data(state), **{n: state[n] for n in _FIELDS if n in state}))
        if isinstance(model.optimizer, keras.Optimizer):  # Keras loads it next
            build_optimizer(model)
    keras.Model.load_own_variables(model, {key: store[key] for key in keys if not key.startswith("state_")})


def _data_fields(data: Trajectory | None) -> dict[str, Any]:
    if not isinstance(data, Withheld):
        return {"data": None if data is None else data.to_arrays()}
    config, arrays = data.to_arrays()
    rows = data.kept
    arrays |= {name: np.zeros(0) for name in arrays if name.removeprefix("outline_") in ("x", "covariates")}
    return {"data": (config, arrays), "kept": (rows, data.x[rows], data.covariates[rows], data.checksum, data.has_gaps)}


def _data(state: dict[str, Any]) -> Trajectory | None:
    if state["data"] is None:
        return None
    data = Trajectory.from_arrays(*state["data"])
    return Withheld.of(data, *state["kept"]) if "kept" in state else data
