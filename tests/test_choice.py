import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, signal, stats

import tfp_markov as tm
from tfp_markov import choice
from tfp_markov.choice.clues import Clues
from tfp_markov.choice.designs import Design
from tfp_markov.choice.priors import scale_cost

T = np.linspace(0, 20, 1500)


def families(*data):
    return {type(model).__name__ for model in choice.candidates(data)}


def autoregression(count, *coefficients, seed=0):
    return signal.lfilter([1], [1, *-np.array(coefficients)], np.random.default_rng(seed).standard_normal(count))


def chosen(t, x):
    """The winner of the search, which must come with no warning."""
    with warnings.catch_warnings(action="error", category=tm.FitWarning):
        return tm.compare((t, x)).best


def only_walks(model):
    return model if type(model) is tm.BrownianMotion else None


def estimate(model, name):
    return model.curves()[name, "estimate"].to_numpy()


def test_command_names():
    assert choice.MODELS["cox-ingersoll-ross"] is tm.CoxIngersollRoss
    assert choice.MODELS["ckls"] is tm.CKLS
    assert not {"sde", "markov-model"} & set(choice.MODELS)


def test_the_search_starts_from_models_that_suit_the_data():
    random = np.random.default_rng(0)
    walk = np.cumsum(random.standard_normal(1500))
    assert families(T, walk - 1000) == {"BrownianMotion", "OrnsteinUhlenbeck"}
    assert families(T, np.exp(walk / 10)) == {"BlackScholes", "ExponentialOrnsteinUhlenbeck"}
    assert families(T, np.exp(np.c_[walk, walk[::-1]] / 10)) == {"BlackScholes", "OrnsteinUhlenbeck"}
    assert families(T, np.c_[walk, walk[::-1]] + 1e6) == {"BrownianMotion", "OrnsteinUhlenbeck"}
    assert families(T.round(), walk) == {"Regression"}
    assert families(T, walk > 0) == {"MarkovChain"}
    assert {"PoissonProcess", "Regression"} < families(T, random.poisson(30, 1500))
    assert "IntegratedOrnsteinUhlenbeck" in families(T, np.cumsum(walk))
    # A cycle whose size changes from day to day, as that of power prices does, has a broad peak.
    for size in (8, 4 * np.exp(0.7 * random.standard_normal(63)).repeat(24)[:1500]):
        seasonal = choice.candidates((T, walk + size * np.sin(2 * np.pi * np.arange(1500) / 24)))
        assert {type(model.parameter_curves["mu"]) for model in seasonal} == {tm.Varying}


def test_clues_are_the_gains_of_the_fits_that_they_stand_for():
    random, dt = np.random.default_rng(0), np.ones(2000)
    heavy, plain = random.standard_t(5, 2000), random.standard_normal(2000)
    gain = stats.t.logpdf(heavy, *stats.t.fit(heavy)).sum() - stats.norm.logpdf(heavy, *stats.norm.fit(heavy)).sum()
    assert Clues(heavy[:, None], dt).tails == pytest.approx(gain, rel=0.05)
    jumping = plain + (random.random(2000) < 0.02) * random.normal(-8, 1, 2000)
    assert Clues(jumping[:, None], dt).jumps > 20 and Clues(heavy[:, None], dt).jumps < 0
    related = autoregression(2000, 0.0, 0.0, 0.3)
    assert Clues(related[:, None], dt).lags[0] == 3
    assert Clues(related[:, None], dt).lags[1] == pytest.approx(-1000 * np.log(1 - 0.3**2), rel=0.25)
    leaning = np.abs(heavy) * np.where(random.random(2000) < 0.6, 1.2, -0.8)  # Hansen's law with a skewness of 0.2

    def loss(p):
        centred = leaning - p[1]
        return -stats.t.logpdf(centred / (1 + p[3] * np.sign(centred)), p[0], 0, p[2]).sum()

    start = stats.t.fit(leaning)
    gain = loss([*start, 0]) - optimize.minimize(loss, [*start, 0], method="Nelder-Mead").fun
    assert Clues(leaning[:, None], dt).skew + np.log(2000) / 2 == pytest.approx(gain, rel=0.22)
    assert Clues(heavy[:, None], dt).skew < 0
    quiet = Clues(plain[:, None], dt)
    assert max(quiet.tails, quiet.jumps, quiet.level, quiet.error, quiet.lags[1]) < 3


