"""The varying correlations of many columns, from their standardised shocks.

What is learned are partial correlations, which form a canonical vine (see `parameters.Correlation`). Tree j holds those
of column j with each later one, given the earlier ones. Once the earlier columns are regressed out of the shocks, each
is the plain correlation of one pair. On Fisher's scale a step has an information of 1 about it, whatever its value, so
a tree's curves are smoothed as one batch. A pair that shows more than a smooth curve gets the whole estimator.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...curves import stacked
from ...curves.estimate import Estimate
from ...curves.terms import Cycle
from ...data.steps import Steps
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..smoothing.algebra import small_algebra
from ..smoothing.batch import Batch, Smoothed
from ..smoothing.constancy import smooth_test
from ..smoothing.cycles import Periodogram
from ..smoothing.grid import Grid, even_cuts
from . import seasons
from .requested import usual_step

# The batch has so many cells, which resolve a smooth curve of up to so many degrees of freedom.
_CELLS, _MOST_EDF = 128, 12.0
# Scoring takes at most so many steps of at most this size. It ends at this squared length, in standard errors.
_MOST_STEPS, _LONGEST, _CONVERGED = 12, 0.5, 0.3
# Under heavy tails, rows are weighted as for the scatter matrix of a Student-t with so many degrees of freedom.
_ROBUST = 6.0
# A tree follows the first one beyond this squared z-score. With 2, unrelated flat pairs had 6% more error.
_DOUBT = 4.0


class Pair(NamedTuple):
    """The estimate of one partial correlation, and its cost in log evidence."""

    estimate: Estimate
    complexity: float


# The whole estimator, for the shocks of two columns and the periods of cycles that they are known to have.
type FitPair = Callable[[Steps, tuple[float, ...]], Pair]


def trees(data: DataPass, shocks: Steps, fit_pair: FitPair | None) -> Iterator[list[Pair]]:
    """The pairs of each tree, for `shocks` in the order of time whose `y` is (steps, columns).

    `data` is the pass of a model of one pair. Without `fit_pair`, all curves are taken to be smooth.
    The shocks are whitened in place.
    """
    data, y, periods = data.regridded(even_cuts(shocks.t, _CELLS)), shocks.y, list[float]()
    weight = np.ones((len(y), 1)) if shocks.weight is None else shocks.weight[:, None]
    with small_algebra():
        batch, pattern = Batch(data.grid), np.zeros(len(data.grid))
    for tree in range(y.shape[1] - 1):
        with small_algebra():
            y[:, tree:] /= np.sqrt(np.average(y[:, tree:] ** 2, 0, weight[:, 0]))
            pivot, later = y[:, tree, None], y[:, tree + 1 :]
            # Each earlier column has used up one step's worth of the residuals.
            fit, scores, is_plain = _smoothed(batch, pivot, later, weight, len(y) / (len(y) - tree), pattern)
            is_plain &= (batch.edf @ fit.probabilities < _MOST_EDF) & (batch.lead_of_features(fit) < 0)
            found = list(map(Pair, _tested(batch, fit), batch.costs(fit).tolist()))
        if fit_pair:
            found = _refitted(data, shocks._replace(y=y[:, tree:]), found, scores, is_plain, fit_pair, periods)
        pattern = pattern if tree else _pattern(data.grid, found)
        correlations = np.tanh(stacked.of_estimates([one.estimate for one in found], tf.constant(shocks.t), None, None))
        later[:] = (later - correlations * pivot) / np.sqrt(1 - correlations**2)
        yield found


def in_order(trees: Sequence[list[Pair]]) -> list[Pair]:
    """The pairs as the components of a correlation."""
    return [trees[tree][later - tree] for later in range(len(trees)) for tree in range(later + 1)]


def _refitted(
    data: DataPass, shocks: Steps, pairs: list[Pair], scores: Array, is_plain: Array, fit: FitPair, periods: list[float]
) -> list[Pair]:
    """The `pairs` of the first column, with the whole estimator's fit where they are not plain or may have a cycle.

    The `periods` that are found are added to those of earlier trees. Other pairs need not search for them again.
    """
    grid, spacing, pairs = data.grid, usual_step(data), list(pairs)
    sizes = np.maximum(np.square(scores).sum(axis=0), grid.masses.sum())
    periodograms = [Periodogram(grid, spacing, [(shocks.t, own)], size) for own, size in zip(scores.T, sizes)]
    for k, periodogram in enumerate(periodograms):
        if not is_plain[k] or seasons.hints_at_cycle(periodogram, data, spacing):
            pairs[k] = fit(shocks._replace(y=shocks.y[:, [0, k + 1]]), ())
            for cycle in pairs[k].estimate.terms:
                if isinstance(cycle, Cycle) and all(abs(1 / cycle.period - 1 / p) * grid.length > 1 for p in periods):
                    periods.append(cycle.period)
    for k, periodogram in enumerate(periodograms):
        shown = tuple(period for period in periods if periodogram.shows(grid.length / period, np.zeros(0)))
        if shown and not pairs[k].estimate.terms:
            pairs[k] = fit(shocks._replace(y=shocks.y[:, [0, k + 1]]), shown)
    return pairs


def _pattern(grid: Grid, pairs: list[Pair]) -> Array:
    """The course in time (cells,) that the curves have most in common, with a mean square of 1 unless they are flat."""
    values = np.column_stack([np.interp(grid.nodes, one.estimate.knots, one.estimate.values) for one in pairs])
    values -= np.average(values, 0, grid.masses)
    pattern = values @ np.linalg.eigh(values.T * grid.masses @ values)[1][:, -1]
    return pattern / max(np.sqrt(np.average(pattern**2, weights=grid.masses)), 1e-6)


def _tested(batch: Batch, fit: Smoothed) -> Iterator[Estimate]:
    masses = batch.grid.masses
    for estimate, response, dispersion in zip(batch.estimates(fit), fit.response.T + fit.common, fit.dispersion):
        yield replace(estimate, p_constant=smooth_test(response, 0 * masses, masses, dispersion, masses.sum()))


def tamed(data: DataPass, shocks: Steps) -> Steps:
    """The shocks with each row scaled down by as much as tails that all columns share have scaled it up."""
    white = shocks._replace(y=shocks.y.copy())
    for _ in trees(data, white, None):
        pass
    weights = (_ROBUST + white.y.shape[1]) / (_ROBUST - 2 + np.square(white.y).sum(axis=1, keepdims=True))
    return shocks._replace(y=shocks.y * np.sqrt(weights))


def _smoothed(
    batch: Batch, pivot: Array, later: Array, weight: Array, least: float, pattern: Array
) -> tuple[Smoothed, Array, Array]:
    """The curves of one tree on Fisher's scale, their scores (steps, pairs), and whether each has converged.

    The score is that of a Normal pair whose common variance is unknown, so errors in the scales leave it unbiased.
    A common factor moves the correlations of all trees alike, but too weakly to be seen in any one of a later tree.
    So they share a multiple of the first tree's `pattern`, which is shrunk by its own standard error.
    """
    grid = batch.grid
    along, across = weight * (later + pivot) ** 2 / 8, weight * (later - pivot) ** 2 / 8
    starts, masses = np.cumsum(grid.counts) - grid.counts, grid.masses[:, None]
    values = np.tile(np.log(along.sum(axis=0) / across.sum(axis=0)) / 2, (len(grid), 1))
    for _ in range(_MOST_STEPS):
        odds = np.exp(2 * values).repeat(grid.counts, 0)
        scores = along * (1 + 1 / odds) - across * (1 + odds)
        dispersion = np.maximum(np.square(scores).sum(axis=0) / masses.sum(), least)
        response = values + np.add.reduceat(scores, starts) / masses
        size = (grid.masses * pattern) @ response.mean(axis=1) / masses.sum()
        variance = _DOUBT * np.square(scores.mean(axis=1)).sum() / masses.sum() ** 2
        fit = batch.smoothed(response, dispersion, pattern * size * (1 - variance / max(size**2, variance)))
        change = fit.values + fit.common[:, None] - values
        if (has_converged := grid.masses @ change**2 < _CONVERGED).all():
            break
        values += np.clip(change, -_LONGEST, _LONGEST)
    return fit, scores, has_converged
