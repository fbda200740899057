"""The steps of a fit in chunks, with repeated values made harmless."""

from collections.abc import Iterator

import numpy as np

from ...data.steps import Steps
from ...parameters import Array

CHUNK = 1 << 15
_SHORTEST_STALE_RUN = 8


class Source:
    """Steps held in memory. For a model with memory they come `whole`, in one chunk."""

    # Whether what is derived from a chunk may be kept between passes.
    resident = True

    def __init__(self, steps: Steps, whole: bool = False) -> None:
        self.size, self.whole, self._steps = steps.size, whole, steps
        # The number of steps, or the sum of their weights.
        self.weight: float = steps.size if steps.weight is None else float(steps.weight.sum())

    def __iter__(self) -> Iterator[Steps]:
        return self._steps.chunks(self.size if self.whole else CHUNK)

    def sample(self, count: int) -> Steps:
        """At most `count` steps, spread over all the data."""
        if self.size <= count:
            return self._steps
        return self._steps.take(np.linspace(0, self.size - 1, count).astype(int))


def repeats(steps: Steps) -> Array:
    """Where a value equals the one before it, in the shape of the states."""
    if steps.x is not None:
        return steps.y == steps.x
    repeated = np.zeros(steps.y.shape, bool)
    repeated[1:] = steps.y[1:] == steps.y[:-1]
    return repeated


def stale_runs(repeated: Array) -> list[tuple[int, int]]:
    """Row ranges in which a value stands still for far longer than the repeats around them make plausible.

    A range includes the step that ends it, since that may catch up on all that was missed.
    """
    if repeated.ndim > 1:
        return sorted({run for column in repeated.T for run in stale_runs(column)})
    if np.count_nonzero(repeated) < _SHORTEST_STALE_RUN:
        return []
    starts, ends = np.flatnonzero(np.diff(repeated, prepend=False, append=False)).reshape(-1, 2).T
    long = ends - starts >= _SHORTEST_STALE_RUN
    starts, ends = starts[long], ends[long]
    total, size = np.append(0, np.cumsum(repeated)), len(repeated)
    before, after = np.maximum(starts - 40, 0), np.minimum(ends + 40, size)
    around = total[starts] - total[before] + total[after] - total[ends]
    rate = (around + 1) / (starts - before + after - ends + 2)
    # The square root allows for the rate being higher inside the run than it is measured around it.
    stale = 0.5 * (ends - starts) * np.log(rate) + np.log(size) < 0
    return [(int(start), int(min(end + 1, size))) for start, end in zip(starts[stale], ends[stale])]


def blur_repeats(steps: Steps) -> Steps:
    """Moves repeated values by the standard deviation of their rounding, up or down in a fixed random order.

    An exact repeat would let a varying scale shrink to zero and the likelihood grow without bound.
    """
    outcomes = steps.y.reshape(steps.size, -1)
    changes = outcomes if steps.x is None else outcomes - steps.x.reshape(steps.size, -1)
    blurred = outcomes.copy()
    for outcome, change, result in zip(outcomes.T, changes.T, blurred.T):
        if steps.x is None:
            distinct, which, counts = np.unique(change, return_inverse=True, return_counts=True)
            gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
            rows = np.flatnonzero(counts[which] > 1)
            rounding = np.fmin(gaps[1:], gaps[:-1])[which[rows]]
        else:
            rows = np.flatnonzero(change == 0)
            rounding = np.min(np.abs(change), initial=np.inf, where=np.abs(change) > 0)
            # In a very short step a repeat is to be expected, and a full blur would look like a burst.
            rounding = rounding * np.sqrt(np.minimum(steps.dt[rows] / steps.dt.mean(), 1.0))
        blur = np.nan_to_num(rounding / np.sqrt(12), posinf=0.0) * np.random.default_rng(0).choice([-1, 1], len(rows))
        # Data that are never negative may have to stay so.
        result[rows] += np.where(blur < -outcome[rows] / 2, -blur, blur) if np.nanmin(outcome) >= 0 else blur
    return steps._replace(y=blurred.reshape(steps.y.shape))
