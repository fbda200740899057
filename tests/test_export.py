import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov.distributions import tfd

# Runs each signature on the inputs beside each folder, in a process that has neither this package nor TFP.
SERVE = """
import sys
sys.modules.update(tfp_markov=None, tensorflow_probability=None)
import numpy as np, tensorflow as tf
for folder in sys.argv[1:]:
    loaded, inputs, results = tf.saved_model.load(folder), np.load(folder + ".npz"), {}
    for name in ("parameters", "log_prob", "predict", "sample"):
        signature = loaded.signatures[name]
        results |= signature(**{key: tf.constant(inputs[key]) for key in signature.structured_input_signature[1]})
    np.savez(folder + ".results.npz", **results)
"""


def cases():
    random, k = np.random.default_rng(0), np.arange(200)
    noise = random.standard_normal((200, 3))
    walk = noise[:, 0].cumsum()
    days = pd.bdate_range("2020-01-01", periods=200)
    yield "trading", tm.BlackScholes(mu=np.cos), tm.Trajectory(days, 100 * np.exp(0.01 * walk))
    yield "vector", tm.Regression([0.0, 1.0], [1.0, 2.0], 0.5), tm.Trajectory(k, noise[:, :2])
    covariates = {"unused": noise[:, 2], "load": noise[:, 1]}
    panel = tm.Trajectory(k, noise[:, 0] + noise[:, 1] + k % 4, id=k % 4, covariates=covariates)
    yield "panel", tm.Regression(tm.Varying(inputs="load", random_effect=True), 1.0), panel
    yield "order", tm.Autoregression(0.0, 1.0, 0.5, -0.2, order=2), tm.Trajectory(k, noise[:, 0])
    yield "counts", tm.PoissonProcess(rate=3.0), tm.Trajectory(k, random.poisson(3, 200))
    yield "memory", tm.BrownianMotion(0.0, 1.0, observation_noise=2.0), tm.Trajectory(k, walk + 2 * noise[:, 1])


def test_plain_tensorflow_gets_the_same_numbers(tmp_path):
    models = {}
    for name, model, data in cases():
        if name in ("trading", "panel"):
            model.fit(data)
        steps = model.steps(data)
        model.export(tmp_path / name)
        inputs = {key: value for key, value in steps._asdict().items() if value is not None}
        if name == "panel":
            inputs["covariates"] = steps.covariates[:, 1:]
        np.savez(tmp_path / f"{name}.npz", seed=np.int32(1), **inputs)
        models[name] = model, data, steps
    subprocess.run([sys.executable, "-c", SERVE, *(str(tmp_path / name) for name in models)], check=True)
    for name, (model, data, steps) in models.items():
        results, distribution = np.load(tmp_path / f"{name}.results.npz"), model(data)
        np.testing.assert_allclose(results["log_prob"], distribution.log_prob(steps.y), 0, 1e-5, err_msg=name)
        np.testing.assert_allclose(results["prediction"], model.predict(data), 1e-8, 1e-12, err_msg=name)
        residuals = (results["sample"] - distribution.mean()) / distribution.stddev()
        assert abs(np.mean(residuals)) < 0.3 and 0.8 < np.std(residuals) < 1.2, name
    sigma = models["trading"][0].curves()["sigma", "estimate"]
    np.testing.assert_allclose(np.load(tmp_path / "trading.results.npz")["sigma"], sigma[:-1])
    description = json.loads((tmp_path / "panel" / "assets.extra" / "model.json").read_text())
    assert (description["covariates"], description["series"]) == (["load"], ["0", "1", "2", "3"])


def test_an_export_replaces_only_an_export_and_takes_any_batch(tmp_path):
    for mean in (1.0, 2.0):
        tm.Regression(mean, 1.0).export(tmp_path / "served")
    loaded = tf.saved_model.load(tmp_path / "served")
    assert [loaded.predict(t=np.zeros(n))["prediction"].numpy().tolist() for n in (0, 1, 3)] == [[], [2], [2, 2, 2]]
    with pytest.raises(tm.InputError, match="something other than an exported model"):
        tm.Regression(1.0, 1.0).export(tmp_path)


def test_python_calls_and_unfitted_curves_are_refused(tmp_path):
    class Hosted(tm.MarkovModel):
        def transition(self, step, p):
            return tfd.Normal(tf.ensure_shape(tf.numpy_function(np.sin, [step.x], tf.float64), [None]), 1.0)

    for model, message in ((Hosted(), "calls Python code"), (tm.BlackScholes(), "not been learned")):
        with pytest.raises(tm.InputError, match=message):
            model.export(tmp_path / "served")
    assert not list(tmp_path.iterdir())
