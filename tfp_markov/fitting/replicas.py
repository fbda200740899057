"""Sums a function over the chunks of a data pass."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..parameters import Array


def add(totals: dict[str, Array], sums: dict[str, Any]) -> dict[str, Array]:
    """`totals` with one more chunk's sums. Of the entry "largest", the maximum is kept."""
    for name, value in sums.items():
        totals[name] = (np.maximum if name == "largest" else np.add)(totals.get(name, 0.0), np.asarray(value))
    return totals


def total(model: Any, chunks: Iterable[Any], sums: Callable[[Any], dict[str, Any]]) -> dict[str, Array]:
    totals: dict[str, Array] = {}
    for chunk in chunks:
        add(totals, sums(chunk))
    return totals
