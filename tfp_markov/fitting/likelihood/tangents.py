"""The data pass through a moment filter, in which a parameter at one time acts on all later predictions.

The filter gives each row's derivatives in the state before it and in the parameters. A linear recursion turns those
into the Jacobian of every prediction in all unknowns, and the Gauss-Newton information is its weighted square. That is
dense between cells: its diagonal alone would give wrong bands.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ... import transitions
from ...curves import Learned, Varying
from ...data.steps import Steps
from ...distributions import moment_filter
from ...distributions.moment_filter import INCREMENT, Easing
from ...interface import Model
from ...parameters import Array, Tensor
from ..smoothing.grid import Grid
from .chunk import Rows
from .point import Contrasts, Coupling, Point, Slot, Sums

# So many derivatives of the state are held at once.
_MOST_TANGENTS = 1 << 21
# A finite difference stays between these shares of its parameter's size. A size under 1 counts as 1 for the second.
_FINEST, _COARSEST = 1e-9, 1e-3


class _Linearised(NamedTuple):
    """Each row's log density, the `scores` (rows, coordinates) of its law, and the slopes of those and of its state.

    Slopes have a column for each entry of the state before the row, and then one for each slot at each place.
    """

    log_prob: Array
    scores: Array
    slopes: Array
    state_slopes: Array


@dataclass(frozen=True, eq=False)
class FilterPass:
    """The `rows` of some steps. Each reads the curves at two places, in its middle and at its end."""

    model: Model
    steps: Steps
    rows: moment_filter.Rows

    @classmethod
    def of(cls, model: Model, steps: Steps) -> FilterPass:
        hidden, curves = model._moment_filter(), model.parameter_curves
        assert hidden is not None
        given = transitions.from_curves(curves, steps)

        def source(name: str, fraction: Tensor) -> Tensor:
            is_free = isinstance(curve := curves[name], Learned)
            return tf.zeros([steps.size, len(curve.labels)], tf.float64) if is_free else given(name, fraction)

        rows = hidden.rows(*transitions.arguments(model, steps, source), steps.y)
        return cls(model, steps, moment_filter.Rows(*map(np.asarray, rows)))

    @cached_property
    def _own(self) -> Steps:
        """The step of each row."""
        return self.steps.take(self.rows.step)

    @cached_property
    def _times(self) -> Array:
        return self._own.time(np.array([[0.5], [1.0]]) * ~self.rows.opens)

    def _features(self, point: Point) -> list[Array]:
        """Those of each term, as (places, rows, weights)."""
        own, found = self._own, []
        covariates = None if own.covariates is None else tf.constant(np.tile(own.covariates, (2, 1)))
        for _, term in point.terms:
            if isinstance(term, Contrasts):
                found.append(np.broadcast_to(term.table[own.series], (2, own.size, len(term.variances))))
            else:
                found.append(np.reshape(term.features(tf.constant(self._times.ravel()), covariates), (2, own.size, -1)))
        return found

    def _unconstrained(self, point: Point, grid: Grid, features: list[Array]) -> Array:
        """(slots, places, rows)"""
        values = np.array([np.interp(self._times, grid.nodes, own) for own in point.values])
        for (slot, _), columns, own in zip(point.terms, point.columns, features):
            values[slot] += own @ point.weights[columns]
        return values + point.offsets[:, None, self._own.series] if point.offsets.size else values

    def _linearised(
        self, slots: list[Slot], unconstrained: Array, increments: Array, easing: Easing | None
    ) -> _Linearised:
        hidden, rows = self.model._moment_filter(), self.rows
        assert hidden is not None
        system, values, count = hidden.system, rows.values.copy(), len(rows.t)
        # The derivatives (places, rows, k, slots) of the values, and a finite difference for each of those.
        chain, sizes = np.zeros((2, count, values.shape[2], len(slots))), np.ones((2, count, values.shape[2]))
        for name, constraint in {slot.curve.parameter: slot.curve.constraint for slot in slots}.items():
            own = [number for number, slot in enumerate(slots) if slot.curve.parameter == name]
            size, columns = INCREMENT if constraint.bounded else 1.0, hidden.columns_of(name)
            moved = np.moveaxis(unconstrained[own], 0, -1) + size * np.eye(len(own) + 1)[:, None, None, 1:]
            found = np.asarray(constraint.forward(tf.constant(moved)))
            values[:, :-1, columns], values[:, -1, columns] = found[0, 0, :, None], found[0, 1]
            chain[:, :, columns, own[0] : own[-1] + 1] = np.moveaxis(found[1:] - found[0], 0, -1) / size
            usual = np.abs(found[1:] - found[0]).max(axis=0) if constraint.bounded else increments[own]
            magnitude = np.abs(found[0])
            sizes[..., columns] = np.clip(usual, _FINEST * magnitude + 1e-290, _COARSEST * np.maximum(magnitude, 1))
        places, entries = system.moves[:, -1].any(axis=1).astype(int), system.moves.sum(axis=1).argmax(axis=1)
        outputs, slopes = map(np.asarray, system.run(rows._replace(values=values), sizes[places, :, entries].T, easing))

        parts, seen = system.parts, ~np.isnan(rows.y)
        if self.steps.observed is not None:
            seen &= self._own.observed | rows.opens[:, None]
        moments = np.where(seen, rows.y, 1.0), outputs[:, parts.each_mean], outputs[:, parts.each_variance]
        scores, by_moments = system.family.coordinates(*moments)
        by_inputs = sum(
            by_moments[:, k, ..., None] * slopes[:, part]
            for k, part in enumerate((parts.each_mean, parts.each_variance))
        )
        by_inputs = np.concatenate([*np.where(seen[..., None], by_inputs, 0.0), slopes[:, parts.state]], axis=1)
        by_slots = (chain[places, :, entries][:, :, None] * np.eye(2)[places, None, :, None]).swapaxes(0, 1)
        by_slots = by_inputs[..., system.entries :] @ by_slots.reshape(count, len(places), -1)
        slopes = np.concatenate([by_inputs[..., : system.entries], by_slots], axis=2)
        log_prob = np.where(seen, system.family.log_prob(*moments), 0.0).sum(axis=1)
        scores = np.hstack([*np.where(seen, scores, 0.0)])
        return _Linearised(log_prob, scores, *np.split(slopes, [scores.shape[1]], axis=1))

    def _jacobians(
        self, linear: _Linearised, point: Point, grid: Grid, features: list[Array], cells: list[slice]
    ) -> Iterator[tuple[slice, Array]]:
        """Runs of rows, with the slopes (rows, coordinates, unknowns) of their laws.

        The unknowns are the `cells` of each slot, and then the weights of terms.
        """
        entries, first, slots = linear.state_slopes.shape[1], cells[-1].stop, len(cells)
        tangent = np.zeros((entries, first + len(point.weights)))
        left, share = np.divmod(np.interp(self._times, grid.nodes, np.arange(len(grid))), 1)
        left = left.astype(int)
        size = max(_MOST_TANGENTS // (tangent.shape[1] * max(entries, 2 * slots)), 16)
        for rows in (slice(start, start + size) for start in range(0, len(linear.scores), size)):
            count = len(linear.scores[rows])
            design, place, row = np.zeros((2, count, slots, tangent.shape[1])), np.c_[:2], np.arange(count)
            for slot, own in enumerate(cells):
                for offset, weights in enumerate((1 - share[:, rows], share[:, rows])):
                    design[place, row, slot, np.minimum(own.start + left[:, rows] + offset, own.stop - 1)] += weights
            for (slot, _), columns, table in zip(point.terms, point.columns, features):
                design[:, :, slot, first + columns.start : first + columns.stop] = table[:, rows]
            design = design.swapaxes(0, 1).reshape(count, 2 * slots, -1)
            of_law, of_state = linear.slopes[rows], linear.state_slopes[rows]
            tangents = np.concatenate([tangent[None], of_state[..., entries:] @ design])
            for matrix, before, after in zip(of_state[..., :entries].copy(), tangents, tangents[1:]):
                after += matrix @ before
            tangent = tangents[-1]
            yield rows, of_law[..., :entries] @ tangents[:-1] + of_law[..., entries:] @ design

    @np.errstate(all="ignore")
    def run(
        self, point: Point, grid: Grid, slots: list[Slot], increments: Array, easing: Easing | None
    ) -> tuple[Sums, Rows]:
        """The sums, and step by step the score and the information of each level.

        A series' first observation counts too, as the initial law predicts it.
        """
        features, is_step, own = self._features(point), self.rows.closes, self._own
        linear = self._linearised(slots, self._unconstrained(point, grid, features), increments, easing)
        ends = np.cumsum([0, *(len(grid) if isinstance(slot.curve, Varying) else 1 for slot in slots)]).tolist()
        cells, total = list(map(slice, ends[:-1], ends[1:])), ends[-1] + len(point.weights)
        weight = np.ones(own.size) if own.weight is None else own.weight
        score, gram, by_level = np.zeros(total), np.zeros((total, total)), np.zeros((*linear.scores.shape, len(slots)))
        for rows, jacobian in self._jacobians(linear, point, grid, features, cells):
            by_level[rows] = np.add.reduceat(jacobian[..., : ends[-1]], ends[:-1], axis=2)
            rooted = (jacobian * np.sqrt(weight[rows, None, None])).reshape(-1, total)
            score += (linear.scores[rows] * np.sqrt(weight[rows, None])).ravel() @ rooted
            gram += rooted.T @ rooted
        log_prob = linear.log_prob * weight
        scores = np.einsum("rc,rcs->sr", linear.scores, by_level) * weight
        information = np.square(by_level).sum(axis=1).T * weight
        by_series = np.zeros((2, *point.offsets.shape))
        if point.offsets.size:
            np.add.at(by_series.T, own.series, np.array([scores, information]).T)
        coupling = Coupling(gram, cells, grid.masses / grid.masses.sum())
        sums = coupling.sums(log_prob.sum(), score, np.square(scores).sum(axis=1), by_series, log_prob[~is_step].sum())
        cell = np.searchsorted(grid.edges[1:-1], self._times[0, is_step], "right")
        parts = cell, log_prob[is_step], linear.scores[is_step, 0], scores[:, is_step], information[:, is_step]
        cell, log_prob, shocks, scores, information = map(tf.constant, parts)
        return sums, Rows(cell, log_prob, shocks**2, shocks, scores, diagonal=information)
