"""An experiment's rows as an Arrow table: read from the records, and written as the records of one fold."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from prefect_tensorflow.export.scoring import to_arrow
from prefect_tensorflow.features import records
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.preprocessing.tfrecord.writer import ShardWriter
from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.results import RowCounts
from prefect_tensorflow.schema.arrays import Indices, regroup
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Counts, Statistics, StatisticsByPart
from prefect_tensorflow.spec.data import SPLITS, SplitName
from prefect_tensorflow.storage.entries import Attempt


def read_rows(shards: Shards) -> pa.Table:
    """The dataset's training rows, with values as the parsers give them: typed, and null where missing."""
    return pa.concat_tables(read_batches(shards)).combine_chunks()


def read_batches(shards: Shards) -> Iterator[pa.Table]:
    """Yields the same rows a batch at a time."""
    columns, training = shards.dataset.schema.columns, shards.dataset.shards["train"]
    with shards.reading():
        for batch in shards.records(training).batch(shards.scan_size(training)):
            raw = records.parse(batch, columns)
            yield pa.table({column.name: _as_parsed(raw[column.name], column) for column in columns})


def as_judged(values: pa.ChunkedArray) -> pa.Array:
    """A column of such a table as metrics take it, with NaN or an empty value in place of null."""
    array = values.combine_chunks()
    if pa.types.is_timestamp(array.type):
        array = timestamps.to_iso(array)
    if pa.types.is_nested(array.type):
        return array.fill_null(pa.scalar([], array.type))
    return array.fill_null(np.nan) if pa.types.is_floating(array.type) else array.fill_null("").cast(pa.large_string())


def cells_of(table: pa.Table, names: Iterable[str] | None = None) -> dict[str, Cells]:
    return {name: Cells.of(table[name]) for name in (table.column_names if names is None else names)}


def write_splits(
    table: pa.Table,
    splits: Mapping[SplitName, Indices],
    like: Dataset,
    labels: Statistics,
    capacity: int,
    attempt: Attempt,
) -> Dataset:
    """Writes the table's rows with these numbers into the attempt, and returns the dataset that has them as its splits.

    Its statistics are those of its own training rows, except that they know all the `labels`. So every fold's model
    has the same classes.
    """
    columns = [like.schema[name] for name in table.column_names]
    writer = ShardWriter(attempt, columns, "none", capacity)
    writer.add(cells_of(table), [(split, rows) for split, rows in splits.items() if len(rows)], {})
    writer.flush()
    statistics = StatisticsByPart(parts={"train": _knowing(labels, writer.statistics["train"].total())})
    counts = RowCounts(read=like.rows.read, **{str(split): len(rows) for split, rows in splits.items()})
    return like.replace(
        identity=attempt.entry.fingerprint,
        compression="none",
        files=[like.files[0].replace(rows=counts)],
        shards={split: [shard for shard in writer.shards if shard.part == split] for split in SPLITS},
        statistics=attempt.write("statistics.json", statistics),
        gap=[],
        rows_of_incomplete_cutoffs=0,
    )


def _knowing(labels: Statistics, training: Statistics) -> Statistics:
    """The statistics of the training rows, in which each of the labels that they lack is counted once."""
    columns = dict(training.columns)
    for name, of_all in labels.columns.items():
        if of_all.counts:
            own = columns[name].counts
            top = dict.fromkeys(of_all.counts.top, 1) | (own.top if own else {})
            columns[name] = columns[name].replace(counts=Counts.of(top, sum(top.values()), of_all.counts.capacity))
    return training.replace(columns=columns)


def _as_parsed(raw: tf.Tensor, column: Column) -> pa.Array:
    if column.type == "number":
        return pa.array(raw.numpy(), from_pandas=True)
    if column.type == "vector":
        matrix = raw.numpy().astype(np.float32)
        values = regroup(pa.array(matrix.ravel()), np.full(len(matrix), matrix.shape[1]))
        return pc.if_else(np.isnan(matrix).all(axis=1), None, values)
    if column.repeated:
        lists = to_arrow(raw)
        return pc.if_else(pc.equal(pc.list_value_length(lists), 0), None, lists)
    encoded = raw.numpy()
    values = pa.array(encoded, pa.large_binary(), mask=encoded == b"")
    if column.type == "image":
        return values
    texts = values.cast(pa.large_string())
    return texts.cast(timestamps.TYPE) if column.type == "timestamp" else texts
