"""A plain bad tick counts as a missing value, under any model and noise. A crash stays in, and is named."""

import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm
from tfp_markov.data.steps import make_steps
from tfp_markov.data.ticks import lone_ticks, tick_rows

T, NOISE = np.arange(500.0), np.random.default_rng(0).standard_normal(500)
PRICES = pd.Series(100 * np.exp(np.cumsum(0.01 * NOISE - 0.3 * (T == 150))), T, name="close")


def with_tick(row):
    return PRICES * (1 + 0.4 * np.equal(T, row))


def fitted(model, data):
    model.fit(data, verbose=0)
    return model


def risk(model, data=None):
    return model.forecast(1, data)["value_at_risk"].item()


def ticks(x, t=None, **columns):
    data = tm.Trajectory(np.arange(len(x)) if t is None else t, x, **columns)
    return (tick_rows(lone_ticks(make_steps(data)))[0] + 1).tolist()


@pytest.fixture(scope="module")
def early():
    return fitted(tm.BlackScholes(noise="student"), PRICES[:400])


@pytest.mark.parametrize(
    "make",
    [
        lambda: tm.BlackScholes(sigma=tm.Constant(), noise="student"),
        lambda: tm.BrownianMotion(0.0, tm.Constant(), observation_noise=0.1),
    ],
)
def test_the_fit_is_that_without_the_row(make):
    model, twin = fitted(make(), with_tick(300)), fitted(make(), PRICES.drop(300))
    np.testing.assert_allclose(model.curves([0.0]), twin.curves([0.0]), rtol=1e-6)
    assert model.report.log_likelihood == pytest.approx(twin.report.log_likelihood)
    assert (model.report.steps, model.report.held, len(model.report.outliers)) == (498, 0, 2)


def test_no_lag_reads_a_tick():
    model, twin = (fitted(tm.Autoregression(sigma=tm.Constant(), order=2), x[200:]) for x in (with_tick(300), PRICES))
    for name in ("phi1", "phi2", "sigma"):
        assert model.curves([0.0])[name].estimate.item() == pytest.approx(
            twin.curves([0.0])[name].estimate.item(), abs=0.02
        )


def test_a_late_tick_after_a_crash_leaves_the_risk_alone_and_both_are_named():
    model = fitted(tm.BlackScholes(noise="student"), with_tick(496))
    assert risk(model) == pytest.approx(1.645 * 0.01 * PRICES.iloc[-1], rel=0.2)
    content = model.summary().to_dict()
    assert [[entry["time"] for entry in content[key]] for key in ("outliers", "crashes")] == [[496], [150]]
    assert content["crashes"][0]["size"] == pytest.approx(-30, rel=0.35) and "close falls at 150" in str(
        model.summary()
    )
    assert model.diagnose().table["passed"]["autocorrelation of squares"]


def test_a_tick_that_only_the_residuals_show_fails_no_check():
    x = NOISE.cumsum()
    x[299:302] = x[299] + np.array([0, 6.5, 0])
    model = fitted(tm.BrownianMotion(0.0), (T, x))
    assert not ticks(x) and len(model.summary().to_dict()["outliers"]) == 1 and model.diagnose().passed


@pytest.mark.filterwarnings("ignore:The forecast gave less than")
def test_a_tick_after_the_fit_is_forgotten_once_it_is_undone(early, tmp_path):
    prices = with_tick(420)
    early.save(path := tmp_path / "m.keras")
    for stop in (420, 421, 422, 424):
        (loaded := tm.load(path)).update(prices.iloc[:stop])
        loaded.save(path)
    calm = risk(early, PRICES.iloc[:424])
    assert risk(tm.load(path)) == pytest.approx(calm, rel=0.1)
    assert risk(early, prices.iloc[:424]) == pytest.approx(calm, rel=0.1)
    # At the tick itself, nobody can know that it is one.
    table = early.backtest(prices)["value_at_risk"]
    assert table[421] == pytest.approx(risk(early, prices.iloc[:421]), rel=0.05) and table[421] > 5 * calm
    assert table[424] == pytest.approx(calm, rel=0.1) and len(table) == len(prices[prices.index > early.data.t[-1]])


def test_what_is_no_tick():
    walk, spikes = NOISE.cumsum(), np.isin(T, [50, 120, 260, 330, 410])
    assert ticks(walk + 30 * (T == 120)) == [120] and ticks(walk + 30 * np.isin(T, [120, 122])) == [120, 122]
    # Spikes that recur are the process, though one may stand out even from them.
    assert not ticks(walk + 30 * spikes) and ticks(walk + 30 * spikes + 999 * (T == 200)) == [200]
    assert not ticks(walk + 30 * (T == 120), covariates={"sale": 1.0 * (T == 119)})
    # Two long steps may well cancel.
    assert not ticks(walk + 30 * (T == 120), T + 900 * np.clip(T - 119, 0, 2))
