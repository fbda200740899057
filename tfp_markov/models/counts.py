"""Numbers of events. Each value counts those since the time before it."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..curves import Constant
from ..data import Trajectory
from ..data.steps import Steps
from ..distributions import tfd
from ..interface import Lags
from ..parameters import Positive, Tensor, Values
from .base import MarkovModel
from .declarations import still_holds


class PoissonProcess(MarkovModel, built_in=True):
    """Events arrive at `rate`, and each one of the step before brings `contagion` more on average."""

    parameters = {"rate": Positive(per_time=1), "contagion": Positive(0.0)}
    univariate = True

    def _expected(self, step: Steps, p: Values) -> Tensor:
        piece, length = p.pieces()
        return tf.reduce_sum(piece.rate, 0) * length + p.contagion * step.x

    def transition(self, step: Steps, p: Values) -> Any:
        return tfd.Poisson(self._expected(step, p), force_probs_to_zero_outside_support=True)

    def _lags(self) -> Lags | None:
        return Lags({"contagion": np.ones(1)}) if still_holds(type(self), {"_lags"}, {"transition"}) else None

    def check(self, data: Trajectory) -> None:
        remedy = "Use Autoregression or Regression for values that are not counts."
        self.require(data, (data.x >= 0) & (data.x % 1 == 0), "whole numbers from 0 up", remedy)

    def guess(self, steps: Steps) -> dict[str, Any]:
        return {"rate": (steps.y.sum() + 0.5) / steps.dt.sum(), "contagion": 0.2}


class NegativeBinomialProcess(PoissonProcess, built_in=True):
    """Events that come in clusters, so that a count's variance is 1 + `dispersion` times its mean."""

    parameters = {"rate": Positive(per_time=1), "dispersion": Positive(Constant), "contagion": Positive(0.0)}

    def transition(self, step: Steps, p: Values) -> Any:
        dispersion = p.dispersion + 1e-9
        size = self._expected(step, p) / dispersion + 1e-300
        return tfd.NegativeBinomial(size, logits=tf.math.log(dispersion), require_integer_total_count=False)

    # The mean is the same under this transition.
    _lags = PoissonProcess._lags

    def guess(self, steps: Steps) -> dict[str, Any]:
        guess = super().guess(steps)
        mean = guess["rate"] * steps.dt
        return guess | {"dispersion": max(np.sum((steps.y - mean) ** 2) / mean.sum() - 1, 0.1)}
