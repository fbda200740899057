"""What the harness cannot know: each family's own reference values, limits and refusals."""

import numpy as np
import pytest
from pymle.core.TransitionDensity import EulerDensity, ExactDensity
from pymle.fit.AnalyticalMLE import AnalyticalMLE
from pymle.models import CIR
from scipy import integrate, stats

import tfp_markov as tm


def fitted(model, t, x):
    model.fit(t, x, verbose=0)
    return model.curves().iloc[0].xs("estimate", level=1)


def test_cox_ingersoll_ross_near_zero():
    model = tm.CoxIngersollRoss(0.1, 0.1, 0.5)
    law = model([0, 5], [0.02, 1e-6])
    np.testing.assert_allclose([law.mean(), law.stddev()], [[0.0514775], [0.176875]], rtol=2e-6)
    assert float(law.log_prob([1e-6])[0]) == pytest.approx(10.257753, abs=1e-6)
    ends = model.simulate(np.linspace(0, 5, 11), 0.02, paths=20_000, seed=0)
    assert ends.min() >= 0
    assert stats.kstest(law.cdf(ends[:, -1:])[:, 0], "uniform").pvalue > 1e-3


@pytest.mark.parametrize(("density", "peer"), [("exact", ExactDensity), ("euler", EulerDensity)])
def test_cox_ingersoll_ross_fit_agrees_with_pymle(density, peer):
    t = np.arange(2000) / 50
    x = tm.CoxIngersollRoss(3.0, 0.3, 0.4).simulate(t, 0.4, seed=0)[0]
    model = tm.CoxIngersollRoss(sigma=tm.Constant(), density=density)
    theirs = AnalyticalMLE(x, [(0.1, 10), (0.01, 4), (0.05, 1)], 1 / 50, peer(CIR())).estimate_params([2, 0.2, 0.3])
    np.testing.assert_allclose(fitted(model, t, x), theirs.params, rtol=2e-3)
    assert model.report.log_likelihood == pytest.approx(theirs.log_like, abs=1e-3)
    assert "Feller condition: holds" in str(model.summary())


def test_parameters_are_integrated_over_a_step():
    def kappa(t):
        return 1 + t

    def sigma(t):
        return 0.3 + 0.2 * t

    def mean(drift):
        return integrate.solve_ivp(drift, (0, 1), [0.8], rtol=1e-9, atol=1e-12).y[0, -1]

    step = [0, 1], [0.8, 1]
    pulled = mean(lambda t, x: kappa(t) * (0.5 - x))
    assert float(tm.CoxIngersollRoss(kappa, 0.5, sigma)(*step).mean()[0]) == pytest.approx(pulled, rel=1e-4)
    jumping = tm.OrnsteinUhlenbeckJumps(kappa, 0.5, sigma, kappa, 0.2, 0.1)(*step)
    assert float(jumping.mean()[0]) == pytest.approx(pulled, rel=1e-4)
    variance = mean(lambda t, v: -2 * kappa(t) * v + sigma(t) ** 2 + kappa(t) * 0.05) - 0.8 * np.exp(-3)
    assert float(jumping.variance()[0]) == pytest.approx(variance, rel=1e-4)
    assert float(tm.MertonJumpDiffusion(kappa, sigma, kappa, -0.1, 0.2)(*step).mean()[0]) == pytest.approx(
        0.8 * np.exp(1.5)
    )
    assert float(tm.PoissonProcess(kappa)([0, 1], [0, 0]).mean()[0]) == pytest.approx(1.5)
    price = tm.BlackScholes(kappa, sigma)(*step).log_prob([2.0])[0]
    assert float(tm.CEV(kappa, sigma, 1.0)(*step).log_prob([2.0])[0]) == pytest.approx(float(price), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "values"),
    [(tm.ThreeHalves, (2.0, 0.8, 0.5)), (tm.CEV, (0.8, 0.4, 0.3)), (tm.ExponentialOrnsteinUhlenbeck, (2.0, 0.3, 0.4))],
)
def test_exact_density_solves_the_models_own_equation(model, values):
    ends = model(*values, density="euler").simulate(np.linspace(0, 0.5, 201), 1.0, paths=5000, seed=0)[:, -1:]
    assert stats.kstest(model(*values)([0, 0.5], [1.0, 1.0]).cdf(ends)[:, 0], "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("model", "high"),
    [(tm.CKLS(1.0, 0.1, 0.6, 0.6), np.inf), (tm.LogisticGrowth(1.0, 1.0, 0.9), np.inf), (tm.Jacobi(1.0, 0.3, 0.7), 1)],
)
def test_default_density_stays_in_range_on_coarse_steps(model, high):
    paths = model.simulate(np.arange(40) / 2, 0.2, paths=200, seed=0)
    assert ((paths > 0) & (paths < high)).all()


