"""Many smooth curves on one grid at once, where each step has an information of 1 about each.

They then share their priors' factorisations, so the curves are only one more axis of a few matrix products.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ...curves.estimate import Estimate
from ...parameters import Array
from .grid import Grid
from .linear import log_bayes_factor
from .posterior import SOME_VARIATION, extended
from .priors import TIERS, Flat, Spectral

# The largest prior variance of a curve. It suits a scale on which 1 is a large step.
_LARGEST_VARIANCE = 4.0
# Minus the log prior odds of a step, and of a burst as long as the data: about what the selection of features charges.
_STEP_OCCAM, _BURST_OCCAM = 5.0, 5.0
# Bursts last from so many cells to this share of them.
_SHORTEST_BURST, _LONGEST_BURST = 2, 0.3


class Smoothed(NamedTuple):
    """The posterior mean `values` (cells, curves) for a `response` (cells, curves) of some `dispersion` (curves,).

    `projections` (rank, curves) are those of the response on all factors, and `evidences` (priors, curves) are logs.
    A `common` part (cells,) of all curves has been taken out of the values and the response.
    """

    values: Array
    response: Array
    dispersion: Array
    projections: Array
    evidences: Array
    common: Array

    @property
    def probabilities(self) -> Array:
        return np.exp(self.evidences - logsumexp(self.evidences, axis=0))


class Batch:
    """The flat prior and the smooth ones. Under each, a curve with its level has the posterior covariance F Fᵀ."""

    def __init__(self, grid: Grid) -> None:
        self.grid, masses = grid, grid.masses
        tiers = [Spectral(tier, grid.u, masses, _LARGEST_VARIANCE) for tier in TIERS if not tier.needed_from]
        families: list[Flat | Spectral] = [Flat(len(grid)), *tiers]
        self.priors = [family.prior(number) for family in families for number in range(len(family.baseline))]
        self.factors, self.baseline = [], np.concatenate([family.baseline for family in families])
        for number, prior in enumerate(self.priors):
            level = 1 - prior.solve(masses[:, None])[:, 0]
            self.factors.append(np.column_stack([prior.factor, level / np.sqrt(masses @ level)]))
            self.baseline[number] -= np.log(masses @ level) / 2
        self.edf = np.array([prior.edf for prior in self.priors])
        self._stacked, self._ranks = np.hstack(self.factors), np.array([factor.shape[1] for factor in self.factors])
        self._starts = np.cumsum(self._ranks) - self._ranks
        self._variances = np.add.reduceat(self._stacked**2, self._starts, axis=1)
        self._shapes, self._occams = _local_shapes(len(grid))
        self._left = cache(self._information_left)

    def smoothed(self, response: Array, dispersion: Array, common: Array) -> Smoothed:
        """The posterior given a working `response` in each cell."""
        response = response - common[:, None]
        centre = np.average(response, 0, self.grid.masses)
        projections = self._stacked.T @ ((response - centre) * self.grid.masses[:, None])
        evidences = self.baseline[:, None] + np.add.reduceat(projections**2, self._starts) / dispersion / 2
        fit = Smoothed(response, response, dispersion, projections, evidences, common)
        return fit._replace(values=centre + self._stacked @ (projections * fit.probabilities.repeat(self._ranks, 0)))

    def lead_of_features(self, fit: Smoothed) -> Array:
        """The log odds (curves,) of one step or burst, alone or beside the likeliest smooth curve, against none."""
        centred, leads = fit.response - np.average(fit.response, 0, self.grid.masses), []
        for curve, best in enumerate(fit.evidences.argmax(axis=0).tolist()):
            odds = []
            for prior in {0, best}:
                residual = centred[:, curve] - self.factors[prior] @ self._own(fit, prior)[:, curve]
                squared_z = self._sums(self.grid.masses * residual) ** 2 / self._left(prior) / fit.dispersion[curve]
                odds.append(fit.evidences[prior, curve] + np.max(log_bayes_factor(squared_z) - self._occams))
            leads.append(max(odds))
        return leads - logsumexp(fit.evidences, axis=0)

    def costs(self, fit: Smoothed) -> Array:
        """Minus the log Occam factor (curves,) of each curve, with half the log of the steps for its level."""
        masses = self.grid.masses
        centre = np.average(fit.response, 0, masses)
        gains = masses @ ((fit.response - centre) ** 2 - (fit.response - fit.values) ** 2) / 2
        return np.maximum(gains - (logsumexp(fit.evidences, axis=0) + np.log(masses.sum()) / 2) * fit.dispersion, 0) + (
            np.log(masses.sum()) / 2
        )

    def estimates(self, fit: Smoothed) -> list[Estimate]:
        """With bands that take some variation as given, as those of `posterior.Averages` do."""
        grid, probabilities, centre = self.grid, fit.probabilities, np.average(fit.response, 0, self.grid.masses)
        shares = probabilities * ((self.edf + 1e-9) / (self.edf + SOME_VARIATION))[:, None]
        shares /= shares.sum(axis=0)
        variances = self._variances @ shares * fit.dispersion
        for prior in np.flatnonzero(shares.max(axis=1) > 1e-4).tolist():
            variances += shares[prior] * (centre + self.factors[prior] @ self._own(fit, prior) - fit.values) ** 2
        # One prior lends the correlations: a lightly penalised one, which errs towards wider simultaneous bands.
        order, result = np.argsort(self.edf), []
        lenders = order[np.argmax(np.cumsum(shares[order], axis=0) > 0.75, axis=0)]
        for values, variance, prior, edf in zip(
            fit.values.T + fit.common, variances.T, lenders, self.edf @ probabilities
        ):
            factor = self.factors[prior] * np.sqrt(variance / self._variances[:, prior])[:, None]
            passing = values - np.average(values, weights=grid.widths)
            estimate = Estimate(grid.nodes, values, factor, effective_weights=float(1 + edf))
            memory, spread = min(self.priors[prior].length, 2 / (1 + edf)), np.average(passing**2, weights=grid.widths)
            result.append(
                extended(estimate, grid.edges[[0, -1]], 1 / grid.masses.sum(), spread, memory, passing[[0, -1]])
            )
        return result

    def _own(self, fit: Smoothed, prior: int) -> Array:
        return fit.projections[self._starts[prior] :][: self._ranks[prior]]

    def _sums(self, values: Array) -> Array:
        """Of `values` (cells, ...) under each step and burst."""
        running = np.concatenate([0 * values[:1], np.cumsum(values, axis=0)])
        return running[self._shapes[1]] - running[self._shapes[0]]

    def _information_left(self, prior: int) -> Array:
        """On each step and burst, once a prior's curve has adapted to it."""
        plain, taken = self._sums(self.grid.masses), self._sums(self.factors[prior] * self.grid.masses[:, None])
        return np.maximum(plain - np.square(taken).sum(axis=1), 1e-6 * plain)


def _local_shapes(cells: int) -> tuple[Array, Array]:
    """The first cell and the one after the last (2, shapes) of steps and bursts, and minus their log prior odds."""
    shapes, width = [(start, cells, _STEP_OCCAM) for start in range(1, cells)], _SHORTEST_BURST
    while width < _LONGEST_BURST * cells:
        starts = range(0, cells - width + 1, max(width // 4, 1))
        shapes += [(start, start + width, _BURST_OCCAM + np.log(cells / width)) for start in starts]
        width += width // 2
    table = np.transpose(shapes)
    return table[:2].astype(int), table[2]
