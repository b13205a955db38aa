"""The usual spellings of dates and times, and what they prove about the order of day and month."""

import contextlib
import re
from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.reading.parsers.parsed import AmbiguousValueError
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.schema import arrays
from prefect_tensorflow.schema.arrays import Mask, is_bytes, is_list, is_text, mask, matches
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.reading import DateOrder

ABSENT = np.iinfo(np.int64).min
"""Stands for a time that is missing or does not exist, and for the offset of a time that has none."""

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:length]: str(n) for n, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, len(name))}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)? *(?P<half>[ap]m)?"
    r" *(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<offset_hour>\d\d):?(?P<offset_minute>\d\d)?)?)?$"
)
_TIME_WITH_POINTS = r"(\d \d\d?)\.(\d\d)\.(\d\d)"
"""As Oracle writes a time."""
_ISO_HOUR = r"^(\d{4}-\d\d-\d\d[t ]\d\d)($|[-+z])"
"""A time without minutes, as ISO 8601 allows."""
_YEAR_FIRST = r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)"
_SHORT_YEAR_FIRST = r"^\d\d-(0[1-9]|1[0-2])-([0-2]\d|3[01])(\D|$)"
"""A date such as 24-01-05, whose 24 is no proof that the day comes first."""
_COMPACT = r"^(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
_NAMED_DAY_FIRST = rf"^{_WEEKDAY}{_DAY}[- /]?(?P<month>[a-z]{{3,9}})\.?,?[- /]?{_YEAR}"
_NAMED_MONTH_FIRST = rf"^{_WEEKDAY}(?P<month>[a-z]{{3,9}})\.?[- ]{_DAY},?[- ]{_YEAR}"
_YEAR_LAST: dict[DateOrder, str] = {
    "day_first": rf"^(?P<day>\d\d?)[-/.] ?(?P<month>\d\d?)[-/.] ?{_YEAR}",
    "month_first": rf"^(?P<month>\d\d?)[-/.] ?(?P<day>\d\d?)[-/.] ?{_YEAR}",
}

Micros = npt.NDArray[np.int64]


class Times(NamedTuple):
    """Times as they are written, in microseconds."""

    clocks: Micros
    """[values]: the date and the time of day, counted from the start of 1970 on the same clock."""
    offsets: Micros
    """[values]: how far that clock is ahead of UTC."""

    @classmethod
    def without_offsets(cls, clocks: Micros) -> "Times":
        return cls(clocks, np.full(len(clocks), ABSENT))

    def replaced(self, where: Mask, other: "Times") -> "Times":
        """These times, with the `other` ones wherever the mask is true."""
        return Times(np.where(where, other.clocks, self.clocks), np.where(where, other.offsets, self.offsets))


def as_micros(moments: pa.Array) -> Micros:
    """Timestamps in microseconds as integers, with `ABSENT` for null."""
    return moments.cast(pa.int64()).fill_null(ABSENT).to_numpy()


def by_spelling(texts: pa.Array, column: Column, is_by_value: bool = False) -> Times:
    """Reads texts in any of the usual spellings. With `is_by_value`, a date that has only one reading gets that one."""
    if times := _by_cast(texts):
        return times
    texts = _normalised(texts)
    day_first, month_first = (_extract(texts, pattern, column.first_year) for pattern in _YEAR_LAST.values())
    order = column.date_order or (None if is_by_value else detect_order(texts))
    times, other = (day_first, month_first) if order == "day_first" else (month_first, day_first)
    ambiguous = times.clocks != other.clocks
    if is_by_value:
        ambiguous &= (times.clocks != ABSENT) & (other.clocks != ABSENT)
        times = times.replaced((times.clocks == ABSENT) & ~matches(texts, _SHORT_YEAR_FIRST), other)
    if order is None and (ambiguous := ambiguous | matches(texts, _SHORT_YEAR_FIRST)).any():
        advice = "Set data.date_order to day_first or month_first, or give its date_format in data.fields."
        raise AmbiguousValueError(ambiguous, "can be read as several dates", advice)
    for pattern in (_YEAR_FIRST, _COMPACT, _NAMED_DAY_FIRST, _NAMED_MONTH_FIRST):
        times = times.replaced(times.clocks == ABSENT, _extract(texts, pattern, column.first_year))
    return times


def by_format(texts: pa.Array, date_format: str, first_year: int) -> Times:
    """Reads texts by a `strptime` format. This is Python's, because Arrow's reads 30 February as 1 March."""
    has_short_years = "%y" in date_format.replace("%%", "")
    epoch, unit = datetime(1970, 1, 1), timedelta(microseconds=1)
    if "%V" in date_format and not re.search("%[aAuw]", date_format):  # Python reads no ISO week without a weekday.
        return by_format(pc.binary_join_element_wise(texts, "1", " "), f"{date_format} %u", first_year)

    def read(text: str | None) -> tuple[int, int]:
        try:
            moment = datetime.strptime(text or "", date_format)
            if has_short_years:
                moment = moment.replace(year=first_year + (moment.year - first_year) % 100)
        except ValueError:
            return ABSENT, ABSENT
        offset = moment.utcoffset()
        return (moment.replace(tzinfo=None) - epoch) // unit, ABSENT if offset is None else offset // unit

    return Times(*np.array(list(map(read, texts.to_pylist())), np.int64).reshape(-1, 2).T)


