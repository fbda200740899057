"""A model's Keras config: the arguments that build it again, and the attributes that it has gained since."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import keras
import numpy as np

from ..curves import Known
from ..errors import InputError
from ..fitting.keras.state import KerasModel, learned, variable_dtype
from ..fitting.keras.steps import build_optimizer
from . import format_1
from .codec import Writer, decode, is_registered
from .schema import FORMAT, check_format
from .snapshot import class_parameters

# What a model holds apart from a subclass's own attributes. The state has these, or they need no saving.
_STANDARD = {"parameters", "parameter_curves", "axis", "columns", "covariate_names", "ids", "fitted", "history"}


@dataclass
class Recipe:
    """The arguments that a model was built and compiled with. Keras does not look for layers in here."""

    positional: tuple[Any, ...]
    named: dict[str, Any]
    compiled: dict[str, Any] = field(default_factory=dict)


def get_config(model: KerasModel) -> dict[str, Any]:
    # Of several classes with one name, as a notebook makes them, the one saved last is the one to load.
    keras.saving.get_custom_objects()[keras.saving.get_registered_name(type(model))] = type(model)
    writer = Writer([curve.function for curve in model.parameter_curves.values() if isinstance(curve, Known)])
    config = {
        "format": FORMAT,
        "name": model.name,
        "arguments": writer.encode(list(model.recipe.positional)),
        "keywords": writer.encode(model.recipe.named),
        "parameters": class_parameters(model),
        "columns": list(model.columns),
        "covariates": list(model.covariate_names),
        "inputs": sorted(model._inputs_read),
        "sizes": {name: [len(form.units) for form in curve.forms] for name, curve in learned(model).items()},
        "frozen": [name for name, curve in learned(model).items() if not curve.trainable],
        "attributes": {},
    }
    for name, value in vars(model).items():
        if _is_own(model, name) and _is_plain(value):
            config["attributes"][name] = writer.encode(value)
    config["arrays"] = [{"dtype": a.dtype.name, "shape": a.shape, "values": a.ravel().tolist()} for a in writer.arrays]
    config["objects"] = [keras.saving.serialize_keras_object(item) for item in writer.objects]
    return config


def from_config(cls: Any, config: dict[str, Any], custom_objects: Any = None) -> Any:
    check_format(config["format"])
    arrays = [np.array(array["values"], array["dtype"]).reshape(array["shape"]) for array in config["arrays"]]
    objects = [keras.saving.deserialize_keras_object(item, custom_objects) for item in config["objects"]]
    positional, named = decode([config["arguments"], config["keywords"]], arrays, objects)
    model = cls(*positional, **named)
    if list(cls.parameters) != config["parameters"]:
        raise InputError(
            f"The file's {cls.__name__} has the parameters {config['parameters']}, but the class of that name here "
            f"has {list(cls.parameters)}. Import the class that the model was saved from."
        )
    model.name = config["name"]
    model._inputs_read.update(config.get("inputs", ()))
    if config["format"] == 1:
        format_1.build(model, config)
    elif config["columns"]:
        # An optimizer, perhaps that of a larger model, is built before any weights are read.
        model._bind_columns(config["columns"])
        model.covariate_names = list(config["covariates"])
        for name, curve in learned(model).items():
            curve.reserve(config["sizes"][name], variable_dtype(model))
    for name in config.get("frozen", ()):
        model.parameter_curves[name].trainable = False
    for name, value in config["attributes"].items():
        if _is_own(model, name):
            setattr(model, name, decode(value, arrays))
    return model


def get_compile_config(model: KerasModel) -> dict[str, Any]:
    """The arguments of `compile`, apart from functions that Keras could not find again."""

    def named(item: Any) -> bool:
        return isinstance(item, str) or is_registered(item) or getattr(item, "__module__", "").startswith("keras.")

    if not (asked := model.recipe.compiled):
        return {}
    kept: dict[str, Any] = {kind: list(filter(named, asked[kind])) for kind in ("metrics", "weighted_metrics")}
    kept |= {"loss": asked["loss"] if named(asked["loss"]) else None, "optimizer": None}
    if isinstance(model.optimizer, keras.Optimizer):
        build_optimizer(model)
        kept["optimizer"] = model.optimizer
    return keras.saving.serialize_keras_object(asked | kept)


def compile_from_config(model: KerasModel, config: dict[str, Any]) -> None:
    model.compile(**keras.saving.deserialize_keras_object(config))
    if model.optimizer is not None and (weights := model._state.optimized or model.trainable_weights):
        model.optimizer.build(weights)
        model._state.optimized = weights


def _is_own(model: KerasModel, name: str) -> bool:
    taken = name.startswith("_") or name in _STANDARD or name in _keras_attributes()
    return not taken and not callable(getattr(type(model), name, None))


def _is_plain(value: Any) -> bool:
    """Whether a value is mere data. Anything else is left for the constructor to make again."""
    with suppress(InputError):
        Writer().encode(value)
        return not any(map(callable, keras.tree.flatten(value)))
    return False


@cache
def _keras_attributes() -> set[str]:
    model = keras.Model(name="reference")
    model.compile(None)
    return set(dir(model))
