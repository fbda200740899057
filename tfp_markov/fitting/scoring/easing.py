"""The start of a fit through a moment filter, whose likelihood has many optima.

From poor parameters the filter loses the state, and the best that is near calls all signal noise. So the fit starts on
an easier likelihood: the equations are believed only roughly, which keeps the state with the data, and the
observations' noise is held at what their second differences show. Both are then given up in stages.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...curves import Varying
from ...distributions.moment_filter import Easing
from ...errors import FitError
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point, Sums
from ..smoothing.algebra import invert
from . import levels
from .working import LEAST_INFORMATION

# The share of each step of the state by which the equations may be off, from stage to stage. Tuned on oscillators.
SLACKS = (1.0, 0.3, 0.1, 0.0)
# So many steps serve for the start, and each stage ends when a step promises this little, or after so many.
_STEPS, _TOLERANCE, _MOST_STEPS = 300, 0.3, 25
# A bounded level is moved away by these distances, for as long as it loses less than `_WORSE` in log-likelihood.
_DISTANCES, _WORSE = (1, 2, 4, 6, 8, 11, 14, 18, 23), 3.0
# A move must gain this much for each factor of e, or a level would drift off to where it has no effect.
_WORTH = 2.0
# Data cannot tell a rate of many times their own from an infinite one, so there is no way back from it, and it takes
# many substeps. The first stage allows this rate times a step, and each later one so many times more.
_QUICKEST, _MARGIN = 6.0, 1.2
# Downwards, the search also ends where the log-likelihood changes by no more than this.
_SAME = 0.01
# A bounded level has faded if its unconstrained value has more than this variance. A tether has this sd.
_FADED, _TETHER = 1.0, 2.0
# A real parameter starts here, since at zero it might have no effect or hide another's.
_NOT_ZERO = 0.1
# The median size of a second difference of standard Normal numbers.
_SECOND_DIFFERENCE = 0.6745 * np.sqrt(6)


def start(data: DataPass, point: Point, guesses: Mapping[str, Any], stages: int) -> Point:
    """Levels that fit well after so many `stages`, from the model's guesses where it has them."""
    kept = waiting(data)
    data = data.on_sample(_STEPS)
    point, unknown = levels.guessed(data, point, guesses)
    bounded, real = ([n for n in unknown if data.bounded[n] == kind] for kind in (True, False))
    eased = replace(data, easing=Easing(SLACKS[0], _noise(data), _QUICKEST), increments=np.full(len(data.slots), 1e-6))
    point = point.moved(np.array(real, int), _NOT_ZERO)
    # Many parameters are rates, and time may come in any unit.
    sample = data.source.sample(_STEPS)
    rate = -np.log(np.median(sample.dt))
    shifts = [0.0] * bool(abs(rate) < 3 or not bounded) + [rate - 2, rate - 5] * bool(bounded)
    starts = [point.moved(np.array(bounded, int), shift) for shift in shifts]
    if _value(eased, point := _best(eased, starts)) == -np.inf:  # the equations may be quick whatever the parameters
        eased = replace(eased, easing=Easing(SLACKS[0], _noise(data)))
        point = _best(eased, starts)
    assert eased.easing
    quickest = eased.easing.quickest
    for number in real:
        trials = [0.0, -2 * _NOT_ZERO, *np.atleast_1d(np.nanmean(sample.y, axis=0))]
        point = _best(eased, [point.moved(number, change) for change in trials])
    # A search of one level at a time may sink the first to make up for the others, so its own start is a rival.
    searched, held = _searched(eased, point, bounded), kept | data.noises[1]
    rival, point = None if searched is point else _climbed(eased, point, held), _climbed(eased, searched, held)
    if rival and _value(eased, rival) > _value(eased, point) + _WORSE:
        point = rival
    for stage, slack in enumerate(SLACKS[1:stages], 1):
        eased = replace(eased, easing=Easing(slack, quickest=quickest * _MARGIN**stage if slack else np.inf))
        point = _climbed(eased, with_noise_restored(eased, point), kept)
    return point


def _climbed(data: DataPass, point: Point, held: Array) -> Point:
    """The best levels near `point`, or that itself if they cannot be found."""
    with suppress(FitError):
        return levels.maximise(tethered(data, point), point, _TOLERANCE, held=held, most_steps=_MOST_STEPS)[0]
    return point


