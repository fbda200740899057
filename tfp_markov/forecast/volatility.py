"""The noise of a forecast: each column's scale, their correlations and the tails, all from past errors alone.

An error is a step's distance from its mean, in the standard deviations of a model whose scale is held at its level.
A state is one row of numbers: those of `shocks` for each column, those of `correlations`, of `tails` and of `echo`.
"""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..distributions import noise, skewed
from ..distributions.information import unwrap
from ..parameters import Array
from . import correlations, echo, shocks
from .correlations import Correlations
from .echo import Echo
from .tails import Tails, best_skewness

# Gaps between steps up to this quantile are closures, such as weekends and nights, and count as one step.
_CLOSURES = 0.999
# So many entries of matrices are factorised at once.
_ENTRIES = 1 << 20


@dataclass(frozen=True, eq=False)
class Volatility:
    """The `parameters` (9, columns) of the scales' filters, and the `df` and `skewness` of the noise.

    `gaps` are the mean time between steps and the longest closure. `reference` is the Cholesky factor of the model's
    own usual correlations. Unless the filter follows `correlations`, it leaves them alone, as it does `given_tails`.
    The scale of a single column may have an `echo`.
    """

    parameters: Array
    df: float
    skewness: Array
    gaps: Array
    reference: Array
    given_tails: bool
    correlations: Correlations | None = None
    echo: Echo | None = None

    @cached_property
    def _filter(self) -> shocks.Filter:
        return shocks.Filter(self.parameters)

    @property
    def _tails(self) -> Tails:
        return Tails(self.df, self.skewness)

    @property
    def _shapes(self) -> list[tuple[int, ...]]:
        size = len(self.reference)
        return [(shocks.WIDTH, size), self.correlations.empty.shape if self.correlations else (0,), (1 + size,)]

    @property
    def empty(self) -> Array:
        """The state before any data."""
        return np.zeros(sum(map(np.prod, self._shapes)) + (self.echo.season if self.echo else 0))

    def _split(self, states: Array) -> tuple[Array, Array, Array]:
        """Views of states (rows, numbers): the scales' (5, rows, columns), the correlations' and the tails'."""
        parts = np.split(states, np.cumsum([np.prod(shape) for shape in self._shapes]), axis=1)
        scales, pairs, tails = (part.reshape(len(states), *shape) for part, shape in zip(parts, self._shapes))
        return scales.swapaxes(0, 1), pairs, tails

    def _echoes(self, states: Array) -> Array:
        """A view of the echo's part of states (rows, numbers)."""
        return states[:, sum(map(np.prod, self._shapes)) :]

    def _elapsed(self, gaps: Array) -> Array:
        return 1 + np.maximum(gaps - self.gaps[1], 0) / self.gaps[0]

    def _scales(self, states: Array, gaps: Array) -> Array:
        """The factors (rows, columns) on the standard deviations of steps `gaps` after the `states`, without echo."""
        return np.exp(self._filter.log_scale(self._filter.aged(self._split(states)[0], self._elapsed(gaps)[:, None])))

    def _factors(self, pairs: Array) -> Array:
        return self.correlations.factor(pairs) if self.correlations else self.reference[None]

    def _run(self, errors: Array, gaps: Array, start: Array, times: Array | None = None) -> tuple[Array, Array, Array]:
        """`run`, with the errors over their scales, and those whitened."""
        states = np.tile(start, (len(errors) + 1, 1))
        (scales, pairs, tails), elapsed = self._split(states), self._elapsed(gaps)
        for column, parameters in enumerate(self.parameters.T):
            scales[:, 1:, column] = shocks.Filter(parameters).run(errors[:, column], elapsed, scales[:, 0, column])
        z = errors / self._scales(states[:-1], gaps)
        if self.echo:
            echoes = self._echoes(states)
            echoes[:] = self.echo.run(z[:, 0], elapsed, echoes[0], self._filter.usual_size)
            z /= np.exp(echoes[:-1, :1])
        if self.correlations:
            pairs[1:] = self.correlations.run(z, pairs[0], times)
        parts = 1 + z.size * z.shape[1] // _ENTRIES
        blocks = zip(np.array_split(pairs[:-1], parts), np.array_split(z, parts))
        white = np.concatenate([correlations.whitened(self._factors(own), block) for own, block in blocks])
        if not self.given_tails:
            tails[1:] = self._tails.run(white, tails[0])
        return states, z, white

    def run(self, errors: Array, gaps: Array, start: Array, times: Array | None = None) -> Array:
        """The state `start`, and the state after each of the errors (steps, columns), which end at the `times`."""
        return self._run(errors, gaps, start, times)[0]

    def law(self, distribution: Any, states: Array, gaps: Array) -> Any:
        """`distribution` with the noise that follows the `states`. Its batch holds all their steps once or more."""
        (mean, sd), scales, size = noise.moments(distribution), self._scales(states, gaps), len(self.reference)
        factor, (_, pairs, tails) = np.reshape(sd, (-1, len(states), size, size)), self._split(states)
        if self.echo:
            scales *= np.exp(self._echoes(states)[:, :1])
        if self.correlations:
            # A step after a missing value has correlations of its own, so they are changed and not replaced.
            sds = np.linalg.norm(factor, axis=-1, keepdims=True)
            factor = sds * (self._factors(pairs) @ np.linalg.inv(self.reference) @ (factor / sds))
        shape = (np.tile(part, (len(factor), 1)) for part in self._tails.at(tails))
        parts = (scales[..., None] * factor).reshape(-1, size, size), *shape
        return noise.replaced(distribution, mean, *(tf.constant(part if size > 1 else part.ravel()) for part in parts))

    def draw(
        self, states: Array, gaps: Array, paths: int, random: np.random.Generator, normals: Array | None = None
    ) -> Array:
        """Noise (states * paths, steps, columns) that stands in for the model's standard Normal numbers.

        Each path feeds its own errors back, but keeps the tails of its state. `gaps` (states, steps) lead up to the
        end of each step. `normals`, in the layout of the result, drive the noise if they are given.
        """
        (scales, pairs, tails), size = self._split(states), len(self.reference)
        df, skewness = (part[:, None] for part in self._tails.at(tails))
        # The filter must expect these tails, or its level would wander off.
        # Single precision halves the time, and its error is far below that of the draws' number.
        own = shocks.Filter(shocks.with_tails(self.parameters[:, None, None], df, skewness).astype(np.float32))
        scales, df, skewness = (part.astype(np.float32) for part in (scales, df, skewness))
        scales, pairs, shape = scales[:, :, None], pairs[:, None], (len(states), paths, size)
        drawn, whitening = np.empty((gaps.shape[1], len(states) * paths, size)), np.linalg.inv(self.reference).T
        # How many numbers a chi-squared draw uses up depends on `df`, so each state has a stream of its own.
        streams = list(zip(random.spawn(len(states)), df.ravel()))
        echoes = deque(self._echoes(states).T[..., None, None].astype(np.float32))
        for step, elapsed in enumerate(self._elapsed(gaps).T.astype(np.float32)):
            if size == 1 and normals is None:  # by Bailey's (1994) polar method, in a fifth of the time
                tail, turn, side = random.random((3, *shape), np.float32)
                z = np.sqrt((df - 2) * (np.exp(np.log(1 - tail) * (-2 / df)) - 1)) * np.cos(2 * np.pi * turn)
            else:
                z = random.standard_normal(shape) if normals is None else normals[:, step].reshape(shape)
                z = z * np.sqrt((df - 2) / np.array([stream.chisquare(n, (paths, 1)) for stream, n in streams]))
                side = random.random(shape)
            z = skewed.skewed(z.astype(np.float32, copy=False), side, df, skewness)
            z = z if size == 1 else np.einsum("...ij,...j->...i", self._factors(pairs), z).astype(np.float32)
            scales = own.aged(scales, elapsed[:, None, None])
            errors = z * np.exp(own.log_scale(scales))
            if self.echo:
                errors *= np.exp(now := echoes.popleft())
                echoes.append(self.echo.following(now, z, own.usual_size))
            drawn[step] = errors.reshape(-1, 1) if size == 1 else np.dot(errors.reshape(-1, size), whitening)
            if step + 1 < len(drawn):
                scales = own.updated(scales, errors)
                pairs = self.correlations.updated(pairs, z) if self.correlations else pairs
        return drawn.swapaxes(0, 1)


