import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm


def walk(sigma, seed=0):
    steps = sigma[:-1] * np.random.default_rng(seed).standard_normal(len(sigma) - 1)
    return tm.Trajectory(np.arange(len(sigma)), np.append(0, np.cumsum(steps)))


def width(table):
    return (table["upper"] - table["lower"]).to_numpy() / (2 * stats.norm.ppf(0.975))


@pytest.fixture(scope="module")
def waves():
    data = walk(np.exp(0.6 * np.sin(np.arange(2000) ** 1.2 / 500)))
    model = tm.BrownianMotion(mu=0.0)
    model.fit(data[:1500])
    return model, data


def test_fixed_model_gives_the_closed_form():
    table = tm.OrnsteinUhlenbeck(0.5, 1.0, 2.0).forecast(5, tm.Trajectory([0, 1], [0.0, 4.0]), 0.9, quantiles=[0.25])
    ahead = np.arange(1, 6)
    law = stats.norm(1 + 3 * np.exp(-0.5 * ahead), 2 * np.sqrt(1 - np.exp(-ahead)))
    tail = law.mean() - law.std() * stats.norm.pdf(stats.norm.ppf(0.1)) / 0.1
    expected = np.transpose(
        [law.mean(), *law.interval(0.9), law.median(), 4 - law.ppf(0.1), 4 - tail, law.ppf(0.25)],
    )
    assert list(table) == ["mean", "lower", "upper", "median", "value_at_risk", "expected_shortfall", "q0.25"]
    assert table.index.tolist() == [2, 3, 4, 5, 6]
    np.testing.assert_allclose(table.iloc[0], expected[0], atol=1e-5)
    np.testing.assert_allclose(table, expected, atol=0.15)


def test_price_with_student_noise_reports_its_median():
    table = tm.BlackScholes(0.0, 0.5, noise="student", df=3.0).forecast(3, tm.Trajectory([0, 1], [90.0, 100.0]))
    assert table["upper"].iloc[0] == pytest.approx(100 * np.exp(-0.125 + 0.5 / 3**0.5 * stats.t.ppf(0.975, 3)))
    np.testing.assert_allclose(table["mean"], 100 * np.exp(-0.125 * np.arange(1, 4)), rtol=0.03)


def test_counts_and_categories():
    table = tm.PoissonProcess(3.0, 0.5).forecast(2, tm.Trajectory([0, 1], [1, 8]))
    assert table.iloc[0, :3].tolist() == pytest.approx([7, *stats.poisson.interval(0.95, 7)])
    assert table["mean"].iloc[1] == pytest.approx(6.5, abs=0.1)
    chain = tm.MarkovChain([[0.9, 0.1], [0.3, 0.7]], states=[-0.5, 2]).forecast(1, tm.Trajectory([0, 1], [2, 2]))
    assert chain.iloc[0, :4].tolist() == pytest.approx([1.25, -0.5, 2, 2])


def test_next_trading_day_follows_monday():
    model = tm.BlackScholes(0.0, tm.Constant())
    model.fit(pd.Series([100.0, 101, 100, 101], pd.bdate_range("2024-01-03", periods=4)))
    assert model.forecast(5).index.strftime("%a %d").tolist() == ["Tue 09", "Wed 10", "Thu 11", "Fri 12", "Mon 15"]
    assert model.forecast(["2024-02-01"]).index.tolist() == [pd.Timestamp("2024-02-01")]


def test_uncertain_drift_widens_the_band():
    model = tm.BrownianMotion(sigma=1.0)
    model.fit(walk(np.ones(51)))
    assert width(model.forecast(50))[-1] == pytest.approx(np.sqrt(50 + 50**2 / 50), rel=0.08)


def test_flat_curve_forecasts_as_a_constant():
    data, models = walk(np.ones(1000)), [tm.BrownianMotion(0.0), tm.BrownianMotion(0.0, tm.Constant())]
    for model in models:
        model.fit(data)
    np.testing.assert_allclose(*(width(model.forecast(20)) for model in models), rtol=0.05)


def test_later_data_move_the_volatility(waves):
    model, data = waves
    for sigma in (0.5, 2.0):
        later = tm.Trajectory(np.arange(1500, 1800), data.x[1499] + walk(np.full(301, sigma), 1).x[1:])
        table = model.forecast(1, later)
        assert table.index.tolist() == [1800]
        assert table["mean"].iloc[0] == pytest.approx(later.x[-1], abs=1e-12)
        assert width(table)[0] == pytest.approx(sigma, rel=0.25)


def test_first_step_agrees_with_the_backtest_and_a_loaded_model(waves, tmp_path):
    model, data = waves
    table, row = model.forecast(2, data[:1700]), model.backtest(data).loc[1700]
    np.testing.assert_allclose(table.iloc[0][["lower", "upper"]], row[["lower", "upper"]], atol=0.01)
    model.save(tmp_path / "model.keras")
    pd.testing.assert_frame_equal(tm.load(tmp_path / "model.keras").forecast(2, data[:1700]), table)


