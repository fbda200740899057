"""Portfolios, scenarios, and backtests over several steps and with refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm

MOVES = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 1.5], [1.5, 9]], 120)
PAIR = pd.DataFrame(200 + MOVES.cumsum(axis=0), columns=["a", "b"])


def pair():
    return tm.BrownianMotion(0.0, [1.0, 3.0], correlation=0.5)


@pytest.fixture(scope="module")
def waves():
    t = np.arange(700)
    moves = np.exp(np.sin(t**1.2 / 150)) * np.random.default_rng(0).standard_normal(700)
    model, data = tm.BrownianMotion(), tm.Trajectory(t, moves.cumsum())
    model.fit(data[:600])
    return model, data


def test_a_long_and_short_portfolio_has_its_closed_form():
    table = pair().forecast(4, PAIR, 0.99, weights={"b": -1, "a": 2})
    sd, z = np.sqrt((4 + 9 - 6) * np.arange(1, 5)), stats.norm.ppf(0.99)
    np.testing.assert_allclose(table["value_at_risk"], z * sd, rtol=0.04)
    np.testing.assert_allclose(table["expected_shortfall"], stats.norm.pdf(z) / 0.01 * sd, rtol=0.04)
    assert table["mean"].iloc[0] == pytest.approx(PAIR.iloc[-1] @ [2, -1])
    in_money = pair().forecast(4, PAIR, 0.99, weights=PAIR.iloc[-1] * [2, -1], returns=True)
    np.testing.assert_allclose(in_money["value_at_risk"], table["value_at_risk"])


@pytest.mark.parametrize("weight", [100, -100])
def test_one_price_has_exact_risk_in_percent_on_either_side(weight):
    model, data = tm.BlackScholes(0.0, 0.2), tm.Trajectory([0, 1, 2], [40.0, 50.0, 55.0])
    law = stats.lognorm(0.2, scale=np.exp(-0.02))
    edge = law.ppf(0.025 if weight > 0 else 0.975)
    mean = law.expect(**{"ub" if weight > 0 else "lb": edge}, conditional=True)
    asked, risk = {"level": 0.975, "weights": weight, "returns": True}, ["value_at_risk", "expected_shortfall"]
    assert model.forecast(1, data, **asked)[risk].iloc[0].tolist() == pytest.approx(
        weight * (1 - np.r_[edge, mean]), 1e-4
    )
    row = model.backtest(data, **asked).iloc[-1]
    assert row[risk].tolist() == pytest.approx(weight * (1 - np.r_[edge, mean]), rel=2e-3)
    expected = [-weight / 10, 1e4 * law.var(), law.logpdf(1.1) - np.log(100), (law.cdf if weight > 0 else law.sf)(1.1)]
    assert row[["loss", "variance", "log_prob", "pit"]].tolist() == pytest.approx(expected)


def test_the_shortfall_of_heavy_tails_and_of_counts():
    data, law = tm.Trajectory([0, 1], [8, 8]), stats.t(3, scale=3**-0.5)
    found = tm.BrownianMotion(0.0, 1.0, noise="student", df=3.0).backtest(tm.Trajectory([0, 1], [8, 9]), 0.99)
    assert found["expected_shortfall"].item() == pytest.approx(-law.expect(ub=law.ppf(0.01), conditional=True), 3e-3)
    tail = stats.poisson.ppf((np.arange(10_000) + 0.5) / 10_000 * 0.05, 7).mean()
    assert tm.PoissonProcess(3.0, 0.5).backtest(data)["expected_shortfall"].item() == pytest.approx(8 - tail, 1e-3)


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, np.nan], {"c": 1}, "a"])
def test_bad_weights(weights):
    with pytest.raises(tm.InputError, match="each of a, b"):
        pair().forecast(1, PAIR, weights=weights)


def test_scenarios_are_the_paths_of_the_forecast_and_of_a_simulation(waves):
    model, data = waves
    paths, table = model.scenarios(5, data, seed=3), model.forecast(5, data, paths=1000, seed=3)
    assert paths.shape == (1000, 5) and pair().scenarios(3, PAIR, 7).shape == (7, 3, 2)
    np.testing.assert_allclose(np.quantile(paths, [0.025, 0.975], axis=0).T[1:], table[["lower", "upper"]][1:])
    simulated = model.simulate(np.arange(599, 605), data.x[599], 1000, seed=3)
    np.testing.assert_allclose(simulated[:, 1:], model.scenarios(5, seed=3))
    across = model.simulate(np.arange(590, 605), 0.0, 4000, seed=0)
    np.testing.assert_array_equal(across[:, :10], model.simulate(np.arange(590, 600), 0.0, 4000, seed=0))
    assert np.std(across[:, -1] - across[:, 9]) == pytest.approx(simulated[:, -1].std(), rel=0.1)


def test_a_running_hold_widens_backtests_and_simulations_as_it_does_forecasts():
    data, model = PAIR["a"].copy(), tm.BrownianMotion(0.0, tm.Constant())
    data[100:] = data[100]
    model.fit(data[:100])
    table, sigma = model.backtest(data, horizon=2, paths=4000), model.curves()["sigma", "estimate"].iloc[0]
    # The last origin is 17 steps into the hold.
    np.testing.assert_allclose(table["variance"].iloc[[0, -1]] / sigma**2, [2, 19], rtol=0.1)
    model.update(data[:118])
    assert model.simulate([117, 118, 119], data[117], 4000, seed=0)[:, 2].var() / sigma**2 == pytest.approx(19, 0.1)


def test_the_paths_of_counts_do_not_depend_on_later_rows():
    counts, model = np.random.default_rng(0).poisson(6, 40), tm.PoissonProcess(3.0, 0.5)
    first, second = (
        model.backtest(tm.Trajectory(range(40), counts + more * (np.arange(40) >= 30)), horizon=3, paths=100)
        for more in (0, 50)
    )
    pd.testing.assert_frame_equal(first.loc[:29], second.loc[:29], check_exact=True)


def test_a_portfolio_over_several_horizons_has_its_closed_form():
    table = pair().backtest(PAIR, weights=[2, -1], horizon=[1, 5])
    value = PAIR @ [2, -1]
    for horizon in (1, 5):
        own, law = table.loc[horizon], stats.norm(value[:-horizon], np.sqrt(7 * horizon))
        assert own.index.tolist() == list(range(horizon, 120)) and (own["origin"] == own.index - horizon).all()
        np.testing.assert_allclose(own["loss"], -value.diff(horizon).dropna())
        np.testing.assert_allclose(own["pit"], law.cdf(value[horizon:]), atol=0.04)
        assert own["log_prob"].mean() == pytest.approx(law.logpdf(value[horizon:]).mean(), abs=0.01)
        assert own["variance"].mean() == pytest.approx(7 * horizon, rel=0.01)
        assert own["value_at_risk"].mean() == pytest.approx(1.645 * np.sqrt(7 * horizon), rel=0.01)
    joint = pair().backtest(PAIR, horizon=2, every=2)
    law = stats.multivariate_normal(cov=[[2, 3], [3, 18]])
    assert joint["log_prob"].mean() == pytest.approx(law.logpdf(PAIR[::2].diff().dropna()).mean(), abs=0.03)
    assert stats.kstest(joint["pit"], "uniform").pvalue > 0.05


@pytest.mark.parametrize(
    "make",
    [
        lambda: tm.OrnsteinUhlenbeck(0.3, lambda t: 200 + 9 * np.sin(t), 2.0),
        lambda: tm.BrownianMotion(0.0, 1.0, observation_noise=2.0),
        lambda: tm.Regression(lambda t: t, 1.0),
    ],
)
def test_each_origin_of_a_backtest_has_its_own_forecast(make):
    data = tm.Trajectory(np.tile(np.arange(12.0) ** 1.3, 2), PAIR[:12].T.to_numpy().ravel(), np.repeat(["a", "b"], 12))
    table = make().backtest(data, horizon=3, paths=10_000)
    expected = make().forecast(data.t[6:9], data[data.t < data.t[6]]).iloc[[2, 5]]
    assert len(table) == 18
    columns = ["mean", "lower", "upper", "value_at_risk"]
    np.testing.assert_allclose(table.loc[expected.index, columns], expected[columns], atol=0.3)


def test_refits_are_those_of_a_loop_and_see_no_later_row(waves):
    model, data = waves
    table, twin = model.backtest(data, refit=60), tm.BrownianMotion()
    twin.fit(data[:660])
    pd.testing.assert_frame_equal(table, pd.concat([model.backtest(data[:660]), twin.backtest(data)]))
    assert len(model.data) == 600
    # A bad tick, held values and a lasting jump: each is told from the rows around it.
    x = data.x + 40 * (data.t == 670) + 9 * (data.t > 690)
    x[675:688] = x[675]
    options = {"horizon": 3, "refit": "60", "paths": 200}
    before, after, shorter = (model.backtest(d, **options) for d in (data, tm.Trajectory(data.index, x), data[:670]))
    pd.testing.assert_frame_equal(shorter, before.loc[:669])
    pd.testing.assert_frame_equal(after.loc[:669], before.loc[:669], check_exact=True)
    assert (
        after.loc[:672, "upper"].equals(before.loc[:672, "upper"]) and after["upper"][673] > before["upper"][673] + 40
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "at least 1"),
        ({"horizon": []}, "whole"),
        ({"horizon": 101}, "only 100"),
        ({"refit": 0.5}, "whole"),
    ],
)
def test_bad_backtests(waves, options, message):
    with pytest.raises(tm.InputError, match=message):
        waves[0].backtest(waves[1], **options)


@pytest.mark.parametrize("df", [None, 4.0])
def test_one_step_of_a_portfolio_has_little_simulation_error(df):
    options = {"noise": "student", "df": df} if df else {}
    model = tm.BrownianMotion(0.0, [1.0, 3.0], correlation=0.5, **options)
    law, gains = stats.t(df, scale=np.sqrt(3.5)) if df else stats.norm(0, np.sqrt(7)), MOVES[1:4] @ [2, -1]
    edge = law.ppf(0.01)
    for seed in range(5):  # plain draws would err by 4% to 8% in the value at risk
        table = model.backtest(PAIR[:4], 0.99, weights=[2, -1], seed=seed)
        np.testing.assert_allclose(table["value_at_risk"], -edge, rtol=0.015)
        np.testing.assert_allclose(table["expected_shortfall"], -law.expect(ub=edge, conditional=True), rtol=0.015)
        np.testing.assert_allclose(table["pit"], law.cdf(gains), atol=0.01)


def test_a_portfolio_of_prices_with_skewed_tails_has_the_mean_and_risk_of_its_scenarios():
    model = tm.BlackScholes(0.0, [0.02, 0.05], correlation=0.5, noise="skew-student", df=6.0, skewness=-0.3)
    asked = {"level": 0.99, "weights": [-1, 2], "returns": True}
    gains = (model.scenarios(2, PAIR[:3], 200_000, seed=1) / PAIR.iloc[2].to_numpy() - 1) @ [-1, 2]
    table, tested = (
        model.forecast(2, PAIR[:3], paths=50_000, **asked),
        model.backtest(PAIR[:5], horizon=[1, 2], paths=20_000, **asked),
    )
    assert (np.median(gains, axis=0) - gains.mean(axis=0) > 0.005).all()
    for means in (table["mean"], tested["mean"].loc[[(1, 3), (2, 4)]]):
        np.testing.assert_allclose(means, gains.mean(axis=0), atol=0.002)
    assert tested["value_at_risk"][1, 3] == pytest.approx(-np.quantile(gains[:, 0], 0.01), rel=0.02)
    # Later rows change no earlier one.
    short, changed = (model.backtest(data, **asked) for data in (PAIR[:5], pd.concat([PAIR[:5], PAIR[5:9] * 2])))
    pd.testing.assert_frame_equal(short, changed[:4], check_exact=True)
