"""Follows a model's varying parameters through data, from the past alone.

A fitted curve has seen both sides of every time, so it cannot forecast. Its seasons and the effects of covariates
are kept. The rest is replaced by its mean level plus a drifting number, which `filtering` estimates.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from .. import transitions
from ..curves import Varying
from ..curves.base import view
from ..curves.estimate import Estimate
from ..data import Trajectory
from ..data.steps import Steps, target_rows
from ..data.withheld import Withheld
from ..distributions.information import unwrap
from ..fitting.likelihood.source import moves_of
from ..interface import Model
from ..limits import require_memory
from ..parameters import Array
from . import filtering, shocks
from .filtering import GRID, Belief
from .mixtures import ROWS, WARM_UP, Mixture, batches
from .observations import fitted_end, lacks_data
from .probabilities import even_normals, is_discrete

# The filter is tuned on, and starts from, at most so many of the last fitted steps.
WINDOW = 1 << 14
# Filtering takes time in proportion to the curves that drift, the steps and the square of the columns.
_MOST_FILTERING = 1e6
_MOST_NODES = 128
_STRIDES_PER_WEIGHT = 30


@dataclass(frozen=True, eq=False)
class Track:
    """One component of a parameter that drifts: on its unconstrained scale it is `level` + `unit` * the number.

    A `linear` component moves the mean in proportion and nothing else. The filter is tuned on sums of `stride` steps.
    A track of `size` 0 is not filtered: it lifts a scale to its floor (see `shocks`).
    """

    name: str
    component: int
    level: float
    size: float
    stride: int
    unit: float = 1.0
    linear: bool = False
    prior: Any = None


def drifting_parts(model: Model) -> list[tuple[str, int, Estimate]]:
    return [
        (name, component, estimate)
        for name, curve in model.parameter_curves.items()
        if isinstance(curve, Varying) and model.fitted is not None
        for component, estimate in enumerate(curve.estimates)
        if np.ptp(estimate.values) > 0 and (estimate.p_constant or 0.0) < 0.05
    ]


def is_quick(model: Model, rows: int) -> bool:
    """Whether following the model's curves through so many rows takes seconds at most."""
    return len(drifting_parts(model)) * min(rows, WINDOW) * len(model.columns) ** 2 <= _MOST_FILTERING


def tracks_of(model: Model, data: Trajectory | None = None) -> list[Track]:
    """The components that the fit found to vary, each with the prior that predicts the fitted `data` best."""
    data = model.fitted if data is None else data
    if data is None or not (drifting := drifting_parts(model)):
        return []
    if "tracks" not in model._derived:
        steps = Tracker(model, []).read(data).steps
        tracks = [_track(model, steps, len(data) + data.skipped, *part) for part in drifting]
        tracks.sort(key=lambda track: not track.linear)
        # Until a track has been filtered, its fitted curve stands in for it.
        fitted = [_table(model, track.name, track.component, steps) - track.level for track in tracks]
        model._derived["tracks"] = Tracker(model, tracks).read(data).follow(np.array(fitted)).tracks
    return model._derived["tracks"]


def _table(model: Model, name: str, component: int, steps: Steps) -> Array:
    """A fitted curve at the steps, without its seasons and covariates."""
    estimate = model.parameter_curves[name].estimates[component]
    return np.interp(steps.time(0.5), estimate.knots, estimate.values)


def _levelled(model: Model, tracks: list[Track]) -> Any:
    """A view of the model in which each track's table is flat at its level, and certain given the constants."""
    curves = dict(model.parameter_curves)
    for track in tracks:
        estimates = list(curves[track.name].estimates)
        old = estimates[track.component]
        # The latest values say how the curve would trade off against the constants.
        latest = old.factor[-1] * (np.arange(old.factor.shape[1]) < old.shared)
        flat = Estimate.constant(track.level, latest)
        table = {name: getattr(flat, name) for name in ("knots", "values", "factor", "rough_sd", "jumps")}
        estimates[track.component] = replace(old, **table)
        curves[track.name] = curves[track.name].at_estimates(estimates)
    return view(model, parameter_curves=curves) if tracks else model


