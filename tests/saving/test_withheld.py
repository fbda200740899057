"""A saved model gives away no observation but those that a forecast starts from, and works without them."""

import copy
import io
import pickle
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm

N = 600
T = np.arange(N, dtype=float)
NOISE = np.random.default_rng(0).standard_normal((N, 3))
WALK = 50 + np.cumsum(NOISE[:, 0] * np.exp(np.sin(T / 50)) / 4)


def gappy():
    x = np.column_stack([WALK, NOISE[:, 1].cumsum()])
    x[[100, -41], 1] = np.nan
    return tm.Trajectory(T, x)


# Each with the number of rows that a forecast starts from.
CASES = {
    "prices": (tm.BlackScholes, tm.Trajectory(pd.bdate_range("2020", periods=N), WALK), 1),
    "reversion": (tm.OrnsteinUhlenbeck, tm.Trajectory(T, WALK + NOISE[:, 1]), 1),
    "order 3": (lambda: tm.Autoregression(order=3), tm.Trajectory(T, WALK), 3),
    "hidden": (lambda: tm.BrownianMotion(observation_noise=0.3), tm.Trajectory(T, WALK + 0.3 * NOISE[:, 1]), 1),
    "gaps": (lambda: tm.BrownianMotion(0.0, tm.Constant(), correlation=0.0), gappy(), 2),
    "panel": (
        lambda: tm.Regression(tm.Varying(inputs="load", random_effect=True), tm.Constant()),
        tm.Trajectory(T, WALK + NOISE[:, 1] + T % 3, T % 3, {"load": NOISE[:, 1]}),
        3,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    make, data, kept = CASES[request.param]
    model, path = make(), tmp_path_factory.mktemp("saved") / "m.keras"
    model.fit(data[data.t < np.sort(data.t)[-40]])
    model.save(path)
    return model, path, data, kept


def numbers_in(path):
    found = []
    with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        file.visititems(lambda _, item: found.append(np.ravel(item)) if isinstance(item, h5py.Dataset) else None)
    return np.concatenate(found)


def rows_among(numbers, data):
    return np.isin(data.x, numbers).reshape(len(data), -1).any(axis=1).sum()


def test_the_file_holds_only_the_rows_that_a_forecast_starts_from(case, tmp_path):
    model, path, _, kept = case
    assert rows_among(numbers_in(path), model.data) == kept
    model.save(tmp_path / "all.keras", include_data=True)
    assert rows_among(numbers_in(tmp_path / "all.keras"), model.data) == len(model.data)
    content = pickle.dumps(model.get_weights())
    assert not any(value.tobytes() in content for value in model.data.x[~np.isnan(model.data.x)])


def test_results_need_no_data(case, tmp_path):
    model, path, _, _ = case
    tm.load(path).save(tmp_path / "again.keras")
    loaded = tm.load(tmp_path / "again.keras")
    assert loaded.data is None and loaded.curves().equals(model.curves())
    assert loaded.summary().to_dict() == model.summary().to_dict()
    pd.testing.assert_frame_equal(loaded.forecast(3, paths=500), model.forecast(3, paths=500), rtol=1e-9)
    assert len(loaded.plot().axes) < len(loaded.plot(data=model.data).axes) == len(model.plot().axes)


@pytest.mark.parametrize("case", ["prices", "order 3"], indirect=True)
def test_newer_rows_go_on_from_the_saved_state(case):
    model, path, data, _ = case
    loaded = tm.load(path)
    for given in (data[-40:], data[-100:], data):
        pd.testing.assert_frame_equal(loaded.backtest(given), model.backtest(data), rtol=1e-6)
    pd.testing.assert_frame_equal(loaded.forecast(2, data[-40:]), model.forecast(2, data), rtol=1e-6)


@pytest.mark.parametrize("case", ["prices"], indirect=True)
def test_what_needs_the_data_says_so_and_takes_them(case):
    model, path, data, _ = case
    with pytest.raises(tm.InputError, match="saved without them.*data="):
        tm.load(path).diagnose()
    with pytest.raises(tm.InputError, match="not the data"):
        tm.load(path, data=data)
    expected = model.diagnose().table
    for whole in (tm.load(path, data=model.data), copy.deepcopy(model)):
        assert whole.diagnose().table.equals(expected)
    assert tm.load(path).diagnose(model.data).table.equals(expected)
