"""Checked observations of one or several series."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from .columns import as_columns, obvious_time
from .features import are_features, as_features
from .time_axis import TimeAxis
from .times import as_index, format_time, in_zone, ticks


class Trajectory:
    """Times, states, and optionally series ids and covariates, sorted by series and then by time.

    Rows with no time or no value at all are dropped and counted in `dropped`. The arrays are read-only copies.

    Args:
        t: `(n,)` numbers or datetimes, in any order and at any spacing. None makes the covariates the features of a
            regression with no time, and `t` then numbers the rows.
        x: `(n,)` or `(n, d)` values.
        id: `(n,)` labels that say which series each row belongs to.
        covariates: A DataFrame, Series, dict or array with one row for each time.
        unit: The unit of time, from "second" to "year". For numeric times it is only a label.
        clock: "calendar" counts all time alike. By default, daily data without weekends run on the "trading" clock,
            and data that close for nights, breaks or weekends on the "open" clock.
        lines: Each row's line in a file, for messages.
        first_row: The number of the first row, where these are part of more.
    """

    # Of streamed data only the last rows are kept. Those before are counted, and `outline` has rows from all over.
    skipped = 0
    outline: Trajectory | None = None
    # The clock that was asked for, if any.
    given_clock: str | None = None
    # Whether the unit only follows from the spacing of dates, so that a model may prefer another.
    is_unit_open = False
    # By its time, the id of each row that was dropped for lack of a value. It is "" where there is one series.
    blanks: pd.Series | None = None
    # The covariates of those rows, in their order. A hidden state feels them.
    blank_covariates: np.ndarray | None = None
    has_time = True

    def __init__(
        self,
        t: Any,
        x: Any,
        id: Any = None,
        covariates: Any = None,
        unit: str | None = None,
        clock: str | None = None,
        *,
        lines: range | np.ndarray | None = None,
        first_row: int = 0,
    ) -> None:
        if t is None and covariates is not None:
            covariates = as_features(covariates, x)
            t, self.has_time = pd.RangeIndex(len(covariates), name="row"), False
        index = as_index(t)
        self.time_name = "time" if index.name is None else str(index.name)
        self.index = index = index.rename(self.time_name)
        self._row_word = "row" if lines is None else "line"
        self._rows: range | np.ndarray = range(first_row, first_row + len(index)) if lines is None else lines
        self.series, self.ids = _series_codes(id, len(index))
        values, self.columns = as_columns(x, "values", len(index), self.where, lone_name="x" if self.has_time else "y")
        if not self.columns:
            raise InputError("The values have no columns. Give at least one.")
        self.x = values[:, 0] if len(self.columns) == 1 else values
        covariates = np.empty((len(index), 0)) if covariates is None else covariates
        self.covariates, self.covariate_names = as_columns(covariates, "covariates", len(index), self.where)

        self._drop_missing()
        self.dropped = len(index) - len(self)
        self._check_kept_rows()
        self._sort()
        if self.index is index and not isinstance(index, pd.RangeIndex):  # no row moved, so nothing was copied yet
            self.index = index.copy(deep=True)
        self.given_clock, self.is_unit_open = clock, unit is None
        self._place(TimeAxis.infer(self.index, unit, clock, self.series))

    @property
    def unit(self) -> str | None:
        return self.axis.unit

    @property
    def clock(self) -> str:
        return self.axis.clock

    @property
    def dimension(self) -> int:
        return len(self.columns)

    @property
    def matrix(self) -> np.ndarray:
        """The values as `(n, d)`, also where there is one column."""
        return self.x.reshape(len(self), self.dimension)

    @property
    def codes(self) -> np.ndarray:
        """The number of each row's series, also where there is one series."""
        return np.zeros(len(self), int) if self.series is None else self.series

    @property
    def has_gaps(self) -> bool:
        """Whether some row lacks some of the columns."""
        return bool(np.isnan(self.x).any())

    @property
    def blank_times(self) -> np.ndarray:
        return np.zeros(0) if self.blanks is None else self.axis.numbers(self.axis.index(self.blanks.index))

    @property
    def overview(self) -> Trajectory:
        """Rows that cover the whole span: all of them, unless the data were streamed."""
        return self if self.outline is None else self.outline

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        parts = [f"{len(self):,} observations of {', '.join(self.columns)}"]
        if len(self) and self.has_time:
            parts.append(f"from {_spell(self.index.min())} to {_spell(self.index.max())}")
        if self.ids:
            parts.append(f"{len(self.ids)} series")
        if self.covariate_names:
            parts.append(f"covariates {', '.join(self.covariate_names)}")
        if self.unit:
            parts.append(f"unit {self.unit}, {self.clock} clock")
        if self.dropped:
            parts.append(f"{self.dropped:,} dropped")
        return f"Trajectory({'; '.join(parts)})"

    def __getitem__(self, rows: slice | np.ndarray) -> Trajectory:
        """The rows of a slice or a boolean mask, on the same axis."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows)
            if rows.dtype != bool or rows.shape != (len(self),):
                raise TypeError(f"A trajectory takes a slice or a boolean mask of length {len(self)}.")
            rows = np.flatnonzero(rows)
        elif rows.indices(len(self))[2] < 0:
            raise InputError("A trajectory runs forward in time. Use a slice with a positive step.")
        part = copy.copy(self)
        part._take(rows)
        part.dropped, part.skipped, part.outline = 0, 0, None
        part._place(self.axis)
        return part

    def dropping(self, rows: np.ndarray) -> Trajectory:
        """The data as if the values in this mask of `rows` had been missing."""
        part = self[~rows]
        part.dropped = self.dropped + int(rows.sum())
        part._note_blanks(rows, self)
        return part

    def series_rows(self) -> list[slice]:
        """The rows of each series."""
        edges = [] if self.series is None else (1 + np.flatnonzero(np.diff(self.series))).tolist()
        return [slice(start, end) for start, end in zip([0, *edges], [*edges, len(self)])]

    def id_at(self, row: int) -> str:
        """The id of a row's series, or "" if it has none."""
        return "" if self.series is None or self.ids is None or self.series[row] < 0 else self.ids[self.series[row]]

    def where(self, row: int) -> str:
        """The place of a row for a message, such as "on 2020-04-20 (line 8949)"."""
        place = f"{self._row_word} {self._rows[row]}"
        if id := self.id_at(row):
            place += f", series {id}"
        time = self.index[row]
        if pd.isna(time) or not self.has_time:
            return f"in {place}"
        return f"{'on' if isinstance(time, pd.Timestamp) else 'at time'} {_spell(time)} ({place})"

    def on(self, axis: TimeAxis) -> Trajectory:
        """The same data with `t` counted on another axis."""
        if axis == self.axis:
            return self
        if self.index.dtype.kind in "iuf" and self.unit != axis.unit and (axis.dated or self.unit and axis.unit):
            own = f"numbers of {self.unit}s" if self.unit else "plain numbers"
            raise InputError(
                f"These times are {own}, but the model's are {'dates' if axis.dated else f'numbers of {axis.unit}s'}. "
                "Give the data times of the same kind."
            )
        moved = copy.copy(self)
        moved.index = axis.index(self.index)
        moved.outline = None if self.outline is None else self.outline.on(axis)
        moved._place(axis)
        return moved

    def by_default_in(self, unit: str | None) -> Trajectory:
        """The same data in this `unit`, unless they were given their own or their times are plain numbers."""
        return self.on(replace(self.axis, unit=unit)) if unit and self.unit and self.is_unit_open else self

    def in_order(self, columns: list[str]) -> Trajectory:
        """The same data with their columns in another order."""
        moved = copy.copy(self)
        moved.x, moved.columns = self.x[:, [self.columns.index(name) for name in columns]], list(columns)
        moved.outline = None if self.outline is None else self.outline.in_order(columns)
        moved._place(self.axis)
        return moved

    def to_frame(self) -> pd.DataFrame:
        """The values, covariates and ids, indexed by the user's times."""
        table = np.column_stack([self.x, self.covariates])
        frame = pd.DataFrame(table, self.index, self.columns + self.covariate_names)
        if self.series is not None:
            frame.insert(0, "id", np.asarray(self.ids, object)[self.series], allow_duplicates=True)
        return frame

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """A JSON-safe description and numeric arrays, from which `from_arrays` builds the trajectory again."""
        config = {name: getattr(self, name) for name in _SAVED}
        config.update(axis=self.axis.get_config(), time_dtype=self.index.dtype.base.name)
        config |= {} if self.has_time else {"has_time": False}
        arrays = {"times": ticks(self.index), "x": self.x, "covariates": self.covariates}
        if isinstance(self._rows, range):
            config["rows"] = [self._rows.start, self._rows.stop, self._rows.step]
        else:
            arrays["rows"] = self._rows
        if self.series is not None:
            arrays["series"] = self.series
        if self.blanks is not None:
            config["blanks"], arrays["blanks"] = self.blanks.tolist(), self.blank_times
        if self.blank_covariates is not None:
            arrays["blank_covariates"] = self.blank_covariates
        if self.outline is not None:
            config["skipped"], (config["outline"], outline) = self.skipped, self.outline.to_arrays()
            arrays |= {"outline_" + name: array for name, array in outline.items()}
        return config, arrays

    @classmethod
    def from_arrays(cls, config: dict[str, Any], arrays: Any) -> Trajectory:
        data = cls.__new__(cls)
        vars(data).update({name: copy.copy(config[name]) for name in _SAVED})
        axis, data.has_time = TimeAxis.from_config(config["axis"]), config.get("has_time", True)
        data.index = pd.Index(np.array(arrays["times"]).view(config["time_dtype"]), name=data.time_name)
        if isinstance(data.index, pd.DatetimeIndex) and axis.origin is not None and axis.origin.tz is not None:
            data.index = in_zone(data.index.tz_localize("UTC"), axis.origin.tz)
        data.x, data.covariates = np.array(arrays["x"]), np.array(arrays["covariates"])
        data.series = None if data.ids is None else np.array(arrays["series"])
        data._rows = range(*config["rows"]) if "rows" in config else np.array(arrays["rows"])
        if "blanks" in config:
            data.blanks = pd.Series(config["blanks"], axis.times(arrays["blanks"]), dtype=str)
        if "blank_covariates" in arrays:
            data.blank_covariates = np.array(arrays["blank_covariates"])
        if "outline" in config:
            outline = {name.removeprefix("outline_"): arrays[name] for name in arrays if name.startswith("outline_")}
            data.skipped, data.outline = config["skipped"], cls.from_arrays(config["outline"], outline)
        data._place(axis)
        return data

    def _place(self, axis: TimeAxis) -> None:
        self.axis = axis
        self.t = axis.numbers(self.index)
        for array in (self.t, self.x, self.covariates, self.series):
            if array is not None:
                array.flags.writeable = False

    def _take(self, rows: slice | np.ndarray) -> None:
        self.index, self.x, self.covariates = self.index[rows], self.x[rows], self.covariates[rows]
        self.series = None if self.series is None else self.series[rows]
        if isinstance(rows, slice):
            self._rows = self._rows[rows]
        elif isinstance(self._rows, range):
            self._rows = self._rows.start + self._rows.step * rows
        else:
            self._rows = self._rows[rows]

    def with_blanks_of(self, *parts: Trajectory) -> Trajectory:
        """The same data with the blanks of `parts`, which lie on the same axis."""
        twin, parts = copy.copy(self), tuple(part for part in parts if part.blanks is not None)
        twin.blanks = twin.blank_covariates = None
        if parts:
            found = pd.concat([pd.Series(part.blanks).set_axis(self.axis.times(part.blank_times)) for part in parts])
            is_last = ~pd.MultiIndex.from_arrays([found.index, found]).duplicated(keep="last")
            twin.blanks = found[is_last]
            if names := self.covariate_names:
                twin.blank_covariates = np.concatenate([part.covariates_in_blanks(names) for part in parts])[is_last]
        return twin

    def covariates_in_blanks(self, names: list[str]) -> np.ndarray:
        """(blanks, names), NaN where not known."""
        rows = range(0 if self.blanks is None else len(self.blanks))
        table = pd.DataFrame(self.blank_covariates, rows, self.covariate_names, float)
        return table.reindex(columns=names).to_numpy()

    def _note_blanks(self, rows: np.ndarray, source: Trajectory) -> None:
        if rows.any():
            if names := self.covariate_names:
                self.blank_covariates = np.concatenate([self.covariates_in_blanks(names), source.covariates[rows]])
            ids = "" if source.series is None else np.array([*(source.ids or ()), ""])[source.series[rows]]
            self.blanks = pd.concat([self.blanks, pd.Series(ids, source.index[rows], dtype=str)])

    def _drop_missing(self) -> None:
        missing = np.isnan(self.x) if self.x.ndim == 1 else np.isnan(self.x).all(axis=1)
        self._note_blanks(missing & ~self.index.isna(), self)
        missing |= self.index.isna()
        if missing.all():
            raise InputError(f"No row has both a time and a value of {', '.join(self.columns)}. Check the data.")
        if missing.any():
            self._take(np.flatnonzero(~missing))

    def _check_kept_rows(self) -> None:
        infinite = "is infinite {}. Correct it, or mark it as missing."
        missing = "is missing {}. Fill it in, or remove the row."
        self._refuse(np.isinf, self.x, self.columns, infinite)
        self._refuse(np.isinf, self.covariates, self.covariate_names, infinite)
        self._refuse(np.isnan, self.covariates, [f"The covariate {name}" for name in self.covariate_names], missing)
        if self.index.dtype.kind == "f":
            self._refuse(np.isinf, self.index.to_numpy(), ["The time"], infinite)
        if self.series is not None:
            self._refuse(lambda codes: codes < 0, self.series, ["The id"], missing)

    def _refuse(self, is_bad: Callable, table: np.ndarray, names: list[str], complaint: str) -> None:
        bad = is_bad(table)
        if bad.any():
            row, column = divmod(int(bad.argmax()), len(names))
            raise InputError(f"{names[column]} {complaint.format(self.where(row))}")

    def _sort(self) -> None:
        times = ticks(self.index)
        backward = times[1:] < times[:-1]
        if self.series is None:
            if backward.any():
                self._take(np.argsort(times, kind="stable"))
            return
        if np.where(self.series[1:] == self.series[:-1], backward, self.series[1:] < self.series[:-1]).any():
            self._take(np.lexsort((times, self.series)))
        if self.dropped and self.ids is not None:  # a series may have lost all its rows
            codes, kept = pd.factorize(self.series)
            self.series, self.ids = codes.astype(np.int32), [self.ids[code] for code in kept]


