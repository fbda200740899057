import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tfp_markov_cli import model_files, specification
from tfp_markov_cli.arguments import RESULTS, parse
from tfp_markov_cli.fitting import file_names
from tfp_markov_cli.tables import as_text, write_csv

import tfp_markov as tm


def summary(folder="results"):
    return json.loads(Path(folder, "summary.json").read_text(), parse_constant=pytest.fail)


def test_the_files_hold_the_volatility_of_the_log_returns(prices, results):
    close = pd.read_csv(prices, index_col="Date").Close.sort_index()[:"2020-12-31"]
    volatility = np.log(close).diff().std(ddof=0) * np.sqrt(252)
    content, curves = summary(results), pd.read_csv(results / "curves.csv")
    assert sorted(os.listdir(results)) == sorted(RESULTS)
    assert [content[key] for key in ("model", "observations", "unit", "clock")] == [
        "black-scholes",
        262,
        "year",
        "trading",
    ]
    assert content["parameters"]["sigma"]["estimate"] == pytest.approx(volatility, rel=1e-4)
    assert list(curves) == ["time", "mu", "mu_lower", "mu_upper", "sigma", "sigma_lower", "sigma_upper"]
    assert list(curves.time) == list(close.index)
    np.testing.assert_allclose(curves.sigma, tm.load(results / "model.keras").curves()["sigma", "estimate"])


def test_without_a_model_it_chooses_one_and_says_why(run, prices):
    code, output, _ = run("fit", prices, "--constant", "--noise", "normal")
    content = summary()
    assert code == 0 and not content["curves"] and len(content["choice"]["ranking"]) > 1
    assert not any("Student" in entry["model"] for entry in content["choice"]["ranking"])
    assert content["choice"]["reasons"][0].split()[0] in output
    assert "Choice of model" in Path("results/report.html").read_text()


def test_the_noise_of_a_named_model_is_chosen_unless_it_is_given(run):
    moves = np.random.default_rng(0).standard_t(3, (2, 200)).cumsum(axis=1)
    pd.DataFrame({"t": [*range(200)] * 2, "x": moves.ravel(), "id": np.repeat(["a", "b"], 200)}).to_csv("t.csv")
    command = "fit t.csv --time t --values x --id id --model brownian-motion --constant"
    flags = command.split()
    code, output, _ = run(*flags)
    assert code == 0 and summary()["options"]["noise"] == "student" and "Try --noise" not in output
    assert run(*flags, "--noise", "normal")[0] == 0
    assert summary()["options"]["noise"] == "normal" and "choice" not in summary()
    assert run(*flags, "--separate")[0] == 0
    assert {entry["options"]["noise"] for entry in summary()["series"].values()} == {"student"}


def test_a_positive_cycle_is_reported_and_forecast_in_logarithms(run):
    hours = pd.date_range("2024-06-03", periods=240, freq="h")
    logs = 2 + 2 * np.sin(2 * np.pi * hours.hour / 24) + 0.25 * np.random.default_rng(0).standard_normal(240)
    pd.DataFrame({"time": hours, "load": np.exp(logs)}).to_csv("load.csv", index=False)
    code, output, errors = run("fit", "load.csv")
    assert (code, errors) == (0, "") and summary()["options"]["logarithmic"] and "Try " not in output
    assert run("forecast", "results", "--steps", 19, "--out", "next.csv")[0] == 0
    assert pd.read_csv("next.csv")[["lower", "upper"]].iloc[-1].tolist() == pytest.approx([0.61, 1.63], rel=0.2)


def test_flags_reach_every_model_of_the_search(prices):
    arguments = parse(["fit", str(prices), "--constant", "--fix", "mu=0", "--noise", "student"])
    data = tm.read_csv(prices)
    result = tm.choice.search(data, specification.adapter(arguments, data))
    assert len(result.models) > 2
    for model in [*result.models.values(), *result.ruled_out]:
        kinds = model.summary().to_dict()["specification"]
        assert model.noise == "student" and kinds.pop("mu", "fixed at 0.0") == "fixed at 0.0"
        assert not any("varying" in kind for kind in kinds.values())


def test_flags_become_curves(prices):
    flags = "--model ornstein-uhlenbeck --fix kappa=2 --period mu=7D --constant sigma --random-effect sigma --id a"
    flags += " --covariates wind"
    arguments = parse(["fit", str(prices), *flags.split(), "--noise", "student", "--density", "euler"])
    data = tm.Trajectory(["2020-01-01", "2020-01-02"], [1, 2], covariates={"wind": [3, 4]}, unit="day")
    content = specification.named_model(arguments, data).summary().to_dict()
    assert (content["options"]["noise"], content["options"]["density"]) == ("student", "euler")
    expected = {
        "kappa": "fixed at 2.0",
        "mu": "varying, period 7.0, depends on wind",
        "sigma": "constant, random effect",
    }
    assert expected.items() <= content["specification"].items()


def test_bad_data_is_refused_with_its_place_and_a_remedy(run):
    Path("oil.csv").write_text("DATE,OIL\n2020-04-16,19.8\n2020-04-17,.\n2020-04-20,-36.98\n2020-04-21,8.9\n")
    code, output, errors = run("fit", "oil.csv", "--model", "black-scholes")
    assert (code, output, os.listdir()) == (1, "", ["oil.csv"])
    assert "-36.98 on 2020-04-20 (line 4)" in errors and "--model brownian-motion" in errors


