"""Epidemics in compartments, of which only the reported cases are seen."""

from contextlib import suppress
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
import tensorflow as tf

from .. import derived, tables
from ..curves import Constant, Learned
from ..data import Trajectory
from ..data.steps import Steps
from ..data.time_axis import SECONDS
from ..data.withheld import Withheld
from ..distributions import tfd
from ..errors import InputError
from ..fitting.keras.laplace import refresh
from ..forecast.observations import lacks_data
from ..forecast.smoothing import expected_states
from ..interface import Indicator, require_fit
from ..parameters import Array, Constraint, Interval, Positive, Tensor, Values
from .facts import extent
from .sde import SDE

# The others' reports are measured against Wednesday's, the day least touched by weekends and holidays.
_DAYS = ("Wed", "Thu", "Fri", "Sat", "Sun", "Mon", "Tue")
# A weekday effect is learned from at least so many days.
_FEWEST_DAYS = 21
# Counts hardly tell how long people stay in a compartment. Unless that is given, its prior has these medians in days,
# and a factor of 2.7 either way, which takes in influenza, measles and COVID-19.
_INFECTIOUS_DAYS, _LATENT_DAYS, _STAY_SD = 5.0, 3.0, 0.5
# The standard deviation of each compartment at the start, as a share of its size.
_START_SD = 0.3
# A stay of more steps than this shows a rate in the wrong unit.
_LONGEST_STAY = 200


class Weekdays(Positive):
    """The reports on each day of the week, relative to those on its first. Without `days` there are no components."""

    # A day on which nothing is reported has no maximum of the likelihood.
    prior = (0.0, 1.5)
    days: tuple[str, ...] = ()

    def labels(self, columns: list[str]) -> list[str]:
        return [f"[{day}]" for day in self.days[1:]]

    def dimension(self, given: Array) -> int:
        return 1


