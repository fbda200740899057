"""Curves that depend on the state, curves without time, and networks with inputs."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov import transitions
from tfp_markov.curves.base import view
from tfp_markov.data.steps import Steps
from tfp_markov.interface import COARSE
from tfp_markov.parameters import interpolate
from tfp_markov.summary.equilibria import equilibria

DT = 0.02


def drift(x):
    return x - x**3


def sigma(x):
    return 0.5 + 0.25 * x**2


@pytest.fixture(scope="module")
def well():
    x = [1.0]
    for shock in np.random.default_rng(0).normal(0, DT**0.5, 20_000).tolist():
        x.append(x[-1] + drift(x[-1]) * DT + sigma(x[-1]) * shock)
    model = tm.Diffusion(density="euler")
    model.fit(np.arange(len(x)) * DT, x, verbose=0)
    return model


def band(model, name, of=tm.STATE):
    return model.effects().loc[name].loc[of]


def learned(model, name, x):
    return np.interp(x, (table := band(model, name)).index, table.estimate)


@pytest.mark.parametrize(("name", "function", "error"), [("mu", drift, 0.12), ("sigma", sigma, 0.012)])
def test_functions_of_the_state_are_recovered(well, name, function, error):
    table, x = band(well, name), well.data.x
    truth = function(table.index.to_numpy())
    assert np.mean((table.lower <= truth) & (truth <= table.upper)) >= 0.9
    assert np.sqrt(np.mean((learned(well, name, x) - function(x)) ** 2)) < error


def test_the_summary_names_both_wells_and_the_barrier(well):
    facts = [fact for fact in well.summary().to_dict()["facts"] if "at" in fact]
    assert [fact["kind"] for fact in facts] == ["stable state", "tipping point", "stable state"]
    assert all(fact["lower"] < x < fact["upper"] < fact["lower"] + 0.6 for fact, x in zip(facts, (-1, 0, 1)))


@pytest.mark.parametrize("side", [1, -1])
def test_a_well_that_the_band_leaves_in_doubt_is_named_as_possible(side):
    x = np.linspace(-2, 2, 100)
    reach = np.where(side * x < 0, 0.5, 0.1)
    facts = equilibria("x", x, drift(x), drift(x) - reach, drift(x) + reach)[::side]
    assert [fact["kind"] for fact in facts] == ["possible stable state", "stable state"]
    assert [fact["at"][0] for fact in facts] == pytest.approx([-side, side], abs=0.01)


def test_a_random_walk_has_no_stable_state_and_no_moving_level():
    random = np.random.default_rng(5)
    for _ in range(2):
        model = tm.Diffusion(density="euler")
        model.fit(np.arange(2000), random.normal(size=2000).cumsum(), verbose=0)
        assert "no clear stable state" in str(model.summary())
        assert np.ptp(model.curves()["mu"].estimate) < 0.05


def test_paths_and_forecasts_follow_the_state_and_return_from_far_away(well):
    x, t = well.data.x, well.data.t[:1000]
    assert well.simulate(t, 0.0, 200, seed=0)[:, 300:].std() == pytest.approx(x.std(), rel=0.05)
    assert np.abs(well.simulate(t, [-100, 100], 2, seed=0)[:, -1]).max() < 3
    last = well.forecast(600, paths=300, seed=0).iloc[-1]
    np.testing.assert_allclose([last.lower, last.upper], np.quantile(x, [0.025, 0.975]), atol=0.2)


def test_paths_with_uncertain_parameters_have_the_error_of_the_shape(well):
    edge, t = band(well, "mu").iloc[-5], 200 + DT * np.arange(2)
    ends = well.simulate(t, edge.name, 4000, seed=0, noise=np.zeros((4000, 1)), parameter_uncertainty=True)[:, 1]
    # The band is wider by what the smoothing may hide. The level's error alone is a tenth of it.
    assert 0.5 < ends.std() / DT / ((edge.upper - edge.lower) / 3.92) < 1


def test_substeps_follow_the_state(well):
    starts, random = np.array([0.5, 1.6]), np.random.default_rng(0)
    mu, scale = (band(well, name).estimate for name in ("mu", "sigma"))
    x = np.tile(starts, (10_000, 1))
    for _ in range(50):
        shocks = random.normal(0, 0.005**0.5, x.shape)
        x += np.interp(x, mu.index, mu) * 0.005 + np.interp(x, scale.index, scale) * shocks
    step = Steps(np.full(2, 200.0), np.full(2, 0.25), x=starts)
    law = transitions.forward(view(well, density="moments", _pinned=COARSE), step)
    np.testing.assert_allclose(law.mean(), x.mean(axis=0), atol=0.02)
    np.testing.assert_allclose(law.stddev(), x.std(axis=0), rtol=0.08)


@pytest.mark.parametrize("count", [2, 264])
def test_a_compiled_table_is_read_as_numpy_reads_it(count):
    knots, values = np.random.default_rng(0).exponential(size=(2, count)).cumsum(axis=1)
    at = np.append(knots, np.linspace(-1, knots[-1] + 1, 1000))
    found = tf.function(interpolate, autograph=False, jit_compile=True)(knots, values[:, None], at)
    np.testing.assert_allclose(found[:, 0], np.interp(at, knots, values))


def test_files_follow_the_state(well, tmp_path):
    well.save(tmp_path / "m.keras")
    pd.testing.assert_frame_equal(tm.load(tmp_path / "m.keras").effects(), well.effects())
    well.export(tmp_path / "export")
    exported, x = tf.saved_model.load(tmp_path / "export"), np.array([-1.5, 0.5])
    t, mu = np.full(2, 200.0), learned(well, "mu", x)
    np.testing.assert_allclose(exported.parameters(t=t, x=x)["mu"], mu, atol=0.03)
    np.testing.assert_allclose(exported.predict(t=t, dt=0 * t + DT, x=x)["prediction"], x + mu * DT, atol=0.03 * DT)


def test_without_time_a_trend_is_not_followed():
    random, t = np.random.default_rng(0), np.arange(500.0)
    w = random.uniform(-2, 2, 500)
    model = tm.Regression(tm.Varying(inputs=["w"], time=False), tm.Constant())
    model.fit(tm.Trajectory(t, np.sin(w) + t / 1000 + random.normal(0, 0.1, 500), covariates={"w": w}), verbose=0)
    assert np.ptp(model.curves([0.0, 250.0, 1e4])["mean"].to_numpy(), axis=0).max() == 0
    table = band(model, "mean", "w")
    assert np.abs(table.estimate - np.sin(table.index) - 0.25).max() < 0.08


def test_a_network_receives_time_and_its_inputs_standardised(well):
    t, x, w = well.data.t[:200], well.data.x[:200], np.random.default_rng(0).normal(5, 3, 200)
    weights = keras.initializers.Constant([[0.1], [0.2], [0.4]])
    network = keras.layers.Dense(1, kernel_initializer=weights, trainable=False)
    model = tm.Diffusion(tm.Varying(network=network, inputs=[tm.STATE, "w"]), tm.Constant(), density="euler")
    model.adapt(data := tm.Trajectory(t, x, covariates={"w": w}))
    mu = 0.1 * (t[:-1] - t.mean()) / t.std() + sum(
        k * (v - v.mean()) / v.std() for k, v in [(0.2, x[:-1]), (0.4, w[:-1])]
    )
    np.testing.assert_allclose(model.predict(data), x[:-1] + mu * DT, atol=1e-7)
    table = band(model, "mu", "w")
    assert np.polyfit(table.index, table.estimate, 1)[0] == pytest.approx(0.4 / w[:-1].std())


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda curve: tm.Regression(curve), "do not depend on earlier"),
        (lambda curve: tm.BrownianMotion(curve, observation_noise=0.1), "hidden state"),
        (lambda curve: tm.BrownianMotion(curve, density="kessler"), "cannot follow"),
        (lambda curve: tm.BrownianMotion(correlation=curve), "only a Real, Positive or Interval"),
    ],
)
def test_what_cannot_follow_the_state_is_refused(make, words):
    with pytest.raises(tm.InputError, match=words):
        make(tm.Varying(inputs=[tm.STATE]))
