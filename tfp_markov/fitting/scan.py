"""Proposes grown units: every kind, position and width at once, against backgrounds from stiff to supple.

A wiggly smooth part hides a jump, so the current residual alone would miss it.
"""

from functools import lru_cache

import numpy as np

from ..parameters import Array
from .grid import BASE_CELLS, Grid
from .problem import Problem, Solution, inverse_root, prior_gain
from .units import SHARP, Unit, shapes

# How many smooth functions of time each background has, beside the level.
_BACKGROUNDS = np.array([0, 1, 4, 10, 26])
_SPACING = {"decay": 0.25, "rise": 0.25, "cusp": 0.5, "bump": 0.7, "ramp": 0.5}


@lru_cache(maxsize=8)
def _dictionary(cells: int) -> tuple[list[str], Array, Array, Array, Array, Array]:
    """Kinds, positions, widths, shapes and squared shapes of the candidates on even cells, and the backgrounds."""
    edges = np.linspace(0, 1, cells + 1)
    grid = Grid(edges, (edges[1:] + edges[:-1]) / 2, np.ones(cells))
    kinks = np.linspace(0.04, 0.96, 24)
    groups = [("step", edges[1:-1], 1.0), ("kink", kinks, 1.0), ("kink", kinks, -1.0)]
    for kind, spacing in _SPACING.items():
        narrowest = {"cusp": 3.0, "bump": 0.8, "ramp": 6.0}.get(kind, 5.0) / cells
        for width in narrowest * 2.5 ** np.arange(np.log(0.3 / narrowest) / np.log(2.5)):
            stride = max(round(spacing * width * cells), 1)
            groups.append((kind, (edges if kind in ("decay", "rise") else grid.u)[::stride], width))
    kinds = [kind for kind, positions, _ in groups for _ in positions]
    widths = [np.full(len(positions), width) for _, positions, width in groups]
    columns = [shapes(kind, positions, w, grid).astype(np.float32) for (kind, positions, _), w in zip(groups, widths)]
    matrix = np.concatenate(columns)
    matrix[np.abs(matrix) < 1e-9] = 0.0
    count = min(_BACKGROUNDS[-1], cells // 4)
    polynomials = np.polynomial.legendre.legvander(2 * grid.u - 1, 4)[:, 1:]
    backgrounds = np.column_stack([polynomials, np.cos(np.pi * np.outer(grid.u, np.arange(5, count + 1)))])[:, :count]
    positions = np.concatenate([positions for _, positions, _ in groups])
    return kinds, positions, np.concatenate(widths), matrix, np.square(matrix), backgrounds


class Scan:
    """Candidates for one problem. They are laid out evenly over its data, not over time."""

    def __init__(self, problem: Problem) -> None:
        grid = problem.grid
        cells = next(size for size in (BASE_CELLS, 256, 128, 64, 32, 16, 8, 4) if size <= max(len(grid), 4))
        self.kinds, self.positions, self.widths, self.matrix, squares, self.backgrounds = _dictionary(cells)
        self.groups = np.minimum((grid.ranks * cells).astype(int), cells - 1)
        self.cells = cells
        self.bounds = grid.bounds[np.searchsorted(self.groups, np.arange(cells + 1))]
        self.scale = problem.information.sum()
        self.information = np.maximum(self._sum(problem.information) / self.scale, 1e-12)
        self.plain = squares @ self.information.astype(np.float32)
        # Narrow units have more places to be, so chance alone lifts them higher.
        sharp = np.array([kind in SHARP for kind in self.kinds])
        self.costs = np.where(np.abs(self.widths) == 1, 3.0 + 3 * sharp, 3.0 + sharp - np.log(np.abs(self.widths)))

    def _sum(self, values: Array) -> Array:
        return np.bincount(self.groups, values, self.cells)

    def propose(self, units: tuple[Unit, ...], solution: Solution) -> list[Unit]:
        """The best candidate under each background, and for the residual of `solution`, if it is worth its cost."""
        problem, root = solution.problem, np.sqrt(self.information)
        fixed = [self._sum(problem.information * problem.column(unit)) / self.scale / root for unit in units]
        basis = np.column_stack([root, *fixed, self.backgrounds * root[:, None]])
        gram = basis.T @ basis
        basis = basis @ inverse_root(gram + np.diag(1e-10 * np.diag(gram) + 1e-300))
        sizes = np.minimum(1 + len(units) + _BACKGROUNDS, basis.shape[1])
        linear = problem.linear - problem.side.cross @ solution.weights[solution.own :]
        norm = np.sqrt(self.scale * problem.dispersion)
        response = self._sum(linear) / root / norm
        coefficients = basis.T @ response
        residuals = [response - basis[:, :size] @ coefficients[:size] for size in sizes]
        residuals.append(self._sum(solution.residual) / root / norm)
        products = (np.vstack([*residuals, basis.T]) * root).astype(np.float32) @ self.matrix.T
        within = np.arange(basis.shape[1]) < np.append(sizes, sizes[-1])[:, None]
        explained = within.astype(np.float32) @ np.square(products[len(residuals) :])
        left = np.maximum(self.plain - explained, 1e-4 * self.plain + 1e-20)
        scores = products[: len(residuals)].astype(float)
        squared_z, proposals = scores**2 / left, {}
        for background, best in enumerate((0.48 * squared_z - self.costs).argmax(axis=1)):
            if prior_gain(squared_z[background, best]) - self.costs[best] > 0:
                weight = abs(scores[background, best]) / left[background, best] * problem.dispersion / norm
                proposals[best] = self._unit(best, float(weight))
        return list(proposals.values())

    def _unit(self, number: int, size: float) -> Unit:
        position, width = self.positions[number], self.widths[number]
        reach = np.clip([position - width, position, position + width], 0, 1)
        low, middle, high = np.interp(reach, np.linspace(0, 1, self.cells + 1), self.bounds)
        if abs(width) != 1:
            width = max(width * (high - low) / (reach[2] - reach[0]), 1e-9)
        return Unit(self.kinds[number], float(middle), float(width), size, float(self.costs[number]))
