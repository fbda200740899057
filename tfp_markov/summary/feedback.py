"""How a scale responds to the sign of past shocks, in words."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from .component import Component
from .display import number
from .findings import Times


def describe(part: Component, times: Times, level: float) -> list[dict[str, Any]]:
    """The change of the log scale after a shock of one standard deviation, with its interval and its half-life."""
    entries = []
    for term, weight, sd in part.estimate.feedback:
        lower, upper = weight + ndtri((1 + level) / 2) * sd * np.array([-1, 1])
        half_life = np.log(2) * term.memory
        size, *ends = (number(100 * np.expm1(each), 2) for each in np.sign(weight) * np.array([weight, lower, upper]))
        low, high = ends[:: 1 if weight > 0 else -1]
        verb = "responds" if lower * upper > 0 else "shows no clear response"
        text = (
            f"{part.name} {verb} to the sign of past shocks: a {'rise' if weight > 0 else 'fall'} of one standard "
            f"deviation raises it by {size}% ({low}% to {high}%), with a half-life of about "
            f"{times.duration(half_life)}."
        )
        numbers = {"estimate": weight, "lower": lower, "upper": upper, "half_life": half_life}
        entries.append({"kind": "feedback", **numbers, "text": text})
    return entries
