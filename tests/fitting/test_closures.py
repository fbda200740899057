import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import signal, stats

import tfp_markov as tm
from tfp_markov.data import stream

BARS = 39


def bars(days):
    minutes = pd.timedelta_range("09:40:00", periods=BARS, freq="10min")
    return pd.DatetimeIndex((pd.bdate_range("2024-01-08", periods=days).values[:, None] + minutes.values).ravel())


def returns(days, night=4.0, shape=1.0, seed=0):
    sd = np.ones(BARS) * shape
    sd[0] = night
    return 1e-3 * np.tile(sd, days) * np.random.default_rng(seed).standard_normal(days * BARS)


def fitted(model, *data):
    model.fit(*data)
    return model


def fact(model, kind):
    return next(fact for fact in model.summary().to_dict()["facts"] if fact["kind"] == kind)


def width(table):
    return np.log(table["upper"] / table["lower"]).to_numpy() / 2 / 1.96


@pytest.fixture(scope="module")
def u_shaped():
    shape = 1 + 6 * np.linspace(-0.6, 0.4, BARS) ** 2
    changes = returns(100, shape=shape)
    return fitted(tm.BlackScholes(), bars(100), 400 * np.exp(changes.cumsum())), changes, 1e-3 * shape


def test_the_annual_volatility_is_the_realised_one(u_shaped):
    model, changes, _ = u_shaped
    realised = np.sqrt(np.sum(changes**2) / 140 * 365.25)
    annual = fact(model, "annualised volatility")
    assert annual["estimate"] == pytest.approx(realised, rel=0.04)
    assert 0.92 * realised < annual["lower"] < realised < annual["upper"] < 1.08 * realised
    assert "from 16:00 to 09:40 and from Friday 16:00 to Monday 09:40" in fact(model, "closures")["text"]


def test_the_forecast_starts_at_the_opening_with_the_variance_of_the_closure(u_shaped):
    model, changes, shape = u_shaped
    table = model.forecast(BARS + 1, paths=2000)
    assert list(table.index) == list(bars(102)[100 * BARS :][: BARS + 1])
    weekend = np.sqrt(np.mean(changes[5 * BARS :: 5 * BARS] ** 2))
    assert width(table)[[0, -2]] == pytest.approx([weekend, np.hypot(weekend, np.linalg.norm(shape[1:]))], rel=0.1)


def test_curves_are_sane_while_closed_and_score_as_they_were_fitted(u_shaped):
    model = u_shaped[0]
    inside = model.curves()["sigma"]["estimate"]
    closed = model.curves(pd.date_range("2024-02-02 17:00", periods=60, freq="h"))["sigma"]
    assert inside.min() < closed["lower"].min() and closed["upper"].max() < inside.max()
    assert -model.evaluate(model.data) * (len(model.data) - 1) == pytest.approx(model.report.log_likelihood, abs=2)


def test_saved_and_exported_models_keep_the_hours(u_shaped, tmp_path):
    model = u_shaped[0]
    later = tm.Trajectory(bars(103)[-3 * BARS :], np.exp(returns(3).cumsum()))
    model.save(tmp_path / "model.keras")
    assert tm.load(tmp_path / "model.keras").evaluate(later) == pytest.approx(model.evaluate(later))
    model.export(tmp_path / "served")
    steps = model.steps(later)
    inputs = {name: getattr(steps, name) for name in ("t", "dt", "span", "x", "y")}
    found = tf.saved_model.load(tmp_path / "served").log_prob(**inputs)["log_prob"]
    assert -np.mean(found) == pytest.approx(model.evaluate(later), abs=1e-3)


@pytest.mark.parametrize("unit", ["hour", "year"])
def test_lengths_and_their_errors_are_those_of_a_ratio_of_variances(unit):
    changes = returns(200)
    changes[:: 5 * BARS] *= 1.5
    model = fitted(tm.BlackScholes(0.0, tm.Constant()), tm.Trajectory(bars(200), np.exp(changes.cumsum()), unit=unit))
    by_day = changes.reshape(200, BARS)
    groups = [by_day[np.arange(200) % 5 > 0, 0], by_day[5::5, 0]]
    for closure, moves in zip(model.axis.hours.closures, groups, strict=True):
        ratio = np.mean(moves**2) / np.mean(by_day[:, 1:] ** 2)
        assert closure.rate * closure.minutes / 10 == pytest.approx(ratio, rel=0.1)
        assert closure.error == pytest.approx(np.sqrt(2 / len(moves)), rel=0.1)
    annual = fact(model, "annualised volatility")
    assert annual["estimate"] == pytest.approx(np.sqrt(np.sum(changes[1:] ** 2) / 280 * 365.25), rel=0.01)
    # The relative error of a root of a sum of squares, most of which comes from the closures.
    error = np.sqrt(2 / 3 * np.sum(changes**4)) / np.sum(changes**2) / 2
    assert np.log(annual["upper"] / annual["lower"]) / 2 / 1.96 == pytest.approx(error, rel=0.2)


def test_the_calendar_clock_switches_closures_off():
    x = returns(10).cumsum()
    model = fitted(tm.BrownianMotion(0.0, tm.Constant()), tm.Trajectory(bars(10), x, clock="calendar"))
    days = np.diff(bars(10)) / pd.Timedelta(days=1)
    assert model.curves()["sigma"]["estimate"].iloc[0] == pytest.approx(np.sqrt(np.mean(np.diff(x) ** 2 / days)))
    assert model.forecast(1).index[0] == bars(10)[-1] + pd.Timedelta("10min")