@pytest.mark.parametrize(
    ("model", "x", "message"),
    [
        *(
            (cls, [20, 10, -10, 0, 10], r"needs positive values, but x is -10 .*row 2.*\nUse \w*(Ornstein|Brownian)")
            for cls in (
                tm.CoxIngersollRoss,
                tm.CKLS,
                tm.CEV,
                tm.ThreeHalves,
                tm.ExponentialOrnsteinUhlenbeck,
                tm.LogisticGrowth,
                tm.MertonJumpDiffusion,
            )
        ),
        (tm.Jacobi, [0.2, 0.4, 1, 0.3, 0.2], "between 0 and 1, but x is 1 .*row 2"),
        (tm.PoissonProcess, [1, 0, 2.5, 3, 1], "whole numbers .* 2.5 .*row 2"),
        (tm.NegativeBinomialProcess, [1, 0, -2, 3, 1], "whole numbers .* -2 .*row 2"),
        (tm.MarkovChain, [1, 0, 2, 0, 1], "states 0, 1, but x is 2 .*row 2"),
    ],
)
def test_data_outside_the_domain_are_refused_by_row(model, x, message):
    with pytest.raises(tm.InputError, match=message):
        model().fit(np.arange(5), x)


@pytest.mark.parametrize(
    "build",
    [
        lambda: tm.Autoregression(order=0),
        lambda: tm.Autoregression(order=1.5),
        lambda: tm.MarkovChain(states=1),
        lambda: tm.MarkovChain(states=10**12),
        lambda: tm.MarkovChain(states=["dry", "wet"]),
        lambda: tm.MarkovChain([[0.5, 0.4], [0.5, 0.5]]).simulate([0, 1], 0),
    ],
)
def test_bad_options_are_refused(build):
    with pytest.raises(tm.InputError, match="order must|states must|add up to 1"):
        build()


def test_autoregression_is_least_squares_and_warns_of_gaps():
    t = np.arange(500)
    x = tm.Autoregression(3.0, 0.5, 0.6, -0.3, order=2).simulate(t, [3.0, 3.0], seed=0)[0]
    intercept, *phi = np.linalg.lstsq(np.stack([np.ones(498), x[1:-1], x[:-2]], 1), x[2:])[0]
    model = tm.Autoregression(*[tm.Constant()] * 4, order=2)
    with pytest.warns(tm.FitWarning, match="1 of them are longer than usual, the first from 99"):
        estimates = fitted(model, t + 5 * (t > 99), x)
    np.testing.assert_allclose(estimates[["mu", "phi1", "phi2"]], [intercept / (1 - sum(phi)), *phi], rtol=1e-6)


def test_counts_agree_with_scipy():
    t, x = np.array([0, 1, 3, 3.5]), np.array([2, 0, 7, 1])
    mean = 2 * np.diff(t) + 0.3 * x[:-1]
    np.testing.assert_allclose(tm.PoissonProcess(2.0, 0.3)(t, x).log_prob(x[1:]), stats.poisson.logpmf(x[1:], mean))
    clustered = tm.NegativeBinomialProcess(2.0, 1.5, 0.3)(t, x).log_prob(x[1:])
    np.testing.assert_allclose(clustered, stats.nbinom.logpmf(x[1:], mean / 1.5, 1 / 2.5))


