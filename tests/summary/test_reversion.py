import numpy as np
import pytest
from scipy import signal, stats

import tfp_markov as tm
from tfp_markov.summary import reversion

T = np.arange(1261) / 252


def path(kappa, random, t=T):
    """A stationary Ornstein-Uhlenbeck path with sigma 1."""
    keep = np.exp(-kappa * (t[1] - t[0]))
    shocks = random.normal(size=len(t)) * np.sqrt(np.append(1, np.full(len(t) - 1, 1 - keep**2)) / (2 * kappa))
    return signal.lfilter([1], [1, -keep], shocks)


def fitted(x, t=T, **curves):
    model = tm.OrnsteinUhlenbeck(**{"sigma": tm.Constant()} | curves)
    model.fit(t, x, verbose=0)
    return model


def test_interval_covers_slow_reversion_and_the_median_is_unbiased():
    random, rows = np.random.default_rng(0), []
    for _ in range(200):
        model = fitted(path(1.0, random))
        rows.append([*np.ravel(model._band("kappa", T[:1], 0.95)), reversion.median_unbiased(model)])
    estimate, lower, upper, unbiased = np.transpose(rows)
    assert np.mean((lower <= 1) & (upper >= 1)) >= 0.92
    assert (lower == 0).any() and ((lower <= estimate) & (estimate <= upper)).all()
    assert np.mean(estimate > 1) > 0.7
    assert stats.binomtest(int(np.sum(unbiased > 1)), len(rows)).pvalue > 0.01


@pytest.mark.parametrize(
    ("mu", "critical"), [(0.0, [2.58, 1.95]), (tm.Constant(), [3.43, 2.86]), (tm.Linear(), [3.96, 3.41])]
)
def test_law_at_zero_is_dickey_and_fullers(mu, critical):
    x = path(1.0, np.random.default_rng(0))
    law = reversion.law(fitted(x - x[0], mu=mu))
    np.testing.assert_allclose(law.quantile(0.0, stats.norm.ppf([0.99, 0.95])), critical, atol=0.1)


def test_interval_tends_to_laplaces():
    t = np.arange(50_000) / 10
    model = fitted(path(1.0, np.random.default_rng(0), t), t)
    _, *laplace = np.ravel(model.parameter_curves["kappa"].band(t[:1], 0.95))
    np.testing.assert_allclose(reversion.interval(model), laplace, atol=0.05 * np.ptp(laplace))


def test_interval_follows_the_units():
    x = path(2.0, np.random.default_rng(0))
    plain, scaled = fitted(x), fitted(1e6 + 0.01 * x, 1e3 * T + 1.7e9)
    np.testing.assert_allclose(np.multiply(reversion.interval(scaled), 1e3), reversion.interval(plain), rtol=1e-3)


def test_growth_gives_no_reversion():
    model = fitted(np.exp(T) + path(1.0, np.random.default_rng(0)) / 10)
    assert reversion.median_unbiased(model) == 0 == reversion.interval(model)[0]


def test_it_stands_back_where_it_does_not_hold():
    x = path(5.0, np.random.default_rng(0))
    models = [tm.OrnsteinUhlenbeck(), tm.BrownianMotion(), fitted(x, kappa=5.0), fitted(x, mu=tm.Varying())]
    assert [reversion.median_unbiased(model) for model in models] == [None] * 4


@pytest.mark.parametrize(("model", "shift"), [(tm.OrnsteinUhlenbeck, 0), (tm.CoxIngersollRoss, 3)])
def test_values_that_swing_give_no_finite_estimate(model, shift):
    with pytest.raises(tm.FitError, match="kappa cannot be found at this spacing"):
        model().fit(np.arange(8), shift + np.array([1, -1, 1.2, -0.8, 0.9, -1.1, 1, -1]), verbose=0)