def test_a_backtest_keeps_the_fitted_lengths():
    changes = returns(30)
    changes[20 * BARS :: BARS] *= 5
    data = tm.Trajectory(bars(30), np.exp(changes.cumsum()))
    part, alone = (tm.BlackScholes(0.0, tm.Constant()) for _ in range(2))
    part.fit(data[: 20 * BARS])
    alone.fit(data.index[: 20 * BARS], data.x[: 20 * BARS])
    pd.testing.assert_frame_equal(part.backtest(data), alone.backtest(data))
    assert width(part.backtest(data))[BARS] == pytest.approx(4e-3, rel=0.3)


@pytest.mark.parametrize(
    "model", [tm.Autoregression(sigma=tm.Constant()), tm.BrownianMotion(0.0, tm.Constant(), observation_noise=1e-4)]
)
def test_other_models_give_the_night_its_variance(model):
    changes = returns(40)
    model.fit(bars(40), changes.cumsum())
    sd = model(model.data).stddev().numpy()
    nights = changes.reshape(40, BARS)[np.arange(40) % 5 > 0, 0]
    assert sd[[BARS - 1, BARS + 5]] == pytest.approx([np.sqrt(np.mean(nights**2)), 1e-3], rel=0.06)


@pytest.mark.parametrize("kappa", [2.0, 30.0])
def test_a_temperature_goes_on_reverting_overnight(kappa):
    times, left = pd.date_range("2024-01-01", periods=96 * 70, freq="15min"), np.exp(-kappa / 96)
    x = 20 + signal.lfilter([np.sqrt(1 - left**2)], [1, -left], np.random.default_rng(0).standard_normal(len(times)))
    office = (times.day_of_week < 5) & (times.hour >= 9) & (times.hour < 17)
    tables = [
        fitted(tm.OrnsteinUhlenbeck(sigma=tm.Constant()), tm.Trajectory(times[office], x[office], clock=clock)).curves()
        for clock in (None, "calendar")
    ]
    np.testing.assert_allclose(*tables, rtol=1e-6)
    (adapted := tm.OrnsteinUhlenbeck()).adapt(times[office], x[office])
    assert adapted.axis.hours.pace == 1


@pytest.mark.parametrize("zeros", [True, False])
def test_counts_have_no_events_while_closed(zeros):
    times = pd.date_range("2024-03-04", periods=24 * 28, freq="h")
    is_open = (times.hour >= 9) & (times.hour < 17) & (times.day_of_week < 6)
    counts, rows = np.random.default_rng(0).poisson(200 * is_open), is_open | zeros
    table = fitted(tm.PoissonProcess(), times[rows], counts[rows]).forecast(24, paths=2000)
    opens = (table.index.hour >= 9) & (table.index.hour < 17)
    assert opens.sum() == (8 if zeros else 24)
    assert table[~opens][["mean", "upper"]].to_numpy().sum() < 1e-3
    np.testing.assert_allclose(
        table[opens][["lower", "upper"]].to_numpy() - stats.poisson.interval(0.95, 200), 0, atol=9
    )


@pytest.mark.parametrize(("stamps", "kept"), [("Europe/Paris",) * 2, ("UTC", "Europe/Paris"), ("Europe/Paris", "UTC")])
def test_a_daily_cycle_follows_the_clock_that_the_values_keep(stamps, kept):
    times = pd.date_range("2024-03-01", periods=24 * 60, freq="h", tz=stamps)
    mean = 3 * np.cos(2 * np.pi * times.tz_convert(kept).hour.to_numpy() / 24 * 2)
    x = mean + np.random.default_rng(0).normal(0, 0.5, len(times))
    model = fitted(tm.Regression(scale=tm.Constant()), times, x)
    assert np.std(model.predict(times) - mean) < 0.07


def test_a_stream_has_the_same_hours(monkeypatch):
    monkeypatch.setattr(stream, "MOST_COLLECTED", 100)
    monkeypatch.setattr(stream, "BATCH", 300)
    times, x = bars(30).to_numpy(), returns(30).cumsum()
    rows = stream.Stream(lambda: [{"t": times, "x": x}])
    streamed, held = (fitted(tm.BrownianMotion(0.0, tm.Constant()), data) for data in (rows, (times, x)))
    assert streamed.data.outline is not None and streamed.axis == held.axis
    assert streamed.report.log_likelihood == pytest.approx(held.report.log_likelihood)


@pytest.mark.parametrize(("noise", "undone"), [("normal", False), ("student", False), ("student", True)])
def test_a_crash_or_a_bad_tick_at_one_opening_does_not_lengthen_the_weekend(noise, undone):
    changes = returns(100)
    weekend = np.sqrt(np.mean(changes[5 * BARS :: 5 * BARS] ** 2))
    changes[50 * BARS] = -0.05
    changes[50 * BARS - 1] += 0.05 * undone
    model = fitted(tm.BlackScholes(0.0, tm.Constant(), noise=noise), bars(100), 400 * np.exp(changes.cumsum()))
    assert width(model.forecast(1)).item() == pytest.approx(weekend, rel=0.2)
