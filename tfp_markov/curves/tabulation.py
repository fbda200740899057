"""A known function as a table, which a file can hold without holding code."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, warn
from ..parameters import Array

_TOLERANCE = 1e-6
_MOST_ADDED_KNOTS = 1 << 19
# Beyond the data a table reaches as far as it can, in multiples of the data's length.
_REACHES = 4.0 ** -np.arange(6)


@dataclass(eq=False)
class Table:
    """The piecewise-linear function through `values` (knots, ...). It refuses times outside its `knots`."""

    parameter: str
    knots: Array
    values: Array

    @property
    def limits(self) -> tuple[float, float]:
        """The first and last time, with room for rounding."""
        if not len(self.knots):
            raise InputError("A config holds no known function. Load the whole file, or pass the function itself.")
        slack = 4 * np.spacing(np.abs(self.knots[[0, -1]]).max())
        return self.knots[0] - slack, self.knots[-1] + slack

    @property
    def complaint(self) -> str:
        return (
            f"The function for {self.parameter} was saved as a table from time {self.knots[0]:g} to "
            f"{self.knots[-1]:g}, and is unknown outside it. Build the model with the function itself, and call "
            "load_weights on the saved file."
        )

    def __call__(self, t: Array) -> Array:
        if len(t) and (t.min() < self.limits[0] or t.max() > self.limits[1]):
            raise InputError(self.complaint)
        columns = [np.interp(t, self.knots, column) for column in self.values.reshape(len(self.knots), -1).T]
        return np.stack(columns, axis=-1).reshape(len(t), *self.values.shape[1:])


def tabulate(function: Callable[[Array], Array], parameter: str, times: Array | None) -> Table:
    """A table that is exact at `times`, refined between them, and reaches beyond them where `function` is valid.

    Without times it starts from 0 to 1 and reaches to 100.
    """
    knots = np.linspace(0, 1, 257) if times is None else np.unique(times)
    length = float(np.ptp(knots)) or 1.0
    # Near a zero of the function, errors count relative to its usual size.
    floor = np.median(np.abs(function(knots)), axis=0) / 10 + 1e-300
    inside, error = _refined(function, knots, floor)
    if error > 100 * _TOLERANCE:
        message = f"The function for {parameter} is too rough for a table: between data it is off by up to {error:.2%}."
        warn(message)
    before = _beyond(function, knots[0], -length, floor)
    after = _beyond(function, knots[-1], length * (99 if times is None else 1), floor)
    knots = np.unique(np.concatenate([before, inside, after]))
    return Table(parameter, knots, function(knots))


def _beyond(function: Callable[[Array], Array], start: float, length: float, floor: Array) -> Array:
    for reach in _REACHES * length:
        try:
            with np.errstate(all="ignore"):
                knots, error = _refined(function, np.unique(start + reach * np.linspace(0, 1, 4097)), floor)
        except ValueError, LookupError, ArithmeticError:  # the function need not be defined beyond the data
            continue
        if error <= _TOLERANCE:
            return knots
    return np.zeros(0)


def _refined(function: Callable[[Array], Array], knots: Array, floor: Array) -> tuple[Array, float]:
    """Halves intervals until straight lines follow the function. Returns all knots and the error that is left."""
    found, left, right, added = [knots], knots[:-1], knots[1:], 0
    while len(left):
        low, high, error = function(left), function(right), np.zeros(len(left))
        # Two probes at uneven places, so that neither a symmetry nor a period hides a bend.
        for share in (0.382, 0.707):
            probe = left + share * (right - left)
            value = function(probe)
            line = low + ((high - low).T * ((probe - left) / (right - left))).T
            miss = np.abs(line - value) / np.maximum(np.abs(value), floor)
            error = np.maximum(error, miss.reshape(len(left), -1).max(axis=1))
        middle = (left + right) / 2
        bent = (error > _TOLERANCE) & (left < middle) & (middle < right)
        added += int(bent.sum())
        if added > _MOST_ADDED_KNOTS:
            return np.concatenate(found), float(error.max())
        found.append(middle[bent])
        left, right = np.concatenate([left[bent], middle[bent]]), np.concatenate([middle[bent], right[bent]])
    return np.concatenate(found), 0.0
