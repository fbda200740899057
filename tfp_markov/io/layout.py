"""Where the table stands among a file's titles, headers, comments and footers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from ..data.columns import TIME_NAME
from ..data.dates import CLOCK, DATE
from ..data.numbers import MISSING, SPACES, SYMBOLS
from ..errors import InputError

Row = tuple[int, list[str]]  # a line number and its trimmed cells

HEAD = 1000  # the rows that are searched for the start of the table
_ALIKE = 20  # the rows that show what the first one's values should be like
is_date = re.compile(DATE).match
is_number = re.compile(
    rf"[-+−(]?{SYMBOLS}? ?[-−]?[.,]?\d[\d.,{SPACES}]*([eE][-+]?\d+)?{SYMBOLS}?\)?|{CLOCK}|\d+[-./ ]+[^\W\d]+[-./ ]+\d+"
).fullmatch
is_spreadsheet_error = re.compile(r"#N/A|#[A-Z/0]+[!?]").fullmatch


def is_datum(cell: str) -> bool:
    return bool(is_date(cell) or is_number(cell))


def _filled(cells: list[str]) -> int:
    """The number of cells up to the last that holds something."""
    return max((position + 1 for position, cell in enumerate(cells) if cell), default=0)


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].startswith(("#", "//", "```")) and not is_spreadsheet_error(cells[0])


@dataclass
class Layout:
    """`names[i]` lists what column i may be called, its own name first. Data rows are told by their `key` column."""

    key: int
    dated: bool
    first_line: int = 0
    names: tuple[list[str], ...] = ()

    def is_data(self, cells: list[str]) -> bool:
        if len(cells) <= self.key or (_is_comment(cells) and (self.key == 0 or not re.fullmatch(r"#\S*", cells[0]))):
            return False
        return bool((is_date if self.dated else is_number)(cells[self.key]))

    def is_damaged(self, cells: list[str]) -> bool:
        """Whether a row that is no data row was meant as one, so that skipping it would lose a value."""
        key = cells[self.key] if len(cells) > self.key else ""
        others = cells[: self.key] + cells[self.key + 1 :]
        meant = key in MISSING or re.search(r"(?i)\d|^#|^-?inf(inity)?$", key)
        return bool(meant) and any(map(is_datum, others)) and not _is_comment(cells)

    def _starts_again(self, cells: list[str], first: str, spaced: bool) -> bool:
        """Whether a row has a year where the `first` had a month or a day, or that same time after a blank line."""
        key = "".join(cells[self.key : self.key + 1])
        coarser = (key + first).isdigit() and 4 <= len(key) <= len(first) - 2
        return (coarser or spaced and key == first) and all(is_datum(cell) or cell in MISSING for cell in cells)

    def body(self, rows: Iterable[Row]) -> Iterator[Row]:
        """The table's rows at full width, without blank rows, comments, repeated headers and the footer."""
        width = len(self.names)
        doubtful: list[Row] = []  # a footer, unless more data follows
        first = ""  # the table's first key
        headed, spaced = 0, False  # since the last row of data: the line of a header, and whether a row was blank
        for line, cells in rows:
            if line < self.first_line:
                continue
            if self.is_data(cells) or self.is_damaged(cells):
                # The same header may head a new page, or the next series.
                if headed and (doubtful or self._starts_again(cells, first, spaced)):
                    raise InputError(
                        f"A second table starts on line {doubtful[0][0] if doubtful else headed}, but a file must "
                        "hold one. Delete the lines from there on, or save each table in a file of its own."
                    )
                for number, row in (*doubtful, (line, cells)):
                    if any(row[width:]):
                        raise _too_wide(number, row, width)
                    yield number, row[:width] + [""] * (width - len(row))
                doubtful.clear()
                headed, spaced, first = 0, False, first or "".join(cells[self.key : self.key + 1])
            elif not any(cells):
                spaced = True
            elif not _is_comment(cells):
                repeated = all(cell in names for cell, names in zip(cells, self.names) if cell)
                if repeated or _is_names(cells):
                    headed = line
                if not repeated:
                    doubtful.append((line, cells))


def _is_names(cells: list[str]) -> bool:
    """Whether a row could be a header: it names each column after the first, which may be left without a name."""
    names = cells[1 : _filled(cells)]
    return bool(names) and all(name not in MISSING and not is_datum(name) for name in names)


def _too_wide(line: int, cells: list[str], width: int) -> InputError:
    return InputError(
        f"The table has {width} columns, but line {line} has {_filled(cells)} cells. "
        "Put quotes around cells that hold the separator, or set `separator`."
    )


def find_layout(head: list[Row]) -> Layout | None:
    """The layout that a file's first rows show, or None if they hold no data."""
    if layout := find_data(head):
        above = [row for row in head if row[0] < layout.first_line]
        layout.names = _names(above, [row for row in head[len(above) :] if layout.is_data(row[1])], layout.key)
    return layout


