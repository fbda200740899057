"""A saved model, and beside it the data of its fit as they were read. The model can be handed on without them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import tfp_markov as tm
from tfp_markov.data.withheld import Withheld
from tfp_markov.forecast.observations import labels
from tfp_markov.saving import attach

from .tables import write_csv

_SUFFIX = ".data.csv"
# Where `fit --separate` puts its models.
FOLDER = "models"


class Saved(NamedTuple):
    """The `files` of separate models by id, and the column that held the `id`. A single model has the id None."""

    files: dict[str | None, Path]
    id: str | None = None


def listed(path: Path) -> Saved:
    """The model in a file, or those in a folder that `fit --separate` wrote."""
    if not path.is_dir():
        return Saved({None: path})
    try:
        summary = json.loads((path / "summary.json").read_bytes())
        files = {series: path / FOLDER / Path(entry["file"]).name for series, entry in summary["series"].items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise tm.InputError(
            f"{path / 'summary.json'} no longer lists the models. Name one file, or fit again."
        ) from error
    return Saved(files, summary.get("id"))


def save(model: Any, path: Path) -> None:
    model.save(path)
    data = model.data
    table = np.column_stack([data.x, data.covariates])
    frame = pd.DataFrame(table, labels(data, slice(None)), data.columns + data.covariate_names)
    write_csv(frame, path.with_suffix(_SUFFIX))


def load(path: Path) -> Any:
    """The model, with the data beside it if they are there. It holds their times, so only the numbers are read."""
    model, beside = tm.load(path), path.with_suffix(_SUFFIX)
    if not isinstance(data := model.fitted, Withheld) or not beside.is_file():
        return model
    keys = 1 if data.ids is None else 2
    names = [str(column) for column in range(keys + data.dimension + len(data.covariate_names))]
    try:
        table = pyarrow.csv.read_csv(
            beside,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=1),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(include_columns=names[keys:], column_types=dict.fromkeys(names, pa.float64())),
        )
        attach(model, data.filled(*np.hsplit(table.to_pandas().to_numpy(), [data.dimension])))
    except ValueError as error:
        raise tm.InputError(
            f"{beside} no longer holds the data that {path.name} was fitted to. Move it away, or fit again."
        ) from error
    return model
