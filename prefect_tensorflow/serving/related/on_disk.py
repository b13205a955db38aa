"""Joins files to related tables as training does, in buckets and on Beam, for `predict` and `evaluate`.

All of it is stored in a folder of the command's own, so it needs no lease.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError, quoted
from prefect_tensorflow.preprocessing.beam.jobs import run_each
from prefect_tensorflow.preprocessing.pieces import Piece
from prefect_tensorflow.preprocessing.related import cutoffs
from prefect_tensorflow.preprocessing.related.joins import joining
from prefect_tensorflow.preprocessing.related.joins.row_keys import KeysConfig, PieceKeys, ReadKeys, RowKeys
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles
from prefect_tensorflow.preprocessing.related.tables.parts import PartWriter
from prefect_tensorflow.preprocessing.related.tables.stored import StoredTable
from prefect_tensorflow.preprocessing.related.tables.storing import TableStore
from prefect_tensorflow.preprocessing.stored_features import StoredFeatures
from prefect_tensorflow.preprocessing.workers import Workers
from prefect_tensorflow.reading import frames
from prefect_tensorflow.reading.readers.base import Purpose, Span
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.columns import Derivation, Schema
from prefect_tensorflow.schema.related import TablePlan, TableSchema
from prefect_tensorflow.serving.as_of import AsOf
from prefect_tensorflow.serving.related.in_memory import require_rows
from prefect_tensorflow.serving.related.labels import labels_in, outcome_settings
from prefect_tensorflow.serving.related.matches import Stoppages
from prefect_tensorflow.serving.related.sources import TableSources, names_in
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.spec.durations import time_in_words
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.spec.runtime import Beam
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


class InputPiece(NamedTuple):
    """A part of an input file, and how it is read."""

    source: Source
    span: Span
    reading: Reading


class TablesOnDisk:
    """The related tables of one model, as they are now. Each is stored when it is first needed.

    Example:
        tables = TablesOnDisk(card, sources, spec.beam, scratch)
        [features] = tables.join(card.related, [piece], settings.keys, settings.wanted, "prediction")
        batches = file.batches(derivation, piece.span, features.joiner(scratch))
    """

    def __init__(self, card: ModelCard, sources: TableSources, beam: Beam, scratch: Workspace) -> None:
        self.scratch, self._card, self._sources, self._beam = scratch, card, sources, beam
        self._workers = Workers(scratch, self._run_each)
        self._readers = [table.reader for table in sources.data.related]
        self.stored: dict[str, StoredTable] = {}

    @property
    def stoppages(self) -> Stoppages:
        return Stoppages((table.schema, table.activity) for table in self.stored.values() if self._sources.warns_of_age)

    @property
    def notes(self) -> list[str]:
        """What was guessed or left out in reading the tables."""
        summaries = (summary for table in self.stored.values() for summary in table.summaries)
        return [note for summary in summaries for note in summary.notes]

    def join(
        self,
        plans: list[TablePlan],
        pieces: Sequence[InputPiece],
        keys: Derivation,
        wanted: list[str],
        purpose: Purpose,
    ) -> list[StoredFeatures]:
        """The features of each piece's rows. `keys` reads their time and the columns on which they are joined."""
        self._readers += [piece.reading.reader for piece in pieces]
        tables = self.store([plan.table for plan in plans])
        parts = [Piece(source=_identified(piece.source), role="train", span=piece.span) for piece in pieces]
        columns = [*(column.replace(name=column.stored_name) for column in keys.inputs), *keys.derived]
        config = KeysConfig(
            schema=Schema(columns=columns, tasks=[], time=self._card.subject.time),
            tables=[plan.table for plan in plans],
            buckets={name: joining.bucket_count(table, parts) for name, table in tables.items()},
            reading=Reading(),
            decimal_marks=self._card.decimal_marks,
            wanted=wanted,
            purpose=purpose,
        )
        configs = (config.replace(reading=piece.reading) for piece in pieces)
        units = [ReadKeys(piece=part, config=own) for part, own in zip(parts, configs, strict=True)]
        row_keys = RowKeys(config, self._workers.results("Read keys", units, PieceKeys))
        contents = {name: joining.table_buckets(table, config) for name, table in tables.items()}
        return joining.join_rows(plans, contents, row_keys, self._workers).features

    def active_entities(self, as_of: AsOf) -> list[Source]:
        """Files with a row for each entity that `data.cutoffs` takes for active at this time. Raises if none is."""
        settings, entity = self._card.subject.cutoffs, self._card.subject.entity
        assert settings
        table, times = self.store(self._card.subject.tables)[settings.table], np.array([as_of.time])
        buckets = (table.load(self.scratch, n, table.buckets, with_keys=True) for n in range(table.buckets))
        rows = pa.concat_tables(cutoffs.active_rows(table.schema, events, settings, times) for events in buckets)
        if not len(rows):
            ends = (table.activity.starts[0], table.activity.ends[-1])
            first, last = (time_in_words(time, table.schema.has_timestamps) for time in ends)
            raise InvalidDataError(
                f"data.cutoffs: no entity is active as of {as_of.text}. The events of {quoted(settings.table)} reach "
                f"from {first} to {last}. Bring them up to date, or name another time with --as-of."
            )
        rows = rows.select(entity).sort_by([(index, "ascending") for index in range(len(entity))])
        return sources.find(frames.store(rows, [], self.scratch), self.scratch.options)

    def outcomes(self, settings: Data) -> cutoffs.CutoffFiles:
        """The rows of all cutoffs that are complete by these settings, with their outcomes."""
        return cutoffs.store_cutoffs(settings, self.store(self._card.subject.tables), self._workers)

    def store(self, schemas: list[TableSchema]) -> dict[str, StoredTable]:
        """The stored form of these tables, by their names."""
        if new := [table for table in schemas if table.name not in self.stored and not table.holds_labels]:
            files = {name: self._files(name) for name in names_in(new)}
            try:
                self.stored |= TableStore(self._sources.data, files, self._workers).store(new).tables
            except InvalidDataError as error:  # The list of bad rows goes when the command ends.
                raise InvalidDataError(str(error).partition("\nAll bad rows:")[0]) from None
        for table in schemas:
            if table.name not in self.stored:
                self.stored[table.name] = self._stored_labels(table)
            require_rows(table, self.stored[table.name].rows)
        return {table.name: self.stored[table.name] for table in schemas}

    def _stored_labels(self, table: TableSchema) -> StoredTable:
        card = self._card
        if card.subject.cutoffs:
            activities = {name: events.activity for name, events in self.store(card.subject.tables).items()}
            labelled = TableFiles(sources=self.outcomes(outcome_settings(card.subject, activities)).sources)
        else:
            labelled = self._files(table.name)
        writer = PartWriter(Entry(workspace=self.scratch, kind="labels", inputs={}).attempt())
        for labels in labels_in(labelled, table, card, self._sources.data, self.scratch.options):
            writer.add(labels)
        parts, activity = writer.finish()
        return StoredTable(
            schema=table, digest="", parts=parts, activity=activity, summaries=[], rejects=[], entries=[]
        )

    def _files(self, name: str) -> TableFiles:
        """A table's files, where every worker can read them."""
        with self._sources.opened(name, self.scratch.options) as files:
            return files.replace(sources=[_identified(self._kept(source)) for source in files.sources])

    def _kept(self, source: Source) -> Source:
        if not source.is_snapshot:
            return source
        copy = self.scratch / "queries" / fingerprint_of(source.url) / Path(source.url).name
        copy.upload(Path(source.url))
        return source.replace(url=copy.url)

    def _run_each(self, name: str, function: Callable[[Any], None], units: Sequence[Any], size: int) -> None:
        run_each(name, function, units, self._beam, size, self.scratch, *filter(None, self._readers))


def _identified(source: Source) -> Source:
    """The source with a stand-in for its digest. Within one command, its place tells it from all others."""
    return source.replace(digest=fingerprint_of([source.url, source.first_image]))
