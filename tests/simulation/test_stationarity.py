"""Draws of the coefficients of earlier states must not make paths explode."""

import numpy as np
import pytest
from scipy.signal import lfilter

import tfp_markov as tm
from tfp_markov.simulation.stationarity import is_stationary

T = np.arange(150.0)


def test_the_recursion_agrees_with_the_roots():
    phi = 0.35 * np.random.default_rng(0).standard_normal((6, 200))
    inside = np.array([np.abs(np.roots([1, *-own])).max() < 1 for own in phi.T])
    assert 0.2 < inside.mean() < 0.8 and (is_stationary(phi) == inside).all()


# The walk with a drift has its estimate at the unit root, where mu is all but unknown.
@pytest.mark.parametrize(
    ("seed", "drift", "options"), [(0, 0, {"order": 3}), (3, 0.15, {}), (0, 0, {"phi1": tm.Varying()})]
)
def test_scenarios_of_a_random_walk_stay_as_wide_as_one(seed, drift, options):
    model = tm.Autoregression(sigma=tm.Constant(), **options)
    model.fit(T, x := np.cumsum(np.random.default_rng(seed).standard_normal(len(T)) + drift), verbose=0)
    # The error of the drift, 1 / sqrt(150) a step, makes the true spread after 500 steps 47.
    assert 10 < np.abs(model.scenarios(500, paths=512, seed=0) - x[-1]).max() < 5 * 47
    assert np.abs(model.simulate(T, x[: model.order], 512, seed=0, parameter_uncertainty=True)).max() < 150


def test_contagion_stays_below_one():
    model, counts = (
        tm.PoissonProcess(tm.Constant(), tm.Constant()),
        tm.PoissonProcess(0.7, 0.92).simulate(T[:60], 5, seed=0)[0],
    )
    model.fit(T[:60], counts, verbose=0)
    assert model.scenarios(500, paths=512, seed=0).max() < 2000


def test_growth_that_the_data_show_keeps_its_uncertainty():
    x = lfilter([1], [1, -1.03], 1 + np.random.default_rng(0).standard_normal(len(T)))
    model = tm.Autoregression(sigma=tm.Constant())
    model.fit(T, x, verbose=0)
    ends = model.scenarios(100, seed=0)[:, -1]
    assert np.median(ends) == pytest.approx(1.03**100 * (x[-1] + 1 / 0.03), rel=0.03)
    # The noise alone would give a standard deviation of 78.
    assert ends.std() > 200
