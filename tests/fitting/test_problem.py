"""The working model's evidence and posterior against dense Gaussian algebra."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from tfp_markov.fitting.smoothing import cycles
from tfp_markov.fitting.smoothing.curve import CurveModel
from tfp_markov.fitting.smoothing.features import Feature
from tfp_markov.fitting.smoothing.grid import Grid
from tfp_markov.fitting.smoothing.linear import Solution
from tfp_markov.fitting.smoothing.priors import TIERS, Rough, Spectral
from tfp_markov.fitting.smoothing.whittle import smooth_lead
from tfp_markov.fitting.smoothing.working import Nuisance, WorkingCurve

CELLS = 60


@pytest.fixture
def setup():
    random = np.random.default_rng(0)
    edges = np.sort(np.concatenate([[0, 1], random.random(CELLS - 1)]))
    grid = Grid(edges, (edges[1:] + edges[:-1]) / 2, np.full(CELLS, 10), np.full(CELLS, 10))
    information = random.uniform(10, 40, CELLS)
    response = np.sin(5 * grid.u) + (grid.u > 0.5) + random.standard_normal(CELLS) / np.sqrt(information)
    return grid, information, response


def posterior(prior, information):
    return prior - prior @ np.linalg.solve(prior + np.diag(1 / information), prior)


def test_rough_family_is_an_exponential_kernel(setup):
    grid, information, response = setup
    family = Rough(grid.u, information, np.array([5.0, 20.0]), np.array([1.0, 0.1]))
    columns = np.column_stack([response, grid.u])
    volumes = []
    for number, (variance, length) in enumerate(zip(family.variances, family.lengths)):
        prior = variance * np.exp(-np.abs(grid.u - grid.u[:, None]) / length)
        covariance = posterior(prior, information)
        assert family.reduce(columns)[number] == pytest.approx(columns.T @ covariance @ columns)
        sd, correlation = family.prior(number).chain()
        assert sd**2 == pytest.approx(np.diag(covariance))
        assert correlation * sd[1:] * sd[:-1] == pytest.approx(np.diag(covariance, 1))
        volumes.append(np.linalg.slogdet(np.eye(CELLS) + prior * information)[1])
    assert np.diff(family.baseline) == pytest.approx(-np.diff(volumes) / 2)


def test_spectral_family_approximates_a_squared_exponential_kernel(setup):
    grid, information, _ = setup
    family = Spectral(TIERS[1], grid.u, information, 10.0)
    setting = family.prior(10)
    # Reflecting ends add the kernel's mirror images. The cosines leave out the constant, which the level supplies.
    margin, u = TIERS[1].margin, grid.u
    images = (u, -2 * margin - u, 2 + 2 * margin - u)
    kernel = sum(np.exp(-(((image - u[:, None]) / setting.length) ** 2) / 2) for image in images)
    constant = np.sqrt(2 * np.pi) * setting.length / (1 + 2 * margin)
    prior = setting.variance * (kernel - constant) / (1 - constant / 2)
    expected = posterior(prior, information)
    assert setting.factor @ setting.factor.T == pytest.approx(expected, abs=1e-3 * expected.max())


def test_a_feature_changes_evidence_and_curve_as_in_a_gaussian_model(setup):
    grid, information, response = setup
    nothing = Nuisance(np.zeros((CELLS, 0)), np.zeros((0, 0)), np.zeros(0))
    working = WorkingCurve(grid, np.zeros(CELLS), information * response, information, 1.0, nothing, 100, False)
    problem = CurveModel().linear(working, nothing)
    step = Feature("step", 0.5, size=0.8)
    column = step.column(grid)
    priors = [np.full((CELLS, CELLS), 1e4), 1e4 + step.size**2 * np.outer(column, column)]
    expected = [multivariate_normal(cov=prior + np.diag(1 / information)).logpdf(response) for prior in priors]
    states = [problem.assess(features) for features in ((), (step,))]
    # The first setting has no smooth part.
    flat = [state.evidence + np.log(state.probabilities[0]) for state in states]
    assert flat[1] - flat[0] == pytest.approx(expected[1] - expected[0], abs=1e-3)
    curve = Solution(problem, (step,), problem.smoother.flat.prior(0)).curve
    assert curve == pytest.approx(posterior(priors[1], information) @ (information * response), abs=1e-4)


def test_candidates_are_weighed_together_as_they_are_one_by_one(setup):
    grid, information, response = setup
    beside = Nuisance((information * grid.u**2)[:, None], np.array([[information.sum()]]), np.array([3.0]))
    working = WorkingCurve(grid, np.zeros(CELLS), information * response, information, 1.3, beside, 100, False)
    start = CurveModel().linear(working, beside).assess([Feature("bump", 0.2, 0.05, occam=1.0)])
    candidates = [Feature("step", position, size=0.8, occam=2.0) for position in (0.3, 0.5, 0.8)]
    odds = [start.model.assess((*start.features, new)).log_odds for new in candidates]
    assert start.log_odds_with(candidates) == pytest.approx(odds, abs=0.2)


def test_a_cosine_transform_tells_a_random_walk_from_waves():
    edges, random = np.linspace(0, 1, 401), np.random.default_rng(0)
    grid, leads = Grid(edges, (edges[1:] + edges[:-1]) / 2, *np.ones((2, 400))), []
    for truth in (random.normal(size=400).cumsum() / 2, 3 * np.sin(60 * grid.u**2)):
        working = WorkingCurve(grid, truth, random.normal(size=400), np.ones(400), 1.0, None, 100, False)
        leads.append(smooth_lead(working, 100))
    assert leads[0] < 1 and leads[1] > 20


def test_bins_of_several_steps_add_no_cycle(monkeypatch):
    monkeypatch.setattr(cycles, "_MOST_BINS", 1024)
    t = np.arange(9767) / 1440
    grid, scores = Grid(t[[0, -1]], t[:1], *np.full((2, 1), len(t))), np.random.default_rng(0).normal(5 * np.cos(t))
    periodogram = cycles.Periodogram(grid, 1 / 1440, [(t, scores)], len(t))
    assert periodogram.peak(np.zeros(0), 100, np.inf) is None
