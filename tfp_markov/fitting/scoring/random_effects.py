"""The offsets of several series from their shared curve. They are Normal with a learned spread, and sum to zero.

A few patterns of offsets could be mistaken for a covariate's effect or for a change in time. Those are the weights of
a term, `Contrasts`, so that they are solved together with what they resemble. The rest needs no matrix of all series.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import tensorflow as tf
from scipy.linalg import helmert

from ...curves.estimate import Estimate
from ...curves.terms import all_features
from ...parameters import Array
from ..likelihood.point import Attached, Contrasts, Point
from ..smoothing import shrinkage
from ..smoothing.algebra import invert
from ..smoothing.curve import Average
from .state import RandomEffect, State
from .working import WorkingModel

# So many cosines stand for the changes of a curve in time, and so many contrasts bound the work.
_COSINES, _MOST_CONTRASTS = 16, 48
# The offsets of a hidden state's parameters stand in for each other, so up to so many are all solved together.
_MOST_JOINT = 900
# A contrast is kept if it explains this share of the variance of some combination of features.
_LEAST_SHARE = 0.01


def with_contrasts(state: State) -> State:
    """Attaches the contrasts of each slot that has a random effect."""
    point = state.point
    for slot in _slots(state):
        if (table := _contrasts(state, slot)).size:
            _, response, noise = _responses(state, slot)
            wide = np.full(table.shape[1], response.var() + np.median(noise))
            point = point.with_term(len(point.terms), Attached(slot, Contrasts(table, variances=wide)))
    return state if point is state.point else state.at(point)


def stepped(working: WorkingModel, curves: Mapping[int, Average]) -> tuple[Point, dict[int, RandomEffect], float]:
    """The point after a step in the offsets and their spreads, with the effects by slot and the step's squared length.

    The `working` model has had its step in all else, and in the contrasts.
    """
    state, point, effects, length = working.state, working.point, {}, 0.0
    for slot in _slots(state):
        number, table, columns = _term(point, slot)
        seen, response, noise = _responses(state, slot)
        covariance = _covariance(working, curves, slot, columns)
        precision = invert(covariance)
        evidence = precision - np.diag(1 / point.variances[columns]), precision @ point.weights[columns]
        spread, widened = shrinkage.spread(response, noise, table[seen], *evidence)

        score, information = state.sums.by_series[:, slot] / state.sums.dispersion[slot]
        score = score - information * score.sum() / information.sum() - _whole(state.point, slot) / spread**2
        curvature = information + spread**-2
        # Newton's step among the offsets that sum to zero and are uncorrelated with the contrasts.
        root = np.sqrt(curvature)
        barred = np.linalg.qr(np.column_stack([1 / root, table * root[:, None]]))[0]
        change = (score / root - barred @ (barred.T @ (score / root))) / root
        change /= max(np.abs(change).max() * state.data.bounded[slot], 1.0)

        offsets, weights = point.offsets.copy(), point.weights[columns] + table.T @ change
        offsets[slot] += change - table @ (table.T @ change)
        point, effects[slot] = replace(point, offsets=offsets), RandomEffect(1 / root, spread, widened)
        length += information @ change**2
        if number is not None:
            # The contrasts have yet to follow the new spread.
            lag = covariance @ (weights / point.variances[columns] - weights / spread**2)
            length += min(lag @ precision @ lag, len(weights))
            point = _with_spread(point, slot, spread, weights)
    return point, effects, length


def widened(state: State) -> State:
    """The state with spreads that allow for their own uncertainty, from which bands are worked out."""
    point = state.point
    for slot, effect in state.random_effects.items():
        point = _with_spread(point, slot, effect.widened)
    return replace(state, point=point)


def with_offsets(estimate: Estimate, state: State, slot: int) -> tuple[Estimate, float]:
    """The estimate with the offset of each series in place of its contrasts, and minus their log Occam factor."""
    estimate = _restricted(estimate, state, slot)
    if slot not in state.random_effects:
        return estimate, 0.0
    offsets, (sd, spread, wide) = _whole(state.point, slot), state.random_effects[slot]
    rows = np.flatnonzero(state.point.owners == slot)
    kept = ~np.isin(rows, np.r_[_term(state.point, slot)[2]])
    estimate = replace(estimate, weight_factor=estimate.weight_factor[kept]).with_offsets(offsets, sd, spread, wide)
    return estimate, float(np.sum((offsets / spread) ** 2 / 2 - np.log(sd / spread)))


def without_contrasts(point: Point) -> Point:
    """The same point, with whole offsets."""
    for number, (slot, term) in reversed(list(enumerate(point.terms))):
        if isinstance(term, Contrasts):
            offsets = point.offsets.copy()
            offsets[slot] = _whole(point, slot)
            point = replace(point.with_term(number, None), offsets=offsets)
    return point


def _slots(state: State) -> list[int]:
    return [number for number, slot in enumerate(state.data.slots) if slot.curve.random_effect]


def _term(point: Point, slot: int) -> tuple[int | None, Array, slice]:
    """The number of the slot's contrasts among the terms, their table, and their place among the weights."""
    for number, (owner, term) in enumerate(point.terms):
        if owner == slot and isinstance(term, Contrasts):
            return number, term.table, point.columns[number]
    return None, np.zeros((point.offsets.shape[1], 0)), slice(0, 0)


