"""The changes that a model takes and does not have already."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import transitions
from ..curves import Constant, Fixed, Learned, Varying
from ..data import Trajectory
from ..data.steps import Steps
from ..distributions import tfd
from ..distributions.information import unwrap
from ..errors import InputError
from ..fitting.likelihood.source import moves_of
from ..interface import Model, with_role
from ..parameters import Role
from .expected import sample

# An autocorrelation below this explains under 1% of the variance.
SLIGHT = 0.1


class Remedy(NamedTuple):
    """A change in the words of the constructor, `why` it may help, and its `name` in plain words."""

    text: str
    why: str = ""
    name: str = ""


def order_of(model: Model) -> int:
    """How many of the latest values the model reads. A season reads earlier ones besides."""
    return model.options.get("order", model.order)


@dataclass
class Remedies:
    """Each method gives the remedies of one kind that suit this `model` on these `data`. There may be none."""

    model: Model
    data: Trajectory
    steps: Steps
    discrete: bool

    def __post_init__(self) -> None:
        model, self.law = self.model, transitions.forward(self.model, sample(self.steps))
        self.rests = moves_of(model, self.steps, jitter=False).rests
        self.relative = any(model.parameters[name].relative for name in with_role(model, "scale"))
        self.reverts = bool(with_role(model, "reversion"))
        # Whether another model of one continuous column in time could take this one's place.
        self.is_path = bool(model.order) and not self.discrete and len(model.columns) == 1

    def takes(self, **changes: Any) -> bool:
        """Whether the model's class can be built with these arguments beside its own, for these columns."""
        model = self.model
        errors = {name: Constant() for name in with_role(model, "error")}
        build: Any = type(model)
        try:
            build(**model.options | errors | changes)._bind_columns(model.columns)
        except InputError, TypeError:
            return False
        return True

    def looser(self, names: list[str]) -> tuple[Remedy, ...]:
        """Lets the first of these parameters vary that does not yet."""
        curves = {name: self.model.parameter_curves[name] for name in names}
        barred = with_role(self.model, "scale") if self.rests else []  # the fit would refuse them
        held = [n for n, curve in curves.items() if curve.labels and not isinstance(curve, Varying) and n not in barred]
        roles = {name: self.model.parameters[name].role for name in held[:1]}
        return tuple(Remedy(f"{name}=tm.Varying()", name=f"a varying {role or name}") for name, role in roles.items())

    def freed(self, *roles: Role | None) -> tuple[Remedy, ...]:
        """Lets a parameter with one of these `roles` vary, or be learned if it is switched off."""
        curves = self.model.parameter_curves
        names = [name for name, declared in self.model.parameters.items() if declared.role in roles]
        # Of parameters without a role, only a rate is known to move the mean, and one that is off may be turned on.
        plain = [name for name in names if self.model.parameters[name].role is None]
        off = [name for name in plain if isinstance(curve := curves[name], Fixed) and not np.any(curve.fixed)]
        names = [name for name in names if name not in plain or self.model.parameters[name].per_time == 1]
        return self.looser(names) + tuple(Remedy(f"{name}=tm.Constant()") for name in off[:1])

    def student(self) -> tuple[Remedy, ...]:
        suits = self.model.noise == "normal" and not self.rests and self.takes(noise="student")
        return (Remedy('noise="student"', name="Student-t noise"),) if suits else ()

    def observation_noise(self) -> tuple[Remedy, ...]:
        model = self.model
        if errors := with_role(model, "error"):
            given = [name for name in errors if not isinstance(model.parameter_curves[name], Learned)]
            return tuple(Remedy(f"{name}=tm.Constant()") for name in given)
        for others in ({}, {"noise": "normal"}, {"noise": "normal", "density": "exact"}):
            if self.takes(observation_noise=Constant(), **others):
                changed = [f'{key}="{value}"' for key, value in others.items() if model.options.get(key) != value]
                needs = f" with {' and '.join(changed)}" * bool(changed)
                return (Remedy("observation_noise=tm.Constant()", needs, "observation noise"),)
        return ()

    def for_skew(self, upward: bool) -> tuple[Remedy, ...]:
        lowest, remedies = np.nanmin(self.data.x), self.dispersion() if upward else ()
        if upward and lowest >= 0 and not (self.relative or self.discrete):
            if lowest > 0 and self.takes(logarithmic=True):
                remedies += (Remedy("logarithmic=True", name="logarithms"),)
            elif lowest > 0 and self.is_path:
                family = "ExponentialOrnsteinUhlenbeck" if self.reverts else "BlackScholes"
                remedies += (Remedy(family, ", which models the logarithm", "logarithms"),)
            else:
                remedies += (Remedy(f"fitting the {'logarithm' if lowest > 0 else 'square root'} of the values"),)
        if self.model.noise != "skew-student" and self.takes(noise="skew-student"):
            remedies += (Remedy('noise="skew-student"', name="skewed noise"),)
        return remedies + self._jumps()

    def _jumps(self) -> tuple[Remedy, ...]:
        if not self.is_path or with_role(self.model, "jump") or self.relative == self.reverts:
            return ()
        return (
            Remedy("MertonJumpDiffusion" if self.relative else "OrnsteinUhlenbeckJumps", ", which has jumps", "jumps"),
        )

    def dispersion(self) -> tuple[Remedy, ...]:
        is_poisson = isinstance(unwrap(self.law)[0], tfd.Poisson)
        return (Remedy("NegativeBinomialProcess", ", which has a dispersion of its own"),) if is_poisson else ()

    def reverting(self) -> tuple[Remedy, ...]:
        if self.reverts or self.model._as_sde() is None or self.relative and not self.is_path:
            return ()
        return (Remedy(f"{'Exponential' * self.relative}OrnsteinUhlenbeck", ", which reverts", "reversion"),)

    def velocity(self) -> tuple[Remedy, ...]:
        model = self.model
        if model._as_sde() is None or self.relative or self.reverts or model._hidden_state() is not None:
            return ()
        return (Remedy("IntegratedOrnsteinUhlenbeck", ", whose moves persist", "a higher order"),)

    def longer_memory(self, lag: int, value: float) -> tuple[Remedy, ...]:
        remedies = self.velocity() if lag == 1 and value > SLIGHT else ()
        # An autoregression counts steps, so they must be alike, and its noise does not grow with the value.
        suits = not self.relative or self.takes(order=2)
        if self.is_path and suits and np.mean(self.steps.dt > 1.5 * np.median(self.steps.dt)) < 0.01:
            own = order_of(self.model)
            order = max(own + 1, lag + (own == 1))
            remedies += (Remedy(f"Autoregression with order={order}", name="a higher order"),)
        return remedies

    def process(self) -> tuple[Remedy, ...]:
        """For a model of independent values. A process needs times that differ."""
        if not all(np.diff(self.data.t[rows]).all() for rows in self.data.series_rows()):
            return ()
        why = " with mu=tm.Varying(), in which a value follows the one before"
        return (Remedy("OrnsteinUhlenbeck", why, "reversion"),)
