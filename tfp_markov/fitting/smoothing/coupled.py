"""The priors of a curve whose cells are coupled: its information is a full matrix, as it is behind a filter."""

import numpy as np

from ...parameters import Array
from .priors import LOG_PRIOR_ROUGH, Prior, Smoother, Spectral, Tier
from .working import WorkingCurve

# Directions with less than this share of the best one's information count as unseen.
_UNSEEN = 1e-10


class CoupledRough:
    """Matérn-1/2 priors. Each has a length, and the variance that leaves its `roughness` in degrees of freedom.

    `modes` gives for each length the prior's independent directions (cells, k), and the information along each.
    """

    def __init__(self, modes: dict[float, tuple[Array, Array]], roughness: Array, lengths: Array) -> None:
        self.roughness, self.lengths, self._modes = roughness, lengths, modes
        self.variances, self.edf, self.baseline = np.zeros((3, len(lengths)))
        for length in set(lengths):
            own, information = lengths == length, modes[length][1]
            ladder = np.geomspace(0.01, 1 / _UNSEEN, 64) / information.max()
            edf = np.sum(1 - 1 / (1 + ladder[:, None] * information), axis=1)
            self.variances[own] = np.exp(np.interp(roughness[own], edf, np.log(ladder)))
            signal = self.variances[own, None] * information
            self.edf[own] = np.sum(signal / (1 + signal), axis=1)
            self.baseline[own] = LOG_PRIOR_ROUGH - np.log1p(signal).sum(axis=1) / 2

    def _sd(self, number: int) -> Array:
        """The posterior standard deviation along each direction."""
        return (1 / self.variances[number] + self._modes[self.lengths[number]][1]) ** -0.5

    def reduce(self, columns: Array) -> Array:
        along = {length: self._modes[length][0].T @ columns for length in set(self.lengths)}
        scaled = np.array([self._sd(number)[:, None] * along[length] for number, length in enumerate(self.lengths)])
        return scaled.swapaxes(1, 2) @ scaled

    def prior(self, number: int) -> Prior:
        factor = self._modes[length := self.lengths[number]][0] * self._sd(number)
        return Prior.of_factor(factor, self.edf[number], self.variances[number], length)


class CoupledSmoother(Smoother):
    def __init__(self, working: WorkingCurve) -> None:
        response = working.values + working.score / np.maximum(working.information, working.information.mean())
        super().__init__(working.grid.u, working.information, response, working.most_edf, None, None)
        assert working.coupling is not None
        self.coupling, self._modes = working.coupling, dict[float, tuple[Array, Array]]()
        self._roughest = max(min(self.most_edf, len(self.u) / 2), 2.0)

    def weighed(self, changes: Array) -> Array:
        return changes @ self.coupling

    def spectral(self, tier: Tier) -> Spectral:
        if tier not in self._tiers:
            self._tiers[tier] = Spectral(tier, self.u, self.information, self.largest_variance, self.coupling)
        return self._tiers[tier]

    def _rough_priors(self, roughness: Array, lengths: Array) -> CoupledRough:
        for length in set(lengths) - set(self._modes):
            # The Cholesky factor of a Gauss-Markov chain: each cell adds a shock, which then decays.
            shocks = np.sqrt(np.append(1.0, -np.expm1(-2 * np.diff(self.u) / length)))
            factor = np.tril(np.exp(-np.abs(self.u[:, None] - self.u) / length)) * shocks
            information, directions = np.linalg.eigh(factor.T @ self.coupling @ factor)
            self._modes[length] = factor @ directions, np.maximum(information, 1e-300)
        return CoupledRough(self._modes, roughness, lengths)
