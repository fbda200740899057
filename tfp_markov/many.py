"""One model for each of many separate series."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from .data import TimeAxis, Trajectory
from .data.columns import obvious_time
from .data.datasets import as_data
from .errors import FitError, FitWarning, InputError
from .fitting.keras import gradient
from .models import MarkovModel
from .progress import progress
from .saving import snapshot
from .summary.display import printable
from .workers import Workers, spare

# Seconds of work from which processes pay, since each must first import TensorFlow.
_WORTH_WORKERS = 8
unfitted = MarkovModel._unfitted


class Fits(Mapping[str, MarkovModel]):
    """The fitted model of each series by id. `errors` says why each of the other series has none."""

    def __init__(self, models: dict[str, MarkovModel], errors: dict[str, str]) -> None:
        self._models, self.errors = models, errors

    def __getitem__(self, id: Any) -> MarkovModel:
        if str(id) in self.errors:
            raise KeyError(f"Series {id} was not fitted. {self.errors[str(id)]}")
        return self._models[str(id)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __repr__(self) -> str:
        names = ", ".join([*self.errors][:5] + ["..."] * (len(self.errors) > 5))
        failed = f"; {len(self.errors):,} failed, see .errors: {names}" if self.errors else ""
        return printable(f"Fits({len(self):,} series fitted{failed})")

    def curves(self, t: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The curves of all series, indexed by id and time."""
        if not self:
            raise FitError("No series could be fitted. See .errors for the reasons.")
        return pd.concat({id: model.curves(t, level) for id, model in self.items()}, names=["id"])


def fit_many(model: MarkovModel, data: Any, verbose: Any = "auto", workers: int | None = None, **settings: Any) -> Fits:
    """Fits a copy of `model` to each series. One that fails is listed in `errors` and does not stop the others.

    `data` is a trajectory with ids, a dict or list of series, or a DataFrame with one series in each column.
    `workers` is the number of further processes; by default a long job uses the spare cores. `settings` go to `fit`.
    """
    if not isinstance(model, MarkovModel):
        raise InputError(f"fit_many takes a model such as BlackScholes() first, but got {type(model).__name__}.")
    if workers is not None and not (isinstance(workers, int) and 0 <= workers <= 256):
        raise InputError(f"workers must be a whole number from 0 to 256, but it is {workers!r}.")
    series, models, errors = _series(data, model.usual_unit), {}, {}
    seconds: list[float] = []
    # Callbacks, optimizers and users' classes may have effects or state that another process would not share.
    if settings or gradient.is_used(model) or not model.built_in or tf.distribute.has_strategy():
        workers = 0
    bar = progress("Fitting", None, verbose, total=len(series), unit="series")
    with bar, closing(Workers()) as others:
        for number, (id, build) in enumerate(series.items()):
            if id in models:
                continue
            # The median passes over the first fit, which also traces.
            if workers is None and number >= 3 and np.median(seconds[-8:]) * (len(series) - number) > _WORTH_WORKERS:
                workers = spare()
            if workers and not others.pool:
                others.start(workers, _jobs(model, series))
            started, fitted = time.perf_counter(), unfitted(model)
            try:
                fitted.fit(build(), verbose=0, **settings)
                models[id] = fitted
            except ValueError as error:
                errors[id] = str(error)
            seconds.append(time.perf_counter() - started)
            models |= {id: _restored(model, *result) for id, result in others.results().items()}
            bar.update(len(models) + len(errors) - bar.n)
    return Fits({id: models[id] for id in series if id in models}, errors)


def _jobs(model: MarkovModel, series: dict[str, Callable[[], Trajectory]]) -> Iterator[tuple[str, Callable[[], Any]]]:
    for id, build in reversed(series.items()):
        with suppress(ValueError):
            yield id, partial(_fit_elsewhere, type(model), model.recipe, build())


def _fit_elsewhere(kind: type, recipe: Any, data: Trajectory) -> tuple[Any, ...]:
    with warnings.catch_warnings():
        # The caller then fits this series itself, so that the user gets the warning.
        warnings.simplefilter("error", FitWarning)
        model = kind(*recipe.positional, **recipe.named)
        history = model.fit(data, verbose=0)
    return snapshot.take(model), history.epoch, history.history


def _restored(template: MarkovModel, fit: snapshot.Snapshot, epochs: list[int], logs: dict[str, Any]) -> MarkovModel:
    model = unfitted(template)
    snapshot.restore(model, fit)
    model.history = keras.callbacks.History()
    model.history.epoch, model.history.history = epochs, logs
    return model


def _series(data: Any, usual_unit: str | None) -> dict[str, Callable[[], Trajectory]]:
    """For each id, a function that builds the series, so that a bad one fails alone."""
    builders: list[tuple[Any, Callable[[], Trajectory]]]
    if isinstance(data, Trajectory) and data.ids is not None and data.series is not None:
        builders = [(data.id_at(rows.start), partial(alone, data, rows)) for rows in data.series_rows()]
    elif isinstance(data, pd.DataFrame):
        if data.index.dtype.kind == "i" and data.index.name is None and (time := obvious_time(data)) is not None:
            data = data.set_index(time)
        axis = TimeAxis.infer(TimeAxis().index(data.index).dropna().sort_values())
        # Within the day each series has its own closures, and a clock that is given would rule them out.
        clock = axis.clock if axis.unit == "year" else None
        unit = axis.unit and (usual_unit or axis.unit)
        builders = [(id, partial(Trajectory, data.index, x, unit=unit, clock=clock)) for id, x in data.items()]
    elif isinstance(data, Mapping | list):
        items = data.items() if isinstance(data, Mapping) else enumerate(data)
        builders = [(id, partial(as_data, series)) for id, series in items]
    else:
        raise InputError(
            "fit_many takes a trajectory with ids, a dict or list of series, or a DataFrame with one series in each "
            f"column, but got {'a trajectory without ids' if isinstance(data, Trajectory) else type(data).__name__}."
        )
    ids = pd.Index([str(id) for id, _ in builders])
    if ids.empty or ids.has_duplicates:
        problem = "There are no series" if ids.empty else f"Two series have the id {ids[ids.duplicated()][0]}"
        raise InputError(f"{problem}. Give at least one, each with an id of its own.")
    return {str(id): build for id, build in builders}


def alone(data: Trajectory, rows: slice) -> Trajectory:
    """One series of `data`, with the unit and clock of all, and with time counted from its own start."""
    series = data[rows]
    series.series = series.ids = None
    return series.on(replace(data.axis, origin=series.index[0])) if data.axis.dated else series
