"""Tables in and out: the user's file as a trajectory, and results as CSV."""

import csv
import io
import re
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from tfp_markov import InputError, Trajectory, read_csv
from tfp_markov.io.selection import Selection
from tfp_markov.io.table import read_table
from tfp_markov.progress import progress
from tfp_markov.summary.display import printable

from .messages import UsageError

_READING = "time values id covariates unit clock dayfirst date_format timezone decimal missing separator encoding sheet"
_ROWS_AT_ONCE = 50_000
# Where a spreadsheet would start a formula. Some also split cells at semicolons and line ends.
_FORMULA = re.compile(r"(?:^|(?<=[;\n]))(?=[\s\"]*[=+\-@])")


def read(path: Path, arguments: Namespace, **defaults: Any) -> Trajectory:
    given = {name: value for name in _READING.split() if (value := vars(arguments).get(name)) not in (None, [])}
    data = read_csv(path, **(defaults | given))
    if arguments.since is None and arguments.before is None:
        return data
    kept = (data.t >= _time(data, arguments.since, -np.inf)) & (data.t < _time(data, arguments.before, np.inf))
    if not kept.any():
        raise InputError(
            f"--since and --before leave no rows. The file runs from {data.index.min()} to {data.index.max()}."
        )
    part = data[kept]
    part.dropped = data.dropped
    return part


def read_wide(path: Path, arguments: Namespace, **defaults: Any) -> tuple[Trajectory, list[str]]:
    """A file with a series in each column of numbers, or in each of `--values`, and the names of those columns."""
    if not arguments.values:
        select = Selection(
            read_table(path, arguments.separator, arguments.encoding, arguments.sheet), arguments.missing
        )
        taken = select.named(vars(arguments).get("covariates") or defaults.get("covariates", []), "covariates")
        taken += select.named(arguments.time, "time") or select.time(taken, True)
        defaults["values"] = [f"column {position + 1}" for position in select.free("number", taken)]
    wide = read(path, arguments, **defaults)
    rows, covariates = np.tile(np.arange(len(wide)), wide.dimension), wide.to_frame().iloc[:, wide.dimension :]
    values, ids = pd.Series(wide.x.T.ravel(), name="value"), np.repeat(wide.columns, len(wide))
    known, lines = covariates.iloc[rows] if wide.covariate_names else None, np.asarray(wide._rows)[rows]
    data = Trajectory(wide.index[rows], values, ids, known, wide.unit, wide.given_clock, lines=lines)
    data.is_unit_open = wide.is_unit_open
    return data, wide.columns


def _time(data: Trajectory, text: str | None, default: float) -> float:
    if text is None:
        return default
    try:
        return data.axis.numbers(pd.to_datetime([text], format="ISO8601"))[0] if data.axis.dated else float(text)
    except ValueError:
        example = "a date such as 2020-01-31" if data.axis.dated else "a number"
        raise UsageError(f"--since and --before take {example} for this file, but got {text!r}.") from None


def as_text(cell: str) -> str:
    """The user's text, marked with an apostrophe wherever a spreadsheet would run it."""
    return cell if re.fullmatch(r"-\d+(\.\d+)?", cell) else _FORMULA.sub("'", printable(cell))


def _as_written(labels: pd.Index) -> pd.Index:
    codes, values = labels.factorize()
    if isinstance(values, pd.DatetimeIndex):
        values = values.astype(str).str.replace(" ", "T")
    elif pd.api.types.is_string_dtype(values):
        values = values.map(as_text)
    return values.take(codes)


def write_csv(table: pd.DataFrame, path: Path | None) -> None:
    """Writes a table whose index ends in its times, to a file or else to standard output."""
    keys = {}
    for level, name in enumerate([*table.index.names[:-1], "time"]):
        keys[name] = _as_written(table.index.get_level_values(level))
    if dates := table.select_dtypes(["datetime", "datetimetz"]).columns.tolist():
        table = table.assign(**{name: _as_written(pd.Index(table[name])) for name in dates})
    header = [*keys, *map(as_text, table.columns)]
    rows = pa.table([*map(pa.array, keys.values()), *(pa.array(column) for _, column in table.items())], header)
    # Arrow writes numbers ten times as fast as pandas does. It quotes either all text or none.
    plain = not any(key.str.contains('[,"\n]').any() for key in keys.values() if pd.api.types.is_string_dtype(key))
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none" if plain else "needed")
    with open(path, "w", encoding="utf-8", newline="") if path else nullcontext(sys.stdout) as file:
        csv.writer(file, lineterminator="\n").writerow(header)
        for batch in progress("Writing", rows.to_batches(_ROWS_AT_ONCE), "auto" if path else False):
            pyarrow.csv.write_csv(batch, text := io.BytesIO(), options)
            file.write(text.getvalue().decode())
