"""A quick part of the coverage study in benchmarks/intervals.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import tfp_markov as tm

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture(scope="module")
def study():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(BENCHMARKS)
        return SimpleNamespace(**runpy.run_path(str(BENCHMARKS / "intervals.py")))


def test_every_built_in_model_has_random_truths(study):
    kinds = {name: kind for name, kind in vars(tm).items() if isinstance(kind, type)}
    assert set(study.DESIGNS) == {name for name in kinds if issubclass(kinds[name], tm.MarkovModel)} - {
        "MarkovModel",
        "SDE",
    }


def test_intervals_hold_random_truths(study):
    results = study.run(study.cases(["OrnsteinUhlenbeck", "PoissonProcess"], [0]), fewest=100, most=1000)
    figures = study.figures(results)
    assert results["refused"].isna().all()
    assert figures["constants"] > 88 and figures["curves"] > 70 and figures["far off"] < 2
    assert figures["median score"] < 1.5
