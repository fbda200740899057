"""Smooth and rough units: Gaussian-process priors on the grid, for many settings of the smoothness at once.

A family holds a ladder of settings for one information vector W. For each setting, S is the posterior covariance
(W + prior precision)⁻¹. All the small problem needs from it is Yᵀ S Y for a few columns Y, and log |I + K W|.
"""

from collections.abc import Callable
from dataclasses import dataclass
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
    # The tier is consulted when the best rough curve has at least this many effective weights.
    needed_from: float


TIERS = (
    Tier(28, 1.2, (1.0, 0.65, 0.43, 0.29, 0.2), (), 0),
    Tier(48, 0.25, (0.135, 0.09, 0.06), (1.0, 0.2), 0),
    Tier(100, 0.08, (0.04, 0.027, 0.018), (0.5, 0.06), 30),
    Tier(220, 0.03, (0.012, 0.008), (0.1, 0.02), 90),
)
_AMPLITUDES = 16
# Beyond this ratio of prior variance to noise, rounding would swamp the evidence.
_LARGEST_SIGNAL = 1e13
# Prior probabilities: a constant curve, and each setting of a kernel.
_LOG_PRIOR_FLAT = np.log(0.4)
_LOG_PRIOR_SQUARED_EXPONENTIAL = np.log(0.3 / 10 / _AMPLITUDES)
_LOG_PRIOR_MATERN = np.log(0.15 / 4 / _AMPLITUDES)
_LOG_PRIOR_ROUGH = np.log(0.15 / 40)


@dataclass(eq=False)
class Setting:
    """One prior. `solve` applies S to columns, and S = factor factorᵀ plus the covariance of a Gauss-Markov chain."""

    solve: Callable[[Array], Array]
    quadratic: Callable[[Array], Array]
    factor: Array
    chain: Callable[[], tuple[Array, Array]] | None
    weights: float
    # The prior's variance, and the length over which it forgets.
    variance: float
    length: float


class Family(Protocol):
    # Per setting: the log prior probability less half of log |I + K W|, and the effective number of weights.
    baseline: Array

    @property
    def weights(self) -> Array: ...

    def reduce(self, columns: Array) -> Array:
        """Yᵀ S Y for each setting, as (settings, columns, columns)."""

    def setting(self, number: int) -> Setting: ...


def _spectral_setting(factor: Array, weights: float, variance: float, length: float) -> Setting:
    def quadratic(columns: Array) -> Array:
        return np.square(factor.T @ columns).sum(axis=0)

    return Setting(lambda columns: factor @ (factor.T @ columns), quadratic, factor, None, weights, variance, length)


class Flat:
    """No smooth part at all."""

    baseline, weights = np.array([_LOG_PRIOR_FLAT]), np.zeros(1)

    def __init__(self, cells: int) -> None:
        self.cells = cells

    def reduce(self, columns: Array) -> Array:
        return np.zeros((1, columns.shape[1], columns.shape[1]))

    def setting(self, number: int) -> Setting:
        return _spectral_setting(np.zeros((self.cells, 0)), 0.0, 0.0, 1.0)


def waves(angle: Array, size: int) -> Array:
    """exp(i k angle) for k from 1 to `size`, as (size, cells). Products cost less than sines."""
    result = np.empty((size, len(angle)), complex)
    result[0], done = np.exp(1j * angle), 1
    while done < size:
        more = min(done, size - done)
        np.multiply(result[:more], result[done - 1], out=result[done : done + more])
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
    """Each kernel's length, the log prior probability of a setting, and the prior standard deviation of each cosine."""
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

    def __init__(self, tier: Tier, u: Array, information: Array, largest_variance: float) -> None:
        self.lengths, log_prior, deviations = _kernels(tier)
        self.basis = np.ascontiguousarray(waves(np.pi * (u + tier.margin) / (1 + 2 * tier.margin), tier.size).real)
        smallest = 2 / information.sum()
        self.variances = _ladder(smallest, max(largest_variance, 1e3 * smallest), _AMPLITUDES)
        rooted = self.basis * np.sqrt(information)
        gram = rooted @ rooted.T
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
        self.weights = self.shares.sum(axis=2).ravel()

    def reduce(self, columns: Array) -> Array:
        count = columns.shape[1]
        rotated = self.rotations @ (self.basis @ columns)
        if count > 12:
            scaled = np.sqrt(self.shrink)[..., None] * rotated[:, None]
            return (np.swapaxes(scaled, 2, 3) @ scaled).reshape(-1, count, count)
        products = np.einsum("fki,fkj->fkij", rotated, rotated).reshape(*rotated.shape[:2], -1)
        return (self.shrink @ products).reshape(-1, count, count)

    def setting(self, number: int) -> Setting:
        kernel, amplitude = divmod(number, _AMPLITUDES)
        kept = self.shares[kernel, amplitude] > 1e-7
        factor = (np.sqrt(self.shrink[kernel, amplitude, kept, None]) * self.rotations[kernel, kept]) @ self.basis
        return _spectral_setting(factor.T, self.weights[number], self.variances[amplitude], self.lengths[kernel])


