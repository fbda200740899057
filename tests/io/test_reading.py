import gzip

import numpy as np
import pandas as pd
import pytest

from tfp_markov.errors import InputError
from tfp_markov.io import read_csv, table

DATES = pd.DatetimeIndex(["2020-01-10", "2020-01-13", "2020-02-03"])
PRICES = [1234.5, -2.25, 3.0]
ROWS = "2020-01-10,1234.5\n2020-01-13,-2.25\n2020-02-03,3\n"
FRAME = pd.DataFrame({"Date": DATES, "Price": PRICES})


def check(data):
    assert list(data.index) == list(DATES) and list(data.x) == PRICES


@pytest.mark.parametrize(
    ("text", "first_line"),
    [
        ("Date,Price\n" + ROWS, 2),
        (("Date,Price\n" + ROWS).replace("\n", "\r"), 2),
        ('Prices, daily\n\n# a "note\nDate , PRICE \n' + ROWS + "\nTotal,1235.25\nSource: an exchange, 2020\n", 5),
        ("Exported,2024-05-06\nRows,3\nDate,Price\n" + ROWS, 4),
        ("Group,Quotes\nDay,Price\n" + ROWS, 3),
        ("Date,Price\n,USD\n" + ROWS.replace("\n", "\n# note\n,\nDate,Price\n", 1), 3),
        ("Field,Price,Open\nTicker,A,A\nDate,,\n" + ROWS.replace("\n", ",7\n"), 4),
        ("sep=;\nDate;Price\n10.01.2020;1.234,5\n13.01.2020;-2,25\n03.02.2020;3\n", 3),
        (
            '\ufeff"";Price;Flags\n"";A, B;\nPlaces;4;\n2020-01-09;.;None\n' + ROWS.replace(",", ";").replace(".", ","),
            5,
        ),
        ('Date, Price\n2/3/2020, $3\n1/13/2020, ($2.25)\n1/10/2020, "$1,234.50"\n', 4),
        ("Price\tDate\n1 234,5\t10 Jan 2020\n−2,25\t13 Jan 2020\n3\t3 Feb 2020\n", 2),
        ("# Date Price\n  20200110   1234.5\n  20200113  -2.25\n  20200203  3e0\n", 2),
        ('Date,Note,Price\n2020-01-09,"two\nlines",NA\n' + ROWS.replace(",", ",,"), 4),
    ],
)
def test_layouts(read, text, first_line):
    data = read(text, values="price")
    check(data)
    assert data.where(0) == f"on 2020-01-10 (line {first_line})"


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%y", "%b %d, %Y", "%A, %d %B %Y", "%d%b%Y"]
    + ["%Y%m%d", "%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%S.%f", "%a %d/%m/%Y", "%Y%m%d %H%M%S"],
)
def test_date_spellings(read, spelling):
    check(read(FRAME.to_csv(index=False, date_format=spelling)))


@pytest.mark.parametrize(
    ("text", "options", "times"),
    [
        ("d,x\n2020Q1,1\n2020 Q2,2", {}, ["2020-01-01", "2020-04-01"]),
        ("d,x\n2020M01,1\n2020M02,2", {}, ["2020-01-01", "2020-02-01"]),
        ("d,x\nJan 2020,1\nFeb 2020,2", {}, ["2020-01-01", "2020-02-01"]),
        ("d,x\n01/2020,1\n02/2020,2", {}, ["2020-01-01", "2020-02-01"]),
        ("d,x\nJan-20,1\nFeb-20,2", {"time": "d", "date_format": "%b-%y"}, ["2020-01-01", "2020-02-01"]),
        ("d,x\n03/04/2020,1", {"dayfirst": True}, ["2020-04-03"]),
        ("d,x\n03/04/2020,1", {"dayfirst": False}, ["2020-03-04"]),
        ("date,x\n43831.5,1", {"date_format": "excel"}, ["2020-01-01 12:00"]),
        ("t,x\n1577836800,1", {"date_format": "unix"}, ["2020-01-01"]),
        ("Date,Time,x\n2020-01-01,9:30,1", {}, ["2020-01-01 09:30"]),
        ("t,x\n31.01.2020 23:00,1\n31.01.2020 24:00,2", {}, ["2020-01-31 23:00", "2020-02-01"]),
        ("Year,Month,x\n2020,2,1", {"time": ["year", "month"]}, ["2020-02-01"]),
        ("t,x\n2020-03-29 01:00+01:00,1\n2020-03-29 03:00+02:00,1", {}, ["2020-03-29 00:00Z", "2020-03-29 01:00Z"]),
        ("t,x\n2020-03-27 00:00+01:00,1\n2020-03-30 00:00+02:00,1", {}, ["2020-03-27", "2020-03-30"]),
    ],
)
def test_times(read, text, options, times):
    assert list(read(text, **options).index) == list(pd.DatetimeIndex(times))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("day", ["2020-03-28", "2020-10-24"])
