import keras
import numpy as np
import pytest
from keras.layers import Dense

import tfp_markov as tm

T = np.linspace(0, 1, 1000)
U = (T - T.mean()) / T.std()
NOISE, LOAD = np.random.default_rng(0).standard_normal((2, 1000))


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)  # first weights and the order of batches depend on it


def compiled(model, rate=0.02, **settings):
    model.compile(keras.optimizers.Adam(rate), steps_per_execution=64, **settings)
    return model


def miss(band, truth):
    """The root mean square error, and the share of times at which the band holds the truth."""
    covered = (band["lower"] <= truth) & (truth <= band["upper"])
    return np.sqrt(np.mean((band["estimate"] - truth) ** 2)), covered.mean()


def test_a_linear_network_gets_the_estimate_and_the_band_of_least_squares():
    network, x = Dense(1), 3 + 2 * U + NOISE
    model = compiled(tm.Regression(tm.Varying(network=network), 1.0), 0.05, loss=lambda y, d: -d.log_prob(y))
    model.fit(T, x, batch_size=1000, epochs=1, steps_per_epoch=256, verbose=0)
    band = model.curves()["mean"]
    np.testing.assert_allclose(band["estimate"], np.polyval(np.polyfit(U, x, 1), U), atol=2e-3)
    np.testing.assert_allclose(band["estimate"], network(U[:, None])[:, 0], atol=1e-5)
    np.testing.assert_allclose(band["upper"] - band["lower"], 2 * 1.96 * np.sqrt((1 + U**2) / 1000), rtol=0.03)
    assert model.report.effective_weights == pytest.approx(2, abs=0.01)
    assert model.report.log_likelihood == pytest.approx(-1000 * model.evaluate(T, x))


def test_a_shared_network_learns_uncompiled_on_prices_and_epoch_times_and_stays_shared(tmp_path):
    network = keras.Sequential([Dense(12, "tanh"), Dense(2)])
    mean, scale = 1e6 + 0.02 * np.sin(5 * T), 0.003 * np.exp(T)
    model = tm.Regression(tm.Varying(network=network), tm.Varying(network=network))
    model.fit(1.7e9 + 1000 * T, mean + scale * NOISE)
    assert model.optimizer is None and not model.compiled
    for name, truth, largest in (("mean", mean, 8e-4), ("scale", scale, 6e-4)):
        error, covered = miss(model.curves()[name], truth)
        assert error < largest and covered > 0.8
    model.save(tmp_path / "m.keras")
    loaded = tm.load(tmp_path / "m.keras")
    assert loaded.curves().equals(model.curves())
    assert loaded.parameter_curves["mean"].network is loaded.parameter_curves["scale"].network
    np.testing.assert_array_equal(loaded.parameter_curves["mean"].network(U[:, None]), network(U[:, None]))


def test_plain_curves_with_a_season_a_covariate_and_a_line_train_and_resume(tmp_path):
    mean, scale = np.sin(4 * T) + np.cos(2 * np.pi * T / 0.03), 0.3 * np.exp(T)
    data = tm.Trajectory(T, mean + 0.5 * (LOAD - LOAD.mean()) + scale * NOISE, covariates={"load": LOAD})
    model = compiled(tm.Regression(tm.Varying(0.03, "load"), tm.Linear()), 0.01, metrics=["mae"])
    first = model.fit(data, epochs=30, verbose=0).history
    assert first["mae"][-1] == pytest.approx(np.abs(scale * NOISE).mean(), rel=0.05)
    for name, truth, largest in (("mean", mean, 0.15), ("scale", scale, 0.05)):
        error, covered = miss(model.curves()[name], truth)
        assert error < largest and covered > 0.8
    model.save(tmp_path / "m.keras")
    loaded = tm.load(tmp_path / "m.keras")
    second = loaded.fit(data, initial_epoch=30, epochs=31, verbose=0).history
    assert second["loss"][0] == pytest.approx(first["loss"][-1], abs=0.02) and "mae" in second
    assert loaded.optimizer.iterations.numpy() == 31 * 32


def test_one_seed_gives_one_result_with_a_known_function_inside_the_steps():
    x = np.cumsum(NOISE * np.sqrt(T[1]) * (1 + T))

    def curves():
        keras.utils.set_random_seed(1)
        network = keras.Sequential([Dense(4, "tanh"), keras.layers.Dropout(0.1), Dense(1)])
        model = compiled(tm.BrownianMotion(np.sin, tm.Varying(network=network)))
        model.fit(T, x, epochs=5, verbose=0)
        return model.curves()

    first = curves()
    assert first.equals(curves()) and miss(first["sigma"], 1 + T)[0] < 0.2


def test_a_compiled_model_can_go_on_to_other_data():
    model = compiled(tm.Regression(tm.Varying(), 1.0), 0.01)
    for size, level in ((1000, 0.0), (100, 1e4)):
        model.fit(T[:size], level + NOISE[:size], epochs=1, verbose=0)
    assert len(model.trainable_weights) == 1 and miss(model.curves()["mean"], 1e4)[0] < 0.3


def test_a_network_that_cannot_follow_the_data_warns():
    with pytest.warns(tm.FitWarning, match="mean still missing changes"):
        tm.Regression(tm.Varying(network=Dense(1)), 1.0).fit(T, np.sin(20 * T) + NOISE, epochs=1)


def test_a_diverging_fit_is_an_error_and_restores_the_network():
    (network := Dense(1)).build((None, 1))
    model = tm.Regression(0.0, tm.Varying(network=network))
    model.compile(keras.optimizers.SGD(1e6))
    before = network.get_weights()
    with pytest.raises(tm.FitError, match="Lower the learning rate"):
        model.fit(T, NOISE, epochs=3, verbose=0)
    assert all(map(np.array_equal, before, network.get_weights())) and model.data is None


def test_what_cannot_be_trained_is_refused():
    with pytest.raises(tm.InputError, match=r"has 3 output\(s\), but needs 1, for scale"):
        tm.Regression(0.0, tm.Varying(network=Dense(3))).fit(T, NOISE)
    with pytest.raises(tm.InputError, match="must be a Keras layer"):
        tm.Varying(network=np.sin)
    with pytest.raises(tm.InputError, match="cannot score a distribution"):
        tm.Regression().compile("adam", "mse")


def test_an_optimizer_keeps_the_levels_of_series():
    series = np.arange(1000) % 5
    model = compiled(tm.Regression(tm.Varying(random_effect=True), 0.3), 0.01)
    model.fit(tm.Trajectory(T, np.sin(4 * T) + series - 2 + 0.3 * NOISE, id=series), epochs=20, verbose=0)
    (effect,) = model.summary().to_dict()["random_effects"]
    assert np.diff([own["estimate"] for own in effect["series"].values()]) == pytest.approx(1, abs=0.1)
    error, covered = miss(model.curves()["mean"], np.sin(4 * T))
    assert error < 0.06 and covered == 1
