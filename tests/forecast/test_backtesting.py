from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm
from tfp_markov.forecast import tracking


@pytest.fixture(scope="module")
def oil():
    data = tm.read_csv(Path(__file__).parents[2] / "examples/data/wti.csv")
    data = data[data.index < "2019-01-04"]
    model = tm.BlackScholes(noise="student")
    model.fit(data[data.index < "2010"])
    return model, data, model.backtest(data)


def test_oil_is_forecast_as_well_as_by_garch(oil):
    # GARCH(1,1) with Student-t noise scores 2.027 on these days; see benchmarks/forecasts.py.
    table = oil[2]
    assert len(table) == 2265
    assert -(table["log_prob"] + np.log(table["observed"] / 100)).mean() < 2.027
    assert tm.coverage(table)["p_rate"][0.01] > 0.05
    assert (table["observed"] < table["lower"]).equals(table["pit"] < 0.025)


def test_no_forecast_sees_its_future(oil):
    model, data, table = oil
    changed = model.backtest(tm.Trajectory(data.index, np.where(data.index >= "2015-06-01", 2, 1) * data.x))
    pd.testing.assert_frame_equal(changed[:"2015-05-31"], table[:"2015-05-31"], check_exact=True)
    assert changed.loc["2015-06-01", "upper"] == table.loc["2015-06-01", "upper"]
    assert changed.loc["2015-06-01", "pit"] > 0.9999


def test_later_period_alone_is_enough(oil):
    model, data, table = oil
    pd.testing.assert_frame_equal(model.backtest(data[data.index >= "2010"]), table)
    with pytest.raises(tm.InputError, match="after the fitted period"):
        model.backtest(data[:100])


def test_constant_model_gives_its_own_density():
    data = tm.Trajectory(np.arange(300), np.cumsum(np.random.default_rng(0).standard_normal(300)))
    model = tm.BrownianMotion(0.0, tm.Constant())
    model.fit(data[:200])
    law = stats.norm(data.x[199:-1], np.sqrt(np.mean(np.diff(data.x[:200]) ** 2)))
    expected = [law.logpdf(data.x[200:]), law.cdf(data.x[200:]), data.x[200:], *law.interval(0.95)]
    expected += [law.mean(), law.median(), law.var(), -np.diff(data.x[199:]), law.mean() - law.ppf(0.05)]
    table = model.backtest(data)
    np.testing.assert_allclose(table.iloc[:, :-1], np.transpose(expected), atol=1e-4)
    np.testing.assert_allclose(table["expected_shortfall"], law.std() * stats.norm.pdf(1.644854) / 0.05, rtol=2e-3)


def test_series_share_a_curve_but_not_their_present():
    random, t = np.random.default_rng(0), np.arange(700)
    x = np.cumsum(np.exp(np.sin(t**1.2 / 150)) * random.standard_normal((2, 700)), axis=1)
    data = tm.Trajectory(np.tile(t, 2), x.ravel(), np.repeat(["a", "b"], 700))
    model = tm.BrownianMotion(0.0)
    model.fit(data[data.t < 500])
    x[0, 600:] += 30
    before, after = (
        model.backtest(d).loc["b"] for d in (data, tm.Trajectory(data.t, x.ravel(), np.repeat(["a", "b"], 700)))
    )
    assert before.loc[:600].equals(after.loc[:600])
    assert after.loc[601, "upper"] > before.loc[601, "upper"]


def test_mean_and_scale_are_followed_together():
    random, t = np.random.default_rng(0), np.arange(2000)
    mean = np.cumsum(0.1 * random.standard_normal((2000, 2)), axis=0)
    scale = np.exp(0.5 * np.sin(t**1.2 / 400))[:, None]
    noise = random.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 2000)
    data = tm.Trajectory(t, pd.DataFrame(mean + scale * noise, columns=["a", "b"]))
    model = tm.Regression(correlation=tm.Constant())
    model.fit(data[:1200])
    table = model.backtest(data)
    oracle = stats.multivariate_normal.logpdf(noise, cov=[[1, 0.6], [0.6, 1]]) - 2 * np.log(scale[:, 0])
    assert table["log_prob"].mean() > oracle[1200:].mean() - 0.25
    assert min(stats.kstest(table[name], "uniform").pvalue for name in ("pit", "pit[a]", "pit[b]")) > 0.01


def test_counts_have_uniform_pits():
    random, t = np.random.default_rng(0), np.arange(2000)
    data = tm.Trajectory(t, random.poisson(2 * np.exp(np.sin(t**1.2 / 400))))
    model = tm.PoissonProcess()
    model.fit(data[:1000])
    assert stats.kstest(model.backtest(data)["pit"], "uniform").pvalue > 0.01


def test_a_filter_needs_only_the_recent_past(monkeypatch):
    t, model = np.arange(1200.0), tm.BrownianMotion(0.0, observation_noise=0.3)
    x = tm.BrownianMotion(0.0, lambda t: np.exp(np.sin(t / 90)), observation_noise=0.3).simulate(t, 0.0, 2, seed=0)
    data = tm.Trajectory(np.tile(t, 2), x.ravel(), np.repeat(["a", "b"], 1200))
    model.fit(data[data.t < 1100])
    tracker = tracking.track(model, data)
    assert tracker.tracks
    monkeypatch.setattr(tracking, "track", lambda *_: tracker)
    whole = model.backtest(data), model.forecast(1, data, paths=10)["mean"]
    monkeypatch.setattr(tracking, "WINDOW", 50)
    pd.testing.assert_frame_equal(model.backtest(data), whole[0], atol=1e-6)
    pd.testing.assert_series_equal(model.forecast(1, data, paths=10)["mean"], whole[1])
