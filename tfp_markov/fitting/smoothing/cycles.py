"""Finds cycles in the periodogram of a curve's scores, taken at the data's own resolution.

Frequencies are in turns over the span of the data. The thresholds were tuned on the benchmark curves.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import scipy.fft

from ...curves.terms import Cycle
from ...parameters import Array
from .grid import Grid

MOST_HARMONICS = 32
_MOST_BINS = 1 << 20
# Frequencies closer than this cannot be told apart.
RESOLUTION = 0.5
# The first band of the background starts at this frequency. Each is wider by a factor, and by at least so many turns.
_FIRST_BAND, _BAND_GROWTH, _NARROWEST_BAND = 1.5, 1.6, 9
# The contrast that a harmonic must pay for its weights: to hint at a calendar cycle, and to join a cycle.
_HINT_COST, _HARMONIC_COST = 1.5, 2.2
# What must be left after that for a cycle to be tried, and for one to be widened.
_TRY_MARGIN, _WIDEN_MARGIN = 4, 3
# Noise takes three of `MOST_HARMONICS` beyond this contrast about once in 10,000 times.
_CLEAR = 6
# The share of a peak's power that is left a quarter of a turn beside it.
_PEAK_SHARE = 0.8
# The contrast at which a subharmonic becomes the fundamental, and the most that one harmonic counts for.
_FUNDAMENTAL, _MOST_WORTH = 10, 30
# Minus the log prior odds of a cycle at a frequency of 1, and the extra charge that falls with the number of turns.
_CYCLE_PRIOR, _FEW_TURNS = 5.0, 8
# The share by which a period may be out, and the prior variance of each way in which a cycle's size may drift.
_PERIOD_ERROR, _DRIFT_VARIANCE = 0.03, 0.1
# A cycle is linearised anew once its shape has changed by this share, or its period by this share of its prior error.
_RESHAPED, _RETIMED = 0.25, 0.05


class Periodogram:
    """The `power` of a curve's scores, which has mean 1 where there is only noise.

    `parts` yields times and their scores, whose squares add up to `information`. They are binned by about a `step`.
    """

    def __init__(self, grid: Grid, step: float, parts: Iterable[tuple[Array, Array]], information: float) -> None:
        # Bins of a broken number of steps would hold more and fewer in turn, and that beat would pass for a cycle.
        width = step * np.ceil(grid.length / step / _MOST_BINS)
        binned = np.zeros(size := int(grid.length / width + 0.5) + 1)
        for times, scores in parts:
            bins = ((times - grid.edges[0]) * (1 / width) + 0.4999).astype(np.intp)
            binned[bins.min() : bins.max() + 1] += np.bincount(bins - bins.min(), scores)
        padded = scipy.fft.next_fast_len(size * (8 if size <= 1 << 12 else 4 if size <= 1 << 16 else 2), real=True)
        transform = scipy.fft.rfft((binned / np.sqrt(information)).astype(np.float32), padded)
        self.power = np.square(transform.real) + np.square(transform.imag)
        self.fastest, self.turns_per_bin = grid.length / width / 2, grid.length / width / padded
        # The background is the median over bands that widen with the frequency; a rough curve raises it.
        ends = [max(int(_FIRST_BAND / self.turns_per_bin), 1)]
        while ends[-1] < len(self.power):
            ends.append(int(max(_BAND_GROWTH * ends[-1], ends[-1] + _NARROWEST_BAND / self.turns_per_bin)))
        bands = [self.power[low:high][:: 1 + (high - low) // 500] for low, high in zip(ends, ends[1:])] or [np.ones(1)]
        self.levels = np.maximum([np.sort(band)[len(band) // 2] / np.log(2) for band in bands], 1.0)
        self.middles = np.sqrt(np.multiply(ends[:-1], ends[1:])) * self.turns_per_bin if len(ends) > 1 else np.ones(1)
        self.ends = np.array(ends)

    def at(self, turns: Array) -> Array:
        return self.power[np.minimum(np.round(turns / self.turns_per_bin).astype(int), len(self.power) - 1)]

    def contrast(self, turns: Array) -> Array:
        """The power over its background."""
        background = np.exp(np.interp(np.log(turns), np.log(self.middles), np.log(self.levels)))
        return np.where(turns <= self.fastest * 1.001, self.at(turns) / background, 0.0)

    def shows(self, turns: float, taken: Array) -> bool:
        """Whether the first three harmonics of a frequency stand out, apart from those `taken`."""
        contrasts = self.contrast(turns * untaken(np.arange(1, 4), turns, taken))
        return bool(np.cumsum(contrasts - _HINT_COST).max(initial=0) > _TRY_MARGIN)

    def shows_lines(self, turns: float, taken: Array, slowest: float) -> bool:
        """Whether three harmonics from `slowest` on are clear peaks, and no higher frequency shares them.

        A weekend that changes the shape of the day shows only beside the day's harmonics.
        """
        orders = untaken(np.arange(1, MOST_HARMONICS + 1), turns, taken)
        orders = orders[(orders * turns >= slowest) & (self.contrast(orders * turns) > _CLEAR)]
        # What leaks from a peak between two harmonics is no peak of its own.
        around = np.arange(-turns / 2, turns / 2, self.turns_per_bin)
        lines = [k for k in orders if self.at(k * turns) > _PEAK_SHARE * self.at(k * turns + around).max()]
        return bool(turns > _FEW_TURNS / 2 and len(lines) >= 3 and np.gcd.reduce(lines) == 1)

    def peak(self, taken: Array, slowest: float, fastest: float) -> float | None:
        """The frequency of the most promising new cycle, from `slowest` to `fastest` and away from those `taken`."""
        power = self.power.copy()
        power[: int(slowest / self.turns_per_bin)] = 0
        power[int(min(fastest / self.turns_per_bin, len(power))) :] = 0
        for turns in taken:
            # Peaks close beside a cycle only say that its size or phase drifts.
            near = np.clip(_PERIOD_ERROR * turns, 0.7, 5.0)
            power[max(int((turns - near) / self.turns_per_bin), 0) : int((turns + near) / self.turns_per_bin) + 1] = 0
        best = np.array([low + power[low:high].argmax() for low, high in zip(self.ends, self.ends[1:])], int)
        best = best[power[best] > cycle_occam(best * self.turns_per_bin) + _TRY_MARGIN]
        turns = best * self.turns_per_bin
        contrast = self.contrast(turns)
        # Among few slow frequencies the background is uncertain, so the evidence gets to decide more of them.
        promising = contrast > np.minimum(np.log(turns) + 2.5, 20) + 2.0 * (turns > 60)
        if not promising.any():
            return None
        chosen = best[promising][np.argmax((np.log(power[best]) + np.log(contrast))[promising])]
        around = np.log(self.power[np.minimum([chosen - 1, chosen, chosen + 1], len(power) - 1)] + 1e-30)
        bend = around[0] - 2 * around[1] + around[2]
        shift = np.clip((around[0] - around[2]) / (2 * bend), -1, 1) if bend < 0 else 0
        # The peak may be a higher harmonic of a cycle whose first is weaker.
        options = (chosen + shift) * self.turns_per_bin / np.array([4, 3, 2, 1])
        free = (np.abs(options[:, None] - taken) > 1).all(axis=1) & (options > max(slowest / 4 + 2, 4))
        return float(np.append(options[free & (self.contrast(options) > _FUNDAMENTAL)], options[-1])[0])

    def harmonics(self, turns: float, present: Array, taken: Array, at_least: int) -> Array:
        """The harmonics of a cycle that are worth weights: those `present`, and more as far as the power lasts."""
        orders = np.arange(1, MOST_HARMONICS + 1)
        orders = orders[orders * turns <= max(self.fastest * 1.001, turns)]
        orders = untaken(orders, turns, taken)
        fresh = orders[orders > present.max(initial=0)]
        if not len(fresh):
            return present
        strength = self.at(fresh * turns) ** 0.25 * self.contrast(fresh * turns) ** 0.75
        worth = np.cumsum(np.minimum(strength, _MOST_WORTH) - _HARMONIC_COST)
        count = int(worth.argmax()) + 1 if worth.max() > (_WIDEN_MARGIN if len(present) else 0) else 0
        count += count // 2
        return np.concatenate([present, fresh[: max(count, at_least - len(present))]]).astype(int)


def cycle_occam(turns: Array | float) -> Array:
    """Minus the log prior odds of a cycle of about this frequency, where frequencies are log-uniform.

    A few turns cost extra, since any smooth curve may look like them.
    """
    return np.log(np.maximum(turns, 1.0)) + _CYCLE_PRIOR + _FEW_TURNS / np.maximum(turns, 1.0)


def untaken(harmonics: Array, turns: float, taken: Array) -> Array:
    """Those harmonics of a frequency that the data can tell from all the frequencies `taken`."""
    return harmonics[(np.abs(harmonics[:, None] * turns - taken) > RESOLUTION).all(axis=1)]


def new_cycle(period: float, grid: Grid, found: bool, harmonics: Array, variance: float) -> Cycle:
    """A cycle whose harmonics have this prior variance. Its period may be out by half a turn over the data, or 3%."""
    shape, error = np.zeros(2 * len(harmonics)), min(RESOLUTION * period / grid.length, _PERIOD_ERROR)
    variances = np.append(shape + variance, [_DRIFT_VARIANCE] * 3 + [error**2])
    # Where the data lie in clusters, a change of size that is not centred on them could stand in for the size itself.
    means = tuple(np.average(np.polynomial.legendre.legvander(2 * grid.u - 1, 3), 0, grid.masses)[1:].tolist())
    centre, reach = float(grid.time(0.5)), grid.length / 2
    return Cycle(period, centre, reach, found, harmonics, shape, swell_means=means, variances=variances)


def with_harmonics(cycle: Cycle, weights: Array, harmonics: Array, variance: float) -> tuple[Cycle, Array]:
    """The cycle and its weights with more harmonics, which start at zero with this prior variance."""
    old, more = len(cycle.harmonics), len(harmonics) - len(cycle.harmonics)

    def widened(values: Array, fill: float) -> Array:
        return np.insert(values, [old] * more + [2 * old] * more, fill)

    shape, variances = widened(cycle.shape, 0.0), widened(cycle.variances, variance)
    return replace(cycle, harmonics=harmonics, shape=shape, variances=variances), widened(weights, 0.0)


def needs_retiming(cycle: Cycle, weights: Array) -> bool:
    """Whether the weights have moved so far that the cycle's extra features no longer describe it."""
    waves = weights[: -Cycle.EXTRAS]
    reshaped = np.linalg.norm(cycle.shape - waves) > _RESHAPED * np.linalg.norm(waves)
    return bool(reshaped or abs(weights[-1]) * cycle.harmonics.max() > _RETIMED * np.sqrt(cycle.variances[-1]))


def retimed(cycle: Cycle, weights: Array, reshape: bool = True) -> tuple[Cycle, Array]:
    """The cycle with what was learned about its period, and optionally its shape, taken in."""
    limit = np.sqrt(cycle.variances[-1])
    period = cycle.period / (1 + float(np.clip(weights[-1], -limit, limit)))
    shape = weights[: -Cycle.EXTRAS].copy() if reshape else cycle.shape
    return replace(cycle, period=period, shape=shape), np.append(weights[:-1], 0.0)
