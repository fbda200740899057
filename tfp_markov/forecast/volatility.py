"""The noise of a forecast: each column's scale, their correlations and the tails, all from past errors alone.

An error is a step's distance from its mean, in the standard deviations of a model whose scale is held at its level.
A state is one row of numbers: those of `shocks` for each column, then those of `correlations`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.steps import Steps
from ..distributions import noise, skewed
from ..distributions.information import unwrap
from ..parameters import Array
from . import correlations, shocks
from .correlations import Correlations

# Gaps between steps up to this quantile are closures, such as weekends and nights, and count as one step.
_CLOSURES = 0.999
# The skewness of several columns is the best of these.
_SKEWNESS = np.linspace(-0.6, 0.6, 61)


@dataclass(frozen=True, eq=False)
class Volatility:
    """The `parameters` (9, columns) of the scales' filters, and the `df` and `skewness` of the noise.

    `gaps` are the mean time between steps and the longest closure. `reference` is the Cholesky factor of the model's
    own usual correlations. Unless the filter follows `correlations`, it leaves them alone.
    """

    parameters: Array
    df: float
    skewness: Array
    gaps: Array
    reference: Array
    correlations: Correlations | None = None

    @cached_property
    def _filter(self) -> shocks.Filter:
        return shocks.Filter(self.parameters)

    @property
    def empty(self) -> Array:
        """The state before any data."""
        return np.zeros(shocks.WIDTH * len(self.reference) + (self.correlations.empty.size if self.correlations else 0))

    def _elapsed(self, gaps: Array) -> Array:
        return 1 + np.maximum(gaps - self.gaps[1], 0) / self.gaps[0]

    def _split(self, states: Array) -> tuple[Array, Array]:
        """Of states (rows, numbers): the scales' (5, rows, columns), and the correlations' (rows, ...)."""
        scales, rest = np.split(states, [shocks.WIDTH * len(self.reference)], axis=1)
        shape = self.correlations.empty.shape if self.correlations else (0,)
        return scales.reshape(len(states), shocks.WIDTH, -1).swapaxes(0, 1), rest.reshape(len(states), *shape)

    def scales(self, states: Array, gaps: Array) -> Array:
        """The factors (rows, columns) on the standard deviations of steps that end `gaps` after the `states`."""
        return np.exp(self._filter.log_scale(self._filter.aged(self._split(states)[0], self._elapsed(gaps)[:, None])))

    def run(self, errors: Array, gaps: Array, start: Array) -> Array:
        """The state `start`, and the state after each of the errors (steps, columns)."""
        states = np.tile(start, (len(errors) + 1, 1))
        (scales, rest), elapsed = self._split(states), self._elapsed(gaps)
        for column, parameters in enumerate(self.parameters.T):
            scales[:, 1:, column] = shocks.Filter(parameters).run(errors[:, column], elapsed, scales[:, 0, column])
        if self.correlations:
            rest[1:] = self.correlations.run(errors / self.scales(states[:-1], gaps), rest[0])
        return states

    def law(self, distribution: Any, states: Array, gaps: Array) -> Any:
        """`distribution` with the noise that follows the `states`. Its batch holds all their steps once or more."""
        (mean, sd), scales = noise.moments(distribution), self.scales(states, gaps)
        if len(self.reference) == 1:
            sd = np.reshape(sd, (-1, len(states))) * scales[:, 0]
            return noise.replaced(distribution, mean, tf.constant(sd.ravel()), np.float64(self.df), self.skewness[0])
        factor = np.reshape(sd, (-1, len(states), *self.reference.shape))
        if self.correlations:
            # A step after a missing value has correlations of its own, so they are changed and not replaced.
            sds = np.linalg.norm(factor, axis=-1, keepdims=True)
            change = self.correlations.factor(self._split(states)[1]) @ np.linalg.inv(self.reference)
            factor = sds * (change @ (factor / sds))
        factor = tf.constant((scales[..., None] * factor).reshape(-1, *self.reference.shape))
        return noise.replaced(distribution, mean, factor, np.array([self.df]), self.skewness)

    def draw(
        self, states: Array, gaps: Array, paths: int, random: np.random.Generator, normals: Array | None = None
    ) -> Array:
        """Noise (states * paths, steps, columns) that stands in for the model's standard Normal numbers.

        Each path feeds its own errors back. `gaps` (states, steps) lead up to the end of each step.
        """
        scales, rest = self._split(states.repeat(paths, 0))
        elapsed, shape = self._elapsed(gaps), scales.shape[1:]
        drawn, whitening = np.empty((gaps.shape[1], *shape)), np.linalg.inv(self.reference).T
        for step, own in enumerate(elapsed.T):
            z = random.standard_normal(shape) if normals is None else normals[:, step]
            student = z * np.sqrt((self.df - 2) / random.chisquare(self.df, (shape[0], 1)))
            z = skewed.skewed(student, random.random(shape), self.df, self.skewness)
            if self.correlations:
                z = np.einsum("nij,nj->ni", self.correlations.factor(rest), z)
                rest = self.correlations.updated(rest, z)
            elif shape[1] > 1:
                z = z @ self.reference.T
            scales = self._filter.aged(scales, own.repeat(paths)[:, None] if np.ptp(own) else own[:1, None])
            errors = z * np.exp(self._filter.log_scale(scales))
            scales, drawn[step] = self._filter.updated(scales, errors), np.dot(errors, whitening)
        return drawn.swapaxes(0, 1)


def standardised(distribution: Any, steps: Steps, count: int) -> tuple[Array, Array]:
    """The errors (count, steps, columns) of noise whose batch holds the steps `count` times.

    Also the sum of its correlation matrices, in which steps after a missing value hardly count.
    """
    size = steps.y[0].size
    mean, factor = (np.asarray(part) for part in noise.moments(distribution))
    factor = factor.reshape(count, steps.size, size, size)
    sd, outcomes = np.linalg.norm(factor, axis=-1), np.reshape(unwrap(distribution)[1](steps.y), (steps.size, size))
    with np.errstate(divide="ignore", invalid="ignore"):
        errors, unit = (outcomes - mean.reshape(sd.shape)) / sd, np.nan_to_num(factor[0] / sd[0, ..., None])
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
    df, skewness = tails or (None, np.zeros(size))
    volatility = Volatility(np.zeros((9, size)), df or np.inf, skewness, spacing, np.linalg.cholesky(usual))
    elapsed, held = volatility._elapsed(gaps), {} if leverage else dict.fromkeys(range(9)[shocks.SIGN], 0.0)

    def tuned(df: float | None, starts: Any) -> Array:
        columns = []
        for column, own, start in zip(errors.T, skewness, starts):
            given = dict(zip((shocks.DF, shocks.SKEW)[: 1 + bool(tails)], shocks.with_tails(df, own))) if df else {}
            columns.append(shocks.tune(column, elapsed, held | given, start))
        return np.transpose(columns)

    volatility = replace(volatility, parameters=tuned(df, [None] * size))
    if size == 1:
        found = shocks.tails(volatility.parameters)
        return volatility if tails else replace(volatility, df=float(found[0][0]), skewness=found[1])
    z = errors / volatility.scales(volatility.run(errors, gaps, volatility.empty)[:-1], gaps)
    followed, df = correlations.tune(z, usual, df)
    # The columns share their tails, and each filter must expect the shocks that scenarios will feed it.
    volatility = replace(volatility, parameters=tuned(df, volatility.parameters.T), df=df)
    if not correlated:
        followed = Correlations(usual, 0 * followed.weights)
    if not tails:
        volatility = replace(volatility, skewness=_skewness(z, followed, df))
    return replace(volatility, correlations=followed if correlated else None)


def _skewness(z: Array, followed: Correlations, df: float) -> Array:
    """That of each whitened column, from the steps that lack none."""
    rows = np.flatnonzero(~np.isnan(z[1:]).any(axis=1))
    white = correlations.whitened(followed.factor(followed.run(z, followed.empty)[rows]), z[rows + 1])
    prior = -np.square(np.arctanh(_SKEWNESS) / shocks.PRIOR[1, shocks.SKEW]) / 2
    scores = (skewed.log_density(column[:, None], df, _SKEWNESS).sum(axis=0) + prior for column in white.T)
    return _SKEWNESS[[score.argmax() for score in scores]]
