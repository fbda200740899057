import json

import numpy as np
import pandas as pd
import pytest

from tfp_markov.curves.terms import Cycle
from tfp_markov.data import TimeAxis

QUARTERS = pd.date_range("2024-01-07 18:15", periods=96 * 56, freq="15min")
DAYS = pd.date_range("2023-01-01", periods=200)


def hour(times):
    return times.hour + times.minute / 60


def during(times, first, last, days=range(5)):
    return times[(hour(times) >= first) & (hour(times) <= last) & times.day_of_week.isin(days)]


def new_york(days=120):
    return during(pd.date_range("2024-01-08", periods=48 * days, freq="30min", tz="America/New_York"), 10, 16)


def futures(times):
    of_week = times.day_of_week * 24 + hour(times)
    return times[((of_week <= 4 * 24 + 17) | (of_week > 6 * 24 + 18)) & ((hour(times) <= 17) | (hour(times) > 18))]


TIMETABLES = {
    "nights": (during(QUARTERS, 9.75, 16), ["night", "weekend"]),
    "lunch": (during(QUARTERS, 9, 11.5).union(during(QUARTERS, 12.75, 15)), ["break", "night", "weekend"]),
    "past midnight": (QUARTERS[(hour(QUARTERS) >= 21) | (hour(QUARTERS) <= 3)], ["night"]),
    "opens on Sunday": (futures(QUARTERS), ["break", "weekend"]),
    "Sunday to Thursday": (during(QUARTERS, 10, 15, [6, 0, 1, 2, 3]), ["night", "weekend"]),
    "short Saturday": (during(QUARTERS, 9, 18).union(during(QUARTERS, 9, 13, [5])), ["night", "weekend"]),
    "shut on Monday": (during(QUARTERS, 9, 18, range(1, 7)), ["night", "closed day"]),
    "summer time": (new_york(), ["night", "weekend"]),
    "in UTC": (new_york().tz_convert("UTC"), ["night", "weekend"]),
    "in UTC without a zone": (new_york().tz_convert(None), ["night", "weekend"]),
    "daily, Sunday to Thursday": (DAYS[~DAYS.day_of_week.isin([4, 5])], None),
    "daily, six days": (DAYS[DAYS.day_of_week < 6], None),
}


