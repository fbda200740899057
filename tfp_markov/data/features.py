"""Tables of features, which a regression may take in place of times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError


def are_features(given: Any) -> bool:
    """Whether `given` has several columns. One alone holds times."""
    if isinstance(given, list) and given:
        return isinstance(given[0], list | tuple | np.ndarray) and np.size(given[0]) > 1
    return len(getattr(given, "shape", ())) == 2 and given.shape[1] > 1


def as_features(given: Any, values: Any = None, wanted: list[str] | None = None) -> pd.DataFrame:
    """A named column of numbers for each feature, or for those `wanted`, with a row for each of any `values`."""
    try:
        table = pd.DataFrame(given if isinstance(given, pd.DataFrame | pd.Series | Mapping) else np.asarray(given))
        if wanted is not None and np.ndim(given) == 1 and _is_row(table, wanted):
            table = table.T
    except ValueError:
        raise InputError("The features must be a DataFrame, or an array of shape (n, k).") from None
    is_unnamed = list(table.columns) == list(range(table.shape[1]))
    table = table.set_axis(_unnamed(table.shape[1]) if is_unnamed else list(map(str, table.columns)), axis=1)
    if wanted is not None:
        table = table.iloc[:, matching(list(table.columns), wanted)].set_axis(wanted, axis=1)
    for name, kind in table.infer_objects().dtypes.items():
        if kind.kind not in "biuf":
            raise InputError(
                f"The feature {name} holds {kind}, not numbers. Turn categories into columns with pd.get_dummies, and "
                "dates into numbers. For a curve in time beside covariates, use Trajectory(t, x, covariates=...)."
            )
    if values is not None and not isinstance(values, Mapping) and np.shape(values)[:1] != (len(table),):
        raise InputError(f"The features have {len(table)} rows, but the values have shape {np.shape(values)}.")
    return table


def _is_row(column: pd.DataFrame, wanted: list[str]) -> bool:
    """Whether one `column` of values is a row of the `wanted` features: by its labels, or else by its length."""
    has_labels = all(name in column.index for name in wanted)
    return has_labels or len(column) == len(wanted) and str(column.columns[0]) not in wanted


def matching(names: list[str], wanted: list[str]) -> list[int]:
    """Where each of the `wanted` features is among these: by name, or by position if either side has no names."""
    if set(wanted) <= set(names) and (names != _unnamed(len(names)) or len(names) == len(wanted)):
        return [names.index(name) for name in wanted]
    if len(names) == len(wanted) and _unnamed(len(names)) in (names, wanted):
        return list(range(len(names)))
    given = f"{len(names)} unnamed column(s)" if names == _unnamed(len(names)) else ", ".join(names)
    raise InputError(f"The model takes the {len(wanted)} features {', '.join(wanted)}, but got {given}.")


def _unnamed(count: int) -> list[str]:
    return [f"x{number}" for number in range(count)]
