"""Autoregression, with coefficients that may vary in time."""

from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant
from ..data import Trajectory
from ..data.steps import Steps
from ..errors import InputError
from ..interface import Lags
from ..limits import require_memory
from ..parameters import Array, Constraint, Positive, Real, Values
from .declarations import still_holds
from .discrete_time import DiscreteTime
from .noisy import MaybeLogarithmic
from .roles import LEVEL

_HIGHEST_ORDER, _LONGEST_SEASON = 64, 366
# The profile is a mean over so many cycles. That is a week of days, so each day of the week counts once.
CYCLES = 7
# A long record of cycles usually lacks a few rows. Each puts the seasonal lags one step off, for `CYCLES` cycles.
RARE_GAPS = 0.001


class Autoregression(DiscreteTime, MaybeLogarithmic, built_in=True):
    """X[n] - mu = phi1 (X[n-1] - mu) + ... + sigma noise, with `order` coefficients.

    A `season` of so many steps adds the terms of `seasonal_lags`, which carry the shape of recent cycles into the next.
    Its coefficients add up to nearly 1, which would leave `mu` undetermined, so an `intercept` takes its place.
    """

    def __init__(self, *curves: Any, order: int = 1, season: int | None = None, **named: Any) -> None:
        if not isinstance(order, Integral) or not 1 <= order <= _HIGHEST_ORDER:
            raise InputError(f"order must be a whole number from 1 to {_HIGHEST_ORDER}, not {order!r}.")
        if season is not None and not (isinstance(season, Integral) and 2 <= season <= _LONGEST_SEASON):
            raise InputError(
                f"season is the number of steps in a cycle, from 2 to {_LONGEST_SEASON}, such as 24 for the day in "
                f"hourly data. It cannot be {season!r}."
            )
        self._recent: int = int(order)
        self.season: int | None = season and int(season)
        self.order = max(map(max, self._terms.values()))
        self._tolerated_gaps = RARE_GAPS * bool(season)
        super().__init__(*curves, **named)

    @property
    def _terms(self) -> dict[str, range]:
        """For each coefficient, the lags whose mean it multiplies."""
        recent = {f"phi{lag}": range(lag, lag + 1) for lag in range(1, self._recent + 1)}
        return recent | (seasonal_lags(self.season, self._recent) if self.season else {})

    def declare(self) -> dict[str, Constraint]:
        scale = Positive(role="scale", relative=self.logarithmic)
        level = "intercept" if self.season else "mu"
        return {level: LEVEL, "sigma": scale, **dict.fromkeys(self._terms, Real(Constant)), **super().declare()}

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"order": self._recent} | ({"season": self.season} if self.season else {})

    def transition(self, step: Steps, p: Values) -> Any:
        level, past = p.intercept if self.season else p.mu, self._past(step).items()
        mean, sd = level + sum(p[name] * (x if self.season else x - level) for name, x in past), p.sigma
        if (hours := self.axis.hours) is not None:
            # Across a closure, the noise is that of as many steps as the closure counts for.
            closed = step.span >= self.axis.length("minute") * min(closure.minutes for closure in hours.weekly) * 0.99
            sd *= tf.sqrt(tf.where(closed, step.dt * (self.axis.clock_seconds / hours.step), np.float64(1)))
        return self.noisy(mean, sd, p)

    def _bind_data(self, data: Trajectory | None) -> None:
        super()._bind_data(data)
        # An equation that reads the axis cannot share its trace.
        self.__dict__["built_in"] = type(self).built_in and self.axis.hours is None

    def guess(self, steps: Steps) -> dict[str, Any]:
        y = self._modelled(steps.y)
        mu = y.mean()
        past = np.stack(list(self._past(steps).values()), axis=1) - mu
        phi = np.linalg.lstsq(past, y - mu)[0]
        level = {"intercept": mu * (1 - phi.sum())} if self.season else {"mu": mu}
        return {**level, "sigma": np.std(y - past @ phi), **dict(zip(self._terms, phi))}

    def steps(self, data: Any) -> Steps:
        steps = super().steps(data)
        if self.season:
            require_memory(3 * steps.history.size, f"Reading {self.order:,} lags at each step", "Use fewer rows.")
        return steps

    def _past(self, step: Steps) -> dict[str, Any]:
        """What each coefficient multiplies."""
        past, lags = self._modelled(step.x[:, None] if self.order == 1 else step.history), self._terms
        if not self.season:
            return {name: past[:, own[0] - 1] for name, own in lags.items()}
        return dict(zip(lags, tf.unstack(tf.matmul(self._lag_weights(), past, transpose_b=True), len(lags))))

    def _lag_weights(self) -> Array:
        """Each term's weight (terms, order) on each lag."""
        return np.array([np.bincount(own, minlength=self.order + 1)[1:] / len(own) for own in self._terms.values()])

    def _lags(self) -> Lags | None:
        if not still_holds(type(self), {"_lags"}, {"transition", "noisy"}):
            return None
        weights, centre = dict(zip(self._terms, self._lag_weights())), None if self.season else "mu"
        return Lags(weights, centre, additive=True, logarithmic=self.logarithmic, season=self.season)


def seasonal_lags(season: int, order: int) -> dict[str, range]:
    """The lags around one cycle ago, their means over `CYCLES` cycles, and the levels of the last and of all those.

    The neighbours of the seasonal lag let the model take the change at that time of the cycle, and not only the value.
    Means stand in for many coefficients of their own, as in a heterogeneous autoregression.
    """
    near = range(season - 1, season + 2)
    lags = {f"phi{lag}": range(lag, lag + 1) for lag in near}
    lags |= {f"profile{lag}": range(lag, lag + CYCLES * season, season) for lag in near}
    # If each lag of a cycle has a coefficient already, their mean adds nothing.
    if order < season - 2:
        lags |= {"last_cycle": range(1, season + 1), "all_cycles": range(1, CYCLES * season + 1)}
    return lags
