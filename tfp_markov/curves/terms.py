"""Parts of a learned curve that are linear in a few features of each step: lines, cycles, covariates, feedback."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from ..data.hours import WEEK
from ..data.recurrence import MONDAY
from ..data.time_axis import SECONDS, TimeAxis
from ..data.zones import clock_changes
from ..parameters import Array, Tensor, interpolate

# NumPy under TensorFlow's names. A cycle takes hundreds of small operations, and outside a graph each of TensorFlow's
# takes far longer to start.
_NUMPY = SimpleNamespace(
    **{same.__name__: same for same in (np.cos, np.sin, np.round, np.minimum, np.maximum)},
    **{same.__name__: same for same in (np.where, np.searchsorted, np.stack, np.transpose)},
    convert_to_tensor=np.asarray,
    gather=np.take,
    clip_by_value=np.clip,
    concat=np.concatenate,
    # A matrix product may round a row differently according to how many others there are.
    matmul=lambda a, b: np.einsum("ik,kn->in", a, b),
)


def _operations() -> Any:
    return _NUMPY if tf.executing_eagerly() else tf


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
class Timetable:
    """Where in its turn a cycle is read: by the clock on the wall, and in open hours alone. All is in units of time.

    The wall clock is ahead by `offsets` (k + 1,) before, between and after the times of its `changes` (k,), and counts
    from the start of a `week`. A `local` cycle follows it. `sessions` (m, 2) are the open stretches around one week.
    While closed, a cycle has its mean over the next session if it is `averaged`, and else its value at the opening.
    """

    week: float
    changes: Array
    offsets: Array
    sessions: Array
    local: bool
    averaged: bool

    @classmethod
    def of(cls, axis: TimeAxis, period: float | None, averaged: bool) -> Timetable | None:
        """That of a cycle whose `period` is known, or is None for one that was found. None if it changes nothing."""
        if axis.hours is None and axis.local is None:
            return None
        unit, origin = SECONDS[str(axis.unit)], axis.unix(axis.origin)[0]
        changes, offsets = clock_changes(axis.zone)
        # Tides and the like ignore daylight saving. What repeats each day or week follows people.
        local = period is not None and abs((WEEK / unit / period + 0.5) % 1 - 0.5) < 1e-6 and period * unit < 2 * WEEK
        if axis.hours is None and not (local and len(changes)):
            return None
        edges = 60.0 * np.cumsum(axis.hours.stretches, axis=1).ravel() if axis.hours else np.zeros(0)
        sessions = (edges + WEEK * np.arange(-2, 3)[:, None]).ravel()[1:-1].reshape(-1, 2)
        offsets = offsets + (origin - MONDAY) % WEEK
        return cls(WEEK / unit, (changes - origin) / unit, offsets / unit, sessions / unit, local, averaged)

    def read(self, t: Tensor, span: Tensor) -> tuple[Tensor, Tensor]:
        """The middles and the lengths of the windows that stand for those of this `span` around `t`."""
        ops = _operations()
        offset = ops.gather(self.offsets, ops.searchsorted(np.append(self.changes, np.inf), t, "right"))
        middle = t + (offset - self._first_offset) if self.local else t
        if not len(self.sessions):
            return middle, span
        now, slack = (t + offset) % self.week, 1e-8 * self.week
        session = ops.searchsorted(self.sessions[:, 1], now - slack)
        opening, close = (ops.gather(edges, session) for edges in self.sessions.T)
        half = 0.0 if span is None else span / 2
        # A step that starts before its session has passed through a closure, wherever its middle lies.
        closed = now - half < opening - slack
        start = ops.where(closed, opening, now - half)
        end = ops.where(closed, close if self.averaged else opening, ops.minimum(now + half, close))
        return middle + ((start + end) / 2 - now), ops.maximum(end - start, slack)

    def means(self, frequencies: Array, centre: float) -> Array:
        """The means over the open hours of the cosines, and then the sines, that have the phase 0 at `centre`."""
        if not (self.local and len(self.sessions)):
            return np.zeros(2 * len(frequencies))
        one_week = self.sessions[self.sessions[:, 0] < self.sessions[0, 0] + (1 - 1e-8) * self.week]
        middles, lengths = one_week.mean(axis=1) - self._first_offset - centre, np.ptp(one_week, axis=1)
        waves = np.exp(2j * np.pi * np.outer(frequencies, middles)) * np.sinc(np.outer(frequencies, lengths))
        means = np.average(waves, axis=1, weights=lengths + 1e-8 * self.week)
        return np.concatenate([means.real, means.imag])

    @property
    def _first_offset(self) -> float:
        return self.offsets[np.searchsorted(self.changes, 0.0, "right")]


@dataclass(frozen=True, eq=False)
class Cycle(Term):
    """A cosine and a sine for each of some harmonics of a period, followed by `EXTRAS` features of the whole cycle.

    Those take the cycle to have the weights `shape`. The first three let its size change slowly, as Legendre
    polynomials over the data, which `reach` this far from `centre`, less their `swell_means` over the steps. The last
    is the derivative with respect to the period, if that was `found` and not given. A `timetable` keeps it to local
    time and to open hours.
    """

    EXTRAS: ClassVar[int] = 4

    period: float
    centre: float
    reach: float
    found: bool
    harmonics: Array
    shape: Array
    timetable: Timetable | None = None
    swell_means: tuple[float, ...] = (0.0, 0.0, 0.0)

    def on(self, axis: TimeAxis, averaged: bool) -> Cycle:
        """The cycle with the local time and the open hours of `axis`. See `Timetable`."""
        return replace(self, timetable=Timetable.of(axis, None if self.found else self.period, averaged))

    def waves(self, t: Tensor, span: Tensor = None) -> Tensor:
        """The cosines and then the sines, as (steps, waves)."""
        return tf.convert_to_tensor(_operations().transpose(self._waves(self._centred(t), span)))

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        ops, centred = _operations(), self._centred(t)
        waves, (cosine_weights, sine_weights) = self._waves(centred, span), np.split(self.shape, 2)
        derivative = 2 * np.pi * np.tile(self.harmonics, 2) * np.concatenate([sine_weights, -cosine_weights])
        sums = ops.matmul(np.stack([self.shape, derivative * self.found / self.period]), waves)
        u = ops.clip_by_value(centred / self.reach, -1.0, 1.0)
        swells = zip((u, 1.5 * u * u - 0.5, u * (2.5 * u * u - 1.5)), self.swell_means)
        extras = [*(sums[0] * (swell - mean) for swell, mean in swells), sums[1] * centred]
        return tf.convert_to_tensor(ops.transpose(ops.concat([waves, ops.stack(extras)], axis=0)))

    def _centred(self, t: Tensor) -> Tensor:
        return _operations().convert_to_tensor(t, np.float64) - self.centre

    def _waves(self, centred: Tensor, span: Tensor) -> Tensor:
        ops = _operations()
        span = None if span is None else ops.convert_to_tensor(span, np.float64)
        if self.timetable is not None:
            middle, span = self.timetable.read(centred + self.centre, span)
            centred = middle - self.centre
        turns = centred / self.period
        phase = 2 * np.pi * (turns - ops.round(turns))
        # Higher harmonics follow from the first by Chebyshev's recurrence, which is cheaper than more sines.
        cosines, sines = [1.0, ops.cos(phase)], [0.0, ops.sin(phase)]
        twice = 2 * cosines[1]
        for _ in range(1, int(self.harmonics.max())):
            cosines.append(twice * cosines[-1] - cosines[-2])
            sines.append(twice * sines[-1] - sines[-2])
        waves = ops.stack([wave[int(k)] for wave in (cosines, sines) for k in self.harmonics])
        if span is not None:
            half = np.pi * self.harmonics.astype(float)[:, None] * (span / self.period)
            waves *= ops.concat([ops.sin(half) / half] * 2, axis=0)
        if self.timetable is None:
            return waves
        # Over a part of their turn the waves could add up to a constant, and leave the curve's level open.
        return waves - self.timetable.means(self.harmonics / self.period, self.centre)[:, None]

    def turn(self, start: float, count: int) -> Array:
        """`count` even times over the turn from `start`, or over one soon after it in which more hours are open."""
        turns = start + self.period * (np.arange(7 if self.timetable else 1)[:, None] + np.linspace(0, 1, count))
        waves = self.waves(turns.ravel()).numpy()[:, 0].reshape(turns.shape).round(9)
        return turns[np.argmax([len(np.unique(wave)) // (count // 10) for wave in waves])]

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
    """A smooth function of one covariate, zero at its `mean`: a straight line plus the columns of `table`.

    Beyond the `knots` the columns go on with their `slopes` (2, columns) at the two ends, up to the `limits`. So does
    the line if it `is_held`, and otherwise it has no end.
    """

    column: int
    mean: float
    knots: Array
    table: Array
    is_held: bool = False
    slopes: Array | None = None

    @property
    def limits(self) -> Array:
        """One width of the fitted range beyond each of its ends."""
        return self.knots[[0, -1]] + np.ptp(self.knots) * np.array([-1, 1])

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        if covariates is None:
            return tf.zeros([tf.size(t), len(self.variances)], tf.float64)
        value = covariates[:, self.column]
        value = tf.clip_by_value(value, *self.limits) if self.is_held else value
        line = (value - self.mean) / (self.knots[-1] - self.knots[0])
        knots, table = self.knots, self.table
        if self.slopes is not None:
            ends = table[[0, -1]] + self.slopes * (self.limits - knots[[0, -1]])[:, None]
            knots, table = np.insert(self.limits, 1, knots), np.insert(ends, 1, table, axis=0)
        return tf.concat([line[:, None], interpolate(tf.constant(knots), tf.constant(table), value)], 1)

    @property
    def orders(self) -> list[Array]:
        return [np.arange(len(self.variances))]


@dataclass(frozen=True, eq=False)
class Feedback(Term):
    """An exponential average of the fitted shocks, which forgets over `memory`. From each of `times` on it is `table`.

    It is constant within a step, so no step sees its own shock. Where none follows within `hold`, it fades.
    """

    times: Array
    table: Array
    memory: float
    hold: float

    def features(self, t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
        # TensorFlow's own search takes ten times as long.
        seen = (np.searchsorted if tf.executing_eagerly() else tf.searchsorted)(self.times, t, "right")
        due, table = np.append(self.times[0], self.times) + self.hold, np.append(0.0, self.table)
        overdue = tf.nn.relu(t - tf.gather(due, seen))
        return tf.expand_dims(tf.gather(table, seen) * tf.exp(overdue * (-1 / self.memory)), 1)

    @cached_property
    def identity(self) -> Any:
        """Kept, since each chunk asks for it in each pass."""
        return self.memory, hash(self.table.tobytes())


def all_features(terms: list[Term], t: Tensor, covariates: Tensor = None, span: Tensor = None) -> Tensor:
    """The features of several terms side by side."""
    empty = tf.zeros([tf.size(t), 0], tf.float64)
    return tf.concat([empty, *(term.features(t, covariates, span) for term in terms)], axis=1)