def test_an_index_has_a_volatility_in_percent_though_its_moves_in_points_are_steadier():
    random, log_scale, price = np.random.default_rng(0), 0.0, [1000.0]
    for shock, other in random.standard_normal((1500, 2)):
        price.append(price[-1] + 11 * np.exp(log_scale) * shock)
        log_scale = 0.985 * log_scale - 0.06 * shock + 0.04 * other  # falls raise the volatility
    result = tm.compare((pd.bdate_range("2010", periods=1501), price))
    assert type(result.best) is tm.BlackScholes
    in_points = result.table.filter(like="brownian-motion", axis=0).iloc[0]
    assert in_points["difference"] - in_points["log_prior"] > 1 and "usually modelled in percent" in str(result)


def test_a_monthly_price_does_not_revert():
    returns = 0.005 + 0.04 * autoregression(600, 0.25) * np.exp(0.4 * np.sin(np.arange(600) / 40))
    model = chosen(pd.date_range("1970", periods=600, freq="MS"), 35 * np.exp(returns.cumsum()))
    assert type(model) is tm.BlackScholes
    assert np.sqrt(np.mean(estimate(model, "sigma") ** 2)) == pytest.approx(returns.std() * np.sqrt(12), rel=0.1)


def test_a_positive_walk_whose_moves_do_not_grow_stays_in_its_units():
    walk = autoregression(1500, 1.0)
    assert type(chosen(T, walk - walk.min() + np.ptp(walk) / 10)) is tm.BrownianMotion


def test_a_yearly_level_is_told_from_a_rough_mean():
    level = 11 + 4.5 * np.cos(2 * np.pi * np.arange(1461) / 365.25)
    model = chosen(pd.date_range("2016", periods=1461), level + 2.3 * autoregression(1461, 0.5))
    assert type(model) is tm.OrnsteinUhlenbeck and model.diagnose().passed
    assert np.log(2) / estimate(model, "kappa")[0] * 365.25 == pytest.approx(1, rel=0.15)
    assert np.abs(estimate(model, "mu") - level).max() < 0.8


def test_a_level_that_swells_is_told_from_slow_reversion():
    level = 4 * np.sin(np.pi * np.arange(300) / 300) ** 2
    model = chosen(np.arange(300), level + 0.6 * autoregression(300, 0.5))
    assert type(model) is tm.OrnsteinUhlenbeck
    assert np.log(2) / estimate(model, "kappa")[0] == pytest.approx(1, rel=0.35)
    assert estimate(model, "mu").max() == pytest.approx(4, abs=0.5)


def test_a_positive_daily_cycle_has_positive_forecasts():
    def centre(hours):
        return 2.2 + 2 * np.sin(2 * np.pi * hours / 24)

    load = np.exp(centre(np.arange(504)) + 0.25 * np.random.default_rng(0).standard_normal(504))
    model = chosen(pd.date_range("2024-06-03", periods=504, freq="h"), load)
    expected = np.exp(centre(np.arange(24))[:, None] + 0.25 * np.array([-1.96, 1.96]))
    np.testing.assert_allclose(model.forecast(24)[["lower", "upper"]], expected, rtol=0.15)
    np.testing.assert_allclose(model.predict_interval()[["lower", "upper"]][:24], expected, rtol=0.15)


def test_a_repeated_autumn_hour_is_no_reason_for_a_regression():
    hours, price = pd.date_range("2024-10-20", periods=336, freq="h", tz="Europe/Paris"), autoregression(336, 0.8)
    with pytest.raises(tm.InputError, match="2024-10-27 02:00(.|\n)*set `timezone`"):
        tm.compare((hours.tz_localize(None), price))
    assert type(chosen(hours, price)) is tm.OrnsteinUhlenbeck


