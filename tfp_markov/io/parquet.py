"""A stream from Parquet files."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa

from ..data.columns import obvious_time
from ..data.stream import BATCH, Batch, Stream
from ..errors import InputError
from .reading import Names, listed


def read_parquet(
    path: str | os.PathLike | Sequence[str | os.PathLike],
    time: str | None = None,
    values: Names = None,
    id: str | None = None,
    covariates: Names = None,
    unit: str | None = None,
    clock: str | None = None,
) -> Stream:
    """Parquet files of any size, as data that `fit` and `evaluate` read batch by batch.

    `path` is a file, a folder or a pattern such as "ticks/*.parquet", whose files are read in the order of their
    names; or a list of files. The other arguments are those of `read_csv`.
    """
    files = _files(path)
    with _opened(files[0]) as file:
        empty = file.schema_arrow.empty_table().to_pandas(ignore_metadata=True)
    known, columns = listed(covariates), listed(values)
    time = time or obvious_time(empty)
    columns = columns or [name for name in empty.select_dtypes("number") if name not in (time, id, *known)]
    if time is None or values is None and len(columns) != 1:
        raise InputError(f"Set `time` and `values`. The columns of {files[0]} are {', '.join(empty)}.")
    needed = list(dict.fromkeys([time, *columns, *known, *listed(id)]))
    for name in files:
        with _opened(name) as file:
            schema = file.schema_arrow
        if missing := [column for column in needed if column not in schema.names]:
            raise InputError(f"{name} has no column {missing[0]!r}. Choose among {', '.join(schema.names)}.")
        if (own := schema.empty_table().select([time]).to_pandas(ignore_metadata=True)[time]).dtype != empty[
            time
        ].dtype:
            raise InputError(
                f"{time} is {own.dtype} in {name}, but {empty[time].dtype} in {files[0]}. Write all files alike."
            )

    def read() -> Iterator[Batch]:
        for name in files:
            with _opened(name) as file:
                for batch in file.iter_batches(BATCH, columns=needed, use_threads=False):
                    frame: pd.DataFrame = batch.to_pandas(ignore_metadata=True, date_as_object=False)
                    extras = ({"id": frame[id]} if id else {}) | ({"covariates": frame[known]} if known else {})
                    yield {"t": frame[time], "x": frame[columns]} | extras

    return Stream(read, unit, clock)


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
