"""Forward selection of a curve's local features by their posterior odds, with moves and backward elimination.

The priors and margins here were tuned on the benchmark curves.
"""

from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...parameters import Array
from .features import SHARP, WIDTHLESS, Feature, shapes
from .linear import Assessment, LinearModel, Solution
from .scan import CoupledScan, Scan
from .steps import evident_steps

_MOST_FEATURES, _CELLS_PER_FEATURE = 40, 8
# Minus the log prior odds of one more feature of a kind, somewhere. Choosing where and how wide is charged apart.
_KIND_PRIOR = {"step": 1.8, "decay": 2.5, "rise": 4.0, "cusp": 2.5, "bump": 2.5, "ramp": 2.3, "bend": 2.8, "kink": 3.0}
_TREND = Feature("trend", occam=1.5)
# Widths are log-uniform over this many factors of e.
_WIDTH_RANGE = 5.0
# How far behind in log odds a trial may be and yet be followed up, and how many additions in a row may lose.
_PROMISING, _MOST_LOSSES = 5.0, 2
# No path is followed further behind. In 350 searches among weak steps and bumps, none came back from 3 to a lead of 1.
_RECOVERABLE = 4.0
# A random process stays as rough beside any feature, so there each must pay alone, and a trial may be less far behind.
_BESIDE_RANDOM = 2.0
# By how much `log_odds_with` may differ from the full assessment.
_GUESS_ERROR = 0.4
# The log odds that a moved feature may lose, and the first Occam factor of a step that replaces bursts.
_MOVE_SLACK, _STEP_OCCAM = 3, 8.0
# A ramp over fewer steps than this may be a step. An excursion ends where it falls to this share of its peak.
_SHORT_RAMP, _EXCURSION_END = 200, 0.4
# The pattern search: its rounds, the range of the factor on a stride, and the factor above which that has settled.
_ROUNDS, _SHRINK, _GROW, _SETTLED = 5, 0.3, 1.5, 0.6
# For each kind, the kinds that it is mistaken for, with their shift and width in its own widths.
_RIVALS = {
    "step": (("decay", 0, 0.2), ("ramp", 0, 0.005)),
    "decay": (("cusp", 0.3, 0.6), ("step", 0, 1)),
    "rise": (("cusp", -0.3, 0.6), ("step", 0, 1)),
    "cusp": (("bump", 0, 1.0), ("decay", -0.5, 1.6)),
    "bump": (("cusp", 0, 1.1), ("decay", -1.0, 2.0)),
    "ramp": (("step", 0, 1), ("bend", 0, 0.7)),
    "bend": (("step", 0, 1), ("ramp", 0, 1.4)),
    "kink": (),
}


def first_steps(spline: Assessment) -> tuple[Feature, ...]:
    """Steps to start a selection from, in place of an adaptive spline."""
    return tuple(replace(step, occam=_STEP_OCCAM) for step in evident_steps(spline.solution)[:_MOST_FEATURES])


