"""Dates and times, as microseconds. One with an offset is moved to its column's zone, which by default is UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.reading.parsers import date_texts, period_texts
from prefect_tensorflow.reading.parsers.date_texts import ABSENT, Micros, Times, as_micros
from prefect_tensorflow.reading.parsers.parsed import Notation, Parsed, null_missing_markers
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.schema import arrays
from prefect_tensorflow.schema.arrays import Mask, mask, nulled
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.sql.subset import FIRST_MOMENT, LAST_MOMENT

TYPE = pa.timestamp("us")

_PROBLEM = "is not a date"
_NUMBER_PROBLEM = 'is not a date, but a number (pandas writes dates into JSON as text with date_format="iso")'
_ORDER_PROBLEM = "has the {}, unlike the dates of the training data. Write it as 2024-01-31"
_OFFSET_PROBLEM = (
    "has an offset from UTC, and the training data has local times. Write it as a local time too, or name their zone "
    "as the column's timezone in data.fields"
)


def parse(values: pa.Array, column: Column, notation: Notation) -> Parsed:
    """The values as timestamps. One that is no date of the years 1 to 9999 is bad.

    So is one with an offset other than zero among local times of no known zone: its clock time may be meant, or the
    time on the column's clocks at that moment.
    """
    (clocks, offsets), given = as_written(values, column, notation)
    has_offset = (clocks != ABSENT) & (offsets != ABSENT)
    moments = clocks - np.where(has_offset, offsets, 0)
    if column.timezone and has_offset.any():
        moments += np.where(has_offset, _offsets_in(column.timezone, moments), 0)
    valid = in_calendar(moments)
    problem = _NUMBER_PROBLEM if arrays.is_numeric(values.type) else _PROBLEM
    is_ambiguous = valid & has_offset & (offsets != 0) & (column.has_local_times and not column.timezone)
    parsed = Parsed(pa.array(moments, TYPE, mask=~valid), given & ~valid, problem)
    if notation.is_by_value and column.date_order and not column.date_format:
        for order, is_proof in date_texts.order_proofs(values).items():
            # Reading such a date would hide from its sender that their others, which fit both orders, are misread.
            if order != column.date_order:
                parsed = parsed.also_bad(is_proof, _ORDER_PROBLEM.format(order.replace("_", " ")))
    return parsed.also_bad(is_ambiguous, _OFFSET_PROBLEM)


def as_written(values: pa.Array, column: Column, notation: Notation) -> tuple[Times, Mask]:
    """The clock times and offsets of texts or typed values, and for each value whether it is present."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        values = _clipped(values)
        typed = nulled(values.cast(TYPE, safe=False), _is_missing_marker(values, column))
        moments, given = as_micros(typed), mask(typed.is_valid())
        if not values.type.tz:
            return Times.without_offsets(moments), given
        offsets = _offsets_in(values.type.tz, moments)
        return Times(moments + offsets, offsets), given
    texts = null_missing_markers(as_text(values).values, column.missing)
    if column.date_format:
        return date_texts.by_format(texts, column.date_format, column.first_year), mask(texts.is_valid())
    times, given = date_texts.by_spelling(texts, column, notation.is_by_value), mask(texts.is_valid())
    if column.names_periods and (unread := given & (times.clocks == ABSENT)).any():
        times = times.replaced(unread, Times.without_offsets(period_texts.starts_of(texts)))
    return times, given


def in_calendar(moments: Micros) -> Mask:
    """Whether each moment is in the years 1 to 9999."""
    return (moments >= FIRST_MOMENT) & (moments <= LAST_MOMENT)


def to_iso(moments: pa.Array) -> pa.Array:
    """The timestamps as ISO 8601 text, without a fraction that is zero."""
    texts = pc.binary_replace_slice(moments.cast(pa.string()), 10, 11, "T")
    return pc.replace_substring(texts, ".000000", "")


def to_seconds(moments: pa.Array) -> pa.Array:
    """The timestamps as seconds since 1970, in floats."""
    return pc.divide(moments.cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)


def _offsets_in(zone: str, moments: Micros) -> Micros:
    """How far a zone's clocks are ahead of UTC at each moment, and 0 for one outside the calendar."""
    if zone == "UTC":
        return np.zeros_like(moments)
    valid = in_calendar(moments)
    clocks = as_micros(pc.local_timestamp(pa.array(moments, pa.timestamp("us", zone), mask=~valid)))
    return np.where(valid, clocks - moments, 0)


def _clipped(moments: pa.Array) -> pa.Array:
    """The dates or timestamps, clipped so that a cast to microseconds cannot overflow."""
    if pa.types.is_date(moments.type):
        moments = moments.cast(pa.timestamp("ms"), safe=False)
    if moments.type.unit not in ("s", "ms"):
        return moments
    limit = np.iinfo(np.int64).max // (1_000_000 if moments.type.unit == "s" else 1000)
    below = pc.min_element_wise(moments.cast(pa.int64()), limit, skip_nulls=False)
    return pc.max_element_wise(below, -limit, skip_nulls=False).cast(moments.type)


def _is_missing_marker(moments: pa.Array, column: Column) -> Mask:
    """For each timestamp, whether the column lists it as standing for a missing value."""
    if not column.missing:
        return np.zeros(len(moments), bool)
    markers = parse(
        pa.array(column.missing), Column(name="", type="timestamp", date_order=column.date_order), Notation()
    )
    return mask(pc.is_in(moments.cast(TYPE, safe=False), markers.values.drop_null()))
