"""Gives a forecast's entity and time the types that they have in the caller's rows, so that the two can be joined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.schema.arrays import Floats, Indices, is_numeric, is_text
from prefect_tensorflow.series.plan import SeriesPlan

_CLOCKS = ("", " %H:%M:%S", "T%H:%M:%S", " %H:%M", "T%H:%M", "T%H:%M:%SZ", " %H:%M:%S+00:00", "T%H:%M:%S+00:00")
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%Y%m%d")
_DAYS_BY_ORDER = {"day_first": "%d/%m/%Y", "month_first": "%m/%d/%Y"}


def given_values(data: Sequence[Any] | pa.Table, name: str, positions: Indices) -> pa.Array | None:
    """Returns the caller's values of a column in these rows. None if it has none, or if they are of several types."""
    if isinstance(data, pa.Table):
        values = data[name].take(positions).combine_chunks() if name in data.column_names else pa.nulls(0)
    else:
        try:
            values = pa.array([data[position].get(name) for position in positions.tolist()], from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            return None
    return None if pa.types.is_null(values.type) or pa.types.is_nested(values.type) else values


def times_like(times: pa.Array, given: pa.Array, as_read: Floats, plan: SeriesPlan) -> pa.Array:
    """Returns the times in the type and spelling of some `given` ones, which mean `as_read`, if they fit into those."""
    if pa.types.is_dictionary(given.type):
        given = given.dictionary_decode()
    try:
        if not plan.frequency.is_of_dates:
            return times.cast(given.type)
        if pa.types.is_timestamp(given.type) and given.type.tz:
            return _in_zone_of(times, given, plan)
        if is_text(given.type) or is_numeric(given.type):
            return _spelled_like(times, given.cast(pa.string()), as_read, plan).cast(given.type)
        return times.cast(given.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return times


def _in_zone_of(times: pa.Array, given: pa.Array, plan: SeriesPlan) -> pa.Array:
    clocks = times.cast(pa.timestamp("us"))
    moments = pc.assume_timezone(clocks, plan.time.timezone or "UTC", ambiguous="earliest", nonexistent="latest")
    moments = moments.cast(given.type)
    are_midnights = pc.all(pc.equal(pc.floor_temporal(given, unit="day"), given)).as_py()
    # Days that are counted in UTC would leave the caller's midnight as daylight saving begins or ends.
    return pc.round_temporal(moments, unit="day") if are_midnights and not plan.frequency.is_within_days else moments


def _spelled_like(times: pa.Array, given: pa.Array, as_read: Floats, plan: SeriesPlan) -> pa.Array:
    """Returns the times as texts: in a usual format that spells the given ones and loses nothing, or else in ISO."""
    column, examples = plan.time, pa.array(np.round(as_read).astype("datetime64[s]"))
    clocks = times.cast(pa.timestamp("s"))
    days = [*_DAYS, *([_DAYS_BY_ORDER[column.date_order]] if column.date_order in _DAYS_BY_ORDER else [])]
    usual = [day + clock for day in days for clock in _CLOCKS]
    for form in [*filter(None, [column.date_format]), *usual]:
        if pc.strftime(examples, form).equals(given):
            texts = pc.strftime(clocks, form)
            if pc.count_distinct(texts) == pc.count_distinct(clocks):
                return texts
    return times.cast(pa.string())
