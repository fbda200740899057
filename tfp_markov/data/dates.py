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
from .numbers import Where, cast, refuse, without_missing

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
YEAR_LAST = r"^(\d\d?)[-./] ?(\d\d?)[-./] ?(\d{4}|\d\d)\b,?"
CLOCK = r"\d+:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
# The start of a cell that names a day, a month or a quarter, after an optional weekday.
DATE = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:\d{4}[-/]\d\d?(?:\D|$)|\d{4}\.\d\d?\.\d\d?(?:\D|$)"
    r"|\d{8}[t ]\d"
    rf"|\d{{4}}[- ]?[qmw]\d|q\d[- ]\d{{4}}|\d\d?[-./] ?\d\d?[-./] ?(?:\d{{4}}|\d\d)\b|\d\d?/\d{{4}}$|\d{{4}}[- ]{MONTH}"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[-/ ]?{MONTH},?[-/ ]?\d\d|{MONTH}[-/ ]+(?:\d{{4}}|\d\d?[a-z]*[-/, ].*\d\d))"
)
OFFSET = r"(?:Z|(?:UTC|GMT)(?: ?[-+][01]?\d(?::?[0-5]\d)?)?|[-+][01]\d(?::?[0-5]\d)?)"
# An offset and what follows it. JavaScript adds the zone's name, and `date` the year.
OFFSET_END = rf" ?({OFFSET})(?: \([^)]*\))?( \d{{4}})?$"
LAST_OFFSET = r"^(.*)(Z|[-+]\d\d(?::?\d\d)?)(.*)$"
# A day and a month's name in either order, then a year of two digits, then perhaps a time of day.
SHORT_YEAR = r"(?i)^(?:[a-z]+,? )?(?:(\d\d?)[a-z.]{0,2}[-/ ]?@,?[-/ ]?|@[-/ ]+(\d\d?)[a-z]*[-/, ]+)(\d\d)( \d+:.*)?$"
END_OF_DAY = r"[ T]24:00(?::00)?$"
UNIX = {"unix": "s", "unix-ms": "ms", "unix-us": "us", "unix-ns": "ns"}
COUNTS = ("excel", *UNIX)
DIGITS = {"%Y%m": 1e2, "%Y%m%d": 1e4, "%Y%m%d%H": 1e6, "%Y%m%d%H%M": 1e8, "%Y%m%d%H%M%S": 1e10}
YEAR_POINT_MONTH = "%Y.%m"  # a spreadsheet drops the last zero of October, 1871.10
# The names of columns that each hold one part of a date. "%q" is no directive of strptime.
PARTS = {
    "%Y": "year|yr|yy|yyyy",
    "%m": "month|mon|mo",
    "%d": "day|dy|dd",
    "%H": "hour|hr|hh",
    "%M": "minute|mn",
    "%S": "second|sec",
    "%j": "doy|day.?of.?(the.)?year|yday|jday|julian.?day",
    "%V": "(iso.?)?week",
    "%q": "quarter|qtr",
}
FIRST_SHORT_YEAR = 1969  # as in POSIX
# The hours by which zones are ahead of UTC, in winter and in summer. CST is American, as in RFC 5322.
ZONES = {
    name: hours + summer
    for names, hours in [
        *(("EST EDT", -5), ("CST CDT", -6), ("MST MDT", -7), ("PST PDT", -8), ("WET WEST", 0), ("BST", 1)),
        *(("CET CEST", 1), ("EET EEST", 2), ("HKT", 8), ("SGT", 8), ("JST", 9), ("KST", 9), ("AEST AEDT", 10)),
    ]
    for summer, name in enumerate(names.split())
}


def plain_dates(cells: pd.Series) -> pd.DatetimeIndex | None:
    """Datetimes if every cell is in ISO form without a zone, which is the fast case."""
    plain = cast(cells, pa.timestamp("us"))
    return None if plain is None else pd.DatetimeIndex(plain.to_pandas())


