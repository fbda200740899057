"""Refines the grid where a curve needs it. `times` are those of a sorted sample of the steps."""

import numpy as np

from ...parameters import Array
from ..smoothing.grid import even_cuts
from ..smoothing.units import WIDTHLESS
from . import jumps
from .descent import Descent

_MOST_CELLS = 8192


def for_roughness(descent: Descent, times: Array) -> None:
    """Divides all cells while some curve has nearly as many weights as there are cells."""
    while (cells := len(descent.data.grid)) < min(_MOST_CELLS / 2, len(times) / 1.5):
        if max(fit.weights for fit in descent.fits) < cells / 3.5:
            break
        _divide(descent, times, 3)
        if len(descent.data.grid) <= cells:
            break
        descent.step("settle")


def for_curvature(descent: Descent, times: Array) -> bool:
    """Divides all cells if the straight pieces within them miss a curve by a fair share of the noise."""
    grid = descent.data.grid
    if not 8 < len(grid) < min(_MOST_CELLS, len(times)):
        return False
    smooth = [fit.slot for fit in descent.fits if fit.best.state and not fit.best.state.best.chain]
    values, information = descent.point.values[smooth], descent.sums.information[smooth]
    bend = np.diff(np.diff(values) / np.diff(grid.nodes)) * np.diff(grid.edges)[1:-1] / 8
    miss = bend**2 * (information / grid.counts * (grid.counts > 1))[:, 1:-1]
    if not smooth or np.quantile(miss, 0.7, axis=1).max() < 0.005:
        return False
    _divide(descent, times, 4)
    return len(descent.data.grid) > len(grid)


def for_units(descent: Descent) -> bool:
    """Divides the cells under units that are too narrow for them."""
    grid, cuts = descent.data.grid, []
    for unit in (unit for fit in descent.fits for unit in fit.best.units if unit.kind not in WIDTHLESS):
        cell = grid.cell(unit.position)
        if unit.width < 2 * grid.widths[cell] and grid.counts[cell] > 6:
            cuts.append(grid.time(unit.position + min(unit.width, grid.widths[cell]) * np.linspace(-4, 4, 33)))
    if cuts:
        descent.regrid(np.concatenate([grid.edges[1:-1], *cuts]))
    return bool(cuts)


def for_jumps(descent: Descent) -> bool:
    """Finds the positions of new jumps step by step, and gives those steps cells of their own."""
    found = [jump for fit in descent.fits for jump in jumps.locate(descent.data, descent.point, descent.sums, fit)]
    if found:
        descent.regrid(np.concatenate([descent.data.grid.edges[1:-1], *(jump.cuts for jump in found)]), found)
    return bool(found)


def _divide(descent: Descent, times: Array, factor: int) -> None:
    grid = descent.data.grid
    cuts = even_cuts(times, min(factor * len(grid), _MOST_CELLS))
    # Cuts that were made for a jump or a narrow unit must stay.
    if any(fit.best.has_grown for fit in descent.fits):
        narrow = grid.counts < np.median(grid.counts) / 2
        cuts = np.concatenate([cuts, grid.edges[1:-1][narrow[1:] | narrow[:-1]]])
    descent.regrid(cuts)
