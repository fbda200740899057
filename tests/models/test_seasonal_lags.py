"""Autoregression with a season, and the clue that leads the automatic choice to it."""

import numpy as np
import pytest
from scipy.signal import lfilter

import tfp_markov as tm
from tfp_markov.choice.clues import Clues
from tfp_markov.choice.comparison import FAR_BEHIND
from tfp_markov.choice.moves import HOPELESS

T = np.arange(1800.0)
NOISE = np.random.default_rng(0).standard_normal(len(T))


def echoing(season, share=0.6):
    """(1 - 0.5 B)(1 - share B^season) X = noise."""
    return lfilter([1], np.convolve([1, -0.5], np.r_[1, np.zeros(season - 1), -share]), NOISE)


def test_the_mean_is_the_documented_sum():
    phi = dict(zip(["phi1", "phi5", "phi6", "phi7"], [0.5, 0.1, 0.2, -0.1]))
    profiles = dict(zip(["profile5", "profile6", "profile7"], [0.03, 0.3, -0.2]))
    model = tm.Autoregression(2.0, 1.0, season=6, last_cycle=0.07, all_cycles=-0.05, **phi, **profiles)
    past = NOISE[:43][::-1]
    expected = 2 + past[[0, 4, 5, 6]] @ list(phi.values()) + 0.07 * past[:6].mean() - 0.05 * past[:42].mean()
    expected += sum(value * past[4 + k :: 6][:7].mean() for k, value in enumerate(profiles.values()))
    assert float(model(T[:44], NOISE[:44]).mean()[0]) == pytest.approx(expected)
    with pytest.raises(tm.InputError, match="number of steps in a cycle"):
        tm.Autoregression(season="1 day")


@pytest.mark.parametrize("season", [7, 24])
def test_the_clue_tells_an_echo_from_a_fixed_cycle(season):
    cycle = 5 * np.sin(4 * np.pi * T / season) + 2 * (T % season == 0)
    echo, fixed = (Clues.of_pilot(tm.Trajectory(T, cycle + echoing(season, s)), False)[0].echo for s in (0.6, 0))
    assert echo[0] == season and echo[1] > HOPELESS and fixed[1] < FAR_BEHIND


def test_the_choice_carries_the_last_cycle_into_the_forecast(tmp_path):
    x = 5 * np.sin(2 * np.pi * T / 12) + echoing(12)
    tm.compare((T, x), verbose=0).best.save(tmp_path / "model.keras")
    model = tm.load(tmp_path / "model.keras")
    assert model.options["season"] == 12
    best = list(echoing(12))
    for _ in range(12):
        best.append(0.5 * best[-1] + 0.6 * best[-12] - 0.3 * best[-13])
    error = model.forecast(12, paths=2000)["mean"] - 5 * np.sin(2 * np.pi * np.arange(12) / 12) - best[-12:]
    assert np.sqrt(np.mean(error**2)) < 0.4 * np.std(best[-12:])
