"""A dataset's shards as `tf.data` datasets, wherever they are stored."""

import contextlib
import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from isal import igzip

from prefect_tensorflow.errors import StepFailedError
from prefect_tensorflow.features import records
from prefect_tensorflow.preprocessing.dataset import Dataset, Shard
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.storage import framing
from prefect_tensorflow.storage.entries import DamagedFileError, StoredFile
from prefect_tensorflow.storage.workspace import Workspace

_SCANNED_ROWS = 4096
_SCANNED_IMAGES = 64
_SCANNED_BYTES = 8 << 20
_BYTES_READ_AT_ONCE = 2 << 20
"""Python reads so few bytes in less time than TensorFlow takes to build a pipeline for them."""


class Shards:
    """Reads a dataset's shards. Iterate inside `reading`, so that a fault of storage keeps its own error."""

    def __init__(self, dataset: Dataset, workspace: Workspace) -> None:
        self.dataset = dataset
        self.workspace = workspace
        self._staging = Staging(workspace)
        self._fault: Exception | None = None

    def open(self, shards: list[Shard], index: tf.Tensor) -> tf.data.Dataset:
        """The records of one shard, which is fetched and checked when they are first asked for."""
        path = tf.numpy_function(lambda index: self._stage(shards[index]), [index], tf.string)
        return tf.data.TFRecordDataset(tf.reshape(path, []), "GZIP" if self.dataset.compression == "gzip" else "")

    def records(self, shards: list[Shard]) -> tf.data.Dataset:
        """Every record once, in order."""
        if self.workspace.folder.is_local and sum(shard.unpacked_bytes for shard in shards) <= _BYTES_READ_AT_ONCE:
            serialized = [record for shard in shards for record in self._read(shard)]
            return tf.data.Dataset.from_tensor_slices(tf.constant(serialized, tf.string))
        return tf.data.Dataset.range(len(shards)).flat_map(lambda index: self.open(shards, index))

    def rows(self, shards: list[Shard], columns: list[Column], batch_size: int | None = None) -> tf.data.Dataset:
        """Batches of raw values, in order."""
        batches = self.records(shards).batch(batch_size or self.scan_size(shards))
        return batches.map(lambda batch: records.parse(batch, columns)).prefetch(1)

    def scan_size(self, shards: list[Shard]) -> int:
        """How many rows to handle at once when no batch size applies. An image grows much when it is decoded."""
        has_images = any(column.type == "image" for column in self.dataset.schema.columns)
        return max(min(_SCANNED_IMAGES if has_images else _SCANNED_ROWS, _SCANNED_BYTES // record_bytes(shards)), 1)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """A context that raises a fault of storage as it was, in place of the error that TensorFlow wraps it in."""
        try:
            yield
        except tf.errors.OpError:
            if self._fault:
                raise self._fault from None
            raise

    def _read(self, shard: Shard) -> list[bytes]:
        try:
            data = Path(os.fsdecode(self._stage(shard))).read_bytes()
        except DamagedFileError as damage:
            raise self._fault or damage from None
        return framing.unframed(igzip.decompress(data) if self.dataset.compression == "gzip" else data)

    def _stage(self, shard: Shard) -> bytes:
        """The local path of a shard, which is fetched if need be. A fault is remembered for `reading`."""
        try:
            return bytes(self._staging.path(shard.file))
        except DamagedFileError as damage:
            # Removed, because damage that leaves a file's stamp alone would otherwise go unnoticed by `preprocess`.
            (self.workspace / shard.file.path).remove()
            self._fault = StepFailedError(f"{damage}. The next run rebuilds it.")
            raise
        except Exception as error:
            self._fault = error
            raise


def record_bytes(shards: list[Shard]) -> int:
    """The mean size of a record in these shards, unpacked."""
    return max(sum(shard.unpacked_bytes for shard in shards) // max(sum(shard.rows for shard in shards), 1), 1)


class Staging:
    """A cache of verified local copies of remote files. The least recently used make room for new ones.

    A path is good until the next call from the same thread. A file that is open by then stays readable.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._folder = tempfile.TemporaryDirectory(prefix="staging-")
        self._sizes: OrderedDict[Path, int] = OrderedDict()
        self._in_use_by_thread: dict[int, Path] = {}
        self._verified: set[str] = set()
        self._lock = threading.Lock()

    def path(self, file: StoredFile) -> Path:
        """A local path with the file's content, which has been checked against its digest."""
        location = self._workspace / file.path
        if location.is_local:
            if file.path not in self._verified:
                file.read(self._workspace)
                self._verified.add(file.path)
            return Path(location.path)
        copy = Path(self._folder.name, file.digest)
        with self._lock:
            self._in_use_by_thread[threading.get_ident()] = copy
            if copy not in self._sizes:
                self._make_room(file.size)
                copy.write_bytes(file.read(self._workspace))
                self._sizes[copy] = file.size
            self._sizes.move_to_end(copy)
        return copy

    def _make_room(self, size: int) -> None:
        """Removes the oldest copies that no thread is using, until `size` more bytes fit in the limit."""
        excess = sum(self._sizes.values()) + size - self._workspace.staging_mb * 1_000_000
        for copy in [copy for copy in self._sizes if copy not in self._in_use_by_thread.values()]:
            if excess <= 0:
                break
            excess -= self._sizes.pop(copy)
            copy.unlink()
