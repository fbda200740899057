"""Hidden states of any SDE. Each set of equations takes seconds to compile, so these tests share few."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import nbinom
from tensorflow_probability import distributions as tfd

import tfp_markov as tm
from tfp_markov.distributions.predictive import COUNTS
from tfp_markov.fitting.scoring import easing

PEOPLE, DAYS, CHANGE = 1e6, np.arange(110.0), 45
# The share of new cases that is reported changes from day to day, and is known.
SHARE = 0.3 + 0.15 * np.cos(2.0 * DAYS)


class Outbreak(tm.SDE):
    hidden, resets = ("S", "I", "new"), ("new",)
    parameters = {"beta": tm.Positive(), "size": tm.Positive(tm.Constant)}

    def initial(self, p):
        return tfd.Normal([PEOPLE, 200.0, 0.0], [0.0, 30.0, 0.0])

    def drift(self, t, x, p):
        infections = p.beta * x[:, :1] * x[:, 1:2] / PEOPLE
        return infections * [-1.0, 1.0, 1.0] + 0.2 * x[:, 1:2] * [0.0, -1.0, 0.0]

    def diffusion(self, t, x, p):
        rates = tf.concat([p.beta * x[:, :1] / PEOPLE, 0.2 + 0 * p.beta], 1) * x[:, 1:2]
        return tf.sqrt(rates)[:, None] * np.array([[-1, 0], [1, -1], [1, 0]])

    def observe(self, t, x, p):
        logits = tf.math.log(p.inputs["share"] * x[:, 2:] / p.size)
        return tfd.NegativeBinomial(p.size, logits=logits, require_integer_total_count=False)


def contact(t):
    return np.where(t < CHANGE, 0.32, 0.17)


def one_day(susceptible, infected, beta, random):
    """Whole people, in ten parts of a day. Returns the new cases too."""
    before = susceptible
    for _ in range(10):
        infections = random.poisson(beta * susceptible * infected / PEOPLE / 10)
        susceptible, infected = susceptible - infections, infected + infections - random.poisson(0.02 * infected)
    return susceptible, infected, before - susceptible


@pytest.fixture(scope="module")
def cases():
    random, state, counts = np.random.default_rng(0), (PEOPLE, 200), []
    for day, share in zip(DAYS, SHARE):
        *state, new = one_day(*state, contact(day - 0.5), random)
        counts.append(random.negative_binomial(50, 50 / (50 + share * new)))
    # The cases of these days were never reported.
    counts = np.where(np.isin(DAYS, [20, 60, 61, 104]), np.nan, counts)
    return tm.Trajectory(DAYS, counts, covariates={"share": SHARE})


@pytest.fixture(scope="module")
def fitted(cases):
    model = Outbreak()
    model.fit(cases[cases.t < 100], verbose=0)
    return model


def test_an_outbreak_gives_its_contact_rate_and_the_day_of_its_change(fitted):
    curves, t = fitted.curves(), fitted.data.t
    beta, away = curves["beta"], np.abs(t - CHANGE) > 2
    np.testing.assert_allclose(beta.estimate[away], contact(t)[away], rtol=0.03)
    assert np.mean((beta.lower <= contact(t)) & (contact(t) <= beta.upper)) > 0.9
    assert np.median(beta.upper - beta.lower) < 0.02
    assert curves["size", "lower"].iloc[0] < 50 < curves["size", "upper"].iloc[0]
    (finding,) = fitted.parameter_curves["beta"].estimates[0].findings
    assert finding.kind == "step" and abs(finding.time - CHANGE) <= 2
    assert fitted.diagnose().passed


def test_the_likelihood_is_near_a_particle_filters(fitted):
    data, random, count, total = fitted.data, np.random.default_rng(1), 3000, 0.0
    curves, seen = fitted.curves(DAYS - 0.5), dict(zip(data.t, data.x))
    state, size = (np.full(count, PEOPLE), random.normal(200, 30, count).round()), curves["size", "estimate"].iloc[0]
    for day, share, beta in zip(DAYS[:100], SHARE, curves["beta", "estimate"]):
        *state, new = one_day(*state, beta, random)
        if day in seen:
            weights = nbinom.logpmf(seen[day], size, size / (size + share * new))
            total += (logsumexp(weights) - np.log(count)) * (day > 0)
            state = np.array(state)[:, random.choice(count, count, p=np.exp(weights - logsumexp(weights)))]
    own = fitted(data).log_prob(data.x[1:]).numpy().sum()
    assert own == pytest.approx(total, abs=1.0)
    assert own == pytest.approx(fitted.report.log_likelihood, abs=0.5)


def test_gradients_reach_the_weights_through_the_filter(fitted):
    data, weights = fitted.data, fitted.parameter_curves["beta"].weights[0]
    before, direction = weights.numpy(), np.random.default_rng(0).normal(size=weights.shape)

    def total(shift):
        weights.assign(before + shift * direction)
        with tf.GradientTape() as tape:
            value = tf.reduce_sum(fitted(data).log_prob(data.x[1:]))
        return value.numpy(), tape.gradient(value, weights).numpy() @ direction

    try:
        (low, _), (_, slope), (high, _) = map(total, (0.01 - 1e-5, 0.01, 0.01 + 1e-5))
    finally:
        weights.assign(before)
    assert slope == pytest.approx((high - low) / 2e-5, rel=1e-3)


def test_forecasts_follow_the_last_rate_and_survive_saving(fitted, cases, tmp_path):
    fitted.save(tmp_path / "model.keras")
    loaded, later, share = tm.load(tmp_path / "model.keras"), cases[cases.t >= 100], {"share": np.full(3, 0.3)}
    table = loaded.forecast(later.t, covariates={"share": later.covariates[:, 0]}, paths=300)
    assert np.mean((table.lower <= later.x) & (later.x <= table.upper)) > 0.8
    # At the mean contact rate of the fit, cases would rise again.
    assert table["median"].sum() == pytest.approx(later.x.sum(), rel=0.25)
    with pytest.raises(tm.InputError, match="Pass all the rows"):
        loaded.backtest(later)
    loaded.update(later)
    updated = loaded.forecast(1, covariates={"share": [0.3]}, paths=10)["mean"]
    np.testing.assert_allclose(updated, fitted.forecast(3, cases, covariates=share, paths=10)["mean"][:1], rtol=1e-6)


def test_on_a_linear_model_it_is_the_kalman_filter():
    random = np.random.default_rng(0)
    t, ids = np.cumsum(random.exponential(0.4, 60)), np.repeat(["a", "b"], 30)
    x = random.normal(size=(60, 2)) + [1e4, 0]
    x[[5, 6, 40], [0, 0, 1]] = np.nan
    settings = {"kappa": [1, 0.3], "mu": [1e4, 0.5], "sigma": 1.2, "correlation": 0.6, "observation_noise": [0.3, 0.5]}
    exact, filtered = (tm.OrnsteinUhlenbeck(**settings, density=kind) for kind in ("exact", "moments"))
    data = tm.Trajectory(t, x, ids)
    assert filtered.evaluate(data, verbose=0) == pytest.approx(exact.evaluate(data, verbose=0), abs=1e-4)
    np.testing.assert_allclose(filtered.hidden_states(data), exact.hidden_states(data), rtol=0, atol=1e-3)


def test_hidden_states_go_on_through_an_update():
    t = np.arange(60.0)
    x = tm.BrownianMotion(mu=0.0, sigma=1.0, observation_noise=0.5).simulate(t, 0.0, seed=0)[0]
    model = tm.BrownianMotion(mu=0.0, sigma=tm.Constant(), observation_noise=0.5)
    model.fit(t[:50], x[:50])
    whole = model.hidden_states((t, x))
    model.update((t[50:], x[50:]))
    np.testing.assert_allclose(model.hidden_states(), whole)


def test_any_sde_takes_observation_noise():
    t = np.array([0.0, 0.2, 1.5])
    paths = tm.CoxIngersollRoss(2.0, 0.5, 0.6, observation_noise=0.2).simulate(t, 1.0, paths=20_000, seed=0)[:, 1:]
    left = np.exp(-2 * t[1:])
    np.testing.assert_allclose(paths.mean(axis=0), 0.5 + 0.5 * left, rtol=0.015)
    np.testing.assert_allclose(paths.var(axis=0), 0.18 * (1 - left) * (left + (1 - left) / 4) + 0.04, rtol=0.05)


def test_scores_of_counts_are_slopes_of_their_log_probability():
    y, moments = np.array([0.0, 3, 40, 900]), np.array([[0.4, 5, 30, 1e3], [0.5, 5.0001, 200, 3e4]])
    scores, slopes = COUNTS.coordinates(y, *moments)
    size = moments[0] ** 2 / (moments[1] - moments[0])
    np.testing.assert_allclose(COUNTS.log_prob(y, *moments), nbinom.logpmf(y, size, moments[0] / moments[1]), 1e-8)
    for k, move in enumerate(1e-5 * np.eye(2)[..., None]):
        change = COUNTS.log_prob(y, *moments + move) - COUNTS.log_prob(y, *moments - move)
        np.testing.assert_allclose((scores * slopes[:, k]).sum(axis=0), change / 2e-5, rtol=2e-3, atol=1e-6)


class Heated(tm.SDE):
    parameters = {"gain": tm.Real(tm.Constant), "sigma": tm.Positive(tm.Constant)}

    def drift(self, t, x, p):
        return p.gain * p.inputs["power"]

    def diffusion(self, t, x, p):
        return p.sigma


def test_equations_read_covariates_without_a_hidden_state():
    power, noise, other = np.random.default_rng(0).normal(size=(3, 200))
    x, model = np.append(0, np.cumsum(2 * power + noise)[:-1]), Heated()
    model.fit(tm.Trajectory(np.arange(200.0), x, covariates={"other": other, "power": power}), verbose=0)
    gain = power[:-1] @ np.diff(x) / (power[:-1] @ power[:-1])
    assert model.curves()["gain", "estimate"].iloc[0] == pytest.approx(gain, rel=1e-5)
    alone = tm.Trajectory(np.arange(200.0), x, covariates={"power": power})
    np.testing.assert_allclose(model.predict(alone), x[:-1] + gain * power[:-1], atol=1e-4)
    with pytest.raises(tm.InputError, match="covariate power"):
        model.predict(np.arange(200.0), x)


def changed(**members):
    return type("Changed", (Outbreak,), members)


@pytest.mark.parametrize(
    "kind, message",
    [
        (changed(observe=lambda self, t, x, p: tfd.Normal(0 * p.size, x[:, 1:2])), r"learns nothing.*\n.*BlackScholes"),
        (changed(observe=lambda self, t, x, p: tfd.Cauchy(x[:, 2:], p.size)), "no mean or no variance"),
        (changed(observe=lambda self, t, x, p: tfd.Poisson(p.size * x[:, 2])), r"p.name\[:, 0\]"),
        (changed(observe=lambda self, t, x, p: tfd.Poisson(x[:, 2])), "never read size"),
        (changed(observe=lambda self, t, x, p: x[:, 2]), "must return a TFP distribution"),
        (changed(observe=lambda self, t, x, p: tfd.Poisson(p.inputs["tests"])), "reads the covariate 'tests'"),
        (changed(initial=lambda self, p: tfd.Normal([0.0, 1.0], 1.0)), "would describe S, I, new"),
        (changed(initial=tm.SDE.initial), "must define initial"),
        (changed(observe=tm.SDE.observe), "observation_noise="),
        (changed(resets=("old",)), "resets must be a tuple of names"),
        (changed(hidden="S"), "names of its state as a tuple"),
    ],
)
def test_mistakes_are_named(cases, kind, message):
    with pytest.raises(tm.InputError, match=message):
        kind().fit(cases, verbose=0)


def test_values_that_are_no_counts_are_refused(cases):
    with pytest.raises(tm.InputError, match="no finite likelihood"):
        Outbreak().fit(tm.Trajectory(cases.t, cases.x + 0.5, covariates=cases.to_frame()[["share"]]), verbose=0)


class Tank(tm.SDE):
    hidden, parameters = ("T",), {"gain": tm.Positive(tm.Constant)}

    def initial(self, p):
        return tfd.Normal([0.0], [0.0])

    def drift(self, t, x, p):
        return p.gain * p.inputs["heater"] - 0.1 * x

    def diffusion(self, t, x, p):
        return 0 * x

    def observe(self, t, x, p):
        return tfd.Normal(x[:, 0], 0.5)


class Walk(tm.SDE):
    hidden, parameters = ("x",), dict.fromkeys(("sigma", "error"), tm.Positive(tm.Constant))

    def initial(self, p):
        return tfd.Normal([0.0], [1.0])

    def drift(self, t, x, p):
        return 0 * x

    def diffusion(self, t, x, p):
        return p.sigma

    def observe(self, t, x, p):
        return tfd.Normal(x, p.error)


def test_a_noise_that_has_faded_is_started_again(monkeypatch):
    moves, errors = np.random.default_rng(0).normal(size=(2, 200))
    y, model = np.cumsum(moves) + 2 * errors, Walk()
    # The best fit with no error of measurement at all.
    faded = np.log([[np.sqrt(np.mean(np.diff(y) ** 2))], [1e-8]])
    monkeypatch.setattr(easing, "start", lambda data, point, *_: replace(point, values=faded))
    model.fit(np.arange(200.0), y, verbose=0)

    def loss(scales):
        covariance = 1 + scales[0] ** 2 * np.minimum.outer(*[np.arange(200)] * 2) + scales[1] ** 2 * np.eye(200)
        return np.linalg.slogdet(covariance)[1] + y @ np.linalg.solve(covariance, y)

    np.testing.assert_allclose(model.curves().xs("estimate", 1, 1).iloc[0], minimize(loss, [1, 2]).x, rtol=0.01)


def test_covariates_act_in_rows_that_have_no_value():
    heater, t = np.array([1, 0, 0, 1, np.nan, 2, 0, 1, 0, 0, 1, 1]), np.arange(12.0)
    truth = np.zeros(12)
    for row, on in enumerate(np.nan_to_num(heater[:-1], nan=1.0)):
        truth[row + 1] = 30 * on + (truth[row] - 30 * on) * np.exp(-0.1)
    is_blank = np.isin(t, [3, 4, 5, 7])
    # The second series has no blanks, and must not get those of the first.
    values = np.append(np.where(is_blank, np.nan, truth), truth)
    inputs = {"heater": np.append(heater, np.nan_to_num(heater, nan=1.0))}
    data = tm.Trajectory(np.tile(t, 2), values, np.repeat(["a", "b"], 12), inputs)
    model, data = Tank(gain=3.0), tm.Trajectory.from_arrays(*data.to_arrays())
    expected = np.append(truth[~is_blank][1:], truth[1:])
    np.testing.assert_allclose(np.ravel(model.predict(data, verbose=0)), expected, rtol=1e-3)
    states = model.hidden_states(data)["T", "estimate"]
    assert list(states["a"].index) == list(t)
    np.testing.assert_allclose(states, np.tile(truth, 2), rtol=1e-3)
    # As tensors, which the export takes too, such a row is a step that starts from NaN.
    batch = {"t": t[:-1], "dt": np.diff(t), "x": values[:11], "covariates": inputs["heater"][12:-1, None]}
    np.testing.assert_allclose(model(batch).mean(), truth[1:], rtol=1e-3)


def test_one_rate_is_not_sunk_to_make_up_for_the_others():
    study = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "hidden.py"))
    data, truth = study["building"](np.random.default_rng(336))[1:]
    model = study["Building"](leak=tm.Constant(), observation_noise=tm.Constant())
    model.fit(data)
    found = model.curves(data.t[:1]).xs("estimate", axis=1, level=1).iloc[0]
    assert found[["inner", "heater"]].tolist() == pytest.approx([truth["inner"], truth["heater"]], rel=0.25)
