"""Fitted data without their values, as a saved model holds them."""

import numpy as np

from .stream import checksum
from .trajectory import Trajectory


class Withheld(Trajectory):
    """The times and series of some data, and their `checksum`. Values and covariates are NaN but in the `kept` rows."""

    checksum: int
    has_gaps: bool = False

    @classmethod
    def of(
        cls, data: Trajectory, kept: np.ndarray, x: np.ndarray, covariates: np.ndarray, crc: int, has_gaps: bool
    ) -> Withheld:
        """The times of `data`, with these values and covariates in the `kept` rows."""
        result = cls.__new__(cls)
        vars(result).update(vars(data), checksum=crc, has_gaps=has_gaps, x=_among_nan(x, kept, len(data)))
        result.covariates, result.blank_covariates = _among_nan(covariates, kept, len(data)), None
        if data.outline is not None:
            result.outline = cls.of(data.outline, kept[:0], x[:0], covariates[:0], crc, has_gaps)
        return result

    def filled(self, x: np.ndarray, covariates: np.ndarray) -> Trajectory:
        """The trajectory with these values and covariates in all rows."""
        data = Trajectory.__new__(Trajectory)
        vars(data).update({key: value for key, value in vars(self).items() if key not in ("checksum", "has_gaps")})
        data.x, data.covariates = x.reshape(self.x.shape), covariates.reshape(self.covariates.shape)
        return data

    @property
    def kept(self) -> np.ndarray:
        return np.flatnonzero(_present(self).any(axis=1))


def withhold(data: Trajectory, last: int) -> Withheld:
    """`data` with the values of only the `last` rows of each series, and back to a row that lacks no column."""
    complete, kept = np.asarray(_present(data).all(axis=1)), [np.zeros(0, int)]
    for rows in data.series_rows() if last else ():
        gap = int(complete[rows][::-1].argmax())
        kept.append(np.arange(max(rows.stop - gap - last, rows.start), rows.stop))
    own = np.concatenate(kept)
    return Withheld.of(data, own, data.x[own], data.covariates[own], _checksum(data), data.has_gaps)


def same_data(data: Trajectory | None, other: Trajectory | None) -> bool:
    """Whether both hold, or held, the same observations on the same axis."""
    if data is None or other is None or data is other:
        return data is other
    return len(data) == len(other) and data.axis == other.axis and _checksum(data) == _checksum(other)


def _checksum(data: Trajectory) -> int:
    return data.checksum if isinstance(data, Withheld) else checksum(data)


def _present(data: Trajectory) -> np.ndarray:
    return ~np.isnan(data.matrix)


def _among_nan(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    result = np.full((count, *values.shape[1:]), np.nan)
    result[rows] = values
    return result
