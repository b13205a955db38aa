"""Stores a spec's related tables: reads the pieces that are not stored yet, checks them, and joins the second hop."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from prefect_tensorflow.errors import InvalidDataError, listed
from prefect_tensorflow.preprocessing.pieces import spans_of
from prefect_tensorflow.preprocessing.related.tables import hops, reading
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles, about_table
from prefect_tensorflow.preprocessing.related.tables.inference import infer_tables
from prefect_tensorflow.preprocessing.related.tables.parts import Bucket, TablePart, buckets_for
from prefect_tensorflow.preprocessing.related.tables.stored import (
    BUCKET_BYTES,
    StoredTable,
    StoredTables,
    rejections_in,
)
from prefect_tensorflow.preprocessing.related.tables.summary import MatchCount, TableSummary
from prefect_tensorflow.preprocessing.related.tables.units import (
    KIND,
    JoinHop,
    ReadTable,
    TableInputs,
    WrittenParts,
)
from prefect_tensorflow.preprocessing.workers import Workers
from prefect_tensorflow.reading.query import parts as snapshot_parts
from prefect_tensorflow.reading.report import ReportsByFile
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TableSchema
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.records import Record, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace


@dataclass
class _Read:
    """A table by itself, as its pieces gave it."""

    summary: TableSummary
    written: list[WrittenParts]
    rejects: list[tuple[str, StoredFile]]
    entries: list[str]


class _BadRows(Record):
    file: StoredFile


@dataclass
class TableStore:
    """Stores related tables in a workspace. The sources in `files` have their digests.

    Example:
        tables = TableStore(spec.data, files, workers).prepare(schema[schema.time], known)
        invoices = tables.tables["invoices"]
        first_bucket = invoices.load(workspace, 0, invoices.buckets)
    """

    data: Data
    files: Mapping[str, TableFiles]
    workers: Workers

    @property
    def workspace(self) -> Workspace:
        return self.workers.workspace

    def prepare(self, row_time: Column | None, known: Mapping[str, TableSchema] | None = None) -> StoredTables:
        """Infers the schemas that are not `known`, and stores all tables. `infer_tables` explains the arguments.

        A table is read again if the whole of it contradicts a type. Raises `InvalidDataError` at too many bad rows, a
        repeated key or a hop that matches nothing. The data checks judge what no longer fits a known schema.
        """
        known = known or {}
        widened: dict[str, set[str]] = {}
        while True:
            schemas = infer_tables(self.data, self.files, self.workspace.options, row_time, known, widened)
            read = self._read(schemas)
            new = [member for table in schemas if table.name not in known for member in table.members]
            contradicted = {m.name: names for m in new if (names := self._contradicted(read[fingerprint_of(m)]))}
            if not contradicted:
                return self._assembled(schemas, read, new)
            widened |= {name: names | widened.get(name, set()) for name, names in contradicted.items()}

    def store(self, schemas: Sequence[TableSchema]) -> StoredTables:
        """Stores tables for a trained model, whose files must have all the columns of its schemas."""
        return self._assembled(schemas, self._read(schemas), [m for table in schemas for m in table.members])

    def _read(self, schemas: Sequence[TableSchema]) -> dict[str, _Read]:
        """Reads each of the tables' members, and returns them by their fingerprints."""
        members = {fingerprint_of(member): member for table in schemas for member in table.members}
        planned = {key: self._pieces(member) for key, member in members.items()}
        all_pieces = [piece for pieces, _ in planned.values() for piece in pieces]
        results = iter(self.workers.results("Read related tables", all_pieces, WrittenParts))
        read = {}
        for key, (pieces, entries) in planned.items():
            done = [(piece.source.name, next(results)) for piece in pieces]
            summary = TableSummary(
                schema=members[key],
                files=ReportsByFile((name, result.report) for name, result in done).files,
                without_key=sum(result.without_key for _, result in done),
            )
            rejects = [(name, result.rejects) for name, result in done if result.rejects]
            entries += [piece.entry(self.workspace).path for piece in pieces]
            read[key] = _Read(summary, [result for _, result in done], rejects, entries)
        return read

    def _pieces(self, table: TableSchema) -> tuple[list[ReadTable], list[str]]:
        """A table's pieces, and the paths of the entries that hold its snapshot or the division of its files."""
        files, wanted = self.files[table.name], [column.name for column in table.columns]
        settings = {"table": table, "reading": files.reading, "reader_source": files.reader_source}
        pieces, entries = [], []
        for source in files.sources:
            with about_table(table.name):
                spans, span_entries = spans_of(source, files.reading, wanted, self.workspace)
            pieces += [ReadTable.model_validate({"source": source, "span": span, **settings}) for span in spans]
            entries += span_entries
            if source.is_snapshot:
                entries.append(snapshot_parts.entry_of(source.digest, self.workspace).path)
        return pieces, entries

    def _contradicted(self, read: _Read) -> set[str]:
        """The columns that were taken for numbers, although the whole table shows that they hold something else."""
        table, counts = read.summary.schema, read.summary.reports.total.parse_counts
        declared = {table.time, *(entry.column for entry in self.data.table(table.name).fields if entry.type)}
        numbers = (c.name for c in table.columns if c.type == "number" and c.name in counts and c.name not in declared)
        return {name for name in numbers if not counts[name].suits_numbers(self.data.max_bad_fraction)}

    def _assembled(
        self, schemas: Sequence[TableSchema], read: dict[str, _Read], strict: list[TableSchema]
    ) -> StoredTables:
        for member in read.values():
            self._check(member, is_strict=member.summary.schema in strict)
        return StoredTables(tables={table.name: self._joined(table, read) for table in schemas})

    def _check(self, read: _Read, is_strict: bool) -> None:
        """Raises if a table cannot be used. Unless it `is_strict`, a value column may have gone or changed."""
        summary, table = read.summary, read.summary.schema
        essential = {*table.join.values(), table.time}
        with about_table(table.name):
            for name, absent in summary.absent_columns.items():
                if lacking := [column for column in absent if is_strict or column in essential]:
                    raise InvalidDataError(
                        f"{name} lacks {listed(lacking)}. Add it, ignore it, or list the file under data.exclude."
                    )
            excused = {name for name, columns in summary.retyped_columns.items() if essential.isdisjoint(columns)}
            may_go_on = not is_strict and summary.reports.total.accepted
            self._check_bad_rows(read, [name for name in summary.files if not (may_go_on and name in excused)])
            summary.reports.check_date_orders(table.columns)
        if not table.time:
            parts = _parts_of(read.written)
            buckets = buckets_for(parts, BUCKET_BYTES)
            for bucket in range(buckets):
                held = Bucket(parts=parts, bucket=bucket, buckets=buckets).load(self.workspace, [KEY])
                if repeated := hops.first_repeated(held[KEY]):
                    raise reading.repeated_fact(table, repeated, self.files[table.name], self.workspace.options)

    def _check_bad_rows(self, read: _Read, judged: list[str]) -> None:
        try:
            reading.check_bad_rows({name: read.summary.files[name] for name in judged}, self.data.max_bad_fraction)
        except InvalidDataError as error:
            raise InvalidDataError(f"{error}\nAll bad rows: {self._list_of_bad_rows(read)}") from None

    def _list_of_bad_rows(self, read: _Read) -> str:
        """Stores a table's bad rows for the user, and returns their URL."""
        text = io.StringIO()
        csv.writer(text).writerows([("file", "line", "reason"), *rejections_in(read.rejects, self.workspace)])
        attempt = TableInputs(work="bad rows", rows=fingerprint_of(read.rejects)).entry(self.workspace, KIND).attempt()
        stored = attempt.commit(_BadRows(file=attempt.write("rejects.csv", text.getvalue().encode())))
        return (self.workspace / stored.file.path).url

    def _joined(self, table: TableSchema, read: dict[str, _Read]) -> StoredTable:
        """A table with its second hop."""
        own, *others = (read[fingerprint_of(member)] for member in table.members)
        written, summaries = own.written, [own.summary]
        entries = [entry for member in (own, *others) for entry in member.entries]
        rejects = [listing for member in (own, *(() if table.parent else others)) for listing in member.rejects]
        if table.parent:
            written = self._hop("find parents", table, _parts_of(written), _parts_of(others[0].written), entries)
            if repeated := min(filter(None, (result.repeated for result in written)), default=None):
                raise reading.repeated_parent(table, repeated, self.files[table.parent.name], self.workspace.options)
            summaries = [reading.with_matches(own.summary, table.parent.name, _matches_of(written))]
        for facts, member in zip(table.facts, others, strict=False):
            written = self._hop("add facts", facts, _parts_of(written), _parts_of(member.written), entries)
            summaries.append(reading.with_matches(member.summary, table.name, _matches_of(written)))
        return StoredTable(
            schema=table,
            digest=fingerprint_of([table, [member.entries for member in (own, *others)]]),
            parts=_parts_of(written),
            activity=Activity.merge([result.activity for result in written]),
            summaries=summaries,
            rejects=rejects,
            entries=entries,
        )

    def _hop(
        self,
        action: Literal["add facts", "find parents"],
        table: TableSchema,
        rows: list[TablePart],
        lookup: list[TablePart],
        entries: list[str],
    ) -> list[WrittenParts]:
        """Joins rows to the facts or parents in `lookup`. Adds the paths of its entries to `entries`."""

        def done(pieces: list[JoinHop]) -> list[WrittenParts]:
            entries.extend(piece.entry(self.workspace).path for piece in pieces)
            return self.workers.results("Join related tables", pieces, WrittenParts)

        def sorted_for_hop(parts: list[TablePart]) -> list[TablePart]:
            return _parts_of(done([JoinHop(action="sort parents", table=table, rows=Bucket(parts=[p])) for p in parts]))

        buckets = buckets_for(lookup, BUCKET_BYTES)
        if buckets == 1:  # Then a new file of rows is the only one that is joined.
            pairs = [(Bucket(parts=[part]), Bucket(parts=lookup)) for part in rows]
        else:
            rows, lookup = (sorted_for_hop(rows), lookup) if action == "add facts" else (rows, sorted_for_hop(lookup))
            pairs = [
                (Bucket(parts=rows, bucket=n, buckets=buckets), Bucket(parts=lookup, bucket=n, buckets=buckets))
                for n in range(buckets)
            ]
        return done([JoinHop(action=action, table=table, rows=ours, lookup=theirs) for ours, theirs in pairs])


def _parts_of(results: list[WrittenParts]) -> list[TablePart]:
    return [part for result in results for part in result.parts]


def _matches_of(results: list[WrittenParts]) -> MatchCount:
    return sum((result.matches for result in results), MatchCount())
