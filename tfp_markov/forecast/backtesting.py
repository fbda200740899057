"""Forecasts of data that a fit has not seen, each from the rows before it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, logsumexp

from .. import transitions
from ..data import Trajectory
from ..data.steps import target_rows
from ..data.withheld import Withheld
from ..distributions import noise
from ..errors import InputError
from ..interface import Model
from ..limits import check_count, check_seed, require_memory
from ..parameters import Array
from ..progress import progress
from ..tables import check_level
from . import blanks, carrying, holds, probabilities, resting, risk, sampled, tilting, tracking
from .future import Future
from .mixtures import Mixture, batches
from .observations import fitted_end, given_or_fitted, labels, names, origins_of
from .past import Past, recall
from .portfolio import Portfolio

_COLUMNS = ["log_prob", "pit", "observed", "lower", "upper", "mean", "median", "variance"]
_COLUMNS += ["loss", "value_at_risk", "expected_shortfall"]
# The nodes of the quadrature over a tail, which give the expected shortfall to about three digits.
_TAIL_NODES = 8
# So many values of paths are drawn at once.
_VALUES = 1 << 20


class _Request(NamedTuple):
    """The checked arguments of `backtest`."""

    level: float
    portfolio: Portfolio
    horizons: Array
    every: int
    paths: int
    seed: int | None


def backtest(
    model: Model,
    data: Any,
    level: float = 0.95,
    *,
    weights: Any = None,
    returns: bool = False,
    horizon: Any = 1,
    every: int = 1,
    refit: Any = None,
    paths: int = 2000,
    seed: int | None = 0,
) -> pd.DataFrame:
    """For each observation of `data` after the fitted period, the forecast that was possible `horizon` steps before.

    `log_prob` is its log density at the outcome, in the data's own units, and `pit` its probability of a smaller
    outcome. One column or a portfolio adds `observed`, the columns of `forecast`, the `variance`, and the `loss`
    since the forecast's origin. Several columns add a `pit[column]` for each, given those before it; `pit` joins
    these, and is small where any column falls far.

    Args:
        data: Rows that go on after the fitted period.
        level: As in `forecast`, like `weights` and `returns`.
        horizon: A number of steps, or a list of them, which becomes the first level of the index. Beyond one step,
            the column `origin` has the time from which each row was forecast.
        every: Forecasts are made only at every so many steps, from the first on.
        refit: A copy of the model is fitted to all earlier rows after every so many steps, or after each length of
            time such as "1 year". The model itself does not change.
        paths: How many paths are drawn from each origin, beyond one step or for a portfolio of several columns.
        seed: Their seed.
    """
    check_level(level)
    check_seed(seed)
    for name, count in [
        ("every", every),
        ("paths", paths),
        *(("horizon", own) for own in np.ravel(horizon).tolist() or [[]]),
    ]:
        check_count(name, count)
    past = recall(model, given_or_fitted(model, data, "A backtest"), every_row=True)
    if past.is_cut:
        raise InputError(
            f"A backtest of {type(model).__name__} filters each series from its start, and the model was saved without "
            "its data. Pass all the rows, the fitted ones too."
        )
    if not past.data.t.max() > fitted_end(model):
        raise InputError(
            f"A backtest needs data after the fitted period, which ends at {model.axis.label(fitted_end(model))}. "
            "Fit an earlier part, as in model.fit(data[:1000]), and pass all the data here."
        )
    data, portfolio = past.data, Portfolio.of(model.columns, weights, returns)
    request = _Request(level, portfolio, np.unique(horizon), int(every), int(paths), seed)
    exact = request.horizons[-1] == 1 and (portfolio.is_plain or data.dimension == 1) and not resting.rests(model)
    firsts = _firsts(past, request, exact)
    parts = [
        (_one_step if exact else _from_paths)(own, request, firsts & (data.t > start) & (data.t <= end))
        for fit in _fits(past, refit)
        for own, start, end in _around_ticks(*fit)
    ]
    if not (parts := [part for part in parts if part is not None and len(part)]):
        raise InputError("All values after the fitted period repeat the last one, so there is nothing to test.")
    table = pd.concat(parts, ignore_index=True).sort_values(["horizon", "row"], kind="stable")
    rows, horizons = (table.pop(name).to_numpy() for name in ("row", "horizon"))
    table = table.set_axis(labels(data, rows)).rename(
        columns={k: f"pit[{name}]" for k, name in enumerate(data.columns)}
    )
    if request.horizons[-1] > 1:
        table["origin"] = data.index[rows - horizons]
    if np.ndim(horizon):
        table = table.assign(horizon=horizons).set_index("horizon", append=True)
        table = table.reorder_levels(np.roll(range(table.index.nlevels), 1))
    table.attrs["level"] = level
    return table


def fitted_pits(model: Model) -> Array | None:
    """The `pit` (steps, columns) of each of the last fitted steps, as forecast from the steps before it.

    It is None unless forecasts have a noise of their own, which is quick to follow. Their few constants are in sample.
    """
    if (data := model.fitted) is None or isinstance(data, Withheld) or not tracking.is_quick(model, len(data)):
        return None
    if (tuned := tracking.track(model, data)).volatility is None:
        return None
    past = Past(model, data, tracking.track(model, data, tuned.state(-np.inf)), {})
    rows, found = pits(past, data.t >= np.sort(data.t)[-tracking.WINDOW :][0])
    return found if len(rows) else None


def pits(past: Past, wanted: Array) -> tuple[Array, Array]:
    """Those of the `wanted` rows that have a forecast from the row before, and the `pit` (rows, columns) of each."""
    if (table := _one_step(past, None, wanted)) is None:
        return np.zeros(0, int), np.zeros((0, past.data.dimension))
    return table["row"].to_numpy(), table[list(range(past.data.dimension))].to_numpy()


def _firsts(past: Past, request: _Request, exact: bool) -> Array:
    """Which rows are the first that some forecast is for."""
    data, firsts = past.data, np.zeros(len(past.data), bool)
    longest, earlier = 0, max(past.model.order, 0 if exact else 1)
    for rows in data.series_rows():
        later = np.arange(rows.start + earlier, rows.stop)[data.t[rows][earlier:] > fitted_end(past.model)]
        firsts[later[:: request.every]], longest = True, max(longest, len(later))
    if longest < request.horizons[-1]:
        raise InputError(
            f"The horizon is {request.horizons[-1]}, but only {longest} step(s) follow the fitted period. "
            "Shorten it, or pass more data."
        )
    return firsts


def _fits(past: Past, refit: Any) -> Iterator[tuple[Past, float, float]]:
    """The past as each fit sees it, and the times between which that fit is the latest."""
    model, data, end = past.model, past.data, fitted_end(past.model)
    if refit is None:
        yield past, end, np.inf
        return
    if model.fitted is None or isinstance(model.fitted, Withheld) and data.t.min() > model.fitted.t.min():
        raise InputError("A refit needs a fitted model and all the rows, those of the first fit too. Pass them all.")
    times = np.unique(data.t[data.t > end])
    if isinstance(refit, int | float | np.number) and not isinstance(refit, np.timedelta64):
        check_count("refit", refit)
        cuts = times[int(refit) - 1 : -1 : int(refit)]
    elif (length := model.axis.length(refit)) > 0:
        # The margin keeps a row at the very end of a period within it.
        cuts = times[:-1][np.diff(np.ceil((times - end) / length - 1e-9)) > 0]
    else:
        raise InputError(f"refit is a number of steps or a length of time such as '1 year', but it is {refit!r}.")
    clock = "calendar" if data.clock == "calendar" else None
    for start, stop in progress("Refitting", list(zip([end, *cuts], [*cuts, np.inf]))):
        if start > end:
            # The rows are read anew, so that closures too are learned from them alone.
            rows, twin = data[data.t <= start], model._unfitted()
            values, inputs = (
                pd.DataFrame(rows.x, columns=rows.columns),
                dict(zip(rows.covariate_names, rows.covariates.T)),
            )
            twin.fit(
                Trajectory(rows.index, values, names(rows) if rows.ids else None, inputs or None, rows.unit, clock),
                verbose=0,
            )
            past = recall(twin, data)
        yield past, start, stop


def _around_ticks(past: Past, start: float, end: float) -> Iterator[tuple[Past, float, float]]:
    """The same, split where a value undoes a bad tick. The filter forgets a tick, but only once it is known for one."""
    model, data = past.model, past.data
    ticks = holds.moves(model, model.steps(data), jitter=False, later_ticks=True).ticks
    for time in np.unique([data.t[np.abs(data.t - tick[0]).argmin()] for tick in ticks[1::2]]):
        if start < time <= end:
            yield past, start, (before := np.nextafter(time, -np.inf))
            yield past._replace(tracker=recall(model, data[data.t < time], every_row=True).tracker), before, time
            start = time
    yield past, start, end


def _one_step(past: Past, request: _Request | None, firsts: Array) -> pd.DataFrame | None:
    """The rows `firsts`, from the distribution of each step. Held values get none; a move is forecast as a move."""
    model, data, tracker, _ = past
    given = model.steps(data)
    steps, moved, log_jacobian, *_ = holds.moves(model, given, jitter=False)
    targets = np.arange(len(data))[target_rows(data, model.order)][moved]
    if not (scored := (later := firsts[targets])).any():
        return None
    if transitions.remembers(model, steps):
        # It reads the steps before, so those are dropped only afterwards.
        counts, history = np.append(0, np.cumsum(later)), tracker.history(len(later))
        scored = counts[np.minimum(np.arange(len(later)) + 1 + history, len(later))] > counts[:-1]
        steps = steps._replace(first=steps.first | ~np.roll(scored, 1))
    steps, ends = steps.take(scored), data.t[targets[scored]]
    origins = steps.t if model.order else np.nextafter(steps.t, -np.inf)
    points, weights = tracking.nodes(tracker.tracks)
    random, parts = np.random.default_rng(0), []
    for rows in batches(model, steps, len(weights)):
        mixture = tracker.mixture(steps.take(rows), origins[rows], ends[rows], points)
        parts.append(_score(mixture, weights, request, random))
    table = pd.concat(parts)[later[scored]].assign(row=targets[later], horizon=1)
    log_factors = np.broadcast_to(log_jacobian, len(later))[later]
    table["log_prob"] += log_factors
    if data.dimension > 1 or request is None:
        return table
    portfolio, start = request.portfolio, origins_of(data)[targets[later], 0]
    found = {name: table[name].to_numpy() for name in _COLUMNS[2:] if name not in ("variance", "loss")}
    if log_factors.any():  # some moves were scaled down
        found = {name: start + (values - start) * np.exp(-log_factors) for name, values in found.items()}
    found, slope = risk.held(found | {"start": start}, portfolio, start), np.abs(portfolio.slope(start))
    found["variance"] = table["variance"].to_numpy() * (slope * np.exp(-log_factors)) ** 2
    found["log_prob"] = table["log_prob"].to_numpy() - np.log(slope) * ~table["discrete"].to_numpy()
    found["pit"] = 1 - table["pit"].to_numpy() if portfolio.is_short else table["pit"].to_numpy()
    return _single(found, found.pop("start")).assign(row=targets[later], horizon=1)


def _single(found: dict[str, Array], start: Array) -> pd.DataFrame:
    """The table for one column or a portfolio, whose value at each origin was `start`."""
    return pd.DataFrame(risk.as_falls(found, start) | {"loss": start - found["observed"]})[_COLUMNS]


def _score(mixture: Mixture, weights: Array, request: _Request | None, random: np.random.Generator) -> pd.DataFrame:
    """Without a `request`, only the scores that several columns have."""
    distribution, outcomes = mixture.distribution, mixture.steps.y
    size, discrete = len(outcomes) // len(weights), probabilities.is_discrete(distribution, outcomes)
    # Streams of their own keep the numbers for one step the same, however many steps follow it.
    ranks, ties = random.spawn(2)
    located = probabilities.locate(distribution, outcomes, discrete, ranks).reshape(2, len(weights), size, -1)
    pits = probabilities.uniform(np.clip(np.einsum("k,akns->ans", weights, located), 0, 1), ties)
    table = pd.DataFrame({"log_prob": logsumexp(mixture.log_probs(), axis=0, b=weights[:, None]), "pit": pits[:, 0]})
    if outcomes.ndim > 1 or request is None:
        logarithms = np.log(np.maximum(pits, 1e-300))  # Fisher's combination of the lower tails
        joint = chdtrc(2 * np.isfinite(logarithms).sum(axis=1), -2 * np.nansum(logarithms, 1))
        return table.assign(pit=joint).join(pd.DataFrame(pits))
    asked, (mean, variance) = risk.wanted(request.level), risk.moments(mixture, weights)
    found = risk.of_mixture(distribution, weights, size, discrete, asked, request.portfolio.is_short, _TAIL_NODES)
    mean = found["median"] if request.portfolio.is_plain and not probabilities.has_mean(mixture.own) else mean
    return table.assign(observed=outcomes[:size], mean=mean, variance=variance, discrete=discrete, **found)


def _from_paths(past: Past, request: _Request, firsts: Array) -> pd.DataFrame | None:
    """The forecasts whose first steps end at the rows `firsts`, from paths drawn at many origins at once."""
    (model, data, tracker, _), portfolio, count = past, request.portfolio, request.paths
    given, targets = model.steps(data), np.arange(len(data))[target_rows(data, model.order)]
    ahead, chosen = np.arange(request.horizons[-1]), np.flatnonzero(firsts[targets])
    stops = np.concatenate([np.full(rows.stop - rows.start, rows.stop) for rows in data.series_rows()])
    outcomes, starts, errors = data.x.reshape(len(data), -1), origins_of(data), data.axis.errors(data.index)
    width = count * len(ahead) * data.dimension
    require_memory(8 * width, f"{count:,} paths of {len(ahead):,} steps", "Ask for fewer paths.")
    # A step's parameters are read for each path, piece and pair of columns.
    pieces = transitions.pieces_for(tracker.model, given.take(chosen[:128]), coarse=True) if len(chosen) else 1
    size = int(np.clip(_VALUES // max(width, count * pieces * data.dimension**2 // 4), 1, 128))
    states, is_open, parts = _hidden_states(model, data), ~holds.is_shut(model, given), []
    has_mean = bool(len(chosen)) and probabilities.has_mean(
        transitions.forward(tracker.model, given.take(slice(2)), pieces=1)
    )
    for block in progress("Backtesting", range(0, len(chosen), size)):
        # Each block is filled up, and has a stream of its own, so that no row depends on how many follow it.
        own = chosen[np.minimum(block + np.arange(size), len(chosen) - 1)]
        first, random = targets[own], np.random.default_rng(None if request.seed is None else [request.seed, own[0]])
        # Beyond the end of its series a path repeats the last step, and is not scored.
        taken = np.minimum(ahead, (stops[first] - first - 1)[:, None])
        steps = given.take((own[:, None] + taken).T.ravel())
        if model.order and steps.covariates is not None:  # their later values were not yet known
            steps = steps._replace(covariates=np.tile(given.covariates[own], (len(ahead), 1)))
        rows = first[:, None] + taken
        ends = data.t[rows] + (ahead - taken) * (data.t[rows] - data.t[rows - 1])
        origins = np.minimum(data.t[first - 1], np.nextafter(data.t[first], -np.inf))
        state = states and (states[0][first - 1], states[1][first - 1])
        places = np.arange(steps.size).reshape(-1, size).T
        steps, factors = holds.caught_up(model, steps, places, holds.overdue_before(model, data, first))
        unseen = blanks.unseen(tracker, given, own)
        future = Future(model, tracker, steps, origins, ends, errors[:, rows.T.ravel() - 1], state, factors, unseen)
        ties = random.random((size, len(ahead), data.dimension))
        aimed = _aimed(future, request, starts[first], outcomes[first], ties[:, 0], random)
        if aimed is None or len(ahead) > 1 or unseen is not None:
            values = future.paths(future.posterior(random), count, random)
        for horizon in request.horizons:
            outcome = portfolio.value(outcomes[rows[:, horizon - 1]], start := starts[first])
            kept = (taken[:, horizon - 1] == horizon - 1) & (block + np.arange(size) < len(chosen))
            if not (kept := kept & np.isfinite(outcome).any(axis=1) & is_open[own + taken[:, horizon - 1]]).any():
                continue
            if horizon == 1 and aimed is not None:  # it knows nothing of what blank columns have done
                is_aimed = kept & ~(blanks.are_blank(given, own) & (unseen is not None))
                parts.append(aimed[is_aimed].assign(row=first[is_aimed], horizon=1))
                kept &= ~is_aimed
            if kept.any():
                ahead_values = values[kept, :, horizon - 1]
                table = _among(ahead_values, outcome[kept], start[kept], ties[kept, horizon - 1], request, has_mean)
                parts.append(table.assign(row=rows[kept, horizon - 1], horizon=horizon))
    return pd.concat(parts) if parts else None


def _among(paths: Array, outcomes: Array, start: Array, ties: Array, request: _Request, has_mean: bool) -> pd.DataFrame:
    """The table for a portfolio's `outcomes`, whose forecasts are the `paths` (rows, paths, columns) from `start`."""
    portfolio = request.portfolio
    values = np.ascontiguousarray(portfolio.value(paths, start[:, None]).swapaxes(1, 2))
    log_prob, pit, pits = sampled.scores(values, outcomes, ties[:, : outcomes.shape[1]])
    found = {"log_prob": log_prob, "pit": pit}
    if outcomes.shape[1] > 1:
        return pd.DataFrame(found).join(pd.DataFrame(pits))
    found |= risk.of_paths(values[:, 0], risk.wanted(request.level))
    found = found if has_mean else risk.with_mean(found, portfolio, paths.swapaxes(0, 1), start)
    found |= {"observed": outcomes[:, 0], "variance": values[:, 0].var(axis=-1)}
    return _single(found, portfolio.value(start, start)[:, 0])