def test_constant_chain_gives_frequencies_with_binomial_bands():
    t, states = np.arange(5000), [-1, 2, 5]
    x = tm.MarkovChain([[0.5, 0.3, 0.2], [0.1, 0.5, 0.4], [0.3, 0.3, 0.4]], states=states).simulate(t, 2, seed=0)[0]
    model = tm.MarkovChain(tm.Constant(), states=states)
    model.fit(t, x, verbose=0)
    counts = stats.contingency.crosstab(x[:-1], x[1:]).count
    np.testing.assert_allclose(model.matrix([0])[0], counts / counts.sum(axis=1, keepdims=True), atol=1e-4)
    reference = stats.binomtest(counts[1, 2], counts[1].sum()).proportion_ci(method="wilson")
    np.testing.assert_allclose(model.curves()["probability[2,5]"].iloc[0][["lower", "upper"]], reference, atol=2e-3)


@pytest.mark.parametrize(
    ("build", "name", "x0"),
    [
        (lambda curve: tm.Autoregression(0.0, 1.0, curve), "phi1", 0.0),
        (lambda curve: tm.NegativeBinomialProcess(curve, 0.5), "rate", 0),
        (lambda curve: tm.CoxIngersollRoss(0.1, 2.0, curve), "sigma", 2.0),
        (lambda curve: tm.MertonJumpDiffusion(0.0, 0.002, curve, 0.0, 0.03), "jump_rate", 1.0),
        (lambda curve: tm.MarkovChain(curve), "probability[0,1]", 0),
    ],
)
def test_a_varying_parameter_is_found(build, name, x0):
    def truth(t):
        return 0.35 + 0.25 * np.sin(t / 700)

    t, model = np.arange(5000.0), build(tm.Varying())
    model.fit(t, build(truth).simulate(t, x0, seed=0)[0], verbose=0)
    curve = model.curves(level=0.99)[name]
    assert np.sqrt(np.mean((curve["estimate"] - truth(t)) ** 2)) < np.std(truth(t)) / 3
    assert np.mean((curve["lower"] < truth(t)) & (truth(t) < curve["upper"])) > 0.85


def test_rare_plain_jumps_have_the_interval_of_their_count():
    random, t = np.random.default_rng(0), np.arange(20_001) / 250
    moves = 0.002 * np.exp(0.4 * np.sin(t[1:] / 8)) * random.standard_normal(20_000)
    moves[random.choice(20_000, 12, replace=False)] += random.normal(-0.5, 0.1, 12)
    model = tm.MertonJumpDiffusion()
    model.fit(t, np.exp(np.append(0, moves.cumsum())))
    means = np.linspace(1, 40, 4000)
    likely = means[stats.poisson.logpmf(12, means) > stats.poisson.logpmf(12, 12) - stats.chi2.ppf(0.95, 1) / 2]
    expected = np.array([12, likely[0], likely[-1]]) / t[-1]
    np.testing.assert_allclose(model.curves([0.0])["jump_rate"].iloc[0], expected, rtol=0.03)


@pytest.mark.parametrize("gamma", [-0.6, -3.0])
def test_noise_that_grows_towards_zero_leaves_paths_finite(gamma):
    x = tm.CKLS(1.5, 0.6, 0.3, gamma).simulate(np.arange(30.0), 0.6, 2000, seed=0)
    assert x.min() < 1e-6 and np.isfinite(x).all()


def test_counts_that_explode_are_named():
    with pytest.raises(tm.InputError, match="no longer finite"):
        tm.PoissonProcess(1.0, 3.0).simulate(np.arange(100), 1, seed=0)
