"""What a forecast is of: the columns themselves or a weighted sum, as values or as returns."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError
from ..parameters import Array


class Portfolio(NamedTuple):
    """`weights` for each column, if they are summed. With `returns`, each column is its relative change."""

    weights: Array | None = None
    returns: bool = False

    @classmethod
    def of(cls, columns: list[str], weights: Any, returns: bool) -> Portfolio:
        """From weights in the columns' order or by name. A column that is not named is not held."""
        if weights is None:
            return cls(None, returns)
        if hasattr(weights, "keys"):
            names = pd.Index([str(name) for name in weights.keys()])  # noqa: SIM118
            if strays := [*names.difference(columns), *names[names.duplicated()]]:
                raise InputError(f"The weights name {strays[0]!r}. Name each of {', '.join(columns)} at most once.")
            named = dict(zip(names, (weight for _, weight in weights.items())))
            weights = [named.get(name, 0.0) for name in columns]
        try:
            numbers = np.atleast_1d(np.asarray(weights, float))
        except TypeError, ValueError:
            numbers = np.zeros(0)
        if numbers.shape != (len(columns),) or not np.isfinite(numbers).all() or not numbers.any():
            raise InputError(
                f"The weights are {weights}. Give a finite number for each of {', '.join(columns)}, and not all zero."
            )
        return cls(numbers, returns)

    @property
    def is_plain(self) -> bool:
        return self.weights is None and not self.returns

    def value(self, x: Array, start: Array) -> Array:
        """The portfolio (..., 1 or columns) at the values `x` (..., columns), if it was set up at `start`."""
        held = slice(None) if self.weights is None or self.weights.all() else self.weights != 0
        x, start = x[..., held], start[..., held]
        if self.returns:
            if (start <= 0).any():
                raise InputError(f"Returns need positive values, but one is {np.nanmin(start):g}. Use the values.")
            x = x / start - 1
        return x if self.weights is None else x @ self.weights[held, None]

    def slope(self, start: Array) -> Array:
        """How far the portfolio of a single column moves with it."""
        return (1.0 if self.weights is None else self.weights[0]) / (start if self.returns else np.ones_like(start))

    @property
    def is_short(self) -> bool:
        """Whether the portfolio of a single column falls as it rises."""
        return self.weights is not None and bool(self.weights[0] < 0)


# The columns as they are.
PLAIN = Portfolio()
