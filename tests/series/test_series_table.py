"""Series in a table, and the windows that are cut from them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from series_tables import COUNTING, rows_of, seconds, table_of

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.series.windows import HoldOut
from prefect_tensorflow.spec.durations import Duration

HOURLY = Frequency(step=Duration("1h"))


def test_two_rows_for_a_period_are_refused_with_the_way_to_add_them_up():
    days = seconds(["2024-01-01", "2024-01-02", "2024-01-02", "2024-01-03"])
    with pytest.raises(InvalidDataError, match=r'two rows of the series with id "0001" for 2024-01-02\..* GROUP BY'):
        SeriesTable.of(rows_of([days[:2], days]), Frequency(step=Duration("1d")), "missing")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Sydney"])
def test_local_clocks_lack_an_hour_in_spring_and_have_one_twice_in_autumn(zone):
    clocks = pd.date_range("2023-01-01", "2024-01-01", freq="h", tz=zone).tz_localize(None)
    table = SeriesTable.of(rows_of([seconds(clocks)], [np.arange(len(clocks))]), HOURLY, "missing")
    values = table.values(np.array([0]), np.arange(table.first[0], table.last[0] + 1)[None])[0]
    assert np.isnan(values).sum() == 1
    assert values[values % 1 == 0.5].tolist() == [np.flatnonzero(clocks.duplicated())[0] - 0.5]


def test_an_hour_that_no_clock_repeats_is_refused():
    with pytest.raises(InvalidDataError, match=r"two rows .* for 2023-06-04 02:00:00"):
        SeriesTable.of(rows_of([seconds(["2023-06-04 01:00", *["2023-06-04 02:00"] * 2])]), HOURLY, "missing")


@pytest.mark.parametrize(("gaps", "absent"), [("zero", 0), ("missing", np.nan)])
def test_a_gap_has_its_value_only_after_the_first_row_and_an_empty_target_stays_missing(gaps, absent):
    table = SeriesTable.of(rows_of([np.array([5, 2, 4])], [np.array([7, 3, np.nan])]), COUNTING, gaps)
    values = table.values(np.array([0]), np.arange(1, 7)[None])
    np.testing.assert_array_equal(values, [[np.nan, 3, absent, np.nan, 7, absent]])


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(1, 12), st.booleans())
def test_the_test_windows_cover_each_held_out_value_once(seed, horizon, test, by_calendar):
    random = np.random.default_rng(seed)
    values = [1000 * number + np.arange(random.integers(30, 40), dtype=float) for number in range(4)]
    table, hold_out = table_of(values), HoldOut(end=35 if by_calendar else None, validation=5, test=test)
    truths = hold_out.test_windows(table, horizon).truths(table, horizon)
    expected = [own[36 - test : 36] if by_calendar else own[-test:] for own in values]
    np.testing.assert_array_equal(truths[~np.isnan(truths)], np.concatenate(expected))
    validated = hold_out.validation_windows(table, horizon).truths(table, horizon)
    assert not np.isin(validated, truths).any()
