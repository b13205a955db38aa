"""The related features that are stored for the rows of one piece, and how the read loop gets them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.preprocessing.blocks import Block
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.reading.loop import Joiner
from prefect_tensorflow.schema.columns import Derivation
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace

POSITION = "#position"
"""A row's place in its piece, as `ConvertedRows.positions` gives it."""
CHUNK_ROWS = 1 << 16
"""A piece's rows go to their buckets, and come back, in chunks of this many positions."""


def matched_column(table: str) -> str:
    """The name of the column that says whether a row has found a fact in a table, or an event before its time."""
    return f"#matched {table}"


class StoredFeatures(Record):
    """Where the features of a piece's rows are."""

    tables: list[str]
    names: list[str]
    chunks: dict[int, dict[str, list[Block]]]
    """For each chunk and table, the blocks that its buckets gave."""
    fingerprint: str
    """Of all that decides the features. It does not depend on the buckets, or on events after the rows' times."""

    @property
    def size(self) -> int:
        """About how many bytes the features take in memory."""
        rows = sum(block.rows for tables in self.chunks.values() for block in next(iter(tables.values())))
        return 8 * rows * len(self.names)

    def joiner(self, workspace: Workspace) -> Joiner:
        """A joiner for the piece's batches. Besides the features, it adds the `matched_column` of each table."""
        names = [*self.names, *map(matched_column, self.tables)]

        held: dict[int, pa.Table] = {}

        def load(chunk: int) -> pa.Table:
            if chunk not in held:
                held.clear()
                tables = [_in_order(blocks, workspace) for blocks in self.chunks[chunk].values()]
                held[chunk] = pa.table({name: table[name] for table in tables for name in table.column_names})
            return held[chunk]

        def join(rows: ConvertedRows) -> pa.Table:
            if not len(rows.positions):
                return pa.table({name: pa.nulls(0) for name in names})
            chunks, parts = rows.positions // CHUNK_ROWS, []
            for chunk in np.unique(chunks).tolist():
                wanted = rows.positions[chunks == chunk]
                found = pc.index_in(wanted, load(chunk)[POSITION]) if chunk in self.chunks else None
                if found is None or found.null_count:
                    raise StepFailedError("A file gave other rows when it was read for the second time.")
                parts.append(load(chunk).take(found))
            return pa.concat_tables(parts)

        return Joiner(names, Derivation([]), join)


def _in_order(blocks: list[Block], workspace: Workspace) -> pa.Table:
    table = pa.concat_tables(block.read(workspace) for block in blocks)
    return table.take(np.argsort(table[POSITION].to_numpy())) if len(blocks) > 1 else table
