"""Writes a model as a SavedModel that needs only TensorFlow. docs/saving.md describes its signatures."""

import inspect
import json
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from . import batches, transitions
from .curves import Known, Learned, as_curve
from .curves.learned import follow_state
from .errors import InputError, warn
from .files import replacing
from .fitting.keras.state import KerasModel
from .interface import Model, on_features
from .parameters import Tensor

_OWN_FILES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}
_PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def export(model: KerasModel, filepath: Any, format: str = "tf_saved_model", verbose: Any = None) -> None:
    """Writes a folder with the signatures `parameters`, `log_prob`, `predict` and `sample`, for any batch size."""
    if not isinstance(filepath, str | PathLike):
        raise InputError(f"export needs the path of a folder, but got {filepath!r}.")
    folder = Path(filepath)
    if format != "tf_saved_model":
        raise InputError(f"export writes the format 'tf_saved_model', not {format!r}. Convert that one if you need to.")
    if folder.is_file() or folder.is_dir() and {path.name for path in folder.iterdir()} - _OWN_FILES:
        raise InputError(f"{folder} holds something other than an exported model. Export to a new folder.")
    frozen = Frozen(model)
    module = tf.Module()
    start = frozen.step_inputs
    endpoints: dict[str, tuple[Callable[..., Any], list[str]]] = {
        "parameters": (frozen.parameters, [start[0], *frozen.state_inputs, *frozen.curve_inputs]),
        "log_prob": (frozen.log_prob, [*start, "y", *frozen.curve_inputs]),
        "predict": (frozen.predict, [*start, *frozen.curve_inputs]),
        "sample": (frozen.sample, [*start, *frozen.curve_inputs, "seed"]),
    }
    signatures = {}
    for name, (function, inputs) in endpoints.items():
        try:
            signatures[name] = _traced(function, {key: frozen.spec(key) for key in inputs}, model)
        except NotImplementedError as error:
            warn(f"The export has no {name}, which the distribution lacks: {error}")
        else:
            setattr(module, name, signatures[name])
    with replacing(folder) as draft:
        default = {"serving_default": signatures["predict"]} if "predict" in signatures else {}
        tf.saved_model.save(module, draft, signatures | default)
        (draft / "assets.extra").mkdir()
        (draft / "assets.extra" / "model.json").write_text(json.dumps(frozen.description, indent=2))


class Frozen:
    """A model's distribution as a function of tensors alone, with known functions replaced by their tables."""

    def __init__(self, model: Model) -> None:
        if not model.columns:
            model._bind_columns(["x"])
        self.model, self.curves = model, dict(model.parameter_curves)
        self.pieces = batches.fitted_pieces(model)
        for name, curve in self.curves.items():
            if isinstance(curve, Known):
                table = curve.table(None if model.fitted is None else model.fitted.overview.t)
                self.curves[name] = as_curve(table, name, curve.constraint)
                self.curves[name].bind(model.columns)
        self.covariates = transitions.covariates_used(model)
        grouped = any(isinstance(curve, Learned) and curve.random_effect for curve in self.curves.values())
        self.curve_inputs = ["covariates"] * bool(self.covariates) + ["series"] * grouped
        self.state_inputs = ["x"] * bool(follow_state(self.curves.values()))
        span = ["span"] * (model.axis.clock != "calendar")
        self.step_inputs = ["t", "dt", *span, "history" if model.order > 1 else "x"] if model.order else ["t"]
        if on_features(model):
            self.step_inputs, self.curve_inputs = ["features"], []

    @property
    def description(self) -> dict[str, Any]:
        """What a caller needs to know to make the inputs and to read the outputs."""
        model = self.model
        inputs = {"features": self.covariates} if on_features(model) else model.axis.get_config()
        return inputs | {
            "model": type(model).__name__,
            "columns": list(model.columns),
            "covariates": self.covariates,
            "series": list(model.ids or ()) if "series" in self.curve_inputs else None,
            "parameters": {name: curve.names for name, curve in self.curves.items() if curve.labels},
        }

    def spec(self, name: str) -> tf.TensorSpec:
        if name in ("seed", "series"):
            return tf.TensorSpec([] if name == "seed" else [None], tf.int32, name)
        return tf.TensorSpec([None, *batches.shape_of(self.model, name)], tf.float64, name)

    def parameters(self, **inputs: Tensor) -> dict[str, Tensor]:
        steps = batches.as_steps(self.model, inputs, whole=False)
        source = transitions.with_state(self.curves, steps, transitions.from_curves(self.curves, steps))
        source = transitions.linked(self.model, steps, source)
        values = {name: source(name, None) for name, curve in self.curves.items() if curve.labels}
        return {name: value[:, 0] if len(self.curves[name].labels) == 1 else value for name, value in values.items()}

    def log_prob(self, y: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        return {"log_prob": transitions.log_prob(self._distribution(inputs), y)}

    def predict(self, **inputs: Tensor) -> dict[str, Tensor]:
        mean = tf.cast(transitions.centre(self._distribution(inputs)), tf.float64)
        rows = tf.shape(inputs[self.step_inputs[0]])[0]
        return {"prediction": tf.broadcast_to(mean, [rows, *batches.shape_of(self.model, "y")])}

    def sample(self, seed: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        distribution = self._distribution(inputs)
        count = () if distribution.batch_shape.rank else tf.shape(inputs[self.step_inputs[0]])[:1]
        return {"sample": tf.cast(distribution.sample(count, seed=tf.stack([seed, 0])), tf.float64)}

    def _distribution(self, inputs: dict[str, Tensor]) -> Any:
        steps = batches.as_steps(self.model, inputs)
        return transitions.transition(self.model, steps, transitions.from_curves(self.curves, steps), self.pieces)


def _traced(function: Callable[..., Any], specs: dict[str, tf.TensorSpec], model: KerasModel) -> Any:
    """`function` as a graph whose arguments can be passed by position or by name. The weights are its constants."""
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in specs])
    values = [(variable, variable.numpy()) for variable in model.variables]

    def evaluated(*inputs: Tensor) -> Any:
        with keras.StatelessScope([(variable, tf.constant(value)) for variable, value in values]):
            return function(**dict(zip(specs, inputs)))

    # Saving traces each endpoint again, so that only calls a finished graph.
    concrete = tf.function(evaluated, autograph=False).get_concrete_function(*specs.values())

    def endpoint(*positional: Tensor, **named: Tensor) -> Any:
        return concrete(*signature.bind(*positional, **named).args)

    vars(endpoint)["__signature__"] = signature
    graph = concrete.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    if any(node.op in _PYTHON_CALLS for node in nodes):
        raise InputError(f"{type(model).__name__} calls Python code, which a SavedModel cannot hold. Use model.save.")
    return tf.function(endpoint, list(specs.values()), autograph=False)