class Rough:
    """Matérn-1/2 priors. Their precision is tridiagonal, so a weight for every cell costs linear time.

    A setting is a length and a roughness, which is about the effective number of weights that it leaves.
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
        # All settings form one long system, with zeros where they meet.
        pivots, self.multipliers, _ = dpttrf(self.diagonal.ravel(), self.beside.ravel()[:-1])
        self.pivots = pivots.reshape(self.diagonal.shape)
        log_prior_variance = np.log(innovation).sum(axis=1)[which] + len(u) * np.log(self.variances)
        self.baseline = _LOG_PRIOR_ROUGH - (np.log(self.pivots).sum(axis=1) + log_prior_variance) / 2

    @cached_property
    def marginal(self) -> Array:
        """The diagonal of S, from eliminating in both directions."""
        backward = dpttrf(self.diagonal.ravel()[::-1], self.beside.ravel()[-2::-1])[0][::-1]
        return 1 / (self.pivots + backward.reshape(self.pivots.shape) - self.diagonal)

    @cached_property
    def weights(self) -> Array:
        return self.marginal @ self.information

    def reduce(self, columns: Array) -> Array:
        tiled = np.tile(np.ascontiguousarray(columns.T), len(self.pivots)).T
        solved = dpttrs(self.pivots.ravel(), self.multipliers, tiled, overwrite_b=True)[0]
        return (
            (solved.T.reshape(-1, len(columns)) @ columns)
            .reshape(-1, len(self.pivots), columns.shape[1])
            .swapaxes(0, 1)
        )

    def setting(self, number: int) -> Setting:
        cells = self.pivots.shape[1]
        pivots, multipliers = self.pivots[number], self.multipliers[number * cells : (number + 1) * cells - 1]

        def solve(columns: Array) -> Array:
            return dpttrs(pivots, multipliers, columns)[0]

        def chain() -> tuple[Array, Array]:
            sd = np.sqrt(self.marginal[number])
            return sd, np.clip(-multipliers * sd[1:] / sd[:-1], 0.0, 1.0)

        return Setting(
            solve,
            lambda columns: np.einsum("ij,ij->j", columns, solve(columns)),
            np.zeros((cells, 0)),
            chain,
            self.weights[number],
            self.variances[number],
            self.lengths[number],
        )


class Smoother:
    """All the families for one information vector, each built when it is first needed.

    `response` is the working response, which bounds the amplitudes worth trying. `u` may be a warped time.
    """

    def __init__(self, u: Array, information: Array, response: Array, most_weights: float) -> None:
        self.u, self.information, self.most_weights = u, information, max(most_weights, 12.0)
        total = information.sum()
        centred = response - information @ response / total
        excess = np.fmin(information @ centred**2, 1e300) - len(u)
        self.largest_variance = min(100 * max(excess, np.sqrt(len(u))), _LARGEST_SIGNAL) / total
        self.flat = Flat(len(u))
        self._tiers: dict[int, Spectral] = {}
        self._rough: dict[float, Rough] = {}
        # The roughness at which every cell follows its own data.
        self._roughest = max(np.sqrt(len(u) * np.clip(excess, len(u) / 4, _LARGEST_SIGNAL)) / 2, 2.0)
        if self.most_weights < len(u):
            self._roughest = min(self._roughest, self.most_weights / np.sqrt(1 - self.most_weights / len(u)))

    def tier(self, number: int) -> Spectral:
        if number not in self._tiers:
            self._tiers[number] = Spectral(TIERS[number], self.u, self.information, self.largest_variance)
        return self._tiers[number]

    @cached_property
    def survey(self) -> Rough:
        """A coarse ladder of rough priors over their whole range."""
        roughness = _ladder(1.0, self._roughest, int(min(max(np.log2(self._roughest), 3), 14)) + 1)
        return Rough(self.u, self.information, roughness, np.ones(len(roughness)))

    def rough(self, around: float) -> Rough:
        """A fine ladder of rough priors near a roughness."""
        if around not in self._rough:
            ladder = min(around, self._roughest / 1.5) * 2.0 ** np.arange(-0.67, 0.7, 0.333)
            settings = [(r, 1.0) for r in ladder] + [
                (r * 1.3, length)
                for length in (0.1, 0.015, 0.002)
                if min(around, self.most_weights / 3) * length > 0.7
                for r in ladder
            ]
            self._rough[around] = Rough(self.u, self.information, *np.array(settings).T)
        return self._rough[around]
