import os
import runpy
import subprocess
import sys

import keras
import pytest

from tfp_markov import backend

REMEDY = "needs the TensorFlow backend.*{}.*KERAS_BACKEND=tensorflow"


def test_the_import_stops_with_the_remedy():
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    done = subprocess.run([sys.executable, "-c", "import tfp_markov"], capture_output=True, text=True, env=environment)
    assert done.returncode == 1 and "needs the TensorFlow backend of Keras, but KERAS_BACKEND is 'jax'" in done.stderr


def test_the_environment_overrides_the_file_of_settings(tmp_path, monkeypatch):
    (tmp_path / "keras.json").write_text('{"backend": "torch"}')
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    runpy.run_path(backend.__file__)
    monkeypatch.delenv("KERAS_BACKEND")
    with pytest.raises(ImportError, match=REMEDY.format("keras.json names 'torch'")):
        runpy.run_path(backend.__file__)


def test_the_environment_comes_too_late_once_keras_is_imported(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    monkeypatch.setenv("KERAS_BACKEND", "tensorflow")
    with pytest.raises(ImportError, match=REMEDY.format("imported with 'jax'")):
        runpy.run_path(backend.__file__)
