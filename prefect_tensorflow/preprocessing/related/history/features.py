"""The features that a related table gives, as they were known at each row's time.

Training and every entrance compute them here. A row's features depend, to the last bit, only on its time and on its own
key's events that were known by then.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.preprocessing.related.history import reductions
from prefect_tensorflow.preprocessing.related.history.aggregates import Aggregator
from prefect_tensorflow.preprocessing.related.history.events import Events, column_values
from prefect_tensorflow.preprocessing.related.history.index import (
    REQUESTS_AT_ONCE,
    EventIndex,
    Lookup,
    in_batches,
    locate,
    request_keys,
    request_times,
)
from prefect_tensorflow.preprocessing.related.history.segments import Window
from prefect_tensorflow.preprocessing.related.history.values import Values, number_array
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.schema.related import KEY, RelatedFeature, TableSchema
from prefect_tensorflow.spec.durations import DAY, Duration, Times

_Measure = Callable[[Window], pa.Array]
_OF_NUMBERS = {"sum": reductions.total, "mean": reductions.mean, "min": reductions.minimum, "max": reductions.maximum}


class Answer(NamedTuple):
    """What a table gives some requests, in their order."""

    columns: pa.Table
    """The features, by their names. Numbers are 64-bit floats."""
    matched: Mask
    """Whether the key has a row of facts, or an event that was known at the request's time."""


class History:
    """A related table in memory. Threads may share it.

    It sums up a column's events when a feature first needs them. From then on, the time for a request hardly depends
    on the size of the table or of the entity.

    Example:
        history = History(plan.table, invoices)
        answer = history.features(plan.features, pa.table({KEY: ["17850"], TIME: [1_320_105_600.0]}))
        answer.columns["invoices: count, last 28 days"]
    """

    revision = 2
    """Raise it when a feature or an outcome gets another value than before."""

    def __init__(self, schema: TableSchema, table: pa.Table) -> None:
        self.schema = schema
        self.content = _EventFeatures(schema, table) if schema.time else _Facts(schema, table)

    def features(self, features: Sequence[RelatedFeature], requests: pa.Table) -> Answer:
        """The features for each `KEY` at its `TIME`. A request that lacks either finds no events."""
        batches, places = in_batches(requests)
        columns, matched = zip(*(answer_all([Question(self, features, batch)])[0] for batch in batches), strict=True)
        table = pa.concat_tables(columns).take(places) if features else columns[0]
        return Answer(table, np.concatenate(matched)[places])


class Question(NamedTuple):
    """The features that are wanted of one table, and for which keys and times."""

    history: History
    features: Sequence[RelatedFeature]
    requests: pa.Table


def answer_all(questions: Sequence[Question]) -> list[Answer]:
    """What `History.features` gives for each. For a few requests, this is quicker than asking the tables in turn."""
    if any(len(question.requests) > REQUESTS_AT_ONCE for question in questions):
        return [history.features(features, requests) for history, features, requests in questions]
    lookups = [
        history.content.lookups(features, request_keys(requests), request_times(requests))
        for history, features, requests in questions
    ]
    found = iter(locate([lookup for own in lookups for lookup in own]))
    stops = (np.vstack([next(found) for _ in own]) for own in lookups)
    return list(map(_answer, questions, stops))


def _answer(question: Question, stops: Indices) -> Answer:
    history, features, requests = question
    with np.errstate(all="ignore"):
        columns = history.content.columns(features, request_times(requests), stops)
    # Numbers that are codes, such as a region's, may be wanted as categories.
    columns = [
        column.cast(pa.string()) if feature.type == "category" else column
        for feature, column in zip(features, columns, strict=True)
    ]
    return Answer(pa.Table.from_arrays(columns, [feature.name for feature in features]), matched=stops[0] > 0)


class _Facts:
    """A table with one row for each key."""

    def __init__(self, schema: TableSchema, table: pa.Table) -> None:
        keys = Values.of(table[KEY].cast(pa.string()))
        self._rows = np.argsort(keys.numbers)[: len(table) - table[KEY].null_count]
        self._table = table.combine_chunks()
        self._timestamps = {column.name: column for column in schema.value_columns if column.type == "timestamp"}
        self._index = EventIndex.of(keys.take(self._rows), np.zeros(len(self._rows)))

    def lookups(self, features: Sequence[RelatedFeature], keys: pa.Array, times: Times) -> list[Lookup]:
        return [Lookup(self._index, keys, np.full((1, len(keys)), np.inf))]

    def columns(self, features: Sequence[RelatedFeature], times: Times, stops: Indices) -> list[pa.Array]:
        rows = pa.array(self._rows[stops[0] - 1] if len(self._rows) else stops[0], mask=stops[0] == 0)
        return [self._column(feature, self._table[feature.column].take(rows), times) for feature in features]

    def _column(self, feature: RelatedFeature, facts: pa.ChunkedArray, times: Times) -> pa.Array:
        if feature.column not in self._timestamps:
            return facts
        moments = column_values(self._timestamps[feature.column], facts)
        return moments.decoded(moments.numbers) if feature.type == "timestamp" else _days_since(moments.numbers, times)


