import dataclasses
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov.distributions import tfd
from tfp_markov.saving.schema import FORMAT, RECORDS

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("format_*/*.keras"))


@pytest.fixture(scope="module")
def fitted():
    shocks = np.random.default_rng(0).standard_normal(400) * np.repeat([0.01, 0.04], 200)
    model = tm.BlackScholes(name="oil")
    model.fit(pd.Series(100 * np.exp(shocks.cumsum()), pd.bdate_range("2020-01-01", periods=400, tz="Asia/Tokyo")))
    return model


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "m.keras")
    return tmp_path / "m.keras"


def edit_config(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    change(config)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


def test_everything_comes_back(fitted, saved):
    for loaded in (tm.load(saved), keras.saving.load_model(saved), pickle.loads(pickle.dumps(fitted))):
        assert (loaded.name, loaded.axis, loaded.report) == ("oil", fitted.axis, fitted.report)
        assert loaded.curves().equals(fitted.curves())
    assert loaded.parameter_curves["sigma"].estimates[0].findings
    assert str(loaded.summary()) == str(fitted.summary())
    assert loaded.forecast(2).equals(fitted.forecast(2))


def test_a_fresh_process_that_imports_keras_first_loads_the_same_numbers(fitted, saved):
    fitted.save(saved, include_data=True)
    script = (
        "import sys, keras, tfp_markov; model = keras.saving.load_model(sys.argv[1]);"
        "print(model.evaluate(model.data), *model.curves().iloc[-1]); model.fit(model.data); print(model.report.aic)"
    )
    result = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True, check=True)
    expected = [fitted.evaluate(fitted.data), *fitted.curves().iloc[-1], fitted.report.aic]
    np.testing.assert_allclose(np.array(result.stdout.split(), float), expected, rtol=1e-9)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}-{path.stem}")
@pytest.mark.filterwarnings("error::UserWarning")
def test_files_of_earlier_versions_load(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    first = keras.saving.load_model(path)
    first.save(tmp_path / "again.keras", include_data=first.data is not None)
    for model in (first, tm.load(tmp_path / "again.keras")):
        np.testing.assert_allclose(model.curves().to_numpy()[::40], expected["curves"], rtol=1e-6)
        if "loss" in expected:
            assert model.evaluate(model.data) == pytest.approx(expected["loss"], abs=1e-6)
        if "forecast" in expected:
            np.testing.assert_allclose(model.forecast(1)[["lower", "upper"]], expected["forecast"], rtol=0.02)
        if "iterations" in expected:
            assert model.optimizer.iterations.numpy() == expected["iterations"]


@pytest.mark.parametrize("name", ["network", "trained"])
def test_a_network_of_format_1_is_the_model_and_goes_on_training(name):
    model = tm.load(FIXTURES[0].with_stem(name))
    before, steps = model.evaluate(model.data), model.steps(model.data)
    with tf.GradientTape() as tape:
        loss = -tf.reduce_mean(model(model.data).log_prob(steps.y))
    assert all(np.any(gradient) for gradient in tape.gradient(loss, model.trainable_weights))
    model.fit(model.data, epochs=1, verbose=0)
    assert model.evaluate(model.data) < before + 0.1


def test_the_schema_covers_every_field():
    for kind, attributes in RECORDS.values():
        assert set(attributes.values()) == {field.name for field in dataclasses.fields(kind)}, kind


def test_the_present_format_has_fixtures():
    assert f"format_{FORMAT}" in {path.parent.name for path in FIXTURES}


def test_a_newer_file_is_refused_by_both_loaders(saved):
    edit_config(saved, lambda config: config["config"].update(format=99))
    for load in (tm.load, keras.saving.load_model):
        with pytest.raises(tm.InputError, match="format 99 by a newer version"):
            load(saved)


def test_missing_and_damaged_files_are_named(saved):
    whole = saved.read_bytes()
    middle = len(whole) // 2
    for content in (b"", whole[:middle], whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]):
        saved.write_bytes(content)
        with pytest.raises(tm.InputError, match="m.keras is damaged"):
            tm.load(saved)
    with pytest.raises(tm.InputError, match="no file"):
        tm.load(saved.with_name("other.keras"))


