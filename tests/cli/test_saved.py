import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats

import tfp_markov as tm


@pytest.fixture(scope="module")
def truth(prices, results):
    """The prices, and the fitted law of one day's log return."""
    close = pd.read_csv(prices, index_col="Date").Close.sort_index()
    returns = np.log(close[:"2020-12-31"]).diff()
    return close, stats.norm(returns.mean(), returns.std(ddof=0))


def test_forecast_goes_on_from_the_end_of_the_data(run, prices, results, truth):
    close, law = truth
    code, output, _ = run("forecast", results, "--steps", 3, "--plot", "fan.png")
    table = pd.read_csv(io.StringIO(output))
    assert code == 0 and list(table.time) == ["2021-01-01", "2021-01-04", "2021-01-05"]
    assert table.upper[0] == pytest.approx(close["2020-12-31"] * np.exp(law.ppf(0.975)), rel=3e-3)
    assert Path("fan.png").read_bytes().startswith(b"\x89PNG")
    assert run("forecast", results / "model.keras", "--data", prices, "--out", "later.csv")[:2] == (0, "")
    assert pd.read_csv("later.csv")["mean"][0] == pytest.approx(close.iloc[-1], rel=3e-3)


def test_simulate_is_seeded_and_has_the_fitted_volatility(run, results, truth):
    close, law = truth
    first, second = (run("simulate", results, "--steps", 50, "--paths", 100, "--seed", 1) for _ in range(2))
    paths = pd.read_csv(io.StringIO(first[1])).pivot(index="time", columns="path", values="Close")
    assert first == second and paths.shape == (51, 100)
    np.testing.assert_allclose(paths.loc["2020-12-31"], close["2020-12-31"])
    assert np.log(paths).diff().stack().std() == pytest.approx(law.std(), rel=0.04)
    replay = pd.read_csv(io.StringIO(run("simulate", results, "--replay", "--start", 7)[1]))
    assert (len(replay), replay.time[0], replay.Close[0]) == (262, "2020-01-01", 7)


def test_backtest_scores_the_later_steps(run, prices, results, truth):
    close, law = truth
    code, output, _ = run("backtest", results, prices, "--out", "scores.csv")
    assert code == 0 and "Breaches" in output
    np.testing.assert_allclose(pd.read_csv("scores.csv").pit, law.cdf(np.log(close).diff()["2021":]), atol=0.01)


def test_a_backtest_without_later_data_names_the_flag(run, prices, results):
    code, _, errors = run("backtest", results, prices, "--before", "2020-06-01")
    assert code == 1 and "Fit an earlier part, with --before," in errors


def test_export_writes_a_saved_model_beside_other_files(run, results):
    Path("exported").mkdir()
    Path("exported/notes.txt").write_text("mine")
    assert run("export", results)[0] == 0
    assert hasattr(tf.saved_model.load("exported"), "log_prob") and Path("exported/notes.txt").exists()


def test_a_file_that_is_no_fitted_model_is_refused(run, prices):
    tm.BlackScholes(mu=0.0, sigma=0.2).save("unfitted.keras")
    for path, message in ((prices, "prices.csv"), ("unfitted.keras", "has not been fitted")):
        code, _, errors = run("forecast", path)
        assert code == 1 and message in errors and "Unexpected" not in errors


def test_the_data_lie_beside_the_model_and_it_works_without_them(run, prices, results):
    written = pd.read_csv(results / "model.data.csv")
    np.testing.assert_allclose(written.iloc[:, -1], tm.read_csv(prices).x[: len(written)], rtol=1e-15)
    shutil.copy(results / "model.keras", "alone.keras")
    assert tm.load("alone.keras").data is None
    assert run("forecast", "alone.keras", "--plot", "fan.png") == run("forecast", results)
    assert run("simulate", "alone.keras", "--seed", 1) == run("simulate", results, "--seed", 1)
    assert "--start" in run("simulate", "alone.keras", "--replay")[2]
    assert pd.read_csv(io.StringIO(run("simulate", results, "--replay")[1])).iloc[0, -1] == written.iloc[0, -1]
    written.iloc[::-1].to_csv("alone.data.csv", index=False)
    code, _, errors = run("forecast", "alone.keras")
    assert code == 1 and "alone.data.csv no longer holds" in errors
