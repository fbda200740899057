import numpy as np
import pytest

import tfp_markov as tm


@pytest.mark.parametrize("origin", [-1, 0, 2020])
def test_visits_whose_middles_differ_only_by_rounding(origin):
    """In floats, the middle of 0.1 to 0.2 is not that of 0 to 0.3, and a panel has many such pairs."""
    rng = np.random.default_rng(0)
    for _ in range(3):
        t = (origin + np.arange(3) + rng.uniform(-0.03, 0.03, (150, 3)).cumsum(axis=1) * [0, 1, 1]).round(3)
        x = rng.normal(size=t.shape).cumsum(axis=1)
        model = tm.BrownianMotion()
        model.fit(tm.Trajectory(t.ravel(), x.ravel(), id=np.arange(150).repeat(3)))
        realised = np.sqrt(np.mean(np.diff(x) ** 2 / np.diff(t)))
        assert model.curves()["sigma"]["estimate"].mean() == pytest.approx(realised, rel=0.05)
