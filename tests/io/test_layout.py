import numpy as np
import pandas as pd
import pytest

from tfp_markov.errors import InputError

NAN = np.nan
CORE = pd.DataFrame(
    {"Age": [5, 20, 300, 4000, 4100], "Level": [-391.5, NAN, -3, -39.25, NAN], "Temp": [0.8, 0.7, NAN, 10.5, 0.1]}
)
TABLE = "  Age    Level    Temp\n   10   -391.5    0.80\n   20   -392.1    0.70\n   40   -393.0    0.55\n"


@pytest.mark.parametrize(
    "text",
    [
        CORE.to_string(index=False, na_rep=""),
        CORE.to_string(index=False, na_rep="", col_space=12).replace("\n", "\r\n"),
        CORE.to_csv(index=False, sep=" "),
        "".join(f"{a:<8}{b:<9}{c}\n".replace("nan", "   ") for a, b, c in [CORE.columns, *CORE.to_numpy()]),
    ],
    ids=["right", "wide", "one space", "left"],
)
def test_a_blank_between_spaces_stays_in_its_column(read, text):
    np.testing.assert_array_equal(read(text, time="age", values=["level", "temp"]).x, CORE[["Level", "Temp"]])


def test_a_blank_far_down_or_all_the_way(read):
    rows = [f"{t:6}{'' if t == 1500 else t / 2:>9}{'':8}{-t:8}" for t in range(2000)]
    data = read("\n".join(["     t        a       b       c", *rows]), values=["a", "b", "c"])
    np.testing.assert_array_equal(data.x[1499:1501], [[749.5, NAN, -1499], [NAN, NAN, -1500]])


def test_names_of_several_words_stand_over_their_columns(read):
    text = TABLE.replace("  Age    Level    Temp", "Age BP   Level   Air T")
    assert list(read(text, time="age bp", values="level").x) == [-391.5, -392.1, -393]
    assert list(read(text, time="age bp", values="air t").x) == [0.8, 0.7, 0.55]


def test_a_blank_with_no_place_is_an_error(read):
    with pytest.raises(InputError, match="Line 3 has 2 of 3 cells"):
        read("t a b\n1 2.5 3\n20 4\n300 1 2", values="a")
    assert list(read("t a note\n1 2.5 new\n20 4\n300 1 old", values="a").x) == [2.5, 4, 1]


@pytest.mark.parametrize(
    "prose",
    [
        "A core\nThe Age of each slice and its Level are below\nLevel was measured twice\n\n",
        "Time is given as Age in years\nLevel per mille\n",
        "Notes\n1. The core was drilled in 1993 to 3053 m\n2. Age is in years\n\n",
        "# Age is in years, and Level in per mille\n#\n#",
    ],
)
def test_prose_is_no_header(read, prose):
    data = read(prose + TABLE, time="Age", values="Level")
    assert (list(data.t), list(data.x)) == ([10, 20, 40], [-391.5, -392.1, -393])


@pytest.mark.parametrize(
    "header",
    [
        '"Plot Title: shed"\n"#","Date Time, GMT+01:00","Temp, C",RH',
        'Shed\n#,Date,"Temp, C",RH',
        '# made by a logger\n#No,Date,"Temp, C",RH\n#,,deg,%\n#-----',
    ],
)
def test_a_header_may_start_like_a_comment(read, header):
    data = read(header + "\n1,06/21/23 01:00:00 PM,20.0,50.0\n2,06/21/23 02:00:00 PM,20.3,49.3", values="Temp, C")
    assert (data.columns, list(data.x), data.index[1].hour) == (["Temp, C"], [20, 20.3], 14)


@pytest.mark.parametrize("months", [12, 1200])
@pytest.mark.parametrize(
    "second",
    ["\n Annual\n,Market\n2019,1", "\n,Market\n2019,1", "Equal weights,\n,Market\n192001,1", ",Size\n192001,1"],
)
def test_a_second_table_is_named(read, months, second):
    rows = "".join(f"{month:%Y%m},0.5\n" for month in pd.date_range("1920", periods=months, freq="MS"))
    line = months + 2 + second.startswith("\n")
    with pytest.raises(InputError, match=f"second table starts on line {line}"):
        read(",Market\n" + rows + second, time="column 1", values="Market", date_format="number")


@pytest.mark.parametrize(
    "times",
    [
        [f"3/{day}/20" for day in range(10, 22)],
        [f"{day}.03.2020" for day in range(10, 22)],
        list(pd.date_range("2020", periods=12, freq="MS").strftime("%b")),
        [f"Q{quarter}" for quarter in range(1, 5)],
        [f"{hour:02}:00" for hour in range(24)],
        [str(year) for year in range(1960, 2000, 5)],
    ],
)
@pytest.mark.parametrize("labels", [("North", "South", "West"), (2001, 2002, 2003)])
@pytest.mark.parametrize("options", [{}, {"time": "date"}])
def test_times_across_the_columns_are_named(read, times, labels, options):
    frame = pd.DataFrame(np.random.default_rng(0).random((3, len(times))), labels, times).rename_axis("Key")
    with pytest.raises(InputError, match=f"from '{times[0]}' to '{times[-1]}', but times must run down the rows"):
        read(frame.to_csv(), **options)


def test_one_month_of_each_year_can_be_read(read):
    assert list(read("Year,Jan,Feb,Mar,Apr\n2001,1,2,3,4\n2002,5,6,7,8", values="feb").x) == [2, 6]


def test_a_header_again_starts_a_table_or_the_next_series(read):
    with pytest.raises(InputError, match="second table starts on line 5"):
        read("t,x\n1,5\n2,6\n\nt,x\n1,7\n2,8")
    assert list(read("t,id,x\n1,1,5\n2,1,6\nt,id,x\n1,2,7\n2,2,8", id="id").x) == [5, 6, 7, 8]


@pytest.mark.parametrize(
    "text",
    [
        '"t" "a" "x"\n"1" 5 0 1.5\n"2" 6 0 2.5',
        "   a    x\nt\n5  0  1.5\n6  0  2.5",
        "# STN  LON\n# t,a,x\n#\n5,0,1.5\n6,0,2.5",
        "lat,lon,height,zone\n52.5,13.4,38,GMT\n\nt,x\n5,1.5\n6,2.5",
    ],
    ids=["R", "pandas", "comments", "metadata"],
)
def test_headers_as_programs_write_them(read, text):
    data = read(text, values="x")
    assert (list(data.t), list(data.x)) == ([5, 6], [1.5, 2.5])
