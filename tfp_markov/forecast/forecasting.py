"""Forecasts of the steps after the data, with the uncertainty of the curves and of their future drift."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from .. import simulation, transitions
from ..curves import Learned
from ..curves.base import view
from ..data import Trajectory
from ..data.steps import Steps
from ..data.withheld import Withheld
from ..errors import FitWarning, InputError
from ..interface import HiddenState, Model, with_role
from ..limits import check_count, require_memory
from ..parameters import Array
from ..progress import progress
from ..tables import check_level, draw_shifts
from . import probabilities, tracking
from .mixtures import Mixture
from .observations import fitted_end, given_or_fitted, lacks_data, names, with_history
from .tracking import Tracker

# The number of posterior draws of the curves, among which the paths are shared.
_DRAWS = 512
# A parameter that the data hardly bound has a huge standard error on its log scale, where a Normal posterior is
# no guide. Its draws stay within a factor of exp(2) of the estimate.
_FURTHEST = 2.0
# The standard error of a log rate that three clear jumps would give.
_FEW_JUMPS = 0.58


def forecast(
    model: Model,
    steps: Any,
    data: Any = None,
    level: float = 0.95,
    *,
    quantiles: Sequence[float] = (),
    covariates: Any = None,
    paths: int = 10_000,
    seed: int | None = 0,
) -> pd.DataFrame:
    """The `mean`, `lower`, `upper`, `median`, `value_at_risk` and `expected_shortfall` of the steps after `data`.

    The value at risk is the fall from the last observation that is exceeded with probability 1 - `level`, and the
    expected shortfall is the mean fall when it is. Where there is no mean, `mean` is the median.

    Args:
        steps: A number of steps in the rhythm of the data, or the times to forecast.
        data: The past. By default it is the fitted data. Later data update the varying parameters.
        level: The probability between `lower` and `upper`.
        quantiles: Further probabilities. Each adds a column such as "q0.25".
        covariates: One row for each time forecast. By default they keep their last values.
        paths: How many paths are simulated for the steps after the first.
        seed: Their seed.
    """
    check_level(level)
    quantiles = [float(quantile) for quantile in np.atleast_1d(quantiles)]
    if not all(0 < quantile < 1 for quantile in quantiles):
        raise InputError(f"quantiles are probabilities between 0 and 1, but they are {quantiles}.")
    check_count("paths", paths)
    if isinstance(steps, int | float | np.number):
        check_count("steps", steps)
    data = with_history(model, given_or_fitted(model, data))
    count = steps if isinstance(steps, int | np.integer) else np.size(steps)
    width = len(model.columns) + sum(len(curve.labels) for curve in model.parameter_curves.values())
    require_memory(2 * count * paths * width, f"{paths:,} paths of {count:,} steps", "Ask for fewer steps or paths.")

    tracker, random, tables = tracking.track(model, data), np.random.default_rng(seed), {}
    for code, name in enumerate(progress("Forecasting", data.ids or [""])):
        if len(past := data if data.series is None else data[data.series == code]):
            future = _Future(model, tracker, past, data is model.fitted, steps, covariates)
            tables[name] = future.table(level, quantiles, paths, random)
    table = tables[""] if data.ids is None else pd.concat(tables, names=["id"])
    if data.t.max() < fitted_end(model):
        table.attrs["note"] = (
            "The data end inside the fitted period. Varying parameters are filtered from these data alone, but "
            "constants, levels and seasons come from the whole fit. To test a forecast, fit the earlier part only."
        )
        warnings.warn(table.attrs["note"], FitWarning, stacklevel=2)
    return table


def prepare(model: Model) -> None:
    """Works out all that a forecast needs from the fitted data, unless that takes long."""
    assert model.fitted is not None
    data = model.fitted
    if tracking.is_quick(model, len(data)):
        tracking.track(model, data)
    for rows in data.series_rows() if model._hidden_state() else ():
        if rows.stop - rows.start > 1:
            _hidden_state(model, data[rows], is_own=True)


def _hidden_state(model: Model, past: Trajectory, is_own: bool) -> tuple[Array, Array] | None:
    """The mean and covariance of a hidden state at the end of one series, which may be one of the model's own."""
    if (hidden := model._hidden_state()) is None:
        return None
    known = model._derived.setdefault("hidden", {}) if is_own or isinstance(past, Withheld) else {}
    if (code := 0 if past.series is None else int(past.series[0])) not in known:
        if isinstance(past, Withheld):
            raise lacks_data(model, "A forecast")
        known[code] = tuple(part[-1] for part in hidden.last_state(past))
    return known[code]


def has_few_jumps(model: Model) -> bool:
    """Whether the rate of jumps is so uncertain that the errors of their parameters are nowhere near Normal."""
    rates = (model.parameter_curves[name] for name in with_role(model, "jump") if model.parameters[name].per_time == 1)
    estimates = [estimate for curve in rates if isinstance(curve, Learned) for estimate in curve.estimates]
    return any(np.median(estimate.sd(estimate.knots)) > _FEW_JUMPS for estimate in estimates)