def find_data(head: list[Row]) -> Layout | None:
    """The layout without its names."""
    rows = [cells for _, cells in head if any(map(is_datum, cells))]
    rows = [cells for cells in rows if not _is_comment(cells)] or rows
    if not rows:
        return None
    columns = range(max(map(len, rows)))
    for dated, test in ((True, is_date), (False, is_number)):
        counts = [sum(bool(test(cells[i])) for cells in rows if i < len(cells)) for i in columns]
        if max(counts) > len(rows) / 2 or (dated and max(counts) > 5 and counts[0] == max(counts)):
            break
    layout = Layout(next(i for i in columns if counts[i] >= 0.7 * max(counts)), dated)

    flags = [layout.is_data(cells) for _, cells in head]
    if not any(flags):
        return None
    data = [cells for (_, cells), flag in zip(head, flags) if flag]
    width = sorted(map(_filled, data))[len(data) // 2]
    numbers = sorted(sum(map(is_datum, cells)) for cells in data)[len(data) // 2]

    def is_prose(cells: list[str]) -> bool:
        """Whether a row has more words than the table has room for beside its numbers."""
        return sum(cell not in MISSING and not is_datum(cell) for cell in cells) > max(width - numbers, 0)

    start = flags.index(True)
    # "Exported,2024-01-31" or "1 sample a year" above the table looks like data. Only a row of names below it shows
    # that it is not.
    prose = True
    for position, (_, cells) in enumerate(head[start:], start):
        if flags[position]:
            prose &= is_prose(cells)
            if not is_prose(cells) and any(map(is_number, cells[: layout.key] + cells[layout.key + 1 :])):
                break
        elif any(flags[position:]) and all(cells != earlier for _, earlier in head[:start]):
            timed = len(cells) > layout.key and TIME_NAME.fullmatch(cells[layout.key])
            if timed or prose and _is_names(cells):
                start = flags.index(True, position)
                if not is_prose(head[start][1]):
                    break
    while start > 1 and layout.is_damaged(head[start - 1][1]) and _filled(head[start - 2][1]) > 1:
        start -= 1
    if start > 1 and _is_like_data(head[start - 2][1], head[start - 1][1], data, layout.key):
        start -= 1
    layout.first_line = head[start][0]
    return layout


def _is_like_data(header: list[str], cells: list[str], data: list[list[str]], key: int) -> bool:
    """Whether the row between a `header` and the `data` is one of them, though it has a word for its time.

    A row of codes or units has numbers of another size, or whole ones under a header that names no time.
    """
    if not _is_names(header) or _is_comment(cells) or len(header) <= key:
        return False
    columns = (column for position, column in enumerate(zip(cells, *data[:_ALIKE])) if position != key)
    numbers = (pd.to_numeric(pd.Series(column).str.replace(",", "."), errors="coerce") for column in columns)
    ranges = [(column[0], column[1:].min(), column[1:].max()) for column in numbers if column[1:].notna().any()]
    measured = TIME_NAME.fullmatch(header[key]) or any(own % 1 for own, *_ in ranges)
    return bool(ranges and measured) and all(2 * low - high <= own <= 2 * high - low for own, low, high in ranges)


def _names(above: list[Row], data: list[Row], key: int) -> tuple[list[str], ...]:
    """Each column's name in the likeliest header, then what the other rows above the data say in that column."""
    width = sorted(_filled(cells) for _, cells in data)[len(data) // 2]
    longest = max(len(cells) for _, cells in data)
    widths = {width, max(_filled(cells) for _, cells in data), longest}
    headers = [cells for _, cells in above if any(cells) and not _is_comment(cells)]
    if not headers or not widths & {len(headers[-1]), _filled(headers[-1])} or not _is_names(headers[-1]):
        headers += _commented_headers([cells for _, cells in above if any(cells)], widths, longest)
    if headers and max(map(len, headers)) < width:
        if len(headers[-1]) > max(1, width / 2) or (
            headers[-1] is above[-1][1] and (headers[-1][1:] or " " not in headers[-1][0])
        ):
            raise _too_wide(*data[0], len(headers[-1]))
        headers = []  # a title

    def merit(position: int) -> tuple[bool, bool, int, int]:
        """A header is as wide as the table, and names the time and most other columns.

        Of equals it is the last, or the first with no time name.
        """
        cells = headers[position]
        full = _filled(cells) >= width and all(cells[1:width])
        time = cells[key] if len(cells) > key else ""
        count = len({cell for cell in cells[1:] if cell and not is_datum(cell)}) + full
        fits = _is_names(cells) and _filled(cells) in widths
        timed = full and bool(TIME_NAME.fullmatch(time)) and (fits or position == len(headers) - 1)
        return timed, fits, count, position if time else 2 * len(headers) - position

    header = headers[max(range(len(headers)), key=merit)] if headers else []
    width = max(width, _filled(header)) if len(header) >= width else max(_filled(cells) for _, cells in data)
    headers = [cells for cells in headers if _filled(cells) <= width]  # the words of a sentence name no column
    names = []
    for position in range(width):
        own, *others = (cells[position] if position < len(cells) else "" for cells in (header, *headers))
        others = [name for name in others if name and name != own]
        if position == key and not TIME_NAME.fullmatch(own):  # yfinance writes "Date" two rows below "Price"
            own, others = next(filter(TIME_NAME.fullmatch, others), own), [own, *others]
        elif own and others and header.count(own) > 1:
            own, others = f"{own} {others[0]}", [own, *others]
        names.append([own, *filter(None, others)])
    return tuple(names)


def _commented_headers(above: list[list[str]], widths: set[int], longest: int) -> list[list[str]]:
    """The comments right above the data that have a name for each column. The mark may itself be the first name."""
    found: list[list[str]] = []
    for cells in reversed(above):
        if not re.search(r"\w", "".join(cells)):  # a rule
            continue
        first = cells[0].lstrip("#/` ")
        names = [first, *cells[1:]] if first else cells if len(cells) == longest else cells[1:]
        if not _is_comment(cells) or not widths & {len(names), _filled(names)}:
            break
        found.insert(0, names)
    return found
