import warnings

import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm

HOURS = np.arange(20)


def read(folder, hours, labels, **options):
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, unit="h")
    frame = pd.DataFrame({"time": times, "x": np.sin(np.arange(len(hours))), "study": "fishers", "animal": labels})
    frame.to_csv(folder / "tracks.csv", index=False)
    return tm.read_csv(folder / "tracks.csv", **options)


@pytest.mark.parametrize(
    ("hours", "labels"),
    [
        (np.r_[HOURS, HOURS + 0.5], np.repeat(["Leroy", "Ricky"], 20)),
        (np.r_[HOURS, HOURS + 0.5][::-1], np.repeat(["Leroy", "Ricky"], 20)),
        (np.r_[HOURS, HOURS + 9000], np.repeat(["Leroy", "Ricky"], 20)),
        (HOURS.repeat(2), ["Leroy", "Ricky"] * 20),
    ],
    ids=["turning back", "newest first", "a year later", "in turns"],
)
def test_series_read_as_one_are_named(tmp_path, hours, labels):
    with pytest.warns(tm.FitWarning, match="told apart by 'animal', but is read as one. Set `id`"):
        read(tmp_path, hours, labels)
    with warnings.catch_warnings(action="error"):
        assert len(read(tmp_path, hours, labels, id="animal").ids) == 2


@pytest.mark.parametrize(
    "hours", [np.arange(40), np.r_[HOURS[:10], np.arange(30) + 9000], np.random.default_rng(0).permutation(40)]
)
def test_a_label_that_changes_within_a_series_is_no_id(tmp_path, hours):
    with warnings.catch_warnings(action="error"):
        assert len(read(tmp_path, hours, np.repeat(["provisional", "final"], 20))) == 40
