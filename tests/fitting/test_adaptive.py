"""Curves that are quick in one place and slow in another."""

import numpy as np
import pytest
from scipy.interpolate import BSpline

import tfp_markov as tm
from tfp_markov.fitting.smoothing.adaptive import Roughness, Spline
from tfp_markov.fitting.smoothing.grid import Grid
from tfp_markov.fitting.smoothing.working import Nuisance, WorkingCurve

T = np.arange(1, 2049) / 2048
# From Donoho and Johnstone (1994).
PLACES = np.array([0.1, 0.13, 0.15, 0.23, 0.25, 0.4, 0.44, 0.65, 0.76, 0.78, 0.81])
WIDTHS = np.array([5, 5, 6, 10, 10, 30, 10, 10, 5, 8, 5]) / 1000
SIGNALS = {
    "blocks": (T[:, None] > PLACES) @ [4, -5, 3, -4, 5, -4.2, 2.1, 4.3, -3.1, 2.1, -4.2],
    "bumps": (1 + abs(T[:, None] - PLACES) / WIDTHS) ** -4 @ [4, 5, 3, 4, 5, 4.2, 2.1, 4.3, 3.1, 5.1, 4.2],
    "doppler": np.sqrt(T * (1 - T)) * np.sin(2.1 * np.pi / (T + 0.05)),
}


def curves(t, x):
    model = tm.Regression()
    model.fit(t, x, verbose=0)
    return model.curves()


def test_the_spline_is_a_gaussian_process():
    random, cells = np.random.default_rng(0), 80
    edges = np.linspace(0, 1, cells + 1)
    grid = Grid(edges, (edges[1:] + edges[:-1]) / 2, np.full(cells, 10), np.full(cells, 10))
    information, nothing = random.uniform(10, 40, cells), Nuisance(np.zeros((cells, 0)), np.zeros((0, 0)), np.zeros(0))
    working = WorkingCurve(grid, np.sin(5 * grid.u), np.zeros(cells), information, 1.0, nothing, 100, False)
    spline = Spline(working, Roughness(np.array([0.0, 1.0]), np.array([8.0, 15.0])))

    pieces = BSpline(spline.knots, np.eye(spline.size), 3)
    shocks = pieces.derivative(3)(spline.middles) * np.sqrt(spline.lengths / np.exp(spline.log_variances))[:, None]
    root = np.vstack([shocks, np.eye(spline.size)[spline.pinned] / np.sqrt(spline.variance)])
    factor = pieces(grid.u) @ np.linalg.inv(root)
    precision = np.eye(spline.size) + factor.T * information @ factor
    covariance = factor @ np.linalg.solve(precision, factor.T)
    assert spline.solve(np.eye(cells)) == pytest.approx(covariance, abs=1e-7)
    assert spline.marginal == pytest.approx(np.diag(covariance), rel=1e-5)
    assert spline.baseline == pytest.approx(-np.linalg.slogdet(precision)[1] / 2, abs=1e-4)


@pytest.mark.parametrize(("name", "limit"), [("blocks", 0.12), ("bumps", 0.36), ("doppler", 0.24)])
def test_the_scale_excuses_nothing(name, limit):
    mean = 7 * SIGNALS[name] / SIGNALS[name].std()
    found = curves(T, mean + np.random.default_rng(0).standard_normal(len(T)))
    assert np.sqrt(np.mean((found["mean", "estimate"] - mean) ** 2)) < limit
    assert ((found["mean", "lower"] < mean) & (mean < found["mean", "upper"])).mean() > 0.9
    assert found["scale", "estimate"].to_numpy() == pytest.approx(1, abs=0.15)


def test_a_mean_moves_most_where_the_noise_is_large():
    """Like the head's acceleration in a crash test: calm, a deep fall, a rebound."""
    rebounds = []
    for random in map(np.random.default_rng, range(7)):
        t = np.sort(random.uniform(2, 58, 130))
        mean = 40 * np.exp(-(((t - 32) / 3.5) ** 2)) - 120 * np.exp(-(((t - 21) / 4) ** 2))
        noise = np.interp(t, [13, 18, 35, 50], [1.5, 25, 30, 10]) * random.standard_normal(130)
        rebounds.append(curves(t, mean + noise)["mean", "estimate"].max())
    assert np.median(rebounds) > 23
