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
