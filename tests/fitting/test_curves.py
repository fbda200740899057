"""The default estimator on curves whose truth is known. Each limit on an error is about 1.3 times the error."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov.distributions import tfd

T = np.linspace(0, 1, 10_001)


def path(sigma, t=T, seed=0, shocks=None):
    shocks = np.random.default_rng(seed).standard_normal(len(t) - 1) if shocks is None else shocks
    return np.append(0.0, np.cumsum(np.broadcast_to(sigma, len(t))[:-1] * np.sqrt(np.diff(t)) * shocks))


def fitted(t, x, model=None):
    model = model or tm.BrownianMotion(mu=0.0)
    model.fit(t, x)
    return model


def error(model, truth, name="sigma", rows=slice(None)):
    return np.sqrt(np.mean((model.curves()[name, "estimate"].to_numpy() - truth)[rows] ** 2))


def findings(model, name="sigma"):
    return [found for found in model.parameter_curves[name].estimates[0].findings if found.kind != "trend"]


@pytest.mark.parametrize(
    ("sigma", "kinds", "limit"),
    [
        (np.array([0.5, 1.4, 0.8, 2.0])[np.digitize(T, [0.23, 0.41, 0.78])], {"step"}, 0.027),
        (0.6 + 0.2 * T + 2 * np.exp(-abs(T - 0.62) / 0.015), {"cusp"}, 0.009),
        (0.5 + 0.15 * np.sin(5 * T) + 1.5 * (T >= 0.37) * np.exp(-abs(T - 0.37) / 0.08), {"decay"}, 0.013),
        ((1 + 0.6 * T) * np.exp(0.4 * np.sin(60 * np.pi * T) + 0.15 * np.cos(120 * np.pi * T)), {"cycle"}, 0.019),
        (np.exp(0.6 * np.sin(2 * np.pi * (T + 7 * T**3))), set(), 0.047),
    ],
    ids=["regimes", "burst", "crash", "seasonal", "chirp"],
)
def test_features_are_found(sigma, kinds, limit):
    model = fitted(T, path(sigma))
    assert {found.kind for found in findings(model)} == kinds
    assert error(model, sigma) < limit
    assert model.parameter_curves["sigma"].estimates[0].p_constant < 1e-6


def test_the_curve_ignores_the_scale_of_values_and_times():
    x = path(2 * T + 0.4 + 1.5 * np.sin(8 * T) ** 2)
    plain = fitted(T, x).curves()["sigma"].to_numpy()
    assert fitted(T, 0.01 * x + 1e6).curves()["sigma"].to_numpy() == pytest.approx(0.01 * plain, rel=5e-3)
    assert fitted(1.7e9 + 1e6 * T, x).curves()["sigma"].to_numpy() == pytest.approx(plain / 1e3, rel=5e-3)


def test_oil_prices():
    data = tm.read_csv(Path(__file__).parents[2] / "examples" / "data" / "wti.csv")
    model = tm.BlackScholes()
    model.fit(data)
    sigma, returns = model.curves()["sigma", "estimate"], np.log(data.to_frame().iloc[:, 0]).diff()
    assert len(data) == 8321
    for period in (slice("2008-12", "2009-01"), slice("2013-09", "2014-06")):
        assert sigma[period].mean() == pytest.approx(returns[period].std() * np.sqrt(252), rel=0.12)


@pytest.mark.parametrize(
    ("flaw", "limit"), [("heavy tails", 0.02), ("rounding", 0.032), ("small tick", 0.0094), ("huge tick", 0.0094)]
)
def test_no_false_features(flaw, limit):
    t, errors = np.arange(3001.0), []
    for seed in range(3):
        heavy = np.random.default_rng(seed).standard_t(6, 3000) / np.sqrt(1.5)
        x = path(1.0, t, shocks=heavy if flaw == "heavy tails" else None, seed=seed)
        x = np.round(2 * x) / 2 if flaw == "rounding" else x
        x[1200] += {"small tick": 12, "huge tick": 1e4}.get(flaw, 0)
        model = fitted(t, x)
        errors.append(error(model, 1.0))
        assert not findings(model)
        if "tick" in flaw:
            assert [time for time, _ in model.report.outliers] == [1200, 1201]
    assert np.mean(errors) < limit and max(errors) < 0.038


def test_repeats_in_very_short_steps_are_no_burst():
    t = np.cumsum(1e-9 + np.random.default_rng(0).exponential(size=3000) ** 2)
    x = np.round(10 * path(1.0, t)) / 10
    assert np.mean(np.diff(x) == 0) > 0.1
    assert error(fitted(t, x), 1.0) < 0.049


def test_a_stale_stretch_is_reported_and_spoils_nothing():
    moving = 100 + path(1.0, np.arange(200.0))
    model = fitted(np.arange(250), np.insert(moving, 100, np.full(50, moving[99])))
    assert model.report.stale == [(99, 150, 51)]
    lengths = np.where(np.arange(199) == 99, 51, 1)  # the move that ends the stretch counts
    assert error(model, np.sqrt(np.mean(np.diff(moving) ** 2 / lengths))) < 0.0042


@pytest.mark.parametrize("inside", [0.01, 30.0])
def test_a_short_plateau_of_great_contrast(inside):
    sigma = np.where(abs(T - 0.5) < 0.004, inside, 1.0)
    model = fitted(T, path(sigma))
    assert [found.time for found in findings(model)] == pytest.approx([0.496, 0.504], abs=3e-4)
    assert model.curves([0.5])["sigma", "estimate"].iloc[0] == pytest.approx(inside, rel=0.25)


@pytest.mark.parametrize("size", [3, 50, 300])
def test_a_jump_in_the_mean_leaves_the_scale_flat(size):
    mean = size * (T > 0.3888)
    model = fitted(T, mean + np.random.default_rng(0).standard_normal(len(T)), tm.Regression())
    assert error(model, 1.0, "scale") < 0.0028
    assert error(model, mean, "mean") < 0.024


def test_a_mean_far_above_its_noise():
    mean = 100 * np.sin(10 * T)
    model = fitted(T, mean + 0.05 * np.random.default_rng(0).standard_normal(len(T)), tm.Regression())
    assert error(model, mean, "mean") < 0.0024
    assert error(model, 0.05, "scale") < 0.00013


def test_a_varying_level_leaves_the_rate_of_reversion_alone():
    def level(t):
        return np.sin(2 * np.pi * (t + 7 * t**3))

    x = tm.OrnsteinUhlenbeck(3000.0, level, 25.0).simulate(T, 0.0, seed=0)[0]
    model = fitted(T, x, tm.OrnsteinUhlenbeck(mu=tm.Varying(), sigma=tm.Constant()))
    assert model.curves()["kappa", "estimate"].iloc[0] == pytest.approx(3000, rel=0.1)
    assert error(model, level(T), "mu") < 0.06


def test_a_trending_level_is_not_taken_for_a_lack_of_reversion():
    def level(t):
        return 2 * t + 1.5 * np.sin(4 * t)

    t = np.linspace(0, 2, 301)
    paths = (tm.OrnsteinUhlenbeck(45.0, level, 6.0).simulate(t, 0.0, seed=seed)[0] for seed in range(8))
    models = (fitted(t, x, tm.OrnsteinUhlenbeck(mu=tm.Varying(), sigma=tm.Constant())) for x in paths)
    errors = [error(model, level(t), "mu") for model in models]
    assert np.mean(errors) < 0.33 and max(errors) < 0.49


def test_a_curve_that_trades_off_against_a_constant_fits_at_least_as_well():
    x = 50 + path(0.1 * np.exp(np.sin(8 * T[::5])), np.arange(2001.0))
    free, nested = (fitted(np.arange(2001), x, tm.Autoregression(order=2, phi1=c)) for c in (tm.Varying, tm.Constant))
    assert free.report.log_likelihood > nested.report.log_likelihood - 2


def test_a_diffusion_that_crosses_zero():
    class Nonlinear(tm.SDE):
        parameters = {"sigma": tm.Real()}

        def drift(self, t, x, p):
            return 0.4 * tf.cos(x)

        def diffusion(self, t, x, p):
            return (tf.sin(x) + 1.5) * p.sigma + 2

    def sigma(t):
        return 2 * np.sin(2 * np.pi * t) + t

    for x in Nonlinear(sigma).simulate(3.8 * T, 1.2, paths=3, seed=0):
        assert error(fitted(3.8 * T, x, Nonlinear()), sigma(3.8 * T)) < 0.088


@pytest.mark.parametrize("family", ["laplace", "bernoulli"])
def test_distributions_without_a_rule(family):
    class Own(tm.MarkovModel):
        parameters = {"size": tm.Interval(0, 1)}

        def transition(self, step, p):
            size = p.at(step.t + step.dt / 2).size
            return tfd.Laplace(0 * size, size) if family == "laplace" else tfd.Bernoulli(probs=size, dtype=tf.float64)

    t, random = T[::2], np.random.default_rng(0)
    size = 0.3 + 0.2 * np.sin(7 * t) + 0.3 * (t > 0.75)
    model = fitted(t, random.laplace(0, size) if family == "laplace" else random.random(len(t)) < size, Own())
    band = model.curves()["size"]
    assert error(model, size, "size") < 0.031
    assert ((band["lower"] < size) & (size < band["upper"])).mean() > 0.8


def test_many_strongly_correlated_columns():
    t, random = T[::10], np.random.default_rng(0)
    x = np.sin(5 * t)[:, None] + 0.9 * random.standard_normal((len(t), 1)) + 0.3 * random.standard_normal((len(t), 5))
    curves = fitted(t, x, tm.Regression()).curves().xs("estimate", axis=1, level=1)
    assert np.sqrt(np.mean((curves.filter(like="mean").T - np.sin(5 * t)).to_numpy() ** 2)) < 0.106
    assert curves.filter(like="correlation").mean().to_numpy() == pytest.approx(0.9, abs=0.02)


class TestSeasons:
    days = pd.date_range("2015-01-01", periods=3000)
    t = np.arange(3000.0)

    def sigma(self, t):
        return np.exp(0.3 * np.sin(2 * np.pi * t / 7) + 0.4 * np.cos(2 * np.pi * t / 365.25))

    @pytest.mark.parametrize("period", [None, ["7D", "1 year"]])
    def test_found_or_given_they_go_on_beyond_the_data(self, period):
        model = tm.BrownianMotion(0.0, tm.Varying(period=period), density="euler")
        model.fit(tm.Trajectory(self.days, path(self.sigma(self.t), self.t), unit="day"))
        assert sorted(found.time for found in findings(model)) == pytest.approx([7, 365.25])
        later = np.arange(3000.0, 3400)
        assert model.curves(later)["sigma", "estimate"].to_numpy() == pytest.approx(self.sigma(later), rel=0.2)

    @pytest.mark.parametrize(("period", "message"), [("1D", "shorter than two steps"), (365, "365 years, is longer")])
    def test_a_period_that_the_data_cannot_show_is_refused(self, period, message):
        with pytest.raises(tm.InputError, match=message):
            fitted(self.days, path(1.0, self.t), tm.BrownianMotion(0.0, tm.Varying(period=period)))

    def test_a_slow_season_of_the_scale_beside_a_rough_mean(self):
        t, random = self.t[:400], np.random.default_rng(0)
        scale = np.exp(np.sin(2 * np.pi * t / 120))
        x = 2 * random.standard_normal(400).cumsum() + 3 * scale * random.standard_normal(400)
        found = fitted(t, x, tm.Regression(scale=tm.Varying(period=120))).curves()["scale", "estimate"]
        assert np.sqrt(np.mean(np.log(found / (3 * scale)) ** 2)) < 0.3

    def test_a_fast_cycle_and_a_jump_in_a_long_series(self):
        t = np.arange(200_001.0)
        model = fitted(t, path(np.exp(0.2 * np.sin(2 * np.pi * t / 61.7)) * np.where(t >= 123_456, 1.5, 1), t))
        jump, cycle = findings(model)
        assert cycle.time == pytest.approx(61.7, rel=1e-5)
        assert jump.earliest - 5 < 123_456 < jump.latest + 5 < jump.earliest + 100


class TestBands:
    t = T[::5]

    def test_they_cover(self):
        sigma = (1 + 0.5 * np.sin(6 * self.t)) * np.where(self.t > 0.6, 3.0, 1)
        pointwise, whole = [], []
        for seed in range(20):
            model = fitted(self.t, path(sigma, self.t, seed))
            for results, simultaneous in ((pointwise, False), (whole, True)):
                band = model.curves(simultaneous=simultaneous)["sigma"]
                results.append((band["lower"] <= sigma) & (sigma <= band["upper"]))
        assert 0.9 < np.mean(pointwise) < 0.99
        assert np.all(whole, axis=1).mean() >= 0.75

    def test_draws_agree_with_them(self):
        model = fitted(self.t, path(np.exp(np.sin(9 * self.t)), self.t))
        times = [0.1, 0.5, 1.0, 1.3]
        band, draws = model.curves(times)["sigma"], model.draw_curves(4000, times, seed=0)["sigma"]
        assert draws.quantile([0.025, 0.975], axis=1).T.to_numpy() == pytest.approx(band[["lower", "upper"]], rel=0.07)

    def test_beyond_the_data_a_jump_stays_and_the_band_widens(self):
        model = fitted(self.t, path(np.where(self.t > 0.5, 2.0, 1.0), self.t))
        band = model.curves([1.0, 1.1, 2.0])["sigma"]
        assert band["estimate"].to_numpy() == pytest.approx(2.0, rel=0.06)
        assert (np.diff(band["upper"] / band["lower"]) > 0.1).all()

    def test_constant_parameters_are_seldom_called_varying(self):
        models = (fitted(self.t[:500], path(1.0, self.t[:500], seed)) for seed in range(60))
        p_values = np.array([model.parameter_curves["sigma"].estimates[0].p_constant for model in models])
        assert np.mean(p_values < 0.05) <= 0.1
        assert 0.3 < np.median(p_values) < 0.8


class Counts(tm.MarkovModel):
    parameters = {"rate": tm.Positive()}

    def transition(self, step, p):
        return tfd.Poisson(p.rate * step.dt)


def test_a_rate_that_falls_to_nothing_varies():
    t = np.arange(600)
    model = fitted(t, np.random.default_rng(0).poisson(np.where(abs(t - 300) < 100, 0.001, 3)), Counts())
    assert model.parameter_curves["rate"].estimates[0].p_constant < 1e-6


def test_counts_must_be_whole():
    with pytest.raises(tm.InputError, match=r"2.5 .*row 2"):
        fitted(np.arange(5), [1, 3, 2.5, 0, 1], Counts())
