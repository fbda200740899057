import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_markov as tm
from tfp_markov.data import stream

N = 3000
slices = tf.data.Dataset.from_tensor_slices


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in {"MOST_COLLECTED": 1000, "BATCH": 700, "TAIL": 400, "OUTLINE": 100}.items():
        monkeypatch.setattr(stream, name, value)


def walk(seed=0):
    t = np.linspace(0, 1, N)
    return t, np.exp(np.cumsum(0.01 * np.exp(np.sin(5 * t)) * np.random.default_rng(seed).normal(size=N)))


def both(make, streamed, held):
    models = make(), make()
    for model, data in zip(models, (streamed, held)):
        model.fit(data)
    assert models[0].data.skipped > 0 and models[0].axis == models[1].axis
    table = models[0].curves()
    np.testing.assert_allclose(table, models[1].curves(table.index), rtol=2e-3)
    assert models[0].report.steps == models[1].report.steps
    assert models[0].evaluate(streamed) == pytest.approx(models[0].evaluate(held), rel=1e-10)
    return models


@pytest.mark.parametrize("batch", [None, 333, N])
def test_a_dataset_gives_the_fit_in_memory(batch):
    dataset = slices(walk())
    both(tm.BlackScholes, dataset.batch(batch) if batch else dataset, walk())


def test_steps_that_look_further_back_cross_batches():
    both(lambda: tm.Autoregression(order=3, phi1=tm.Constant(), sigma=tm.Constant()), slices(walk()), walk())


def test_results_cover_the_whole_span_also_after_saving(tmp_path):
    t, x = walk()
    x[[5, 699, 700]] = x[1400:2100] = np.nan
    streamed, held = both(lambda: tm.BlackScholes(0.0, tm.Linear()), slices((t, x)), (t, x))
    streamed.save(tmp_path / "m.keras", include_data=True)
    streamed.save(tmp_path / "bare.keras")
    bare = tm.load(tmp_path / "bare.keras")
    assert bare.curves().equals(streamed.curves()) and bare.forecast(1).equals(streamed.forecast(1))
    for model in (streamed, tm.load(tmp_path / "m.keras")):
        assert len(model.data) == 400 and len(model.curves()) < 210 and list(model.curves().index[[0, -1]]) == [0, 1]
        for key in ("observations", "dropped", "start", "end"):
            assert model.summary().to_dict()[key] == held.summary().to_dict()[key]
    np.testing.assert_allclose(streamed.forecast(3), held.forecast(3), rtol=0.01)
    assert list(streamed.plot().axes[0].lines[0].get_xdata()[[0, -1]]) == [0, 1]


@pytest.mark.parametrize("order", [["name", "day"], ["day", "name"]])
def test_parquet_files_with_dates_series_and_covariates(order, tmp_path):
    random = np.random.default_rng(0)
    days = [pd.bdate_range(start, periods=1000) for start in ("2003-01-01", "2001-01-01", "2002-01-01")]
    table = pd.DataFrame({"day": np.concatenate(days), "name": np.repeat(list("abc"), 1000)})
    table["load"] = random.uniform(-1, 1, N)
    table["x"] = np.cumsum(np.exp(table["load"].shift(fill_value=0)) * random.normal(size=N))
    table = table.sort_values(order)
    for number, start in enumerate(range(0, N, 1100)):
        table.iloc[start : start + 1100].to_parquet(tmp_path / f"{number}.parquet", row_group_size=500)
    files = tm.read_parquet(tmp_path / "*.parquet", values="x", id="name", covariates="load")
    held = tm.Trajectory(table["day"], table["x"], table["name"], table[["load"]])
    streamed, _ = both(lambda: tm.BrownianMotion(0.0, tm.Varying(inputs="load")), files, held)
    assert streamed.axis.clock == "trading" and streamed.ids == held.ids
    assert sorted(streamed.forecast(1).index) == [(id, own[-1] + pd.offsets.BDay()) for id, own in zip("abc", days)]


def test_a_regression_streams_with_missing_coordinates():
    t, x = walk()[0], np.random.default_rng(0).normal(size=(N, 2)) + 5
    x[800:900, 0] = np.nan
    both(lambda: tm.Regression(tm.Constant(), tm.Constant(), 0.3), slices((t, x)), (t, x))


def test_what_cannot_be_streamed_is_collected():
    t, x = walk()
    x = np.column_stack([x, walk(1)[1]])
    x[2000, 0] = np.nan
    model = tm.BrownianMotion(0.0, tm.Constant(), correlation=0.0)
    model.fit(slices((t[:1500], x[:1500])))
    assert model.evaluate(slices((t, x))) == model.evaluate(t, x)
    model.fit(slices((t, x)))
    assert len(model.data) == N


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.shuffle(N, seed=0), "times go back.*\n.*shuffle"),
        (lambda d: d.map(lambda t, x: (t, x + tf.cast(tf.timestamp() % 1, x.dtype))), "changed between two passes"),
        (lambda d: d.map(lambda t, x: (t, tf.where(t < 0.5, x, -x))), r"positive.*row 1500\)"),
        (lambda d: d.map(lambda t, x: (t, tf.where(t < 0.5, x, np.inf * x))), r"infinite.*row 1500\)"),
        (lambda d: d.take(700).concatenate(d.skip(699)), r"share one time.*row 699.*row 700"),
    ],
)
def test_a_bad_stream_is_refused_and_the_model_stays_unfitted(change, message):
    model = tm.BlackScholes()
    with pytest.raises(tm.InputError, match=message):
        model.fit(change(slices(walk())))
    assert model.data is None


def test_a_small_file_is_held_in_memory_and_bad_ones_are_named(tmp_path):
    table = pd.DataFrame(dict(zip(["t", "price"], walk()))).head(500)
    table.to_parquet(tmp_path / "a.parquet")
    model = tm.BlackScholes(0.0, tm.Constant())
    model.fit(tm.read_parquet(tmp_path))
    assert len(model.data) == 500 and model.columns == ["price"]
    table[["t"]].to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.txt").write_text("t,price")
    for path, message in (("", "b.parquet has no column 'price'"), ("c.txt", "cannot be read"), ("*.pq", "No file")):
        with pytest.raises(tm.InputError, match=message):
            tm.read_parquet(tmp_path / path)
