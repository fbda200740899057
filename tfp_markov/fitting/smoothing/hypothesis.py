"""One way of describing a curve: the scale on which its parts add up, a warp of time, and its grown units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...parameters import Array
from .algebra import invert
from .grid import Grid
from .growth import Growth, merit
from .problem import Assessment, Problem, Side
from .smooth import Smoother
from .units import Unit
from .warp import Warp

# While the shape of a curve is learned, a residual counts for at most 4 standard deviations.
CLIP = 16.0
# A smoother serves until some cell's information has changed by this factor's logarithm.
_DRIFT = 0.2


@dataclass(eq=False)
class Local:
    """What a data pass says about one curve, given everything else: all per cell but the dispersion."""

    grid: Grid
    values: Array
    score: Array
    information: Array
    dispersion: float
    side: Side
    # The most effective weights that a rough curve may have, and whether this is the log scale of Normal noise.
    most_weights: float
    is_log_scale: bool

    @cached_property
    def essential(self) -> Side:
        return self.side.essential(self.information)

    @cached_property
    def stands_alone(self) -> bool:
        """Whether the curve's move is all that happens: nothing trades off against it or adds to it."""
        if len(self.essential.score):
            return False
        step = invert(self.side.gram) @ self.side.score if len(self.side.score) else np.zeros(0)
        return bool(np.sum((self.side.cross @ step) ** 2 / self.information) < 10)

    @property
    def is_exact(self) -> bool:
        return self.is_log_scale and self.stands_alone


@dataclass(frozen=True)
class Link:
    """From the scale on which parts add up to the unconstrained one. Without a `floor` they are the same.

    With one, the parts of a positive parameter add up in the parameter itself, in multiples of exp(floor), and not in
    its logarithm. It only serves curves that stay well above that floor.
    """

    floor: float | None = None

    def latent(self, values: Array) -> Array:
        return values if self.floor is None else np.exp(values - self.floor)

    def values(self, latent: Array) -> Array:
        return latent if self.floor is None else self.floor + np.log(np.maximum(latent, 1.0))

    def slope(self, latent: Array) -> Array:
        return np.ones_like(latent) if self.floor is None else 1 / np.maximum(latent, 1.0)

    def serves(self, latent: Array) -> bool:
        return self.floor is None or bool(latent.min() > 1)


def scale_step(change: Array) -> Array:
    """For a log scale, the exact step in place of a scoring step, which overshoots upwards and crawls downwards."""
    return np.log(np.maximum(1 + 2 * change, 0.15)) / 2


@dataclass(eq=False)
class ExactScale:
    """For the log scale of Normal noise, a cell's information and score give its count and its sum of squares."""

    local: Local
    link: Link

    def at(self, curve: Array) -> tuple[float, Array]:
        distance = np.clip(self.link.values(curve) - self.local.values, -30, 30)
        count = self.local.information / 2
        squares = np.maximum(count + self.local.score, 0.0)
        # As in the data pass, squares beyond the clip count only by their logarithm.
        moved = squares * np.exp(-2 * distance)
        clipped = np.minimum(moved, np.maximum(CLIP * count, squares))
        excess = clipped * np.log(np.divide(moved, clipped, out=np.ones_like(moved), where=clipped > 0))
        gain = -count @ distance - np.sum(clipped + excess - squares) / 2
        return float(gain), (clipped - count) * self.link.slope(curve)

    def towards(self, current: Array, curve: Array) -> Array | None:
        change = (curve - current) * self.link.slope(current)
        if np.abs(change * change * change) @ self.local.information < 1.5 * self.local.dispersion:
            return None
        further = self.link.latent(self.link.values(current) + scale_step(change))
        return further if self.link.floor is None else np.maximum(further, 1.0)


@dataclass(eq=False)
class Hypothesis:
    """`state` and `merit` (the evidence less all costs) are those of the last call to `search`."""

    link: Link = Link()
    warp: Warp | None = None
    units: tuple[Unit, ...] = ()
    merit: float = 0.0
    log_prior: float = 0.0
    state: Assessment = None  # type: ignore[assignment]

    @property
    def has_grown(self) -> bool:
        """Whether it holds a unit other than a trend."""
        return any(unit.kind != "trend" for unit in self.units)

    def problem(self, local: Local, side: Side) -> Problem:
        latent = self.link.latent(local.values)
        slope = self.link.slope(latent)
        information, score = local.information * slope**2, local.score * slope
        smoother = self.state.problem.smoother if self.state and self.state.problem.grid is local.grid else None
        if smoother is None or np.abs(np.log(information / smoother.information)).max() > _DRIFT:
            u = local.grid.u if self.warp is None else self.warp(local.grid.u)
            smoother = Smoother(u, information, latent + score / information, local.most_weights)
        # The smoother's information may be a little off. What the side trades against the curve must stay as it is.
        ratio, cross = smoother.information / information, side.cross * slope[:, None]
        gram = side.gram + cross.T * ((ratio - 1) / information) @ cross
        adjusted = Side(cross * ratio[:, None], gram, side.score)
        problem = Problem(local.grid, smoother, latent, score, local.dispersion, adjusted)
        if local.is_exact:
            problem.exact = ExactScale(local, self.link)
        return problem

    def search(self, local: Local, effort: str) -> None:
        """Reassesses the units; with effort "revise" also moves and prunes them, and with "grow" adds more."""
        problem = self.problem(local, local.essential)
        if effort == "pilot":
            self.state = problem.assess(self.units, rough_only=True).settled()
            return
        growth = Growth(problem, self.units)
        if effort == "revise":
            growth.revise()
        elif effort == "grow":
            growth.grow()
        self.state, self.units = growth.state, growth.state.units
        # The level's prior is flat on the unconstrained scale, whatever the link.
        jacobian = np.log(problem.information.sum() / local.information.sum()) / 2
        self.merit = merit(self.state) + jacobian - (self.warp.cost if self.warp else 0.0)
        self.log_prior = self.merit - self.state.evidence
