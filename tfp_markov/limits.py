"""Refuses work that cannot fit in memory, before any of it starts."""

from numbers import Integral
from typing import Any

import psutil

from .errors import InputError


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
