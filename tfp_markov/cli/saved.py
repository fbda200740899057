"""The commands that use a saved model, or each of those that `fit --separate` wrote."""

import os
import warnings
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import tfp_markov as tm
from tfp_markov.data.columns import obvious_time
from tfp_markov.forecast.forecasting import dated_scenarios
from tfp_markov.forecast.past import latest_rows, recall
from tfp_markov.forecast.portfolio import Portfolio
from tfp_markov.forecast.revisions import listed
from tfp_markov.forecast.updating import take_in
from tfp_markov.interface import require_fit
from tfp_markov.limits import require_memory
from tfp_markov.many import alone
from tfp_markov.plotting.forecast import FAN, fan_chart
from tfp_markov.progress import progress
from tfp_markov.summary.display import Section, number, printable

from . import model_files, omissions
from .destination import drafting
from .messages import UsageError, complain, explain
from .tables import read, read_wide, write_csv

# By id, which is None for a single model.
type _Tables = dict[str | None, pd.DataFrame]


class _Job(NamedTuple):
    """A saved `model`, its `file` and `id`, its part of any newer `data`, and its own `seed`."""

    model: Any
    file: Path
    id: str | None
    data: tm.Trajectory | None
    seed: int | None


def forecast(arguments: Namespace) -> None:
    asked, covariates = _portfolio(arguments), _future(arguments)

    def one(job: _Job) -> pd.DataFrame:
        options = {"quantiles": FAN, "covariates": covariates, "paths": arguments.paths, "seed": job.seed}
        table = job.model.forecast(arguments.steps, job.data, arguments.level, **asked, **options)
        if arguments.plot:
            portfolio = Portfolio.of(job.model.columns, **asked)
            fan_chart(job.model, table, _draft(stack, arguments.plot), arguments.level, job.data, portfolio)
        if table.columns.nlevels > 1:
            table.columns = [f"{statistic}[{column}]" for statistic, column in table.columns]
        return table

    with ExitStack() as stack:
        write_csv(_joined(_each(arguments, one)), _draft(stack, arguments.out))


def scenarios(arguments: Namespace) -> None:
    covariates = _future(arguments)

    def one(job: _Job) -> pd.DataFrame:
        found = dated_scenarios(job.model, arguments.steps, job.data, arguments.paths, job.seed, covariates)
        return _joined({name: _paths(job.model, times, values) for name, times, values in found})

    _write(_joined(_each(arguments, one)), arguments.out)


def simulate(arguments: Namespace) -> None:
    _write(_joined(_each(arguments, lambda job: _simulated(job.model, arguments, job.seed))), arguments.out)


def _simulated(model: Any, arguments: Namespace, seed: int | None) -> pd.DataFrame:
    order, covariates, count = model.order, _future(arguments), arguments.paths
    past = recall(model, model.fitted if arguments.replay else None)
    # The series share their curves, so one stands for all.
    name, data = max(past.series().items(), key=lambda series: series[1].t[-1])
    if arguments.replay:
        times, start = data.index[max(order - 1, 0) :], data.x[:order]
    else:
        require_memory(4 * arguments.steps * count, f"{count:,} path(s) of {arguments.steps:,} steps", "Ask for fewer.")
        times = data.index[len(data) - min(order, 1) :].append(past.following(name, data, arguments.steps))
        start = data.x[len(data) - order :]
    if covariates is not None and order and len(covariates) == len(times) - 1:
        covariates = pd.concat([covariates, covariates.tail(1)])  # no step starts at the last time
    if arguments.start and len(arguments.start) != start.size:
        raise UsageError(f"--start takes {start.size} value(s) for this model, but got {len(arguments.start)}.")
    if model.data is None and np.isnan(start).any() and not arguments.start:
        raise UsageError("The data are not beside this model, so the first value is unknown. Give it as --start.")
    start = np.reshape(arguments.start, start.shape) if arguments.start else start
    options = {"covariates": covariates, "parameter_uncertainty": arguments.parameter_uncertainty}
    return _paths(model, times, model.simulate(times, start[0] if order == 1 else start, count, seed, **options))


