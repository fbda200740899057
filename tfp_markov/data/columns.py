"""Columns of numbers from arrays and tables, and which column holds the time."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError

TIME_NAME = re.compile(
    r"(?i)(t|(observation[ _]?)?(dates?|datum|times?|date[ _]?time|time[ _]?stamp|year))( ?[(\[].*)?"
)


def as_columns(
    table: Any, what: str, count: int, where: Callable[[int], str], lone_name: str = "0"
) -> tuple[np.ndarray, list[str]]:
    """A float64 copy of `table` with shape `(count, k)`, and its columns' names."""
    try:
        if isinstance(table, Mapping):
            table = pd.DataFrame({name: np.asarray(column) for name, column in table.items()})
        elif isinstance(table, pd.Series):
            table = table.to_frame(lone_name if table.name is None else table.name)
        elif not isinstance(table, pd.DataFrame):
            table = np.asanyarray(table)
    except ValueError:
        raise InputError(f"The {what} have rows or columns of different lengths. Give a full table.") from None
    if table.ndim not in (1, 2) or len(table) != count:
        raise InputError(f"The {what} have shape {table.shape}, but there are {count} times. Give a row for each time.")
    if not isinstance(table, pd.DataFrame):
        lone = table.shape[1:] in ((), (1,))
        table = pd.DataFrame(table, columns=[lone_name] if lone else None, copy=False)
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in table.columns]
    if len(set(names)) < len(names):
        raise InputError(f"The {what} repeat a column name: {', '.join(names)}. Give each column its own.")
    numbers = np.empty(table.shape)
    for position, name in enumerate(names):
        numbers[:, position] = _as_numbers(table.iloc[:, position], name, where)
    return numbers, names


def _as_numbers(column: pd.Series, name: str, where: Callable[[int], str]) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        numbers = pd.to_numeric(column.astype(object), errors="coerce")
        bad = (column.notna() & (numbers.isna() | (numbers.dtype.kind == "c"))).to_numpy()
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                f"{name} is '{column.iloc[row]}' {where(row)}, which is not a real number. "
                "Correct it, or leave the column out."
            )
        column = numbers
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(np.float64, na_value=np.nan)


def obvious_time(frame: pd.DataFrame) -> Any:
    """The label of the only column of dates, or else of the only column named like a time; None if there is none."""
    dated = [name for name, dtype in frame.dtypes.items() if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype)]
    found = dated or [name for name in frame.columns if TIME_NAME.fullmatch(str(name).strip())]
    if len(found) > 1:
        raise InputError(f"The time could be any of {', '.join(map(str, found))}. Make one of them the index.")
    return found[0] if found else None
