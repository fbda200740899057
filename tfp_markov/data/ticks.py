"""What tells a bad tick from a move that lasts, and the steps without it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .steps import Steps

Array = np.ndarray

# What is left of a bad tick after the next value is at most so many standard deviations of the steps around it.
_LEFT = 5.0
# A plain bad tick or a crash lies so many of them out.
_PLAIN = 7.5
# A column has at most so many ticks, or this share of its moves. More are spikes that belong to the process, and a
# tick must then be so many times their size, as about one in 27 of them is under Student-t noise with 3 degrees.
_MOST_LONE, _LONE_SHARE, _ABOVE_SPIKES = 3, 0.001, 3.0
# So many steps on each side of a move show what is usual there.
_REACH = 25
_NEIGHBOURS = np.stack([np.arange(-_REACH, -1), np.arange(2, _REACH + 1)])
# The key in `model._derived` of the times and values of bad ticks that were left out of the fitted rows.
NOT_POSITIVE = "not positive"


class Gauge(NamedTuple):
    """What the fitted steps of one column tell about later ticks: the size from which one is `plain`, and the
    `variance` of the last steps of the usual `length`."""

    plain: float = np.inf
    variance: float = 1.0
    length: float = 1.0


class _Column(NamedTuple):
    """The `steps` in which one column moves, which `rows` those are, and their `lengths` in usual steps."""

    steps: Steps
    rows: Array
    lengths: Array
    squares: Array


def local_sizes(squares: Array, rows: Array) -> Array:
    """The roots of `squares` at these `rows`, in standard deviations of those on the wilder side of each."""
    return np.sqrt(squares[rows] / _usual(squares, rows))


def undone(steps: Steps, large: Array) -> Array:
    """Which of the `large` steps of one column lead into a value that the next of them takes back, or out of it."""
    rows = large[np.isin(large + 1, large)]
    into = _apart(rows[_leftovers(steps, rows) < _LEFT * np.sqrt(_usual((steps.y - steps.x) ** 2, rows))])
    return np.isin(large, [into, into + 1])


def lone_ticks(steps: Steps, until: float = np.inf, gauges: Sequence[Gauge] = ()) -> Array:
    """The sizes (steps, columns) of the moves into and out of plain bad ticks, and 0 for all others.

    They are judged without a model, and column by column. No step after the time `until` bears on those before it.
    Later ticks are sought only with the `gauges` of the fit, each from the steps before it.
    """
    found = np.zeros((steps.size, steps.y.size // max(steps.size, 1)))
    past = np.flatnonzero(steps.time(1.0) <= until) if until < np.inf else None
    for number, column in _columns(steps if past is None else steps._replace(history=None).take(past)):
        into, sizes = _spikes(column)
        plain = sizes.min(axis=0) > _plain_size(column, sizes)
        rows = column.rows[[into[plain], into[plain] + 1]]
        found[rows if past is None else past[rows], number] = sizes[:, plain]
    for number, column in _columns(steps, gauges) if gauges else ():
        into, sizes = _spikes(column, gauges[number].variance)
        rows = column.rows[[into, into + 1]]
        plain = (sizes.min(axis=0) > gauges[number].plain) & (steps.time(1.0)[rows[1]] > until)
        plain &= ~found[rows, number].any(axis=0)
        found[rows[:, plain], number] = sizes[:, plain]
    return found


def gauges_of(steps: Steps) -> list[Gauge]:
    """The `Gauge` of each column of the fitted `steps`."""
    gauges = [Gauge()] * (steps.y.size // steps.size)
    for number, column in _columns(steps):
        variance = _usual(column.squares, np.array([len(column.rows)]))[0]
        gauges[number] = Gauge(_plain_size(column, _spikes(column)[1]), variance, _usual_length(steps))
    return gauges


def crashes(steps: Steps) -> Iterator[tuple[int, int, float]]:
    """The row, the column and the signed size of each move that lies as far out as a plain tick, but lasts."""
    for number, column in _columns(steps):
        rows, change = _large(column), column.steps.y - column.steps.x
        into, sizes = _spikes(column)[0], local_sizes(column.squares, rows) * np.sign(change[rows])
        # What becomes of the last move is not known, and it counts.
        lasts = (np.abs(sizes) > _PLAIN) & ~np.isin(rows, [into, into + 1])
        yield from ((int(column.rows[row]), number, float(size)) for row, size in zip(rows[lasts], sizes[lasts]))


def tick_rows(sizes: Array) -> tuple[Array, Array]:
    """The step that leads into each tick of `lone_ticks`, and its column."""
    columns, rows = np.nonzero(sizes.T)
    return rows[::2], columns[::2]


def without_ticks(steps: Steps, sizes: Array, bridge: bool) -> tuple[Steps, Array]:
    """The steps as if the ticks of `lone_ticks` had been missing, and which of the given steps end as they do.

    Beside other columns, a tick's two steps are only not scored. Alone they are dropped, or joined into a `bridge`.
    """
    (into, columns), x, kept = tick_rows(sizes), steps.x.copy(), np.ones(steps.size, bool)
    history: Any = None if steps.history is None else steps.history.copy()
    # The value before stands in for the tick wherever a later step would read it.
    for row, column in zip(into, columns):
        own = (column,) if x.ndim > 1 else ()
        x[row + 1, *own] = x[row, *own]
        for lag in range(0 if history is None else min(history.shape[1], steps.size - row - 1)):
            if history[row + 1 + lag, lag, *own] == steps.y[row, *own]:
                history[row + 1 + lag, lag, *own] = x[row, *own]
    steps = steps._replace(x=x, history=history)
    if x.ndim > 1:
        observed = sizes == 0 if steps.observed is None else steps.observed & (sizes == 0)
        return steps._replace(observed=observed), np.flatnonzero(kept)
    kept[into + 1] = False
    kept[into] = bridge
    rows = np.flatnonzero(kept)
    sound, places = steps.take(rows), np.searchsorted(rows, into)
    if bridge:
        rows[places] += 1
        sound.y[places] = steps.y[into + 1]
        sound.dt[places] += steps.dt[into + 1]
        if steps.span is not None:
            sound.span[places] += steps.span[into + 1]
    return sound._replace(first=np.diff(np.cumsum(steps.first)[rows], prepend=-1) > 0), rows


def _usual_length(steps: Steps) -> float:
    return float(np.median(steps.dt[:: 1 + steps.size // 10_000]))


def _columns(steps: Steps, gauges: Sequence[Gauge] = ()) -> Iterator[tuple[int, _Column]]:
    """Each column that has moves. A long step may move further, and a short one is allowed as much as a usual one."""
    for number in range(steps.y.size // steps.size if steps.size and steps.x is not None else 0):
        x, y = (side.reshape(steps.size, -1)[:, number] for side in (steps.x, steps.y))
        if len(rows := np.flatnonzero(np.abs(y - x) > 0)) >= (2 if gauges else 3):
            own = Steps(steps.t, steps.dt, steps.span, x, y, covariates=steps.covariates)
            own = own if len(rows) == steps.size else own.take(rows)
            lengths = np.maximum(own.dt / (gauges[number].length if gauges else _usual_length(steps)), 1.0)
            yield number, _Column(own, rows, lengths, np.square(own.y - own.x) / lengths)


def _large(column: _Column) -> Array:
    """The moves that are worth a look at their neighbours."""
    return np.flatnonzero(column.squares > _LEFT**2 * np.median(column.squares[:: 1 + len(column.rows) // 10_000]))


def _spikes(column: _Column, earlier: float | None = None) -> tuple[Array, Array]:
    """The moves into values far out that the next undoes, and the sizes (2, spikes) of the moves in and out.

    With the variance of `earlier` steps than these, each is judged by the steps before it alone.
    """
    steps, _, lengths, squares = column
    rows = _large(column) if earlier is None else np.arange(len(squares))
    left = _leftovers(steps, rows := rows[rows < len(squares) - 1])
    rows, left = rows[left < np.inf], left[left < np.inf]
    usual = _usual(squares, rows, earlier)
    # Two steps that cancel show their size by the shorter one, since the other may cross a night.
    sizes = np.abs(steps.y - steps.x)[[rows, rows + 1]] / np.sqrt(usual * np.minimum(lengths[rows], lengths[rows + 1]))
    kept = (sizes.min(axis=0) > _LEFT) & (left < _LEFT * np.sqrt(usual * (lengths[rows] + lengths[rows + 1]) / 2))
    # A covariate that leaps with the value may be its cause, as a holiday is.
    for values in steps.covariates.T if steps.covariates is not None and kept.any() else ():
        leaps = np.diff(values, prepend=values[0]) ** 2
        kept &= np.maximum(leaps[rows], leaps[rows + 1]) <= _LEFT**2 * _usual(leaps, rows, earlier and 0.0)
    kept = np.isin(rows, _apart(rows[kept]))
    return rows[kept], sizes[:, kept]


def _plain_size(column: _Column, sizes: Array) -> float:
    """From which size on a spike is a bad tick, given the `sizes` of all the column's spikes."""
    spikes = np.sort(sizes.min(axis=0))[::-1][max(_MOST_LONE, int(_LONE_SHARE * len(column.rows))) :]
    return max(_PLAIN, _ABOVE_SPIKES * spikes.max(initial=0))