def test_daylight_saving_leaves_even_steps(read, day, order):
    times = pd.date_range(day, periods=200, freq="15min", tz="Europe/Brussels")
    rows = [f'"{time:%d.%m.%Y %H:%M} - {time:%d.%m.%Y %H:%M}","{value}"' for value, time in enumerate(times)]
    data = read("\n".join(['"MTU (CET)","Price"', *rows[::order], '"29.03.2020 02:00 - 29.03.2020 02:15",""']))
    assert (data.index == times).all() and list(data.x) == list(range(200)) and data.dropped == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read(("Date,Größe €\n" + ROWS).encode(encoding)).columns == ["Größe €"]


def test_other_encodings_are_an_option(read):
    assert read(("Date,Цена\n" + ROWS).encode("cp1251"), encoding="cp1251").columns == ["Цена"]


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip", "xlsx", "parquet"])
def test_formats(tmp_path, suffix):
    frame = FRAME.set_index("Date")
    path = tmp_path / f"data.{suffix}"
    {"xlsx": frame.to_excel, "parquet": frame.to_parquet}.get(suffix, frame.to_csv)(path)
    check(read_csv(path))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_csv(path)


def test_sheets(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        FRAME.head(1).to_excel(book, sheet_name="Old")
        FRAME.to_excel(book, sheet_name="New", startrow=3, startcol=1, index=False)
    with pytest.raises(InputError, match="`sheet` to one of Old, New"):
        read_csv(tmp_path / "book.xlsx")
    data = read_csv(tmp_path / "book.xlsx", sheet="new")
    check(data)
    assert "line 5" in data.where(0)


@pytest.mark.parametrize("interruption", ["", "\n", "# a, b\n", ",\n", "t,x\n"])
@pytest.mark.parametrize("footer", ["", "\nMean,0\n"])
def test_long_files_keep_their_values_and_lines(read, interruption, footer):
    x = np.random.default_rng(0).normal(size=3000)
    rows = [f"{time},{value}\n" for time, value in enumerate(x)]
    data = read("Title\n\nt,x\n" + "".join(rows[:2000]) + interruption + "".join(rows[2000:]) + footer)
    np.testing.assert_array_equal(data.x, x)
    assert data.where(2999) == f"at time 2999 (line {3003 + bool(interruption)})" and data.dropped == 0


def test_columns_that_need_no_names(read):
    for text in (",times,accel\n1,2.4,0\n2,2.6,-1\n", "age,sbp\n2.6,-1\n2.4,0\n", "2.4,0\n2.6,-1\n"):
        data = read(text)
        assert (list(data.t), list(data.x)) == ([2.4, 2.6], [0, -1])


def test_names_from_several_header_rows(read):
    data = read("Price,Close,Open\nTicker,A,A\nDate,,\n2020-01-02,1,2", time="price", values="close")
    assert (data.time_name, data.columns) == ("Date", ["Close"])
    assert read("Price,Close,Close\nTicker,A,B\nDate,,\n2020-01-02,1,2", values="close b").x == [2]


def test_series_covariates_and_missing_marks(read):
    text = "t,Track Id,x,y,z\n1,NA,1,-999.0,5\n1,007,2,3,6\n0,NA,gap,gap,7\n"
    data = read(text, id="trackid", values=["x", "y"], covariates="z", missing=["-999", "gap"])
    np.testing.assert_array_equal(data.x, [[1, np.nan], [2, 3]])
    assert (data.ids, data.covariates.tolist(), data.dropped) == (["NA", "007"], [[5], [6]], 1)


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("t;x\n1;1.234", {"decimal": ","}, 1234),
        ("t;x\n1;1.234", {"decimal": "."}, 1.234),
        ("t;x;y\n1;1.234;0,5", {}, 1234),
        ("t,x\n1,1.234", {}, 1.234),
        ("t,x\n1,1.5%", {}, 1.5),
    ],
)
def test_numbers(read, text, options, value):
    assert read(text, values="x", **options).x == [value]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("d,x\n03/04/2020,1\n04/04/2020,2", {}, "line 2.*`dayfirst`"),
        ("d,x\n13/04/2020,1\n14/04/2020,1\n04/15/2020,2", {}, "line 4.*other way round"),
        ("d,x\n13/04/2020,1", {"dayfirst": False}, "line 2.*cannot be read as a time"),
        ("d,x\n20-01-13,1\n20-01-14,2", {}, "year could come first"),
        ("d,x\nsoon,1.5\n2020-02-28,1.25\n2020-03-02,2.5", {}, "'soon' on line 2"),
        ("d,x\n2020-02-28,1\n2020-02-30,2", {}, "'2020-02-30' on line 3"),
        ("d,x\n2020-02-28,1\nsoon,2\n2020-03-02,2", {}, "'soon' on line 3"),
        ("d,x\n2020-02-28 10:00Z,1\n2020-02-29 10:00,2", {}, "line 3.*no offset"),
        ("t,x\n?1,1\n2,1\n3,1", {}, r"'\?1' on line 2"),
        ("date,x\n43831,1", {}, "`date_format` to 'excel'"),
        ("t,x\n1,0.1\n2,?0.2\n3,0.3", {}, r"'\?0.2' on line 3.*`missing`"),
        ("t,x\n1,0.1\n2,5%\n3,0.3", {}, "'5%' on line 3"),
        ("t;x\n1;0,1\n2;0.2\n3;0,3", {}, "'0.2' on line 3"),
        ('t,x\n1,"1,234"\n2,987', {}, "line 2.*`decimal`"),
        ("t;x\n1;1.234\n2;987", {}, "line 2.*`decimal`"),
        ("t,x\n1,0,5\n2,0,7", {}, "line 2 has 3 cells"),
        ("t,x\n1,5\n2,6\n3,1,234", {}, "line 4 has 3 cells"),
        ('t,x,note\n1,5,"a\n2,6,b\n3,7,c', {}, "line 2.*quote"),
        ("t,a,b\n1,2,3", {}, "'a', 'b'. Set `values`"),
        ("t,a,a\n1,2,3", {"values": "a"}, "'column 2'.*'column 3'"),
        ("t,a\n1,2", {"values": "b"}, "no column 'b'.*'t', 'a'"),
        ("t,a\n1,2", {"time": "t", "values": "t"}, "twice"),
        ("t,x\n2020-03-29 02:30,1", {"timezone": "Europe/Paris"}, "line 2.*skips"),
        ("t,x\n2020-03-29 02:30,1", {"timezone": "Mars"}, "no time zone"),
        ("t,x\n1,2", {"encoding": "nonsense"}, "`encoding`"),
        ("t,x\n２,1\n３,4", {}, "line 2.*not a number"),
        ("Date,a\n2020-01-02,1\n\nDate,b\n2020-01-02,100", {}, "line 4"),
        ("x\n1,5\n2,5", {}, "line 2 has 2 cells"),
        ("time,x\n23:30,1\n00:30,2\n01:30,3", {}, "line 3.*midnight"),
        ("t,x\n2020-01-03 10:00+99:99,2", {}, "cannot be read"),
        ("t,x\n", {}, "no rows"),
        ("", {}, "no rows"),
    ],
)
def test_doubts_are_errors(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_size_limit_also_holds_after_unpacking(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_BYTES", 1000)
    for content, name in (((ROWS * 50).encode(), "data.csv"), (gzip.compress((ROWS * 50).encode()), "data.csv.gz")):
        with pytest.raises(InputError, match="limit"):
            read(content, name)


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="absent.csv cannot be read"):
        read_csv(tmp_path / "absent.csv")
