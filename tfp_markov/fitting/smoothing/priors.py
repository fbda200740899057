"""Gaussian-process priors on the grid, in a cosine or a Markov basis, for many amplitudes and lengths at once.

A family holds priors K for one information vector W. With S = (W + K⁻¹)⁻¹, the posterior covariance, it has:
`baseline` (priors,), the log prior probability of each less half of log |I + K W|; `edf` (priors,), the trace of S W;
and `reduce(Y)`, which is Yᵀ S Y as (priors, columns, columns). That is all that the evidence needs.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs, dsyevd

from ...parameters import Array


class Tier(NamedTuple):
    """`size` cosines on the unit interval widened by `margin`, and the lengths of the kernels that they can carry."""

    size: int
    margin: float
    squared_exponential: tuple[float, ...]
    matern: tuple[float, ...]
    # The tier is consulted when the best rough curve has at least these effective degrees of freedom.
    needed_from: float


TIERS = (
    Tier(28, 1.2, (1.0, 0.65, 0.43, 0.29, 0.2), (), 0),
    Tier(48, 0.25, (0.135, 0.09, 0.06), (1.0, 0.2), 0),
    Tier(100, 0.08, (0.04, 0.027, 0.018), (0.5, 0.06), 30),
    Tier(220, 0.03, (0.012, 0.008), (0.1, 0.02), 90),
)
_AMPLITUDES = 16
# Beside the span of the data, the lengths of a rough prior.
_SHORT_LENGTHS = (0.1, 0.015, 0.002, 0.0003, 0.00005)
# A fine ladder of roughnesses, relative to its middle.
RUNGS = 2.0 ** np.arange(-0.67, 0.7, 0.333)
# Beyond this ratio of prior variance to noise, rounding would swamp the evidence.
_LARGEST_SIGNAL = 1e13
# The prior probabilities of no process, and of each member of a family. Tuned on the benchmark curves.
LOG_PRIOR_FLAT = np.log(0.4)
_LOG_PRIOR_SQUARED_EXPONENTIAL = np.log(0.3 / 10 / _AMPLITUDES)
_LOG_PRIOR_MATERN = np.log(0.15 / 4 / _AMPLITUDES)
LOG_PRIOR_ROUGH = np.log(0.15 / 40)


class Prior(NamedTuple):
    """One prior. `solve` applies S to columns. S is factor factorᵀ, or the covariance of a Gauss-Markov chain."""

    solve: Callable[[Array], Array]
    factor: Array
    # The chain's standard deviation in each cell, and its correlation from each to the next.
    chain: Callable[[], tuple[Array, Array]] | None
    edf: float
    # The prior's variance, and the length over which it forgets.
    variance: float
    length: float

    @classmethod
    def of_factor(cls, factor: Array, edf: float, variance: float, length: float) -> Prior:
        return cls(lambda columns: factor @ (factor.T @ columns), factor, None, edf, variance, length)

    def times(self, envelope: Array) -> Prior:
        """The prior of the process multiplied by `envelope` (cells,)."""
        solve, chain, column = self.solve, self.chain, envelope[:, None]
        return self._replace(
            solve=lambda columns: column * solve(column * columns),
            factor=column * self.factor,
            chain=(lambda: (envelope * chain()[0], chain()[1])) if chain else None,
        )

    def quadratic(self, columns: Array) -> Array:
        """The diagonal of Yᵀ S Y."""
        return (columns * self.solve(columns) if self.chain else np.square(self.factor.T @ columns)).sum(axis=0)


class Flat:
    """The family with no Gaussian process at all."""

    def __init__(self, cells: int) -> None:
        self.cells, self.baseline, self.edf = cells, np.array([LOG_PRIOR_FLAT]), np.zeros(1)

    def reduce(self, columns: Array) -> Array:
        return np.zeros((1, columns.shape[1], columns.shape[1]))

    def prior(self, number: int) -> Prior:
        return Prior.of_factor(np.zeros((self.cells, 0)), 0.0, 0.0, 1.0)


def cosines(angle: Array, size: int) -> Array:
    """cos(k angle) for k from 0 to `size`, as (size + 1, cells), by 2 cos a cos b = cos(a + b) + cos(a - b)."""
    result = np.empty((size + 1, len(angle)))
    result[0], result[1], done = 1.0, np.cos(angle), 1
    while more := min(done, size - done):
        new = np.multiply(result[1 : more + 1], 2 * result[done], out=result[done + 1 : done + more + 1])
        new -= result[done - more : done][::-1]
        done += more
    return result


def spectrum(frequencies: Array, length: float, matern: bool) -> Array:
    """The prior variances of cosines for a squared-exponential or Matérn-3/2 kernel, scaled to a process of variance 1.

    This is the Hilbert-space approximation of Solin and Särkkä (2020), with reflecting ends.
    """
    scaled = (frequencies * length) ** 2
    density = (3 + scaled) ** -2.0 if matern else np.exp(-(scaled - scaled[0]) / 2)
    return 2 * density / density.sum()


@cache
def _kernels(tier: Tier) -> tuple[list[float], Array, Array]:
    """Each kernel's length, the log prior probability of an amplitude, and the standard deviation of each cosine."""
    frequencies = np.pi * np.arange(1, tier.size + 1) / (1 + 2 * tier.margin)
    kernels = [(length, False) for length in tier.squared_exponential] + [(length, True) for length in tier.matern]
    log_prior = np.array([_LOG_PRIOR_MATERN if matern else _LOG_PRIOR_SQUARED_EXPONENTIAL for _, matern in kernels])
    sd = np.sqrt([spectrum(frequencies, length, matern) for length, matern in kernels])
    return [length for length, _ in kernels], log_prior, sd


