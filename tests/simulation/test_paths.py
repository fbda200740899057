import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from scipy.integrate import quad
from scipy.signal import lfilter

import tfp_markov as tm
from tfp_markov.distributions import tfd
from tfp_markov.simulation import stepper


def wave(t):
    return 2 * t + 0.4 + 1.5 * np.sin(4 * t)


def markov(function, order=1):
    """A user's model with the transition `function(step, p)` and one parameter."""
    members = {"parameters": {"a": tm.Real()}, "order": order, "transition": lambda self, step, p: function(step, p)}
    return type("Own", (tm.MarkovModel,), members)


class Nonlinear(tm.SDE):
    parameters = {"sigma": tm.Real()}

    def drift(self, t, x, p):
        return 0.4 * tf.cos(x) + t

    def diffusion(self, t, x, p):
        return (tf.sin(x) + 1.5) * p.sigma + 2


class OneSource(tm.SDE):
    parameters = {"sigma": tm.Positive()}

    def drift(self, t, x, p):
        return tf.zeros_like(x)

    def diffusion(self, t, x, p):
        return (p.sigma * np.array([1.0, -2.0]))[..., None]


@pytest.mark.parametrize("n", [50, 5000], ids=["plain", "compiled"])
def test_euler_steps_match_a_loop_with_a_signed_diffusion(n):
    t, z = np.linspace(0, 0.2, n + 1), np.random.default_rng(0).standard_normal((3, n))
    x, h = [np.full(3, 1.2)], t[1]
    for time, shock in zip(t, z.T):
        diffusion = (np.sin(x[-1]) + 1.5) * -wave(time) + 2
        x.append(x[-1] + (0.4 * np.cos(x[-1]) + time) * h + diffusion * h**0.5 * shock)
    np.testing.assert_allclose(Nonlinear(lambda t: -wave(t)).simulate(t, 1.2, 3, noise=z).T, x, atol=1e-9)


@pytest.mark.parametrize(("paths", "n"), [(1, 300_000), (300, 500)])
def test_exact_reversion_is_an_autoregression(paths, n):
    z, memory = np.random.default_rng(0).standard_normal((paths, n)), np.exp(-2 * 0.1)
    x = tm.OrnsteinUhlenbeck(2.0, 0.5, 0.3).simulate(np.arange(n + 1) * 0.1, 0.5, paths, noise=z)
    np.testing.assert_allclose(
        x[:, 1:], 0.5 + lfilter([0.3 * ((1 - memory**2) / 4) ** 0.5], [1, -memory], z), atol=1e-9
    )


def test_coarse_exact_steps_integrate_a_known_function():
    x = tm.BlackScholes(0.1, lambda t: wave(t) / 5).simulate([0, 0.3, 2], 2.0, 20_000, seed=0)[:, -1]
    variance = quad(lambda t: (wave(t) / 5) ** 2, 0, 2)[0]
    assert stats.kstest(np.log(x / 2), stats.norm(0.2 - variance / 2, variance**0.5).cdf).pvalue > 0.001


def test_a_seed_couples_models_that_are_run_in_different_ways():
    t = np.linspace(0, 1, 700)
    exact, euler = (tm.BrownianMotion(0.2, 0.5, density=d).simulate(t, 0.0, 333, seed=3) for d in ("exact", "euler"))
    np.testing.assert_allclose(exact, euler, atol=1e-12)


@pytest.mark.parametrize("density", ["exact", "euler"])
def test_student_noise(density):
    model = tm.BrownianMotion(0.0, 2.0, 4.0, noise="student", density=density)
    change = np.diff(model.simulate(np.arange(101), 0.0, 200, seed=0)).ravel()
    assert stats.kstest(change, "t", (4, 0, 2 * 0.5**0.5)).pvalue > 0.001


@pytest.mark.parametrize(
    "mean",
    [
        lambda x, ops: 0.5 * x + 1,
        lambda x, ops: 0.5 * x + 1e6 * ops.sign(x - 1e6),
        lambda x, ops: ops.minimum(x, np.float64(1e7)),
        lambda x, ops: x * x * 1e-9,
        lambda x, ops: 1 / x + 3,
    ],
)
def test_the_affine_shortcut_is_taken_only_where_it_holds(mean):
    x, z = [1e8], np.ones((1, 6))
    for _ in range(6):
        x.append(mean(x[-1], np) + 0.1)
    model = markov(lambda step, p: tfd.Normal(mean(step.x, tf), p.a))(0.1)
    np.testing.assert_allclose(model.simulate(np.arange(7), 1e8, noise=z)[0], x)


def test_a_scale_that_depends_on_the_state():
    model = markov(lambda step, p: tfd.Normal(step.x, p.a * step.x))(0.5)
    np.testing.assert_allclose(model.simulate(np.arange(5), 1.0, noise=np.ones((1, 4)))[0], 1.5 ** np.arange(5))


