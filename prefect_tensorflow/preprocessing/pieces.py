"""The unit of preprocessing: one piece of one file becomes shards and statistics, and is committed by itself."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from prefect_tensorflow.objectives import objective_named
from prefect_tensorflow.preprocessing.dataset import Shard, label_of
from prefect_tensorflow.preprocessing.entity_samples import EntitySamples, Watchlist
from prefect_tensorflow.preprocessing.splits import SplitRule, as_numbers
from prefect_tensorflow.preprocessing.stored_features import StoredFeatures, matched_column
from prefect_tensorflow.preprocessing.tfrecord.writer import ShardWriter
from prefect_tensorflow.preprocessing.timeline import Deadlines, LatestTimes, TimeRange
from prefect_tensorflow.reading.conversion import ConvertedRows, Converter, DecimalMarks
from prefect_tensorflow.reading.loop import parse_computed, read
from prefect_tensorflow.reading.parsers import parser_revisions
from prefect_tensorflow.reading.readers import explaining_errors, open_reader, reader_revisions
from prefect_tensorflow.reading.readers.base import Rejection, Span
from prefect_tensorflow.reading.readers.compression import suffix_of
from prefect_tensorflow.reading.report import ReadReport
from prefect_tensorflow.schema.arrays import mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Derivation, Formula, Schema
from prefect_tensorflow.schema.statistics import Statistics, StatisticsByPart
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.spec.durations import Times
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.entries import Entry, Inputs, StoredFile
from prefect_tensorflow.storage.records import Record, fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

PIECE_BYTES = 32 << 20
JOINED_PIECE_BYTES = 4 << 20
"""The same for rows that related tables will make many times as wide."""
MAX_LISTED_REJECTIONS = 100_000
"""How many of a piece's bad rows are stored with their reasons. A small compressed file can hold many millions."""
_LEAST_BUNDLES = 16
"""For a cluster, whose number of workers is not known."""
_BUNDLE_BYTES = 8 << 20
_STORED_AT_ONCE = 6


class PieceConfig(Record):
    """All that decides a piece's records, besides its file."""

    schema: Schema  # type: ignore[assignment]
    split: SplitRule
    reading: Reading
    decimal_marks: DecimalMarks
    compression: Literal["gzip", "none"]
    reader_source: str | None = None
    capacity: int
    """How many of a column's commonest values are counted."""
    watchlist: Watchlist | None = None
    """The columns to sample, if the spec leaves the entity, the time or the labels' horizon open."""

    @cached_property
    def fingerprint(self) -> str:
        # The entity and the horizon change no record, so the pieces are still good once the data has shown them.
        columns = [column.replace(is_found_id=False) for column in self.schema.columns]
        return fingerprint_of(self.replace(schema=self.schema.replace(columns=columns, entity=[], label_horizon=None)))

    @property
    def wanted(self) -> list[str]:
        """The names of the columns that are read, for the records or for the split."""
        columns = (*self.schema.file_columns, *self.split.columns)
        return [column.name for column in columns if not (column.formula or column.related)]


class Piece(Record):
    """A part of a file that one worker processes. `role` is the split that the spec names the file for."""

    source: Source
    role: SplitName
    span: Span
    deadlines: Deadlines | None = None
    """For a piece that is processed again, because a gap begins in the midst of one of its parts."""
    features: StoredFeatures | None = None
    """What related tables give its rows."""

    @property
    def size(self) -> int:
        """About how many bytes of its file it has, if that was divided for joins."""
        size = self.source.size or 0
        return size if self.span == Span() else min(size, JOINED_PIECE_BYTES)


class PieceResult(Record):
    """What a piece gave: its shards and statistics, and the rows that were left out."""

    shards: list[Shard]
    report: ReadReport
    unlabelled: int
    """How many of the report's accepted rows have no target, and so are in no shard."""
    statistics: StoredFile
    rejects: StoredFile | None
    latest: LatestTimes = LatestTimes()
    """Of all accepted rows, with or without a label."""
    entity_samples: StoredFile | None = None


class Spans(Record):
    """The stored division of a file into spans."""

    spans: list[Span]


class FileIdentity(Record):
    """What decides the rows that a file gives, wherever it lies."""

    digest: str
    suffix: str
    partitions: dict[str, str]

    @classmethod
    def of(cls, source: Source) -> "FileIdentity":
        return cls(digest=source.digest, suffix=suffix_of(source.name), partitions=source.partitions)


class SpansInputs(Inputs):
    """All that decides how a file is divided into spans."""

    part = "division of files"
    revision = 1

    file: FileIdentity
    reading: Reading
    size: int | None = None


class PieceInputs(Inputs):
    """All that decides a piece's records and statistics."""

    part = "records"
    revision = 2

    file: FileIdentity
    role: SplitName
    span: Span
    deadlines: Deadlines | None = None
    features: str | None = None
    """The fingerprint of its `StoredFeatures`."""
    config: str
    """The fingerprint of the `PieceConfig`."""
    image_base: str | None
    """The file's name, if its rows name images by paths that are relative to it."""


