import json

import numpy as np
import pandas as pd
import pytest

from tfp_markov.data import Trajectory, as_trajectory
from tfp_markov.data.steps import inner_blanks
from tfp_markov.errors import InputError

nan = np.nan


def panel():
    t = pd.to_datetime(["2020-01-03", "2020-01-02", "2020-01-01", None, "2020-01-01", "2020-01-04", "2020-01-01"])
    x = pd.DataFrame({"a": [1, 2, 3, 4, nan, nan, 7], "b": [1, nan, 3, 4, nan, nan, 7]})
    return Trajectory(t.tz_localize("Asia/Tokyo"), x, list("pqpprqp"), {"z": [1, 2, 3, 4, nan, 6, 7]})


def test_rows_are_sorted_stably_and_missing_ones_counted():
    data = panel()
    np.testing.assert_array_equal(data.x, [[3, 3], [7, 7], [1, 1], [2, nan]])
    np.testing.assert_array_equal(data.covariates[:, 0], [3, 7, 1, 2])
    np.testing.assert_allclose(data.t * 365.25, [0, 0, 2, 1])
    assert (len(data), data.dropped, data.ids, list(data.series)) == (4, 3, ["p", "q"], [0, 0, 0, 1])
    assert data.where(3) == "on 2020-01-02 (row 1, series q)"


def test_parts_keep_their_axis_and_row_numbers():
    data = Trajectory(np.arange(6), np.arange(6.0)[:, None])
    assert data.x.shape == (6,) and data.columns == ["x"] and data.covariates.shape == (6, 0)
    assert data[1:][::2].where(1) == data[data.t > 2].where(0) == "at time 3 (row 3)"
    assert panel()[2:].t[0] == panel().t[2]


def test_on_counts_from_the_other_origin():
    early = Trajectory(["2020-01-01", "2020-01-02"], [1, 2], unit="hour")
    late = Trajectory(["2020-01-03", "2020-01-04"], [1, 2])
    assert list(late.on(early.axis).t) == [48, 72]
    assert late.t[0] == 0 and early.on(early.axis) is early


@pytest.mark.parametrize("dtype", ["float64", "int64", "datetime64[s]", "timedelta64[s]"])
@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: pd.Series(array, copy=False)])
def test_later_changes_to_the_input_do_not_reach_it(dtype, wrap):
    t, x = np.arange(3).astype(dtype), np.arange(3.0)
    data = Trajectory(wrap(t), wrap(x), covariates=wrap(x))
    before, numbers = data.to_frame().copy(), data.t.copy()
    t[0], x[0] = t[2], 9
    assert data.index[0] != data.index[2] and (data.t == numbers).all()
    pd.testing.assert_frame_equal(data.to_frame(), before)


@pytest.mark.parametrize("data", [panel(), Trajectory([0.5, 1], [1, 2]), Trajectory(pd.to_timedelta([1, 2]), [1, 2])])
def test_arrays_round_trip(data):
    config, arrays = data.to_arrays()
    assert all(array.dtype.kind in "if" for array in arrays.values())
    loaded = Trajectory.from_arrays(json.loads(json.dumps(config)), arrays)
    pd.testing.assert_frame_equal(loaded.to_frame(), data.to_frame())
    assert (loaded.axis, loaded.where(1), repr(loaded)) == (data.axis, data.where(1), repr(data))


def test_pandas_and_pairs():
    frame = pd.DataFrame({"price": [1.0, 2, 3], "Date": pd.date_range("2020-01-01", periods=3)})
    series = frame.set_index("Date")["price"]
    for given in [
        (frame,),
        (frame.astype({"Date": "str"}),),
        (series,),
        (series.index, series),
        ((frame.Date, series),),
    ]:
        pd.testing.assert_frame_equal(as_trajectory(*given).to_frame(), series.to_frame(), check_freq=False)
    assert list(as_trajectory(frame[["price"]]).t) == [0, 1, 2]


def test_other_marks_for_missing():
    for x in (np.ma.masked_equal([1, 0, 3], 0), [1, None, 3], pd.array([1, pd.NA, 3]), pd.Series([1, pd.NA, 3])):
        assert list(Trajectory([0, 1, 2], x).t) == [0, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1, np.inf]), r"x is infinite at time 2 \(row 1\)"),
        (([1, np.inf], [1, 2]), r"time is infinite.*row 1"),
        (([1, 2], [1, "a"]), r"'a' at time 2 \(row 1\)"),
        (([1, 2], [1, 1j]), "not a real number"),
        (([1, 2], pd.date_range("2020", periods=2)), "not a real number"),
        (([1, 2], [1, 2, 3]), "there are 2 times"),
        (([1, 2], [[1], [2, 3]]), "different lengths"),
        (([[1, 2], [3, 4]], [1, 2]), "shape"),
        (([], []), "No row"),
        (([1, 2], [nan, nan]), "No row"),
        (([1, 2], [1, 2], ["a", None]), "id is missing.*row 1"),
        (([1, 2], [1, 2], None, {"z": [nan, 1]}), "covariate z is missing.*row 0"),
        ((["2020-01-01", "soon"], [1, 2]), "'soon' in row 1"),
        ((["03/04/2020", "04/05/2020"], [1, 2]), "day or the month"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        Trajectory(*arguments)


def test_blanks_are_placed_in_the_steps_of_their_own_series():
    rows = [("a", 0, None), ("a", 1, 1), ("a", 3, None), ("a", 2, None), ("a", 2, None), ("a", 4, 1), ("a", 4, None)]
    rows += [("a", 5, None), ("c", 2, None), ("b", 1, None), ("b", 6, 1), ("b", 7, None), ("b", 8, 1), ("b", 9, None)]
    ids, t, x = zip(*rows)
    data = Trajectory(t, np.array(x, float), ids)
    places, ends = inner_blanks(data)
    assert list(data.blanks.iloc[places].items()) == [(2, "a"), (3, "a"), (7, "b")]
    assert (places[0], ends.tolist()) == (2, [1, 1, 3])
