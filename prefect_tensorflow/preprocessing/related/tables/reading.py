"""Reads related tables through the read loop, into typed Arrow tables with a key and a time.

Such a table has `KEY`, for events `TIME`, and all of its schema's columns. Features need its `planned_columns`.
"""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.tables import hops
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles, about_table, place_of
from prefect_tensorflow.preprocessing.related.tables.summary import MatchCount, TableSummary
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.loop import OpenFile, read, read_memory
from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.reading.readers.base import Span
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.schema.arrays import mask
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.locations import StorageOptions

TableInput: TypeAlias = TableFiles | pa.Table
"""A table's files, or its rows in memory."""

_TYPES = {"number": pa.float64(), "timestamp": timestamps.TYPE}
_LOST_DIGITS = "is a float, which has lost the last digits of so long an id. Export the column as integers or as text"
_SHOWN_PLACES = 3
_BAD_ROWS_ADVICE = "Correct the table, or raise the limit. Its `missing`, `fields` and `ignore` say how to read it."


@dataclass
class KeyedBatch:
    """The good rows of a batch that have a key, and the batch that they are from."""

    rows: pa.Table
    lines: np.ndarray
    batch: ConvertedRows

    @property
    def without_key(self) -> int:
        return int(np.count_nonzero(~self.batch.rejected)) - len(self.rows)


@dataclass
class LoadedTable:
    """A whole table in memory, with a summary for each table of the spec that went into it, its own first."""

    rows: pa.Table
    summaries: list[TableSummary]

    @property
    def activity(self) -> Activity:
        return Activity.of(self.rows[TIME].to_numpy()) if TIME in self.rows.column_names else Activity()

    @property
    def notes(self) -> list[str]:
        return [note for summary in self.summaries for note in summary.notes]


def read_table(
    table: TableSchema, inputs: Mapping[str, TableInput], options: StorageOptions, max_bad_fraction: float
) -> LoadedTable:
    """The whole table, with its keys and its second hop. `inputs` has each of its `members`, by name.

    Raises `InvalidDataError` at a missing column, too many bad rows, a repeated key, or a hop that matches nothing.
    """

    def read_alone(member: TableSchema) -> tuple[pa.Table, TableSummary]:
        return _read_alone(member, inputs[member.name], options, max_bad_fraction)

    rows, summary = read_alone(table.alone)
    summaries = [summary]
    if parent := table.parent:
        parent_rows, _ = read_alone(parent)
        if repeated := hops.first_repeated(hops.keys_towards(table.alone, parent_rows)):
            raise repeated_parent(table, repeated, inputs[parent.name], options)
        rows, matches = hops.through_parent(rows, table, parent_rows)
        summaries = [with_matches(summary, parent.name, matches)]
    for facts in table.facts:
        fact_rows, summary = read_alone(facts)
        rows, matches = hops.with_facts(rows, facts, fact_rows)
        summaries.append(with_matches(summary, table.name, matches))
    return LoadedTable(rows.select(planned_columns(table, with_keys=True)), summaries)


def planned_columns(table: TableSchema, with_keys: bool = False) -> list[str]:
    """The names of `KEY`, of `TIME` for events, and of the `value_columns`. `with_keys` adds the join's columns."""
    names = [KEY, *([TIME] if table.time else []), *(column.name for column in table.value_columns)]
    return list(dict.fromkeys([*names, *(table.join.values() if with_keys else ())]))


def keyed_batches(file: OpenFile, table: TableSchema, span: Span | None = None) -> Iterator[KeyedBatch]:
    """The batches of one file of a table, by itself. An event without a time is a bad row."""
    time = table.own_time_column
    for batch in file.batches(Derivation(table.columns), span):
        if time:
            batch.reject(batch.cells[time.name].missing(), time.name, "is missing, so the event has no time")
        for name in table.join.values():
            raw = batch.raw[name]
            batch.reject(keys.have_lost_digits(raw.values)[raw.codes], name, _LOST_DIGITS)
        columns = {KEY: keys.of_table(table, batch.cells)}
        for column in table.columns:
            cells = batch.cells[column.name]
            columns[column.name] = _on_clock(cells.values, column, table.zone).take(cells.codes)
        if time:
            columns[TIME] = (
                timestamps.to_seconds(columns[time.name]) if time.type == "timestamp" else columns[time.name]
            )
        is_kept = mask(columns[KEY].is_valid()) & ~batch.rejected
        rows = pa.table(columns)
        yield KeyedBatch(rows if is_kept.all() else rows.filter(is_kept), batch.lines[is_kept], batch)


