"""ISO 8601 text, in TensorFlow operations."""

import functools

import tensorflow as tf

from prefect_tensorflow.sql.calendar import date_from_days, days_from_date

_ISO = (
    r"(\d{4})-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    r"(?:[Tt ]([01]\d|2[0-3])(?::([0-5]\d)(?::(?:[0-5]\d|60)(?:[.,]\d+)?)?)? ?(?:[Zz]|([-+])(\d\d):?(\d\d)?)?)?"
)
_LEAP_YEAR = r"(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
_NO_SUCH_DAY = r"(0000-.*|\d{4}-(02-3[01]|(0[469]|11)-31).*)"
_NUMBERS = r"\1 \2 \3 0\4 0\5 \60\7 \60\8"
"""Year, month, day, hour, minute, and the offset's hours and minutes. The zeros stand in for absent parts."""


def is_iso(texts: tf.Tensor) -> tf.Tensor:
    """Whether each text is a date that exists, with or without a time and an offset."""
    matches = functools.partial(tf.strings.regex_full_match, texts)
    is_false_leap_day = matches(r"\d{4}-02-29.*") & ~matches(f"{_LEAP_YEAR}-.*")
    return matches(_ISO) & ~matches(_NO_SUCH_DAY) & ~is_false_leap_day


def minutes_from_iso(texts: tf.Tensor) -> tf.Tensor:
    """The whole minutes from the start of 1970 in UTC to each text, for which `is_iso` must hold."""
    spaced = tf.strings.regex_replace(texts, f"^{_ISO}$", _NUMBERS)
    numbers = tf.reshape(tf.strings.to_number(tf.strings.split(spaced, " ").values, tf.int64), [-1, 7])
    year, month, day, hour, minute, offset_hours, offset_minutes = tf.unstack(numbers, axis=1)
    return (days_from_date(year, month, day) * 24 + hour - offset_hours) * 60 + minute - offset_minutes


def seconds_of_iso(texts: tf.Tensor) -> tf.Tensor:
    """The whole seconds by which each text's time is past its minute."""
    digits = tf.strings.regex_replace(texts, r"^(?:.*[Tt ]\d\d:\d\d:(\d\d))?.*$", r"0\1")
    return tf.strings.to_number(digits, tf.int64)


def iso_from_seconds(seconds: tf.Tensor, with_time: bool) -> tf.Tensor:
    """The text of each number of seconds since the start of 1970, as a date or as a date with a time."""

    def joined(separator: str, *parts: tf.Tensor, first_width: int = 2) -> tf.Tensor:
        widths = (first_width, 2, 2)
        return tf.strings.join(
            [tf.as_string(n, width=w, fill="0") for n, w in zip(parts, widths, strict=True)], separator
        )

    dates = joined("-", *date_from_days(seconds // 86_400).values(), first_width=4)
    return dates + "T" + joined(":", seconds // 3600 % 24, seconds // 60 % 60, seconds % 60) if with_time else dates