def _whole(point: Point, slot: int) -> Array:
    _, table, columns = _term(point, slot)
    return point.offsets[slot] + table @ point.weights[columns]


def _with_spread(point: Point, slot: int, spread: float, weights: Array | None = None) -> Point:
    number, table, columns = _term(point, slot)
    if number is None:
        return point
    term = Contrasts(table, variances=np.full(table.shape[1], spread**2))
    return point.with_term(number, Attached(slot, term), point.weights[columns] if weights is None else weights)


def _responses(state: State, slot: int) -> tuple[Array, Array, Array]:
    """Which series say anything of their offsets, what each would estimate on its own, and the variance of that."""
    score, information = state.sums.by_series[:, slot] / state.sums.dispersion[slot]
    seen = information > 0
    return seen, _whole(state.point, slot)[seen] + score[seen] / information[seen], 1 / information[seen]


def _covariance(working: WorkingModel, curves: Mapping[int, Average], slot: int, columns: slice) -> Array:
    """The posterior covariance of some of a slot's weights."""
    unknowns = working.beside(slot if slot in curves else None)
    rows = np.flatnonzero(np.isin(unknowns - len(working.point.values), np.r_[columns]))
    if slot in curves:
        solution = max(curves[slot].candidates, key=lambda one: one.share).solution
        covariance = solution.root[solution.own + rows] @ solution.root[solution.own + rows].T
    else:
        covariance = invert(working.nuisance(None, unknowns).gram)[np.ix_(rows, rows)]
    return covariance * working.state.sums.dispersion[slot]


def _contrasts(state: State, slot: int) -> Array:
    """Orthonormal patterns (series, contrasts) that span the means, by series, of the slot's other features."""
    data, series = state.data, state.point.offsets.shape[1]
    if data.is_dense and series * len(_slots(state)) <= _MOST_JOINT:
        return helmert(series).T
    terms = [term for owner, term in state.point.terms if owner == slot]
    orders, gram, sums = np.arange(1 + _COSINES * (slot in state.curves)), 0.0, 0.0
    for chunk in data.chunks():
        ranks, covariates = np.interp(chunk.times, data.grid.nodes, data.grid.ranks), chunk.steps.covariates
        own = all_features(terms, tf.constant(chunk.times), None if covariates is None else tf.constant(covariates))
        features = tf.concat([tf.cos(np.pi * ranks[:, None] * orders), own], axis=1)
        gram += tf.matmul(features, features, transpose_a=True).numpy()
        sums += tf.math.unsorted_segment_sum(features, chunk.steps.series, series).numpy()
    counts, (values, vectors) = np.asarray(sums)[:, :1], np.linalg.eigh(gram)
    distinct = values > 1e-10 * values[-1]
    sums = sums @ (vectors[:, distinct] / np.sqrt(values[distinct]))
    # A short series is shrunk more than a long one, so the patterns come both in full and shrunk.
    patterns = np.hstack([sums / np.maximum(counts, 1), sums / (counts + counts.mean())]) * np.sqrt(counts.mean())
    table, sizes, _ = np.linalg.svd(patterns - patterns.mean(axis=0), full_matrices=False)
    return table[:, sizes**2 > _LEAST_SHARE][:, :_MOST_CONTRASTS]


def _restricted(estimate: Estimate, state: State, slot: int) -> Estimate:
    """A scale's estimate, widened for the steps that the offsets of its mean use up."""
    slots, effects = state.data.slots, state.random_effects.items()
    means = [e for m, e in effects if state.roles.location[m] and slots[m].component == slots[slot].component]
    if not means or not state.roles.scale[slot]:
        return estimate
    used = sum(np.sum(1 - (effect.sd / effect.spread) ** 4) for effect in means) / state.data.source.weight
    return replace(estimate, factor=estimate.factor / np.sqrt(max(1 - used, 0.1)))
