"""The base of models that count steps and not time."""

import numpy as np

from ..data.steps import Steps
from ..errors import warn
from .base import MarkovModel


class DiscreteTime(MarkovModel, built_in=True):
    """A model of one column in which every step is alike, however long it took."""

    univariate = counts_steps = True
    # The share of the steps that may be longer than usual without a warning.
    _tolerated_gaps = 0.0

    def _validate_fit(self, steps: Steps) -> None:
        closed = self.axis.closed(np.column_stack([steps.t, steps.time(1.0)]).ravel())[:, ::2].any(axis=0)
        long = np.flatnonzero((steps.dt > 1.5 * np.median(steps.dt)) & ~closed)
        if len(long) > self._tolerated_gaps * steps.size:
            warn(
                f"{type(self).__name__} counts each step as one, but {len(long):,} of them are longer than usual, "
                f"the first from {self.axis.label(steps.t[long[0]])}. "
                "Resample the data, or start a new id after each gap."
            )
