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
        turns = tf.convert_to_tensor((t - self.centre) / self.period)
        phase = 2 * np.pi * (turns - tf.floor(turns))
        # Higher harmonics follow from the first by the addition theorems, which is cheaper than more sines.
        cosines, sines = [tf.cos(phase)], [tf.sin(phase)]
        for _ in range(1, int(self.harmonics.max())):
            cosine, sine = cosines[-1], sines[-1]
            cosines.append(cosine * cosines[0] - sine * sines[0])
            sines.append(sine * cosines[0] + cosine * sines[0])
        waves = tf.transpose(tf.stack([wave[int(k) - 1] for wave in (cosines, sines) for k in self.harmonics]))
        if span is None:
            return waves
        half = np.pi * np.tile(self.harmonics, 2).astype(float) * (tf.reshape(span, [-1, 1]) / self.period)
        return waves * (tf.sin(half) / half)

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        waves, (cosine_weights, sine_weights) = self.waves(t, span), np.split(self.shape, 2)
        derivative = 2 * np.pi * np.tile(self.harmonics, 2) * np.concatenate([sine_weights, -cosine_weights])
        slope = tf.linalg.matvec(waves, derivative * self.found / self.period) * (t - self.centre)
        u = tf.clip_by_value((t - self.centre) / self.reach, -1.0, 1.0)
        swells = tf.linalg.matvec(waves, self.shape) * tf.stack([u, 1.5 * u * u - 0.5, (2.5 * u * u - 1.5) * u])
        return tf.concat([waves, tf.transpose(swells), slope[:, None]], axis=1)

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
