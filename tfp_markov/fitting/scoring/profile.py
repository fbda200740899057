"""The restricted profile likelihood of a level, for intervals where its log-likelihood is not quadratic.

At each value of one level the others are maximised, and half the log determinant of their information is taken off
(Cox and Reid's adjustment, which is Laplace's integral over them). The shapes of curves are held.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator

from ...curves.prior import LevelPrior
from ...errors import FitError
from ...parameters import Array
from ..likelihood.point import Point, Sums
from ..likelihood.source import Source
from ..report import Posterior
from ..smoothing.algebra import invert
from ..smoothing.curve import Average
from . import levels
from .state import State
from .working import LEAST_INFORMATION, WorkingModel

# Levels are profiled if a bounded one has this standard error, or if several are constant over at most so many steps.
_VAGUE, _SHORT = 0.1, 2000
# A constant's error beyond this multiple of the one with all shapes held is due to a rival, so it is left as it is.
_OWN_ERROR = 2.0
# Each side is followed to a signed root of about this, a little beyond the 95% limit, in so many trials at most.
_ROOT, _MOST_TRIALS = 2.2, 16
# The data may leave a side open, as they do a level's without reversion. It then reaches so many times Laplace's.
_FURTHEST = 2.0
# The first stride on a bounded scale.
_STRIDE = 1.5
# The other levels count as maximised when a step promises this little, or after so many steps.
_TOLERANCE, _MOST_STEPS = 0.2, 6
# A prior is often given where the data leave a curved ridge, which takes more steps to follow.
_MOST_ON_RIDGE = 20
# A level whose information vanishes would gain without bound from the adjustment. It keeps this share of it.
_KEPT = 0.1
# Beyond so many steps, a level is profiled on about so many, if those change its information by at most this share.
_LONG, _COARSE, _SAME_INFORMATION = 100_000, 20_000, 0.03


class _Trial(NamedTuple):
    """The best `point` at a `shift` of one level, with its profile log-likelihood and the adjustment to that."""

    shift: float
    point: Point
    value: float
    adjustment: float


@dataclass(frozen=True, eq=False)
class Profile:
    """The profile of the level of `slot`. Its standard error is `sd` with all shapes held, and `inflation` times that
    once they and the dispersion count. `direction` (slots,) is how the levels move with it at first.
    """

    state: State
    slot: int
    sd: float
    inflation: float
    direction: Array

    def table(self) -> tuple[Array, float]:
        """Shifts as Laplace's approximation has them and, in a second row, as the likelihood has them.

        Under a user's prior, also what the log evidence gains on that with a Normal likelihood.
        """
        trials = sorted([*self._side(-1), self._origin, *self._side(1)], key=lambda trial: trial.shift)
        shifts, values, adjustments = np.array([(one.shift, one.value, one.adjustment) for one in trials]).T
        if len(shifts) < 3:
            return np.zeros((2, 0)), 0.0
        if prior := self.state.data.priors.given.get(self.slot):
            return self._posterior(prior, shifts, values - self._origin.value, adjustments)
        # The signed root is nearly linear in the shift, so a few trials fix it.
        gains, fine = values - self._origin.value, np.linspace(shifts[:-1], shifts[1:], 16, endpoint=False).T.ravel()
        parts = [np.sign(shifts) * np.sqrt(2 * np.maximum(-gains, 0)), adjustments]
        root, adjustment = PchipInterpolator(shifts, parts, axis=1)(fine := np.append(fine, shifts[-1]))
        objective = adjustment - root**2 / 2
        distance = np.sign(fine - fine[objective.argmax()]) * np.sqrt(2 * (objective.max() - objective)) * self.sd
        below = np.minimum(distance, np.where(fine < 0, fine / _FURTHEST, 0))[distance < 0]
        above = np.maximum(distance, fine / _FURTHEST)[distance >= 0]
        # A level is inside the interval if any beyond it is.
        errors = np.append(np.maximum.accumulate(below), np.minimum.accumulate(above[::-1])[::-1])
        return np.array([errors, fine]), 0.0

    def _posterior(self, prior: LevelPrior, shifts: Array, gains: Array, adjustments: Array) -> tuple[Array, float]:
        """The table of the posterior's quantiles under a user's prior, of which the trials need not show the shape."""
        level = float(self.state.point.values[self.slot, 0])
        drops = np.maximum(prior.excess(level, shifts) - gains, 0)
        parts = PchipInterpolator(shifts, [np.sign(shifts) * np.sqrt(2 * drops), adjustments], axis=1)

        def shape(at: Array) -> Array:
            root, adjustment = parts(inside := np.clip(at, shifts[0], shifts[-1]))
            # Beyond the trials the signed root goes on along a line: its tangent, or its chord if that falls flat.
            slope = np.maximum(
                parts(inside, 1)[0], np.divide(root, 2 * inside, where=inside != 0, out=0 * at + 1 / self.sd)
            )
            return adjustment - ((root + slope * (at - inside)) / self.inflation) ** 2 / 2

        table, volume = prior.posterior(level, sd := self.sd * self.inflation, shape)
        return table, volume - prior.posterior(level, sd)[1]

    def _side(self, sign: int) -> list[_Trial]:
        """Trials on one side, by the secant method on the signed root."""
        target, bounded = _ROOT * self.inflation, self.state.data.bounded
        end, inner, inner_root, outer, outer_root = _FURTHEST * target * self.sd, self._origin, 0.0, np.inf, np.inf
        trials, direction, slope = [], self.direction, 1 / self.sd
        is_scale = _have_role(self.state, "scale") & _have_role(self.state, "exponent")[self.slot]
        for _ in range(_MOST_TRIALS):
            here = abs(inner.shift)
            if outer < np.inf:
                stride = (outer - here) * np.clip((target - inner_root) / (outer_root - inner_root), 0.3, 0.7)
            else:
                longest = max(_STRIDE, here) if bounded[self.slot] else np.inf
                stride = min((target - inner_root) / max(slope, 1e-300), longest, end - here)
            change = sign * stride * direction
            # A log scale follows an exponent along a straight ridge, which a shorter move would leave.
            change = np.where(bounded & ~is_scale, np.clip(change, -_STRIDE, _STRIDE), change)
            change[self.slot] = sign * stride
            trial = self._maximised(sign * (here + stride), inner.point.moved(np.arange(len(change)), change))
            drop = np.inf if trial is None else self._origin.value - trial.value - trial.adjustment
            root = np.sqrt(2 * max(drop, 0.0))
            trials += [trial] if trial else []
            if trial is None or root > 1.5 * target:
                outer, outer_root = here + stride, root
            elif root > 0.9 * target or here + stride > 0.99 * end:
                break
            else:
                direction = (trial.point.values - inner.point.values).mean(axis=1) / (sign * stride)
                inner, inner_root, slope = trial, root, (root - inner_root) / stride
        return trials

    @cached_property
    def _origin(self) -> _Trial:
        return _Trial(0.0, self.state.point, self._value(self.state.point, self.state.sums), 0.0)

    @cached_property
    def _held(self) -> Array:
        return levels.held_by_pull(self.state) | (np.arange(len(self.direction)) == self.slot)

    def _maximised(self, shift: float, start: Point) -> _Trial | None:
        state = self.state
        most = _MOST_ON_RIDGE if self.slot in state.data.priors.given else _MOST_STEPS
        try:
            point, sums = levels.maximise(
                state.data.for_levels(start), start, _TOLERANCE, state.reml.sum(axis=1), self._held, most
            )
        except FitError:
            return None
        # Squared scores say little about the information so far from the optimum.
        adjustment = (
            (self._log_volume(state.sums) - self._log_volume(sums)) / 2 * state.data.plan.traits.has_information
        )
        return _Trial(shift, point, self._value(point, sums), adjustment) if np.isfinite(adjustment) else None

    def _value(self, point: Point, sums: Sums) -> float:
        """The log-likelihood, with the priors of levels and the REML term of varying means."""
        state, level = self.state, point.values.mean(axis=1)
        change = level - state.point.values.mean(axis=1)
        # That term is linear in a log scale. In a rate of reversion it levels off towards zero.
        change = np.where(levels.held_by_pull(state), np.expm1(change), change)
        return sums.log_prob + float(state.reml.sum(axis=1) @ change + state.data.priors.at(level)[0].sum())

    def _log_volume(self, sums: Sums) -> float:
        """The log determinant of the information of the other levels. Those of varying means are in the REML term."""
        state, free = self.state, ~self._held & ~self.state.roles.mean
        priors, level = state.data.priors, state.point.values.mean(axis=1)
        least = np.where(priors.is_given, priors.at(level)[2], state.data.bounded)
        information = sums.total + _KEPT * state.sums.total + np.diag(least)
        return float(np.linalg.slogdet(information[np.ix_(free, free)])[1])


def _have_role(state: State, role: str) -> Array:
    return np.array([slot.curve.constraint.role == role for slot in state.data.slots])


def profiled(state: State, posterior: Posterior) -> Posterior:
    """The posterior with the profile likelihood of each level, unless Laplace's approximation is sure to hold."""
    data = state.data
    if state.sums.pairs is None or state.point.offsets.size:
        return posterior
    slots = np.arange(len(data.slots))
    information = WorkingModel.at(state.shaped or state).nuisance(None, slots, LEAST_INFORMATION).gram
    is_vague = data.bounded & (np.diag(invert(information)) > _VAGUE**2)
    is_flat = np.array([slot.curve.is_flat for slot in data.slots])
    is_short = is_flat.sum() > 1 and data.source.size <= _SHORT
    # One vague level bends the likelihood of the others too, though not that of a scale.
    is_scale = state.roles.scale | _have_role(state, "scale") & (data.source.size > _SHORT)
    is_scale |= _have_role(state, "shape") & (data.source.size > _LONG)
    bent = is_vague | ~is_scale & ~state.roles.volatility & (is_vague.any() | is_flat & is_short)
    if data.is_dense:
        # Passes are dear, and with its shape held a curve's level is so sharply fixed that its profile says nothing.
        bent &= is_flat & (is_vague | ~data.bounded)
    bent |= data.priors.is_given & (data.source.size <= _SHORT)
    # A profile would not see how curves and offsets follow the noise of a hidden state.
    bent &= ~(data.noises.any(axis=0) & levels.held_by_pull(state) & ~data.priors.is_given)
    # Beside a random scale, locations are fitted under another scale than the one that a profile would hold.
    bent &= ~(state.roles.location & bool(state.stochastic))
    estimates, report = {name: list(own) for name, own in posterior.estimates.items()}, posterior.report
    chosen = slots[bent & (is_flat | state.roles.varying & data.bounded)].tolist()
    coarse = _coarser(state) if chosen else state
    is_kept = np.isclose(np.diag(coarse.sums.total), np.diag(state.sums.total), _SAME_INFORMATION, 0)
    for slot in chosen:
        curve, component = data.slots[slot]
        own = estimates[curve.parameter]
        sd = float(np.median(own[component].sd(data.grid.nodes)))
        table, gain = _table(coarse if is_kept[slot] else state, slot, information, sd)
        report = replace(report, complexity=report.complexity - gain)
        if table.size:
            # Quantiles of a posterior have allowed for the uncertain scale already.
            freedom = np.inf if curve.level_prior else own[component].degrees_of_freedom
            own[component] = replace(own[component], profile=table, degrees_of_freedom=min(freedom, 1e9))
    return Posterior({name: tuple(own) for name, own in estimates.items()}, report)


