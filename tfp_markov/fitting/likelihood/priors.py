"""The priors on the levels of all slots: a user's own, a model's weak Normal one, or none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...curves.estimate import Estimate
from ...curves.prior import LevelPrior
from ...parameters import Array
from .point import Point, Slot, Sums

_NEWTON_STEPS = 8
# A prior has pulled a level if by more than a fifth of the data's standard error, whose square this is.
_PULLED = 0.04


@dataclass(frozen=True, eq=False)
class Priors:
    """The `centre` and `precision` (slots,) of Normal priors, most of which have none, and those that were `given`.

    With a random effect, a level is the mean of its series, and a given prior is on that of their population.
    `sampling` is the variance of the one about the other.
    """

    centre: Array
    precision: Array
    given: Mapping[int, LevelPrior]
    sampling: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, slots: Sequence[Slot], weak: Mapping[str, tuple[float, float]]) -> Priors:
        given = {number: curve.level_prior for number, (curve, _) in enumerate(slots) if curve.level_prior}
        normals = [curve.constraint.prior or weak.get(curve.parameter, (0.0, np.inf)) for curve, _ in slots]
        centre, sd = np.reshape(normals, (-1, 2)).T
        return cls(centre, np.where(np.isin(range(len(slots)), [*given]), 0.0, sd**-2.0), given)

    @property
    def is_given(self) -> Array:
        return np.array([slot in self.given for slot in range(len(self.centre))], bool)

    def at(self, levels: Array) -> tuple[Array, Array, Array]:
        """The log density, its slope and its curvature, each (slots,). Only a given prior's density is normalised."""
        score = self.precision * (self.centre - levels)
        log_density, precision = score * (levels - self.centre) / 2, self.precision.copy()
        for slot, prior in self.given.items():
            mean, variance = self.population(slot, levels[slot]), self.sampling.get(slot, 0.0)
            score[slot], own = prior.score(mean), prior.precision(mean)
            log_density[slot] = prior.log_density(mean) - variance * score[slot] ** 2 / 2
            precision[slot] = own / (1 + own * variance)
        return log_density, score, precision

    def population(self, slot: int, level: float) -> float:
        """The most probable mean of the population, given that of its series."""
        mean, prior, variance = level, self.given[slot], self.sampling.get(slot, 0.0)
        for _ in range(_NEWTON_STEPS if variance else 0):
            mean += (variance * prior.score(mean) + level - mean) / (1 + variance * prior.precision(mean))
        return mean

    def dispersion(self, point: Point, sums: Sums, variances: Array, measure: Callable[[Point], Sums]) -> Array:
        """The sandwich factor of each level, whose posterior has these `variances` without it.

        Under a given prior it widens only what the data contribute. Scores also scatter more wherever a prior has
        pulled a level, so there it is measured again, about where the data alone would have that level.
        """
        _, pull, precision = (part * self.is_given for part in self.at(point.values.mean(axis=1)))
        dispersion, information = sums.dispersion, np.maximum(np.diag(sums.total), 1e-300)
        if np.any((pull**2 > _PULLED * information) & (dispersion > 1)):
            reach = np.array([1.0 if prior.constraint.bounded else np.inf for prior in self.given.values()])
            step = np.clip(-(pull / information)[self.is_given], -reach, reach)
            free = measure(point.moved(np.flatnonzero(self.is_given), step))
            dispersion = np.where(self.is_given & free.is_finite, np.fmin(dispersion, free.dispersion), dispersion)
        return 1 + (dispersion - 1) * np.clip(1 - precision * variances, 0, 1)

    def cost(self, levels: Array, covariance: Array, steps: float) -> float:
        """Minus the log Occam factor of all levels: Laplace's for those with given priors, whose posterior has this
        `covariance`, and half the log of the number of `steps` for each other one.
        """
        log_density, _, precision = self.at(levels)
        volume = np.linalg.slogdet(2 * np.pi * covariance)[1] - (len(levels) - len(self.given)) * np.log(steps)
        volume += sum(np.log1p(-precision[slot] * self.sampling.get(slot, 0.0)) for slot in self.given)
        return -float(log_density[self.is_given].sum() + volume / 2)


def under_prior(estimate: Estimate, prior: LevelPrior, mean: float) -> tuple[Estimate, float]:
    """A constant's estimate with the interval of its posterior about `mean`, and the gain on Laplace's evidence."""
    if len(estimate.offsets):
        # The last column is the error of the series' mean as that of the population, which the prior narrows.
        kept = 1 / (1 + prior.precision(mean) * estimate.factor[0, -1] ** 2)
        factor = estimate.factor * np.append(np.full(estimate.factor.shape[1] - 1, kept), np.sqrt(kept))
        offsets = estimate.offsets + estimate.values[0] - mean
        estimate = replace(estimate, values=np.full(2, mean), offsets=offsets, factor=factor)
    sd = float(np.linalg.norm(estimate.factor[0]))
    profile, gain = prior.posterior(mean, sd)
    # Only the data's share of the precision is a parameter fitted, and is as uncertain as the scale (Satterthwaite).
    share = float(np.clip(1 - prior.precision(mean) * sd**2, 1e-4, 1))
    freedom, edf = min(estimate.degrees_of_freedom / share**2, 1e9), estimate.effective_weights + share - 1
    return replace(estimate, profile=profile, degrees_of_freedom=freedom, effective_weights=edf), gain
