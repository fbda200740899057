"""The base of SDEs whose state cannot leave a range."""

from typing import Any

import numpy as np

from ..data import Trajectory
from .sde import SDE


class Confined(SDE, built_in=True):
    """An SDE in one dimension that stays inside `support`, as its default density does."""

    univariate = True
    support = (0.0, np.inf)
    remedy = "Use OrnsteinUhlenbeck or BrownianMotion, which allow zero and negative values."

    def __init__(self, *curves: Any, density: str | None = None, **named: Any) -> None:
        super().__init__(*curves, density=density or ("exact" if self._has_exact() else "matched"), **named)

    def check(self, data: Trajectory) -> None:
        low, high = self.support
        need = (
            "positive values" if self.support == Confined.support else f"values strictly between {low:g} and {high:g}"
        )
        self.require(data, (data.x > low) & (data.x < high), need, self.remedy)
