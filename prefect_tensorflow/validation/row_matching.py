"""Recognises rows by their hashes, in a child process: old rows in a new file, and training rows in a test file.

A row's place in its file and the file's name play no part. Memory takes a few numbers for each row that is compared.
"""

import enum
from collections import Counter
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import tensorflow as tf

from prefect_tensorflow.features import records
from prefect_tensorflow.preprocessing.dataset import Dataset, Shard
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.reading.parsers import timestamps
from prefect_tensorflow.reading.readers import tfrecord
from prefect_tensorflow.reading.summaries import summarise
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import Mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics, StatisticsMerger
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation import new_rows
from prefect_tensorflow.validation.new_rows import (
    Delivery,
    Matching,
    Rewriting,
    ShardRows,
    is_read_alike,
    related_table_of,
    shards_of,
)

_MOST_SAMPLED_ROWS, _LEAST_SAMPLED_ROWS, _SAMPLED_CELLS = 20_000, 500, 500_000
_MOST_REPEATED_SHARE = 0.25
_LEAST_KNOWN_SHARE = 0.1
"""Fewer old rows in a file hide nothing, and may only look like old ones by chance."""
_TOLERATED_SHARE = 0.05
"""How many more of the test rows than usual may repeat training rows."""


class _Status(enum.IntEnum):
    """What a row of a new file is. Each of the first three is found by the hash with the same index."""

    UNCHANGED = 0
    RELABELLED = 1
    CHANGED = 2
    """It has an old row's key, and other features."""
    ADDED = 3


@tf.autograph.experimental.do_not_convert
def match_rows(dataset: Dataset, earlier: Dataset, current: Version, workspace: Workspace) -> Matching:
    """Compares the rows of the dataset's new files with those of the files that only the earlier dataset has."""
    column_sets = _identifying_columns(dataset, earlier, current)
    if not column_sets[_Status.RELABELLED]:
        return Matching(obstacle="no feature is read as it was")
    files = new_rows.new_files(dataset, current)
    shards, old_shards = shards_of(dataset, files), shards_of(earlier, new_rows.replaced_files(earlier, dataset))
    # The early shards of a large file that has grown are the same as before, and need not be read.
    differing, old_differing = _without_equals(shards, old_shards), _without_equals(old_shards, shards)
    source = Shards(dataset, workspace)
    hashes = _hashes_of(source, differing, column_sets)
    old_hashes = _hashes_of(Shards(earlier, workspace), old_differing, column_sets)
    statuses, lost = _statuses(hashes, old_hashes)
    if _is_ambiguous(old_hashes[_Status.UNCHANGED], lost, int(np.sum(statuses != _Status.UNCHANGED))):
        return Matching(obstacle="many rows are alike, and the spec names no key")

    ends = np.cumsum([shard.rows for shard in differing], dtype=int)
    by_shard = dict(zip((shard.file.path for shard in differing), np.split(statuses, ends)[:-1], strict=True))
    rewritings = []
    for file in files:
        of_file = shards_of(dataset, [file])
        own = [by_shard.get(shard.file.path, np.full(shard.rows, _Status.UNCHANGED, np.int8)) for shard in of_file]
        if own and np.mean(np.concatenate(own) != _Status.ADDED) >= _LEAST_KNOWN_SHARE:
            rewritings.append(_rewriting(source, file, of_file, np.concatenate(own)))
    return Matching(rewritings=rewritings, lost=lost)


