"""Reads the true targets of rows that were scored, and finds each logged row's among them."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, listed
from prefect_tensorflow.monitoring.results import LabelCounts
from prefect_tensorflow.preprocessing.pieces import labelled
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.splits import as_numbers, hash_rows
from prefect_tensorflow.preprocessing.timeline import is_complete
from prefect_tensorflow.reading.conversion import ConvertedRows, DecimalMarks
from prefect_tensorflow.reading.loop import read
from prefect_tensorflow.reading.readers.base import NoRowsError, Span
from prefect_tensorflow.reading.report import ReadReport, ReportsByFile
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.arrays import Indices, is_text, mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Derivation, Schema
from prefect_tensorflow.serving.explanations import kept_text
from prefect_tensorflow.spec.reading import Reading
from prefect_tensorflow.storage.locations import StorageOptions
from prefect_tensorflow.storage.sources import Source


class Carried(NamedTuple):
    """The columns that the log has of each of a model's rows, by which its label can be found."""

    key: str | None
    entity: list[str]
    time: str | None

    @classmethod
    def of(cls, card: ModelCard) -> "Carried":
        if plan := card.forecast:
            return cls(None, [column.name for column in plan.entity], plan.time.name)
        return cls(card.key, card.subject.entity, card.subject.time)

    @property
    def names(self) -> list[str]:
        return [name for name in (self.key, *self.entity, self.time) if name]


@dataclass(frozen=True)
class Labels:
    """One row for each thing that has a label.

    Example:
        given = LabelFiles(files, reading, schema, Carried.of(card), card.decimal_marks, options)
        labels = given.read(wanted=["region"], max_bad_fraction=0.01)
        places = labels.find({"id": Cells.of(pa.array(["12.0", "unknown"]))})
        assert places[1] == -1
    """

    joined_on: list[str]
    as_written: list[bool]
    """For each of those columns, whether it has values such as 007 and 7, which must then stay apart."""
    keys: pa.Array
    columns: dict[str, pa.Array]
    """The typed targets, the columns that are joined on, and the wanted ones that the files have."""
    counts: LabelCounts
    notes: list[str]

    @classmethod
    def of(
        cls, rows: pa.Table, joined_on: list[str], targets: list[str], counts: LabelCounts, notes: list[str]
    ) -> Self:
        """A repeated label counts once. A key with two different labels has none, since either may be wrong."""
        joined = [Cells.of(rows[name]) for name in joined_on]
        as_written = [is_text(cells.values.type) and keys.differ_in_zeros(cells.values) for cells in joined]
        own = keys.of_columns(joined, as_written)
        things = pc.dictionary_encode(own).indices.to_numpy()
        firsts, is_disputed = np.unique(things, return_index=True)[1], np.zeros(len(rows), bool)
        for target in targets:
            values = pc.dictionary_encode(kept_text(Cells.of(rows[target])).fill_null("")).indices.to_numpy()
            is_disputed[things[values != values[firsts][things]]] = True
        kept, disputed = firsts[~is_disputed[: len(firsts)]], int(is_disputed.sum())
        if disputed:
            notes = [
                f"Values of {listed(joined_on)} with two different labels are left out, {disputed:,} in all.",
                *notes,
            ]
        columns = {name: rows[name].combine_chunks().take(kept) for name in rows.column_names}
        counts = counts.replace(usable=len(kept), disputed=disputed)
        return cls(joined_on, as_written, own.take(kept), columns, counts, notes)

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, rows: Mapping[str, Cells]) -> Indices:
        """The place of each row's label, or -1. `rows` has the columns that are joined on, in any spelling."""
        wanted = keys.of_columns([rows[name] for name in self.joined_on], self.as_written)
        if not len(self):
            return np.full(len(wanted), -1)
        hashes, order = self._index
        places = order[np.searchsorted(hashes, _hashes(wanted)).clip(max=len(self) - 1)]
        return np.where(mask(pc.equal(self.keys.take(places), wanted)), places, -1)

    def shares_values(self, name: str, values: Cells) -> bool:
        """Whether any of the values is that of a label in this one column."""
        ours, theirs = (keys.of_columns([cells], [False]) for cells in (Cells.of(self.columns[name]), values))
        return bool(mask(pc.is_in(theirs, ours)).any())

    @functools.cached_property
    def _index(self) -> tuple[np.ndarray, Indices]:
        """The keys' hashes in order, and their places. Arrow would build its own index anew for each batch."""
        order = np.argsort(hashes := _hashes(self.keys))
        return hashes[order], order


def _hashes(texts: pa.Array) -> np.ndarray:
    return hash_rows({"key": Cells.of(texts)}, len(texts))


