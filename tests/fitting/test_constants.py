"""Constant fits against closed forms and SciPy, on data that break other tools."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm
from tfp_markov.distributions import tfd


def brownian():
    return tm.BrownianMotion(mu=0.0, sigma=tm.Constant())


def estimate(model, name, *data):
    model.fit(*data)
    return model.curves()[name, "estimate"].iloc[0]


def walk(increments):
    return np.arange(len(increments) + 1.0), np.append(0.0, np.cumsum(increments))


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_any_scale(scale):
    data = walk(scale * np.array([1, -1, 2, -2, 1, -1]))
    assert estimate(brownian(), "sigma", *data) == pytest.approx(np.sqrt(2) * scale, rel=1e-7)


@pytest.mark.parametrize("size", [1e-5, 2.0])
def test_scale_is_a_standard_deviation_without_a_floor(size):
    model = tm.Regression(mean=0.0, scale=tm.Constant())
    assert estimate(model, "scale", np.arange(10), size * np.tile([1, -1], 5)) == pytest.approx(size, rel=1e-7)


def test_a_far_step_counts_in_full():
    data = walk(np.append(np.resize([1, -1], 999), 40))
    assert estimate(brownian(), "sigma", *data) == pytest.approx(1.612141, rel=1e-6)


def test_clock_time_is_not_step_length():
    class Growing(tm.SDE):
        parameters = {"c": tm.Positive(tm.Constant)}

        def drift(self, t, x, p):
            return 0 * x

        def diffusion(self, t, x, p):
            return p.c * t

    t, x = np.arange(1.0, 6), [0, 1, 0, 2, 0]
    # A step's variance over c² is the integral of t², or in Euler's scheme its value at the start.
    for model, variances in (Growing(), np.diff(t**3) / 3), (Growing(density="euler"), t[:-1] ** 2):
        assert estimate(model, "c", t, x) == pytest.approx(np.sqrt(np.mean(np.diff(x) ** 2 / variances)), rel=1e-4)


def test_a_missing_value_makes_a_longer_step():
    model = brownian()
    assert estimate(model, "sigma", np.arange(5), [0, 1, np.nan, 3, 2]) == pytest.approx(1.154701, rel=1e-6)
    assert model.data.dropped == 1


def test_repeated_times_are_refused_except_in_regression():
    t, x = [0, 1, 1, 2], [0.0, 1.0, 3.0, 2.0]
    with pytest.raises(tm.InputError, match=r"row 1.*row 2"):
        brownian().fit(t, x)
    assert estimate(tm.Regression(tm.Constant(), tm.Constant()), "mean", t, x) == pytest.approx(1.5)


def test_data_without_noise_are_refused():
    with pytest.raises(tm.InputError, match="no variation"):
        tm.BlackScholes().fit(np.arange(50), np.full(50, 100.0))
    with pytest.raises(tm.FitError, match="no noise"):
        tm.BrownianMotion().fit(np.arange(50), 0.1 * np.arange(50))


def test_values_of_zero_or_less():
    t, x = np.arange(5), [20, 10, -10, 0, 10]
    assert estimate(brownian(), "sigma", t, x) == pytest.approx(13.228757, rel=1e-6)
    with pytest.raises(tm.InputError, match=r"(?s)row 2.*BrownianMotion"):
        tm.BlackScholes().fit(t, x)


def test_seconds_become_days():
    model, t = brownian(), pd.date_range("2024-01-03", periods=5, freq="s")
    assert estimate(model, "sigma", t, [0, 1, 0, 2, 0]) == pytest.approx(464.758, rel=1e-6)
    assert "day" in str(model.summary())


def test_a_weekend_is_one_trading_day():
    t = pd.bdate_range("2024-01-03", periods=4)
    assert estimate(brownian(), "sigma", t, np.log([100, 101, 100, 101])) == pytest.approx(0.157957, rel=1e-5)


def test_interval_is_that_of_theory():
    x = np.random.default_rng(0).normal(3.0, 2.0, 20_000)
    model = tm.Regression(tm.Constant(), tm.Constant())
    model.fit(np.arange(len(x)), x)
    band = model.curves().iloc[0]
    half = stats.norm.ppf(0.975) * x.std() / np.sqrt(len(x))
    assert band["mean"].to_numpy() == pytest.approx(x.mean() + half * np.array([0, -1, 1]), rel=1e-6)
    assert np.log(band["scale", "upper"] / x.std()) == pytest.approx(1.96 / np.sqrt(2 * len(x)), rel=0.03)


def test_student_noise_agrees_with_scipy():
    x = 1.0 + 0.5 * np.random.default_rng(1).standard_t(5, 5000)
    df, location, scale = stats.t.fit(x)
    model = tm.Regression(tm.Constant(), tm.Constant(), noise="student")
    model.fit(np.arange(len(x)), x)
    found = model.curves().iloc[0].xs("estimate", level=1)
    assert found.to_numpy() == pytest.approx([location, scale * np.sqrt(df / (df - 2)), df], rel=5e-3)


@pytest.mark.parametrize("size", [1e-5, 1e5])
def test_a_distribution_without_a_rule_agrees_with_scipy(size):
    class Waits(tm.MarkovModel):
        parameters = {"shape": tm.Positive(tm.Constant), "mean": tm.Positive(tm.Constant)}

        def transition(self, step, p):
            return tfd.Gamma(p.shape, p.shape / p.mean)

    x = np.random.default_rng(2).gamma(3.0, size, 1000)
    shape, _, scale = stats.gamma.fit(x[1:], floc=0)
    model = Waits()
    model.fit(np.arange(len(x)), x)
    assert model.curves().iloc[0].xs("estimate", level=1).to_numpy() == pytest.approx([shape, shape * scale], rel=1e-4)


def test_an_impossible_value_is_named():
    class Waits(tm.MarkovModel):
        parameters = {"rate": tm.Positive(tm.Constant)}

        def transition(self, step, p):
            return tfd.LogNormal(0 * step.x, p.rate)

    with pytest.raises(tm.FitError, match="row 3"):
        Waits().fit(np.arange(6), [1.5, 2, 1, -1, 2, 3])


def test_few_steps_widen_an_interval_to_students():
    x = np.random.default_rng(0).standard_normal(8)
    model = tm.Regression(tm.Constant(), tm.Constant())
    model.fit(t=np.arange(8), x=x)
    half = model.curves()["mean", "upper"].iloc[0] - x.mean()
    assert half >= stats.t.ppf(0.975, 6) * x.std() / np.sqrt(8) * (1 - 1e-6)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda x: np.column_stack([x, 2 * x]), "0, 1 determine each other"),
        (lambda x: np.column_stack([x, np.nan * x]), "missing"),
        (lambda x: 1e-200 * x, "Change its unit"),
    ],
)
def test_degenerate_columns_are_refused(values, message):
    t, x = walk(np.random.default_rng(0).standard_normal(50))
    with pytest.raises(tm.InputError, match=message):
        tm.BrownianMotion().fit(data=tm.Trajectory(t, values(x)))


def test_an_undefined_likelihood_is_not_evaluated():
    with pytest.raises(tm.InputError, match="no finite likelihood"):
        tm.BrownianMotion(1.0, 0.0).evaluate([0, 1, 2], [0.0, 2.0, 1.0])