def test_the_search_adds_jumps():
    random = np.random.default_rng(0)
    returns = 0.01 * random.standard_normal(1500) + (random.random(1500) < 0.02) * random.normal(-0.08, 0.01, 1500)
    assert type(chosen(T, 50 * np.exp(returns.cumsum()))) is tm.MertonJumpDiffusion


def test_the_search_adds_observation_noise():
    model = chosen(T, autoregression(1500, 1.0) + 0.7 * np.random.default_rng(1).standard_normal(1500))
    assert type(model) is tm.BrownianMotion
    assert estimate(model, "observation_noise")[0] == pytest.approx(0.7, rel=0.15)


def test_the_search_adds_lags_and_logarithms():
    model = chosen(np.arange(300), np.exp(6 + 0.5 * autoregression(300, 1.4, -0.75)))
    assert (type(model), model.order, model.logarithmic) == (tm.Autoregression, 2, True)
    assert [estimate(model, name)[0] for name in ("mu", "phi1", "phi2")] == pytest.approx([6, 1.4, -0.75], abs=0.15)


def test_a_model_that_its_own_fit_warns_against_cannot_win():
    # These values follow an autoregression, but it counts steps, and would warn of the gaps.
    result = tm.compare((np.delete(np.arange(310), np.s_[::31]), autoregression(300, 1.4, -0.75)))
    assert type(result.best) is not tm.Autoregression
    assert any("longer than usual" in reason for reason in result.failed.values())


def test_an_autoregression_of_logarithms_is_one_of_the_logarithms():
    t, x = np.arange(50), autoregression(50, 0.5, 0.2)
    plain, logarithmic = (tm.Autoregression(0.1, 1.0, 0.5, 0.2, order=2, logarithmic=own) for own in (False, True))
    np.testing.assert_allclose(logarithmic(t, np.exp(x)).log_prob(np.exp(x[2:])), plain(t, x).log_prob(x[2:]) - x[2:])
    with pytest.raises(tm.InputError, match="needs positive values"):
        logarithmic(t, x)


@pytest.mark.parametrize(
    ("truth", "start"),
    [
        (tm.BlackScholes(0.1, 0.5, noise="student", df=4.0), 100.0),
        (tm.BlackScholes(0.1, 0.5, noise="skew-student", df=6.0, skewness=-0.3), 100.0),
        (tm.OrnsteinUhlenbeck(3.0, -5.0, 1.0), -5.0),
        (tm.Regression(lambda t: np.sin(t) - 5, 0.5), None),
    ],
)
def test_truth_wins(truth, start):
    result = tm.compare((T, truth.simulate(T, start, seed=0)[0]))
    assert (type(result.best), result.best.noise) == (type(truth), truth.noise)
    assert result.table["evidence"].is_monotonic_decreasing
    assert choice.command_name(type(truth)) in result.reasons[0]


def test_all_models_answer_for_the_same_values():
    x = np.random.default_rng(0).standard_normal(300)
    x[100:130], x[200] = x[99], 40.0
    kept = np.r_[1:100, 130:200, 202:300]  # without the hold, and the steps into and out of the bad tick
    sd = 2 * np.sqrt(np.where(kept == 130, 31, 1))  # the move that ends the hold has all its time
    models = {"level": tm.Regression(0.0, 1.0, 0.0), "walk": tm.BrownianMotion(0.0, 2.0), "price": tm.BlackScholes}
    result = tm.compare((np.arange(300), x), models)
    expected = {"level": stats.norm.logpdf(x[kept]).sum(), "walk": stats.norm.logpdf(x[kept], x[kept - 1], sd).sum()}
    assert result.table["evidence"].to_dict() == pytest.approx(expected)
    assert "needs positive values" in result.failed["price"]