def extended(start: Assessment) -> Assessment:
    """Adds features while they pay. Those that pay only together are found by going on for a while at a loss."""
    scan = (Scan if start.model.working.coupling is None else CoupledScan)(start.model)
    best, path, losses = start, start, 0
    most = min(_MOST_FEATURES, len(start.model.score) // _CELLS_PER_FEATURE)
    most_losses = 0 if (is_random := start.model.working.is_random) else _MOST_LOSSES
    while len(path.features) < most and losses <= most_losses and (proposals := scan.propose(path.solution)):
        guesses = path.log_odds_with(proposals)
        least = best.log_odds - (_BESIDE_RANDOM if is_random else _PROMISING + 1)
        hopeful = compress(proposals, guesses > max(guesses.max(), least) - _GUESS_ERROR)
        trials = [path.model.assess((*path.features, new)) for new in hopeful]
        if not trials or (trial := max(trials, key=lambda one: one.log_odds)).log_odds < least:
            break
        path, losses = _moved(trial.converged(), len(path.features)), losses + 1
        if (winner := _better(best, path)) is not best:
            best = path = _with_plateau(_with_steps(winner))
            losses = 0
        elif path.log_odds < best.log_odds - _RECOVERABLE:
            break
    return revised(best) if len(best.features) > 1 and best is not start else best


def revised(best: Assessment) -> Assessment:
    """Moves each feature given the others, drops those that no longer pay, and tries steps and a trend."""
    for number in range(len(best.features)):
        # Occam factors are estimated anew with each move, so a small loss may be no loss at all.
        moved = _moved(best, number).converged()
        same_kind = moved.features[number].kind == best.features[number].kind
        best = moved if moved.log_odds > best.log_odds - _MOVE_SLACK * same_kind else best
    best = _with_plateau(_with_steps(pruned(best)))
    if all(feature.kind != "trend" for feature in best.features):
        best = _better(best, best.model.assess((_trend(best.model, best.features), *best.features)))
    return best


def pruned(best: Assessment) -> Assessment:
    """Drops the features that no longer pay."""
    for feature in best.features:
        best = _better(best, best.model.assess([other for other in best.features if other is not feature]))
    return best


def _better(best: Assessment, trial: Assessment) -> Assessment:
    trial = trial.converged() if trial.log_odds > best.log_odds - _PROMISING else trial
    return trial if trial.log_odds > best.log_odds else best


def _trend(model: LinearModel, others: tuple[Feature, ...]) -> Feature:
    size = Solution(model, others, model.smoother.flat.prior(0)).gains(model.column(_TREND)[None])[2]
    return replace(_TREND, size=float(size[0]))


def _moved(now: Assessment, number: int, change_kind: bool = True) -> Assessment:
    """The assessment with one feature at its best position and width."""
    feature, before, after = now.features[number], now.features[:number], now.features[number + 1 :]
    if feature.kind == "trend":
        return now.model.assess((*before, _trend(now.model, before + after), *after))
    rest = Solution(now.model, before + after, now.solution.prior)
    moved = (alternatives(feature, rest)[0] if change_kind else _refined(feature, rest)).best
    return now.model.assess((*before, moved, *after))


def at_best_place(now: Assessment, number: int) -> Assessment:
    """The assessment with one feature, which is far from it, at the best position and width of its kind."""
    for _ in range(2):
        now = _moved(now, number, change_kind=False).converged()
    return now


def _with_steps(now: Assessment) -> Assessment:
    """Tries a step in place of each short ramp. Seen from the ramp, the working model would undervalue it."""
    grid = now.model.working.grid
    for ramp in (feature for feature in now.features if feature.kind in ("ramp", "bend")):
        if grid.counts[np.abs(grid.u - ramp.position) < ramp.width].sum() < _SHORT_RAMP:
            step = Feature("step", ramp.position, 1.0, ramp.size, ramp.occam, (ramp.width / 4, 0.0))
            trial = now.model.assess([*(other for other in now.features if other is not ramp), step]).converged()
            now = _better(now, at_best_place(trial, len(trial.features) - 1))
    return now


def _with_plateau(now: Assessment) -> Assessment:
    """Tries two steps in place of the bursts that make up an excursion. No single move leads there."""
    model, grid, tried = now.model, now.model.working.grid, set()
    bursts = {f: w for f, w in zip(now.features, now.solution.weights[1:]) if f.kind in ("cusp", "bump", *SHARP[1:])}
    excursion = np.abs(sum((weight * model.column(burst) for burst, weight in bursts.items()), np.zeros(len(grid))))
    for burst in bursts:
        peak = grid.cell(burst.position + burst.width / 4 * {"decay": 1, "rise": -1}.get(burst.kind, 0))
        outside = np.flatnonzero(excursion < _EXCURSION_END * excursion[peak])
        before, after = outside[outside < peak], outside[outside > peak]
        if not len(before) or not len(after):
            continue
        low, high, cells = grid.bounds[before[-1] + 1], grid.bounds[after[0]], slice(before[-1], after[0])
        inside = frozenset(f for f in bursts if low - f.width / 2 <= f.position <= high + f.width / 2)
        if inside in tried or len(inside) == 1 and burst.kind != "bump":
            continue
        tried.add(inside)
        spread = ((high - low) / 20, 0.0)
        steps = [Feature("step", end, 1.0, excursion[peak], _STEP_OCCAM, spread) for end in (low, high)]
        trial = model.assess([*(other for other in now.features if other not in inside), *steps]).converged()
        strength = excursion[cells] ** 2 @ model.smoother.information[cells] / model.working.dispersion
        if trial.evidence > now.evidence - 2 * _PROMISING - 0.1 * strength:
            for number in (-2, -1):
                trial = _moved(trial, len(trial.features) + number, change_kind=False).converged()
            if (winner := _better(now, trial)) is not now:
                return winner
    return now


class Lattice(NamedTuple):
    """Features of one kind near the `best`: their weighted columns (count, cells), and their log posterior masses."""

    best: Feature
    curves: Array
    log_masses: Array


def alternatives(feature: Feature, rest: Solution) -> list[Lattice]:
    """The feature refined given the `rest`, and the kinds that it could be mistaken for, most probable first."""
    options = [_refined(feature, rest)]
    own = options[0].best
    for kind, shift, factor in _RIVALS[own.kind]:
        if not own.jump or kind in SHARP:
            position = float(np.clip(own.position + shift * own.width, 0, 1))
            width = 1.0 if kind in WIDTHLESS else own.width * factor
            spread = (own.spread[0], 0.6) if own.kind in SHARP and kind in SHARP else (0.0, 0.0)
            options.append(_refined(Feature(kind, position, width, spread=spread, jump=own.jump), rest))
    return sorted(options, key=lambda option: -np.logaddexp.reduce(option.log_masses))


def _refined(feature: Feature, rest: Solution) -> Lattice:
    """A pattern search for the position and the log width, on a lattice whose strides adapt to their uncertainty.

    The last lattice also integrates over them, which gives the Occam factor.
    """
    grid, kind, position, width = rest.model.working.grid, feature.kind, feature.position, feature.width
    sharp, has_width, cell = kind in SHARP, kind not in WIDTHLESS, grid.cell(position)
    finest = max(grid.widths[cell] / grid.counts[cell] / (1 if sharp else 8), 1e-9)
    # A feature spans a few steps at least: a single odd value is an outlier.
    narrowest, widest = grid.widths[cell] * max(0.4, 2.5 / grid.counts[cell]), 1.0 if sharp else 0.3
    half = 0 if feature.jump else 6 if kind == "step" else 3
    lattice = np.reshape(np.meshgrid(np.arange(-half, half + 1.0), np.arange(-2.0, 3) if has_width else [0.0]), (2, -1))
    usual = {"step": grid.widths[cell], "kink": 0.02}.get(kind, width * (0.1 if sharp else 0.25))
    stride, width_stride = max(feature.spread[0] or usual, finest), feature.spread[1] or 0.35
    for attempt in range(_ROUNDS):
        positions, widths = position + stride * lattice[0], width * np.exp(width_stride * lattice[1])
        valid = (positions >= 0) & (positions <= 1) & (widths >= min(narrowest, width)) & (widths <= max(widest, width))
        valid |= ~lattice.any(axis=0)
        positions, widths, offsets = positions[valid], widths[valid], lattice[:, valid]
        if feature.jump:
            columns = np.stack([replace(feature, width=w).column(grid) for w in widths])
        else:
            columns = shapes(kind, positions, widths, grid)
        gains, weights, sizes = rest.gains(columns)
        log_masses = gains + np.log(stride * (width_stride / _WIDTH_RANGE if has_width else 1.0)) - _KIND_PRIOR[kind]
        best, masses = int(gains.argmax()), np.exp(gains - gains.max())
        position, width = float(positions[best]), float(widths[best])
        scatter = np.sqrt((offsets - offsets[:, best, None]) ** 2 @ masses / masses.sum())
        at_rim = np.abs(offsets[:, best]) >= (max(half, 1), 2)
        factors = np.where(at_rim, _GROW, np.clip(scatter, _SHRINK, _GROW))
        next_stride = stride if feature.jump else max(stride * factors[0], finest)
        next_width_stride = float(np.clip(width_stride * factors[1], 0.005, 0.6)) if has_width else width_stride
        resolved = not at_rim.any() and next_stride > _SETTLED * stride and next_width_stride > _SETTLED * width_stride
        stride, width_stride = min(next_stride, 0.1), next_width_stride
        if resolved or (attempt and gains[best] < 1):
            break
    occam = float(gains[best] - np.logaddexp.reduce(log_masses))
    moved = Feature(kind, position, width, float(sizes[best]), occam, (stride, width_stride), feature.jump)
    return Lattice(moved, columns * weights[:, None], log_masses)
