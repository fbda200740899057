"""The commands that use a saved model: `forecast`, `simulate`, `backtest` and `export`."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfp_markov as tm
from tfp_markov.limits import require_memory
from tfp_markov.plotting.forecast import FAN, fan_chart
from tfp_markov.summary.display import Section, number, printable
from tfp_markov.summary.effects import require_fit

from . import model_files
from .destination import drafting
from .messages import UsageError, complain, in_flags
from .tables import read, write_csv


def forecast(arguments: Namespace) -> None:
    model = _fitted(arguments.saved)
    data = _later_data(model, arguments) if arguments.data else None
    options = {"quantiles": FAN, "covariates": _future(arguments), "seed": arguments.seed}
    table = model.forecast(arguments.steps, data, arguments.level, **options)
    with ExitStack() as stack:
        if arguments.plot:
            fan_chart(model, table, _draft(stack, arguments.plot), arguments.level, data)
        if note := table.attrs.get("note"):
            complain(f"note: {in_flags(note)}")
        if table.columns.nlevels > 1:
            table.columns = [f"{statistic}[{column}]" for statistic, column in table.columns]
        write_csv(table, _draft(stack, arguments.out))


def simulate(arguments: Namespace) -> None:
    model = _fitted(arguments.saved)
    data, count = model.fitted, arguments.paths
    if data.series is not None:  # the series share their curves, so one stands for all
        data = data[data.series == data.series[data.t.argmax()]]
    order, covariates = model.order, _future(arguments)
    if arguments.replay:
        times, start = data.index[max(order - 1, 0) :], data.x[:order]
    else:
        require_memory(4 * arguments.steps * count, f"{count:,} path(s) of {arguments.steps:,} steps", "Ask for fewer.")
        times = data.index[len(data) - min(order, 1) :].append(model.axis.following(data.index, arguments.steps))
        start = data.x[len(data) - order :]
    if covariates is not None and order and len(covariates) == len(times) - 1:
        covariates = pd.concat([covariates, covariates.tail(1)])  # no step starts at the last time
    if arguments.start and len(arguments.start) != start.size:
        raise UsageError(f"--start takes {start.size} value(s) for this model, but got {len(arguments.start)}.")
    if model.data is None and np.isnan(start).any() and not arguments.start:
        raise UsageError("The data are not beside this model, so the first value is unknown. Give it as --start.")
    start = np.reshape(arguments.start, start.shape) if arguments.start else start
    options = {"covariates": covariates, "parameter_uncertainty": arguments.parameter_uncertainty}
    paths = model.simulate(times, start[0] if order == 1 else start, count, arguments.seed, **options)
    index = pd.MultiIndex.from_product([range(1, count + 1), times], names=["path", "time"])
    with ExitStack() as stack:
        write_csv(pd.DataFrame(paths.reshape(len(index), -1), index, model.columns), _draft(stack, arguments.out))


def backtest(arguments: Namespace) -> None:
    model = _fitted(arguments.saved)
    table = model.backtest(_later_data(model, arguments), arguments.level)
    coverage = tm.coverage(table)
    if arguments.out:
        with ExitStack() as stack:
            write_csv(table, _draft(stack, arguments.out))
    rows = [("steps", f"{len(table):,}"), ("mean negative log-likelihood", number(-table["log_prob"].mean(), 5))]
    inside = (table["pit"] - 0.5).abs() <= arguments.level / 2
    rows.append((f"inside the {100 * arguments.level:g}% interval", f"{inside.mean():.1%}"))
    print(Section("One-step forecasts, each from the past alone", rows=rows).text(), end="\n\n")
    print(Section.from_frame("Breaches of the value at risk", coverage).text())


def export(arguments: Namespace) -> None:
    model = tm.load(arguments.saved)
    with drafting(arguments.out) as draft:
        model.export(draft)
    print(printable(f"Wrote a SavedModel to {arguments.out}"))


def _fitted(path: Path) -> Any:
    model = model_files.load(path)
    require_fit(model, "past to go on from")
    return model


def _later_data(model: Any, arguments: Namespace) -> tm.Trajectory:
    """The user's file, read by the names of the columns that the model was fitted to."""
    own = {"values": None if model.columns == ["x"] else model.columns, "covariates": model.covariate_names}
    return read(
        arguments.data, arguments, **own, unit=model.axis.unit, date_format=None if model.axis.dated else "number"
    )


def _future(arguments: Namespace) -> pd.DataFrame | None:
    return pd.read_csv(arguments.future) if arguments.future else None


def _draft(stack: ExitStack, path: Path | None) -> Path | None:
    return path and stack.enter_context(drafting(path.parent)) / path.name
