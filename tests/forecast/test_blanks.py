"""Forecasts from a row in which some columns are blank."""

import numpy as np
import pandas as pd
import pytest
import tensorflow_probability as tfp
from scipy import stats

import tfp_markov as tm

SD, RHO, BLANKS = 0.05, 0.8, 10


@pytest.fixture(scope="module")
def prices():
    moves = np.random.default_rng(0).multivariate_normal([0, 0], [[1, RHO], [RHO, 1]], 30)
    moves[-BLANKS - 1 : -1] += 0.5
    frame = pd.DataFrame(100 * np.exp(SD * moves.cumsum(axis=0)), columns=["a", "b"])
    frame.iloc[-BLANKS - 1 : -1, 1] = np.nan
    return frame


def law_of_b(prices):
    """That of its logarithm in the last row, for a random walk of the logarithms."""
    (a, b), later = np.log(prices.iloc[-BLANKS - 2]), np.log(prices["a"].iloc[-2])
    return stats.norm(b + RHO * (later - a), SD * np.sqrt(1 + BLANKS * (1 - RHO**2)))


def test_a_blank_price_has_moved_with_the_others_in_forecasts_and_backtests(prices):
    model, law = tm.BlackScholes(SD**2 / 2, SD, correlation=RHO), law_of_b(prices)
    row = np.log(model.forecast(1, prices[:-1]).iloc[0][["lower", "median", "upper", "mean"]])
    expected = [*law.ppf([0.025, 0.5, 0.975]), law.mean() + law.var() / 2]
    np.testing.assert_allclose(row[:, "b"], expected, atol=0.08 * law.std())
    assert row["upper", "a"] - row["lower", "a"] == pytest.approx(3.92 * SD, rel=0.04)
    table = model.backtest(prices, weights={"b": 1})
    np.testing.assert_allclose(np.log(table[["lower", "median", "upper"]].iloc[-1]), expected[:3], atol=0.2 * law.std())
    pd.testing.assert_frame_equal(table.iloc[:15], model.backtest(prices[:16], weights={"b": 1}))


def test_a_blank_column_of_a_model_with_two_lags_goes_on_by_its_equation():
    class Lags(tm.MarkovModel):
        order = 2

        def transition(self, step, p):
            return tfp.distributions.Normal(0.9 * step.history[:, 0] - 0.5 * step.history[:, 1], np.float64(1))

    frame = pd.DataFrame({"a": [0.0, 1, 2, 1, 0], "b": [1.0, -4, 6, np.nan, np.nan]})
    drawn = Lags().scenarios(1, frame, paths=4000, seed=0)[:, 0, 1]
    means = [-4.0, 6.0]
    for _ in range(3):
        means.append(0.9 * means[-1] - 0.5 * means[-2])
    assert (drawn.mean(), drawn.std()) == pytest.approx((means[-1], np.linalg.norm([1, 0.9, 0.9**2 - 0.5])), abs=0.06)
