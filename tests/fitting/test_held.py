"""What happened stays in: held values, rests and lasting moves."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats

import tfp_markov as tm
from tfp_markov.data import held, stream
from tfp_markov.data.steps import make_steps


def daily(values):
    return pd.Series(values, pd.bdate_range("2015", periods=len(values)))


def prices(returns):
    return daily(100 * np.exp(np.cumsum(returns)))


def normals(size, seed=0):
    return np.random.default_rng(seed).standard_normal(size)


def thinly_traded(seed, size=750):
    traded = np.random.default_rng(100 + seed).random(size) < 0.3
    return prices(0.02 * normals(size, seed)).where(traded).ffill().dropna()


def policy_rate(seed):
    random = np.random.default_rng(seed)
    return daily(5 + np.cumsum(random.choice([-0.5, -0.25, 0.25, 0.5], 2520) * (random.random(2520) < 3 / 252)))


def fitted(model, *data, **settings):
    model.fit(*data, verbose=0, **settings)
    return model


def sigma(model):
    return model.curves()["sigma", "estimate"].to_numpy()


def realised(values, per_year=252):
    return np.sqrt(np.mean(np.diff(values) ** 2) * per_year)


def relative_risk(model, last, steps=1, **settings):
    return model.forecast(steps, **settings)["value_at_risk"].iloc[-1] / last


@pytest.mark.parametrize("noise", ["normal", "student"])
def test_filled_weekends_are_closed(noise):
    open_days = prices(0.2 / np.sqrt(261) * normals(500))
    filled = open_days.asfreq("D").ffill()[:"2016-11-25"]  # a Friday
    model = fitted(tm.BlackScholes(noise=noise), filled)
    assert sigma(model) == pytest.approx(realised(np.log(filled), 365.25), rel=0.06)
    saturday, sunday, monday = model.forecast(3)["value_at_risk"] / filled.iloc[-1]
    assert max(saturday, sunday) < 1e-5
    assert monday == pytest.approx(1.645 * np.log(open_days).diff().std(), rel=0.12)


def test_the_risk_of_a_thinly_traded_share():
    risks = []
    for seed in range(3):
        price = thinly_traded(seed)
        comparison = tm.compare(price, [tm.BlackScholes(0.0), tm.BlackScholes(0.0, noise="student")])
        for label, model in comparison.models.items():
            assert np.sqrt(np.mean(sigma(model) ** 2)) == pytest.approx(realised(np.log(price)), rel=0.08)
            assert comparison.table["aic"][label] == pytest.approx(model.report.aic, abs=0.5)
            assert (model.report.steps, model.report.held) == (
                (moved := np.count_nonzero(np.diff(price))),
                len(price) - 1 - moved,
            )
        risks.append(relative_risk(comparison.best, price.iloc[-1], 20))
    assert np.mean(risks) == pytest.approx(0.137, rel=0.1)


def test_the_moves_of_a_thinly_traded_share_are_calibrated():
    price = thinly_traded(0, 4000)
    model = fitted(tm.BlackScholes(), price[:2000])
    table = model.backtest(price)
    assert table.index.equals(price.index[2000:][price.diff()[2000:] != 0])
    assert stats.kstest(table["pit"], "uniform").pvalue > 0.01
    assert model.diagnose().table["p_value"].min() > 0.005
    pd.testing.assert_frame_equal(model.backtest(price[:2500]), table[: price.index[2499]])


@pytest.mark.parametrize("noise", ["normal", "student"])
@pytest.mark.parametrize("seed", range(3))
def test_a_policy_rate_keeps_its_realised_variance(seed, noise):
    rate = policy_rate(seed)
    assert sigma(fitted(tm.BrownianMotion(noise=noise), rate)) == pytest.approx(realised(rate), rel=0.15)


def test_holds_under_an_optimizer_and_in_discrete_time():
    rate, model = policy_rate(0), tm.BrownianMotion()
    model.compile(keras.optimizers.Adam(0.01))
    assert sigma(fitted(model, rate, epochs=3)) == pytest.approx(realised(rate), rel=0.15)
    assert model.report.steps == np.count_nonzero(np.diff(rate))
    price = np.log(thinly_traded(0, 2000))
    model = fitted(tm.Autoregression(mu=0.0, noise="student"), price[:1000])
    traded = price[: price.index[1000:][price.diff()[1000:] != 0][0]]
    forecast, table = model.forecast(1, traded), model.backtest(price)
    width = (forecast["upper"] - forecast["lower"]).iloc[0]
    assert width == pytest.approx(2 * 1.96 * 0.02, rel=0.25)
    assert table["observed"].to_numpy() == pytest.approx(price[table.index].to_numpy())
    assert table["observed"].between(table["lower"], table["upper"]).mean() == pytest.approx(0.95, abs=0.04)


def test_a_stream_with_holds_fits_as_its_rows_do(monkeypatch):
    for name, value in {"MOST_COLLECTED": 1000, "BATCH": 700, "TAIL": 400, "OUTLINE": 100}.items():
        monkeypatch.setattr(stream, name, value)
    price = np.append(prices(0.02 * normals(800, 1))[::-1], thinly_traded(0, 2200))
    price[:800] *= price[800] / price[799] * 1.01
    rows = np.arange(len(price), dtype=float), price
    whole, streamed = (fitted(tm.BlackScholes(), data) for data in (rows, tf.data.Dataset.from_tensor_slices(rows)))
    assert streamed.data.skipped and streamed.report.steps == pytest.approx(whole.report.steps, rel=0.01)
    assert sigma(streamed).mean() == pytest.approx(sigma(whole).mean(), rel=0.05)


@pytest.mark.parametrize("catches_up", [False, True])
def test_a_halt_concerns_its_own_column(catches_up):
    moves = normals((600, 2))
    moves[300:360] *= [catches_up, 5]
    values = moves.cumsum(axis=0)
    values[300:360, 0] = values[299, 0]
    model = fitted(tm.BrownianMotion(0.0, correlation=tm.Constant()), np.arange(600), values)
    halted, other = (model.curves()[f"sigma[{k}]", "estimate"].to_numpy() for k in range(2))
    assert halted == pytest.approx(1, rel=0.12)
    assert np.sqrt(np.mean(other[300:360] ** 2)) == pytest.approx(5, rel=0.2)
    assert (model.report.steps, model.report.stale) == (599, [(299, 360, 61)])
    assert f"The value of {model.columns[0]} is stale from 299" in str(model.summary())


def test_a_bad_tick_concerns_its_own_column():
    moves = normals((500, 2))
    moves[200, 1] = 12
    table = pd.DataFrame(moves.cumsum(axis=0), columns=["a", "b"])
    table.loc[200, "a"] += 60
    model = fitted(tm.BrownianMotion(0.0, tm.Constant(), correlation=0.0), table)
    found = model.curves().xs("estimate", axis=1, level=1).iloc[0]
    assert found["sigma[a]"] == pytest.approx(np.sqrt(np.mean(np.delete(moves[:, 0], [0, 200, 201]) ** 2)), rel=1e-3)
    assert found["sigma[b]"] == pytest.approx(realised(table["b"], 1), rel=1e-3)
    assert "An outlier in a at 200 " in str(model.summary())


def test_a_column_that_seldom_moves_keeps_its_drift_and_variance():
    table = pd.DataFrame({"rate": policy_rate(0) - 5, "index": normals(2520).cumsum()})
    model = fitted(tm.BrownianMotion(sigma=tm.Constant(), correlation=0.0), table)
    found, rate = model.curves().xs("estimate", axis=1, level=1).iloc[0], table["rate"]
    assert found["mu[rate]"] == pytest.approx((rate.iloc[-1] - rate.iloc[0]) / 10, abs=0.03)
    assert found["sigma[rate]"] == pytest.approx(realised(rate), rel=0.1)
    assert found["sigma[index]"] == pytest.approx(realised(table["index"]), rel=0.01)


def test_dry_spells_are_data():
    path = Path(__file__).parents[2] / "examples" / "data" / "seattle.csv"
    rain = pd.read_csv(path, index_col="date", parse_dates=True)["precipitation"]
    model = fitted(tm.OrnsteinUhlenbeck(sigma=tm.Constant()), rain)
    assert model.report.steps == len(rain) - 1
    assert model.curves()["mu", "estimate"].iloc[0] == pytest.approx(rain.mean(), rel=0.01)
    for model in (tm.OrnsteinUhlenbeck(), tm.Regression(scale=tm.Constant(), noise="student")):
        with pytest.raises(tm.InputError, match=r"(?s)precipitation is exactly 0 in 57% .*For the mean.*MarkovChain"):
            model.fit(rain)
    best = tm.compare(rain).best
    assert best.predict(rain).mean() == pytest.approx(rain.mean(), rel=0.03)
    advice = " ".join(str(best.diagnose()).split())
    assert "MarkovChain" in advice and "Varying" not in advice and "student" not in advice
    paths, winter = best.scenarios(365, paths=500, seed=0), rain[rain.index.month.isin([12, 1, 2])]
    assert paths.min() == 0 and best.forecast(2)["lower"].tolist() == [0, 0]
    assert (paths.mean(), paths.std()) == pytest.approx((rain.mean(), rain.std()), rel=0.07)
    assert np.quantile(paths[:, :60], 0.95) == pytest.approx(winter.quantile(0.95), rel=0.2)


def test_zeros_at_night():
    hours = pd.date_range("2024-03-01", periods=1440, freq="h")
    sun = 70 * np.maximum(np.sin((hours.hour.to_numpy() - 6) / 12 * np.pi), 0).round(9)
    model = fitted(tm.Regression(), hours, output := sun * (1 + 0.2 * normals(1440)))
    forecast, sun = model.forecast(24), sun[:24]
    assert model.report.steps == 1440
    assert forecast["mean"].to_numpy() == pytest.approx(output.reshape(-1, 24).mean(axis=0), rel=0.04)
    assert ((forecast["upper"] - forecast["lower"]) / 3.92).to_numpy() == pytest.approx(0.2 * sun, rel=0.2, abs=1)


@pytest.mark.parametrize("family", [tm.OrnsteinUhlenbeck, tm.Autoregression])
@pytest.mark.parametrize("dated", [True, False])
def test_every_model_forecasts_nights_as_they_always_were(family, dated, tmp_path):
    hours = pd.date_range("2024-02-25", periods=480, freq="h", tz="Europe/Paris") if dated else np.arange(480)
    sun = np.maximum(np.sin((np.arange(480) - 6) / 12 * np.pi), 0).round(9)
    model = fitted(family(sigma=tm.Constant()), hours, sun * np.exp(0.2 * normals(480)))
    model.save(tmp_path / "sun.keras")
    for own in (model, tm.load(tmp_path / "sun.keras")):
        table = own.forecast(24, paths=500)[["mean", "lower", "upper"]]
        assert (table[sun[:24] == 0] == 0).all(axis=None) and (table["upper"][sun[:24] > 0] > 0).all()
        assert table["lower"].min() == 0
        paths = own.simulate(hours[-1:].append(table.index) if dated else np.arange(479, 504), 0.0, 3, seed=0)[:, 1:]
        assert paths.min() == 0 and not paths[:, sun[:24] == 0].any() and paths.any()
        assert ("always from 18:00 to 06:00" if dated else "at 13 of the 24 times") in " ".join(
            str(own.summary()).split()
        )


def test_a_forecast_makes_up_for_a_halt_that_still_runs(tmp_path):
    price = prices(0.02 * normals(700))
    price.iloc[-60:] = price.iloc[-61]
    model, variance = fitted(tm.BlackScholes(0.0), price), np.mean(np.diff(np.log(price[:-60])) ** 2)
    model.save(tmp_path / "halted.keras")
    loaded, later = tm.load(tmp_path / "halted.keras"), pd.Series(price.iloc[-1], daily(np.zeros(730)).index[700:])
    for own, steps, data, days in (
        (model, 1, None, 61),
        (model, 20, None, 80),
        (loaded, 20, None, 80),
        (loaded, 1, later, 91),
    ):
        expected = -np.expm1(-1.645 * np.sqrt(days * variance) - days * variance / 2)
        assert relative_risk(own, price.iloc[-1], steps, data=data) == pytest.approx(expected, rel=0.06)
    rate = policy_rate(0)
    upper = fitted(tm.BrownianMotion(0.0), rate).forecast(1)["upper"].iloc[0]
    assert upper - rate.iloc[-1] == pytest.approx(1.96 * realised(rate, 1), rel=0.25)


def test_a_running_halt_widens_its_own_column_alone():
    values = normals((400, 2)).cumsum(axis=0)
    values[-24:, 0] = values[-25, 0]
    model = fitted(tm.BrownianMotion(0.0, tm.Constant(), correlation=0.0), np.arange(400), values)
    assert model.scenarios(1, paths=4000, seed=0)[:, 0].std(axis=0) == pytest.approx([5, 1], rel=0.1)


@pytest.mark.parametrize("tick", [0.05, 0.5, 2.0, 6.0])
def test_rounded_values_keep_their_realised_variance(tick):
    values = tick * np.round(normals(3000).cumsum() / tick)
    model = fitted(tm.BrownianMotion(0.0), np.arange(3000), values)
    assert np.sqrt(np.mean(sigma(model) ** 2)) == pytest.approx(realised(values, 1), rel=0.08)
    assert sigma(model).min() > 0.4
    assert (model.report.held == 0) == (tick == 0.05)


def test_held_time_stays_in_its_series():
    values = np.array([0, 1, 1, 1, 1, 1, 3, 4, 4, 9, 9, 9, 9, 9, 8, 6.0])
    data = tm.Trajectory(np.r_[:9, :7], values, np.repeat(["a", "b"], [9, 7]))
    moves = held.moves(make_steps(data), timed=True, jitter=False)
    assert moves.steps.y.tolist() == [1, 3, 4, 8, 6]
    assert moves.steps.first.tolist() == [True, False, False, True, False]
    assert moves.steps.dt.tolist() == [1, 5, 1, 5, 1]


@pytest.mark.parametrize("noise", ["normal", "student"])
def test_a_peg_that_breaks_on_its_last_day(noise, tmp_path):
    price = prices(np.append(0.001 * normals(999), np.log(0.82)))
    model, calm = (fitted(tm.BlackScholes(noise=noise), part) for part in (price, price[:-1]))
    assert (model.report.steps, model.report.outliers) == (999, [])
    assert relative_risk(calm, price.iloc[-2], level=0.99) < 0.003
    assert 0.05 < relative_risk(calm, price.iloc[-1], level=0.99, data=price) < 0.2
    assert 0.05 < (risk := relative_risk(model, price.iloc[-1], level=0.99)) < 0.2
    model.save(tmp_path / "peg.keras")
    assert relative_risk(tm.load(tmp_path / "peg.keras"), price.iloc[-1], level=0.99) == pytest.approx(risk)


def test_a_calm_market_that_ends_in_two_falls():
    latest = []
    for seed in range(5):
        returns = np.geomspace(0.006, 0.0035, 424) * normals(424, seed)
        returns[[17, 18, 19, 70, -2, -1]] = -0.037, -0.018, 0.018, -0.025, -0.021, -0.042
        model = fitted(tm.BlackScholes(), price := prices(returns))
        assert (model.report.steps, model.report.outliers) == (423, [])
        assert 0.12 < relative_risk(model, price.iloc[-1]) / 1.645 * np.sqrt(252) < 0.5  # it was 0.06 before them
        assert sigma(fitted(tm.BlackScholes(noise="student"), price)).max() < 1
        latest.append(sigma(model)[-1])
    assert np.mean(latest) > 0.15


def test_every_score_counts_lasting_falls_and_no_bad_tick():
    returns = 0.01 * normals(1000)
    returns[[200, 500, 800]] = np.log(0.8)
    price = prices(returns)
    price.iloc[650] *= 1.5
    without_tick = price.drop(price.index[650])
    trained = tm.BlackScholes()
    trained.compile(keras.optimizers.Adam(0.01))
    models = {"varying": tm.BlackScholes(), "constant": tm.BlackScholes(sigma=tm.Constant())}
    comparison = tm.compare(price, models | {"student": tm.BlackScholes(noise="student")})
    for label, model in comparison.models.items():
        but_the_tick = np.delete(model(price).log_prob(price.to_numpy()[1:]), [649, 650]).sum()
        assert comparison.table["log_likelihood"][label] == pytest.approx(but_the_tick, rel=2e-3)
    for model in (*comparison.models.values(), fitted(trained, price, epochs=1)):
        assert (model.report.steps, model.report.held) == (998, 0)
        assert model.report.log_likelihood == pytest.approx(-998 * model.evaluate(without_tick), rel=2e-3)
    model = comparison.models["varying"]
    assert [time for time, _ in model.report.outliers] == pytest.approx(model.data.t[[650, 651]])
    assert np.sqrt(np.mean(sigma(model) ** 2)) == pytest.approx(realised(returns.cumsum()), rel=0.05)


@pytest.mark.parametrize("later", [1, 30])
def test_a_move_that_is_undone_only_later_stays_in(later):
    values = normals(1000).cumsum()
    values[500 : 501 + later] = values[500] + 40
    assert not fitted(tm.BrownianMotion(0.0), np.arange(1000), values).report.outliers


@pytest.mark.parametrize("rows", [500, 999, slice(500, None)])
def test_one_tick_or_crash_makes_no_jump_model(rows):
    price = prices(0.0125 * normals(1000))
    price.iloc[rows] *= 0.78
    best = tm.compare(price).best
    assert type(best) is tm.BlackScholes
    if rows == 500:
        assert best.noise == "normal" and len(best.report.outliers) == 2
    if rows != 999:
        assert relative_risk(best, price.iloc[-1]) == pytest.approx(1.645 * 0.0125, rel=0.2)


@pytest.mark.parametrize("factor", [1.0, 0.78])
def test_too_few_jumps_leave_a_forecast_of_the_usual_size(factor):
    price, model = prices(0.0125 * normals(1000)), tm.MertonJumpDiffusion()
    price.iloc[500:] *= factor
    with pytest.warns(tm.FitWarning, match="too few clear jumps"):
        model.fit(price)
    assert relative_risk(model, price.iloc[-1]) == pytest.approx(1.645 * 0.0125, rel=0.2)
