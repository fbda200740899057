"""Checks of a model against data. If the model is right, its quantile residuals are independent and standard Normal."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import chdtrc, ndtri

from .. import transitions
from ..curves import Learned, Varying
from ..data import Trajectory
from ..data.steps import Steps, target_rows
from ..errors import InputError
from ..forecast import probabilities
from ..forecast.mixtures import batches
from ..forecast.observations import given_or_fitted, is_stale, labels
from ..interface import Model, with_role
from ..parameters import Array, Role
from ..tables import check_level, draw_shifts
from .display import Printable, Section

_FEWEST = 8
_LAGS_TESTED, _LAGS_SHOWN, _QQ_POINTS = 10, 30, 500
# Beyond so many values, the checks take evenly spread runs of steps. They already see every flaw that matters.
_MOST_TESTED, _RUNS = 1 << 19, 64


@dataclass(repr=False)
class Diagnosis(Printable):
    """The `residuals` by time, the `table` of checks, and `advice` for each that failed.

    `qq` and `autocorrelation` hold what their plots show. Autocorrelations within ± `bound` are chance.
    """

    residuals: pd.DataFrame
    qq: pd.DataFrame
    autocorrelation: pd.DataFrame
    bound: float
    table: pd.DataFrame
    advice: list[str]

    @property
    def passed(self) -> bool:
        return bool(self.table["passed"].all())

    def sections(self) -> list[Section]:
        title = f"Checks of {len(self.residuals):,} residuals"
        return [
            Section.from_frame(title, self.table, self.advice or ["The residuals look as the model says they should."])
        ]


class _Check(NamedTuple):
    statistic: float
    p_value: float
    advice: str


def diagnose(model: Model, data: Any = None, level: float = 0.95) -> Diagnosis:
    """Tests the model on `data`, by default its own. A check fails by chance with probability 1 - `level`."""
    check_level(level)
    data = given_or_fitted(model, data, "A check")
    steps = model.steps(data)
    discrete = probabilities.is_discrete(transitions.forward(model, steps.take(slice(50))), steps.y)
    used = np.ones(steps.size, bool) if discrete else ~is_stale(steps)
    plain = _residuals(model, steps, discrete)
    if (fewest := np.isfinite(plain[used]).sum(axis=0).min()) < _FEWEST:
        raise InputError(f"The checks need at least {_FEWEST} steps, but there are {fewest}. Supply more data.")
    rows = _tested_rows(model, steps, used)
    steps, kept = steps.take(rows), used[rows]
    drawn = np.array(_residuals_at_draws(model, steps, discrete) or [plain[rows]])[:, kept]
    # A lag stays within one series and one run.
    runs = np.cumsum(np.diff(rows, prepend=-1) > 1) + (0 if steps.series is None else steps.series * _RUNS)
    steps, plain = steps.take(kept), plain[used]

    lags = np.arange(1, min(_LAGS_SHOWN, steps.size // 4) + 1)
    signed, squared = (_autocorrelations(values, runs[kept], lags) for values in (drawn, drawn**2))
    checks = {
        "distribution": _check_distribution(model, drawn, discrete),
        "autocorrelation": _check_autocorrelation(model, signed[1]),
        "autocorrelation of squares": _check_squares(model, squared[1]),
    }
    if np.quantile(steps.dt, 0.95) > 1.5 * np.quantile(steps.dt, 0.05):
        checks["step length"] = _check_step_length(model, drawn, steps, data)
    table = pd.DataFrame(list(checks.values()), pd.Index(list(checks), name="check"))
    table["passed"] = table["p_value"] >= 1 - level
    advice = table.pop("advice")[~table["passed"]].tolist()
    return Diagnosis(
        pd.DataFrame(plain, labels(data, target_rows(data, model.order))[used], data.columns),
        _qq(plain, level),
        pd.DataFrame({"residuals": signed[0], "squares": squared[0]}, pd.Index(lags, name="lag")),
        float(ndtri((1 + level) / 2) / np.sqrt(np.isfinite(drawn[0]).sum())),
        table,
        advice,
    )


def _tested_rows(model: Model, steps: Steps, used: Array) -> Array:
    length = max(_MOST_TESTED // _RUNS // len(model.columns), 4 * _LAGS_SHOWN)
    if used.sum() <= _RUNS * length or transitions.remembers(model, steps):
        return np.arange(steps.size)
    starts = np.linspace(0, used.sum() - length, _RUNS).astype(int)
    return np.flatnonzero(used)[(starts[:, None] + np.arange(length)).ravel()]


def _residuals(model: Model, steps: Steps, discrete: bool, shifts: dict[str, Array] | None = None) -> Array:
    """Quantile residuals (steps, columns)."""
    random, pieces, parts = np.random.default_rng(1), transitions.pieces_for(model, steps, coarse=True), []
    for rows in batches(model, steps, pieces):
        moved = {name: shift[rows] for name, shift in (shifts or {}).items()}
        distribution = transitions.forward(model, steps.take(rows), moved, pieces)
        located = probabilities.locate(distribution, steps.y[rows], discrete, random)
        parts.append(probabilities.normal_scores(probabilities.uniform(located, random)))
    scores = np.concatenate(parts)
    return scores if steps.observed is None else np.where(steps.observed, scores, np.nan)


def _residuals_at_draws(model: Model, steps: Steps, discrete: bool) -> list[Array]:
    """The residuals at a posterior draw of the varying curves, if there are any, and at its mirror image.

    A fitted curve follows some of the noise, which thins the residuals' tails and makes them alternate. Residuals at
    a posterior draw have no such bias (Johnson, 2007), and the mean over an opposite pair cancels the draw's own noise.
    """
    shifts = draw_shifts(model, steps.time(0.5), 1, np.random.default_rng(0)) if model.report is not None else {}
    # Only a curve can follow noise. A constant that the data hardly bound would only add error.
    shifts = {name: shift[0] for name, shift in shifts.items() if isinstance(model.parameter_curves[name], Varying)}
    pair = [shifts, {name: -shift for name, shift in shifts.items()}] if shifts else []
    return [_residuals(model, steps, discrete, moved) for moved in pair]


def _standardised(values: Array) -> Array:
    """Columns (sets, steps, columns) with mean 0 and variance 1, and 0 where they are missing."""
    spread = np.maximum(np.nanstd(values, axis=1, keepdims=True), 1e-300)
    return np.nan_to_num((values - np.nanmean(values, axis=1, keepdims=True)) / spread)


def _autocorrelations(values: Array, runs: Array, lags: Array) -> tuple[Array, Array]:
    """Within series: the autocorrelations (lags,) of all columns together, and each one's z-scores (lags, columns)."""
    seen, values = np.isfinite(values[0]), _standardised(values)
    sums, counts = np.zeros((2, len(lags), values.shape[-1]))
    for row, lag in enumerate(lags):
        pairs = seen[lag:] & seen[:-lag] & (runs[lag:] == runs[:-lag])[:, None]
        sums[row] = np.einsum("snc,snc,nc->c", values[:, lag:], values[:, :-lag], pairs) / len(values)
        counts[row] = np.maximum(pairs.sum(axis=0), 1)
    return sums.sum(axis=1) / counts.sum(axis=1), (sums / np.sqrt(counts))[:_LAGS_TESTED]


