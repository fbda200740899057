import numpy as np
import pandas as pd
import pytest
import tensorflow_probability as tfp
from scipy import stats
from scipy.signal import lfilter

import tfp_markov as tm
from tfp_markov.summary import diagnostics

T = np.arange(1500.0)


def fitted(model, x, t=T):
    model.fit(t, x)
    return model.diagnose()


def test_residuals_and_tests_match_scipy():
    shocks = np.random.default_rng(0).standard_normal(1499)
    result = tm.BlackScholes(0.005, 0.1).diagnose((T, np.exp(0.1 * np.append(0, np.cumsum(shocks)))))
    np.testing.assert_allclose(result.residuals["x"], shocks, atol=1e-8)
    assert result.residuals.index[0] == 1
    assert result.table.loc["distribution", "statistic"] == pytest.approx(stats.normaltest(shocks).statistic)
    assert result.autocorrelation["residuals"][1] == pytest.approx(np.corrcoef(shocks[1:], shocks[:-1])[0, 1], abs=2e-3)
    assert result.qq["observed"].iloc[[0, -1]].tolist() == pytest.approx([shocks.min(), shocks.max()])
    assert "autocorrelation of squares" in str(result)


def test_observation_noise_is_named():
    random, t = np.random.default_rng(0), np.cumsum(np.repeat([1, 0.01], 2000))
    x = np.cumsum(np.sqrt(np.diff(t, prepend=0)) * random.standard_normal(4000)) + 0.2 * random.standard_normal(4000)
    assert "observation_noise=" in " ".join(fitted(tm.BrownianMotion(), x, t).advice)
    assert tm.BrownianMotion(0.0, 1.0, observation_noise=0.2).diagnose((t, x), level=0.999).passed


def test_each_fault_gets_its_advice():
    random = np.random.default_rng(0)
    heavy, clustered = random.standard_t(4, 1500), np.exp(np.sin(T / 100)) * random.standard_normal(1500)
    assert 'noise="student"' in fitted(tm.BrownianMotion(), np.cumsum(heavy)).advice[0]
    assert "sigma=tm.Varying()" in fitted(tm.BrownianMotion(sigma=tm.Constant()), np.cumsum(clustered)).advice[-1]
    assert "dispersion" in str(tm.PoissonProcess(20.0).diagnose((T, random.negative_binomial(20, 0.5, 1500))))
    uneven = np.cumsum(random.choice([1, 3], 1500))
    assert "Short steps move more" in str(fitted(tm.BrownianMotion(), np.cumsum(random.normal(size=1500)), uneven))


def test_rough_fitted_curves_raise_few_false_alarms():
    random, failures = np.random.default_rng(0), []
    for _ in range(10):
        sigma = np.exp(np.cumsum(0.06 * random.standard_normal(1500)))
        failures += list(~fitted(tm.BrownianMotion(), np.cumsum(sigma * random.standard_normal(1500))).table["passed"])
    assert sum(failures) <= stats.binom.ppf(0.99, len(failures), 0.05)


class Skellam(tm.MarkovModel):
    """Its distribution has no cdf."""

    parameters = {"rate": tm.Positive()}

    def transition(self, step, p):
        return tfp.distributions.Skellam(p.rate * step.dt, p.rate * step.dt)


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (tm.PoissonProcess(0.5, 0.3), 1.0),
        (Skellam(1.0), 0.0),
        (tm.MarkovChain([[0.9, 0.1], [0.3, 0.7]]), 0.0),
        (tm.CoxIngersollRoss(0.5, 1.0, 0.8), 1.0),
        (tm.BlackScholes(0.0, [0.01, 0.03], correlation=0.8), [1.0, 1.0]),
        (tm.BrownianMotion(0.0, [1.0, 3.0], correlation=-0.8, noise="student", df=4.0), [0.0, 0.0]),
    ],
)
def test_true_model_has_independent_standard_normal_residuals(model, start):
    data = tm.Trajectory(T, model.simulate(T, start, seed=0)[0])
    result = model.diagnose(data, level=0.999)
    assert result.passed
    assert stats.kstest(result.residuals.to_numpy().ravel(), "norm").pvalue > 0.001
    pd.testing.assert_frame_equal(model.diagnose(data).residuals, result.residuals)


