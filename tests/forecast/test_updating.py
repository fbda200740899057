import io
import warnings
import zipfile
from contextlib import nullcontext

import h5py
import numpy as np
import pandas as pd
import pytest

import tfp_markov as tm

DAYS, NOISE = pd.bdate_range("2020", periods=400), np.random.default_rng(0).standard_normal((400, 2))
WALKS = 100 * np.exp(np.cumsum(0.01 * np.exp(np.sin(np.arange(400) ** 1.2 / 90))[:, None] * NOISE, axis=0))
PRICES = pd.Series(WALKS[:, 0], DAYS, name="close")
IDLE = np.isin(DAYS.day_of_week, [1, 2])
FRAME = pd.DataFrame(WALKS, DAYS, ["a", "b"])
# Each with the most rows of the updates that its file may hold: those open to correction, and those before them.
CASES = {
    "prices": (tm.BlackScholes, tm.Trajectory(DAYS, PRICES), 65),
    "columns": (tm.BlackScholes, tm.Trajectory(DAYS, WALKS), 65),
    "series": (tm.BlackScholes, tm.Trajectory(DAYS.repeat(2), WALKS.ravel(), np.tile(["a", "b"], 400)), 130),
    "level": (tm.Regression, tm.Trajectory(DAYS, WALKS[:, 0] + NOISE[:, 1]), 100),
    "holds": (tm.BlackScholes, tm.Trajectory(DAYS, PRICES.mask(NOISE[:, 1] > 1.3).ffill()), 66),
    "rests": (
        lambda: tm.Regression(tm.Varying(period="7D"), tm.Varying(period="7D")),
        tm.Trajectory(DAYS, ~IDLE * (10 + NOISE[:, 1])),
        100,
    ),
    "order 2": (lambda: tm.Autoregression(order=2), tm.Trajectory(DAYS, PRICES), 66),
    "hidden": (
        lambda: tm.BrownianMotion(0.0, tm.Constant(), observation_noise=3.0),
        tm.Trajectory(DAYS, WALKS[:, 0] + 3 * NOISE[:, 1]),
        65,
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
    # The rows overlap, and the last comes alone, after a weekend. One day comes late, and one is wrong at first.
    typo = (data.x.T * (1 + 0.01 * (data.index == DAYS[347]))).T
    faulty = tm.Trajectory(data.index, pd.DataFrame(typo, columns=data.columns), data.to_frame().get("id"))[
        data.index != DAYS[345]
    ]
    for rows, first, last in ((faulty, 280, 350), (data, 0, 398), (data, 398, 399)):
        loaded = tm.load(path)
        with pytest.warns(tm.FitWarning, match="was missing") if first == 0 else nullcontext():
            loaded.update(rows[(rows.index >= DAYS[first]) & (rows.index < DAYS[last])])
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


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    (model := tm.BlackScholes()).fit(FRAME[:200])
    model.save(path := tmp_path_factory.mktemp("book") / "book.keras")
    return path


def test_a_blank_cell_or_a_typo_is_named_and_mended(book):
    (clean := tm.load(book)).update(FRAME[:206])
    blank, typo, model = FRAME[:205].copy(), FRAME[:206].copy(), tm.load(book)
    blank.iloc[-1, 0], typo.iloc[-1, 1] = np.nan, typo.iloc[-1, 1] / 2
    with warnings.catch_warnings(action="error"):
        assert [model.update(rows) for rows in (blank[["b", "a"]][:-1], blank.iloc[-1], blank)] == [4, 1, 0]
    with pytest.warns(tm.FitWarning) as caught:
        assert model.update(typo) == 2
    filled, wild = (str(warning.message) for warning in caught)
    assert "on 2020-10-13 (row 204), and was blank" in filled and "chance" in wild and "2020-10-14 (row 205)" in wild
    with pytest.warns(tm.FitWarning, match=r"b is [\d.]+ on 2020-10-14 \(row 0\), and was") as caught:
        assert model.update(FRAME.iloc[205]) == 1
    assert model.update(blank) == 0 and len(caught) == 1
    assert model.forecast(2, paths=200).equals(clean.forecast(2, paths=200))
    with pytest.raises(tm.InputError, match="share one time"):
        model.update(pd.concat([FRAME[:206], typo[-1:]]))


def test_a_row_with_a_blank_cell_among_held_values_is_quiet():
    (model := tm.BlackScholes(sigma=tm.Constant(), correlation=tm.Constant())).fit(
        FRAME[:100].mask(NOISE[:100] > 1).ffill()
    )
    with warnings.catch_warnings(action="error"):
        model.update(FRAME[100:101].assign(a=np.nan))
        assert np.isfinite(model.forecast(1, paths=100)).all(axis=None)


def test_rows_that_a_file_has_left_out_are_not_revised_in_silence(book, tmp_path):
    path, whole = tmp_path / "later.keras", FRAME.drop(DAYS[250])
    for source, end in ((book, 300), (path, 301), (path, 380)):
        (model := tm.load(source)).update(whole[:end])
        model.save(path)
    model = tm.load(path)
    with warnings.catch_warnings(action="error"):
        assert model.update(whole[:380].round(5)) == 0
    for row, reason in ((50, "too far back"), (199, "was fitted to"), (220, "too far back"), (310, "too far back")):
        revised = whole.copy()
        revised.iloc[row, 1] *= 1.001
        with pytest.raises(tm.InputError, match=f"^b .*{reason}.*fit again"):
            model.update(revised)
    for rows in (FRAME, pd.concat([whole, FRAME[2:3].shift(1, freq="D")])):
        with pytest.raises(tm.InputError, match="fit again"):
            model.update(rows)
    with pytest.warns(tm.FitWarning, match="neither check nor change"):
        assert model.update(whole[220:221] * 2) == 0
    assert model.update(whole[210:].drop(DAYS[280])) == 19