def _aimed(
    future: Future, request: _Request, start: Array, ends: Array, ties: Array, random: np.random.Generator
) -> pd.DataFrame | None:
    """The table of a portfolio's first steps from `start` to `ends` (origins, columns), if `tilting` applies."""
    model, tracker, portfolio, size = future.model, future.tracker, request.portfolio, len(start)
    if request.horizons[0] > 1 or portfolio.weights is None or len(portfolio.weights) == 1:
        return None
    if model.has_memory or resting.rests(model):
        return None
    # As in the paths, each step goes on from the last values, whichever step comes before it here.
    steps = future.steps.take(np.arange(size))._replace(observed=None, known=None)
    points, shares = tracking.nodes(tracker.tracks)
    mixture = tracker.mixture(steps, future.origins, future.ends[:, 0], points)
    if not noise.is_noise(mixture.distribution):
        return None
    paths, weights = tilting.values(mixture.distribution, shares, portfolio, start, request.paths, random)
    if future.factors is not None:
        paths = np.array([holds.scaled(*own)[:, 0] for own in zip(paths[:, :, None], steps.x, future.factors[:, :1])])
    observed, values = portfolio.value(ends, start), portfolio.value(paths, start[:, None])[..., 0]
    found, even = tilting.summarised(values, weights, observed[:, 0], risk.wanted(request.level))
    means = np.tensordot(shares, probabilities.mean(mixture.distribution).reshape(len(shares), size, -1), 1)
    found |= {"observed": observed[:, 0], "mean": portfolio.value(means, start)[:, 0]}
    found["log_prob"] = sampled.scores(even[:, None], observed, ties[:, :1])[0]
    return _single(found, portfolio.value(start, start)[:, 0])


def _hidden_states(model: Model, data: Trajectory) -> tuple[Array, Array] | None:
    """The mean and covariance of a hidden state at each row, given the rows up to it."""
    if (hidden := carrying.followed(model)._hidden_state()) is None:
        return None
    # A series of one row has no step, and so no state. It takes its neighbour's, which is never read.
    has_steps = np.concatenate([np.full(size := rows.stop - rows.start, size > 1) for rows in data.series_rows()])
    mean, covariance = hidden._filtered(data)
    return mean[np.cumsum(has_steps) - 1], covariance[np.cumsum(has_steps) - 1]