def test_missing_coordinates_series_and_stale_stretches():
    x = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 1500)
    x[::3, 0] = np.nan
    residuals = tm.Regression(0.0, 1.0, 0.8).diagnose(tm.Trajectory(T, x, T // 750)).residuals
    assert residuals.index.names == ["id", "time"]
    expected = np.where(np.isnan(x[:, 0]), x[:, 1], (x[:, 1] - 0.8 * x[:, 0]) / 0.6)
    np.testing.assert_allclose(residuals, np.c_[x[:, 0], expected], atol=1e-8)
    stale = np.cumsum(x[:, 1] * ((T < 500) | (T >= 600)))
    assert len(tm.BrownianMotion(0.0, 1.0).diagnose((T, stale)).residuals) == 1499 - 100


def test_too_few_steps():
    with pytest.raises(tm.InputError, match="at least 8 steps"):
        tm.BrownianMotion(0.0, 1.0).diagnose(([0, 1, 2], [0.0, 1.0, 0.0]))


def test_a_missed_season_names_the_parameter_to_free():
    x = np.cumsum(np.sin(T / 4) + np.random.default_rng(0).standard_normal(1500))
    assert "Try mu=tm.Varying()" in " ".join(tm.BrownianMotion(0.0, 1.2).diagnose((T, x)).advice)


def test_long_data_are_checked_in_runs_that_reach_their_end(monkeypatch):
    monkeypatch.setattr(diagnostics, "_MOST_TESTED", 8192)
    shocks = np.random.default_rng(0).standard_normal(50_000)
    shocks[-20:] *= 6
    result = tm.BrownianMotion(0.0, 1.0).diagnose((np.arange(50_001), np.append(0, shocks.cumsum())))
    np.testing.assert_allclose(result.residuals["x"], shocks.clip(-8, 8), atol=0.05)
    assert result.bound == pytest.approx(stats.norm.ppf(0.975) / np.sqrt(8192))
    assert "heavier tails" in result.advice[0]


def test_a_fast_cycle_is_integrated_within_each_step():
    x = tm.BrownianMotion(0.0, lambda t: np.exp(np.sin(2 * np.pi * t / 6))).simulate(T, 0.0, seed=0)[0]
    model = tm.BrownianMotion(0.0, tm.Varying(period=6))
    residuals = fitted(model, x).residuals["x"]
    within = model.curves((T[:-1, None] + np.linspace(0.01, 0.99, 50)).ravel())["sigma", "estimate"].to_numpy()
    np.testing.assert_allclose(residuals, np.diff(x) / np.sqrt(np.mean(within.reshape(-1, 50) ** 2, axis=1)), rtol=0.01)


def test_ljung_box_loses_a_degree_of_freedom_for_each_fitted_lag():
    x = lfilter([1], [1, -0.4, 0.2, -0.1, 0, -0.1, -0.1], np.random.default_rng(0).standard_normal(len(T)))
    model = tm.Autoregression(order=5, sigma=tm.Constant())
    own, other = fitted(model, x), model.diagnose((T, x[::-1]))
    for result, freedom in [(own, 5), (other, 10)]:
        statistic, p_value, _ = result.table.loc["autocorrelation"]
        assert p_value == pytest.approx(stats.chi2.sf(statistic, freedom), rel=0.1)


def test_many_flat_correlations_do_not_fatten_the_tails():
    t, random = T[:200], np.random.default_rng(0)
    model = tm.Regression(tm.Constant(), tm.Constant())
    model.fit(t, random.normal(size=(200, 1)) + random.normal(size=(200, 14)))
    # The checks are made at these, and a fit leaves its own residuals with a variance of 1.
    drawn = diagnostics._residuals_at_draws(model, model.steps(model.data), False) or [model.diagnose().residuals]
    assert np.var(np.array(drawn)) == pytest.approx(1, abs=0.04)
