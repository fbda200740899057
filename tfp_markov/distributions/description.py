"""TFP distributions as plain values, which a file can hold. Reading builds only TFP's own classes, from numbers."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import InputError
from . import tfb, tfd

_KINDS = {"distribution": (tfd, tfd.Distribution), "bijector": (tfb, tfb.Bijector)}
# Settings that change no density. A distribution that validated its arguments would raise where it should give NaN.
_DROPPED = ("name", "validate_args", "allow_nan_stats", "parameters", "self", "__class__")


def describe(value: Any) -> Any:
    """The class and arguments of a distribution, or `TypeError` if it holds anything but TFP's classes and numbers."""
    for kind, (module, base) in _KINDS.items():
        if isinstance(value, base) and getattr(module, name := type(value).__name__, None) is type(value):
            given = {key: own for key, own in value.parameters.items() if own is not None and key not in _DROPPED}
            return {kind: name, "arguments": {key: describe(own) for key, own in given.items() if key != "dtype"}}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if tf.is_tensor(value) or isinstance(value, int | float | np.ndarray | np.generic):
        return np.asarray(value).tolist()
    raise TypeError(f"{value!r} is neither a number nor one of TFP's own classes.")


def build(value: Any) -> Any:
    """The inverse of `describe`, in float64."""
    if isinstance(value, dict):
        for kind, (module, base) in _KINDS.items():
            if isinstance(found := getattr(module, str(value.get(kind)), None), type) and issubclass(found, base):
                return found(**{key: build(own) for key, own in value["arguments"].items()})
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return [build(item) for item in value]
    elif np.asarray(value).dtype.kind in "biuf":
        return value if isinstance(value, bool) else np.asarray(value, float)
    raise InputError(f"{str(value)[:80]} describes none of TFP's distributions.")
