"""Related tables that are held in memory, for `load_model` and the server."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.preprocessing.pieces import times_of
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.history.features import History, Question, answer_all
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.files import place_of
from prefect_tensorflow.preprocessing.related.tables.reading import LoadedTable, TableInput, planned_columns, read_table
from prefect_tensorflow.preprocessing.stored_features import matched_column
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.loop import Joiner
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.columns import Derivation
from prefect_tensorflow.schema.related import KEY, TIME, TablePlan, TableSchema
from prefect_tensorflow.serving.related.labels import labels_in, outcomes_in
from prefect_tensorflow.serving.related.matches import Stoppages
from prefect_tensorflow.serving.related.sources import TableSources, names_in, tables_read_for
from prefect_tensorflow.storage.locations import StorageOptions


@dataclass(frozen=True)
class HeldTable:
    """One table, ready to give the features of its plan."""

    plan: TablePlan
    history: History
    rows: int
    activity: Activity
    notes: list[str]
    """What was guessed or left out in reading it."""


@dataclass(frozen=True)
class HeldTables:
    """The tables of one model at one moment. It does not change, so threads may share it."""

    tables: dict[str, HeldTable]
    time: str | None
    """The rows' column of times."""
    warns_of_age: bool

    @classmethod
    def read(cls, plans: list[TablePlan], reader: "TableReader") -> Self:
        tables = {plan.table.name: reader.held(plan) for plan in plans}
        return cls(tables, reader.card.subject.time, reader.sources.warns_of_age)

    @cached_property
    def stoppages(self) -> Stoppages:
        return Stoppages((table.plan.table, table.activity) for table in self.tables.values() if self.warns_of_age)

    def joiner(self, row_keys: Derivation) -> Joiner:
        """A joiner that adds the features, and each table's `matched_column`."""
        features = (feature.name for table in self.tables.values() for feature in table.plan.features)
        return Joiner([*features, *map(matched_column, self.tables)], row_keys, self._join)

    def _join(self, rows: ConvertedRows) -> pa.Table:
        times = times_of(rows.cells[self.time]) if self.time else np.full(len(rows.lines), np.nan)
        questions, own_keys = [], {}
        for table in self.tables.values():
            schema = table.plan.table
            # Most tables are joined in the same way.
            form = tuple((ours, schema.matches_as_written(theirs)) for ours, theirs in schema.join.items())
            if form not in own_keys:
                own_keys[form] = pa.table({KEY: keys.of_rows(schema, rows.cells), TIME: times})
            questions.append(Question(table.history, table.plan.features, own_keys[form]))
        columns: dict[str, pa.Array | pa.ChunkedArray] = {}
        for name, answer in zip(self.tables, answer_all(questions), strict=True):
            columns |= dict(zip(answer.columns.column_names, answer.columns.columns, strict=True))
            columns[matched_column(name)] = pa.array(answer.matched)
        return pa.table(columns)


class TableReader(contextlib.ExitStack):
    """Reads the tables of one model. Until it is closed, each query is run once and each table is read once."""

    def __init__(
        self,
        card: ModelCard,
        sources: TableSources,
        options: StorageOptions,
        given: Mapping[str, pa.Table] | None = None,
    ) -> None:
        """`given` has the tables that a caller holds in memory."""
        super().__init__()
        self.card, self.sources, self._options = card, sources, options
        self._inputs: dict[str, TableInput] = dict(given or {})
        self._loaded: dict[str, LoadedTable] = {}

    def input(self, name: str) -> TableInput:
        """The files or the rows of one of the spec's tables."""
        if name not in self._inputs:
            self._inputs[name] = self.enter_context(self.sources.opened(name, self._options))
        return self._inputs[name]

    def held(self, plan: TablePlan) -> HeldTable:
        """Raises if the table cannot be read, has too many bad rows, or has none."""
        table = plan.table
        loaded = LoadedTable(self._labels(table), []) if table.holds_labels else self._load(table)
        rows = loaded.rows
        require_rows(table, len(rows))
        history = History(table, rows.select(planned_columns(table)))
        # The first request that finds events sums them up, and no caller should wait for that.
        just_after = table.known_at(rows[TIME][:1].to_numpy() + 1) if table.time else [0.0]
        history.features(plan.features, pa.table({KEY: rows[KEY][:1], TIME: just_after}))
        return HeldTable(plan, history, len(rows), loaded.activity, loaded.notes)

    def _load(self, table: TableSchema) -> LoadedTable:
        if table.name not in self._loaded:
            inputs = {name: self.input(name) for name in names_in([table])}
            self._loaded[table.name] = read_table(table, inputs, self._options, self.sources.data.max_bad_fraction)
        return self._loaded[table.name]

    def _labels(self, table: TableSchema) -> pa.Table:
        subject = self.card.subject
        if subject.cutoffs:
            labelled: TableInput = outcomes_in({events.name: self._load(events) for events in subject.tables}, subject)
        else:
            labelled = self.input(table.name)
        return pa.concat_tables(labels_in(labelled, table, self.card, self.sources.data, self._options))


def plans_within(card: ModelCard, names: Collection[str]) -> list[TablePlan]:
    """The model's plans that need no other tables than those of these names."""
    return [plan for plan in card.related if set(names_in(tables_read_for(plan.table, card))) <= set(names)]


def require_rows(table: TableSchema, count: int) -> None:
    """Raises for a table without rows, with which every entity would pass for a new one."""
    if not count:
        raise InvalidDataError(f"{place_of(table.name)}: it has no rows with a key. Restore its files or its query.")
