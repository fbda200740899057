"""Cells of time. The data pass sums onto them, so that the rest of a fit does not grow with the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...parameters import Array

BASE_CELLS = 512


@dataclass(frozen=True, eq=False)
class Grid:
    """`edges` (cells + 1,) bound the cells; `nodes` are the mean times of their steps, `counts` how many those are,
    and `masses` the sum of their sample weights.
    """

    edges: Array
    nodes: Array
    counts: Array
    masses: Array

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def length(self) -> float:
        return float(self.edges[-1] - self.edges[0]) or 1.0

    def standard(self, t: Array | float) -> Array:
        """Times on the scale from 0 to 1 that the priors work on."""
        return (np.asarray(t) - self.edges[0]) / self.length

    def time(self, u: Array | float) -> Array:
        return self.edges[0] + np.asarray(u) * self.length

    @cached_property
    def u(self) -> Array:
        return self.standard(self.nodes)

    @cached_property
    def bounds(self) -> Array:
        return self.standard(self.edges)

    @cached_property
    def widths(self) -> Array:
        return np.maximum(np.diff(self.bounds), 1e-300)

    @cached_property
    def ranks(self) -> Array:
        """The share of the steps that lie before each node."""
        return (np.cumsum(self.counts) - self.counts / 2) / self.counts.sum()

    def cell(self, u: float) -> int:
        return int(np.searchsorted(self.bounds[1:-1], u))

    def bends(self, values: Array) -> Array:
        """By how much straight lines between the nodes lie above `values` (..., cells), on average in inner cells."""
        return np.diff(np.diff(values) / np.diff(self.nodes)) * np.diff(self.edges)[1:-1] / 8

    def slopes(self, values: Array) -> Array:
        """The slope in time within each cell: the gentler of the two sides, so that a jump stays in its cell."""
        if len(self) < 3:
            return np.zeros_like(values)
        sides = np.diff(values, axis=-1) / np.diff(self.nodes)
        left = np.concatenate([sides[..., 1:2], sides], axis=-1)
        right = np.concatenate([sides, sides[..., -2:-1]], axis=-1)
        gentler = np.minimum(np.abs(left), np.abs(right))
        # Where both sides agree, their mean is accurate to second order.
        return np.where(left * right > 0, np.sign(left) * np.minimum(np.abs(left + right) / 2, 1.5 * gentler), 0.0)


def even_cuts(times: Array, cells: int) -> Array:
    """Cuts between sorted `times` that give cells of equal counts, and shorter ones where the data are sparse."""
    distinct = times[np.append(True, np.diff(times) > 0)]
    between = (distinct[1:] + distinct[:-1]) / 2
    if len(distinct) <= cells * 1.25:
        return between
    chosen = np.linspace(0, len(distinct), cells + 1)[1:-1].round().astype(int) - 1
    by_count = np.concatenate([distinct[:1], between[chosen], distinct[-1:]])
    by_time = np.linspace(distinct[0], distinct[-1], cells + 1)[1:-1]
    sparse = np.diff(by_count)[np.searchsorted(by_count, by_time) - 1] > 2 * (distinct[-1] - distinct[0]) / cells
    extra = np.minimum(np.searchsorted(between, by_time[sparse]), len(between) - 1)
    return between[np.union1d(chosen, extra)]


def cell_counts(times: Array, cuts: Array) -> Array:
    """How many of the sorted `times` fall in each cell."""
    return np.diff(np.searchsorted(times, cuts), prepend=0, append=len(times))


def pool(values: Array, counts: Array, rows: float) -> Array:
    """Spreads sums per cell (..., cells) evenly over windows of about `rows` steps."""
    position = np.append(0.0, np.cumsum(counts))
    low = np.minimum(np.searchsorted(position, position[:-1] - rows / 2), np.arange(len(counts)))
    high = np.maximum(np.searchsorted(position, position[1:] + rows / 2, "right") - 1, np.arange(len(counts)) + 1)
    total = np.concatenate([np.zeros_like(values[..., :1]), np.cumsum(values, axis=-1)], axis=-1)
    return (total[..., high] - total[..., low]) * (counts / (position[high] - position[low]))