@pytest.mark.parametrize(("times", "kinds"), TIMETABLES.values(), ids=TIMETABLES)
def test_the_timetable_is_found_and_continued(times, kinds):
    past, future = times[: len(times) * 2 // 3], times[len(times) * 2 // 3 :]
    axis = TimeAxis.infer(past)
    assert (axis.hours and [closure.name for closure in axis.hours.closures]) == kinds
    assert list(axis.following(past, len(future))) == list(future)
    assert TimeAxis.from_config(json.loads(json.dumps(axis.get_config()))) == axis
    assert TimeAxis.infer(past, clock="calendar") == TimeAxis(past[0], axis.unit)


@pytest.mark.parametrize("days", [2, 3, 5, 6])
def test_a_few_nights_are_enough(days):
    times = during(QUARTERS, 9.75, 16)
    assert list(TimeAxis.infer(times[: 26 * days]).following(times[: 26 * days], 200)) == list(times[26 * days :][:200])


def test_one_weekend_is_enough():
    times = during(QUARTERS, 0, 24)[200:]
    assert list(TimeAxis.infer(times[:700]).following(times[:700], 500)) == list(times[700:1200])


def test_ticks_strays_and_several_series_keep_the_hours():
    random = np.random.default_rng(0)
    ticks = during(pd.Timestamp("2024-01-08") + pd.to_timedelta(np.sort(random.random(20_000)) * 28, "D"), 9.5, 15.99)
    ticks = ticks.union(pd.DatetimeIndex(["2024-01-10 19:00", "2024-01-13 12:00"]))
    series = random.integers(3, size=len(ticks))
    for axis in (
        TimeAxis.infer(ticks),
        TimeAxis.infer(ticks[np.argsort(series, kind="stable")], series=np.sort(series)),
    ):
        night, weekend = axis.hours.closures
        assert (night.starts[0], night.minutes, weekend.minutes) == pytest.approx((960, 1050, 3930), abs=3)


def test_gaps_at_random_are_no_closures():
    random = np.random.default_rng(0)
    for days in [3, 7, 14, 21, 60] * 8:
        times = pd.date_range("2023-02-01", periods=24 * days, freq="h")
        outages = np.convolve(random.random(len(times)) < 0.01, np.ones(random.integers(2, 20)), "same") > 0
        uneven = times[0] + pd.to_timedelta(np.sort(random.random(len(times))) * days, "D")
        for some in (times[random.random(len(times)) > random.random() * 0.6], times[~outages], uneven):
            assert TimeAxis.infer(some).clock == "calendar"
        assert TimeAxis.infer(DAYS[:60][random.random(60) > 0.3]).clock == "calendar"


def test_lengths_count_each_closure_at_its_rate():
    times = during(QUARTERS, 10, 16)
    times = times[(times.normalize() != "2024-01-17") & ~((times.normalize() == "2024-01-24") & (hour(times) > 13))]
    axis = TimeAxis.infer(times, "hour")
    assert len(axis.hours.holidays) == 2
    axis = axis.with_hours(axis.hours.at_rates([2 / 18, 3 / 66, 0.5], [0, 0, 0]))
    steps = {
        ("01-08 10:00", "01-08 10:15"): 0.25,
        ("01-08 16:00", "01-09 10:00"): 2,
        ("01-12 15:00", "01-15 11:00"): 1 + 3 + 1,
        ("01-16 16:00", "01-18 10:00"): 2 + 3 + 2,
        ("01-24 13:00", "01-25 10:00"): 1.5 + 2,
        ("06-03 12:00", "06-10 12:00"): 30 + 8 + 3,
    }
    for ends, length in steps.items():
        ends = [f"2024-{end}" for end in ends]
        assert axis.lengths(ends) == pytest.approx(length) and axis.lengths(axis.numbers(ends)) == pytest.approx(length)


@pytest.mark.parametrize("unit", ["hour", "day", "year"])
def test_a_year_on_the_open_clock_is_a_year(unit):
    axis = TimeAxis.infer(during(QUARTERS, 10, 16), unit)
    axis = axis.with_hours(axis.hours.at_rates([0.1, 0.05], [0, 0]))
    assert axis.lengths(["2024-01-08", "2024-01-15"]) * 365.25 / 7 == pytest.approx(axis.units_per_year)


def test_six_trading_days_make_a_longer_year():
    axis = TimeAxis.infer(DAYS[DAYS.day_of_week < 6])
    np.testing.assert_allclose(axis.lengths(DAYS[DAYS.day_of_week < 6]), 5 / 6 / 252)


def test_an_old_config_is_read():
    config = {"origin": "2020-01-01T00:00:00", "zone": None, "unit": "year", "clock": "trading"}
    assert TimeAxis.from_config(config) == TimeAxis(pd.Timestamp("2020"), "year", "trading")


def test_a_cycle_keeps_to_local_time_and_open_hours():
    axis = TimeAxis.infer(new_york().tz_convert("UTC"))
    cycle = Cycle(1.0, 3.3, 60.0, False, np.arange(1, 4), np.zeros(6), variances=np.ones(10))

    def waves(cycle, times):
        return cycle.waves(axis.numbers(pd.DatetimeIndex(times, tz="America/New_York"))).numpy()

    averaged, at_opening = cycle.on(axis, True), cycle.on(axis, False)
    np.testing.assert_allclose(*waves(averaged, ["2024-01-09 11:00", "2024-07-09 11:00"]), atol=1e-9)
    np.testing.assert_allclose(*waves(at_opening, ["2024-01-13 02:00", "2024-01-15 10:00"]), atol=1e-9)
    session = waves(averaged, pd.date_range("2024-01-09 10:00:30", periods=360, freq="min"))
    np.testing.assert_allclose([session.mean(axis=0), *waves(averaged, ["2024-01-09 03:00"])], 0, atol=1e-4)
    tide = Cycle(0.5175, 3.3, 60.0, True, np.arange(1, 4), np.zeros(6), variances=np.ones(10))
    np.testing.assert_allclose(
        waves(tide.on(axis, True), ["2024-07-09 11:00"]), waves(tide, ["2024-07-09 11:00"]), atol=1e-9
    )
