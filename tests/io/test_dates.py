import pandas as pd
import pytest

from tfp_markov.errors import InputError


def column(name, cells):
    return pd.DataFrame({name: cells, "x": range(len(cells))}).to_csv(index=False)


@pytest.mark.parametrize("spelling", ["%d-%b-%y", "%d %B %y", "%d%b%y", "%b %d, %y", "%a %d-%b-%y %H:%M", "%m/%d/%y"])
@pytest.mark.parametrize(("first", "last"), [(1972, 2021), (1954, 2021), (1990, 2050)])
def test_two_digit_years(read, spelling, first, last):
    dates = pd.date_range(f"{first}-02-14", f"{last}-12-31", freq="97D")
    for options in ({}, {"date_format": spelling}):
        assert list(read(column("d", dates[::-1].strftime(spelling)), **options).index) == list(dates)


@pytest.mark.parametrize("years", [range(1955, 1990), range(1910, 2020)])
@pytest.mark.parametrize("way", [1, -1])
def test_short_years_run_on_from_68_to_69(read, years, way):
    assert list(read(column("d", [f"14-Feb-{year % 100:02}" for year in years[::way]])).index.year) == list(years)


def test_a_century_out_of_order_is_an_error(read):
    with pytest.raises(InputError, match="century is unclear"):
        read(column("d", [f"14-Feb-{year % 100:02}" for year in (1930, *range(1910, 2020))]))


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S %Z", "%m/%d/%Y %I:%M %p %Z", "%a %b %d %H:%M:%S %Z %Y"])
@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Paris"])
def test_zones_by_their_abbreviations(read, spelling, zone):
    times = pd.date_range("2024-01-15 09:30", periods=12, freq="493h", tz=zone)
    assert (read(column("d", times.strftime(spelling))).index == times).all()
    assert read(column("d", times[:2].strftime(spelling))).index[0].hour == 9


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_times(read, per_second):
    counts = [1705311000 * per_second, 1705311000 * per_second + 1]
    data = read(column("open_time", counts))
    assert data.index[0] == pd.Timestamp("2024-01-15 09:30")
    assert data.index[1] - data.index[0] == pd.Timedelta(10**9 // per_second, "ns")
    assert str(read(column("t", counts), timezone="America/New_York").index[0]) == "2024-01-15 04:30:00-05:00"
    assert list(read(column("t", counts), date_format="number").index) == counts
    with pytest.raises(InputError, match="Unix time. Set `date_format` to 'unix.*' or 'number'"):
        read(column("age", counts))


def test_numbers_that_are_no_unix_times(read):
    assert list(read(column("time", [0, 1_700_000_000])).index) == [0, 1_700_000_000]
    assert list(read(column("time", [2023020123, 2023020200])).index.hour) == [23, 0]


@pytest.mark.parametrize(
    ("cell", "date_format", "time"),
    [
        ("2024-01-15 09:30:00 GMT+1", None, "2024-01-15 09:30:00+01:00"),
        ("15 Jan 2024 9:30 AM UTC-3:30", None, "2024-01-15 09:30:00-03:30"),
        ("Mon Jan 15 2024 09:30:00 GMT+0100 (Central European Standard Time)", None, "2024-01-15 09:30:00+01:00"),
        ("Mon Jan 15 00:00:00 +0100 2024", None, "2024-01-15 00:00:00+01:00"),
        ("Mon Jan 15 00:00:00 +0100 2024", "%a %b %d %H:%M:%S %z %Y", "2024-01-15 00:00:00+01:00"),
        ("15-01-2024 00:00 +0100", "%d-%m-%Y %H:%M %z", "2024-01-15 00:00:00+01:00"),
        ("2024-01-15-05:00", "%Y-%m-%d%z", "2024-01-15 00:00:00-05:00"),
    ],
)
def test_offsets(read, cell, date_format, time):
    assert str(read(column("d", [cell]), time="d", date_format=date_format).index[0]) == time


def test_daily_stamps_keep_their_days_unless_a_zone_is_given(read):
    text = column("d", ["2020-03-27 00:00+0100", "2020-03-30 00:00+0200"])
    assert list(read(text, date_format="%Y-%m-%d %H:%M%z").index.day) == [27, 30]
    assert list(read(text, timezone="UTC").index.hour) == [23, 22]


@pytest.mark.parametrize(
    ("text", "time", "expected"),
    [
        ("YEAR,MO,DY,x\n2020,2,3,1", None, "2020-02-03"),
        ("x,day,month,year\n1,3,2,2020", ["day", "month", "year"], "2020-02-03"),
        ("year,doy,hour,x\n2020,34,5,1", None, "2020-02-03 05:00"),
        ("year,quarter,x\n2020,2,1", ["year", "quarter"], "2020-04-01"),
        ("year,week,x\n2020,6,1", None, "2020-02-03"),
        ("week,x\n2020-W06,1", None, "2020-02-03"),
        ("d,h,x\n20200203,013000,1", ["d", "h"], "2020-02-03 01:30"),
        ("d,h,x\n2020-02-03,01:30:00 GMT+1,1", None, "2020-02-03 01:30+01:00"),
        ("stamp x\n2020-02-03 01:30 1", "stamp", "2020-02-03 01:30"),
        ("open,x,open_time\n3,1,1705311000", None, "2024-01-15 09:30"),
    ],
)
def test_dates_in_parts(read, text, time, expected):
    assert read(text, time=time, values="x").index[0] == pd.Timestamp(expected)


def test_months_after_a_point(read):
    months = pd.date_range("1871", periods=30, freq="MS")
    assert list(read(column("Date", months.strftime("%Y.%m").astype(float))).index) == list(months)
    decimal_years = [1871 + step / 100 for step in range(200)]
    assert list(read(column("Date", decimal_years)).index) == decimal_years


def test_a_year_among_months_is_named(read):
    with pytest.raises(InputError, match="'2020' on line 5, which is no date"):
        read(column("d", [202010, 202011, 202012, 2020]), time="d")


@pytest.mark.parametrize("odd", ["16 Jan 2024 9 AM UTC", "16 Jan 2024 9 AM GMT+1"])
def test_an_offset_in_an_unknown_spelling_is_named(read, odd):
    with pytest.raises(InputError, match="line 3"):
        read(column("d", ["15/01/24 09:00", odd]))
    with pytest.raises(InputError, match="line 2"):
        read(column("d", ["16 Jan 2024 9 AM GMT+1"]))


def test_compact_iso_times_keep_their_zone(read):
    assert str(read(column("d", ["20240115T093000Z"])).index[0]) == "2024-01-15 09:30:00+00:00"
