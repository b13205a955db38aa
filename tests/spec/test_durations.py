"""Durations: how they are written, and how they move times."""

import calendar
import math
import random
from datetime import UTC, datetime

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from prefect_tensorflow.spec.durations import Duration


def times(*texts):
    return np.array([datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() for text in texts])


@pytest.mark.parametrize(
    ("written", "short", "words", "length"),
    [
        ("28d", "28d", "28 days", 28 * 86_400),
        (" 1 Hour ", "1h", "1 hour", 3600),
        ("04 weeks", "4w", "4 weeks", 28 * 86_400),
        ("90min", "90min", "90 minutes", 5400),
        ("0s", "0s", "0 seconds", 0),
        ("12mo", "12mo", "12 months", 365.25 * 86_400),
        (3, "3", "3", 3),
        (0.5, "0.5", "0.5", 0.5),
    ],
)
def test_a_duration_has_one_short_form(written, short, words, length):
    duration = TypeAdapter(Duration).validate_python(written)
    assert duration == short
    assert duration.in_words == words
    assert duration.length == pytest.approx(length)


@pytest.mark.parametrize("written", ["", "d", "1m", "1.5d", "-1d", "1d 2h", "1e3", "9" * 10 + "d"])
def test_what_is_no_duration_is_refused_with_the_units(written):
    with pytest.raises(ValidationError, match="The units are s, min, h, d, w, mo, y"):
        TypeAdapter(Duration).validate_python(written)


def test_a_day_that_a_month_lacks_becomes_its_last():
    assert Duration("1mo").after(times("2024-01-31T09:30")) == times("2024-02-29T09:30")
    assert Duration("1y").before(times("2024-02-29")) == times("2023-02-28")


def test_months_follow_the_calendar_also_before_1970():
    draw = random.Random(0)
    for _ in range(300):
        moment, months = datetime.fromtimestamp(draw.randrange(-(2**32), 2**32), UTC), draw.randrange(-30, 30)
        year, month = divmod(moment.year * 12 + moment.month - 1 + months, 12)
        expected = moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))
        duration = Duration(f"{abs(months)}mo")
        move = duration.after if months > 0 else duration.before
        assert move(np.array([moment.timestamp()])) == expected.timestamp()


@pytest.mark.parametrize("written", ["1mo", "7d", "2.5"])
def test_a_missing_time_stays_missing(written):
    assert math.isnan(Duration(written).before(np.array([np.nan, 0.0]))[0])
