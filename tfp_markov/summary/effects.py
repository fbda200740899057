"""How parameters depend on covariates, on the state and on the series: as a table, and in words."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from ..errors import InputError
from ..interface import Model, require_fit
from ..tables import check_level
from .component import Component, components, in_words
from .display import number


def effects(model: Model, level: float = 0.95) -> pd.DataFrame:
    """Each parameter against each of its covariates, indexed by (parameter, covariate, value).

    The band is that of the change from the covariate's mean, so it closes there. The state is listed as `tm.STATE`,
    and its band is that of the parameter itself.
    """
    check_level(level)
    require_fit(model, "effect to show")
    tables = {(part.name, name): table for part in components(model) for name, table in part.effects(level).items()}
    if not tables:
        raise InputError("No parameter depends on a covariate. Give one as Varying(inputs=[...]) and fit again.")
    # Pandas warns at a look-up unless the rows follow the order of the levels, which by default is the alphabet's.
    levels = [list(dict.fromkeys(names)) for names in zip(*tables)]
    keys = sorted(tables, key=lambda key: [own.index(name) for own, name in zip(levels, key)])
    return pd.concat([tables[key] for key in keys], keys=keys, levels=levels, names=["parameter", "covariate", "value"])


def describe(part: Component, level: float, factor: float) -> list[dict[str, Any]]:
    """The summary's entry for each effect on a component. Its sentence gives the parameter times `factor`."""
    entries = []
    for covariate, table in part.effects(level).items():
        text = f"{part.name} {_course(factor * table, in_words(part.model, covariate))}."
        columns = table.rename_axis("value").reset_index().to_dict("list")
        if len(table) == 2:
            # The errors at two values are opposite, since each is a change from the mean between them.
            difference = table.iloc[1] - table.iloc[0][["estimate", "upper", "lower"]].to_numpy()
            size, low, high = (number(factor * each, 3) for each in difference)
            text += f" The difference is {size} ({low} to {high})."
            columns["difference"] = difference.to_dict()
        entries.append({"parameter": part.name, "covariate": covariate, **columns, "text": text})
        entries[-1]["is_clear"] = _is_clear(table)
    return entries


def _is_clear(table: pd.DataFrame) -> bool:
    """Whether no constant lies within the band of an effect."""
    return bool(table.lower.max() > table.upper.min())


def _course(table: pd.DataFrame, covariate: str) -> str:
    """An effect in words, from each turning point to the next."""
    values, low, high = table.estimate.to_numpy(), table.lower.min(), table.upper.max()
    if not _is_clear(table):
        return (
            f"shows no clear effect of {covariate}: it stays between {number(low, 3, high)} and {number(high, 3, low)}"
        )
    # A turn counts if it stands out from the band and from the whole effect.
    least = max(np.ptp(values) / 10, np.median(table.upper - table.lower) / 2)
    turns = sorted(row for sign in (1, -1) for row in find_peaks(sign * values, prominence=least)[0])
    rows = [0, *turns, len(values) - 1]
    beside = np.ptp(table.index) / 2
    levels = [number(values[row], 3, values[row] + np.ptp(values)) for row in rows]
    places = [number(table.index[row], 3, table.index[row] + beside) for row in rows]
    ways = ["rises" if change > 0 else "falls" for change in np.diff(values[rows])]
    legs = [f"{way} to {value} at {place}" for way, value, place in zip(ways[1:], levels[2:], places[2:])]
    first = f"{ways[0]} from {levels[0]} where {covariate} is {places[0]} to {levels[1]} where it is {places[1]}"
    return ", then ".join([first, *legs])


def of_series(part: Component, level: float, factor: float) -> dict[str, Any]:
    """The summary's entry for a random effect."""
    table, spread = part.by_series(level), part.estimate.spread
    low, high = factor * part.constrain(part.typical() + np.array([-spread, spread]))
    text = (
        f"{part.name} lies between {number(low, 3, high)} and {number(high, 3, low)} for two series in three. "
        f"It is lowest for {table.estimate.idxmin()} ({number(factor * table.estimate.min(), 3, high)}) "
        f"and highest for {table.estimate.idxmax()} ({number(factor * table.estimate.max(), 3, low)})."
    )
    return {"parameter": part.name, "spread": spread, "series": table.to_dict("index"), "text": text}
