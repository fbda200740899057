"""Dates and times as files spell them."""

import re
import warnings
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from ..errors import InputError
from .numbers import Where, cast, refuse

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
YEAR_LAST = r"^(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4}|\d\d)\b,?"
CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
# The start of a cell that names a day, a month or a quarter, after an optional weekday.
DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:\d{4}[-/]\d\d?(?:\D|$)|\d{4}\.\d\d?\.\d\d?(?:\D|$)"
    r"|\d{8}[t ]\d"
    rf"|\d{{4}}[- ]?[qm]\d|q\d[- ]\d{{4}}|\d\d?[-./] ?\d\d?[-./] ?(?:\d{{4}}|\d\d)\b|\d\d?/\d{{4}}$|\d{{4}}[- ]{MONTH}"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{MONTH},?[-/ ]?\d\d|{MONTH}[-/ ]+(?:\d{{4}}|\d\d?[a-z]*[-/, ].*\d\d))"
)
OFFSET = r"(?:Z|UTC|GMT|(?:UTC|GMT)?[-+][01]\d(?::?[0-5]\d)?)"
END_OF_DAY = r"[ T]24:00(?::00)?$"
COUNTS = {"excel": ("D", "1899-12-30"), "unix": ("s", "unix"), "unix-ms": ("ms", "unix")}


def plain_dates(cells: pd.Series) -> pd.DatetimeIndex | None:
    """Datetimes if every cell is in ISO form without a zone, which is the fast case."""
    plain = cast(cells, pa.timestamp("us"))
    return None if plain is None else pd.DatetimeIndex(plain.to_pandas())


def parse_dates(
    cells: pd.Series, where: Where, dayfirst: bool | None = None, date_format: str | None = None
) -> pd.DatetimeIndex | pd.TimedeltaIndex:
    """Datetimes from trimmed text, or durations if it holds only times of day. An interval counts as its start."""
    if date_format is None and (plain := plain_dates(cells)) is not None:
        return plain
    first = cells.dropna().head(100)
    if date_format is None and first.str.fullmatch(CLOCK).all():
        times = _parse_text("2000-01-01 " + cells, where, None) - pd.Timestamp("2000-01-01")
    else:
        text, offsets = cells, None
        if first.str.contains(r"\d (?:-|–|to) \d+[-./:]\d").any():
            text = text.str.replace(r"( \([A-Z]+\))? (-|–|to) .*", "", regex=True)
        if date_format is None and text.str.contains(f"{CLOCK} ?{OFFSET}$").any():
            offsets = text.str.replace(f"^.*{CLOCK} ?({OFFSET})$", r"\1", regex=True)
            refuse(offsets == text, cells, where, "which has no offset from UTC as other rows do. Add it.")
            text = text.str.replace(f" ?{OFFSET}$", "", regex=True)
        times = _to_datetime(text, date_format) if date_format else _parse_text(text, where, dayfirst)
        times = times if offsets is None else _with_offsets(times, offsets)
    refuse(
        times.isna() & cells.notna().to_numpy(),
        cells,
        where,
        "which cannot be read as a time. Correct it, or set `date_format` to its spelling, such as '%d/%m/%Y'.",
    )
    return times


def _to_datetime(text: pd.Series, date_format: str) -> pd.DatetimeIndex:
    try:
        return pd.DatetimeIndex(pd.to_datetime(text, format=date_format, errors="coerce", utc="%z" in date_format))
    except (ValueError, re.error) as error:
        raise InputError(f"{text.name} cannot be read as times: {error}. Set `date_format` to its spelling.") from None


