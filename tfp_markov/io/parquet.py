"""A stream from Parquet files."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.dates import counted_dates, number_format, parse_dates
from ..data.numbers import without_missing
from ..data.stream import BATCH, Batch, Stream
from ..errors import InputError
from .reading import Names, check_date_format, listed
from .selection import Selection
from .table import typed_frame, typed_table

FIRST_ROWS = 10_000


def read_parquet(
    path: str | os.PathLike | Sequence[str | os.PathLike],
    time: str | None = None,
    values: Names = None,
    id: str | None = None,
    covariates: Names = None,
    unit: str | None = None,
    clock: str | None = None,
    *,
    date_format: str | None = None,
) -> Stream:
    """Parquet files of any size, as data that `fit` and `evaluate` read batch by batch.

    `path` is a file, a folder or a pattern such as "ticks/*.parquet", whose files are read in the order of their
    names; or a list of files. The other arguments are those of `read_csv`.
    """
    check_date_format(date_format)
    files = _files(path)
    # The first rows settle the columns and the spelling of times, so that all batches are read alike.
    first = next((frame for name in files for frame in _frames(name, None, FIRST_ROWS)), None)
    if first is None:
        raise InputError(f"{files[0]} has no rows. Check the export.")
    roles = Selection(typed_table(first), []).roles(*map(listed, (time, values, id, covariates)))
    when, columns, ids, known = ([first.columns[position] for position in role] for role in roles)
    if len(when) > 1:
        raise InputError(f"The time is spread over {', '.join(when)}. Set `time` to one column, or use read_csv.")
    time = when[0]
    numeric = first[time].dtype.kind in "iuf"
    if numeric and not date_format:
        date_format = number_format(first[time].to_numpy(np.float64), first[time], "in row {}".format)
    needed = list(dict.fromkeys([time, *columns, *known, *ids]))
    kinds: dict[str, str] = {}
    for name in files:
        with _opened(name) as file:
            empty = typed_frame(file.schema_arrow.empty_table())
        if missing := [column for column in needed if column not in empty]:
            raise InputError(f"{name} has no column {missing[0]!r}. Choose among {', '.join(empty)}.")
        kinds.setdefault(str(empty[time].dtype), name)
    if len(kinds) > 1:
        spelled = ", but ".join(f"{kind} in {name}" for kind, name in reversed(list(kinds.items())[:2]))
        raise InputError(f"{time} is {spelled}. Write all files alike.")

    def times(cells: pd.Series, name: str, start: int) -> pd.Series:
        def where(row: int) -> str:
            return f"in row {start + row} of {name}"

        if numeric and date_format != "number":
            return pd.Series(counted_dates(cells.to_numpy(np.float64), cells, where, date_format), name=time)
        if cells.dtype == "str" and "%" in (date_format or ""):
            return pd.Series(parse_dates(without_missing(cells), where, None, date_format), name=time)
        return cells

    def read() -> Iterator[Batch]:
        for name in files:
            start = 0
            for frame in _frames(name, needed, BATCH):
                extras = ({"id": frame[ids[0]]} if ids else {}) | ({"covariates": frame[known]} if known else {})
                yield {"t": times(frame[time], name, start), "x": frame[columns]} | extras
                start += len(frame)

    return Stream(read, unit, clock)


def _frames(name: str, columns: list[str] | None, rows: int) -> Iterator[pd.DataFrame]:
    with _opened(name) as file:
        yield from map(typed_frame, file.iter_batches(rows, columns=columns, use_threads=False))


def _files(path: Any) -> list[str]:
    if isinstance(path, str | os.PathLike):
        pattern = os.path.expanduser(path)
        pattern = os.path.join(glob.escape(pattern), "*.parquet") if os.path.isdir(pattern) else pattern
        files = [pattern] if os.path.isfile(pattern) else sorted(glob.glob(pattern, recursive=True))
    else:
        files = listed(path)
    if not files:
        raise InputError(f"No file matches {path}. Check the path.")
    return files


@contextmanager
def _opened(name: str) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        # Without a buffer, each group of rows would be read whole.
        with open(name, "rb") as handle:
            yield pyarrow.parquet.ParquetFile(handle, buffer_size=1 << 20, pre_buffer=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from error
