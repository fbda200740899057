import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_markov as tm

T = np.linspace(0, 1, 11)
OU = tm.OrnsteinUhlenbeck(2.0, 0.5, 0.3)


class Root(tm.SDE):
    parameters = {"sigma": tm.Positive()}

    def drift(self, t, x, p):
        return 0.1 - x

    def diffusion(self, t, x, p):
        return p.sigma * tf.sqrt(x)


def test_shapes_and_starts():
    assert OU.simulate(T, 1.0).shape == (1, 11)
    assert OU.simulate([0.0], 1.0, paths=2).tolist() == [[1.0], [1.0]]
    starts = np.array([1.0, 2.0, 3.0])
    x = tm.OrnsteinUhlenbeck(2.0, 0.0, 0.0).simulate(T, starts[:, None], paths=3)
    np.testing.assert_allclose(x, np.outer(starts, np.exp(-2 * T)))
    assert Root(0.01).simulate(T, [1.0, 2.0], paths=3).shape == (3, 11, 2)


def test_seeds():
    assert np.array_equal(OU.simulate(T, 1.0, 3, seed=1), OU.simulate(T, 1.0, 3, seed=1))
    assert not np.array_equal(OU.simulate(T, 1.0, 3, seed=1), OU.simulate(T, 1.0, 3, seed=2))
    assert not np.array_equal(OU.simulate(T, 1.0, 3), OU.simulate(T, 1.0, 3))


def test_another_process_with_one_thread_draws_the_same_paths(tmp_path):
    code = """np.stack([model.simulate(np.arange(300) / 300, 1.0, 200, seed=5) for model in (
        tm.BlackScholes(0.1, 0.3), tm.ThresholdDiffusion(2, 0.5, 1, 5, noise="student"), tm.CoxIngersollRoss(2, 1, 1)
    )])"""
    threads = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1")
    script = f"import numpy as np, tfp_markov as tm; np.save('x', {code})"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | threads, check=True)
    assert np.array_equal(np.load(tmp_path / "x.npy"), eval(code))


def test_substeps_are_a_finer_grid():
    model = tm.ThresholdDiffusion(2.0, 0.5, lambda t: 1 + t)
    fine = model.simulate(np.linspace(0, 1, 71), 1.0, 5, seed=0)
    np.testing.assert_allclose(model.simulate(T, 1.0, 5, seed=0, substeps=7), fine[:, ::7], atol=1e-12)


def test_a_weekend_is_one_step_on_the_trading_clock():
    days = pd.bdate_range("2024-01-01", periods=30)
    x = tm.BrownianMotion(252.0, 0.0).simulate(days, 0.0, substeps=3)
    np.testing.assert_allclose(x[0], np.arange(30), atol=1e-12)


def test_a_fitted_model_keeps_its_axis_and_reads_covariates():
    random = np.random.default_rng(0)
    days, news = pd.bdate_range("2020-01-01", periods=600), random.integers(2, size=600).astype(float)
    x = np.append(0, np.cumsum((1 + 2 * news[:-1]) * random.standard_normal(599)))
    model = tm.BrownianMotion(0.0, tm.Varying(inputs="news"))
    model.fit(tm.Trajectory(days, x, covariates={"other": random.random(600), "news": news}))
    friday_on, ones = days[4:7], np.ones((1, 2))
    quiet, loud = np.diff(model.simulate(friday_on, 0.0, noise=ones, covariates={"news": [0, 1, 0]})[0])
    assert (quiet, loud) == pytest.approx((1, 3), rel=0.2)
    sigma = model.curves(friday_on[:2])["sigma", "estimate"]
    np.testing.assert_allclose(np.diff(model.simulate(friday_on, 0.0, noise=ones)[0]), sigma / 252**0.5, rtol=0.01)
    with pytest.raises(tm.InputError, match="news"):
        model.simulate(friday_on, 0.0, covariates={"other": [0, 1, 0]})


@pytest.mark.parametrize("density", ["exact", "euler"])
def test_parameter_uncertainty_adds_the_variance_of_the_drift(density):
    t = np.arange(101.0)
    model = tm.BrownianMotion(sigma=1.0, density=density)
    model.fit(t, tm.BrownianMotion(0.3, 1.0).simulate(t, 0.0, seed=0)[0])
    sure, unsure = (
        model.simulate(t[::10], 0.0, 4000, seed=1, substeps=2, parameter_uncertainty=choice) for choice in (False, True)
    )
    error = (unsure - sure)[:, 1:] / t[10::10]
    assert np.ptp(error, axis=1).max() < 1e-9
    low, high = model.curves([0.0])["mu"].iloc[0][["lower", "upper"]]
    assert error[:, 0].std() == pytest.approx((high - low) / 3.92, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tm.BlackScholes(0.1, 0.2).simulate(T, -1.0), "needs positive values, but x is -1 in x0"),
        (lambda: tm.BlackScholes().simulate(T, 1.0), "no value for mu, sigma"),
        (lambda: OU.simulate(T[::-1], 1.0), "must increase, but 0.9 at position 1"),
        (lambda: OU.simulate([0, 1, 1], 1.0), "must increase"),
        (lambda: OU.simulate([], 1.0), "time"),
        (lambda: OU.simulate([0, np.inf], 1.0), "finite"),
        (lambda: OU.simulate(T), "needs x0"),
        (lambda: OU.simulate(T, np.nan), "x0 is empty, missing"),
        (lambda: OU.simulate(T, "one"), "x0 must be a number"),
        (lambda: OU.simulate(T, np.ones((3, 1)), paths=2), "x0 has the shape"),
        (lambda: Root(1.0).simulate(T, np.ones(50), paths=50), "50 starts or one start"),
        (lambda: OU.simulate(T, 1.0, paths=0), "paths must be"),
        (lambda: OU.simulate(T, 1.0, seed=-1), "seed must be"),
        (lambda: OU.simulate(np.arange(10**6), 1.0, paths=10**6), "would take 8,000"),
        (lambda: OU.simulate(range(10**12), 1.0), "would take"),
        (lambda: OU.simulate(T, 1.0, substeps=10**12), "would take"),
        (lambda: OU.simulate(T, 1.0, noise=np.ones((1, 11))), "noise must have the shape"),
        (lambda: OU.simulate(T, 1.0, noise=np.ones((1, 10, 2))), "this model takes 1"),
        (lambda: tm.Regression(0.0, 1.0).simulate(T, substeps=2), "substeps cut the steps of an SDE"),
        (lambda: tm.BlackScholes(1e4, 0.2).simulate(T, 1.0), "no longer finite at time 0.1, after the value 1"),
        (lambda: Root(3.0).simulate(T, 0.1, 20, seed=0), "after the value -.*\n.*substeps"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(tm.InputError, match=message):
        call()
