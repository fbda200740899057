"""Tables whose cells are set apart by spaces. A blank cell leaves no mark there, so only its place can show it."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from ..data.dates import CLOCK
from ..errors import InputError
from .layout import Layout, Row, is_datum

Span = tuple[int, int]

WORD = re.compile(r'"[^"]*"|\S+')
PHRASE = re.compile(r"\S+(?: \S+)*")


def _spans(pattern: re.Pattern, line: str) -> list[Span]:
    return [match.span() for match in pattern.finditer(line)]


def _merged(spans: list[Span]) -> list[Span]:
    """The stretches that the spans cover."""
    covered = np.zeros(max(end for _, end in spans) + 2, int)
    for start, end in set(spans):
        covered[start + 1 : end + 1] = 1
    edges = np.flatnonzero(np.diff(covered)).tolist()
    return list(zip(edges[::2], edges[1::2]))


@dataclass
class Alignment:
    """How the cells of a row with too few or too many find their columns."""

    columns: list[Span]  # the characters that each takes up; empty unless the rows line up
    width: int
    whole: int  # the cells up to the last number
    unnamed: int | None  # the column that a header may leave out
    layout: Layout

    @classmethod
    def of(cls, head: list[Row], lines: list[str], layout: Layout) -> Alignment:
        data = [(lines[line - 1], cells) for line, cells in head if line >= layout.first_line and layout.is_data(cells)]
        full = max((cells for _, cells in data), key=len)
        # Remarks after the last number may be left out of a row, or have any number of words.
        whole = max(position for position, cell in enumerate(full) if is_datum(cell)) + 1
        words = [_spans(WORD, text) for text, _ in data]
        columns = _merged([span for spans in words for span in spans])
        padded = any("  " in text.rstrip() for text, _ in data)
        if not padded or any(len(set(_places(spans, columns))) < len(spans) for spans in set(map(tuple, words))):
            columns = []
        elif header := next((text for text in reversed(lines[: layout.first_line - 1]) if re.search(r"\w", text)), ""):
            # Names that stand over all the columns also show those that are blank throughout.
            named = _merged([*columns, *(names := _spans(PHRASE, header))])
            if len(named) == len(names) == len(set(_places(names, named))) > len(columns):
                columns = named
        # One name covers a date and its time of day. R gives none to the labels of the rows, which it quotes.
        clocks = (position for position, cell in enumerate(full) if re.fullmatch(CLOCK, cell))
        unnamed = next(clocks, 0 if data[0][0].startswith('"') else None)
        return cls(columns, max(len(columns), len(full)), whole, unnamed, layout)

    def rows(self, rows: Iterable[Row], lines: Iterable[str]) -> Iterator[Row]:
        """The rows, with the cells of those that have too few or too many put under their columns."""
        texts = enumerate(lines, 1)
        for line, cells in rows:
            if cells and len(cells) != self.width and not cells[0].startswith("#"):
                text = next(text for number, text in texts if number == line)
                cells = self._cells(line, cells, text.expandtabs().rstrip("\r\n"))
            yield line, cells

    def _cells(self, line: int, cells: list[str], text: str) -> list[str]:
        words = _spans(WORD, text)
        places = _places(words, self.columns) if self.columns and len(words) == len(cells) else []
        if line < self.layout.first_line:
            if places and len(set(places)) == len(PHRASE.findall(text)):  # a name may have several words
                return [" ".join(c for c, at in zip(cells, places) if at == column) for column in range(self.width)]
            if self.unnamed is not None and len(cells) == self.width - 1:
                return [*cells[: self.unnamed], "", *cells[self.unnamed :]]
            return cells
        if len(cells) > self.width or not any(map(is_datum, cells)):
            return cells
        if places and len(placed := dict(zip(places, cells))) == len(places):
            return [placed.get(column, "") for column in range(self.width)]
        if len(single := text.split(" ")) == self.width:  # one space between cells, so two around a blank
            return single
        if 1 < len(cells) < self.whole and self.layout.is_data(cells):
            raise InputError(
                f"Line {line} has {len(cells)} of {self.width} cells, and its spacing does not show which are blank. "
                "Write NA in the blank cells, or set `separator`."
            )
        return cells


def _places(spans: Sequence[Span], columns: list[Span]) -> list[int]:
    """The column that each span overlaps most, or lies nearest to. The `columns` are in order."""
    places = []
    for start, end in spans:
        first, last = bisect(columns, start, key=itemgetter(1)), bisect(columns, end, key=itemgetter(0))
        near = range(max(first - 1, 0), min(last + 1, len(columns)))
        places.append(max(near, key=lambda at: min(end, columns[at][1]) - max(start, columns[at][0])))
    return places
