"""A trajectory from a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.dates import COUNTS, YEAR_POINT_MONTH, counted_dates, dates_from_parts, localized, parse_dates, plain_dates
from ..data.numbers import cast, decimal_marks, parse_numbers, refuse, without_missing
from ..data.times import as_index
from ..data.trajectory import Trajectory
from ..errors import InputError, warn
from .artefacts import refuse_codes, refuse_wraps
from .mixing import series_columns
from .selection import Selection
from .table import Table, read_table

Names = str | Sequence[str] | None

# Power exchanges name the zone in the time column's header, as in "MTU (CET/CEST)".
HEADER_ZONES = {"CET": "Europe/Brussels", "EET": "Europe/Athens", "WET": "Europe/Lisbon", "UTC": "UTC"}


def read_csv(
    path: str | os.PathLike,
    time: Names = None,
    values: Names = None,
    id: str | None = None,
    covariates: Names = None,
    unit: str | None = None,
    clock: str | None = None,
    *,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    timezone: str | None = None,
    decimal: str | None = None,
    missing: Names = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Trajectory:
    """Read a text (also .gz, .bz2, .xz or .zip), Excel or Parquet file.

    Column names match whatever their case and spaces, and may be left out where only one choice makes sense. The
    keyword-only options are needed only where a file is ambiguous, and an `InputError` then names the one to set.

    Args:
        path: The file, of at most 1 GB unpacked.
        time: The column of times, or several that are read together, such as a date and a time of day.
        values: The column or columns of values.
        id: The column that says which series each row belongs to.
        covariates: Columns that parameters may depend on.
        unit: The unit of time, as in `Trajectory`.
        clock: "calendar", "trading" or "open", as in `Trajectory`.
        dayfirst: Whether 03/04/2020 is in April.
        date_format: A `strptime` format, or for times written as numbers "excel", "unix", "unix-ms", "unix-us",
            "unix-ns" or "number".
        timezone: The zone of local times, such as "Europe/Paris". Times with an offset are converted to it.
        decimal: "." or ",".
        missing: Further cells that stand for a missing value, such as "-999". "none" says that such numbers are real.
        separator: One character, "tab" or "space".
        encoding: Needed for text that is not UTF-8, UTF-16 or Windows-1252.
        sheet: The name of a workbook's sheet.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    check_date_format(date_format)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read_csv takes a path, not a {type(path).__name__}. Use Trajectory for data in memory.")
    cells = _Cells(read_table(Path(path).expanduser(), separator, encoding, sheet), decimal, listed(missing))
    select = cells.selection
    time_at, values_at, id_at, covariates_at = select.roles(*map(listed, (time, values, id, covariates)))

    x = cells.frame(values_at)
    ids = cells.labels(id_at) if id_at else None
    header = " ".join(cells.table.names[time_at[0]]).upper()
    named_zone = re.search(rf"[(\[（]({'|'.join(HEADER_ZONES)})(/[A-Z]+)?[)\]）]", header)
    zone = timezone or (named_zone and HEADER_ZONES[named_zone[1]])
    times = cells.times(time_at, dayfirst, date_format, bool(zone))
    if zone and isinstance(times, pd.DatetimeIndex):
        placed = localized(times, zone, ids)
        skipped = placed.isna() & times.notna() & x.notna().any(axis=1).to_numpy()
        complaint = f"which daylight saving skips in {zone}. Set `timezone` to the file's zone, or to UTC."
        refuse(skipped, times.to_series(), cells.table.where, complaint)
        times = placed
    elif timezone:
        raise InputError(f"`timezone` needs dates, but {times.name} holds none. Set `date_format`, or leave it out.")
    if isinstance(times, pd.TimedeltaIndex) and ids is None:
        steps = times.to_series().diff() / pd.Timedelta(hours=1)
        if (steps < -12).any() and not steps.between(-12, 0, inclusive="left").any():
            complaint = "so the clock seems to pass midnight. Set `time` to a column of dates and this one."
            refuse(steps < -12, cells.text(time_at[0]), cells.table.where, complaint)
    known = cells.frame(covariates_at) if covariates_at else None
    if not any(cells.table.names[position][0] for position in time_at):
        times = times.rename(None)  # "time" says more on an axis than "column 1"
    data = Trajectory(times, x, ids, known, unit, clock, lines=cells.table.lines)
    if "none" not in cells.missing:
        refuse_codes(data)
    refuse_wraps(data)
    if ids is None:
        used = time_at + values_at
        texts = {select.labels[position]: cells.table.columns[position] for position in select.free("text", used)}
        if found := series_columns(times, texts):
            warn(
                f"The file seems to hold several series, told apart by {' or '.join(map(repr, found[:3]))}, "
                "but is read as one. Set `id` to that column to keep them apart."
            )
    return data


