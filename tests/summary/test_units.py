import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tfp_markov as tm
from tfp_markov.summary.layout import _extent
from tfp_markov.summary.meaning import _lasts


def row(model, name):
    return next(row for section in model.summary().sections() for row in section.rows if row[0] == name)


@pytest.mark.parametrize(
    ("frequency", "given", "mean", "shown", "unit"),
    [
        ("D", None, 100, 100, "day"),
        ("B", None, 100, 100, "trading day"),
        ("W", None, 30, 30, "week"),
        ("h", None, 20, 20, "hour"),
        ("5min", None, 50, 10, "minute"),
        ("h", None, 0.4, 9.6, "day"),
        ("D", "week", 100, 700, "week"),
    ],
)
def test_a_rate_is_given_in_the_unit_that_a_reader_would_use(frequency, given, mean, shown, unit):
    counts = np.random.default_rng(0).poisson(mean, 400)
    model = tm.PoissonProcess(tm.Constant())
    model.fit(tm.Trajectory(pd.date_range("2020-01-06", periods=400, freq=frequency), counts, unit=given))
    shown *= counts[1:].mean() / mean
    assert (float(row(model, "rate")[1]), row(model, "rate")[3]) == (pytest.approx(shown, rel=1e-3), f"per {unit}")
    content = model.summary().to_dict()
    assert content["parameters"]["rate"]["estimate"] == model.curves()["rate", "estimate"].iloc[0]
    assert content["parameters"]["rate"]["unit"] == f"per {model.axis.unit}"
    if frequency == "D":
        panel = model.plot().axes[1]
        assert panel.get_ylabel() == f"rate per {unit}"
        assert panel.lines[0].get_ydata()[0] == pytest.approx(shown, rel=1e-3)


def test_years_have_no_comma_and_lengths_have_a_unit():
    model = tm.OrnsteinUhlenbeck(sigma=tm.Constant())
    model.fit(np.arange(1958, 2058), lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=100)))
    assert row(model, "span")[1] == "1958 to 2057"
    assert "units of time" in model.summary().to_dict()["facts"][0]["text"]
    model.fit(pd.Series(model.data.x, pd.Index(model.data.t, name="Year")))
    assert row(model, "kappa")[3] == "per year" and "units of time" not in str(model.summary())


@pytest.mark.parametrize("family", [tm.ExponentialOrnsteinUhlenbeck, tm.BlackScholes])
def test_a_river_has_a_daily_volatility(family, tmp_path):
    logs = 4 + lfilter([0.15], [1, -0.85], np.random.default_rng(0).normal(size=2000))
    model = family(sigma=tm.Constant())
    model.fit(pd.date_range("2010-01-01", periods=2000), np.exp(logs))
    text, facts = str(model.summary()), {fact["kind"]: fact for fact in model.summary().to_dict()["facts"]}
    assert "annualised" not in text and facts["volatility over one day"]["estimate"] == pytest.approx(0.16, abs=0.01)
    if family is tm.ExponentialOrnsteinUhlenbeck:
        assert row(model, "mu")[3] == "in logs"
        assert facts["level exp(mu)"]["estimate"] == pytest.approx(np.exp(logs.mean()), rel=0.01)
    model.save(tmp_path / "river.keras")
    assert str(tm.load(tmp_path / "river.keras").summary()) == text


@pytest.mark.parametrize("days", [300, 1500])
def test_the_moves_of_a_price_add_up_even_beside_a_bad_tick(days):
    walks = np.random.default_rng(0).standard_t(4, (300, days)).cumsum(axis=1) / 100
    walks[:, days // 2] += 3
    assert all(_lasts(np.arange(days) / 252, walk, 1.0) for walk in walks)


def test_a_range_has_no_more_digits_than_its_band_warrants():
    def extent(low, high, lower, upper):
        return _extent({"minimum": low, "maximum": high, "latest": {"lower": lower, "upper": upper}})

    assert extent(0.000745714025048, 0.000745714025137, 1e-10, 0.1) == "0.0007457"
    assert extent(1e6 + 0.1, 1e6 + 0.5, 1e6, 1e6 + 0.2) == "1,000,000.10 to 1,000,000.50"