def test_origin_inside_the_fit_is_flagged(waves):
    model, data = waves
    with pytest.warns(tm.FitWarning, match="inside the fitted period"):
        assert model.forecast(1, data[:700]).index.tolist() == [700]


def test_season_and_trend_go_on():
    t = np.arange(660)
    truth = 0.02 * t + 2 * np.sin(2 * np.pi * t / 30)
    model = tm.Regression(tm.Varying(period=30), tm.Constant())
    model.fit(t[:600], truth[:600] + 0.3 * np.random.default_rng(0).standard_normal(600))
    table = model.forecast(60)
    np.testing.assert_allclose(table["mean"], truth[600:], atol=0.4)
    assert 0.28 < width(table).min() < width(table).max() < 0.6


def test_series_and_covariates():
    random = np.random.default_rng(0)
    load = random.uniform(-1, 1, 1000)
    x = np.cumsum(np.exp(np.roll(load, 1)) * random.standard_normal(1000))
    data = tm.Trajectory(np.r_[:600, :400], x, np.repeat(["a", "b"], [600, 400]), {"load": load})
    model = tm.BrownianMotion(0.0, tm.Varying(inputs="load"))
    model.fit(data)
    table = model.forecast(2, covariates={"load": [0.9, 0.0]})
    assert table.index.tolist() == [("a", 600), ("a", 601), ("b", 400), ("b", 401)]
    first = np.exp(load[[599, 999]])
    np.testing.assert_allclose(width(table), np.c_[first, np.hypot(first, np.exp(0.9))].ravel(), rtol=0.15)


def test_model_that_reads_parameters_inside_a_step():
    t = np.arange(600) / 100
    x = tm.BrownianMotion(0.0, lambda t: np.exp(np.sin(t**1.3))).simulate(t, 0.0, seed=0)[0]
    models = [tm.BrownianMotion(0.0, density=density) for density in ("exact", "kessler")]
    for model in models:
        model.fit(t, x)
    np.testing.assert_allclose(*(width(model.forecast(3)) for model in models), rtol=0.1)


def test_several_columns():
    data = pd.DataFrame({"a": [0.0, 1.0], "b": [0.0, 5.0]})
    table = tm.BrownianMotion([1.0, -1.0], [1.0, 3.0], correlation=0.5).forecast(2, data)
    assert table["mean"].iloc[0].to_dict() == {"a": 2.0, "b": 4.0}
    np.testing.assert_allclose(width(table), np.outer([1, 2**0.5], [1, 3]), rtol=0.04)


def test_noisy_observations_forecast_from_the_hidden_state():
    data = tm.Trajectory(np.arange(60), np.append(np.zeros(59), 2.0))
    table = tm.BrownianMotion(0.0, 1.0, observation_noise=1.0).forecast(3, data)
    gain = (5**0.5 - 1) / 2  # of the Kalman filter in its steady state, and also its variance
    np.testing.assert_allclose(table["mean"], 2 * gain, atol=0.06)
    np.testing.assert_allclose(width(table), np.sqrt(gain + np.arange(1, 4) + 1), rtol=0.04)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"steps": 0}, "at least 1"),
        ({"steps": 1.5}, "whole number"),
        ({"steps": [10]}, "follow the last observation"),
        ({"steps": 10**12}, "GB"),
        ({"steps": 1, "level": 95}, "probability"),
        ({"steps": 1, "quantiles": [5]}, "between 0 and 1"),
    ],
)
def test_bad_requests(waves, arguments, message):
    with pytest.raises(tm.InputError, match=message):
        waves[0].forecast(**arguments)


def test_unfitted_model_needs_data():
    with pytest.raises(tm.InputError, match="Call fit first"):
        tm.BrownianMotion().forecast(1)


@pytest.mark.parametrize("swing", [0.0, 0.5])
def test_the_unit_of_a_price_does_not_change_its_elastic_forecast(swing):
    t = np.arange(500) / 10
    x = tm.CEV(0.02, lambda t: 0.2 * np.exp(swing * np.sin(t / 5)), 0.5).simulate(t, 10.0, seed=0)[0]
    widths = []
    for unit in (0.1, 1000):
        model = tm.CEV()
        model.fit(t, x * unit)
        table = model.forecast(5)
        drawn = model.simulate(t[-2:], x[-1] * unit, 4000, seed=0, parameter_uncertainty=True)[:, 1]
        widths.append(np.append(table["upper"] - table["lower"], drawn.std()) / unit)
    np.testing.assert_allclose(*widths, rtol=0.05)
