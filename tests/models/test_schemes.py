"""The higher-order densities, against pymle and exact moments."""

import numpy as np
import pytest
import tensorflow as tf
from pymle import models as peers
from pymle.core import TransitionDensity as densities

import tfp_markov as tm

T = np.arange(5) * 0.02
# pymle falls back on Euler for all steps if the diffusion is flat at one of them, as Jacobi's is at 0.5.
X = np.array([0.6, 0.63, 0.59, 0.6, 0.56])
PEERS = [
    (tm.CoxIngersollRoss, [2.0, 0.4, 0.3], peers.CIR, [2.0, 0.4, 0.3]),
    (tm.CKLS, [2.0, 0.4, 0.3, 0.8], peers.CKLS, [0.8, -2.0, 0.3, 0.8]),
    (tm.CEV, [0.1, 0.3, 0.8], peers.CKLS, [0.0, 0.1, 0.3, 0.8]),
    (tm.ThreeHalves, [2.0, 0.4, 0.6], peers.Threehalf, [2.0, 0.4, 0.6]),
    (tm.Jacobi, [0.25, 0.5, 0.5], peers.Jacobi, [0.25]),
    (tm.Pearson, [2.0, 0.4, 0.2, 0.5, 0.3], peers.Pearson, [2.0, 0.4, 0.04, 0.012, 0.01]),
    (tm.LogisticGrowth, [1.0, 0.8, 0.4], peers.Logistic, [1.25, 0.4]),
]
SCHEMES = {
    "euler": densities.EulerDensity,
    "milstein": densities.ElerianDensity,
    "shoji-ozaki": densities.ShojiOzakiDensity,
}


class Own(tm.SDE):
    """Black-Scholes, as a user would write it."""

    parameters = {"sigma": tm.Positive()}

    def drift(self, t, x, p):
        return t * x

    def diffusion(self, t, x, p):
        return p.sigma * x


@pytest.mark.parametrize("density", SCHEMES)
@pytest.mark.parametrize(("ours", "values", "peer", "peer_values"), PEERS, ids=[row[0].__name__ for row in PEERS])
def test_density_agrees_with_pymle(density, ours, values, peer, peer_values):
    model = peer()
    model.params = np.array(peer_values)
    expected = SCHEMES[density](model)(X[:-1], X[1:], 0.0, 0.02)
    # pymle differentiates numerically.
    np.testing.assert_allclose(ours(*values, density=density)(T, X).prob(X[1:]), expected, rtol=1e-4)


@pytest.mark.parametrize("density", ["kessler", "matched"])
def test_moments_of_a_square_root_diffusion_are_exact_on_any_step(density):
    t, x = [0, 0.01, 1, 20], [0.02, 0.1, 0.3, 0.1]
    exact, approximate = (tm.CoxIngersollRoss(2.0, 0.1, 0.5, density=name)(t, x) for name in ("exact", density))
    np.testing.assert_allclose([approximate.mean(), approximate.stddev()], [exact.mean(), exact.stddev()], rtol=1e-9)


def test_kessler_is_second_order_in_state_and_time():
    def error(dt):
        data = tm.Trajectory([1, 1 + dt], [2.0, 2.0])
        ours = Own(lambda t: 0.3 * t, density="kessler")(data)
        exact = tm.BlackScholes(lambda t: t, lambda t: 0.3 * t)(data)
        assert float(ours.mean()[0]) == pytest.approx(float(exact.mean()[0]))
        return float(ours.variance()[0] - exact.variance()[0])

    assert error(0.1) / error(0.05) > 7


@pytest.mark.parametrize("density", ["milstein", "shoji-ozaki", "kessler"])
def test_a_users_equation_simulates_and_fits(density):
    t = np.linspace(0, 1, 1001)
    x = Own(0.3, density=density).simulate(t, 1.0, seed=0)[0]
    model = Own(tm.Constant(), density=density)
    model.fit(t, x, verbose=0)
    assert model.curves()["sigma", "estimate"].iloc[0] == pytest.approx(0.3, rel=0.08)


def test_higher_orders_remove_most_of_eulers_bias():
    t = np.arange(4000) * 0.25
    x = tm.CoxIngersollRoss(2.0, 0.05, 0.1).simulate(t, 0.05, seed=0)[0]

    def estimates(density):
        model = tm.CoxIngersollRoss(sigma=tm.Constant(), density=density)
        model.fit(t, x, verbose=0)
        return np.array([model.parameter_curves[name](tf.zeros(1))[0, 0] for name in ("kappa", "sigma")])

    exact = estimates("exact")
    euler = np.abs(estimates("euler") - exact)
    assert (euler > 0.15 * exact).all()
    for density in ("shoji-ozaki", "kessler", "matched"):
        assert (np.abs(estimates(density) - exact) < euler / 5).all()


def test_what_a_scheme_cannot_do_is_refused():
    with pytest.raises(tm.InputError, match="one column"):
        Own(0.3, density="kessler")(T, np.stack([X, X], 1))
    with pytest.raises(tm.InputError, match="Normal noise"):
        Own(0.3, df=5.0, density="milstein", noise="student")(T, X)
