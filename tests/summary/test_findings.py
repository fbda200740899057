from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm
from tfp_markov.curves.estimate import Finding
from tfp_markov.summary.findings import Times, describe

DAYS = pd.date_range("2020-01-01", periods=400)


def sentence(finding, times=DAYS, unit="day"):
    data = tm.Trajectory(times, np.arange(len(times)), unit=unit)
    part = SimpleNamespace(name="sigma", constrain=np.asarray)
    return describe(part, Times(SimpleNamespace(axis=data.axis, fitted=data)), [finding])[0]["text"]


@pytest.mark.parametrize(
    ("finding", "text"),
    [
        (("step", 68, 65, 70, 0, 0.5, 1.4), "jumps from 0.5 to 1.4 at 2020-03-09 (between 2020-03-06 and 2020-03-11)"),
        (("step", 365, 364, 367, 0, 2, 1), "drops from 2 to 1 at 2020-12-31 (between 2020-12-30 and 2021-01-02)"),
        (("cycle", 7, 7, 7, 0, 1, 2), "has a cycle of 7 days, from 1 at its trough to 2"),
        (
            ("decay", 9, 9, 9, 10, 1, 3),
            "jumps from 1 to 3 at 2020-01-10, and then returns with a half-life of 6.93 days",
        ),
        (("rise", 9, 9, 9, 10, 3, 1), "builds up from 1 to 3, and snaps back at 2020-01-10"),
        (("kink", 9, 9, 9, -1, 3, 1), "changes slope at 2020-01-10, and falls from 3 to 1 before it"),
        (("ramp", 9, 9, 9, 2, 1, 3), "climbs from 1 to 3 over about 4 days around 2020-01-10"),
        (("bump", 9, 9, 9, 2, 3, 1), "dips from 3 to 1 around 2020-01-10, for about 4 days"),
        (("cusp", 9, 9, 9, 2, 1, 3), "peaks sharply from 1 to 3 at 2020-01-10, for about 4 days"),
        (("trend", 9, 9, 9, 2, 1, 3), "trends up from 1 to 3 over the whole period"),
    ],
)
def test_wording(finding, text):
    assert sentence(Finding(*finding)) == f"sigma {text}."


def test_times_are_as_precise_as_the_data():
    step = Finding("step", 10, 9, 12, 0, 1, 2)
    hours = pd.date_range("2020-01-01", periods=50, freq="h")
    assert "at 2020-01-01 10:00 (between 09:00 and 12:00)" in sentence(step, hours, "hour")
    assert "at 10 (between 9 and 12)" in sentence(step, np.arange(50.0), None)


@pytest.mark.parametrize("seed", range(3))
def test_findings_have_the_levels_of_the_curve_that_is_shown(seed):
    t = np.arange(400.0)
    truth = 3 * np.exp(-np.abs(t - 100) / 8) + 2 * (t > 280)
    model = tm.Regression(scale=tm.Constant())
    model.fit(t, truth + 0.6 * np.random.default_rng(seed).normal(size=400))
    entry, curve = model.summary().to_dict()["curves"]["mean"], model.curves()["mean", "estimate"]
    levels = [finding[key] for finding in entry["findings"] for key in ("before", "after")]
    assert entry["minimum"] <= min(levels) and max(levels) <= entry["maximum"]
    assert np.isclose(levels, curve[:200].max()).any()


@pytest.mark.parametrize("real", [None, 24, 100])
def test_findings_name_only_the_given_cycles_that_the_test_of_constancy_bears_out(real):
    t = np.arange(1000.0)
    model = tm.Regression(tm.Varying(period=[24, 100]), tm.Constant())
    model.fit(t, np.random.default_rng(1).normal(size=1000) + (0.25 * np.sin(2 * np.pi * t / real) if real else 0))
    (estimate,) = model.parameter_curves["mean"].estimates
    assert [finding.time for finding in estimate.findings] == [real] * bool(real)
    assert (estimate.p_constant < 0.05) == bool(real)