def divide(
    source: Source, reading: Reading, wanted: list[str], workspace: Workspace, size: int | None = None
) -> list[Span]:
    """The spans of a file, of `size` or else `PIECE_BYTES`. They do not depend on the number of workers."""
    if _is_small(source):
        return [Span()]
    with open_reader(source, workspace.options, reading, wanted) as reader, explaining_errors(source):
        return reader.spans(size or PIECE_BYTES)


def spans_of(
    source: Source, reading: Reading, wanted: list[str], workspace: Workspace, size: int | None = None
) -> tuple[list[Span], list[str]]:
    """`divide` with a stored result, since it reads the whole file. Also returns the paths of the entries in use."""
    if _is_small(source):
        return [Span()], []
    inputs = SpansInputs(file=FileIdentity.of(source), reading=reading, size=size, revisions=reader_revisions())
    entry = inputs.entry(workspace, "spans")
    stored = entry.load(Spans) or entry.attempt().commit(Spans(spans=divide(source, reading, wanted, workspace, size)))
    return stored.spans, [entry.path]


def _is_small(source: Source) -> bool:
    """Whether the file is one piece, even after it is unpacked."""
    return not source.images and source.size is not None and source.size < PIECE_BYTES // 8


def entry_of(piece: Piece, config: PieceConfig, workspace: Workspace) -> Entry:
    """The entry that holds a piece's result."""
    parsers = parser_revisions(column.type for column in (*config.schema.columns, *config.split.columns))
    has_images = any(column.type == "image" for column in config.schema.columns)
    inputs = PieceInputs(
        file=FileIdentity.of(piece.source),
        role=piece.role,
        span=piece.span,
        deadlines=piece.deadlines,
        features=piece.features.fingerprint if piece.features else None,
        config=config.fingerprint,
        image_base=piece.source.name if has_images else None,
        revisions={**reader_revisions(), **parsers, "statistics": Statistics.revision, "expressions": Formula.revision},
    )
    return inputs.entry(workspace, "pieces")


def bundles_of(pieces: Sequence[Piece], workers: int) -> list[list[Piece]]:
    """The pieces in runs, of which a worker takes one at a time. Only small files share one."""
    most = len(pieces) // max(_LEAST_BUNDLES, 2 * workers)
    bundles: list[list[Piece]] = []
    room = 0
    for piece in pieces:
        size = (piece.source.size or 0) if _is_small(piece.source) and not piece.features else _BUNDLE_BYTES
        if size >= room or len(bundles[-1]) >= most:
            bundles.append([])
            room = _BUNDLE_BYTES
        bundles[-1].append(piece)
        room -= size
    return bundles


def process(bundle: list[Piece], config: PieceConfig, workspace: Workspace) -> None:
    """Reads each piece, writes its shards and statistics, and commits its `PieceResult`.

    Doing this twice does no harm, which runners that repeat elements rely on. A small file spends much of its time
    waiting for storage, so the next ones are read meanwhile.
    """
    *earlier, last = bundle
    storing: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_STORED_AT_ONCE) as pool:
        for piece in earlier:
            storing.append(pool.submit(_read(piece, config, workspace)))
            if len(storing) > _STORED_AT_ONCE:
                storing.popleft().result()
        _read(last, config, workspace)()
        for stored in storing:
            stored.result()


def _read(piece: Piece, config: PieceConfig, workspace: Workspace) -> Callable[[], None]:
    """Reads and encodes a piece, and returns the function that stores what is still in memory and commits it."""
    attempt = entry_of(piece, config, workspace).attempt()
    writer = ShardWriter(attempt, config.schema.columns, config.compression, config.capacity)
    rejections: list[Rejection] = []
    unlabelled, latest = 0, LatestTimes()
    samples = EntitySamples(config.watchlist) if config.watchlist else None
    joiner, tables = (piece.features.joiner(workspace), piece.features.tables) if piece.features else (None, [])
    with read(piece.source, workspace.options, config.reading, config.wanted, config.decimal_marks) as file:
        for rows in file.batches(Derivation.of(config.schema), piece.span, joiner):
            reject_unusable(rows, config.schema)
            reject_undated(rows, piece.role, config.split)
            # A row of a series without a target is a missing value, or has the known columns of the future.
            has_label = labelled(rows, config.schema) | config.schema.is_of_series
            unlabelled += int((~has_label & ~rows.rejected).sum())
            rejections += sorted(rows.rejections)[: MAX_LISTED_REJECTIONS + 1 - len(rejections)]
            kept = np.flatnonzero(has_label & ~rows.rejected)
            parts = parts_of(rows, kept, piece.role, config.split, config.schema, file.converter)
            if samples:
                samples.add(rows, has_label & ~rows.rejected, file.converter.notation)
            if config.schema.time:
                times = times_of(rows.cells[config.schema.time])
                latest = LatestTimes.merge([latest, LatestTimes.of(times[~rows.rejected])])
                parts = _cut(parts, piece.deadlines.missed(times)) if piece.deadlines else parts
            writer.add(rows.cells, parts, {table: mask(rows.raw[matched_column(table)].to_arrow()) for table in tables})
    report = file.report()
    if (unlisted := report.rejected - MAX_LISTED_REJECTIONS) > 1:
        rejections[-1] = Rejection(rejections[-1].line, f"this and the next {unlisted - 1:,} bad rows are not listed")
    statistics = StatisticsByPart(parts={label: merger.total() for label, merger in writer.statistics.items()})

    def store() -> None:
        writer.flush()
        result = PieceResult(
            shards=[_described(shard, statistics, config.schema) for shard in writer.shards],
            report=report,
            unlabelled=unlabelled,
            statistics=attempt.write("statistics.json", statistics),
            rejects=attempt.write("rejects.json", json.dumps(rejections).encode()) if rejections else None,
            latest=latest,
            entity_samples=attempt.write("entities.npz.zlib", samples.encoded()) if samples else None,
        )
        attempt.commit(result, outside=report.images)

    return store


