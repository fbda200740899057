"""Follows a model's varying parameters through data, from the past alone.

A fitted curve has seen both sides of every time, so it cannot forecast. Its seasons and the effects of covariates
are kept, and the rest is held at its mean level. A `Volatility` then moves the noise from there, and `filtering`
estimates the drift of each other component.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .. import transitions
from ..curves import Learned
from ..curves.base import view
from ..data import Trajectory
from ..data.steps import Steps, target_rows
from ..data.withheld import Withheld, same_data
from ..distributions import noise
from ..distributions.information import unwrap
from ..interface import Model, with_role
from ..limits import require_memory
from ..parameters import Array, Correlation
from . import carrying, drifts, filtering, holds, volatility
from .drifts import Track
from .filtering import GRID, Belief
from .mixtures import ROWS, WARM_UP, Mixture, batches
from .observations import fitted_end, lacks_data
from .probabilities import even_normals
from .volatility import Volatility

# The filter is tuned on, and starts from, at most so many of the last fitted steps.
WINDOW = 1 << 14
# Filtering takes time in proportion to the tracks, the steps and the square of the columns.
_MOST_FILTERING = 1e6
_MOST_NODES = 128
_RULE, _FINE_RULE = map(np.polynomial.hermite_e.hermegauss, (5, 24))
# In `model._derived`, this marks a model from a file that knew no `Volatility`. It keeps its forecasts until refitted.
ONLY_TRACKS = "tracks"
# However calm the fitted data, the track of a scale has a rough part of this size and of so many steps' length.
# That costs about 0.002 in log score where the scale is constant, and follows a tripling within some 20 steps.
_LEAST_DRIFT, _LEAST_DRIFT_STEPS = 0.08, 50


@dataclass(frozen=True, eq=False)
class State:
    """A tuned filter, and what it knew before any step and after the steps that ended at the `times`.

    `beliefs` has a mean and a covariance for each track. The `volatility` stands in for the parameters that have
    `levels`, and `memory` holds its states.
    """

    tracks: list[Track] = field(default_factory=list)
    levels: dict[str, Array] = field(default_factory=dict)
    volatility: Volatility | None = None
    times: Array = field(default_factory=lambda: np.zeros(0))
    beliefs: list[tuple[Array, Array]] = field(default_factory=list)
    memory: Array = field(default_factory=lambda: np.zeros((1, 0)))

    @property
    def time(self) -> float:
        return float(self.times[-1]) if len(self.times) else -np.inf

    def at(self, times: Any) -> State:
        """Only what was known at these times."""
        seen = np.union1d(0, np.searchsorted(self.times, times, "right"))
        beliefs = [(mean[..., seen], covariance[..., seen]) for mean, covariance in self.beliefs]
        return replace(self, times=self.times[seen[1:] - 1], beliefs=beliefs, memory=self.memory[seen])

    def then(self, later: State) -> State:
        """Joined with a state that began where this one ends."""
        beliefs: list[Any] = [
            tuple(np.concatenate([old, new[..., 1:]], -1) for old, new in zip(*pair))
            for pair in zip(self.beliefs, later.beliefs)
        ]
        memory = np.vstack([self.memory, later.memory[1:]])
        return replace(self, times=np.append(self.times, later.times), beliefs=beliefs, memory=memory)


def nodes(tracks: list[Track]) -> tuple[Array, Array]:
    """Points (tracks, nodes) and weights that integrate over one standard Normal number for each track."""
    # A mean may be less certain than the noise around it, and then takes more points.
    rules = [_FINE_RULE if track.linear else _RULE for track in tracks]
    if np.prod([len(points) for points, _ in rules], dtype=float) <= _MOST_NODES:
        weights = np.prod(list(product(*[weights / weights.sum() for _, weights in rules])), axis=1)
        return np.array(list(product(*[points for points, _ in rules]))).T, weights / weights.sum()
    return even_normals(len(tracks), _MOST_NODES), np.full(_MOST_NODES, 1 / _MOST_NODES)


class Tracker:
    """The law of what follows any time that a state covers. Its `model` has all that is followed at its level."""

    def __init__(self, model: Model, known: State) -> None:
        self.model, self._known = drifts.levelled(model, known.tracks, known.levels), known
        self.tracks, self.volatility = known.tracks, known.volatility

    def state(self, time: float = np.inf) -> State:
        """What was known at a time, by default the last. It is small, can be saved, and `track` goes on from it."""
        return self._known.at([time])

    def history(self, steps: int) -> int:
        """How far back a model with memory starts, when there are so many `steps`."""
        # Its filter runs again for each node of the tracks, so beside them it starts no earlier than they do.
        return WINDOW if self.tracks else steps

    def _seen(self, origins: Array, targets: Array) -> tuple[Array, Array]:
        """How many steps had ended at the `origins`, and the time from the last of them to the `targets`."""
        times = self._known.times
        seen = np.searchsorted(times, origins, side="right")
        return seen, np.where(seen > 0, targets - times[seen - 1], 0.0) if len(times) else 0.0 * targets

    def known(self, number: int, origins: Array, targets: Array) -> Belief:
        """A track's state at the times `targets`, given the steps that had ended at `origins`."""
        seen, gaps = self._seen(origins, targets)
        return Belief(*self._known.beliefs[number]).take(seen).after(gaps, self.tracks[number].prior)

    def drifts(self, origins: Array, targets: Array, points: Array) -> Array:
        """The drifts (tracks, nodes, targets) at the standard Normal `points` of what is `known`."""
        result = np.empty((*points.shape, len(targets)))
        for number, track in enumerate(self.tracks):
            belief = self.known(number, origins, targets)
            result[number] = track.unit * (belief.value + np.sqrt(belief.variance) * points[number, :, None])
        return result

    def mixture(
        self, steps: Steps, origins: Array, targets: Array, points: Array, shifts: dict[str, Array] | None = None
    ) -> Mixture:
        """The law of `steps` that end at the `targets`, at each of the `points`, as it was known at the `origins`."""
        mixture = Mixture(self.model, self.tracks, steps, self.drifts(origins, targets, points), shifts)
        if self.volatility:
            seen, gaps = self._seen(origins, targets)
            mixture.distribution = self.volatility.law(mixture.own, self._known.memory[seen], gaps)
        return mixture

    def draw(
        self,
        origins: Array,
        ends: Array,
        paths: int,
        random: np.random.Generator,
        shifts: dict[str, Array],
        normals: Array | None = None,
    ) -> tuple[Model, dict[str, Array], Array | None]:
        """The model, shifts and noise with which `simulation.run` gives so many paths from each of the `origins`.

        `ends` (origins, steps) are the times of the steps. The tracks' paths are added to the `shifts`, which are
        (origins * paths, steps, components). `normals` of that layout drive the noise, if they are given.
        """
        gaps = np.diff(ends, prepend=origins[:, None])
        shifts = shifts | {track.name: shifts[track.name].copy() for track in self.tracks}
        for number, track in enumerate(self.tracks):
            belief = self.known(number, origins, origins)
            for row, own in enumerate(gaps):
                drift = filtering.draw(belief.take(np.array([row])), own, track.prior, paths, random)
                shifts[track.name][row * paths : (row + 1) * paths, :, track.component] += track.unit * drift
        if not self.volatility:
            return self.model, shifts, None
        seen, gaps[:, 0] = self._seen(origins, ends[:, 0])
        return (
            _with_normal_noise(self.model),
            shifts,
            self.volatility.draw(self._known.memory[seen], gaps, paths, random, normals),
        )


