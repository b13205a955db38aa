"""The units of work on related tables. Each commits an entry of its own, and does no harm if it is done twice."""

import json
from typing import Literal

import pyarrow.compute as pc

from prefect_tensorflow.preprocessing import pieces
from prefect_tensorflow.preprocessing.pieces import FileIdentity
from prefect_tensorflow.preprocessing.related.tables import hops
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.files import about_table
from prefect_tensorflow.preprocessing.related.tables.parts import Bucket, PartWriter, TablePart
from prefect_tensorflow.preprocessing.related.tables.reading import empty, keyed_batches
from prefect_tensorflow.preprocessing.related.tables.summary import MatchCount
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.parsers import parser_revisions
from prefect_tensorflow.reading.readers import reader_revisions
from prefect_tensorflow.reading.readers.base import Rejection, Span
from prefect_tensorflow.reading.report import ReadReport
from prefect_tensorflow.schema.related import KEY, TableSchema
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.entries import Entry, Inputs, StoredFile
from prefect_tensorflow.storage.records import Record, fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

KIND = "tables"


class WrittenParts(Record):
    """What a unit of work gave."""

    parts: list[TablePart]
    activity: Activity
    report: ReadReport = ReadReport()
    without_key: int = 0
    rejects: StoredFile | None = None
    matches: MatchCount = MatchCount()
    repeated: str | None = None
    """A key by which events would belong to several rows."""


class TableInputs(Inputs):
    """All that decides some stored rows of a related table. The revision also covers keys and their slots."""

    part = "related tables"
    revision = 3

    work: str
    """The fingerprint of what is done."""
    rows: str
    """The fingerprint of what it is done to."""


class ReadTable(Record):
    """The unit of work that stores one span of a table's file."""

    table: TableSchema
    """The table by itself."""
    source: Source
    span: Span
    reading: Reading
    reader_source: str | None = None
    """The fingerprint of a custom reader's code."""

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        size = self.source.size or 0
        return size if self.span == Span() else min(size, pieces.PIECE_BYTES)

    def entry(self, workspace: Workspace) -> Entry:
        table = self.table.replace(name="", delay=None, ignored=[])
        inputs = TableInputs(
            work=fingerprint_of([table, self.reading, self.reader_source]),
            rows=fingerprint_of([FileIdentity.of(self.source), self.span]),
            revisions=reader_revisions() | parser_revisions(column.type for column in table.columns),
        )
        return inputs.entry(workspace, KIND)

    def process(self, workspace: Workspace) -> None:
        table, attempt = self.table, self.entry(workspace).attempt()
        writer, without_key = PartWriter(attempt), 0
        rejections: list[Rejection] = []
        wanted = [column.name for column in table.columns]
        writer.add(empty(table))
        with (
            about_table(table.name),
            read(self.source, workspace.options, self.reading, wanted, table.decimal_marks) as file,
        ):
            for keyed in keyed_batches(file, table, self.span):
                writer.add(keyed.rows)
                without_key += keyed.without_key
                rejections += sorted(keyed.batch.rejections)[: pieces.MAX_LISTED_REJECTIONS - len(rejections)]
        parts, activity = writer.finish()
        rejects = attempt.write("rejects.json", json.dumps(rejections).encode()) if rejections else None
        attempt.commit(
            WrittenParts(parts=parts, activity=activity, report=file.report(), without_key=without_key, rejects=rejects)
        )


class JoinHop(Record):
    """A unit of work in the second hop between `table` and the one that it is `of`."""

    action: Literal["add facts", "find parents", "sort parents"]
    """`sort parents` stores the other table's rows by the hop's key, so that the two can be joined bucket by bucket."""
    table: TableSchema
    rows: Bucket
    """They are streamed."""
    lookup: Bucket | None = None
    """The facts or the parents, which are held in memory."""

    @property
    def size(self) -> int:
        return self.rows.size

    def entry(self, workspace: Workspace) -> Entry:
        buckets = filter(None, [self.rows, self.lookup])
        rows = [[[part.file.digest for part in each.parts], each.bucket, each.buckets] for each in buckets]
        inputs = TableInputs(work=fingerprint_of([self.action, self.table]), rows=fingerprint_of(rows))
        return inputs.entry(workspace, KIND)

    def process(self, workspace: Workspace) -> None:
        table, attempt = self.table, self.entry(workspace).attempt()
        writer, matches, repeated = PartWriter(attempt), MatchCount(), None
        if self.lookup:
            lookup = self.lookup.load(workspace).combine_chunks()
            join = hops.with_facts if self.action == "add facts" else hops.through_parent
            for chunk in self.rows.chunks(workspace):
                joined, of_chunk = join(chunk, table, lookup)
                writer.add(joined)
                matches += of_chunk
            if self.action == "find parents":
                repeated = hops.first_repeated(hops.keys_towards(table.alone, lookup))
        else:
            for chunk in self.rows.chunks(workspace):
                # A row without the hop's key matches nothing, so it may as well keep its own place.
                writer.add(chunk, pc.coalesce(hops.keys_towards(table.alone, chunk), chunk[KEY]))
        parts, activity = writer.finish()
        attempt.commit(WrittenParts(parts=parts, activity=activity, matches=matches, repeated=repeated))
