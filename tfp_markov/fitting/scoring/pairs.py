"""The search for pairs of features that interact."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ...curves.pair import Pair, frequencies
from ...curves.terms import Effect
from ...parameters import Array
from ..likelihood.data_pass import DataPass
from ..likelihood.design import Local, cross
from ..likelihood.point import Attached, Point
from ..smoothing import amplitudes

# A pair is made of so many functions of each feature at most.
_FUNCTIONS = 5
# The prior odds against any pair in a whole model.
_ODDS_AGAINST = 3.0
# Of each slot's pairs, so many of the most promising are judged beside all other terms.
_MOST_JUDGED = 12
# The quantiles that count as a low and a high value of a feature.
_USUAL = (0.15, 0.85)


@dataclass(frozen=True, eq=False)
class Candidates:
    """The `pairs` of columns that each slot may take, and the knots and `tables` of each column's functions.

    `margins` holds those functions in the rows of each chunk. Prior variances fall with this `power` of the frequency.
    """

    pairs: dict[int, list[tuple[int, int]]]
    knots: dict[int, Array]
    tables: dict[int, Array]
    usual: dict[int, Array]
    means: dict[int, float]
    margins: list[dict[int, Array]]
    power: float

    @classmethod
    def of(cls, data: DataPass, point: Point, power: float) -> Candidates:
        """All pairs of the features whose effects a slot has."""
        effects = [(slot, term) for slot, term in point.terms if isinstance(term, Effect)]
        columns = {slot: [term.column for owner, term in effects if owner == slot] for slot, _ in effects}
        knots, tables, usual, sample = {}, {}, {}, data.source.sample(data.source.size).covariates
        for _, term in sorted(effects, key=lambda one: -len(one[1].variances)):
            if (column := term.column) not in tables:
                table = np.column_stack([term.knots, term.table])[:, : min(_FUNCTIONS, len(term.knots) - 1)]
                seen = _at(sample[:, column], term.knots, table)
                knots[column], tables[column] = term.knots, (table - seen.mean(axis=0)) / seen.std(axis=0)
                low, high = np.quantile(sample[:, column], _USUAL, method="nearest")
                usual[column] = np.array([low, high]) if low < high else term.knots[[0, -1]]
        margins = [{c: _at(one.steps.covariates[:, c], knots[c], tables[c]) for c in knots} for one in data.chunks()]
        pairs = {slot: list(combinations(own, 2)) for slot, own in columns.items() if len(own) > 1}
        means = {term.column: term.mean for _, term in effects}
        return cls(pairs, knots, tables, usual, means, margins, power)

    @property
    def threshold(self) -> float:
        """The log Bayes factor at which a pair is as likely as not."""
        return float(np.log(_ODDS_AGAINST * max(sum(map(len, self.pairs.values())), 1)))

    def best(self, local: Local, covariance: Array, score: Array) -> list[tuple[Attached, float]]:
        """For each slot, the new pair with the most evidence if that is enough, and its amplitude.

        `covariance` and `score` are those of the present unknowns under their priors.
        """
        found, step = [], covariance @ score
        for slot, pairs in self.pairs.items():
            taken = [tuple(t.columns) for owner, t in local.point.terms if owner == slot and isinstance(t, Pair)]
            pairs = self._promising(local, slot, [pair for pair in pairs if pair not in taken])
            judged = [(*self._judged(local, slot, pair, covariance, step), pair) for pair in pairs]
            amplitude, evidence, pair = max(judged, key=lambda one: one[1], default=(0.0, -np.inf, (0, 0)))
            if evidence > self.threshold:
                knots, tables, usual = ([part[c] for c in pair] for part in (self.knots, self.tables, self.usual))
                term = Pair([*pair], knots, tables, usual, [self.means[c] for c in pair], variances=self._shape(pair))
                found.append((Attached(slot, term), amplitude))
        return found

    def _shape(self, pair: tuple[int, int]) -> Array:
        shape = frequencies(*(self.tables[column].shape[1] for column in pair)) ** -self.power
        return shape / shape.sum()

    def _root(self, local: Local, slot: int, pair: tuple[int, int]) -> Array:
        """The prior standard deviations of a pair's weights at an amplitude of 1, over the root of the dispersion."""
        return np.sqrt(self._shape(pair) * local.data.source.weight / local.total[slot] / local.dispersion[slot])

    def _promising(self, local: Local, slot: int, pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Those with the most evidence if all their weights were independent, which two products show for all."""
        if len(pairs) <= _MOST_JUDGED:
            return pairs
        ends = np.cumsum([table.shape[1] for table in self.tables.values()])
        rows = {column: slice(end - table.shape[1], end) for end, (column, table) in zip(ends, self.tables.items())}
        score, information = np.zeros((2, ends[-1], ends[-1]))
        for margins, scores, weights in zip(self.margins, local.scores, local.pairs):
            every = np.hstack([margins[column] for column in rows])
            score += cross(every, scores[slot], every)
            information += cross(every**2, weights[slot, slot], every**2)

        def evidence(pair: tuple[int, int]) -> float:
            root, block = self._root(local, slot, pair), (rows[pair[0]], rows[pair[1]])
            own = score[block].ravel() * root / np.sqrt(local.dispersion[slot])
            return amplitudes.posterior(information[block].ravel() * root**2, own)[0]

        return sorted(pairs, key=evidence)[-_MOST_JUDGED:]

    def _judged(
        self, local: Local, slot: int, pair: tuple[int, int], covariance: Array, step: Array
    ) -> tuple[float, float]:
        """A pair's amplitude and log Bayes factor, once all other unknowns have adapted to it."""
        root = self._root(local, slot, pair)
        among, score, links = np.zeros((len(root),) * 2), np.zeros(len(root)), np.zeros((len(step), len(root)))
        for margins, designs, scores, weights in zip(self.margins, local.designs, local.scores, local.pairs):
            features = (margins[pair[0]][:, :, None] * margins[pair[1]][:, None]).reshape(-1, len(root))
            among += cross(features, weights[slot, slot], features)
            score += scores[slot] @ features
            for other in np.flatnonzero(weights[slot].any(axis=1)):
                links[local.unknowns[other]] += cross(designs[other], weights[slot, other], features)
        values, vectors = np.linalg.eigh((among - links.T @ covariance @ links) * np.outer(root, root))
        score = ((score - step @ links) * root / np.sqrt(local.dispersion[slot])) @ vectors
        # What the other unknowns leave of a direction may be mere rounding.
        least = 1e-9 * np.diag(among) @ root**2 + 1e-200
        return amplitudes.typical(np.maximum(values, least), score * (values > least))


def _at(values: Array, knots: Array, table: Array) -> Array:
    return np.column_stack([np.interp(values, knots, part) for part in table.T])
