"""The migration of format 1, which held each curve as a table with no weights, and always held the data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..curves import Learned, network
from ..curves.component import ComponentFit
from ..curves.form import Output
from ..data import Trajectory
from ..fitting.keras.state import KerasModel, describe, install, learned, users_weights
from ..forecast.tracking import ONLY_TRACKS
from .snapshot import Snapshot, restore


def build(model: KerasModel, config: dict[str, Any]) -> None:
    """The optimizer was built for users' variables, and for one that held all other weights during training."""
    own = [weight for weight in users_weights(model) if weight.trainable]
    if size := config["free_weights"]:
        own.append(keras.Variable(np.zeros(size), dtype=own[0].dtype if own else "float64", name="free_weights"))
    model._state.optimized = own


def load(model: KerasModel, state: dict[str, Any], data: Trajectory | None) -> None:
    fits: dict[str, Any] = {}
    if data is not None:
        span, steps = (data.overview.t.min(), data.t.max()), len(data) + data.skipped
        for name, estimates in state["estimates"].items():
            bounded = name not in model.parameters or model.parameters[name].bounded  # a correlation comes later
            fits[name] = [ComponentFit.at_mode(estimate, span, steps, bounded) for estimate in estimates]
    restore(model, Snapshot(state["kinds"], state["columns"], data, fits, state["report"], None, {}, state["tables"]))
    if data is None or model._state.is_fitting:
        return

    def connect_networks() -> None:
        model._after_loading.clear()
        for net, curves in network.assign_outputs(learned(model).values(), None).items():
            columns = iter(range(network.width(net)))
            install(model, {c.parameter: [_connected(c, fit, next(columns), data) for fit in c.fits] for c in curves})
        describe(model, state["report"])
        model._derived[ONLY_TRACKS] = []

    model._after_loading.append(_AfterLoading(connect_networks))


class _AfterLoading(keras.Layer):
    """Keras loads a model's layers in order, so this one's turn comes once the networks have their weights."""

    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self.action = action

    def load_own_variables(self, store: Any) -> None:
        self.action()


def _connected(curve: Learned, fit: ComponentFit, column: int, data: Trajectory) -> ComponentFit:
    """The table as a multiple of its network's output, plus a fixed rest that keeps it exact at the fitted times."""
    table, t = fit.posterior, data.t
    knots = np.union1d(table.knots, np.append(t, t[1:] / 2 + t[:-1] / 2))
    values = np.interp(knots, table.knots, table.values)
    outputs = network.outputs(curve.network, tf.constant((knots[:, None] - t.mean()) / t.std())).numpy()[:, column]
    scale = float(np.cov(outputs, values)[0, 1] / outputs.var(ddof=1)) if np.ptp(outputs) else 1.0
    form = fit.form.with_network(Output(column, scale, t.mean(), t.std()), (t.min(), t.max()))
    form = replace(form, knots=knots, base=values - scale * outputs, places=np.zeros(len(knots), int))
    weights = fit.weights[fit.form.cosines :]
    return replace(fit, form=form, weights=weights, variances=np.full(len(weights), np.inf))
