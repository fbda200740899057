"""Notices a table that holds several series although no column of ids was named."""

import numpy as np
import pandas as pd

# A gap of so many usual steps may be where one series ends and the next begins.
_LONG_GAP = 100


def series_columns(times: pd.Index, columns: dict[str, pd.Series]) -> list[str]:
    """The columns whose labels account for the times that tie, turn back or leap. Rows are in the file's order."""
    if not columns:
        return []
    known = ~times.isna()
    values = (times.asi8 if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex) else times.to_numpy())[known]
    steps = np.diff(values).astype(float)
    if not steps.any():
        return []
    usual = np.median(np.abs(steps[steps != 0]))
    turns = steps * (1 if np.sign(steps).sum() >= 0 else -1) < 0
    breaks = turns | (np.abs(steps) > _LONG_GAP * usual)
    if not breaks.any() and steps.all():
        return []
    tied, found = not pd.Index(values).is_unique, []
    for name, column in columns.items():
        codes, labels = pd.factorize(column[known])
        if not 2 <= len(labels) <= len(values) / 3:
            continue
        changes = np.diff(codes) != 0
        one_after_another = changes.sum() < len(labels) and breaks[changes].all() and changes[turns].all()
        if one_after_another or tied and pd.MultiIndex.from_arrays([codes, values]).is_unique:
            found.append(name)
    return found