def test_counts_that_read_a_parameter_inside_the_step():
    model = markov(lambda step, p: tfd.Poisson(p.at(step.t + step.dt / 2).a + 0.5 * step.x))(lambda t: 4 * t)
    x = model.simulate([0, 1, 2], 6, 20_000, seed=0)
    assert np.array_equal(x, x.round())
    np.testing.assert_allclose(x.mean(axis=0), [6, 5, 8.5], rtol=0.015)
    np.testing.assert_allclose(x.var(axis=0), [0, 5, 8.5 + 5 / 4], rtol=0.05)
    with pytest.raises(tm.InputError, match="not Normal"):
        model.simulate([0, 1], 6, noise=np.ones((1, 1)))


def test_times_that_depend_on_the_state_are_refused():
    model = markov(lambda step, p: tfd.Normal(step.x, p.at(step.t + tf.sigmoid(step.x)).a))(lambda t: 1 + t)
    with pytest.raises(tm.InputError, match="depend on the state"):
        model.simulate([0, 1], 0.0)


def test_second_order_starts_from_its_last_states():
    model = markov(lambda step, p: tfd.Normal(step.x + step.history[:, 1], p.a), order=2)(0.0)
    assert model.simulate(np.arange(6), [1, 2], paths=2).tolist() == [[2, 3, 5, 8, 13, 21]] * 2


def test_a_singular_diffusion():
    x = OneSource(0.5).simulate(np.linspace(0, 4, 9), [0.0, 0.0], 5000, seed=0)
    np.testing.assert_allclose(x[..., 1], -2 * x[..., 0])
    assert x[:, -1, 0].std() == pytest.approx(1, rel=0.04)


@pytest.mark.parametrize("options", [{}, {"noise": "student", "df": 9.0}])
def test_regression_needs_no_start_and_takes_times_in_any_order(options):
    t = np.array([2.0, 1.0, 1.0])
    model = tm.Regression(lambda t: np.column_stack([t, -t]), [1.0, 2.0], 0.6, **options)
    x = model.simulate(t, paths=40_000, seed=0)
    np.testing.assert_allclose(x.mean(axis=0), np.column_stack([t, -t]), atol=0.04)
    np.testing.assert_allclose(np.cov(x.reshape(-1, 6).T), np.kron(np.eye(3), [[1, 1.2], [1.2, 4]]), atol=0.15)


def test_built_in_models_share_traces_and_keep_their_own_values():
    tm.ThresholdDiffusion(1.0, 0.0, 1.0).simulate(np.arange(5), 9.0, 2)
    traces = {key: dict(shared._loops) for key, shared in stepper._shared.items()}
    x = tm.ThresholdDiffusion(2.0, 0.0, 0.0).simulate(np.arange(4), 9.0, 3)
    assert x.tolist() == [[9, 7, 5, 3]] * 3
    assert traces == {key: shared._loops for key, shared in stepper._shared.items()}


def test_a_users_attribute_is_read_anew():
    class Drifting(Nonlinear):
        def drift(self, t, x, p):
            return self.speed + 0 * x

    model = Drifting(0.0)
    for model.speed in (1.0, 2.0):
        assert model.simulate([0, 1], 0.0, noise=np.zeros((1, 1)))[0, 1] == model.speed


@pytest.mark.parametrize("sigma", [0.05, 1.5, 3.0], ids=["far from zero", "reaching zero", "piling up at zero"])
def test_square_root_steps_compose_to_the_noncentral_chi_square(sigma):
    x = tm.CoxIngersollRoss(2.0, 0.5, sigma).simulate(np.linspace(0, 0.5, 8), 1.0, 20_000, seed=0)[:, -1]
    unit = sigma**2 * (1 - np.exp(-1)) / 8
    assert stats.kstest(x / unit, "ncx2", (4 / sigma**2, np.exp(-1) / unit)).pvalue > 0.001


@pytest.mark.parametrize("sigma", [1.0, 3.0])
def test_one_square_root_path_has_the_stationary_law(sigma):
    x = tm.CoxIngersollRoss(2.0, 0.5, sigma).simulate(np.arange(40_000) / 4, 1.0, seed=0)[0]
    assert stats.kstest(x[10::10], "gamma", (2 / sigma**2, 0, sigma**2 / 4)).pvalue > 0.001


def test_observation_noise_does_not_accumulate():
    x = tm.BrownianMotion(0.0, 1.0, observation_noise=2.0).simulate(np.arange(6), 0.0, 20_000, seed=0)[:, 1:]
    times = np.arange(1, 6)
    np.testing.assert_allclose(np.cov(x.T), np.minimum.outer(times, times) + 4 * np.eye(5), atol=0.3)


@pytest.mark.parametrize("density", ["exact", "euler"])
def test_correlated_prices(density):
    model = tm.BlackScholes(0.0, [0.1, 0.2], correlation=-0.5, density=density)
    x = model.simulate([0, 1], [1.0, 5.0], 20_000, seed=0, substeps=20)[:, -1]
    np.testing.assert_allclose(np.cov(np.log(x).T), [[0.01, -0.01], [-0.01, 0.04]], rtol=0.06)


def test_student_paths_in_several_columns_have_tails_of_their_own():
    model = tm.BrownianMotion(0.0, [1.0, 2.0], correlation=0.5, noise="student", df=3.0)
    x = model.simulate([0, 1], [0.0, 0.0], 20_000, seed=0)[:, 1, 0]
    assert stats.kstest(x * np.sqrt(3), "t", (3,)).pvalue > 0.001
