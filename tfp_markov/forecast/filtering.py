"""A filter for one drifting number, seen through a table of each step's log-likelihood.

The number is the sum of a rough part (Matérn-1/2) and a smooth one (Matérn-3/2). The state holds the rough part,
the smooth part and its slope. A prior is four numbers: the standard deviation and the length of each part.
"""

from math import exp, log, pi, sqrt
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgbsv
from scipy.optimize import minimize

from ..parameters import Array
from ..simulation.noise import Noise

# The values at which a table holds the log-likelihood, in units that the caller chooses.
_SPACING, _HALF = 0.3, 15
GRID = _SPACING * np.arange(-_HALF, _HALF + 1)
# Gauss and Hermite's nodes, with the logarithms of their weights for a function that lacks the Normal density.
_NODES = [(float(x), float(x * x / 2 + np.log(w))) for x, w in zip(*np.polynomial.hermite_e.hermegauss(5))]
# So many steps at a time are turned into Python's own numbers.
_BLOCK = 4096
# The tuning tries so many lengths. It follows up a second start if that is so close in log-likelihood.
_RUNGS, _CLOSE = 7, 3.0
# It ends when a round promises less than this, or after so many.
_NEGLIGIBLE, _MOST_ROUNDS = 0.05, 4


class Belief(NamedTuple):
    """Normal distributions of the state: `mean` (3, n) and `covariance` (3, 3, n)."""

    mean: Array
    covariance: Array

    @classmethod
    def stationary(cls, prior: Array) -> Belief:
        """What is known before any data, for priors (4, n)."""
        variances = prior[[0, 2, 2]] ** 2
        return cls(np.zeros(variances.shape), np.eye(3)[..., None] * variances)

    def take(self, rows: Array) -> Belief:
        return Belief(self.mean[..., rows], self.covariance[..., rows])

    @property
    def value(self) -> Array:
        return self.mean[0] + self.mean[1]

    @property
    def variance(self) -> Array:
        return self.covariance[0, 0] + 2 * self.covariance[0, 1] + self.covariance[1, 1]

    def after(self, gaps: Array, prior: Array) -> Belief:
        """The beliefs once the times `gaps` have passed without data."""
        moves, noise = _transitions(gaps, prior)
        carried = np.einsum("ijn,jkn,lkn->iln", moves, self.covariance, moves)
        return Belief((moves * self.mean).sum(axis=1), carried + noise)


def _transitions(gaps: Array, prior: Array) -> tuple[Array, Array]:
    """What multiplies the state and the covariance that it gains, each (3, 3, gaps); Särkkä and Solin (2019), 12.3."""
    elapsed, (moves, noise) = gaps / prior[3], np.zeros((2, 3, 3, len(gaps)))
    decay = np.exp(-elapsed)
    moved = decay * elapsed
    moves[0, 0], moves[1:, 1:] = np.exp(-gaps / prior[1]), [[decay + moved, moved], [-moved, decay - moved]]
    noise[0, 0], noise[1, 2], noise[2, 1] = 1 - moves[0, 0] ** 2, 2 * moved**2, 2 * moved**2
    noise[1, 1], noise[2, 2] = 1 - moves[1, 1] ** 2 - moved**2, 1 - moves[2, 2] ** 2 - moved**2
    return moves, noise * prior[[0, 2, 2], None, None] ** 2


def run(table: Array, gaps: Array, prior: Array, start: Belief | None = None) -> Belief:
    """The belief before the first step and after each. `table` is (steps, grid); `gaps` lead up to each step."""
    return _scored(table, gaps, prior, start)[0]


