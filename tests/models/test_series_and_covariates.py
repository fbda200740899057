import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import tfp_markov as tm


def walks(sigmas, count, shape=np.ones_like, seed=0):
    """One Brownian series for each sigma, on the same times and far apart."""
    random, t = np.random.default_rng(seed), np.arange(float(count))
    changes = random.normal(size=(len(sigmas), count)) * np.outer(sigmas, shape(t))
    x = changes.cumsum(axis=1) + 1000 * np.arange(len(sigmas))[:, None]
    return tm.Trajectory(np.tile(t, len(sigmas)), x.ravel(), id=np.repeat(range(len(sigmas)), count)), changes[:, 1:]


def sd_by_series(model, data):
    return model(data).stddev().numpy().reshape(len(data.ids), -1)


def test_no_step_crosses_from_one_series_to_the_next():
    data, changes = walks([1, 1, 1], 20)
    model = tm.BrownianMotion(0.0, tm.Constant())
    model.fit(data)
    assert len(model.predict(data)) == changes.size
    np.testing.assert_allclose(model.curves()["sigma", "estimate"], np.sqrt(np.mean(changes**2)), rtol=1e-6)


def test_random_effects_follow_long_series_and_shrink_alike_ones():
    data, changes = walks([0.5, 1, 2, 4, 1], 500)
    model = tm.BrownianMotion(0.0, tm.Constant(random_effect=True))
    model.fit(data)
    np.testing.assert_allclose(sd_by_series(model, data)[:, 0], np.sqrt(np.mean(changes**2, axis=1)), rtol=0.01)
    stranger = tm.Trajectory([0, 1], [0, 1], id=["new", "new"])
    assert float(model(stranger).stddev()[0]) == pytest.approx(model.curves()["sigma", "estimate"].iloc[0])

    data, changes = walks(np.ones(40), 15)
    model.fit(data)
    assert sd_by_series(model, data)[:, 0].std() < 0.5 * changes.std(axis=1).std()


def test_band_of_the_shared_level_counts_series_and_not_steps():
    data, changes = walks(np.exp(np.random.default_rng(1).normal(0, 0.5, 20)), 300)
    model = tm.BrownianMotion(0.0, tm.Constant(random_effect=True))
    model.fit(data)
    levels, band = np.log(changes.std(axis=1)), np.log(model.curves()["sigma"].iloc[0])
    assert band["estimate"] == pytest.approx(levels.mean(), abs=0.02)
    assert band["upper"] - band["lower"] == pytest.approx(4 * levels.std(ddof=1) / np.sqrt(20), rel=0.15)


def test_series_share_a_varying_curve_up_to_their_offsets():
    def shape(t):
        return np.exp(0.6 * np.sin(t / 80))

    sigmas = [0.5, 1, 2, 1.5]
    data, _ = walks(sigmas, 600, shape)
    model = tm.BrownianMotion(0.0, tm.Varying(random_effect=True))
    model.fit(data)
    errors = np.log(sd_by_series(model, data) / np.outer(sigmas, shape(np.arange(1, 600))))
    assert np.sqrt(np.mean(errors**2)) < 0.07


def test_covariates_add_their_effects_at_the_start_of_a_step():
    random, t = np.random.default_rng(0), np.arange(4000.0)
    covariates = {"wind": random.uniform(-2, 2, 4000), "idle": random.normal(size=4000)}
    sigma = np.exp(0.5 * np.sin(2 * covariates["wind"]) + t / 4000)[:-1]
    data = tm.Trajectory(t, np.append(0, np.cumsum(random.normal(0, sigma))), covariates=covariates)
    model = tm.BrownianMotion(0.0, tm.Varying(inputs=["wind", "idle"]))
    model.fit(data)
    assert np.sqrt(np.mean(np.log(model(data).stddev() / sigma) ** 2)) < 0.06
    with pytest.raises(tm.InputError, match="covariate idle, wind"):
        model.evaluate(t, data.x)


def test_missing_ids_and_covariates_are_named():
    with pytest.raises(tm.InputError, match="several series"):
        tm.BrownianMotion(0.0, tm.Constant(random_effect=True)).fit([0, 1, 2], [0, 2, 1])
    with pytest.raises(tm.InputError, match="wind"):
        tm.BrownianMotion(0.0, tm.Varying(inputs=["wind"])).fit([0, 1, 2], [0, 2, 1])


