"""The read loop, which opens a file, filters its rows, converts them, derives further columns and reports on it all.

Preprocessing, `inspect`, `predict`, `evaluate` and the inference of types all read through it.
"""

import bisect
import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.reading import parsers
from prefect_tensorflow.reading.conversion import ConvertedRows, Converter, DecimalMarks
from prefect_tensorflow.reading.parsers import numbers, strings
from prefect_tensorflow.reading.parsers.parsed import DECIMAL_POINT, Parsed, null_missing_markers
from prefect_tensorflow.reading.readers import open_reader
from prefect_tensorflow.reading.readers.base import Purpose, Rejection, Request, Span
from prefect_tensorflow.reading.readers.memory import MemoryReader
from prefect_tensorflow.reading.report import COMMONEST_REASONS, FIRST_REJECTIONS, BadRows, ReadReport
from prefect_tensorflow.schema.arrays import Mask, is_text, looked_up, mask, matches, null_if_empty, nulled
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import PLAIN_NUMBER, Column, Derivation, Formula
from prefect_tensorflow.schema.spellings import TRUTH_OF
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.sql import engine
from prefect_tensorflow.sql.expressions import Expression, SqlType
from prefect_tensorflow.storage.locations import StorageOptions
from prefect_tensorflow.storage.sources import Source

_IMAGES_AT_ONCE = 128
"""A few kilobytes of paths are many megabytes of images."""
_JOINED_CELLS_AT_ONCE = 2_000_000
"""A narrow batch of keys and times can gain hundreds of columns."""
_AS_TEXT_ADVICE = "For expressions to see text, give the column type: category in data.fields"


@dataclass(frozen=True)
class Joiner:
    """Adds columns to each batch as if its file had them, so that expressions can read them too."""

    names: list[str]
    """The columns that it adds."""
    keys: Derivation
    """The columns from which they are found: those that the rows are joined on, and their time."""
    join: Callable[[ConvertedRows], pa.Table]
    """Takes a batch whose `cells` are the `keys`, and returns a row for each of its rows, also for rejected ones."""