def update(arguments: Namespace) -> None:
    def one(job: _Job) -> list[str]:
        revision = take_in(job.model, job.data)
        if (counts := [int(rows.sum()) for rows in (revision.new, revision.revised)]) != [0, 0]:
            job.model.save(draft / job.file.name, include_data=job.model.data is not None)
            omissions.warn_of(job.model.fitted, revision.whole, revision.taken)
        # An index leaves out the time of day if all its times are midnights.
        times = (latest_rows(job.model) or job.model.fitted).index.sort_values()[-2:]
        ends[job.id] = times[-1]
        return [job.id or job.file.name, *(f"{count:,}" for count in counts), times.astype(str)[-1]]

    ends: dict[str | None, Any] = {}
    arguments.saved = arguments.saved.resolve()  # a link stays one
    folder = arguments.saved / model_files.FOLDER if arguments.saved.is_dir() else arguments.saved.parent
    if not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write to {folder}, where the model is. Copy it to a folder of your own.")
    with drafting(folder) as draft:
        rows = _each(arguments, one, tm.load)
    if behind := [f"series {name} at {rows[name][-1]}" for name, end in ends.items() if end < max(ends.values())]:
        complain(f"warning: Some series end before the others, so their forecasts start earlier: {listed(behind)}.")
    print(Section("", ("model", "new rows", "revised rows", "forecasts start from"), list(rows.values())).text())


def backtest(arguments: Namespace) -> None:
    horizon = arguments.horizon if len(arguments.horizon) > 1 else arguments.horizon[0]
    options = _portfolio(arguments) | {name: vars(arguments)[name] for name in ("level", "every", "refit", "paths")}

    def run(saved: Path) -> _Tables:
        def one(job: _Job) -> pd.DataFrame:
            return job.model.backtest(job.data, horizon=horizon, seed=job.seed, **options)

        return _each(Namespace(**vars(arguments) | {"saved": saved}), one)

    def ahead(table: pd.DataFrame, steps: int) -> pd.DataFrame:
        return table if horizon == steps else table.loc[steps]

    tables, level, sections = run(arguments.saved), arguments.level, []
    rivals = run(arguments.against) if arguments.against else {}
    for steps in dict.fromkeys(arguments.horizon):
        own = {name: ahead(table, steps) for name, table in tables.items()}
        title = f"{'One' if steps == 1 else steps}-step forecasts, each from the past alone"
        scores = {name: _scores(table, level) for name, table in own.items()}
        sections.append(
            Section(title, rows=list(scores[None].items()))
            if None in scores
            else Section.from_frame(title, pd.DataFrame(scores).T.rename_axis("id"))
        )
        tails = sorted({0.01, 0.05, round(1 - level, 12)})
        sections.append(_by_series("Breaches of the value at risk", {k: tm.coverage(own[k], tails) for k in own}))
        if rivals:
            tests = _compared(own, {name: ahead(table, steps) for name, table in rivals.items()})
            title = f"Diebold-Mariano test against {arguments.against}; the lower score is the better"
            sections.append(_by_series(title, tests))
    if arguments.out:
        table = _joined(tables)
        _write(table.swaplevel(0, 1) if table.index.names[:2] == ["id", "horizon"] else table, arguments.out)
    print("\n\n".join(section.text() for section in sections))


def _scores(table: pd.DataFrame, level: float) -> dict[str, str]:
    return {
        "steps": f"{len(table):,}",
        "mean negative log-likelihood": number(-table["log_prob"].mean(), 5),
        f"inside the {100 * level:g}% interval": f"{((table['pit'] - 0.5).abs() <= level / 2).mean():.1%}",
    }


def _compared(own: _Tables, rivals: _Tables) -> _Tables:
    """Diebold-Mariano tests, series by series if both sides are separate fits."""
    if None in own or None in rivals:
        own, rivals = {None: _joined(own)}, {None: _joined(rivals)}
    if not (shared := [name for name in own if name in rivals]):
        raise tm.InputError("The two folders share no series. Give --against a fit to the same series.")
    scores = ("log", "quantile") if "observed" in own[shared[0]] else ("log",)
    return {k: pd.concat([tm.diebold_mariano(own[k], rivals[k], score) for score in scores]) for k in shared}


