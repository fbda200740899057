"""The default density of an SDE on coarse steps, against closed forms and paths that NumPy simulates in short steps."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov.distributions.cubature import Spread

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "densities.py"))
PREDATORS, OUTBREAK, THRESHOLD = STUDY["PROCESSES"].values()


@pytest.mark.parametrize("process", [PREDATORS, OUTBREAK, THRESHOLD], ids=lambda process: process.model.__name__)
def test_a_step_has_the_moments_of_many_short_ones(process):
    start = {PREDATORS.model: [1.6, 1.0], OUTBREAK.model: [8e5, 5e4], THRESHOLD.model: [0.2]}[process.model]
    paths = process._replace(start=start, t=process.t[:2]).paths(3000)

    def errors(density):
        law = process.model(**process.truth, density=density)(process.t[:2], paths[0])
        mean, sd = paths[:, 1].mean(axis=0), paths[:, 1].std(axis=0)
        return np.abs([(np.ravel(law.mean()) - mean) / sd, np.log(np.ravel(law.stddev()) / sd)]).max()

    # What is left in the outbreak is the error of the short steps.
    assert errors(None) < 0.07 and errors("euler") > 0.4


@pytest.mark.parametrize("shape", [tf.tanh, lambda x: x / tf.abs(x)], ids=["smooth", "sign"])
def test_a_graph_looks_for_jumps_wherever_there_may_be_one(shape):
    class Pushed(tm.SDE):
        parameters = {"push": tm.Real()}

        def drift(self, t, x, p):
            return -p.push * shape(x)

        def diffusion(self, t, x, p):
            return 1.0

    model, step = Pushed(1.0), {"t": tf.zeros(2, tf.float64), "dt": np.full(2, 0.5), "x": np.array([0.2, -0.7])}
    np.testing.assert_allclose(tf.function(lambda: model(step).mean())(), model(step).mean(), rtol=1e-9)


def test_fine_steps_are_eulers():
    t, x = np.arange(50) * 1e-3, PREDATORS._replace(t=np.arange(50) * 1e-3, substeps=1).paths(1)[0]
    default, euler = (PREDATORS.model(**PREDATORS.truth, density=name)(t, x) for name in (None, "euler"))
    np.testing.assert_array_equal(default.log_prob(x[1:]), euler.log_prob(x[1:]))


def test_one_density_serves_the_fit_and_all_that_follows(tmp_path):
    t, x = THRESHOLD.t, THRESHOLD.paths(1)[0, :, 0]
    model, euler = (tm.ThresholdDiffusion(sigma=tm.Constant(), density=name) for name in (None, "euler"))
    for own, holds in [(model, True), (euler, False)]:
        own.fit(t, x, verbose=0)
        table = own.curves(t[:1]).iloc[0]
        assert (table["kappa", "lower"] < 1 < table["kappa", "upper"]) == holds
        assert (table["sigma", "lower"] < 0.8 < table["sigma", "upper"]) == holds
    model.save(tmp_path / "model.keras")
    loaded, start = tm.load(tmp_path / "model.keras"), ([t[-1], t[-1] + 0.5], [x[-1], 0.0])
    log_prob = model(t, x).log_prob(x[1:])
    # Beside a jump of the drift the likelihood has small steps, and the fit's last move may cross one.
    assert float(tf.reduce_sum(log_prob)) == pytest.approx(model.report.log_likelihood, abs=0.2)
    assert model.report.log_likelihood > euler.report.log_likelihood + 2
    np.testing.assert_allclose(loaded(t, x).log_prob(x[1:]), log_prob)
    assert loaded.forecast(1, paths=10)["mean"].iloc[0] == pytest.approx(float(model(*start).mean()[0]))
    law, paths = model([0, 0.5], [0.1, 0.0]), loaded.simulate([0, 0.5], 0.1, 4000, seed=0)[:, 1]
    assert [paths.mean(), paths.std()] == pytest.approx([float(law.mean()[0]), float(law.stddev()[0])], abs=0.02)


def test_averages_stay_exact_at_the_negative_variance_of_a_trial_stage():
    mean, variance = np.linspace(0.5, 2, 7)[None], np.full((1, 1, 7), -0.1)
    around = Spread.of(lambda x: [x * x], (-np.inf, np.inf), tf.constant(mean), tf.constant(variance))
    np.testing.assert_allclose(around.average(around.values[0]), mean**2 - 0.1, rtol=1e-12)
