import numpy as np
import pandas as pd
import pytest
from tfp_markov_cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def prices(tmp_path_factory):
    """300 weekdays, newest first."""
    path = tmp_path_factory.mktemp("data") / "prices.csv"
    close = 50 * np.exp(np.random.default_rng(0).normal(0, 0.02, 300).cumsum())
    pd.DataFrame({"Date": pd.bdate_range("2020-01-01", periods=300), "Close": close})[::-1].to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def results(prices):
    """A constant Black-Scholes fit to the prices of 2020."""
    folder = prices.parent / "new" / "results"
    flags = ["--model", "black-scholes", "--constant", "--before", "2021-01-01", "--out", str(folder)]
    assert main(["fit", str(prices), *flags]) == 0
    return folder
