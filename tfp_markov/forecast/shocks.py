"""A filter for one volatility that its own shocks drive.

The log scale is a level plus a fast and a slow component. Each decays, and is pushed by the size and by the sign of
the last standardised error. A second copy of the filter, with typical gains in place of tuned ones, takes over
while it predicts better: a calm past would otherwise teach the filter to shrug off a crash.

Parameters are (9, ...), as `PRIOR` lists them. A state is (5, ...): the tuned components, those of the alert copy,
and the copy's lead. `elapsed` is the number of usual steps since the last error.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtbtrs
from scipy.signal import lfilter

from ..distributions import skewed
from ..parameters import Array

# Means and standard deviations of Normal priors, wide enough for daily to monthly shares, rates, currencies and oil.
PRIOR = np.array(
    [
        (0.0, 1.0),  # the level, against the usual size of the errors
        (np.log(0.015), 1.5),  # the log gain from an error's size: fast
        (np.log(0.012), 1.3),  # and slow
        (0.0, 0.035),  # the gain from its sign: fast
        (0.0, 0.008),  # and slow
        (np.log(10), 0.5),  # the log of the steps in which a component falls by a factor of e: fast
        (np.log(150), 0.8),  # and slow
        (1.7, 0.8),  # log(df - 2.1)
        (0.0, 0.25),  # artanh(skewness)
    ]
).T
LEVEL, SIZE, SIGN, MEMORY, DF, SKEW = 0, slice(1, 3), slice(3, 5), slice(5, 7), 7, 8
WIDTH = 5
# The alert copy's gains and memories: about those of RiskMetrics, whose variance takes 6% of each squared error.
_ALERT = np.array([-np.inf, np.log(0.03), 0.0, 0.0, np.log(10), np.log(250)])
# Its lead is its gain in log density over so many steps, with at most so much from one. At `_ODDS` it has half the say.
_LEAD_KEPT, _MOST_LEAD, _ODDS = float(np.exp(-1 / 150)), 5.0, 2.5
# Up to about this square, an error counts as in a GARCH model. Beyond it, its size counts by its logarithm.
_BEND = 8.0
# With this bend the alert copy follows RiskMetrics, which raises the log scale by log(1 + 0.06 z²) / 2, at any size.
_ALERT_BEND = 1 / 0.06
# Neither copy foresees a break, so each standard deviation beyond the first number adds to the lead, up to the second.
_BREAK, _MOST_BREAK = 7.0, 12.0
# The trapezoidal rule on these points integrates over noise with any tails.
_GRID = np.sinh(np.linspace(-6, 6, 121))
# Newton's method takes so many steps at once, and leaves an error of about the square of this tolerance.
_BLOCK, _TOLERANCE = 8192, 1e-6
# The tuning needs fewer digits, and starts near the solution.
_ROUGHLY = 3e-3
# Gains that raise the log-likelihood by less than this, half their number, are chance. The tuned copy is then still.
_EVIDENT, _STILL = 2.0, {1: -30.0, 2: -30.0, 3: 0.0, 4: 0.0}
# The tuning ends when no more than this is left to gain in the log posterior.
_NEGLIGIBLE, _MOST_ROUNDS = 0.05, 40
_NUDGE = 1e-6


def tails(parameters: Array) -> tuple[Array, Array]:
    """The degrees of freedom and the skewness."""
    return 2.1 + np.exp(parameters[DF]), np.tanh(parameters[SKEW])


def with_tails(parameters: Array, df: Any, skewness: Any) -> Array:
    """The parameters with other tails, which they broadcast with."""
    return np.array(np.broadcast_arrays(*parameters[:DF], np.log(np.maximum(df - 2.1, 1e-3)), np.arctanh(skewness)))


def quadrature(df: Any, skewness: Any) -> tuple[Array, Array]:
    """Points and weights, on a new first axis, that integrate over noise with these tails."""
    z = _GRID.reshape(-1, *[1] * np.ndim(skewness))
    weights = np.exp(skewed.log_density(z, df, skewness)) * np.sqrt(1 + z * z)
    return z, weights / weights.sum(axis=0)


def news(z: Array, bend: float = _BEND) -> tuple[Array, Array]:
    """The size of standardised errors, like z² near 0, and their sign, like z near 0 but bounded."""
    swollen = 1 + z * z / bend
    return bend * np.log(swollen), z / np.sqrt(swollen)


def _usual_news(parameters: Array, bend: float = _BEND) -> Array:
    """The expected `news`. Without it the level would depend on the gains."""
    z, weights = quadrature(*tails(parameters))
    return np.array([(weights * part).sum(axis=0) for part in news(z, bend)], parameters.dtype)


def or_zero(values: Array, errors: Array) -> Array:
    """The values, with zeros where the errors are missing."""
    return np.where(missing, 0.0, values) if (missing := np.isnan(errors)).any() else values


class _Recursion:
    """The two components under one set of parameters."""

    def __init__(self, parameters: Array, bend: float = _BEND) -> None:
        self.bend, self.usual = bend, _usual_news(parameters, bend)
        self.parameters, self.level, self.rates = parameters, parameters[LEVEL], np.exp(-parameters[MEMORY])
        self.size, self.sign = np.exp(parameters[SIZE]), parameters[SIGN]

    def decays(self, elapsed: Array) -> Array:
        return np.array([np.exp(-rate * elapsed) for rate in self.rates])

    def pushes(self, z: Array) -> Array:
        """What the errors add to the components. A missing one adds nothing."""
        size, sign = (part - usual for part, usual in zip(news(z, self.bend), self.usual))
        return or_zero(np.array([on_size * size + on_sign * sign for on_size, on_sign in zip(self.size, self.sign)]), z)

    def linearised(self, z: Array, decays: Array) -> tuple[Array, Array]:
        """The derivatives (2, steps) of `pushes` by the log scale, and the bands of the recursion of small changes."""
        z = or_zero(z, z)
        inverse = 1 / (1 + z * z / self.bend)
        slopes = -z * inverse * (2 * self.size[:, None] * z + self.sign[:, None] * np.sqrt(inverse))
        # The unknowns alternate between the components. Each has its effects on the next three in one row.
        bands, (fast, slow) = np.zeros((len(z), 2, 4)), decays[:, 1:] * slopes[:, :-1]
        bands[:-1, 0, 2], bands[:-1, 0, 3] = -decays[0, 1:] - fast, -slow
        bands[:-1, 1, 1], bands[:-1, 1, 2] = -fast, -decays[1, 1:] - slow
        return slopes, bands.reshape(-1, 4).T

    def solve(
        self, errors: Array, decays: Array, start: Array, guess: Array | None = None, tolerance: float = _TOLERANCE
    ) -> Array:
        """The components (2, steps) that each error meets, from the state `start` and a `guess` of their sums.

        A loop over steps is slow, so Newton's method solves for many at once. A step is final as soon as it and those
        before it have settled, so not even its last digit depends on later errors.
        """
        components, sums = np.empty(decays.shape), np.zeros(len(errors)) if guess is None else guess.copy()
        done, first = 0, decays[:, 0] * start
        while done < len(errors):
            rows = slice(done, done + _BLOCK)
            sums[done] = first.sum()
            z = errors[rows] * np.exp(-self.level - sums[rows])
            slopes, bands = self.linearised(z, decays[:, rows])
            known = decays[:, rows][:, 1:] * (self.pushes(z) - slopes * sums[rows])[:, :-1]
            found = _substitute(bands, np.column_stack([first, known])[None])[0]
            moves = found[0] + found[1] - sums[rows]
            settled = np.append(np.abs(moves[1:]) < tolerance, False).argmin() + 1
            components[:, rows] = found
            # Far from the solution the linear recursion may overshoot, or even overflow.
            sums[rows] += np.fmin(np.fmax(moves, -1.0), 1.0)
            done += int(settled)
            if done < len(errors):
                last = components[:, done - 1]
                first = decays[:, done] * (last + self.pushes(errors[done - 1] * np.exp(-self.level - last.sum())))
        return components


def _substitute(bands: Array, known: Array) -> Array:
    """Solves the linear recursion for each of several right-hand sides (count, 2, steps)."""
    interleaved = np.stack([known[:, 0], known[:, 1]], -1).reshape(len(known), -1)
    solved = dtbtrs(bands, interleaved.T, uplo="L", diag="U", overwrite_b=True)[0]
    return solved.T.reshape(len(known), -1, 2).transpose(0, 2, 1)


class Filter:
    """The tuned recursion and its alert copy."""

    def __init__(self, parameters: Array) -> None:
        alert = parameters.copy()
        alert.T[..., SIZE.start : MEMORY.stop] = _ALERT
        self.level, self.tails = parameters[LEVEL], tails(parameters)
        self.copies = _Recursion(parameters), _Recursion(alert, _ALERT_BEND)

    @property
    def usual_size(self) -> Array:
        """The expected size of an error, as `news` has it."""
        return self.copies[0].usual[0]

    def aged(self, state: Array, elapsed: Array) -> Array:
        """The state that the next error meets."""
        decays = np.concatenate([copy.decays(elapsed) for copy in self.copies])
        return np.concatenate([state[:4] * decays, state[4:]])

    def log_scale(self, aged: Array) -> Array:
        tuned, alert = aged[0] + aged[1], aged[2] + aged[3]
        return self.level + tuned + (1 + np.tanh((aged[4] - _ODDS) / 2)) / 2 * (alert - tuned)

    def updated(self, aged: Array, errors: Array) -> Array:
        """The state after the errors."""
        state, densities = np.empty((WIDTH, *errors.shape), aged.dtype), []
        for copy, own in zip(self.copies, (slice(0, 2), slice(2, 4))):
            log_scale = self.level + aged[own].sum(axis=0)
            z = errors * np.exp(-log_scale)
            state[own] = aged[own] + copy.pushes(z)
            densities.append(skewed.log_density(z, *self.tails) - log_scale)
        gain = (densities[1] - densities[0]).clip(-_MOST_LEAD, _MOST_LEAD) + (np.abs(z) - _BREAK).clip(0, _MOST_BREAK)
        state[4] = _LEAD_KEPT * aged[4] + or_zero(gain, errors)
        return state

    def run(self, errors: Array, elapsed: Array, start: Array) -> Array:
        """The states (5, steps) after each of one column's errors."""
        with np.errstate(over="ignore", invalid="ignore"):
            aged = [c.solve(errors, c.decays(elapsed), s) for c, s in zip(self.copies, (start[:2], start[2:4]))]
        # The lead moves no component, so it can be summed afterwards.
        states = self.updated(np.vstack([*aged, np.zeros(len(errors))]), errors)
        states[4] = lfilter([1.0], [1.0, -_LEAD_KEPT], states[4], zi=_LEAD_KEPT * start[4:])[0]
        return states


