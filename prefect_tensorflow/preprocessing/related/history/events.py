"""A related table's events in memory, in an order that does not depend on their files."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.preprocessing.related.history.index import EventIndex, Lookup
from prefect_tensorflow.preprocessing.related.history.segments import Segments, SegmentTrees, Window
from prefect_tensorflow.preprocessing.related.history.values import Values
from prefect_tensorflow.reading.inference.formulas import operand_type
from prefect_tensorflow.reading.parsers import strings
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask, looked_up
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.schema.spellings import TRUTH_OF
from prefect_tensorflow.spec.durations import DAY, Duration, Times
from prefect_tensorflow.sql import engine
from prefect_tensorflow.sql.expressions import Expression, SqlType

_EVENTS_AT_ONCE = 1_000_000


class Events:
    """The events that have a key and a time, sorted by key, by time, and by their values."""

    def __init__(self, schema: TableSchema, table: pa.Table) -> None:
        self.schema = schema
        columns = sorted(schema.value_columns, key=lambda column: column.name)
        self.types = {column.name: operand_type(column, column, None) for column in columns}
        """The type in which expressions see each column, if they can."""
        time, has_numbers = schema.time or TIME, schema.time_column and schema.time_column.type == "number"
        self.types[time] = "number" if has_numbers else "timestamp"
        self.time_unit = 1 if has_numbers else DAY
        """The length of a day, or 1 where times are plain numbers."""

        keys, times = Values.of(table[KEY].cast(pa.string())), Values.of(table[TIME]).numbers
        self.columns = {time: Values(times, "number" if has_numbers else "timestamp")}
        self.columns |= {column.name: column_values(column, table[column.name]) for column in columns}
        order = _order([keys.numbers, times], [self.columns[column.name].numbers for column in columns])
        for name, values in self.columns.items():
            self.columns[name] = values.take(order)
        self.times = self.columns[time]
        self.index = EventIndex.of(keys.take(order), self.times.numbers)
        self.known = self.index.delayed(schema.delay) if schema.delay else self.index
        """The events by when they become known."""
        self._trees = SegmentTrees(self.index.origins)
        self._evaluated: dict[Expression, Values] = {}

    def __len__(self) -> int:
        return len(self.times.numbers)

    @functools.cached_property
    def moments(self) -> Values:
        """The time of one of an entity's events at each of its times, and a missing value for the others."""
        return self._first_in_each(self.times.numbers)

    @functools.cached_property
    def days(self) -> Values:
        """The time of an entity's first event on each day, and a missing value for the others."""
        return self._first_in_each(self.times.numbers // self.time_unit)

    def _first_in_each(self, periods: Times) -> Values:
        is_first = np.diff(periods, prepend=np.nan) != 0
        is_first[self.index.origins[self.index.origins < len(self)]] = True
        return self.times.only(is_first)

    def end(self, times: Times) -> Times:
        """The bound before which an event must be known, to count for a row at each of these times."""
        delay = self.schema.delay
        # Without a delay, the label that is known at a row's time would be its own.
        return np.nextafter(times, np.inf) if self.schema.holds_labels and delay and delay.length else times

    def start(self, times: Times, window: Duration) -> Times:
        """The earliest time of an event in the window of a row at each of these times."""
        return window.before(self.schema.known_until(times))

    def lookups(self, keys: pa.Array, times: Times, windows: Sequence[Duration]) -> list[Lookup]:
        """What finds the end of all windows of these requests, and then the start of each."""
        bounds = np.stack([self.end(times), *(self.start(times, window) for window in windows)])
        if self.known is self.index or not windows:
            return [Lookup(self.known, keys, bounds)]
        return [Lookup(self.known, keys, bounds[:1]), Lookup(self.index, keys, bounds[1:])]

    def windows(self, times: Times, starts: Indices, stops: Indices) -> list[Window]:
        """The windows between `starts` [windows, requests] and `stops` [requests], which are as `locate` gives them."""
        starts = np.clip(starts, self.index.origins_at(np.maximum(stops - 1, 0)), stops)
        # Many windows hold the same events, and are summed up once.
        distinct, indices = np.unique(starts * (len(self) + 1) + stops, return_inverse=True)
        firsts, ends = np.divmod(distinct, len(self) + 1)
        segments = Segments(self._trees, self.index.origins_at(firsts), firsts, ends)
        return [Window(segments, of_window, times) for of_window in indices.reshape(starts.shape)]

    def evaluate(self, expression: Expression) -> Values:
        """An expression's value in each event. Raises `InvalidSpecError` if it does not fit the columns."""
        types = self._types_for(expression)
        result = expression.result_type(types)
        if expression.tree.name == "COLUMN" and self.columns[expression.tree.value].type == result:
            return self.columns[expression.tree.value]
        if expression not in self._evaluated:
            batches = self._operands({name: types[name] for name in expression.columns})
            results = [engine.evaluate(expression, batch) for batch in batches]
            self._evaluated[expression] = Values.of(pa.chunked_array(results, engine.ARROW_TYPES[result]))
        return self._evaluated[expression]

    def meeting(self, conditions: Iterable[Expression]) -> Mask:
        """Which events meet all the conditions."""
        meets = np.ones(len(self), bool)
        for condition in conditions:
            if (values := self.evaluate(condition)).type != "boolean":
                advice = "Write a condition, such as x > 0."
                raise InvalidSpecError(f"{condition.place}: its condition is of type {values.type}. {advice}")
            meets &= values.numbers == 1
        return meets

    def _types_for(self, expression: Expression) -> dict[str, SqlType]:
        """The types of the columns that expressions can read. Raises if this one reads another of the table's."""
        for name in expression.columns:
            if name in self.types and not self.types[name]:
                problem = f"column {quoted(name)} holds lists, images or other values that an expression cannot read"
                raise InvalidSpecError(f"{expression.place}: {problem}.")
            if name not in self.types and name in self.schema.join.values():
                problem = f"the table is joined on {quoted(name)}, so an expression on its events cannot read it"
                raise InvalidSpecError(f"{expression.place}: {problem}. Use count(*), or choose rows with data.where.")
        return {name: type for name, type in self.types.items() if type}

    def _operands(self, types: dict[str, SqlType]) -> Iterator[pa.Table]:
        """Columns as expressions see them, in batches."""
        for first in range(0, len(self), _EVENTS_AT_ONCE):
            some = slice(first, first + _EVENTS_AT_ONCE)
            columns = {name: _seen_as(type, self.columns[name], some) for name, type in types.items()}
            yield pa.table(columns or {TIME: self.times.numbers[some]})


def column_values(column: Column, values: pa.Array | pa.ChunkedArray) -> Values:
    """The values of a related table's column, whose times may be given as seconds."""
    found = Values.of(values.cast(pa.string()) if column.type in ("category", "text") else values)
    return Values(found.numbers, "timestamp") if column.type == "timestamp" else found


def _order(required: Sequence[Floats], others: Sequence[Floats]) -> Indices:
    """The rows that have all `required` columns, sorted by those and then by the others."""
    table = pa.table({str(number): column for number, column in enumerate([*required, *others])})
    order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names]).to_numpy().view(np.int64)
    return order[~np.any([np.isnan(column) for column in required], axis=0)[order]]


def _seen_as(type: SqlType, values: Values, rows: slice) -> pa.Array:
    column = values.decoded(values.numbers[rows])
    return looked_up(strings.folded(column), TRUTH_OF) if type == "boolean" and values.type == "text" else column
