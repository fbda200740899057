import numpy as np
import pytest
from scipy.optimize import minimize

from tfp_markov.forecast import filtering

PRIOR = np.array([0.3, 5.0, 0.6, 40.0])


def covariance(t, prior=PRIOR):
    gaps = np.abs(t[:, None] - t)
    return prior[0] ** 2 * np.exp(-gaps / prior[1]) + prior[2] ** 2 * (1 + gaps / prior[3]) * np.exp(-gaps / prior[3])


def test_normal_observations_give_the_gaussian_process_posterior():
    random = np.random.default_rng(0)
    gaps = random.exponential(size=600) * (random.random(600) < 0.9)
    prior = covariance(np.cumsum(gaps))
    y = random.multivariate_normal(np.zeros(600), prior + 0.25 * np.eye(600))
    belief = filtering.run(-((y[:, None] - filtering.GRID) ** 2) / 0.5, gaps, PRIOR)
    gain = np.linalg.solve(prior + 0.25 * np.eye(600), prior[-1])
    assert belief.value[-1] == pytest.approx(gain @ y, abs=1e-8)
    assert belief.variance[-1] == pytest.approx(prior[-1, -1] - gain @ prior[-1], abs=1e-8)


def test_drawn_paths_have_the_prior_covariance():
    gaps, start = np.array([1.0, 0.0, 4.0, 50.0]), filtering.Belief.stationary(PRIOR[:, None])
    paths = filtering.draw(start, gaps, PRIOR, 50_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.cov(paths.T), covariance(np.cumsum(gaps)), atol=0.01)


def test_the_tuned_prior_is_as_likely_as_the_best_gaussian_process():
    random = np.random.default_rng(1)
    t = np.cumsum(gaps := random.exponential(size=200) * (random.random(200) < 0.9))
    y = np.sin(t / 8) + 0.5 * random.standard_normal(200)

    def loss(log_prior):
        matrix = covariance(t, np.exp(log_prior)) + 0.25 * np.eye(200)
        return (np.linalg.slogdet(matrix)[1] + y @ np.linalg.solve(matrix, y)) / 2

    found = np.log(filtering.tune(-((y[:, None] - filtering.GRID) ** 2) / 0.5, gaps, 0.7))
    assert loss(found) < minimize(loss, np.log([0.1, 10, 0.7, 8]), method="L-BFGS-B", tol=1e-4).fun + 0.5