def _leftovers(steps: Steps, rows: Array) -> Array:
    """What the very next step leaves of each of these moves. It is infinite unless that is less than half."""
    own, after = steps.take(rows), steps.take(rows + 1)
    adjoins = np.abs(after.t - own.time(1.0)) < (after.t - own.t) / 100
    left = np.abs(own.y - own.x + after.y - after.x)
    return np.where(adjoins & (left < np.abs(own.y - own.x) / 2), left, np.inf)


def _apart(rows: Array) -> Array:
    """Of steps into ticks, those that do not also lead out of one."""
    starts = np.maximum.accumulate(np.where(np.diff(rows, prepend=-2) > 1, rows, -1))
    return rows[(rows - starts) % 2 == 0]


def _usual(squares: Array, rows: Array, earlier: float | None = None) -> Array:
    """The mean of `squares` on the wilder side of each row, or before it if they follow steps of an `earlier` variance.

    The upper quartile of squared standard Normals is 1.32.
    """
    places = rows[:, None, None] + _NEIGHBOURS
    if earlier is None:  # near an end, further steps on the other side stand in
        places += (2 * _REACH + 1) * ((places < 0).astype(int) - (places >= len(squares)))
        around = np.take(squares, places, mode="wrap")
    else:
        around = np.where(places[:, :1] < 0, 1.32 * earlier, np.take(squares, places[:, :1], mode="clip"))
    return np.quantile(around, 0.75, axis=2).max(axis=1, initial=1e-300) / 1.32
