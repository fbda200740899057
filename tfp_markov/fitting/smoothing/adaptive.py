"""An adaptive spline: a prior under which a curve is quick in one place and slow in another.

The curve's third derivative is white noise, whose log variance is itself a curve: a random walk that takes one step for
each effective degree of freedom. The knots follow the resulting bandwidth. That keeps the equations small and well
conditioned, where a knot in every cell would need penalties beyond the range of a float's precision.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg.lapack import dpbtrf, dpbtrs, dpttrf, dpttrs, dtbtrs
from scipy.ndimage import maximum_filter1d

from ...parameters import Array
from .priors import Prior
from .working import WorkingCurve

# Cubic pieces. A higher order gains 7% on smooth oscillations, and loses more beside jumps and peaks.
_ORDER = 3
# The knots for each effective degree of freedom, and the fewest in all.
_KNOTS_PER_EDF, _FEWEST_KNOTS = 2.5, 8
# Until the knots are laid anew, after so many rounds, the degrees of freedom of a piece stay between these.
_ROUNDS_PER_LAYOUT, _PIECE_EDF = 4, (0.03, 2.0)
# In one place a curve may be this many times as quick as it may be on average.
_QUICKEST = 4
# The layouts that a roughness is tuned over, at first and later.
_FIRST_LAYOUTS, _LATER_LAYOUTS = 7, 2
# The standard deviation of a step of the log variance: at first, and its range. Steps are over-relaxed and bounded.
_FIRST_SPREAD, _SPREADS, _RELAXATION, _LONGEST_STEP = 2.4, (0.5, 5.0), 1.3, 3.0
# Minus the log prior odds of this prior, with its level and spread, against all the stationary ones.
_OCCAM = 5.0
# The pieces on either side that count as near: about one degree of freedom.
_NEAR_PIECES = 2
_PAIRS = [(i, j) for i in range(_ORDER + 1) for j in range(i, _ORDER + 1)]


@dataclass(frozen=True, eq=False)
class Roughness:
    """The log variance of the third derivative at standard times `u`, in units of the dispersion.

    `spread` is the standard deviation of its random walk, and `occam` minus its log Occam factor.
    """

    u: Array
    log_variances: Array
    spread: float = _FIRST_SPREAD
    occam: float = 0.0

    @classmethod
    def even(cls, working: WorkingCurve, edf: float) -> Roughness:
        """The roughness that spreads so many degrees of freedom evenly over the steps, at most half of one a cell."""
        grid = working.grid
        rates = np.minimum(edf * grid.counts / grid.counts.sum(), 0.5) / grid.widths
        return cls(grid.u, _log_variance(rates, np.log(working.information / grid.widths)))

    def widened(self) -> Roughness:
        """That of a band. Where a burst fades, the evidence cuts it short, so a piece may be as rough as any near."""
        return replace(self, log_variances=maximum_filter1d(self.log_variances, 2 * _NEAR_PIECES + 1))

    def at(self, u: Array) -> Array:
        return np.interp(u, self.u, self.log_variances)


def _rate(log_variance: Array, log_information: Array) -> Array:
    """The effective degrees of freedom per unit of time, given the information per unit of time.

    It is the integral over all frequencies of the share that is signal, 1 / (1 + frequency⁶ / (variance information)).
    """
    return np.exp((log_variance + log_information) / (2 * _ORDER)) / 3


def _log_variance(rate: Array, log_information: Array) -> Array:
    return 2 * _ORDER * np.log(3 * rate) - log_information


class Spline:
    """The family of one prior: cubic B-splines with the knots and the penalty of a `roughness`.

    Three of the weights have a wide prior `variance`, which makes the prior proper.
    """

    def __init__(self, working: WorkingCurve, roughness: Roughness) -> None:
        grid, information = working.grid, working.information
        self.u, self.information, self.roughness = grid.u, information, roughness
        self.variance = 2 * working.values.var() / working.dispersion + 10 / information.sum()
        most = _QUICKEST * working.most_edf / grid.counts.sum()
        widths = np.gradient(grid.u)
        log_information = np.log(information / widths)
        rates = np.minimum(_rate(roughness.at(grid.u), log_information), most * grid.counts / widths)
        pieces = np.append(0.0, np.cumsum(np.minimum(np.maximum(_KNOTS_PER_EDF * rates, _FEWEST_KNOTS) * widths, 1.0)))
        between = np.concatenate([grid.u[:1], (grid.u[1:] + grid.u[:-1]) / 2, grid.u[-1:]])
        knots = np.interp(np.linspace(0, pieces[-1], int(pieces[-1]) + 2), pieces, between)
        self.lengths, self.middles = np.diff(knots), (knots[1:] + knots[:-1]) / 2
        # What a piece spans counts, since the information of single cells may differ greatly.
        totals = (np.interp(knots, between, np.append(0.0, np.cumsum(one))) for one in (information, grid.counts))
        spanned, steps = map(np.diff, totals)
        self.log_information = np.log(np.maximum(spanned, 1e-300) / self.lengths)
        least, largest = _PIECE_EDF[0], np.clip(most * steps, _PIECE_EDF[0], _PIECE_EDF[1])
        self.limits = [_log_variance(edf / self.lengths, self.log_information) for edf in (least, largest)]

        beyond = np.arange(1, _ORDER + 1)
        knots = np.concatenate(
            [knots[0] - self.lengths[0] * beyond[::-1], knots, knots[-1] + self.lengths[-1] * beyond]
        )
        self.basis = BSpline.design_matrix(grid.u, knots, _ORDER, extrapolate=True)
        self.size = size = len(self.lengths) + _ORDER
        self.values, self.first = self.basis.data.reshape(-1, _ORDER + 1).T, self.basis.indices[:: _ORDER + 1]
        # Symmetric matrices are held as LAPACK's lower bands: entry (k + d, k) is at [d, k].
        self.gram = np.zeros((_ORDER + 1, size))
        for i, j in _PAIRS:
            self.gram[j - i] += np.bincount(self.first + i, information * self.values[i] * self.values[j], size)
        self.pinned = [0, size // 2, size - 1]
        self.gram[0, self.pinned] += 1 / self.variance
        self.knots, self.differences = knots, _third_derivative(knots) * np.sqrt(self.lengths)
        self.log_variances = np.clip(roughness.at(self.middles), *self.limits)

    def factor(self, log_variances: Array) -> Array:
        """The Cholesky factor of the weights' posterior precision."""
        precision, scaled = self.gram.copy(), self.differences * np.exp(-log_variances)
        for i, j in _PAIRS:
            precision[j - i, i : i + len(log_variances)] += scaled[i] * self.differences[j]
        # Where the information differs by many orders of magnitude, rounding may cost definiteness.
        for jitter in (0.0, 1e-10, 1e-6, 1e-2):
            precision[0] *= 1 + jitter
            factor, failed = dpbtrf(precision, lower=1)
            if not failed:
                return factor
        raise np.linalg.LinAlgError("The spline's precision is not positive definite.")

    @cached_property
    def _factor(self) -> Array:
        return self.factor(self.log_variances)

    @cached_property
    def baseline(self) -> Array:
        # The prior's determinant is that of the differences and the pinned weights. Its second part is seen in the
        # weights of the quadratics, which the differences leave free. Those are symmetric functions of the knots.
        a, b, c = (self.knots[shift : shift + self.size] - self.knots[_ORDER] for shift in range(1, _ORDER + 1))
        quadratics = np.column_stack([np.ones(self.size), a + b + c, a * b + a * c + b * c])
        pinned, first = (np.linalg.slogdet(quadratics[rows])[1] for rows in (self.pinned, [0, 1, 2]))
        prior = np.log(self.differences[-1]).sum() + pinned - first
        prior -= (self.log_variances.sum() + _ORDER * np.log(self.variance)) / 2
        return np.array([prior - np.log(self._factor[0]).sum() - self.roughness.occam])

    @cached_property
    def marginal(self) -> Array:
        """The posterior variance in each cell."""
        band = _inverse_band(self._factor)
        terms = [(1 + (i < j)) * self.values[i] * self.values[j] * band[j - i, self.first + i] for i, j in _PAIRS]
        return np.sum(terms, axis=0)

    @cached_property
    def edf(self) -> Array:
        return np.array([self.marginal @ self.information])

    def solve(self, columns: Array) -> Array:
        return self.basis @ dpbtrs(self._factor, self.basis.T @ columns, lower=1)[0]

    def reduce(self, columns: Array) -> Array:
        whitened = dtbtrs(self._factor, self.basis.T @ columns, uplo="L")[0]
        return (whitened.T @ whitened)[None]

    def prior(self, number: int) -> Prior:
        """Its chain has the posterior's variances, and correlations that sum to the same over time."""
        rates = np.interp(self.u, self.middles, _rate(self.log_variances, self.log_information))

        def chain() -> tuple[Array, Array]:
            return np.sqrt(self.marginal), np.exp(-(rates[1:] + rates[:-1]) * np.diff(self.u))

        return Prior(self.solve, np.zeros((len(self.u), 0)), chain, self.edf[0], self.variance, 1 / max(rates[-1], 1))

    def scored(self, weighted: Array, gram: Array, dispersion: float) -> Roughness:
        """The roughness after some scoring steps on the evidence. `weighted` and `gram` are `LinearModel.system`'s."""
        log_variances, spread, count = self.log_variances, self.roughness.spread, len(self.lengths)
        projected = self.basis.T @ weighted
        for _ in range(_ROUNDS_PER_LAYOUT):
            factor, precisions = self.factor(log_variances), np.exp(-log_variances)
            solved, band = dpbtrs(factor, projected, lower=1)[0], _inverse_band(factor)
            reduced = gram[:-1] - projected[:, :-1].T @ solved
            weights = solved[:, -1] - solved[:, :-1] @ np.linalg.lstsq(reduced[:, :-1], reduced[:, -1])[0]
            # MacKay's terms: the squared size of each piece's shock, and the share of its variance that the data fix.
            shocks = sum(self.differences[i] * weights[i : i + count] for i in range(_ORDER + 1))
            squares, d = shocks**2 * precisions / dispersion, self.differences
            left = sum((1 + (i < j)) * d[i] * d[j] * band[j - i, i : i + count] for i, j in _PAIRS)
            shares = np.clip(1 - left * precisions, 1e-6, 1.0)
            edf = np.minimum(_rate(log_variances, self.log_information) * self.lengths, 1.0)
            walk = 2 / (spread**2 * (edf[1:] + edf[:-1]))
            pull = np.diff(walk * np.diff(log_variances), prepend=0.0, append=0.0)
            step = dpttrs(*dpttrf(_with_walk((shares + squares) / 4, walk), -walk)[:2], (squares - shares) / 2 + pull)[
                0
            ]
            step = np.clip(_RELAXATION * step, -_LONGEST_STEP, _LONGEST_STEP)
            log_variances = np.clip(log_variances + step, *self.limits)
        # Laplace's approximation for the walk. Each degree of freedom tells 5/12 about its log variance.
        diagonal, size = _with_walk(shares * 5 / 12, walk), walk @ np.diff(log_variances) ** 2
        forward, backward = dpttrf(diagonal, -walk)[0], dpttrf(diagonal[::-1], -walk[::-1])[0][::-1]
        occam = _OCCAM + (size + np.log(forward).sum() - np.log(walk).sum()) / 2
        learned = np.sum(shares * 5 / 12 / (forward + backward - diagonal)) - 1
        spread = float(np.clip(spread * np.sqrt(size / max(learned, 0.1)), *_SPREADS))
        return Roughness(self.middles, log_variances, spread, float(occam))


