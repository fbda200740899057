"""The filters of a forecast's noise: its scale, its correlations and its tails."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm
from tfp_markov.distributions import skewed
from tfp_markov.forecast import correlations, shocks, volatility
from tfp_markov.forecast.tails import Tails

LEVERAGED = shocks.PRIOR[0] + [0.2, 1.0, 0.0, -0.08, -0.01, 0.0, 0.0, 0.0, -0.1]


def tuned(errors, leverage=True):
    size = errors.shape[1]
    return volatility.tune(errors, np.ones(len(errors)), np.eye(size), leverage, size > 1, None)


def predicted(noise, errors):
    """The scales, the Cholesky factors of the correlations, and the tails that each error meets."""
    states = noise.run(errors, gaps := np.ones(len(errors)), noise.empty)[:-1]
    _, pairs, tails = noise._split(states)
    return noise._scales(states, gaps), noise._factors(pairs), noise._tails.at(tails)


def test_solving_all_steps_at_once_gives_the_states_of_a_loop():
    random = np.random.default_rng(0)
    errors, elapsed = random.standard_t(3, 400), random.choice([1.0, 1.0, 30.0], 400)
    errors[[50, 51, 200, 300]] = np.nan, np.nan, -1e4, 0.0
    own, looped = shocks.Filter(LEVERAGED[:, None]), [np.zeros((shocks.WIDTH, 1))]
    for error, time in zip(errors[:, None], elapsed[:, None]):
        looped.append(own.updated(own.aged(looped[-1], time), error))
    solved = shocks.Filter(LEVERAGED).run(errors, elapsed, np.zeros(shocks.WIDTH))
    np.testing.assert_allclose(solved, np.hstack(looped[1:]), atol=1e-8)


def test_scores_are_the_derivatives_of_the_likelihood():
    errors, elapsed = np.random.default_rng(0).standard_t(5, 300), np.ones(300)
    moves = 1e-5 * np.eye(len(LEVERAGED))
    up, down = ([shocks._Trial(LEVERAGED + m, errors, elapsed).log_likelihood for m in s] for s in (moves, -moves))
    scores = shocks._Trial(LEVERAGED, errors, elapsed).scores().sum(axis=1)
    np.testing.assert_allclose(scores, np.subtract(up, down) / 2e-5, rtol=1e-3, atol=1e-3)


def test_an_asymmetric_garch_is_predicted_nearly_as_by_its_own_law():
    z, variances = np.random.default_rng(0).standard_t(7, 8000) * np.sqrt(5 / 7), [1.0]
    for shock in z[:-1].tolist():
        variances.append(0.02 + variances[-1] * (0.9 + (0.01 + 0.14 * (shock < 0)) * shock**2))
    errors = (np.sqrt(variances) * z)[:, None]
    best = stats.t.logpdf(errors[:, 0], 7, scale=np.sqrt(np.array(variances) * 5 / 7))[4000:].mean()

    def loss(noise):
        scales, _, tails = predicted(noise, errors)
        return best - (skewed.log_density(errors / scales, *tails) - np.log(scales))[4000:].mean()

    noise = tuned(errors[:4000])
    assert noise.df == pytest.approx(7, abs=1.5) and loss(noise) < 0.005 < loss(tuned(errors[:4000], leverage=False))


def test_a_scale_that_was_flat_stays_so_until_it_changes():
    errors = np.random.default_rng(0).standard_normal((1200, 1))
    errors[1000:] *= 3
    scales = predicted(tuned(errors[:500]), errors)[0]
    assert np.abs(np.log(scales[500:1000])).mean() < 0.05 and np.abs(np.log(scales[1020:] / 3)).mean() < 0.2


def test_correlations_follow_a_change_across_missing_values_and_see_no_later_row():
    random, truth = np.random.default_rng(0), np.repeat([0.7, -0.3], [1500, 1000])
    first, other = random.standard_normal((2, 2500))
    errors = np.column_stack([first, truth * first + np.sqrt(1 - truth**2) * other])
    errors[random.random(errors.shape) < 0.05] = np.nan
    noise = tuned(errors[:1000])
    found = predicted(noise, errors)[1][:, 1, 0]
    assert np.abs(found - truth)[1000:1500].mean() < 0.05 and found[2200:].mean() < 0.1
    whole, part = (noise.run(errors[:count], np.ones(count), noise.empty) for count in (2500, 1700))
    np.testing.assert_allclose(whole[:1701], part, atol=1e-12)


def test_a_shift_that_the_fit_found_is_soon_forgotten_once_it_is_undone():
    times, z = np.arange(900.0), np.random.default_rng(0).standard_normal((900, 12))
    rho = 0.8 * ((times >= 500) & (times < 750))
    z[:, 1] = rho * z[:, 0] + np.sqrt(1 - rho**2) * z[:, 1]
    own = correlations.tune(z[:750], np.eye(12))[0]
    own = own.ending_at(lambda rows: np.arctanh(rho[rows, None]) * np.eye(66)[0], times[:750])
    found = own.factor(own.run(z, own.empty, times))[:, 1, 0]
    assert found[749] == pytest.approx(0.8, abs=0.06) and found[-50:].mean() < 0.45


def test_tails_move_to_those_of_the_latest_shocks():
    tails, uniform = Tails(10.0, np.zeros(1)), np.random.default_rng(0).random((20_000, 1))
    for df, skewness in [(10, 0.0), (7, -0.15)]:
        found = tails.at(tails.run(skewed.quantile(uniform, df, skewness), np.zeros(2))[3000:])
        assert np.mean(1 / found[0]) == pytest.approx(1 / df, abs=0.02)
        assert found[1].mean() == pytest.approx(skewness, abs=0.025)


def test_drawn_paths_have_the_law_that_the_filter_gives_them():
    noise = volatility.Volatility(LEVERAGED[:, None], 6.0, np.array([-0.2]), np.ones(2), np.eye(1), given_tails=True)
    path = noise.draw(noise.empty[None], np.ones((1, 3000)), 1, np.random.default_rng(0))[0]
    scales = predicted(noise, path)[0]
    assert np.log(scales).std() > 0.15 and stats.kstest(skewed.cdf(path / scales, 6, -0.2)[:, 0], "uniform")[1] > 0.01
    assert abs(np.corrcoef(np.abs(path / scales).T, scales.T)[0, 1]) < 0.06


def test_a_season_of_the_correlation_counts_once():
    t, z = np.arange(1050.0), np.random.default_rng(0).standard_normal((1050, 2))
    rho = 0.6 * np.sin(2 * np.pi * t / 200)
    z[:, 1] = rho * z[:, 0] + np.sqrt(1 - rho**2) * z[:, 1]
    model = tm.BrownianMotion(0.0, correlation=tm.Varying(period=200))
    model.fit(t, z.cumsum(axis=0))
    assert np.corrcoef(model.scenarios(1, paths=4000, seed=0)[:, 0].T)[0, 1] == pytest.approx(0.6, abs=0.08)


def test_forecasts_start_from_a_shift_that_the_fit_found_in_one_pair_of_many(tmp_path):
    z = np.random.default_rng(0).standard_normal((600, 6))
    z[450:, 1] = 0.8 * z[450:, 0] + 0.6 * z[450:, 1]
    frame = pd.DataFrame(z.cumsum(axis=0), columns=list("abcdef"))
    model = tm.BrownianMotion(0.0)
    model.fit(frame[:590])
    model.save(path := tmp_path / "model.keras")
    drawn = model.scenarios(1, frame, paths=4000, seed=0)
    assert np.corrcoef(drawn[:, 0].T)[0, 1] == pytest.approx(0.8, abs=0.06)
    (loaded := tm.load(path)).update(frame[590:])
    np.testing.assert_allclose(loaded.scenarios(1, paths=4000, seed=0), drawn, atol=1e-4)
    # What a blank column has done follows from the shifted correlation too.
    loaded.update(frame[-1:].set_axis([600]) + np.array([2, np.nan, 0, 0, 0, 0]))
    assert loaded.forecast(1)["median", "b"].item() - frame["b"].iloc[-1] == pytest.approx(0.8 * 2, abs=0.3)