def empty(table: TableSchema) -> pa.Table:
    """A table without rows, in the form of `keyed_batches`."""
    fields = [(column.name, _TYPES.get(column.type, pa.string())) for column in table.columns]
    return pa.schema(
        [(KEY, pa.string()), *fields, *([(TIME, pa.float64())] if table.own_time_column else [])]
    ).empty_table()


def check_bad_rows(files: Mapping[str, ReadReport], limit: float) -> None:
    """Raises at too many bad rows, also in one mostly bad file that many good ones would keep below the limit."""
    mostly_bad = {name: report for name, report in files.items() if report.rejected > max(limit, 0.5) * report.rows}
    ReportsByFile((mostly_bad or files).items()).check_bad_rows(limit, _BAD_ROWS_ADVICE)


def with_matches(summary: TableSummary, of: str, matches: MatchCount) -> TableSummary:
    """The summary of a table with the outcome of its hop. Raises if that has matched nothing."""
    hops.require_matches(summary.schema, of, matches)
    return summary.replace(of=of, matches=matches)


def repeated_fact(table: TableSchema, key: str, given: TableInput, options: StorageOptions) -> InvalidDataError:
    """The error for a key that several rows of a table of facts have."""
    places = _places(table, given, options, lambda rows: pc.equal(rows[KEY], key))
    return InvalidDataError(
        f"{place_of(table.name)}: the key {quoted(key)} of {listed(table.join.values())} is repeated: {places}. "
        "A table of facts has one row for each key. If its rows are events or versions, name their column under time. "
        "Otherwise join on further columns, or remove the repeats."
    )


def repeated_parent(table: TableSchema, key: str, given: TableInput, options: StorageOptions) -> InvalidDataError:
    """The error for a key by which events would belong to several rows of the table that they are `of`."""
    assert table.parent
    places = _places(table.parent, given, options, lambda rows: pc.equal(hops.keys_towards(table.alone, rows), key))
    return InvalidDataError(
        f"{place_of(table.name)}: each event must belong to one row of {quoted(table.parent.name)}, but there the key "
        f"{quoted(key)} of {listed(table.parent_join)} is repeated: {places}. Join on further columns, or remove the "
        "repeats."
    )


def _read_alone(
    table: TableSchema, given: TableInput, options: StorageOptions, max_bad_fraction: float
) -> tuple[pa.Table, TableSummary]:
    parts, reports, without_key = [empty(table)], {}, 0
    with about_table(table.name):
        for name, file in open_files(table, given, options):
            for batch in keyed_batches(file, table):
                parts.append(batch.rows)
                without_key += batch.without_key
            if file.report().rows:
                file.require(table.columns, "the model's features need")
            reports[name] = file.report()
        summary = TableSummary(schema=table, files=reports, without_key=without_key)
        check_bad_rows(reports, max_bad_fraction)
        summary.reports.check_date_orders(table.columns)
    rows = pa.concat_tables(parts)
    if not table.time and (repeated := hops.first_repeated(rows[KEY])):
        raise repeated_fact(table, repeated, given, options)
    return rows, summary


def open_files(
    table: TableSchema, given: TableInput, options: StorageOptions
) -> Generator[tuple[str, OpenFile], None, None]:
    """Each of the table's files with its name. It is open until the next is asked for."""
    wanted = [column.name for column in table.columns]
    if isinstance(given, pa.Table):
        yield "The input", read_memory(given, Reading(), wanted, table.decimal_marks, opens_paths=False)
        return
    for source in given.sources:
        with read(source, options, given.reading, wanted, table.decimal_marks) as file:
            is_temporary = source.is_snapshot and not source.digest
            yield "its query" if is_temporary else source.name, file


def _places(
    table: TableSchema, given: TableInput, options: StorageOptions, is_wanted: Callable[[pa.Table], pa.ChunkedArray]
) -> str:
    """Where the first of some rows are. The files are read again for it, which spares every run their lines."""
    with contextlib.closing(open_files(table, given, options)) as files:
        places = (
            f"{name}, {file.reader.unit} {line}"
            for name, file in files
            for batch in keyed_batches(file, table)
            for line in batch.lines[mask(is_wanted(batch.rows))]
        )
        return " and ".join(itertools.islice(places, _SHOWN_PLACES))


def _on_clock(values: pa.Array, column: Column, zone: str | None) -> pa.Array:
    """A column's values, with its times moved to the rows' zone if it has another."""
    if not zone or column.timezone in (None, zone):
        return values
    # A clock time that comes twice is taken for the later, so that no event counts too early.
    moments = pc.assume_timezone(values, column.timezone, ambiguous="latest", nonexistent="latest")
    return pc.local_timestamp(moments.cast(pa.timestamp("us", zone)))