def test_an_unknown_class_must_be_imported(saved):
    edit_config(saved, lambda config: config.update(class_name="Absent", registered_name="Custom>Absent"))
    with pytest.raises(tm.InputError, match="Absent.*Import or define it"):
        tm.load(saved)


def test_only_listed_classes_are_built(saved):
    edit_config(saved, lambda config: config["config"].update(arguments=[{"record": "Path", "fields": {}}]))
    with pytest.raises(tm.InputError, match="not known here"):
        tm.load(saved)


class Lagged(tm.MarkovModel):
    parameters = {"sigma": tm.Positive()}

    def __init__(self, table, *curves, **named):
        super().__init__(*curves, **named)
        self.table, self.shift = table, 0.0

    def transition(self, step, p):
        return tfd.Normal(self.table[1] * step.x + self.shift, p.sigma)


def test_a_users_class_keeps_its_arguments_and_attributes(tmp_path):
    model = Lagged(np.array([0.0, 0.5]), sigma=2.0)
    model.shift = 3.0
    model.save(tmp_path / "m.keras")
    np.testing.assert_allclose(tm.load(tmp_path / "m.keras").predict([0, 1, 2], [2.0, 4.0, 0.0]), [4.0, 5.0])


def test_a_failed_save_leaves_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(tm.InputError, match="cannot be saved"):
        Lagged(object()).save(saved)
    with pytest.raises(tm.InputError, match="ends in .keras"):
        Lagged([0, 1]).save(saved.with_suffix(".h5"))
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_weights_carry_the_fit(fitted, saved):
    fitted.save_weights(saved.with_name("m.weights.h5"))
    models = [tm.BlackScholes() for _ in range(3)]
    models[0].set_weights(fitted.get_weights())
    models[1].load_weights(saved.with_name("m.weights.h5"))
    models[2].load_weights(saved)
    assert all(model.curves().equals(fitted.curves()) for model in models)
    with pytest.raises(tm.InputError, match="same arguments"):
        tm.BlackScholes(mu=0.0).set_weights(fitted.get_weights())


def test_a_known_function_is_saved_as_a_table(tmp_path):
    def sigma(t):
        return np.sqrt(t) + np.sin(3 * t) ** 2 + (t > 2.05) + 0.1

    t = np.linspace(0, 5, 51)
    model = tm.BrownianMotion(sigma=sigma)
    model.fit(t, np.random.default_rng(0).standard_normal(51).cumsum())
    model.save(tmp_path / "m.keras")
    loaded = pickle.loads(pickle.dumps(tm.load(tmp_path / "m.keras")))  # a loaded model can be saved again
    assert np.array_equal(loaded.curves()["sigma", "estimate"], sigma(t))
    between = np.random.default_rng(1).uniform(0, 10, 5000)
    traced = tf.function(loaded.parameter_curves["sigma"].value, autograph=False)
    np.testing.assert_allclose(traced(tf.constant(between))[:, 0], sigma(between), rtol=2e-6)
    with pytest.raises(tm.InputError, match="saved as a table from time 0 to 10"):
        loaded.curves([10.5])
    with pytest.raises(tf.errors.InvalidArgumentError, match="saved as a table"):
        traced(tf.constant(between + 1))


def test_an_unfitted_model_keeps_its_function(tmp_path):
    tm.BrownianMotion(0.0, lambda t: 1 + t**2).save(tmp_path / "m.keras")
    curves = tm.load(tmp_path / "m.keras").curves([0.3, 77.7])
    np.testing.assert_allclose(curves["sigma", "estimate"], [1.09, 1 + 77.7**2], rtol=2e-6)
