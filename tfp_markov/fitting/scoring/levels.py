"""Maximum likelihood for constants: the level of each curve and the slope of each line, with all else held."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...curves.links import Coefficient
from ...curves.terms import Line
from ...errors import FitError
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point, Sums
from ..smoothing.algebra import invert
from .state import State

_MOST_STEPS, _MOST_HALVINGS, _MOST_SECANTS = 200, 40, 5
# No step changes a positive parameter by more than a factor of e to this power.
_LARGEST_STEP = 3.0
# Where a model gives no guess, these are tried: for a bounded parameter, on its unconstrained scale, and for others.
_BOUNDED_LEVELS = np.append(0, np.outer([1, 2, 4, 7, 10, 14, 18, 23], [1, -1]))
_FREE_LEVELS = np.append(0, np.outer([1, -1], 10.0 ** np.arange(-8, 9)))
# Under a user's prior these quantiles are tried, unless a guess is within this much of its highest log density.
_PRIOR_SHARES, _IMPLAUSIBLE = np.array([0.16, 0.84, 0.001, 0.999]), 8.0


def held_by_pull(state: State) -> Array:
    """The levels that would run away under a constant REML term. Only a scale's likelihood is sure to outweigh it."""
    return (np.abs(state.reml.sum(axis=1)) > 0.01) & ~state.roles.scale


def guessed(data: DataPass, point: Point, guesses: Mapping[str, Any]) -> tuple[Point, list[int]]:
    """The point with the levels that the model's guesses or the priors give, and the slots that are left."""
    values, unknown = point.values.copy(), []
    for number, slot in enumerate(data.slots):
        curve = slot.curve
        level = np.nan if curve.constraint.prior is None else curve.constraint.prior[0]
        level = 0.0 if isinstance(curve.constraint, Coefficient) else level
        prior = data.priors.given.get(number)
        if curve.parameter in guesses:
            guess = np.broadcast_to(np.ravel(np.asarray(guesses[curve.parameter], float)), len(curve.labels))
            level = curve.constraint.inverse(guess.copy())[slot.component]
        if prior and not prior.log_density(level) > prior.log_density(prior.mode) - _IMPLAUSIBLE:
            values[number], level = prior.mode, np.nan
        if np.isfinite(level):
            values[number] = level
        else:
            unknown.append(number)
    return replace(point, values=values), unknown


def start(data: DataPass, point: Point, guesses: Mapping[str, Any]) -> Point:
    """Levels from the model's guesses, and for the rest from a search over many orders of magnitude."""
    point, unknown = guessed(data, point, guesses)
    values = point.values
    anywhere = np.append(_FREE_LEVELS, np.nanmean(data.source.sample(256).y, axis=0))

    def log_prob(number: int, level: float) -> float:
        values[number] = level
        sums = data.run(replace(point, values=values))
        prior = data.priors.given.get(number)
        return sums.log_prob + (float(prior.log_density(level)) if prior else 0.0) if sums.is_finite else -np.inf

    # Scales go first: until they are right, the likelihood says little about anything else.
    unknown.sort(key=lambda number: not data.bounded[number])
    for number in unknown * (2 if len(unknown) > 1 else 1):
        candidates = _BOUNDED_LEVELS if data.bounded[number] else anywhere
        if prior := data.priors.given.get(number):
            own = np.append(prior.mode, prior.quantiles(_PRIOR_SHARES))
            # Only a vague prior leaves room for the wide search.
            candidates = np.append(own, candidates[prior.log_density(candidates) > prior.log_density(own).min()])
        scores = np.array([log_prob(number, level) for level in candidates])
        # Among levels that fit about equally, the plainest is the safest start.
        values[number] = candidates[np.argmax(scores >= scores.max() - 0.5)]
    return replace(point, values=values)


def maximise(
    data: DataPass,
    point: Point,
    tolerance: float,
    pull: Array | float = 0.0,
    held: Array | bool = False,
    most_steps: int = _MOST_STEPS,
) -> tuple[Point, Sums]:
    """Fisher scoring with BFGS corrections, until a step promises less than `tolerance`.

    `pull` is added to the score of each level, and levels that are `held` stay where they are.
    That last step is still taken if it is short. Returns the point, and the sums from just before it.
    """
    slots = len(data.slots)
    lines = [isinstance(term, Line) for _, term in point.terms for _ in term.variances]
    free = np.flatnonzero(np.concatenate([np.ones(slots, bool) & ~np.asarray(held), np.array(lines, bool)]))
    # An exponent acts on a logarithm, so it needs short steps as much as a bounded level does.
    is_exponent = [slot.curve.constraint.role == "exponent" for slot in data.slots]
    bounded = (data.bounded | np.array(is_exponent, bool))[np.append(np.arange(slots), point.owners)][free]

    def assess(point: Point, sums: Sums) -> tuple[float, Array]:
        level, score = point.values.mean(axis=1), np.append(sums.score.sum(axis=1), sums.term_score)
        log_prior, prior_score, _ = data.priors.at(level)
        score[:slots] += pull + prior_score
        objective = sums.log_prob + np.sum(pull * level + log_prior)
        return objective if sums.is_finite else -np.inf, score[free]

    sums = data.run(point)
    if not sums.is_finite:
        raise FitError("no finite likelihood")
    if not len(free):
        return point, sums
    objective, score = assess(point, sums)
    secants: list[tuple[Array, Array]] = []
    for _ in range(most_steps):
        data, precision = data.scaled_to(sums), data.priors.at(point.values.mean(axis=1))[2]
        information = (sums.joint_information + np.diag(np.append(precision, 0 * point.weights)))[np.ix_(free, free)]
        step = _direction(information, score, secants, bounded)
        promised = step @ score
        if promised < tolerance:
            # Along a flat ridge even a step that promises nothing is long, and the ridge may be curved.
            if step**2 @ np.diag(information) > max(100 * tolerance, 1e-3):
                return point, sums
            return point.moved(free, step), replace(sums, log_prob=sums.log_prob + promised / 2)
        for halvings in range(_MOST_HALVINGS):
            trial_sums = data.run(trial := point.moved(free, step))
            trial_objective, trial_score = assess(trial, trial_sums)
            if trial_objective >= objective - 1e-13 * abs(objective):
                break
            step = step / (2 if halvings < 4 else 8)
        else:
            if not secants:
                break
            secants = []
            continue
        gain, change = trial_objective - objective, score - trial_score
        # Secants describe the curvature only near the optimum.
        near = gain < 10 + 0.01 * data.source.size and step @ change > 0
        secants = [*secants, (step, change)][-_MOST_SECANTS:] if near else []
        point, sums, objective, score = trial, trial_sums, trial_objective, trial_score
        if gain < tolerance / 100 and halvings:
            break
    return point, sums


def _direction(information: Array, score: Array, secants: list[tuple[Array, Array]], bounded: Array) -> Array:
    """The step of limited-memory BFGS from the information, damped until no bounded parameter moves too far."""
    for damping in (0.0, *(np.abs(score[bounded]).max(initial=0) * 10.0 ** np.arange(-6, 3))):
        inverse = invert(information + np.diag(damping * bounded))
        for step, change in secants if damping == 0 else []:
            projection = np.eye(len(step)) - np.outer(step, change) / (step @ change)
            inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
        step = inverse @ score
        if np.abs(step[bounded]).max(initial=0) <= _LARGEST_STEP:
            break
    return step