def order_proofs(values: pa.Array) -> dict[DateOrder, Mask]:
    """For each order of day and month that some of the values prove, which of them are dates in that order alone."""
    if not depends_on_order(values):
        return {}
    texts = _normalised(_as_texts(values))
    counts = ~matches(texts, _SHORT_YEAR_FIRST)
    day_first, month_first = (counts & (_extract(texts, pattern).clocks != ABSENT) for pattern in _YEAR_LAST.values())
    only_in: dict[DateOrder, Mask] = {"day_first": day_first & ~month_first, "month_first": month_first & ~day_first}
    return {order: dates for order, dates in only_in.items() if dates.any()}


def detect_order(values: pa.Array) -> DateOrder | None:
    """The order of day and month under which more of the dates exist, or None if there is a tie."""
    votes = Counter({order: int(dates.sum()) for order, dates in order_proofs(values).items()})
    return max(_YEAR_LAST, key=votes.__getitem__) if votes["day_first"] != votes["month_first"] else None


def depends_on_order(values: pa.Array) -> bool:
    """Whether some value starts like 01/02/, so that reading it depends on the order of day and month."""
    texts = _as_texts(values)
    offsets, data = arrays.offsets_and_bytes(texts)
    # If all values start with three digits, they start with a year, and the slow pattern is not needed.
    starts = offsets[:-1][np.diff(offsets) > 2]
    if all((data[starts + index] - ord("0") < 10).all() for index in range(3)):
        return False
    return bool(matches(texts, r"^\s*\d\d?[-/.] ?\d\d?[-/.]").any())


def order_matters(values: pa.Array) -> bool:
    """Whether the two orders read some value differently. For 01/01/2024 they do not."""
    texts = _normalised(_as_texts(values))
    day_first, month_first = (_extract(texts, pattern).clocks for pattern in _YEAR_LAST.values())
    return bool((day_first != month_first).any())


def _as_texts(values: pa.Array) -> pa.Array:
    """The texts among the values, of which a typed column has none."""
    values = values.flatten() if is_list(values.type) else values
    return as_text(values).values if is_text(values.type) or is_bytes(values.type) else pa.array([], pa.string())


def _normalised(texts: pa.Array) -> pa.Array:
    """The texts as the patterns expect them: trimmed, in lower case, with plain spaces, and with colons in a time."""
    texts = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(texts)), "\u202f", " ")
    texts = pc.replace_substring_regex(texts, _TIME_WITH_POINTS, r"\1:\2:\3")
    return pc.replace_substring_regex(texts, _ISO_HOUR, r"\1:00\2")


def _by_cast(texts: pa.Array) -> Times | None:
    """Reads ISO 8601 with Arrow's fast cast. None unless all texts are such, and all or none of them have an offset."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        # The first few are tried first, because a cast is slow to fail.
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:20].cast(kind)
            moments = as_micros(texts.cast(kind))
            if not kind.tz:
                return Times.without_offsets(moments)
            clocks = as_micros(pc.replace_substring_regex(texts, r"(Z|[-+][\d:]+)$", "").cast(pa.timestamp("us")))
            return Times(clocks, clocks - moments)
    return None


def _extract(texts: pa.Array, date_pattern: str, first_year: int = 2000) -> Times:
    """The time that each text means by this pattern."""
    found = pc.extract_regex(texts, date_pattern + _TIME)
    times = Times.without_offsets(np.full(len(texts), ABSENT))
    if found.null_count < len(found):
        fits = mask(found.is_valid())
        times.clocks[fits], times.offsets[fits] = _to_times(found.drop_null(), first_year)
    return times


def _to_times(parts: pa.StructArray, first_year: int) -> Times:
    """The times from the groups that a pattern matched."""

    def number(texts: pa.Array) -> Micros:
        return pc.utf8_lpad(texts, 1, "0").cast(pa.int64()).to_numpy()

    def equals(name: str, text: str) -> Mask:
        return mask(pc.equal(parts.field(name), text))

    names = ("year", "day", "hour", "minute", "second", "offset_hour", "offset_minute")
    year, day, hour, minute, second, offset_hour, offset_minute = (number(parts.field(name)) for name in names)
    named = arrays.looked_up(parts.field("month"), MONTHS)
    month = number(pc.replace_substring_regex(pc.coalesce(named, parts.field("month")), r"\D+", ""))
    fraction = number(pc.utf8_rpad(pc.utf8_slice_codeunits(parts.field("fraction"), 0, 6), 6, "0"))
    has_two_digits = pc.binary_length(parts.field("year")).to_numpy() == 2
    year = np.where(has_two_digits, first_year + (year - first_year) % 100, year)
    clock_fits = (hour < np.where(equals("half", ""), 24, 13)) & (minute < 60) & (second < 61)
    hour = np.where(equals("half", ""), hour, hour % 12 + np.where(equals("half", "pm"), 12, 0))
    offset = (offset_hour * 60 + offset_minute) * np.where(equals("sign", "-"), -1, 1)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    exists = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months) & clock_fits
    seconds = dates.astype(np.int64) * 86_400 + (hour * 60 + minute) * 60 + second
    has_offset = ~equals("sign", "") | ~equals("utc", "")
    clocks = np.where(exists, seconds * 1_000_000 + fraction, ABSENT)
    return Times(clocks, np.where(has_offset, offset * 60_000_000, ABSENT))
