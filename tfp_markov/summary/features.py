"""What a regression on features shows beside its effects: typical values, and the pairs of features that interact."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from ..curves import Learned, Varying
from ..curves.links import owner
from ..curves.pair import Pair
from ..interface import Model
from ..parameters import Array
from ..tables import BAND
from .component import Component
from .display import number


def parameters(model: Model, level: float) -> dict[str, dict[str, Any]]:
    """The constant, fixed and varying parameters by component. The last are given with the features at their means."""
    tables: dict[str, dict[str, Any]] = {"parameters": {}, "fixed": {}, "curves": {}}
    for parameter, curve in model.parameter_curves.items():
        bands = np.stack(model._band(parameter, np.zeros(1), level))[:, 0].T.tolist() if curve.labels else []
        own = model.parameter_curves[owner(model.parameter_curves, parameter)]
        for position, (name, band) in enumerate(zip(curve.names, bands)):
            if isinstance(own, Varying):
                edf = own.estimates[position].effective_weights
                tables["curves"][name] = {"typical": dict(zip(BAND, band)), "effective_weights": edf}
            elif isinstance(curve, Learned):
                tables["parameters"][name] = dict(zip(BAND, band))
            else:
                tables["fixed"][name] = band[0]
    return tables


def surface(part: Component, pair: Pair, first: Array, second: Array) -> pd.DataFrame:
    """The parameter by a pair's `first` feature (rows) and its `second` (columns), the others at their means."""
    table = part.at_means(len(first) * len(second))
    table[:, pair.columns] = np.stack(np.meshgrid(first, second, indexing="ij"), -1).reshape(-1, 2)
    values = part.constrain(part.estimate.value(tf.zeros(len(table), tf.float64), tf.constant(table)).numpy())
    rows, columns = (pd.Index(v, name=part.model.covariate_names[c]) for v, c in zip((first, second), pair.columns))
    return pd.DataFrame(values.reshape(len(first), -1), rows, columns)


def pairs(part: Component) -> list[dict[str, Any]]:
    """For each pair, what the first feature does where the second is low, and where it is high."""
    entries = []
    for pair in part.terms(Pair):
        table = surface(part, pair, *pair.usual)
        (first, second), (low, high) = (axis.name for axis in table.axes), (number(v, 3) for v in table.index)
        ways = [
            f"from {number(own.iloc[0], 3, own.iloc[1])} to {number(own.iloc[1], 3, own.iloc[0])} "
            f"where {second} is {number(value, 3)}"
            for value, own in table.items()
        ]
        text = f"{first} and {second} interact: as {first} goes from {low} to {high}, {part.name} goes "
        entries.append({"parameter": part.name, "features": [first, second], "text": text + ", and ".join(ways) + "."})
    return entries
