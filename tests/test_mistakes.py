"""What users write by mistake is refused with a remedy, and what they write naturally works."""

import math

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

import tfp_markov as tm

T = np.arange(12.0)
X = np.random.default_rng(0).normal(size=(12, 2))
DATES = pd.date_range("2024-01-01", periods=12)


def equation(drift, diffusion=lambda x, p: p.a, parameters=None):
    members = {
        "parameters": parameters or {"a": tm.Positive()},
        "drift": lambda self, t, x, p: drift(x, p),
        "diffusion": lambda self, t, x, p: diffusion(x, p),
    }
    return type("Written", (tm.SDE,), members)


class Short(equation(None)):
    def drift(self, x):
        return -x


@pytest.mark.parametrize(
    ("drift", "x", "remedy"),
    [
        (lambda x, p: tf.sqrt(2.0) * x, X[:, 0], "float64"),
        (lambda x, p: x @ tf.eye(2), X, "float64"),
        (lambda x, p: -1 if x > 0 else 1, X[:, 0], "tf.where"),
        (lambda x, p: tf.zeros(x.shape), X[:, 0], "zeros_like"),
        (lambda x, p: None, X[:, 0], "return"),
        (lambda x, p: p.b, X[:, 0], "no parameter 'b'"),
        (lambda x, p: tf.stack([x[:, 1], -p.a * x[:, 0]], -1), X, r"x\[:, :1\]"),
    ],
)
def test_a_mistake_in_an_equation_gets_its_remedy(drift, x, remedy):
    with pytest.raises(tm.InputError, match=remedy):
        equation(drift)(tm.Constant()).fit(T, x, verbose=0)
    with pytest.raises(tm.InputError, match=remedy):
        equation(drift)(1.0).simulate(T, x[0])
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():  # a trace that failed has left no state behind
        assert tf.distribute.has_strategy()


def test_an_error_of_the_users_own_passes_unchanged():
    with pytest.raises(ValueError, match=r"^math domain error|^expected a"):
        equation(lambda x, p: math.sqrt(-1))(1.0).evaluate(T, X[:, 0])