def _with_normal_noise(model: Model) -> Any:
    """A view of the model whose steps are their mean plus their standard deviation times the noise that is given."""

    def transition(step: Steps, p: Any) -> Any:
        distribution = model.transition(step, p)
        return noise.replaced(distribution, *noise.moments(distribution))

    # Another name for the noise keeps it from the model's own traces, and from Euler's draws.
    return view(model, transition=transition, noise=f"{model.noise}, filtered")


class _Reading(NamedTuple):
    """Steps, series by series as a model with memory needs them. The rows `order` end at the sorted `times`."""

    steps: Steps
    order: Array
    times: Array


def _read(model: Model, data: Trajectory, after: float = -np.inf) -> _Reading:
    """The steps that end `after` a time, but at most the last `WINDOW` of those within the fitted period."""
    moves = holds.moves(model, model.steps(data), later_ticks=True)
    ends = data.t[target_rows(data, model.order)][moves.rows]
    order = np.argsort(ends, kind="stable")
    # A bad tick tells nothing of the parameters.
    if data.series is None and (report := model.report) and report.outliers:
        order = order[~np.isin(moves.steps.time(1.0)[order], [time for time, _ in report.outliers])]
    first, fitted = np.searchsorted(ends[order], [after, fitted_end(model)], "right")
    first = max(first, fitted - WINDOW)
    # A model with memory reads some earlier steps too.
    early = min(first, WARM_UP * len(data.series_rows())) * transitions.remembers(model, moves.steps)
    rows, order = np.sort(order[first - early :]), order[first:]
    return _Reading(moves.steps.take(rows), np.searchsorted(rows, order), ends[order])


