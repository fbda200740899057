"""What a failed check found, in words, and which kinds of remedy suit it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, pdtrc

from .. import transitions
from ..curves import Learned
from ..data import Trajectory
from ..data.steps import Steps
from ..forecast.backtesting import fitted_pits
from ..forecast.probabilities import normal_scores
from ..interface import Model
from ..parameters import Array, Role
from .expected import sample, states_of
from .remedies import SLIGHT, Remedies, Remedy, order_of

# Euler's scheme holds drift and diffusion over a step. If they change by this share, rates are off by about a tenth.
_COARSE = 0.2
# A residual this far out is rare enough to count.
_FAR = 3.0
# A z-score beyond this is no chance.
_CLEAR = 2.0
_OWN_NOISE = "Forecasts learn their noise from one-step errors, and are not affected"
_LEVELS: tuple[Role, ...] = ("level", "drift")


class Flaw(NamedTuple):
    """What is wrong, the `remedies` in order of promise, and what to do `otherwise`."""

    text: str
    remedies: tuple[Remedy, ...] = ()
    otherwise: str = ""

    def advice(self, model: Model | None = None, rivals: Iterable[Model] = ()) -> str:
        """The sentences, without the remedies that `rivals` of the `model` have tried."""
        known: set[str] = set()
        for rival in rivals:  # a setting counts only if it was tried in the model's own family
            known |= _settings(rival) if type(rival) is type(model) else _families(rival)
        failed = [remedy for remedy in self.remedies if remedy.text in known]
        left = [remedy.text + remedy.why for remedy in self.remedies if remedy not in failed][:2]
        names = " or ".join(dict.fromkeys(remedy.name or remedy.text for remedy in failed))
        parts = [self.text, f"The comparison found no gain from {names}." if failed else ""]
        return " ".join(filter(None, [*parts, f"Try {', or '.join(left)}." if left else self.otherwise]))


def _settings(model: Model) -> set[str]:
    """All that a model has, spelled as the `text` of a `Remedy` is."""
    curves = {f"{name}=tm.{type(curve).__name__}()" for name, curve in model.parameter_curves.items()}
    return curves | {f"{key}={value!r}".replace("'", '"') for key, value in model.options.items()} | _families(model)


def _families(model: Model) -> set[str]:
    name = type(model).__name__
    return {name, *(f"{name} with order={order}" for order in range(2, order_of(model) + 1))}


def _extremes(scores: Array) -> tuple[int, float]:
    """How many Normal scores lie far out, and to two digits how many should."""
    return int(np.sum(np.abs(scores) > _FAR)), float(f"{2 * ndtr(-_FAR) * np.isfinite(scores).sum():.2g}")


def _size(correlation: float) -> str:
    return f"(correlation {correlation:.2g}{', too little to matter for most uses' * bool(abs(correlation) < SLIGHT)})"


@dataclass
class Adviser:
    """Puts the flaws of a `model` on `data` into words. `steps` are those that were checked."""

    model: Model
    data: Trajectory
    steps: Steps
    discrete: bool

    def __post_init__(self) -> None:
        self.remedies = Remedies(self.model, self.data, self.steps, self.discrete)
        self.rests, self.categories = self.remedies.rests, states_of(self.remedies.law) is not None

    def shape(self, scores: Array, skew: float, tails: float, worst: str) -> Flaw:
        """For residuals `scores` with these z-scores of skewness and kurtosis, of which the largest is `worst`."""
        if self.categories:
            return self._states("The states do not occur as often as the model says.")
        if self.rests:
            text = (
                f"{self.rests[0].described(self.model.columns)}, so the model is one of the mean and the variance only."
            )
            return Flaw(text, (), self.rests[0].two_parts)
        centred = (scores - scores.mean()) / max(scores.std(), 1e-300)
        # Heavy tails alone often fail the usual test of skewness, so its error is taken from the data.
        cubes = centred**3 - 3 * centred
        is_skewed = abs(cubes.mean()) > max(2.5 * cubes.std() / np.sqrt(len(cubes)), 2 * SLIGHT)
        side = "high" if skew > 0 else "low"
        skewed = f"skewed (skewness {cubes.mean():.2g}): {side} values go further than the model expects"
        by_skew = self.remedies.for_skew(skew > 0)
        if tails > max(abs(skew) / 2, 1) or tails > _CLEAR:
            far, due = _extremes(scores)
            count = (
                f": {far:,} {'lies' if far == 1 else 'lie'} beyond {_FAR:g} standard deviations, where {due:g} should"
            )
            text = f"The residuals have heavier tails than the model allows{count * bool(far > 1.5 * due)}."
            text += f" They are also {skewed}." * bool(is_skewed)
            remedies = dict.fromkeys(
                [*(by_skew if is_skewed else ()), *self.remedies.student(), *self.remedies.dispersion()]
            )
            return Flaw(text, tuple(remedies), f"The largest is {worst}. {self._of_extremes(tails)}")
        if -tails > abs(skew):
            text = "The residuals have lighter tails than the model expects."
            return Flaw(text, self.remedies.freed(*_LEVELS), "Look for rounding, or for limits to the values.")
        return Flaw(f"The residuals are {skewed}.", by_skew, f"Forecasts understate the risk of {side} values.")

    def mean(self, above: bool) -> Flaw:
        if self.categories:
            return self._states("The states do not occur as often as the model says.")
        text = f"The values lie {'above' if above else 'below'} their predictions on average."
        return Flaw(text, self.remedies.freed(*_LEVELS), self._refit)

    def width(self, ratio: float) -> Flaw:
        if self.categories:
            return self._states("The states do not occur as often as the model says.")
        size = f"{ratio:.2g} times as wide as" if ratio >= 2 else f"{100 * abs(ratio - 1):.2g}% {{}} than"
        text = f"The residuals are {size.format('wider' if ratio > 1 else 'narrower')} the model says."
        remedies = self.remedies.dispersion() if ratio > 1 else ()
        remedies += self.remedies.freed("scale") + (self.remedies.student() if ratio < 1 else ())
        return Flaw(text, remedies, self._refit or self._of_width(ratio))

    def links(self) -> Flaw:
        pairs = [name for name, declared in self.model.parameters.items() if declared.shape == "pairs"]
        return Flaw(
            "The columns move together in a way that the model misses.", self.remedies.looser(pairs), self._refit
        )

    def memory(self, correlations: Array) -> Flaw:
        """For the residuals' autocorrelations from lag 1 on."""
        model, lag = self.model, 1 + int(np.abs(correlations).argmax())
        value = correlations[lag - 1]
        if self.categories:
            return self._states("The next state depends on more than the present one.")
        text = f"The residuals are related to earlier ones, most at a lag of {lag} {_size(value)}"
        if lag == 1 and value < 0 and (noise := self.remedies.observation_noise()):
            text += (
                ": each move tends to be undone by the next. This is the mark of observation noise (measurement "
                "error, rounding, bid-ask bounce), which looks like volatility on short steps."
            )
            return Flaw(text, noise + self.remedies.reverting())
        if self.discrete:
            remedies = self.remedies.freed(None, *_LEVELS) if value > 0 else ()
        elif not model.order:
            remedies = self.remedies.process() if value > 0 else ()
        else:
            # A level that moves shows at many lags, and a missing lag or velocity at the first few.
            level, lags = self.remedies.freed(*_LEVELS), self.remedies.longer_memory(lag, value)
            is_short = np.sum(correlations[:3] ** 2) > 0.7 * np.sum(correlations**2)
            remedies = (self.remedies.reverting() if value < 0 else ()) + (lags if is_short else level + lags)
        return Flaw(f"{text}.", remedies, "Look for a covariate that drives the values." * bool(abs(value) > SLIGHT))

    def clusters(self, correlations: Array) -> Flaw:
        """For the autocorrelations of the squared residuals."""
        value = correlations[np.abs(correlations).argmax()]
        if self.categories:
            return self._states("Surprising moves come in clusters.")
        if value < 0:
            text = f"Large moves are followed by small ones more than the model expects {_size(value)}."
            return Flaw(text, self.remedies.student())
        text = f"Large moves come in clusters that the model does not follow {_size(value)}."
        remedies = self.remedies.freed("scale") + self.remedies.dispersion()
        return Flaw(text, remedies, self._of_clusters(len(correlations)) if value > SLIGHT else "")

    def step_length(self, long_are_wide: bool, reverses: bool) -> Flaw:
        """For residuals whose size goes with the step's length. Noise or reversion would also make moves reverse."""
        data, more, less = self.data, *(("Long", "short") if long_are_wide else ("Short", "long"))
        if self.categories:
            return Flaw("The moves depend on the length of the step.", (), "Resample the data at even times.")
        text = f"{more} steps move more than the model expects, and {less} ones less."
        if long_are_wide:
            return Flaw(text, self.remedies.velocity() + self.remedies.freed("drift") + self.remedies.dispersion())
        weekdays = data.axis.dated and data.clock == "calendar" and data.index.day_of_week.max() < 5
        clock = (Remedy('clock="trading"', " if the long steps are weekends"),) if weekdays else ()
        remedies = clock + (self.remedies.observation_noise() + self.remedies.reverting() if reverses else ())
        return Flaw(text, remedies, "Check whether rows are recorded more often while much is happening.")

    def coarse_steps(self) -> Flaw | None:
        """A scheme that is too rough for the steps biases the estimates, though the residuals may look right."""
        if (sde := self.model._as_sde()) is None or sde.density not in ("euler", "milstein"):
            return None
        if (change := self._change_within_steps()) < _COARSE:
            return None
        text = (
            f'The steps are coarse for density="{sde.density}": the drift or the diffusion changes by about '
            f"{change:.0%} within one, which biases the estimates."
        )
        remedies = [Remedy(f'density="{name}"') for name in ("exact", "moments") if self.remedies.takes(density=name)]
        return Flaw(text, tuple(remedies[:1]), "Sample more often.")

    def _change_within_steps(self) -> float:
        """How much a step's drift or noise changes with a start that is one noise away, relative to that noise."""

        def moments(x: Array) -> Array:
            law = transitions.forward(self.model, few._replace(x=x))
            return np.array([np.reshape(part, x.shape) for part in (law.mean() - x, law.stddev())])

        few = sample(self.steps)
        with np.errstate(all="ignore"):
            here = moments(few.x)
            change = np.abs(moments(few.x + here[1]) - here) / here[1]
            return float(np.nan_to_num(change).clip(max=2).mean(axis=1).max())

    @cached_property
    def _forecast_errors(self) -> Array | None:
        """As Normal scores (steps, columns). Forecasts learn their own noise, and need not share a curve's flaws."""
        pits = fitted_pits(self.model) if self.data is self.model.fitted else None
        return None if pits is None else normal_scores(pits)

    def _of_extremes(self, tails: float) -> str:
        if tails > _CLEAR and (errors := self._forecast_errors) is not None:
            far, due = _extremes(errors)
            if far <= due or pdtrc(far - 1, due) > ndtr(-_CLEAR):
                return f"{_OWN_NOISE}: {far:,} of their errors lie beyond {_FAR:g}, where {due:g} should."
        return "Expect more extremes than it forecasts."

    def _of_width(self, ratio: float) -> str:
        errors = self._forecast_errors if abs(ratio - 1) > _CLEAR / np.sqrt(2 * self.steps.y.size) else None
        if errors is not None and abs(np.nanstd(errors) - 1) < _CLEAR / np.sqrt(2 * errors.size):
            return f"{_OWN_NOISE}: their errors are as wide as they should be."
        return f"Its intervals are too {'narrow' if ratio > 1 else 'wide'}."

    def _of_clusters(self, lags: int) -> str:
        if (errors := self._forecast_errors) is not None:
            squares = np.nan_to_num(errors**2 - np.nanmean(errors**2))
            if all(np.vdot(squares[k:], squares[:-k]) < SLIGHT * np.vdot(squares, squares) for k in range(1, lags + 1)):
                return f"{_OWN_NOISE}: their errors hardly cluster."
        return "Expect more risk after a large move than it forecasts."

    @property
    def _refit(self) -> str:
        return "" if self.data is self.model.fitted else "Fit the model to these data."

    def _states(self, text: str) -> Flaw:
        curves = self.model.parameter_curves
        pooled = [name for name, curve in curves.items() if isinstance(curve, Learned) and not curve.random_effect]
        remedies = self.remedies.looser(list(curves))
        if len(self.data.ids or ()) > 1 and pooled:
            remedies += (Remedy(f"{pooled[0]}=tm.Constant(random_effect=True)", " if the series differ"),)
        return Flaw(text, remedies, self._refit or "Make each pair of successive states a state of its own.")
