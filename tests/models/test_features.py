"""Regression on features in place of time."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

import tfp_markov as tm


def draw(count, seed):
    """Features, values, and their true mean and scale. a and b interact, and d does nothing."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.uniform(-1, 1, (count, 4)), columns=list("abcd"))
    mean, scale = np.sin(3 * x.c) + x.a * x.b, 0.3 * np.exp(0.7 * x.c)
    return x, random.normal(mean, scale), mean, scale


@pytest.fixture(scope="module")
def model():
    model = tm.Regression()
    model.fit(*draw(600, 0)[:2])
    return model


def test_mean_scale_and_pair_are_found(model):
    x, y, mean, scale = draw(3000, 1)
    assert model.evaluate(x, y) < -stats.norm.logpdf(y, mean, scale).mean() + 0.03
    assert model.evaluate(x, y) == pytest.approx(-stats.norm.logpdf(y, model.predict(x), model(x).stddev()).mean())
    band, interval = model.curves(x)["mean"], model.predict_interval(x)
    assert np.mean((band.lower < mean) & (mean < band.upper)) > 0.9
    assert np.mean((interval.lower < y) & (y < interval.upper)) == pytest.approx(0.95, abs=0.015)
    summary = model.summary()
    assert [(pair["parameter"], pair["features"]) for pair in summary.to_dict()["pairs"]] == [("mean", ["a", "b"])]
    assert "time" not in str(summary) and "Pair in mean" in [
        panel.get_title("left") for panel in model.plot(parameters="mean").axes
    ]


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
def test_effects_are_predictions_with_the_others_at_their_means(model):
    means, effects = draw(600, 0)[0].mean(), model.effects()
    assert model.summary().to_dict()["curves"]["mean"]["typical"]["estimate"] == pytest.approx(model.predict(means)[0])
    for name in "abc":
        effect = effects.loc["mean", name].estimate
        rows = pd.DataFrame([means] * len(effect)).assign(**{name: effect.index})
        np.testing.assert_allclose(effect, model.predict(rows), atol=1e-9)


def test_effects_level_off_far_from_the_data(model):
    with pytest.warns(tm.FitWarning, match="c is 5 in row 1"):
        table = model.predict_interval(draw(1, 2)[0].iloc[[0, 0, 0]].assign(c=[0, 5, 5000]))
    np.testing.assert_allclose(table.iloc[1], table.iloc[2])


def test_features_go_by_name_or_by_position(model):
    x = draw(5, 2)[0]
    assert np.array_equal(model.predict(x.assign(other="text").iloc[:, ::-1]), model.predict(x.to_numpy()))
    for row in (x.iloc[3], x.iloc[3, ::-1], x.to_numpy()[3]):
        assert model.predict(row) == pytest.approx(model.predict(x)[3:4])
    for wrong, words in [(x[["a", "b"]], "takes the 4 features"), (x.assign(b=np.nan), "b is missing or infinite")]:
        with pytest.raises(tm.InputError, match=words):
            model.predict(wrong)


def test_saved_and_exported_models_take_features_alone(model, tmp_path):
    x = draw(5, 2)[0]
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert np.array_equal(loaded.predict(x), model.predict(x)) and str(loaded.summary()) == str(model.summary())
    loaded.export(tmp_path / "exported")
    served = tf.saved_model.load(tmp_path / "exported")
    assert np.allclose(served.predict(features=x.to_numpy())["prediction"], model.predict(x))
    assert np.allclose(served.parameters(x.to_numpy())["scale"], model(x).stddev())


def test_what_cannot_work_is_refused(model):
    x, y = draw(50, 3)[:2]
    for call, words in [
        (lambda: model.forecast(3), "knows no time"),
        (model.diagnose, "has no diagnose"),
        (lambda: tm.compare((x, y)), "name the models"),
        (lambda: model.evaluate(np.arange(50), y), "fitted to the features"),
        (lambda: tm.BrownianMotion().fit(x, y), "one time for each row"),
        (lambda: tm.Regression(tm.Varying(period=7)).fit(x, y), "cannot take period"),
        (lambda: tm.Regression().fit(x.assign(a="text"), y), "get_dummies"),
        (lambda: tm.Regression().fit(x, np.maximum(y, 0)), "exactly 0 in"),
    ]:
        with pytest.raises(tm.InputError, match=words):
            call()


def test_models_are_compared_by_evidence():
    x, y = draw(200, 6)[:2]
    comparison = tm.compare((x, y), {"flat": tm.Regression(scale=tm.Constant()), "varying": tm.Regression()})
    assert comparison.table.index[0] == "varying" and comparison.table.difference.iloc[1] < -5
    assert comparison.table.log_likelihood.iloc[0] == pytest.approx(-200 * comparison.best.evaluate(x, y))


def test_values_without_noise_are_followed():
    x = draw(200, 5)[0]
    (model := tm.Regression()).fit(x[:100], x.a[:100] - 2 * x.b[:100])
    assert np.allclose(model.predict(x), x.a - 2 * x.b, atol=1e-5) and not model.summary().to_dict()["pairs"]


def test_own_distribution():
    class Counts(tm.MarkovModel):
        parameters, order = {"rate": tm.Positive()}, 0

        def transition(self, step, p):
            return tfp.distributions.Poisson(p.rate)

    x, _, mean, _ = draw(1000, 4)
    (model := Counts()).fit(x, np.random.default_rng(4).poisson(np.exp(1 + mean)))
    assert np.std(np.log(model.predict(x)) - 1 - mean) < 0.1


def test_an_effect_goes_on_beyond_the_data_as_it_ends():
    temperature, (wind, noise) = np.linspace(-5, 35, 400), np.random.default_rng(0).normal(0, 50, (2, 400))
    model = tm.Regression(scale=tm.Constant())
    model.fit(pd.DataFrame({"temperature": temperature, "wind": wind}), 3 * (temperature - 17) ** 2 + noise)
    load = np.ravel(model.predict(pd.DataFrame({"temperature": [-10, -5, 35, 40], "wind": 0})))
    assert np.diff(load)[::2] / 5 == pytest.approx([6 * (-5 - 17), 6 * (35 - 17)], rel=0.3)
