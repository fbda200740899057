"""The value that a model expects at each time, from its curves and a series' first value alone.

A level that the values are pulled towards is not their expected value: they follow it late, and only part of the way.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy.linalg import solve_banded

from .. import schemes, transitions
from ..curves.terms import Cycle
from ..data import Trajectory
from ..data.steps import Steps, target_rows
from ..data.withheld import Withheld
from ..distributions import tfd
from ..distributions.information import unwrap
from ..errors import InputError
from ..interface import Model
from ..parameters import Array
from .component import Component, components
from .units import usual_step

# A series forgets its start if it spans this many time constants. If not, what is expected says little about the data.
_LEAST_PULL = 3.0
# Newton's method needs one round where the mean is linear in the state. It must come within this share of the spread.
_ROUNDS, _TOLERANCE = 5, 1e-3
# It is given up so many times the data's range away from them.
_FURTHEST = 2.0
# Beyond so many earlier values, one gradient is quicker than a difference for each.
_MOST_NUDGED = 8
# Values that swing within this factor of their level's swing are told well enough by the level.
_FOLLOWS = 0.8
# Cycles that follow the calendar: their length in days, and the pandas period at whose start one starts.
CALENDAR = {1.0: "D", 7.0: "W", 365.25 / 12: "M", 365.25: "Y"}


class Expected(NamedTuple):
    """`values` (rows, columns) at `rows` of the data. For a model of the logarithm they are medians."""

    rows: Array
    values: Array
    is_median: bool


def alone(steps: Steps) -> Steps:
    """Steps that each start afresh from their own state, also for a model that filters."""
    return steps._replace(first=np.ones(steps.size, bool), observed=None, known=None)


def sample(steps: Steps) -> Steps:
    """A few hundred steps from all over."""
    return alone(steps.thinned(500))


def states_of(law: Any) -> Array | None:
    """The states of a distribution over categories, whose order and distances mean nothing."""
    if isinstance(law, tfd.FiniteDiscrete):
        return np.asarray(law.outcomes, float)
    return np.arange(law.probs_parameter().shape[-1], dtype=float) if isinstance(law, tfd.Categorical) else None


def expected(model: Model, data: Trajectory) -> Expected | None:
    """None for categories, for a process that does not forget its start, and where the path is not found."""
    if (hidden := model._moment_filter()) and hidden.has_initial_law:  # no value can stand for such a state
        return None
    steps = model.steps(data)
    law = transitions.forward(model, few := sample(steps))
    if states_of(law) is not None:
        return None
    is_log, order = unwrap(law)[0] is not law, model.order
    link, inverse = (np.log, np.exp) if is_log else (np.asarray, np.asarray)
    rows, steps = np.arange(len(data))[target_rows(data, order)], alone(steps)

    def past_of(steps: Steps) -> Array:
        return link(steps.history if order > 1 else steps.x).reshape(steps.size, order, -1)

    def means(steps: Steps, past: Array | None = None) -> Array:
        if past is not None:
            history = inverse(past).reshape(steps.size, order, *steps.x.shape[1:])
            steps = steps._replace(x=history[:, 0], history=history if order > 1 else None)
        found = transitions.over_chunks(model, steps, lambda law, _: transitions.centre(unwrap(law)[0]), coarse=True)
        return found.reshape(steps.size, -1)

    def slopes(steps: Steps, past: Array, mean: Array) -> Array:
        """Of each column's mean in its own earlier values, as (order, steps, columns)."""
        if order > _MOST_NUDGED and data.dimension == 1:
            return _gradients(model, steps, past[..., 0], is_log).T[..., None]
        nudges = np.eye(order)[:, :, None] * _TOLERANCE * spread
        return np.array([means(steps, past + nudge) - mean for nudge in nudges]) / (_TOLERANCE * spread)

    try:
        if not order:
            return Expected(rows, inverse(means(steps)), is_log)
        past, path = past_of(steps), np.zeros((len(data), data.dimension))
        spread = np.maximum(past[:, 0].std(axis=0), 1e-300)
        kept = np.abs(slopes(few, past_of(few), means(few)).sum(axis=0))
        if not -np.log(kept.clip(1e-3)).mean(axis=0).min() * steps.size > _LEAST_PULL * len(data.series_rows()):
            return None
        path[rows] = first = past[:, 0]
        for lag in range(order):
            path[rows - lag - 1] = past[:, lag]
        for _ in range(_ROUNDS):
            past = np.stack([path[rows - lag - 1] for lag in range(order)], axis=1)
            gaps = np.zeros_like(path)
            gaps[rows] = (mean := means(steps, past)) - path[rows]
            if not np.isfinite(gaps).all():
                return None
            if (np.abs(gaps) < _TOLERANCE * spread).all():
                return Expected(rows, inverse(mean), is_log)
            path += _carried(gaps, rows, slopes(steps, past, mean))
            # An oscillator does not forget its phase, and the search runs off to states that are slow to evaluate.
            if schemes.is_coarse(model) and (np.abs(path[rows] - first) > _FURTHEST * np.ptp(first, axis=0)).any():
                return None
    except NotImplementedError, InputError, tf.errors.InvalidArgumentError:
        # The distribution does not know its mean, or the model refuses a state between those that can occur.
        pass
    return None


