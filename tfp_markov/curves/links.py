"""Parameters that are made of other curves: one with coefficients of covariates, and one that shares a curve."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..data.steps import Steps
from ..errors import InputError
from ..parameters import Array, Constraint, Real, Tensor
from .base import Curve


class Coefficient(Real):
    """What one unit of a `covariate` adds to the parameter `of`, on the unconstrained scale of its range `parent`."""

    def __init__(self, of: str, parent: Constraint, covariate: str) -> None:
        super().__init__(shape=parent.shape, per_time=0.0 if parent.bounded else parent.per_time)
        self.of, self.parent, self.covariate = of, parent, covariate

    def labels(self, columns: list[str]) -> list[str]:
        return self.parent.labels(columns)


class Shared(Curve, built_in=True):
    """The place of a parameter that was given the same `curve` as an earlier one, which learns it for both."""

    def __init__(self, curve: Curve) -> None:
        super().__init__()
        self.curve = curve

    def take(self, parameter: str, constraint: Constraint) -> None:
        super().take(parameter, constraint)
        other = self.curve.constraint
        if type(constraint).forward is not type(other).forward or not np.array_equal(constraint.ends, other.ends):
            raise self._refusal(f"the first is {other.description} and the second {constraint.description}")
        if self.curve.follows_state:
            raise self._refusal("one that depends on the state cannot be shared")

    def bind(self, columns: list[str]) -> None:
        super().bind(columns)
        if (count := len(self.curve.constraint.labels(columns))) != len(self.labels):
            raise self._refusal(f"they have {count} and {len(self.labels)} components")

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self.curve.parameter} and {self.parameter} were given the same Varying(), which makes them one curve, "
            f"but {reason}. Give each a Varying() of its own."
        )

    @property
    def is_flat(self) -> bool:
        return self.curve.is_flat

    def value(self, t: Tensor, covariates: Tensor = None, series: Tensor = None, shift: Tensor = None) -> Tensor:
        return self.curve.value(t, covariates, series, shift)

    def band(self, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        return self.curve.band(t, level, simultaneous)

    def pieces(self, steps: Steps, coarse: bool = False) -> float:
        return 1.0  # the curve answers for itself


def owner(curves: Mapping[str, Any], name: str) -> str:
    """The parameter that holds the curve of this one."""
    return curve.curve.parameter if isinstance(curve := curves.get(name), Shared) else name


def coefficients(parameters: Mapping[str, Constraint], of: str | None = None) -> dict[str, Coefficient]:
    """Those among a model's `parameters`, by name: all, or those `of` one parameter."""
    return {name: one for name, one in parameters.items() if isinstance(one, Coefficient) and of in (None, one.of)}
