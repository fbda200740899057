"""A risk desk's use of the command: wide files, updates, portfolios and scenarios."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tfp_markov_cli import main

import tfp_markov as tm

MOVES = np.random.default_rng(0).normal(0, [0.01, 0.03], (140, 2))
WIDE = pd.DataFrame(
    50 * np.exp(MOVES.cumsum(axis=0)), pd.bdate_range("2021-01-04", periods=140, name="Date"), ["A", "B"]
)
FLAGS = ("--model", "black-scholes", "--constant", "--noise", "normal")


def table(result):
    assert result[0] == 0, result
    return pd.read_csv(io.StringIO(result[1]))


@pytest.fixture(scope="module")
def separate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    WIDE[:100].assign(B=WIDE["B"][10:], C=-WIDE["A"]).to_csv(folder / "wide.csv")
    assert main(["fit", str(folder / "wide.csv"), "--separate", *FLAGS, "--out", str(folder / "each")]) == 0
    return folder / "each"


def test_every_subcommand_takes_the_separate_fits_of_a_wide_file(run, separate):
    WIDE.to_csv("all.csv")
    forecast = table(run("forecast", separate, "--steps", 1, "--data", "all.csv")).set_index("id")
    (alone := tm.BlackScholes(sigma=tm.Constant())).fit(WIDE["B"][10:100])
    assert forecast.index.tolist() == ["A", "B"]
    assert forecast["upper"]["B"] == pytest.approx(alone.forecast(1, WIDE["B"], seed=1)["upper"].item())
    for command in ("scenarios", "simulate"):
        paths = table(run(command, separate, "--steps", 1, "--paths", 200, "--seed", 0))
        last = paths[paths.time == paths.time.max()].pivot(index="path", columns="id", values="value")
        assert last.shape == (200, 2) and abs(last.corr().iloc[0, 1]) < 0.2
    code, output, _ = run("backtest", separate, "all.csv", "--horizon", 1, 3, "--paths", 200, "--out", "scores.csv")
    scores = pd.read_csv("scores.csv")
    assert code == 0 and "3-step" in output and scores.groupby("horizon").size().tolist() == [80, 76]
    assert [line.split()[:3] for line in output.splitlines() if " 0.01 " in line[:14]] == [
        [name, "0.01", steps] for steps in ("40", "38") for name in "AB"
    ]
    assert scores["origin"][0] == str(WIDE.index[99].date())
    assert run("export", separate)[0] == 0 and Path("exported/B/saved_model.pb").exists()
    code, _, errors = run("forecast", separate, "--weights", "A=1", "B=1")
    assert code == 2 and "without --separate" in errors


def test_update_goes_on_past_a_bad_series_and_never_leaves_half_a_file(run, separate, monkeypatch):
    shutil.copytree(separate, "each")
    files = {path: path.read_bytes() for path in Path("each").rglob("*") if path.is_file()}
    WIDE[90:].to_csv("new.csv")
    with monkeypatch.context() as patch:
        save = tm.BlackScholes.save
        patch.setattr(
            tm.BlackScholes, "save", lambda model, path, **_: 1 / 0 if path.stem == "B" else save(model, path)
        )
        assert run("update", "each", "new.csv")[0] == 1
    assert files == {path: path.read_bytes() for path in Path("each").rglob("*") if path.is_file()}
    WIDE[90:].assign(A=WIDE["A"] / 2).to_csv("split.csv")
    code, output, errors = run("update", "each", "split.csv")
    assert code == 0 and "series A was left out" in errors and "B      40" in output
    assert "A      40" in run("update", "each", "new.csv")[1]
    assert run("forecast", "each") == run("forecast", separate, "--data", "new.csv")
    assert table(run("simulate", "each", "--steps", 1))["value"][0] == pytest.approx(WIDE["A"].iloc[-1])


def test_a_portfolio_from_a_file_of_one_new_row(run):
    (model := tm.BlackScholes(sigma=tm.Constant(), correlation=tm.Constant())).fit(WIDE[:100])
    model.save("joint.keras", include_data=True)
    (rival := tm.BlackScholes(sigma=0.2, correlation=0.0)).fit(WIDE[:100])
    rival.save("rival.keras")
    WIDE[100:101].to_csv("today.csv")
    assert run("update", "joint.keras", "today.csv")[0] == 0 and tm.load("joint.keras").data is not None
    asked = ("--weights", "B=-40", "A=60", "--returns")
    found = table(run("forecast", "joint.keras", "--steps", 2, "--paths", 1000, *asked, "--plot", "fan.png"))
    paths = table(run("scenarios", "joint.keras", "--steps", 2, "--seed", 0)).set_index("time").drop(columns="path")
    gains = (paths / WIDE.iloc[100] - 1) @ [60, -40]
    np.testing.assert_allclose(found["value_at_risk"], -gains.groupby("time").quantile(0.05))
    WIDE.to_csv("all.csv")
    code, output, _ = run("backtest", "joint.keras", "all.csv", *asked, "--refit", 30, "--against", "rival.keras")
    assert code == 0 and "Diebold-Mariano" in output and "p shortfall" in output


def test_update_says_what_is_missing_and_takes_it_later(run, separate):
    (model := tm.BlackScholes(sigma=tm.Constant(), correlation=tm.Constant())).fit(WIDE[:100])
    model.save("late.keras")
    holes = WIDE[:108].drop(WIDE.index[102])
    holes.iloc[-1, 1] = np.nan
    holes.to_csv("holes.csv")
    WIDE[["B", "A"]][:108].to_csv("all.csv")
    expected = run("forecast", "late.keras", "--data", "all.csv")
    code, _, errors = run("update", "late.keras", "holes.csv")
    assert code == 0 and "blank: B at 2021-06-02." in errors and "missing: between 2021-05-25 and 2021-05-27." in errors
    _, output, errors = run("update", "late.keras", "all.csv")
    assert output.split()[-3:] == ["0", "2", "2021-06-02"] and errors.count("warning") == 1 and "was blank" in errors
    assert run("forecast", "late.keras") == expected
    shutil.copytree(separate, "each")
    assert "series B at 2021-06-01" in run("update", "each", "holes.csv")[2]


def test_future_covariates_are_taken_in_the_order_of_their_dates(run):
    wind, noise = np.random.default_rng(0).normal(size=(2, 100))
    model = tm.Regression(tm.Varying(inputs=["wind"], time=False), tm.Constant())
    model.fit(tm.Trajectory(WIDE.index[:100], 10 * wind + noise, covariates={"wind": wind}))
    model.save("model.keras")
    pd.DataFrame({"wind": [-1, 0, 1]}, WIDE.index[100:103])[::-1].to_csv("future.csv")
    forecast = table(run("forecast", "model.keras", "--steps", 3, "--future", "future.csv"))
    assert forecast["mean"].tolist() == pytest.approx([-10, 0, 10], abs=0.5)
