"""A text, Excel or Parquet file as a table of cells."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from ..errors import InputError
from .aligned import Alignment
from .layout import HEAD, Layout, Row, find_data, find_layout, is_datum

MAX_BYTES = 1_000_000_000  # of text, also after unpacking, or of a Parquet file's numbers
MAX_WORKBOOK_BYTES = 200_000_000  # unpacked; openpyxl reads a few megabytes a second
SEPARATORS = "\t;|, "  # the later ones also occur inside numbers and dates
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class _Typed(str):
    """A workbook's number or date in Python's spelling, whatever the spelling of the text around it."""


@dataclass
class Table:
    """Columns of text or of typed values. `names[i]` lists what column i may be called, its own name first."""

    columns: list[pd.Series]
    names: tuple[list[str], ...]
    lines: range | np.ndarray | None = None
    separator: str | None = None
    typed: list[np.ndarray] | None = None  # in a workbook, which cells of each column are numbers or dates, not text

    def typed_cells(self, position: int) -> np.ndarray:
        column = self.columns[position]
        return np.full(len(column), column.dtype != "str") if self.typed is None else self.typed[position]

    def where(self, row: int) -> str:
        return f"in row {row}" if self.lines is None else f"on line {self.lines[row]}"


def read_table(path: Path, separator: str | None, encoding: str | None, sheet: str | None) -> Table:
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".xlsb"):
        raise InputError(f"{path.name} is a kind of workbook that cannot be read. Save it as .xlsx or .csv.")
    table: Table | None
    try:
        _check_size(path, path.stat().st_size, MAX_BYTES)
        if suffix in (".parquet", ".pq"):
            table = _read_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            table = _read_workbook(path, sheet)
        else:
            table = _read_text(_decode(path, encoding), separator)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}. Check the path, and that the file is whole.") from None
    if table is None or not table.columns or not len(table.columns[0]):
        raise InputError(f"{path.name} has no rows of times and values in its first {HEAD} lines. Check the export.")
    return table


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"{path.name} holds more than {limit / 1e6:,.0f} MB, which is the limit. "
            "Export fewer rows or columns, or load it yourself and pass the arrays to Trajectory."
        )


def _open_zip(path: Path, mode: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        files = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(files) != 1:
            raise InputError(f"{path.name} holds {len(files)} files. Unpack it and pass the one with the data.")
        return archive.open(files[0])


def _decode(path: Path, encoding: str | None) -> str:
    openers: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip}
    content = bytearray()
    with openers.get(path.suffix.lower(), open)(path, "rb") as file:
        while block := file.read(1 << 24):
            content += block
            _check_size(path, len(content), MAX_BYTES)
    allowed = [encoding] if encoding else ENCODINGS
    # Tables are too unlike prose for the library's own ranking, and nearly any bytes are valid Windows-1252.
    matches = charset_normalizer.from_bytes(content, cp_isolation=allowed, threshold=10, preemptive_behaviour=False)
    if not matches:
        raise InputError(f"{path.name} is not text in {' or '.join(allowed)}. Set `encoding`, or save it as UTF-8.")
    return str(min(matches, key=lambda match: match.encoding == "cp1252")).removeprefix("\ufeff")


def _lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _rows(content: bytes, separator: str, strict: bool = True) -> Iterator[Row]:
    lines = _lines(content)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    # A quote in a comment must not swallow the lines below it.
    lines = (line.replace('"', "") if line.startswith("# ") and line[2:3] != "," else line for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if strict and reader.line_num > line and _swallows_rows(cells, separator):
                raise csv.Error("a quote is not closed")
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"The row on line {line} cannot be read: {error}. Check its quotes.") from None


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines holds what look like further rows of the table."""
    inner = (line.split(separator) for cell in cells for line in cell.split("\n")[1:])
    return any(len(row) >= max(len(cells), 2) and any(map(is_datum, row)) for row in inner)


def _find_separator(content: bytes) -> str:
    """The first separator that cuts numbers or dates out of about as many rows as any does."""
    counts = [
        sum(len(cells) > 1 and any(map(is_datum, cells)) for _, cells in islice(_rows(content, mark, False), HEAD))
        for mark in SEPARATORS
    ]
    return next(mark for mark, count in zip(SEPARATORS, counts) if count >= max(counts) / 2)


def _read_text(text: str, separator: str | None) -> Table | None:
    content = text.encode().rstrip(b"\r\n\x00\x1a")
    del text
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator) or _find_separator(content)
    if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
        raise InputError(f"`separator` must be one character, 'tab' or 'space', not {separator!r}.")
    head = list(islice(_rows(content, separator), HEAD))
    rows = _rows(content, separator)
    if separator == " " and (found := find_data(head)):
        lines = [line.expandtabs() for line in islice(_lines(content), head[-1][0])]
        rows = Alignment.of(head, lines, found).rows(rows, _lines(content))
        head = list(islice(rows, HEAD))
        rows = chain(head, rows)
    layout = find_layout(head)
    if layout is None:
        return None
    table = _read_regular(content, separator, layout) if len(head) == HEAD and separator != " " else None
    table = table or _collect(rows, layout)
    table.separator = separator
    return table


