"""The fan chart of a forecast."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import transitions
from ..data.withheld import Withheld
from ..forecast.forecasting import forecast
from ..forecast.observations import after
from ..forecast.past import latest_rows
from ..forecast.portfolio import PLAIN, Portfolio
from ..interface import Model, require_fit
from ..parameters import Array
from .canvas import BLUE, INK, Target, drawing, label, legend, place, short
from .thinning import thinned

# The quantiles that a fan needs besides the forecast's own interval.
FAN = (0.1, 0.25, 0.75, 0.9)
_MOST_PANELS = 6


def plot_forecast(model: Model, steps: Any, path: Target = None, level: float = 0.95, **options: Any) -> Any:
    """A Matplotlib figure of `model.forecast(steps, level=level, **options)`, saved to `path` if one is given."""
    require_fit(model, "forecast")
    table = forecast(model, steps, level=level, quantiles=FAN, _first_series=_MOST_PANELS, **options)
    portfolio = Portfolio.of(model.columns, options.get("weights"), options.get("returns", False))
    return fan_chart(model, table, path, level, options.get("data"), portfolio)


def fan_chart(
    model: Model, table: pd.DataFrame, path: Target, level: float, data: Any = None, portfolio: Portfolio = PLAIN
) -> Any:
    """A forecast that holds the quantiles `FAN`, after the end of `data`, for the first series and columns."""
    if data is None and model.fitted is not None and (latest := latest_rows(model)) is not None:
        # A saved model may have lost the rows between its fit and the latest ones.
        data = after(model.fitted, latest) if latest.t.min() <= model.fitted.t.max() else latest
    data = model.fitted if data is None else transitions.align(model, data)
    columns = model.columns if portfolio.weights is None else ["portfolio"]
    if isinstance(data, Withheld):
        data = data[np.isin(np.arange(len(data)), data.kept)]
    pairs = [(rows, column) for rows in data.series_rows() for column in range(len(columns))]
    shown = pairs[:_MOST_PANELS]
    title = f"Forecast by {type(model).__name__}"
    title += f" (the first {len(shown)} of {len(pairs):,})" if len(shown) < len(pairs) else ""
    fans = [_Fan.of(model, table, data, rows, column, portfolio) for rows, column in shown]
    spans = [np.append(fan.t, model.axis.numbers(fan.table.index)) for fan in fans]
    # On one axis, series that lie far apart in time would each be a sliver.
    apart = np.ptp(np.concatenate(spans)) > 2 * min(map(np.ptp, spans))
    with drawing(path, title, len(shown), 0, 3.0 if len(shown) == 1 else 1.9, apart) as canvas:
        for panel, fan, (_, column) in zip(canvas.wide, fans, shown):
            _draw(panel, model, fan.table, fan.t, fan.values, level)
            panel.set(title=short(fan.series), ylabel=label(columns[column] + ", return" * portfolio.returns))
        for part, span in zip(map(canvas.only, canvas.wide), spans) if apart else [(canvas, np.concatenate(spans))]:
            times = np.unique(span)
            part.label_time(model, times[0], times[-1])
            if model.axis.hours:
                part.close_gaps(model, times)
    return canvas.figure


class _Fan(NamedTuple):
    """One panel's forecast, the last times and values before it, and the name of its series if there are several."""

    table: pd.DataFrame
    t: Array
    values: Array
    series: str

    @classmethod
    def of(cls, model: Model, table: pd.DataFrame, data: Any, rows: slice, column: int, portfolio: Portfolio) -> _Fan:
        own = table.xs(model.columns[column], axis=1, level=1) if table.columns.nlevels > 1 else table
        name = data.id_at(rows.start) if own.index.nlevels > 1 else ""
        own = own.loc[name] if own.index.nlevels > 1 else own
        past = slice(max(rows.start, rows.stop - max(4 * len(own), 40)), rows.stop)
        x = pd.DataFrame(data.x[past])
        return cls(own, data.t[past], portfolio.value(x.to_numpy(), x.ffill().to_numpy()[-1])[:, column], name)


def _draw(panel: Any, model: Model, table: pd.DataFrame, t: Any, x: Any, level: float) -> None:
    """Draws the past and the fan."""
    future = model.axis.numbers(table.index)
    # A process goes on from its last value; a regression does not.
    joined = 1 if model.order or len(future) == 1 else 0
    across = place(model, np.append(t[len(t) - joined :], future))

    def ahead(statistic: str) -> Any:
        return np.append(x[len(x) - joined :], table[statistic])

    times, values = thinned(t, x)
    entries = [(panel.plot(place(model, times), values, "-" if model.order else ".", color=INK, lw=1)[0], "observed")]
    entries.append((panel.plot(across, ahead("median"), color=BLUE)[0], "median"))
    bands = {0.5: ("q0.25", "q0.75"), 0.8: ("q0.1", "q0.9")} | {level: ("lower", "upper")}
    for share, shade in zip(sorted(bands), ("#8fb3d8", "#b8cfe6", "#dde8f3")):
        band = panel.fill_between(across, *map(ahead, bands[share]), color=shade, linewidth=0, zorder=1.9 - share)
        entries.append((band, f"{100 * share:g}%"))
    legend(panel, entries)
