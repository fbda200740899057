"""What is known where a forecast starts: the fit's rows, those of `update` and the user's, and the filters' states."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..curves import Varying
from ..data import Trajectory
from ..data.withheld import Withheld
from ..errors import warn
from ..interface import Model
from ..parameters import Array
from . import carrying, holds, resting, tracking
from .observations import after, bounds, fitted_end, given_or_fitted, lacks_data, names
from .tracking import Tracker

# The key in `model._derived` of what `update` took in: "rows", and once saved the rest of `updating.condensed`.
LATEST = "latest"
# Rows seem to be missing where a step is so many times as long as all but 1% of the fitted ones.
_LONGER = 3
# After so many rows a filter has forgotten a gap.
_FORGOTTEN = 100


class Past(NamedTuple):
    """`data` and their `tracker`. `hidden` has, by id, the time, mean and covariance of a saved hidden state."""

    model: Model
    data: Trajectory
    tracker: Tracker
    hidden: dict[str, tuple[float, Array, Array]]

    def series(self) -> dict[str, Trajectory]:
        data = self.data
        if data.series is None or data.ids is None:
            return {"": data}
        return {data.id_at(rows.start): data[rows] for rows in data.series_rows()}

    def hidden_state(self, name: str, rows: Trajectory) -> tuple[Array, Array] | None:
        """The mean and covariance of a hidden state at the end of one series, each with a first axis of length 1."""
        if (hidden := carrying.followed(self.model)._hidden_state()) is None:
            return None
        time, *state = self.hidden.get(name, (np.nan,))
        if time == rows.t[-1]:
            return state[0][None], state[1][None]
        if isinstance(rows, Withheld):
            raise lacks_data(self.model, "A forecast")
        rest = rows[rows.t >= time]
        goes_on = time in rows.t and (self.model._moment_filter() is not None or not rest[:1].has_gaps)
        mean, covariance = hidden._filtered(rest, (state[0], state[1])) if goes_on else hidden._filtered(rows)
        return mean[-1:], covariance[-1:]

    @property
    def is_cut(self) -> bool:
        """Whether the data lack the start of a fitted series, at which alone its filter can begin."""
        hidden, fitted = self.model._moment_filter(), self.model.fitted
        if hidden is None or fitted is None or not hidden.has_initial_law:
            return False
        return bool((bounds(self.data, self.data, last=False) > bounds(fitted, self.data, last=False)).any())

    def following(self, name: str, rows: Trajectory, steps: int) -> pd.Index:
        """The next times of one series. A saved model has few rows, so the fitted times show the rhythm."""
        fitted, times = self.model.fitted, rows.index
        if fitted is not None and len(rows) < _FORGOTTEN and fitted.index.dtype.kind == times.dtype.kind:
            own = slice(None if fitted.ids is None else 0)
            if fitted.ids and name in fitted.ids:
                code = np.int32(fitted.ids.index(name))
                own = slice(*(np.searchsorted(fitted.codes, code, side) for side in ("left", "right")))
            times = fitted.index[own][fitted.t[own] < rows.t[0]].append(times)
        return rows.axis.following(times, steps)


def latest_rows(model: Model) -> Trajectory | None:
    """The rows that `update` took in, after those that they go on from."""
    latest = model._derived.get(LATEST)
    return None if latest is None else Trajectory.from_arrays(*latest["rows"])


def recall(model: Model, given: Any = None, every_row: bool = False) -> Past:
    """All that is known at the end of the `given` data, or else of the model's own.

    Unless `every_row` is wanted, those that a saved state has already seen are passed over.
    """
    latest, saved, fitted = latest_rows(model), model._derived.get(LATEST, {}), model.fitted
    data = latest if given is None and latest is not None else given_or_fitted(model, given)
    if data is fitted or isinstance(data, Withheld):
        return Past(model, data, tracking.track(model, data), _fitted_hidden(model))
    model.check(data)
    own, start = data, saved.get("state")
    if latest is not None and data is not latest:
        data = after(latest, data)
        seen = data.t < bounds(latest, data, last=False)
        if start and not every_row and own.t.min() > fitted_end(model) and data.t.max() >= latest.t.max():
            data = data[~seen]
        elif seen.any() or start and data.t.max() < start.time:
            start = None
    hidden = saved["hidden"] if start else _fitted_hidden(model) if isinstance(fitted, Withheld) else {}
    data = data if start or fitted is None else after(fitted, data)
    if own is not latest:
        warn_of_gap(model, data, own)
    return Past(model, data, tracking.track(model, data, start), hidden)


def _fitted_hidden(model: Model) -> dict[str, tuple[float, Array, Array]]:
    """The hidden state at the end of each fitted series. The model keeps it."""
    if (hidden := carrying.followed(model)._hidden_state()) is None or (data := model.fitted) is None:
        return {}
    known, found = model._derived.setdefault("hidden", {}), {}
    for rows in data.series_rows():
        code = 0 if data.series is None else int(data.series[rows.start])
        if code not in known and not isinstance(data, Withheld) and rows.stop - rows.start > 1:
            known[code] = tuple(part[-1] for part in hidden._filtered(data[rows]))
        if code in known:
            found[data.ids[code] if data.ids else ""] = (float(data.t[rows.stop - 1]), known[code][0], known[code][1])
    return found


def prepare(model: Model) -> None:
    """Works out all that a forecast needs from the fitted data, unless that takes long."""
    assert model.fitted is not None
    if tracking.is_quick(model, len(model.fitted)):
        tracking.track(model, model.fitted)
    _fitted_hidden(model)
    holds.fitted_holds(model)
    resting.rests(model)


def warn_of_gap(model: Model, data: Trajectory, own: Trajectory) -> None:
    """Warns if the user's `own` rows, which end `data`, begin long after those before them."""
    fitted, curves = model.fitted, model.parameter_curves.values()
    if fitted is None or len(data) == len(own) or not any(isinstance(curve, Varying) for curve in curves):
        return
    first = bounds(own, data, last=False)
    joints = 1 + np.flatnonzero((data.t[1:] == first[1:]) & (data.t[:-1] < first[:-1]))
    joints = joints if data.series is None else joints[data.series[joints] == data.series[joints - 1]]
    if not len(joints) or len(own) >= _FORGOTTEN * len(own.series_rows()):
        return
    row, recent = joints[np.argmax(data.t[joints] - data.t[joints - 1])], fitted[-2000:]
    usual = model.axis.lengths(recent.index)[True if recent.series is None else np.diff(recent.series) == 0]
    if usual.size and model.axis.lengths(data.index[row - 1 : row + 1])[0] > _LONGER * np.quantile(usual, 0.99) > 0:
        start, end = (model.axis.label(time, float(np.median(usual))) for time in data.t[row - 1 : row + 1])
        series = f" in series {names(data, [row])[0]}" * (data.series is not None)
        warn(
            f"There is a gap of {model.axis.duration(data.t[row] - data.t[row - 1])}{series}, from {start} to {end}. "
            "The model has not seen what happened in it, so its risk may be far off. Give it every row since "
            f"{start}, with `update` or as the data."
        )
