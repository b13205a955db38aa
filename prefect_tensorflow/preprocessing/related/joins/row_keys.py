"""The first pass over the rows: stores each row's keys, time and targets in the bucket of each related table."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing import pieces
from prefect_tensorflow.preprocessing.blocks import Block, BlockWriter, writing_blocks
from prefect_tensorflow.preprocessing.pieces import FileIdentity, Piece
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.splits import SplitRule
from prefect_tensorflow.preprocessing.stored_features import CHUNK_ROWS, POSITION
from prefect_tensorflow.preprocessing.timeline import LatestTimes, Part, TimeRange
from prefect_tensorflow.reading.conversion import ConvertedRows, Converter, DecimalMarks
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.parsers import parser_revisions
from prefect_tensorflow.reading.readers import reader_revisions
from prefect_tensorflow.reading.readers.base import Purpose, Span
from prefect_tensorflow.schema.arrays import grouped, nulled
from prefect_tensorflow.schema.columns import Derivation, Formula, Schema
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.data import SPLITS, SplitName
from prefect_tensorflow.spec.durations import Times
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import Record, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

SPLIT = "#split"
"""A row's split or, in a split by time, that of its file. It is null for a row that is bad or has no label."""


class KeysConfig(Record):
    """All that decides a piece's keys, besides its file. The last four fields must be as in the second pass."""

    schema: Schema  # type: ignore[assignment]
    """The columns of the keys, the time and the targets, with their sources."""
    tables: list[TableSchema]
    buckets: dict[str, int]
    """How many each table has, by its name."""
    split: SplitRule | None = None
    reader_source: str | None = None
    reading: Reading
    decimal_marks: DecimalMarks
    wanted: list[str]
    purpose: Purpose = "training"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self)


class KeysInputs(Inputs):
    """All that decides a piece's stored keys."""

    part = "keys of rows"
    revision = 1

    file: FileIdentity
    role: SplitName
    span: Span
    config: str


class KeyBlock(Record):
    """The rows of one chunk that belong to one bucket of a table, in the form of `keyed_rows`."""

    table: str
    bucket: int
    chunk: int
    block: Block


class PieceKeys(Record):
    """The stored keys of one piece."""

    blocks: list[KeyBlock]
    parts: list[Part]
    """Its good rows with a label, as the records will be divided."""
    latest: LatestTimes


class ReadKeys(Record):
    """The unit of work that gives a piece's `PieceKeys`."""

    piece: Piece
    config: KeysConfig

    @property
    def size(self) -> int:
        return self.piece.size

    def entry(self, workspace: Workspace) -> Entry:
        piece, config = self.piece, self.config
        parsers = parser_revisions(column.type for column in config.schema.columns)
        inputs = KeysInputs(
            file=FileIdentity.of(piece.source),
            role=piece.role,
            span=piece.span,
            config=config.fingerprint,
            revisions={**reader_revisions(), **parsers, "expressions": Formula.revision},
        )
        return inputs.entry(workspace, "keys")

    def process(self, workspace: Workspace) -> None:
        piece, config, attempt = self.piece, self.config, self.entry(workspace).attempt()
        blocks: list[KeyBlock] = []
        parts: dict[str, Part] = {}
        latest = LatestTimes()
        with (
            writing_blocks(attempt) as writer,
            read(
                piece.source, workspace.options, config.reading, config.wanted, config.decimal_marks, config.purpose
            ) as file,
        ):
            for rows in file.batches(Derivation.of(config.schema), piece.span):
                members_by_part = self._parts(rows, file.converter)
                keyed, splits = keyed_rows(rows, config.schema, config.tables), np.full(len(rows.lines), None, object)
                times = keyed[TIME].to_numpy()
                for name, members in members_by_part:
                    splits[members] = name if name in SPLITS else piece.role
                    parts[name] = _grown(parts.get(name, Part(piece.role, name, 0, None)), times[members])
                latest = LatestTimes.merge([latest, LatestTimes.of(times[~rows.rejected])])
                blocks += self._stored(keyed.append_column(SPLIT, pa.array(splits, pa.string())), writer)
        attempt.commit(PieceKeys(blocks=blocks, parts=[part for part in parts.values() if part.rows], latest=latest))

    def _parts(self, rows: ConvertedRows, converter: Converter) -> list[tuple[str, np.ndarray]]:
        schema, split = self.config.schema, self.config.split
        role = self.piece.role
        pieces.reject_unusable(rows, schema)
        if split:
            pieces.reject_undated(rows, role, split)
        kept = np.flatnonzero(pieces.labelled(rows, schema) & ~rows.rejected)
        return pieces.parts_of(rows, kept, role, split, schema, converter) if split else [(role, kept)]

    def _stored(self, keyed: pa.Table, writer: BlockWriter) -> Iterator[KeyBlock]:
        chunks = keyed[POSITION].to_numpy() // CHUNK_ROWS
        for table, count in self.config.buckets.items():
            places = chunks * count + keys.bucket_of(keyed[key_column(table)], count)
            for place, members in grouped(places):
                chunk, bucket = divmod(place, count)
                yield KeyBlock(table=table, bucket=bucket, chunk=chunk, block=writer.add(keyed.take(members)))


