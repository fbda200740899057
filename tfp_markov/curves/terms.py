"""Additive parts of a learned curve that are linear in a few features of each step: lines, cycles, covariates."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from ..parameters import Array, Tensor, interpolate


@dataclass(frozen=True, eq=False)
class Term:
    """A sum of features times weights. `variances` holds each weight's prior variance."""

    variances: Array = field(kw_only=True)

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        """The features (steps, weights) at flat times `t`, averaged over a `span` around each if one is given."""
        raise NotImplementedError

    @property
    def identity(self) -> Any:
        """Equal for terms with the same features, whatever their priors."""
        parts = (getattr(self, part.name) for part in fields(self) if part.name != "variances")
        return tuple(part.tobytes() if isinstance(part, np.ndarray) else part for part in parts)

    @property
    def largest_variances(self) -> Array | float:
        return np.inf

    @property
    def orders(self) -> list[Array]:
        """For each group of features that share a prior: how wiggly each is, and 0 for the other features."""
        return []


@dataclass(frozen=True, eq=False)
class Line(Term):
    """A straight line in time, through zero at `centre`."""

    centre: float
    scale: float

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        return ((t - self.centre) / self.scale)[:, None]


@dataclass(frozen=True, eq=False)
class Cycle(Term):
    """A cosine and a sine for each of some harmonics of a period, followed by `EXTRAS` features of the whole cycle.

    Those take the cycle to have the weights `shape`. The first three let its size change slowly, as Legendre
    polynomials over the data, which `reach` this far from `centre`. The last is the derivative with respect to the
    period, if that was `found` and not given.
    """

    EXTRAS: ClassVar[int] = 4

    period: float
    centre: float
    reach: float
    found: bool
    harmonics: Array
    shape: Array

    def waves(self, t: Tensor, span: Tensor = None) -> Tensor:
        """The cosines and then the sines, as (steps, waves)."""
        return tf.transpose(self._waves(tf.convert_to_tensor(t - self.centre), span))

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        centred = tf.convert_to_tensor(t - self.centre)
        waves, (cosine_weights, sine_weights) = self._waves(centred, span), np.split(self.shape, 2)
        derivative = 2 * np.pi * np.tile(self.harmonics, 2) * np.concatenate([sine_weights, -cosine_weights])
        season, slope = tf.unstack(tf.matmul(np.stack([self.shape, derivative * self.found / self.period]), waves))
        u = tf.clip_by_value(centred / self.reach, -1.0, 1.0)
        linear, squared = season * u, u * u
        extras = [linear, season * (1.5 * squared - 0.5), linear * (2.5 * squared - 1.5), slope * centred]
        return tf.transpose(tf.concat([waves, tf.stack(extras)], axis=0))

    def _waves(self, centred: Tensor, span: Tensor) -> Tensor:
        turns = centred / self.period
        phase = 2 * np.pi * (turns - tf.round(turns))
        # Higher harmonics follow from the first by Chebyshev's recurrence, which is cheaper than more sines.
        cosines, sines = [1.0, tf.cos(phase)], [0.0, tf.sin(phase)]
        twice = 2 * cosines[1]
        for _ in range(1, int(self.harmonics.max())):
            cosines.append(twice * cosines[-1] - cosines[-2])
            sines.append(twice * sines[-1] - sines[-2])
        waves = tf.stack([wave[int(k)] for wave in (cosines, sines) for k in self.harmonics])
        if span is None:
            return waves
        half = np.pi * np.tile(self.harmonics, 2).astype(float)[:, None] * (span / self.period)
        return waves * (tf.sin(half) / half)

    @property
    def largest_variances(self) -> Array:
        # A size that changed by more than itself, or within a few turns, would make this some other curve.
        swell = 0.15 * min(2 * self.reach / self.period / 10, 1.0) ** 4
        return np.concatenate([np.full(len(self.shape), np.inf), [swell] * 3, [np.inf]])

    @property
    def orders(self) -> list[Array]:
        waves = np.tile(self.harmonics, 2)
        return [np.append(waves, np.zeros(self.EXTRAS)), np.append(0 * waves, [1, 2, 3, 0])]


@dataclass(frozen=True, eq=False)
class Effect(Term):
    """A smooth function of one covariate, zero at its `mean`: a straight line plus the columns of `table`."""

    column: int
    mean: float
    knots: Array
    table: Array

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        if covariates is None:
            return tf.zeros([tf.size(t), len(self.variances)], tf.float64)
        value = covariates[:, self.column]
        line = (value - self.mean) / (self.knots[-1] - self.knots[0])
        return tf.concat([line[:, None], interpolate(tf.constant(self.knots), tf.constant(self.table), value)], 1)

    @property
    def orders(self) -> list[Array]:
        return [np.arange(len(self.variances))]


def all_features(terms: list[Term], t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
    """The features of several terms side by side."""
    empty = tf.zeros([tf.size(t), 0], tf.float64)
    return tf.concat([empty, *(term.features(t, covariates, span) for term in terms)], axis=1)