def _ladder(low: float, high: float, count: int) -> Array:
    """`np.geomspace` without its checks, which take longer than the work."""
    return low * (high / low) ** (np.arange(count) / (count - 1))


class Spectral:
    """The kernels of one tier, each diagonalised once so that every amplitude comes at little cost."""

    def __init__(
        self, tier: Tier, u: Array, information: Array, largest_variance: float, coupling: Array | None = None
    ) -> None:
        self.lengths, log_prior, deviations = _kernels(tier)
        self.basis = cosines(np.pi * (u + tier.margin) / (1 + 2 * tier.margin), tier.size)[1:]
        smallest = 2 / information.sum()
        self.variances = _ladder(smallest, max(largest_variance, 1e3 * smallest), _AMPLITUDES)
        rooted = self.basis * np.sqrt(information)
        gram = rooted @ rooted.T if coupling is None else self.basis @ coupling @ self.basis.T
        eigenvalues, self.rotations = np.zeros(deviations.shape), np.zeros((*deviations.shape, tier.size))
        # Cosines that even the largest amplitude leaves far below the noise are left out.
        sizes = np.count_nonzero(deviations**2 * self.variances[-1] > 1e-3 * smallest, axis=1)
        for sd, size, values, rotation in zip(deviations, sizes, eigenvalues, self.rotations):
            values[:size], vectors, _ = dsyevd(sd[:size, None] * gram[:size, :size] * sd[:size], overwrite_a=True)
            rotation[:size, :size] = vectors.T * sd[:size]
        signal = self.variances[:, None] * np.maximum(eigenvalues, 0.0)[:, None, :]
        self.shrink = self.variances[:, None] / (1 + signal)
        self.baseline = (log_prior[:, None] - np.log1p(signal).sum(axis=2) / 2).ravel()
        self.shares = signal / (1 + signal)
        self.edf = self.shares.sum(axis=2).ravel()

    def reduce(self, columns: Array) -> Array:
        count = columns.shape[1]
        rotated = self.rotations @ (self.basis @ columns)
        if count > 12:
            scaled = np.sqrt(self.shrink)[..., None] * rotated[:, None]
            return (np.swapaxes(scaled, 2, 3) @ scaled).reshape(-1, count, count)
        products = np.einsum("fki,fkj->fkij", rotated, rotated).reshape(*rotated.shape[:2], -1)
        return (self.shrink @ products).reshape(-1, count, count)

    def prior(self, number: int) -> Prior:
        kernel, amplitude = divmod(number, _AMPLITUDES)
        kept = self.shares[kernel, amplitude] > 1e-7
        factor = (np.sqrt(self.shrink[kernel, amplitude, kept, None]) * self.rotations[kernel, kept]) @ self.basis
        return Prior.of_factor(factor.T, self.edf[number], self.variances[amplitude], self.lengths[kernel])


