"""Steps of a curve at times that the user knows."""

import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from ..data import TimeAxis
from ..errors import InputError
from ..parameters import Array, Tensor
from .terms import Term

# With fewer observations between two changes, a level would pass through them and leave no noise.
_FEWEST = 2


@dataclass(frozen=True, eq=False)
class Changes(Term):
    """A step of 1 at each of `times`, less the share of the data that lie `after` it, which keeps it from the level."""

    times: Array
    after: Array

    @classmethod
    def among(cls, t: Array, axis: TimeAxis, given: tuple[float | str, ...], name: str, variance: float) -> Changes:
        """The steps of the parameter `name` at the `given` times, for observations at the times `t`."""
        refusal = f"The changes of {name}, {list(given)}, are no times of these data."
        dates = "Write each date with its year first, as in '2021-04-05'."
        if axis.origin is not None and not all(isinstance(time, str) for time in given):
            raise InputError(f"{refusal} The data have dates, not numbers. {dates}")
        try:
            times = np.unique([axis.numbers([time])[0] for time in given])
        except InputError as error:
            # A curve has no `dayfirst` to set, and with the year first it needs none.
            is_unclear = axis.origin is not None and not all(str(time)[:4].isdigit() for time in given)
            raise InputError(f"{refusal} {dates if is_unclear else error}") from None
        counts = np.bincount(np.searchsorted(times, t, "right"), minlength=len(times) + 1)
        if counts[k := int(counts.argmin())] < _FEWEST:
            first, last, *labels = map(axis.label, (t.min(), t.max(), *times[max(k - 1, 0) : k + 1]))
            side = "before" if k == 0 else "after" if k == len(times) else "between"
            raise InputError(
                f"{name} has {counts[k]} observation(s) {side} {' and '.join(labels)}, too few to learn the size of a "
                f"change there. The data run from {first} to {last}. Leave that time out of changes."
            )
        return cls(times, 1 - np.cumsum(counts)[:-1] / len(t), variances=np.full(len(times), variance))

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        return tf.cast(t[:, None] >= self.times, tf.float64) - self.after


def as_time(time: Any) -> float | str:
    """The time of a change as a number or as text, which a file can hold."""
    if isinstance(time, str):
        return str(time)
    if isinstance(time, datetime.date | np.datetime64) and not pd.isna(time):
        return pd.Timestamp(time).isoformat()
    if np.ndim(time) == 0 and np.asarray(time).dtype.kind in "iuf" and np.isfinite(time):
        return float(time)
    raise InputError(f"changes takes numbers or dates, such as ['2020-03-09'], but got {time!r}.")