class _Trial:
    """How well one set of parameters predicts the errors."""

    def __init__(self, parameters: Array, errors: Array, elapsed: Array, guess: Array | None = None) -> None:
        self.recursion, self.parameters, self.elapsed = _Recursion(parameters), parameters, elapsed
        self.decays = self.recursion.decays(elapsed)
        self.components = self.recursion.solve(errors, self.decays, np.zeros(2), guess, _ROUGHLY)
        self.log_scale = parameters[LEVEL] + self.components.sum(axis=0)
        self.z = errors * np.exp(-self.log_scale)
        self.densities = skewed.log_density(self.z, *tails(parameters))
        self.log_likelihood = float((self.densities - self.log_scale).sum())

    @cached_property
    def sensitivities(self) -> Array:
        """The derivatives (9, steps) of the components' sum by the parameters."""
        recursion, both = self.recursion, np.eye(2)[:, :, None]
        slopes, bands = recursion.linearised(self.z, self.decays)
        size, sign = np.array(news(self.z)) - recursion.usual[:, None]
        pushes = np.zeros((len(self.parameters), *slopes.shape))
        pushes[LEVEL], pushes[SIZE], pushes[SIGN] = slopes, both * recursion.size[:, None] * size, both * sign
        for k in (DF, SKEW):
            moved = (_usual_news(self._nudged(k)) - recursion.usual) / _NUDGE
            pushes[k] = -(recursion.size * moved[0] + recursion.sign * moved[1])[:, None]
        known = np.zeros(pushes.shape)
        known[..., 1:] = self.decays[:, 1:] * pushes[..., :-1]
        known[MEMORY] = both * (recursion.rates[:, None] * self.elapsed * self.components)
        found = _substitute(bands, known)
        return found[:, 0] + found[:, 1]

    def scores(self) -> Array:
        """The derivatives (9, steps) of each step's log density."""
        wider = skewed.log_density(self.z * np.exp(-_NUDGE), *tails(self.parameters))
        on_scale = (wider - self.densities) / _NUDGE - 1
        scores = on_scale * self.sensitivities
        scores[LEVEL] += on_scale
        for k in (DF, SKEW):
            scores[k] += (skewed.log_density(self.z, *tails(self._nudged(k))) - self.densities) / _NUDGE
        return scores

    def _nudged(self, k: int) -> Array:
        return self.parameters + _NUDGE * (np.arange(len(self.parameters)) == k)


