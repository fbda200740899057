"""A user's prior on a constant's own scale, as a density of the unconstrained number that is learned."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp, ndtr
from tensorflow_probability.python.distributions.distribution import DiscreteDistributionMixin

from ..distributions import tfd
from ..distributions.description import build, describe
from ..errors import InputError
from ..parameters import Array, Constraint, Narrowed, Tensor

# A range with less of the prior's mass than this lies outside its central 95%.
_LEAST_MASS = 0.025
# Distances from a mode in widths, a hundredth apart: near enough for a spline, and far enough for a Cauchy's tails.
_DISTANCES = np.sinh(np.linspace(-12, 12, 2401))
# The table ends where the log density has fallen so far. Beyond it the density goes on along its tangent.
_DEEPEST = 1e9
# The least precision, relative to that near the mode. A heavy tail has none.
_LEAST_PRECISION = 1e-4
_SCORES = np.linspace(-4, 4, 81)


def checked(prior: Any) -> Any:
    """The distribution in float64, from one of TFP's or from its description."""
    prior = build(prior) if isinstance(prior, dict) else prior
    if not isinstance(prior, tfd.Distribution):
        raise InputError(f"prior must be a TFP distribution, such as tfd.LogNormal(0.0, 1.0), not {prior!r}.")
    name = type(prior).__name__
    if prior.event_shape.rank or prior.batch_shape.num_elements() != 1:
        raise InputError(
            f"A prior is the law of one number, which each component of the parameter gets. This {name} has the batch "
            f"shape {prior.batch_shape} and the event shape {prior.event_shape}. Give it single numbers."
        )
    if isinstance(prior, DiscreteDistributionMixin | tfd.Deterministic) or not prior.dtype.is_floating:
        raise InputError(
            f"A prior needs a density, which a {name} has not. To fix a parameter, pass the number itself."
        )
    with suppress(TypeError):  # a class of the user's own stays as it is
        return build(describe(prior))
    return prior


