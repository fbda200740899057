"""Checks of a model against data. If the model is right, its quantile residuals are independent and standard Normal."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import chdtrc, ndtri

from .. import transitions
from ..curves import Learned, Varying
from ..curves.base import view
from ..curves.estimate import shows_variation
from ..data.rests import always_resting
from ..data.steps import Steps, target_numbers
from ..data.withheld import same_data
from ..errors import InputError
from ..fitting.likelihood.source import moves_of
from ..forecast import probabilities
from ..forecast.mixtures import batches
from ..forecast.observations import given_or_fitted, labels
from ..interface import Model
from ..parameters import Array
from ..tables import check_level, draw_shifts
from .advice import Adviser, Flaw
from .display import Printable, Section

_FEWEST = 8
_LAGS_TESTED, _LAGS_SHOWN, _QQ_POINTS = 10, 30, 500
# So many lags are tested beyond those that a model has fitted.
_SPARE_LAGS = 5
# The freedom that a fit takes is measured on so many values, by moving each parameter this share of its error.
_MOST_REGRESSED, _NUDGE = 1 << 13, 0.01
# Beyond so many values, the checks take evenly spread runs of steps. They already see every flaw that matters.
_MOST_TESTED, _RUNS = 1 << 19, 64
# On a log or logit scale, a Normal posterior is no guide beyond this, as for a move that was never seen.
_FURTHEST = 2.0


@dataclass(repr=False)
class Diagnosis(Printable):
    """The `residuals` by time, the `table` of checks, and `advice` for each that failed and for coarse steps.

    `qq` and `autocorrelation` hold what their plots show. Autocorrelations within ± `bound` are chance.
    """

    residuals: pd.DataFrame
    qq: pd.DataFrame
    autocorrelation: pd.DataFrame
    bound: float
    table: pd.DataFrame
    advice: list[str]
    flaws: list[Flaw] = field(default_factory=list)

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
    flaw: Flaw


def diagnose(model: Model, data: Any = None, level: float = 0.95) -> Diagnosis:
    """Tests the model on `data`, by default its own. A check fails by chance with probability 1 - `level`."""
    check_level(level)
    data = given_or_fitted(model, data, "A check")
    steps, moved, *_ = moves_of(model, model.steps(data))
    places = target_numbers(data, model.order)[moved]
    left_out = always_resting(data)[places].all(axis=1)
    if model.report and model.report.outliers and data.series is None and same_data(data, model.fitted):
        left_out |= np.isin(steps.time(1.0), [time for time, _ in model.report.outliers])
    if left_out.any() and not transitions.remembers(model, steps):
        steps, places = steps.take(~left_out), places[~left_out]
    discrete = probabilities.is_discrete(transitions.forward(model, steps.take(slice(50))), steps.y)
    plain = _residuals(model, steps, discrete)
    if (fewest := np.isfinite(plain).sum(axis=0).min()) < _FEWEST:
        raise InputError(f"The checks need at least {_FEWEST} steps, but there are {fewest}. Supply more data.")
    rows = _tested_rows(model, steps)
    steps = steps.take(rows)
    drawn = np.array(_residuals_at_draws(model, steps, discrete) or [plain[rows]])
    # A lag stays within one series and one run.
    runs = np.cumsum(np.diff(rows, prepend=-1) > 1) + (0 if steps.series is None else steps.series * _RUNS)

    lags = np.arange(1, min(_LAGS_SHOWN, steps.size // 4) + 1)
    signed, squared = (_autocorrelations(values, runs, lags) for values in (drawn, drawn**2))
    memory = [] if discrete or not same_data(data, model.fitted) else _learned_memory(model)
    tested = slice(max(_LAGS_TESTED, min(model.order, len(memory)) + _SPARE_LAGS))
    lost = _freedom_lost(model, steps, memory, lags[tested])
    worst = data.where(int(places[np.nanargmax(np.abs(plain)) // plain.shape[1]]))
    adviser = Adviser(model, data, steps, discrete)
    checks = {
        "distribution": _check_distribution(adviser, drawn, worst),
        "autocorrelation": _chi_squared(signed[1][tested], adviser.memory(signed[0][tested]), lost),
        "autocorrelation of squares": _chi_squared(squared[1][tested], adviser.clusters(squared[0][tested])),
    }
    if np.quantile(steps.dt, 0.95) > 1.5 * np.quantile(steps.dt, 0.05):
        checks["step length"] = _check_step_length(adviser, drawn, steps, signed[0][0] < 0)
    table = pd.DataFrame([check[:2] for check in checks.values()], pd.Index(list(checks), name="check"))
    table.columns = ["statistic", "p_value"]
    table["passed"] = table["p_value"] >= 1 - level
    flaws = [check.flaw for check, passed in zip(checks.values(), table["passed"]) if not passed]
    flaws += filter(None, [adviser.coarse_steps()])
    return Diagnosis(
        pd.DataFrame(plain, labels(data, places), data.columns),
        _qq(plain, level),
        pd.DataFrame({"residuals": signed[0], "squares": squared[0]}, pd.Index(lags, name="lag")),
        float(ndtri((1 + level) / 2) / np.sqrt(np.isfinite(drawn[0]).sum())),
        table,
        list(dict.fromkeys(flaw.advice() for flaw in flaws)),
        flaws,
    )


def _tested_rows(model: Model, steps: Steps) -> Array:
    length = max(_MOST_TESTED // _RUNS // len(model.columns), 4 * _LAGS_SHOWN)
    if steps.size <= _RUNS * length or transitions.remembers(model, steps):
        return np.arange(steps.size)
    starts = np.linspace(0, steps.size - length, _RUNS).astype(int)
    return (starts[:, None] + np.arange(length)).ravel()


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
    if model.report is None:
        return []
    # Changes too quick for a curve are in the residuals already, and a draw of them would count them twice.
    curves = {
        name: curve.at_estimates([replace(estimate, white_sd=0.0) for estimate in curve.estimates])
        for name, curve in model.parameter_curves.items()
        if isinstance(curve, Varying) and any(estimate.white_sd for estimate in curve.estimates)
    }
    followed = view(model, parameter_curves={**model.parameter_curves, **curves})
    shifts = draw_shifts(followed, steps.time(0.5), 1, np.random.default_rng(0))
    # Only a curve that moves can follow noise. The band of a flat one is wider than its posterior, and would add error.
    moves = {
        name: np.array([shows_variation(estimate.p_constant) for estimate in curve.estimates])
        for name, curve in model.parameter_curves.items()
        if isinstance(curve, Varying)
    }
    shifts = {name: shift[0] * moves[name] for name, shift in shifts.items() if np.any(moves.get(name))}
    for name in [name for name in shifts if model.parameters[name].bounded]:
        shifts[name] = shifts[name].clip(-_FURTHEST, _FURTHEST)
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
    return sums.sum(axis=1) / counts.sum(axis=1), sums / np.sqrt(counts)


def _learned_memory(model: Model) -> list[str]:
    """The learned parameters that may set how a value depends on earlier ones."""
    curves = model.parameter_curves.items() if model.order else ()
    learned = [name for name, curve in curves if isinstance(curve, Learned) and curve.labels]
    return [name for name in learned if model.parameters[name].role in (None, "reversion")]


def _freedom_lost(model: Model, steps: Steps, memory: list[str], lags: Array) -> float:
    """The degrees of freedom that a fit of the parameters `memory` takes from the autocorrelations at `lags`.

    A fit leaves the residuals orthogonal to their derivatives, so each lag loses the share of the lagged residuals that
    those explain. That is one for each coefficient of an autoregression, and less where memory outlasts the lags.
    """
    if not memory:
        return 0.0
    steps, slopes = steps.take(slice(_MOST_REGRESSED // len(model.columns))), []
    residuals = _residuals(model, steps, False)
    for name in memory:
        curve = model.parameter_curves[name]
        assert isinstance(curve, Learned)
        sd = np.array([estimate.sd(steps.t[:1])[0] for estimate in curve.estimates])
        shift = np.tile(_NUDGE * np.where(sd > 0, np.minimum(sd, 1), 1), (steps.size, 1))
        slopes.append(_residuals(model, steps, False, {name: shift}) - residuals)
    lost = 0.0
    for own, columns in zip(_standardised(residuals[None])[0].T, _standardised(np.array(slopes)).T):
        lagged = np.column_stack([np.pad(own, (lag, 0))[: len(own)] for lag in lags])
        lost += np.sum(np.square(columns @ np.linalg.lstsq(columns, lagged, rcond=1e-4)[0])) / len(own)
    return lost


def _chi_squared(scores: Array, flaw: Flaw, lost: float = 0.0) -> _Check:
    """The chi-squared test that z-scores are standard Normal. For autocorrelations it is Ljung and Box's."""
    return _Check(float(np.sum(scores**2)), float(chdtrc(max(scores.size - lost, 1), np.sum(scores**2))), flaw)