def _gradients(model: Model, steps: Steps, past: Array, is_log: bool) -> Array:
    """Of each step's mean in the `past` (steps, order) of one column, both on the scale of the equation."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(watched := tf.constant(past))
        history = tf.exp(watched) if is_log else watched
        law = transitions.forward(model, steps._replace(x=history[:, 0], history=history), pieces=1)
        mean = transitions.centre(unwrap(law)[0])
    return tape.gradient(mean, watched, unconnected_gradients=tf.UnconnectedGradients.ZERO).numpy()


def _carried(gaps: Array, rows: Array, slopes: Array) -> Array:
    """Solves change[row] = gaps[row] + the sum over lags of slopes[lag] times change[row - lag - 1]."""
    bands = np.zeros((len(slopes) + 1, *gaps.shape))
    bands[0] = 1.0
    for lag, slope in enumerate(slopes, 1):
        bands[lag, rows - lag] = -slope
    columns = zip(np.moveaxis(bands, -1, 0), gaps.T)
    return np.column_stack([solve_banded((len(slopes), 0), band, gap, check_finite=False) for band, gap in columns])


def in_logarithms(model: Model) -> bool:
    """Whether the model's law is the exponential of another, so that a level which may be negative is a logarithm."""
    data, known = model.fitted, model._derived
    if "logarithms" not in known and data is not None and not isinstance(data, Withheld):
        rows = max(data.series_rows(), key=lambda rows: rows.stop - rows.start)
        law = transitions.forward(model, alone(model.steps(data[rows][: model.order + 2])), pieces=1)
        known["logarithms"] = unwrap(law)[0] is not law
    return known.get("logarithms", False)


def calendar_days(model: Model, cycle: Cycle) -> float | None:
    """The key in `CALENDAR` of a cycle that follows it."""
    lengths = {days: model.axis.length(f"{days} days") for days in CALENDAR} if model.axis.dated else {}
    return next((days for days, length in lengths.items() if abs(cycle.period / length - 1) < 0.005), None)


def turn_start(model: Model, cycle: Cycle, t: Array) -> float:
    """Where a turn starts in the middle of the times `t`, which is where a learned period is known best."""
    start = t.min() + np.ptp(t) / 2 // cycle.period * cycle.period
    if (days := calendar_days(model, cycle)) is None:
        return start
    return model.axis.numbers(model.axis.times(start).tz_localize(None).to_period(CALENDAR[days]).start_time)[0]


def folded(model: Model, cycle: Cycle, start: float, t: Array, values: Array) -> Array:
    """Shares of a turn from `start`, by local time, and the mean of the values at each, as (2, shares)."""
    t, table = np.append(start, t), cycle.timetable
    if table is not None and table.local:
        t = t + table.offsets[np.searchsorted(table.changes, t, "right")]
    count = max(round(cycle.period / (usual_step(model) or cycle.period)), 2)
    count = count if count <= 168 else 73  # each hour of a week, but not each day of a year
    seen = np.isfinite(values)
    bins = np.floor((t[1:][seen] - t[0]) / cycle.period * count + 0.49).astype(int) % count
    sizes = np.bincount(bins)
    return np.stack([np.flatnonzero(sizes) / count, np.bincount(bins, values[seen])[sizes > 0] / sizes[sizes > 0]])


def swings(model: Model) -> dict[tuple[str, float], Array]:
    """The `folded` expected and observed values by a level's name and period, where the level tells a cycle badly."""
    data, known = model.fitted, model._derived
    if "swings" not in known and data is not None and not isinstance(data, Withheld):
        levels = [part for part in components(model) if part.curve.constraint.role == "level" and part.terms(Cycle)]
        levels = [part for part in levels if len(part.curve.labels) == data.dimension]
        levels = levels if levels and (model.order or in_logarithms(model)) else []
        path = expected(model, data) if levels and not data.skipped else None
        known["swings"] = {key: swing for part in levels if path for key, swing in _swings(part, data, path).items()}
    return known.get("swings", {})


def _swings(part: Component, data: Trajectory, path: Expected) -> dict[tuple[str, float], Array]:
    found = {}
    for cycle in part.terms(Cycle):
        start = turn_start(part.model, cycle, data.t)
        swing = folded(part.model, cycle, start, data.t[path.rows], path.values[:, part.position])
        level = part.constrain(part.turn(cycle, start))
        if path.is_median or not _FOLLOWS * np.ptp(level) <= np.ptp(swing[1]) <= np.ptp(level) / _FOLLOWS:
            observed = data.x.reshape(len(data), -1)[path.rows, part.position]
            means = folded(part.model, cycle, start, data.t[path.rows], observed)
            found[part.name, cycle.period] = np.vstack([swing, np.interp(swing[0], *means)])
    return found
