"""What a change to a model would gain in log-likelihood, judged from residuals alone, as by a score test.

These take milliseconds where a fit takes seconds. They decide only what is worth fitting, never what wins.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import fft, linalg, ndimage, signal, special, stats

from .. import transitions
from ..curves import Learned
from ..data import Trajectory
from ..data.steps import Steps, make_steps
from ..data.ticks import lone_ticks
from ..forecast import probabilities
from ..interface import Model, with_role
from ..models.facts import fitted_values
from ..parameters import Array, Skewness
from . import echoes

_MOST_VALUES = 1 << 15
# The checks of a fit look this far back.
MOST_LAGS = 10
_MOST_COSINES = 64
# So many neighbours give the local size of a pilot's moves, and the background of a spectrum.
_NEIGHBOURS = 51
# By chance, about one frequency in 10,000 has this many times the power of its background.
_PEAK = 12.0
_FREEDOMS = np.array([2.5, 3.5, 5, 8, 15, 40])
_EM_ROUNDS = 15
# One more parameter is worth a fit if its score test is significant at 10%, and it also gains this much per step.
# Less would narrow no forecast by even 0.1%.
_SIGNIFICANT, _MATERIAL = 1.35, 0.0005


@dataclass
class Clues:
    """`residuals` (steps, columns) have a constant scale, and `dt` holds the lengths of their steps.

    They come from a model that keeps the shares `memory` of its last gaps from its level, and whose own skewness
    gains `fitted_skew`.
    """

    residuals: Array
    dt: Array
    memory: tuple[float, ...] = ()
    series: Array | None = None
    fitted_skew: float = 0.0
    # Which of all steps those are, and what the model's seasonal lags gain.
    kept: Array | None = None
    seasonal_lags: float = 0.0

    @classmethod
    def of_fit(cls, model: Model, steps: Steps) -> Clues:
        steps, random = _excerpt(steps), np.random.default_rng(0)
        located = probabilities.locate(transitions.forward(model, steps, pieces=1), steps.y, False, random)[1]
        residuals = probabilities.normal_scores(located)
        if model.noise not in (None, "normal"):
            freedom = np.median(fitted_values(model, "df"))
            residuals = special.stdtrit(freedom, special.ndtr(residuals))
        if steps.observed is not None:
            residuals = np.where(steps.observed, residuals, np.nan)
        moved = _moved(steps)
        series = None if steps.series is None else steps.series[moved]
        memory = memory_of(model, float(np.median(steps.dt)))
        skew, seasonal = _gain_of_skewness(model), echoes.fitted_gain(model)
        return cls(residuals[moved], steps.dt[moved], memory, series, skew, moved, seasonal)

    @classmethod
    def of_pilot(cls, data: Trajectory, logarithms: bool) -> tuple[Clues, float]:
        """Of least squares on the value before, and the log-likelihood of that with Laplace noise of constant scale."""
        steps = _excerpt(make_steps(data, 1))
        steps = steps.take(moved := _moved(steps))
        x, y = ((np.log(side) if logarithms else side).reshape(steps.size, -1) for side in (steps.x, steps.y))
        change = (y - x) / np.sqrt(steps.dt)[:, None]
        change, gap = (np.nan_to_num(part - np.nanmean(part, axis=0)) for part in (change, x))
        change -= gap * (gap * change).sum(axis=0) / np.maximum(np.square(gap).sum(axis=0), 1e-300)
        size = np.maximum(np.abs(change).mean(axis=0), 1e-300)
        local = np.maximum(ndimage.uniform_filter1d(np.abs(change), _NEIGHBOURS, axis=0), size * 1e-6)
        clues = cls(change / local, steps.dt, series=steps.series, kept=moved)
        return clues, -float(steps.size * np.log(size).sum() + logarithms * np.nansum(y))

    @property
    def worthwhile(self) -> float:
        return max(_SIGNIFICANT, _MATERIAL * len(self.dt))

    @cached_property
    def _scores(self) -> Array:
        """The Normal scores of the ranks, which no outlier can sway. Missing values are 0."""
        ranks = stats.rankdata(self.residuals, axis=0, nan_policy="omit")
        return np.nan_to_num(special.ndtri(ranks / (np.isfinite(ranks).sum(axis=0) + 1)))

    @cached_property
    def _pooled(self) -> Array:
        values = self.residuals[np.isfinite(self.residuals)]
        return (values - np.median(values)) / max(values.std(), 1e-300)

    @cached_property
    def _student(self) -> tuple[float, float, float]:
        """The log-likelihood, degrees of freedom and scale of the best Student-t, by EM."""
        squares, variance = np.square(self._pooled)[:, None], np.full(len(_FREEDOMS), 0.5)
        for _ in range(_EM_ROUNDS):
            weights = (_FREEDOMS + 1) / (_FREEDOMS + squares / variance)
            variance = np.maximum((weights * squares).sum(axis=0) / weights.sum(axis=0), 1e-12)
        fits = stats.t.logpdf(self._pooled[:, None], _FREEDOMS, scale=np.sqrt(variance)).sum(axis=0)
        return float(fits.max()), float(_FREEDOMS[fits.argmax()]), float(np.sqrt(variance[fits.argmax()]))

    @property
    def tails(self) -> float:
        """What Student-t noise gains over Normal."""
        return self._student[0] - float(stats.norm.logpdf(self._pooled, self._pooled.mean()).sum())

    @property
    def skew(self) -> float:
        """What skewed Student-t noise gains over Student-t, beyond the usual cost of its one more constant."""
        _, freedom, scale = self._student
        values = self._pooled / scale
        # The scores of a shift, and of stretching one side at the other's expense. A shift is not skew.
        shift = values / (freedom + values**2)
        stretch = shift * np.abs(values)
        stretch -= shift * (shift @ stretch) / (shift @ shift + 1e-300)
        return float(stretch.sum() ** 2 / (stretch @ stretch + 1e-300) - np.log(len(values))) / 2

    @property
    def jumps(self) -> float:
        """What Normal noise with rare large jumps gains over the better of Normal and Student-t noise, by EM."""
        values = self._pooled
        jumped = (np.abs(values) >= np.quantile(np.abs(values), 0.97)) * 0.98 + 0.01
        for _ in range(_EM_ROUNDS):
            weights = np.stack([1 - jumped, jumped]) + 1e-12
            counts = weights.sum(axis=1, keepdims=True)
            gaps = values - (weights * values).sum(axis=1, keepdims=True) / counts
            variances = np.maximum((weights * gaps**2).sum(axis=1, keepdims=True) / counts, 1e-12)
            variances[1] = max(variances[1], variances[0])  # a jump comes on top of the usual move
            parts = np.log(counts / len(values)) - (np.log(2 * np.pi * variances) + gaps**2 / variances) / 2
            total = np.logaddexp(*parts)
            jumped = np.exp(parts[1] - total)
        # Where most steps hold one, jumps only stand in for a skew.
        return float(total.sum()) - self._student[0] + min(self.tails, 0.0) if jumped.mean() < 0.1 else 0.0

    @property
    def persistence(self) -> float:
        """What the residual before gains as a predictor, with the sign of its coefficient."""
        score = float((self._scores[1:] * self._scores[:-1]).sum() / np.sqrt(self._scores.size))
        return score * abs(score) / 2

    @property
    def error(self) -> float:
        """What observation noise gains: it makes moves undo each other, and short steps look volatile."""
        lengths = stats.rankdata(np.round(self.dt / np.median(self.dt), 6)) if self.dt.any() else 0 * self.dt
        sizes, lengths = np.abs(self._scores).mean(axis=1), lengths - lengths.mean()
        score = lengths @ sizes / max(np.linalg.norm(lengths) * sizes.std(), 1e-300)
        return max(-self.persistence, 0.0) + min(float(score), 0.0) ** 2 / 2

    @property
    def by_series(self) -> tuple[float, float]:
        """What a random effect gains in the mean and in the scale."""
        return self._between_series(self._scores), self._between_series(np.abs(self._scores))

    def _between_series(self, values: Array) -> float:
        """The likelihood ratio for series means that scatter more than chance explains, as if all were of one size."""
        if self.series is None:
            return 0.0
        _, series, counts = np.unique(self.series, return_inverse=True, return_counts=True)
        values = (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), 1e-300)
        squares = sum(np.sum(np.bincount(series, column) ** 2 / counts) for column in values.T)
        freedom = max(len(counts) - 1, 1) * values.shape[1]
        ratio = max(squares / freedom, 1.0)
        return float(freedom * (ratio - 1 - np.log(ratio)) / 2)

    @cached_property
    def _power(self) -> Array:
        """The periodogram, at two frequencies for each turn over the data. It is what a cycle would gain."""
        return np.abs(fft.rfft(self._scores, 2 * len(self.dt), axis=0)) ** 2 / len(self.dt)

    @property
    def season(self) -> float:
        """What the best cycle gains. It must stand out from the frequencies around it, as no smooth track does."""
        around = ndimage.median_filter(self._power, (_NEIGHBOURS, 1)) / np.log(2)
        return float((self._power * (self._power > _PEAK * around))[_NEIGHBOURS // 2 :].max(initial=0))

    @cached_property
    def echo(self) -> tuple[int | None, float]:
        """The season, in steps, whose earlier cycles best predict the residuals, and what they gain."""
        if self.kept is None or self._scores.shape[1] > 1:
            return None, 0.0
        scores = np.zeros(len(self.kept))
        scores[self.kept] = self._scores[:, 0]
        return echoes.strongest(scores, self.dt, self.series)

    @property
    def level(self) -> float:
        """What a smooth curve gains in the mean at a cost of 1 for each cosine, or a cycle at that of its search."""
        cosines = fft.dct(self._scores, axis=0, norm="ortho")[1:_MOST_COSINES]
        return float(max(self._power.max() - np.log(self._power.size), np.cumsum(cosines**2 / 2 - 1, axis=0).max()))

    @cached_property
    def lags(self) -> tuple[int, float]:
        """How many more lags Schwarz's criterion asks for, at least 1, and their gain if the first is free."""
        # The residuals of a stationary model add up to its gaps from its level, of which it has some lags already.
        recursion = np.append(1.0, np.negative(self.memory))
        recursion = recursion if np.all(np.abs(np.roots(recursion)) < 1) else recursion[:1]
        own, count, gaps = len(recursion) - 1, len(self.dt), signal.lfilter([1], recursion, self._scores[:, 0])
        most = own + int(np.clip(count // 10, 1, MOST_LAGS))
        if count < 2 * most + 2:
            return 1, 0.0
        past = linalg.hankel(gaps[: count - most], gaps[count - most - 1 :])[:, ::-1]
        factor = linalg.qr(np.roll(past, -1, axis=1), mode="r")[0][: most + 1]
        left = np.cumsum(factor[::-1, -1] ** 2)[::-1] + 1e-300
        gains = len(past) / 2 * np.log(left[own] / left[own + 1 :]) - np.arange(len(left) - own - 1) * np.log(count) / 2
        return int(gains.argmax()) + 1, float(gains.max())


def memory_of(model: Model, step: float) -> tuple[float, ...]:
    """A fitted design's coefficients as an autoregression at this `step`: none, or 1 for a random walk."""
    if not model.order or not with_role(model, "level"):
        return (1.0,) * model.order
    if rates := with_role(model, "reversion"):
        return (float(np.exp(-np.median(fitted_values(model, *rates)) * step)),)
    names = [name for name, declared in model.parameters.items() if declared.role is None]
    return tuple(float(np.median(values)) for values in fitted_values(model, *names))


def _gain_of_skewness(model: Model) -> float:
    """Half of Wald's statistic for the learned skewness of the noise, if it has one."""
    curves = [
        c for c in model.parameter_curves.values() if isinstance(c, Learned) and isinstance(c.constraint, Skewness)
    ]
    return sum(float(one.values[0] / one.sd(one.knots[:1])[0]) ** 2 / 2 for curve in curves for one in curve.estimates)


def _excerpt(steps: Steps) -> Steps:
    return steps.take(slice(_MOST_VALUES // (steps.y.size // steps.size)))


def _moved(steps: Steps) -> Array:
    """A held value tells nothing about the noise, and nor does a bad tick."""
    moved = np.ones(steps.size, bool) if steps.x is None else (steps.y != steps.x).reshape(steps.size, -1).any(axis=1)
    return moved & ~lone_ticks(steps).any(axis=1) | (moved.sum() < 4)
