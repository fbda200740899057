import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm
from tfp_markov.distributions import tfd


@pytest.fixture(scope="module")
def line():
    random = np.random.default_rng(0)
    age = random.integers(20, 80, 40)
    table = pd.DataFrame({"age": age, "pressure": 90 + age + random.normal(0, 15, 40)})
    model = tm.Regression(tm.Linear(), tm.Constant())
    model.fit(table["age"], table["pressure"])
    return model, table, stats.linregress(table["age"], table["pressure"])


def test_line_through_unsorted_and_tied_times_is_least_squares_in_the_order_given(line):
    model, table, exact = line
    expected = exact.intercept + exact.slope * table["age"]
    for times in (table["age"], list(table["age"]), table[["age"]].to_numpy()):
        np.testing.assert_allclose(model.predict(times), expected, rtol=1e-6)
    assert isinstance(model([30, 20]), tfd.Normal)
    np.testing.assert_allclose(model([30, 20]).stddev(), np.std(table["pressure"] - expected), rtol=1e-5)
    np.testing.assert_allclose(model.predict(table.set_index("age")["pressure"]), expected, rtol=1e-6)


def test_prediction_interval_is_close_to_the_textbook_one_also_far_from_the_data(line):
    model, table, exact = line
    ages, squares = np.array([50.0, 200.0]), np.sum((table["age"] - table["age"].mean()) ** 2)
    error = exact.stderr * np.sqrt(squares * (1 + 1 / 40) + (ages - table["age"].mean()) ** 2)
    interval = model.predict_interval(ages, level=0.9)
    assert list(interval) == ["mean", "lower", "upper"] and list(interval.index) == [50, 200]
    np.testing.assert_allclose(interval["upper"] - interval["mean"], stats.t.ppf(0.95, 38) * error, rtol=0.05)


def test_dates_are_times():
    days = pd.date_range("2024-01-01", periods=6)
    model = tm.Regression(tm.Linear(), 1.0)
    model.fit(pd.Series([0.0, 1, 2, 3, 4, 5], days))
    np.testing.assert_allclose(model.predict(["2024-01-11", "2024-01-02"]), [10, 1], atol=1e-5)


def test_unfitted_model_takes_its_dimension_from_what_is_given():
    distribution = tm.Regression([1, 2], [1, 3], 0.5)(np.arange(3))
    assert isinstance(distribution, tfd.MultivariateNormalTriL)
    np.testing.assert_allclose(distribution.covariance(), [[[1, 1.5], [1.5, 9]]] * 3)
    known = tm.Regression(lambda t: np.outer(t, [1, 2, 3]), 1.0, 0.0)
    np.testing.assert_allclose(known.predict([2.0]), [[2, 4, 6]])
    with pytest.raises(tm.InputError, match="positive definite"):
        tm.Regression(0.0, 1.0, [0.9, 0.9, -0.9])


def test_constant_fit_in_seven_dimensions_is_the_sample_covariance():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 10)) @ random.normal(size=(10, 7))
    model = tm.Regression(tm.Constant(), tm.Constant(), tm.Constant())
    model.fit(np.arange(200), x)
    np.testing.assert_allclose(model([0]).covariance()[0], np.cov(x.T, bias=True), atol=1e-3)


def test_missing_coordinates_give_the_closed_form_of_anderson():
    x = np.random.default_rng(0).multivariate_normal([1, 2], [[1, 0.8], [0.8, 1]], 80)
    x[x[:, 0] > 1.5, 1] = np.nan
    complete = stats.linregress(*x[x[:, 0] <= 1.5].T)
    model = tm.Regression(tm.Constant(), tm.Constant(), tm.Constant())
    model.fit(np.arange(80), x)
    first = x[:, 0].mean()
    np.testing.assert_allclose(model.predict([0])[0], [first, complete.intercept + complete.slope * first], atol=1e-4)


def test_varying_mean_scale_and_correlation_are_found_and_intervals_cover():
    def columns(*functions):
        return lambda t: np.column_stack([function(t) for function in functions])

    truth = tm.Regression(columns(np.sin, np.cos), columns(lambda t: 0.2 + t / 10, lambda t: 0.5 - t / 20), np.cos)
    t = np.linspace(0.5, 2.6, 3000)
    x, fresh = truth(t).sample(2, seed=(0, 0)).numpy()
    model = tm.Regression()
    model.fit(t, x)
    errors = model.curves(t).xs("estimate", axis=1, level=1) - truth.curves(t).xs("estimate", axis=1, level=1)
    assert np.sqrt((errors**2).mean()).max() < 0.05
    interval = model.predict_interval(level=0.68)
    np.testing.assert_allclose(((interval["lower"] < fresh) & (interval["upper"] > fresh)).mean(), 0.68, atol=0.03)
