"""Autoregression with a season, and the clue that leads the automatic choice to it."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import tfp_markov as tm
from tfp_markov.choice.clues import Clues
from tfp_markov.choice.comparison import FAR_BEHIND
from tfp_markov.choice.moves import HOPELESS
from tfp_markov.distributions import tfd
from tfp_markov.forecast import volatility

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


@pytest.mark.parametrize("options", [{"season": 6}, {"order": 3, "logarithmic": True}])
def test_many_paths_are_those_that_come_one_by_one(options):
    names = list(tm.Autoregression(**options).parameters)[2:]
    model = tm.Autoregression(0.3, 0.1, **dict(zip(names, 0.2 * NOISE)), **options)
    start, noise = np.exp(NOISE[: model.order]), np.resize(NOISE, (400, 700))
    many, few = (model.simulate(T[:701], start, paths, noise=noise[:paths]) for paths in (400, 2))
    np.testing.assert_allclose(many[:2], few, atol=1e-10)


def test_the_scale_echoes_where_each_hour_has_wild_spells_of_its_own():
    random, ones = np.random.default_rng(1), np.ones(4800)
    log_sd = lfilter([0.15], [1, -0.97], random.standard_normal((400, 12)), axis=0).ravel()
    calm = random.standard_normal(4800)[:, None]
    wild = calm * np.exp(log_sd)[:, None]
    plain, found = (
        volatility.with_echo(volatility.tune(e, ones, np.eye(1), False, False, None), e, ones, 12) for e in (calm, wild)
    )
    assert plain.echo is None
    states = found.run(wild, ones, found.empty)[:-1]
    law = found.law(tfd.Normal(0 * ones, ones), states, ones)
    assert np.corrcoef(np.log(law.stddev()), log_sd)[0, 1] > 0.65
    # Rows that are left out do not put the later ones out of step.
    kept = np.delete(np.arange(4800), range(4700, 4705))
    after_gap = found.run(wild[kept], np.diff(kept, prepend=-1.0), found.empty)[-2]
    assert np.corrcoef(after_gap[-12:], states[-1, -12:])[0, 1] > 0.95
    # Paths take up each hour's own scale, and keep it into the second cycle.
    paths = found.draw(states[-24:-23], np.ones((1, 24)), 2000, random)[..., 0]
    sizes = np.log(np.abs(paths).mean(axis=0)).reshape(2, 12)
    assert np.corrcoef(np.log(law.stddev())[-24:-12], sizes)[0].min() > 0.9


def test_a_weekend_that_changes_only_the_shape_of_the_day_is_a_weekly_cycle():
    hours = np.arange(24 * 7 * 8)

    def periods(signal):
        model = tm.Regression(scale=tm.Constant())
        model.fit(pd.date_range("2024-01-01", periods=len(hours), freq="h"), signal + NOISE[hours], verbose=0)
        return sorted(cycle.period for cycle in model.parameter_curves["mean"].estimates[0].terms)

    assert periods(2 * np.sin(2 * np.pi * hours / 12) * (hours // 24 % 7 < 5)) == [1, 7]
    # A strong tide leaks into the harmonics of the week on both sides of it.
    assert 7 not in periods(30 * np.sin(2 * np.pi * hours / 6.21))
