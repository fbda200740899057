"""Parquet files and workbooks, whose cells have types."""

from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tfp_markov.errors import InputError
from tfp_markov.io import read_csv, read_parquet

DAYS = pd.DatetimeIndex(["2024-01-15", "2024-01-16", "2024-02-01"])
RATES = [1.094, 1.1, 1234.567]
SECONDS = DAYS.as_unit("s").asi8


@pytest.mark.parametrize(
    "times",
    [
        [20240115, 20240116, 20240201],
        SECONDS,
        SECONDS * 10**9,
        pa.array(map(Decimal, ["20240115", "20240116", "20240201"])),
        DAYS.date,
        ["15/01/2024", "16/01/2024", "01/02/2024"],
        pa.array(DAYS.strftime("%Y-%m-%d")).dictionary_encode(),
        pa.array(pd.Series(DAYS.to_period("D"))),
    ],
)
@pytest.mark.parametrize("values", [RATES, [Decimal(str(rate)) for rate in RATES], list(map(str, RATES))])
def test_both_readers_agree_on_parquet(tmp_path, times, values):
    others = {"tags": [["a"], [], None], "key": [b"\xff", b"a", None], "nothing": [None] * 3}
    pyarrow.parquet.write_table(pa.table({"Date": times, "Rate": values} | others), path := tmp_path / "a.parquet")
    for data in (read_csv(path), read_parquet(path).collect(), read_parquet(path, "date", "rate").collect()):
        assert (list(data.index), list(data.x), data.columns) == (list(DAYS), RATES, ["Rate"])


def test_parquet_numbers_that_only_look_like_dates(tmp_path):
    pd.DataFrame({"date": [45306, 45307, 45323], "x": RATES}).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(InputError, match="`date_format` to 'excel' or 'number'"):
        read_parquet(path)
    assert list(read_parquet(path, date_format="excel").collect().index) == list(DAYS)
    assert list(read_parquet(path, date_format="number").collect().index) == [45306, 45307, 45323]


@pytest.fixture
def sheet(tmp_path):
    def sheet(*rows, **options):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return read_csv(tmp_path / "a.xlsx", **options)

    return sheet


def test_typed_numbers_keep_their_values_beside_text(sheet):
    assert list(sheet(["t", "x"], [1, 1.094], [2, "1,1"], [3, "1.234,567"]).x) == RATES
    assert list(sheet(["t", "x", "y"], [1, 1.094, "1,5"], [2, 1.101, "2,5"], values="x").x) == [1.094, 1.101]
    rows = ["t", "x"], [1, 1.5], [2, "1,094"]
    assert list(sheet(*rows, decimal=",").x) == [1.5, 1.094]
    with pytest.raises(InputError, match="line 3.*`decimal`"):
        sheet(*rows)


def test_typed_dates_beside_text_and_times_of_day(sheet):
    rows = ["d", "x"], [date(2024, 1, 15), 1], ["16.01.24", 2], [datetime(2024, 2, 1), 3]
    assert list(sheet(*rows).index) == list(sheet(*rows, date_format="%d.%m.%y").index) == list(DAYS)
    assert sheet(["d", "h", "x"], [date(2024, 1, 15), time(9, 30), 1]).index[0] == pd.Timestamp("2024-01-15 09:30")
