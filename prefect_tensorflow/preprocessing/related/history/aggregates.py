"""The user's own aggregates of events, for features and for outcomes.

DuckDB computes the expressions inside and around each aggregate. The usual aggregates are `reductions`, whose time
hardly grows with a window's length. For any other, DuckDB is handed each window's values as a list.
"""

from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, printable
from prefect_tensorflow.preprocessing.related.history import reductions
from prefect_tensorflow.preprocessing.related.history.events import Events
from prefect_tensorflow.preprocessing.related.history.segments import Window, ranges
from prefect_tensorflow.preprocessing.related.history.values import Values, number_array
from prefect_tensorflow.schema.arrays import Floats, Indices, slices_within
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.sql import database, engine
from prefect_tensorflow.sql.aggregation import Aggregation, Call
from prefect_tensorflow.sql.expressions import Expression, SqlType, located
from prefect_tensorflow.sql.syntax import SqlError

_LISTED_AT_ONCE = 1_000_000
_NUMBERS: tuple[SqlType, ...] = ("number", "boolean")
_TRUTHS: tuple[SqlType, ...] = ("boolean",)
_ALL: tuple[SqlType, ...] = ("number", "boolean", "text", "timestamp")


class _Usual(NamedTuple):
    """An aggregate that is a reduction."""

    reduction: Callable[..., Floats]
    takes: tuple[SqlType, ...] = _NUMBERS
    columns: int = 1
    settings: tuple[Hashable, ...] = ()
    is_number: bool = True
    """Otherwise the result has the type of the first argument."""


_USUAL = {
    "count": _Usual(reductions.count, _ALL),
    "count distinct": _Usual(reductions.distinct, _ALL),
    "count_if": _Usual(reductions.total, _TRUTHS),
    "sum": _Usual(reductions.total),
    "avg": _Usual(reductions.mean),
    "min": _Usual(reductions.minimum, _ALL, is_number=False),
    "max": _Usual(reductions.maximum, _ALL, is_number=False),
    "bool_and": _Usual(reductions.minimum, _TRUTHS, is_number=False),
    "bool_or": _Usual(reductions.any_true, _TRUTHS, is_number=False),
    "arg_min": _Usual(reductions.at_minimum, _ALL, columns=2, is_number=False),
    "arg_max": _Usual(reductions.at_maximum, _ALL, columns=2, is_number=False),
    "var_samp": _Usual(reductions.variance, settings=(True,)),
    "var_pop": _Usual(reductions.variance, settings=(False,)),
    "stddev_samp": _Usual(reductions.deviation, settings=(True,)),
    "stddev_pop": _Usual(reductions.deviation, settings=(False,)),
    "covar_samp": _Usual(reductions.covariance, columns=2, settings=(True,)),
    "covar_pop": _Usual(reductions.covariance, columns=2, settings=(False,)),
    "corr": _Usual(reductions.correlation, columns=2),
    "regr_slope": _Usual(reductions.slope, columns=2),
    "skewness": _Usual(reductions.skewness),
    "kurtosis": _Usual(reductions.kurtosis),
    "mode": _Usual(reductions.mode, _ALL, is_number=False),
    "median": _Usual(reductions.quantile, ("number", "timestamp"), settings=(0.5,), is_number=False),
    "quantile_cont": _Usual(reductions.quantile, ("number", "timestamp"), is_number=False),
    "quantile_disc": _Usual(reductions.discrete_quantile, _ALL, is_number=False),
}


class Aggregator:
    """An aggregate expression that is bound to a table's events. A faulty one raises `InvalidSpecError`."""

    def __init__(self, events: Events, expression: str, where: str | None, place: str) -> None:
        """`place` is where the spec has the two texts, such as `data.outcomes[0]`."""
        self._events = events
        self._aggregation = Aggregation.parse(expression, f"{place}.expression")
        self._where = [Expression.parse(where, f"{place}.where")] if where else []
        with located(expression, f"{place}.expression"):
            self._calls = {name: self._bound(call) for name, call in self._aggregation.calls.items()}
        self.type = self._aggregation.result.result_type({name: call.type for name, call in self._calls.items()})

    def __call__(self, window: Window) -> pa.Array:
        """Its value for each request, in the Arrow type of its `type`."""
        results = {name: call(window) for name, call in self._calls.items()}
        result = self._aggregation.result
        return (
            results[result.tree.value] if result.tree.name == "COLUMN" else engine.evaluate(result, pa.table(results))
        )

    def _bound(self, call: Call) -> "_Reduced | _Listed":
        arguments = [self._events.evaluate(argument) for argument in call.arguments]
        order = [(self._events.evaluate(key), descends) for key, descends in call.order]
        if conditions := [*self._where, *filter(None, [call.filter])]:
            arguments[0] = arguments[0].only(self._events.meeting(conditions))
        name = f"{call.name} distinct" if call.is_distinct else call.name
        if name in ("first", "last") and len(arguments) == 1 and len(order) <= 1:
            by, descends = order[0] if order else (self._events.times, False)
            name = "arg_max" if (name == "last") != descends else "arg_min"
            arguments.append(by)
        if usual := _USUAL.get(name):
            if name.startswith("quantile") and len(arguments) == 2:
                usual, arguments = usual._replace(settings=(_fraction(call),)), arguments[:1]
            elif name.startswith("quantile"):
                raise SqlError(f"{name} takes a value and a fraction, as in {name}(price, 0.9)", call.position)
            if len(arguments) == usual.columns and all(values.type in usual.takes for values in arguments):
                return _Reduced(usual, arguments)
        return _Listed(call, arguments, order)


