"""What a model declares about its parameters, and the values that its equations read."""

from collections.abc import Callable
from typing import Any, Literal, TypedDict, Unpack, get_args

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from .data.steps import Steps
from .errors import InputError

Tensor = Any
Array = NDArray[Any]
Source = Callable[[str, Tensor], Tensor]
# A number of pieces, or a function that works it out when a transition asks for them.
Count = int | Callable[[], int]
# Gives (rows, width) standard Normal numbers for a width.
Normals = Callable[[int], Tensor]
# A source gives a covariate for its name after this.
INPUT = "inputs:"
Shape = Literal["scalar", "vector", "pairs", "matrix"]
# What a parameter does in its model. "error" is the size of observation noise, and "shape" is a tail, a skew or a
# correlation.
Role = Literal["scale", "level", "drift", "reversion", "exponent", "shape", "jump", "error"]


class Meaning(TypedDict, total=False):
    """The keywords of `Constraint` that say what a parameter is."""

    role: Role | None
    per_time: float
    relative: bool


class Constraint:
    """The range of a parameter, as a map from the unconstrained numbers that are learned.

    `default` is the curve used when the caller gives none: a curve class, a number, or None for `Varying`.
    `shape` says whether there is one value, one per coordinate, one per pair of coordinates or a matrix of them.
    `role` is what the parameter does. Its unit has the power `per_time` of 1 / time: 1 for a rate, 0.5 for a diffusion.
    It is `relative` if it is a share of the value, as a volatility is. None of these three changes a fit.
    """

    description = "finite"
    elementwise = True
    # Whether the unconstrained scale is a logarithm or the like, on which 1 is a large step whatever the data.
    bounded = True
    # Mean and standard deviation of a Normal prior, for a constant whose likelihood may have no maximum.
    prior: tuple[float, float] | None = None
    # The ends of the range, where a user's prior has narrowed it.
    narrowed_to: tuple[float, float] | None = None

    def __init__(
        self,
        default: Any = None,
        shape: Shape = "scalar",
        *,
        role: Role | None = None,
        per_time: float = 0.0,
        relative: bool = False,
    ) -> None:
        if role is not None and role not in get_args(Role):
            raise InputError(f"role must be one of {', '.join(map(repr, get_args(Role)))}, not {role!r}.")
        if not isinstance(per_time, int | float) or not np.isfinite(per_time):
            raise InputError(f"per_time is a power, such as 1 for a rate or 0.5 for a diffusion, not {per_time!r}.")
        self.default, self.shape = default, shape
        self.role, self.per_time, self.relative = role, float(per_time), bool(relative)

    def forward(self, unconstrained: Tensor) -> Tensor:
        """Constrained values. The last axis holds the components."""
        return unconstrained

    def inverse(self, value: Array) -> Array:
        return value

    def moved(self, value: Tensor, shift: Tensor) -> Tensor:
        """A `value` after a `shift` on the unconstrained scale."""
        return value + shift

    @property
    def can_move(self) -> bool:
        """Whether `moved` was written for this very `forward`."""
        return "moved" in next(vars(kind) for kind in type(self).__mro__ if "forward" in vars(kind))

    def allows(self, value: Array) -> Array:
        """Where a value that the user gives is valid. The edges of the range are."""
        return np.isfinite(value)

    def is_separable(self, count: int) -> bool:
        """Whether each of so many components depends on its own unconstrained number alone."""
        return self.elementwise or count < 2

    def each(self, unconstrained: Tensor) -> Tensor:
        """The values (n,) of a separable component."""
        return self.forward(unconstrained[:, None])[:, 0]

    @property
    def declared(self) -> Constraint:
        """The range as the model declares it, before any prior narrowed it."""
        return self

    @property
    def ends(self) -> Array:
        """The limits of the values that a separable component can be learned to have."""
        return self.each(tf.constant([-np.inf, np.inf], tf.float64)).numpy()

    def labels(self, columns: list[str]) -> list[str]:
        """The suffix of each component's name, such as "[a,b]"."""
        if self.shape == "pairs":
            return [f"[{a},{b}]" for i, b in enumerate(columns) for a in columns[:i]]
        if self.shape == "scalar" or len(columns) == 1:
            return [""]
        if self.shape == "vector":
            return [f"[{a}]" for a in columns]
        return [f"[{a},{b}]" for a in columns for b in columns]

    def dimension(self, given: Array) -> int:
        """The number of coordinates that one value of the parameter implies; 1 if it suits any number."""
        if self.shape == "scalar" or np.ndim(given) == 0:
            return 1
        return _size_for_pairs(len(given)) if self.shape == "pairs" and given.ndim == 1 else len(given)

    def components(self, given: Array, dimension: int, name: str, t: Array | None = None) -> Array:
        """Checks values that the user gave, one per row of `given`, and returns them as (rows, components)."""
        count = len(self.labels([""] * dimension))
        if self.shape == "pairs" and given.shape[1:] == (dimension, dimension):
            diagonal = np.diagonal(given, axis1=1, axis2=2)
            if not (np.allclose(given, given.swapaxes(1, 2)) and np.allclose(diagonal, 1)):
                raise InputError(f"A matrix for {name} must be symmetric, with ones on its diagonal.")
            given = given[:, *np.tril_indices(dimension, -1)]
        given = given.reshape(len(given), -1)
        if count and given.shape[1] not in (1, count):
            raise InputError(f"{name} has {count} component(s) for this data, but {given.shape[1]} were given.")
        given = np.broadcast_to(given if count else given[:, :0], (len(given), count))
        valid = self.allows(given)
        if not valid.all():
            row, column = np.argwhere(~valid)[0]
            place = "" if t is None else f" at time {t[row]:g}"
            raise InputError(f"{name} must be {self.description}, but it is {given[row, column]:g}{place}.")
        return given


