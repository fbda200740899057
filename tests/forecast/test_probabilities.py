import numpy as np
import pytest
import tensorflow_probability as tfp
from scipy import stats

from tfp_markov.distributions.elastic import Elastic
from tfp_markov.forecast.probabilities import mixture_quantiles

WEIGHTS, LEVELS = np.array([0.3, 0.7]), np.array([0.001, 0.025, 0.29, 0.31, 0.9, 0.9999])


@pytest.mark.parametrize("apart", [0.0, 1.0, 50.0])
def test_quantiles_of_a_mixture_invert_its_cdf(apart):
    # Two steps, of which the second lies higher by 3.
    law = tfp.distributions.Normal(np.array([0, 3, apart, apart + 3]), np.repeat([0.2, 1.0], 2))
    for found in (mixture_quantiles(law, WEIGHTS, 2, LEVELS, discrete=False) - [0, 3]).T:
        np.testing.assert_allclose(WEIGHTS @ stats.norm.cdf(found, [[0], [apart]], [[0.2], [1]]), LEVELS, rtol=1e-5)


def test_quantiles_of_states_are_exact():
    masses = np.array([[0.05, 0.95, 0.0], [0.0, 0.01, 0.99]])
    law = tfp.distributions.FiniteDiscrete(np.array([-1.5, 2.0, 7.0]), probs=masses)
    # Together the states have the probabilities 0.015, 0.292 and 0.693.
    assert mixture_quantiles(law, WEIGHTS, 1, LEVELS, discrete=True).ravel().tolist() == [-1.5, 2, 2, 7, 7, 7]


@pytest.mark.parametrize("law", [Elastic(np.full(2, 2.0), 0.01, -0.5), Elastic(np.full(2, 2.0), 0.01, 0.3)])
def test_quantiles_need_only_a_cdf(law):
    found = mixture_quantiles(law, WEIGHTS, 1, LEVELS, discrete=False)
    np.testing.assert_allclose([law.cdf(np.tile(one, 2))[0] for one in found], LEVELS, rtol=1e-5)