def _by_series(title: str, tables: _Tables) -> Section:
    return Section.from_frame(title, tables[None] if None in tables else _joined(tables).reset_index(level=1))


def export(arguments: Namespace) -> None:
    what = "a SavedModel for each series" if arguments.saved.is_dir() else "a SavedModel"
    with drafting(arguments.out) as draft:
        for series, file in model_files.listed(arguments.saved).files.items():
            tm.load(file).export(draft if series is None else draft / file.stem)
    print(printable(f"Wrote {what} to {arguments.out}"))


def _each[Result](
    arguments: Namespace, work: Callable[[_Job], Result], load: Callable[[Path], Any] = model_files.load
) -> dict[str | None, Result]:
    """The result for each saved model, by id. Of several, one that fails is named and the others go on."""
    saved, given, results = model_files.listed(arguments.saved), vars(arguments), dict[str | None, Result]()
    data, seed = None, given.get("seed")
    for position, (series, file) in enumerate(progress("Working", saved.files.items())):
        require_fit(model := load(file), "past to go on from")
        if given.get("data") and data is None:
            data = _later_data(model, saved, arguments)
            rows = {data.id_at(own.start): own for own in data.series_rows()} if data.ids else {}
        if series is None:
            return {None: work(_Job(model, file, None, data, seed))}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", tm.FitWarning)
            try:
                if data is not None and series not in rows:
                    raise tm.InputError(f"{arguments.data} has no rows for it.")
                # The models are separate, so their paths must not share their noise.
                own_seed = None if seed is None else seed + position
                results[series] = work(_Job(model, file, series, data and alone(data, rows[series]), own_seed))
            except (tm.InputError, tm.FitError) as error:
                complain(f"warning: series {series} was left out. {explain(error)}")
        for warning in caught:
            complain(f"warning: series {series}: {explain(warning.message)}")
    if not results:
        raise tm.InputError("Every series was left out.")
    return results


def _later_data(model: Any, saved: model_files.Saved, arguments: Namespace) -> Any:
    """The user's file, read by the names of the columns that the model was fitted to."""
    own = {"covariates": model.covariate_names, "unit": model.axis.unit}
    own["date_format"] = None if model.axis.dated else "number"
    if None not in saved.files and not (saved.id or arguments.id):
        return read_wide(arguments.data, arguments, **own)[0]
    return read(arguments.data, arguments, values=None if model.columns == ["x"] else model.columns, id=saved.id, **own)


def _portfolio(arguments: Namespace) -> dict[str, Any]:
    """The arguments `weights` and `returns`."""
    names = [name for name, _ in arguments.weights]
    if any(names) and (not all(names) or len(set(names)) < len(names)):
        raise UsageError("--weights takes a number for each column, or else NAME=NUMBER once for each that is held.")
    weights = dict(arguments.weights) if any(names) else [weight for _, weight in arguments.weights] or None
    return {"weights": weights, "returns": arguments.returns}


def _future(arguments: Namespace) -> pd.DataFrame | None:
    """The covariates of the steps to come: in the order of their dates if the file has any, and else as they stand."""
    if not arguments.future:
        return None
    numbers = (table := pd.read_csv(arguments.future)).select_dtypes("number").columns
    if (time := obvious_time(table.drop(columns=numbers))) is None:
        return table
    dates = {name: vars(arguments).get(name) for name in ("dayfirst", "date_format", "timezone")}
    return tm.read_csv(arguments.future, time=time, values=list(numbers), **dates).to_frame()


def _paths(model: Any, times: pd.Index, values: Any) -> pd.DataFrame:
    index = pd.MultiIndex.from_product([range(1, len(values) + 1), times], names=["path", "time"])
    return pd.DataFrame(values.reshape(len(index), -1), index, model.columns)


def _joined(tables: _Tables) -> pd.DataFrame:
    return tables[None] if None in tables else pd.concat(tables, names=["id"])


def _write(table: pd.DataFrame, path: Path | None) -> None:
    with ExitStack() as stack:
        write_csv(table, _draft(stack, path))


def _draft(stack: ExitStack, path: Path | None) -> Path | None:
    return path and stack.enter_context(drafting(path.parent)) / path.name
