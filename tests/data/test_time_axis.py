import datetime
import json

import numpy as np
import pandas as pd
import pytest

from tfp_markov.data import TimeAxis
from tfp_markov.errors import InputError

WEEK = ["2024-01-03", "2024-01-04", "2024-01-05", "2024-01-08"]  # Wednesday to Monday


def dates(freq, start="2021-03-01", periods=40, tz=None):
    return pd.date_range(start, periods=periods, freq=freq, tz=tz)


@pytest.mark.parametrize(
    ("times", "unit", "clock"),
    [
        (WEEK, "year", "trading"),
        (WEEK[:3], "year", "calendar"),
        (dates("B", tz="America/New_York"), "year", "trading"),
        (dates("B", tz="Asia/Tokyo"), "year", "trading"),
        (dates("B", periods=30_000), "year", "trading"),
        (dates("D", "2021-03-28", 2, "Europe/Paris"), "year", "calendar"),
        (dates("D"), "year", "calendar"),
        (dates("W-FRI"), "year", "calendar"),
        (dates("BME"), "year", "calendar"),
        (dates("bh"), "day", "open"),
        (pd.period_range("2020", periods=9, freq="Q"), "year", "calendar"),
        (pd.to_timedelta([0, 1, 2], "s"), "day", "calendar"),
        ([0, 1, 2], None, "calendar"),
    ],
)
def test_unit_and_clock_follow_the_rhythm(times, unit, clock):
    axis = TimeAxis.infer(times)
    assert (axis.unit, axis.clock) == (unit, clock)
    assert TimeAxis.from_config(json.loads(json.dumps(axis.get_config()))) == axis


def test_trading_days_give_the_known_volatility():
    axis = TimeAxis.infer(WEEK)
    returns = np.diff(np.log([100, 101, 100, 101]))
    assert np.sqrt(np.mean(returns**2 / axis.lengths(WEEK))) == pytest.approx(0.157957, abs=1e-6)
    np.testing.assert_allclose(axis.numbers(WEEK) * 365.25, [0, 1, 2, 5])


@pytest.mark.parametrize(
    ("start", "end", "days"),
    [
        ("2024-01-08", "2024-01-11", 1),
        ("2024-01-08", "2024-01-12", 4),
        ("2024-01-05", "2024-01-10", 1),
        ("2024-01-06", "2024-01-07", 1),
        ("2024-01-06 06:00", "2024-01-06 12:00", 0.25),
        ("2024-01-08 21:00", "2024-01-09 03:00", 0.25),
    ],
)
def test_trading_steps(start, end, days):
    assert TimeAxis.infer(WEEK, unit="Days").lengths([start, end]) == [days]


def test_lengths_are_exact_far_from_the_origin():
    times = pd.Timestamp("2024-01-01").as_unit("ns") + pd.to_timedelta([0, 1, 3], "ns")
    np.testing.assert_array_equal(TimeAxis(pd.Timestamp("1900"), "second").lengths(times), [1e-9, 2e-9])
    np.testing.assert_array_equal(TimeAxis().lengths(1_700_000_000_000_000_000 + np.array([0, 1, 3])), [1, 2])


def test_numbers_span_centuries_of_nanoseconds():
    times = pd.DatetimeIndex(["1700-01-01", "2100-01-01"]).as_unit("ns")
    days = (datetime.date(2100, 1, 1) - datetime.date(1700, 1, 1)).days
    assert TimeAxis.infer(times, "day").numbers(times)[1] == pytest.approx(days)


@pytest.mark.parametrize(
    "time",
    ["2021-01-01", "1 Jan 2021", "2021", datetime.date(2021, 1, 1), np.datetime64("2021"), pd.Period("2021-01"), 366]
    + ["2020-12-31T23:00Z", pd.Timedelta(days=366)],
)
def test_times_in_any_form(time):
    axis = TimeAxis(pd.Timestamp("2020-01-01", tz="Europe/Paris"), "day")
    assert axis.numbers(time) == axis.numbers([time]) == [366]


def test_times_invert_numbers():
    times = dates("37h", "1980", 20_000, "Europe/Paris")
    axis = TimeAxis.infer(times)
    assert (axis.times(axis.numbers(times)) == times).all()


@pytest.mark.parametrize("tz", [None, "Europe/Paris"])
@pytest.mark.parametrize("freq", ["B", "D", "h", "36h", "W", "ME", "MS", "BME", "QE", "YS", pd.DateOffset(months=1)])
def test_following_continues_the_range(freq, tz):
    times = dates(freq, "2021-03-15", tz=tz)
    assert list(TimeAxis.infer(times[:9]).following(times[:9], 31)) == list(times[9:])


def test_following_numbers_takes_the_usual_step():
    assert list(TimeAxis().following([0, 0.5, 0.5, 1, 7], 2)) == [7.5, 8]


def test_words():
    axis = TimeAxis(pd.Timestamp("2020-03-08"), "day")
    assert [axis.label(1.5), axis.label(1.5, 1 / 24)] == ["2020-03-09", "2020-03-09 12:00"]
    assert [axis.duration(days) for days in (7, 1, 0.5, 365)] == ["7 days", "1 day", "12 hours", "1 year"]
    assert [axis.length(value) for value in (7, "7D", "week", "7 days", pd.Timedelta(days=7))] == [7] * 5
    assert [TimeAxis().label(1 / 3), TimeAxis().label(1_700_000_001.0, 1)] == ["0.3333", "1700000001"]
    assert TimeAxis(unit="ms").duration(2.5) == "2.5 ms"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TimeAxis().numbers(WEEK), "plain numbers"),
        (lambda: TimeAxis().length("week"), "set `unit`"),
        (lambda: TimeAxis(unit="day").length("soon"), "no length of time"),
        (lambda: TimeAxis.infer(WEEK, unit="fortnight"), "second, minute"),
        (lambda: TimeAxis.infer(WEEK, clock="wall"), "'calendar' or 'trading'"),
        (lambda: TimeAxis.infer([1, 2], clock="trading"), "needs dates"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
