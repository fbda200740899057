"""When a curve and its cycles are highest, and what a drift and a volatility mean for a rate."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm

DATA = Path(__file__).parents[2] / "examples" / "data"


def summary(model, data):
    model.fit(data, verbose=0)
    return model.summary().to_dict()


def test_the_oil_crises_are_named_and_the_cycle_is_told_as_it_is_drawn():
    model = tm.BlackScholes()
    sigma = summary(model, tm.read_csv(DATA / "wti.csv"))["curves"]["sigma"]
    (peaks,) = sigma["peaks"]
    # The price war, the Gulf war and the financial crisis.
    days = pd.to_datetime(sorted(peaks["times"])) - pd.to_datetime(["1986-04-01", "1990-11-01", "2008-12-01"])
    assert np.abs(days.days).max() < 100 and peaks["text"] in " ".join(str(model.summary()).split())
    (cycle,) = (entry for entry in sigma["findings"] if entry["kind"] == "cycle")
    drawn = model.plot().axes[-1].lines[0].get_ydata()
    assert (cycle["trough"], cycle["crest"]) == pytest.approx((drawn.min(), drawn.max()), rel=1e-3)


def test_a_yearly_cycle_has_the_date_of_its_crest_and_no_other_peaks():
    days = pd.date_range("2020", "2023-12-31")
    values = 5 * np.cos(2 * np.pi * (days.day_of_year - 201) / 365.25) + np.random.default_rng(0).normal(size=len(days))
    mean = summary(tm.Regression(scale=tm.Constant()), pd.Series(values, days))["curves"]["mean"]
    crest = pd.Timestamp(f"{mean['findings'][0]['crest_time']} 2021")
    assert abs(crest.day_of_year - 201) <= 3 and not mean["peaks"]


def test_a_rate_has_its_realised_growth_and_a_volatility_in_points():
    data = tm.read_csv(DATA / "treasury_10y.csv")
    years, changes = np.ptp(data.t), np.diff(np.log(data.x))
    volatility, growth = summary(tm.BlackScholes(sigma=tm.Constant()), data)["facts"]
    assert growth["estimate"] == pytest.approx(changes.sum() / years, abs=1e-4)
    assert f"or {1.68 * volatility['estimate']:.3f} in the rate's own units" in volatility["text"]
    (volatility,) = summary(tm.BrownianMotion(sigma=tm.Constant()), data)["facts"]
    assert volatility["estimate"] == pytest.approx(np.sqrt(np.sum(np.diff(data.x) ** 2) / years), rel=0.02)
