"""Computes the features of the rows in one bucket of one table, except those that an earlier run has stored.

A row's fingerprint is a hash of all that decides its features: its key, its time and the events before it. Stored
features are found again by these, whatever else has changed in the table or among the rows.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.preprocessing.blocks import Block, writing_blocks
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.history.features import History
from prefect_tensorflow.preprocessing.related.joins.labels import LabelsBucket
from prefect_tensorflow.preprocessing.related.joins.row_keys import requests_for
from prefect_tensorflow.preprocessing.related.tables.parts import Bucket
from prefect_tensorflow.preprocessing.related.tables.reading import planned_columns
from prefect_tensorflow.preprocessing.related.tables.stored import StoredTable
from prefect_tensorflow.preprocessing.splits import Hashes
from prefect_tensorflow.preprocessing.stored_features import CHUNK_ROWS, POSITION, matched_column
from prefect_tensorflow.schema.arrays import grouped, mask, slices_within
from prefect_tensorflow.schema.related import KEY, TIME, TablePlan
from prefect_tensorflow.sql import database
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import Record, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

KIND = "joins"
_FINGERPRINT = "#fingerprint"


class RowFingerprints:
    """Running sums of the hashes of each key's events. A key's fact is an event before all times."""

    def __init__(self, content: pa.Table) -> None:
        keys = pc.dictionary_encode(content[KEY].combine_chunks())
        times = content[TIME].to_numpy() if TIME in content.column_names else np.full(len(content), -np.inf)
        self._keys = keys.dictionary
        self._times, ranks = np.unique(times, return_inverse=True)
        places = self._first_places(keys.indices) + ranks
        order = np.argsort(places)
        self._places = places[order]
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(fingerprint_rows(*content.columns)[order])])

    def of(self, requests: pa.Table) -> Hashes:
        """The hash for each `KEY` and `TIME`. The time counts for facts too, which give the days since a date."""
        times = requests[TIME].to_numpy()
        first = self._first_places(pc.index_in(requests[KEY], self._keys).fill_null(-1))
        start, stop = np.searchsorted(self._places, [first, first + np.searchsorted(self._times, times)])
        return fingerprint_rows(requests[KEY], times, self._sums[stop] - self._sums[start])

    def count_known(self, requests: pa.Table) -> int:
        """How many of the requests have a key that the table has."""
        return len(pc.index_in(requests[KEY], self._keys).drop_null())

    def _first_places(self, codes: pa.Array | pa.ChunkedArray) -> npt.NDArray[np.int64]:
        """Where the events of these keys start, on one axis that orders all events by key and then by time."""
        return codes.to_numpy().astype(np.int64) * (len(self._times) + 1)


def fingerprint_rows(*columns: pa.Array | pa.ChunkedArray | np.ndarray) -> Hashes:
    """64 bits for each row. Another release of DuckDB may give others, which only costs the stored work."""
    table = pa.table({f"c{number}": column for number, column in enumerate(columns)})
    # The outer hash mixes the last column's, without which sums of hashes could cancel.
    return database.query(f"SELECT hash(hash({', '.join(table.column_names)})) FROM batch", batch=table)[0].to_numpy()


class JoinInputs(Inputs):
    """All that decides the features of one bucket's rows."""

    part = "joins"
    revision = 3

    plan: str
    content: str
    requests: str


class TableBucket(Record):
    """One bucket of a stored table."""

    rows: Bucket
    columns: list[str]
    digest: str

    @classmethod
    def of(cls, table: StoredTable, bucket: int, buckets: int) -> "TableBucket":
        rows = Bucket(parts=table.parts, bucket=bucket, buckets=buckets)
        digest = fingerprint_of([table.digest, bucket, buckets])
        return cls(rows=rows, columns=planned_columns(table.schema), digest=digest)

    @property
    def size(self) -> int:
        return self.rows.size

    def load(self, workspace: Workspace) -> pa.Table:
        return self.rows.load(workspace, self.columns)


class BucketFeatures(Record):
    """The features of one bucket's rows."""

    plan: str
    bucket: int
    buckets: int
    blocks: list[Block]
    """One for each block of keys, with the `POSITION`, the fingerprint, the match and the features of its rows."""
    sums: list[int]
    """For each block, a sum of hashes of its rows' positions and fingerprints."""
    matched: int
    known: int
    """How many rows have a key that the table has at any time."""
    reused: int
    """How many rows had their features from an earlier run."""

    def shares_keys_with(self, bucket: int, buckets: int) -> bool:
        ours, theirs = keys.slots_in(self.bucket, self.buckets), keys.slots_in(bucket, buckets)
        return ours.start < theirs.stop and theirs.start < ours.stop


