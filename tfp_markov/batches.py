"""Steps as dicts of named tensors: the form in which Keras and a SavedModel pass them."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import transitions
from .data.steps import Steps, make_steps
from .errors import InputError
from .interface import Model, on_features
from .parameters import Tensor
from .transitions import covariates_used

# Without fitted steps to measure the curves on, a step is cut into so many pieces.
_PIECES = 64
# Rounding errors matter from this share of a step. So many values are not all float32 numbers by chance.
_ROUNDING, _FEWEST_ROUNDED = 0.02, 32
_COVARIATES = ("covariates", "ahead")
_KINDS = {"series": tf.int32, "first": tf.bool, "observed": tf.bool, "known": tf.bool}


def shape_of(model: Model, name: str) -> list[Any]:
    """The shape of one row of an input."""
    state = [len(model.columns)] if len(model.columns) > 1 else []
    shapes: dict[str, list[Any]] = {"history": [model.order, *state]}
    shapes |= dict.fromkeys(_COVARIATES, [len(covariates_used(model))])
    shapes["features"], shapes["blanks"] = shapes["covariates"], [None, 1 + len(model.covariate_names)]
    return state if name in ("x", "y", "observed", "known") else shapes.get(name, [])


def as_batch(steps: Steps) -> tuple[Any, ...]:
    """The inputs, the outcomes and any weights, as Keras's `train_step` takes them."""
    inputs = {name: field for name, field in steps._replace(y=None, weight=None)._asdict().items() if field is not None}
    return (inputs, steps.y) if steps.weight is None else (inputs, steps.y, steps.weight)


def as_steps(model: Model, inputs: Mapping[str, Any], whole: bool = True) -> Steps:
    """Checked steps from tensors that are named as in the export. Unless `whole`, they may lack states and lengths."""
    if not model.columns:
        model._bind_columns(["x"])
    given = {name: value for name, value in inputs.items() if value is not None}
    if on_features(model):
        if (features := given.pop("features", given.get("covariates"))) is None:
            raise InputError(f"{type(model).__name__} takes its features as an array, or under the key 'features'.")
        given["covariates"] = _tensor(model, "covariates", features)
        given["t"] = tf.zeros(tf.shape(given["covariates"])[:1], tf.float64)
    needed = ["t", *(["dt", "history" if model.order > 1 else "x"] if model.order and whole else [])]
    varies = not all(curve.is_flat for curve in model.parameter_curves.values())
    needed += ["span"] * bool(model.order and whole and varies and model.axis.clock != "calendar")
    needed += ["covariates"] * bool(covariates_used(model))
    if wrong := [name for name in needed if name not in given] + [name for name in given if name not in Steps._fields]:
        raise InputError(
            f"{type(model).__name__} takes a dict with the keys {', '.join(needed)}, but {wrong[0]!r} is "
            f"{'unknown' if wrong[0] in given else 'missing'}. model.steps(data) has the inputs of some data."
        )
    fields = {name: _tensor(model, name, value) for name, value in given.items()}
    for name in {"t", "x"} & set(fields):
        fields[name] = _unrounded(model, name, fields[name])
    if model.order > 1 and "history" in fields:
        fields["x"] = fields["history"][:, 0]
    if not model.order:
        fields.pop("x", None)
    elif "first" not in fields:
        fields["first"] = tf.equal(tf.range(tf.size(fields["t"])), 0)
    return Steps(**{"dt": tf.zeros_like(fields["t"])} | fields)


def _tensor(model: Model, name: str, value: Any) -> Tensor:
    if isinstance(value, keras.KerasTensor):
        raise InputError(
            f"{type(model).__name__} returns a distribution, which Keras's functional API cannot hold. "
            "Call it in the `call` of a subclass of keras.Model."
        )
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):
        raise InputError(f"{name} must be numbers on the model's axis, not dates. model.steps(data) has those numbers.")
    kind = _KINDS.get(name, tf.float64)
    tensor, shape = tf.cast(tf.convert_to_tensor(value, dtype_hint=kind), kind), shape_of(model, name)
    if name in _COVARIATES and tensor.shape[1:] == [len(model.covariate_names)]:
        return tensor
    if not shape and tensor.shape[1:] == [1]:
        tensor = tensor[:, 0]
    if not tensor.shape.is_compatible_with([None, *shape]):
        raise InputError(f"{name} must have the shape {('n', *shape)}, with a row for each step, not {tensor.shape}.")
    if name in _COVARIATES and (used := covariates_used(model)):
        return tf.gather(tensor, [used.index(key) if key in used else 0 for key in model.covariate_names], axis=1)
    return tf.ensure_shape(tensor, [None, *shape]) if tensor.shape.rank is None else tensor


def _unrounded(model: Model, name: str, values: Tensor) -> Tensor:
    """The times or states, checked for having passed through float32, if that would spoil those of the fitted data."""
    if model.fitted is None:
        return values
    own = getattr(model.fitted, name)[-1000:]
    own = own.reshape(len(own), -1)
    own = own[~np.isnan(own).any(axis=1)]
    errors, changes = np.abs(own.astype(np.float32) - own), np.abs(np.diff(own, axis=0))
    if len(own) < 2 or (errors == 0).mean() > 0.5 or (errors.mean(axis=0) <= _ROUNDING * changes.mean(axis=0)).all():
        return values
    is_fine = (tf.shape(values)[0] < _FEWEST_ROUNDED) | tf.reduce_any(
        tf.cast(tf.cast(values, "float32"), "float64") != values
    )
    message = (
        f"{name} has been rounded to float32, which is too coarse for these data. Keep it in float64: give a larger "
        'model dtype="float64" and a tf.data.Dataset, since Keras rounds arrays.'
    )
    if tf.executing_eagerly() and not is_fine:
        raise InputError(message)
    with tf.control_dependencies([tf.Assert(is_fine, [message])]):
        return tf.identity(values)


def fitted_pieces(model: Model, coarse: bool = False) -> int:
    """Into how many pieces to cut steps that are known only as tensors: as many as the fitted ones need."""
    if model.fitted is None or not model.order:
        return _PIECES if model.order and not all(c.is_flat for c in model.parameter_curves.values()) else 1
    if (key := f"pieces, coarse={coarse}") not in model._derived:
        with tf.init_scope():
            model._derived[key] = transitions.pieces_for(model, make_steps(model.fitted, model.order), coarse=coarse)
    return model._derived[key]