def records_of(source: Shards, sample: list[ShardRows]) -> tf.data.Dataset:
    """The serialized records of the sample's rows."""
    shards = [rows.shard for rows in sample]
    if all(rows.positions is None for rows in sample):
        return source.records(shards)
    masks = [np.zeros(rows.shard.rows, bool) for rows in sample]
    for mask, rows in zip(masks, sample, strict=True):
        mask[slice(None) if rows.positions is None else rows.positions] = True
    is_chosen, size = tf.constant(np.concatenate(masks)), source.scan_size(shards)

    def chosen(number: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
        return tf.boolean_mask(batch, is_chosen[number * size : (number + 1) * size])

    return source.records(shards).batch(size).enumerate().map(chosen).unbatch()


def _identifying_columns(dataset: Dataset, earlier: Dataset, current: Version) -> list[list[Column]]:
    """The columns of each hash: all that the model learned from, those without the targets, and the key if any.

    Other columns are left out, since a row number or the time of the export would make every row a new one. So are
    related features, which a late event changes. The entity and the time together serve as a key.
    """
    schema, before = dataset.schema, {column.name: column for column in earlier.schema.columns}
    shared = [
        column
        for column in dataset.schema.columns
        if column.name in before and is_read_alike(column, before[column.name]) and not column.is_unused
    ]
    target_names = {target.name for target in current.card.objective.targets}
    targets = [column for column in shared if column.name in target_names]
    features = [c for c in shared if c.name in current.card.plan.columns and not related_table_of(c, schema)]
    key_names = {schema.key, *((*schema.entity, schema.time) if schema.entity and schema.time else ())}
    key = [column for column in shared if column.name in key_names]
    return [[*key, *features, *targets], [*key, *features], *([key] if key else [])]


def _without_equals(shards: list[Shard], others: list[Shard]) -> list[Shard]:
    """The shards that are left when each of the others has cancelled one with the same content."""
    unused, left = Counter(shard.digest for shard in others), []
    for shard in shards:
        unused[shard.digest] -= 1
        if unused[shard.digest] < 0:
            left.append(shard)
    return left


def _hashes_of(source: Shards, shards: list[Shard], column_sets: list[list[Column]]) -> np.ndarray:
    """A 64-bit hash of each row in each set of columns, of shape [sets, rows]. The first set has all the columns."""
    if not shards:
        return np.zeros((len(column_sets), 0), np.int64)
    columns = list({column.name: column for column in column_sets[0]}.values())

    def hashed(batch: tf.Tensor) -> tf.Tensor:
        raw = records.parse(batch, columns)
        return tf.stack([records.row_hashes(raw[column.name] for column in own) for own in column_sets])

    batches = source.records(shards).batch(source.scan_size(shards)).map(hashed, num_parallel_calls=2)
    with source.reading():
        return np.concatenate(list(batches.as_numpy_iterator()), axis=1)


def _statuses(hashes: np.ndarray, old_hashes: np.ndarray) -> tuple[np.ndarray, int]:
    """Each new row's `_Status`, and how many old rows have no unchanged copy. An old row matches only once."""
    statuses = np.full(hashes.shape[1], _Status.ADDED, np.int8)
    unmatched, old_unmatched = np.arange(hashes.shape[1]), np.arange(old_hashes.shape[1])
    for status, (new, old) in enumerate(zip(hashes, old_hashes, strict=True)):
        new, old = new[unmatched], old[old_unmatched]
        is_found = _has_counterpart(new, old)
        statuses[unmatched[is_found]] = status
        unmatched, old_unmatched = unmatched[~is_found], old_unmatched[~_has_counterpart(old, new)]
    return statuses, old_hashes.shape[1] - int(np.sum(statuses == _Status.UNCHANGED))


def _has_counterpart(values: np.ndarray, others: np.ndarray) -> Mask:
    """Which values have an equal among the others. If those have a value twice, only its first two copies count."""
    order = np.argsort(values, kind="stable")
    ordered, others = values[order], np.sort(others)
    earlier_copies = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    copies_in_others = np.searchsorted(others, ordered, "right") - np.searchsorted(others, ordered)
    has_counterpart = np.empty(len(values), bool)
    has_counterpart[order] = earlier_copies < copies_in_others
    return has_counterpart


def _is_ambiguous(old_hashes: np.ndarray, lost: int, gained: int) -> bool:
    """Whether new rows may well have been taken for lost ones that look the same, which would leave a biased rest."""
    repeated = len(old_hashes) - len(np.unique(old_hashes))
    return lost > gained / 10 and repeated > _MOST_REPEATED_SHARE * len(old_hashes)


def _rewriting(source: Shards, file: int, shards: list[Shard], statuses: np.ndarray) -> Rewriting:
    """What has become of a file, given the status of each row of its shards."""
    counts = np.bincount(statuses, minlength=len(_Status))

    def delivery_of(status: _Status, kind: Literal["added rows", "changed rows"]) -> Delivery:
        sample, rows = _sample(source.dataset, shards, statuses == status), int(counts[status])
        name = f"{source.dataset.files[file].name} ({rows:,} {kind if rows > 1 else kind.removesuffix('s')})"
        statistics = _summary(source, sample)
        return Delivery(kind=kind, files=[file], name=name, rows=rows, sample=sample, statistics=statistics)

    deliveries = [delivery_of(_Status.ADDED, "added rows")] if counts[_Status.ADDED] else []
    if counts[_Status.CHANGED]:
        deliveries.append(delivery_of(_Status.CHANGED, "changed rows"))
    return Rewriting(
        file=file,
        relabelled=counts[_Status.RELABELLED],
        deliveries=deliveries,
        known_statistics=_summary(source, _sample(source.dataset, shards, statuses == _Status.UNCHANGED)),
    )


def _sample(dataset: Dataset, shards: list[Shard], is_wanted: Mask) -> list[ShardRows]:
    """The wanted rows of the shards, or a seeded sample if they are many."""
    size = int(np.clip(_SAMPLED_CELLS // len(dataset.schema.columns), _LEAST_SAMPLED_ROWS, _MOST_SAMPLED_ROWS))
    wanted = np.flatnonzero(is_wanted)
    chosen = np.sort(np.random.default_rng(0).choice(wanted, min(size, len(wanted)), replace=False))
    starts = np.cumsum([0, *(shard.rows for shard in shards[:-1])])
    by_shard = zip(shards, starts, np.split(chosen, np.searchsorted(chosen, starts[1:])), strict=True)
    return [ShardRows(shard=shard, positions=(own - start).tolist()) for shard, start, own in by_shard if len(own)]


def _summary(source: Shards, sample: list[ShardRows]) -> Statistics:
    """The statistics that `preprocess` would give for a file of the sample's rows."""
    if not sample:
        return Statistics()
    columns, merger = source.dataset.schema.columns, StatisticsMerger()
    batches = records_of(source, sample).batch(source.scan_size([rows.shard for rows in sample]))
    with source.reading():
        for batch in batches.as_numpy_iterator():
            rows = tfrecord.decode_stored(batch, columns)
            cells = {column.name: Cells(_values(rows, column), np.arange(len(rows))) for column in columns}
            merger.add(summarise(columns, cells, _MOST_SAMPLED_ROWS))
    return merger.total()


def _values(rows: list[dict[str, list[Any]]], column: Column) -> pa.Array:
    """A column of decoded records, in the type that its parser gives."""
    kind = {"number": pa.float64(), "vector": pa.float32(), "image": pa.binary()}.get(column.type, pa.string())
    if column.repeated:
        return pa.array([row.get(column.name) for row in rows], pa.list_(kind))
    values = pa.array([row.get(column.name, [None])[0] for row in rows], kind)
    return values.cast(timestamps.TYPE) if column.type == "timestamp" else values


@tf.autograph.experimental.do_not_convert
def repeated_share(dataset: Dataset, columns: list[str], workspace: Workspace) -> float | None:
    """The share of the test rows that equal a learned row in these columns, or None if it is no larger than usual.

    Where few different rows are possible, fresh ones repeat earlier ones too. They do so about as often as the learned
    rows repeat each other.
    """
    source, compared = Shards(dataset, workspace), [[dataset.schema[name] for name in columns]]
    shards = [*dataset.shards["test"], *dataset.shards["train"], *dataset.shards["validation"]]
    (hashes,) = _hashes_of(source, shards, compared)
    tested, learned = np.split(hashes, [dataset.rows_in("test")])
    distinct, copies = np.unique(learned, return_counts=True)
    usual, share = copies[copies > 1].sum() / len(learned), float(np.isin(tested, distinct).mean())
    chance = 3 * (usual * (1 - usual) * (1 / len(tested) + 1 / len(learned))) ** 0.5
    return share if share > usual + chance + _TOLERATED_SHARE else None
