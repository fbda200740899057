"""The bands of curves that can do each other's work, as a parameter and its coefficient of a price can.

A curve's own band takes the smoothness of the others as known, and so which of them moves. Here that is left open.
"""

from dataclasses import replace

import numpy as np

from ...curves.estimate import Estimate
from ...curves.links import Coefficient
from ..smoothing import joint
from .state import State
from .working import LEAST_INFORMATION, WorkingModel

# Each curve gets two cosines for each degree of freedom of the most detailed one, within these limits.
_FEWEST_COSINES, _MOST_COSINES = 32, 96
# An error is kept if its squared length in information is above this. One that the data determine has about 1.
_KEPT = 1e-3


def with_joint_errors(state: State, estimates: list[Estimate], tied: list[int]) -> list[Estimate]:
    """All slots' estimates, in which the `tied` ones have one error in common. What the constants add stays."""
    working, sums, point, grid = WorkingModel.at(state), state.sums, state.point, state.data.grid
    count = int(np.clip(2 * max(state.curves[slot].edf for slot in tied), _FEWEST_COSINES, _MOST_COSINES))
    units = 1 / np.diag(sums.total)
    # Whatever was found in one curve may belong to another, where it would be as large beside the noise.
    found = [(slot, feature) for slot in tied for feature in state.curves[slot].best.features]
    signals = [feature.size**2 / units[slot] for slot, feature in found]
    shapes = np.column_stack([joint.cosines(grid.u, count), np.ones(len(grid)), *(f.column(grid) for _, f in found)])
    size, dispersion = shapes.shape[1], sums.dispersion[tied].mean()
    owners, terms = np.repeat(tied, size), np.flatnonzero(np.isin(point.owners, tied))
    kept = np.append(np.arange(len(owners)), len(owners) + terms)
    information = sums.project(np.tile(shapes, len(tied)), owners)[0][np.ix_(kept, kept)] / dispersion

    # What the shapes cannot follow of a curve stays as it is.
    values = [np.interp(grid.nodes, estimates[slot].knots, estimates[slot].values) for slot in tied]
    centres = point.values[tied].mean(axis=1, keepdims=True)
    now, estimate = (
        np.append(np.linalg.lstsq(shapes, (curves - centres).T, 1e-4)[0].T, point.weights[terms])
        for curves in (point.values[tied], np.array(values))
    )
    score = np.append(working.score[tied] @ shapes, working.term_score[terms]) / dispersion + information @ now
    precision = np.zeros((len(tied), size))
    precision[:, count] = LEAST_INFORMATION * state.data.bounded[tied]
    precision[:, count + 1 :] = 1 / np.outer(units[tied], signals)
    gram = information + np.diag(np.append(precision, 1 / point.variances[terms]))
    blocks = [start + np.arange(count) for start in range(0, len(owners), size)]
    factor = joint.error_factor(gram, score, blocks, units[tied], estimate)
    # Fewer columns will do. Each curve judges them alone, since together they hardly see the errors that matter most.
    whose = np.append(owners, point.owners[terms])
    sizes, directions = np.linalg.eigh(factor.T @ (information * (whose[:, None] == whose)) @ factor)
    factor = factor @ directions[:, sizes > _KEPT]

    # A coefficient trades off along a straight line, so this error holds every rival optimum. Else theirs is kept.
    is_straight = any(isinstance(state.data.slots[slot].curve.constraint, Coefficient) for slot in tied)
    result, constants = [], int(np.sum(~state.roles.varying))
    for slot, own in enumerate(estimates):
        new = np.zeros((len(own.knots) + len(own.weights), factor.shape[1]))
        old = np.vstack([own.factor, own.weight_factor.reshape(-1, own.factor.shape[1])])
        if slot in tied:
            errors = factor[whose == slot]
            table = np.column_stack([np.interp(own.knots, grid.nodes, one) for one in (shapes @ errors[:size]).T])
            new, old = np.vstack([table, errors[size:]]), old[:, : own.shared]
            old[:, : (own.shared - constants) * is_straight] = 0.0
        table, weights = np.vsplit(np.hstack([new, old]), [len(own.knots)])
        result.append(replace(own, factor=table, weight_factor=weights, shared=own.shared + factor.shape[1]))
    return result
