import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import integrate, stats

import tfp_markov as tm
from tfp_markov.distributions.information import coordinates
from tfp_markov.distributions.multivariate import marginal
from tfp_markov.distributions.noise import multivariate, univariate
from tfp_markov.forecast.probabilities import locate

FACTOR = np.array([[2.0, 0.0], [-0.6, 0.8]])


@pytest.mark.parametrize(("df", "skewness"), [(4.5, -0.4), (30.0, 0.7)])
def test_moments_cdf_and_draws_follow_from_the_density(df, skewness):
    law, x = univariate(np.float64(1), np.float64(2), df, skewness), 1 + np.sinh(np.linspace(-9, 9, 40_001))
    density = law.prob(x).numpy()
    assert [integrate.simpson(density * (x - 1) ** k, x=x) for k in range(3)] == pytest.approx([1, 0, 4], abs=1e-5)
    np.testing.assert_allclose(law.cdf(x), integrate.cumulative_simpson(density, x=x, initial=0), atol=1e-7)
    np.testing.assert_allclose(law.cdf(law.quantile([1e-6, 0.4, 0.99])), [1e-6, 0.4, 0.99])
    assert stats.kstest(law.sample(20_000, seed=(0, 0)), lambda x: law.cdf(x).numpy()).pvalue > 0.01
    # The halves are those of a Student-t, and the mode parts them by the skewness.
    assert float(law.cdf(x[density.argmax()])) == pytest.approx((1 - skewness) / 2, abs=1e-3)
    plain = univariate(np.float64(1), np.float64(2), df, 0.0)
    np.testing.assert_allclose(plain.log_prob(x), stats.t.logpdf(x, df, 1, 2 * np.sqrt(1 - 2 / df)))


def test_vector_has_the_scalar_margin_and_uniform_conditionals():
    law = multivariate(tf.zeros([1, 2], tf.float64), tf.constant(FACTOR), np.array([6.0]), np.array([-0.4, 0.2]))
    first, second = np.array([-3.0, 0.5]), np.sinh(np.linspace(-7, 7, 4001))
    joint = law.prob(np.stack(np.broadcast_arrays(first[:, None], second), -1)).numpy()
    margin = univariate(np.float64(0), np.float64(2), 6.0, -0.4).prob(first)
    np.testing.assert_allclose(integrate.simpson(joint, x=second), margin, rtol=1e-5)
    model = tm.Regression(0.0, [2.0, 1.0], -0.6, noise="skew-student", df=6.0, skewness=[-0.4, 0.2])
    for draws in (law.sample(20_000, seed=(0, 0)).numpy()[:, 0], model.simulate(np.arange(20_000), seed=0)[0]):
        np.testing.assert_allclose(np.cov(draws.T), FACTOR @ FACTOR.T, rtol=0.12)
        assert stats.kstest(locate(law, draws, False, None)[0], "uniform").pvalue.min() > 0.01
    np.testing.assert_allclose(marginal(law, np.array([True, False])).prob(np.c_[first, [np.nan] * 2]), margin)


@pytest.mark.parametrize(("width", "tolerance"), [(1, 0.05), (2, 0.25)])
def test_information_is_the_covariance_of_the_scores(width, tolerance):
    theta = tf.zeros([40_000, 4], tf.float64)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(theta)
        mean, sd, df, skewness = tf.unstack(theta + np.array([0.0, 2.0, 6.0, -0.3]), axis=1)
        law = univariate(mean, sd, df, skewness)
        if width > 1:
            law = multivariate(mean[:, None] * [1, 1], sd[:, None, None] * FACTOR, df[:, None], skewness[:, None])
        log_prob, axes = law.log_prob(tf.stop_gradient(law.sample(seed=(0, 0)))), coordinates(law)
    scores = tape.gradient(log_prob, theta).numpy()
    roots = np.vstack([tape.gradient(axis.value, theta) * np.sqrt(axis.information)[:, None] for axis in axes])
    unit = np.linalg.norm(scores, axis=0)
    np.testing.assert_allclose(*((rows / unit).T @ (rows / unit) for rows in (roots, scores)), atol=tolerance)


def test_skewed_prices_are_recovered_saved_and_exported(tmp_path):
    t, truth = np.arange(4000) / 250, {"mu": 0.1, "sigma": 0.3, "df": 6.0, "skewness": -0.4}
    prices = tm.BlackScholes(noise="skew-student", **truth).simulate(t, 100.0, seed=0)[0]
    model = tm.BlackScholes(sigma=tm.Constant(), noise="skew-student")
    model.fit(t, prices)
    model.save(tmp_path / "model.keras")
    found = tm.load(tmp_path / "model.keras").curves(level=0.99).iloc[0]
    assert all(found[name, "lower"] < value < found[name, "upper"] for name, value in truth.items())
    assert found["skewness", "upper"] - found["skewness", "lower"] < 0.12
    model.export(tmp_path / "export")
    exported = tf.saved_model.load(tmp_path / "export").log_prob(t[:-1], np.diff(t), prices[:-1], prices[1:])
    np.testing.assert_allclose(exported["log_prob"], model(t, prices).log_prob(prices[1:]))


def test_regression_interval_leans_with_the_noise():
    model = tm.Regression(1.0, 2.0, noise="skew-student", df=6.0, skewness=-0.5)
    values, row = pd.Series(model.simulate(np.arange(20_000), seed=0)[0]), model.predict_interval([0.0], 0.9).iloc[0]
    assert [row["lower"], row["upper"]] == pytest.approx(values.quantile([0.05, 0.95]).tolist(), abs=0.1)
