"""The rows' own labels as a table of events, each of which is known once its `label_horizon` has passed."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.preprocessing import pieces
from prefect_tensorflow.preprocessing.blocks import Block
from prefect_tensorflow.preprocessing.related.joins.row_keys import SPLIT, RowKeys, key_column, keyed_rows, narrowed
from prefect_tensorflow.reading.loop import OpenFile
from prefect_tensorflow.schema.columns import Column, Derivation, Schema
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.durations import Duration
from prefect_tensorflow.spec.related_features import OWN_LABELS
from prefect_tensorflow.storage.records import Record, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace


def labels_table(schema: Schema, others: Iterable[TableSchema], delay: Duration | None) -> TableSchema | None:
    """The table of the labels of rows with this schema, or None if they give no features.

    Its keys tell 007 from 7 if those of one of the `others` do. A label is known `delay` after its horizon has passed.
    """
    targets = [
        c for c in map(schema.__getitem__, schema.targets) if c.type in ("category", "number") and not c.repeated
    ]
    if not (schema.time and targets):
        return None
    as_written = {ours for table in others for ours, theirs in table.join.items() if table.matches_as_written(theirs)}
    entity = [Column(name=name, type="text" if name in as_written else "category") for name in schema.entity]
    typed = [Column(name=column.name, type=column.type) for column in (schema[schema.time], *targets)]
    horizon = schema.label_horizon
    return TableSchema(
        name=OWN_LABELS,
        columns=[*entity, *typed],
        join={name: name for name in schema.entity},
        time=schema.time,
        delay=horizon.plus(delay) if horizon and delay else horizon,
        holds_labels=True,
        rows=narrowed(schema, schema.entity),
    )


class LabelsBucket(Record):
    """One bucket of the labels, which are stored with the rows' keys."""

    table: TableSchema
    blocks: list[Block]

    @classmethod
    def of(cls, table: TableSchema, labelled: RowKeys, bucket: int) -> "LabelsBucket":
        return cls(table=table, blocks=labelled.blocks_in(table.name, bucket))

    @property
    def digest(self) -> str:
        return fingerprint_of([block.digest for block in self.blocks])

    @property
    def size(self) -> int:
        return sum(block.stop - block.start for block in self.blocks)

    def load(self, workspace: Workspace) -> pa.Table:
        keyed = (block.read(workspace) for block in self.blocks)
        return _as_events(self.table, (rows.filter(rows[SPLIT].is_valid()) for rows in keyed))


def read_labels(table: TableSchema, file: OpenFile) -> pa.Table:
    """The labels in a file of rows, as `History` takes them. It was opened for `table.rows.file_columns`."""
    schema, keyed = table.rows, []
    assert schema
    for rows in file.batches(Derivation.of(schema)):
        pieces.reject_unusable(rows, schema)
        keyed.append(keyed_rows(rows, schema, [table]).filter(pieces.labelled(rows, schema)))
    file.require(schema.file_columns, "the features from earlier labels need")
    return _as_events(table, keyed)


def _as_events(table: TableSchema, keyed: Iterable[pa.Table]) -> pa.Table:
    values = [(column.name, pa.float64() if column.type == "number" else pa.string()) for column in table.value_columns]
    fields = pa.schema([(KEY, pa.string()), (TIME, pa.float64()), *values])
    names = [key_column(table.name), *fields.names[1:]]
    events = pa.concat_tables(
        [fields.empty_table(), *(rows.select(names).rename_columns(fields.names) for rows in keyed)]
    )
    return events.filter(pc.and_(events[KEY].is_valid(), ~np.isnan(events[TIME].to_numpy())))