def plan_fingerprint(plan: TablePlan) -> str:
    """A fingerprint of all that decides a row's features besides its key, its time and the table's content."""
    return fingerprint_of([plan.table.replace(rows=None), plan.features, History.revision, JoinInputs.revision])


class JoinBucket(Record):
    """The unit of work that gives a `BucketFeatures`."""

    plan: TablePlan
    bucket: int
    buckets: int
    content: TableBucket | LabelsBucket
    requests: list[Block]
    earlier: list[Block] = []
    """Features that an earlier run has stored under the same plan. They only save work."""

    @property
    def size(self) -> int:
        return self.content.size + 8 * len(self.plan.features) * sum(block.rows for block in self.requests)

    def entry(self, workspace: Workspace) -> Entry:
        requests = fingerprint_of([self.bucket, self.buckets, [block.digest for block in self.requests]])
        inputs = JoinInputs(plan=plan_fingerprint(self.plan), content=self.content.digest, requests=requests)
        return inputs.entry(workspace, KIND)

    def process(self, workspace: Workspace) -> None:
        attempt, content = self.entry(workspace).attempt(), self.content.load(workspace).combine_chunks()
        fingerprints, earlier = RowFingerprints(content), _EarlierFeatures(self.earlier, workspace)
        history = functools.cache(lambda: History(self.plan.table, content))
        blocks, sums, matched, known, reused = [], [], 0, 0, 0
        with writing_blocks(attempt) as writer:
            # Several blocks at once, since each call of the history has a cost of its own.
            for group in slices_within(np.array([block.rows for block in self.requests]), CHUNK_ROWS):
                keyed = pa.concat_tables(block.read(workspace) for block in self.requests[group]).combine_chunks()
                requests = requests_for(self.plan.table.name, keyed)
                hashes = fingerprints.of(requests)
                features = self._features(requests, hashes, earlier, history).append_column(POSITION, keyed[POSITION])
                placed = fingerprint_rows(keyed[POSITION], hashes)
                bounds = np.cumsum([0, *(block.rows for block in self.requests[group])])
                for start, stop in itertools.pairwise(bounds):
                    blocks.append(writer.add(features[start:stop]))
                    sums.append(int(placed[start:stop].sum()))
                matched += int(mask(features[matched_column(self.plan.table.name)].combine_chunks()).sum())
                known += fingerprints.count_known(requests)
                reused += int(earlier.has(hashes).sum())
        place = {"plan": plan_fingerprint(self.plan), "bucket": self.bucket, "buckets": self.buckets}
        attempt.commit(BucketFeatures(**place, blocks=blocks, sums=sums, matched=matched, known=known, reused=reused))

    def _features(
        self, requests: pa.Table, hashes: Hashes, earlier: "_EarlierFeatures", history: Callable[[], History]
    ) -> pa.Table:
        """The features of each request. Those of a fingerprint are computed once, and only if they are not stored."""
        distinct, firsts = np.unique(hashes, return_index=True)
        is_stored = earlier.has(distinct)
        found = list(earlier.rows(distinct[is_stored]))
        if len(new := firsts[~is_stored]):
            answer = history().features(self.plan.features, requests.take(new))
            columns = dict(zip(answer.columns.column_names, answer.columns.columns, strict=True))
            columns |= {_FINGERPRINT: hashes[new], matched_column(self.plan.table.name): answer.matched}
            found.append(pa.table(columns))
        known = pa.concat_tables(found)
        return known.take(pc.index_in(hashes, known[_FINGERPRINT].combine_chunks()))


class _EarlierFeatures:
    """Finds stored features by their rows' fingerprints. It holds only those, and reads the blocks when asked."""

    def __init__(self, blocks: list[Block], workspace: Workspace) -> None:
        self._blocks, self._workspace = blocks, workspace
        # Copied, so that the rest of a block can be freed.
        stored = (block.read(workspace)[_FINGERPRINT].to_numpy().copy() for block in blocks)
        self._hashes, self._rows = np.unique(np.concatenate([np.zeros(0, np.uint64), *stored]), return_index=True)
        self._starts = np.cumsum([0, *(block.rows for block in blocks)])

    def has(self, hashes: Hashes) -> np.ndarray:
        return np.searchsorted(self._hashes, hashes) < np.searchsorted(self._hashes, hashes, side="right")

    def rows(self, hashes: Hashes) -> Iterator[pa.Table]:
        """A row for each of these fingerprints, all of which it `has`, in any order."""
        rows = self._rows[np.searchsorted(self._hashes, hashes)]
        for index, members in grouped(np.searchsorted(self._starts, rows, side="right") - 1):
            block = self._blocks[index].read(self._workspace)
            yield block.drop_columns(POSITION).take(rows[members] - self._starts[index])