def _read_regular(content: bytes, separator: str, layout: Layout) -> Table | None:
    """The table at Arrow's speed, or None unless every line from its start to its footer is one full row of data."""
    if b'"' in content and f'{separator} "'.encode() in content:
        return None
    end = _footer_start(content, separator, layout)
    names = [str(position) for position in range(len(layout.names))]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(memoryview(content)[:end]),
            pyarrow.csv.ReadOptions(skip_rows=layout.first_line - 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    lines = range(layout.first_line, content.count(b"\n", 0, end) + 2)
    if len(lines) != len(cells):
        return None
    columns = [column.to_pandas() for column in cells.columns]
    key = columns[layout.key]
    odd = key.isin(["", *layout.names[layout.key]]).any() or columns[0].str.startswith("#").any()
    if odd or not layout.is_data([column.iloc[-1].strip() for column in columns]):
        return None
    return Table(columns, layout.names, lines)


def _footer_start(content: bytes, separator: str, layout: Layout) -> int:
    end = len(content)
    for _ in range(HEAD):
        start = content.rfind(b"\n", 0, end)
        line = content[start + 1 : end]
        _, cells = next(_rows(line, separator, strict=False), (0, []))
        if start < 0 or b"\r" in line[:-1] or line.count(b'"') % 2 or layout.is_data(cells) or layout.is_damaged(cells):
            break
        end = start
    return end


def _collect(rows: Iterator[Row], layout: Layout, typed: bool = False) -> Table:
    body = layout.body(rows)
    lines, parts, flags = [], [], []
    while batch := list(islice(body, 1 << 15)):  # Python's strings take ten times the memory of Arrow's
        lines.append(np.array([line for line, _ in batch]))
        parts.append([pa.array(column, pa.large_string()) for column in zip(*(cells for _, cells in batch))])
        flags += [np.array([[isinstance(cell, _Typed) for cell in cells] for _, cells in batch])] if typed else []
    columns = [pa.chunked_array(column).to_pandas() for column in zip(*parts)]
    return Table(columns, layout.names, np.concatenate(lines), typed=list(np.concatenate(flags).T) if typed else None)


def _read_workbook(path: Path, sheet: str | None) -> Table | None:
    import openpyxl  # slow to import, and rarely needed

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()), MAX_WORKBOOK_BYTES)
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            pages = [page for page in book.worksheets if sheet is None or page.title.lower() == sheet.lower()]
            if not pages:
                raise InputError(f"There is no sheet {sheet!r}. Set `sheet` to one of {', '.join(book.sheetnames)}.")
            found = {}
            for page in pages:
                rows = _sheet_rows(page)
                head = list(islice(rows, HEAD))
                if (layout := find_layout(head)) is not None:
                    found[page.title] = (chain(head, rows), layout)
            if len(found) > 1:
                raise InputError(f"Several sheets hold data. Set `sheet` to one of {', '.join(found)}.")
            return _collect(*found.popitem()[1], typed=True) if found else None
    except (KeyError, SyntaxError) as error:  # a missing part, or broken XML
        raise zipfile.BadZipFile(error) from None


def _sheet_rows(page: Any) -> Iterator[Row]:
    page.reset_dimensions()  # some writers state them wrongly, which would cut the sheet short
    width = 0
    for line, values in enumerate(page.iter_rows(values_only=True), 1):
        cells = list(map(_sheet_cell, values))
        width = max(width, len(cells))
        yield line, cells + [""] * (width - len(cells))


def _sheet_cell(value: Any) -> str:
    if isinstance(value, datetime.datetime):  # a day has no time, since another column may give that
        return _Typed(str(value).removesuffix(" 00:00:00"))
    if isinstance(value, int | float):
        return _Typed(int(value) if isinstance(value, bool) else value)
    return "" if value is None else str(value).strip()


def _read_parquet(path: Path) -> Table:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        shape = file.metadata
        stored = sum(shape.row_group(group).total_byte_size for group in range(shape.num_row_groups))
        _check_size(path, max(stored, 8 * shape.num_rows * shape.num_columns), MAX_BYTES)
        cells = file.read()
    # pandas keeps an index of periods, or of even steps, in a form that only its own metadata explains.
    frame = typed_frame(cells, ignore_metadata=False)
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    return typed_table(frame)


def typed_frame(cells: pa.Table | pa.RecordBatch, ignore_metadata: bool = True) -> pd.DataFrame:
    """Arrow's columns in pandas, with decimals as floats."""
    for position, field in enumerate(cells.schema):
        if pa.types.is_decimal(field.type):  # through text, which gives the nearest float
            floats = cells.column(position).cast(pa.large_string()).cast(pa.float64())
            cells = cells.set_column(position, field.name, floats)
    return cells.to_pandas(date_as_object=False, ignore_metadata=ignore_metadata)


def typed_table(frame: pd.DataFrame) -> Table:
    columns = [_typed_or_text(column) for _, column in frame.items()]
    return Table(columns, tuple([re.sub(r"^__index_level_\d+__$", "", str(name))] for name in frame.columns))


def _typed_or_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM" or isinstance(column.dtype, pd.PeriodDtype):
        return column
    try:
        return column.astype("str")
    except UnicodeDecodeError:  # bytes, such as a UUID or a geometry
        return column.map(repr, na_action="ignore").astype("str")