def _joined(scores: Array, advice: str) -> _Check:
    """The chi-squared test that z-scores are standard Normal. For autocorrelations it is Ljung and Box's."""
    return _Check(float(np.sum(scores**2)), float(chdtrc(scores.size, np.sum(scores**2))), advice)


def _check_distribution(model: Model, scores: Array, discrete: bool) -> _Check:
    """D'Agostino's test of skewness and kurtosis, with a tenth of the level spent on the means and covariances.

    A fit usually makes those right, so that a test of them alone would have no stated rate of false alarms.
    """
    pooled = scores[:, np.isfinite(scores[0])]
    skew, tails = (
        np.nan_to_num(test(pooled, axis=1).statistic.mean()) for test in (stats.skewtest, stats.kurtosistest)
    )
    if tails > abs(skew) / 2:
        remedy = 'Try noise="student".' if model.noise == "normal" else "Look for jumps or wrong values."
        shape = f"The residuals have heavier tails than the model allows. {remedy}"
    elif -tails > abs(skew):
        shape = (
            "The residuals have lighter tails than the model expects. Look for rounding, limits or a missing season."
        )
    else:
        shape = (
            f"The residuals are skewed: the model expects too few large {'rises' if skew > 0 else 'falls'}. "
            "Try another family of models, or a transformation of the values such as the logarithm."
        )
    by_shape = _joined(np.array([skew, tails]), shape)

    filled, seen = np.nan_to_num(scores), np.isfinite(scores[0]).astype(float)
    pairs = np.maximum(seen.T @ seen, 1)
    covariance = np.einsum("sni,snj->ij", filled, filled) / len(scores) / pairs
    means = filled.mean(axis=0).sum(axis=0) / np.sqrt(pairs.diagonal())
    spreads = np.log(np.maximum(covariance.diagonal(), 1e-300)) * np.sqrt(pairs.diagonal() / 2)
    links = (covariance * np.sqrt(pairs))[np.tril_indices(len(pairs), -1)]
    width = np.sqrt(covariance.diagonal()[np.abs(spreads).argmax()])
    worst = np.argmax([np.abs(part).max(initial=0) for part in (means, spreads, links)])
    moments = [
        f"The values lie {'above' if means.sum() > 0 else 'below'} their predictions on average. "
        "Let the drift or the mean be learned, or fit these data anew.",
        f"The residuals are {width:.2g} times as wide as the model says. "
        + ("Try a model with a dispersion of its own." if discrete else "Free any fixed scale, or try other noise."),
        "The columns move together in a way that the model misses. Let their correlation be learned.",
    ][worst]
    by_moments = _joined(np.concatenate([means, spreads, links]), moments)
    checks = (
        by_shape._replace(p_value=min(by_shape.p_value / 0.9, 1)),
        by_moments._replace(p_value=by_moments.p_value * 10),
    )
    return min(checks, key=lambda check: (check.p_value, -check.statistic))