def _track(model: Model, steps: Steps, rows: int, name: str, component: int, estimate: Estimate) -> Track:
    values = _table(model, name, component, steps)
    size = max(float(values.std()), 1e-3 * float(np.ptp(estimate.values)))
    # A curve with few weights changes little from step to step, and tuning may take many steps as one.
    stride = int(np.clip(rows / (_STRIDES_PER_WEIGHT * estimate.effective_weights), 1, 1 + steps.size // 1000))
    track = Track(name, component, float(values.mean()), size, stride)
    if model.parameters[name].bounded:
        return track
    probe = Mixture(
        _levelled(model, [track]), [track], steps.take(slice(200)), size * np.array([[[-1.0], [0.0], [1.0]]])
    )
    try:
        mean, sd = probe.moments()
    except NotImplementedError:
        return replace(track, unit=2 * size)
    straight = np.abs(mean[0] - 2 * mean[1] + mean[2]).max() < 1e-4 * np.abs(mean[2] - mean[0]).max()
    linear = bool(straight and np.allclose(sd[0], sd[2], atol=0) and not is_discrete(probe.distribution, steps.y))
    # The table of a linear component is a parabola, which a grid of any width holds exactly.
    return replace(track, unit=size * (1000 if linear else 2), linear=linear)


def nodes(tracks: list[Track]) -> tuple[Array, Array]:
    """Points (tracks, nodes) and weights that integrate over one standard Normal number for each track."""
    # A mean may be less certain than the noise around it, and then takes more points.
    rules = [np.polynomial.hermite_e.hermegauss(24 if track.linear else 5 if track.size else 1) for track in tracks]
    if np.prod([len(points) for points, _ in rules], dtype=float) <= _MOST_NODES:
        weights = np.prod(list(product(*[weights / weights.sum() for _, weights in rules])), axis=1)
        return np.array(list(product(*[points for points, _ in rules]))).T, weights / weights.sum()
    return even_normals(len(tracks), _MOST_NODES), np.full(_MOST_NODES, 1 / _MOST_NODES)


class Tracker:
    """What was known about each track after each step of `data`. Series share their curves, so all inform it.

    Its `model` has each track at its level, and the drifts move it from there.
    """

    def __init__(self, model: Model, tracks: list[Track]) -> None:
        self.model, self.tracks = _levelled(model, tracks), list(tracks)
        self.beliefs: dict[int, Belief] = {}
        # For a track that lifts a scale: some times, and the floor under the scale's table from each on.
        self.floors: dict[int, tuple[Array, Array]] = {}

    def history(self, steps: int) -> int:
        """How far back a model with memory starts, when there are so many `steps`."""
        # Its filter runs again for each node of the tracks, so beside them it starts no earlier than they do.
        return WINDOW if self.tracks else steps

    def read(self, data: Trajectory, window: int | None = None) -> "Tracker":
        """Takes the steps after the fitted period, and the last `window` of those within it."""
        model, tracks = self.model, self.tracks
        moves = moves_of(model, model.steps(data), fitted_end(model))
        ends = data.t[target_rows(data, model.order)][moves.rows]
        order = np.argsort(ends, kind="stable")
        # A bad tick tells nothing of the parameters.
        if data.series is None and model.report and model.report.outliers:
            order = order[~np.isin(moves.steps.time(1.0)[order], [time for time, _ in model.report.outliers])]
        order = order[max(np.count_nonzero(ends <= fitted_end(model)) - (WINDOW if window is None else window), 0) :]
        require_memory(
            len(order) * (len(GRID) + 30 * len(tracks)), f"Filtering {len(order):,} steps", "Pass less data at a time."
        )
        # The steps stay series by series, as a model with memory needs them. `order` sorts them by time.
        rows = np.sort(order)
        self.steps, self.order, self.times = moves.steps.take(rows), np.searchsorted(rows, order), ends[order]
        return self

    def follow(self, drifts: Array | None = None, earlier: "Tracker | None" = None) -> "Tracker":
        """Filters one track at a time, given the others' last `drifts`, and tunes them if they have no priors yet.

        It goes on from what an `earlier` tracker knew.
        """
        gaps = np.diff(self.times, prepend=earlier.times[-1] if earlier else self.times[0])
        untuned = self.tracks[0].prior is None
        drifts = np.zeros((len(self.tracks), self.steps.size)) if drifts is None else drifts
        for _ in range(min(len(self.tracks), 2)):
            for number, track in enumerate(self.tracks):
                table = self._log_likelihoods(number, drifts)[self.order]
                if untuned:
                    starts = np.arange(0, len(gaps), track.stride)
                    sums, lengths = np.add.reduceat(table, starts), np.add.reduceat(gaps, starts)
                    track = replace(track, prior=filtering.tune(sums, lengths, track.size / track.unit))
                start = earlier.beliefs[number].take(np.array([-1])) if earlier else None
                self.tracks[number], self.beliefs[number] = track, filtering.run(table, gaps, track.prior, start)
                # Errors from the prediction are too large for the other tracks to learn the noise from, and those
                # from the update too small. Half way is right to first order.
                values = self.beliefs[number].value
                drifts[number, self.order] = track.unit * (values[:-1] + values[1:]) / 2
        if earlier:
            self.times = np.append(earlier.times, self.times)
            for number, belief in self.beliefs.items():
                parts = zip(earlier.beliefs[number], belief)
                self.beliefs[number] = Belief(*(np.concatenate([old, new[..., 1:]], -1) for old, new in parts))
        return self

    def known(self, number: int, origins: Array, targets: Array) -> Belief:
        """A track's state at the times `targets`, given the steps that had ended at `origins`."""
        if number in self.floors:
            (times, floors), track = self.floors[number], self.tracks[number]
            last = np.searchsorted(times, origins, side="right") - 1
            floor = np.where(last < 0, -np.inf, floors[last] - (origins - times[last]) / track.prior[1])
            lift = np.maximum(floor - self.table(track.name, track.component, origins, targets), 0.0)
            return Belief(np.outer([1, 0, 0], lift), np.zeros((3, 3, len(lift))))
        seen = np.searchsorted(self.times, origins, side="right")
        gaps = np.where(seen > 0, targets - self.times[seen - 1], 0.0)
        return self.beliefs[number].take(seen).after(gaps, self.tracks[number].prior)

    def table(self, name: str, component: int, origins: Array, targets: Array) -> Array:
        """What was expected of a curve at the `targets`, without its seasons, its covariates and its floor."""
        estimate = self.model.parameter_curves[name].estimates[component]
        values = np.interp(targets, estimate.knots, estimate.values)
        for number, track in enumerate(self.tracks):
            if (track.name, track.component) == (name, component) and track.size:
                values += track.unit * np.asarray(self.known(number, origins, targets).value)
        return values

    def drifts(self, origins: Array, targets: Array, points: Array) -> Array:
        """The drifts (tracks, nodes, targets) at the standard Normal `points` of what is `known`."""
        result = np.empty((*points.shape, len(targets)))
        for number, track in enumerate(self.tracks):
            belief = self.known(number, origins, targets)
            result[number] = track.unit * (
                np.asarray(belief.value) + np.sqrt(belief.variance) * points[number, :, None]
            )
        return result

    def _log_likelihoods(self, number: int, drifts: Array) -> Array:
        """The log-likelihood (steps, grid) of each step at each value of one track."""
        track, table = self.tracks[number], np.empty((self.steps.size, len(GRID)))
        values = np.array([0.0, track.size]) if track.linear else track.unit * GRID
        pieces = transitions.pieces_for(self.model, self.steps, ROWS, coarse=True)
        for kept in batches(self.model, self.steps, len(values), may_forget=True):
            early = min(kept.start, WARM_UP) * transitions.remembers(self.model, self.steps)
            rows = slice(kept.start - early, kept.stop)
            steps, moved = self.steps.take(rows), drifts[:, None, rows].repeat(len(values), 1)
            moved[number] = values[:, None]
            mixture = Mixture(self.model, self.tracks, steps, moved, pieces=pieces)
            if track.linear:
                mean, sd = mixture.moments()
                outcomes = np.asarray(unwrap(mixture.distribution)[1](steps.y))
                means = mean[0] + (mean[1] - mean[0]) * (GRID * track.unit / track.size)[:, None, None]
                part = -np.nansum(((outcomes.reshape(steps.size, -1) - means) / sd[0]) ** 2, axis=-1).T / 2
            else:
                # A step that is impossible at some values must not spoil the cubics through the others.
                logs = np.nan_to_num(mixture.log_probs().T, nan=-1e300, neginf=-1e300)
                part = np.maximum(logs - logs.max(axis=1, keepdims=True), -1e8)
            table[kept] = part[early:]
        return table


def track(model: Model, data: Trajectory) -> Tracker:
    """The tracker of `data`, with one more track for each scale that a shock lifts above what the filter expects."""
    tracker, end = _filtered(model, data), fitted_end(model)
    if not (scales := shocks.scales(model)):
        return tracker
    # A saved model keeps the floors at the end of its data, and how long they last.
    saved = model._derived.get("floors") if data.t.max() >= end else None
    times, peaks = np.array([end]), np.full((1, len(scales)), -np.inf) if saved is None else saved[0][None]
    is_known = isinstance(data, Withheld) or data is model.fitted and saved is not None
    if not is_known and len(data) > model.order * len(data.series_rows()):
        own_times, own_peaks = _peaks(model, tracker, data, scales)
        order = np.argsort(times := np.append(times, own_times), kind="stable")
        times, peaks = times[order], np.vstack([peaks, own_peaks])[order]
    memory = saved[1] if saved else shocks.MEMORY * _usual_gap(model.fitted or data)
    floors = np.column_stack([shocks.floors(times, column, memory) for column in peaks.T])
    if data is model.fitted:
        times, floors = times[-1:], floors[-1:]
        model._derived["floors"] = floors[0], memory
    later = times >= min(end, data.t.max())
    for (name, component), floor in zip(scales, floors.T):
        if (floor[later] > tracker.table(name, component, times[later], times[later])).any():
            tracker.floors[len(tracker.tracks)] = times, floor
            tracker.tracks.append(Track(name, component, 0.0, 0.0, 1, prior=np.array([0.0, memory, 0.0, memory])))
    return tracker


def _usual_gap(data: Trajectory) -> float:
    gaps = np.diff(data.t[-WINDOW:])
    return float(gaps[gaps > 0].mean())


def _peaks(model: Model, tracker: Tracker, data: Trajectory, scales: list[tuple[str, int]]) -> tuple[Array, Array]:
    """When the recent steps end, and the floors (steps, scales) that they set."""
    series = len(data.series_rows())
    recent = Tracker(model, []).read(data, min(10 * shocks.MEMORY * series, WINDOW))
    ends = recent.times[np.argsort(recent.order)]
    parts = [np.zeros((0, len(scales)))]
    # Within the fitted period the curves stand in for the filter, whose beliefs there a model does not keep.
    fitted = ends <= fitted_end(model)
    for own, chosen in ((recent, fitted), (tracker, ~fitted)):
        steps, targets = recent.steps.take(chosen), ends[chosen]
        for rows in batches(model, steps, 1) if steps.size else ():
            some, centre = steps.take(rows), np.zeros((len(own.tracks), 1))
            pieces = transitions.pieces_for(own.model, some, ROWS, coarse=True)
            mixture = Mixture(own.model, own.tracks, some, own.drifts(some.t, targets[rows], centre), pieces=pieces)
            heights = shocks.heights(mixture, series)
            parts.append(np.column_stack([heights[:, k] + own.table(n, k, some.t, targets[rows]) for n, k in scales]))
    return np.append(ends[fitted], ends[~fitted]), np.vstack(parts)


def _filtered(model: Model, data: Trajectory) -> Tracker:
    """The filter of `data`. For the fitted data, or what follows them, it starts from the state at their end."""
    fitted, end = model.fitted, fitted_end(model)
    if fitted is None or not drifting_parts(model):
        return Tracker(model, [])
    if data is fitted and not isinstance(data, Withheld) and "beliefs" not in model._derived:
        tracker = Tracker(model, tracks_of(model)).read(data).follow()
        # What was known at the end of each series is all that a forecast needs.
        seen = np.unique(
            np.searchsorted(tracker.times, data.t[[rows.stop - 1 for rows in data.series_rows()]], "right")
        )
        beliefs = [tuple(belief.take(np.union1d(0, seen))) for belief in tracker.beliefs.values()]
        model._derived["beliefs"] = tracker.times[seen[seen > 0] - 1], beliefs
    is_own = data is fitted or isinstance(data, Withheld)
    if not is_own and (not isinstance(fitted, Withheld) or data.t.min() <= fitted.t.min() or data.t.max() < end):
        own = data[data.t <= end] if isinstance(fitted, Withheld) else fitted
        return Tracker(model, tracks_of(model, own)).read(data).follow()
    if "beliefs" not in model._derived:
        raise lacks_data(model, "After a change of the weights, or for a very large model, a forecast")
    earlier = Tracker(model, tracks_of(model))
    earlier.times, beliefs = model._derived["beliefs"]
    earlier.beliefs = {number: Belief(*belief) for number, belief in enumerate(beliefs)}
    if data.t.max() <= end or not (later := Tracker(model, earlier.tracks).read(data, window=0)).steps.size:
        return earlier
    return later.follow(earlier=earlier)
