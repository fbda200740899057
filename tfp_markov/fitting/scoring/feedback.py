"""Feedback (leverage): a log scale that responds to an exponential average of the past shocks.

In the standard model of stochastic volatility with leverage, the log scale is such an average times a weight, plus an
independent rough part. With the shocks taken from the fit so far it is one more term, and the steps stay independent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.linalg.lapack import dtbtrs

from ...curves.terms import Feedback
from ...errors import InputError
from ...parameters import Array
from ..likelihood.point import Attached
from ..smoothing.curve import PILOT, TUNE
from ..smoothing.working import CLIP
from .state import State
from .step import step

# The prior standard deviation of the change that feedback makes in a log scale. Share indices show 0.2 to 0.3.
_EFFECT = 0.25
# Minus the log prior odds of feedback. Without any, about one fit in a hundred finds some.
_OCCAM = 1.0
# Memories are tried from the shortest, in usual steps, to this share of the data: coarsely at first, and then closely.
_SHORTEST, _LONGEST_SHARE, _COARSE_RATIO, _NEARBY = 3.0, 0.05, 3.0, 1.5 ** np.arange(-3, 4)
# The term holds a number for each step, so beyond this many it is not sought unless it is asked for.
_MOST_STEPS = 1 << 22
# Of the usual step: far more than rounding moves the end of one step from the start of the next.
_SLACK = 1e-4


def with_feedback(state: State) -> State:
    """Gives feedback to each scale that asks for it, or whose first chunk of steps shows it."""
    asked = [slot.curve.feedback for slot in state.data.slots]
    for slot in np.flatnonzero(np.array(asked, bool) & ~state.roles.volatility).tolist():
        raise InputError(
            f"Only a positive scale can have feedback, and {state.data.slots[slot].name} is none. Leave feedback out, "
            'or declare the parameter as Positive(role="scale").'
        )
    sought = [wish or wish is None and state.data.source.size <= _MOST_STEPS for wish in asked]
    memories = {}
    for slot, shocks in _shocks(state, np.flatnonzero(state.roles.volatility & sought).tolist(), chunks=1):
        memory, log_bayes_factor = shocks.test()
        if asked[slot] or log_bayes_factor > _OCCAM:
            memories[slot] = memory
    return step(_attached(state, memories), PILOT) if memories else state


def renewed(state: State) -> State:
    """Takes the shocks, and the memory that suits them, from the scale as it now stands."""
    memories = {slot: term.memory for slot, term in state.point.terms if isinstance(term, Feedback)}
    return step(_attached(state, memories), TUNE) if memories else state


def _attached(state: State, memories: dict[int, float]) -> State:
    """The state with a new term in each of these slots, whose memory is the best one near the given one."""
    point = state.point
    for slot, shocks in _shocks(state, list(memories)):
        own = (n for n, (owner, term) in enumerate(point.terms) if owner == slot and isinstance(term, Feedback))
        number, present, weight = next(own, len(point.terms)), np.zeros(len(shocks.sizes)), np.zeros(1)
        if number < len(point.terms):
            weight = point.weights[point.columns[number]]
            present = point.terms[number].term.features(shocks.times).numpy() @ weight
        terms = (shocks.term(memory) for memory in np.maximum(memories[slot] * _NEARBY, shocks.usual))
        term = max(terms, key=lambda term: _log_evidence(state, slot, shocks, term, present))
        point = point.with_term(number, Attached(slot, term), weight)
    return state.at(point)


def _log_evidence(state: State, slot: int, shocks: _Shocks, term: Feedback, present: Array) -> float:
    """What `term` adds to the evidence in the working model, in place of the `present` feedback at each step."""
    grid, solution = state.data.grid, state.curves[slot].best.assessment.solution
    columns = np.stack([np.ones(len(present)), np.append(0.0, term.table)[shocks.seen], present])
    weighted = columns * (solution.information / grid.counts)[shocks.cells]
    by_cell = np.column_stack([np.bincount(shocks.cells, column, len(grid)) for column in weighted])
    # The information that is left once the Gaussian process, and then the level, have adapted.
    gram = weighted @ columns.T - by_cell.T @ solution.prior.solve(by_cell)
    information, shared = (gram[1, 1:] - gram[1, 0] * gram[0, 1:] / gram[0, 0]) / state.sums.dispersion[slot]
    score = shocks.scores @ (columns[1] - columns[1].mean()) / state.sums.dispersion[slot] + shared
    return float(_log_bayes_factor(score, max(information, 0.0), term.variances[0]))


def _log_bayes_factor(score: Array | float, information: Array | float, variance: Array | float) -> Array:
    """Of one weight under a Normal prior with this variance."""
    return (score**2 / (information + 1 / variance) - np.log1p(information * variance)) / 2


@dataclass(frozen=True, eq=False)
class _Shocks:
    """For each step (steps,): the size of its shock, and the score of the log scale, its cell and when it is read.

    Shocks become known at the distinct `events`, which lie `gaps` apart on the clock. `event` numbers each step's own.
    """

    sizes: Array
    scores: Array
    cells: Array
    times: Array
    events: Array
    gaps: Array
    event: Array
    # The usual length of a step on the clock, and on the calendar one that nearly no step exceeds.
    usual: float
    longest: float

    @cached_property
    def seen(self) -> Array:
        """How many events precede each step."""
        return np.searchsorted(self.events, self.times, "right")

    @cached_property
    def pooled(self) -> Array:
        """The shock of each event. Series share their curves, so those that step together count by their mean."""
        return np.bincount(self.event, self.sizes) / np.bincount(self.event)

    def decayed(self, values: Array, memory: float, backward: bool = False) -> Array:
        """The sums of `values` (events,) up to each event, or from each on, with weights that fall over `memory`."""
        recursion = np.zeros((2, len(values)), order="F")
        recursion[1, :-1] = -np.exp(-self.gaps / memory)
        return dtbtrs(recursion, values, uplo="L", trans="T" if backward else "N", diag="U")[0]

    def term(self, memory: float) -> Feedback:
        table = self.decayed(self.pooled, memory)
        return Feedback(self.events, table, memory, self.longest, variances=self.prior_variance(np.array([memory])))

    def prior_variance(self, memory: Array) -> Array:
        """Of the weight, such that the whole effect is equally large under any memory."""
        elapsed = np.mean(np.minimum(self.gaps, 10 * self.usual)) if len(self.gaps) else self.usual
        return _EFFECT**2 * -np.expm1(-2 * elapsed / memory) / (np.mean(self.pooled**2) + 1e-12)

    def test(self) -> tuple[float, float]:
        """The likeliest memory, and the log Bayes factor of feedback over all memories.

        Without feedback, a shock tells as much about the scores before it as about those after it, whatever skew and
        smoothing do. So the two are contrasted. The shocks' random signs give the variance, under any scale and tails.
        """
        longest = max(_LONGEST_SHARE * self.gaps.sum() / self.usual, _SHORTEST)
        count = 1 + np.log(longest / _SHORTEST) // np.log(_COARSE_RATIO)
        memories = self.usual * _SHORTEST * _COARSE_RATIO ** np.arange(count)
        scores = np.bincount(self.event, self.scores - self.scores.mean())
        after, before = np.append(scores[1:], 0.0), np.append(0.0, scores[:-1])
        parts = (
            np.array([self.decayed(after, m, backward=True) - self.decayed(before, m) for m in memories])
            * self.pooled
            / 2
        )
        factors = _log_bayes_factor(parts.sum(axis=1), np.square(parts).sum(axis=1), self.prior_variance(memories))
        return float(memories[factors.argmax()]), float(np.logaddexp.reduce(factors) - np.log(len(factors)))


def _shocks(state: State, slots: list[int], chunks: int | None = None) -> Iterator[tuple[int, _Shocks]]:
    """The shocks that each of the slots would respond to, in so many of the first chunks."""
    if not slots:
        return
    parts = [
        (chunk.times, chunk.steps.time(1.0), chunk.steps.dt, chunk.steps.time(1.0) - chunk.steps.t, rows.cell)
        + (np.reshape(rows.shocks, (chunk.steps.size, -1)), np.column_stack([rows.score[slot] for slot in slots]))
        for chunk, rows in state.data.rows(state.point, islice(state.data.chunks(), chunks))
    ]
    times, ends, lengths, spans, cells, columns, scores = (np.concatenate(part) for part in zip(*parts))
    if not (is_process := bool(state.data.model.order)):
        distinct, position = np.unique(ends, return_inverse=True)
        spans = np.diff(distinct, append=np.inf)[position]
        lengths = spans = np.where(np.isfinite(spans), spans, np.ptp(distinct) / len(distinct) or 1.0)
    usual, order = float(np.median(lengths[:: 1 + len(ends) // 500])), np.argsort(ends, kind="stable")
    slack = _SLACK * min(usual, 100 * spans.min()) + 4 * np.spacing(np.abs(ends).max())
    is_new = np.diff(ends[order], prepend=-np.inf) > slack
    event, first = np.empty(len(ends), int), order[is_new]
    event[order] = np.cumsum(is_new) - 1
    # A step's shock is known when the next one starts, and that of a regression just after its own time.
    events, gaps = ends[first] - (slack if is_process else -slack), np.diff(ends[first]) * (lengths / spans)[first[1:]]
    longest = float(np.quantile(spans[:: 1 + len(ends) // 2000], 0.99) + 2 * slack)
    # In a long step the noise has moved further. The bound keeps the step across a gap from counting for all of it.
    reach = np.sqrt(np.minimum(lengths / usual, 10.0)) if is_process else 1.0
    for slot, score in zip(slots, scores.T):
        curve, component = state.data.slots[slot]
        own = columns[:, [component]] if len(curve.labels) == columns.shape[1] else columns
        sizes = _odd_part(np.nan_to_num(own, posinf=0.0, neginf=0.0).mean(axis=1), score) * reach
        yield slot, _Shocks(sizes, score, cells, times, events, gaps, event, usual, longest)


def _odd_part(shocks: Array, scores: Array) -> Array:
    """Bounded shocks of variance 1, without what they share with the scale's own `scores`.

    Under skewed noise a sign tells a size, and the smoother's response to that size would pass for feedback.
    """
    shocks = np.clip(shocks / (shocks.std() + 1e-300), -np.sqrt(CLIP), np.sqrt(CLIP))
    shocks, scores = shocks - shocks.mean(), scores - scores.mean()
    shocks -= scores * (shocks @ scores / (scores @ scores + 1e-300))
    return shocks / (shocks.std() + 1e-300)