def with_noise_restored(data: DataPass, point: Point) -> Point:
    """Slack stands in for noise, whose logarithm may then sink so far that it has no score to come back by."""
    return _searched(data, point, np.flatnonzero(data.noises.any(axis=0)))


def revived(data: DataPass, point: Point, sums: Sums) -> Point:
    """The `point`, or better levels from a start at which a bounded level that has faded matters again.

    Others have taken its place, so it gains nothing by coming back alone.
    """
    best, precision = sums.log_prob, data.priors.at(point.values.mean(axis=1))[2]
    variances = np.diag(invert(sums.total + np.diag(precision + LEAST_INFORMATION * data.bounded)))
    # A weak prior on a noise is there to stop it from sinking, and says nothing of where it lies.
    is_faded = (variances > _FADED) | data.noises.any(axis=0) & (np.diag(sums.total) < 1 / _FADED)
    for number in np.flatnonzero(is_faded & data.bounded).tolist():
        trials = (point.moved(number, sign * distance) for sign in (1, -1) for distance in range(1, _DISTANCES[-1]))
        if (trial := next((one for one in trials if abs(_value(data, one) - best) > _WORSE), None)) is not None:
            with suppress(FitError):
                trial, found = levels.maximise(tethered(data, trial), trial, _TOLERANCE, most_steps=_MOST_STEPS)
                if found.log_prob > best + _TOLERANCE:
                    point, best = trial, found.log_prob
    return point


def waiting(data: DataPass) -> Array:
    """The levels behind a filter that keep the model's guesses for as long as a curve is held flat."""
    varies = data.is_dense and any(isinstance(slot.curve, Varying) for slot in data.slots)
    names = data.model._guess_beside_curves(data.source.sample(data.source.size)) if varies else {}
    return np.array([slot.curve.parameter in names for slot in data.slots])


def tethered(data: DataPass, point: Point) -> DataPass:
    """The pass with a weak prior about `point` on each bounded level that has none.

    A likelihood that is only roughly right may favour a limit, such as a rate of zero. Scoring would follow that for
    ever smaller gains, to where the level has no effect and no score to come back by.
    """
    priors = data.priors
    is_free = data.bounded & (priors.precision == 0) & ~priors.is_given
    centre = np.where(is_free, point.values.mean(axis=1), priors.centre)
    return replace(data, priors=replace(priors, centre=centre, precision=priors.precision + is_free / _TETHER**2))


def stages_before_curves(data: DataPass) -> int:
    """Constants cannot follow what curves or offsets will. So some slack stays, unless the state's noise can grow."""
    return len(SLACKS) if data.noises[0].any() else 2


def _noise(data: DataPass) -> Array | float:
    """A variance for each column: half that which would explain its second differences. Counts bring their own."""
    hidden, steps = data.model._moment_filter(), next(iter(data.source))
    assert hidden is not None
    family, y = hidden.system.family, steps.y.reshape(steps.size, -1)
    changes = np.abs(np.diff(family.scaled(y), 2, axis=0))[~steps.first[2:] & ~steps.first[1:-1]]
    if family.is_discrete or not len(changes):
        return np.nan
    sizes = [np.median(column[column > 0]) if (column > 0).any() else np.nan for column in changes.T]
    return (np.array(sizes) / _SECOND_DIFFERENCE) ** 2 / 2


def _value(data: DataPass, point: Point) -> float:
    sums = data.run(point)
    return sums.log_prob if sums.is_finite else -np.inf


def _best(data: DataPass, points: list[Point]) -> Point:
    return max(points, key=lambda point: _value(data, point))


def _searched(data: DataPass, point: Point, slots: Iterable[int]) -> Point:
    """The point after moving each of these levels in turn, over orders of magnitude if that pays."""
    best = None
    for number in slots:
        origin, best = point, _value(data, point) if best is None else best
        for sign in (-1, 1):
            gone = 0
            for distance in _DISTANCES:
                value = _value(data, trial := origin.moved(number, sign * distance))
                # Among levels that fit about equally, the nearest is the safest.
                if value > best + _WORTH * (distance - gone):
                    point, best, gone = trial, value, distance
                elif value < best - _WORSE or sign < 0 and abs(value - best) < _SAME:
                    break
            if point is not origin:
                break
    return point
