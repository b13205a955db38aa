"""A related table as it is stored under the root, and the ways to read some of it."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.tables.activity import Activity
from prefect_tensorflow.preprocessing.related.tables.parts import Bucket, TablePart, buckets_for
from prefect_tensorflow.preprocessing.related.tables.reading import planned_columns
from prefect_tensorflow.preprocessing.related.tables.summary import TableSummary
from prefect_tensorflow.schema.related import KEY, TableSchema
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

BUCKET_ROWS = 500_000
BUCKET_BYTES = 64 << 20


class StoredTable(Record):
    """A table that gives features, with its second hop applied. Its rows are in no order."""

    schema: TableSchema  # type: ignore[assignment]
    digest: str
    """A fingerprint of its files' content and of how they were read."""
    parts: list[TablePart]
    activity: Activity
    summaries: list[TableSummary]
    """One for each table of the spec that went into it, its own first. That of its parent is with the parent."""
    rejects: list[tuple[str, StoredFile]]
    """The lists of bad rows, each with the name of their file."""
    entries: list[str]
    """The paths of the entries that it is made of, which cleaning must keep for as long as it is used."""

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def buckets(self) -> int:
        """The power of two of buckets with which one fits in memory. It can be read by any other number too."""
        return buckets_for(self.parts, BUCKET_BYTES, BUCKET_ROWS)

    def load(self, workspace: Workspace, bucket: int = 0, buckets: int = 1, with_keys: bool = False) -> pa.Table:
        """The `planned_columns` of the rows whose `keys.bucket_of` is this one."""
        rows = Bucket(parts=self.parts, bucket=bucket, buckets=buckets)
        return rows.load(workspace, planned_columns(self.schema, with_keys))

    def of_keys(self, workspace: Workspace, wanted: pa.Array, with_keys: bool = False) -> pa.Table:
        """The rows that have one of these keys."""
        wanted = pc.unique(wanted).drop_null()
        slots, columns = np.unique(keys.slot_of(wanted)), planned_columns(self.schema, with_keys)
        chunks = (part.read(workspace, slots, columns) for part in self.parts)
        return pa.concat_tables(chunk.filter(pc.is_in(chunk[KEY], wanted)) for chunk in chunks)

    def sample(self, workspace: Workspace, rows: int = BUCKET_ROWS, with_keys: bool = False) -> pa.Table:
        """All rows of some keys, which are up to about this many unless a single key has more."""
        buckets = buckets_for(self.parts, BUCKET_BYTES, rows)
        samples = (self.load(workspace, bucket, buckets, with_keys) for bucket in range(buckets))
        return next(sample for sample in samples if len(sample) or not self.rows)


class StoredTables(Record):
    """The related tables of one dataset, by name."""

    tables: dict[str, StoredTable] = {}

    @property
    def summaries(self) -> list[TableSummary]:
        return [summary for table in self.tables.values() for summary in table.summaries]

    @property
    def entries(self) -> list[str]:
        return list(dict.fromkeys(entry for table in self.tables.values() for entry in table.entries))

    @property
    def notes(self) -> list[str]:
        return [note for summary in self.summaries for note in (*summary.notes, *summary.match_notes)]

    def rejections(self, workspace: Workspace) -> Iterator[tuple[str, int, str]]:
        """The file, the line and the reason of each bad row."""
        for table in self.tables.values():
            yield from rejections_in(table.rejects, workspace)


def rejections_in(rejects: list[tuple[str, StoredFile]], workspace: Workspace) -> Iterator[tuple[str, int, str]]:
    """The file, the line and the reason of each bad row in these lists."""
    return ((name, line, reason) for name, file in rejects for line, reason in json.loads(file.read(workspace)))
