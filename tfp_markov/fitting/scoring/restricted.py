"""Restricted likelihood (REML): what the noise that a fitted mean absorbs does to the other parameters."""

import numpy as np

from ...parameters import Array
from ..likelihood.point import Coupling, Point
from ..smoothing.algebra import invert
from .state import State

# Finite differences: in a positive parameter's logarithm, and in standard errors of one step for a curvature.
_DIFFERENCE, _CURVATURE_DIFFERENCE = 0.01, 0.01


def correction(state: State) -> Array:
    """The derivative (slots, cells) of the means' Laplace volume, which restricted likelihood adds to the scores.

    A fitted mean absorbs some noise, which biases whatever sets its information: a scale, a rate of reversion.
    """
    if state.sums.dense is not None:
        return _behind_filter(state, state.sums.dense)
    means = [slot for slot in {*state.curves, *state.random_effects} if state.roles.location[slot]]
    if not means:
        return np.zeros_like(state.sums.score)
    leverages = np.minimum([_leverage(state, slot) for slot in means], 0.9 * state.data.grid.masses)
    return -_elasticities(state, means) @ leverages / 2


def _behind_filter(state: State, dense: Coupling) -> Array:
    """For the noises of a hidden state: minus half the change of the information, times the posterior covariance.

    Without it, a curve or the series' offsets would follow the noise, which would then fall to zero.
    """
    noises, point, result = state.data.noises.any(axis=0), state.point, np.zeros_like(state.sums.score)
    factors = {
        slot: max(curve.candidates, key=lambda one: one.share).solution.factor()
        for slot, curve in state.curves.items()
        if not noises[slot] and curve.candidates
    }
    own = np.ix_(*[~noises[point.owners]] * 2)
    covariance = invert((state.sums.term_information + np.diag(1 / point.variances))[own])
    for noise in np.flatnonzero(noises).tolist() if factors or covariance.size else ():
        moved = state.data.run(point.moved(noise, _DIFFERENCE))
        assert moved.dense is not None
        change = np.vdot(covariance, (moved.term_information - state.sums.term_information)[own])
        for slot, factor in factors.items():
            change += np.vdot((moved.dense.block(slot) - dense.block(slot)) @ factor, factor)
        result[noise] = -np.nan_to_num(change, posinf=0, neginf=0) / _DIFFERENCE / 2 * dense.shares
    return result


def _leverage(state: State, slot: int) -> Array:
    """Each cell's share of the effective degrees of freedom of a slot's curve and offsets."""
    shares = state.sums.information[slot] / max(state.sums.information[slot].sum(), 1e-300)
    by_offsets = state.random_effects[slot].edf * shares if slot in state.random_effects else 0.0
    if slot not in state.curves:
        return shares + by_offsets
    return max(state.curves[slot].candidates, key=lambda one: one.share).solution.leverage() + by_offsets


def _elasticities(state: State, means: list[int]) -> Array:
    """The derivative (slots, means) of each mean's log information in each level: known for a scale, else measured."""
    roles, components = state.roles, np.array([slot.component for slot in state.data.slots])
    result = -2.0 * roles.scale[:, None] * (components[:, None] == components[means])
    is_narrowed = any(curve.constraint.narrowed_to for curve, _ in state.data.slots)
    if state.sums.pairs is not None and (is_narrowed or roles.positive.sum() > len(set(components[roles.scale]))):
        before = _information(state, state.point, means)
        for slot in np.flatnonzero(roles.positive).tolist():
            ratio = _information(state, state.point.moved(slot, _DIFFERENCE), means) / before
            result[slot] = np.nan_to_num(np.log(ratio) / _DIFFERENCE, posinf=0, neginf=0)
    return result


def _information(state: State, point: Point, means: list[int]) -> Array:
    """That of the levels of `means`. Without a rule it is their curvature: squared scores follow another law."""
    data = state.data.for_levels(point)
    sums = state.sums if point is state.point else data.run(point)
    if data.plan.traits.has_information:
        return np.diag(sums.total)[means]
    sizes = _CURVATURE_DIFFERENCE * np.sqrt(data.source.weight / np.diag(state.sums.total))
    sizes = np.where(data.bounded, np.minimum(sizes, _DIFFERENCE), sizes)
    return np.array([np.sum(sums.score[m] - data.run(point.moved(m, sizes[m])).score[m]) / sizes[m] for m in means])
