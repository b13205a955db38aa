"""Joins rows to related tables in bounded memory: by buckets of keys, on any number of workers.

    pieces ─ ReadKeys ─ buckets of keys ─ JoinBucket ─ buckets of features ─ StoredFeatures ─ the read loop
                        buckets of events ─┘

Example:
    row_keys = read_keys(pieces, config, workers)
    contents = {plan.table.name: table_buckets(tables[plan.table.name], config) for plan in plans}
    features = join_rows(plans, contents, row_keys, workers).features
    batches = file.batches(derivation, pieces[0].span, features[0].joiner(workspace))
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, listed
from prefect_tensorflow.preprocessing.blocks import Block
from prefect_tensorflow.preprocessing.pieces import Piece
from prefect_tensorflow.preprocessing.related.joins.buckets import (
    BucketFeatures,
    JoinBucket,
    TableBucket,
    plan_fingerprint,
)
from prefect_tensorflow.preprocessing.related.joins.labels import LabelsBucket
from prefect_tensorflow.preprocessing.related.joins.row_keys import (
    KeysConfig,
    PieceKeys,
    ReadKeys,
    RowKeys,
    requests_for,
)
from prefect_tensorflow.preprocessing.related.tables.files import place_of
from prefect_tensorflow.preprocessing.related.tables.stored import BUCKET_BYTES, StoredTable
from prefect_tensorflow.preprocessing.stored_features import StoredFeatures
from prefect_tensorflow.preprocessing.workers import Workers
from prefect_tensorflow.schema.related import KEY, TIME, TablePlan, TableSchema
from prefect_tensorflow.spec.durations import time_in_words
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

Contents = Mapping[str, Sequence[TableBucket | LabelsBucket]]
"""The buckets of each table, by its name."""

_SHOWN_KEYS = 3
_MAX_BUCKETS_FOR_ROWS = 64


@dataclass(frozen=True)
class JoinResult:
    """What the tables gave the rows."""

    features: list[StoredFeatures]
    """For each piece."""
    matched: Counter[str]
    """For each table, how many rows found a match."""
    known: Counter[str]
    """For each table, how many rows have a key that it has at any time."""
    reused: Counter[str]
    """For each table, how many rows had their features stored already."""


def buckets_for_rows(pieces: Sequence[Piece]) -> int:
    """The power of two of buckets in which these rows' own labels fit in memory."""
    return 1 << int(8 * sum(piece.size for piece in pieces) // BUCKET_BYTES).bit_length()


def bucket_count(table: StoredTable, pieces: Sequence[Piece]) -> int:
    """How many buckets a join has. Many rows are shared among workers even if the table is small."""
    return max(table.buckets, min(buckets_for_rows(pieces), _MAX_BUCKETS_FOR_ROWS))


def read_keys(pieces: Sequence[Piece], config: KeysConfig, workers: Workers) -> RowKeys:
    """Stores the keys of the pieces' rows, unless they are stored."""
    units = [ReadKeys(piece=piece, config=config) for piece in pieces]
    return RowKeys(config, workers.results("Read keys", units, PieceKeys))


def table_buckets(table: StoredTable, config: KeysConfig) -> list[TableBucket]:
    count = config.buckets[table.schema.name]
    return [TableBucket.of(table, bucket, count) for bucket in range(count)]


def label_buckets(table: TableSchema, labelled: RowKeys) -> list[LabelsBucket]:
    return [LabelsBucket.of(table, labelled, bucket) for bucket in range(labelled.config.buckets[table.name])]


def join_rows(
    plans: Sequence[TablePlan],
    contents: Contents,
    row_keys: RowKeys,
    workers: Workers,
    earlier: Sequence[BucketFeatures] = (),
) -> JoinResult:
    """Computes the rows' features, except those that are stored, or that the `earlier` buckets hold."""
    units = []
    for plan in plans:
        name, fingerprint = plan.table.name, plan_fingerprint(plan)
        buckets, of_plan = len(contents[name]), [result for result in earlier if result.plan == fingerprint]
        for bucket in row_keys.buckets_of(name):
            stored = [block for old in of_plan if old.shares_keys_with(bucket, buckets) for block in old.blocks]
            requests, content = row_keys.blocks_in(name, bucket), contents[name][bucket]
            units.append(
                JoinBucket(
                    plan=plan, bucket=bucket, buckets=buckets, content=content, requests=requests, earlier=stored
                )
            )
    results = workers.results("Join", units, BucketFeatures)
    matched: Counter[str] = Counter()
    known: Counter[str] = Counter()
    reused: Counter[str] = Counter()
    for unit, result in zip(units, results, strict=True):
        is_new = unit.entry(workers.workspace).path in workers.processed
        matched[unit.plan.table.name] += result.matched
        known[unit.plan.table.name] += result.known
        reused[unit.plan.table.name] += result.reused if is_new else sum(block.rows for block in result.blocks)
    return JoinResult(_by_piece(plans, row_keys, units, results), matched, known, reused)


def _by_piece(
    plans: Sequence[TablePlan], row_keys: RowKeys, units: list[JoinBucket], results: list[BucketFeatures]
) -> list[StoredFeatures]:
    chunks: list[dict[int, dict[str, list[Block]]]] = [defaultdict(lambda: defaultdict(list)) for _ in row_keys.pieces]
    sums = [dict.fromkeys((plan.table.name for plan in plans), 0) for _ in row_keys.pieces]
    for unit, result in zip(units, results, strict=True):
        name = unit.plan.table.name
        placed = row_keys.placed_in(name, unit.bucket)
        for (piece, keys), block, of_block in zip(placed, result.blocks, result.sums, strict=True):
            chunks[piece][keys.chunk][name].append(block)
            sums[piece][name] = (sums[piece][name] + of_block) % 2**64
    fingerprints = [plan_fingerprint(plan) for plan in plans]
    return [
        StoredFeatures(
            tables=[plan.table.name for plan in plans],
            names=[feature.name for plan in plans for feature in plan.features],
            chunks=of_piece,
            fingerprint=fingerprint_of([fingerprints, sums_of_piece]),
        )
        for of_piece, sums_of_piece in zip(chunks, sums, strict=True)
    ]


def no_match(table: StoredTable, row_keys: RowKeys, workspace: Workspace) -> InvalidDataError:
    """The error for a table in which no row has found a match, with examples from both sides."""
    schema, place = table.schema, place_of(table.schema.name)
    blocks = (block for n in row_keys.buckets_of(schema.name) for block in row_keys.blocks_in(schema.name, n))
    keyed = (requests_for(schema.name, block.read(workspace)) for block in blocks)
    ours = next(filter(len, (rows.filter(rows[KEY].is_valid()) for rows in keyed)), None)
    if ours is None:
        return InvalidDataError(f"{place}: no row has a value in {listed(schema.join)}, on which it is joined.")
    if not table.rows:
        return InvalidDataError(f"{place}: it has no row with a key, so no row has a match. Check its files or query.")
    theirs = table.of_keys(workspace, ours[KEY].combine_chunks())
    if not len(theirs):
        our_names, their_names = zip(*sorted(schema.join.items()), strict=True)
        return InvalidDataError(
            f"{place}: no row has a match. The rows' {listed(our_names)} has keys such as {_some_keys(ours)}, and the "
            f"table's {listed(their_names)} has keys such as {_some_keys(table.sample(workspace))}. Check `join`, or "
            "derive a column that has the table's spelling."
        )
    return InvalidDataError(
        f"{place}: no row has a match, since its events were not known before the rows' times. The rows have times "
        f"{_some_times(ours, schema)}, and their events have times {_some_times(theirs, schema)}. Check both columns "
        "of times, and the table's `delay`."
    )


def _some_keys(rows: pa.Table) -> str:
    return listed(pc.unique(rows[KEY])[:_SHOWN_KEYS].to_pylist())


def _some_times(rows: pa.Table, table: TableSchema) -> str:
    times = rows[TIME].to_numpy()
    if not len(times := times[~np.isnan(times)]):
        return "that are all missing"
    first, last = (time_in_words(time, table.has_timestamps) for time in (times.min(), times.max()))
    return f"from {first} to {last}"
