"""The package's own one-dimensional distributions, against SciPy and finite differences."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, stats

from tfp_markov.distributions import tfd
from tfp_markov.distributions.elastic import Elastic
from tfp_markov.distributions.gamma import InverseNoncentralGamma, NoncentralGamma
from tfp_markov.distributions.information import coordinates
from tfp_markov.distributions.jumps import NormalWithJumps
from tfp_markov.distributions.milstein import Milstein


@pytest.fixture(scope="module")
def gammas():
    """Shapes, counts and outcomes from near zero to far into the Normal limit."""
    random = np.random.default_rng(0)
    shape, count = 10 ** random.uniform(-1.3, 3, 2000), 10 ** random.uniform(-3, 6, 2000)
    return shape, count, random.noncentral_chisquare(2 * shape, 2 * count)


def test_noncentral_gamma_is_scipys_noncentral_chi_squared(gammas):
    shape, count, x = gammas
    ours, reference = NoncentralGamma(shape, count, 2.0), stats.ncx2(2 * shape, 2 * count)
    known = np.isfinite(reference.logpdf(x))
    assert known.mean() > 0.9 and np.isfinite(ours.log_prob(x)).all()
    np.testing.assert_allclose(ours.log_prob(x)[known], reference.logpdf(x)[known], atol=1e-8)
    np.testing.assert_allclose(ours.cdf(x), reference.cdf(x), atol=2e-7)
    np.testing.assert_allclose(reference.cdf(ours.quantile(0.1)), 0.1, atol=2e-7)
    np.testing.assert_allclose(ours.stddev(), reference.std())
    assert stats.kstest(reference.cdf(ours.sample(seed=(0, 1))), "uniform").pvalue > 1e-3


def test_noncentral_gamma_reaches_its_limits():
    x = 1e14 + np.sqrt(2e14) * np.array([-2.0, 0, 3])
    np.testing.assert_allclose(
        NoncentralGamma(3.0, 1e14, 1.0).log_prob(x), stats.norm.logpdf(x, 1e14, np.sqrt(2e14)), atol=1e-5
    )
    shapes = np.array([0.01, 2, 500])
    np.testing.assert_allclose(NoncentralGamma(shapes, 0.0, 1.0).log_prob(shapes), stats.gamma.logpdf(shapes, shapes))


@pytest.mark.parametrize("argument", range(3))
def test_noncentral_gamma_gradient(gammas, argument):
    def log_prob(shift):
        arguments = [gammas[0], gammas[1], 2.0]
        arguments[argument] *= tf.exp(shift)
        return NoncentralGamma(*arguments).log_prob(gammas[2])

    shift = tf.zeros(2000, tf.float64)
    with tf.GradientTape() as tape:
        tape.watch(shift)
        value = log_prob(shift)
    difference = (log_prob(shift + 1e-6) - log_prob(shift - 1e-6)) / 2e-6
    np.testing.assert_allclose(tape.gradient(value, shift), difference, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("shape", "count"), [(2.05, 0.01), (3.0, 4.0), (50.0, 3000.0)])
def test_mean_of_the_reciprocal(shape, count):
    events = np.arange(6000)
    expected = stats.poisson.pmf(events, count) @ (1 / (shape + events - 1)) / 0.5
    assert float(InverseNoncentralGamma(NoncentralGamma(shape, count, 0.5)).mean()) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("bend", [0.0, 0.1, -0.4, 2.0])
def test_milstein_has_full_support_and_the_moments_of_its_quantiles(bend):
    law, z = Milstein(1.0, 2.0, bend), np.linspace(-7, 7, 20001)
    x = law.quantile(stats.norm.cdf(z)).numpy()
    mean, square = (integrate.simpson(x**power * stats.norm.pdf(z), x=z) for power in (1, 2))
    np.testing.assert_allclose([law.mean(), law.stddev()], [mean, np.sqrt(square - mean**2)], atol=1e-6)
    np.testing.assert_allclose(law.cdf(x), stats.norm.cdf(z), atol=1e-12)
    assert np.isfinite(law.log_prob([-1e3, 1e3])).all()


@pytest.mark.parametrize("count", [0.0, 0.02, 3.0, 400.0])
def test_jumps_sum_over_every_count(count):
    law, jumps = NormalWithJumps(0.1, 0.04, count, -0.1, 0.09), np.arange(1000)[:, None]
    x = law.mean().numpy() + law.stddev().numpy() * np.linspace(-3, 3, 7)
    given = stats.norm(0.1 - 0.1 * jumps, np.sqrt(0.04 + 0.09 * jumps))
    np.testing.assert_allclose(law.prob(x), (stats.poisson.pmf(jumps, count) * given.pdf(x)).sum(0), rtol=1e-7)
    np.testing.assert_allclose(law.cdf(x), (stats.poisson.pmf(jumps, count) * given.cdf(x)).sum(0), rtol=1e-7)


@pytest.mark.parametrize("power", [0.5, -0.5])
def test_elastic_matches_a_fine_simulation(power):
    random, x = np.random.default_rng(0), np.ones(5000)
    for _ in range(1000):
        if power > 0:
            x = np.maximum(x + np.sqrt(x / 1000) * random.normal(size=len(x)), 0)
        else:
            # The reciprocal follows dY = dt + sqrt(Y) dW, which Euler's scheme takes far better.
            x = np.abs(x + 1 / 1000 + np.sqrt(x / 1000) * random.normal(size=len(x)))
    x, law = 2 * (x if power > 0 else 1 / x), Elastic(2.0, 1.0, power)
    grid = np.linspace(0, 8, 17)
    for draws in (x, law.sample(5000, seed=(0, 1)).numpy()):
        np.testing.assert_allclose(law.cdf(grid), (draws[:, None] <= grid).mean(0), atol=0.025)
    grid = np.exp(np.linspace(-20, 20, 4001))
    density = np.nan_to_num(law.prob(grid)) * grid
    assert float(density.sum() / 100 + law.prob(0.0)) == pytest.approx(1, abs=1e-6)
    assert density @ grid / 100 == pytest.approx(float(law.mean()), rel=1e-6)


def test_elastic_tends_to_the_log_normal():
    x = np.array([0.8, 1.0, 1.3])
    expected = stats.lognorm.logpdf(x, 0.1, scale=np.exp(-0.005))
    for power in (1e-5, -1e-5):
        np.testing.assert_allclose(Elastic(1.0, 0.01, power).log_prob(x), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "arguments", "tolerance"),
    [
        (tfd.Gamma, (1.5, 2.0), 0.05),
        (tfd.Beta, (1.5, 4.0), 0.05),
        (NoncentralGamma, (4.0, 30.0, 0.5), 0.05),
        # Near zero the rule is only rough.
        (NoncentralGamma, (0.3, 0.5, 0.5), 0.7),
        (Elastic, (2.0, 0.01, 0.4), 0.1),
    ],
)
def test_information_is_the_variance_of_the_score(family, arguments, tolerance):
    values = [tf.fill([40_000], np.float64(argument)) for argument in arguments]
    x = family(*values).sample(seed=(0, 1))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(values)
        law = family(*values)
        log_prob, axes = law.log_prob(x), coordinates(law)
    for value in values:
        slopes = [tape.gradient(axis.value, value, unconnected_gradients="zero") for axis in axes]
        information = sum(axis.information * slope**2 for axis, slope in zip(axes, slopes))
        assert float(information[0]) == pytest.approx(np.var(tape.gradient(log_prob, value)), rel=tolerance)


@pytest.mark.parametrize(("count", "x"), [(1 / 252, -0.8), (1 / 252, 0.3), (100.0, -0.5)])
def test_jumps_reach_a_value_that_takes_an_unlikely_number_of_them(count, x):
    jumps, noise = np.arange(1000), 0.2**2 / 252
    terms = stats.poisson.logpmf(jumps, count) + stats.norm.logpdf(x, -0.05 * jumps, np.sqrt(noise + 0.02**2 * jumps))
    found = NormalWithJumps(0.0, noise, count, -0.05, 0.02**2).log_prob(np.float64(x))
    assert float(found) == pytest.approx(np.logaddexp.reduce(terms), abs=1e-3)
