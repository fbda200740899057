"""A trajectory cut into the transitions that a model scores."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError
from ..limits import require_memory
from .trajectory import Trajectory


class Steps(NamedTuple):
    """A batch of transitions, as arrays or tensors with one row each. What does not apply is None.

    `t` is the start on the calendar, `dt` the length on the clock and `span` the length on the calendar.
    `x` is the state before and `y` the state after; `history` holds the last states, newest first.
    `first` marks the first step of each series.
    Where coordinates are missing, `observed` marks those of `y` to score and `known` those of `x` that were seen.
    The others of `x` repeat their last value. `weight` multiplies a step's log-likelihood in a fit.
    For the observation of a hidden state, `ahead` holds the covariates at the end of the step, and `restart` the
    share of it that had passed at its last row with a missing value, or 0. Where there are covariates, `blanks`
    (steps, most, 1 + covariates) has that share and the covariates of each such row, after zeros that fill it up.
    """

    t: Any
    dt: Any
    span: Any = None
    x: Any = None
    y: Any = None
    history: Any = None
    covariates: Any = None
    series: Any = None
    first: Any = None
    observed: Any = None
    known: Any = None
    weight: Any = None
    ahead: Any = None
    restart: Any = None
    blanks: Any = None

    @property
    def size(self) -> int:
        return len(self.t)

    @classmethod
    def joined(cls, parts: Iterable[Steps]) -> Steps:
        return cls._make(None if field[0] is None else np.concatenate(field) for field in zip(*parts))

    @property
    def spread(self) -> float:
        """The size of the residuals before any fit: the variance of the values, or of their changes per unit time."""
        return np.var(self.y) if self.x is None else np.mean((self.y - self.x) ** 2 / self.dt)

    def map(self, function: Callable[[Any], Any]) -> Steps:
        return Steps._make(None if field is None else function(field) for field in self)

    def take(self, rows: Any) -> Steps:
        return self.map(lambda field: field[rows])

    def thinned(self, most: int) -> Steps:
        """At most so many steps, at even intervals."""
        return self.take(slice(None, None, 1 + self.size // most))

    def chunks(self, size: int) -> Iterator[Steps]:
        return (self.take(slice(start, start + size)) for start in range(0, self.size, size))

    def time(self, fraction: Any) -> Any:
        """The calendar time at a fraction of each step."""
        return self.t if fraction is None else self.t + fraction * (self.dt if self.span is None else self.span)


def target_rows(data: Trajectory, order: int) -> Any:
    """The rows of `data` that have `order` earlier rows in their series, as a slice where that is possible."""
    if data.series is None or order == 0:
        return slice(order, None)
    return order + np.flatnonzero(data.series[order:] == data.series[:-order])


def target_numbers(data: Trajectory, order: int) -> np.ndarray:
    """`target_rows`, always as numbers."""
    return np.arange(len(data))[target_rows(data, order)]


def make_steps(data: Trajectory, order: int = 1) -> Steps:
    """The transitions of `data` for a model that looks `order` states back. None crosses to another series."""
    covariates = data.covariates if data.covariate_names else None
    present = ~np.isnan(data.x) if data.dimension > 1 and np.isnan(data.x).any() else None
    if order == 0:
        dt = np.broadcast_to(0.0, len(data))
        return Steps(data.t, dt, y=data.x, covariates=covariates, series=data.series, observed=present)
    targets = target_rows(data, order)

    def back(lag: int) -> Any:
        return slice(order - lag, max(len(data) - lag, 0)) if isinstance(targets, slice) else targets - lag

    t = data.t[back(1)]
    if not len(t):
        raise InputError(f"A transition needs {order + 1} observations in one series. Supply more data.")
    dt = data.axis.lengths(data.index)[back(1)]
    if not dt.min() > 0:
        row = int(target_numbers(data, order)[np.argmin(dt > 0)])
        raise InputError(
            f"Two observations share one time: {data.where(row - 1)} and {data.where(row)}.\n"
            + ("If the clocks went back then, set `timezone`. " if data.axis.dated and data.index.tz is None else "")
            + "Keep one of them, give each series its own id, or use Regression, which allows repeated times."
        )
    series = None if data.series is None else data.series[targets]
    first = np.zeros(len(t), bool) if series is None else np.diff(series, prepend=-1) != 0
    first[0] = True
    states, observed, known = data.x, None, None
    if present is not None:
        states, seen = _carried_forward(data)
        # Like a series' first value, a coordinate's first value is conditioned on and not scored.
        observed = present[targets] & seen[back(1)]
        known = np.all([present[back(lag)] for lag in range(1, order + 1)], axis=0)
    windows = np.lib.stride_tricks.sliding_window_view(states, order, axis=0)
    return Steps(
        t,
        dt,
        span=data.t[targets] - t if data.clock != "calendar" else None,
        x=states[back(1)],
        y=data.x[targets],
        history=np.moveaxis(windows[back(order), ..., ::-1], -1, 1).copy() if order > 1 else None,
        covariates=None if covariates is None else covariates[back(1)],
        series=series,
        first=first,
        observed=observed,
        known=known,
    )


def inner_blanks(data: Trajectory) -> tuple[Any, Any]:
    """The places in `data.blanks` of those within a step, by series and time, and the row that ends each one's step."""
    assert data.blanks is not None
    numbers, series = {id: code for code, id in enumerate(data.ids or [""])}, data.codes
    codes = np.array([numbers.get(id, -1) for id in data.blanks])
    # Complex numbers sort by their real part first, as rows do by their series and then by time.
    rows, (keys, places) = series + 1j * data.t, np.unique(codes + 1j * data.blank_times, return_index=True)
    ends = np.searchsorted(rows, keys).clip(max=len(data) - 1)
    inside = (ends > 0) & (series[ends - 1] == keys.real) & (series[ends] == keys.real) & (keys.imag < data.t[ends])
    return places[inside], ends[inside]


def with_blanks(steps: Steps, data: Trajectory, names: list[str], resets: bool) -> Steps:
    """The `steps` of `data` with `blanks` for the covariates of these `names`, and a `restart` if a state `resets`."""
    if data.blanks is None or not (resets or steps.ahead is not None and names):
        return steps
    places, ends = inner_blanks(data)
    own = np.searchsorted(target_numbers(data, 1), ends)
    shares = (data.blank_times[places] - data.t[ends - 1]) / (data.t[ends] - data.t[ends - 1])
    if resets:
        np.maximum.at(restart := np.zeros(steps.size), own, shares)
        steps = steps._replace(restart=restart)
    if steps.ahead is None or not names or not len(places):
        return steps
    from_end = np.searchsorted(own, own, "right") - np.arange(len(own))
    shape = steps.size, from_end.max(), 1 + len(names)
    require_memory(np.prod(shape), f"A run of {shape[1]:,} rows with no value", "Remove those rows.")
    # A covariate that is missing too keeps its last value.
    covariates = pd.DataFrame(data.covariates_in_blanks(names)[places]).groupby(own).ffill().to_numpy()
    covariates = np.where(np.isnan(covariates), steps.covariates[own], covariates)
    blanks = np.zeros(shape)
    blanks[own, -from_end] = np.column_stack([shares, covariates])
    return steps._replace(blanks=blanks)


def _carried_forward(data: Trajectory) -> tuple[Any, Any]:
    """The values with each gap filled from before it, or else from after it; and where there was a value before."""
    carried = pd.DataFrame(data.x).groupby(data.codes).ffill()
    filled = carried.groupby(data.codes).bfill().fillna(carried.median()).fillna(1.0)
    return filled.to_numpy(), carried.notna().to_numpy()