@pytest.mark.parametrize(("failure", "code"), [(KeyboardInterrupt, 130), (OSError(28, "No space left"), 1)])
def test_a_stopped_run_leaves_what_was_there(run, prices, monkeypatch, failure, code):
    def fail(*args, **kwargs):
        raise failure

    Path("old").mkdir()
    Path("old/curves.csv").write_text("earlier")
    monkeypatch.setattr(tm.MarkovModel, "save", fail)
    for folder in ("old", "new/results"):
        assert run("fit", prices, "--model", "black-scholes", "--constant", "--out", folder)[0] == code
    assert sorted(map(str, Path().rglob("*"))) == ["old", str(Path("old/curves.csv"))]
    assert Path("old/curves.csv").read_text() == "earlier"


def test_a_failed_extra_keeps_the_fit_and_other_files_survive(run, prices, monkeypatch):
    monkeypatch.setattr(tm.MarkovModel, "diagnose", None)
    Path("notes.txt").write_text("mine")
    code, _, errors = run("fit", prices, "--model", "black-scholes", "--constant", "--out", ".")
    assert code == 0 and "the report has no checks" in errors
    assert sorted(os.listdir()) == sorted([*RESULTS, "notes.txt"])


def test_separate_fits_go_on_past_a_bad_series(run):
    steps = np.random.default_rng(0).normal(size=(3, 40)) * [[1], [5], [0]]
    ids = ["=1+1", "../b", "flat"]
    table = pd.DataFrame({"t": np.tile(np.arange(40), 3), "x": steps.cumsum(1).ravel(), "name": np.repeat(ids, 40)})
    table.to_csv("many.csv", index=False)
    flags = "--model brownian-motion --fix mu=0 --constant --id name --separate"
    code, _, errors = run("fit", "many.csv", *flags.split())
    content = summary()
    assert code == 0 and "series flat" in errors and list(content["errors"]) == ["flat"]
    for name, own in zip(ids[:2], steps):
        entry = content["series"][name]
        assert entry["parameters"]["sigma"]["estimate"] == pytest.approx(np.sqrt(np.mean(own[1:] ** 2)), rel=1e-4)
        assert len(model_files.load(Path("results", entry["file"])).data) == 40
    assert set(pd.read_csv("results/curves.csv").id) == {"'=1+1", "../b"}


def test_ids_become_safe_and_distinct_file_names():
    names = file_names(["a", "A", "../a", "NUL", "日本", "中国", "x" * 300])
    assert list(names.values()) == ["a", "A-2", "a-3", "NUL-4", "series", "series-6", "x" * 60]


@pytest.mark.parametrize(
    ("cell", "written"),
    [("=A1", "'=A1"), ("\t@x", "' @x"), ("-1+1", "'-1+1"), ("a;+b", "a;'+b"), ("-12", "-12"), ("a-b", "a-b")],
)
def test_text_cannot_become_a_formula(cell, written):
    assert as_text(cell) == written


def test_a_cox_ingersoll_ross_fit_states_the_feller_condition(run):
    t = np.linspace(0, 50, 500)
    rate = tm.CoxIngersollRoss(2.0, 1.0, 0.5).simulate(t, 1.0, seed=0)[0]
    pd.DataFrame({"t": t, "rate": rate}).to_csv("rate.csv", index=False)
    code, out, _ = run("fit", "rate.csv", "--model", "cox-ingersoll-ross", "--constant", "kappa", "mu", "sigma")
    assert code == 0 and "Feller condition: holds" in out
    assert set(summary()["parameters"]) == {"kappa", "mu", "sigma"}


@pytest.mark.parametrize("name", ["plain", 'Zürich, "Nord"'])
def test_a_table_reads_back_as_it_was(name, tmp_path):
    index = pd.MultiIndex.from_product([[name], pd.date_range("2020-01-01", periods=3)], names=["id", "time"])
    table = pd.DataFrame({"a,b": [1 / 3, np.nan, 1e-300], "c": [1e6 + 0.01, -np.inf, 2.0]}, index)
    write_csv(table, tmp_path / "table.csv")
    found = pd.read_csv(tmp_path / "table.csv", index_col=[0, 1], parse_dates=[1])
    pd.testing.assert_frame_equal(found, table, check_exact=True, check_freq=False)


def test_a_chain_takes_its_states_from_the_file(run):
    states = np.random.default_rng(0).choice([1, 2, 5], 300)
    pd.DataFrame({"t": range(300), "state": states}).to_csv("states.csv", index=False)
    flags = ["fit", "states.csv", "--model", "markov-chain", "--constant"]
    assert run(*flags)[0] == 0
    share = np.mean(states[1:][states[:-1] == 1] == 5)
    assert pd.read_csv("results/curves.csv")["probability[1,5]"][0] == pytest.approx(share, abs=0.005)
    code, _, errors = run(*flags, "--option", "states=1,2")
    assert code == 1 and "states 1, 2, but" in errors and "--option states=" in errors
