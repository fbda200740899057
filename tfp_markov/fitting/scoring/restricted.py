"""Restricted likelihood (REML): what the noise that a fitted mean absorbs does to the other parameters."""

import numpy as np

from ...parameters import Array
from .state import State


def correction(state: State) -> Array:
    """The derivative (slots, cells) of the means' Laplace volume, which restricted likelihood adds to the scores.

    A fitted mean absorbs some noise, which biases whatever sets its information: a scale, a rate of reversion.
    """
    data, sums, roles, result = state.data, state.sums, state.roles, np.zeros_like(state.sums.score)
    if not roles.mean.any():
        return result
    # The derivative of each slot's log information (columns) in each level (rows): known for one scale, else measured.
    components = np.array([slot.component for slot in data.slots])
    elasticity = -2.0 * roles.scale[:, None] * (components[:, None] == components)
    if sums.pairs is not None and roles.positive.sum() > len(set(components[roles.scale])):
        for slot in np.flatnonzero(roles.positive).tolist():
            ratio = np.diag(data.run(state.point.moved(slot, 0.01)).total) / np.diag(sums.total)
            measured = np.nan_to_num(np.log(ratio) / 0.01, posinf=0, neginf=0)
            elasticity[slot] = measured if data.plan.traits.has_information else 0.0
    for slot in np.flatnonzero(roles.mean).tolist():
        leverage = max(state.curves[slot].candidates, key=lambda candidate: candidate.share).solution.leverage()
        result -= elasticity[:, slot, None] * np.minimum(leverage, 0.9 * data.grid.masses) / 2
    return result
