"""Proposes local features: every kind, position and width at once, against backgrounds of 0 to 26 free functions.

A wiggly Gaussian process hides a jump, so the current residual alone would miss it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...parameters import Array
from .algebra import inverse_root
from .features import SHARP, Feature, shapes
from .grid import BASE_CELLS, Grid
from .linear import LinearModel, Solution, log_bayes_factor
from .priors import Prior

# How many smooth functions of time each background has, beside the level.
_BACKGROUNDS = np.array([0, 1, 4, 10, 26])
# The distance between candidates of one width, in that width.
_SPACING = {"decay": 0.25, "rise": 0.25, "cusp": 0.5, "bump": 0.7, "ramp": 0.5}
# The narrowest candidate of each kind in cells, the widest as a share of the data, and the ratio of one to the next.
_NARROWEST, _WIDEST, _WIDTH_RATIO = {"decay": 5.0, "rise": 5.0, "cusp": 3.0, "bump": 0.8, "ramp": 6.0}, 0.3, 2.5
# A rough Occam factor, in logs, for a candidate as wide as the data. Selection works out the true one.
_OCCAM = 3.0
# Backgrounds are free but for this share of their information, since a trend repeats one.
_BACKGROUND_RIDGE = 1e-6


class _Dictionary(NamedTuple):
    """The candidates on even cells, with their `shapes` as (cells, candidates), and the backgrounds (count, cells)."""

    kinds: list[str]
    positions: Array
    widths: Array
    occams: Array
    shapes: Array
    squares: Array
    backgrounds: Array


@lru_cache(maxsize=8)
def _dictionary(cells: int) -> _Dictionary:
    edges = np.linspace(0, 1, cells + 1)
    grid = Grid(edges, (edges[1:] + edges[:-1]) / 2, np.ones(cells), np.ones(cells))
    kinks = np.linspace(0.04, 0.96, 24)
    groups = [("step", edges[1:-1], 1.0), ("kink", kinks, 1.0), ("kink", kinks, -1.0)]
    for kind, spacing in _SPACING.items():
        narrowest = _NARROWEST[kind] / cells
        for width in narrowest * _WIDTH_RATIO ** np.arange(np.log(_WIDEST / narrowest) / np.log(_WIDTH_RATIO)):
            stride = max(round(spacing * width * cells), 1)
            groups.append((kind, (edges if kind in ("decay", "rise") else grid.u)[::stride], width))
    kinds = [kind for kind, positions, _ in groups for _ in positions]
    positions = np.concatenate([positions for _, positions, _ in groups])
    widths = np.array([width for _, positions, width in groups for _ in positions])
    matrix = np.concatenate([shapes(kind, own, np.full(len(own), width), grid) for kind, own, width in groups]).T
    matrix = np.where(np.abs(matrix) < 1e-9, 0.0, matrix).astype(np.float32, order="C")
    # Narrow features have more places to be, so chance alone lifts them higher.
    sharp = np.isin(kinds, SHARP)
    occams = (_OCCAM + np.where(np.abs(widths) == 1, _OCCAM * sharp, sharp - np.log(np.abs(widths)))).astype(np.float32)
    count = min(_BACKGROUNDS[-1], cells // 4)
    polynomials = np.polynomial.legendre.legvander(2 * grid.u - 1, 4)[:, 1:].T
    backgrounds = np.vstack([polynomials, np.cos(np.pi * np.outer(np.arange(5, count + 1), grid.u))])[:count]
    return _Dictionary(kinds, positions, widths, occams, matrix, np.square(matrix), backgrounds)


class Scan:
    """Candidates for one linear model. They are laid out evenly over its data, not over time."""

    def __init__(self, model: LinearModel) -> None:
        grid, information = model.working.grid, model.smoother.information
        cells = next(size for size in (BASE_CELLS, 256, 128, 64, 32, 16, 8, 4) if size <= max(len(grid), 4))
        self.cells, self.dictionary = cells, _dictionary(cells)
        self.groups = np.minimum((grid.ranks * cells).astype(int), cells - 1)
        self.bounds = grid.bounds[np.searchsorted(self.groups, np.arange(cells + 1))]
        self.scale = information.sum()
        self.root = np.sqrt(np.maximum(self._sum(information) / self.scale, 1e-12))
        self.plain = np.square(self.root).astype(np.float32) @ self.dictionary.squares
        # The level and the backgrounds are the same for every proposal, and so are their products.
        self.backgrounds = np.vstack([self.root, self.dictionary.backgrounds * self.root])
        self.background_products = self._products(self.backgrounds)

    def _products(self, rows: Array) -> Array:
        return (rows * self.root).astype(np.float32) @ self.dictionary.shapes

    def _sum(self, values: Array) -> Array:
        return np.bincount(self.groups, values, self.cells)

    def propose(self, solution: Solution) -> list[Feature]:
        """The best candidate under each background, and for the residual of `solution`, if it has a chance."""
        model, features, root, occams = solution.model, solution.features, self.root, self.dictionary.occams
        fixed = [self._sum(solution.information * model.column(feature)) / self.scale / root for feature in features]
        basis = np.vstack([*fixed, self.backgrounds])
        gram = basis @ basis.T
        # A trend repeats a background. The ridge keeps the rounding of float32 products from passing for a new one.
        rotation = inverse_root(gram + np.diag(1e-8 * np.diag(gram) + 1e-300)).T
        basis = rotation @ basis
        within = np.arange(len(basis)) < 1 + len(features) + np.append(_BACKGROUNDS, _BACKGROUNDS[-1])[:, None]
        linear = model.linear - model.nuisance.cross @ solution.weights[solution.own :]
        norm = np.sqrt(self.scale * model.working.dispersion)
        response = self._sum(linear) / root / norm
        residuals = response - (within * (basis @ response)) @ basis
        residuals[-1] = self._sum(solution.residual) / root / norm
        scores, products = np.split(self._products(np.vstack([residuals, *fixed])), [len(residuals)])
        products = rotation.astype(np.float32) @ np.vstack([products, self.background_products])
        left = np.maximum(self.plain - within.astype(np.float32) @ np.square(products), 1e-4 * self.plain + 1e-20)
        squared_z, proposals = np.square(scores, dtype=float) / left, {}
        for background, best in enumerate((0.48 * squared_z - occams).argmax(axis=1)):
            if log_bayes_factor(squared_z[background, best]) - occams[best] > 0:
                weight = abs(scores[background, best]) / left[background, best] * model.working.dispersion / norm
                proposals[best] = self._feature(best, float(weight))
        return list(proposals.values())

    def _feature(self, number: int, size: float) -> Feature:
        """A candidate of the dictionary, carried from even shares of the data to standard time."""
        kinds, positions, widths, occams = self.dictionary[:4]
        position, width = positions[number], widths[number]
        ends = np.clip([position - width, position, position + width], 0, 1)
        low, middle, high = np.interp(ends, np.linspace(0, 1, self.cells + 1), self.bounds)
        if abs(width) != 1:
            width = max(width * (high - low) / (ends[2] - ends[0]), 1e-9)
        return Feature(kinds[number], float(middle), float(width), size, float(occams[number]))


class CoupledScan(Scan):
    """The same for coupled cells, whose number is small enough to weigh every candidate exactly."""

    def propose(self, solution: Solution) -> list[Feature]:
        model, dictionary, priors = solution.model, self.dictionary, [solution.prior]
        for count in _BACKGROUNDS:
            basis = dictionary.backgrounds[:count, self.groups]
            gram = model.smoother.weighed(basis) @ basis.T
            factor = basis.T @ inverse_root(gram + np.diag(_BACKGROUND_RIDGE * np.diag(gram)))
            priors.append(Prior.of_factor(factor, count, 0.0, 1.0))
        candidates, proposals = dictionary.shapes[self.groups].T.astype(float), {}
        for prior in priors:
            gains, weights, _ = Solution(model, solution.features, prior).gains(candidates)
            if gains[best := int(np.argmax(gains - dictionary.occams))] > dictionary.occams[best]:
                proposals[best] = self._feature(best, float(abs(weights[best])))
        return list(proposals.values())
