import warnings

import numpy as np
import pandas as pd
import pytest

from tfp_markov.errors import FitWarning, InputError

NOISE = np.random.default_rng(0).normal(size=200)


def text(**columns):
    return pd.DataFrame(columns).rename_axis("t").to_csv()


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (350 + NOISE.cumsum(), "-99.99"),
        (100 * NOISE**2, "-9"),
        (5 * NOISE, "-999"),
        (20 + NOISE, "999.9"),
        (1 + (NOISE > 0), "99"),
        (NOISE, "-32768"),
        (NOISE, "9.96921e+36"),
    ],
)
@pytest.mark.parametrize("rows", [[7], range(7, 150)])
def test_a_code_for_no_value_is_named(read, values, code, rows):
    x = values.astype(float)
    x[rows] = float(code)
    with pytest.raises(InputError) as error:
        read(text(x=x))
    assert f"x is {code} at time 7 (line 9)" in str(error.value) and f"`missing` to {code}," in str(error.value)
    assert read(text(x=x), missing=code).dropped == len(rows)
    assert read(text(x=x), missing="none").x[7] == float(code)


def test_a_second_code_is_named_too(read):
    with pytest.raises(InputError, match="`missing` to -99.9,"):
        read(text(x=[*NOISE, -99.9, -9999]), missing="-9999")


@pytest.mark.parametrize(
    "x", [[49.99] * 9 + [99.99], [19.99] * 9 + [9.99], [*(30 * NOISE), -99.9], range(100), [99] * 5, [*NOISE, -36.98]]
)
def test_real_values_that_look_like_codes_are_kept(read, x):
    assert list(read(text(x=x)).x) == list(x)


@pytest.mark.parametrize("seam", [180, 360])
def test_a_wrapped_angle_is_named(read, seam):
    wrapped = (np.linspace(-1, 1, 200) + NOISE / 10) % 360 + seam - 360
    with pytest.raises(InputError, match=f"location.long goes from .* wraps at {seam}"):
        read(text(**{"location.long": wrapped}))
    with pytest.warns(FitWarning, match=f"wraps at {seam}"):
        read(text(heading=wrapped))


def test_leaps_that_are_no_wrap(read):
    with warnings.catch_warnings(action="error"):
        read(text(lon=np.repeat([179, -179], 100) + NOISE / 10, bird=np.repeat(["a", "b"], 100)), id="bird")
        read(text(lon=np.random.default_rng(0).uniform(-180, 180, 200)))
        read(text(x=60 * NOISE))
        read(text(x=[*(NOISE + 5), 340]))
