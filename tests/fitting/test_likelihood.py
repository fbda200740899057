"""The data pass against closed forms, and what the estimator finds out about a model's equations."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfp_markov as tm
from tfp_markov.distributions import tfd
from tfp_markov.fitting.likelihood.data_pass import DataPass
from tfp_markov.fitting.likelihood.point import Point
from tfp_markov.fitting.likelihood.source import Source
from tfp_markov.fitting.scoring.estimator import estimate

T = np.arange(600.0)
RANDOM = np.random.default_rng(0)
X, WEIGHT = RANDOM.normal(1.0, 2.0, len(T)), RANDOM.exponential(size=len(T))
WEIGHT *= WEIGHT.sum() / (WEIGHT @ WEIGHT)


def source(model, x=X, weight=None):
    model._bind_data(tm.Trajectory(T, x))
    return Source(model.steps(model.data)._replace(weight=weight), model.has_memory)


def flat(data, *levels):
    return Point(np.outer(levels, np.ones(len(data.grid))), (), np.zeros(0), np.zeros((len(levels), 0)))


def test_weighted_sums_are_those_of_the_normal_density():
    model = tm.Regression()
    data = DataPass.of(model, source(model, weight=WEIGHT)).regridded([299.5])
    sums, z = data.measure(flat(data, 0.5, np.log(3))), (X - 0.5) / 3
    scores = WEIGHT * np.stack([z / 3, z**2 - 1])
    assert sums.log_prob == pytest.approx(WEIGHT @ stats.norm.logpdf(X, 0.5, 3))
    assert sums.score == pytest.approx(scores.reshape(2, 2, -1).sum(axis=2))
    assert sums.information == pytest.approx(np.outer([1 / 9, 2], WEIGHT.reshape(2, -1).sum(axis=1)))
    assert sums.squares == pytest.approx(np.square(scores).sum(axis=1))


def test_weighted_constants_are_weighted_moments_and_the_model_is_left_alone():
    model = tm.Regression(tm.Constant(), tm.Constant())
    found, mean = estimate(model, source(model, weight=WEIGHT)).estimates, np.average(X, weights=WEIGHT)
    assert found["mean"][0].values == pytest.approx(mean)
    assert np.exp(2 * found["scale"][0].values) == pytest.approx(np.average((X - mean) ** 2, weights=WEIGHT))
    assert model.report is None and not model.parameter_curves["mean"].estimates


def test_weights_reach_a_distribution_without_a_rule():
    class Waits(tm.MarkovModel):
        order, parameters = 0, {"rate": tm.Positive(tm.Constant)}

        def transition(self, step, p):
            return tfd.Exponential(p.rate)

    model = Waits()
    (rate,) = estimate(model, source(model, np.abs(X), WEIGHT)).estimates["rate"]
    assert np.exp(-rate.values) == pytest.approx(np.average(np.abs(X), weights=WEIGHT), rel=1e-5)
    assert rate.sd(T[:1]) == pytest.approx(WEIGHT.sum() ** -0.5, rel=0.03)


def test_a_curve_follows_the_steps_that_have_weight():
    model, truth = tm.Regression(0.0), np.exp(np.sin(T / 100))
    x, weight = truth * (X - 1) / 2 * np.where(T % 2, 3, 1), np.where(T % 2, 1e-6, 1.0)
    (scale,) = estimate(model, source(model, x, weight)).estimates["scale"]
    assert np.sqrt(np.mean((np.interp(T, scale.knots, scale.values) - np.log(truth)) ** 2)) < 0.15


def own_equation(diffusion):
    class Own(tm.SDE):
        parameters = {"a": tm.Real()}

        def drift(self, t, x, p):
            return 0 * x

        def diffusion(self, t, x, p):
            return diffusion(x, p.a)

    return Own()


@pytest.mark.parametrize(
    ("diffusion", "crosses"),
    [
        (lambda x, a: (tf.sin(x) + 1.5) * a + 2, True),
        (lambda x, a: a**2, True),
        (lambda x, a: a**2 - 1, True),
        (lambda x, a: x**a, False),
        (lambda x, a: tf.nn.softplus(a), False),
        (lambda x, a: tf.sigmoid(a), False),
        (lambda x, a: 1 + a**2, False),
    ],
)
def test_a_floor_is_for_a_scale_that_reaches_zero(diffusion, crosses):
    model = own_equation(diffusion)
    assert DataPass.of(model, source(model, 1e4 + X)).plan.traits.crosses_zero == crosses


def test_a_floor_is_a_setting_of_one_pass():
    model = own_equation(lambda x, a: a)
    data = DataPass.of(model, source(model))
    point, squares = flat(data, 2.0), np.diff(X) ** 2
    for one, floor in ((replace(data, floor=0.5), 0.5), (data, 0.0)):
        expected = stats.norm.logpdf(np.sqrt(squares + floor), 0, np.sqrt(4 + floor)).sum()
        assert one.run(point).log_prob == pytest.approx(expected)


def test_a_subclass_has_the_likelihood_of_its_parent():
    class Mine(tm.CKLS):
        pass

    x = tm.CKLS(0.1, 0.6, 0.03, 0.7, density="euler").simulate(T, 0.6, seed=0)[0]
    reports = [estimate(model, source(model, x)).report for model in (tm.CKLS(), Mine())]
    assert reports[0] == reports[1]