class Real(Constraint):
    """Any real number."""

    bounded = False


class Positive(Constraint):
    """A positive number, learned as its logarithm."""

    description = "positive"

    def forward(self, unconstrained: Tensor) -> Tensor:
        return tf.exp(unconstrained)

    def inverse(self, value: Array) -> Array:
        return np.log(value)

    def moved(self, value: Tensor, shift: Tensor) -> Tensor:
        return value * tf.exp(shift)

    def allows(self, value: Array) -> Array:
        return np.isfinite(value) & (value >= 0)


class Interval(Constraint):
    """A number between `low` and `high`, learned as a logit."""

    def __init__(
        self, low: float, high: float, default: Any = None, shape: Shape = "scalar", **meaning: Unpack[Meaning]
    ) -> None:
        if np.array([low, high]).dtype.kind not in "iuf" or not -np.inf < low < high < np.inf:
            raise InputError(f"Interval needs finite ends with low < high, but got {low} and {high}.")
        super().__init__(default, shape, **meaning)
        self.low, self.high = float(low), float(high)
        self.description = f"between {low:g} and {high:g}"

    def forward(self, unconstrained: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * tf.sigmoid(unconstrained)

    def inverse(self, value: Array) -> Array:
        return np.log(value - self.low) - np.log(self.high - value)

    def moved(self, value: Tensor, shift: Tensor) -> Tensor:
        below = (value - self.low) * tf.exp(shift)
        return self.low + (self.high - self.low) * below / (below + self.high - value)

    def allows(self, value: Array) -> Array:
        return (value >= self.low) & (value <= self.high)


class Narrowed(Constraint):
    """The part of a `declared` range from `low` to `high`, of which one may be infinite: the support of a prior."""

    def __init__(self, declared: Constraint, low: float, high: float) -> None:
        meaning: Meaning = {"role": declared.role, "per_time": declared.per_time, "relative": declared.relative}
        super().__init__(declared.default, declared.shape, **meaning)
        self._declared, self.description, self.prior = declared, declared.description, declared.prior
        self.narrowed_to = float(low), float(high)
        self.interval = Interval(low, high) if np.isfinite(high - low) else None
        self.end, self.sign = (low, 1.0) if np.isfinite(low) else (high, -1.0)

    @property
    def declared(self) -> Constraint:
        return self._declared

    def forward(self, unconstrained: Tensor) -> Tensor:
        if self.interval:
            return self.interval.forward(unconstrained)
        return self.end + self.sign * tf.exp(self.sign * unconstrained)

    def inverse(self, value: Array) -> Array:
        return self.interval.inverse(value) if self.interval else self.sign * np.log(self.sign * (value - self.end))

    def labels(self, columns: list[str]) -> list[str]:
        return self.declared.labels(columns)


class DegreesOfFreedom(Constraint):
    """The degrees of freedom of Student-t noise: above 2, so that a standard deviation exists.

    A learned value stays above 2.1, since the standard deviation grows without bound towards 2.
    """

    description = "above 2"
    prior = (2.0, 3.0)

    def forward(self, unconstrained: Tensor) -> Tensor:
        return 2.1 + tf.exp(unconstrained)

    def inverse(self, value: Array) -> Array:
        return np.log(value - 2.1)

    def allows(self, value: Array) -> Array:
        return np.isfinite(value) & (value > 2)


class Skewness(Interval):
    """The skewness of Student-t noise, between -1 and 1. It is negative where falls have the longer tail."""

    # Few values may all lie on one side of a mode, and then the likelihood rises to the edge.
    prior = (0.0, 1.0)

    def __init__(self, default: Any = None) -> None:
        super().__init__(-1, 1, default, "vector", role="shape")

    def allows(self, value: Array) -> Array:
        return np.abs(value) < 1


class Correlation(Constraint):
    """The correlation of each pair of coordinates, in the order (0,1), (0,2), (1,2), (0,3) and so on.

    What is learned are the canonical partial correlations (Lewandowski, Kurowicka and Joe, 2009). Any values
    of those between -1 and 1 give a positive definite matrix.
    """

    description = "between -1 and 1, and form a positive definite matrix"
    elementwise = False

    def __init__(self, default: Any = None) -> None:
        super().__init__(default, "pairs", role="shape")

    def forward(self, unconstrained: Tensor) -> Tensor:
        partial = tf.tanh(unconstrained)
        if partial.shape[-1] < 2:
            return partial
        below = _lower_triangle(partial)
        size = below.shape[-1]
        remaining = tf.exp(0.5 * tf.cumsum(tf.math.log1p(-tf.square(below)), axis=-1, exclusive=True))
        factor = (below + np.eye(size)) * remaining
        matrix = tf.matmul(factor, factor, transpose_b=True)
        flat = tf.reshape(matrix, tf.concat([tf.shape(partial)[:-1], [size * size]], 0))
        pairs = tf.gather(flat, np.ravel_multi_index(np.tril_indices(size, -1), (size, size)), axis=-1)
        # As a bijector caches its input: `factor` then needs no decomposition, and a graph drops the product.
        pairs.cholesky_factor = factor
        return pairs

    def inverse(self, value: Array) -> Array:
        factor = np.linalg.cholesky(self.matrix(tf.constant(value)).numpy())
        remaining = np.sqrt(np.maximum(1 - np.cumsum(factor**2, axis=-1) + factor**2, 1e-300))
        return np.arctanh((factor / remaining)[..., *np.tril_indices(factor.shape[-1], -1)])

    def allows(self, value: Array) -> Array:
        inside = np.abs(value) < 1
        if value.shape[-1] < 2 or not inside.all():
            return inside
        return inside & (np.linalg.eigvalsh(self.matrix(tf.constant(value)).numpy())[..., :1] > 0)

    @staticmethod
    def rough(values: Array) -> Array:
        """Correlations between the columns of `values`, shrunk enough to start a fit from. NaN is skipped."""
        values = values.reshape(len(values), -1)
        centred = np.nan_to_num(values - np.nanmean(values, axis=0))
        unit = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
        return 0.95 * (unit.T @ unit)[np.tril_indices(values.shape[1], -1)]

    @staticmethod
    def matrix(pairs: Tensor) -> Tensor:
        """The full matrices (..., d, d) of the correlations (..., pairs)."""
        below = _lower_triangle(pairs)
        return below + tf.linalg.matrix_transpose(below) + np.eye(below.shape[-1])

    @staticmethod
    def factor(pairs: Tensor) -> Tensor:
        """The Cholesky factors of `matrix(pairs)`."""
        if hasattr(pairs, "cholesky_factor"):
            return pairs.cholesky_factor
        if pairs.shape[-1] == 1:
            one = tf.ones_like(pairs)
            return tf.stack([tf.concat([one, 0 * one], -1), tf.concat([pairs, tf.sqrt(1 - tf.square(pairs))], -1)], -2)
        return tf.linalg.cholesky(Correlation.matrix(pairs))


def _size_for_pairs(count: int) -> int:
    return round(0.5 + np.sqrt(0.25 + 2 * count))


def _lower_triangle(pairs: Tensor) -> Tensor:
    size = _size_for_pairs(pairs.shape[-1])
    position = np.zeros((size, size), np.int32)
    position[np.tril_indices(size, -1)] = np.arange(1, pairs.shape[-1] + 1)
    return tf.gather(tf.pad(pairs, [[0, 0]] * (pairs.shape.rank - 1) + [[1, 0]]), position, axis=-1)


def interpolate(knots: Tensor, values: Tensor, at: Tensor) -> Tensor:
    """The piecewise-linear function through `values` (knots, k), flat beyond its ends: shape (*at.shape, k)."""
    at = tf.convert_to_tensor(at)
    flat = tf.clip_by_value(tf.reshape(at, [-1]), knots[0], knots[-1])
    left = _segments(knots, flat)
    slopes = (values[1:] - values[:-1]) / (knots[1:] - knots[:-1])[:, None]
    result = tf.gather(values, left) + tf.gather(slopes, left) * tf.expand_dims(flat - tf.gather(knots, left), 1)
    return result if at.shape.rank == 1 else tf.reshape(result, tf.concat([tf.shape(at), [values.shape[-1]]], 0))


def _segments(knots: Tensor, at: Tensor) -> Tensor:
    """How many of the inner `knots` lie at or below each value."""
    if tf.executing_eagerly() or tf.__internal__.get_enclosing_xla_context() is None or not knots.shape[0]:
        # This is the one operation of tf.searchsorted, whose handling of shapes takes ten times as long.
        return tf.reshape(tf.raw_ops.UpperBound(sorted_inputs=knots[None, 1:-1], values=tf.expand_dims(at, 0)), [-1])
    # XLA would compare each value with every knot. In a square of them it takes one column and one row.
    side = int(np.ceil(np.sqrt(knots.shape[0])))
    square = tf.reshape(tf.concat([knots[:-1], np.full(side**2 - knots.shape[0] + 1, np.inf)], 0), [side, side])
    row = tf.reduce_sum(tf.cast(at[:, None] >= square[1:, 0], tf.int32), 1)
    return row * side + tf.reduce_sum(tf.cast(at[:, None] >= tf.gather(square[:, 1:], row), tf.int32), 1)


class Values:
    """The parameters of a batch of steps, by name: `p.sigma` is sigma at each step's start.

    `source(name, fraction)` gives a parameter at a fraction of each step, with shape (..., steps, components).
    For one-dimensional data a single component loses that last axis.
    """

    def __init__(self, source: Source, step: Steps, count: Count = 1, fraction: Tensor = None) -> None:
        self._source, self._step, self._count, self._fraction = source, step, count, fraction
        self._flat = step.t.shape.rank == 1

    def __getattr__(self, name: str) -> Tensor:
        if name.startswith("_"):
            raise AttributeError(name)
        value = self._source(name, self._fraction)
        if self._flat and value.shape[-1] == 1:
            value = tf.raw_ops.Squeeze(input=value, axis=[-1])  # tf.squeeze takes twice as long
        setattr(self, name, value)
        return value

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self, name)

    @property
    def inputs(self) -> Inputs:
        """The covariates by name, in the shape of a parameter: `p.inputs["temperature"]`."""
        return Inputs(self)

    def _read(self, name: str, fraction: Tensor) -> Tensor:
        """One parameter at a fraction of each step, as (..., steps, components)."""
        return self._source(name, fraction)

    def rows(self, rows: slice) -> Values:
        """The parameters at the starts of some of the steps."""
        return Values(lambda name, _: self._source(name, None)[rows], self._step.take(rows))

    def at(self, u: Tensor) -> Values:
        """The parameters at times `u` between `step.t` and `step.t + step.dt`. Leading axes of `u` are kept."""
        fraction = tf.math.divide_no_nan(u - self._step.t, self._step.dt)
        return Values(self._source, self._step, self._count, fraction if self._flat else fraction[..., 0])

    def pieces(self) -> tuple[Values, Tensor]:
        """Cuts each step into equal pieces, short enough for the parameters to count as constant in each.

        Returns their values, with the pieces on a new first axis, and the length of a piece.
        """
        count = self._count() if callable(self._count) else self._count
        middles = (np.arange(count)[:, None] + 0.5) / count
        return Values(self._source, self._step, count, middles), self._step.dt if count == 1 else self._step.dt / count


class Inputs:
    """The covariates of a batch of steps. Each keeps its value from one observation until the next."""

    def __init__(self, values: Values) -> None:
        self._values = values

    def __getitem__(self, name: str) -> Tensor:
        return self._values[INPUT + str(name)]