class _Pass:
    """Filters the steps of a reading from a `start`: one track at a time, and then the noise, each given the rest."""

    def __init__(self, model: Model, start: State, reading: _Reading) -> None:
        self.model, self.start = drifts.levelled(model, start.tracks, start.levels), start
        self.curves, (self.steps, self.order, self.times) = model.parameter_curves, reading
        self.tracks, self.volatility = list(start.tracks), start.volatility
        self.gaps = np.diff(self.times, prepend=start.time if len(start.times) else self.times[0])
        self.pieces = transitions.pieces_for(self.model, self.steps, ROWS, coarse=True)
        # The curves in the last batch. Most passes have only one, and read it several times.
        self.read: tuple[slice | None, dict[Any, Any]] = None, {}
        self.latest: tuple[Array, Mixture] | None = None
        numbers = len(GRID) * bool(self.tracks) + 30 * len(self.tracks) + 4 * start.memory.shape[1]
        require_memory(len(self.times) * numbers, f"Filtering {len(self.times):,} steps", "Pass less data at a time.")
        # Each track's drift before and after each step, and the volatility's state before it.
        self.drifts = np.zeros((len(self.tracks), 2, self.steps.size))
        self.memory = np.broadcast_to(start.memory[-1], (len(self.times) + 1, start.memory.shape[1]))

    def follow(self, tune: bool = False) -> State:
        beliefs: list[Any] = [None] * len(self.tracks)
        for left in reversed(range(min(len(self.tracks) + bool(self.start.levels), 2))):
            for number in range(len(self.tracks)):
                beliefs[number] = tuple(self._follow_track(number, tune, rough=left > 0 and len(self.tracks) == 1))
            if self.start.levels:
                self._follow_noise(tune)
        return State(self.tracks, self.start.levels, self.volatility, self.times, beliefs, self.memory)

    def _follow_track(self, number: int, tune: bool, rough: bool) -> Belief:
        track, table = self.tracks[number], self._log_likelihoods(number)[self.order]
        if tune:
            self.tracks[number] = track = replace(track, prior=self._prior(track, table, rough))
        start = Belief(*self.start.beliefs[number]).take(np.array([-1])) if self.start.beliefs else None
        belief = filtering.run(table, self.gaps, track.prior, start)
        self.drifts[number][:, self.order] = track.unit * np.array([belief.value[:-1], belief.value[1:]])
        return belief

    def _prior(self, track: Track, table: Array, rough: bool) -> Array:
        starts, length = np.arange(0, len(table), track.stride), _LEAST_DRIFT_STEPS * self.gaps[self.gaps > 0].mean()
        least = np.array([_LEAST_DRIFT, length, _LEAST_DRIFT, 10 * length])
        if not track.size:
            return least
        sums, lengths = np.add.reduceat(table, starts), np.add.reduceat(self.gaps, starts)
        prior = filtering.tune(sums, lengths, track.size / track.unit, rough)
        is_calmer = prior[0] ** 2 / prior[1] < least[0] ** 2 / least[1] and track.name in _process_scales(self.model)
        return np.append(least[:2], prior[2:]) if is_calmer else prior

    def _batches(self, alternatives: int) -> Iterator[tuple[slice, slice]]:
        """Ranges of steps to evaluate, and the part of each that counts."""
        for kept in batches(self.model, self.steps, alternatives, may_forget=True):
            early = min(kept.start, WARM_UP) * transitions.remembers(self.model, self.steps)
            yield slice(kept.start - early, kept.stop), slice(early, None)

    def _mixture(self, rows: slice, moved: Array) -> Mixture:
        """The steps of a batch, with the tracks `moved`."""
        if self.read[0] != rows:
            self.read, self.latest = (rows, {}), None
        if self.latest is None or not np.array_equal(self.latest[0], moved):
            mixture = Mixture(self.model, self.tracks, self.steps.take(rows), moved, None, self.pieces, self.read[1])
            self.latest = moved.copy(), mixture
        return self.latest[1]

    def _log_likelihoods(self, number: int) -> Array:
        """The log-likelihood (steps, grid) of each step at each value of one track."""
        track, parts = self.tracks[number], []
        values = np.array([0.0, track.size]) if track.linear else track.unit * GRID
        places = np.zeros(self.steps.size, int)
        places[self.order] = np.arange(len(self.order))
        for rows, kept in self._batches(len(values)):
            # Errors from the other tracks' predictions are too large to learn the noise from, and those from their
            # updates too small. Half way is right to first order.
            steps, moved = self.steps.take(rows), self.drifts[..., rows].mean(1, keepdims=True).repeat(len(values), 1)
            moved[number] = values[:, None]
            mixture = self._mixture(rows, moved)
            if self.volatility:
                mixture.distribution = self.volatility.law(
                    mixture.own, self.memory[places[rows]], self.gaps[places[rows]]
                )
            if track.linear:
                mean, sd = mixture.moments()
                outcomes = np.asarray(unwrap(mixture.distribution)[1](steps.y))
                means = mean[0] + (mean[1] - mean[0]) * (GRID * track.unit / track.size)[:, None, None]
                part = -np.nansum(((outcomes.reshape(steps.size, -1) - means) / sd[0]) ** 2, axis=-1).T / 2
            else:
                # A step that is impossible at some values must not spoil the cubics through the others.
                logs = np.nan_to_num(mixture.log_probs().T, nan=-1e300, neginf=-1e300)
                part = np.maximum(logs - logs.max(axis=1, keepdims=True), -1e8)
            parts.append(part[kept])
        return np.concatenate(parts)

    def _pairs(self, rows: Array) -> Array:
        """The fitted correlations (rows, pairs), unconstrained, at some steps. Those that pass for constant are so."""
        name, steps = list(self.start.levels)[-1], self.steps.take(self.order[rows])
        values = np.tile(self.start.levels[name], (len(rows), 1))
        for k, estimate in enumerate(self.curves[name].estimates):
            if drifts.has_drifted(estimate):
                values[:, k] = drifts.table(estimate, steps)
        return values

    def _follow_noise(self, tune: bool) -> None:
        parts, usual, count = [], np.zeros(()), 1 + bool(self.tracks)
        for rows, kept in self._batches(count):
            steps = self.steps.take(rows)
            moved, shares = self.drifts[:, :count, rows], None
            if len(self.tracks) == 1 and self.tracks[0].linear and not transitions.remembers(self.model, steps):
                # The two laws that gave the track's table give the means at any drift.
                size = self.tracks[0].size
                moved, shares = np.broadcast_to([[0.0], [size]], moved.shape), moved[0] / size
            law = self._mixture(rows, moved).own
            errors, correlations = volatility.standardised(law, steps, count, shares)
            # Where a mean drifts, the geometric mean of the errors before and after its update has the noise's size.
            parts.append((np.sign(errors[0]) * np.abs(errors.prod(axis=0)) ** (1 / count))[kept])
            usual = usual + correlations
        errors = np.concatenate(parts)[self.order]
        if tune:
            scale, *pairs = (self.model.parameter_curves[name] for name in self.start.levels)
            options = (
                scale.feedback is not False,
                bool(pairs),
                noise.tails(law) if _has_given_tails(self.model) else None,
            )
            self.volatility = volatility.tune(errors, self.gaps, usual / np.max(usual), *options)
            if (lags := self.model._lags()) and lags.season:
                self.volatility = volatility.with_echo(self.volatility, errors, self.gaps, lags.season)
            if followed := self.volatility.correlations:
                self.volatility = replace(self.volatility, correlations=followed.ending_at(self._pairs, self.times))
        assert self.volatility is not None
        start = self.volatility.empty if tune else self.start.memory[-1]
        self.memory = self.volatility.run(errors, self.gaps, start, self.times)


