"""What a fit returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..curves.estimate import Estimate


@dataclass
class Undetermined:
    """Components that the data do not determine. `kind` is "combination" if only a function of them is known, "prior"
    if one's interval has `kept` most of its prior's width, and "open" if it has no prior and takes in most values.
    """

    kind: str
    names: list[str]
    kept: float = 1.0


@dataclass
class FitReport:
    """`log_likelihood` is that of all `steps`, in the data's own units. `complexity` is what their fit cost in
    log evidence: the Laplace approximation for curves and priors, and half of log(steps) for each other level.

    `held` more steps only repeat a value, and `stale` lists the exceptional holds as (first time, last time, steps).
    `outliers` lists the steps of bad ticks as (time, size in standard deviations). None is fitted, and the
    plain ones are not scored either.
    """

    steps: int
    log_likelihood: float
    effective_weights: float
    complexity: float
    stale: list[tuple[float, float, int]] = field(default_factory=list)
    outliers: list[tuple[float, float]] = field(default_factory=list)
    held: int = 0
    undetermined: list[Undetermined] = field(default_factory=list)

    @property
    def evidence(self) -> float:
        return self.log_likelihood - self.complexity

    @property
    def aic(self) -> float:
        return 2 * (self.effective_weights - self.log_likelihood)


@dataclass(frozen=True)
class Posterior:
    """The estimates of each learned parameter, one for each of its components, and the report of their fit."""

    estimates: dict[str, tuple[Estimate, ...]]
    report: FitReport

    def of_slots(self, slots: Sequence[tuple[Any, int]]) -> list[Estimate]:
        """The estimate of each pair of a curve and one of its components."""
        return [self.estimates[curve.parameter][component] for curve, component in slots]

    def with_estimates(self, slots: Sequence[tuple[Any, int]], changed: Sequence[Estimate]) -> Posterior:
        estimates = {name: list(own) for name, own in self.estimates.items()}
        for (curve, component), estimate in zip(slots, changed):
            estimates[curve.parameter][component] = estimate
        return replace(self, estimates={name: tuple(own) for name, own in estimates.items()})
