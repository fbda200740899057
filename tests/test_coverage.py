"""A quick part of the coverage study in benchmarks/intervals.py, and intervals where Laplace's would fail."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import tfp_markov as tm

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(scope="module")
def study():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCHMARKS)
        return SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "intervals.py")))


def test_every_built_in_model_has_random_truths(study):
    kinds = {name: kind for name, kind in vars(tm).items() if isinstance(kind, type)}
    # The first two are base classes. The others have studies of their own, in diffusion.py and outbreaks.py.
    apart = {"MarkovModel", "SDE", "Diffusion", "SIR", "SEIR"}
    assert set(study.DESIGNS) == {name for name in kinds if issubclass(kinds[name], tm.MarkovModel)} - apart


def test_intervals_hold_random_truths(study):
    results = study.run(study.cases(["OrnsteinUhlenbeck", "PoissonProcess"], [0]), fewest=100, most=1000)
    figures = study.figures(results)
    assert results["refused"].isna().all()
    assert figures["constants"] > 88 and figures["curves"] > 85 and figures["far off"] < 1
    assert figures["median score"] < 1.5


def fitted_band(model, t, x, name):
    """The estimate, the lower limit and the upper limit at the times `t`."""
    model.fit(t, x, verbose=0)
    return model.curves(t)[name].to_numpy().T


@pytest.mark.parametrize("seed", range(3))
def test_band_follows_a_rate_down_to_zero(seed):
    t, x = np.arange(2000) / 2, [0.0]
    for kappa, shock in zip(1 - (t[:-1] + 0.25) / 1000, np.random.default_rng(seed).standard_normal(1999)):
        x.append(x[-1] * np.exp(-kappa / 2) + shock * np.sqrt(-np.expm1(-kappa) / 2 / kappa))
    _, lower, upper = fitted_band(tm.OrnsteinUhlenbeck(kappa=tm.Varying()), t, x, "kappa")[:, -200:]
    truth = 1 - t[-200:] / 1000
    assert np.mean((lower < truth) & (truth < upper)) > 0.9
    assert np.median(upper) < 0.2


@pytest.mark.parametrize("seed", [12, 57, 71, 74])
def test_a_year_of_prices_leaves_the_exponent_open(seed):
    """Of a hundred paths, these are the ones on which a varying scale can best cancel a wild exponent."""
    t, returns = np.arange(253) / 252, np.random.default_rng(seed).normal(0.03 / 252, 0.2 / np.sqrt(252), 252)
    x, model = 100 * np.exp(np.append(0, returns.cumsum())), tm.CEV()
    _, lower, upper = fitted_band(model, t, x, "gamma")[:, 0]
    assert -3 < lower < 1 < upper < 6 and upper - lower > 1
    plain = stats.norm.logpdf(returns, returns.mean(), returns.std()).sum() - np.log(x[1:]).sum()
    assert model.report.log_likelihood > plain - 0.5


@pytest.mark.parametrize(("seed", "is_zero"), [(0, False), (8, True), (9, True)])
def test_weak_contagion_has_the_limit_of_the_profile_likelihood(seed, is_zero):
    random, x = np.random.default_rng(seed), np.full(60, 5)
    for row in range(1, 60):
        x[row] = random.poisson(5 + 0.15 * x[row - 1])
    estimate, _, upper = fitted_band(tm.PoissonProcess(tm.Constant(), tm.Constant()), np.arange(60), x, "contagion")
    contagions, rates = np.linspace(0, 0.6, 121), np.linspace(2, 8, 121)
    profile = stats.poisson.logpmf(x[1:], rates[:, None, None] + contagions[:, None] * x[:-1]).sum(axis=2).max(axis=0)
    assert (estimate[0] < 1e-3) == is_zero
    assert upper[0] == pytest.approx(contagions[profile > profile.max() - stats.chi2.ppf(0.95, 1) / 2][-1], abs=0.04)


def test_contagion_falls_below_one_when_an_outbreak_collapses():
    random, t, x = np.random.default_rng(3), np.arange(120), [5]
    truth = np.where(t < 50, 1.1, 0.8)
    for contagion in truth[:-1]:
        x.append(random.poisson(2 + contagion * x[-1]))
    _, lower, upper = fitted_band(tm.PoissonProcess(contagion=tm.Varying()), t, x, "contagion")
    assert max(x) > 1000 and lower[20:48].min() > 1 > upper[52:70].max()
    assert np.mean((lower < truth) & (truth < upper)) > 0.9


@pytest.mark.parametrize("fall", [0.0, 0.15])
def test_few_jumps_leave_intervals_that_are_wide_but_of_the_size_of_the_data(fall):
    t, returns, model = (
        np.arange(1001) / 252,
        np.random.default_rng(2).normal(0, 0.0125, 1000),
        tm.MertonJumpDiffusion(),
    )
    returns[500] -= fall
    with pytest.warns(tm.FitWarning, match="too few clear jumps"):
        _, lower, upper = fitted_band(model, t, np.exp(np.append(0, returns.cumsum())), "jump_mean")[:, 0]
    assert -0.5 < lower < -fall < upper < 0.5
    rate = model.curves(t[:1])["jump_rate"].iloc[0]
    assert rate["lower"] < 1 / t[-1] < rate["upper"]


def test_a_scale_that_trades_off_against_an_exponent_keeps_its_band(study):
    """Under the additive link, this fit once left the ridge of the two and ended with a band of no width."""
    rows = {row["parameter"]: row for row in study.measure(study.Case("CEV", "sigma", "step", 100))}
    assert rows["sigma"]["covered"] > 0.9 and rows["gamma"]["covered"] == 1


def test_a_change_in_contagion_is_not_blamed_on_the_rate(study):
    case = study.Case("NegativeBinomialProcess", "contagion", "step", 110)
    rows = {row["parameter"]: row for row in study.measure(case, fewest=100, most=1500)}
    assert not rows["rate"]["false"] and min(rows["rate"]["covered"], rows["contagion"]["covered"]) > 0.9