@dataclass(frozen=True)
class LabelFiles:
    """Files with labels, whose columns are read as those of a version's `schema` were."""

    files: list[Source]
    reading: Reading
    schema: Schema
    carried: Carried
    marks: DecimalMarks
    options: StorageOptions
    known_until: float = math.inf
    """The time by which a label must be complete."""

    def read(self, wanted: list[str], max_bad_fraction: float) -> Labels:
        """The labels, with those of the `wanted` columns that all files have. Raises if too many rows are bad."""
        schema, joined_on = self.schema, self._joined_on()
        names = [*joined_on, *schema.targets, *filter(self._have, [*wanted, *filter(None, [schema.time])])]
        where = schema.where if schema.where and all(map(self._have, schema.where.sources)) else None
        needed = Derivation.of(schema).giving([*names, *(where.sources if where else ())])
        derivation, parts = Derivation(needed.inputs, needed.derived, where), list[tuple[str, ReadReport]]()
        tables = [
            pa.table({name: rows.cells[name].take(kept).to_arrow() for name in names})
            for rows, kept in self._batches(derivation, joined_on, parts)
        ]
        reports = ReportsByFile(parts)
        reports.check_bad_rows(max_bad_fraction, "Correct the labels, or raise the limit.")
        total, notes = reports.total, reports.notes(derivation.inputs)
        if not sum(map(len, tables)):
            raise NoRowsError(
                f"labels: none of the {total.rows:,} rows has both {listed(joined_on)} and {listed(schema.targets)}"
                + (f", apart from {total.filtered:,} that data.where leaves out" if total.filtered else "")
                + ". Give rows whose labels have arrived."
            )
        if total.rejected:
            notes.append(f"Bad labels are left out, {total.rejected:,} in all. The first is {reports.examples(1)[0]}")
        rows = self._complete(pa.concat_tables(tables), notes)
        counts = LabelCounts(read=total.rows, rejected=total.rejected, filtered=total.filtered)
        return Labels.of(rows, joined_on, schema.targets, counts, notes)

    def _joined_on(self) -> list[str]:
        """The key, with the time if the files have it. Without a key in them, the entity and the time."""
        key, entity, time = self.carried
        times = [time] if time else []
        if key and (self._have(key) or not (entity and all(map(self._have, [*entity, *times])))):
            return [key, *filter(self._have, times)]
        return [*entity, *times]

    def _batches(
        self, derivation: Derivation, joined_on: list[str], reports: list[tuple[str, ReadReport]]
    ) -> Iterator[tuple[ConvertedRows, Indices]]:
        """Yields each batch with its good rows that have a label, and adds each file's report."""
        for source in self.files:
            with read(source, self.options, self.reading, self._known_names, self.marks, "evaluation") as file:
                for rows in file.batches(derivation):
                    if not file.lacking(derivation.inputs):
                        if (weight := self.schema.weight) and weight in rows.cells:
                            is_weight = as_numbers(rows.cells[weight].to_arrow()) >= 0
                            rows.reject(~is_weight, weight, "is no weight, which is a number of at least 0")
                        is_named = ~np.any([rows.cells[name].missing() for name in joined_on], axis=0)
                        yield rows, np.flatnonzero(labelled(rows, self.schema) & is_named & ~rows.rejected)
            if (lacking := file.lacking(derivation.inputs)) and not file.converter.is_empty_part:
                sources = listed(column.name for column in derivation.giving([*joined_on, *self.schema.targets]).inputs)
                raise InvalidDataError(f"labels: {source.name} lacks {listed(lacking)}. Each row needs {sources}.")
            reports.append((source.name, file.report()))

    def _complete(self, rows: pa.Table, notes: list[str]) -> pa.Table:
        """The rows whose horizon has passed. Adds a note on the others."""
        time = self.schema.time
        if time not in rows.column_names or self.known_until == math.inf:
            return rows
        times = as_numbers(rows[time].combine_chunks())
        is_kept = np.isnan(times) | is_complete(times, self.schema.label_horizon, self.known_until)
        if count := np.count_nonzero(~is_kept):
            problem = f"Labels whose data.label_horizon has not passed are left out, {count:,} in all."
            notes.append(f"{problem} If they were taken later, set data.as_of to that time.")
        return rows.filter(is_kept)

    def _have(self, name: str) -> bool:
        """Whether all files have the column with this stored name, or what it is derived from."""
        sources = Derivation.of(self.schema).giving([name]).inputs
        return name in self.schema and all(column.name in self._shared_names for column in sources)

    @property
    def _known_names(self) -> list[str]:
        return [column.name for column in self.schema.file_columns]

    @functools.cached_property
    def _shared_names(self) -> set[str]:
        """The schema's columns that the first rows of every file have."""
        names = set(self._known_names)
        for source in self.files:
            with read(source, self.options, self.reading, self._known_names, self.marks, "evaluation") as file:
                next(file.converter.raw_batches(Span()), None)
                if not file.converter.is_empty_part:
                    names &= set(file.converter.names)
        return names
