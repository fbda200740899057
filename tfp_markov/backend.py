"""Stops the import of the package unless Keras runs on TensorFlow."""

import json
import os
import sys
from pathlib import Path


def _chosen_backend() -> tuple[str, str]:
    """The backend that Keras uses or is about to, and what chose it. Importing Keras fails if that one is absent."""
    if "keras" in sys.modules:
        return sys.modules["keras"].backend.backend(), "Keras was imported with"
    if name := os.environ.get("KERAS_BACKEND"):
        return name, "KERAS_BACKEND is"
    path = Path(os.path.expanduser(os.environ.get("KERAS_HOME", "~/.keras")), "keras.json")
    try:
        return json.loads(path.read_bytes()).get("backend", "tensorflow"), f"{path} names"
    except OSError, ValueError:
        return "tensorflow", "the default is"


_name, _source = _chosen_backend()
if _name != "tensorflow":
    raise ImportError(
        f"tfp_markov needs the TensorFlow backend of Keras, but {_source} {_name!r}. Set the environment variable "
        'KERAS_BACKEND=tensorflow, or run os.environ["KERAS_BACKEND"] = "tensorflow" before Keras is first imported.'
    )