def _has_given_tails(model: Model) -> bool:
    shapes = (model.parameter_curves[name] for name in with_role(model, "shape"))
    return any(not isinstance(curve, Learned) and not isinstance(curve.constraint, Correlation) for curve in shapes)


def _process_scales(model: Model) -> list[str]:
    return [name for name in with_role(model, "scale") if model.order and model.parameters[name].bounded]


def _plan(model: Model, steps: Steps, rows: int) -> tuple[list[str], list[tuple[str, int]]]:
    """The parameters of the noise, and the name and component of each track, after a fit to so many `rows`."""
    of_noise = [] if ONLY_TRACKS in model._derived else drifts.of_noise(model, steps)
    # A scale may yet change, unless it has been flat for longer than the filter looks back.
    watched = _process_scales(model) if rows <= WINDOW else []
    return of_noise, [
        (name, component)
        for name, curve in drifts.varying(model).items()
        for component, estimate in enumerate(curve.estimates if name not in of_noise else ())
        if (name in watched or drifts.has_drifted(estimate)) and carrying.beside_state(model, name)
    ]


def is_quick(model: Model, rows: int) -> bool:
    """Whether following the model's curves through so many rows takes seconds at most."""
    if model.fitted is None or not drifts.varying(model):
        return True
    (of_noise, parts), size = _plan(model, model.steps(model.fitted), len(model.fitted)), len(model.columns)
    return (len(parts) * size + bool(of_noise)) * size * min(rows, WINDOW) <= _MOST_FILTERING


