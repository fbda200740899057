"""The sizes of the steps at known times, in words."""

from typing import Any

import numpy as np
import tensorflow as tf
from scipy.special import stdtr, stdtrit

from ..curves.changes import Changes
from ..curves.terms import Cycle
from ..parameters import Positive
from ..tables import BAND
from .component import Component
from .display import number
from .findings import Times


def describe(part: Component, times: Times, level: float, factor: float) -> list[dict[str, Any]]:
    """Each step with its interval: a factor for a positive parameter, and else a difference.

    A drift would take some of a step's place. Where the data show none, the interval takes the curve to be flat
    otherwise, as a two-sample test does, and a second one allows for a drift that is too weak to detect.
    """
    entries, estimate = [], part.estimate
    reach = stdtrit(estimate.degrees_of_freedom, (1 + level) / 2) * np.array([0, -1, 1])
    is_factor, course = isinstance(part.curve.constraint, Positive), part.without(part.terms(Cycle))

    def told(size: float) -> str:
        return f"{'+' * (size > 1)}{number(100 * (size - 1), 3)}%" if is_factor else number(factor * size, 3)

    for term in part.terms(Changes):
        weights, errors = part.term(term, np.eye(len(term.times)))
        is_flat = bool(estimate.weights_if_flat.size) and not estimate.is_off_mode
        steps = estimate.weights_if_flat[:, part.rows(term)] if is_flat else np.stack([weights, errors])
        starts = np.asarray(course.value(tf.constant(term.times))) - weights
        for time, start, (step, sd), loose in zip(term.times, starts, steps.T, np.column_stack([weights, errors])):
            before, after = part.constrain(start + np.array([0, step])).tolist()
            moved = part.constrain(start + np.stack([step + sd * reach, loose[0] + loose[1] * reach]))
            sizes, wide = (moved / before if is_factor else moved - before).tolist()
            wide = [min(wide[1], sizes[1]), max(wide[2], sizes[2])]
            p_value = float(2 * stdtr(estimate.degrees_of_freedom, -abs(step) / sd)) if sd > 0 else None
            text = (
                f"{part.name} changes by {told(sizes[0])} ({told(sizes[1])} to {told(sizes[2])}) at "
                f"{times.label(time)}, from {number(factor * before, 3, factor * after)} to "
                f"{number(factor * after, 3, factor * before)}."
            )
            text += f" With a drift too weak to detect, it may be {told(wide[0])} to {told(wide[1])}." * is_flat
            entry = {"parameter": part.name, "time": times.value(time), "before": before, "after": after}
            entry |= {"measure": "factor" if is_factor else "difference", **dict(zip(BAND, sizes)), "p_value": p_value}
            entries.append(entry | {"with_drift": dict(zip(BAND[1:], wide)), "text": text})
    return entries


def with_changes(p_constant: float | None, entries: list[dict[str, Any]]) -> float | None:
    """The p-value of a curve's constancy with its steps counted, by Bonferroni's rule."""
    p_values = [p for p in (p_constant, *(entry["p_value"] for entry in entries)) if p is not None]
    return min(len(p_values) * min(p_values), 1.0) if p_values else None
