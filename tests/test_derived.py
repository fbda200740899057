"""Functions of the parameters, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import tfp_markov as tm


@pytest.fixture(scope="module")
def fitted():
    t = np.arange(2500.0)
    x = np.random.default_rng(0).normal(3.0, 2.0, len(t))
    model = tm.Regression(tm.Constant(), tm.Constant())
    model.fit(t, x)
    return model, x


def test_a_ratio_has_the_interval_of_the_noncentral_t(fitted):
    model, x = fitted
    estimate, lower, upper = model.derive(lambda p: p.mean / p.scale, level=0.9).iloc[0]
    assert estimate == pytest.approx(x.mean() / x.std())
    root = np.sqrt(len(x))
    tails = stats.nct.sf(root * x.mean() / x.std(ddof=1), len(x) - 1, root * np.array([lower, upper]))
    assert tails == pytest.approx([0.05, 0.95], abs=0.012)


def test_draws_keep_what_two_parameters_fix_together():
    # Far from its level, a path fixes the drift kappa * (mu - x) much better than either parameter.
    t = np.linspace(0, 1, 500)
    x = tm.OrnsteinUhlenbeck(1.0, 10.0, 0.3).simulate(t, 0.0, seed=1)[0]
    model = tm.OrnsteinUhlenbeck(tm.Constant(), tm.Constant(), 0.3)
    model.fit(t, x)
    _, lower, upper = model.derive(lambda p: p.kappa * (p.mu - x.mean()), t=[0.5]).iloc[0]
    assert upper - lower == pytest.approx(2 * 1.96 * 0.3, rel=0.2)


def test_joint_draws_keep_the_corrected_interval_of_a_slow_reversion():
    t = np.linspace(0, 5, 300)
    model = tm.OrnsteinUhlenbeck(tm.Constant(), tm.Constant(), tm.Constant())
    model.fit(t, tm.OrnsteinUhlenbeck(1.0, 2.0, 0.5).simulate(t, 2.0, seed=0)[0])
    for name in ("kappa", "mu"):
        joint = model.derive(lambda p, name=name: p[name] + 0 * p.sigma, t=[1.0], level=0.9)
        np.testing.assert_allclose(joint, model.curves([1.0], level=0.9)[name], atol=0.01)


def test_a_curve_itself_gets_its_own_band_and_known_values_none():
    t = np.arange(600.0)
    model = tm.BrownianMotion(0.5, tm.Varying())
    model.fit(t, tm.BrownianMotion(0.5, lambda t: 1 + t / 300).simulate(t, 0.0, seed=0)[0])
    np.testing.assert_allclose(model.derive(lambda p: p.sigma**2), model.curves()["sigma"] ** 2, rtol=0.03)
    assert (model.derive(lambda p: 2 * p["mu"], t=[1.0, 2.0]) == 1).all(axis=None)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: p.sigma, "has no parameter 'sigma'"),
        (lambda p: p.mean.sum(), "a number for each draw and time"),
        (lambda p: np.log(p.mean - 2.9), "gives NaN at time 0"),
        ("mean", "takes a function"),
    ],
)
def test_mistakes_are_named(fitted, function, message):
    with pytest.raises(tm.InputError, match=message):
        fitted[0].derive(function)
