"""The functions of timestamps, dates and intervals, which are all held as microseconds, except for months."""

import functools

import tensorflow as tf

from prefect_tensorflow.sql import subset
from prefect_tensorflow.sql.calendar import date_from_days, days_from_date
from prefect_tensorflow.sql.graph.values import Operation, Value, on_tensors, strict
from prefect_tensorflow.sql.subset import MICROSECONDS, MONTHS

SECOND, MINUTE, HOUR, DAY = (MICROSECONDS[unit] for unit in ("second", "minute", "hour", "day"))

Partial = tuple[tf.Tensor, tf.Tensor]
"""Results, and the rows in which they are defined."""


def in_calendar(moments: tf.Tensor) -> tf.Tensor:
    """Whether each moment is in the years 1 to 9999."""
    return (moments >= subset.FIRST_MOMENT) & (moments <= subset.LAST_MOMENT)


def date_text(moments: tf.Tensor) -> tf.Tensor:
    """The dates, as in 2024-01-31."""
    date = date_from_days(moments // DAY)
    return tf.strings.join([_digits(date["year"], 4), _digits(date["month"], 2), _digits(date["day"], 2)], "-")


def time_text(moments: tf.Tensor) -> tf.Tensor:
    """The times of day, as in 09:30:00.250000."""
    clock = [_digits(moments // unit % count, 2) for unit, count in ((HOUR, 24), (MINUTE, 60), (SECOND, 60))]
    return tf.strings.join(clock, ":") + "." + _digits(moments % SECOND, 6)


def _digits(numbers: tf.Tensor, width: int) -> tf.Tensor:
    return tf.strings.as_string(numbers, width=width, fill="0")


def _part(name: str, moments: tf.Tensor) -> tf.Tensor:
    return date_from_days(moments // DAY)[name]


def _months(moments: tf.Tensor) -> tf.Tensor:
    """The whole months since the start of the year 0."""
    date = date_from_days(moments // DAY)
    return 12 * date["year"] + date["month"] - 1


def _first_day(months: tf.Tensor) -> tf.Tensor:
    """The day on which each of these `_months` starts."""
    return days_from_date(months // 12, months % 12 + 1, 1)


def _days_since_monday(moments: tf.Tensor) -> tf.Tensor:
    return (moments // DAY + 3) % 7


def _day_of_year(moments: tf.Tensor) -> tf.Tensor:
    return moments // DAY - _first_day(_months(moments) // 12 * 12) + 1


def _week(moments: tf.Tensor) -> tf.Tensor:
    """The week of ISO 8601, which belongs to the year of its Thursday."""
    return (_day_of_year(moments + (3 - _days_since_monday(moments)) * DAY) + 6) // 7


def _day(value: Value) -> tf.Tensor:
    return tf.truncatediv(value.values, DAY) if value.type == "difference" else _part("day", value.values)


def _epoch(value: Value) -> tf.Tensor:
    # A plain constant would become a factor of 1e-6, which rounds differently.
    return tf.cast(value.values, tf.float64) / tf.where(value.null, tf.constant(1, tf.float64), SECOND)


def _date_trunc(unit: Value, moment: Value) -> tf.Tensor:
    name, moments = unit.constant.lower().removesuffix("s"), moment.values
    if name in MONTHS:
        return _first_day(_months(moments) // MONTHS[name] * MONTHS[name]) * DAY
    if name == "week":
        return (moments // DAY - _days_since_monday(moments)) * DAY
    return moments - moments % MICROSECONDS[name]


def _date_diff(unit: Value, start: Value, end: Value) -> tf.Tensor:
    """How often a new unit begins between two moments. For weeks it is how many sevens of days there are."""
    name = unit.constant.lower().removesuffix("s")
    if name in MONTHS:
        return _months(end.values) // MONTHS[name] - _months(start.values) // MONTHS[name]
    if name == "week":
        return tf.truncatediv(end.values // DAY - start.values // DAY, 7)
    return end.values // MICROSECONDS[name] - start.values // MICROSECONDS[name]


def _make_date(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor) -> Partial:
    days = days_from_date(year, month, day)
    date = date_from_days(days)
    return days * DAY, (date["month"] == month) & (date["day"] == day) & (year >= 1) & (year <= 9999)


def _make_timestamp(year: tf.Tensor, month: tf.Tensor, day: tf.Tensor, hour: tf.Tensor, minute: tf.Tensor) -> Partial:
    midnight, exists = _make_date(year, month, day)
    time = hour * HOUR + minute * MINUTE
    is_time = (hour >= 0) & (minute >= 0) & (minute < 60) & (time <= DAY)
    return midnight + time, exists & is_time & in_calendar(midnight + time)


def _add_months(moments: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The moments so many months later. A day that the new month lacks becomes its last."""
    months = _months(moments) + count
    days = tf.minimum(_first_day(months) + _part("day", moments), _first_day(months + 1)) - 1
    return days * DAY + moments % DAY


def _add(sign: int, moment: Value, other: Value) -> tf.Tensor | Partial:
    """A moment plus or minus a span, or minus another moment."""
    if other.type == "date":
        return (moment.values - other.values) // DAY
    if other.type == "timestamp":
        return moment.values - other.values
    if other.type == "months":
        result = _add_months(moment.values, sign * other.values)
    elif other.type == "whole":
        # More days than the calendar has could overflow.
        result = moment.values + sign * tf.clip_by_value(other.values, -(10**7), 10**7) * DAY
    else:
        result = moment.values + sign * other.values
    return result, in_calendar(result)


def _span(length: int, limit: float, amounts: tf.Tensor) -> Partial:
    total = tf.cast(amounts, tf.float64) * length
    return tf.round(total), tf.abs(total) <= limit


OPERATIONS: dict[str, Operation] = {
    "year": on_tensors(functools.partial(_part, "year")),
    "quarter": on_tensors(lambda moments: (_part("month", moments) + 2) // 3),
    "month": on_tensors(functools.partial(_part, "month")),
    "week": on_tensors(_week),
    "day": strict(_day),
    "dayofweek": on_tensors(lambda moments: (_days_since_monday(moments) + 1) % 7),
    "isodow": on_tensors(lambda moments: _days_since_monday(moments) + 1),
    "dayofyear": on_tensors(_day_of_year),
    "hour": on_tensors(lambda moments: moments // HOUR % 24),
    "minute": on_tensors(lambda moments: moments // MINUTE % 60),
    "second": on_tensors(lambda moments: moments // SECOND % 60),
    "epoch": strict(_epoch),
    "date_trunc": strict(_date_trunc),
    "date_diff": strict(_date_diff),
    "make_date": on_tensors(_make_date),
    "make_timestamp": on_tensors(_make_timestamp),
    "+": strict(functools.partial(_add, 1)),
    "-": strict(functools.partial(_add, -1)),
    **{
        f"to_{unit}s": on_tensors(functools.partial(_span, length, limit))
        for units, limit in ((MICROSECONDS, subset.LONGEST_INTERVAL), (MONTHS, subset.MOST_MONTHS))
        for unit, length in units.items()
    },
}
