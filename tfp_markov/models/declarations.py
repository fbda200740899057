"""What a model's class may declare, with the defaults. Generic code sees it as `interface.Equations`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..curves import Curve, Learned
from ..curves.learned import follow_state
from ..data import TimeAxis, Trajectory
from ..data.steps import Steps
from ..errors import InputError
from ..interface import DriftAndDiffusion, Equations, HiddenState, Indicator, Lags, MomentFilter, Prediction, with_role
from ..parameters import Array, Constraint, Values
from ..tables import widened


def still_holds(kind: type, claims: set[str], equations: set[str]) -> bool:
    """Whether a class has one of the members `claims`, and has not replaced any of the `equations` that it is about."""
    for owner in kind.__mro__:
        if (claims | equations) & vars(owner).keys():
            return bool(claims & vars(owner).keys())
    return False


class Declarations:
    parameter_curves: dict[str, Curve]
    axis: TimeAxis

    parameters: Mapping[str, Constraint] = {}
    # How many earlier states a transition looks at.
    order = 1
    # Whether the states must be one-dimensional.
    univariate: ClassVar[bool] = False
    # Whether every step is alike, however long it took, so that none has pieces.
    counts_steps: ClassVar[bool] = False
    # Whether a simulation may cut its steps into shorter ones, for accuracy.
    takes_substeps = False
    # Whether the drift is rate * (level - X), in the parameters with the roles "reversion" and "level".
    reverts_linearly = False
    # The unit of time, such as "day", for dates that come without one. By default it follows from their spacing.
    usual_unit: ClassVar[str | None] = None
    # "normal", "student" or "skew-student", for a model that offers the choice.
    noise: str | None = None
    # Set by `class Name(Base, built_in=True)`, and not inherited. The equations of such a class read no attribute
    # beyond its `options`, so its instances can share their traces. It changes no result.
    built_in: ClassVar[bool] = False

    def transition(self, step: Steps, p: Values) -> Any:
        """The TFP distribution of the state after each step, from `step.t`, `step.dt`, `step.x` and the parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define transition(self, step, p).")

    def declare(self) -> dict[str, Constraint]:
        """The parameters of this instance, where its options add some to those of its class."""
        declared = type(self).parameters
        if not isinstance(declared, Mapping):
            raise InputError(f"{type(self).__name__}.parameters must be a dict such as {{'sigma': Positive()}}.")
        return dict(declared)

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments other than parameters. They are hashable and can be written as JSON."""
        return {}

    @property
    def has_memory(self) -> bool:
        """Whether a transition reads all earlier steps of its series, as a filter does. It gets them in one batch."""
        return False

    @property
    def bridges_gaps(self) -> bool:
        """Whether a step can start from a state with missing coordinates."""
        return False

    def check(self, data: Trajectory) -> None:
        """Refuses data outside the model's domain; see `require`."""

    def guess(self, steps: Steps) -> dict[str, Any]:
        """Rough constant values of parameters from a sample of steps. For the others the estimator searches."""
        return {}

    def describe(self) -> dict[str, str]:
        """Facts about the fit in the terms of the model's field, as texts by title. The summary prints them."""
        return {}

    def _as_sde(self) -> DriftAndDiffusion | None:
        """The drift and the diffusion, if they are the whole model."""
        return None

    def _hidden_state(self) -> HiddenState | None:
        """The Markov state, if the values are not themselves that state."""
        return None

    def _moment_filter(self) -> MomentFilter | None:
        """The hidden state, if its filter has to go through the observations in turn."""
        return None

    def _prediction(self) -> Prediction | None:
        """The parameters that give each observation's law, if it is Normal or Student-t around a curve."""
        return None

    def _lags(self) -> Lags | None:
        """How the mean depends on earlier states, if it is linear in them with coefficients that could explode."""
        return None

    def _broadcasts(self) -> bool:
        """Whether a transition takes one row of times and parameters for many rows of states."""
        return False

    def _separates(self) -> bool:
        """Whether each column alone follows the same equations, with its own component of each vector."""
        return False

    def _pair_model(self) -> Any:
        """For a model that `_separates`: one of two standard Normal shocks, whose correlation varies."""
        raise NotImplementedError

    def _linear_reversion(self) -> str | None:
        """The name of the rate, if the model `reverts_linearly`. A subclass with a drift of its own may not."""
        linear = self.reverts_linearly and still_holds(type(self), {"reverts_linearly"}, {"drift"})
        linear = linear and not follow_state(self.parameter_curves.values())
        return next(iter(with_role(self, "reversion")), None) if linear else None

    def _weak_priors(self, steps: Steps) -> dict[str, tuple[float, float]]:
        """The mean and sd of a Normal prior on the unconstrained level of parameters that data may leave open."""
        return {}

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]:
        """Guesses for parameters that a first fit, with every curve constant, would get badly wrong.

        It is given all the steps that are in memory, since a sample may miss rare events.
        """
        return {}

    def _rival_guess(self, steps: Steps, levels: Mapping[str, Any], evidence: float) -> dict[str, Any]:
        """Values of constants near which curves may fit better than in a finished fit.

        That ended at these mean `levels`, with this log `evidence` per step.
        """
        return {}

    def _indicators(self, level: float) -> list[Indicator]:
        """Curves that follow from the parameters. The picture shows them, and the command writes them."""
        return []

    def _validate_fit(self, steps: Steps) -> None:
        """Raises a `FitError` if the fit that has just ended is no estimate at all."""

    def _band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        """A parameter's estimate, lower and upper limit at times on the model's axis, each (times, components)."""
        curve, declared = self.parameter_curves[name], self.parameters[name]
        band, error = curve.band(t, level, simultaneous), self.axis.unit_error * declared.per_time
        # A day on the open clock is known only as well as the lengths of its closures.
        return widened(band, error, level) if error and isinstance(curve, Learned) and declared.bounded else band

    def _why_impossible(self, step: Steps) -> str | None:
        """Why the one step in `step` has no finite likelihood, if the model knows a reason of its own."""
        return None

    def require(self, data: Trajectory, valid: Array, need: str, remedy: str) -> None:
        """Names the first value of `data` that is neither `valid` nor missing."""
        if valid.all() or not (bad := ~valid & ~np.isnan(data.x)).any():
            return
        row, column = divmod(int(bad.argmax()), data.dimension)
        raise InputError(
            f"{type(self).__name__} needs {need}, but {data.columns[column]} is {data.x.flat[bad.argmax()]:g} "
            f"{data.where(row)}.\n{remedy}"
        )


if TYPE_CHECKING:
    _checked_by_mypy: Equations = Declarations()