class _EventFeatures:
    """A table of events."""

    def __init__(self, schema: TableSchema, table: pa.Table) -> None:
        self._events = Events(schema, table)
        self._measures: dict[RelatedFeature, _Measure] = {}

    def lookups(self, features: Sequence[RelatedFeature], keys: pa.Array, times: Times) -> list[Lookup]:
        return self._events.lookups(keys, times, _windows(features))

    def columns(self, features: Sequence[RelatedFeature], times: Times, stops: Indices) -> list[pa.Array]:
        """The features, given what the `lookups` have found."""
        starts = np.vstack([np.zeros_like(stops[0]), stops[1:]])
        windows = dict(zip([None, *_windows(features)], self._events.windows(times, starts, stops[0]), strict=True))
        return [self._measure_of(feature)(windows[feature.window]) for feature in features]

    def _measure_of(self, feature: RelatedFeature) -> _Measure:
        if (measure := self._measures.get(feature)) is None:
            measure = self._measures[feature] = _measure(self._events, feature)
        return measure


def _windows(features: Sequence[RelatedFeature]) -> list[Duration]:
    return list(dict.fromkeys(feature.window for feature in features if feature.window))


def _measure(events: Events, feature: RelatedFeature) -> _Measure:
    """The function that computes a feature from its window."""
    values = events.columns[feature.column] if feature.column else events.times
    match feature.statistic:
        case "count" if feature.column:
            return lambda window: number_array(window.reduce(reductions.count, values))
        case "count":
            return lambda window: number_array(window.reduce(reductions.events))
        case "since_latest" | "since_first":
            extreme = reductions.maximum if feature.statistic == "since_latest" else reductions.minimum
            if feature.column:
                return lambda window: _days_since(window.reduce(extreme, values), window.times)
            return lambda window: number_array((window.times - window.reduce(extreme, values)) / events.time_unit)
        case "latest":
            return functools.partial(_as_feature, values, reductions.at_maximum, (values, events.times))
        case "sum" | "mean" | "min" | "max":
            return functools.partial(_as_feature, values, _OF_NUMBERS[feature.statistic], (values,))
        case "trend":
            return lambda window: number_array(window.reduce(reductions.slope, values, events.times) * events.time_unit)
        case "gap":
            return lambda window: number_array(window.reduce(reductions.mean_step, events.moments) / events.time_unit)
        case "day_gap":
            return lambda window: number_array(window.reduce(reductions.mean_step, events.days) / events.time_unit)
        case "active_days":
            return functools.partial(_active_days, events)
        case "share":
            number = None if feature.value is None else values.number_of(feature.value)
            return lambda window: number_array(window.reduce(reductions.share, values, number))
        case "custom" if feature.expression:
            place = f"data.related[{quoted(events.schema.name)}].aggregates[{quoted(feature.name)}]"
            return functools.partial(_custom, Aggregator(events, feature.expression, feature.where, place))
    raise ValueError(f"A table of events has no statistic {feature.statistic}.")


def _active_days(events: Events, window: Window) -> pa.Array:
    """The days with an event. One more counts if the window begins after the first event of its day."""
    first, first_of_a_day = (window.reduce(reductions.minimum, times) for times in (events.times, events.days))
    return number_array(window.reduce(reductions.count, events.days) + (~np.isnan(first) & (first != first_of_a_day)))


def _as_feature(
    values: Values, reduction: Callable[..., Floats], columns: tuple[Values, ...], window: Window
) -> pa.Array:
    """A reduction whose result has the type of the values."""
    numbers = window.reduce(reduction, *columns)
    if values.type == "timestamp":
        return _days_since(numbers, window.times)
    return values.decoded(numbers) if values.type == "text" else number_array(numbers)


def _custom(aggregator: Aggregator, window: Window) -> pa.Array:
    """A truth value is given as 0 or 1, and a time as the days from it to the row's time."""
    result = aggregator(window)
    if aggregator.type == "timestamp":
        return number_array((window.times - Values.of(result).numbers) / DAY)
    return result.cast(pa.float64()) if aggregator.type == "boolean" else result


def _days_since(moments: Times, times: Times) -> pa.Array:
    """A moment that is not before the row's time is missing, since it may have been filled in later."""
    return number_array(np.where(moments < times, (times - moments) / DAY, np.nan))
