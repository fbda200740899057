"""Refines the grid where a curve needs it. Each function returns the same state if none does."""

from dataclasses import replace

import numpy as np

from ...parameters import Array
from ..smoothing.curve import TUNE
from ..smoothing.features import WIDTHLESS
from ..smoothing.grid import even_cuts
from . import jumps
from .state import State
from .step import step

# So many steps stand for all, where cells are laid out and guesses made.
SAMPLE = 16384
# The most cells for any curve, and for a scale that is a random process.
_MOST_CELLS, FINEST = 8192, 65536
# Coupled cells cost the cube of their number.
_MOST_COUPLED = 256
# A step's work grows with the cells times the weights of terms. Beside the 177 weights of the cycles in a year of
# power prices, a cell for each hour made the fit three times as slow, and its evidence lower. With so many steps to a
# cell, the data pass costs more than the cells do.
_MOST_CROSS_TERMS, _STEPS_PER_CELL = 1 << 18, 8
# Tuned on the benchmark curves: the fewest cells per degree of freedom, and the largest share of a step's variance by
# which straight pieces may miss a smooth curve.
_CELLS_PER_EDF, _LARGEST_MISS = 3.5, 0.005


def regridded(state: State, cuts: Array, located: list[jumps.Located] | None = None) -> State:
    """The state on a grid with these cuts, with its curves interpolated."""
    data = state.data.regridded(cuts)
    old, new = state.data.grid, data.grid
    values = np.array([np.interp(new.nodes, old.nodes, row) for row in state.point.values])
    for jump in located or []:
        values[jump.slot] = jump.carried(old, new, values[jump.slot])
    reml = np.array([np.interp(new.nodes, old.nodes, row) for row in state.reml / old.counts]) * new.counts
    return replace(state, reml=reml).at(replace(state.point, values=values), data)


def divided(state: State, cells: int, most: int = _MOST_CELLS) -> State:
    """The state on about so many cells of equal counts. Cuts that were made for a jump or a narrow feature stay."""
    data, grid = state.data, state.data.grid
    narrow = (grid.counts < np.median(grid.counts) / 2) & state.has_local_features
    cells = min(cells, _MOST_COUPLED if data.is_dense else most)
    cuts = even_cuts(np.sort(data.source.sample(max(SAMPLE, 2 * cells)).time(data.anchor)), cells)
    return regridded(state, np.append(cuts, grid.edges[1:-1][narrow[1:] | narrow[:-1]]))


def affordable(state: State) -> int:
    """The most cells that a rough curve gets."""
    size = state.data.source.size
    return min(max(_MOST_CROSS_TERMS // max(len(state.point.weights), 1), size // _STEPS_PER_CELL), size)


def for_roughness(state: State) -> State:
    """Divides all cells while some curve has nearly as many degrees of freedom as there are cells."""
    while (cells := len(state.data.grid)) < min(_MOST_CELLS / 2, affordable(state) / 1.5):
        # Splines and random scales get their cells elsewhere.
        edfs = [c.edf for slot, c in state.curves.items() if not (c.best.roughness or slot in state.stochastic)]
        if max(edfs, default=0) < cells / _CELLS_PER_EDF:
            break
        if len((state := divided(state, 3 * cells)).data.grid) <= cells:
            break
        state = step(state, TUNE)
    return state


def for_curvature(state: State) -> State:
    """Divides all cells if the straight pieces within them miss a smooth curve in many places."""
    grid = state.data.grid
    smooth = [slot for slot, curve in state.curves.items() if not curve.best.assessment.solution.prior.chain]
    if not smooth or not 8 < len(grid) < min(_MOST_CELLS, state.data.source.size):
        return state
    miss = np.quantile(_misses(state, smooth), 0.7, axis=1).max()
    return divided(state, 4 * len(grid)) if miss >= _LARGEST_MISS else state


def _misses(state: State, slots: list[int]) -> Array:
    """The share of a step's variance (slots, inner cells) by which a straight piece misses each curve."""
    grid = state.data.grid
    bend = grid.bends(state.point.values[slots])
    return bend**2 * (state.sums.information[slots] / grid.counts * (grid.counts > 1))[:, 1:-1]


def for_detail(state: State) -> State:
    """Divides the cells in which a curve that is quick in places needs more, or bends too much for straight pieces."""
    grid, wanting = state.data.grid, np.zeros(len(state.data.grid), bool)
    for slot, curve in state.curves.items():
        if curve.best.roughness or curve.best.is_uneven and curve.edf > len(grid) / _CELLS_PER_EDF:
            wanting |= np.pad(_misses(state, [slot])[0], 1, "edge") > _LARGEST_MISS
            wanting |= curve.typical(curve.best).solution.leverage() > 1 / _CELLS_PER_EDF
    wanting = (np.convolve(wanting, np.ones(3))[1:-1] > 0) & (grid.counts > 1)
    if not wanting.any() or len(grid) + 3 * wanting.sum() > _MOST_CELLS:
        return state
    cuts = grid.edges[:-1][wanting] + np.outer([0.25, 0.5, 0.75], np.diff(grid.edges)[wanting])
    finer = regridded(state, np.append(grid.edges[1:-1], cuts))
    return finer if len(finer.data.grid) > len(grid) else state


def for_features(state: State) -> State:
    """Divides the cells under features that are too narrow for them."""
    grid, cuts = state.data.grid, []
    for feature in (f for curve in state.curves.values() for f in curve.best.features if f.kind not in WIDTHLESS):
        cell = grid.cell(feature.position)
        if feature.width < 2 * grid.widths[cell] and grid.counts[cell] > 6:
            cuts.append(grid.time(feature.position + min(feature.width, grid.widths[cell]) * np.linspace(-4, 4, 33)))
    return regridded(state, np.concatenate([grid.edges[1:-1], *cuts])) if cuts else state


def for_jumps(state: State) -> State:
    """Finds the positions of new jumps step by step, and gives those steps cells of their own."""
    if state.data.is_dense:  # a jump then changes all later steps, and the working model places it
        return state
    curves = dict(state.curves)
    located: list[jumps.Located] = []
    for slot, curve in state.curves.items():
        found = jumps.locate(state, slot)
        best = replace(curve.best, features=tuple(found[f].feature if f in found else f for f in curve.best.features))
        curves[slot] = replace(curve, models=(best, *curve.models[1:])) if found else curve
        located += found.values()
    cuts = np.concatenate([state.data.grid.edges[1:-1], *(jump.cuts for jump in located)])
    return regridded(replace(state, curves=curves), cuts, located) if located else state
