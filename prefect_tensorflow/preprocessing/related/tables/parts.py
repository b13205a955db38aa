"""The stored form of a table: Parquet files, sorted by their keys' slots, of which any bucket can be read alone."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.schema.related import KEY, TIME
from prefect_tensorflow.storage.entries import Attempt, StoredFile
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

PART_BYTES = 64 << 20
"""How much is sorted in memory and written as one part."""
_SLOT = "#slot"
_GROUP_ROWS = 8192
"""Reading a bucket unpacks up to twice as many rows of other buckets, in each part."""
_READ_WHOLE_BYTES = 1 << 20


class TablePart(Record):
    """Some of a table's rows, as one file."""

    file: StoredFile
    rows: int
    unpacked_bytes: int

    def read(self, workspace: Workspace, slots: np.ndarray | range, columns: list[str] | None = None) -> pa.Table:
        """The rows whose keys are in these slots, which are in order."""
        from pyarrow import parquet  # Slow to import, and most runs do without it.

        is_wanted = np.zeros(keys.SLOTS, bool)
        is_wanted[slice(slots.start, slots.stop) if isinstance(slots, range) else slots] = True
        with self._open(workspace) as content:
            file = parquet.ParquetFile(content, page_checksum_verification=True)
            bounds = (file.metadata.row_group(n).column(0).statistics for n in range(file.num_row_groups))
            groups = [
                n for n, of in enumerate(bounds) if of and of.has_min_max and is_wanted[of.min : of.max + 1].any()
            ]
            # Not by their names, in which Arrow takes a point for a path.
            names = file.schema_arrow.names
            indices = [0, *map(names.index, columns or names[1:])]
            rows = file.reader.read_row_groups(groups, column_indices=indices, use_threads=False)
        is_kept = is_wanted[rows[_SLOT].to_numpy()]
        return (rows if is_kept.all() else rows.filter(is_kept)).select(columns or names[1:])

    def _open(self, workspace: Workspace) -> Any:
        if self.file.size <= _READ_WHOLE_BYTES:
            return pa.BufferReader(self.file.read(workspace))
        location = workspace / self.file.path
        return pa.OSFile(location.path) if location.is_local else location.fs.open(location.path, cache_type="none")


class Bucket(Record):
    """One bucket of some parts."""

    parts: list[TablePart]
    bucket: int = 0
    buckets: int = 1

    @property
    def size(self) -> int:
        """About how many bytes it takes in memory."""
        return sum(part.unpacked_bytes for part in self.parts) // self.buckets

    def chunks(self, workspace: Workspace, columns: list[str] | None = None) -> Iterator[pa.Table]:
        """Its rows, part by part."""
        slots = keys.slots_in(self.bucket, self.buckets)
        return (part.read(workspace, slots, columns) for part in self.parts)

    def load(self, workspace: Workspace, columns: list[str] | None = None) -> pa.Table:
        return pa.concat_tables(self.chunks(workspace, columns))


class PartWriter:
    """Writes rows as parts, in bounded memory. There is always one, which tells the columns even if it has no rows."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._parts: list[TablePart] = []
        self._activities: list[Activity] = []

    def add(self, rows: pa.Table, slot_keys: pa.Array | None = None) -> None:
        """Adds rows, which are placed by their `KEY` or else by `slot_keys`."""
        self._held.append(rows.add_column(0, _SLOT, rows[KEY] if slot_keys is None else slot_keys))
        self._held_bytes += rows.nbytes
        if self._held_bytes >= PART_BYTES:
            self._write()

    def finish(self) -> tuple[list[TablePart], Activity]:
        """Writes what is left, and returns the parts with the activity of their events."""
        if self._held:
            self._write()
        return self._parts, Activity.merge(self._activities)

    def _write(self) -> None:
        from pyarrow import parquet

        rows = pa.concat_tables(self._held)
        self._held, self._held_bytes = [], 0
        slots = keys.slot_of(rows[_SLOT])
        rows = rows.set_column(0, _SLOT, pa.array(slots)).take(np.argsort(slots, kind="stable"))
        content = io.BytesIO()
        options = {"compression": "lz4", "use_dictionary": False, "write_statistics": [_SLOT]}
        parquet.write_table(rows, content, _GROUP_ROWS, write_page_checksum=True, **options)
        file = self._attempt.write(f"{len(self._parts)}.parquet", content.getvalue())
        self._parts.append(TablePart(file=file, rows=len(rows), unpacked_bytes=rows.nbytes))
        if TIME in rows.column_names:
            self._activities.append(Activity.of(rows[TIME].to_numpy()))


def buckets_for(parts: Iterable[TablePart], max_bytes: int, max_rows: int | None = None) -> int:
    """The least power of two of buckets with which an average one is within the limits."""
    parts = list(parts)
    needed = sum(part.unpacked_bytes for part in parts) / max_bytes
    needed = max(needed, sum(part.rows for part in parts) / max_rows if max_rows else 0, 1)
    return min(1 << int(np.ceil(np.log2(needed))), keys.SLOTS)
