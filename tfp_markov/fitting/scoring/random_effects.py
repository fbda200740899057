"""The offsets of several series from their shared curve."""

from dataclasses import replace

import numpy as np

from ...curves.estimate import Estimate
from ...parameters import Array
from ..likelihood.point import Point
from ..smoothing import shrinkage
from .state import State


def stepped(state: State, point: Point) -> tuple[Point, dict[int, tuple[Array, float]], float]:
    """The point after a step in the series' offsets, their errors and spread by slot, and the step's squared length."""
    values, offsets, effects, length = point.values.copy(), point.offsets.copy(), {}, 0.0
    for slot in (number for number, one in enumerate(state.data.slots) if one.curve.random_effect):
        score, information = state.sums.by_series[:, slot] / state.sums.dispersion[slot]
        score = score - information * score.sum() / information.sum()
        best, sd, spread = shrinkage.random_effects(offsets[slot], score, information)
        change = np.clip(best - offsets[slot], -1, 1) if state.data.bounded[slot] else best - offsets[slot]
        # The level has had its own step, so together they leave the weighted mean where that put it.
        mean = information @ change / information.sum()
        offsets[slot], values[slot], effects[slot] = offsets[slot] + change, values[slot] - mean, (sd, spread)
        length += information @ (change - mean) ** 2
    return replace(point, values=values, offsets=offsets), effects, length


def with_offsets(estimate: Estimate, state: State, slot: int) -> tuple[Estimate, float]:
    """The estimate with the offset of each series, and minus their log Occam factor."""
    if slot not in state.random_effects:
        return estimate, 0.0
    offsets, (sd, spread) = state.point.offsets[slot], state.random_effects[slot]
    return estimate.with_offsets(offsets, sd, spread), float(np.sum((offsets / spread) ** 2 / 2 - np.log(sd / spread)))
