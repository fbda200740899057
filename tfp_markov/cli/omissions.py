"""Warns of what the rows of an update lack. A scheduled job sees only the command's output."""

import numpy as np
import pandas as pd

from tfp_markov import Trajectory
from tfp_markov.errors import warn
from tfp_markov.forecast.observations import among, rows_by_name
from tfp_markov.forecast.revisions import listed

# Times keep a rhythm if this share of the steps lies within a quarter of the median one. Nights and weekends do not.
_REGULAR = 2 / 3
# The rhythm is read from so many rows, and only so many of the last long steps are checked against it.
_RHYTHM, _CHECKED = 2000, 32


def warn_of(fitted: Trajectory, whole: Trajectory, taken: Trajectory) -> None:
    """The blank cells and missed steps of the rows that were `taken` into the `whole`."""
    is_taken, blank, missed, earlier = among(whole, taken), [], [], rows_by_name(fitted)
    for name, rows in rows_by_name(whole).items():
        times, series = whole.index[rows], f" in series {name}" * bool(name)
        labels, cells = times.astype(str), np.isnan(whole.x[rows].reshape(len(times), -1)) & is_taken[rows, None]
        blank += [f"{whole.columns[column]} at {labels[row]}{series}" for row, column in np.argwhere(cells)[::-1]]
        before = fitted.index[earlier.get(name, slice(0))]
        before = before[fitted.t[earlier.get(name, slice(0))] < whole.t[rows.start]][-_RHYTHM:]
        ends = _after_missed_steps(whole, before.append(times), len(before) + np.flatnonzero(is_taken[rows]))
        missed += [f"between {labels[end - 1]} and {labels[end]}{series}" for end in ends[::-1] - len(before)]
    if blank:
        warn(f"Some cells are blank: {listed(blank)}. Update again when their values are known.")
    if missed:
        warn(f"Steps are missing: {listed(missed)}. Unless those were holidays, update again with their rows.")


def _after_missed_steps(data: Trajectory, times: pd.Index, rows: np.ndarray) -> np.ndarray:
    """Those of the `rows` that come later than the rhythm of the `times` before them has it."""
    if not len(rows := rows[rows > 2]):
        return rows
    lengths = np.diff(data.axis.numbers(times))
    if not (usual := np.median(lengths)) > 0 or np.mean(np.abs(lengths / usual - 1) < 0.25) < _REGULAR:
        return rows[:0]
    rows = rows[lengths[rows - 1] > 1.5 * usual][-_CHECKED:]
    return rows[[data.axis.following(times[:row][-_RHYTHM:], 1)[0] < times[row] for row in rows]] if len(rows) else rows
