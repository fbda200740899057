"""Regression on time, with a mean, scales and correlations that may all vary."""

from typing import Any

import numpy as np

from ..data.steps import Steps
from ..parameters import Correlation, Positive, Real, Values
from .sde import NoisyModel


class Regression(NoisyModel):
    """Independent observations around `mean`, with standard deviation `scale` and `correlation` between columns."""

    parameters = {"mean": Real(shape="vector"), "scale": Positive(shape="vector"), "correlation": Correlation()}
    order = 0

    def transition(self, step: Steps, p: Values) -> Any:
        return self.noisy(p.mean, p.scale, p)

    def guess(self, steps: Steps) -> dict[str, Any]:
        return {"mean": np.nanmean(steps.y, axis=0), "scale": np.nanstd(steps.y, axis=0), "correlation": 0.0}