def times_of(cells: Cells) -> Times:
    """Each row's value in a column of timestamps or numbers, with NaN for a missing one."""
    return as_numbers(cells.values)[cells.codes]


def labelled(rows: ConvertedRows, schema: Schema) -> np.ndarray:
    """For each row, whether it has a target to learn. An empty list of labels is one: it says that none applies."""
    if not schema.targets or any(schema[name].repeated for name in schema.targets):
        return np.ones(len(rows.lines), bool)
    return ~np.all([rows.cells[name].missing() for name in schema.targets], axis=0)


def reject_unusable(rows: ConvertedRows, schema: Schema) -> None:
    """Rejects the rows with a target that cannot be learned or a bad weight, and those of series without a time."""
    if schema.is_of_series and schema.time:
        rows.reject(rows.cells[schema.time].missing(), schema.time, "is missing, so the row has no period")
    usable = np.flatnonzero(~rows.rejected)
    for task in schema.tasks:
        problems = objective_named(task.name).row_problems(schema, lambda name: rows.cells[name].to_arrow(), usable)
        if problems and task.target:
            reasons = [problems.get(row, "") for row in range(len(rows.lines))]
            rows.reject(np.array(reasons, object) != "", task.target, reasons)
    if weight := schema.weight:
        weights = rows.cells[weight].to_arrow().to_numpy(zero_copy_only=False)
        rows.reject(~(weights >= 0), weight, "is no weight, which is a number of at least 0")


def reject_undated(rows: ConvertedRows, role: SplitName, rule: SplitRule) -> None:
    """Rejects the rows of a training file that a split by time cannot place."""
    if rule.by == "time" and role == "train":
        time = rule.columns[0].name
        rows.reject(rows.cells[time].missing(), time, "is missing, so the row has no place in a split by time")


def parts_of(
    rows: ConvertedRows, kept: np.ndarray, role: SplitName, rule: SplitRule, schema: Schema, converter: Converter
) -> list[tuple[str, np.ndarray]]:
    """The indices of the kept rows by their split or period."""
    if not len(kept):
        return []
    if rule.by == "hash" and (role != "train" or not (rule.validation or rule.test)):
        return [(role, kept)]

    def cells_of(column: Column) -> Cells:
        if column.name in schema and schema[column.name] == column:
            return rows.cells[column.name]
        if column.formula:
            computed = rows.computed[column.name]
            return Cells(parse_computed(computed.values, column).values, computed.codes)
        return converter.cells(rows, column)

    columns, undated = [cells_of(column) for column in rule.columns], []
    # Only a file that is named for validation or the test may have such rows.
    if rule.by == "time" and (has_no_time := columns[0].missing()[kept]).any():
        kept, undated = kept[~has_no_time], [(str(role), kept[has_no_time])]
    parts = rule.parts(columns, rows.positions)[kept]
    return [*((rule.label(part), kept[parts == part]) for part in pc.unique(parts).sort().to_pylist()), *undated]


def _cut(parts: list[tuple[str, np.ndarray]], missed: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The parts, each divided by how many deadlines its rows have missed."""
    return [
        (label_of(part, count), members[missed[members] == count])
        for part, members in parts
        for count in np.unique(missed[members]).tolist()
    ]


def _described(shard: Shard, statistics: StatisticsByPart, schema: Schema) -> Shard:
    """A shard as the writer gives it, which knows only its label, with all that a `Timeline` needs to place it."""
    part, _, missed = shard.part.partition("_")
    numbers = statistics[shard.part][schema.time].numbers if schema.time else None
    times = TimeRange(numbers.minimum, numbers.maximum) if numbers else None
    return shard.replace(part=part, missed_deadlines=int(missed or 0), times=times)