_SAVED = ("columns", "covariate_names", "ids", "time_name", "dropped", "_row_word")


def _series_codes(id: Any, count: int) -> tuple[np.ndarray | None, list[str] | None]:
    """Each row's series, numbered in order of appearance or -1 if missing, and the series' names."""
    if id is None:
        return None, None
    if np.shape(id) != (count,):
        raise InputError(f"`id` has shape {np.shape(id)}, but there are {count} times. Give one label for each row.")
    codes, labels = pd.factorize(pd.Series(id, copy=False))
    return codes.astype(np.int32), [str(label) for label in labels]


def _spell(time: Any) -> str:
    if isinstance(time, pd.Timestamp):
        return format_time(time).removesuffix(" 00:00:00")
    return f"{time:.12g}" if isinstance(time, float) else str(time)


def as_trajectory(data: Any, x: Any = None) -> Trajectory:
    """A trajectory from itself, from times or features and values, or from a pandas Series or DataFrame."""
    if x is not None:
        if isinstance(data, Trajectory):
            raise InputError("A trajectory holds its own values. Pass it alone, and name any other arguments.")
        return Trajectory(None, x, covariates=data) if are_features(data) else Trajectory(data, x)
    if isinstance(data, Trajectory):
        return data
    if isinstance(data, tuple) and len(data) == 2:
        return Trajectory(*data) if data[1] is None else as_trajectory(*data)
    if isinstance(data, pd.DataFrame) and data.index.dtype.kind == "i" and data.index.name is None:
        time = obvious_time(data)
        if time is not None:
            return Trajectory(data[time], data.drop(columns=time))
    if isinstance(data, pd.Series | pd.DataFrame):
        return Trajectory(data.index, data)
    raise InputError(
        f"Expected a Trajectory, a pandas Series or DataFrame, or times and values, but got {type(data).__name__}. "
        "Use Trajectory(t, x) for arrays and read_csv(path) for a file."
    )
