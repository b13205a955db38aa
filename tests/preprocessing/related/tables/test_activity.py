import numpy as np
import pandas as pd
import pytest

from prefect_tensorflow.preprocessing.related.tables.activity import Activity, stoppage
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import TableSchema
from prefect_tensorflow.spec.durations import Duration

DAY = 86_400
EVENTS = TableSchema(name="events", columns=[Column(name="time", type="timestamp")], join={}, time="time")
RACES = [day for day in pd.date_range("2015-01-01", "2020-12-31", freq="14D") if 3 <= day.month <= 11]
EVERY_TEN_MINUTES = pd.date_range("2020-01-01", "2020-07-01", freq="10min")
STATEMENTS = pd.date_range("2019-01-01", "2020-12-01", freq="MS")


def verdict(times, until, at, table=EVENTS):
    seconds = [time.timestamp() for time in times if time < pd.Timestamp(until)]
    return stoppage(table, Activity.of(np.array(seconds)), pd.Timestamp(at).timestamp())


@pytest.mark.parametrize(
    ("times", "until", "at", "has_stopped"),
    [
        (RACES, "2019-12-31", "2020-03-10", False),
        (RACES, "2019-12-31", "2020-10-01", True),
        (RACES, "2019-06-01", "2019-06-10", False),
        (RACES, "2019-06-01", "2019-07-15", True),
        (RACES, "2019-06-01", "2020-01-15", True),
        (EVERY_TEN_MINUTES, "2020-06-01", "2020-06-03", False),
        (EVERY_TEN_MINUTES, "2020-06-01", "2020-06-05", True),
        (EVERY_TEN_MINUTES, "2020-06-01", "2020-03-01", False),
        (STATEMENTS, "2020-06-15", "2020-07-20", False),
        (STATEMENTS, "2020-06-15", "2020-10-01", True),
    ],
)
def test_a_table_is_judged_by_its_own_breaks_in_that_season(times, until, at, has_stopped):
    assert bool(verdict(times, until, at)) == has_stopped


def test_mistyped_years_do_not_hide_a_stop():
    times = [pd.Timestamp("1970-01-01"), *EVERY_TEN_MINUTES, pd.Timestamp("2202-01-01")]
    assert verdict(times, "2250-01-01", "2020-08-01").startswith(
        'data.related "events" has stopped getting events. Its last is from 2020-07-01, which is 31 days before '
        "2020-08-01"
    )


def test_events_may_be_as_late_as_their_delay():
    delayed = EVENTS.replace(delay=Duration("30d"))
    assert not verdict(EVERY_TEN_MINUTES, "2020-06-01", "2020-07-01", delayed)
    assert verdict(EVERY_TEN_MINUTES, "2020-06-01", "2020-07-10", delayed)


@pytest.mark.parametrize("events", [5, 30, 300])
def test_events_that_come_by_chance_are_seldom_taken_for_stopped(events):
    random = np.random.default_rng(0)
    activities = (Activity.of(random.uniform(0, 700 * DAY, events)) for _ in range(400))
    assert sum(bool(stoppage(EVENTS, activity, 700 * DAY)) for activity in activities) <= 8