class SIR(SDE, built_in=True):
    """Susceptible people are infected at the rate beta S I / population, and recover at the rate gamma.

    A value counts the infections since the one before, of which the share `reported` is seen. Its variance is
    mean + `dispersion` mean². `infected` is I at the start. Without a `population`, there is no S to run out.
    Daily counts get a factor for each `weekday`.
    """

    parameters = {
        "beta": Positive(per_time=1),
        "gamma": Positive(Constant, per_time=1),
        "reported": Interval(0, 1, 1.0),
        "dispersion": Positive(Constant),
        "infected": Positive(Constant),
    }
    resets = ("new",)
    support = (0.0, np.inf)
    univariate, usual_unit = True, "day"
    # The compartments between infection and recovery.
    stages: tuple[str, ...] = ("I",)

    def __init__(self, *curves: Any, population: float | None = None, **named: Any) -> None:
        if population is not None and not (isinstance(population, Real) and 1 <= population < np.inf):
            raise InputError(f"population is a number of people, not {population!r}. Leave it out if it is unknown.")
        self.__dict__["hidden"] = ("S",) * (population is not None) + (*self.stages, "new")
        # The equations read the time axis, so instances share no traces but those of equal graphs.
        self.__dict__["built_in"] = False
        self.__dict__["_is_weekly"] = None if named.get("weekday") is None else np.any(named["weekday"] != 1)
        super().__init__(*curves, **named)
        self.population = None if population is None else float(population)
        self._bind_week(None)

    def declare(self) -> dict[str, Constraint]:
        return super().declare() | {"weekday": Weekdays(Constant)}

    @property
    def options(self) -> dict[str, Any]:
        return {"population": self.population}

    @property
    def _weekdays(self) -> Weekdays:
        return cast(Weekdays, self.parameters["weekday"])

    # The equations.

    def _flows(self, x: Tensor, p: Values) -> tuple[list[Tensor], list[dict[str, int]]]:
        """The rate (n, 1) of each kind of event, and what one does to the state."""
        return [self._infections(x, p), p.gamma * self._of(x, "I")], [{"S": -1, "I": 1, "new": 1}, {"I": -1}]

    def _start(self, p: Values) -> dict[str, Tensor]:
        return {"I": p.infected}

    def _infections(self, x: Tensor, p: Values) -> Tensor:
        return p.beta * self._of(x, "I") * (self._of(x, "S") / self.population if self.population else 1.0)

    def _of(self, x: Tensor, name: str) -> Tensor:
        return x[:, self.hidden.index(name), None]

    def _events(self, x: Tensor, p: Values) -> tuple[Tensor, Array]:
        """The flows as rates (n, events) and changes (h, events)."""
        rates, changes = self._flows(x, p)
        return tf.concat(rates, 1), np.array([[own.get(name, 0.0) for own in changes] for name in self.hidden], float)

    def drift(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        rates, changes = self._events(x, p)
        return tf.add_n([rate[:, None] * own for rate, own in zip(tf.unstack(rates, axis=1), changes.T)])

    def diffusion(self, t: Tensor, x: Tensor, p: Values) -> Tensor:
        rates, changes = self._events(x, p)
        return tf.sqrt(rates)[:, None] * changes

    def initial(self, p: Values) -> Any:
        sizes, zero = self._start(p), tf.zeros_like(p.infected)
        mean = sizes | {"S": (self.population or 0.0) - sum(sizes.values()), "new": zero}
        sd = [_START_SD * sizes.get(name, zero) for name in self.hidden]
        return tfd.Normal(tf.concat([mean[name] for name in self.hidden], 1), tf.concat(sd, 1))

    def observe(self, t: Tensor, x: Tensor, p: Values) -> Any:
        mean, dispersion = p.reported * self._of(x, "new"), p.dispersion + 1e-9
        if self.parameter_curves["weekday"].labels:
            factors = tf.concat([tf.ones_like(p.weekday[:, :1]), p.weekday], 1)
            today = tf.cast(tf.round(t / self.day + self.first_day) % 7 == np.arange(7.0), tf.float64)
            mean *= tf.reduce_sum(factors * today, 1, True) / tf.reduce_mean(factors, 1, True)
        logits = tf.math.log(dispersion * (mean + 1e-9))
        return tfd.NegativeBinomial(1 / dispersion[:, 0], logits=logits[:, 0], require_integer_total_count=False)

    # The data.

    def _bind_data(self, data: Trajectory | None) -> None:
        self._bind_week(data)
        super()._bind_data(data)

    def _bind_week(self, data: Trajectory | None) -> None:
        """Sets the length of a `day` and the weekday of time 0, and whether there is a weekday effect."""
        axis = self.axis if data is None else data.axis
        self.day = axis.length("day") if axis.unit in SECONDS else 1.0
        self.first_day = 0 if axis.origin is None else (axis.origin.day_of_week - 2) % 7
        is_weekly = self._is_weekly
        if is_weekly is None and data is not None:
            days = np.unique(data.t) / self.day
            is_weekly = len(days) >= _FEWEST_DAYS and abs(np.median(np.diff(days)) - 1) < 0.05
        self._weekdays.days = (_DAYS if axis.origin else tuple("0123456")) if is_weekly else ()
        self.parameter_curves["weekday"].bind(self.columns)

    def check(self, data: Trajectory) -> None:
        remedy = "Give the new cases of each step. Spread a negative correction over the days before it."
        self.require(data, (data.x >= 0) & (data.x % 1 == 0), "whole numbers from 0 up", remedy)
        if data is not self.fitted or isinstance(data, Withheld):
            return
        total, step = max(data.x[rows].sum() for rows in data.series_rows()), np.median(np.abs(np.diff(data.t)))
        if self.population and total > self.population * self._given("reported", 1.0):
            raise InputError(
                f"{total:,.0f} cases are more than a population of {self.population:,.0f} can report. Give the new "
                "cases of each step, not their running total. If people are infected again, leave population out."
            )
        if data.axis.unit == "year" and (gamma := self._given("gamma", np.inf)) * step * _LONGEST_STAY < 1:
            raise InputError(
                f"gamma is per year for these data, so people would be infectious for {1 / max(gamma, 1e-9):.3g} "
                "years. For rates per day, set `unit` to day."
            )

    def _given(self, name: str, otherwise: float) -> float:
        """A parameter's value if it is known, or the mode of its prior."""
        curve = self.parameter_curves[name]
        if curve.level_prior:
            return float(curve.constraint.each(tf.constant([curve.level_prior.mode], tf.float64))[0])
        t = tf.constant(np.zeros(1) if self.fitted is None else self.fitted.t[:1])
        return otherwise if isinstance(curve, Learned) else float(curve.value(t)[0, 0])

    def _weak_priors(self, steps: Steps) -> dict[str, tuple[float, float]]:
        # Counts with no more than Poisson's noise would take the dispersion's logarithm down without end.
        return {"gamma": (-np.log(_INFECTIOUS_DAYS * self.day), _STAY_SD), "dispersion": (np.log(0.05), 2.0)}

    def guess(self, steps: Steps) -> dict[str, Any]:
        gamma, reported = self._given("gamma", 1 / (_INFECTIOUS_DAYS * self.day)), self._given("reported", 0.5)
        early = np.argsort(steps.t)[: 5 * max(steps.first.sum(), 1)]
        infected = (steps.x[early].mean() + 0.5) / reported / gamma / np.median(steps.dt)
        rates = {"beta": 1.2 * gamma, "gamma": gamma, "sigma": 1 / (_LATENT_DAYS * self.day)}
        return rates | {"reported": reported, "dispersion": 0.1, "infected": infected, "weekday": 1.0}

    def _guess_beside_curves(self, steps: Steps) -> dict[str, Any]:
        # Under a constant beta, only the noise of very short stays could explain waves. Those take many substeps.
        guess, stays = self.guess(steps), [name for name in ("sigma", "gamma") if name in self.parameters]
        return {name: self._given(name, guess[name]) for name in stays}

    # The results.

    def reproduction_number(self, level: float = 0.95) -> pd.DataFrame:
        """R(t) = beta / gamma times the share that is still susceptible, by time: `estimate`, `lower` and `upper`.

        It is how many people one case would infect if things stayed as they are. That share counts as known.
        """
        tables.check_level(level)
        require_fit(self, "reproduction number")
        refresh(self)
        index, t = tables.times(self, None)
        ratio = derived.band(self, lambda p: p.beta / p.gamma, t, level)
        return pd.DataFrame(ratio * self._susceptible(t)[:, None], index, ["estimate", "lower", "upper"])

    def _susceptible(self, t: Array) -> Array:
        """The share of the population at the fitted times `t`, on average over the series."""
        data = require_fit(self, "reproduction number")
        if self.population is None:
            return np.ones(len(t))
        if "susceptible" not in self._derived:
            if isinstance(data, Withheld):
                raise lacks_data(self, "The reproduction number")
            times, states = expected_states(self, data)
            shares = pd.Series(states[:, 0] / self.population).groupby(times).mean()
            self._derived["susceptible"] = np.interp(t, shares.index, shares.to_numpy())
        return self._derived["susceptible"]

    def _indicators(self, level: float) -> list[Indicator]:
        with suppress(InputError):  # a picture does without it if the data are not at hand
            return [Indicator("R", tables.times(self, None)[1], self.reproduction_number(level).to_numpy().T, 1.0)]
        return []

    def describe(self) -> dict[str, str]:
        table, t = self.reproduction_number(), tables.times(self, None)[1]
        step, (latest, lower, upper) = np.median(np.diff(t)), table.iloc[-1]
        verdict = "grows" if lower > 1 else "shrinks" if upper < 1 else "may be growing or shrinking"
        facts = {
            "Reproduction number R(t)": f"{latest:.3g} at {self.axis.label(t[-1], step)} (95% interval {lower:.3g} to "
            f"{upper:.3g}), so the outbreak {verdict}. Over the data it is {extent(table['estimate'].to_numpy())}"
        }
        is_above = table["estimate"].to_numpy() > 1
        ways = [
            f"{'rises above' if is_above[row] else 'falls below'} 1 at {self.axis.label(t[row], step)}"
            for row in 1 + np.flatnonzero(np.diff(is_above))
        ]
        if ways:
            facts["Turning points"] = "R(t) " + "last " * (len(ways) > 4) + ", then ".join(ways[-4:])
        if days := self._weekdays.days:
            factors = np.append(1.0, self.parameter_curves["weekday"].value(tf.constant(t[-1:])))
            shares = (f"{day} {factor / factors.mean():.0%}" for day, factor in zip(days, factors))
            facts[f"Reports by {'weekday' if self.axis.origin else 'day modulo 7'}, of their mean"] = ", ".join(shares)
        return facts


class SEIR(SIR, built_in=True):
    """`SIR` with a latent stage: the exposed become infectious at the rate sigma, and are counted when they do."""

    parameters = {"beta": SIR.parameters["beta"], "sigma": Positive(Constant, per_time=1)} | dict(SIR.parameters)
    stages = ("E", "I")

    def _flows(self, x: Tensor, p: Values) -> tuple[list[Tensor], list[dict[str, int]]]:
        rates = [self._infections(x, p), p.sigma * self._of(x, "E"), p.gamma * self._of(x, "I")]
        return rates, [{"S": -1, "E": 1}, {"E": -1, "I": 1, "new": 1}, {"I": -1}]

    def _start(self, p: Values) -> dict[str, Tensor]:
        """As many are exposed as there are once the outbreak grows or shrinks steadily."""
        gap = p.gamma - p.sigma
        return {"E": p.infected * (gap + tf.sqrt(gap**2 + 4 * p.sigma * p.beta)) / (2 * p.sigma), "I": p.infected}

    def _weak_priors(self, steps: Steps) -> dict[str, tuple[float, float]]:
        return super()._weak_priors(steps) | {"sigma": (-np.log(_LATENT_DAYS * self.day), _STAY_SD)}
