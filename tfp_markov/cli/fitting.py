"""`tfp-markov fit`."""

import json
import re
import warnings
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfp_markov as tm
from tfp_markov.choice import Comparison, command_name, search
from tfp_markov.many import unfitted
from tfp_markov.progress import progress
from tfp_markov.report import Report
from tfp_markov.summary.display import Section, printable
from tfp_markov.tables import BAND

from . import model_files, specification
from .arguments import RESULTS, STATES
from .destination import drafting
from .messages import complain, explain, in_flags
from .tables import read, read_wide, write_csv

_MOST_SERIES_SHOWN, _MOST_SERIES_COMPARED = 20, 5


def fit(arguments: Namespace) -> None:
    if arguments.separate:
        _fit_separately(arguments)
        return
    data = specification.in_usual_unit(arguments, read(arguments.file, arguments))
    model, comparison = _fitted(arguments, data)
    report = Report(model, comparison, arguments.level, in_flags)
    summary = _summary(model, report.summary) | {"advice": report.advice}
    if comparison is not None:
        ranking = json.loads(comparison.table.reset_index().to_json(orient="records"))
        summary["choice"] = {"ranking": ranking, "reasons": comparison.reasons, "failed": comparison.failed}
    with drafting(arguments.out) as draft:
        write_csv(_curves(model, arguments.level), draft / "curves.csv")
        states = _write_states({None: model}, arguments.level, draft)
        _write_json(summary, draft / "summary.json")
        model_files.save(model, draft / "model.keras")
        (draft / "fit.png").write_bytes(report.picture)
        (draft / "report.html").write_text(report.html(), encoding="utf-8")
    _remove_stale_states(arguments.out, states)

    for part, reason in report.left_out.items():
        complain(f"warning: the report has no {part}. {reason}")
    if comparison is not None:
        print(comparison, end="\n\n")
    print(report.summary)
    if report.diagnosis is not None:
        print("\n" + Section("Checks", sentences=report.advice or ["The residuals pass every check."]).text())
    print(printable(f"\nWrote {', '.join([*RESULTS, *states])} to {arguments.out}"))


def _fitted(arguments: Namespace, data: tm.Trajectory) -> tuple[Any, Comparison | None]:
    """The model, and the comparison that it won if the flags left a choice."""
    models = specification.named_models(arguments, data) if arguments.model else []
    if len(models) == 1:
        models[0].fit(data)
        return models[0], None
    if not models:
        comparison = search(data, specification.adapter(arguments, data))
        return comparison.best, comparison
    try:
        comparison = tm.compare(data, models, screen=True)
    except tm.FitError as error:
        raise error.__cause__ or error from None  # it is the named model's own refusal, whatever the noise
    return comparison.best, comparison


def _with_best_noise(models: list[Any], data: tm.Trajectory) -> Any:
    """The unfitted model with the highest evidence in sum over the first series, each fitted alone."""
    evidence = np.zeros(len(models))
    for rows in data.series_rows()[:_MOST_SERIES_COMPARED] if len(models) > 1 else ():
        with warnings.catch_warnings(action="ignore"), suppress(tm.FitError):
            table = tm.compare(data[rows], dict(enumerate(map(unfitted, models))), verbose=0).table
            if len(table) == len(models):
                evidence += table["evidence"].sort_index().to_numpy()
    return models[int(evidence.argmax())]


def _fit_separately(arguments: Namespace) -> None:
    data, columns = (read(arguments.file, arguments), []) if arguments.id else read_wide(arguments.file, arguments)
    data = specification.in_usual_unit(arguments, data)
    models = tm.fit_many(_with_best_noise(specification.named_models(arguments, data), data), data)
    errors = {str(series): explain(message) for series, message in models.errors.items()}
    errors |= {name: "Its column is empty." for name in columns if name not in (data.ids or ())}
    for series, message in errors.items():
        complain(f"warning: series {series} was left out. {message}")
    if not len(models):
        raise tm.FitError("No series could be fitted.")
    summaries, curves = {}, {}
    with drafting(arguments.out) as draft:
        (draft / model_files.FOLDER).mkdir()
        for series, name in progress("Saving", file_names(list(models)).items()):
            model, file = models[series], f"{model_files.FOLDER}/{name}.keras"
            model_files.save(model, draft / file)
            summaries[series] = _summary(model, model.summary(arguments.level)) | {"file": file}
            curves[series] = _curves(model, arguments.level)
        write_csv(pd.concat(curves, names=["id"]), draft / "curves.csv")
        states = _write_states({series: models[series] for series in curves}, arguments.level, draft)
        _write_json(
            {"model": arguments.model, "id": arguments.id, "series": summaries, "errors": errors},
            draft / "summary.json",
        )
    _remove_stale_states(arguments.out, states)

    latest = {series: table.iloc[-1].filter(regex="(?<!_lower)(?<!_upper)$") for series, table in curves.items()}
    shown = pd.DataFrame(latest).T.rename_axis("id").iloc[:_MOST_SERIES_SHOWN, :8]
    title = f"Latest estimates of {len(shown):,} of the {len(models):,} series fitted ({len(errors):,} left out)"
    print(Section.from_frame(title, shown).text())
    print(printable(f"\nWrote {', '.join(['curves.csv', *states])}, summary.json and models/ to {arguments.out}"))


def file_names(ids: list[str]) -> dict[str, str]:
    """A name for each id that any file system takes, and that differs from the others in more than case."""
    names, taken = {}, {"con", "prn", "aux", "nul", *(f"{port}{k}" for port in ("com", "lpt") for k in range(10))}
    for position, series in enumerate(ids, 1):
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", series).strip("_-")[:60] or "series"
        while name.lower() in taken:
            name += f"-{position}"
        taken.add(name.lower())
        names[series] = name
    return names


def _summary(model: Any, summary: Any) -> dict[str, Any]:
    return summary.to_dict() | {"model": command_name(type(model))}


def _curves(model: Any, level: float) -> pd.DataFrame:
    table = model.curves(level=level)
    derived = {one.name: pd.DataFrame(one.band.T, table.index, BAND) for one in model._indicators(level)}
    return _flat(pd.concat([pd.concat(derived, axis=1), table], axis=1) if derived else table)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis([name if kind == "estimate" else f"{name}_{kind}" for name, kind in table.columns], axis=1)


def _write_states(models: dict[Any, Any], level: float, folder: Path) -> list[str]:
    """Writes any hidden states of the models, which are by id or under None alone. Returns the files' names."""
    tables = {key: _flat(one.hidden_states(level=level)) for key, one in models.items() if one._hidden_state()}
    if None in tables:
        write_csv(tables[None], folder / STATES)
    elif tables:
        by_time = {key: table.set_axis(table.index.get_level_values(-1)) for key, table in tables.items()}
        write_csv(pd.concat(by_time, names=["id"]), folder / STATES)
    return [STATES] * bool(tables)


def _remove_stale_states(folder: Path, written: list[str]) -> None:
    """Those of an earlier fit would pass for this one's."""
    if not written:
        (folder / STATES).unlink(missing_ok=True)


def _write_json(content: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
