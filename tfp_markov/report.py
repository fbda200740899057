"""One self-contained web page about a fit."""

import base64
import os
from collections.abc import Callable
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from . import transitions
from .choice.comparison import Comparison
from .data.quantities import are_coordinates
from .errors import InputError
from .features import require_time
from .files import replacing
from .forecast import tracking
from .interface import require_fit, with_role
from .models import MarkovModel
from .plotting.forecast import FAN, fan_chart
from .progress import progress
from .summary.display import Section
from .summary.expected import alone, states_of

_FORECAST_STEPS, _FORECAST_PATHS = 20, 4000
_MOST_SERIES = 6


class Report:
    """The parts of the page. Checks and a forecast are extras: if one fails, `left_out` says why and the rest stands.

    `reword` may turn the Python terms of the advice into others.
    """

    def __init__(
        self,
        model: MarkovModel,
        comparison: Comparison | None = None,
        level: float = 0.95,
        reword: Callable[[str], str] = str,
    ) -> None:
        self.data = require_fit(model, "report")
        require_time(model, "report")
        self.model, self.comparison, self.level, self.reword = model, comparison, level, reword
        self.summary = model.summary(level)
        self.picture = model.plot(level=level).png()
        self.diagnosis: Any = None
        self.advice: list[str] = []
        self.extras: dict[str, tuple[bytes | None, Section]] = {}
        self.left_out: dict[str, str] = {}
        makers = {"checks": self._checks, "forecast": self._forecast}
        for name, make in progress("Checking and forecasting", makers.items()):
            try:
                self.extras[name] = make()
            except Exception as error:
                self.left_out[name] = reword(str(error))

    def _checks(self) -> tuple[bytes, Section]:
        self.diagnosis = self.model.diagnose()
        rivals = [*self.comparison.models.values(), *self.comparison.ruled_out] if self.comparison else []
        others = [rival for rival in rivals if rival is not self.model]
        advice = dict.fromkeys(flaw.advice(self.model, others) for flaw in self.diagnosis.flaws)
        self.advice = [self.reword(sentence) for sentence in advice]
        picture = self.model.plot_diagnostics(diagnosis=self.diagnosis).png()
        return picture, Section.from_frame("", self.diagnosis.table, self.advice)

    def _forecast(self) -> tuple[bytes | None, Section]:
        model, data, notes = self.model, self.data, []
        if model.data is not None and model.order == 1 and (moves := _next_states(model)) is not None:
            return None, Section.from_frame("", moves, ["The probability of each next state, at the last time."], 3)
        if not tracking.is_quick(model, len(data)):
            raise InputError("Following its varying curves takes long, so run `forecast` by itself.")
        if data.series is not None and len(series := data.series_rows()) > _MOST_SERIES:
            last = sorted((rows.stop - 1 for rows in series), key=lambda row: -data.t[row])[:_MOST_SERIES]
            data = data[np.isin(data.series, data.series[last])]
            notes.append(f"These are the {_MOST_SERIES} of the {len(series):,} series that end last.")
        steps = int(np.clip(len(data) // len(data.series_rows()) // 5, 1, _FORECAST_STEPS))
        # The cost of a path grows with the square of the number of columns.
        paths = int(np.clip(16 * _FORECAST_PATHS / data.dimension**2, 500, _FORECAST_PATHS))
        table = model.forecast(steps, data, self.level, quantiles=FAN, paths=paths)
        picture, shown = fan_chart(model, table, None, self.level, data).png(), _excerpt(table)
        notes.append(f"A value lies between lower and upper with probability {self.level:g}.")
        if any(model.parameters[name].per_time for name in with_role(model, "scale")) and not are_coordinates(
            model.columns
        ):
            notes.append(
                "The value at risk is the fall from the last value that is exceeded with probability "
                f"{1 - self.level:.3g}. The expected shortfall is the mean fall when it is."
            )
        else:  # counts and independent values have no last value to fall from, and a place does not fall
            shown = shown.drop(columns=["value_at_risk", "expected_shortfall"])
        notes += [self.reword(note)] if (note := table.attrs.get("note")) else []
        # A level far above its own uncertainty needs more digits.
        ratio = (shown["median"].abs() / (shown["upper"] - shown["lower"])).max()
        digits = int(np.clip(3 + np.log10(np.nan_to_num(ratio) + 1), 4, 12))
        return picture, Section.from_frame("", shown, notes, digits)

    def html(self) -> str:
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["embedded"] = lambda png: "data:image/png;base64," + base64.b64encode(png).decode()
        template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
        overview, *sections = self.summary.sections()
        return template.render(
            report=self,
            title=overview.title,
            overview=Section(rows=overview.rows),
            sections=sections,
            version=version("tfp-markov"),
        )


def _next_states(model: MarkovModel) -> pd.DataFrame | None:
    """For a model of categories, the probability of each move in a step like the last."""
    steps = model.steps(model.data)
    last = alone(steps.take([steps.t.argmax()]))
    if (states := states_of(transitions.forward(model, last))) is None:
        return None
    law = transitions.forward(model, last.take(np.zeros(len(states), int))._replace(x=states, series=None))
    return pd.DataFrame(
        np.round(law.probs_parameter(), 3), *([f"{way} {state:g}" for state in states] for way in ("from", "to"))
    )


def _excerpt(table: pd.DataFrame) -> pd.DataFrame:
    """A few steps of a forecast; of several series or columns, the last step of each."""
    if table.index.nlevels > 1:
        table = table.groupby(level=0, sort=False).tail(1)
    else:
        table = table.iloc[[-1] if table.columns.nlevels > 1 else np.unique(np.minimum([0, 4, 9, 19], len(table) - 1))]
    if table.columns.nlevels > 1:
        table = table.stack(level=1)
    keys = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    texts = [key.map("{:.10g}".format) if key.dtype.kind == "f" else key.astype(str) for key in keys]
    index = pd.Index([", ".join(key) for key in zip(*texts)], name=", ".join(map(str, filter(None, table.index.names))))
    return table.drop(columns=[f"q{q:g}" for q in FAN]).set_axis(index).head(40)


def report(
    model: MarkovModel, path: str | os.PathLike, comparison: Comparison | None = None, level: float = 0.95
) -> Path:
    """Writes a page with the data, curves, findings, checks and forecast of a fit, and the `comparison` it won."""
    page = Report(model, comparison, level).html()
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return Path(path)