def test_entries_may_be_stacked():
    def matrix(x, p):
        return tf.stack([tf.stack([p.a, 0 * p.a], -1), tf.stack([p.a, 3 * p.a], -1)], -2)

    def drift(x, p):
        return tf.stack([x[:, 1:], -p.a * x[:, :1]], -1)

    shocks = np.diff(X, axis=0) - X[:-1, ::-1] * [1, -2]
    for diffusion, b in [(matrix, [[2, 0], [2, 6]]), (lambda x, p: tf.stack([p.a, 3 * p.a], -1), [[2, 0], [0, 6]])]:
        model = equation(drift, diffusion)(2.0, density="euler")
        expected = stats.multivariate_normal(cov=np.array(b) @ np.transpose(b)).logpdf(shocks)
        assert model.evaluate(T, X) == pytest.approx(-expected.mean())
        step = model.simulate([0, 1], [1, 1], noise=[[[1, 1]]])[0, 1]
        np.testing.assert_allclose(step, np.add([2, -1], np.sum(b, axis=1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: equation(None, parameters={"a": tm.Positive})(), "Declare"),
        (lambda: equation(None, parameters={"a": tm.Varying()})(), "Declare"),
        (lambda: equation(None, parameters={"at": tm.Real()})(), "Rename"),
        (lambda: tm.Interval(0, None), "finite ends"),
        (lambda: Short(1.0).evaluate(T, T), "self, t, x, p"),
        (lambda: tm.Constant(3.0), "pass the number itself"),
        (lambda: tm.BrownianMotion(0, math.exp).simulate(T, 0), "np.vectorize"),
        (lambda: tm.BrownianMotion(0, lambda: 1).simulate(T, 0), "array of times"),
        (lambda: tm.Regression(0, lambda t: 1 if t < 5 else 2).predict(T), "np.where"),
        (lambda: tm.BrownianMotion(0, 1).curves(T, level="95%"), "probability"),
        (lambda: tm.BrownianMotion(0, 1).draw_curves(-1, T), "count"),
        (lambda: tm.BrownianMotion(0, 1).draw_curves(2, T, seed="a"), "seed"),
        (lambda: tm.BrownianMotion(0, 1).export(None), "path"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(tm.InputError, match=message):
        call()


def test_a_repeated_period_or_input_counts_once():
    curve = tm.Varying(period=[7, 7.0, 30], inputs=["a", "a"])
    assert (curve.periods, curve.inputs, tm.Varying(inputs=0).inputs) == ((7, 30), ("a",), ("0",))


def test_the_prediction_without_a_mean_is_the_median():
    class Wild(tm.MarkovModel):
        parameters = {"width": tm.Positive()}

        def transition(self, step, p):
            return tfp.distributions.Cauchy(step.x, p.width)

    np.testing.assert_array_equal(Wild(1.0).predict(T, X[:, 0]), X[:-1, 0])


def test_later_times_of_another_kind_are_refused():
    model = tm.BrownianMotion(0.0, tm.Constant())
    model.fit(DATES, X[:, 0], verbose=0)
    with pytest.raises(tm.InputError, match="plain numbers, but the model's are dates"):
        model.evaluate(pd.Series(X[:, 0]))
    model.fit(tm.Trajectory(T, X[:, 0], unit="hour"), verbose=0)
    with pytest.raises(tm.InputError, match="days, but the model's are numbers of hours"):
        model.evaluate(tm.Trajectory(T, X[:, 0], unit="day"))


def test_an_unfitted_model_takes_dates():
    model = tm.Regression(lambda t: t, 1.0)
    np.testing.assert_allclose(model.predict(DATES), T / 365.25)
    np.testing.assert_allclose(model.curves(DATES)["mean", "estimate"], T / 365.25)


def test_a_regression_predicts_at_the_table_of_times_it_was_fitted_with():
    model = tm.Regression(tm.Linear(), tm.Constant())
    model.fit(pd.DataFrame({"age": T}), X[:, 0], verbose=0)
    expected = np.polyval(np.polyfit(T, X[:, 0], 1), [30, 5])
    np.testing.assert_allclose(model.predict(pd.DataFrame({"age": [30.0, 5.0]})), expected, atol=1e-4)


def test_a_labelled_start_is_matched_by_name():
    model = tm.BrownianMotion(0.0, tm.Constant(), correlation=0.0)
    model.fit(pd.DataFrame(X, columns=["a", "b"]), verbose=0)
    assert list(model.simulate([0, 1], pd.Series({"b": 2.0, "a": 1.0}))[0, 0]) == [1, 2]


def test_a_replaced_drift_is_not_hidden_by_the_parents_exact_density():
    class Cubic(tm.OrnsteinUhlenbeck):
        def drift(self, t, x, p):
            return -p.kappa * (x - p.mu) ** 3

    x = X[:, 0]
    expected = -stats.norm.logpdf(x[1:], x[:-1] - 0.1 * x[:-1] ** 3).mean()
    assert Cubic(0.1, 0, 1).density == "moments"
    assert Cubic(0.1, 0, 1, density="euler").evaluate(T, x) == pytest.approx(expected)
    model = Cubic(sigma=1.0, mu=0.0)
    model.fit(T, x, verbose=0)
    assert "median_unbiased" not in model.summary().to_dict()["parameters"]["kappa"]


def test_a_level_that_nothing_reverts_to_is_warned_about():
    t = np.arange(200.0)
    growing = np.exp(t / 50) + np.random.default_rng(0).normal(0, 0.1, 200).cumsum()
    with pytest.warns(tm.FitWarning, match="no reversion"):
        tm.OrnsteinUhlenbeck(sigma=tm.Constant()).fit(t, growing, verbose=0)
