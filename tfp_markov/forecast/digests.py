"""Digests of rows that a saved model leaves out. They show that the rows were revised, and give none of them away."""

from typing import NamedTuple

import numpy as np

from ..data import Trajectory
from ..parameters import Array
from .observations import rows_by_name

# Values that differ by less than this share are the same, written with other digits.
SAME = 1e-6
# The rows in a block. Only a whole block can be checked.
BLOCK = 32
# A block's mark is its sum of logarithms modulo this. That hides their level, and 1 revision in 1,500 by chance.
_PERIOD = 0.1
# What a negative sign and a zero add to a mark: any shares of the period that no small multiple cancels.
_NEGATIVE, _ZERO = _PERIOD / np.e, _PERIOD / np.pi


class Digest(NamedTuple):
    """Blocks of rows, each with the `code` of its series among the `names`, its `last` time and its `size`.

    `totals` (blocks, 2, columns) are the number of values in each column, and their mark.
    """

    names: list[str]
    code: Array
    last: Array
    size: Array
    totals: Array

    def blocks(self) -> dict[str, tuple[Array, Array, Array]]:
        """`last`, `size` and `totals` by series."""
        edges = np.searchsorted(self.code, range(1, len(self.names)))
        return dict(zip(self.names, zip(*(np.split(part, edges) for part in (self.last, self.size, self.totals)))))


def digest(rows: Trajectory, earlier: Digest | None = None) -> Digest:
    """That of the `rows`, which goes on from an `earlier` one and passes over what that covers."""
    found, terms = earlier.blocks() if earlier else {}, _terms(rows)
    for name, own in rows_by_name(rows).items():
        last, size, totals = found.get(name, (np.zeros(0), np.zeros(0, int), terms[:0]))
        new = np.arange(own.start, own.stop)[rows.t[own] > last.max(initial=-np.inf)]
        # Each row starts as a block of its own, and joins its neighbours.
        last, size = np.append(last, rows.t[new]), np.append(size, np.ones(len(new), int))
        starts = np.flatnonzero((size.cumsum() - size) % BLOCK == 0)
        totals = np.add.reduceat(np.concatenate([totals, terms[new]]), starts)
        # The mark of a very short series would say too much about its values.
        totals[:, 1] = totals[:, 1] % _PERIOD if size.sum() >= BLOCK else np.nan
        found[name] = np.maximum.reduceat(last, starts), np.add.reduceat(size, starts), totals
    code = np.repeat(np.arange(len(found)), [len(last) for last, *_ in found.values()])
    return Digest(list(found), code, *map(np.concatenate, zip(*found.values())))


def compare(known: Digest, rows: Trajectory, times: Array) -> tuple[Array, Array]:
    """For `rows` at these `times`, which values (rows, columns) lie in a block that differs, and which in one that is
    the same. A block that is given in part is neither, and nor is a row whose time is NaN."""
    terms, blocks = _terms(rows), known.blocks()
    differs, agrees = np.zeros((2, len(rows), rows.dimension), bool)
    for name, own in rows_by_name(rows).items():
        if name not in blocks:
            continue
        last, _, totals = blocks[name]
        covered = np.arange(own.start, own.stop)[times[own] <= last[-1]]
        block, given = np.searchsorted(last, times[covered]), np.zeros(totals.shape)
        np.add.at(given, block, terms[covered])
        more, change = (given - totals).swapaxes(0, 1)
        distance = np.abs((change + _PERIOD / 2) % _PERIOD - _PERIOD / 2)
        differs[covered] = ((more > 0) | (more == 0) & (distance > BLOCK * SAME))[block]
        agrees[covered] = ((more == 0) & (distance <= BLOCK * SAME))[block]
    return differs, agrees


def _terms(rows: Trajectory) -> Array:
    """What each row adds to the `totals` of its block."""
    values = rows.x.reshape(len(rows), rows.dimension)
    logarithms = np.log(np.where(np.abs(values) > 0, np.abs(values), 1.0))
    return np.stack([~np.isnan(values), logarithms + _NEGATIVE * (values < 0) + _ZERO * (values == 0)], axis=1)
