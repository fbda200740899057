"""Observations that are read in batches, again and again, because they may not fit in memory."""

import copy
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..limits import require_memory
from ..progress import progress
from .recurrence import Sessions
from .time_axis import TimeAxis
from .times import SHORTEST_DAY, ticks
from .trajectory import Trajectory

# A stream of at most this many rows is held in memory.
MOST_COLLECTED = 2_000_000
BATCH = 1 << 17
# How many of the last rows a model keeps, and about how many from all the others.
TAIL, OUTLINE = 1 << 16, 1 << 14

Batch = dict[str, Any]


@dataclass
class Survey:
    """What one scan shows: the `tail` that a model keeps, the rows of each series, and each batch's checksum."""

    stream: Stream
    tail: Trajectory
    counts: np.ndarray
    has_gaps: bool
    checksums: list[int]


class Stream:
    """Rows that are in order of time within each series.

    Each call of `read` yields them anew, in batches that are named as the arguments of `Trajectory`.
    """

    def __init__(self, read: Callable[[], Iterable[Batch]], unit: str | None = None, clock: str | None = None) -> None:
        self.read, self.unit, self.clock = read, unit, clock

    def collect(self, most: float = np.inf) -> Trajectory | None:
        """All rows as one trajectory, or None if there are more than `most`."""
        batches, rows = [], 0
        for batch in self._batches():
            batches.append(batch)
            if (rows := rows + len(batch["t"])) > most:
                return None
            numbers = 4 * rows * (2 + np.size(batch["x"]) / len(batch["t"]))
            require_memory(numbers, "Holding these data", "Only fit and evaluate stream them. Pass a part of them.")
        return Trajectory(**_concatenated(batches), unit=self.unit, clock=self.clock)

    def survey(self) -> Survey:
        """Reads and checks all rows, in memory that grows only with the number of series."""
        units, clocks, checksums = Counter[str | None](), Counter[tuple[str, tuple[int, ...]]](), []
        counts, dropped, has_gaps, share = np.zeros(0, int), 0, False, 1.0
        origins, sessions, heads, outline, tail = [], [], [], None, None
        for part in progress("Reading", self._parts(), unit=" batches"):
            checksums.append(checksum(part))
            dropped += part.dropped
            has_gaps |= part.has_gaps
            units[part.unit] += len(part)
            clocks[part.clock.replace("open", "calendar"), part.axis.weekend] += len(part)
            origins += [part.axis.origin] if part.axis.dated else []
            sessions += [found] if part.axis.dated and (found := Sessions.of(part.index, part.series)) else []
            own = np.bincount(part.codes, minlength=len(counts))
            counts = np.pad(counts, (0, len(own) - len(counts)))
            heads += [_ends(part, 1, first=True)] if (own > 0)[counts == 0].any() else []
            counts += own
            tail = _ends(_continued(tail, part), max(TAIL // len(counts), 32))
            while share * counts.sum() > 2 * OUTLINE:
                share /= 2
            outline = _joined([_thinned(rows, share) for rows in (outline, part) if rows is not None])
        if outline is None or tail is None:
            raise InputError("No row has both a time and a value. Check the data.")
        axis = TimeAxis(min(origins, default=None), units.most_common()[0][0], *clocks.most_common()[0][0])
        if sessions and self.clock != "calendar" and (joined := Sessions.joined(sessions)).step < SHORTEST_DAY:
            axis = axis.with_closures(joined)
        outline = _joined([*heads, outline, _ends(tail, 1)]).on(axis)
        tail = tail.on(axis)
        tail.outline, tail.skipped = outline[~pd.Index(outline._rows).duplicated()], int(counts.sum()) - len(tail)
        tail.dropped = dropped
        return Survey(self, tail, counts, has_gaps, checksums)

    def parts(self, overlap: int, checksums: list[int] | None = None) -> Iterator[Trajectory]:
        """Trajectories that each start with the last `overlap` rows that each series had before."""
        carried, expected = None, iter(checksums or ())
        for part in self._parts():
            if checksums is not None and checksum(part) != next(expected, None):
                raise _changed(f"from row {np.min(part._rows):,} on")
            joined = _continued(carried, part)
            carried = _ends(joined, overlap) if overlap else None
            yield joined
        if next(expected, None) is not None:
            raise _changed("at their end")

    def _parts(self) -> Iterator[Trajectory]:
        """Each batch checked, with the series numbered in their order of appearance in the whole stream."""
        codes: dict[str, int] = {}
        start = dropped = 0
        for batch in self._batches():
            start += (rows := len(batch["t"]))
            if pd.DataFrame(batch["x"], copy=False).isna().all(axis=None):
                dropped += rows
                continue
            part = Trajectory(**batch, unit=self.unit, clock=self.clock, first_row=start - rows)
            part.dropped, dropped = part.dropped + dropped, 0
            if part.ids is not None:
                part.series = np.array([codes.setdefault(id, len(codes)) for id in part.ids], np.int32)[part.series]
                part.ids = list(codes)
                part._take(np.argsort(part.series, kind="stable"))
                part._place(part.axis)
            yield part

    def _batches(self) -> Iterator[Batch]:
        """Batches of `BATCH` rows, whatever the sizes that are read."""
        waiting, rows, total = [], 0, 0
        for batch in self.read():
            start, size = 0, len(batch["t"])
            while start < size:
                stop = min(start + BATCH - rows, size)
                waiting.append(batch if stop - start == size else _sliced(batch, slice(start, stop)))
                start, rows = stop, rows + stop - start
                if rows == BATCH:
                    yield _concatenated(waiting)
                    waiting, rows = [], 0
            total += size
        if waiting:
            yield _concatenated(waiting)
        if not total:
            raise InputError("The dataset is empty. Check its source and its filters.")


def _sliced(batch: Any, rows: slice) -> Any:
    return {name: _sliced(value, rows) for name, value in batch.items()} if isinstance(batch, dict) else batch[rows]


def _concatenated(batches: list[Any]) -> Any:
    if len(batches) == 1:
        return batches[0]
    if isinstance(batches[0], dict):
        return {name: _concatenated([batch[name] for batch in batches]) for name in batches[0]}
    return np.concatenate(batches) if isinstance(batches[0], np.ndarray) else pd.concat(batches, ignore_index=True)


def checksum(data: Trajectory) -> int:
    checksum = 0
    for array in (ticks(data.index), data.x, data.covariates, data.series):
        checksum = checksum if array is None else zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _changed(place: str) -> InputError:
    return InputError(
        f"The data changed between two passes, {place}. A stream must yield the same rows each time: "
        "leave out shuffle() and random steps, and do not write to its files during the fit."
    )


def _ends(data: Trajectory, count: int, first: bool = False) -> Trajectory:
    """The last or the first `count` rows of each series."""
    if data.series is None:
        return data[:count] if first else data[-count:]
    edges, rows = np.searchsorted(data.series, data.series, "left" if first else "right"), np.arange(len(data))
    return data[rows < edges + count if first else rows >= edges - count]


def _thinned(data: Trajectory, share: float) -> Trajectory:
    """A share of the rows. The golden ratio spreads them evenly, and falls in step with no cycle."""
    return data[np.asarray(data._rows) * 0.6180339887498949 % 1 < share]


def _joined(parts: list[Trajectory]) -> Trajectory:
    data = copy.copy(parts[-1])
    data.index, data.dropped = parts[0].index.append([part.index for part in parts[1:]]), 0
    for name in ("x", "covariates", "_rows", *["series"] * (data.series is not None)):
        arrays = [getattr(part, name) for part in parts]
        arrays = [np.arange(a.start, a.stop) if isinstance(a, range) else a for a in arrays]
        setattr(data, name, np.concatenate(arrays))
    data._sort()
    data._place(data.axis)
    return data


def _continued(earlier: Trajectory | None, later: Trajectory) -> Trajectory:
    """Both as one, provided that no series goes back in time."""
    if earlier is None:
        return later
    last, first = _ends(earlier, 1), _ends(later, 1, first=True)
    _, before, after = np.intersect1d(last.codes, first.codes, return_indices=True)
    if (back := last.index[before] > first.index[after]).any():
        raise InputError(
            f"The times go back: the value {first.where(after[back.argmax()])} comes after that "
            f"{last.where(before[back.argmax()])}.\nData of more than {MOST_COLLECTED:,} rows are streamed and "
            "cannot be sorted. Put the rows and files in order of time, and leave out shuffle()."
        )
    return _joined([earlier, later])
