"""The built-in models by name, and by the traits that the search changes one at a time."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .. import models as built_in
from ..curves import Constant, Varying
from ..data import Trajectory
from ..data.rests import rests_of
from ..limits import MOST_STATES
from ..models import MarkovModel


def command_name(family: type) -> str:
    """The name of a class of models in the command, such as "black-scholes"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "-", family.__name__).lower()


MODELS: dict[str, type[MarkovModel]] = {
    command_name(family): family
    for _, family in sorted(vars(built_in).items())
    if isinstance(family, type) and family not in (MarkovModel, built_in.SDE)
}

Process = Literal["independent", "walk", "reverting", "square-root", "threshold", "velocity", "autoregression"]
Noise = Literal["normal", "student", "skew-student", "jumps"]

# By process and by whether it is one of logarithms: the family, and the family with jumps.
_FAMILIES: dict[tuple[Process, bool], tuple[type[MarkovModel], type[MarkovModel] | None]] = {
    ("independent", False): (built_in.Regression, None),
    ("independent", True): (built_in.Regression, None),
    ("walk", False): (built_in.BrownianMotion, None),
    ("walk", True): (built_in.BlackScholes, built_in.MertonJumpDiffusion),
    ("reverting", False): (built_in.OrnsteinUhlenbeck, built_in.OrnsteinUhlenbeckJumps),
    ("reverting", True): (built_in.ExponentialOrnsteinUhlenbeck, None),
    ("square-root", False): (built_in.CoxIngersollRoss, None),
    ("threshold", False): (built_in.ThresholdDiffusion, None),
    ("velocity", False): (built_in.IntegratedOrnsteinUhlenbeck, None),
    ("autoregression", False): (built_in.Autoregression, None),
    ("autoregression", True): (built_in.Autoregression, None),
}
# These are fitted through a Kalman filter, and so can be observed with error.
_LINEAR = (
    *(built_in.BrownianMotion, built_in.BlackScholes),
    *(built_in.OrnsteinUhlenbeck, built_in.IntegratedOrnsteinUhlenbeck),
)


@dataclass(frozen=True)
class Design:
    """A model of continuous values. `level` lets the level or the drift vary, and `error` adds observation noise.

    `own_level` and `own_scale` give each series a random effect in those. `season` is that of an autoregression.
    """

    process: Process
    logarithms: bool = False
    noise: Noise = "normal"
    level: bool = False
    error: bool = False
    order: int = 1
    own_level: bool = False
    own_scale: bool = False
    season: int | None = None

    def build(self, data: Trajectory) -> MarkovModel | None:
        """The unfitted model, or None if no built-in one has these traits and takes these data."""
        family = _FAMILIES.get((self.process, self.logarithms), (None, None))[self.noise == "jumps"]
        if family is None or family.univariate and data.dimension > 1:
            return None
        if (self.error or self.process == "velocity") and (self.noise != "normal" or family not in _LINEAR):
            return None
        if self.process != "independent" and has_ties(data):
            return None
        if self.logarithms and not takes_logarithms(data) or self.process == "square-root" and data.x.min() <= 0:
            return None
        if self.process == "threshold" and (data.dimension > 1 or not 0.05 < np.mean(data.x < 0) < 0.95):
            return None
        settings: dict[str, Any] = {} if self.noise == "jumps" else {"noise": self.noise}
        level, scale = ("mean", "scale") if self.process == "independent" else ("mu", "sigma")
        level = "intercept" if self.season else level
        if any(rest.is_irregular for rest in rests_of(data)):  # anything more flexible would collapse onto them
            if self.noise != "normal" or self.own_scale:
                return None
            settings[scale] = Constant()
        if self.own_scale:
            settings[scale] = Varying(random_effect=True)
        if self.own_level or self.level and self.process != "independent":
            kind = Varying if self.level or self.process == "independent" else Constant
            settings[level] = kind(random_effect=self.own_level)
        if self.error:
            settings["observation_noise"] = Constant()
        if self.logarithms and self.process in ("independent", "autoregression"):
            settings["logarithmic"] = True
        if self.process == "autoregression":
            settings |= {"order": self.order} | ({"season": self.season} if self.season else {})
        return family(**settings)

    @property
    def details(self) -> list[str]:
        """What the name of the family leaves unsaid."""
        order = [f"order {self.order}"] * (self.process == "autoregression")
        order += [f"season {self.season}"] * bool(self.season)
        return order + ["logarithms"] * (self.logarithms and self.process in ("independent", "autoregression"))


def takes_logarithms(data: Trajectory) -> bool:
    """Map coordinates are positive too, but change so little that their logarithms add nothing."""
    if not np.nanmin(data.x) > 0:
        return False
    return data.dimension == 1 or bool((np.nanmax(data.x, axis=0) > 1.05 * np.nanmin(data.x, axis=0)).any())


def has_ties(data: Trajectory) -> bool:
    """Whether the data have no steps that a process could take, or some of no length."""
    within = np.ones(len(data) - 1, bool) if data.series is None else np.diff(data.series) == 0
    return not (within.any() and np.diff(data.t)[within].all())


def discrete_models(data: Trajectory) -> list[MarkovModel]:
    """The chains and the models of counts that take these data."""
    if data.dimension > 1 or (data.x % 1).any():
        return []
    states, found = np.unique(data.x), list[MarkovModel]()
    if 2 <= len(states) <= MOST_STATES:
        found.append(built_in.MarkovChain(None if len(states) <= 4 else Constant(), states=states.tolist()))
    if states[0] >= 0 and len(states) > 2:
        for family in (built_in.PoissonProcess, built_in.NegativeBinomialProcess):
            found += [family(), family(contagion=Constant())]
    return found