def parse_dates(
    cells: pd.Series, where: Where, dayfirst: bool | None = None, date_format: str | None = None, zoned: bool = False
) -> pd.DatetimeIndex | pd.TimedeltaIndex:
    """Datetimes from trimmed text, or durations if it holds only times of day. An interval counts as its start.

    With `zoned`, the caller will convert to a zone, so times with offsets always keep their instants.
    """
    if date_format is None and (plain := plain_dates(cells)) is not None:
        return plain
    first = cells.dropna().head(100)
    if date_format is None and first.str.fullmatch(CLOCK).all():
        times = _parse_text("2000-01-01 " + cells, where, None) - pd.Timestamp("2000-01-01")
    else:
        text, offsets = cells, None
        if first.str.contains(r"\d (?:-|–|to) \d+[-./:]\d").any():
            text = text.str.replace(r"( \([A-Z]+\))? (-|–|to) .*", "", regex=True)
        if date_format is None and first.str.contains(rf"{CLOCK} ?(?:{'|'.join(ZONES)})\b").any():
            for name, hours in ZONES.items():
                text = text.str.replace(rf"([\dMm]) ?{name}( \d{{4}})?$", rf"\1{hours:+03}00\2", regex=True)
        if date_format is None and text.str.contains(rf"{CLOCK} ?{OFFSET}(?: |$)").any():
            offsets = text.str.replace(f"^.*{CLOCK}{OFFSET_END}", r"\1", regex=True)
            refuse(offsets == text, cells, where, "which has no offset from UTC as other rows do. Add it.")
            text = text.str.replace(OFFSET_END, r"\2", regex=True)
        elif date_format and "%z" in date_format:  # pandas would turn several offsets into UTC, or refuse them
            offsets, text = (text.str.replace(LAST_OFFSET, kept, regex=True) for kept in (r"\2", r"\1\3"))
            refuse(offsets == text, cells, where, "which has no offset from UTC. Add it, or correct `date_format`.")
            date_format = date_format.replace("%z", "")
        times = _to_datetime(text, date_format) if date_format else _parse_text(text, where, dayfirst)
        if "%y" in (date_format or ""):
            times = _in_century(times, times.notna(), cells, where)
        times = times if offsets is None else _with_offsets(times, offsets, zoned)
    refuse(
        times.isna() & cells.notna().to_numpy(),
        cells,
        where,
        "which cannot be read as a time. Correct it, or set `date_format` to its spelling, such as '%d/%m/%Y'.",
    )
    return times


def date_part(name: str) -> str | None:
    return next((part for part, names in PARTS.items() if re.fullmatch(names, name.strip().lower())), None)


def dates_from_parts(cells: pd.Series, names: list[str], where: Where) -> pd.Index:
    """Dates from numbers joined by spaces. Each is what its column's name says, or else the next of year to second."""
    parts = [date_part(name) or usual for name, usual in zip(names, PARTS)]
    if parts == ["%Y", "%q"]:
        return parse_dates(cells.str.replace(" ", "Q"), where)
    if parts == ["%Y", "%V"]:
        return parse_dates(cells.str.replace(" ", "W"), where)
    return parse_dates(cells, where, None, " ".join(parts))


def _to_datetime(text: pd.Series, date_format: str) -> pd.DatetimeIndex:
    try:
        return pd.DatetimeIndex(pd.to_datetime(text, format=date_format, errors="coerce", utc="%z" in date_format))
    except (ValueError, re.error) as error:
        raise InputError(f"{text.name} cannot be read as times: {error}. Set `date_format` to its spelling.") from None


