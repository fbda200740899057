import numpy as np
import pytest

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