def standardised(distribution: Any, steps: Steps, count: int, shares: Array | None = None) -> tuple[Array, Array]:
    """The errors (count, steps, columns) of noise whose batch holds the steps `count` times.

    Also the sum of its correlation matrices, in which steps after a missing value hardly count. With `shares`
    (2, steps), the means lie so far along the line from the first of two to the second.
    """
    size = steps.y[0].size
    mean, factor = (np.asarray(part) for part in noise.moments(distribution))
    factor = factor.reshape(count, steps.size, size, size)
    sd, outcomes = np.linalg.norm(factor, axis=-1), np.reshape(unwrap(distribution)[1](steps.y), (steps.size, size))
    mean = mean.reshape(sd.shape)
    mean = mean if shares is None else mean[0] + shares[..., None] * (mean[1] - mean[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        errors, unit = (outcomes - mean) / sd, np.nan_to_num(factor[0] / sd[0, ..., None])
    seen = np.isfinite(errors) if steps.observed is None else np.isfinite(errors) & steps.observed
    weights = np.ones(steps.size) if steps.known is None else steps.known.all(axis=1) + 1e-6
    return np.where(seen, errors, np.nan), np.tensordot(weights[:, None, None] * unit, unit, ([0, 2], [0, 2]))


def tune(
    errors: Array, gaps: Array, usual: Array, leverage: bool, correlated: bool, tails: tuple[float, Array] | None
) -> Volatility:
    """The filter that best predicts the errors (steps, columns), whose `usual` correlations the model gives.

    It responds to their sign if `leverage`, and follows the correlations if `correlated`. Given `tails` stay.
    """
    size, apart = errors.shape[1], gaps[gaps > 0] if gaps.any() else np.ones(1)
    spacing = np.array([apart.mean(), np.quantile(apart, _CLOSURES, method="lower")])
    start, held = np.tile(shocks.PRIOR[0, :, None], size), [] if leverage else [*range(9)[shocks.SIGN]]
    if tails:
        start, held = shocks.with_tails(start, *tails), [*held, shocks.DF, shocks.SKEW]
    result = Volatility(start, np.inf, np.zeros(size), spacing, np.linalg.cholesky(usual), given_tails=True)
    pairs = zip(errors.T, start.T)
    found = np.transpose([shocks.tune(own, result._elapsed(gaps), {k: first[k] for k in held}) for own, first in pairs])
    result, (dfs, skewness) = replace(result, parameters=found), shocks.tails(found)
    df = float(dfs[0])
    if size > 1:
        followed, df = correlations.tune(result._run(errors, gaps, result.empty)[1], usual)
        result = replace(result, correlations=followed if correlated else None)
        skewness = best_skewness(result._run(errors, gaps, result.empty)[2], df)
    df, skewness = tails or (df, skewness)
    return replace(result, df=df, skewness=skewness, given_tails=bool(tails))


def with_echo(tuned: Volatility, errors: Array, gaps: Array, season: int) -> Volatility:
    """The filter of one column, with any echo that its errors show over a `season`."""
    z = tuned._run(errors, gaps, tuned.empty)[1][:, 0]
    found = echo.tune(z, tuned._elapsed(gaps), season, tuned._filter.usual_size, tuned.df, tuned.skewness)
    return replace(tuned, echo=found)
