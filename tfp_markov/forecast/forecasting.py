"""Forecasts of the steps after the data, and the scenarios that they summarise."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from .. import simulation, transitions
from ..data import Trajectory
from ..errors import InputError, warn
from ..interface import HiddenState, Model
from ..limits import check_count, check_seed, require_memory
from ..parameters import Array
from ..progress import progress
from ..tables import check_level
from . import blanks, holds, probabilities, resting, risk, tracking
from .future import DRAWS, Future, states
from .observations import fitted_end
from .past import Past, recall
from .portfolio import Portfolio

_INSIDE = (
    "The data end inside the fitted period. Varying parameters are filtered from these data alone, but "
    "constants, levels and seasons come from the whole fit. To test a forecast, fit the earlier part only."
)
# The nodes of the quadrature over the first step's tail, which give its mean to about six digits.
_TAIL_NODES = 24
# After a fit to so many rows, the error of the parameters is a small part of the first step's, and few draws will do.
_MANY_ROWS, _FEW_DRAWS = 1000, 128


def forecast(
    model: Model,
    steps: Any,
    data: Any = None,
    level: float = 0.95,
    *,
    weights: Any = None,
    returns: bool = False,
    quantiles: Sequence[float] = (),
    covariates: Any = None,
    paths: int = 10_000,
    seed: int | None = 0,
    _first_series: int | None = None,
) -> pd.DataFrame:
    """The `mean`, `lower`, `upper`, `median`, `value_at_risk` and `expected_shortfall` of the steps after `data`.

    The value at risk is the fall from the last observation that is exceeded with probability 1 - `level`, and the
    expected shortfall is the mean fall when it is. A price with Student-t noise has no mean, so `mean` is its
    median; with `weights` or `returns` it is the mean that Normal noise of the same variance would give.

    Args:
        steps: A number of steps in the rhythm of the data, or the times to forecast.
        data: The past. By default it is the fitted data and the rows of `update`. Later data move varying parameters.
        level: The probability between `lower` and `upper`.
        weights: The units held of each column, in their order or by name; a short position is negative. The table
            is then that of the portfolio's value.
        returns: Forecasts each column's relative change since the last observation. `weights` are then the money
            in each column, or its share or percentage of the capital, and the table is in that same unit.
        quantiles: Further probabilities. Each adds a column such as "q0.25".
        covariates: One row for each time forecast. By default they keep their last values.
        paths: How many paths are simulated for the steps after the first.
        seed: Their seed.
    """
    check_level(level)
    quantiles = [float(quantile) for quantile in np.atleast_1d(quantiles)]
    if not all(0 < quantile < 1 for quantile in quantiles):
        raise InputError(f"quantiles are probabilities between 0 and 1, but they are {quantiles}.")
    past, random = _past(model, steps, data, paths, seed), np.random.default_rng(seed)
    portfolio, asked = Portfolio.of(model.columns, weights, returns), risk.wanted(level, quantiles)
    outlooks = islice(_outlooks(past, steps, covariates), _first_series)  # a picture shows only a few
    tables = {name: own.table(portfolio, asked, paths, random) for name, own in outlooks}
    table = tables[""] if past.data.ids is None else pd.concat(tables, names=["id"])
    if past.data.t.max() < fitted_end(model):
        table.attrs["note"] = _INSIDE
    elif note := holds.caveat(model):
        table.attrs["note"] = note
    return table


def scenarios(
    model: Model, steps: Any, data: Any = None, paths: int = 1000, seed: int | None = None, *, covariates: Any = None
) -> Any:
    """The paths that `forecast` summarises with these arguments, as (paths, steps) or (paths, steps, columns).

    Several series give a dict of such arrays by id.
    """
    found = {name: values for name, _, values in dated_scenarios(model, steps, data, paths, seed, covariates)}
    return found.get(None, found)


def dated_scenarios(
    model: Model, steps: Any, data: Any, paths: int, seed: int | None, covariates: Any
) -> Iterator[tuple[str | None, pd.Index, Array]]:
    """The id of each series, if it has one, with the times and values of its `scenarios`."""
    past, random = _past(model, steps, data, paths, seed), np.random.default_rng(seed)
    for name, outlook in _outlooks(past, steps, covariates):
        values = outlook.paths(paths, random)
        yield (
            None if past.data.ids is None else name,
            outlook.index,
            values if len(model.columns) > 1 else values[..., 0],
        )


def _past(model: Model, steps: Any, data: Any, paths: int, seed: int | None) -> Past:
    """The checked start of a request."""
    check_count("paths", paths)
    check_seed(seed)
    if isinstance(steps, int | float | np.number):
        check_count("steps", steps)
    past, count = recall(model, data), steps if isinstance(steps, int | np.integer) else np.size(steps)
    width = len(model.columns) + sum(len(curve.labels) for curve in model.parameter_curves.values())
    require_memory(2 * count * paths * width, f"{paths:,} paths of {count:,} steps", "Ask for fewer steps or paths.")
    if past.data.t.max() < fitted_end(model):
        warn(_INSIDE)
    return past


def _outlooks(past: Past, steps: Any, covariates: Any) -> Iterator[tuple[str, Outlook]]:
    for name, rows in progress("Forecasting", past.series().items()):
        index = (
            past.following(name, rows, int(steps)) if isinstance(steps, int | np.integer) else rows.axis.index(steps)
        )
        yield name, Outlook(past, name, rows, index.rename(rows.time_name), covariates)


class Outlook:
    """The steps that follow one series, at the times of `index`."""

    def __init__(self, past: Past, name: str, rows: Trajectory, index: pd.Index, covariates: Any) -> None:
        model, tracker, axis, count = past.model, past.tracker, rows.axis, len(index)
        origin, ends = rows.t[-1:], axis.numbers(index)
        if not count or not (np.diff(ends, prepend=origin) > 0).all():
            raise InputError(f"The times to forecast must increase, and follow the last observation {rows.where(-1)}.")
        if len(rows) < model.order:
            raise InputError(f"A forecast needs {model.order} observations, but one series has {len(rows)}.")
        state, overdue = past.hidden_state(name, rows), holds.overdue(model, name, rows)
        if not rows.has_gaps and (state is not None or not model.has_memory):
            rows = rows[-max(model.order, 1) :]
        values = pd.DataFrame(rows.x, columns=rows.columns)
        self.model, self.index, self.last = model, index, values.ffill().to_numpy()[-1]
        known = pd.DataFrame(rows.covariates, columns=rows.covariate_names)
        longer = np.minimum(np.arange(len(rows) + count), len(rows) - 1)
        # Placeholders for the future let the model cut all into steps, with its own codes for series and covariates.
        values, known = values.iloc[longer], known.iloc[longer].reset_index(drop=True)
        if covariates is not None:
            given = pd.DataFrame(simulation.covariates_of(model, covariates, count), columns=model.covariate_names)
            known.update(given.set_axis(known.index[-count:]))
        ids, inputs = None if rows.ids is None else np.full(len(longer), name), known if rows.covariate_names else None
        whole = model.steps(Trajectory(rows.index.append(index), values, ids, inputs, axis.unit, "calendar").on(axis))
        unseen = blanks.unseen(tracker, whole, np.array([whole.size - count]))
        whole, errors = whole._replace(observed=None), axis.errors(rows.index[-1:].append(index))
        whole, factors = holds.caught_up(model, whole, np.arange(whole.size)[None, -count:], overdue[None])
        self.future = Future(
            model, tracker, whole.take(slice(-count, None)), origin, ends[None], errors, state, factors, unseen
        )
        history = tracker.history(whole.size) * transitions.remembers(model, whole)
        self.first = whole.take(slice(max(whole.size - count - history, 0), whole.size - count + 1))

    def paths(self, count: int, random: np.random.Generator) -> Array:
        """(count, steps, columns)"""
        return self.future.paths(self.future.posterior(random), count, random)[0]

    def table(
        self, portfolio: Portfolio, asked: dict[str, float], paths: int, random: np.random.Generator
    ) -> pd.DataFrame:
        model, last, posterior = self.model, self.last, self.future.posterior(random)
        values = portfolio.value(drawn := self.future.paths(posterior, paths, random)[0], last)
        found = risk.of_paths(np.moveaxis(values, 0, -1), asked)
        is_own_law = not resting.rests(model)
        if (hidden := self.future.tracker.model._hidden_state()) is not None and is_own_law:
            found["mean"][0] = portfolio.value(self._first_mean(hidden), last)
        elif is_own_law:
            found = self._with_first_step(found, drawn, portfolio, asked, posterior)
        found = risk.as_falls(found, portfolio.value(last, last))
        order = ["mean", *list(asked)[:4], "expected_shortfall", *list(asked)[4:]]
        columns = pd.MultiIndex.from_product([order, model.columns]) if values.shape[-1] > 1 else order
        return pd.DataFrame(np.hstack([found[name] for name in order]), self.index, columns)

    def _first_mean(self, hidden: HiddenState) -> Array:
        """The first step's mean from a hidden state, by quasi-Monte Carlo in opposite pairs: exact if it is linear."""
        future = self.future
        assert future.state is not None
        tracks, model, size = future.tracker.tracks, future.tracker.model, future.state[0].shape[-1]
        first = len(tracks) + size
        for_tracks, for_state = np.split(probabilities.even_normals(first, DRAWS), [len(tracks)])
        shifts = {track.name: np.zeros((DRAWS, len(model.parameter_curves[track.name].labels))) for track in tracks}
        for track, drift in zip(tracks, future.tracker.drifts(future.origins, future.ends[0, :1], for_tracks)):
            shifts[track.name][:, track.component] += drift[:, 0]
        step = future.steps.take(np.zeros(DRAWS, int))._replace(x=states(*future.state, for_state.T[None]))
        source = transitions.from_curves(model.parameter_curves, step, shifts)
        arguments = transitions.arguments(model, step, source, transitions.pieces_for(model, step))
        moved = hidden._move(*arguments, lambda k: tf.constant(probabilities.even_normals(first + k, DRAWS)[first:].T))
        return moved[1].numpy().mean(axis=0).reshape(-1)

    def _with_first_step(
        self,
        found: dict[str, Array],
        paths: Array,
        portfolio: Portfolio,
        asked: dict[str, float],
        posterior: dict[str, Array],
    ) -> dict[str, Array]:
        """What the `paths` have `found`, with the first step's mean, and for one column all of it, from its law."""
        future, last, found = self.future, self.last, {name: part.copy() for name, part in found.items()}
        (points, weights), shifts = tracking.nodes(future.tracker.tracks), {}
        is_single, count = len(last) == 1 and not self.model.has_memory and future.factors is None, len(weights)
        is_sure = len(self.model.fitted or ()) >= _MANY_ROWS
        if draws := (_FEW_DRAWS if is_sure else DRAWS) * bool(is_single and posterior):
            # The nodes give the mean, with constants at their estimates, and these further ones the rest.
            pairs = np.arange(0, DRAWS, DRAWS // draws)
            points = np.hstack([points, probabilities.even_normals(len(points), draws)])
            shifts = {name: np.pad(s[pairs, :1], [(count, 0), (0, 0), (0, 0)]) for name, s in posterior.items()}
        mixture = future.tracker.mixture(self.first, future.origins, future.ends[0, :1], points, shifts)
        if is_single:
            law, shares = mixture.distribution, np.repeat([0, 1 / draws], [count, draws]) if draws else weights
            discrete = probabilities.is_discrete(law, last)
            exact = risk.of_mixture(law, shares, 1, discrete, asked, portfolio.is_short, _TAIL_NODES)
            for name, value in risk.held(exact, portfolio, last).items():
                found[name][0] = value
        if not probabilities.has_mean(mixture.own):
            found = risk.with_mean(found, portfolio, paths, last)
            if portfolio.is_plain:
                return found
        if future.unseen is not None:  # the law is that of a step from the last values
            return found
        # If the distribution does not know its mean, that of the paths stands.
        with suppress(NotImplementedError):
            means = np.reshape(probabilities.mean(mixture.distribution), (count + draws, self.first.size, -1))
            found["mean"][0] = portfolio.value(weights @ means[:count, -1], last)
        return found