def check_date_format(date_format: str | None) -> None:
    if date_format not in (None, "number", *COUNTS) and "%" not in str(date_format):
        raise InputError(f"`date_format` must be like '%d/%m/%Y' or one of number, {', '.join(COUNTS)}.")


def listed(names: Any) -> list[str]:
    return [] if names is None else [str(name) for name in (names if pd.api.types.is_list_like(names) else [names])]


class _Cells:
    """Reads a table's columns as numbers, labels or times."""

    def __init__(self, table: Table, decimal: str | None, missing: list[str]) -> None:
        self.table, self.decimal, self.missing = table, decimal, missing
        self.selection = Selection(table, missing)
        # A column such as 1.250, 1.375 takes its decimal mark from the others, or else from the separator.
        texts = [sample[~table.typed_cells(at)[sample.index]] for at, sample in enumerate(self.selection.samples)]
        marks = decimal_marks(pd.concat(texts))
        self.likely = marks.pop() if len(marks) == 1 else None

    def text(self, position: int) -> pd.Series:
        return without_missing(self.table.columns[position], self.missing).rename(self.selection.labels[position])

    def numbers(self, position: int) -> np.ndarray:
        column = self.table.columns[position]
        if column.dtype.kind in "biuf":
            return column.to_numpy(np.float64, na_value=np.nan)
        if (self.decimal or self.likely) == "." and (plain := cast(column, pa.float64())) is not None:
            return plain.to_numpy(zero_copy_only=False)  # a clean column needs no trimming
        likely = self.likely
        if not likely and self.table.separator != ";" and not column.str.contains(",", regex=False).any():
            likely = "."
        text, typed = self.text(position), self.table.typed_cells(position)
        if not typed.any():
            return parse_numbers(text, self.table.where, self.decimal, likely)
        # A typed number keeps its value, and says nothing about how the text beside it is spelled.
        own = parse_numbers(text.where(typed), self.table.where, ".")
        return np.where(typed, own, parse_numbers(text.mask(typed, "0"), self.table.where, self.decimal, likely))

    def frame(self, positions: list[int]) -> pd.DataFrame:
        numbers = np.column_stack([self.numbers(position) for position in positions])
        if self.missing:  # -999 also stands for -999.0
            numbers[np.isin(numbers, pd.to_numeric(self.missing, errors="coerce"))] = np.nan
        return pd.DataFrame(numbers, columns=[self.selection.labels[position] for position in positions], copy=False)

    def labels(self, positions: list[int]) -> pd.Series:
        """The ids. Only an empty one is missing: NA is also Namibia."""
        labels = _joined([self.table.columns[position].astype("str").str.strip() for position in positions])
        return labels.mask(labels == "")

    def times(self, positions: list[int], dayfirst: bool | None, date_format: str | None, zoned: bool) -> pd.Index:
        name = " ".join(self.selection.labels[position] for position in positions)
        kinds = [self.selection.kinds[position] for position in positions]
        column, where = self.table.columns[positions[0]], self.table.where
        if kinds == ["date"] and not pd.api.types.is_string_dtype(column):
            return as_index(column).rename(name)
        if kinds == ["date"] and not date_format and not self.missing and (plain := plain_dates(column)) is not None:
            return plain.rename(name)
        spelled = "%" in (date_format or "")
        numeric = self.selection.samples[positions[0]].str.contains(r"[A-DF-Za-df-z:/]").mean() <= 0.5
        if kinds in (["number"], ["counter"]) and numeric and (not spelled or date_format == YEAR_POINT_MONTH):
            return counted_dates(self.numbers(positions[0]), column.rename(name), where, date_format, zoned).rename(
                name
            )
        parts = [self.text(position) for position in positions]
        text, typed = _joined(parts).rename(name), self.table.typed_cells(positions[0])
        if not spelled and len(parts) > 1 and {*kinds} <= {"number", "counter"} and parts[0].str.len().max() <= 4:
            return dates_from_parts(text, [str(part.name) for part in parts], where).rename(name)
        date_format = date_format if spelled else None
        if spelled and kinds[0] == "date" and typed.any():  # the format is that of the text; typed dates need none
            own = parse_dates(text.where(typed), where)
            return own.where(typed, parse_dates(text.mask(typed), where, dayfirst, date_format)).rename(name)
        return parse_dates(text, where, dayfirst, date_format, zoned).rename(name)


def _joined(parts: list[pd.Series]) -> pd.Series:
    return parts[0].str.cat(parts[1:], sep=" ") if len(parts) > 1 else parts[0]
