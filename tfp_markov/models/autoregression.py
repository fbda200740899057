"""Autoregression, with coefficients that may vary in time."""

from numbers import Integral
from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant
from ..data import Trajectory
from ..data.steps import Steps
from ..errors import InputError
from ..parameters import Constraint, Positive, Real, Values
from .discrete_time import DiscreteTime
from .roles import LEVEL
from .sde import MaybeLogarithmic

_HIGHEST_ORDER = 64


class Autoregression(DiscreteTime, MaybeLogarithmic, built_in=True):
    """X[n] - mu = phi1 (X[n-1] - mu) + ... + sigma noise, with `order` coefficients."""

    def __init__(self, *curves: Any, order: int = 1, **named: Any) -> None:
        if not isinstance(order, Integral) or not 1 <= order <= _HIGHEST_ORDER:
            raise InputError(f"order must be a whole number from 1 to {_HIGHEST_ORDER}, not {order!r}.")
        self.order = int(order)
        super().__init__(*curves, **named)

    def declare(self) -> dict[str, Constraint]:
        coefficients = {f"phi{lag + 1}": Real(Constant) for lag in range(self.order)}
        scale = Positive(role="scale", relative=self.logarithmic)
        return {"mu": LEVEL, "sigma": scale, **coefficients, **super().declare()}

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"order": self.order}

    def transition(self, step: Steps, p: Values) -> Any:
        past = self._past(step)
        mean, sd = p.mu + sum(p[f"phi{lag + 1}"] * (x - p.mu) for lag, x in enumerate(past)), p.sigma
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
        past = np.stack(self._past(steps), axis=1) - mu
        phi = np.linalg.lstsq(past, y - mu)[0]
        coefficients = {f"phi{lag + 1}": value for lag, value in enumerate(phi)}
        return {"mu": mu, "sigma": np.std(y - past @ phi), **coefficients}

    def _past(self, step: Steps) -> list[Any]:
        past = [step.x] if self.order == 1 else [step.history[:, lag] for lag in range(self.order)]
        return [self._modelled(x) for x in past]
