import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, optimize, stats

import tfp_markov as tm
from tfp_markov.distributions import tfd

LOADING = np.array([[1.0, 0.5, 0.0], [-0.3, 0.2, 0.8]])


class Equation(tm.SDE):
    parameters = {"sigma": tm.Positive(tm.Constant)}

    def __init__(self, shape, density="euler", **named):
        super().__init__(density=density, **named)
        self.shape_of_noise = shape

    def drift(self, t, x, p):
        return -tf.sin(x)

    def diffusion(self, t, x, p):
        return self.shape_of_noise(x, p.sigma)


def rows(x, sigma):
    return (sigma * x)[..., None] * LOADING


SHAPES = {
    "diagonal": (lambda x, sigma: -sigma * x, lambda x: np.diag(-2 * x)),
    "number": (lambda x, sigma: 0.1, lambda x: 0.1 * np.eye(2)),
    "matrices": (rows, lambda x: 2 * x[:, None] * LOADING),
    "one matrix": (lambda x, sigma: LOADING, lambda x: LOADING),
    "one square matrix": (lambda x, sigma: LOADING[:, :2].tolist(), lambda x: LOADING[:, :2]),
}


@pytest.mark.parametrize("steps", [2, 3])
@pytest.mark.parametrize("shape", SHAPES)
def test_euler_density_for_each_shape_of_diffusion(shape, steps):
    t, x = np.arange(steps + 1.0) ** 2, np.random.default_rng(0).normal(size=(steps + 1, 2))
    expected = [
        stats.multivariate_normal(start - np.sin(start) * dt, b @ b.T * dt).logpdf(end)
        for start, end, dt, b in zip(x, x[1:], np.diff(t), map(SHAPES[shape][1], x))
    ]
    assert Equation(SHAPES[shape][0], sigma=2.0).evaluate(t, x) == pytest.approx(-np.mean(expected), rel=1e-9)


def test_one_coordinate_may_have_several_brownian_motions():
    model = Equation(lambda x, sigma: sigma[:, None, None] * [[3.0, -4.0]], sigma=2.0)
    assert model.evaluate([0, 1], [0.0, 1.0]) == pytest.approx(-stats.norm(0, 10).logpdf(1))
    assert model.simulate([0, 1], 0.0, paths=4000, seed=0)[:, 1].std() == pytest.approx(10, rel=0.05)


def test_fit_with_matrices_is_the_closed_form():
    t = np.arange(200) / 100
    x = Equation(rows, sigma=0.3).simulate(t, [1.0, 2.0], seed=0)[0]
    model = Equation(rows)
    model.fit(t, x)
    shocks = (np.diff(x, axis=0) + np.sin(x[:-1]) / 100) / x[:-1] * 10
    squares = np.trace(np.linalg.solve(LOADING @ LOADING.T, shocks.T @ shocks))
    assert model.curves()["sigma", "estimate"].iloc[0] == pytest.approx(np.sqrt(squares / shocks.size), rel=1e-5)


def test_singular_diffusion_is_named_by_place_but_simulates():
    t, x = np.arange(4.0), np.array([[1.0, 2], [2, 1], [0, 3], [1, 1]])
    with pytest.raises(tm.InputError, match=r"singular \(rank 1 of 2\).*\[0. 3.\] at time 2"):
        Equation(rows, sigma=1.0).evaluate(t, x)

    def shared(x, sigma):
        return sigma[..., None] * [[1.0], [2.0]]

    with pytest.raises(tm.FitError, match="singular.*at time 0"):
        Equation(shared).fit(t, x)
    ends = Equation(shared, sigma=1.0).simulate([0, 1], [0.0, 0.0], paths=3, seed=0)[:, 1]
    np.testing.assert_allclose(ends[:, 1], 2 * ends[:, 0])


def test_diffusion_of_the_wrong_shape_is_refused():
    with pytest.raises(tm.InputError, match=r"diffusion of Equation has shape \(3, 3\)"):
        Equation(lambda x, sigma: np.eye(3), sigma=1.0).evaluate(np.arange(5), np.ones((5, 2)))