def test_density_is_not_set_beside_a_probability():
    x = np.random.default_rng(0).poisson(0.2, 300)
    table = tm.compare((np.arange(300), x), [tm.PoissonProcess(0.2), tm.Regression(0.0, 0.3, 0.0)]).table
    masses = stats.norm.sf(x[1:] - 0.5, 0, 0.3) - stats.norm.sf(x[1:] + 0.5, 0, 0.3)
    assert table["evidence"].tolist() == pytest.approx([stats.poisson.logpmf(x[1:], 0.2).sum(), np.log(masses).sum()])


def test_fitted_model_is_left_alone():
    x = np.cumsum(np.random.default_rng(0).standard_normal(1500))
    model = tm.BrownianMotion(sigma=tm.Constant())
    model.fit(T[:100], x[:100])
    assert len(tm.compare((T, x), [model]).best.data) == 1500
    assert len(model.data) == 100


def test_refusals():
    with pytest.raises(tm.FitError, match="no variation"):
        tm.compare((T, np.full(1500, 0.5)))
    with pytest.raises(tm.InputError, match="at least 8 observations, but there are 2"):
        tm.compare(([0, 1], [0.5, 0.7]))
    with pytest.raises(tm.InputError, match="is no model"):
        tm.compare((T, T), ["garch"])
    with pytest.raises(tm.InputError, match="at least one model"):
        tm.compare((T, T), [])


def test_a_negative_price_bars_percent_only_if_it_lasts():
    price = 50 * np.exp(0.01 * np.random.default_rng(0).standard_normal(800).cumsum())
    price[600] = -5
    model = chosen(np.arange(800), price)
    assert type(model) is tm.BlackScholes and estimate(model, "sigma") == pytest.approx(0.01, rel=0.05)
    assert "The value -5 at 600 is not positive" in str(model.summary())
    reasons = " ".join(choice.search((np.arange(601), price[:601]), only_walks).reasons)
    assert "600" in reasons and "is not positive" in reasons


@pytest.mark.parametrize(("name", "factor"), [("Yield", 100), ("DGS10", 1)])
def test_a_rate_may_move_in_points(name, factor):
    rate = tm.read_csv(Path(__file__).parents[1] / "examples" / "data" / "treasury_10y.csv")
    data = tm.Trajectory(rate.index, pd.DataFrame({name: factor * rate.x}))
    model = tm.BrownianMotion()
    model.fit(data[-1000:], verbose=0)
    assert model.report.effective_weights > 10 and scale_cost(Design("walk"), model, model.data) == 6


def test_an_interest_rate_is_usually_modelled_in_points_and_a_sinking_currency_in_percent():
    rate = tm.read_csv(Path(__file__).parents[1] / "examples" / "data" / "treasury_10y.csv")
    currency = tm.Trajectory(rate.index, pd.DataFrame({"Rate": np.geomspace(1.5, 20, len(rate))}))
    models = {False: tm.BrownianMotion(0.0, 1.0), True: tm.BlackScholes(0.0, 1.0)}
    for data, usual in ((rate, False), (currency, True)):
        costs = {key: scale_cost(Design("walk", key), model, data) for key, model in models.items()}
        assert costs[usual] == 0 < costs[not usual]


@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_series_that_differ_get_random_effects(spread):
    random = np.random.default_rng(0)
    levels, scales = 3 * spread * random.standard_normal(12), np.exp(0.5 * spread * random.standard_normal(12))
    values = [level + scale * autoregression(80, 0.6, seed=k) for k, (level, scale) in enumerate(zip(levels, scales))]
    model = tm.compare(tm.Trajectory(np.tile(np.arange(80), 12), np.ravel(values), np.arange(12).repeat(80))).best
    assert type(model) is tm.OrnsteinUhlenbeck
    assert [model.parameter_curves[name].random_effect for name in ("mu", "sigma")] == [bool(spread)] * 2
    assert np.exp(-estimate(model, "kappa")[0]) == pytest.approx(0.6, abs=0.07)
