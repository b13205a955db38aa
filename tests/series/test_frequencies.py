"""The inferred calendar continues pandas's date ranges, and irregular times are refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from series_tables import rows_of, seconds

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.series.inference.frequencies import frequency_in_words, infer_frequency
from prefect_tensorflow.spec.durations import DAY, Duration

DATES, NUMBERS = Column(name="time", type="timestamp"), Column(name="time", type="number")
STARTS = st.dates(pd.Timestamp("1950-01-01").date(), pd.Timestamp("2030-01-01").date())
MONTH_ENDS = ", dated by the end of a month"
CALENDARS = {
    "min": "1 minute",
    "15min": "15 minutes",
    "h": "1 hour",
    "6h": "6 hours",
    "D": "1 day",
    "3D": "3 days",
    "B": "1 day, from Monday to Friday",
    pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"): "1 day, from Sunday to Thursday",
    pd.offsets.CustomBusinessDay(weekmask="Tue Wed Thu Fri Sat Sun"): "1 day, from Tuesday to Sunday",
    "W-SUN": "1 week",
    "W-THU": "1 week",
    "2W-MON": "2 weeks",
    "4W-SAT": "4 weeks",
    "13W-SAT": "13 weeks",
    "MS": "1 month",
    "ME": f"1 month{MONTH_ENDS}",
    "QS": "3 months",
    "QE-NOV": f"3 months{MONTH_ENDS}",
    "YS-JUL": "1 year",
    "YE-FEB": f"1 year{MONTH_ENDS}",
    "2YS": "2 years",
}


@pytest.mark.parametrize("calendar", CALENDARS, ids=str)
@settings(max_examples=8)
@given(STARTS)
def test_a_date_range_is_recognised_and_continued(calendar, start):
    times = seconds(pd.date_range(start, periods=60, freq=calendar))
    frequency = infer_frequency(rows_of([times[:40]]), DATES)
    assert frequency_in_words(frequency) == CALENDARS[calendar]
    np.testing.assert_array_equal(np.diff(frequency.periods_of(times)), 1)
    np.testing.assert_array_equal(frequency.later(times[39], np.arange(-39, 21)), times)


@pytest.mark.parametrize("calendar", ["BME", "BMS", "WOM-1MON", "BQE"])
@settings(max_examples=8)
@given(STARTS)
def test_months_that_are_dated_by_a_working_day_follow_each_other(calendar, start):
    times = seconds(pd.date_range(start, periods=40, freq=calendar))
    frequency = infer_frequency(rows_of([times]), DATES)
    assert frequency.step == ("3mo" if calendar == "BQE" else "1mo")
    np.testing.assert_array_equal(np.diff(frequency.periods_of(times)), 1)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York", "Australia/Sydney"])
@pytest.mark.parametrize(("calendar", "step"), [("h", "1h"), ("D", "1d"), ("B", "1d"), ("W", "1w"), ("MS", "1mo")])
def test_daylight_saving_moves_no_period(zone, calendar, step):
    times = seconds(pd.date_range("2021-01-01", "2023-06-01", freq=calendar, tz=zone))
    frequency = infer_frequency(rows_of([times]), DATES)
    assert frequency.step == step
    assert frequency.weekdays == (5 if calendar == "B" else 7)
    np.testing.assert_array_equal(np.diff(frequency.periods_of(times)), 1)
    assert np.abs(frequency.later(times[0], np.arange(len(times))) - times).max() <= 3600


@pytest.mark.parametrize(("calendar", "step"), [("h", "1h"), ("D", "1d"), ("W", "1w"), ("MS", "1mo")])
@pytest.mark.parametrize("share", [0.03, 0.3])
def test_sparse_series_keep_their_step(calendar, step, share):
    times, random = seconds(pd.date_range("2001-01-01", periods=300, freq=calendar)), np.random.default_rng(0)
    frequency = infer_frequency(rows_of([times[random.random(300) < share] for _ in range(50)]), DATES)
    assert frequency_in_words(frequency) == Duration(step).in_words


def test_weeks_may_differ_in_their_weekday_and_be_dated_a_day_late():
    mondays = seconds(pd.date_range("2020-01-06", periods=100, freq="W-MON"))
    late = mondays + DAY * (np.arange(100) % 8 == 0)
    frequency = infer_frequency(rows_of([late, mondays, mondays + 2 * DAY]), DATES)
    assert frequency.step == "1w"
    np.testing.assert_array_equal(frequency.periods_of(late), frequency.periods_of(mondays))


def test_readings_that_come_a_little_late_or_early_are_hourly():
    times = 3600 * np.arange(200) + np.random.default_rng(0).integers(-90, 90, 200)
    frequency = infer_frequency(rows_of([times]), DATES)
    assert frequency.step == "1h"
    np.testing.assert_array_equal(frequency.periods_of(times), np.arange(200))


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (np.arange(1990, 2020), 1),
        (np.arange(1950, 2020, 5) + 2, 5),
        (np.array([1, 2, 3, 5, 8, 9, 10, 20]), 1),
        (np.arange(50) / 10, 0.1),
        (np.round(1990 + np.arange(400) / 12, 3), 1 / 12),
    ],
)
def test_numbers_have_a_plain_step(times, step):
    frequency = infer_frequency(rows_of([times]), NUMBERS)
    assert frequency.step.length == pytest.approx(step)
    np.testing.assert_array_equal(np.diff(frequency.periods_of(times)), np.round(np.diff(times) / step))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.cumsum(np.random.default_rng(0).exponential(5000, 500)).round(), "follow no regular step.* GROUP BY"),
        (np.cumsum(np.random.default_rng(0).integers(1, 500, 500)) * 60, "follow no regular step"),
        (seconds(pd.date_range("2020-01-01", periods=120, freq="SMS")), "follow no regular step"),
        (np.arange(500) * 10, "are seconds apart"),
        (np.zeros(5), "No series has rows for two values"),
    ],
)
def test_times_without_a_usable_step_are_refused(times, message):
    with pytest.raises(InvalidDataError, match=message):
        infer_frequency(rows_of([times]), DATES)


@pytest.mark.parametrize(
    ("times", "advice"),
    [
        ([202411, 202412, 202501], '"%Y%m"'),
        ([20240130, 20240131, 20240201], '"%Y%m%d"'),
        ([202451, 202452, 202501], '"%G%V"'),
        ([20243, 20244, 20251], "2024Q1"),
    ],
)
def test_numbers_that_are_dates_are_refused_unless_their_step_is_given(times, advice):
    with pytest.raises(InvalidDataError, match=f"look like dates.*date_format.*{advice}"):
        infer_frequency(rows_of([np.array(times)]), NUMBERS)
    assert infer_frequency(rows_of([np.array(times)]), NUMBERS, Duration("1")).step == "1"


def test_a_given_step_wins_and_must_suit_the_column():
    rows = rows_of([seconds(pd.date_range("2020-01-01", periods=60, freq="B"))])
    assert frequency_in_words(infer_frequency(rows, DATES, Duration("1d"))) == "1 day"
    for column, step, message in [
        (DATES, "1", "give a unit"),
        (NUMBERS, "1d", "holds numbers"),
        (DATES, "5s", "minute"),
    ]:
        with pytest.raises(InvalidSpecError, match=message):
            infer_frequency(rows, column, Duration(step))


def test_with_a_given_step_a_time_of_any_hour_belongs_to_its_day():
    times = DAY * np.arange(200) + np.random.default_rng(0).integers(1, DAY, 200)
    np.testing.assert_array_equal(
        infer_frequency(rows_of([times]), DATES, Duration("1d")).periods_of(times), range(200)
    )


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/New_York", "Australia/Sydney"])
def test_the_hours_that_clocks_skip_are_known(zone):
    hours = pd.date_range("2015-01-01", "2030-01-01", freq="h")
    skipped = hours.tz_localize(zone, ambiguous=False, nonexistent="NaT").isna()
    suspected = Frequency(step=Duration("1h")).may_be_skipped(seconds(hours))
    assert suspected[skipped].all()
    assert suspected.sum() == 12 * skipped.sum()