def _coarser(state: State) -> State:
    """The best levels given only some rows of a long path, or else the same state.

    What a diffusion shows of its drift depends on how long it is watched, and hardly on how often.
    """
    data, size = state.data, state.data.source.size
    if size <= _LONG or data.model._as_sde() is None or not data.source.resident:
        return state
    steps, every = data.source.sample(size), size // _COARSE
    is_plain = all(part is None for part in (steps.series, steps.covariates, steps.weight, steps.observed))
    if not is_plain or data.priors.given or data.excluded or state.stochastic or (steps.x[1:] != steps.y[:-1]).any():
        return state
    starts = np.arange(0, size, every)
    dt, span = (None if part is None else np.add.reduceat(part, starts) for part in (steps.dt, steps.span))
    merged = steps.take(starts)._replace(dt=dt, span=span, y=steps.y[np.append(starts[1:], size) - 1])
    data = replace(data.for_levels(state.point), source=Source(merged, data.source.whole), _chunks={})
    try:
        point = levels.maximise(data, state.point, 1e-3, state.reml.sum(axis=1), levels.held_by_pull(state))[0]
    except FitError:
        return state
    return replace(state, data=data, point=point, sums=data.run(point))


def by_link(average: Average) -> Array:
    """A table like `Profile.table` for a positive curve, as far as its errors are Normal in the parameter itself.

    It is Box and Cox's transformation, whose power is the probability of the additive link.
    """
    power = sum(c.share for c in average.candidates if c.model.link.floor is not None)
    if not power:
        return np.zeros((2, 0))
    shifts = np.sinh(np.linspace(-4, 2, 121))
    errors = np.expm1(power * shifts) / power
    return np.array([np.where(shifts < 0, np.minimum(errors, shifts / _FURTHEST), errors), shifts])


def _table(state: State, slot: int, information: Array, sd: float) -> tuple[Array, float]:
    """`Profile.table` for a level with the standard error `sd`, given the `information` (slots, slots) of all."""
    free = ~levels.held_by_pull(state) | (np.arange(len(information)) == slot)
    column = np.zeros(len(free))
    column[free] = invert(information[np.ix_(free, free)])[free[:slot].sum()]
    held_sd = float(np.sqrt(column[slot]))
    inflation = min(sd / held_sd, np.inf if state.roles.varying[slot] else _OWN_ERROR)
    return Profile(state, slot, held_sd, inflation, column / column[slot]).table()
