import io
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm

DAYS, NOISE = pd.bdate_range("2020", periods=400), np.random.default_rng(0).standard_normal((400, 2))
WALKS = 100 * np.exp(np.cumsum(0.01 * np.exp(np.sin(np.arange(400) ** 1.2 / 90))[:, None] * NOISE, axis=0))
PRICES = pd.Series(WALKS[:, 0], DAYS, name="close")
IDLE = np.isin(DAYS.day_of_week, [1, 2])
# Each with the most rows of the updates that its file may hold.
CASES = {
    "prices": (tm.BlackScholes, tm.Trajectory(DAYS, PRICES), 1),
    "columns": (tm.BlackScholes, tm.Trajectory(DAYS, WALKS), 1),
    "series": (tm.BlackScholes, tm.Trajectory(DAYS.repeat(2), WALKS.ravel(), np.tile(["a", "b"], 400)), 2),
    "level": (tm.Regression, tm.Trajectory(DAYS, WALKS[:, 0] + NOISE[:, 1]), 100),
    "holds": (tm.BlackScholes, tm.Trajectory(DAYS, PRICES.mask(NOISE[:, 1] > 1.3).ffill()), 2),
    "rests": (
        lambda: tm.Regression(tm.Varying(period="7D"), tm.Varying(period="7D")),
        tm.Trajectory(DAYS, ~IDLE * (10 + NOISE[:, 1])),
        100,
    ),
    "order 2": (lambda: tm.Autoregression(order=2), tm.Trajectory(DAYS, PRICES), 2),
    "hidden": (
        lambda: tm.BrownianMotion(0.0, tm.Constant(), observation_noise=3.0),
        tm.Trajectory(DAYS, WALKS[:, 0] + 3 * NOISE[:, 1]),
        1,
    ),
}


@pytest.fixture
def model():
    model = tm.BlackScholes()
    model.fit(PRICES[:150])
    return model


@pytest.mark.parametrize("case", CASES)
def test_updates_through_a_file_give_the_forecast_from_all_rows(case, tmp_path):
    (make, data, kept), path = CASES[case], tmp_path / "m.keras"
    (model := make()).fit(data[data.index < DAYS[300]])
    model.save(path)
    # The rows overlap, and the last comes alone, after a weekend.
    for first, last in ((280, 350), (340, 398), (398, 399)):
        loaded = tm.load(path)
        loaded.update(data[(data.index >= DAYS[first]) & (data.index < DAYS[last])])
        loaded.save(path)
    loaded, known = tm.load(path), data[data.index < DAYS[399]]
    expected = model.forecast(3, known, paths=200)
    pd.testing.assert_frame_equal(loaded.forecast(3, paths=200), expected, rtol=1e-7)
    for newer in (data[data.index >= DAYS[399]], data[data.index >= DAYS[350]]):
        pd.testing.assert_frame_equal(loaded.forecast(1, newer, paths=200), model.forecast(1, data, paths=200))
    model.update(known)
    pd.testing.assert_frame_equal(model.forecast(3, paths=200), expected, rtol=1e-12)
    with zipfile.ZipFile(path) as archive, h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as file:
        numbers = np.concatenate([np.ravel(array) for array in file["vars"].values()])
    later = data[data.index >= DAYS[300]]
    assert np.isin(later.x, numbers).reshape(len(later), -1).any(axis=1).sum() <= kept


def test_rows_count_once_and_a_revised_history_is_refused(model):
    curves = model.curves()
    assert [model.update(rows) for rows in (PRICES[:160], PRICES[:160], PRICES.iloc[[160, 160, 161]])] == [10, 0, 2]
    before = model.forecast(2)
    for rows, message in (
        (PRICES[:170] / 2, "fit again"),
        (-PRICES[162:170], "positive"),
        (pd.concat([PRICES[162:164], PRICES[163:164] + 1]), "share one time"),
    ):
        with pytest.raises(tm.InputError, match=message):
            model.update(rows)
    assert model.forecast(2).equals(before) and model.curves().equals(curves)
    # Rows that came later do not reach a forecast from earlier data, or a backtest's earlier rows.
    table, earlier = model.backtest(PRICES[:200]), model.forecast(2, PRICES[:155])
    model.fit(PRICES[:150])
    assert model.forecast(1).index[0] == DAYS[150] and model.forecast(2, PRICES[:155]).equals(earlier)
    assert model.backtest(PRICES[:200]).equals(table)


def test_a_gap_is_named(model):
    for call in (lambda: model.forecast(1, PRICES[390:391]), lambda: model.update(PRICES[390:391])):
        with pytest.warns(tm.FitWarning, match="gap of 337 days, from 2020-07-28 to 2021-06-30.*`update`") as caught:
            call()
        assert caught[0].filename == __file__
    assert model.update(PRICES[392:393]) == 1  # a holiday is none
