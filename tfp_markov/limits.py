"""Refuses work that cannot fit in memory, before any of it starts."""

import psutil

from .errors import InputError


def require_memory(numbers: float, request: str, remedy: str) -> None:
    """Raises unless so many float64 numbers fit in the machine's memory."""
    needed, total = 8 * numbers, psutil.virtual_memory().total
    if needed > 0.8 * total:
        raise InputError(
            f"{request} would take {needed / 1e9:,.1f} GB, and this machine has {total / 1e9:.1f} GB. {remedy}"
        )