def _check_distribution(adviser: Adviser, scores: Array, largest: str) -> _Check:
    """D'Agostino's test of skewness and kurtosis, with a tenth of the level spent on the means and covariances.

    A fit usually makes those right, so that a test of them alone would have no stated rate of false alarms.
    """
    pooled = scores[:, np.isfinite(scores[0])]
    skew, tails = (
        np.nan_to_num(test(pooled, axis=1).statistic.mean()) for test in (stats.skewtest, stats.kurtosistest)
    )
    by_shape = _chi_squared(np.array([skew, tails]), adviser.shape(pooled[0], skew, tails, largest))

    filled, seen = np.nan_to_num(scores), np.isfinite(scores[0]).astype(float)
    pairs = np.maximum(seen.T @ seen, 1)
    covariance = np.einsum("sni,snj->ij", filled, filled) / len(scores) / pairs
    means = filled.mean(axis=0).sum(axis=0) / np.sqrt(pairs.diagonal())
    spreads = np.log(np.maximum(covariance.diagonal(), 1e-300)) * np.sqrt(pairs.diagonal() / 2)
    links = (covariance * np.sqrt(pairs))[np.tril_indices(len(pairs), -1)]
    width = np.sqrt(covariance.diagonal()[np.abs(spreads).argmax()])
    worst = np.argmax([np.abs(part).max(initial=0) for part in (means, spreads, links)])
    moments = adviser.links() if worst == 2 else adviser.width(width) if worst else adviser.mean(means.sum() > 0)
    by_moments = _chi_squared(np.concatenate([means, spreads, links]), moments)
    checks = (
        by_shape._replace(p_value=min(by_shape.p_value / 0.9, 1)),
        by_moments._replace(p_value=by_moments.p_value * 10),
    )
    return min(checks, key=lambda check: (check.p_value, -check.statistic))


def _check_step_length(adviser: Adviser, scores: Array, steps: Steps, reverses: bool) -> _Check:
    ranks = _standardised(stats.rankdata(steps.dt / np.median(steps.dt) // 1e-6)[None, :, None])[0, :, 0]
    trends = ranks @ _standardised(np.abs(scores)).mean(axis=0) / np.sqrt(np.isfinite(scores[0]).sum(axis=0))
    return _chi_squared(trends, adviser.step_length(trends.sum() > 0, reverses))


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