def _scored(table: Array, gaps: Array, prior: Array, start: Belief | None = None) -> tuple[Belief, float]:
    """`run`, and the log-likelihood of its predictions but for a constant.

    One step follows from another, so the loop runs on Python's own numbers: as fast as XLA's, with nothing to compile.
    """
    start, score = start or Belief.stationary(prior[:, None]), 0.0
    blocks = [np.append(start.mean, start.covariance[np.triu_indices(3)])[None]]
    for first in range(0, len(table), _BLOCK):
        moves, noise = _transitions(gaps[first : first + _BLOCK], prior)
        steps = np.vstack([moves[[0, 1, 1, 2], [0, 1, 2, 2]], noise[[0, 1, 1, 2], [0, 1, 2, 2]]]).T.tolist()
        # r, s and v are the rough part, the smooth part and its slope, and pairs of them are covariances.
        (r, s, v, rr, rs, rv, ss, sv, vv), found = blocks[-1][-1].tolist(), []
        for row, (a, b, c, d, on_rr, on_ss, on_sv, on_vv) in zip(table[first : first + _BLOCK].tolist(), steps):
            r, s, v = a * r, b * s + c * v, d * v - c * s
            rr, rs, rv = a * a * rr + on_rr, a * (b * rs + c * rv), a * (d * rv - c * rs)
            e, f, g, h = b * ss + c * sv, b * sv + c * vv, d * sv - c * ss, d * vv - c * sv
            ss, sv, vv = b * e + c * f + on_ss, d * f - c * e + on_sv, d * h - c * g + on_vv
            variance = rr + 2 * rs + ss
            move, left, gain = _update(row, r + s, variance)
            score += gain
            e, f, g, h = (rr + rs) / variance, (rs + ss) / variance, (rv + sv) / variance, left - variance
            r, s, v = r + e * move, s + f * move, v + g * move
            rr, rs, rv = rr + e * e * h, rs + e * f * h, rv + e * g * h
            ss, sv, vv = ss + f * f * h, sv + f * g * h, vv + g * g * h
            found.append((r, s, v, rr, rs, rv, ss, sv, vv))
        blocks.append(np.array(found))
    numbers = np.concatenate(blocks).T
    return Belief(numbers[:3], numbers[np.array([[3, 4, 5], [4, 6, 7], [5, 7, 8]])]), score


def _update(row: list[float], value: float, variance: float) -> tuple[float, float, float]:
    """How far one step moves the mean of the number, the variance that it leaves, and its log-likelihood."""
    # A Newton step finds the posterior roughly. Quadrature around that gives its moments.
    here, u, first, second, third = _look_up(row, value)
    rough = variance / (1 + variance * max(-(second + u * third) / _SPACING**2, 0.0))
    centre, sd = rough * (first + u * (second + u * third / 2)) / _SPACING, sqrt(rough)
    if abs(third) < -1e-9 * second:  # for a parabola that step is exact
        return centre, rough, here + (centre * centre / rough + log(2 * pi * rough / variance)) / 2
    logs = [_look_up(row, value + (at := centre + sd * x))[0] - at * at / (2 * variance) + w for x, w in _NODES]
    largest, total, mean, square = max(logs), 0.0, 0.0, 0.0
    for own, (x, _) in zip(logs, _NODES):
        total, mean, square = total + (weight := exp(own - largest)), mean + weight * x, square + weight * x * x
    mean /= total
    # After an extreme step one node takes all the weight, which says little about the variance.
    left = rough * max(square / total - mean * mean, 0.5)
    return centre + sd * mean, left, largest + log(total * sqrt(rough / variance))


def _look_up(row: list[float], at: float) -> tuple[float, float, float, float, float]:
    """The cubic through the four nearest entries, flat beyond the grid: its value, the distance in cells from the
    second of them, and its three derivatives at that one."""
    position = at / _SPACING + _HALF
    if 1.0 <= position < 2 * _HALF - 1:
        cell = int(position)
    else:
        position, cell = (max(position, 0.0), 1) if position < 1 else (min(position, 2 * _HALF), 2 * _HALF - 2)
    before, here, after, last = row[cell - 1 : cell + 3]
    second, third, u = before - 2.0 * here + after, last - 3.0 * (after - here) - before, position - cell
    first = (after - before) / 2.0 - third / 6.0
    return here + u * (first + u * (second / 2.0 + u * third / 6.0)), u, first, second, third