class LevelPrior:
    """The `distribution` of each component of a parameter, within its `declared` range.

    Where the distribution reaches beyond that range it is truncated. Where it ends sooner, `constraint` is narrower.
    """

    def __init__(self, distribution: Any, parameter: str, declared: Constraint) -> None:
        self.distribution, self.constraint, self._log_mass = distribution, declared, 0.0
        (low, high), (first, last) = declared.ends, _support(distribution)
        if (first > low or last < high) and max(first, low) < min(last, high):
            self.constraint = Narrowed(declared, max(first, low), min(last, high))
        mass = float(max(first, low) < min(last, high) and self._table is not None)
        if mass and (first < low or last > high):
            mass = float(np.trapezoid(np.exp(self.log_density(self._grid)), self._grid))
        if not mass >= _LEAST_MASS:
            raise InputError(
                f"{parameter} must be {declared.description}, but its prior, a {type(distribution).__name__}, puts "
                f"{f'only {mass:.2%}' if mass >= 1e-4 else 'no'} probability there. A prior is on the parameter's own "
                "scale and in the model's unit of time, not on its logarithm."
            )
        self._log_mass = np.log(mass)

    def log_prob(self, level: Tensor) -> Tensor:
        """The log density of unconstrained levels (n,), in TensorFlow."""
        with tf.GradientTape() as tape:
            tape.watch(level)
            value = self.constraint.each(level)
        own = self.distribution.log_prob(tf.cast(value, self.distribution.dtype))
        return tf.cast(own, tf.float64) + tf.math.log(tape.gradient(value, level)) - self._log_mass

    def log_density(self, level: Array | float) -> Array:
        """`log_prob` from a table, for the estimator's many small steps."""
        inside = np.clip(level, *self._spline.x[[0, -1]])
        return self._spline(inside) + self._spline(inside, 1) * (level - inside) - self._log_mass

    def score(self, level: float) -> float:
        return float(self._spline(np.clip(level, *self._spline.x[[0, -1]]), 1))

    def precision(self, level: float) -> float:
        """The curvature over the prior's own width, so that it is finite at a kink."""
        stride = min(self.width, 1.0 if self.constraint.bounded else np.inf)
        curvature = self.log_density(level + stride * np.arange(-1, 2)) @ [-1, 2, -1] / stride**2
        return max(float(curvature), _LEAST_PRECISION / self.width**2)

    def excess(self, level: float, shifts: Array) -> Array:
        """What the log density has at `shifts` from a level beyond its quadratic model there."""
        quadratic = self.score(level) * shifts - self.precision(level) * shifts**2 / 2
        return self.log_density(level + shifts) - self.log_density(level) - quadratic

    def posterior(self, level: float, sd: float, shape: Callable[[Array], Array] | None = None) -> tuple[Array, float]:
        """By quadrature: an `Estimate.profile` of the posterior's quantiles, and its log volume over Laplace's.

        Under the prior's quadratic model the posterior has its mode at `level`, the standard deviation `sd`, and the
        log density `shape` at shifts from there. That is Normal by default.
        """
        shifts, precision = sd * _DISTANCES, self.precision(level)
        gains = shape(shifts) if shape else -max(sd**-2, precision) * shifts**2 / 2
        likelihood = gains - self.score(level) * shifts + precision * shifts**2 / 2
        # In a flat likelihood, the least error of slope would outweigh a heavy tail in the end.
        likelihood = np.minimum(likelihood, 2 * likelihood[np.abs(_DISTANCES) < 3].max())
        total = likelihood + self.log_density(level + shifts) - self.log_density(level)
        volume = logsumexp(total, b=np.gradient(_DISTANCES)) - np.log(2 * np.pi) / 2
        return np.array([sd * _SCORES, _quantiles(shifts, total, ndtr(_SCORES))]), float(volume)

    def quantiles(self, shares: Array) -> Array:
        """Those of the unconstrained level."""
        return _quantiles(self._grid, self.log_density(self._grid), shares)

    @property
    def mode(self) -> float:
        return self._peak[0]

    @property
    def width(self) -> float:
        """The distance from the mode at which the log density first falls by a half: a Normal's standard deviation."""
        return self._peak[1]

    @cached_property
    def _peak(self) -> tuple[float, float]:
        sizes = 10.0 ** np.arange(-30, 30, 0.05)
        levels = np.concatenate([-sizes[::-1], sizes])
        for _ in range(4):
            best = int(np.clip((values := self._exact(levels)).argmax(), 1, len(levels) - 2))
            mode, top, levels = levels[best], values[best], np.linspace(levels[best - 1], levels[best + 1], 2001)
        around = self._exact(mode + np.concatenate([-sizes, sizes])).reshape(2, -1).min(axis=0)
        return float(mode), float(sizes[np.argmax(around < top - 0.5)])

    @cached_property
    def _grid(self) -> Array:
        return self.mode + self.width * _DISTANCES

    @cached_property
    def _table(self) -> tuple[Array, Array] | None:
        levels = np.unique(self._grid)
        kept = (values := self._exact(levels)) > values.max() - _DEEPEST
        return (levels[kept], values[kept]) if kept.sum() > 100 else None

    @cached_property
    def _spline(self) -> CubicSpline:
        assert self._table
        return CubicSpline(*self._table)

    def _exact(self, levels: Array) -> Array:
        """`log_prob` before truncation, and minus infinity where floating point cannot tell a value from its limit."""
        values, tensor = np.array(self.log_prob(tf.constant(levels)) + self._log_mass), tf.constant(levels)
        with np.errstate(all="ignore"):
            own = self.constraint.each(tensor).numpy()
            gaps = np.abs(own[:, None] - self.constraint.ends).min(axis=1)
            return np.where(np.isfinite(values) & (gaps > 1e-9 * np.abs(own) + 1e-150), values, -np.inf)


def _quantiles(levels: Array, log_density: Array, shares: Array) -> Array:
    cumulative = cumulative_trapezoid(np.exp(log_density - log_density.max()), levels, initial=0)
    return np.interp(shares, cumulative / cumulative[-1], levels)


def _support(distribution: Any) -> tuple[float, float]:
    """The least and the greatest value. TFP tells them only through the map that it would learn them by."""
    if isinstance(distribution, tfd.Mixture | tfd.MixtureSameFamily):
        own = distribution.parameters
        ends = np.array([_support(part) for part in own.get("components") or [own["components_distribution"]]])
        return float(ends.min()), float(ends.max())
    with suppress(NotImplementedError):
        if (bijector := distribution.experimental_default_event_space_bijector()) is not None:
            ends = np.array([bijector.forward(tf.constant(end, distribution.dtype)) for end in (-np.inf, np.inf)])
            if not np.isnan(ends).any():
                return float(ends.min()), float(ends.max())
    return -np.inf, np.inf