class _Reduced:
    """A usual aggregate of these columns."""

    def __init__(self, usual: _Usual, arguments: list[Values]) -> None:
        self._usual = usual
        self._arguments = arguments
        self.type: SqlType = "number" if usual.is_number else arguments[0].type

    def __call__(self, window: Window) -> pa.Array:
        window = window.alone() if self._usual.reduction is reductions.mode else window
        numbers = window.reduce(self._usual.reduction, *self._arguments, *self._usual.settings)
        return number_array(numbers) if self._usual.is_number else self._arguments[0].decoded(numbers)


class _Listed:
    """An aggregate that DuckDB computes from a list of each window's values, which are in a fixed order."""

    def __init__(self, call: Call, arguments: list[Values], order: list[tuple[Values, bool]]) -> None:
        self._call = call
        self._values = arguments[0]
        self._order = order
        given = ", ".join(values.type for values in arguments)
        if not all(argument.tree.is_constant for argument in call.arguments[1:]):
            others = ", ".join(name for name, usual in _USUAL.items() if usual.columns == 2)
            problem = f"{call.name} cannot take ({given}). Only these take two columns, and without distinct: {others}"
            raise SqlError(f"{problem}. Take a time's seconds with epoch(...)", call.position)
        constants = "".join(f", {argument.bind({}).sql}" for argument in call.arguments[1:])
        sql = f"list_aggregate(items, {database.text_literal(call.name)}{constants})"
        self._sql = f"SELECT coalesce({sql}, 0) FROM lists" if call.name == "sum" else f"SELECT {sql} FROM lists"
        nothing = np.zeros(0, np.int64)
        try:
            result = database.query(self._sql, lists=self._lists(nothing, nothing)).column(0)
        except database.DatabaseError:
            advice = "Use cast(... as double) or cast(... as text), or declare a column's type in the table's fields"
            raise SqlError(f"{call.name} cannot take ({given}). {advice}", call.position) from None
        if pa.types.is_nested(result.type) or pa.types.is_interval(result.type) or pa.types.is_binary(result.type):
            problem = f"the result of {printable(call.name)} is no number, text, timestamp or boolean"
            raise SqlError(f"{problem}. Use an aggregate that gives a single value", call.position)
        self.type = Values.of(result).type

    def __call__(self, window: Window) -> pa.Array:
        window = window.alone()
        starts, counts = window.segments.starts, window.segments.stops - window.segments.starts
        try:
            results = [
                database.query(self._sql, lists=self._lists(starts[some], counts[some])).column(0).combine_chunks()
                for some in slices_within(counts, _LISTED_AT_ONCE)
            ]
        except database.DatabaseError:
            # DuckDB's own message may quote a value, which must not reach a log.
            problem = f"fails on a row, since {self._call.name} cannot take the values of its events"
            raise InvalidDataError(f"{self._call.arguments[0].place} {problem}. Leave those out with where.") from None
        values = Values.of(pa.chunked_array(results, None if results else engine.ARROW_TYPES[self.type]))
        return values.decoded(values.numbers[window.indices])

    def _lists(self, starts: Indices, counts: Indices) -> pa.Table:
        """The values in each segment, without the missing ones."""
        positions, lists = ranges(starts, counts), np.arange(len(starts)).repeat(counts)
        numbers = self._values.numbers[positions]
        kept = np.flatnonzero(~np.isnan(numbers))
        if self._order:
            keys = [values.numbers[positions[kept]] * (-1 if descends else 1) for values, descends in self._order]
            kept = kept[np.lexsort([*reversed(keys), lists[kept]])]
        if self._call.is_distinct:
            kept = kept[np.sort(np.unique(lists[kept] + 1j * numbers[kept], return_index=True)[1])]
        offsets = np.searchsorted(lists[kept], np.arange(len(starts) + 1))
        return pa.table({"items": pa.LargeListArray.from_arrays(offsets, self._values.decoded(numbers[kept]))})


def aggregate_type(table: TableSchema, expression: str, where: str | None, place: str) -> Literal["number", "category"]:
    """The type of the feature that an aggregate gives. Raises `InvalidSpecError` if it does not fit the columns."""
    columns = {column.name: pa.nulls(0) for column in table.value_columns}
    events = Events(table, pa.table({KEY: pa.nulls(0), TIME: pa.nulls(0), **columns}))
    return "category" if Aggregator(events, expression, where, place).type == "text" else "number"


def _fraction(call: Call) -> float:
    """The second argument of a quantile."""
    fraction = call.arguments[1]
    value = engine.evaluate(fraction, pa.table({"row": [True]}))[0].as_py() if fraction.tree.is_constant else None
    if not isinstance(value, float) or not 0 <= value <= 1:
        raise SqlError("a quantile's fraction must be a constant from 0 to 1", fraction.tree.position)
    return value
