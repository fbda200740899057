"""Whether the shape of one cycle carries into the next, which no fixed cycle describes and seasonal lags do."""

import numpy as np
from scipy import fft

from ..curves import Learned
from ..interface import Model
from ..models.autoregression import CYCLES, RARE_GAPS, Autoregression, seasonal_lags
from ..parameters import Array

# The seasons that are tried reach from the quarters of a year to the quarter-hours of a day.
_SHORTEST, _LONGEST = 4, 100
# The first `CYCLES` cycles of a series are not scored, and may be at most this share of it.
_MOST_UNSCORED = 0.25
# Multiples of a season do about as well as it does, so the shortest wins that reaches this share of the best.
_AS_GOOD = 0.95


def strongest(scores: Array, dt: Array, series: Array | None) -> tuple[int | None, float]:
    """The best season for standard Normal `scores` on steps `dt`, and its gain in log-likelihood over fixed cycles."""
    shortest = len(scores) if series is None else np.unique(series, return_counts=True)[1].min()
    seasons = np.arange(_SHORTEST, min(_LONGEST, int(_MOST_UNSCORED * shortest / CYCLES)) + 1)
    if not len(seasons) or np.mean(np.abs(dt - np.median(dt)) >= np.median(dt) / 2) > RARE_GAPS:
        return None, 0.0
    sums = _peaks(scores, seasons).sum(axis=1)
    first = int(seasons[np.argmax(sums >= _AS_GOOD * sums.max())])
    # A fixed cycle with several peaks, as a day has with its morning and evening, makes a part of it look whole.
    gains = {season: _gain(scores, season) for season in range(first, 5 * first, first) if season <= seasons[-1]}
    season = max(gains, key=gains.__getitem__)
    return season, gains[season]


def _gain(scores: Array, season: int) -> float:
    """By the last cycle, or by the mean of several. What is the same in each run of `CYCLES` is left to the level."""
    phase = np.arange(len(scores)) % (CYCLES * season)
    rest = scores - (np.bincount(phase, scores) / np.bincount(phase))[phase]
    peaks = _peaks(rest, np.array([season]))[0, :-1]
    return float(len(scores) * max(peaks[0], peaks.sum() / np.sqrt(len(peaks)), 0.0) ** 2 / 2)


def _peaks(scores: Array, seasons: Array) -> Array:
    """The autocorrelations (seasons, cycles) at whole cycles, above their mean over the cycle around each."""
    covariances = fft.irfft(np.abs(fft.rfft(scores, 2 * len(scores))) ** 2)
    own, lags = covariances / (covariances[0] + 1e-300), seasons[:, None] * np.arange(1, CYCLES + 1)
    totals, ends = np.cumsum(own), lags + seasons[:, None] // 2
    return own[lags] - (totals[ends] - totals[ends - seasons[:, None]]) / seasons[:, None]


def fitted_gain(model: Model) -> float:
    """What the seasonal lags of a fitted model gain in log-likelihood, by Wald's test."""
    if not isinstance(model, Autoregression) or not model.season:
        return 0.0
    curves = (model.parameter_curves[name] for name in seasonal_lags(model.season, model.options["order"]))
    estimates = [curve.estimates[0] for curve in curves if isinstance(curve, Learned)]
    if not estimates:
        return 0.0
    loadings = np.array([estimate.factor[0, : estimate.shared] for estimate in estimates])
    whitened = np.linalg.lstsq(loadings, np.array([estimate.values[0] for estimate in estimates]))[0]
    return float(whitened @ whitened / 2)
