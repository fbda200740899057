"""The base of SDEs whose state cannot leave a range."""

import numpy as np

from ..data import Trajectory
from .sde import SDE


class Confined(SDE, built_in=True):
    """An SDE in one dimension that stays inside `support`, as its default density does."""

    univariate = True
    support = (0.0, np.inf)
    remedy = "Use OrnsteinUhlenbeck or BrownianMotion, which allow zero and negative values."

    def check(self, data: Trajectory) -> None:
        low, high = self.support
        need = (
            "positive values" if self.support == Confined.support else f"values strictly between {low:g} and {high:g}"
        )
        self.require(data, (data.x > low) & (data.x < high), need, self.remedy)
