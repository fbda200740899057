import numpy as np
import pytest
from scipy import stats

from tfp_markov.simulation.noise import Noise


def test_noise_is_white_and_normal_into_the_tails():
    z = Noise(np.random.default_rng(0)).take(2**21, 1, 1).ravel().astype(float)
    assert stats.kstest(z, "norm").pvalue > 0.001
    assert np.sum(abs(z) > 4) == pytest.approx(2 * stats.norm.sf(4) * len(z), rel=0.35)
    for series in (z, z**2 - 1):
        correlation = np.fft.irfft(abs(np.fft.rfft(series)) ** 2)
        assert abs(correlation[1:] / correlation[0]).max() < 6 / len(z) ** 0.5


def test_blocks_do_not_change_the_stream():
    noise = Noise(np.random.default_rng(0))
    blocks = np.concatenate([noise.take(steps, 7, 3) for steps in (1, 5000, 2, 4997)])
    assert np.array_equal(blocks, Noise(np.random.default_rng(0)).take(10_000, 7, 3))


@pytest.mark.parametrize("shape", [0.3, 1.0, 1.5, 22.0, 1e6, 1e9])
def test_gamma_numbers_follow_their_law_into_both_tails(shape):
    values = Noise(np.random.default_rng(0)).gamma(np.full((2000, 1), shape), (2000, 1000)).ravel().astype(float)
    assert stats.kstest(values, "gamma", (shape,)).pvalue > 0.001
    low, high = stats.gamma.ppf([2e-4, 1 - 2e-4], shape)
    assert [np.sum(values < low), np.sum(values > high)] == pytest.approx([400, 400], rel=0.2)


def test_each_gamma_number_may_have_its_own_shape():
    shapes = np.random.default_rng(1).uniform(1, 9, (500, 400))
    values = Noise(np.random.default_rng(0)).gamma(shapes, shapes.shape)
    assert stats.kstest(stats.gamma.cdf(values, shapes).ravel(), "uniform").pvalue > 0.001
