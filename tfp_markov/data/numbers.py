"""Numbers as files spell them."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError

Where = Callable[[int], str]

MISSING = ["", ".", "..", "...", "-", "--", "–", "—", ":", "?", "NA", "N/A", "n/a", "n.a.", "#N/A", "#NA", "<NA>"]
MISSING += ["n/e", "ND", "NaN", "nan", "NAN", "NaT", "null", "NULL", "None"]
SYMBOLS = "[$€£¥₹%]"
SPACES = " \u00a0\u202f\u2009'’"  # what may stand between thousands besides a point or a comma


def _spelling(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{SPACES}]\d{{2,3}})*[{thousands}{SPACES}]\d{{3}}"
    spelling = rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    return spelling.replace(r"\d", "[0-9]")  # Arrow converts no other digits


SPELLINGS = {".": _spelling(".", ","), ",": _spelling(",", ".")}


def refuse(bad: pd.Series | np.ndarray, cells: pd.Series, where: Where, complaint: str) -> None:
    """Raise an error that names the first of the `bad` cells, if there is one."""
    if bad.any():
        row = int(np.argmax(bad))
        raise InputError(f"{cells.name} is {str(cells.iloc[row])[:60]!r} {where(row)}, {complaint}")


def without_missing(cells: pd.Series, missing: Sequence[str] = ()) -> pd.Series:
    """The cells as trimmed text, with NaN for those that stand for a missing value."""
    cells = cells.astype("str").str.strip()
    absent = cells.isin([*MISSING, *missing])
    return cells.mask(absent) if absent.any() else cells


def cast(cells: pd.Series, kind: pa.DataType) -> pa.Array | None:
    """Arrow's fast, strict reading of text, or None if any cell is not in its plain spelling."""
    try:
        for part in (cells.iloc[:100], cells):  # failing is slow, so fail early
            converted = pa.array(part).cast(kind)
    except pa.ArrowInvalid:
        return None
    return converted


def decimal_marks(cells: pd.Series) -> set[str]:
    """The decimal marks that some cell calls for, as 1.5 does and 1.500 does not."""
    cells = cells.str.replace(SYMBOLS, "", regex=True).str.strip()
    point, comma = (cells.str.fullmatch(spelling) for spelling in SPELLINGS.values())
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def parse_numbers(cells: pd.Series, where: Where, decimal: str | None = None, likely: str | None = ".") -> np.ndarray:
    """Floats from trimmed text. `likely` is the decimal mark to take if neither `decimal` nor any cell settles it."""
    if (decimal or likely) == "." and (plain := cast(cells, pa.float64())) is not None:
        return plain.to_numpy(zero_copy_only=False)
    present = cells.notna()
    text = cells.str.replace("−", "-").str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    text = text.str.replace(r"^(.*\d)-$", r"-\1", regex=True)  # accounts write (5) or 5- for -5
    symbols = cells.str.replace(f"[^{SYMBOLS[1:]}", "", regex=True)[present]
    marked = symbols[symbols != ""]
    if len(marked) and marked.nunique() == 1 and (marked.iloc[0] != "%" or len(marked) == len(symbols)):
        text = text.str.replace(rf"[{SPACES}]?{SYMBOLS}[{SPACES}]?", "", regex=True)
    fits = {mark: text.str.fullmatch(SPELLINGS[mark]) for mark in decimal or SPELLINGS}
    mark = max(fits, key=lambda mark: (fits[mark].sum(), mark == likely))
    remedy = "Correct it, or set `missing` if it marks a missing value, or `decimal` if the decimal mark is another."
    refuse(present & ~fits[mark], cells, where, f"which is not a number like 1234{mark}5. {remedy}")
    if not decimal and not likely and fits["."].equals(fits[","]):
        complaint = "where the mark could stand before decimals or between thousands. Set `decimal` to '.' or ','."
        refuse(text.str.contains("[.,]"), cells, where, complaint)
    text = text.str.replace(rf"[^-+\deE{mark}]", "", regex=True).str.replace(",", ".")
    return pa.array(text).cast(pa.float64()).to_numpy(zero_copy_only=False)
