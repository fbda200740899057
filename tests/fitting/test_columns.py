"""Four or more correlated columns: each fitted alone, and the correlations from their shocks."""

import numpy as np
import pytest
from scipy import signal, stats

import tfp_markov as tm
from tfp_markov.fitting.likelihood.source import Source
from tfp_markov.fitting.report import FitReport
from tfp_markov.fitting.scoring import columns

T = np.linspace(0, 1, 800)


def with_factor(correlation, seed=0, width=4):
    random, share = np.random.default_rng(seed), np.reshape(correlation, (-1, 1))
    return np.sqrt(share) * random.normal(size=(len(T), 1)) + np.sqrt(1 - share) * random.normal(size=(len(T), width))


def fitted(model, x):
    model.fit(T, x, verbose=0)
    return model


def band(model, name, part="estimate"):
    return model.curves(T).xs(part, axis=1, level=1).filter(like=name).to_numpy()


def test_a_common_factor_is_followed_and_the_likelihood_is_the_joint_one():
    truth = 0.5 + 0.4 * np.sin(6 * T)[:, None]
    model = fitted(tm.Regression(0.0), x := with_factor(truth, width=8))
    found, scales = band(model, "correlation"), band(model, "scale")
    assert np.sqrt(np.mean((found - truth) ** 2)) < 0.065
    assert np.mean((band(model, "correlation", "lower") < truth) & (truth < band(model, "correlation", "upper"))) > 0.88
    matrices = np.tile(np.eye(8), (len(T), 1, 1))
    matrices[:, *np.tril_indices(8, -1)] = found
    densities = [stats.multivariate_normal.logpdf(z, cov=matrix) for z, matrix in zip(x / scales, matrices)]
    assert model.report.log_likelihood == pytest.approx(sum(densities) - np.log(scales).sum())


def test_a_jump_and_a_cycle_are_found_in_their_own_pairs():
    x, step, cycle = with_factor(0.0), np.where(T < 0.6, -0.5, 0.6), 0.6 * np.sin(2 * np.pi * 40 * T)
    x[:, 1] = step * x[:, 0] + np.sqrt(1 - step**2) * x[:, 1]
    x[:, 3] = cycle * x[:, 2] + np.sqrt(1 - cycle**2) * x[:, 3]
    model = fitted(tm.Regression(0.0), x)
    (jump,), *others, (season,) = (one.findings for one in model.parameter_curves["correlation"].estimates)
    assert jump.kind == "step" and jump.earliest < 0.6 < jump.latest and not any(others)
    assert season.kind == "cycle" and season.time == pytest.approx(1 / 40, rel=0.01)
    assert np.abs(band(model, "correlation")[:, 1:-1]).max() < 0.15


def test_a_column_with_gaps_gets_the_fit_that_it_would_alone():
    x = np.cumsum(with_factor(0.5) * np.exp(np.sin(5 * T))[:, None], axis=0)
    x[np.random.default_rng(1).random(x.shape) < 0.03] = np.nan
    model, alone = fitted(tm.BrownianMotion(), x), tm.BrownianMotion()
    alone.fit(T[seen := ~np.isnan(x[:, 2])], x[seen, 2], verbose=0)
    np.testing.assert_allclose(model.curves(T)["sigma[2]"], alone.curves(T)["sigma"], rtol=1e-4)
    assert np.abs(band(model, "correlation") - 0.5).mean() < 0.04
    # Fits that were made apart do not share their errors.
    drifts = model.draw_curves(400, T[:1], seed=0)
    assert abs(np.corrcoef(*(np.ravel(drifts[name]) for name in ("mu[0]", "mu[1]")))[0, 1]) < 0.2


def test_tails_that_all_columns_share_are_learned_beside_the_correlations():
    x = with_factor(0.6) / np.sqrt(np.random.default_rng(1).chisquare(4, (len(T), 1)) / 4)
    model = fitted(tm.Regression(0.0, noise="student"), x)
    assert np.sqrt(np.mean((band(model, "correlation") - 0.6) ** 2)) < 0.04
    assert band(model, "df")[0] == pytest.approx(4, abs=0.8)


@pytest.mark.parametrize(("rates", "are_theirs"), [([20, 50, 100, 200], True), ([20, 50, 100, 1500], False)])
def test_shocks_serve_only_where_they_have_the_correlation_of_the_noise(rates, are_theirs):
    model = tm.OrnsteinUhlenbeck(rates, 0.0, 1.0)
    model._bind_data(tm.Trajectory(T, signal.lfilter([1], [1, -0.9], with_factor(0.5), axis=0)))
    source, correlation = Source(model.steps(model.data)), model.parameter_curves["correlation"]
    assert (columns.shocks(model, source, correlation, FitReport(1, 0, 0, 0)) is not None) == are_theirs
