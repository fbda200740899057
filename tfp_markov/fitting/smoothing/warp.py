"""Local adaptivity: a learned warp of time, under which one smoothness suits the whole curve."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ...parameters import Array
from .algebra import inverse_root
from .linear import Assessment
from .priors import spectrum, waves

# The prior standard deviation of each coefficient of the warp's log speed, and minus the log prior odds of a warp.
# Tuned on the benchmark curves.
_PRIOR_SD = np.array([1.0, 0.6, 0.4, 0.3])
_PRIOR_ODDS = 1.0
_POINTS = np.linspace(0, 1, 65)
_BASIS = np.polynomial.legendre.legvander(_POINTS[1:] + _POINTS[:-1] - 1, len(_PRIOR_SD))[:, 1:] * _PRIOR_SD


@dataclass(frozen=True, eq=False)
class Warp:
    """The map of standard time whose log speed is a polynomial. `occam` is minus its log Occam factor."""

    coefficients: Array
    occam: float

    def __call__(self, u: Array) -> Array:
        return _warped(self.coefficients, u)[0]


def _warped(coefficients: Array, u: Array) -> tuple[Array, Array]:
    """Warped times and their Jacobian (times, coefficients)."""
    speed = np.exp(_BASIS @ coefficients)
    speed /= speed.sum()
    parts = np.column_stack([speed, speed[:, None] * (_BASIS - speed @ _BASIS)])
    totals = np.vstack([np.zeros(parts.shape[1]), np.cumsum(parts, axis=0)])
    # Linear pieces would put corners in the curve, so the speed is interpolated between the middles of pieces.
    index = np.minimum((u * len(speed)).astype(int), len(speed) - 1)
    share = (u * len(speed) - index)[:, None]
    result = totals[index] + share * parts[index] + share * (share - 1) / 2 * np.gradient(parts, axis=0)[index]
    return result[:, 0], result[:, 1:]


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
    curvature = np.zeros((len(_PRIOR_SD),) * 2)

    def objective(x: Array) -> tuple[float, Array]:
        """Minus the log evidence and its gradient, at a log amplitude, a log length and the coefficients."""
        coefficients, length = x[2:], np.exp(x[1])
        variances = np.exp(x[0]) * spectrum(frequencies, length, False)
        sd = np.sqrt(variances)[:, None]
        warped, jacobian = _warped(coefficients, u)
        wave = waves(np.pi * (warped + margin) / span, size)
        basis, slopes = sd * wave.real, -sd * frequencies[:, None] * wave.imag
        rows = np.vstack([basis * information, weighted[:, :-1].T])
        cross = basis @ weighted
        matrix = np.block([[rows[:size] @ basis.T + np.eye(size), cross[:, :-1]], [cross[:, :-1].T, gram[:-1, :-1]]])
        linear = np.concatenate([cross[:, -1], gram[:-1, -1]])
        root = inverse_root(matrix)
        covariance = root @ root.T
        weights = covariance @ linear
        evidence = weights @ linear / dispersion / 2 + np.log(np.diag(root)).sum() - coefficients @ coefficients / 2
        slope = weights[:size] @ slopes
        by_time = (model.linear - weights @ rows) * slope / dispersion
        by_time -= np.einsum("kc,kc->c", covariance[:size] @ rows, slopes)
        by_variance = (weights[:size] ** 2 / dispersion + np.diag(covariance)[:size] - 1) / 2
        by_length = -((frequencies * length) ** 2)
        by_length -= variances @ by_length / variances.sum()
        moves = jacobian * slope[:, None]
        absorbed = root[:size].T @ (rows[:size] @ moves) + root[size:].T @ (rows[size:] @ moves)
        curvature[:] = ((moves.T * information) @ moves - absorbed.T @ absorbed) / dispersion
        gradient = np.concatenate([[by_variance.sum(), by_variance @ by_length], by_time @ jacobian - coefficients])
        return -evidence, -gradient

    length = float(np.clip(1.3 / prior.edf, 4 * span / (np.pi * size), 0.6))
    variance = min(prior.variance, model.smoother.largest_variance / 30)
    first = np.concatenate([[np.log(variance), np.log(length)], np.zeros(len(_PRIOR_SD))])
    bounds = [(first[0] - 6, first[0] + 6), (np.log(3 * span / (np.pi * size)), 0.0)] + [(-3, 3)] * len(_PRIOR_SD)
    offset = objective(first)[0]

    def shifted(x: Array) -> tuple[float, Array]:
        # The optimiser stops on relative change, so the objective is shifted to a size at which that means 0.05 nats.
        value, gradient = objective(x)
        return value - offset - 1000, gradient

    result = minimize(shifted, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 25, "ftol": 5e-5})
    coefficients = result.x[2:]
    # The warp's own information comes from the data, and from the number of weights whose spacing it sets.
    spacing = prior.edf * _BASIS.T @ _BASIS / len(_BASIS)
    volume = np.linalg.slogdet(np.eye(len(coefficients)) + spacing + curvature)[1]
    occam = float(_PRIOR_ODDS + (coefficients @ coefficients + volume) / 2)
    # The gain includes that from the amplitude and the length, so it is more than the warp can claim.
    return Warp(coefficients, occam) if -result.fun - 1000 > occam else None
