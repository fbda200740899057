"""What generic code may know about a model. It reads nothing that is not declared here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .curves import Curve
from .data import TimeAxis, Trajectory
from .data.steps import Steps
from .data.withheld import Withheld
from .distributions.filtering import Forward
from .distributions.moment_filter import Rows, System
from .errors import InputError
from .parameters import Array, Constraint, Normals, Role, Tensor, Values


class Scheme(NamedTuple):
    """How `density="moments"` treats steps: those up to the length `longest` are Euler's, and others are carried.

    It is `coarse` if it was chosen for steps of which some are longer.
    """

    longest: float
    coarse: bool


EULER, COARSE = Scheme(float("inf"), False), Scheme(0.0, True)


class DriftAndDiffusion(Protocol):
    """An SDE driven by Brownian motion, and the name of the density that it gives a step."""

    density: str
    support: tuple[float, float]

    @property
    def _scheme(self) -> Scheme | None:
        """That of the last fit, under `density="moments"`."""

    @property
    def _has_normal_steps(self) -> bool: ...

    def _keep_scheme(self, scheme: Scheme) -> None: ...

    def _euler_error(self, step: Steps, p: Values) -> Tensor: ...

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor: ...

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor: ...

    def _euler_step(self, step: Steps, p: Values, normals: Normals) -> Tensor: ...


class HiddenState(Protocol):
    """A Markov state (rows, entries) of which the values are only an observation."""

    @property
    def _state_names(self) -> list[str]: ...

    def _reported(self, states: Array) -> Array:
        """States (rows, entries) as users see them, by a map that keeps the order of each entry's values."""

    def _forward(self, steps: Steps, shifts: Mapping[str, Array]) -> Forward:
        """The filter at the start of each step and at the end of each series. `shifts` move the learned curves."""

    def _begin(self, x0: Array) -> Array: ...

    def _move(self, step: Steps, p: Values, normals: Normals, seed: Tensor = None) -> tuple[Tensor, Tensor]: ...

    def _filtered(self, data: Any, start: tuple[Array, Array] | None = None) -> tuple[Array, Array]: ...


class Noises(NamedTuple):
    """The parameters that only set the size of a hidden state's own noise, and those of its observation's."""

    process: frozenset[str]
    observation: frozenset[str]


class MomentFilter(Protocol):
    """A hidden state that is followed by `distributions.moment_filter`."""

    @property
    def system(self) -> System: ...

    @property
    def has_initial_law(self) -> bool:
        """Whether the model says how its state starts. Otherwise the first observation does."""

    @property
    def noises(self) -> Noises: ...

    def columns_of(self, name: str) -> slice:
        """Where a parameter lies among the system's values."""

    def observed_width(self) -> int: ...

    def with_drifts(self, drifts: Sequence[tuple[str, int, float, float]]) -> Any: ...

    def lead(self, dt: Tensor) -> Tensor: ...

    def rows(self, step: Steps, p: Values, outcomes: Tensor = None) -> Rows: ...


class Prediction(NamedTuple):
    """The parameters that are a regression's mean, its standard deviation, and the `shape` of Student-t noise."""

    mean: str
    sd: str
    # Empty for Normal noise, else the degrees of freedom and any skewness.
    shape: tuple[str, ...]
    logarithmic: bool = False

    @property
    def parameters(self) -> list[str]:
        return [self.mean, self.sd, *self.shape]


class Lags(NamedTuple):
    """A mean that is linear in earlier states: each parameter in `weights` multiplies such a sum (order,) of them.

    They are measured from zero, or from the parameter `centre`. If `additive`, the rest of a step does not depend on
    them. If `logarithmic`, all this holds for the logarithms of the states. With a `season`, they repeat a cycle of so
    many steps.
    """

    weights: dict[str, Array]
    centre: str | None = None
    additive: bool = False
    logarithmic: bool = False
    season: int | None = None


