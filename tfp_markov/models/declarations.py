"""What a model's class may declare, with the defaults. Generic code sees it as `interface.Equations`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ..curves import Curve
from ..data import Trajectory
from ..data.steps import Steps
from ..errors import InputError
from ..parameters import Array, Constraint, Values


class Declarations:
    parameter_curves: dict[str, Curve]

    parameters: Mapping[str, Constraint] = {}
    # How many earlier states a transition looks at.
    order = 1
    # Whether a transition reads all earlier steps of its series, as a filter does. It then gets them in one batch.
    has_memory = False
    # Whether the states must be one-dimensional.
    univariate: ClassVar[bool] = False
    # Whether a step can start from a state with missing coordinates.
    bridges_gaps = False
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

    def check(self, data: Trajectory) -> None:
        """Refuses data outside the model's domain; see `require`."""

    def guess(self, steps: Steps) -> dict[str, Any]:
        """Rough constant values of parameters from a sample of steps. For the others the estimator searches."""
        return {}

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]:
        """Guesses for parameters that a first fit, with every curve constant, would get badly wrong.

        It is given all the steps that are in memory, since a sample may miss rare events.
        """
        return {}

    def _validate_fit(self, steps: Steps) -> None:
        """Raises a `FitError` if the fit that has just ended is no estimate at all."""

    def _band(self, name: str, t: Array, level: float, simultaneous: bool = False) -> tuple[Array, Array, Array]:
        """A parameter's estimate, lower and upper limit at times on the model's axis, each (times, components)."""
        return self.parameter_curves[name].band(t, level, simultaneous)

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
