"""Correlations that follow the products of standardised errors, as in a DCC model with several memories.

The matrix is a long-run `target` plus a weighted sum of exponential averages of the products' departures from it,
scaled to a unit diagonal. A state is (..., memories, entries): the lower triangle of each average.

All pairs share the weights, so a lasting change in a few of them is followed slowly. The fit has a curve for each pair,
and at its end the averages are restated as if the changes that it found had come before all the data.
What has changed may change back, so the variances of the combinations of columns that it affects are followed quickly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tensorflow as tf
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.special import gammaln, softmax

from ..parameters import Array, Correlation

# The steps in which each average forgets by a factor of e, for two columns. More columns need more steps.
_MEMORIES = np.array([12.0, 60.0, 300.0, 1000.0])
# The prior on the log of each average's weight over the last one's. It favours the slow ones, which cost little where
# correlations are constant, and follow a lasting change that the fitted data did not show.
_ODDS, _ODDS_SD = np.array([-1.0, 0.0, 1.5]), 1.0
# The weight that stays on the target, which keeps the matrix from turning singular.
_ANCHOR = 0.01
# A product counts as in the scatter matrix of a Student-t with so many degrees of freedom, which tames a crash.
_ROBUST = 8.0
# The weights are tuned on at most so many entries of matrices.
_MOST_ENTRIES = 1 << 20
# The fitted curves are read at the middle of at most so many blocks of steps.
_BLOCKS = 512
# A combination of columns has changed if the fit moved its variance by this factor. It then has these weights, which
# cost about 0.01 in log score on 12 columns while the change lasts, and gain 0.4 in the 100 steps after it is undone.
_CHANGED, _QUICK = 1.5, (1 - _ANCHOR) * np.array([0.5, 0.5, 0.0, 0.0])


@dataclass(frozen=True, eq=False)
class Correlations:
    """At the time `end`, each average is restated as if its errors had been multiplied by its matrix in `maps`."""

    target: Array
    weights: Array
    maps: Array | None = None
    end: float | None = None

    @cached_property
    def _triangle(self) -> tuple[Array, ...]:
        return np.tril_indices(len(self.target))

    @property
    def _kept(self) -> Array:
        return np.exp(-1 / (_MEMORIES * np.sqrt(len(self.target) / 2)))

    @property
    def empty(self) -> Array:
        """The state before any data."""
        return np.zeros((len(_MEMORIES), len(self._triangle[0])))

    def factor(self, states: Array) -> Array:
        """The Cholesky factors (..., d, d) of the correlation matrices."""
        matrices = self.target + self._matrices(np.einsum("k,...ke->...e", self.weights, states))
        if self._changed is not None:
            combinations, weights = self._changed
            (rows, columns), loadings = self._triangle, self.target @ combinations
            variances = states @ (combinations[rows] * combinations[columns] * (1 + (rows != columns))[:, None])
            stretches = np.sqrt((1 + weights @ variances) / (1 + self.weights @ variances)) - 1
            maps = np.eye(len(self.target)) + (loadings * stretches[..., None, :]) @ combinations.T
            matrices = maps @ matrices @ maps.swapaxes(-1, -2)
        return np.linalg.cholesky(matrices) / np.sqrt(np.einsum("...ii->...i", matrices))[..., None]

    def _matrices(self, entries: Array) -> Array:
        rows, columns = self._triangle
        places = np.empty(self.target.shape, int)
        places[rows, columns] = places[columns, rows] = np.arange(len(rows))
        return entries.take(places, axis=-1)

    @cached_property
    def _changed(self) -> tuple[Array, Array] | None:
        """The combinations (d, count) that the fit saw change, white under the target, and the weights for them."""
        # Weights that leave less than a quarter to the slow averages are quick enough.
        share = np.clip(2 * self.weights[_QUICK == 0].sum() - 0.5, 0, 1)
        if self.maps is None or not share:
            return None
        ratios, combinations = eigh(self.maps[-1] @ self.target @ self.maps[-1].T, self.target)
        changed = np.abs(np.log(ratios)) > np.log(_CHANGED)
        return (combinations[:, changed], self.weights + share * (_QUICK - self.weights)) if changed.any() else None

    def updated(self, states: Array, z: Array) -> Array:
        """The states after one more error (..., d) each. They broadcast, so paths may share their start."""
        kept = self._kept[:, None]
        return kept * states + (1 - kept) * self._departures(z.reshape(-1, z.shape[-1])).reshape(*z.shape[:-1], 1, -1)

    def run(self, z: Array, start: Array, times: Array | None = None) -> Array:
        """The states after each of the errors (steps, d). They are restated only if their `times` reach the `end`."""
        if times is not None and self.end is not None and times[0] <= self.end <= times[-1]:
            states = self.run(z[times <= self.end], start)
            states[-1] = self._restated(states[-1])
            return np.concatenate([states, self.run(z[len(states) :], states[-1])]) if len(states) < len(z) else states
        departures = self._departures(z)
        parts = (lfilter([1 - k], [1, -k], departures, 0, k * first[None])[0] for k, first in zip(self._kept, start))
        return np.stack(list(parts), axis=1)

    def _restated(self, state: Array) -> Array:
        assert self.maps is not None
        averages = self.maps @ (self.target + self._matrices(state)) @ self.maps.swapaxes(1, 2)
        return (averages - self.target)[:, *self._triangle]

    def ending_at(self, curves: Callable[[Array], Array], times: Array) -> Correlations:
        """With the `maps` for the fitted steps at these `times`. `curves` gives some steps' unconstrained values."""
        count = len(times)
        edges = np.linspace(0, count, 1 + min(count, _BLOCKS)).astype(int)
        path = Correlation().forward(tf.constant(curves(np.append((edges[:-1] + edges[1:]) // 2, count - 1)))).numpy()
        # Each block's weight in each average. What is left of the start stands for all blocks alike.
        left = self._kept[:, None] ** (count - edges)
        shares = np.diff(left) + left[:, :1] * np.diff(edges) / count
        before, after = (Correlation.factor(tf.constant(own)).numpy() for own in (shares @ path[:-1], path[-1:]))
        return replace(self, maps=after @ np.linalg.inv(before), end=float(times[-1]))

    def _departures(self, z: Array) -> Array:
        """The products of errors less the target. Where some are missing, they are those expected given the others."""
        (rows, columns), target, seen = self._triangle, self.target, ~np.isnan(z)
        z, gaps = np.where(seen, z, 0.0), np.flatnonzero(~seen.all(axis=1))
        solved = np.einsum("ij,nj->ni", np.linalg.inv(target), z)
        both = seen[gaps, :, None] & seen[gaps, None]
        inverses = both * np.linalg.inv(np.where(both, target, np.eye(len(target))))
        solved[gaps] = np.einsum("nij,nj->ni", inverses, z[gaps])
        weights = (_ROBUST + seen.sum(axis=1)) / (_ROBUST - 2 + (solved * z).sum(axis=1))
        z[gaps] = np.einsum("ij,nj->ni", target, solved[gaps])
        departures = weights[:, None] * z[:, rows] * z[:, columns] - target[rows, columns]
        departures[gaps] += (target - target @ inverses @ target)[:, rows, columns]
        return departures


def whitened(factors: Array, z: Array) -> Array:
    """factor⁻¹ z for each row, by substitution."""
    white = np.empty(z.shape)
    for k in range(z.shape[1]):
        white[:, k] = (z[:, k] - (factors[:, k, :k] * white[:, :k]).sum(axis=1)) / factors[:, k, k]
    return white


def _target(z: Array, guess: Array) -> Array:
    """The long-run correlations, by EM from a `guess`."""
    size, target = len(guess), guess
    for _ in range(4):
        change = np.zeros(guess.shape)
        change[np.tril_indices(size)] = Correlations(target, 0 * _MEMORIES)._departures(z).mean(axis=0)
        target = target + change + np.tril(change, -1).T
        target = target / np.sqrt(np.outer(np.diag(target), np.diag(target)))
    # With many columns and few rows the smallest eigenvalues come out too small, so the pairs are pooled a little.
    usual, share = (target.sum() - size) / (size * size - size), size / (size + len(z))
    return (1 - share) * target + share * (usual + (1 - usual) * np.eye(size))


def tune(z: Array, guess: Array) -> tuple[Correlations, float]:
    """The correlations that best predict the errors (steps, d), and the `df` of their joint noise."""
    size, target = z.shape[1], _target(z, guess)
    plain = Correlations(target, 0 * _MEMORIES)
    rows = np.arange(1, len(z))[:: 1 + len(z) * size**2 // _MOST_ENTRIES]
    states, z = plain.run(z, plain.empty)[rows - 1], z[rows]
    seen = ~np.isnan(z)
    count, gaps, z = seen.sum(axis=1), np.flatnonzero(~seen.all(axis=1)), np.nan_to_num(z)
    both = seen[gaps, :, None] & seen[gaps, None]

    def unpacked(point: Array) -> tuple[Correlations, float]:
        weights = (1 - _ANCHOR) * softmax(np.append(_ODDS + _ODDS_SD * point[1:], 0.0))
        return Correlations(target, weights), 2.1 + float(np.exp(2 + point[0]))

    def loss(point: Array) -> float:
        correlations, freedom = unpacked(point)
        factors = correlations.factor(states)
        factors[gaps] = np.linalg.cholesky(np.where(both, factors[gaps] @ factors[gaps].swapaxes(1, 2), np.eye(size)))
        half, squares = (freedom + count) / 2, np.square(whitened(factors, z)).sum(axis=1)
        constants = gammaln(half) - gammaln(freedom / 2) - count / 2 * np.log(freedom - 2)
        densities = constants - half * np.log1p(squares / (freedom - 2))
        return float(point @ point / 2 - densities.sum() + np.log(np.einsum("nii->ni", factors)).sum())

    start = np.zeros(1 + len(_ODDS))
    return unpacked(minimize(loss, start, method="L-BFGS-B", bounds=[(-5, 5)] * len(start), tol=1e-5).x)
