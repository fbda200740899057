"""Values that are read as the file has them, but come from how it was written: codes for no value, wrapped angles."""

import re

import numpy as np

from ..data.trajectory import Trajectory
from ..errors import InputError, warn

# Runs of nines, the ends of 16-bit integers, and the huge fill values of gridded data.
CODE = re.compile(r"-9+(\.9+)?|99+(\.9+)?|-?3276[78]|65535|-?(1|9\.9\d*|3\.40\d*)e\+[23]\d")
is_longitude = re.compile(r"(?i)(?<![a-z])(lon|long|lng|longitude)(?![a-z])").search
MOST_CODES = 3  # at each end of a column's values
USUAL_CROSSING = 30  # degrees; noise that happens to span 360 leaps by far more


def refuse_codes(data: Trajectory) -> None:
    """Stops at a value such as -999 that lies far from all others."""
    columns = [*data.matrix.T, *data.covariates.T]
    for name, column in zip(data.columns + data.covariate_names, columns):
        if (code := _code(column)) is not None:
            rows, spelled = np.flatnonzero(column == code), str(code).removesuffix(".0")
            raise InputError(
                f"{name} is {spelled} {data.where(rows[0])}"
                + (f" and in {len(rows) - 1:,} more row(s)" if len(rows) > 1 else "")
                + ", far from its other values. That looks like a code for a missing value. "
                f"Set `missing` to {spelled}, or to 'none' if the value is real."
            )


def _is_code(value: float) -> bool:
    return any(CODE.fullmatch(f"{value:.{digits}g}") for digits in (7, 15))  # as stored in 32 or 64 bits


def _code(column: np.ndarray) -> float | None:
    if not any(_is_code(end.reduce(column)) for end in (np.fmin, np.fmax)):
        return None
    values = np.unique(column[~np.isnan(column)])
    codes = [value for value in (*values[:MOST_CODES], *values[-MOST_CODES:]) if _is_code(value)]
    rest = column[~np.isnan(column) & ~np.isin(column, codes)]
    if not len(rest):
        return None
    low, high, spread = rest.min(), rest.max(), np.ptp(np.quantile(rest, [0.01, 0.99]))
    for code in codes:
        nearest = np.clip(code, low, high)
        # Beyond the spread of the rest, and more than a doubling away: a price may well go from 49.99 to 99.99.
        if code < 0 <= low or abs(code - nearest) > max(spread, 1.1 * abs(nearest)) and (code < 0 or code > high):
            return code
    return None


def refuse_wraps(data: Trajectory) -> None:
    """Stops at a longitude that leaps by a whole turn. A column of another name may be no angle, and gets a warning."""
    for name, column in zip(data.columns, data.matrix.T):
        low, high = np.fmin.reduce(column), np.fmax.reduce(column)
        seam = 180 if low < 0 else 360
        if not (seam - 360 <= low < high - 180 and high <= seam):
            continue
        rows = np.flatnonzero(~np.isnan(column))
        steps = np.abs(np.diff(column[rows]))
        if data.series is not None:
            steps[np.diff(data.series[rows]) != 0] = 0
        leaps = steps > 180
        usual = USUAL_CROSSING if is_longitude(name) else min(USUAL_CROSSING, steps[~leaps].max(initial=0))
        if leaps.any() and np.median(360 - steps[leaps]) <= usual:
            before, after = rows[leaps.argmax() :][:2]
            message = (
                f"{name} goes from {column[before]:g} to {column[after]:g} {data.where(after)}, so it seems to be an "
                f"angle that wraps at {seam} degrees. A fit would take that for a real move. Make it continuous "
                "first: add or take 360 after each crossing, as numpy.unwrap does with period=360."
            )
            if is_longitude(name):
                raise InputError(message)
            warn(message)