class Indicator(NamedTuple):
    """A result that users read against a `threshold`, at the times `t`. `band` (3, times) is estimate, lower, upper."""

    name: str
    t: Array
    band: Array
    threshold: float


class Equations(Protocol):
    """What a model declares. `models.declarations` has the defaults, and says what each member means."""

    parameters: Mapping[str, Constraint]
    order: int

    @property
    def built_in(self) -> bool: ...

    @property
    def univariate(self) -> bool: ...

    @property
    def usual_unit(self) -> str | None: ...

    @property
    def has_memory(self) -> bool: ...

    @property
    def bridges_gaps(self) -> bool: ...

    @property
    def counts_steps(self) -> bool: ...

    @property
    def takes_substeps(self) -> bool: ...

    @property
    def noise(self) -> str | None: ...

    @property
    def options(self) -> dict[str, Any]: ...

    def transition(self, step: Steps, p: Values) -> Any: ...

    def check(self, data: Trajectory) -> None: ...

    def guess(self, steps: Steps) -> dict[str, Any]: ...

    def describe(self) -> dict[str, str]: ...

    def _as_sde(self) -> DriftAndDiffusion | None: ...

    def _hidden_state(self) -> HiddenState | None: ...

    def _moment_filter(self) -> MomentFilter | None: ...

    def _prediction(self) -> Prediction | None: ...

    def _lags(self) -> Lags | None: ...

    def _broadcasts(self) -> bool: ...

    def _separates(self) -> bool: ...

    def _pair_model(self) -> Any: ...

    def _linear_reversion(self) -> str | None: ...

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]: ...

    def _rival_guess(self, steps: Steps, levels: Mapping[str, Any], evidence: float) -> dict[str, Any]: ...

    def _weak_priors(self, steps: Steps) -> dict[str, tuple[float, float]]: ...

    def _indicators(self, level: float) -> list[Indicator]: ...

    def _validate_fit(self, steps: Steps) -> None: ...

    def _why_impossible(self, step: Steps) -> str | None: ...

    def _band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]: ...


class Model(Equations, Protocol):
    """Equations with a curve for each parameter, and the data that they are bound to."""

    parameter_curves: dict[str, Curve]
    axis: TimeAxis
    columns: list[str]
    covariate_names: list[str]
    # Those that its equations have been seen to read.
    _inputs_read: set[str]
    ids: list[str] | None
    # The data of the last fit.
    fitted: Trajectory | None

    @property
    def report(self) -> Any: ...

    @property
    def _derived(self) -> dict[str, Any]:
        """What has been worked out from the data and the present weights. A saved model keeps it."""

    @property
    def _covariate_means(self) -> dict[str, float]:
        """Over the fitted data, of the covariates that have a coefficient."""

    @property
    def distribute_strategy(self) -> Any: ...

    def steps(self, data: Any) -> Steps: ...

    def _unfitted(self) -> Any: ...

    def _bind_columns(self, columns: list[str]) -> None: ...

    def _bind_data(self, data: Trajectory | None) -> None: ...


def require_fit(model: Model, purpose: str) -> Trajectory:
    """The fitted data, without which there is no `purpose`."""
    if model.fitted is None:
        raise InputError(f"This {type(model).__name__} has not been fitted, so there is no {purpose}. Call fit first.")
    return model.fitted


def from_values[T](model: Model, key: str, find: Callable[[Trajectory], T], default: T) -> T:
    """What `find` makes of the fitted data, worked out once. A saved model keeps it under `key`.

    The `default` is for a model that is not fitted, or that was saved without its values and without this result.
    """
    data, known = model.fitted, model._derived
    if key not in known and data is not None and not isinstance(data, Withheld):
        known[key] = find(data)
    return known.get(key, default)


def on_features(model: Model) -> bool:
    """Whether the model was fitted to features in place of time."""
    return model.fitted is not None and not model.fitted.has_time


def with_role(model: Equations, *roles: Role) -> list[str]:
    """The names of the parameters that declare one of `roles`."""
    return [name for name, constraint in model.parameters.items() if constraint.role in roles]
