from concurrent.futures import wait

import keras
import numpy as np
import pandas as pd
import psutil
import pytest

import tfp_markov as tm
from tfp_markov.workers import Workers


def walks(count=3, n=200):
    steps = np.random.default_rng(0).normal(size=(n, count)) * np.arange(1, count + 1)
    return pd.DataFrame(steps.cumsum(0), pd.bdate_range("2020-01-01", periods=n), list("abcdef")[:count])


def long(wide, **settings):
    rows = wide.stack().dropna()
    return tm.Trajectory(rows.index.get_level_values(0), rows.to_numpy(), rows.index.get_level_values(1), **settings)


@pytest.mark.parametrize("form", [lambda w: w, lambda w: w.reset_index(names="date"), lambda w: dict(w.items()), long])
def test_results_equal_those_of_separate_fits(form):
    wide, template = walks(), tm.BrownianMotion(mu=lambda t: 100 * t)
    wide.iloc[:50, 1] = np.nan
    fits = tm.fit_many(template, form(wide))
    assert sorted(fits) == ["a", "b", "c"] and not fits.errors and template.data is None
    table = fits.curves()
    for id in fits:
        alone = tm.BrownianMotion(mu=lambda t: 100 * t)
        alone.fit(wide[id])
        np.testing.assert_allclose(table.loc[id], alone.curves(), rtol=1e-9)


def test_series_keep_the_unit_and_clock_of_the_data():
    wide = walks(2)
    fits = tm.fit_many(tm.BrownianMotion(0.0, tm.Constant()), long(wide, unit="hour", clock="calendar"))
    hours = np.diff(wide.index) / np.timedelta64(1, "h")
    expected = np.sqrt(np.mean(np.diff(wide["b"]) ** 2 / hours))
    assert fits["b"].curves()["sigma", "estimate"].iloc[0] == pytest.approx(expected, rel=1e-5)


def test_a_bad_series_does_not_stop_the_others():
    wide = walks(2)
    series = [wide["a"], wide["a"] * 0, wide["a"].replace(wide["a"].iloc[3], np.inf), "text", wide["b"]]
    fits = tm.fit_many(tm.BrownianMotion(0.0, tm.Constant()), series)
    assert list(fits) == ["0", "4"] and fits[4] is fits["4"] and "1" not in fits
    assert "no variation" in fits.errors["1"] and "infinite on 2020-01-06" in fits.errors["2"]
    assert repr(fits) == "Fits(2 series fitted; 3 failed, see .errors: 1, 2, 3)"


def test_each_series_trains_its_own_network():
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    before, template = network.get_weights(), tm.BrownianMotion(0.0, tm.Varying(network=network))
    template.compile(keras.optimizers.Adam(0.01))
    fits = tm.fit_many(template, walks(2), epochs=1)
    np.testing.assert_array_equal(network.get_weights()[0], before[0])
    assert fits["a"].optimizer is not fits["b"].optimizer and fits["a"].optimizer.iterations > 0


@pytest.mark.parametrize(
    ("data", "message"),
    [({}, "no series"), ({1: None, "1": None}, "the id 1"), (tm.Trajectory([0, 1], [1, 2]), "without ids")],
)
def test_bad_collections_are_refused(data, message):
    with pytest.raises(tm.InputError, match=message):
        tm.fit_many(tm.BrownianMotion(), data)


def test_a_worker_gives_the_same_fits(monkeypatch):
    results, received = Workers.results, []

    def patient(self):
        finished = results(self)
        wait(self.running.values(), timeout=200)
        received.extend(finished)
        return finished

    monkeypatch.setattr(Workers, "results", patient)
    wide, template = walks(5), tm.BrownianMotion(lambda t: 100 * t, tm.Varying(period="7D"))
    wide["d"] = 1.0
    alone, helped = (tm.fit_many(template, wide, workers=count) for count in (0, 1))
    assert {"c", "e"} <= set(received) and list(helped) == list("abce") and helped.errors == alone.errors
    np.testing.assert_allclose(helped.curves(), alone.curves(), rtol=1e-7)
    assert helped["e"].history.history["loss"] == pytest.approx(alone["e"].history.history["loss"])


def test_an_interrupt_leaves_no_worker(monkeypatch):
    results, started = Workers.results, []

    def interrupted(self):
        results(self)
        started.extend(psutil.Process(pid) for pid in self.pool._processes)
        raise KeyboardInterrupt

    monkeypatch.setattr(Workers, "results", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tm.fit_many(tm.BrownianMotion(), walks(), workers=2)
    assert len(started) == 2 and not any(process.is_running() for process in started)