def _tuned(model: Model, data: Trajectory) -> State:
    """The filter that predicts the fitted `data` best, with what it knows at the end of each series."""
    reading, rows = _read(model, data), len(data) + data.skipped
    (of_noise, parts), curves = _plan(model, reading.steps, rows), drifts.varying(model)
    levels = {
        name: np.array([drifts.table(e, reading.steps).mean() for e in curves[name].estimates]) for name in of_noise
    }
    tracks = [drifts.track_of(model, reading.steps, rows, *part) for part in parts]
    if not tracks and not levels:
        return State()
    tuning = _Pass(model, State(sorted(tracks, key=lambda track: not track.linear), levels), reading)
    # Until a track has been filtered, its fitted curve stands in for it.
    for track, drift in zip(tuning.tracks, tuning.drifts):
        drift[:] = drifts.table(curves[track.name].estimates[track.component], reading.steps) - track.level
    state = tuning.follow(tune=True)
    if tracks:
        state = _Pass(model, state.at([]), reading).follow()
    return state.at(data.t[[own.stop - 1 for own in data.series_rows()]])


def _fitted_state(model: Model, data: Trajectory) -> State:
    """The state at the end of the fit. A model that was saved without one is tuned on the fitted part of `data`."""
    fitted, known = model.fitted, model._derived
    if fitted is None or not (curves := drifts.varying(model)):
        return State()
    if "filter" in known:
        return known["filter"]
    if not isinstance(fitted, Withheld):
        return known.setdefault("filter", _tuned(model, fitted))
    if "beliefs" in known:  # as earlier versions saved it
        times, beliefs = known["beliefs"]
        return State(known[ONLY_TRACKS], times=times, beliefs=beliefs, memory=np.zeros((len(times) + 1, 0)))
    if not isinstance(data, Withheld) and data.t.min() <= fitted.t.min():
        return known.setdefault("filter", _tuned(model, data[data.t <= fitted_end(model)]))
    if any(drifts.has_drifted(estimate) for curve in curves.values() for estimate in curve.estimates):
        raise lacks_data(model, "After a change of the weights, or for a very large model, a forecast")
    return State()


def _goes_on(model: Model, data: Trajectory) -> bool:
    """Whether the filter can go on from the fit's end, and need not run through the fitted period of `data`."""
    fitted, end = model.fitted, fitted_end(model)
    if fitted is None or data is fitted or isinstance(data, Withheld):
        return True
    if data.t.max() < end or data.t.min() > end:
        return bool(data.t.min() > end)
    if isinstance(fitted, Withheld) and data.t.min() > fitted.t.min():
        return True
    # A model with memory reads its parameters at the fitted steps again.
    return not model.has_memory and same_data(data[data.t <= end], fitted)


def track(model: Model, data: Trajectory, start: State | None = None) -> Tracker:
    """The tracker of `data`. From a `start`, it reads only the steps that end later."""
    if start is None:
        start = _fitted_state(model, data)
        start = start if _goes_on(model, data) else start.at([])
    plain = drifts.tabulated(model) if start.tracks or start.levels else model
    has_steps = not isinstance(data, Withheld) and len(data) > model.order * len(data.series_rows())
    if has_steps and (start.tracks or start.levels) and data.t.max() > start.time:
        reading = _read(model, data, start.time)
        start = start.then(_Pass(plain, start, reading).follow()) if len(reading.times) else start
    return Tracker(carrying.followed(plain), start)
