"""Converts a file's batches to the schema's types, and gives a reason for each row that does not fit."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.reading import mixed_columns, parsers
from prefect_tensorflow.reading.date_orders import DateOrders, RawBatch
from prefect_tensorflow.reading.image_files import ImageFiles
from prefect_tensorflow.reading.parsers import numbers
from prefect_tensorflow.reading.parsers.parsed import AmbiguousValueError, Notation, Parsed
from prefect_tensorflow.reading.readers import explaining_errors, open_reader
from prefect_tensorflow.reading.readers.base import Batch, Reader, Rejection, Span
from prefect_tensorflow.reading.report import ParseCounts, type_warning
from prefect_tensorflow.schema.arrays import Mask, is_text, nulled, offsets_and_bytes
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, align
from prefect_tensorflow.schema.spellings import as_known_numbers
from prefect_tensorflow.spec.reading import DecimalMark
from prefect_tensorflow.storage.locations import StorageOptions
from prefect_tensorflow.storage.sources import Source

DecimalMarks = dict[str, DecimalMark]
"""The decimal mark that goes with each delimiter in this data, for a file whose own values do not tell."""
_FLOAT = pa.float64()


@dataclass
class ConvertedRows:
    """A batch with typed columns. It still holds the rows that are rejected."""

    raw: dict[str, Cells]
    """The columns as the reader gave them."""
    lines: np.ndarray
    """Where each row starts in its file."""
    rejected: Mask
    rejections: list[Rejection]
    """The reasons for the rejected rows, and for those that the reader could not make part of the batch."""
    positions: np.ndarray
    """How many rows of its span come before each row, also of those that were filtered out."""
    cells: dict[str, Cells] = field(default_factory=dict)
    """The columns in the schema's types. In a batch from `read`, they have their stored names."""
    computed: dict[str, Cells] = field(default_factory=dict)
    """The derived columns as their expressions gave them."""

    def only(self, rows: Mask) -> "ConvertedRows":
        """A raw batch of these rows, in which no parser can meet a value of the others."""
        kept = np.flatnonzero(rows)
        raw = {name: cells.take(kept).pruned() for name, cells in self.raw.items()}
        return ConvertedRows(raw, self.lines[kept], self.rejected[kept], list(self.rejections), self.positions[kept])

    def in_chunks(self, size: int) -> Iterator["ConvertedRows"]:
        """Divides a batch that has no typed columns yet into batches of at most `size` rows."""
        for start in range(0, max(len(self.lines), 1), size):
            chunk = slice(start, start + size)
            first_line = self.lines[start] if start else 0
            stop_line = self.lines[start + size] if start + size < len(self.lines) else math.inf
            raw = {name: cells.take(chunk).compacted() for name, cells in self.raw.items()}
            rejections = [rejection for rejection in self.rejections if first_line <= rejection.line < stop_line]
            yield ConvertedRows(raw, self.lines[chunk], self.rejected[chunk], rejections, self.positions[chunk])

    def reject(self, rows: Mask, column: str, problem: str | Sequence[str]) -> None:
        """Marks these rows as rejected. A row keeps the first reason that it is given.

        `problem` is one text for all of them, or a text for each row of the batch.
        """
        for row in np.flatnonzero(rows & ~self.rejected).tolist():
            self.rejections.append(self.describe(row, column, problem if isinstance(problem, str) else problem[row]))
        self.rejected |= rows

    def reject_bad(self, parsed: Parsed, codes: np.ndarray, column: str) -> None:
        """Rejects the rows whose value is bad. `codes` has each row's index among the parsed values."""
        if parsed.bad.any():
            problems = np.array(parsed.problems, object)[codes].tolist() if parsed.problems else parsed.problem
            self.reject(parsed.bad[codes], column, problems)

    def describe(self, row: int | np.integer, column: str, problem: str) -> Rejection:
        """A rejection that quotes the row's raw value in this column, followed by the problem."""
        cell = (self.computed.get(column) or self.raw[column]).cell(row)
        # Python has no dates outside the years 1 to 9999.
        value = (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell).as_py()
        if isinstance(value, bytes):
            shown = f"a value of {len(value):,} bytes"
        else:
            shown = quoted("" if value is None else value)
        return Rejection(int(self.lines[row]), f"{shown} in column {quoted(column)} {problem}")


