"""One model for each of many separate series."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from .analysis.display import printable
from .curves import Varying
from .data import TimeAxis, Trajectory
from .data.columns import obvious_time
from .data.datasets import as_data
from .errors import FitError, InputError
from .models import MarkovModel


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


def fit_many(model: MarkovModel, data: Any, verbose: Any = "auto", **settings: Any) -> Fits:
    """Fits a copy of `model` to each series. One that fails is listed in `errors` and does not stop the others.

    `data` is a trajectory with ids, a dict or list of series, or a DataFrame with one series in each column.
    `settings` go to `fit`.
    """
    if not isinstance(model, MarkovModel):
        raise InputError(f"fit_many takes a model such as BlackScholes() first, but got {type(model).__name__}.")
    models, errors = {}, {}
    disable = None if verbose == "auto" else not verbose
    for id, build in tqdm(_series(data).items(), "Fitting", unit="series", disable=disable, delay=1, leave=False):
        fitted = _unfitted(model)
        try:
            fitted.fit(build(), verbose=0, **settings)
            models[id] = fitted
        except ValueError as error:
            errors[id] = str(error)
    return Fits(models, errors)


def _unfitted(model: MarkovModel) -> MarkovModel:
    """A model with the same arguments, and with its own networks and optimizer."""

    def own(argument: Any) -> Any:
        if isinstance(argument, Varying) and argument.network is not None:
            return Varying(**argument.get_config() | {"network": copy.deepcopy(argument.network)})
        return argument

    recipe = model.recipe
    twin = type(model)(*map(own, recipe.positional), **{name: own(value) for name, value in recipe.named.items()})
    if recipe.compiled:
        twin.compile(
            model.optimizer and keras.optimizers.get(keras.optimizers.serialize(model.optimizer)), **recipe.compiled
        )
    return twin


def _series(data: Any) -> dict[str, Callable[[], Trajectory]]:
    """For each id, a function that builds the series, so that a bad one fails alone."""
    builders: list[tuple[Any, Callable[[], Trajectory]]]
    if isinstance(data, Trajectory) and data.ids is not None and data.series is not None:
        codes, starts = np.unique(data.series, return_index=True)
        ends = [*starts[1:], len(data)]
        builders = [(data.ids[code], partial(_alone, data, slice(*rows))) for code, *rows in zip(codes, starts, ends)]
    elif isinstance(data, pd.DataFrame):
        if data.index.dtype.kind == "i" and data.index.name is None and (time := obvious_time(data)) is not None:
            data = data.set_index(time)
        axis = TimeAxis.infer(TimeAxis().index(data.index).dropna().sort_values())
        builders = [
            (id, partial(Trajectory, data.index, x, unit=axis.unit, clock=axis.clock)) for id, x in data.items()
        ]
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


def _alone(data: Trajectory, rows: slice) -> Trajectory:
    """One series of `data`, with the unit and clock of all, and with time counted from its own start."""
    series = data[rows]
    series.series = series.ids = None
    return series.on(replace(data.axis, origin=series.index[0])) if data.axis.dated else series
