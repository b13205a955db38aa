"""The name of a scoring, and its time in paths, in SQL and on a model's clock."""

import pytest

from prefect_tensorflow import InvalidSpecError
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.serving.scheduled.times import ScoringTime

LATE = "2024-05-31T23:30:00.5-04:00"


def test_a_scoring_is_named_by_its_day_or_its_time_in_utc():
    assert ScoringTime.parse(LATE, is_daily=True).name == "2024-06-01"
    assert ScoringTime.parse(LATE, is_daily=False).name == "2024-06-01T03:30:00"
    assert ScoringTime.parse("2024-06-01", is_daily=False).name == "2024-06-01T00:00:00"
    assert ScoringTime.parse(LATE, False).in_path("{x}/{date}/{time}.csv") == "{x}/2024-06-01/2024-06-01T03-30-00.csv"


def test_a_time_that_is_no_date_is_refused():
    with pytest.raises(InvalidSpecError, match='"120" cannot date a scoring'):
        ScoringTime.parse("120", is_daily=True)


def test_a_model_gets_the_time_on_its_own_clock():
    column = Column(name="time", type="timestamp", timezone="Europe/Berlin")
    assert ScoringTime.parse(LATE, True).on_clock_of(column) == "2024-06-01T05:30:00"
    assert ScoringTime.parse("2024-06-01", True).on_clock_of(column) == "2024-06-01T00:00:00"


@pytest.mark.parametrize(
    "inert",
    [
        "':as_of'",
        "'it''s :as_of'",
        '":as_of"',
        r"E'\' :as_of'",
        "$$:as_of$$",
        "$a$ ' :as_of $a$",
        "x::as_of",
        ":as_of_day",
        "a[1:as_of]",
        "/* ' :as_of */",
        "-- ' :as_of\n",
        "like 'a%'",
        r"'\'",
    ],
)
def test_only_the_parameter_itself_becomes_the_time(inert):
    sql = ScoringTime.parse(LATE, True).in_sql(f"select {inert}, t<:as_of, 'x'", is_postgres=False)
    assert sql == f"select {inert}, t<('2024-06-01 03:30:00'), 'x'"
