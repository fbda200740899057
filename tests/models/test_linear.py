"""The linear Gaussian models against the dense Gaussian likelihood of all their values at once."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, linalg, stats

import tfp_markov as tm
from tfp_markov import transitions

KAPPA, MU, SIGMA, NOISE = np.array([0.8, 0.3]), np.array([0.5, -1.0]), np.array([1.0, 0.4]), np.array([0.3, 0.1])
MATRIX, RHO = np.array([[0.9, -1.5], [0.7, 0.2]]), 0.6
COVARIANCE = np.outer(SIGMA, SIGMA) * np.array([[1, RHO], [RHO, 1]])


def dense(t, x, slope, offset, covariance, noise=0.0, rest=None, whole=False):
    """For dZ = (slope Z + offset) dt + noise: the log density of x[1:], and the last state's mean and covariance.

    If `whole`, the means and variances (times, size) of all states in place of those.
    """
    x = x.reshape(len(t), -1)
    width, size, count = x.shape[1], len(slope), len(t)
    errors = np.broadcast_to(np.square(noise), x.shape)
    rest_mean, rest_covariance = rest or (np.zeros(0), np.zeros((0, 0)))
    means, joint = [np.append(x[0], rest_mean)], linalg.block_diag(np.diag(errors[0]), rest_covariance)
    for dt in np.diff(t):
        matrix = linalg.expm(slope * dt)
        shift = linalg.expm(np.block([[slope, offset[:, None]], [np.zeros((1, size + 1))]]) * dt)[:-1, -1]
        loan = linalg.expm(np.block([[-slope, covariance], [np.zeros_like(slope), slope.T]]) * dt)
        cross = matrix @ joint[-size:]
        joint = np.block([[joint, cross.T], [cross, cross[:, -size:] @ matrix.T + matrix @ loan[:size, size:]]])
        means.append(matrix @ means[-1] + shift)
    seen = ~np.isnan(x) & (np.arange(count) > 0)[:, None]
    rows = np.arange(count * size).reshape(count, size)[:, :width][seen]
    total, residual = joint[np.ix_(rows, rows)] + np.diag(errors[seen]), x[seen] - np.concatenate(means)[rows]
    gain = np.linalg.solve(total, joint[rows, -size:]).T
    last = means[-1] + gain @ residual, joint[-size:, -size:] - gain @ joint[rows, -size:]
    if whole:
        gain = np.linalg.solve(total, joint[rows]).T
        moments = np.concatenate(means) + gain @ residual, np.diag(joint - gain @ joint[rows])
        last = [part.reshape(count, size) for part in moments]
    factor = stats.Covariance.from_cholesky(np.linalg.cholesky(total))
    return stats.multivariate_normal(cov=factor).logpdf(residual), *last


def build(kind, width, noise):
    """A model with fixed parameters, and the same equation as arguments for `dense`."""
    kappa, mu, sigma, covariance = KAPPA[:width], MU[:width], SIGMA[:width], COVARIANCE[:width, :width]
    zero, named = (
        np.zeros((width, width)),
        {"correlation": RHO} | ({"observation_noise": NOISE[:width]} if noise else {}),
    )
    error = NOISE[:width] * noise
    if kind == "brownian":
        return tm.BrownianMotion(mu, sigma, **named), (zero, mu, covariance, error)
    if kind == "price":
        return tm.BlackScholes(mu, sigma, **named), (zero, mu - sigma**2 / 2, covariance, error)
    if kind == "diagonal":
        return tm.OrnsteinUhlenbeck(kappa, mu, sigma, **named), (-np.diag(kappa), kappa * mu, covariance, error)
    if kind == "matrix":
        model = tm.OrnsteinUhlenbeck(MATRIX, mu, sigma, reversion="matrix", **named)
        return model, (-MATRIX, MATRIX @ mu, covariance, error)
    slope = np.kron([[0, 1], [0, -0.8]], np.eye(width))
    equation = slope, np.append(0 * mu, 0.8 * mu), linalg.block_diag(zero, covariance), error, (mu, covariance / 1.6)
    return tm.IntegratedOrnsteinUhlenbeck(0.8, mu, sigma, **named), equation


def series(count, width, gaps, seed=0):
    random = np.random.default_rng(seed)
    t, x = np.cumsum(random.choice([0.01, 0.3, 2.0], count)), random.normal(size=(count, width)).cumsum(axis=0) / 3
    if gaps:
        x[[2, 3, 4, 9, -1], 0] = x[[5, 7], 1] = np.nan
    return t, x


CASES = [
    (kind, width, noise, gaps)
    for kind in ("brownian", "price", "diagonal", "matrix", "integrated")
    for width, noise, gaps in [(1, True, False), (2, False, False), (2, False, True), (2, True, True)]
    if (kind, width) != ("matrix", 1)
] + [("integrated", 1, False, False)]


@pytest.mark.parametrize(("kind", "width", "noise", "gaps"), CASES)
def test_likelihood_and_last_state_of_two_series_are_the_dense_ones(kind, width, noise, gaps):
    model, equation = build(kind, width, noise)
    parts = [series(13, width, gaps), series(11, width, gaps, seed=1)]
    totals, means, covariances = zip(*(dense(*part, *equation) for part in parts))
    t, x = (np.concatenate(field) for field in zip(*parts))
    jacobian = np.nansum(np.delete(x, [0, 13], axis=0)) if kind == "price" else 0
    data = tm.Trajectory(t, np.exp(x) if kind == "price" else x, id=[0] * 13 + [1] * 11)
    assert -22 * model.evaluate(data) == pytest.approx(sum(totals) - jacobian, rel=1e-6)
    if model.is_hidden:
        mean, covariance = model.last_state(data)
        np.testing.assert_allclose(mean, means, atol=1e-6)
        np.testing.assert_allclose(covariance, covariances, atol=1e-6)


@pytest.mark.parametrize(("kind", "width", "noise", "gaps"), [c for c in CASES if c[2] or c[0] == "integrated"])
def test_hidden_states_of_two_series_are_the_dense_ones(kind, width, noise, gaps):
    model, equation = build(kind, width, noise)
    parts = [series(13, width, gaps), series(11, width, gaps, seed=1)]
    mean, variance = (np.concatenate(part) for part in [*zip(*(dense(*p, *equation, whole=True) for p in parts))][1:])
    t, x = (np.concatenate(field) for field in zip(*parts))
    table = model.hidden_states(tm.Trajectory(t, np.exp(x) if kind == "price" else x, id=["a"] * 13 + ["b"] * 11), 0.9)
    assert table.loc["b"].index.tolist() == parts[1][0].tolist()
    reach = stats.norm.ppf(0.95) * np.sqrt(np.abs(variance))
    for part, expected in {"estimate": mean, "lower": mean - reach, "upper": mean + reach}.items():
        found = table.xs(part, axis=1, level=1)
        np.testing.assert_allclose(np.log(found) if kind == "price" else found, expected, atol=1e-5)


def test_the_band_of_a_hidden_state_allows_for_an_unknown_drift(tmp_path):
    t = np.arange(30.0)
    x = 0.5 * t + np.random.default_rng(0).standard_normal(30)
    model = tm.BrownianMotion(tm.Constant(), 0.05, observation_noise=1.0)
    model.fit(t, x)
    # The drift as a second coordinate, under a prior that is as good as flat.
    equation = np.diag([1.0], 1), np.zeros(2), np.diag([0.05**2, 0]), 1.0, (np.zeros(1), np.eye(1) * 1e4)
    mean, variance = (part[:, 0] for part in dense(t, x, *equation, whole=True)[1:])
    table = model.hidden_states()["x"]
    np.testing.assert_allclose(table.estimate, mean, atol=1e-3)
    # With the drift known, the band would be 0.56 times as wide at the ends.
    np.testing.assert_allclose(table.upper - table.lower, 2 * 1.96 * np.sqrt(variance), rtol=0.15)
    assert [text.get_text() for text in model.plot().axes[0].get_legend().texts] == ["hidden state", "95% band"]

    model.save(path := tmp_path / "model.keras")
    with pytest.raises(tm.InputError, match="hidden_states needs the data"):
        tm.load(path).hidden_states()
    np.testing.assert_allclose(tm.load(path).hidden_states(tm.Trajectory(t, x))["x"], table)
    with pytest.raises(tm.InputError, match="has no hidden state"):
        tm.BrownianMotion(0.0, 1.0).hidden_states(tm.Trajectory(t, x))


def test_the_band_of_a_hidden_state_allows_for_a_signal_that_the_fit_called_noise():
    t, (moves, errors) = np.arange(40.0), np.random.default_rng(3).normal(size=(2, 40))
    x, model = 0.1 * np.cumsum(moves) + errors, tm.BrownianMotion(0.0, tm.Constant(), observation_noise=1.0)
    model.fit(t, x)
    # The exact mixture over a flat prior on sigma, with a flat one on the first state.
    sigmas, changes = np.linspace(0.005, 1.5, 150)[:, None, None], np.diff(np.eye(40), axis=0)
    covariances = np.linalg.inv(np.eye(40) + changes.T @ changes / sigmas**2)
    means = covariances @ x
    log_weights = (np.linalg.slogdet(covariances)[1] + means @ x) / 2 - 39 * np.log(sigmas[:, 0, 0])
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(means, 0, weights)
    sd = np.sqrt(np.average(np.diagonal(covariances, 0, 1, 2) + (means - mean) ** 2, 0, weights))
    table = model.hidden_states()["x"]
    np.testing.assert_allclose(table.estimate, mean, atol=0.03)
    np.testing.assert_allclose(table.upper - table.lower, 2 * 1.96 * sd, rtol=0.08)


def test_a_slow_track_under_heavy_noise_keeps_its_velocity():
    t = np.arange(400.0)
    x = tm.IntegratedOrnsteinUhlenbeck(0.2, 0.0, 1.0).simulate(t, 0.0, seed=0)[0]
    model = tm.IntegratedOrnsteinUhlenbeck(observation_noise=tm.Constant())
    model.fit(t, x + 8 * np.random.default_rng(0).standard_normal(400))
    _, lower, upper = model.curves()["kappa"].iloc[0]
    assert lower < 0.2 < upper < 2


def test_a_coordinate_that_starts_late_is_conditioned_on_its_first_value():
    x = np.array([[0.0, np.nan], [1.0, np.nan], [0.5, 40.0], [1.5, 41.0]])
    expected = stats.norm.logpdf([1.0, -0.5]).sum() + stats.multivariate_normal(cov=COVARIANCE).logpdf([1.0, 1.0])
    assert -3 * tm.BrownianMotion(0.0, SIGMA, correlation=RHO).evaluate(np.arange(4), x) == pytest.approx(expected)


def test_values_far_from_zero_keep_their_precision():
    t, x = series(40, 2, gaps=True)
    model = build("integrated", 2, noise=True)[0]
    assert model.evaluate(t, x + 5e6) == pytest.approx(model.evaluate(t, x), rel=1e-7)


@pytest.mark.parametrize("kind", ["brownian", "diagonal", "matrix"])
def test_varying_correlation_is_integrated_over_a_coarse_step(kind):
    slope = build(kind, 2, False)[1][0]
    model = {
        "brownian": lambda **named: tm.BrownianMotion(**named),
        "diagonal": lambda **named: tm.OrnsteinUhlenbeck(KAPPA, **named),
        "matrix": lambda **named: tm.OrnsteinUhlenbeck(MATRIX, reversion="matrix", **named),
    }[kind](mu=0.0, sigma=SIGMA, correlation=lambda t: 0.8 * np.sin(t))

    def rate(u):
        left, rho = linalg.expm(slope * (2 - u)), 0.8 * np.sin(u)
        return left @ (np.outer(SIGMA, SIGMA) * [[1, rho], [rho, 1]]) @ left.T

    covariance = model(tm.Trajectory([0.0, 2.0], np.eye(2))).covariance()[0]
    np.testing.assert_allclose(covariance, integrate.quad_vec(rate, 0, 2)[0], rtol=1e-4)


def estimates(model, t=None):
    return model.curves(t).xs("estimate", axis=1, level=1)


def test_constant_fit_of_prices_is_the_sample_covariance():
    returns = np.random.default_rng(0).multivariate_normal(MU, COVARIANCE, 300) / 10
    model = tm.BlackScholes(sigma=tm.Constant(), correlation=tm.Constant())
    model.fit(np.arange(301), np.exp(np.vstack([[0, 0], returns.cumsum(axis=0)])))
    found = estimates(model).iloc[0]
    np.testing.assert_allclose(found[["sigma[0]", "sigma[1]"]], returns.std(axis=0), rtol=1e-5)
    np.testing.assert_allclose(found[["mu[0]", "mu[1]"]], returns.mean(axis=0) + returns.var(axis=0) / 2, rtol=1e-5)
    assert found["correlation[0,1]"] == pytest.approx(np.corrcoef(returns.T)[0, 1], abs=1e-5)


def test_constant_fit_of_a_reversion_matrix_is_the_logarithm_of_least_squares():
    x = build("matrix", 2, False)[0].simulate(np.arange(500) / 2, MU, seed=0)[0]
    model = tm.OrnsteinUhlenbeck(sigma=tm.Constant(), correlation=tm.Constant(), reversion="matrix")
    model.fit(np.arange(500) / 2, x)
    coefficients = np.linalg.lstsq(np.column_stack([x[:-1], np.ones(499)]), x[1:])[0][:2].T
    found = estimates(model).iloc[0].filter(like="kappa").to_numpy().reshape(2, 2)
    np.testing.assert_allclose(found, -2 * linalg.logm(coefficients), atol=1e-4)


def test_correlation_varies_by_default_and_is_absent_in_one_dimension():
    t = np.linspace(0, 1, 3000)
    x = tm.BrownianMotion(0.0, SIGMA, correlation=lambda t: 0.8 * np.cos(4 * t)).simulate(t, [0, 0], seed=0)[0]
    model = tm.BrownianMotion()
    model.fit(t, x)
    assert np.sqrt(np.mean((estimates(model)["correlation[0,1]"] - 0.8 * np.cos(4 * t)) ** 2)) < 0.06
    model.fit(t, x[:, 0])
    assert list(model.parameters) == list(estimates(model)) == ["mu", "sigma"]


@pytest.mark.parametrize("noise", [0.2, tm.Constant()], ids=["fixed", "learned"])
def test_observation_noise_does_not_look_like_volatility(noise):
    random, dt = np.random.default_rng(0), np.repeat([1.0, 0.01], 2000)
    x = np.cumsum(random.normal(0, np.sqrt(dt))) + random.normal(0, 0.2, 4000)
    model = tm.BrownianMotion(observation_noise=noise)
    model.fit(np.cumsum(dt), x)
    np.testing.assert_allclose(estimates(model)["sigma"], 1, atol=0.06)
    np.testing.assert_allclose(estimates(model)["observation_noise"], 0.2, atol=0.015)


def test_absent_observation_noise_gets_a_band_near_zero():
    model = tm.BrownianMotion(observation_noise=tm.Constant())
    for x in np.random.default_rng(0).normal(size=(3, 2000)).cumsum(axis=1):
        model.fit(np.arange(2000), x)
        assert model.curves()["observation_noise", "upper"].max() < 0.6
        np.testing.assert_allclose(estimates(model)["sigma"], 1, atol=0.1)


def test_integrated_model_refuses_changes_that_swing_back():
    x = np.cumsum(np.diff(np.random.default_rng(0).normal(size=301)))
    with pytest.raises(tm.FitError, match="kappa cannot be found"):
        tm.IntegratedOrnsteinUhlenbeck(mu=0.0, sigma=tm.Constant()).fit(np.arange(300), x)


def test_fit_with_gaps_maximises_the_dense_likelihood():
    t = np.arange(60.0)
    x = build("brownian", 2, False)[0].simulate(t, [0, 0], seed=0)[0]
    x[3::4, 0] = x[5::4, 1] = np.nan
    model = tm.BrownianMotion(MU, tm.Constant(), correlation=tm.Constant())
    model.fit(t, x)

    def likelihood(a, b, rho):
        return dense(t, x, np.zeros((2, 2)), MU, np.array([[a * a, a * b * rho], [a * b * rho, b * b]]))[0]

    found = estimates(model).iloc[0][["sigma[0]", "sigma[1]", "correlation[0,1]"]].to_numpy()
    slopes = [(likelihood(*found + move) - likelihood(*found - move)) / 2e-5 for move in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(slopes, 0, atol=0.02)


@pytest.mark.parametrize(("kind", "width"), [("integrated", 2), ("diagonal", 1), ("price", 2)])
def test_simulated_values_have_the_filter_s_one_step_distribution(kind, width):
    model, t = build(kind, width, noise=True)[0], np.arange(1500) / 10
    x = model.simulate(t, np.ones(width).squeeze(), seed=0)[0]
    predictive = model(tm.Trajectory(t, x))
    predictive, x = (predictive.distribution, np.log(x)) if kind == "price" else (predictive, x)
    residuals = ((x[1:] - predictive.mean()) / predictive.stddev()).numpy()
    np.testing.assert_allclose([residuals.mean(axis=0), residuals.std(axis=0) - 1], 0, atol=0.09)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tm.BrownianMotion(observation_noise=0.1, noise="student"), "Kalman filter"),
        (lambda: tm.IntegratedOrnsteinUhlenbeck(density="euler"), "Kalman filter"),
        (lambda: tm.BrownianMotion(observation_noise=-1), "observation_noise must be positive"),
        (lambda: tm.OrnsteinUhlenbeck(1.0, reversion="matrix"), "as a matrix"),
        (lambda: tm.OrnsteinUhlenbeck(reversion="matrix").fit([0, 1, 2], [0, 2, 1]), "several columns"),
        (lambda: tm.BrownianMotion(0, 1, correlation=[[1, 0.2], [0.5, 1]]).evaluate([0, 1], np.eye(2)), "symmetric"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(tm.InputError, match=message):
        make()


@pytest.mark.parametrize("build", [tm.IntegratedOrnsteinUhlenbeck, tm.OrnsteinUhlenbeck])
def test_an_optimizer_keeps_a_filtered_model_at_its_optimum(build):
    t = np.arange(130.0)  # enough for blocks of two rows
    x = build(0.3, 0.0, 1.0, observation_noise=0.5).simulate(t, 0.0, seed=0)[0]
    default, trained = (build(0.3, 0.0, tm.Constant(), observation_noise=0.5) for _ in range(2))
    default.fit(t, x)
    trained.compile(keras.optimizers.SGD(0.1))
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(trained, "stop_training", True))
    trained.fit(t, x, verbose=0, callbacks=[stop])
    # Epochs of a single update would gain so little that a slow optimizer stopped early.
    assert trained.optimizer.iterations.numpy() > 10
    np.testing.assert_allclose(trained.curves()["sigma", "estimate"], default.curves()["sigma", "estimate"], rtol=1e-3)


@pytest.mark.parametrize("width", [1, 2])
def test_blocks_do_not_change_the_filter_nor_its_gradient(monkeypatch, width):
    options = {"correlation": 0.4} if width > 1 else {}
    model, t = tm.IntegratedOrnsteinUhlenbeck(0.3, 0.1, 1.0, observation_noise=0.5, **options), np.arange(26.0)
    x = np.random.default_rng(0).normal(size=(52, width)).cumsum(axis=0)
    x[[3, 4, 26, 40], 0] = np.nan
    data = tm.Trajectory(np.tile(t, 2), x.squeeze(), np.repeat([0, 1], 26))
    model._bind_data(data)
    steps = model.steps(data)

    def results():
        source, factor = transitions.from_curves(model.parameter_curves, steps), tf.constant(1.0, tf.float64)
        with tf.GradientTape() as tape:
            tape.watch(factor)
            law = transitions.transition(model, steps, lambda *place: factor * source(*place))
            total = tf.reduce_sum(law.log_prob(steps.y))
        return np.append(model.hidden_states(data), [total, tape.gradient(total, factor)])

    whole = results()
    monkeypatch.setattr("tfp_markov.distributions.scan._BLOCKS_PER_TURN", (1, 1))
    np.testing.assert_allclose(results(), whole, rtol=1e-7)
