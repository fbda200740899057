"""What generic code may know about a model. It reads nothing that is not declared here."""

from collections.abc import Mapping
from typing import Any, Protocol

from .curves import Curve
from .data import TimeAxis, Trajectory
from .data.steps import Steps
from .parameters import Array, Constraint, Values


class Equations(Protocol):
    """What a model declares. `models.declarations` has the defaults, and says what each member means."""

    parameters: Mapping[str, Constraint]
    order: int

    @property
    def built_in(self) -> bool: ...

    @property
    def univariate(self) -> bool: ...

    @property
    def has_memory(self) -> bool: ...

    @property
    def bridges_gaps(self) -> bool: ...

    @property
    def options(self) -> dict[str, Any]: ...

    def transition(self, step: Steps, p: Values) -> Any: ...

    def check(self, data: Trajectory) -> None: ...

    def guess(self, steps: Steps) -> dict[str, Any]: ...

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]: ...

    def _validate_fit(self, steps: Steps) -> None: ...

    def _why_impossible(self, step: Steps) -> str | None: ...

    def _band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]: ...


class Model(Equations, Protocol):
    """Equations with a curve for each parameter, and the data that they are bound to."""

    parameter_curves: dict[str, Curve]
    axis: TimeAxis
    columns: list[str]
    covariate_names: list[str]
    ids: list[str] | None
    # The data of the last fit.
    fitted: Trajectory | None

    @property
    def report(self) -> Any: ...

    @property
    def distribute_strategy(self) -> Any: ...

    def steps(self, data: Any) -> Steps: ...

    def _bind_columns(self, columns: list[str]) -> None: ...

    def _bind_data(self, data: Trajectory | None) -> None: ...
