"""Files of many small Arrow tables, each of which can be read by itself. Through them, rows reach their buckets.

One file for each pair of a piece and a bucket would be far more files than an object store or a manifest takes.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.storage.entries import Attempt
from prefect_tensorflow.storage.records import Record, digest_of
from prefect_tensorflow.storage.workspace import Workspace

_FILE = "blocks.arrows"


class Block(Record):
    """One table in such a file."""

    path: str
    start: int
    stop: int
    digest: str
    rows: int

    def read(self, workspace: Workspace) -> pa.Table:
        """Returns the table. A damaged file is removed, so that the next attempt writes it again."""
        location = workspace / self.path
        try:
            data = location.fs.cat_file(location.path, start=self.start, end=self.stop)
        except FileNotFoundError:
            raise StepFailedError(f"{location.url} is missing. The next run rebuilds it.") from None
        if digest_of(data) != self.digest:
            location.remove()
            raise StepFailedError(f"{location.url} is damaged. The next run rebuilds it.")
        return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


class BlockWriter:
    """Appends blocks to a local file, which `writing_blocks` then stores."""

    def __init__(self, file: IO[bytes], path: str) -> None:
        self._file, self._path = file, path

    def add(self, table: pa.Table) -> Block:
        sink, start = pa.BufferOutputStream(), self._file.tell()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as stream:
            stream.write_table(table.combine_chunks())
        data = sink.getvalue()
        self._file.write(data)
        return Block(path=self._path, start=start, stop=start + len(data), digest=digest_of(data), rows=len(table))


@contextlib.contextmanager
def writing_blocks(attempt: Attempt) -> Iterator[BlockWriter]:
    """Yields a writer, and afterwards stores its blocks as one file of the attempt."""
    with tempfile.TemporaryDirectory() as folder:
        with open(local := Path(folder, _FILE), "wb") as file:
            yield BlockWriter(file, f"{attempt.path}/{_FILE}")
        attempt.upload(_FILE, local)
