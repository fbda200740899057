"""Local adaptivity: a learned warp of time, under which one smoothness suits the whole curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import minimize

from ...parameters import Array
from .algebra import inverse_root
from .linear import Assessment
from .priors import spectrum

# The prior standard deviation of each coefficient of the warp's log speed, and minus the log prior odds of a warp.
# Tuned on the benchmark curves.
_PRIOR_SD = np.array([1.0, 0.6, 0.4, 0.3])
_PRIOR_ODDS = 1.0
_POINTS = np.linspace(0, 1, 65)
_BASIS = np.polynomial.legendre.legvander(_POINTS[1:] + _POINTS[:-1] - 1, len(_PRIOR_SD))[:, 1:] * _PRIOR_SD
_SLOPES = np.gradient(np.eye(len(_BASIS)), axis=0)


@dataclass(frozen=True, eq=False)
class Warp:
    """The map of standard time whose log speed is a polynomial. `occam` is minus its log Occam factor."""

    coefficients: Array
    occam: float

    def __call__(self, u: Array) -> Array:
        return _integration(u) @ _speeds(self.coefficients)[:, 0]


def _speeds(coefficients: Array) -> Array:
    """The warped length of each piece of time, followed by its derivatives: (pieces, 1 + coefficients)."""
    speed = np.exp(_BASIS @ coefficients)
    speed /= speed.sum()
    return np.column_stack([speed, speed[:, None] * (_BASIS - speed @ _BASIS)])


def _integration(u: Array) -> Array:
    """The matrix (times, pieces) that sums the pieces up to each time."""
    # Linear pieces would put corners in the curve, so the speed is interpolated between the middles of pieces.
    index = np.minimum((u * len(_BASIS)).astype(int), len(_BASIS) - 1)
    share = (u * len(_BASIS) - index)[:, None]
    return np.clip(len(_BASIS) * u[:, None] - np.arange(len(_BASIS)), 0, 1) + share * (share - 1) / 2 * _SLOPES[index]


def _waves(angle: Array, size: int) -> Array:
    """exp(i k angle) for k from 1 to `size`, as (size, cells). Products cost less than sines."""
    result = np.empty((size, len(angle)), complex)
    result[0], done = np.exp(1j * angle), 1
    while done < size:
        more = min(done, size - done)
        np.multiply(result[:more], result[done - 1], out=result[done : done + more])
        done += more
    return result


def learn_warp(start: Assessment) -> Warp | None:
    """The warp that maximises the evidence of a squared-exponential prior, if the curve has enough shape for one."""
    model, prior = start.model, start.solution.prior
    if not 4 < prior.edf < 150:
        return None
    size = int(np.clip(1.6 * prior.edf + 14, 20, 160))
    margin = min(0.5, 4 / prior.edf)
    span = 1 + 2 * margin
    frequencies = np.pi * np.arange(1, size + 1) / span
    _, weighted, gram = model.system(start.features)
    information, dispersion, u = model.smoother.information, model.working.dispersion, model.working.grid.u
    integration, rows = _integration(u), np.vstack([np.zeros((size, len(u))), weighted[:, :-1].T])
    # The normal equations of the cosines and then the other unknowns, with the scores in the last column.
    system = np.zeros((len(rows), len(rows) + 1))
    system[size:, size:] = gram[:-1]

    @lru_cache(maxsize=1)
    def assessed(*x: float) -> tuple[float, Array, Callable[[], Array]]:
        """The log evidence, its gradient and its curvature in the warp, at a log amplitude, log length and warp."""
        coefficients, length = np.array(x[2:]), np.exp(x[1])
        variances = np.exp(x[0]) * spectrum(frequencies, length, False)
        sd, times = np.sqrt(variances), integration @ _speeds(coefficients)
        wave = _waves(np.pi * (times[:, 0] + margin) / span, size)
        basis, slopes = sd[:, None] * wave.real, (-sd * frequencies)[:, None] * wave.imag
        np.multiply(basis, information, out=rows[:size])
        system[:, :size], system[:size, -1] = rows @ basis.T, basis @ weighted[:, -1]
        system[:size, :size] += np.eye(size)
        system[:size, size:-1] = system[size:, :size].T
        root = inverse_root(system[:, :-1])
        covariance = root @ root.T
        weights = covariance @ system[:, -1]
        evidence = (weights @ system[:, -1] / dispersion - coefficients @ coefficients) / 2
        evidence += np.log(root.diagonal()).sum()
        slope = weights[:size] @ slopes
        by_time = (model.linear - weights @ rows) * slope / dispersion
        by_time -= np.einsum("kc,kc->c", covariance[:size] @ rows, slopes)
        by_variance = (weights[:size] ** 2 / dispersion + covariance.diagonal()[:size] - 1) / 2
        by_length = -((frequencies * length) ** 2)
        by_length -= variances @ by_length / variances.sum()

        def curvature() -> Array:
            moves = times[:, 1:] * slope[:, None]
            absorbed = root.T @ (rows @ moves)
            return ((moves.T * information) @ moves - absorbed.T @ absorbed) / dispersion

        gradient = [[by_variance.sum(), by_variance @ by_length], by_time @ times[:, 1:] - coefficients]
        return evidence, np.concatenate(gradient), curvature

    length = float(np.clip(1.3 / prior.edf, 4 * span / (np.pi * size), 0.6))
    variance = min(prior.variance, model.smoother.largest_variance / 30)
    first = np.concatenate([[np.log(variance), np.log(length)], np.zeros(len(_PRIOR_SD))])
    bounds = [(first[0] - 6, first[0] + 6), (np.log(3 * span / (np.pi * size)), 0.0)] + [(-3, 3)] * len(_PRIOR_SD)
    offset = assessed(*first)[0]

    def shifted(x: Array) -> tuple[float, Array]:
        # The optimiser stops on relative change, so the objective is shifted to a size at which that means 0.05 nats.
        evidence, gradient, _ = assessed(*x)
        return offset - evidence - 1000, -gradient

    result = minimize(shifted, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 25, "ftol": 5e-5})
    coefficients, curvature = result.x[2:], assessed(*result.x)[2]()
    # The warp's own information comes from the data, and from the number of weights whose spacing it sets.
    spacing = prior.edf * _BASIS.T @ _BASIS / len(_BASIS)
    volume = np.linalg.slogdet(np.eye(len(coefficients)) + spacing + curvature)[1]
    occam = float(_PRIOR_ODDS + (coefficients @ coefficients + volume) / 2)
    # The gain includes that from the amplitude and the length, so it is more than the warp can claim.
    return Warp(coefficients, occam) if -result.fun - 1000 > occam else None
