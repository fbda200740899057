import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tfp_markov as tm
from tfp_markov.summary.expected import expected

T = np.arange(300) / 10
DATA = tm.Trajectory(T, 4 + np.random.default_rng(0).random(300))


def wave(t):
    return 5 + np.sin(t)


@pytest.mark.parametrize(
    ("model", "link"),
    [
        (tm.OrnsteinUhlenbeck(2.0, wave, 1.0), np.asarray),
        (tm.OrnsteinUhlenbeck(2.0, wave, 1.0, observation_noise=0.5), np.asarray),
        (tm.CoxIngersollRoss(2.0, wave, 0.3), np.asarray),
        (tm.ExponentialOrnsteinUhlenbeck(2.0, wave, 1.0), np.log),
    ],
)
def test_the_expected_value_solves_the_equation_without_noise(model, link):
    steady = 5 + (4 * np.sin(T) - 2 * np.cos(T)) / 5
    solution = steady + (link(DATA.x[0]) - steady[0]) * np.exp(-2 * T)
    np.testing.assert_allclose(link(expected(model, DATA).values[:, 0]), solution[1:], atol=2e-3)


def test_each_series_of_an_autoregression_starts_from_its_own_values():
    data = tm.Trajectory(T, DATA.x, np.arange(300) // 150)
    path = expected(tm.Autoregression(0.0, 1.0, 1.2, -0.5, order=2), data)
    for rows in data.series_rows():
        values = list(data.x[rows][:2])
        while len(values) < 150:
            values.append(1.2 * values[-1] - 0.5 * values[-2])
        np.testing.assert_allclose(path.values[path.rows // 150 == rows.start // 150, 0], values[2:], atol=1e-3)


def test_a_random_walk_has_none():
    assert expected(tm.BlackScholes(0.1, 0.2), DATA) is None


def test_a_levels_cycle_is_told_and_drawn_by_the_values_that_it_leads_to(tmp_path):
    hours = pd.date_range("2021-01-01", periods=24 * 60, freq="h")
    noise = lfilter([1], [1, -0.93], np.random.default_rng(0).normal(size=len(hours)))
    x = pd.Series(33 + 11 * np.cos(2 * np.pi * (hours.hour - 18) / 24) + noise, hours)
    model = tm.OrnsteinUhlenbeck(mu=tm.Varying(period="1D"), sigma=tm.Constant())
    model.fit(x)
    means = x.groupby(hours.hour).mean()
    (cycle,) = model.summary().to_dict()["curves"]["mu"]["findings"]
    assert cycle["crest"] - cycle["trough"] > 50 and cycle["text"].startswith("The expected value has a cycle of 1 day")
    assert (cycle["expected_trough"], cycle["expected_crest"]) == pytest.approx((means.min(), means.max()), abs=0.5)
    data, level, turn = model.plot().axes
    assert np.abs(data.lines[1].get_ydata() - 33).max() < 3 and np.ptp(level.get_ylim()) < 11
    np.testing.assert_allclose(turn.lines[0].get_xydata().T, [means.index / 24, means], atol=0.5)
    np.testing.assert_allclose(turn.lines[1].get_ydata(), means)
    model.save(tmp_path / "model.keras")
    loaded = tm.load(tmp_path / "model.keras")
    assert loaded.summary().to_dict() == model.summary().to_dict()
    np.testing.assert_array_equal(loaded.plot().axes[-1].lines[0].get_ydata(), turn.lines[0].get_ydata())
