"""Compares the rows of an update with those that a model has seen."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data import Trajectory
from ..data.withheld import Withheld
from ..errors import InputError
from ..interface import Model
from ..parameters import Array
from . import digests
from .digests import SAME, Digest
from .observations import bounds, joined, names, rows_by_name
from .past import LATEST

# The key in `model._derived` of the digest of the fitted rows.
DIGEST = "digest"
# A message spells out so many cases, and counts the rest.
_SHOWN = 3
_REMEDY = "If the history was revised, fit again. To go on from it as it was, give only the later rows."


class Revision(NamedTuple):
    """`whole` has the known rows with the `given` ones. Of those, some are `new`, some have `revised` the past as the
    `changes` say, and some are too old to revise it and had to go `unchecked`."""

    whole: Trajectory
    given: Trajectory
    new: Array
    revised: Array
    unchecked: Array
    changes: list[str]

    @property
    def taken(self) -> Trajectory:
        return self.given[self.new | self.revised]


def fitted_digest(model: Model) -> Digest | None:
    """The model keeps it, unless an earlier version saved it."""
    if DIGEST not in model._derived and model.fitted is not None and not isinstance(model.fitted, Withheld):
        model._derived[DIGEST] = tuple(digests.digest(model.fitted))
    return Digest(*model._derived[DIGEST]) if DIGEST in model._derived else None


def whole_digest(model: Model) -> Digest | None:
    """That of the fitted rows, and of any later ones that a file has left out."""
    if "state" not in (latest := model._derived.get(LATEST, {})):
        return fitted_digest(model)
    return Digest(*latest[DIGEST]) if latest.get(DIGEST) else None


def settled(model: Model) -> float:
    """The time up to which a saved state has replaced the rows of the updates."""
    latest = model._derived.get(LATEST, {})
    return latest.get("settled", latest["state"].time if "state" in latest else -np.inf)


def revise(model: Model, known: Trajectory, rows: Trajectory) -> Revision:
    """The `known` rows with the given `rows`, where a blank cell keeps its value. Settled rows must not differ."""
    fitted, nothing = model.fitted, np.zeros(len(rows), bool)
    assert fitted is not None
    # A time that was written out and read again may differ in its last digits.
    slack = SAME * np.median(np.abs(np.diff(fitted.t[-100:], prepend=fitted.t[-1])))
    is_new = ~(rows.t <= bounds(known, rows, last=True) + slack)
    # Where times may repeat, a time does not tell which row is meant.
    if is_new.all() or not model.order and any(_is_tied(data).any() for data in (fitted, known, rows)):
        return Revision(joined(known, rows[is_new]) if is_new.any() else known, rows, is_new, nothing, nothing, [])

    is_fitted = rows.t <= bounds(fitted, rows, last=True) + slack
    is_closed = ~is_new & (is_fitted | (rows.t <= settled(model) + slack))
    unchecked = nothing
    if is_closed.any():
        unchecked = _require_unchanged(model, known, rows, is_fitted, is_closed, slack)
    places = _places(known, rows, slack)
    before, now, labels = _side_by_side(known, rows, places)
    differs = _differs(before, now) & ~(is_new | is_closed)[:, None]
    changes = [
        f"{labels[column]} is {now[row, column]:.10g} {rows.where(row)}, and was {_spell(before[row, column])}"
        if places[row] >= 0
        else f"the row {rows.where(row)} was missing"
        for row, column in np.argwhere(np.where(places[:, None] < 0, differs & (differs.cumsum(1) == 1), differs))
    ]
    # Both of two rows with one time go in, so that they are refused.
    is_taken = is_new | differs.any(axis=1) | _is_tied(rows) & ~is_closed
    if not is_taken.any():
        return Revision(known, rows, is_new, nothing, unchecked, [])
    values = pd.DataFrame(np.where(np.isnan(now), before, now)[is_taken, : rows.dimension], columns=rows.columns)
    covariates = dict(zip(rows.covariate_names, rows.covariates[is_taken].T)) or None
    ids = None if rows.ids is None else names(rows, is_taken)
    taken = Trajectory(rows.index[is_taken], values, ids, covariates, rows.unit, "calendar").on(rows.axis)
    whole = joined(known[~np.isin(np.arange(len(known)), places[is_taken])], taken)
    return Revision(whole, rows, is_new, is_taken & ~is_new, unchecked, changes)


def listed(cases: list[str]) -> str:
    """The first few for a sentence."""
    return "; ".join(cases[:_SHOWN]) + f"; and {len(cases) - _SHOWN:,} more" * (len(cases) > _SHOWN)


def _require_unchanged(
    model: Model, known: Trajectory, rows: Trajectory, is_fitted: Array, is_closed: Array, slack: float
) -> Array:
    """Refuses a revision that the model cannot follow, such as prices adjusted for a split, which would make the next
    row a false move. Returns which of the closed rows it has no means to check."""
    fitted = model.fitted
    assert fitted is not None
    is_closed = is_closed & ~(rows.t < bounds(fitted, rows, last=False) - slack)
    unchecked, in_fit = is_closed.copy(), _places(fitted, rows, slack)
    for data, places in ((fitted, in_fit), (known, _places(known, rows, slack))):
        before, now, labels = _side_by_side(data, rows, places)
        is_held = is_closed & ~np.isnan(before[:, : rows.dimension]).all(axis=1)
        for row, column in np.argwhere(_differs(before, now) & is_held[:, None])[:1]:
            why = "was fitted to that" if is_fitted[row] else "its file keeps only later rows for correction"
            raise InputError(
                f"{labels[column]} is {now[row, column]:.10g} {rows.where(row)}, but the model has taken it as "
                f"{_spell(before[row, column])}, and {why}. {_REMEDY}"
            )
        unchecked &= ~is_held
    for row in np.flatnonzero(is_closed & is_fitted & (in_fit < 0))[:1]:
        raise InputError(f"The model was fitted without the row {rows.where(row)}. {_REMEDY}")
    if unchecked.any() and (digest := whole_digest(model)):
        differs, agrees = digests.compare(digest, rows, np.where(is_closed, rows.t - slack, np.nan))
        for row, column in np.argwhere(differs)[:1]:
            raise InputError(
                f"{rows.columns[column]} differs from what the model has taken, {rows.where(row)} or in the "
                f"{digests.BLOCK - 1} rows after it, which is too far back to change. {_REMEDY}"
            )
        unchecked &= ~agrees.all(axis=1)
    return unchecked


def _spell(value: float) -> str:
    return "blank" if np.isnan(value) else f"{value:.10g}"


def _places(known: Trajectory, rows: Trajectory, slack: float) -> Array:
    """For each of the `rows`, the known one of the same series and time, or -1."""
    places, theirs = np.full(len(rows), -1), rows_by_name(known)
    for name, own in rows_by_name(rows).items():
        if name in theirs and len(times := known.t[theirs[name]]):
            nearest = np.searchsorted(times[:-1] + np.diff(times) / 2, rows.t[own])
            places[own] = np.where(np.abs(times[nearest] - rows.t[own]) <= slack, theirs[name].start + nearest, -1)
    return places


def _side_by_side(known: Trajectory, rows: Trajectory, places: Array) -> tuple[Array, Array, list[str]]:
    """The values and shared covariates at the `places` of the known rows and in the given ones, and their names."""
    shared = [name for name in rows.covariate_names if name in known.covariate_names]
    before, now = (
        np.column_stack([data.x[own], data.covariates[own][:, [data.covariate_names.index(name) for name in shared]]])
        for data, own in ((known, places), (rows, slice(None)))
    )
    return np.where(places[:, None] < 0, np.nan, before), now, rows.columns + shared


def _differs(before: Array, now: Array) -> Array:
    return ~np.isnan(now) & ~(np.abs(now - before) <= SAME * np.abs(before))


def _is_tied(data: Trajectory) -> Array:
    """Which rows share their series and time with another."""
    same = (np.diff(data.t) == 0) & (True if data.series is None else np.diff(data.series) == 0)
    return np.append(same, False) | np.append(False, same)
