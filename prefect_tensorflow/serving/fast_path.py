"""A shortcut for a few rows whose values need no reading. For one row, Arrow's parsers cost more than the model."""

import math
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from prefect_tensorflow.reading import parsers
from prefect_tensorflow.reading.parsers.parsed import Notation
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import as_known_numbers
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.unknown_values import UsualValues

MOST_ROWS = 256
_MOST_TABLE_ROWS, _MOST_TABLE_BYTES = 32, 1 << 16
_LARGEST_EXACT_INTEGER = 2**53 - 1
_PLAIN_TYPES = (pa.float64(), pa.int64(), pa.string(), pa.large_string())


class FastPath:
    """Recognises rows of usual numbers, known categories, trimmed text and nulls, which need no parser."""

    def __init__(self, columns: list[Column], usual: UsualValues, training: Statistics) -> None:
        self._columns = columns
        self._tests = {column.name: _test_for(column, usual, training) for column in columns}
        self._may_be_null = {
            column.name
            for column in columns
            if column.type in ("number", "category", "text") and column.default is None
        }

    def inputs(self, data: Sequence[Any] | pa.Table) -> dict[str, np.ndarray] | None:
        """The signature's inputs, or None unless every value of every row is plain."""
        if isinstance(data, pa.Table):
            if len(data) > _MOST_TABLE_ROWS or data.nbytes > _MOST_TABLE_BYTES or not self._has_plain_columns(data):
                return None
            data = data.select(list(self._tests)).to_pylist()
        if len(data) > MOST_ROWS or not all(map(self._is_plain, data)):
            return None
        return {column.name: _as_input([row[column.name] for row in data], column) for column in self._columns}

    def _has_plain_columns(self, table: pa.Table) -> bool:
        """Whether it has each column once, in a type whose values Python has too."""
        places = [table.schema.get_field_index(name) for name in self._tests]
        return self._are_distinct(table.column_names) and all(
            place >= 0 and table.schema.field(place).type in _PLAIN_TYPES for place in places
        )

    def _are_distinct(self, names: Collection[Any]) -> bool:
        """Whether no further name is a column's with spaces around it, which the readers refuse."""
        others = (name for name in names if name not in self._tests)
        return len(names) <= len(self._tests) or not any(str(name).strip() in self._tests for name in others)

    def _is_plain(self, row: Any) -> bool:
        return (
            type(row) is dict
            and self._are_distinct(row)
            and all(
                name in row and (name in self._may_be_null if row[name] is None else is_plain(row[name]))
                for name, is_plain in self._tests.items()
            )
        )


def _as_input(values: list[Any], column: Column) -> np.ndarray:
    """Plain values as the signature takes them, which is NaN or the empty string for a missing one."""
    if column.type != "number":
        return np.array(["" if value is None else str(value) for value in values], object)
    numbers = np.array(values, np.float64) + 0.0  # The sum makes -0 and 0 one value.
    if column.known_numbers:
        return as_known_numbers(pa.array(numbers, from_pandas=True), column.known_numbers).to_numpy(False)
    return numbers


def _test_for(column: Column, usual: UsualValues, training: Statistics) -> Callable[[Any], bool]:
    """The function that tells whether a value of this column is plain: usual, and left as it is by its parser."""
    has_known_values = column.name in usual.known
    if column.type == "number" and not has_known_values:
        marks = column.missing_numbers
        low, high = usual.bounds.get(column.name, (-math.inf, math.inf))
        low, high = max(low, -_LARGEST_EXACT_INTEGER), min(high, _LARGEST_EXACT_INTEGER)
        return lambda value: type(value) in (int, float) and low <= value <= high and value not in marks
    if column.type == "category" and has_known_values and (counts := training[column.name].counts):
        known = pa.array(list(counts.top), pa.string())
        parsed = parsers.parse(known, column, Notation()).values.to_pylist()
        unchanged = {text for text, as_read in zip(known.to_pylist(), parsed, strict=True) if text == as_read}
        return lambda value: type(value) is str and value in unchanged
    is_rewritten = column.missing or column.spellings or column.labels or column.code_width is not None
    if column.type in ("category", "text") and not has_known_values and not is_rewritten:
        return lambda value: _is_plain_text(value) or (type(value) is int and abs(value) <= _LARGEST_EXACT_INTEGER)
    return lambda _: False


def _is_plain_text(value: Any) -> bool:
    is_trimmed = type(value) is str and value != "" and value.isprintable() and value == value.strip()
    return is_trimmed and unicodedata.is_normalized("NFC", value)
