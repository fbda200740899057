"""Input beyond a stated limit is refused before any work that grows with it."""

import numpy as np
import pandas as pd
import pytest
from tensorflow_probability import distributions as tfd
from tfp_markov_cli import main

import tfp_markov as tm
from tfp_markov.limits import MOST_COLUMNS, MOST_HIDDEN, MOST_STATES
from tfp_markov.parameters import Correlation

T = np.arange(80.0)
WIDE = np.random.default_rng(0).normal(size=(len(T), MOST_COLUMNS + 1))


@pytest.fixture
def no_pairs(monkeypatch):
    """Even naming the pairs of thousands of columns takes many seconds."""
    labels = Correlation.labels

    def few(self, columns):
        assert len(columns) <= MOST_COLUMNS
        return labels(self, columns)

    monkeypatch.setattr(Correlation, "labels", few)


@pytest.mark.usefixtures("no_pairs")
@pytest.mark.parametrize(
    "job", [tm.compare, lambda data: tm.Regression().fit(data), lambda data: tm.BrownianMotion().adapt(data)]
)
def test_too_many_columns(job):
    with pytest.raises(tm.InputError, match=rf"up to {MOST_COLUMNS} columns.* have {MOST_COLUMNS + 1}\..*fit_many"):
        job(tm.Trajectory(T, WIDE))


@pytest.mark.usefixtures("no_pairs")
@pytest.mark.parametrize("flags", [[], ["--model", "regression"]])
def test_the_command_names_its_own_remedy(flags, tmp_path, capsys):
    frame = pd.DataFrame(WIDE, pd.Index(T, name="t")).add_prefix("x")
    frame.to_csv(tmp_path / "wide.csv")
    assert main(["fit", str(tmp_path / "wide.csv"), "--out", str(tmp_path / "out"), "--values", *frame, *flags]) == 1
    assert "--separate" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_more_columns_can_still_be_simulated():
    assert tm.BrownianMotion(0.0, 1.0, correlation=0.0).simulate(T[:3], WIDE[0]).shape == (1, 3, MOST_COLUMNS + 1)


def test_too_many_states():
    with pytest.raises(tm.InputError, match=f"2 to {MOST_STATES}"):
        tm.MarkovChain(states=MOST_STATES + 1)


def test_too_many_hidden_coordinates():
    class Long(tm.SDE):
        hidden = tuple(f"x{k}" for k in range(MOST_HIDDEN + 1))
        parameters = {"sigma": tm.Positive()}

        def initial(self, p):
            return tfd.Normal(np.zeros(len(self.hidden)), 1.0)

        def drift(self, t, x, p):
            return -x

        def diffusion(self, t, x, p):
            return p.sigma

    with pytest.raises(tm.InputError, match=f"up to {MOST_HIDDEN} hidden coordinates, but Long has {MOST_HIDDEN + 1}"):
        Long(observation_noise=0.1).fit(T, WIDE[:, 0])
