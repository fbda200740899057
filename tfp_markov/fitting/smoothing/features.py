"""Local features: change points, bursts and the other shapes that a smooth curve would blur."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...curves.estimate import Jump
from ...parameters import Array
from .grid import Grid

# Kinds that jump at their position, and kinds that have no width.
SHARP = ("step", "decay", "rise")
WIDTHLESS = ("step", "kink", "trend")
# The log odds for a feature rise with the log of the number of its kind, at this rate up to a limit. Both were tuned.
_ALIKE, _MOST_ALIKE = 1.5, 2.5


@dataclass(frozen=True, eq=False)
class Feature:
    """A shape at `position` with `width`, both in standard time, whose weight has the prior standard deviation `size`.

    `occam` is minus the log Occam factor of its kind, position and width. `spread` is the posterior standard deviation
    of the position and of the log width. `jump` is set once the position is known step by step.
    """

    kind: str
    position: float = 0.5
    width: float = 1.0
    size: float = 1.0
    occam: float = 0.0
    spread: tuple[float, float] = (0.0, 0.0)
    jump: Jump | None = None

    def column(self, grid: Grid) -> Array:
        if self.jump is None:
            return shapes(self.kind, np.array([self.position]), np.array([self.width]), grid)[0]
        passed, (before, after) = self.jump.probability(grid.nodes), self.sides(grid)
        return before + passed * (after - before)

    def sides(self, grid: Grid) -> tuple[Array, Array]:
        """A sharp feature's shape if the jump were later, and if it were earlier, than each node."""
        return _sides(self.kind, (grid.u - self.position) / self.width)


def log_prior(features: Sequence[Feature]) -> float:
    """The log prior odds of features against none. A curve with one of a kind is likelier to hold another."""
    kinds = [feature.kind for feature in features]
    alike = (min(_ALIKE * math.log1p(kinds[:i].count(kind)), _MOST_ALIKE) for i, kind in enumerate(kinds))
    return sum(bonus - feature.occam for bonus, feature in zip(alike, features))


def _sides(kind: str, x: Array) -> tuple[Array, Array]:
    if kind == "step":
        return np.zeros_like(x), np.ones_like(x)
    if kind == "decay":
        return np.zeros_like(x), np.exp(-np.clip(x, 0, 40))
    return np.exp(np.clip(x, -40, 0)), np.zeros_like(x)


def shapes(kind: str, positions: Array, widths: Array, grid: Grid) -> Array:
    """Features of one kind on the grid, as (features, cells). A cell that holds a jump gets its mean."""
    distance = grid.u - positions[:, None]
    if kind == "trend":
        return distance
    if kind == "kink":
        # It slopes on one side only: after its position for a positive width, else before.
        return np.maximum(distance * np.sign(widths)[:, None], 0.0)
    x = distance / widths[:, None]
    if kind in SHARP:
        passed = np.clip((grid.bounds[1:] - positions[:, None]) / grid.widths, 0.0, 1.0)
        if kind == "step":
            return passed
        before, after = _sides(kind, x)
        return before + passed * (after - before)
    if kind == "ramp":
        return np.clip(x / 2 + 0.5, 0.0, 1.0)
    if kind == "bend":
        return np.tanh(x) / 2 + 0.5
    return np.exp(-np.minimum(np.abs(x) if kind == "cusp" else x * x / 2, 40))
