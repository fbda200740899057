"""Laws of two or three columns, rewritten entry by entry."""

import numpy as np
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov import unrolling
from tfp_markov.fitting.likelihood import kernel
from tfp_markov.fitting.likelihood.data_pass import DataPass
from tfp_markov.fitting.likelihood.point import Point
from tfp_markov.fitting.likelihood.source import Source

RANDOM = np.random.default_rng(0)


def by_columns(function, matrices):
    @tf.function(autograph=False)
    def traced(tensor):
        entries = unrolling.unrolled(function, unrolling.columns(tensor, 0), tf.float64)
        return tf.stack([entry + 0 * tensor[:, 0, 0] for entry in entries.flat], 1)

    return traced(matrices).numpy()


def test_algebra_on_columns_is_that_of_numpy():
    def function(a):
        factor = tf.linalg.cholesky(tf.matmul(a, a, transpose_b=True) + np.eye(3))
        solved = tf.linalg.triangular_solve(factor, tf.where(a > 0, a, tf.exp(a))[:, ::-1, :2])
        return tf.cumsum(solved, 1, exclusive=True) / tf.reduce_sum(a * a, [1, 2], keepdims=True)

    a = RANDOM.normal(size=(5, 3, 3))
    factor = np.linalg.cholesky(a @ a.swapaxes(1, 2) + np.eye(3))
    solved = np.linalg.solve(factor, np.where(a > 0, a, np.exp(a))[:, ::-1, :2])
    expected = (solved.cumsum(axis=1) - solved) / np.square(a).sum(axis=(1, 2), keepdims=True)
    np.testing.assert_allclose(by_columns(function, a), expected.reshape(5, -1), atol=1e-12)
    with pytest.raises(unrolling.NoRule, match="MatrixInverse"):
        by_columns(tf.linalg.inv, a)


@pytest.mark.parametrize(
    ("make", "width", "missing"),
    [
        (lambda: tm.OrnsteinUhlenbeck(mu=lambda t: 1 + 0 * t), 2, 0.0),
        (lambda: tm.Regression(1.0, noise="student"), 3, 0.2),
    ],
)
def test_the_unrolled_pass_has_the_sums_of_the_plain_one(make, width, missing, monkeypatch):
    x, model, found, calls = RANDOM.normal(size=(50, width)), make(), [], []
    x[:, 1:][RANDOM.random((50, width - 1)) < missing] = np.nan
    model._bind_data(tm.Trajectory(np.arange(50) * 1e-4, x))
    data = DataPass.of(model, Source(model.steps(model.data))).regridded([0.002])
    point = Point(RANDOM.normal(size=(len(data.slots), 2)), (), np.zeros(0), np.zeros((len(data.slots), 0)))
    monkeypatch.setattr(unrolling, "unrolled", lambda *a, own=unrolling.unrolled: calls.append(own(*a)) or calls[-1])
    for most in (3, 0):
        monkeypatch.setattr(kernel, "_shared", {})
        monkeypatch.setattr(kernel, "_UNROLLED", most)
        sums = data.run(point)
        found.append(np.concatenate([[sums.log_prob], sums.score, sums.pairs], axis=None))
    assert len(calls) == 1
    np.testing.assert_allclose(*found, rtol=1e-9, atol=1e-9)
