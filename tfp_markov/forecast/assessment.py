"""Tests of backtests: whether the tails are right, and whether one model forecasts better than another."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats
from scipy.fft import dct
from scipy.special import betainc, chdtrc, stdtr, xlogy

from ..errors import InputError
from ..parameters import Array

_SCORES = ("log", "squared", "absolute", "quantile")


def coverage(backtest: pd.DataFrame, tails: Sequence[float] = (0.01, 0.05)) -> pd.DataFrame:
    """How often the outcomes of a backtest fell in each lower tail of their forecasts, breaching the value at risk.

    `p_rate` tests that this happens as often as it should (Kupiec, 1995), and `p_independence` that a breach does not
    make the next more or less likely (Christoffersen, 1998). `p_shortfall` tests the expected shortfall: how often and
    how far the outcomes went into the tail. `p_value` joins the three by Bonferroni's rule, and `passed` says that it
    is 0.05 or more.
    Forecasts that overlap are split into sets that do not, and the least p-value has Bonferroni's correction.
    """
    if not isinstance(backtest, pd.DataFrame) or "pit" not in backtest or backtest["pit"].isna().all():
        raise InputError("coverage takes the table that model.backtest returns, with at least one row.")
    if "horizon" in backtest.index.names:
        return pd.concat({key: coverage(part, tails) for key, part in _by_horizon(backtest)}, names=["horizon"])
    backtest, rows = backtest[backtest["pit"].notna()], {}
    pit, series, sets = backtest["pit"].to_numpy(), _series(backtest), _overlap(backtest)
    for tail in np.atleast_1d(tails):
        if not 0 < tail < 1:
            raise InputError(f"A tail is a probability such as 0.01, but got {tail}.")
        least = np.min([_p_values(pit[first::sets], series[first::sets], tail) for first in range(sets)], axis=0)
        rate, independence, shortfall = np.minimum(sets * least, 1)
        joint = min(len(least) * min(rate, independence, shortfall), 1.0)
        rows[tail] = {
            "steps": len(pit),
            "expected": tail * len(pit),
            "breaches": np.count_nonzero(pit < tail),
            "rate": np.mean(pit < tail),
            "p_rate": rate,
            "p_independence": independence,
            "p_shortfall": shortfall,
            "p_value": joint,
            "passed": joint >= 0.05,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("tail")


def _p_values(pit: Array, series: Array, tail: float) -> list[float]:
    """For the rate of breaches, their independence, and the shortfall."""
    breached = pit < tail
    counts = np.bincount(breached, minlength=2)
    pairs = np.bincount((2 * breached[:-1] + breached[1:])[np.diff(series) == 0], minlength=4).reshape(2, 2)
    rate = 2 * abs(_best_log_likelihood(counts) - counts @ np.log([1 - tail, tail]))
    independence = 2 * abs(sum(map(_best_log_likelihood, pairs)) - _best_log_likelihood(pairs.sum(axis=0)))
    return [chdtrc(1, rate), chdtrc(1, independence), _p_shortfall(pit, tail)]


def _best_log_likelihood(counts: Array) -> float:
    return float(xlogy(counts, counts / max(counts.sum(), 1)).sum())


def _p_shortfall(pit: Array, tail: float) -> float:
    """Du and Escanciano's test of cumulative violations, two-sided, with their law in a finite sample.

    If the forecasts are right, the number of breaches is binomial, and the depth of each is uniform. The mean of k
    depths is taken to have the Beta law with its variance, which is exact for one.
    """
    total, counts = np.maximum(1 - pit / tail, 0).sum(), np.arange(1, len(pit) + 1)
    chances, shape = stats.binom.pmf(counts, len(pit), tail), (3 * counts - 1) / 2
    above = chances @ betainc(shape, shape, np.maximum(1 - total / counts, 0))
    return float(np.clip(2 * min(above if total else 1.0, 1 - above), 0, 1))


def diebold_mariano(first: pd.DataFrame, second: pd.DataFrame, score: str = "log") -> pd.DataFrame:
    """Whether two backtests differ in their mean score, on the rows that both have. Lower scores are better.

    `score` is "log", the "squared" error of the mean, the "absolute" error of the median, or the "quantile" loss of
    the value at risk. The standard error allows for serial correlation, overlapping forecasts included. It is the
    equal-weighted cosine estimate, for which the statistic has Student's law. Several series are averaged by time.
    """
    if score not in _SCORES:
        raise InputError(f"score is one of {', '.join(_SCORES)}, but got {score!r}.")
    if not all(isinstance(table, pd.DataFrame) and "log_prob" in table for table in (first, second)):
        raise InputError("diebold_mariano takes two tables that model.backtest returns.")
    if first.index.nlevels != second.index.nlevels or ("origin" in first) != ("origin" in second):
        raise InputError("These backtests differ in their horizons or series. Run both with the same arguments.")
    if not first.index.equals(second.index):
        first, second = (table[table.index.isin(other.index)] for table, other in ((first, second), (second, first)))
        second = second.reindex(first.index) if second.index.is_unique else second
    if len(first) != len(second) or not _agree(first, second):
        raise InputError("These backtests forecast different things. Run both with the same data and arguments.")
    if score == "quantile" and first.attrs.get("level") != second.attrs.get("level"):
        raise InputError("The quantile loss needs two backtests with the same level.")
    table = first.assign(first=_scores(first, score), second=_scores(second, score)).dropna(subset=["first", "second"])
    if "horizon" in table.index.names and len(table):
        return (
            pd.DataFrame({key: _difference(part) for key, part in _by_horizon(table)})
            .T.astype({"steps": int})
            .rename_axis("horizon")
        )
    return pd.DataFrame([_difference(table)], pd.Index([score], name="score"))


def _agree(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    if "origin" in first and not np.array_equal(first["origin"], second["origin"]):
        return False
    return "observed" not in first or "observed" in second and np.allclose(first["observed"], second["observed"])


def _scores(table: pd.DataFrame, score: str) -> Array:
    if score == "log":
        return -table["log_prob"].to_numpy()
    if "observed" not in table:
        raise InputError(f"The {score} score needs one column of values. Give the backtests weights.")
    if score == "quantile":
        if "level" not in table.attrs:
            raise InputError('This table has lost its level. Set it, as in table.attrs["level"] = 0.99.')
        excess = (table["loss"] - table["value_at_risk"]).to_numpy()
        return excess * ((excess > 0) - 1 + table.attrs["level"])
    errors = (table["observed"] - table["mean" if score == "squared" else "median"]).to_numpy()
    return errors**2 if score == "squared" else np.abs(errors)


def _difference(table: pd.DataFrame) -> dict[str, float]:
    scores = table[["first", "second"]].groupby(table.index.get_level_values(-1)).mean()
    if (count := len(scores)) < 2 * (overlap := _overlap(table) if count else 1):
        raise InputError(f"The backtests share {count} time(s), and the test needs {2 * overlap}. Use more data.")
    differences = (scores["first"] - scores["second"]).to_numpy()
    # The rule of Lazarus, Lewis, Stock and Watson, but each cosine must turn slowly beside the overlap.
    cosines = max(int(min(0.4 * count ** (2 / 3), count / (3 * overlap))), 1)
    error = np.sqrt(np.mean(dct(differences, norm="ortho")[1 : cosines + 1] ** 2) / count)
    statistic = differences.mean() / max(error, 1e-300)
    test = {"difference": differences.mean(), "statistic": statistic, "p_value": 2 * stdtr(cosines, -abs(statistic))}
    return {"steps": len(table), **scores.mean(), **test}


def _by_horizon(table: pd.DataFrame) -> list[tuple[int, pd.DataFrame]]:
    return [(horizon, part.droplevel("horizon")) for horizon, part in table.groupby(level="horizon")]


def _series(table: pd.DataFrame) -> Array:
    return table.index.codes[0] if isinstance(table.index, pd.MultiIndex) else np.zeros(len(table))


def _overlap(table: pd.DataFrame) -> int:
    """The most forecasts of one series that are ever open at once."""
    if "origin" not in table:
        return 1
    parts = (part for _, part in table["origin"].groupby(_series(table)))
    ended = (part.index.get_level_values(-1).searchsorted(part, side="right") for part in parts)
    return int(max(np.max(np.arange(1, len(own) + 1) - own, initial=1) for own in ended))