def tune(table: Array, gaps: Array, size: float, rough: bool = False) -> Array:
    """The prior with the best one-step predictive likelihood, for a number that varies by about `size`.

    The filter treats each step as a Normal observation, and those give the likelihood of any prior in one banded solve.
    That proposes a prior, and the filter itself judges it. A `rough` search only tries a few.
    """
    usual, span = np.median(gaps[gaps > 0]), gaps.sum()
    sizes, lengths = (size / 30, 4 * size), (usual, 3 * span)
    bounds = np.log([sizes, lengths, (size / 30, 20 * size), (min(10 * usual, span), 3 * span)])
    # The likelihood may peak for a smooth number, a rough one, or a smooth one with noise. Each has its ladder.
    ladders = np.array(
        [
            [
                (size / 5, length, size, length),
                (size, length, size / 5, length),
                (0.6 * size, 1.5 * usual, size, length),
            ]
            for length in np.geomspace(min(10 * usual, span), span, _RUNGS)
        ]
    )
    ladders = np.log(ladders).clip(*bounds.T).swapaxes(0, 1)

    def pull(point: Array) -> float:
        """A slight pull to the middle settles what the data leave open."""
        return ((point - bounds.mean(axis=1)) ** 2).sum() / 50

    def tried(point: Array) -> _Trial:
        beliefs, score = _scored(table, gaps, np.exp(point))
        return _Trial(point, pull(point) - score, _as_normal(beliefs, gaps, np.exp(point)))

    def loss(point: Array, normal: Array, base: float = 0.0) -> float:
        return np.nan_to_num(pull(point) - _log_likelihood(normal, gaps, np.exp(point)) - base, nan=np.inf)

    def improved(best: _Trial) -> _Trial:
        reach, options = np.ptp(bounds), {"ftol": _NEGLIGIBLE / 3, "gtol": 2 * _NEGLIGIBLE, "eps": 1e-4}
        for _ in range(_MOST_ROUNDS):
            near = np.clip(best.point[:, None] + [-reach, reach], bounds[:, :1], bounds[:, 1:])
            given = best.normal, loss(best.point, best.normal)
            found = minimize(loss, best.point, given, bounds=near, options=options)
            if -found.fun < _NEGLIGIBLE:
                break
            if (trial := tried(found.x)).loss > best.loss:
                reach = np.abs(trial.point - best.point).max() / 3
            elif abs(trial.loss - best.loss - found.fun) < _NEGLIGIBLE:  # the proposal was exact
                return trial
            else:
                best = trial
        return best

    normal = tried(bounds.mean(axis=1)).normal
    starts = [tried(min(ladder, key=lambda point: loss(point, normal))) for ladder in ladders[: 2 if rough else 3]]
    first, *others = sorted(starts, key=lambda trial: trial.loss)
    rivals = [first, *(trial for trial in others[:1] if trial.loss < first.loss + _CLOSE)]
    return np.exp(min([first] if rough else map(improved, rivals), key=lambda trial: trial.loss).point)


class _Trial(NamedTuple):
    """The logarithms of a prior, how badly it predicts, and the steps `_as_normal` under it."""

    point: Array
    loss: float
    normal: Array


def _as_normal(beliefs: Belief, gaps: Array, prior: Array) -> Array:
    """For each step, the slope at zero and the curvature of a parabola that would move the filter as the step did."""
    before, after = beliefs.take(np.arange(len(gaps))).after(gaps, prior), beliefs.take(np.arange(len(gaps)) + 1)
    curvatures = np.maximum(1 / after.variance - 1 / before.variance, 0.0)
    return np.array([(after.value - before.value) / before.variance + curvatures * after.value, curvatures])


def _log_likelihood(observations: Array, gaps: Array, prior: Array) -> float:
    """The log of the prior mean of the exponentials of such parabolas.

    The unknowns of a step are three multipliers of its transition and its standardised state. So no covariance is
    inverted, and gaps may be zero. The system is symmetric, and its determinant is that of I + covariance @ curvature.
    """
    (slopes, curvatures), sds = observations, prior[[0, 2]]
    moves, noise = _transitions(gaps, np.array([1.0, prior[1], 1.0, prior[3]]))
    noise[..., 0] = np.eye(3)
    # As LAPACK stores four bands on each side, by (step, unknown) of the column and then 8 + row - column.
    bands, known = np.zeros((len(gaps), 6, 13)), np.zeros((len(gaps), 6))
    bands[:, :3, 11] = bands[:, 3:, 5] = 1.0
    for i, j in ((0, 0), (1, 1), (1, 2), (2, 1), (2, 2)):
        bands[:, j, 8 + i - j] = -noise[i, j]
        bands[:-1, 3 + j, 11 + i - j] = bands[1:, i, 5 + j - i] = -moves[i, j, 1:]
    for i, j in np.ndindex(2, 2):
        bands[:, 3 + j, 8 + i - j] = curvatures * (sds[i] * sds[j])
    known[:, 3:5] = slopes[:, None] * sds
    factors, _, solution, _ = dgbsv(4, 4, bands.reshape(-1, 13).T, known.ravel(), overwrite_ab=True)
    return float(np.sum(known.ravel() * solution) - np.log(np.abs(factors[8])).sum()) / 2


def draw(start: Belief, gaps: Array, prior: Array, count: int, random: np.random.Generator) -> Array:
    """Paths (count, steps) of the number, from one belief onward."""
    (moves, covariances), noise, paths = _transitions(gaps, prior), Noise(random), np.empty((len(gaps), count))
    state = start.mean + _root(start.covariance)[0] @ noise.take(1, 3, count)[0]
    for step, (move, shock) in enumerate(zip(np.moveaxis(moves, -1, 0).copy(), _root(covariances))):
        state = move @ state + shock @ noise.take(1, 3, count)[0].astype(float)
        paths[step] = state[0] + state[1]
    return paths.T


def _root(covariance: Array) -> Array:
    variances, directions = np.linalg.eigh(np.moveaxis(covariance, -1, 0))
    return directions * np.sqrt(np.maximum(variances, 0.0))[:, None, :]