def _check_autocorrelation(model: Model, scores: Array) -> _Check:
    lag, column = np.unravel_index(np.abs(scores).argmax(), scores.shape)
    if lag == 0 and scores[lag, column] < 0 and _may_add_noise(model):
        advice = (
            "Each move tends to be undone by the next. This is the mark of observation noise (measurement error, "
            "rounding, bid-ask bounce), which looks like volatility on short steps. "
            "Try observation_noise=tm.Constant(), or a model that reverts."
        )
    elif not model.order:
        advice = "Neighbouring residuals are related. Try a model in which a value depends on the one before."
    else:
        held = _held(model, "level", "drift")
        remedy = f"{held[0]}=tm.Varying(), which also finds its seasons," if held else "a season (Varying(period=...))"
        advice = (
            f"The residuals are related to earlier ones, most at a lag of {lag + 1}, so the model misses something "
            f"predictable. Try {remedy} or a model of higher order."
        )
    return _joined(scores, advice)


def _check_squares(model: Model, scores: Array) -> _Check:
    held = _held(model, "scale")
    remedy = f"Try {held[0]}=tm.Varying()." if held else "Look for a season or a covariate that drives their size."
    return _joined(scores, f"Large moves come in clusters that the model does not follow. {remedy}")


def _check_step_length(model: Model, scores: Array, steps: Steps, data: Trajectory) -> _Check:
    ranks = _standardised(stats.rankdata(steps.dt / np.median(steps.dt) // 1e-6)[None, :, None])[0, :, 0]
    trends = ranks @ _standardised(np.abs(scores)).mean(axis=0) / np.sqrt(np.isfinite(scores[0]).sum(axis=0))
    if trends.sum() > 0:
        advice = "Long steps move more than the model expects, and short ones less. Try a varying drift."
    else:
        advice = "Short steps move more than the model expects, and long ones less. "
        if _may_add_noise(model):
            advice += "Observation noise does that: try observation_noise=tm.Constant(). "
        if isinstance(data.index, pd.DatetimeIndex) and data.clock == "calendar" and data.index.dayofweek.max() < 5:
            advice += 'If the long steps are weekends, try clock="trading".'
    return _joined(trends, advice.strip())


def _held(model: Model, *roles: Role) -> list[str]:
    """The parameters with these roles that are not free to vary."""
    return [name for name in with_role(model, *roles) if not isinstance(model.parameter_curves[name], Varying)]


def _may_add_noise(model: Model) -> bool:
    learns_it = any(isinstance(model.parameter_curves[name], Learned) for name in with_role(model, "error"))
    return model._as_sde() is not None and not learns_it


def _qq(scores: Array, level: float) -> pd.DataFrame:
    """Sorted residuals against Normal quantiles, with the range in which each should lie. The tails keep all points."""
    values = np.sort(scores[np.isfinite(scores)])
    size = len(values)
    even = stats.norm.cdf(np.linspace(-1, 1, _QQ_POINTS) * ndtri(1 - 0.5 / size))
    ranks = np.arange(size) if size <= _QQ_POINTS else np.unique((even * size).astype(int))
    lower, upper = ndtri(stats.beta.interval(level, ranks + 1, size - ranks))
    return pd.DataFrame(
        {"expected": ndtri((ranks + 0.5) / size), "observed": values[ranks], "lower": lower, "upper": upper}
    )