def panel(values, **covariates):
    """The rows of `values` as series on the same times, with covariates that have one value for each."""
    series, count = values.shape
    covariates = {name: np.repeat(own, count) for name, own in covariates.items()}
    t, ids = np.tile(np.arange(float(count)), series), np.repeat(range(series), count)
    return tm.Trajectory(t, values.ravel(), id=ids, covariates=covariates or None)


@pytest.mark.parametrize("seed", range(3))
def test_the_effect_of_a_group_has_the_interval_of_a_t_test_on_the_means_of_its_series(seed):
    random, group = np.random.default_rng(seed), np.repeat([0.0, 1.0], 6)
    values = random.normal(size=(12, 1)) + random.normal(size=(12, 50))
    model = tm.Regression(tm.Varying(inputs=["group"], random_effect=True), tm.Constant())
    model.fit(panel(values, group=group))
    effect, means = model.effects(), values.mean(axis=1)
    low, high = stats.ttest_ind(means[6:], means[:6]).confidence_interval()
    assert np.diff(effect["estimate"]).item() == pytest.approx((low + high) / 2, abs=0.01)
    assert (effect["upper"] - effect["lower"]).sum() == pytest.approx(high - low, rel=0.05)
    difference = model.summary().to_dict()["effects"][0]["difference"]
    assert [difference["lower"], difference["upper"]] == pytest.approx([low, high], abs=0.03 * (high - low))


def test_levels_that_differ_do_not_pass_for_a_lack_of_reversion():
    for random in map(np.random.default_rng, range(4)):
        swings = lfilter([1], [1, -np.exp(-0.7)], random.normal(size=(20, 30)))[:, 10:]
        model = tm.OrnsteinUhlenbeck(mu=tm.Constant(random_effect=True), sigma=tm.Constant())
        model.fit(panel(2.5 * random.normal(size=(20, 1)) + swings))
        assert model.curves()["kappa", "estimate"].iloc[0] == pytest.approx(0.7, abs=0.25)


def test_short_series_with_random_levels_get_the_variances_of_restricted_likelihood():
    random = np.random.default_rng(0)
    values = random.normal(size=(60, 1)) + random.normal(size=(60, 3))
    model = tm.Regression(tm.Constant(random_effect=True), tm.Constant())
    model.fit(panel(values))
    # In a balanced design they are those of the analysis of variance.
    within, scale = values.var(axis=1, ddof=1).mean(), model.curves()["scale"].iloc[0]
    (effect,) = model.summary().to_dict()["random_effects"]
    assert scale["estimate"] ** 2 == pytest.approx(within, rel=0.003)
    assert effect["spread"] ** 2 == pytest.approx(values.mean(axis=1).var(ddof=1) - within / 3, rel=0.005)
    ratio = np.divide(*stats.chi2.ppf([0.975, 0.025], 120))
    assert 2 * np.log(scale["upper"] / scale["lower"]) == pytest.approx(np.log(ratio), rel=0.03)


def test_series_that_follow_each_other_do_not_pass_their_offsets_to_the_curve():
    random, t = np.random.default_rng(0), np.arange(1200.0)
    levels = np.repeat(random.normal(size=20), 60)
    model = tm.Regression(tm.Varying(random_effect=True), tm.Constant())
    model.fit(tm.Trajectory(t, levels + 0.3 * random.normal(size=1200), id=t // 60))
    band = model.curves()["mean"]
    assert np.ptp(band["estimate"]) < 0.3 and (band["lower"] < 0).all() and (band["upper"] > 0).all()
    assert not model.parameter_curves["mean"].estimates[0].findings


@pytest.mark.parametrize("seed", range(2))
def test_a_cycle_is_favoured_on_series_that_lie_a_year_apart(seed):
    random, hours = np.random.default_rng(seed), np.arange(600) / 2
    t, cycle = np.append(hours, hours + 365 * 24), np.tile(0.5 * np.sin(2 * np.pi * hours / 24), 2)
    data = tm.Trajectory(t, np.cumsum(np.exp(cycle) * random.normal(size=1200)), id=t > 1000)
    model = tm.BrownianMotion(0.0, tm.Varying(period=24))
    model.fit(data)
    sigma = np.log(model.curves(t)["sigma", "estimate"].to_numpy() / np.sqrt(2))
    assert np.sqrt(np.mean((sigma - np.roll(cycle, -1)) ** 2)) < 0.09
    (found,) = model.parameter_curves["sigma"].estimates[0].findings
    assert found.after - found.before == pytest.approx(1, abs=0.22) and model.report.complexity < 20
