"""Refuses work that is too large or cannot fit in memory, before any of it starts."""

from numbers import Integral
from typing import Any

import psutil

from .errors import InputError

# d columns have d (d - 1) / 2 correlations, and k states k (k - 1) moves, each with a curve of its own.
MOST_COLUMNS, MOST_STATES = 50, 12
# The filter of h hidden coordinates carries about h² / 2 moments, and the derivatives of each in all the others.
MOST_HIDDEN = 10


def check_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"One fit takes up to {MOST_COLUMNS} columns of values, since it learns the correlation of every pair, but "
            f"these data have {count:,}. Pick some of them, or fit each alone with fit_many."
        )


def check_hidden(count: int, title: str) -> None:
    if count > MOST_HIDDEN:
        raise InputError(
            f"The filter takes up to {MOST_HIDDEN} hidden coordinates, but {title} has {count:,}. Merge some, or leave "
            "out those that follow from the others."
        )


def require_memory(numbers: float, request: str, remedy: str) -> None:
    """Raises unless so many float64 numbers fit in the machine's memory."""
    needed, total = 8 * numbers, psutil.virtual_memory().total
    if needed > 0.8 * total:
        raise InputError(
            f"{request} would take {needed / 1e9:,.1f} GB, and this machine has {total / 1e9:.1f} GB. {remedy}"
        )


def check_count(name: str, count: Any) -> None:
    if not isinstance(count, Integral) or int(count) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, but it is {count!r}.")


def check_seed(seed: Any) -> None:
    if seed is not None and (not isinstance(seed, Integral) or int(seed) < 0):
        raise InputError(f"seed must be None or a whole number of at least 0, but it is {seed!r}.")