def test_euler_bridges_a_gap_with_the_last_known_value():
    x = np.array([[1.0, 2.0], [1.5, np.nan], [1.0, 3.0]])
    first = stats.norm(x[:2, 0] - np.sin(x[:2, 0]), 2 * x[:2, 0]).logpdf(x[1:, 0]).sum()
    second = stats.norm(2 - 2 * np.sin(2), 4 * np.sqrt(2)).logpdf(3)
    assert -2 * Equation(SHAPES["diagonal"][0], sigma=2.0).evaluate([0, 1, 2], x) == pytest.approx(first + second)


def kappa(t):
    return 1.5 + np.sin(2 * t)


def mu(t):
    return np.cos(3 * t) + t / 10


def sigma(t):
    return 0.6 + 0.4 * np.sin(5 * t)


def quadrature(model, t, x, mu):
    """The mean and standard deviation of each exact step, for prices those of the logarithm."""
    moments = []
    for start, end, value in zip(t, t[1:], x):

        def left(u, end=end):
            return np.exp(-1.5 * (end - u) + (np.cos(2 * end) - np.cos(2 * u)) / 2)

        def integral(function, start=start, end=end):
            return integrate.quad(function, start, end)[0]

        if model is tm.BlackScholes:
            variance = integral(lambda u: sigma(u) ** 2)
            mean = value + integral(mu) - variance / 2
        else:
            variance = integral(lambda u: (left(u) * sigma(u)) ** 2)
            mean = left(start) * value + integral(lambda u: left(u) * kappa(u) * mu(u))
        moments.append((mean, np.sqrt(variance)))
    return np.transpose(moments)


@pytest.mark.parametrize("kind", [tm.BlackScholes, tm.OrnsteinUhlenbeck])
def test_exact_transitions_integrate_known_curves_over_coarse_steps(kind):
    random = np.random.default_rng(0)
    t, x = np.cumsum(random.uniform(0.2, 3, 12)), random.normal(size=12)
    mean, sd = quadrature(kind, t, x, mu)
    named, values = ({}, np.exp(x)) if kind is tm.BlackScholes else ({"kappa": kappa}, x)
    normal = kind(mu=mu, sigma=sigma, **named)(tm.Trajectory(t, values))
    np.testing.assert_allclose(normal.loc, mean, atol=1e-4)
    np.testing.assert_allclose(normal.scale, sd, rtol=1e-4)

    # In a fit, the mean is linear in a constant mu, so that its estimate has a closed form.
    base = quadrature(kind, t, x, lambda t: 0.0)[0]
    slope = (quadrature(kind, t, x, lambda t: 1.0)[0] - base) / sd
    model = kind(sigma=sigma, **named)
    model.fit(t, values)
    expected = slope @ ((x[1:] - base) / sd) / (slope @ slope)
    assert model.curves()["mu", "estimate"].iloc[0] == pytest.approx(expected, abs=1e-4)


class Shrinking(tm.MarkovModel):
    parameters = {"share": tm.Real(tm.Constant), "scale": tm.Positive(tm.Constant, "vector")}

    def __init__(self, family):
        super().__init__()
        self.family = family

    def transition(self, step, p):
        return self.family(p.share * step.x, p.scale)


@pytest.mark.parametrize(
    ("family", "gaps"), [(tfd.Normal, False), (tfd.Normal, True), (tfd.MultivariateNormalDiag, True)]
)
def test_own_markov_model_on_vectors_scores_the_steps_from_complete_states(family, gaps):
    x = np.random.default_rng(0).normal(size=(100, 2)).cumsum(axis=0) * [1, 5]
    if gaps:
        x[5::7, 0] = x[3::7, 1] = np.nan
    complete = ~np.isnan(x[:-1]).any(axis=1)

    def profile(share):
        squares = (x[1:] - share * x[:-1])[complete] ** 2
        return np.isfinite(squares).sum(axis=0) @ np.log(np.nanmean(squares, axis=0))

    model = Shrinking(family)
    model.fit(np.arange(100), x)
    assert model.curves()["share", "estimate"].iloc[0] == pytest.approx(optimize.minimize_scalar(profile).x, abs=1e-5)