def _parse_text(cells: pd.Series, where: Where, dayfirst: bool | None) -> pd.DatetimeIndex:
    """NaT where a cell is no date. Day and month are put in order first: pandas would decide that cell by cell."""
    text = cells.where(cells.str.contains(DATE)).str.replace(r"^[A-Za-z]+,? (\d+[-./]\d)", r"\1", regex=True)
    year_last = text.str.contains(YEAR_LAST.replace("(", "(?:"))
    if not year_last.any() and text.str.fullmatch(SHORT_YEAR.replace("@", MONTH)).any():
        for number, month in enumerate(MONTHS, 1):  # dateutil would choose the century by today's date
            spelling = SHORT_YEAR.replace("@", rf"{month}[a-z]*\.?")
            text = text.str.replace(spelling, rf"\1\2/{number:02}/\3\4", regex=True)
        year_last, dayfirst = text.str.contains(YEAR_LAST.replace("(", "(?:")), True
    if not year_last.any():
        return _parse_ordered(text)
    if dayfirst is None:
        dayfirst = _is_day_first(text.where(year_last), where)
    ordered = text.str.replace(YEAR_LAST, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
    short = ordered.str.contains(r"^\d\d-").to_numpy()
    if not short.any():
        return _parse_ordered(ordered)
    times = _in_century(_parse_ordered(ordered.mask(short, "20" + ordered)), short, cells, where)
    year_first = _to_datetime(text[short].str.replace(YEAR_LAST + ".*", r"\1-\2-\3", regex=True), "%y-%m-%d")
    if not year_first.hasnans and np.ptp(year_first.to_numpy()) < np.ptp(times[short].normalize().to_numpy()):
        refuse(short, cells, where, "where the year could come first. Set `date_format`, such as '%y-%m-%d'.")
    return times


def _parse_ordered(text: pd.Series) -> pd.DatetimeIndex:
    """Dates whose spelling leaves no doubt about the day, the month and the year."""
    if (plain := plain_dates(text)) is not None:
        return plain
    if (midnight := text.str.contains(END_OF_DAY)).any():
        start = _parse_ordered(text.str.replace(END_OF_DAY, " 00:00", regex=True))
        return start + pd.to_timedelta(midnight.to_numpy(int), "D")
    text = text.str.replace(r"(?i)^(\d{4})[- ]?M(\d)", r"\1-\2", regex=True)
    if text.str.contains(r"(?i)Q\d").any():
        for quarter in range(1, 5):
            spellings = rf"(?i)^(?:(\d{{4}})[- ]?Q{quarter}|Q{quarter}[- ](\d{{4}}))$"
            text = text.str.replace(spellings, rf"\1\2-{3 * quarter - 2:02}", regex=True)
    if text.str.contains(r"^\d{4}[- ]?W").any():  # ISO weeks, which start on Monday
        return _to_datetime(text.str.replace(r"^(\d{4})[- ]?W(\d\d?)$", r"\1-W\2-1", regex=True), "%G-W%V-%u")
    times = _to_datetime(text, "ISO8601")
    for exact in (True, False):  # one format for all is fast; dateutil then takes the rest one by one
        left = text.where(times.isna())
        if left.notna().any():
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                spelling = guess_datetime_format(left.dropna().iloc[0]) if exact else "mixed"
            if spelling and not re.match(r"%Y.%d", spelling):
                more = _to_datetime(left, spelling)
                if times.isna().all():
                    times = more
                elif more.tz == times.tz:
                    times = times.where(times.notna(), more)
    # dateutil would rescue 2020-13-01 by swapping day and month, and would turn the sign of GMT+1.
    return times.where(~text.str.contains(r"^\d{4}[-./](?:1[3-9]|[2-9]\d)\b|(?:GMT|UTC) ?[-+]").to_numpy())


def _is_day_first(text: pd.Series, where: Where) -> bool:
    day_first = text.str.contains(r"^(?:1[3-9]|[23]\d)\D")
    month_first = text.str.contains(r"^\d+\D+(?:1[3-9]|[23]\d)\D")
    if not day_first.any() and not month_first.any():
        complaint = "and no row shows whether the day or the month comes first. Set `dayfirst` to true or false."
        refuse(text.notna(), text, where, complaint)
    usual, odd = (day_first, month_first) if day_first.sum() >= month_first.sum() else (month_first, day_first)
    refuse(odd, text, where, f"but {text[usual].iloc[0]!r} has day and month the other way round. Correct one of them.")
    return usual is day_first


def _in_century(times: pd.DatetimeIndex, short: np.ndarray, cells: pd.Series, where: Where) -> pd.DatetimeIndex:
    """Moves the `short` times, whose years had two digits, into 1969 to 2068, or into one run that ends there."""
    short = short & times.notna()
    if not short.any():
        return times
    read = times.year.to_numpy()
    years = (read - FIRST_SHORT_YEAR) % 100 + FIRST_SHORT_YEAR
    distinct, steps = np.unique(years[short]), np.diff(years[short])
    gaps = np.diff(distinct, append=distinct[0] + 100)
    in_order = ((steps >= 0).all() or (steps <= 0).all()) and gaps[-1] > 1
    if gaps.max() == 1:  # a century or more, which only the order of the rows can tell apart
        run = np.unwrap(years[short], period=100)
        if len(np.setdiff1d(np.sign(np.diff(run)), 0)) > 1:
            refuse(short, cells, where, "whose century is unclear. Write years with four digits.")
        years[short] = run - run.max() + years[short][run.argmax()]
    elif not in_order and gaps[-1] < gaps.max():  # the years run on from 68 to 69
        years = np.where(years > distinct[gaps.argmax()], years - 100, years)
    shifts = np.where(short, years - read, 0)
    for shift in np.unique(shifts[shifts != 0]):
        times = times.where(shifts != shift, times + pd.DateOffset(years=int(shift)))
    return times


def _with_offsets(wall: pd.DatetimeIndex, offsets: pd.Series, zoned: bool) -> pd.DatetimeIndex:
    codes, spellings = pd.factorize(offsets.str.replace("^(UTC|GMT|Z) ?", "", regex=True))
    # GMT+1 is an hour ahead, as people mean it. POSIX and dateutil take it for an hour behind.
    padded = (re.sub(r"^([-+])(\d(:?\d\d)?)$", r"\g<1>0\2", spelling) or "Z" for spelling in spellings)
    stamps = pd.Series(pd.to_datetime(f"2000-01-01 00:00{spelling}", errors="coerce") for spelling in padded)
    wall = wall.where(stamps.notna().to_numpy()[codes])
    shifts = pd.TimedeltaIndex([stamp.utcoffset() if pd.notna(stamp) else pd.NaT for stamp in stamps])
    if shifts.nunique() == 1:
        return wall.tz_localize(stamps.dropna().iloc[0].tz)
    if not zoned and (wall - wall.normalize()).nunique() == 1:  # daily stamps: UTC could move them to Sunday
        return wall
    return (wall - shifts[codes]).tz_localize("UTC")


def number_format(numbers: np.ndarray, cells: pd.Series, where: Where) -> str:
    """The `date_format` of times that are written as numbers: a key of `DIGITS` or `UNIX`, or else "number"."""
    known, name = ~np.isnan(numbers), str(cells.name)
    if not known.any():
        return "number"
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    sample = numbers[known][:: max(known.sum() // 1000, 1) | 1]
    for spelling, scale in DIGITS.items():
        within = sample[(sample >= 1800 * scale) & (sample < 2100 * scale)]
        if len(within) > len(sample) / 2 and _from_digits(within, spelling).notna().mean() > 0.9:
            return spelling
    months = (sample * 100).round(6) % 100
    if 1800 <= low < high - 1 < 2100 and set(months) == set(range(1, 13)):
        return YEAR_POINT_MONTH
    dated = re.search(r"(?i)(\b|_)dat(e|um)|stamp|epoch|unix", name)
    unnamed = re.match(r"column \d", name)
    if (dated or unnamed) and low > 10_000 and high < 80_000:
        complaint = "which may be a spreadsheet's count of days. Set `date_format` to 'excel' or 'number'."
        refuse(known, cells, where, complaint)
    for power, spelling in enumerate(UNIX):
        first, last = low / 1000**power, high / 1000**power
        recent = first > 3e8 and 9e8 < last < 2.2e9  # from 1979 on, and ending between 1998 and 2039
        if recent and (dated or unnamed or re.search(r"(?i)time|^(t|ts|dt)$", name)):
            return spelling
        if recent or dated and 1e8 < last < 4e9:
            complaint = f"which may be a Unix time. Set `date_format` to {spelling!r} or 'number'."
            refuse(known, cells, where, complaint)
    return "number"


def _from_digits(numbers: np.ndarray, spelling: str) -> pd.DatetimeIndex:
    if spelling == YEAR_POINT_MONTH:
        numbers, spelling = (numbers * 100).round(6), "%Y%m"
    whole = (numbers % 1 == 0) & (numbers >= 1000 * DIGITS[spelling]) & (numbers < 10_000 * DIGITS[spelling])
    digits = pd.Series(np.where(whole, numbers, np.nan)).astype("Int64").astype("str")
    return _to_datetime(digits, spelling)


def counted_dates(
    numbers: np.ndarray, cells: pd.Series, where: Where, date_format: str | None, zoned: bool = False
) -> pd.Index:
    """Times from `cells` that hold `numbers`. Unix times are UTC, and say so if they are to be `zoned`."""
    date_format = date_format or number_format(numbers, cells, where)
    counts: Any = numbers
    if np.fmax.reduce(numbers, initial=0) >= 2**53:  # as nanoseconds since 1970, which floats would round
        counts = pd.to_numeric(cells, errors="coerce", dtype_backend="numpy_nullable").array
    if date_format == "number":
        return pd.Index(counts)
    if date_format == "excel":
        dates = pd.to_datetime(numbers, unit="D", origin="1899-12-30", errors="coerce").round("ms")
    elif date_format in UNIX:
        dates = pd.DatetimeIndex(pd.to_datetime(counts, unit=UNIX[date_format], errors="coerce", utc=zoned))
        dates = dates if date_format == "unix-ns" else dates.round("us")
    elif date_format in (*DIGITS, YEAR_POINT_MONTH):
        dates = _from_digits(numbers, date_format)
    else:
        return parse_dates(without_missing(cells), where, None, date_format, zoned)
    complaint = f"which is no date in the format {date_format!r}. Correct or delete the row, or set `date_format`."
    refuse(dates.isna() & ~np.isnan(numbers), cells, where, complaint)
    return dates


def localized(times: pd.DatetimeIndex, timezone: str, series: Any = None) -> pd.DatetimeIndex:
    """Times in file order, placed in a zone. An hour that daylight saving skips becomes NaT."""
    try:
        zone = zoneinfo.ZoneInfo(timezone)
    except zoneinfo.ZoneInfoNotFoundError, ValueError, OSError:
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
