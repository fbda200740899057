"""Helpers for `describe`, in which a model states facts about its fit in the terms of its field."""

import numpy as np
import tensorflow as tf

from ..interface import Model
from ..parameters import Array


def fitted_values(model: Model, *names: str) -> list[Array]:
    """Each of the parameters at up to 1000 of the fitted times."""
    t = np.zeros(1) if model.fitted is None else model.fitted.overview.t[:: 1 + len(model.fitted.overview) // 1000]
    return [model.parameter_curves[name].value(tf.constant(t)).numpy() for name in names]


def extent(values: Array) -> str:
    """One number, or the range of a quantity that varies."""
    low, high = f"{np.min(values):.3g}", f"{np.max(values):.3g}"
    return low if low == high else f"{low} to {high}"