def tune(errors: Array, elapsed: Array, held: dict[int, float]) -> Array:
    """The parameters that best predict one column's errors, but for those that are `held` at a value."""
    seen, centre = ~np.isnan(errors), PRIOR[0].copy()
    errors, elapsed = errors[seen], np.diff(np.cumsum(elapsed)[seen], prepend=0)
    if not errors.any():
        return _holding(centre, held | _STILL)
    # The mean size is 0.8 standard deviations of Normal noise.
    centre[LEVEL] = np.log(np.abs(errors).mean() / 0.8)
    with np.errstate(all="ignore"):
        best = _mode(errors, elapsed, centre, centre, held)
        levels = centre[LEVEL] + np.linspace(-0.1, 0.3, 9)[:, None]
        constant = (skewed.log_density(errors / np.exp(levels), *tails(best.parameters)) - levels).sum(axis=1).max()
        if best.log_likelihood < constant + _EVIDENT:
            best = _mode(errors, elapsed, centre, best.parameters, held | _STILL)
    return best.parameters


def _holding(parameters: Array, held: dict[int, float]) -> Array:
    return np.array([held.get(k, value) for k, value in enumerate(parameters)])


def _mode(errors: Array, elapsed: Array, centre: Array, start: Array, held: dict[int, float]) -> _Trial:
    """The posterior mode, by Newton steps with the outer product of the scores as their curvature."""
    sd, free = PRIOR[1], np.setdiff1d(np.arange(len(centre)), list(held))

    def log_posterior(trial: _Trial) -> float:
        return trial.log_likelihood - np.square((trial.parameters - centre) / sd)[free].sum() / 2

    best = _Trial(_holding(start, held), errors, elapsed)
    for _ in range(_MOST_ROUNDS):
        scores = best.scores()[free] * sd[free, None]
        gradient = scores.sum(axis=1) - ((best.parameters - centre) / sd)[free]
        direction = np.linalg.solve(scores @ scores.T + np.eye(len(free)), gradient)
        if not gradient @ direction / 2 > _NEGLIGIBLE:
            break
        step = np.zeros(len(centre))
        step[free] = sd[free] * direction / max(np.abs(direction).max(), 1.0)
        for share in 0.4 ** np.arange(5):
            guess = best.components.sum(axis=0) + share * step @ best.sensitivities
            trial = _Trial(best.parameters + share * step, errors, elapsed, guess)
            if log_posterior(trial) > log_posterior(best):
                break
        else:
            break
        best = trial
    return best
