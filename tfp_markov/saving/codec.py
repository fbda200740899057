"""Turns values into JSON and arrays, and back. Reading builds only listed classes and runs no code from the file."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..curves import Curve, tabulation
from ..errors import InputError
from ..parameters import Array
from .schema import RECORDS

_NAMES = {record.kind: name for name, record in RECORDS.items()}


class Writer:
    """Encodes values. Their arrays and Keras objects are set aside in lists, and referred to by number."""

    def __init__(self, known_functions: Sequence[Any] = ()) -> None:
        self.known_functions = known_functions
        self.arrays: list[Array] = []
        self.objects: list[Any] = []
        # A curve that is given twice is shared, so each has a number.
        self._curves: dict[int, int] = {}
        # Equal arrays, such as the knots of many curves, are written once.
        self._numbers: dict[tuple[Any, ...], int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, Mapping):
            return {"dict": [self.encode([key, item]) for key, item in value.items()]}
        if isinstance(value, tf.Tensor):
            return {"tensor": self.encode(np.asarray(value))}
        if any(value is function for function in self.known_functions):
            return {"function": None}
        if name := _NAMES.get(type(value)):
            fields = {key: self.encode(getattr(value, own)) for key, own in RECORDS[name].attributes.items()}
            return {"record": name, "fields": fields}
        if isinstance(value, Curve):
            number = self._curves.setdefault(id(value), len(self._curves))
            return self.encode(type(value)) | {"settings": self.encode(value.get_config()), "number": number}
        if isinstance(value, type) and issubclass(value, Curve):
            return {"curve": keras.saving.get_registered_name(value)}
        if isinstance(value, keras.Layer) or is_registered(value):
            if not any(value is other for other in self.objects):
                self.objects.append(value)
            return {"object": [value is other for other in self.objects].index(True)}
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
            key = array.dtype, array.shape, hashlib.sha256(array.ravel().data).digest()
            if self._numbers.setdefault(key, len(self.arrays)) == len(self.arrays):
                self.arrays.append(array)
            return {"array": self._numbers[key]}
        raise InputError(
            f"{value!r} cannot be saved. A file holds numbers, text, arrays, lists, dicts, curves, Keras layers, and "
            "functions or classes marked with @keras.saving.register_keras_serializable()."
        )


def is_registered(value: Any) -> bool:
    return any(known is value or known is type(value) for known in keras.saving.get_custom_objects().values())


def decode(
    value: Any, arrays: Sequence[Array], objects: Sequence[Any] = (), curves: dict[int, Curve] | None = None
) -> Any:
    """The inverse of `Writer.encode`. `curves` collects those that have been built, by their numbers."""
    curves = {} if curves is None else curves

    def inner(item: Any) -> Any:
        return decode(item, arrays, objects, curves)

    match value:
        case list():
            return [inner(item) for item in value]
        case {"tuple": items}:
            return tuple(inner(items))
        case {"dict": pairs}:
            return dict(inner(pairs))
        case {"tensor": array}:
            return tf.constant(inner(array))
        case {"array": number}:
            return np.array(arrays[number])
        case {"object": number}:
            return objects[number]
        case {"function": None}:
            return tabulation.Table("", np.zeros(0), np.zeros(0))  # filled when the weights are read
        case {"record": name, "fields": fields} if name in RECORDS and set(fields) <= set(RECORDS[name].attributes):
            return RECORDS[name].kind(**{RECORDS[name].attributes[key]: inner(item) for key, item in fields.items()})
        case {"curve": name} if isinstance(kind := keras.saving.get_registered_object(name), type):
            if issubclass(kind, Curve):
                curve: Any = kind(**inner(value["settings"])) if "settings" in value else kind
                return curves.setdefault(value["number"], curve) if "number" in value else curve
        case None | bool() | int() | float() | str():
            return value
    raise InputError(f"The file holds {str(value)[:80]}, which is not known here. Import its class before loading.")
