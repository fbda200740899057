"""One-step forecasts of data that a fit has not seen, and tests of how well they cover."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtr, chdtrc, logsumexp, xlogy

from .. import transitions
from ..data.steps import target_rows
from ..errors import InputError
from ..fitting.likelihood.source import moves_of
from ..interface import Model
from ..parameters import Array
from ..tables import check_level
from . import probabilities, tracking
from .mixtures import Mixture, batches
from .observations import fitted_end, given_or_fitted, labels, with_history


def backtest(model: Model, data: Any, level: float = 0.95) -> pd.DataFrame:
    """For each observation of `data` after the fitted period, the forecast that was possible one step before.

    `log_prob` is its log density at the outcome, in the data's own units, and `pit` its probability of a smaller
    outcome. One column of values adds `observed`, `lower` and `upper`. Several add a `pit[column]` for each, given
    the columns before it; `pit` is then the probability of a smaller error in all of them together.
    Held values get no row, and a move after them is forecast given that the value moves.
    """
    check_level(level)
    data = with_history(model, given_or_fitted(model, data, "A backtest"))
    if not data.t.max() > fitted_end(model):
        raise InputError(
            f"A backtest needs data after the fitted period, which ends at {model.axis.label(fitted_end(model))}. "
            "Fit an earlier part, as in model.fit(data[:1000]), and pass all the data here."
        )
    tracker = tracking.track(model, data)
    given = model.steps(data)
    steps, moved, log_jacobian, *_ = moves_of(model, given, fitted_end(model), jitter=False)
    targets = np.arange(len(data))[target_rows(data, model.order)][moved]
    later = data.t[targets] > fitted_end(model)
    if not (scored := later).any():
        raise InputError("All values after the fitted period repeat the last one, so there is nothing to test.")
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
        parts.append(_score(mixture, weights, level, random))
    table = pd.concat(parts)[later[scored]].set_axis(labels(data, targets[later]))
    if np.any(log_jacobian):  # some moves were scaled down
        log_factors = np.asarray(log_jacobian)[later]
        table["log_prob"] += log_factors
        for name in table.columns.intersection(["observed", "lower", "upper"]):
            table[name] = (start := given.x[moved][later]) + (table[name] - start) * np.exp(-log_factors)
    return table.rename(columns={number: f"pit[{name}]" for number, name in enumerate(data.columns)})


def _score(mixture: Mixture, weights: Array, level: float, random: np.random.Generator) -> pd.DataFrame:
    distribution, outcomes = mixture.distribution, mixture.steps.y
    size, discrete = len(outcomes) // len(weights), probabilities.is_discrete(distribution, outcomes)
    # Streams of their own keep the numbers for one step the same, however many steps follow it.
    ranks, ties = random.spawn(2)
    located = probabilities.locate(distribution, outcomes, discrete, ranks).reshape(2, len(weights), size, -1)
    pits = probabilities.uniform(np.clip(np.einsum("k,akns->ans", weights, located), 0, 1), ties)
    table = pd.DataFrame({"log_prob": logsumexp(mixture.log_probs(), axis=0, b=weights[:, None]), "pit": pits[:, 0]})
    if outcomes.ndim > 1:
        squares = probabilities.normal_scores(pits) ** 2
        return table.assign(pit=chdtr(np.isfinite(squares).sum(axis=1), np.nansum(squares, 1))).join(pd.DataFrame(pits))
    table["observed"] = outcomes[:size]
    for name, probability in (("lower", (1 - level) / 2), ("upper", (1 + level) / 2)):
        table[name] = probabilities.mixture_quantiles(distribution, weights, np.full(size, probability), discrete)
    return table


def coverage(backtest: pd.DataFrame, tails: Sequence[float] = (0.01, 0.05)) -> pd.DataFrame:
    """How often the outcomes of a backtest fell in each lower tail of their forecasts, breaching the value at risk.

    `p_rate` tests that this happens as often as it should (Kupiec, 1995), and `p_independence` that a breach does not
    make the next more or less likely (Christoffersen, 1998). `passed` joins them into one test at 5%.
    """
    if not isinstance(backtest, pd.DataFrame) or "pit" not in backtest or backtest["pit"].isna().all():
        raise InputError("coverage takes the table that model.backtest returns, with at least one row.")
    pit, rows = backtest["pit"].dropna(), {}
    series = pit.index.codes[0] if isinstance(pit.index, pd.MultiIndex) else np.zeros(len(pit))
    for tail in np.atleast_1d(tails):
        if not 0 < tail < 1:
            raise InputError(f"A tail is a probability such as 0.01, but got {tail}.")
        breached = (pit < tail).to_numpy()
        counts = np.bincount(breached, minlength=2)
        pairs = np.bincount((2 * breached[:-1] + breached[1:])[np.diff(series) == 0], minlength=4).reshape(2, 2)
        rate = 2 * abs(_best_log_likelihood(counts) - counts @ np.log([1 - tail, tail]))
        independence = 2 * abs(sum(map(_best_log_likelihood, pairs)) - _best_log_likelihood(pairs.sum(axis=0)))
        rows[tail] = {
            "steps": len(pit),
            "expected": tail * len(pit),
            "breaches": counts[1],
            "rate": breached.mean(),
            "p_rate": chdtrc(1, rate),
            "p_independence": chdtrc(1, independence),
            "passed": chdtrc(2, rate + independence) >= 0.05,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("tail")


def _best_log_likelihood(counts: Array) -> float:
    return float(xlogy(counts, counts / max(counts.sum(), 1)).sum())
