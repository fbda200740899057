"""Results that print as tables and sentences, in a terminal and in a notebook."""

import html
import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

_WIDTH = 110
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text without control characters, with which a column's name could steer a terminal."""
    return _CONTROL.sub(" ", text)


def number(value: float, digits: int = 4, beside: float | None = None) -> str:
    """A number to some significant digits, and to more if that is needed to tell it from the one `beside` it."""
    if not math.isfinite(value) or value == 0:
        return f"{value:g}"
    if beside is not None and 0 < (gap := abs(value - beside)) < math.inf:
        digits = min(max(digits, math.ceil(math.log10(abs(value) / gap)) + 2), 15)
    if 1e3 <= abs(value) < 1e12:
        # Four digits are read at a glance, and may be a year.
        return f"{value:{',' if abs(value) >= 1e4 else ''}.{max(digits - 1 - int(math.log10(abs(value))), 0)}f}"
    return f"{value:.{digits}g}"


def joined(parts: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value, digits + (abs(value) >= 1e3) + (abs(value) >= 1e4)) if isinstance(value, float) else str(value)


@dataclass
class Section:
    """A table of texts, whose first column names the rows, and then some sentences. Either may be empty."""

    title: str = ""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    sentences: Sequence[str] = ()

    @classmethod
    def from_frame(cls, title: str, frame: pd.DataFrame, sentences: Sequence[str] = (), digits: int = 4) -> Section:
        header = [str(frame.index.name or ""), *(str(name).replace("_", " ") for name in frame.columns)]
        return cls(title, header, [[_cell(value, digits) for value in row] for row in frame.itertuples()], sentences)

    def text(self) -> str:
        table = [[" ".join(cell.splitlines()) for cell in row] for row in (self.header, *self.rows) if row]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table if self.rows]
        for sentence in self.sentences:
            lines += textwrap.wrap(
                sentence, _WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
            )
        return printable("\n".join([self.title, *lines] if self.title else lines))

    def html(self) -> str:
        def tagged(tag: str, texts: Sequence[str]) -> str:
            return "".join(f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>' for text in texts)

        parts = [tagged("h3", [self.title])] if self.title else []
        if self.rows:
            head = f"<thead><tr>{tagged('th', self.header)}</tr></thead>" if self.header else ""
            body = "".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in self.rows)
            parts.append(f'<div style="overflow-x: auto"><table>{head}<tbody>{body}</tbody></table></div>')
        if self.sentences:
            parts.append(f"<ul>{tagged('li', self.sentences)}</ul>")
        return "\n".join(parts)


class Printable:
    """A result that shows its `sections`."""

    def sections(self) -> list[Section]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(section.text() for section in self.sections() if section.rows or section.sentences)

    def _repr_html_(self) -> str:
        body = "\n".join(section.html() for section in self.sections() if section.rows or section.sentences)
        # The classes keep a notebook from reading dollar signs in a column's name as TeX.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{body}\n</div>'
