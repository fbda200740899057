"""The state of a fit. A stage takes one and returns the next, so to undo a step is to keep the old state."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ...curves import Varying
from ...parameters import Array, Positive
from ..likelihood.data_pass import DataPass
from ..likelihood.point import Point, Sums
from ..smoothing.curve import Average

# Beside a varying mean, a scale below its first value times sqrt(steps) over this would only measure rounding errors.
_RESOLUTION = 3e6


class Roles(NamedTuple):
    """What each slot is, as (slots,). A `scale` moves only the noise. A `mean` is a `location` that varies."""

    varying: Array
    positive: Array
    scale: Array
    location: Array
    mean: Array
    # A varying scale, by its role or else by what it moves. Unlike a `scale`, it may move the location too.
    volatility: Array
    # The lowest unconstrained value that it may take.
    lowest: Array


class Move(NamedTuple):
    """A step's squared length per degree of freedom, its gain in log-likelihood, and whether it needed no second."""

    length: float = 0.0
    gain: float = 0.0
    exact: bool = False


class RandomEffect(NamedTuple):
    """The standard error of each series' offset, their `spread`, and that spread `widened` for its uncertainty."""

    sd: Array
    spread: float
    widened: float

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, beside that of the level."""
        kept = np.maximum(1 - (self.sd / self.spread) ** 2, 1e-300)
        return float(kept.sum() - kept @ kept / kept.sum())


@dataclass(frozen=True, eq=False)
class State:
    """A `point`, the `sums` of the `data` pass there, and the model average of each varying slot."""

    data: DataPass
    point: Point
    sums: Sums
    roles: Roles
    curves: Mapping[int, Average]
    # Whether the scales are still held flat. At first they would swell wherever a mean is wrong, and so excuse it.
    scales_penalised: bool
    # The REML correction (slots, cells) to the scores.
    reml: Array
    move: Move = Move()
    # The time and size of each step that was left out.
    outliers: tuple[tuple[float, float], ...] = ()
    random_effects: Mapping[int, RandomEffect] = field(default_factory=dict)
    # The slot, frequency and log posterior odds of each cycle that was tried.
    cycles_tried: tuple[tuple[int, float, float], ...] = ()
    # The slots whose curve is taken to be a random process, so that smooth priors are no longer tried.
    stochastic: frozenset[int] = frozenset()
    # The slots whose curve in time is held flat, though the user allowed one.
    timeless: frozenset[int] = frozenset()
    # The slots whose levels a step leaves where they are.
    held: frozenset[int] = frozenset()
    # The state in which the curves took their final shapes, once their levels have moved on.
    shaped: State | None = None

    @classmethod
    def first(cls, data: DataPass, point: Point, sums: Sums) -> State:
        """The state at the fit of constants."""
        curves, traits = [slot.curve for slot in data.slots], data.plan.traits
        varying = np.array([isinstance(curve, Varying) for curve in curves])
        positive = np.array([isinstance(curve.constraint.declared, Positive) for curve in curves])
        scale = positive & [curve.parameter in traits.scale for curve in curves]
        # A level may move the variance too, or set a law that has no location of its own.
        declared = np.array([data.continuous and curve.constraint.role in ("level", "drift") for curve in curves])
        location = declared | [curve.parameter in traits.location for curve in curves]
        mean = varying & location
        least = point.values[:, 0] - np.log(_RESOLUTION / np.sqrt(data.source.size))
        volatility = (
            varying
            & positive
            & [curve.time for curve in curves]
            & (not data.is_dense)
            & [c.constraint.role == "scale" if c.constraint.role else own for c, own in zip(curves, scale)]
        )
        roles = Roles(
            varying, positive, scale, location, mean, volatility, np.where(scale & mean.any(), least, -np.inf)
        )
        averages = {slot: Average(positive[slot]) for slot in np.flatnonzero(varying).tolist()}
        return cls(data, point, sums, roles, averages, mean.any() and any(scale & varying), np.zeros((len(curves), 1)))

    @property
    def loss(self) -> float:
        return (self.sums.opening - self.sums.log_prob) / self.data.grid.masses.sum()

    @property
    def edf(self) -> float:
        """The effective degrees of freedom, counting each weight of a term in full."""
        return len(self.data.slots) + len(self.point.weights) + sum(curve.edf for curve in self.curves.values())

    @property
    def has_local_features(self) -> bool:
        return any(curve.best.has_local_features for curve in self.curves.values())

    def is_penalised(self, slot: int) -> bool:
        return self.scales_penalised and self.roles.scale[slot]

    def is_timeless(self, slot: int) -> bool:
        """Whether the slot's curve in time is flat for good, so that only its terms move it."""
        return slot in self.timeless or not self.data.slots[slot].curve.time

    def at(self, point: Point, data: DataPass | None = None) -> State:
        """The state measured at `point`, by another data pass if one is given."""
        return replace(self, data=data or self.data, point=point, sums=(data or self.data).measure(point))
