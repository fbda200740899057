"""A scale that echoes: a step is wilder if the same step of recent cycles was, as the evening peak is in a cold spell.

A state is (..., season): the logarithm of the factor on each of the next steps' scale.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..distributions import skewed
from ..parameters import Array
from . import shocks

# The gains and the memories, in cycles, that are tried. The likelihood is flat between neighbours.
_GAINS, _MEMORIES = np.meshgrid([0.01, 0.02, 0.04, 0.08], [3.0, 10.0, 30.0])
# A gain in log-likelihood that chance gives the best of those less than once in 100 times.
_EVIDENT = 4.0


@dataclass(frozen=True, eq=False)
class Echo:
    """Each error's size moves the scale one `season` later by its `gain`, and a share is `kept` from cycle to cycle."""

    season: int
    gain: Array | float
    kept: Array | float

    def following(self, now: Array, z: Array, usual: Array) -> Array:
        """The log factor one season after errors `z` that were standardised with it, and have a `usual` size."""
        return self.kept * now + self.gain * shocks.or_zero(shocks.news(z)[0] - usual, z)

    def run(self, errors: Array, elapsed: Array, start: Array, usual: Array, ahead: int | None = None) -> Array:
        """The states (..., 1 + steps, season) from `start` on, through errors that the echo has not yet scaled.

        Where more than one step has `elapsed`, as over a held value or a bad tick, the cycle goes on meanwhile.
        A state may be cut to so many steps `ahead`.
        """
        ends = np.cumsum(np.append(0, 1 + (np.round(elapsed).astype(int) - 1) % self.season))
        padded = np.full(ends[-1], np.nan)
        padded[ends[1:] - 1] = errors
        logs = np.concatenate([start, np.empty((*start.shape[:-1], len(padded)))], -1)
        for first in range(0, len(padded), self.season):
            own = padded[first : first + self.season]
            now = logs[..., first : first + len(own)]
            logs[..., first + self.season :][..., : len(own)] = self.following(now, own * np.exp(-now), usual)
        return sliding_window_view(logs, self.season, -1)[..., ends, :ahead]


def tune(errors: Array, elapsed: Array, season: int, usual: Array, df: float, skewness: Array) -> Echo | None:
    """The echo that best predicts errors with these tails, unless it gains no more than chance would."""
    trials = Echo(season, _GAINS.reshape(-1, 1), np.exp(-1 / _MEMORIES).reshape(-1, 1))
    logs = trials.run(errors, elapsed, np.zeros((_GAINS.size, season)), usual, 1)[:, :-1, 0]
    gains = skewed.log_density(errors * np.exp(-logs), df, skewness) - logs - skewed.log_density(errors, df, skewness)
    best = int((totals := np.nansum(gains, axis=1)).argmax())
    found = Echo(season, float(_GAINS.flat[best]), float(np.exp(-1 / _MEMORIES.flat[best])))
    return found if totals[best] > _EVIDENT else None
