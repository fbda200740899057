"""Stochastic volatility: feedback from past shocks, the band of a rough scale, and a drift beside one."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.signal import lfilter
from scipy.stats import norm

import tfp_markov as tm
from tfp_markov.distributions import tfd

N, KEPT = 2500, 0.97
T = np.arange(N + 1.0)


def log_scale(shocks, other, weight):
    """An AR(1) with innovations of size 0.1, of which `weight` times the shock of the step before."""
    return lfilter([0, 1], [1, -KEPT], weight * shocks + np.sqrt(0.01 - weight**2) * other, axis=0)


def path(moves):
    return np.concatenate([0 * moves[:1], moves.cumsum(axis=0)])


def feedback(model, name="sigma"):
    found = model.summary().to_dict()["curves"][name]["findings"]
    return next((entry for entry in found if entry["kind"] == "feedback"), None)


def scores(model, truth, name="sigma"):
    """The RMSE of the log scale, and the share of steps at which its band holds the truth."""
    estimate, lower, upper = np.log(model.curves(T[:-1])[name][["estimate", "lower", "upper"]].to_numpy().T)
    return np.sqrt(np.mean((estimate - truth) ** 2)), np.mean((lower < truth) & (truth < upper))


def fitted(model, *data):
    model.fit(*data, verbose=0)
    return model


@pytest.fixture(scope="module")
def leveraged():
    shocks, other = np.random.default_rng(0).standard_normal((2, N))
    truth = log_scale(shocks, other, -0.08)
    x = path(np.exp(truth) * shocks)
    return fitted(tm.BrownianMotion(), T, x), x, truth


def test_feedback_is_found_with_its_size_and_sharpens_the_curve(leveraged):
    model, x, truth = leveraged
    entry, (error, coverage) = feedback(model), scores(model, truth)
    assert entry["lower"] < -0.08 < entry["upper"] < entry["lower"] + 0.035 and "a fall" in entry["text"]
    assert entry["half_life"] == pytest.approx(np.log(0.5) / np.log(KEPT), rel=0.45)
    plain = fitted(tm.BrownianMotion(sigma=tm.Varying(feedback=False)), T, x)
    assert feedback(plain) is None and error < 0.85 * scores(plain, truth)[0] and 0.9 < coverage < 0.99


def test_no_step_sees_its_own_shock(leveraged):
    model, x, _ = leveraged
    start, middle, end = (
        np.log(model.curves(T[:-1] + share)["sigma", "estimate"].to_numpy()) for share in (0, 0.5, 0.99)
    )
    mean = model.curves([0.0])["mu", "estimate"].item()
    shocks = (np.diff(x) - mean) / np.exp(middle)
    assert np.corrcoef(np.diff(start), shocks[:-1])[0, 1] < -0.9 and abs(np.corrcoef(end - start, shocks)[0, 1]) < 0.1
    assert model.report.log_likelihood == pytest.approx(norm.logpdf(np.diff(x), mean, np.exp(middle)).sum(), abs=2.5)
    assert model.evaluate(T, x) == pytest.approx(-model.report.log_likelihood / N, abs=1e-3)


def test_feedback_fades_beyond_the_data_and_its_size_goes_to_the_band(leveraged):
    model, _, truth = leveraged
    estimate, _, upper = np.log(model.curves([1.2 * N])["sigma"].to_numpy()[0])
    assert estimate == pytest.approx(truth.mean(), abs=0.05) and upper - estimate == pytest.approx(
        2 * truth.std(), rel=0.2
    )


def test_feedback_is_a_weight_that_is_saved_and_exported(leveraged, tmp_path):
    model, _, _ = leveraged
    model.save(tmp_path / "model.keras")
    loaded, curves = tm.load(tmp_path / "model.keras"), model.curves(T)
    pd.testing.assert_frame_equal(loaded.curves(T), curves)
    assert feedback(loaded) == feedback(model)
    loaded.export(tmp_path / "exported")
    served = tf.saved_model.load(tmp_path / "exported").signatures["parameters"](t=tf.constant(T))
    np.testing.assert_allclose(np.ravel(served["sigma"]), curves["sigma", "estimate"])
    (weights,) = loaded.parameter_curves["sigma"].weights
    weights.assign(np.append(weights.numpy()[:-1], 0.0))
    assert feedback(loaded)["estimate"] == 0 and np.diff(np.log(loaded.curves(T)["sigma", "estimate"])).std() < 0.03


def test_simulated_paths_have_the_whole_scale_and_an_optimizer_keeps_it(leveraged, tmp_path):
    model, x, _ = leveraged
    sigma = model.curves(T[:-1] + 0.5)["sigma", "estimate"].to_numpy()
    assert np.std(np.log(np.diff(model.simulate(T, 0.0, paths=400, seed=0)).std(axis=0) / sigma)) < 0.05
    model.save(tmp_path / "model.keras")
    trained = tm.load(tmp_path / "model.keras")
    trained.compile(keras.optimizers.Adam(1e-3))
    trained.fit(T, x, epochs=2, verbose=0)
    before, after = feedback(model)["estimate"], feedback(trained)["estimate"]
    assert after != before and after == pytest.approx(before, rel=0.1)


def test_skewed_noise_and_rough_scales_do_not_pass_for_feedback():
    found, errors = 0, []
    for seed in range(8):
        random = np.random.default_rng(seed)
        shocks = (4 - random.gamma(4, size=N)) / 2
        scale = np.exp(log_scale(shocks, random.standard_normal(N), 0.0))
        model = fitted(tm.BrownianMotion(), T, path(scale * shocks))
        mu = model.summary().to_dict()["parameters"]["mu"]
        found += feedback(model) is not None
        errors.append(mu["estimate"] / (mu["upper"] - mu["estimate"]) * 1.96)
    # Under the smoothed scale's weights, the drift would be off by about 3 standard errors.
    assert not found and abs(np.mean(errors)) < 1 and np.std(errors) < 1.5


def test_feedback_can_be_forced_but_only_on_a_scale():
    x = path(np.random.default_rng(0).standard_normal(N))
    entry = feedback(fitted(tm.BrownianMotion(sigma=tm.Varying(feedback=True)), T, x))
    assert entry["lower"] < 0 < entry["upper"] < 0.05
    with pytest.raises(tm.InputError, match="mu is none"):
        fitted(tm.BrownianMotion(tm.Varying(feedback=True)), T, x)
    with pytest.raises(tm.InputError, match="optimizer cannot set up the feedback of sigma"):
        tm.BrownianMotion(sigma=tm.Varying(feedback=True)).adapt(T, x)
    with pytest.raises(tm.InputError, match="True, False or None"):
        tm.Varying(feedback=-0.5)


class Heavy(tm.MarkovModel):
    parameters = {"width": tm.Positive()}

    def transition(self, step, p):
        return tfd.StudentT(np.float64(5), 0.5 * step.x, p.width)


def test_an_own_model_has_feedback_which_its_series_share():
    random = np.random.default_rng(0)
    shocks = random.standard_t(5, (N, 2)) * np.sqrt(0.6)
    truth = log_scale(shocks.mean(axis=1), random.standard_normal(N), 0.09)
    x = lfilter([1], [1, -0.5], np.vstack([[0, 0], np.exp(truth)[:, None] * shocks / np.sqrt(0.6)]), axis=0)
    model = fitted(Heavy(), tm.Trajectory(np.tile(T, 2), x.T.ravel(), id=np.repeat([0, 1], N + 1)))
    entry, (error, coverage) = feedback(model, "width"), scores(model, truth, "width")
    assert entry["lower"] < 0.09 < entry["upper"] and error < 0.14 and coverage > 0.9


def test_correlated_columns_keep_their_own_scales_and_shocks():
    random = np.random.default_rng(0)
    shocks = random.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], N)
    truth = log_scale(shocks, random.standard_normal((N, 1)), np.array([-0.08, 0.0]))
    x = path(np.exp(truth) * shocks)
    both = fitted(tm.BrownianMotion(), T, pd.DataFrame(x, columns=["a", "b"]))
    assert feedback(both, "sigma[a]")["upper"] < -0.05 and feedback(both, "sigma[b]") is None
    for column, name in enumerate(["sigma[a]", "sigma[b]"]):
        alone = fitted(tm.BrownianMotion(), T, x[:, column])
        assert scores(both, truth[:, column], name)[0] < 1.05 * scores(alone, truth[:, column])[0]


def test_vague_tails_do_not_stretch_the_band_of_a_price_s_scale(leveraged):
    _, x, truth = leveraged
    model = fitted(tm.BlackScholes(noise="student"), T, np.exp(x / 100))
    estimate, lower, upper = np.log(model.curves(T[:-1])["sigma"].to_numpy().T * 100)
    np.testing.assert_allclose(upper - estimate, estimate - lower, rtol=0.05)
    assert 0.9 < np.mean((lower < truth) & (truth < upper)) < 0.99


def test_the_band_of_a_scale_holds_changes_that_are_too_quick_to_follow():
    shocks, slow, quick = np.random.default_rng(0).standard_normal((3, N))
    truth = log_scale(shocks, slow, 0.0) + 0.2 * quick
    assert 0.9 < scores(fitted(tm.BrownianMotion(), T, path(np.exp(truth) * shocks)), truth)[1] < 0.99


def test_the_interval_of_a_drift_holds_the_realised_growth():
    random = np.random.default_rng(0)
    scale = np.exp(2 * log_scale(0.0, random.standard_normal(N), 0.0))
    # The value rises while it is calm, and falls back in the wild spells, which a weighted mean discounts.
    moves = scale * random.standard_normal(N) - 0.15 * (scale - scale.mean())
    mu = fitted(tm.BrownianMotion(), T, path(moves)).summary().to_dict()["parameters"]["mu"]
    assert mu["lower"] < moves.mean() < mu["estimate"] - 4 / np.sqrt(np.sum(scale**-2))
