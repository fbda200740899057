import pandas as pd
import pytest

from tfp_markov.summary.display import Section, number


@pytest.mark.parametrize(
    ("value", "beside", "text"),
    [
        (0.123456, None, "0.1235"),
        (12345.678, None, "12,346"),
        (1e-7, None, "1e-07"),
        (1000000.012, 1000000.034, "1,000,000.012"),
        (float("inf"), 1.0, "inf"),
    ],
)
def test_numbers_keep_the_digits_that_tell_them_apart(value, beside, text):
    assert number(value, beside=beside) == text


def test_a_frame_prints_as_aligned_columns():
    frame = pd.DataFrame({"p_value": [0.5, 0.01234567], "passed": [True, False]}, pd.Index(["a", "long"], name="check"))
    assert Section.from_frame("Checks", frame, ["Try this."]).text().splitlines() == [
        "Checks",
        "  check  p value  passed",
        "  a      0.5      yes",
        "  long   0.01235  no",
        "  - Try this.",
    ]


def test_text_stays_text():
    name = "<b>\x1b[2J"
    section = Section(name, [name], [[name]], [name])
    assert "<b>" not in section.html() and section.html().count("&lt;b&gt;") == 4
    assert "\x1b" not in section.text()