def tuned(roughness: Roughness, working: WorkingCurve, weighted: Array, gram: Array) -> Roughness:
    """The roughness of the highest evidence that is reached from this one."""
    for _ in range(_LATER_LAYOUTS if roughness.occam else _FIRST_LAYOUTS):
        roughness = Spline(working, roughness).scored(weighted, gram, working.dispersion)
    return roughness


def _with_walk(information: Array, walk: Array) -> Array:
    """The diagonal of the precision of values with this `information`, whose differences have the precisions `walk`."""
    return information + np.append(walk, 0.0) + np.append(0.0, walk)


def _third_derivative(knots: Array) -> Array:
    """The third derivative on each piece as a combination (4, pieces) of its four weights, by de Boor's recursion."""
    size = len(knots) - _ORDER - 1
    result = np.ones((1, size))
    for order in range(1, _ORDER + 1):
        zeros = np.zeros((1, size - order))
        result = np.vstack([zeros, result[:, 1:]]) - np.vstack([result[:, :-1], zeros])
        result *= (_ORDER + 1 - order) / (knots[_ORDER + 1 : _ORDER + 1 + size - order] - knots[order:size])
    return result


def _inverse_band(factor: Array) -> Array:
    """The band of a matrix's inverse from its Cholesky factor. Takahashi's recursion is one triangular system."""
    (rows, size), reach = factor.shape, _ORDER * (_ORDER + 1)
    system, right = np.zeros((reach + 1, (size + _ORDER) * rows), order="F"), np.zeros((size + _ORDER, rows))
    right[:size, 0], multipliers = factor[0] ** -2, factor[1:] / factor[0]
    for j in range(rows):
        for i in range(1, rows):
            distance = min(i, j) * rows + abs(i - j) - j
            system[reach - distance, j + distance :: rows][:size] = multipliers[i - 1]
    return dtbtrs(system, right.reshape(-1, 1), diag="U")[0].reshape(-1, rows)[:size].T
