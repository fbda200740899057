"""Writes and reads `.keras` files, with errors that say what is wrong."""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras

from .. import transitions
from ..data.withheld import Withheld, same_data
from ..errors import InputError
from ..files import replacing
from ..fitting.keras.state import KerasModel
from .schema import check_format
from .state import including_data


def save(model: KerasModel, filepath: Any, overwrite: bool = True, *, include_data: bool = False) -> None:
    """Writes the model to a `.keras` file. If that fails, a file that was there stays as it was.

    The file holds no observation but those that a forecast starts from, unless it is to `include_data`.
    """
    _check_target(model, filepath, ".keras", overwrite, include_data)
    with replacing(filepath) as draft, including_data(include_data):
        keras.saving.save_model(model, draft)


def save_weights(model: KerasModel, filepath: Any, overwrite: bool = True, *, include_data: bool = False) -> None:
    """Writes the fit to a `.weights.h5` file, for `load_weights` on a model built with the same arguments."""
    _check_target(model, filepath, ".weights.h5", overwrite, include_data)
    with replacing(filepath) as draft, including_data(include_data):
        keras.Model.save_weights(model, draft)


def load(path: Any, custom_objects: dict[str, Any] | None = None, *, data: Any = None) -> Any:
    """The model in a `.keras` file. No code from the file is run. `data` gives it back the data of its fit."""
    model = _read(path, custom_objects)
    if data is not None:
        attach(model, data)
    return model


def attach(model: KerasModel, data: Any) -> None:
    """Gives a model that was saved without its data those data again."""
    data = transitions.align(model, data)
    if not same_data(data, model.fitted):
        raise InputError(
            f"These are not the data that the {type(model).__name__} was fitted to. Load it without them, and pass "
            "other data to the method that needs them, as in model.diagnose(data)."
        )
    model._bind_data(data)


def _read(path: Any, custom_objects: dict[str, Any] | None) -> Any:
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}. Give the path of a .keras file that model.save wrote.")
    damaged = f"{path} is damaged, or is not a saved model. Save the model again, or restore the file from a copy."
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read("config.json"))
                title, registered, config = header["class_name"], header["registered_name"], header["config"]
                if archive.testzip() is not None:
                    raise InputError(damaged)
        except Exception as error:  # broken bytes surface as many kinds of error
            raise InputError(damaged) from error
        if "format" not in config:
            raise InputError(f"{path} holds a {title}, not a tfp-markov model. Use keras.saving.load_model.")
        check_format(config["format"])
        kind = (custom_objects or {}).get(title) or keras.saving.get_registered_object(registered, custom_objects)
        if kind is None:
            raise InputError(f"{path} holds a {title}, a class that is not defined here. Import or define it first.")
        try:
            with keras.saving.custom_object_scope({registered: kind}):
                return keras.saving.load_model(file, custom_objects, safe_mode=True)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, OSError) as error:
            # Keras puts the whole config before the cause.
            cause = str(error).rsplit("Exception encountered: ", 1)[-1].split("Full object config")[0]
            raise InputError(f"{path} cannot be loaded: {cause}") from error


def _check_target(model: KerasModel, path: Any, suffix: str, overwrite: bool, include_data: bool) -> None:
    if include_data and isinstance(model.fitted, Withheld):
        raise InputError("This model was loaded without its data, so it cannot include them. Load it with data=.")
    if not str(path).endswith(suffix) or Path(path).is_dir():
        raise InputError(f"Cannot save to {path}: give the name of a file that ends in {suffix}.")
    if not overwrite and Path(path).exists():
        raise InputError(f"{path} exists already. Choose another name, or pass overwrite=True.")
