"""Tails that follow the latest shocks: a slow running average of their scores moves `df` and the skewness.

A state is (..., 1 + columns): the change in 1 / df, and in each whitened column's skewness.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from ..distributions import skewed
from ..parameters import Array
from . import shocks

# Tails show in rare steps, so the average is over so many.
_MEMORY = 700
# One step moves a number by at most this over `_MEMORY`.
_LARGEST_SCORE = 15.0
# The ranges of 1 / df and of the skewness.
_WEIGHT, _SKEWNESS = (0.002, 1 / 2.1), (-0.9, 0.9)
_NUDGE = 1e-5
_CANDIDATES = np.linspace(-0.6, 0.6, 61)


class Tails(NamedTuple):
    """The tuned `df`, and each column's `skewness`."""

    df: float
    skewness: Array

    def at(self, states: Array) -> tuple[Array, Array]:
        """`df` (rows, 1) and the skewness (rows, columns)."""
        return 1 / np.clip(1 / self.df + states[:, :1], *_WEIGHT), np.clip(self.skewness + states[:, 1:], *_SKEWNESS)

    def run(self, white: Array, start: Array) -> Array:
        """The states after each of the whitened errors (steps, columns). A missing one has the score 0."""
        points, weights = shocks.quadrature(self.df, self.skewness)
        information = (weights * np.square(self._scores(points))).sum(axis=1, keepdims=True)
        on_df, on_skewness = np.nan_to_num(self._scores(white) / information).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        kept, scores = 1 - 1 / _MEMORY, np.column_stack([on_df.mean(axis=1), on_skewness])
        return lfilter([1 - kept], [1, -kept], scores, 0, kept * start[None])[0]

    def _scores(self, z: Array) -> Array:
        nudged = (1 / (1 / self.df + _NUDGE), self.skewness), (self.df, self.skewness + _NUDGE)
        return (np.array([skewed.log_density(z, *tails) for tails in nudged]) - skewed.log_density(z, *self)) / _NUDGE


def best_skewness(white: Array, df: float) -> Array:
    """That of each column of whitened errors, under the prior for one column."""
    prior = -np.square(np.arctanh(_CANDIDATES) / shocks.PRIOR[1, shocks.SKEW]) / 2
    scores = (np.nansum(skewed.log_density(column[:, None], df, _CANDIDATES), axis=0) + prior for column in white.T)
    return _CANDIDATES[[score.argmax() for score in scores]]
