import numpy as np

import tfp_markov as tm
from tfp_markov.transitions import count_pieces


def test_only_a_function_that_jumps_needs_the_most_pieces():
    def pieces(sigma):
        model = tm.BrownianMotion(0.0, sigma)
        steps = model.steps((np.arange(20.0), np.zeros(20)))
        return count_pieces(model.parameter_curves.values(), steps)

    assert pieces(lambda t: np.exp(0.7 * np.cos(t / 4))) == 256
    assert pieces(lambda t: 1 + (t > 3.3)) == 16384
