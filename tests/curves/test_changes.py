"""Steps at known times, against two-sample intervals."""

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm


def test_a_change_of_sigma_has_the_f_interval_and_lasts_through_saving_and_forecasts(tmp_path):
    dates = pd.date_range("2020-01-01", periods=801)
    moves = np.random.default_rng(0).normal(size=800) * np.repeat([1.0, 2.0], 400)
    model = tm.BrownianMotion(0.0, tm.Varying(changes=[dates[400].date()]))
    model.fit(tm.Trajectory(dates, np.append(0, moves.cumsum()), unit="day"))
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")

    content, ratio = model.summary().to_dict(), np.mean(moves[400:] ** 2) / np.mean(moves[:400] ** 2)
    (change,) = content["changes"]
    exact = np.sqrt(ratio / stats.f.ppf([0.5, 0.975, 0.025], 400, 400))
    assert [change[key] for key in ("estimate", "lower", "upper")] == pytest.approx(exact, rel=0.01)
    assert change["time"] == "2021-02-04" and change["text"][:30] in str(model.summary())
    assert content["curves"]["sigma"]["p_constant"] < 1e-6
    sigma = model.curves(dates[399:401])["sigma", "estimate"].to_numpy()
    assert sigma == pytest.approx([1, 2], rel=0.1)
    assert model.scenarios(1, paths=2000, seed=0).std() == pytest.approx(2, rel=0.15)
    assert np.diff(model.simulate(dates[399:402], 0.0, 4000, seed=0)).std(axis=0) == pytest.approx(sigma, rel=0.05)


def test_the_second_interval_allows_for_a_trend_too_weak_to_detect():
    t, noise = np.arange(400.0), np.random.default_rng(0).normal(size=400)
    # The two halves differ by exactly the step and half the trend.
    design = np.column_stack([t < 200, t >= 200, t])
    noise -= design @ np.linalg.lstsq(design, noise)[0]
    model = tm.Regression(tm.Varying(changes=200), tm.Constant())
    model.fit(t, (t >= 200) + t / 800 + noise)
    (change,) = model.summary().to_dict()["changes"]
    assert (
        change["with_drift"]["lower"] < 1 < change["lower"] < change["with_drift"]["upper"] and change["p_value"] < 1e-6
    )


def test_a_step_on_a_moving_mean_is_not_the_difference_of_the_two_halves():
    t = np.arange(600.0)
    model = tm.Regression(tm.Varying(changes=300), tm.Constant())
    model.fit(t, np.sin(t / 100) + (t >= 300) + np.random.default_rng(0).normal(0, 0.3, len(t)))
    (change,) = model.summary().to_dict()["changes"]
    assert 0.6 < change["lower"] < 1 < change["upper"] < 1.4


def test_a_forecast_counts_a_change_of_correlation_once():
    t, (a, b) = np.arange(800.0), np.random.default_rng(0).normal(size=(2, 800))
    rho = np.where(t < 400, 0.0, 0.6)
    model = tm.Regression(0.0, tm.Varying(), tm.Varying(changes=400))
    model.fit(t, np.column_stack([a, rho * a + np.sqrt(1 - rho**2) * b]))
    assert np.corrcoef(model.scenarios(1, paths=4000, seed=0)[:, 0].T)[0, 1] == pytest.approx(0.6, abs=0.08)


@pytest.mark.parametrize(
    ("changes", "message"),
    [([99], "0 observation.* after 99"), ([5, 5.5], "between 5 and 5.5"), ("2020-01-01", "no times"), ([None], "None")],
)
def test_times_that_the_data_cannot_show_are_refused(changes, message):
    with pytest.raises(tm.InputError, match=message):
        tm.Regression(tm.Varying(changes=changes)).fit(np.arange(50.0), np.random.default_rng(0).normal(size=50))


@pytest.mark.parametrize("change", [2021, "04/05/2021"])
def test_an_unclear_date_is_to_be_written_with_its_year_first(change):
    dates, values = np.datetime64("2021-01-01") + np.arange(200), np.random.default_rng(0).normal(size=200)
    with pytest.raises(tm.InputError, match="year first"):
        tm.Regression(tm.Varying(changes=[change])).fit(dates, values)
