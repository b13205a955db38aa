"""The rows on which models are judged: their labels, each model's outputs, and which the current model never saw."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.evaluation.dependence import Dependence
from prefect_tensorflow.export.scoring import ScoredRows, Scorer, to_arrow
from prefect_tensorflow.features.privacy import shown_range
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.objectives.base import Outputs
from prefect_tensorflow.objectives.joint import has_value
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.preprocessing.split_notes import moment
from prefect_tensorflow.preprocessing.splits import as_numbers
from prefect_tensorflow.preprocessing.timeline import coarse
from prefect_tensorflow.reading import parsers
from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.reading.parsers.parsed import Notation
from prefect_tensorflow.registry.card import ModelCard, is_blind_to_test_rows
from prefect_tensorflow.schema.arrays import Indices, Mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.spec.durations import Times
from prefect_tensorflow.storage.spooling import blocks_of


@dataclass
class JudgedRows:
    """Rows with the outputs of the model that is judged, and then those of the current model if it was scored."""

    scored: ScoredRows
    schema: Schema
    is_split_by_time: bool
    """Whether the model is judged on later rows than it learned from."""
    unseen: Mask | None = None
    """For each row, whether the current model is known not to have learned from it. None if it was not scored."""

    @classmethod
    def of_test_split(cls, shards: Shards, scorers: list[Scorer], columns: Sequence[str] = ()) -> Self | None:
        """A dataset's test rows with each scorer's outputs, and with these further columns. None if it has none."""
        dataset, schema = shards.dataset, shards.dataset.schema
        batches = shards.rows(dataset.shards["test"], schema.columns)
        scored = ScoredRows.of(batches, scorers, schema, [*columns, *dependence_columns(schema)])
        return cls(scored, schema, dataset.split.by == "time") if scored else None

    def __len__(self) -> int:
        return len(self.scored.weights)

    @functools.cached_property
    def times(self) -> Times | None:
        """Each row's time, if all have one."""
        values = self.scored.columns.get(self.schema.time or "")
        if values is None or not has_value(values).all():
            return None
        return as_numbers(values.cast(timestamps.TYPE) if self._has_timestamps else values)

    @functools.cached_property
    def dependence(self) -> Dependence:
        columns = [self.scored.columns[name] for name in self.schema.groups if name in self.scored.columns]
        times = coarse(self.times) if self.times is not None and self._has_timestamps else self.times
        horizon = self.schema.label_horizon.length if self.schema.label_horizon else 0
        return Dependence(_entities(columns, len(self)), times, horizon, self.is_split_by_time)

    def span_of(self, rows: Indices) -> tuple[float | datetime, float | datetime]:
        """The first and the last time of these rows, as a report may give them."""
        assert self.dependence.times is not None
        times = self.dependence.times[rows]
        first, last = shown_range(times, times, np.ones(len(times)))
        return moment(first, self.schema), moment(last, self.schema)

    @property
    def _has_timestamps(self) -> bool:
        return self.schema.time is not None and self.schema[self.schema.time].type == "timestamp"

    def relabelled(self, source: str, name: str, names: Mapping[str, str]) -> Self:
        """The rows with a column of this name, which has the labels of `source` with some of them renamed."""
        labels = self.scored.columns[source]
        if names:
            encoded = pc.dictionary_encode(labels)
            renamed = [names.get(label, label) for label in encoded.dictionary.to_pylist()]
            labels = pa.array(renamed, labels.type).take(encoded.indices)
        return replace(self, scored=replace(self.scored, columns=self.scored.columns | {name: labels}))

    @property
    def is_fair(self) -> Mask:
        """For each row, whether the current model can be judged on it."""
        if self.unseen is None:
            return np.zeros(len(self), bool)
        return self.unseen & _is_finite(self.scored.outputs[1])

    @property
    def rows_not_finite(self) -> int:
        """How many rows the model gave an output that is NaN or infinite."""
        return int(np.count_nonzero(~_is_finite(self.scored.outputs[0])))


def dependence_columns(schema: Schema) -> list[str]:
    """The columns that show which rows depend on each other."""
    return [name for name in (*schema.groups, schema.time) if name and name in schema]


def _entities(columns: list[pa.Array], rows: int) -> Indices:
    """A number for each row, which is the same for equal values in all columns. A row without any has its own."""
    numbers, has_entity = np.zeros(rows, np.int64), np.zeros(rows, bool)
    for values in columns:
        numbers = np.unique(numbers * rows + pc.dictionary_encode(values).indices.to_numpy(), return_inverse=True)[1]
        has_entity |= has_value(values)
    return np.where(has_entity, rows + numbers, np.arange(rows))


def _is_finite(outputs: Outputs) -> Mask:
    """For each row, whether all its numbers are finite."""
    finite = np.ones(len(next(iter(outputs.values()))), bool)
    for values in outputs.values():
        if values.dtype.kind == "f":
            within_rows = tuple(range(1, values.ndim))
            finite &= np.concatenate([np.isfinite(block).all(axis=within_rows) for block in blocks_of(values)])
    return finite


def unseen_test_rows(current: ModelCard, shards: Shards) -> Mask:
    """For each test row, whether the current model is known to have neither trained nor validated on it."""
    dataset = shards.dataset
    if is_blind_to_test_rows(current, dataset):
        return np.ones(dataset.rows.test, bool)
    test = dataset.shards["test"]
    learned = {file.digest for file in current.files if file.role != "test"}
    held_out = {file.digest for file in current.files if file.role == "test"}
    held_out |= {file.digest for file in dataset.files if file.role == "test"}
    is_unseen_file = [dataset.files[shard.source].digest in held_out - learned for shard in test]
    unseen = np.repeat(is_unseen_file, [shard.rows for shard in test])
    rule = current.split
    stored = [in_records for column in rule.columns if (in_records := _in_records(column, dataset.schema))]
    if rule.columns and not rule.counts_rows and len(stored) == len(rule.columns):
        batches = ({c.in_file.name: raw[c.name] for c in stored} for raw in shards.rows(test, stored))
        unseen |= np.concatenate([_held_out_by_rule(current, raw) for raw in batches])
    return unseen


def _in_records(column: Column, schema: Schema) -> Column | None:
    """The stored form of a split rule's column, if there is one that gives the value which the rule hashed."""
    stored = next((c for c in schema.columns if c.in_file.name == column.name and c.is_defined_like(column)), None)
    if stored is None or column.type == "image" or column.repeated or stored.repeated:
        return None
    return stored if stored.type == column.type or (column.type, stored.type) == ("category", "number") else None


def _held_out_by_rule(current: ModelCard, raw: Raw) -> Mask:
    """For each row of a batch, whether the current model's own split rule makes it a test row."""
    rule, notation = current.split, Notation(".", is_declared=True)
    columns = [parsers.parse(to_arrow(raw[column.name]), column, notation).values for column in rule.columns]
    positions = np.arange(len(columns[0]))
    parts = rule.parts([Cells(column, positions) for column in columns], positions)
    if rule.by == "time":
        return parts > (np.inf if current.last_period is None else current.last_period)
    return parts == SPLITS.index("test")