def limited(draws: Array, limits: Array) -> Array:
    """Centred joint draws (draws, steps, components), with each component within its limit.

    The data may fix a combination of parameters and none of them alone, as with a scale and a power of a large state.
    To clip one by itself would break that combination, so the others follow it by their regression on it.
    """
    excess = np.abs(draws).max(axis=(0, 1)) / limits
    moved, unexplained = draws.copy(), draws
    for k in np.argsort(-excess)[: np.count_nonzero(excess > 1)]:
        # Only what the components before it leave open is moved, and at most to zero, so those stay where they are.
        own = unexplained[..., k, None]
        slopes = (unexplained * own).sum(axis=0) / np.maximum((own**2).sum(axis=0), 1e-300)
        beyond = moved[..., k, None] - moved[..., k, None].clip(-limits[k], limits[k])
        moved -= slopes * beyond.clip(np.minimum(own, 0), np.maximum(own, 0))
        unexplained = unexplained - slopes * own
    return moved.clip(-limits, limits)


class _Future:
    """The steps that follow one series."""

    def __init__(
        self, model: Model, tracker: Tracker, past: Trajectory, is_own: bool, steps: Any, covariates: Any
    ) -> None:
        self.model, self.tracker, self.past, axis = model, tracker, past, past.axis
        self.index = (
            axis.following(past.index, int(steps)) if isinstance(steps, int | np.integer) else axis.index(steps)
        )
        self.index = self.index.rename(past.time_name)
        self.origin, self.ends, count = past.t[-1:], axis.numbers(self.index), len(self.index)
        if not count or not (np.diff(self.ends, prepend=self.origin) > 0).all():
            raise InputError(f"The times to forecast must increase, and follow the last observation {past.where(-1)}.")
        if len(past) < model.order:
            raise InputError(f"A forecast needs {model.order} observations, but one series has {len(past)}.")
        values = pd.DataFrame(past.x, columns=past.columns)
        self.last = values.ffill().to_numpy()[-1]
        known = pd.DataFrame(past.covariates, columns=past.covariate_names)
        rows = np.minimum(np.arange(len(past) + count), len(past) - 1)
        # Placeholders for the future let the model cut all into steps, with its own codes for series and covariates.
        values, known = values.iloc[rows], known.iloc[rows].reset_index(drop=True)
        if covariates is not None:
            given = pd.DataFrame(simulation.covariates_of(model, covariates, count), columns=model.covariate_names)
            known.update(given.set_axis(known.index[-count:]))
        ids = None if past.ids is None else names(past)[rows]
        inputs = known if past.covariate_names else None
        whole = model.steps(Trajectory(past.index.append(self.index), values, ids, inputs, axis.unit, axis.clock))
        whole = whole._replace(observed=None)
        self.steps = whole.take(slice(-count, None))
        self.state = _hidden_state(model, past, is_own)
        history = tracker.history(whole.size) * transitions.remembers(model, whole)
        self.first = whole.take(slice(max(whole.size - count - history, 0), whole.size - count + 1))

    def table(self, level: float, quantiles: list[float], paths: int, random: np.random.Generator) -> pd.DataFrame:
        wanted = np.array([(1 - level) / 2, (1 + level) / 2, 0.5, 1 - level, *quantiles])
        shifts = self._posterior_shifts(random)
        values = self._paths(shifts, paths, random).reshape(paths, self.steps.size, -1)
        values = np.sort(values.transpose(1, 2, 0))
        found = np.moveaxis(values[..., np.minimum((wanted * paths).astype(int), paths - 1)], -1, 0)
        tail = values[..., : max(round((1 - level) * paths), 1)].mean(axis=-1)

        mean = values.mean(axis=-1)
        if (hidden := self.model._hidden_state()) is not None:
            mean[0] = self._first_mean(hidden)
        else:
            points, weights = tracking.nodes(self.tracker.tracks)
            mixture = self._first_step(points)
            discrete = probabilities.is_discrete(mixture.distribution, self.past.x)
            if len(self.last) == 1 and not self.model.has_memory:
                found[:, 0, 0], exact_tail = self._first_quantiles(wanted, 1 - level, shifts, discrete)
                tail[0] = tail[0] if discrete else exact_tail
            # If the distribution does not know its mean, that of the paths stands.
            with suppress(NotImplementedError):
                mean = mean if probabilities.has_mean(mixture.own) else found[2].copy()
                centres = np.reshape(transitions.centre(mixture.own), (len(weights), self.first.size, -1))
                mean[0] = weights @ centres[:, -1]

        parts = {"mean": mean, "lower": found[0], "upper": found[1], "median": found[2]}
        parts |= {"value_at_risk": self.last - found[3], "expected_shortfall": self.last - tail}
        parts |= {f"q{quantile:g}": part for quantile, part in zip(quantiles, found[4:])}
        frames = {name: pd.DataFrame(part, self.index, self.model.columns) for name, part in parts.items()}
        table = pd.concat(frames, axis=1)
        return table.droplevel(1, axis=1) if len(self.last) == 1 else table

    def _posterior_shifts(self, random: np.random.Generator) -> dict[str, Array]:
        """Draws (draws, steps, components) of the error of all that is not filtered, in opposite pairs."""
        # A forecast is that of the weights as they are, however far from the best fit.
        curves = {
            name: curve.at_estimates([part.without_distance() for part in curve.estimates])
            for name, curve in self.tracker.model.parameter_curves.items()
            if isinstance(curve, Learned)
        }
        shifts = draw_shifts(view(self.model, parameter_curves=curves), self.steps.time(0.5), _DRAWS // 2, random)
        for name, shift in shifts.items():
            curve = self.model.parameter_curves[name]
            if curve.random_effect and self.steps.series is not None:
                # A series that the fit has not seen has the code -1, and is one more draw from the population.
                sd = [np.append(part.offset_sd, part.spread)[self.steps.series[0]] for part in curve.estimates]
                shifts[name] = shift + sd * random.standard_normal(shift[:, :1].shape)
        if not shifts:
            return shifts
        if len(errors := self.past.axis.errors(self.past.index[-1:].append(self.index))):
            # A closure that counts for longer is one across which every rate is higher.
            longer = (random.standard_normal((_DRAWS // 2, len(errors))) @ errors)[..., None]
            for name, declared in self.model.parameters.items():
                if name in shifts and declared.bounded:
                    shifts[name] = shifts[name] + declared.per_time * longer
        widths = [shift.shape[-1] for shift in shifts.values()]
        limits = {name: _FURTHEST if self.model.parameters[name].bounded else np.inf for name in shifts}
        limits |= dict.fromkeys(with_role(self.model, "jump") if has_few_jumps(self.model) else (), 1e-12)
        joint = limited(np.concatenate(list(shifts.values()), -1), np.repeat([limits[n] for n in shifts], widths))
        return dict(zip(shifts, np.split(np.concatenate([joint, -joint]), np.cumsum(widths)[:-1], -1)))

    def _paths(self, shifts: dict[str, Array], paths: int, random: np.random.Generator) -> Array:
        steps, order = self.steps, self.model.order
        shifts = {name: shift[np.arange(paths) % _DRAWS] for name, shift in shifts.items()}
        model, shifts, noise = self.tracker.draw(self.origin, self.ends[None], paths, random, shifts)
        state = steps.history if order > 1 else steps.x if order else steps.t
        start = state[:1].repeat(paths, 0)
        if self.state is not None:
            start = random.multivariate_normal(*self.state, paths, method="eigh")
        return simulation.run(model, steps, start, random, shifts, noise)

    def _first_mean(self, hidden: HiddenState) -> Array:
        """The first step's mean from a hidden state, by quasi-Monte Carlo in opposite pairs: exact if it is linear."""
        assert self.state is not None
        (mean, covariance), tracks, model = self.state, self.tracker.tracks, self.tracker.model
        points = probabilities.even_normals(len(tracks) + 4 * len(mean), _DRAWS)
        for_tracks, for_state, shocks = np.split(points, [len(tracks), len(tracks) + len(mean)])
        variances, directions = np.linalg.eigh(covariance)
        states = mean + for_state.T * np.sqrt(np.maximum(variances, 0)) @ directions.T
        shifts = {track.name: np.zeros((_DRAWS, len(model.parameter_curves[track.name].labels))) for track in tracks}
        for track, drift in zip(tracks, self.tracker.drifts(self.origin, self.ends[:1], for_tracks)):
            shifts[track.name][:, track.component] += drift[:, 0]
        step = self.steps.take(np.zeros(_DRAWS, int))._replace(x=states)
        source, pieces = (
            transitions.from_curves(model.parameter_curves, step, shifts),
            transitions.pieces_for(model, step),
        )
        moved = hidden._move(*transitions.arguments(model, step, source, pieces), lambda k: tf.constant(shocks[:k].T))
        return moved[1].numpy().mean(axis=0)

    def _first_step(self, points: Array, steps: Steps | None = None, shifts: Any = None) -> Mixture:
        return self.tracker.mixture(steps or self.first, self.origin, self.ends[:1], points, shifts)

    def _first_quantiles(
        self, wanted: Array, tail: float, shifts: dict[str, Array], discrete: bool
    ) -> tuple[Array, float]:
        """The first step's quantiles, and its mean in the lower `tail`, from its cdf and not from paths."""
        # Gauss-Legendre in the fourth root of the probability, in which the far tail is tame.
        roots, shares = np.polynomial.legendre.leggauss(16)
        roots = (roots + 1) / 2
        wanted = np.append(wanted, tail * roots**4)
        points = probabilities.even_normals(len(self.tracker.tracks), _DRAWS if shifts else 1)
        mixture = self._first_step(
            points, self.first.take(0 * wanted.astype(int)), {n: s[:, :1] for n, s in shifts.items()}
        )
        weights = np.full(mixture.count, 1 / mixture.count)
        found = probabilities.mixture_quantiles(mixture.distribution, weights, wanted, discrete)
        return found[:-16], float(2 * (shares * roots**3) @ found[-16:])
