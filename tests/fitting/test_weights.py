"""The weights are the model: after any kind of fit, in any kind of loop."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras.layers import Dense
from scipy import stats

import tfp_markov as tm

T = np.linspace(0, 1, 2001)
NOISE = np.random.default_rng(0).standard_normal(2000)
STEP, WAVE = np.where(T < 0.4, 0.5, 1.5), np.exp(0.6 * np.sin(6 * T))


def path(sigma):
    return np.append(0.0, np.cumsum(sigma[:-1] * NOISE * np.sqrt(T[1])))


def inputs(x):
    return {"t": T[:-1], "dt": np.diff(T), "x": x[:-1]}


def error(model, truth):
    return np.sqrt(np.mean(np.log(model.curves()["sigma", "estimate"] / truth) ** 2))


def covered(model, truth):
    band = model.curves()["sigma"]
    return ((band["lower"] <= truth) & (truth <= band["upper"])).mean()


def fitted(truth=STEP, **curves):
    model = tm.BrownianMotion(**curves)
    model.fit(T, path(truth), verbose=0)
    return model


def test_the_weights_of_a_default_fit_are_its_numbers_and_nothing_else():
    x = path(np.full(2001, 0.7))
    model = tm.BrownianMotion(0.0, tm.Constant())
    model.fit(T, x)
    assert model.get_weights() == pytest.approx([np.log(np.mean(np.diff(x) ** 2) / T[1]) / 2])
    model.set_weights([np.log([2.0])])
    expected = stats.norm.logpdf(np.diff(x), 0, 2 * np.sqrt(T[1]))
    assert model.evaluate(T, x) == pytest.approx(-expected.mean())
    assert model.report.log_likelihood == pytest.approx(expected.sum())
    # The band knows that the data point elsewhere.
    assert model.curves()["sigma", "estimate"].iloc[0] == pytest.approx(2) and covered(model, 0.7) == 1
    with pytest.raises(tm.InputError, match=r"shapes \[\(1,\)\], but got \[\(2,\)\]"):
        model.set_weights([np.zeros(2)])


def test_a_curve_is_all_in_its_variable():
    sigma = tm.Varying()
    model = fitted(mu=0.0, sigma=sigma)
    assert model.weights == sigma.weights and len(model.weights) == 1
    sigma.weights[0].assign(0 * sigma.weights[0])
    np.testing.assert_allclose(model.curves()["sigma", "estimate"], 1.0, rtol=1e-3)


def test_gradients_reach_a_network_and_match_finite_differences():
    keras.utils.set_random_seed(0)
    network = keras.Sequential([Dense(3, "tanh", dtype="float64"), Dense(1, dtype="float64")])
    network.dtype_policy = "float64"
    model, x = tm.BrownianMotion(sigma=tm.Varying(network=network)), path(WAVE)
    model.adapt(T, x)

    @tf.function
    def loss():
        return -tf.reduce_mean(model(inputs(x)).log_prob(x[1:]))

    with tf.GradientTape() as tape:
        value = loss()
    assert len(model.trainable_weights) == 5
    for weight, gradient in zip(model.trainable_weights, tape.gradient(value, model.trainable_weights)):
        start, direction, sides = weight.numpy(), np.random.default_rng(0).normal(size=weight.shape), []
        for sign in (1, -1, 0):
            weight.assign(start + sign * 1e-5 * direction)
            sides.append(float(loss()))
        assert np.vdot(gradient, direction) == pytest.approx((sides[0] - sides[1]) / 2e-5, rel=1e-4, abs=1e-8)


def test_tensors_give_the_distribution_of_the_data_in_a_graph_at_full_precision():
    days = pd.bdate_range("2020-01-01", periods=2001)
    data, model = tm.Trajectory(days, 1e6 + 0.01 * path(WAVE) / np.sqrt(T[1])), tm.BrownianMotion()
    model.fit(data)
    steps = model.steps(data)
    given = {name: tf.constant(getattr(steps, name)) for name in ("t", "dt", "span", "x")}
    graph = tf.function(lambda given, y: model(given).log_prob(y), reduce_retracing=True)
    for rows in (slice(None), slice(7), slice(9)):
        found = graph({name: tensor[rows] for name, tensor in given.items()}, steps.y[rows])
        # A graph may add in another order. The last bit of a mean near 1e6 is 1e-8 of a standard deviation.
        np.testing.assert_allclose(found, model(data).log_prob(steps.y)[rows], rtol=0, atol=1e-7)
    with pytest.raises(tm.InputError, match="'dt' is missing"):
        model({"t": steps.t, "x": steps.x})
    with pytest.raises(tm.InputError, match="x must have the shape"):
        model(given | {"x": np.zeros((2000, 2))})


@pytest.mark.parametrize("rate", [0.001, 0.01])
def test_fine_tuning_goes_on_from_a_default_fit_and_keeps_its_jump(rate):
    model = fitted()
    before, weights, first = model.evaluate(T, path(STEP)), model.get_weights(), error(model, STEP)
    model.compile(keras.optimizers.Adam(rate), steps_per_execution=16)
    history = model.fit(T, path(STEP), epochs=10, batch_size=128, verbose=0).history
    assert history["loss"][0] == pytest.approx(before, abs=0.005)
    assert not any(map(np.array_equal, weights, model.get_weights()))
    assert error(model, STEP) < first + 0.02 and covered(model, STEP) > 0.9
    assert model.summary().to_dict()["curves"]["sigma"]["findings"][0]["time"] == pytest.approx(0.4, abs=0.02)


def test_fine_tuning_follows_a_loss_of_ones_own_and_leaves_a_bad_tick_out():
    x, model = path(WAVE), tm.BrownianMotion(0.0)
    x[1000] += 30
    model.fit(T, x)
    # This loss is least at twice the true scale.
    model.compile(keras.optimizers.Adam(0.01), lambda y, d: -d.log_prob(2 * y - d.mean()), steps_per_execution=16)
    model.fit(T, x, epochs=20, batch_size=128, verbose=0)
    assert error(model, 2 * WAVE) < 0.08


def test_an_optimizer_goes_on_from_a_fit_to_other_rows():
    model = fitted(WAVE)
    model.compile(keras.optimizers.SGD(1e-9))
    model.fit(T, path(WAVE), epochs=1, batch_size=1000, validation_split=0.2, verbose=0)
    assert error(model, WAVE[:1600]) < 0.06


@pytest.mark.parametrize("optimizer", [None, "adam"])
def test_a_curve_that_is_not_trainable_is_held(optimizer, tmp_path):
    model = fitted()
    before = model.curves()["sigma"]
    model.parameter_curves["sigma"].trainable = False
    model.save(tmp_path / "m.keras")
    model, x = tm.load(tmp_path / "m.keras"), path(STEP) + 9 * T
    model.compile(optimizer)
    model.fit(T, x, epochs=1, batch_size=2000, verbose=0)
    assert model.curves()["sigma"].equals(before) and len(model.trainable_weights) == 1
    precision = model.curves(T[1:] - T[1] / 2)["sigma", "estimate"] ** -2
    expected = np.average(np.diff(x) / T[1], weights=precision)
    assert model.curves()["mu", "estimate"].iloc[0] == pytest.approx(expected, rel=2e-3)
    model.trainable = False
    with pytest.raises(tm.InputError, match="Set trainable = True"):
        model.fit(T, x)


def test_a_held_curve_keeps_its_dates_in_another_model():
    prices = pd.Series(path(STEP), pd.date_range("2010-01-01", periods=2001))
    first = tm.BrownianMotion(0.0, sigma := tm.Varying())
    first.fit(prices)
    sigma.trainable = False
    second = tm.BrownianMotion(sigma=sigma)
    second.fit(prices[500:])
    pd.testing.assert_frame_equal(second.curves()["sigma"], first.curves()["sigma"][500:])


def test_the_batch_methods_train_test_and_predict():
    model, x = tm.BrownianMotion(0.0), path(WAVE)
    model.compile(keras.optimizers.Adam(0.05), metrics=["mae"])
    model.adapt(T, x)
    constant = -stats.norm.logpdf(np.diff(x), 0, np.sqrt(np.mean(np.diff(x) ** 2))).mean()
    assert model.train_on_batch(T, x) == pytest.approx([constant, np.abs(np.diff(x)).mean()], rel=1e-5)
    for _ in range(100):
        logs = model.train_on_batch(inputs(x), x[1:], return_dict=True)
    assert error(model, WAVE) < 0.07 and covered(model, WAVE) > 0.85
    assert model.test_on_batch(inputs(x), x[1:])[0] == pytest.approx(logs["loss"], abs=1e-4)
    model.compile("adam", loss=lambda y, d: tf.abs(y - d.mean()))
    assert model.test_on_batch(T, x, sample_weight=T) == pytest.approx(np.mean(np.abs(np.diff(x)) * T[1:]))
    for predicted in (model.predict_on_batch(inputs(x)), model.predict_on_batch((T, x))):
        np.testing.assert_array_equal(predicted, x[:-1])
    with pytest.warns(tm.FitWarning, match="adapt on all the data"):
        model.train_on_batch(T + 5, x)


@pytest.mark.parametrize("optimizer", [False, True])
def test_sample_weights_give_weighted_least_squares_whatever_their_size_and_the_rows_order(optimizer):
    weights, x = np.where(T[1:] < 0.2, 0, T[1:] ** 2), NOISE + 3 * T[1:]
    x[weights == 0] = 1e3
    mean, order = np.average(x, weights=weights), np.random.default_rng(0).permutation(2000)
    sandwich = np.sqrt(np.sum((weights * (x - mean)) ** 2)) / weights.sum()
    for size in (1e-4, 1e3):
        model = tm.Regression(tm.Constant(), tm.Constant())
        if optimizer:
            model.compile(keras.optimizers.SGD(0.1))
        model.fit(T[1:][order], x[order], sample_weight=size * weights[order], epochs=3, batch_size=2000, verbose=0)
        estimate, lower, upper = model.curves()["mean"].iloc[0]
        assert estimate == pytest.approx(mean, rel=1e-5) and upper - lower == pytest.approx(3.92 * sandwich, rel=0.1)
    losses = -model(T[1:]).log_prob(x).numpy()
    assert model.evaluate(T[1:], x, sample_weight=weights) == pytest.approx(np.mean(losses * weights))


def test_steps_of_no_weight_leave_a_curve_alone():
    spoiled, model = (T > 0.5) & (T < 0.55), tm.BrownianMotion(0.0)
    model.fit(T, path(np.where(spoiled, 9, WAVE)), sample_weight=np.where(spoiled, 0, 1 + T)[:-1])
    assert error(model, WAVE) < 0.06 and covered(model, WAVE) > 0.9


class Shifted(keras.Model):
    def __init__(self, process, **settings):
        super().__init__(**settings | {"dtype": "float64"})
        self.process, self.effect = process, Dense(1, use_bias=False, dtype="float64")

    def call(self, given):
        law = self.process({"t": given["t"]})
        return -law.log_prob(tf.cast(given["y"], tf.float64) - self.effect(given["z"])[:, 0])

    def get_config(self):
        return {"process": keras.saving.serialize_keras_object(self.process)}

    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config["process"]))


def mean_of(_, losses):
    return losses


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_larger_model_trains_and_saves_it(tmp_path):
    z = np.random.default_rng(1).standard_normal((2000, 1))
    given = {"t": T[1:], "z": z, "y": 0.3 * z[:, 0] + WAVE[1:] * NOISE}
    process = tm.Regression(0.0)
    process.adapt(given["t"], given["y"])
    model = Shifted(process)
    model.compile(keras.optimizers.Adam(0.02), mean_of, steps_per_execution=8, jit_compile=False)
    model.fit(
        tf.data.Dataset.from_tensor_slices((given, NOISE)).shuffle(2000, 0).batch(250),
        epochs=40,
        shuffle=False,
        verbose=0,
    )
    assert model.effect.kernel.numpy().item() == pytest.approx(0.3, abs=0.05)
    assert np.sqrt(np.mean(np.log(process.curves()["scale", "estimate"] / WAVE[1:]) ** 2)) < 0.08
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras", {"Shifted": Shifted, "mean_of": mean_of})
    np.testing.assert_array_equal(loaded(given), model(given))


def test_a_fit_to_fewer_columns_leaves_no_weights_behind():
    model = tm.BrownianMotion(0.0, tm.Constant(), correlation=tm.Constant())
    for values, count in ((NOISE.reshape(-1, 2), 3), (NOISE[:1000], 1)):
        model.fit(T[:1000], values.cumsum(axis=0))
        assert len(model.weights) == count


def test_a_forecast_takes_a_changed_constant_as_it_is():
    model = fitted(WAVE * 0 + 0.5, mu=0.0, sigma=tm.Constant())
    before = model.forecast(1)
    model.weights[0].assign(model.weights[0] + 1)
    after = model.forecast(1)
    assert (after["upper"] - after["lower"]).item() == pytest.approx(np.e * (before["upper"] - before["lower"]).item())


def test_adapt_restarts_the_optimizer_and_its_moving_average():
    model, x = fitted(WAVE * 0.2), path(WAVE * 0.2)
    model.compile(keras.optimizers.Adam(0.001, use_ema=True))
    model.fit(T, x, batch_size=500, epochs=1, verbose=0)
    model.fit(T[1:], x[1:], batch_size=500, epochs=1, verbose=0)
    assert model.curves()["sigma", "estimate"].mean() == pytest.approx(0.2 * WAVE.mean(), 0.1)
    model.adapt(T, x)
    assert model.optimizer.iterations == 0


def test_a_curve_that_was_held_on_new_data_forgets_its_old_posterior():
    model, x = fitted(WAVE), path(2 * WAVE)
    model.parameter_curves["sigma"].trainable = False
    model.fit(T, x)
    model.parameter_curves["sigma"].trainable = True
    model.compile(keras.optimizers.Adam(0.02), steps_per_execution=8)
    model.fit(T, x, epochs=15, batch_size=250, verbose=0)
    band = model.curves()["sigma"]
    assert error(model, 2 * WAVE) < 0.07 and (band["upper"] / band["lower"]).median() < 1.4


def test_fine_tuning_goes_on_in_a_rolling_window_of_dates():
    prices = pd.Series(100 * np.exp(path(STEP)), pd.bdate_range("2015-01-01", periods=len(T)))
    model = tm.BlackScholes()
    model.fit(prices[:-200])
    before = model.curves(prices.index[200:-200])["sigma", "estimate"]
    model.compile(keras.optimizers.SGD(1e-6))
    model.fit(prices[200:], epochs=1, batch_size=2000, verbose=0)
    assert np.abs(np.log(model.curves(before.index)["sigma", "estimate"] / before)).median() < 0.03

    steps = model.steps(prices)
    with pytest.raises(tm.InputError, match="'span' is missing"):
        model({"t": steps.t, "dt": steps.dt, "x": steps.x})
    with pytest.raises(tm.InputError, match="not dates"):
        model({"t": prices.index[:-1].values, "dt": steps.dt, "span": steps.span, "x": steps.x})
    with pytest.raises(tm.InputError, match="train_on_batch"):
        model.fit({"t": steps.t}, steps.y)


def test_compute_loss_holds_the_prior_as_any_regularizer():
    model, x = tm.BrownianMotion(0.0), path(WAVE)
    model.adapt(T, x)
    model.weights[0].assign(model.weights[0] + 0.1)
    law, (centre, precision) = model(inputs(x)), model.parameter_curves["sigma"].fits[0].prior
    prior = precision @ (model.weights[0].numpy() - centre) ** 2 / 2
    plain = -stats.norm(x[:-1], law.stddev()).logpdf(x[1:]).mean()
    assert prior > 0.01 and float(model.compute_loss(inputs(x), x[1:], law)) == pytest.approx(plain + prior)


def test_inputs_that_float32_has_spoiled_are_refused():
    model, x = tm.BrownianMotion(0.0), 1e6 + path(WAVE)
    model.adapt(T, x)
    rounded = inputs(x.astype("float32").astype(float))
    assert np.isfinite(tf.function(lambda given: model(given).mean())(inputs(x))).all()
    with pytest.raises(tm.InputError, match="rounded to float32"):
        model(rounded)
    with pytest.raises(tf.errors.InvalidArgumentError, match="rounded to float32"):
        tf.function(lambda given: model(given).mean())(rounded)


def test_a_model_from_outside_a_strategy_is_not_compiled_in_it():
    model = fitted()
    with tf.distribute.MirroredStrategy().scope(), pytest.raises(tm.InputError, match="within the scope"):
        model.compile("adam")