class Converter:
    """Converts the batches of one file, and records the columns and the bad values that it meets.

    It is part of `reading.loop.read`, which is how the rest of the package reads files.
    """

    def __init__(
        self,
        source: Source,
        reader: Reader,
        decimal_marks: DecimalMarks,
        options: StorageOptions,
        opens_paths: bool = True,
    ) -> None:
        """Without `opens_paths`, a cell that names an image's file is a bad value."""
        self.source = source
        self.reader = reader
        self.options = options
        self.images = ImageFiles(source, options, reader.notes, opens_paths)
        self.date_orders = DateOrders(source, reader, self._whole_file)
        self.names: dict[str, None] = {}
        """The columns met so far, in order."""
        self.joined: set[str] = set()
        """The columns that a `Joiner` adds. Their values are typed already, and say nothing about the file."""
        self.parse_counts: dict[str, ParseCounts] = defaultdict(ParseCounts)
        self.is_empty_part = False
        """Whether the file, which is one of several, turned out to hold no rows. It then need not have any column."""
        self.delimiter = str(reader.dialect.get("delimiter", ""))
        declared = reader.request.reading.decimal
        self.notation = Notation(
            decimal=declared or decimal_marks.get(self.delimiter),
            is_declared=bool(declared),
            point_may_group=self.delimiter == ";",
            takes_either_mark=reader.request.is_scored and not declared,
            is_by_value=reader.request.purpose == "memory",
        )

    def raw_batches(self, span: Span) -> Iterator[ConvertedRows]:
        """Batches whose columns have their names, and not yet their types."""
        has_rows, position = False, 0
        with explaining_errors(self.source):
            for batch in self.reader.batches(span):
                has_rows = has_rows or bool(len(batch.lines) or batch.rejections)
                yield self._to_rows(batch, position)
                position += len(batch.lines)
        if self.source.is_part and span == Span() and not has_rows:
            self.is_empty_part = True
            self.reader.notes.append("it holds no rows, and is passed over.")

    def detect_decimal(self, rows: ConvertedRows, names: Iterable[str]) -> None:
        """Updates `notation` with the decimal mark that these columns use, unless the spec declares one."""
        texts = [raw.values for name in names if (raw := rows.raw.get(name)) and is_text(raw.values.type)]
        is_plain = self.notation.decimal != "," and not self.notation.point_may_group
        commas = (ord(",") in offsets_and_bytes(of_column)[1] for of_column in texts)
        if self.notation.is_declared or self.notation.is_by_value or (is_plain and not any(commas)):
            return
        decimal = numbers.detect_decimal(texts) or self.notation.decimal
        self.notation = replace(self.notation, decimal=decimal)

    def parse(self, rows: ConvertedRows, column: Column) -> Parsed:
        """The raw column's distinct values in the column's type. An absent column is all missing."""
        raw = rows.raw.setdefault(column.name, Cells.constant(None, len(rows.lines)))
        if column.type == "image":
            rows.raw[column.name] = Cells(raw.to_arrow(), np.arange(len(rows.lines)))
            return self.images.parse(rows.raw, column)
        has_file_order = column.type == "timestamp" and not (self.notation.is_by_value or column.name in self.joined)
        if has_file_order:
            column = self.date_orders.applied_to(column, raw.values)
        parsed = mixed_columns.parse(raw, column, self.reader, lambda values: self._parse_values(rows, values, column))
        if has_file_order:
            self.date_orders.check_bad_values(column, raw.values, parsed)
        if column.known_numbers:
            return replace(parsed, values=as_known_numbers(parsed.values, column.known_numbers))
        return parsed

    def cells(self, rows: ConvertedRows, column: Column) -> Cells:
        """The column in its type, with bad values as missing. No row is rejected, and nothing is counted."""
        return Cells(self.parse(rows, column).values, rows.raw[column.name].codes)

    def convert(self, rows: ConvertedRows, column: Column) -> None:
        """Adds the typed column to `rows.cells`, and rejects the rows whose value is bad."""
        if self._needs_no_parsing(rows, column):
            rows.cells[column.name] = rows.raw[column.name]
            return
        parsed = self.parse(rows, column)
        raw = rows.raw[column.name]
        rows.cells[column.name] = Cells(parsed.values, raw.codes)
        if column.is_unused or column.name in self.joined:
            return
        if column.type == "number" and not self.parse_counts[column.name].present:
            note = type_warning(column.name, raw.values, parsed.values, self.reader.format)
            if note:
                self.reader.notes.append(note)
        counts = ParseCounts.of(raw, parsed)
        if counts.bad:
            first = parsed.bad[raw.codes].argmax()
            counts = counts.replace(example=rows.describe(first, column.name, parsed.problem_of(raw.codes[first])))
            rows.reject_bad(parsed, raw.codes, column.name)
        if column.line_height:
            rows.reject(rows.cells[column.name].missing(), column.name, "is empty")
        self.parse_counts[column.name] += counts

    def _needs_no_parsing(self, rows: ConvertedRows, column: Column) -> bool:
        """Whether these are a join's floats for a waiting caller. Parsing a row of them costs more than the model."""
        has_rules = column.missing or column.default is not None or column.known_numbers
        is_joined = self.notation.is_by_value and column.name in self.joined and column.type == "number"
        return is_joined and not has_rules and rows.raw[column.name].values.type == _FLOAT

    def _parse_values(self, rows: ConvertedRows, values: pa.Array, column: Column) -> Parsed:
        """Parses values of one kind. One with two readings refuses a file, and is a bad value in rows from memory."""
        try:
            parsed = parsers.parse(values, column, self.notation)
        except AmbiguousValueError as error:
            if not self.notation.is_by_value:
                first_row = np.argmax(rows.raw[column.name].codes == error.which.argmax())
                first = rows.describe(first_row, column.name, str(error))
                raise self.reader.request.refuse(first.without_value, first.line) from None
            # A caller cannot change a loaded model's settings, and waits for the other rows.
            form = "2024-01-31" if column.type == "timestamp" else "a plain number"
            parsed = parsers.parse(nulled(values, error.which), column, self.notation)
            parsed = parsed.also_bad(error.which, f"{error.problem}. Write it as {form}")
        return parsed

    def _whole_file(self) -> Iterator[RawBatch]:
        """The lines and raw columns of all of the file's batches, from a reader of their own."""
        request = self.reader.request
        with open_reader(self.source, self.options, request.reading, request.wanted) as reader:
            for rows in Converter(self.source, reader, {}, self.options).raw_batches(Span()):
                yield rows.lines, rows.raw

    def _to_rows(self, batch: Batch, position: int) -> ConvertedRows:
        """The batch as raw cells under the schema's names, with the columns that the file's folders give."""
        count = len(batch.lines)
        names = self.reader.request.distinct_names([name.strip() for name in batch.table.column_names])
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise self.reader.request.refuse(f"it has the column {quoted(twice)} more than once. Rename one.")
        columns = dict(zip(names, map(Cells.of, batch.table.columns), strict=True))
        for name, by_kind in batch.by_kind.items():
            columns[name.strip()] = Cells(batch.table[name].combine_chunks(), np.arange(count), by_kind)
        for name, value in self.source.partitions.items():
            columns.setdefault(name, Cells.constant(value, count))
        raw = dict(zip(align(columns, self.reader.request.wanted), columns.values(), strict=True))
        self.names |= dict.fromkeys(raw)
        return ConvertedRows(raw, batch.lines, np.zeros(count, bool), [*batch.rejections], position + np.arange(count))
