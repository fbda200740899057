"""How the weights of one component of a learned curve become its values. This is the package's forward pass."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.fft
import tensorflow as tf

from ..parameters import Array, Tensor
from .estimate import Estimate, evaluate
from .terms import Term

# The cosines go on beyond the data by this share on each side, so that a curve can slope at its ends.
_MARGIN = 1 / 8
# A level further than so many units from zero is kept in `base`, where float32 and weight decay cannot harm it.
FURTHEST_LEVEL = 32


@dataclass(frozen=True)
class Input:
    """A `column` of the covariates, which a network is given as (value - `centre`) / `sd`.

    With `ends` it is a column of the state. That is clipped to them, and beyond them the curve falls by `pull` times
    the distance.
    """

    column: int
    centre: float
    sd: float
    ends: tuple[float, float] | None = None
    pull: float = 0.0

    def standardised(self, t: Tensor, covariates: Tensor, x: Tensor) -> Tensor:
        """In the shape of `t`. What is not given is at its centre."""
        if (table := x if self.ends else covariates) is None:
            return tf.zeros_like(t)
        value = tf.clip_by_value(table[:, self.column], *self.ends) if self.ends else table[..., self.column]
        return (value - self.centre) / self.sd + tf.zeros_like(t)

    def restoring(self, x: Tensor) -> Tensor:
        """What the pull adds to the curve."""
        return self.pull * (tf.clip_by_value(x[:, self.column], *self.ends) - x[:, self.column]) if self.ends else 0.0


@dataclass(frozen=True)
class Output:
    """`scale` times one `column` of a network that is given (t - `centre`) / `sd` if it takes `time`, and `inputs`."""

    column: int
    scale: float
    centre: float
    sd: float
    inputs: tuple[Input, ...] = ()
    time: bool = True


@dataclass(frozen=True, eq=False)
class Form:
    """A table over time, plus `terms`, plus an offset for each of `series`, plus perhaps a network's `output`.

    The table, at `knots`, is the fixed `base` plus a series of so many `cosines`. That is summed at even `points`,
    and each knot reads the one that `places` gives it. With as many cosines as points it can be any table. An
    optimizer needs this basis: its steps are then smooth, where steps in the table's own entries would be noise.

    The weights are those of the cosines, the terms and the offsets in turn, each measured in its own of `units`.
    So one learning rate serves prices near 1e6 and rates near 1e-6.
    """

    knots: Array
    base: Array
    places: Array
    points: int
    cosines: int
    terms: list[Term]
    series: int
    units: Array
    output: Output | None = None

    @classmethod
    def of(cls, estimate: Estimate, span: tuple[float, float], scale: float, cosines: int | None = None) -> Form:
        """The form that holds `estimate` exactly, or else its first `cosines`, for data in this `span` of time.

        `scale` is a change of the curve that an optimizer may count as 1.
        """
        knots, values = estimate.knots, estimate.values
        inside = np.flatnonzero((knots >= span[0]) & (knots <= span[1]))
        if len(knots) == 2 or len(inside) < 2:
            inside = np.zeros(1, int)
        nearest = np.clip(np.arange(len(knots)), inside[0], inside[-1])
        points = 1 if len(inside) == 1 else 1 + scipy.fft.next_fast_len(int(len(inside) * (1 + 2 * _MARGIN)), True)
        origin = FURTHEST_LEVEL * scale * np.trunc(values[inside].mean() / (FURTHEST_LEVEL * scale))
        places = nearest - inside[0] + (points - len(inside)) // 2
        count = points if cosines is None else cosines
        form = cls(knots, values - values[nearest] + origin, places, points, count, list(estimate.terms), 0, np.ones(0))
        units = scale / np.maximum(np.concatenate([*form.orders, np.zeros(len(estimate.offsets))]), 1)
        return replace(form, series=len(estimate.offsets), units=units)

    def with_network(self, output: Output, span: tuple[float, float]) -> Form:
        """The form with a network in place of its table, up to one length of the `span` beyond each end."""
        knots, places = np.add(span, np.ptp(span) * np.array([-1, 1])), np.zeros(2, int)
        return Form(knots, np.zeros(2), places, 1, 0, self.terms, self.series, self.units[self.cosines :], output)

    @property
    def orders(self) -> list[Array]:
        """How wiggly each feature is, for the cosines and for each term. Order 0 has no prior."""
        return [np.arange(self.cosines), *(sum(term.orders, np.zeros(len(term.variances))) for term in self.terms)]

    @property
    def scale(self) -> float:
        """A change of the curve that an optimizer may count as 1."""
        return float(self.units[0] if self.output is None else self.output.scale)

    @property
    def term_rows(self) -> slice:
        return slice(self.cosines, len(self.units) - self.series)

    def value(self, weights: Tensor, t: Tensor, covariates: Tensor, series: Tensor, network: Tensor) -> Tensor:
        """The unconstrained curve at times `t` (..., steps). `network` holds its outputs at `network_inputs`."""
        table, term_weights, offsets = self.parts(weights)
        value = evaluate(self.knots, table, self.terms, term_weights, offsets, t, covariates, series)
        if self.output is None:
            return value
        return value + self.output.scale * tf.reshape(network[:, self.output.column], tf.shape(t))

    def network_inputs(self, t: Tensor, covariates: Tensor = None, x: Tensor = None) -> Tensor:
        """What the network is given, with one row for each of the times `t`. Beyond the knots the curve is flat."""
        assert self.output
        t = tf.convert_to_tensor(t, tf.float64)
        time = (tf.clip_by_value(t, *self.knots[[0, -1]]) - self.output.centre) / self.output.sd
        columns = [time] * self.output.time + [one.standardised(t, covariates, x) for one in self.output.inputs]
        return tf.stack([tf.reshape(column, [-1]) for column in columns], 1)

    def parts(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The table (one number if it is flat), the terms' weights and the offsets, in the data's units."""
        table: Tensor = self.base if np.ptp(self.base) else self.base[0]
        if not len(self.units):
            return table, np.zeros(0), np.zeros(0)
        numbers = tf.cast(weights, tf.float64) * self.units
        cosines, terms, offsets = tf.split(numbers, [self.cosines, -1, self.series])
        if self.cosines == 1:
            table = tf.reshape(cosines, []) + table
        elif self.cosines:
            table = self.summed(cosines) + table
        return table, terms, offsets

    def summed(self, cosines: Tensor) -> Tensor:
        """The series with the amplitudes (..., cosines) at the knots."""
        spectrum = tf.complex(cosines * self._transform[: self.cosines], np.float64(0))
        return tf.gather(tf.signal.irfft(spectrum, [2 * (self.points - 1)]), self.places, axis=-1)

    def weights_of(self, estimate: Estimate) -> Array:
        """The inverse of `parts`, for an estimate on the form's knots."""
        cosines = self.spectrum((estimate.values - self.base)[:, None])[:, 0]
        return np.concatenate([cosines, estimate.weights, estimate.offsets]) / self.units

    def spectrum(self, tables: Array) -> Array:
        """The amplitudes (cosines, count) of the series that sum to `tables` (knots, count)."""
        if self.points == 1:
            return tables[: self.cosines]
        even = tables[np.minimum(np.searchsorted(self.places, np.arange(self.points)), len(tables) - 1)]
        return (scipy.fft.dct(even, 1, axis=0) / self._transform[:, None])[: self.cosines]

    def waves(self, t: Array) -> Array:
        """The cosines at times `t`, as (times, cosines)."""
        position = np.interp(t, self.knots, self.places) / max(self.points - 1, 1)
        return np.cos(np.pi * np.outer(position, np.arange(self.cosines)))

    @cached_property
    def _transform(self) -> Array:
        """The factors from each cosine's amplitude to its entry in a real Fourier transform."""
        return (self.points - 1.0) * np.concatenate([[2], np.ones(self.points - 2), [2]])
