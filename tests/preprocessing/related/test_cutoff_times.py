"""Where the cutoffs lie."""

import pandas as pd
import pytest

from prefect_tensorflow import InvalidSpecError
from prefect_tensorflow.preprocessing.related.cutoffs import boundaries
from prefect_tensorflow.spec.durations import Duration


def cutoffs(every, first, last):
    times = boundaries(Duration(every), pd.Timestamp(first).timestamp(), pd.Timestamp(last).timestamp())
    return [str(time).removesuffix(" 00:00:00") for time in pd.to_datetime(times, unit="s")]


@pytest.mark.parametrize(
    ("every", "first", "last", "expected"),
    [
        ("1mo", "2024-01-01", "2024-03-01", ["2024-01-01", "2024-02-01", "2024-03-01"]),
        ("3mo", "2024-01-02", "2024-09-30", ["2024-04-01", "2024-07-01"]),
        ("1y", "1950-05-13", "1952-12-31", ["1951-01-01", "1952-01-01"]),
        ("1w", "2024-01-03", "2024-01-16", ["2024-01-08", "2024-01-15"]),
        ("12h", "2024-01-01 01:00", "2024-01-02 01:00", ["2024-01-01 12:00:00", "2024-01-02"]),
        ("1mo", "2024-05-02", "2024-03-01", []),
    ],
)
def test_cutoffs_lie_on_the_calendars_boundaries(every, first, last, expected):
    assert cutoffs(every, first, last) == expected


def test_more_data_at_either_end_moves_no_cutoff():
    assert set(cutoffs("10d", "2024-02-03", "2024-06-01")) < set(cutoffs("10d", "2023-11-20", "2024-08-09"))
    assert list(boundaries(Duration("5"), 3, 16)) == [5, 10, 15]


def test_far_too_many_cutoffs_are_an_error():
    with pytest.raises(InvalidSpecError, match="from 1900-01-01 to 2024-01-01"):
        cutoffs("1d", "1900-01-01", "2024-01-01")
