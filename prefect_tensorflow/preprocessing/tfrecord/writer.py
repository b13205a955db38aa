"""Writes batches of rows as shards, and gathers their statistics."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Literal

import numpy as np
from isal import isal_zlib

from prefect_tensorflow.preprocessing.dataset import Shard
from prefect_tensorflow.preprocessing.tfrecord.encoding import Encoded
from prefect_tensorflow.reading.summaries import summarise
from prefect_tensorflow.schema.arrays import Mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import StatisticsMerger
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.storage.entries import Attempt

_GZIP_WINDOW = 31
"""The `wbits` with which zlib writes the gzip format."""
_BUFFERED_BYTES = 32 << 20
_ENCODED_VALUES = 300_000
"""How many distinct values are encoded at once. Each holds its column's name, and so takes many times its own size."""


class _OpenShard:
    """A shard that is still in memory."""

    def __init__(self, is_compressed: bool) -> None:
        self.compressor = isal_zlib.compressobj(1, wbits=_GZIP_WINDOW) if is_compressed else None
        self.chunks: list[bytes] = []
        self.rows = self.unpacked_bytes = 0
        self.matched: Counter[str] = Counter()
        self.checksums = hashlib.sha256()
        """Of the records' own checksums, so that their bytes need no second pass."""


class ShardWriter:
    """Builds a shard for each split or period in memory, so that each reaches storage in one write."""

    def __init__(
        self, attempt: Attempt, columns: list[Column], compression: Literal["gzip", "none"], capacity: int
    ) -> None:
        self.shards: list[Shard] = []
        self.statistics: dict[str, StatisticsMerger] = defaultdict(StatisticsMerger)
        self._attempt, self._columns, self._compression, self._capacity = attempt, columns, compression, capacity
        self._open: dict[str, _OpenShard] = {}
        self._buffered = 0

    def add(self, columns: dict[str, Cells], parts: list[tuple[str, np.ndarray]], matched: Mapping[str, Mask]) -> None:
        """Adds a batch. `parts` gives the indices of the rows that go to each split or period.

        `matched` says which rows have found a match, for each related table.
        """
        for label, members in parts:
            own = {name: cells.take(members) for name, cells in columns.items()}
            self.statistics[label].add(summarise(self._columns, own, self._capacity))
        rows = max(len(cells.codes) for cells in columns.values())
        values = sum(min(len(cells.values), rows) for cells in columns.values())
        step = rows // (values // _ENCODED_VALUES + 1) + 1
        for start in range(0, rows, step):
            run = slice(start, start + step)
            encoded = Encoded({name: cells.take(run) for name, cells in columns.items()})
            of_run = {table: has_match[run] for table, has_match in matched.items()}
            for label, members in parts:
                if len(within := members[(members >= start) & (members < run.stop)]):
                    self._append(label, encoded, within - start, of_run)

    def _append(self, label: str, encoded: Encoded, rows: np.ndarray, matched: Mapping[str, Mask]) -> None:
        if label not in self._open:
            self._open[label] = _OpenShard(self._compression == "gzip")
        shard = self._open[label]
        shard.rows += len(rows)
        shard.matched.update({table: int(has_match[rows].sum()) for table, has_match in matched.items()})
        for data in encoded.records(rows, shard.checksums.update):
            shard.chunks.append(shard.compressor.compress(data) if shard.compressor else data.tobytes())
            shard.unpacked_bytes += len(data)
            self._buffered += len(shard.chunks[-1])
        if self._buffered >= _BUFFERED_BYTES:
            self.flush()

    def flush(self) -> None:
        """Writes all open shards. Later rows start new ones."""
        for label, shard in self._open.items():
            data = b"".join([*shard.chunks, shard.compressor.flush() if shard.compressor else b""])
            prefix = label if label in SPLITS else f"period{label}"
            name = f"{prefix}-{len(self.shards):05}.tfrecord"
            file = self._attempt.write(f"{name}.gz" if shard.compressor else name, data)
            digest = shard.checksums.hexdigest()
            self.shards.append(
                Shard(
                    file=file,
                    part=label,
                    digest=digest,
                    rows=shard.rows,
                    unpacked_bytes=shard.unpacked_bytes,
                    matched=shard.matched,
                )
            )
        self._open, self._buffered = {}, 0
