"""Which columns of a table hold the time and the values."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import permutations, takewhile

import numpy as np
import pandas as pd

from ..data.columns import TIME_NAME
from ..data.dates import CLOCK, DATE, MONTH, OFFSET, date_part
from ..data.numbers import without_missing
from ..errors import InputError
from .table import Table

SAMPLE = 500
ROW_NUMBER_NAMES = ("", "unnamed:0", "rownames", "index", "row", "no", "#")
# The name of a column that holds one date, year, quarter, month or hour.
names_time = re.compile(rf"{DATE}|(?:{MONTH}|q[1-4]|x?(?:1[89]|2[01])\d\d(?: \[.*)?|{CLOCK}|h(?:our)? ?\d\d?)$").match
FEWEST_ACROSS = 4
# Anything that starts like a number counts as one, so that a damaged column is reported and not passed over.
KINDS = {"date": DATE, "clock": f"^{CLOCK}(?: ?{OFFSET})?$", "number": r"^[^\w]{0,3}\d"}
PART_ORDERS = [order.split() for order in ("%Y %j %H %M %S", "%Y %m %d %H %M %S", "%Y %V", "%Y %q")]


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


class Selection:
    """Finds columns by name, or by what they hold where only one choice makes sense. Columns are positions."""

    def __init__(self, table: Table, missing: Sequence[str]) -> None:
        self.table = table
        self.labels = [names[0] or f"column {position + 1}" for position, names in enumerate(table.names)]
        self.samples = [_sample(column, missing) for column in table.columns]
        self.kinds = [self._kind(position, spelled) for position, spelled in enumerate(_spelled_kinds(self.samples))]

    def roles(
        self, time: list[str], values: list[str], id: list[str], covariates: list[str]
    ) -> tuple[list[int], list[int], list[int], list[int]]:
        """The columns of the time, the values, the id and the covariates, from the names that the user gave."""
        id_at, covariates_at = self.named(id, "id"), self.named(covariates, "covariates")
        values_at = self.named(values, "values")
        taken = id_at + covariates_at + values_at
        time_at = self.named(time, "time") or self.time(taken, bool(values_at))
        after = time_at[-1] + 1
        if after in self.free("clock", taken + time_at) and not self.table.names[after][0]:
            time_at.append(after)  # one name stands over a date and its time of day
        values_at = values_at or self.values(taken + time_at)
        uses = Counter(time_at + values_at + id_at)
        if twice := [self.labels[position] for position, count in uses.items() if count > 1]:
            raise InputError(f"The column {twice[0]!r} is named twice among `time`, `values` and `id`. Name it once.")
        return time_at, values_at, id_at, covariates_at

    def named(self, names: Sequence[str], option: str) -> list[int]:
        return [self._find(name, option) for name in names]

    def time(self, taken: list[int], values_given: bool) -> list[int]:
        """One column, a column of dates and one of times of day, or a year and the parts that follow it."""
        dates, clocks, numbers, counters = (self.free(kind, taken) for kind in ("date", "clock", "number", "counter"))
        found = dates or clocks or numbers
        parts = {date_part(self.labels[position]): position for position in reversed(numbers)}
        for order in () if dates else PART_ORDERS:
            if len(known := list(takewhile(parts.__contains__, order))) > 1:
                return [parts[part] for part in known]
        by_name = [position for position in found if TIME_NAME.fullmatch(self.labels[position])]
        if dates or clocks or by_name:
            found = by_name or found
        elif len(numbers) == (0 if values_given else 1):
            found = counters
        elif len(numbers) == 2 and not values_given and (self._ordered(numbers[0]) or not self._ordered(numbers[1])):
            found = numbers[:1]  # two columns read as in a plot: first x, then y
        if len(found) > 1 and not (dates or clocks):  # such as open_time
            timed = [at for at in found if re.search(r"(?i)time|date|epoch", self.labels[at]) and self._ordered(at)]
            found = timed or found
        if len(found) != 1:
            raise self._unsettled("time", found)
        return found + clocks if dates and len(clocks) == 1 else found

    def values(self, taken: list[int]) -> list[int]:
        found = self.free("number", taken)
        if len(found) != 1:
            raise self._unsettled("values", found)
        return found

    @cached_property
    def _by_name(self) -> list[dict[str, list[int]]]:
        """The columns by their labels as they stand, by those in plain form, and by all that they may be called."""
        exact, plain, any_name = (defaultdict[str, list[int]](list) for _ in range(3))
        for position, (label, names) in enumerate(zip(self.labels, self.table.names)):
            exact[label].append(position)
            plain[_plain(label)].append(position)
            pairs = map("".join, permutations(names[:4], 2))  # "Close AAPL" spans two rows
            for name in set(map(_plain, [*names, *pairs, f"column {position + 1}"])):
                any_name[name].append(position)
        return [exact, plain, any_name]

    def _find(self, name: str, option: str) -> int:
        exact, plain, any_name = self._by_name
        for found in (exact[name], plain[_plain(name)], any_name[_plain(name)]):
            if len(found) == 1:
                return found[0]
            if found:
                choices = ", ".join(f"'column {position + 1}' ({self.labels[position]})" for position in found)
                raise InputError(f"Several columns are called {name!r}. Set `{option}` to one of {choices}.")
        raise self._across() or InputError(f"There is no column {name!r}. Set `{option}` to one of {self._list([])}.")

    def _kind(self, position: int, spelled: str) -> str:
        column, sample = self.table.columns[position], self.samples[position]
        if column.dtype.kind in "mM" or isinstance(column.dtype, pd.PeriodDtype):
            return "date"
        if _plain(self.table.names[position][0]) in ROW_NUMBER_NAMES and any(names[0] for names in self.table.names):
            whole = len(sample) and sample.str.fullmatch(r"\d+(?:\.0+)?").all()
            if whole and float(sample.iloc[0]) <= 1 and self._ordered(position):
                return "counter"
        return spelled

    def _ordered(self, position: int) -> bool:
        steps = np.diff(pd.to_numeric(self.samples[position].str.replace(",", "."), errors="coerce"))
        return bool((steps >= 0).all() or (steps <= 0).all())

    def free(self, kind: str, taken: list[int]) -> list[int]:
        return sorted({position for position, found in enumerate(self.kinds) if found == kind} - set(taken))

    def _list(self, positions: list[int]) -> str:
        return ", ".join(repr(self.labels[position]) for position in positions or range(len(self.labels)))

    def _across(self) -> InputError | None:
        """The error for a table with a column for each time. Numbers in its header pass for a first row of data."""
        times = [label for label in self.labels if names_time(label)]
        if not times:
            first = [str(column.iloc[0]) for column in self.table.columns]
            times = [cell for cell, kind in zip(first, self.kinds) if kind != "date" and names_time(cell)]
            steps = np.diff(pd.to_numeric(times, errors="coerce"))
            if (steps != steps[:1]).any() and not np.isnan(steps).all():  # values near 2000, and no years
                return None
        if len(set(times)) < max(FEWEST_ACROSS, len(self.labels) / 2):
            return None
        return InputError(
            f"The table has a column for each time, from {times[0]!r} to {times[-1]!r}, but times must run down the "
            "rows. Reshape it to one row per time, as pandas.melt does, or set `time` and `values` to read one column."
        )

    def _unsettled(self, option: str, found: list[int]) -> InputError:
        if across := self._across():
            return across
        if found:
            return InputError(
                f"Several columns could hold the {option}: {self._list(found)}. Set `{option}` to choose."
            )
        return InputError(
            f"No column seems to hold the {option}. The columns are {self._list([])}. "
            f"Set `{option}`, or `separator` if these are not the file's columns."
        )


def _spelled_kinds(samples: list[pd.Series]) -> list[str]:
    """For each column, the first of `KINDS` that half of its sample is spelled as, or else "text"."""
    sizes = np.array([len(sample) for sample in samples])
    cells, owners = pd.concat(samples), np.arange(len(samples)).repeat(sizes)
    counts = [np.bincount(owners, cells.str.contains(pattern), len(samples)) for pattern in KINDS.values()]
    return np.select([count >= np.maximum(sizes / 2, 1) for count in counts], list(KINDS), "text").tolist()


def _sample(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """Cells that are not missing, as text, from all over the column."""
    sample = without_missing(column.iloc[:: max(len(column) // SAMPLE, 1)], missing).dropna()
    return sample if len(sample) else without_missing(column, missing).dropna().head(SAMPLE)