class Rough:
    """Matérn-1/2 priors. Their precision is tridiagonal, so a weight for every cell costs linear time.

    Each has a length and a roughness, which is about the effective degrees of freedom that it leaves.
    """

    def __init__(self, u: Array, information: Array, roughness: Array, lengths: Array) -> None:
        self.roughness, self.lengths, self.information = roughness, lengths, information
        self.variances = 2 * roughness**2 * lengths / information.sum()
        # Far shorter gaps would only cost precision.
        gaps = np.maximum(np.diff(u), 1e-5)
        distinct = np.array(sorted(set(lengths)))
        which = distinct.searchsorted(lengths)
        decay = np.exp(-gaps / distinct[:, None])
        innovation = -np.expm1(-2 * gaps / distinct[:, None])
        diagonal = np.ones((len(distinct), len(u)))
        diagonal[:, 1:] = 1 / innovation
        diagonal[:, :-1] += decay**2 / innovation
        beside = np.zeros_like(diagonal)
        beside[:, :-1] = -decay / innovation
        self.diagonal = diagonal[which] / self.variances[:, None] + information
        self.beside = beside[which] / self.variances[:, None]
        # All priors form one long system, with zeros where they meet.
        pivots, self.multipliers, _ = dpttrf(self.diagonal.ravel(), self.beside.ravel()[:-1])
        self.pivots = pivots.reshape(self.diagonal.shape)
        log_prior_variance = np.log(innovation).sum(axis=1)[which] + len(u) * np.log(self.variances)
        self.baseline = LOG_PRIOR_ROUGH - (np.log(self.pivots).sum(axis=1) + log_prior_variance) / 2

    @cached_property
    def marginal(self) -> Array:
        """The diagonal of S, from eliminating in both directions."""
        backward = dpttrf(self.diagonal.ravel()[::-1], self.beside.ravel()[-2::-1])[0][::-1]
        return 1 / (self.pivots + backward.reshape(self.pivots.shape) - self.diagonal)

    @cached_property
    def edf(self) -> Array:
        return self.marginal @ self.information

    def reduce(self, columns: Array) -> Array:
        tiled = np.repeat(columns.T[:, None], len(self.pivots), axis=1).reshape(columns.shape[1], -1).T
        solved = dpttrs(self.pivots.ravel(), self.multipliers, tiled, overwrite_b=True)[0]
        products = solved.T.reshape(-1, len(columns)) @ columns
        return products.reshape(columns.shape[1], -1, columns.shape[1]).swapaxes(0, 1)

    def prior(self, number: int) -> Prior:
        cells = self.pivots.shape[1]
        pivots, multipliers = self.pivots[number], self.multipliers[number * cells : (number + 1) * cells - 1]

        def solve(columns: Array) -> Array:
            return dpttrs(pivots, multipliers, columns)[0]

        def chain() -> tuple[Array, Array]:
            sd = np.sqrt(self.marginal[number])
            return sd, np.clip(-multipliers * sd[1:] / sd[:-1], 0.0, 1.0)

        return Prior(solve, np.zeros((cells, 0)), chain, self.edf[number], self.variances[number], self.lengths[number])


class Family(Protocol):
    """Priors for one information vector, as the top of this file describes them."""

    @property
    def baseline(self) -> Array: ...

    @property
    def edf(self) -> Array: ...

    def reduce(self, columns: Array) -> Array: ...

    def prior(self, number: int) -> Prior: ...


class Ladder(Family, Protocol):
    """Rough priors."""

    roughness: Array


class Smoother:
    """All the families for one information vector, each built when it is first needed.

    `response` is the working response, which bounds the amplitudes worth trying. `u` may be a warped time. With an
    `envelope`, each process is multiplied by that. `only` are the families, if they are not the stationary ones.
    """

    def __init__(
        self,
        u: Array,
        information: Array,
        response: Array,
        most_edf: float,
        envelope: Array | None,
        only: list[Family] | None,
    ) -> None:
        self.u, self.information, self.most_edf = u, information, max(most_edf, 12.0)
        self.envelope, self.only, self.flat = envelope, only, Flat(len(u))
        centred = response - information @ response / information.sum()
        excess = np.fmin(information @ centred**2, 1e300) - len(u)
        # The information about the process itself.
        self._seen = information if envelope is None else information * envelope**2
        total = self._seen.sum()
        self.largest_variance = min(100 * max(excess, np.sqrt(len(u))), _LARGEST_SIGNAL) / total
        self._tiers: dict[Tier, Spectral] = {}
        self._rough: dict[float, Ladder] = {}
        # The roughness at which every cell follows its own data.
        self._roughest = max(np.sqrt(len(u) * np.clip(excess, len(u) / 4, _LARGEST_SIGNAL)) / 2, 2.0)
        if self.most_edf < len(u):
            self._roughest = min(self._roughest, self.most_edf / np.sqrt(1 - self.most_edf / len(u)))
        # Degrees of freedom go with the root of the information, so a roughness leaves fewer where that is uneven.
        self._roughest /= min(np.sqrt(self._seen / total) @ np.sqrt(np.gradient(u)), 1.0) if len(u) > 1 else 1.0

    def weighed(self, changes: Array) -> Array:
        """The information times `changes` (..., cells)."""
        return changes * self.information

    def _rough_priors(self, roughness: Array, lengths: Array) -> Ladder:
        return Rough(self.u, self._seen, roughness, lengths)

    def spectral(self, tier: Tier) -> Spectral:
        if tier not in self._tiers:
            self._tiers[tier] = Spectral(tier, self.u, self._seen, self.largest_variance)
        return self._tiers[tier]

    @cached_property
    def survey(self) -> Ladder:
        """A coarse ladder of rough priors over their whole range."""
        roughness = _ladder(1.0, self._roughest, int(min(max(np.log2(self._roughest), 3), 14)) + 1)
        return self._rough_priors(roughness, np.ones(len(roughness)))

    def rough(self, around: float) -> Ladder:
        """A fine ladder of rough priors near a roughness."""
        around = min(around, 1.1 * self._roughest)
        if around not in self._rough:
            ladder = min(around, self._roughest / 1.5) * RUNGS
            lengths = [length for length in _SHORT_LENGTHS if min(around, self.most_edf / 3) * length > 0.7]
            roughness = np.outer([1.0] + [1.3] * len(lengths), ladder).ravel()
            self._rough[around] = self._rough_priors(roughness, np.repeat([1.0, *lengths], len(ladder)))
        return self._rough[around]
