import numpy as np
import pytest

from tfp_markov.forecast import filtering

PRIOR = np.array([0.3, 5.0, 0.6, 40.0])


def covariance(t):
    gaps = np.abs(t[:, None] - t)
    return 0.3**2 * np.exp(-gaps / 5) + 0.6**2 * (1 + gaps / 40) * np.exp(-gaps / 40)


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
