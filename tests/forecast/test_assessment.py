import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfp_markov as tm


def test_coverage_against_likelihood_ratio_tests():
    pit = np.full(200, 0.5)
    pit[[10, 11, 12, 50, 51, 120]] = 0.001
    row = tm.coverage(pd.DataFrame({"pit": pit}), [0.01]).loc[0.01]
    rate = stats.power_divergence([194, 6], [198, 2], lambda_="log-likelihood")
    independence = stats.chi2_contingency([[190, 3], [3, 3]], correction=False, lambda_="log-likelihood")
    assert (row["breaches"], row["passed"]) == (6, False)
    assert (row["p_rate"], row["p_independence"]) == pytest.approx((rate.pvalue, independence.pvalue))
    with pytest.raises(tm.InputError, match="probability"):
        tm.coverage(pd.DataFrame({"pit": pit}), [1])


def test_shortfall_against_the_exact_law_of_cumulative_violations():
    pit = np.append([0.001, 0.002, 0.004, 0.01, 0.012, 0.02], np.full(144, 0.5))
    total, counts = np.maximum(1 - pit / 0.025, 0).sum(), range(1, 25)
    exact = 2 * sum(stats.binom.pmf(k, 150, 0.025) * stats.irwinhall.sf(total, k) for k in counts)
    assert tm.coverage(pd.DataFrame({"pit": pit}), [0.025])["p_shortfall"].item() == pytest.approx(exact, rel=0.01)
    calm = tm.coverage(pd.DataFrame({"pit": pit[6:]}), [0.025])
    assert calm["p_shortfall"].item() == pytest.approx(2 * 0.975**144)


def overlapping(random, count=1000, horizon=10):
    """Standard Normal sums of so many steps, with their origins."""
    sums = np.convolve(random.standard_normal(count + horizon - 1), np.ones(horizon), "valid") / horizon**0.5
    return pd.DataFrame({"log_prob": sums, "pit": stats.norm.cdf(sums), "origin": np.arange(count) - horizon})


def test_overlapping_forecasts_are_not_taken_for_clusters_or_for_more_evidence():
    random = np.random.default_rng(0)
    tables = [overlapping(random) for _ in range(60)]
    assert sum(not tm.coverage(table, [0.05])["passed"].item() for table in tables[:30]) <= 2
    assert not tm.coverage(tables[0].drop(columns="origin"), [0.05])["passed"].item()
    assert sum(tm.diebold_mariano(table, table.assign(log_prob=0.0))["p_value"].item() < 0.05 for table in tables) <= 6
    assert tm.diebold_mariano(tables[0], tables[0].assign(log_prob=0.5))["p_value"].item() < 0.01


def test_diebold_mariano_is_the_t_test_of_a_regression_on_cosines():
    random, t = np.random.default_rng(0), np.arange(130)
    first, second = (pd.DataFrame({"log_prob": random.standard_normal(size)}) for size in (130, 140))
    gaps = (second - first)["log_prob"].dropna().to_numpy()
    cosines = np.sqrt(2 / 130) * np.cos(np.pi * np.outer(t + 0.5, np.arange(1, 11)) / 130)
    statistic = gaps.mean() / np.sqrt(np.mean(np.linalg.lstsq(cosines, gaps)[0] ** 2) / 130)
    row = tm.diebold_mariano(first, second).iloc[0]
    assert row[["steps", "difference", "statistic"]].tolist() == pytest.approx([130, gaps.mean(), statistic])
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(abs(statistic), 10))


@pytest.mark.parametrize("score", ["log", "squared", "absolute", "quantile"])
def test_the_true_model_wins_at_each_horizon(score):
    data = tm.Trajectory(np.arange(200), np.cumsum(np.random.default_rng(0).standard_normal(200)))
    true, wrong = (tm.BrownianMotion(mu, 1.0).backtest(data, horizon=[1, 2], paths=200) for mu in (0.0, -1.5))
    table = tm.diebold_mariano(true, wrong, score)
    assert table.index.tolist() == [1, 2] and (table["difference"] < 0).all() and (table["p_value"] < 0.01).all()
    with pytest.raises(tm.InputError, match="different things"):
        tm.diebold_mariano(true.loc[1], wrong.loc[2])


def test_falls_in_several_columns_are_breaches_and_rises_are_not():
    moves, model = np.random.default_rng(0).standard_normal((501, 2)), tm.BrownianMotion(0.0, 1.0, correlation=0.0)
    for shock, least, most in (([-8, -8], 50, 60), ([0, -8], 50, 60), ([8, 8], 1, 9)):
        data = pd.DataFrame(np.cumsum(moves + np.outer(np.arange(501) % 10 == 5, shock), axis=0), columns=["a", "b"])
        row = tm.coverage(model.backtest(data)).loc[0.01]
        assert least <= row["breaches"] <= most and row["passed"] == (most < 50)


def test_the_verdict_is_that_of_the_p_value_and_counts_the_depth_of_breaches():
    pit = np.full(1000, 0.5)
    pit[::20] = np.linspace(0.001, 0.049, 50)
    pit[1:60:20] = 0.03  # a few follow another, as chance has it
    even, deep = (tm.coverage(pd.DataFrame({"pit": np.where(pit < 0.05, pit / k, pit)}), [0.05]) for k in (1, 100))
    assert even["passed"].item() and deep["p_rate"].item() > 0.5 and not deep["passed"].item()
    assert deep["p_value"].item() == pytest.approx(3 * deep["p_shortfall"].item())