def _grown(part: Part, times: Times) -> Part:
    """The part with further rows, which have these times."""
    known = times[~np.isnan(times)]
    added = TimeRange(float(known.min()), float(known.max())) if len(known) else None
    return part._replace(rows=part.rows + len(times), times=TimeRange.around([part.times, added]))


def keyed_rows(rows: ConvertedRows, schema: Schema, tables: Iterable[TableSchema]) -> pa.Table:
    """A batch's `POSITION`, `TIME`, targets, and `key_column` for each table. A rejected row has no keys."""
    times = pieces.times_of(rows.cells[schema.time]) if schema.time else np.full(len(rows.lines), np.nan)
    columns = {POSITION: rows.positions, TIME: times} | {name: rows.cells[name].to_arrow() for name in schema.targets}
    for table in tables:
        columns[key_column(table.name)] = nulled(keys.of_rows(table, rows.cells), rows.rejected)
    return pa.table(columns)


def key_column(table: str) -> str:
    """The name under which the rows hold their keys for a table."""
    return f"{KEY} {table}"


def requests_for(table: str, keyed: pa.Table) -> pa.Table:
    """The `KEY` and `TIME` of keyed rows, as the table's `History` takes them."""
    return pa.table({KEY: keyed[key_column(table)], TIME: keyed[TIME]})


def narrowed(schema: Schema, names: Iterable[str]) -> Schema:
    """The schema with only what its filter, its time, its targets, its weight and these columns need."""
    needed = filter(None, [*names, schema.time, *schema.targets, schema.weight])
    derivation = Derivation.of(schema).giving([*needed, *(schema.where.sources if schema.where else ())])
    kept = {column.stored_name for column in (*derivation.inputs, *derivation.derived)}
    return schema.replace(columns=[column for column in schema.columns if column.name in kept])


class RowKeys:
    """The stored keys of all pieces."""

    def __init__(self, config: KeysConfig, pieces: list[PieceKeys]) -> None:
        self.config, self.pieces = config, pieces
        self._by_bucket: dict[tuple[str, int], list[tuple[int, KeyBlock]]] = {}
        for index, piece in enumerate(pieces):
            for block in piece.blocks:
                self._by_bucket.setdefault((block.table, block.bucket), []).append((index, block))

    @property
    def rows(self) -> int:
        """How many rows have passed the filter, good or bad."""
        table = self.config.tables[0].name
        return sum(placed.block.rows for piece in self.pieces for placed in piece.blocks if placed.table == table)

    @property
    def parts(self) -> list[Part]:
        return [part for piece in self.pieces for part in piece.parts]

    def buckets_of(self, table: str) -> list[int]:
        """Those of a table's buckets that have rows."""
        return sorted(bucket for name, bucket in self._by_bucket if name == table)

    def placed_in(self, table: str, bucket: int) -> list[tuple[int, KeyBlock]]:
        """The blocks of one bucket, each with the index of its piece."""
        return self._by_bucket.get((table, bucket), [])

    def blocks_in(self, table: str, bucket: int) -> list[Block]:
        return [placed.block for _, placed in self.placed_in(table, bucket)]
