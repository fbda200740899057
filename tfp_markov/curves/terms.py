"""Additive parts of a learned curve that are linear in a few features of each step: lines, cycles, covariates."""

from dataclasses import dataclass, field, fields
from typing import Any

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
    def orders(self) -> Array:
        """How wiggly each feature is. The prior variance falls with a power of it; 0 marks a feature left alone."""
        return np.zeros(len(self.variances))


@dataclass(frozen=True, eq=False)
class Line(Term):
    """A straight line in time, through zero at `centre`."""

    centre: float
    scale: float

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        return ((t - self.centre) / self.scale)[:, None]


@dataclass(frozen=True, eq=False)
class Cycle(Term):
    """A cosine and a sine for each of some harmonics of a period.

    Where the period is learned, a last feature is the derivative with respect to it, for a cycle of weights `shape`.
    """

    period: float
    centre: float
    harmonics: Array
    shape: Array | None = None

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        turns = tf.convert_to_tensor((t - self.centre) / self.period)
        phase = 2 * np.pi * (turns - tf.floor(turns))
        # Higher harmonics follow from the first by the addition theorems, which is cheaper than more sines.
        cosines, sines = [tf.cos(phase)], [tf.sin(phase)]
        for _ in range(1, int(self.harmonics.max())):
            cosine, sine = cosines[-1], sines[-1]
            cosines.append(cosine * cosines[0] - sine * sines[0])
            sines.append(sine * cosines[0] + cosine * sines[0])
        waves = tf.stack([wave[int(k) - 1] for wave in (cosines, sines) for k in self.harmonics], axis=1)
        twice = np.tile(self.harmonics, 2).astype(float)
        if span is not None:
            half = np.pi * twice * (tf.reshape(span, [-1, 1]) / self.period)
            waves *= tf.sin(half) / half
        if self.shape is None:
            return waves
        cosine_weights, sine_weights = np.split(self.shape, 2)
        slope = tf.linalg.matvec(waves, 2 * np.pi * twice * np.concatenate([sine_weights, -cosine_weights]))
        return tf.concat([waves, (slope * turns)[:, None]], axis=1)

    @property
    def orders(self) -> Array:
        return np.concatenate([self.harmonics, self.harmonics, [] if self.shape is None else [0]])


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
    def orders(self) -> Array:
        return np.arange(len(self.variances))


def all_features(terms: list[Term], t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
    """The features of several terms side by side."""
    empty = tf.zeros([tf.size(t), 0], tf.float64)
    return tf.concat([empty, *(term.features(t, covariates, span) for term in terms)], axis=1)
