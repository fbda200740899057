import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import linregress

import tfp_markov as tm
from tfp_markov.curves import learned


def facts(model):
    return {fact["kind"]: fact for fact in model.summary().to_dict()["facts"]}


def test_a_jump_is_told_in_the_users_dates():
    days = pd.bdate_range("2019-01-01", "2021-06-30")
    sigma = np.where(days[:-1] < "2020-03-09", 0.2, 1.4)
    x = np.append(0, np.cumsum(sigma * np.random.default_rng(0).normal(size=len(sigma)))) / np.sqrt(252)
    x[5] = np.nan
    model = tm.BrownianMotion(mu=0.0)
    model.fit(pd.Series(x, days, name="<i>price</i>"))
    summary = model.summary()
    content = json.loads(json.dumps(summary.to_dict(), allow_nan=False))
    assert (content["observations"], content["dropped"], content["fixed"]) == (len(days) - 1, 1, {"mu": 0.0})
    assert (content["start"], content["end"], content["clock"]) == ("2019-01-01", "2021-06-30", "trading")
    curve = content["curves"]["sigma"]
    jump = curve["findings"][0]
    assert abs(pd.Timestamp(jump["time"]) - pd.Timestamp("2020-03-09")) < pd.Timedelta(days=7)
    assert (jump["before"], jump["after"]) == pytest.approx((0.2, 1.4), rel=0.2)
    assert curve["latest"] == pytest.approx(model.curves()["sigma"].iloc[-1].to_dict())
    assert curve["maximum"] == pytest.approx(model.curves()["sigma", "estimate"].max())
    assert "sigma jumps from" in str(summary) and "yes (p < 0.001)" in str(summary)
    assert "<i>" not in summary._repr_html_() and "&lt;i&gt;price" in summary._repr_html_()


def test_a_constant_curve_shows_no_sign_of_varying_and_bad_stretches_are_named():
    steps = np.random.default_rng(0).normal(size=1000)
    steps[300:350], steps[700:702] = 0.0, (60.0, -59.0)
    model = tm.BrownianMotion(mu=0.0)
    model.fit(np.arange(1001.0), np.append(0, steps.cumsum()))
    content = model.summary().to_dict()
    assert content["curves"]["sigma"]["p_constant"] > 0.01
    assert content["stale"][0]["start"] == pytest.approx(300, abs=2)
    assert content["held"][0]["steps"] == 50 and "50 steps (5%) only repeat" in str(model.summary())
    assert content["outliers"][0]["time"] == 701
    assert "stale from" in str(model.summary()) and "outlier at 701" in str(model.summary())


@pytest.mark.parametrize("unit", ["year", "day", "hour"])
def test_annualised_volatility_does_not_depend_on_the_unit(unit):
    model = tm.BlackScholes(sigma=tm.Constant())
    returns = np.random.default_rng(0).normal(size=300) / 100
    model.fit(
        tm.Trajectory(pd.bdate_range("2020-01-01", periods=301), np.exp(np.append(0, returns).cumsum()), unit=unit)
    )
    assert facts(model)["annualised volatility"]["estimate"] == pytest.approx(returns.std() * np.sqrt(252), rel=1e-4)


def test_half_life_and_aic_match_an_autoregression():
    x = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=500))
    (slope, _), (squares,), *_ = np.polyfit(x[:-1], x[1:], 1, full=True)
    model = tm.OrnsteinUhlenbeck(sigma=tm.Constant())
    model.fit(np.arange(500), x)
    content = model.summary().to_dict()
    assert facts(model)["half-life"]["estimate"] == pytest.approx(np.log(0.5) / np.log(slope), rel=1e-3)
    assert content["aic"] == pytest.approx(499 * (np.log(2 * np.pi * squares / 499) + 1) + 6, abs=0.01)
    assert content["parameters"]["kappa"]["median_unbiased"] < content["parameters"]["kappa"]["estimate"]
    assert "median-unbiased" in str(model.summary())


def test_a_models_own_facts_are_printed():
    model = tm.CoxIngersollRoss(kappa=1.0, mu=1.0, sigma=tm.Constant(), density="euler")
    model.fit(np.arange(4), [1.0, 1.1, 0.9, 1.0])
    assert re.search("Feller condition.* holds", str(model.summary()))


def test_an_unfitted_model_lists_its_settings():
    text = str(tm.OrnsteinUhlenbeck(kappa=2.0, mu=tm.Varying(period="7D")).summary())
    assert "not fitted" in text and "fixed at 2.0" in text and "varying, period 7D" in text


def test_a_line_has_the_slope_and_test_of_least_squares():
    t = np.arange(400.0)
    y = 0.001 * t + np.random.default_rng(0).normal(size=400)
    model, reference = tm.Regression(mean=tm.Linear(), scale=tm.Constant()), linregress(t, y)
    model.fit(t, y)
    line = model.summary().to_dict()["curves"]["mean"]
    assert line["findings"][0]["estimate"] == pytest.approx(reference.slope, rel=1e-3)
    assert line["p_constant"] == pytest.approx(reference.pvalue, rel=0.3)


def test_a_compared_model_has_one_evidence(tmp_path):
    x = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=300))
    result = tm.compare((np.arange(300), x), [tm.OrnsteinUhlenbeck(sigma=tm.Constant()), tm.Regression(0.0)])
    for label, model in result.models.items():
        model.save(tmp_path / "model.keras")
        content = tm.load(tmp_path / "model.keras").summary().to_dict()
        assert all(content[key] == result.table.loc[label, key] for key in ("evidence", "log_likelihood", "aic"))
    model.fit(np.arange(300), x)
    assert model.summary().to_dict()["evidence"] == model.report.evidence


def test_a_summary_checks_the_weights_no_more_often_with_more_columns(monkeypatch):
    checks, checksum = [], learned.checksum
    monkeypatch.setattr(learned, "checksum", lambda weights: checks.append(None) or checksum(weights))

    def count(columns):
        model = tm.Regression(scale=tm.Constant())
        model.fit(np.arange(60.0), np.random.default_rng(0).normal(size=(60, columns)))
        checks.clear()
        model.summary()
        return len(checks)

    assert count(3) == count(2) > 0
