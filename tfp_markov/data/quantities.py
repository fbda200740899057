"""What kind of quantity the values are, as far as their names and their sizes tell."""

import re

import numpy as np

from .trajectory import Trajectory

_RATE_NAME = re.compile(r"(?i)(?<![a-z])(rates?|yields?|spreads?|percent|pct|bps?)(?![a-z])|%")
_PLACE_NAME = re.compile(r"(?i)(?<![a-z])(east(ing)?|north(ing)?|long?(itude)?|lat(itude)?|[xyz])(?![a-z])")
# Rates and spreads are percentages already. They stay below this, and so near zero that they range this widely.
_HIGHEST_RATE, _RATE_RANGE = 25.0, 4.0


def names_a_rate(column: str) -> bool:
    return bool(_RATE_NAME.search(column))


def may_be_rate(data: Trajectory) -> bool:
    """Whether positive values have the name or the size of an interest rate."""
    return all(map(names_a_rate, data.columns)) or _has_size_of_rate(data)


def is_rate(data: Trajectory) -> bool:
    """Whether they have both, and have halved as well as doubled, which the rate of a sinking currency has not."""
    rises, falls = (np.nanmax(x / np.fmin.accumulate(x), axis=0) for x in (data.x, 1 / data.x))
    return all(map(names_a_rate, data.columns)) and _has_size_of_rate(data) and bool(np.min([rises, falls]) > 2)


def are_coordinates(columns: list[str]) -> bool:
    return len(columns) > 1 and all(map(_PLACE_NAME.search, columns))


def _has_size_of_rate(data: Trajectory) -> bool:
    return bool(_RATE_RANGE * np.nanmin(data.x) < np.nanmax(data.x) < _HIGHEST_RATE)