def _parse_text(cells: pd.Series, where: Where, dayfirst: bool | None) -> pd.DatetimeIndex:
    """NaT where a cell is no date. Day and month are put in order first: pandas would decide that cell by cell."""
    text = cells.where(cells.str.contains(DATE)).str.replace(r"^[A-Za-z]+,? (\d+[-./]\d)", r"\1", regex=True)
    year_last = text.str.contains(YEAR_LAST.replace("(", "(?:"))
    if year_last.any():
        if dayfirst is None:
            dayfirst = _is_day_first(text.where(year_last), where)
        text = text.str.replace(YEAR_LAST, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
        text = _with_century(text, cells, where)
    if (plain := plain_dates(text)) is not None:
        return plain
    if (midnight := text.str.contains(END_OF_DAY)).any():
        start = _parse_text(text.str.replace(END_OF_DAY, " 00:00", regex=True), where, dayfirst)
        return start + pd.to_timedelta(midnight.to_numpy(int), "D")
    text = text.str.replace(r"(?i)^(\d{4})[- ]?M(\d)", r"\1-\2", regex=True)
    if text.str.contains(r"(?i)Q\d").any():
        for quarter in range(1, 5):
            spellings = rf"(?i)^(?:(\d{{4}})[- ]?Q{quarter}|Q{quarter}[- ](\d{{4}}))$"
            text = text.str.replace(spellings, rf"\1\2-{3 * quarter - 2:02}", regex=True)
    times = _to_datetime(text, "ISO8601")
    for exact in (True, False):  # one format for all is fast; dateutil then takes the rest one by one
        left = text.where(times.isna())
        if left.notna().any():
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                spelling = guess_datetime_format(left.dropna().iloc[0]) if exact else "mixed"
            if spelling and not re.match(r"%Y.%d", spelling):
                times = times.where(times.notna(), _to_datetime(left, spelling))
    # dateutil would rescue 2020-13-01 by swapping day and month.
    return times.where(~text.str.contains(r"^\d{4}[-./](?:1[3-9]|[2-9]\d)\b").to_numpy())


def _is_day_first(text: pd.Series, where: Where) -> bool:
    day_first = text.str.contains(r"^(?:1[3-9]|[23]\d)\D")
    month_first = text.str.contains(r"^\d+\D+(?:1[3-9]|[23]\d)\D")
    if not day_first.any() and not month_first.any():
        complaint = "and no row shows whether the day or the month comes first. Set `dayfirst` to true or false."
        refuse(text.notna(), text, where, complaint)
    usual, odd = (day_first, month_first) if day_first.sum() >= month_first.sum() else (month_first, day_first)
    refuse(odd, text, where, f"but {text[usual].iloc[0]!r} has day and month the other way round. Correct one of them.")
    return usual is day_first


def _with_century(text: pd.Series, cells: pd.Series, where: Where) -> pd.Series:
    """Two-digit years as 1969 to 2068, which is how POSIX reads them."""
    short = text.str.contains(r"^\d\d-")
    if not short.any():
        return text
    if text.str.startswith("68-").any() and text.str.startswith("69-").any():
        refuse(text.str.startswith("68-"), cells, where, "whose century is unclear. Write years with four digits.")
    text = text.str.replace(r"^(69|[7-9]\d)-", r"19\1-", regex=True).str.replace(r"^(\d\d)-", r"20\1-", regex=True)
    year_first = _to_datetime(cells[short].str.replace(YEAR_LAST + ".*", r"\1-\2-\3", regex=True), "%y-%m-%d")
    year_last = _to_datetime(text[short].str.replace(" .*", "", regex=True), "%Y-%m-%d")
    if not year_first.hasnans and np.ptp(year_first.to_numpy()) < np.ptp(year_last.to_numpy()):
        refuse(short, cells, where, "where the year could come first. Set `date_format`, such as '%y-%m-%d'.")
    return text


def _with_offsets(wall: pd.DatetimeIndex, offsets: pd.Series) -> pd.DatetimeIndex:
    codes, spellings = pd.factorize(offsets.str.replace("^(UTC|GMT|Z)", "", regex=True))
    stamps = [pd.Timestamp("2000-01-01 00:00" + (spelling or "Z")) for spelling in spellings]
    if len({stamp.utcoffset() for stamp in stamps}) == 1:
        return wall.tz_localize(stamps[0].tz)
    if (wall - wall.normalize()).nunique() == 1:  # daily stamps under daylight saving: UTC could move them to Sunday
        return wall
    return (wall - pd.TimedeltaIndex([stamp.utcoffset() for stamp in stamps])[codes]).tz_localize("UTC")


def counted_dates(numbers: np.ndarray, cells: pd.Series, where: Where, date_format: str | None) -> pd.Index:
    """Times from a column of numbers: dates for 20240131, 202401 or a format in `COUNTS`, else the numbers."""
    if date_format in COUNTS:
        unit, origin = COUNTS[date_format]
        dates = pd.to_datetime(numbers, unit=unit, origin=origin, errors="coerce")
        refuse(dates.isna() & ~np.isnan(numbers), cells, where, "which is out of range. Check `date_format`.")
        return dates.round("ms" if date_format == "excel" else "us")
    known = numbers[~np.isnan(numbers)]
    if date_format is None and len(known):
        low, high = known.min(), known.max()
        for scale, spelling in ((1e2, "%Y%m"), (1e4, "%Y%m%d"), (1e8, "%Y%m%d%H%M"), (1e10, "%Y%m%d%H%M%S")):
            if low >= 1800 * scale and high < 2100 * scale and (known % 1 == 0).all():
                dates = _to_datetime(pd.Series(numbers).astype("Int64").astype("str"), spelling)
                if dates.notna().sum() == len(known):
                    return dates
                if dates.notna().mean() > 0.9:
                    complaint = "which is no date as the other rows are. Correct it, or set `date_format` to 'number'."
                    refuse(dates.isna() & ~np.isnan(numbers), cells, where, complaint)
        if re.search(r"(?i)(\b|_)dat(e|um)|stamp|^column \d", str(cells.name)) and low > 10_000 and high < 80_000:
            complaint = "which may be a spreadsheet's count of days. Set `date_format` to 'excel' or 'number'."
            refuse(~np.isnan(numbers), cells, where, complaint)
    return pd.Index(numbers)


def localized(times: pd.DatetimeIndex, timezone: str, series: Any = None) -> pd.DatetimeIndex:
    """Times in file order, placed in a zone. An hour that daylight saving skips becomes NaT."""
    try:
        zone = zoneinfo.ZoneInfo(timezone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"There is no time zone {timezone!r}. Set `timezone` to a name like Europe/Paris.") from None
    if times.tz is not None:
        return times.tz_convert(zone)
    summer = np.ones(len(times), bool)
    repeated = np.flatnonzero(times.tz_localize(zone, "NaT", "shift_forward").isna() & times.notna())
    steps = np.diff(times.dropna().asi8)
    if (steps < 0).sum() > (steps > 0).sum():  # newest first
        repeated = repeated[::-1]
    keys = [times[repeated].normalize(), *([] if series is None else [np.asarray(series.iloc[repeated])])]
    for _, rows in pd.Series(repeated).groupby(keys):
        # Winter time starts where the clock is set back.
        steps = np.diff(times.asi8[rows])
        if len(steps) and steps.min() <= 0:
            summer[rows.iloc[steps.argmin() + 1 :]] = False
    return times.tz_localize(zone, summer, "NaT")
