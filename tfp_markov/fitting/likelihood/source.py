"""The steps that a model answers for, and those of a fit in chunks."""

from collections.abc import Iterator, Sequence

import numpy as np

from ... import transitions
from ...curves import Varying
from ...data import held
from ...data.held import Moves
from ...data.rests import point_masses
from ...data.steps import Steps
from ...data.ticks import Gauge, lone_ticks, without_ticks
from ...errors import InputError
from ...interface import Model, on_features
from .traits import Traits, inspect, reads_length

# The steps in a chunk on a CPU, whose tensors then stay in the processor's cache.
CHUNK = 1 << 15


class Source:
    """Steps held in memory. For a model with memory they come `whole`, in one chunk."""

    # Whether what is derived from a chunk may be kept between passes.
    resident = True
    # What became of held values: their number of steps, and the sum of `Moves.log_jacobian`.
    held, log_jacobian = 0, 0.0
    stale: tuple[tuple[float, float, int], ...] = ()
    # The end and the size of each step of a plain bad tick, if there is one column.
    outliers: tuple[tuple[float, float], ...] = ()

    def __init__(self, steps: Steps, whole: bool = False) -> None:
        self.size, self.whole, self._steps = steps.size, whole, steps
        # The number of steps, or the sum of their weights.
        self.weight: float = steps.size if steps.weight is None else float(steps.weight.sum())

    @classmethod
    def of(cls, model: Model, steps: Steps) -> Source:
        """The steps that `model` answers for."""
        source = cls((moves := moves_of(model, steps)).steps, model.has_memory)
        source._record(model, moves)
        return source

    def _record(self, model: Model, moves: Moves) -> None:
        """Takes note of what became of some steps, and refuses a model that would collapse on them."""
        self.held += moves.held
        self.outliers += tuple(tick[:2] for tick in moves.ticks if moves.steps.y.ndim == 1)
        self.stale += tuple(dict.fromkeys(hold[:3] for hold in moves.stale))
        self.log_jacobian += float(np.sum(moves.log_jacobian * (1 if (w := moves.steps.weight) is None else w)))
        if moves.rests and (free := _may_collapse(model, inspect(model, moves.steps))):
            raise InputError(moves.rests[0].refusal(model.columns, type(model).__name__, free, not on_features(model)))

    def __iter__(self) -> Iterator[Steps]:
        return self.chunks(CHUNK)

    def chunks(self, size: int) -> Iterator[Steps]:
        return self._steps.chunks(self.size if self.whole else size)

    def sample(self, count: int) -> Steps:
        """At most `count` steps, spread over all the data."""
        if self.size <= count:
            return self._steps
        return self._steps.take(np.linspace(0, self.size - 1, count).astype(int))


def is_continuous(traits: Traits, steps: Steps) -> bool:
    """Whether the model gives the values a density, unlike counts and categories."""
    return bool(traits.has_scale or (steps.y % 1 > 0).any())


def moves_of(
    model: Model,
    steps: Steps,
    until: float = np.inf,
    jitter: bool = True,
    habits: Sequence[held.Habit] = (),
    gauges: Sequence[Gauge] = (),
) -> Moves:
    """The steps that fits, scores, checks and the forecast's filter count. See `held.moves` and `lone_ticks`."""
    if model._moment_filter() is not None:  # a repeated measurement is no sign that the state stood still
        return Moves(steps)
    varies = any(isinstance(curve, Varying) for curve in model.parameter_curves.values())
    if on_features(model):  # no row follows another, so none is held
        if len(np.unique(steps.y)) == steps.y.size or not is_continuous(inspect(model, steps), steps):
            return Moves(steps)
        rests = point_masses(steps.y.reshape(steps.size, -1))
        return Moves(held.untied(steps) if jitter and varies and not rests else steps, rests=rests)
    has_ticks = (sizes := lone_ticks(steps, until, gauges)).any()
    is_plain = not has_ticks and not held.has_repeats(steps)
    if is_plain and not any(habit.spread or habit.least or habit.pooled for habit in habits):
        return Moves(steps)
    if not is_continuous(traits := inspect(model, steps), steps):
        return Moves(steps)
    timed, ends = reads_length(model, steps), steps.time(1.0)
    if has_ticks:
        # A model that counts steps has no law for two at once. A filter must see the value after the tick.
        steps, rows = without_ticks(steps, sizes, bridge=bool(timed or model.has_memory))
    # Constants keep their exact maximum likelihood wherever that exists.
    jitter = jitter and bool(varies or not traits.normal and np.mean(held.changes(steps) == 0) > 0.5)
    # A family with a location that takes values other than positive ones takes any.
    # A rest counts among the values, although a few later rows may lack it.
    lowest = np.fmin(np.fmin.reduce(steps.y), [habit.rest for habit in habits] or np.nan)
    unbounded = bool(traits.location) and not np.fmax.reduce(lowest, axis=None) > 0
    moves = held.moves(steps, timed, jitter, until, unbounded, habits)
    if not has_ticks:
        return moves
    ticks = tuple((float(ends[row]), float(sizes[row, column]), int(column)) for column, row in np.argwhere(sizes.T))
    return moves._replace(rows=rows[moves.rows], ticks=ticks)


def log_likelihood(model: Model, source: Source) -> float:
    """Of all the steps of `source`, under the model's own curves."""
    parts = (transitions.log_probs(model, steps) * (1 if steps.weight is None else steps.weight) for steps in source)
    return float(sum(part.sum() for part in parts)) + source.log_jacobian


def _may_collapse(model: Model, traits: Traits) -> list[str]:
    """The arguments that would keep the model's density from collapsing onto one value."""
    varying = [name for name in traits.moves_scale if isinstance(model.parameter_curves[name], Varying)]
    scales = [f"{name}=tm.Constant()" for name in varying if model.parameters[name].role == "scale"]
    return scales + ['noise="normal"'] * (model.noise not in (None, "normal"))
