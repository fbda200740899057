"""Rival optima are compared by evidence, and no fit ends below one that it contains."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import optimize, stats
from scipy.signal import lfilter

import tfp_markov as tm

# A curve is flat with this prior probability, so its evidence is at least that of a constant times this.
LOG_PRIOR_FLAT = np.log(0.4)


def fitted(model, t, x):
    model.fit(t, x, verbose=0)
    return model


class Crossing(tm.SDE):
    parameters = {"sigma": tm.Real()}

    def drift(self, t, x, p):
        return 0.4 * tf.cos(x)

    def diffusion(self, t, x, p):
        return (tf.sin(x) + 1.5) * p.sigma + 2


def test_a_diffusion_ends_on_the_right_side_of_zero_and_off_its_poles():
    t, x = np.linspace(0, 3.8, 10_001), [1.2]
    true = 2 * np.sin(2 * np.pi * t[:-1]) + t[:-1]
    # Scoring alone ends on the other side on this path.
    for sigma, shock in zip(true, np.random.default_rng(0).normal(size=(10, 10_000))[9] * np.sqrt(t[1])):
        x.append(x[-1] + 0.4 * np.cos(x[-1]) * t[1] + ((np.sin(x[-1]) + 1.5) * sigma + 2) * shock)
    model, starts = fitted(Crossing(), t, x), np.array(x[:-1])
    assert np.sqrt(np.mean((model.curves(t[:-1])["sigma", "estimate"] - true) ** 2)) < 0.105
    law = stats.norm(starts + 0.4 * np.cos(starts) * t[1], np.abs((np.sin(starts) + 1.5) * true + 2) * np.sqrt(t[1]))
    assert model.report.log_likelihood == pytest.approx(law.logpdf(x[1:]).sum(), abs=20)


def gappy_steps(random):
    lengths = np.full(500, 0.02)
    lengths[random.integers(500, size=5)] = 1.0
    return lengths, np.append(0, np.cumsum(lengths))


@pytest.mark.parametrize(("seed", "least_p_value"), [(1, 0.01), (26, 0.05)])
def test_a_slow_pull_keeps_its_place_beside_a_quick_one_towards_a_wandering_level(seed, least_p_value):
    # On these paths a kappa of 5 with a wandering level fits a little better than the truth.
    random, x = np.random.default_rng(seed), [0.0]
    lengths, t = gappy_steps(random)
    for kept in np.exp(-lengths):
        x.append(random.normal(kept * x[-1], np.sqrt((1 - kept**2) / 2)))
    model = fitted(tm.OrnsteinUhlenbeck(mu=tm.Varying()), t, x)
    kappa = model.curves()["kappa"].iloc[0]
    assert kappa["lower"] < 1 < kappa["upper"]
    assert model.parameter_curves["mu"].estimates[0].p_constant > least_p_value


def test_a_feature_that_does_not_pay_leaves_the_fit_no_worse_than_the_constant_one():
    # Here a cusp in sigma is selected for one small residual.
    random, x = np.random.default_rng(19), [1.0]
    lengths, t = gappy_steps(random)
    for kept in np.exp(-lengths):
        x.append((scale := (1 - kept) / 16) * random.noncentral_chisquare(16, kept * x[-1] / scale))
    free = fitted(tm.CoxIngersollRoss(mu=tm.Varying()), t, x)
    x, steps = np.array(x), len(lengths)

    def loss(logarithms):
        kappa, mu, sigma = np.exp(logarithms)
        scale = -(sigma**2) * np.expm1(-kappa * lengths) / 4 / kappa
        return -stats.ncx2.logpdf(
            x[1:], 4 * kappa * mu / sigma**2, x[:-1] * np.exp(-kappa * lengths) / scale, 0, scale
        ).sum()

    constant = -optimize.minimize(loss, [0, 0, -0.7]).fun - 3 * np.log(steps) / 2
    assert free.report.evidence > constant + 2 * LOG_PRIOR_FLAT


def test_a_quick_pull_towards_a_level_that_jumps_is_not_taken_for_a_slow_one():
    level, kept = np.repeat([0.0, 14, -4, 10, -8, 6], 100), np.exp(-0.4)
    x = lfilter([1], [1, -kept], (1 - kept) * level + np.random.default_rng(0).normal(size=600))
    model = fitted(tm.OrnsteinUhlenbeck(mu=tm.Varying(), sigma=tm.Constant()), np.arange(600), x)
    curves = model.curves(np.arange(50, 600, 100))
    assert curves["kappa", "lower"].iloc[0] < 0.4 < curves["kappa", "upper"].iloc[0] < 0.55
    np.testing.assert_allclose(curves["mu", "estimate"], level[::100], atol=0.8)


def test_a_drift_that_does_not_vary_costs_its_prior_and_leaves_the_scale_as_it_is():
    rates = pd.read_csv(Path(__file__).parents[2] / "examples/data/wti.csv").iloc[:1000, 1].dropna()
    t = np.arange(len(rates)) / 252
    free, flat = (fitted(tm.BlackScholes(mu=kind()), t, rates.to_numpy()) for kind in (tm.Varying, tm.Constant))
    assert free.report.evidence - flat.report.evidence == pytest.approx(LOG_PRIOR_FLAT, abs=0.5)
    np.testing.assert_allclose(*(model.curves()["sigma", "estimate"] for model in (free, flat)), rtol=0.01)


class Learned(tm.SDE):
    parameters = {"sigma": tm.Positive(tm.Constant)}

    def __init__(self, widths, **arguments):
        super().__init__(**arguments)
        hidden = [keras.layers.Dense(width, "tanh") for width in widths]
        self.network = keras.Sequential([keras.Input((1,)), *hidden, keras.layers.Dense(1)])

    def drift(self, t, x, p):
        return tf.reshape(tf.cast(self.network(tf.reshape(x, (-1, 1))), x.dtype), tf.shape(x))

    def diffusion(self, t, x, p):
        return p.sigma


def test_a_network_inside_a_drift_pays_for_its_weights():
    keras.utils.set_random_seed(0)
    t, x = np.arange(500) / 50, np.cumsum(np.random.default_rng(0).normal(size=500)) / np.sqrt(50)
    model = Learned([64, 64], density="euler")
    model.compile(keras.optimizers.Adam(0.01))
    model.fit(t, x, epochs=1, steps_per_epoch=25, batch_size=499, verbose=0)
    walk = fitted(tm.BrownianMotion(0.0, tm.Constant()), t, x).report
    assert model.report.log_likelihood > walk.log_likelihood and model.report.evidence < walk.evidence - 2
    assert 2 < model.report.effective_weights < 12