class OpenFile:
    """A file that is being read. It gives typed batches, and afterwards a report on them."""

    def __init__(self, converter: Converter) -> None:
        self.converter, self.reader = converter, converter.reader
        self._accepted = self._filtered = 0
        self._first_rejections: list[Rejection] = []
        self._reasons: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}

    def batches(
        self, derivation: Derivation, span: Span | None = None, joiner: Joiner | None = None
    ) -> Iterator[ConvertedRows]:
        """The rows that pass the filter, of the whole file or of a span. Bad ones are marked, and not removed.

        A batch is counted when the next is asked for, so the report includes the rows that the caller rejects.
        """
        converter, columns = self.converter, derivation.inputs
        has_images = any(column.type == "image" for column in columns)
        converter.joined = set(joiner.names if joiner else ())
        converter.date_orders.expect([column for column in columns if column.name not in converter.joined])
        for raw in converter.raw_batches(span or Span()):
            converter.detect_decimal(raw, (column.name for column in columns if column.type == "number"))
            for batch in self._joined(raw, derivation, joiner) if joiner else [self._filter(raw, derivation)]:
                for rows in batch.in_chunks(_IMAGES_AT_ONCE) if has_images else [batch]:
                    for column in columns:
                        converter.convert(rows, column)
                    rows.cells = _with_derived(converter, rows, derivation)
                    yield rows
                    self._count(rows)

    def place(self, line: int) -> str:
        """A position as messages give it, such as "june.csv, line 7"."""
        return f"{self.converter.source.name}, {self.reader.unit} {line}"

    def lacking(self, columns: Iterable[Column]) -> list[str]:
        """The names of the required columns that were in none of the batches so far."""
        present = {*self.converter.names, *self.converter.joined}
        return [column.name for column in columns if column.is_required and column.name not in present]

    def require(self, columns: Iterable[Column], purpose: str) -> None:
        """Raises if the file is `lacking` one of the columns. `purpose` ends the sentence "It lacks x, which ..."."""
        lacking = self.lacking(columns)
        if lacking and not self.converter.is_empty_part:
            advice = "Add it, with empty cells or nulls if its values are unknown."
            raise InvalidDataError(f"{self.reader.request.name} lacks {listed(lacking)}, which {purpose}. {advice}")

    def report(self) -> ReadReport:
        """The report on the batches so far."""
        converter, dialect = self.converter, dict(self.reader.dialect)
        if converter.notation.decimal:
            dialect["decimal"] = converter.notation.decimal
        commonest = self._reasons.most_common(COMMONEST_REASONS)
        return ReadReport(
            unit=self.reader.unit,
            dialect={} if converter.is_empty_part else dialect,
            columns=list(converter.names),
            accepted=self._accepted,
            rejected=self._reasons.total(),
            filtered=self._filtered,
            first_rejections=self._first_rejections,
            reasons={reason: BadRows(rows, self._first_lines[reason]) for reason, rows in commonest},
            parse_counts=converter.parse_counts,
            notes=self.reader.notes,
            date_orders=converter.date_orders.departures,
            images=converter.images.stamps,
        )

    def _filter(self, rows: ConvertedRows, derivation: Derivation) -> ConvertedRows:
        if not derivation.where:
            return rows
        passing = _passing(self.converter, rows, derivation)
        self._filtered += int(np.count_nonzero(~passing))
        return rows.only(passing)

    def _joined(self, batch: ConvertedRows, derivation: Derivation, joiner: Joiner) -> Iterator[ConvertedRows]:
        """The rows of a raw batch that pass the filter, with the joiner's columns, in batches of limited size."""
        filters_first = not derivation.where or self.converter.joined.isdisjoint(derivation.where.sources)
        if filters_first:
            batch = self._filter(batch, derivation)
        for rows in batch.in_chunks(_JOINED_CELLS_AT_ONCE // (len(joiner.names) + 1) + 1):
            rows.cells = derive_raw(self.converter, rows, joiner.keys)
            joined = joiner.join(rows)
            rows.raw |= {name: Cells.of(joined[name]) for name in joiner.names}
            rows.cells, rows.computed = {}, {}
            yield rows if filters_first else self._filter(rows, derivation)

    def _count(self, rows: ConvertedRows) -> None:
        self._accepted += int(np.count_nonzero(~rows.rejected))
        rejections = sorted(rows.rejections)
        self._first_rejections += rejections[: FIRST_REJECTIONS - len(self._first_rejections)]
        for rejection in rejections:
            reason = rejection.without_value
            self._reasons[reason] += 1
            self._first_lines.setdefault(reason, rejection.line)


@contextlib.contextmanager
def read(
    source: Source,
    options: StorageOptions,
    reading: Reading,
    wanted: Iterable[str],
    decimal_marks: DecimalMarks | None = None,
    purpose: Purpose = "training",
) -> Iterator[OpenFile]:
    """Opens a file for reading. `wanted` are the names of known columns, which help to find the header.

    Example:
        parts = []
        for source in sources:
            with read(source, options, spec.data.reading, inferred.names, inferred.decimal_marks) as file:
                for rows in file.batches(Derivation.of(schema)):
                    ages = rows.cells["age"].take(np.flatnonzero(~rows.rejected)).to_arrow()
            parts.append((source.name, file.report()))
        reports = ReportsByFile(parts)
        reports.check_bad_rows(spec.data.max_bad_fraction, "Correct the files.")
        notes = reports.notes(schema.file_columns)
    """
    with open_reader(source, options, reading, wanted, purpose) as reader:
        yield OpenFile(Converter(source, reader, decimal_marks or {}, options))


def read_memory(
    data: Sequence[Any] | pa.Table, reading: Reading, wanted: Iterable[str], marks: DecimalMarks, opens_paths: bool
) -> OpenFile:
    """`read` for dicts or a table. With `opens_paths`, images may be named by paths from the working directory."""
    reader = MemoryReader(data, Request("The input", "", False, reading, frozenset(wanted), "memory"))
    source = Source(url=str(Path.cwd() / "input"), size=None, stamp=None)
    return OpenFile(Converter(source, reader, marks, {}, opens_paths))


def _with_derived(converter: Converter, rows: ConvertedRows, derivation: Derivation) -> dict[str, Cells]:
    """A converted batch's cells and its derived ones, by their stored names. Rejects the rows with a bad value."""
    cells = {column.stored_name: rows.cells[column.name] for column in derivation.inputs}
    for column in derivation.derived:
        assert column.formula
        result = _compute(column.formula, f"data.derive of {quoted(column.name)}", converter, rows)
        if is_text(result.type):  # As a file's column would give it.
            result = null_if_empty(pc.ascii_trim_whitespace(result))
        computed = rows.computed[column.name] = Cells.of(result)
        parsed = parse_computed(computed.values, column)
        rows.reject_bad(parsed, computed.codes, column.name)
        cells[column.name] = Cells(parsed.values, computed.codes)
    return cells


def parse_computed(computed: pa.Array, column: Column) -> Parsed:
    """An expression's values in the type of a column."""
    return parsers.parse(computed, column, DECIMAL_POINT)


def derive_raw(converter: Converter, rows: ConvertedRows, derivation: Derivation) -> dict[str, Cells]:
    """The typed and derived columns of a raw batch, as `OpenFile.batches` gives them, but without being counted."""
    for column in derivation.inputs:
        parsed = converter.parse(rows, column)
        rows.cells[column.name] = Cells(parsed.values, rows.raw[column.name].codes)
        rows.reject_bad(parsed, rows.raw[column.name].codes, column.name)
    return _with_derived(converter, rows, derivation)


def filtered(converter: Converter, rows: ConvertedRows, derivation: Derivation) -> ConvertedRows:
    """A new raw batch with the rows that pass the filter, if there is one."""
    rows = ConvertedRows(dict(rows.raw), rows.lines, rows.rejected.copy(), [], rows.positions)
    return rows.only(_passing(converter, rows, derivation)) if derivation.where else rows


def _passing(converter: Converter, rows: ConvertedRows, derivation: Derivation) -> Mask:
    """For each row of a raw batch, whether it passes the filter. One that cannot be judged passes, as a bad row."""
    assert derivation.where
    derive_raw(converter, rows, derivation.giving(derivation.where.sources))
    return mask(_compute(derivation.where, "data.where", converter, rows)) | rows.rejected


def _compute(formula: Formula, place: str, converter: Converter, rows: ConvertedRows) -> pa.Array:
    """The formula's value in each row. If it fails, the error names the first row on which it does."""
    operands = {
        name: rows.computed[name].to_arrow() if operand.column in rows.computed else _seen_as(operand.type, name, rows)
        for name, operand in formula.operands.items()
    }
    expression, table = Expression.parse(formula.text, place), pa.table(operands or {"line": rows.lines})

    def fails_up_to(row: int) -> bool:
        try:
            engine.evaluate(expression, table[: row + 1])
        except InvalidDataError:
            return True
        return False

    try:
        return engine.evaluate(expression, table)
    except InvalidDataError as error:
        row = bisect.bisect_left(range(len(table) - 1), True, key=fails_up_to)
        raise converter.reader.request.refuse(str(error), int(rows.lines[row]) if len(table) else None) from None


def _seen_as(kind: SqlType, name: str, rows: ConvertedRows) -> pa.Array:
    """A file's column as an expression sees it. Categories may stand for numbers or truth values."""
    cells = rows.cells[name]
    if kind == "text" or not is_text(cells.values.type):
        return cells.to_arrow()
    texts = null_missing_markers(cells.values, [])
    if kind == "number":
        is_known, problem = matches(texts, PLAIN_NUMBER), "is not a plain number"
        seen = numbers.parse(nulled(texts, ~is_known), Column(name=name, type="number"), DECIMAL_POINT).values
    else:
        seen = looked_up(strings.folded(texts), TRUTH_OF)
        is_known, problem = mask(seen.is_valid()), "is neither true nor false"
    rows.reject((mask(texts.is_valid()) & ~is_known)[cells.codes], name, f"{problem}. {_AS_TEXT_ADVICE}")
    return seen.take(cells.codes)
