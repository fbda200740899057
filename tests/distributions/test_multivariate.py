import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfp_markov.distributions import tfd
from tfp_markov.distributions.information import coordinates
from tfp_markov.distributions.multivariate import marginal
from tfp_markov.distributions.noise import exponential, multivariate


def moments(size):
    random = np.random.default_rng(size)
    mixing = random.normal(size=(size, size + 3))
    return random.normal(size=size), mixing @ mixing.T


def reference(mean, covariance, df):
    if df is None:
        return stats.multivariate_normal(mean, covariance, seed=0)
    return stats.multivariate_t(mean, covariance * (1 - 2 / df), df, seed=0)


@pytest.mark.parametrize("df", [None, 4.5])
@pytest.mark.parametrize("size", [2, 3, 8])
def test_density_covariance_and_marginal_are_scipy_s(size, df):
    mean, covariance = moments(size)
    noise = multivariate(tf.constant(mean), tf.constant(np.linalg.cholesky(covariance)), df and np.array([df]))
    x = reference(mean, covariance, df).rvs(4)
    np.testing.assert_allclose(noise.log_prob(x), reference(mean, covariance, df).logpdf(x))
    np.testing.assert_allclose(noise.covariance(), covariance)
    x[:, 0] = np.nan
    expected = reference(mean[1:], covariance[1:, 1:], df).logpdf(x[:, 1:])
    np.testing.assert_allclose(marginal(noise, ~np.isnan(x)).log_prob(x), expected)
    np.testing.assert_allclose(exponential(noise).log_prob(np.exp(x)), expected - x[:, 1:].sum(axis=1))


def test_exponential_has_the_lognormal_mean():
    mean, covariance = moments(2)
    prices = exponential(multivariate(tf.constant(mean), tf.constant(np.linalg.cholesky(covariance))))
    np.testing.assert_allclose(prices.mean(), stats.lognorm(np.sqrt(np.diag(covariance)), scale=np.exp(mean)).mean())


@pytest.mark.parametrize(
    ("size", "family", "variant"),
    [
        (2, "normal", "plain"),
        (3, "student", "plain"),
        (9, "normal", "plain"),
        (9, "student", "gaps"),
        (3, "student", "outcome"),
        (8, "independent", "plain"),
    ],
)
def test_information_is_the_covariance_of_the_scores(size, family, variant):
    count, random = 20_000, np.random.default_rng(0)
    mean, covariance = moments(size)
    # Each of four parameters moves the mean, the factor and the degrees of freedom in a direction of its own.
    to_mean, to_factor = random.normal(size=(4, size)), np.tril(random.normal(size=(4, size, size))) / 2
    to_mean[3] = to_factor[3] = 0
    theta = tf.zeros([count, 4], tf.float64)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(theta)
        location = mean + theta @ to_mean
        factor = np.linalg.cholesky(covariance) + tf.tensordot(theta, to_factor, 1)
        noise = multivariate(location, factor, 5 + theta[:, 3:] if family == "student" else None)
        if family == "independent":
            noise = tfd.Independent(tfd.Normal(location, tf.linalg.diag_part(factor)), 1)
        x = tf.stop_gradient(noise.sample(seed=(0, 0)))
        observed = tf.constant(random.random((count, size)) < 0.6) if variant == "gaps" else None
        noise = marginal(noise, observed, x if variant == "outcome" else None)
        log_prob, axes = noise.log_prob(x), coordinates(noise)
    scores = tape.gradient(log_prob, theta).numpy()
    roots = np.vstack([tape.gradient(axis.value, theta) * np.sqrt(axis.information)[:, None] for axis in axes])
    unit = np.maximum(np.linalg.norm(scores, axis=0), 1e-9)
    np.testing.assert_allclose(*((rows / unit).T @ (rows / unit) for rows in (roots, scores)), atol=0.1)
    assert len(axes) <= 14
