"""The time of rows that have none."""

from datetime import UTC, datetime

import pytest

from prefect_tensorflow.cli.arguments import build_parser
from prefect_tensorflow.errors import InvalidSpecError
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.serving.as_of import AsOf

DATES, NUMBERS = Column(name="at", type="timestamp"), Column(name="week", type="number")


@pytest.mark.parametrize(
    ("written", "column", "text", "time"),
    [
        ("1970-01-02", DATES, "1970-01-02", 86_400),
        ("1970-01-02", DATES.replace(date_format="%Y%m%d"), "1970-01-02", 86_400),
        ("19700102", DATES.replace(date_format="%Y%m%d"), "1970-01-02", 86_400),
        ("1970-01-01T00:00Z", DATES.replace(timezone="Asia/Tokyo"), "1970-01-01T09:00:00", 9 * 3600),
        ("02/01/1970", DATES.replace(date_format="%d/%m/%Y"), "1970-01-02", 86_400),
        ("12", NUMBERS, "12", 12),
    ],
)
def test_a_named_time_is_on_the_clock_of_its_column(written, column, text, time):
    as_of = AsOf.parse(written, column)
    assert as_of.text == text
    assert as_of.time == time


@pytest.mark.parametrize(
    ("written", "column"),
    [("soon", DATES), ("", DATES), ("03/08/2024", DATES), ("now", NUMBERS), ("2024-06-01", NUMBERS)],
)
def test_a_time_of_another_kind_is_refused(written, column):
    with pytest.raises(InvalidSpecError, match=r"as_of: .* Give a time such as"):
        AsOf.parse(written, column)


@pytest.mark.parametrize(("zone", "hours"), [(None, 0), ("Asia/Tokyo", 9)])
def test_now_is_on_the_clock_of_the_column(zone, hours):
    ahead = AsOf.parse("now", DATES.replace(timezone=zone)).time - datetime.now(UTC).timestamp()
    assert ahead == pytest.approx(hours * 3600, abs=60)


@pytest.mark.parametrize(("rest", "given"), [([], None), (["new.csv"], "new.csv")])
def test_the_input_may_be_absent_or_follow_the_options(rest, given):
    assert build_parser().parse_args(["predict", "a.yaml", "--output", "b.csv", *rest]).input == given
