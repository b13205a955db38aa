"""The log's Parquet files, in a folder for each day. A writer has files of its own, and so needs no lease.

Example:
    for file in files.find(workspace):
        if file.stamp.status == "served":
            for batch in file.batches(["scored_for", "key", "output/prediction"]):
                ...
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Self, cast

import pyarrow as pa
from pyarrow import parquet

from prefect_tensorflow.errors import UnreadableRecordError
from prefect_tensorflow.serving.log.layout import Source, Stamp, Status
from prefect_tensorflow.serving.output_files import write_output
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.workspace import Workspace

FOLDER = "scored/v1"
"""Another layout gets another folder."""
_DAY = r"\d{4}-\d\d-\d\d"
_PATH = re.compile(
    rf"(?P<day>{_DAY})/\d{{12}}-(?P<status>served|shadow|rejected)-(?P<source>batch|http)-(?P<version>\d+|staged)"
    r"-(?P<candidate>[0-9a-f]+)-(?P<id>[0-9a-f]+)\.parquet"
)
_BATCH_ROWS = 16_384


@dataclass(frozen=True)
class LogFile:
    """A file of the log, with what its path tells."""

    location: Location
    day: date
    """The day on which its entries were logged, in UTC. They may have been scored for any other."""
    stamp: Stamp
    id: str
    """Hexadecimal. A later file with the same id takes the place of this one."""

    @classmethod
    def new(cls, workspace: Workspace, stamp: Stamp, file_id: str, time: datetime) -> Self:
        """Returns the file for entries that are logged from this time on. It is not written yet."""
        name = f"{time:%H%M%S%f}-{stamp.status}-{stamp.source}-{stamp.version or 'staged'}-{stamp.candidate}-{file_id}"
        return cls(workspace / FOLDER / str(time.date()) / f"{name}.parquet", time.date(), stamp, file_id)

    def write(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> None:
        """Replaces the file in one step."""
        write_output(batches, schema, self.location, overwrite=True)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yields its entries, with all columns or with these. A file that has been removed meanwhile has none.

        Raises `UnreadableRecordError` if it is damaged.
        """
        location = self.location
        try:
            # A server replaces its latest file as that grows, which would break a read in several parts.
            is_small = self.stamp.source == "http"
            with pa.BufferReader(location.read()) if is_small else location.fs.open(location.path) as file:
                yield from parquet.ParquetFile(file).iter_batches(_BATCH_ROWS, columns=columns)
        except FileNotFoundError:
            return
        except pa.ArrowInvalid:
            raise UnreadableRecordError(f"{location.url} is damaged. Remove it, to go on without its rows.") from None


def find(workspace: Workspace) -> list[LogFile]:
    """Returns the log's files, oldest first, without those whose place a later one has taken."""
    return _current(_all_files(workspace))


def remove_replaced(workspace: Workspace) -> None:
    """Removes the files whose place a later one has taken."""
    found = _all_files(workspace)
    kept = {file.location.path for file in _current(found)}
    for file in found:
        if file.location.path not in kept:
            file.location.remove()


def remove_old_days(workspace: Workspace, keep_days: int) -> None:
    """Removes the days that ended more than so many days ago."""
    today = datetime.now(UTC).date()
    oldest = today - timedelta(days=min(keep_days, today.toordinal() - 1))
    for folder in (workspace / FOLDER).children():
        if re.fullmatch(_DAY, folder.name) and folder.name < oldest.isoformat():
            folder.remove()


def _all_files(workspace: Workspace) -> list[LogFile]:
    folder, found = workspace / FOLDER, []
    for path in sorted(folder.files()):
        if parts := _PATH.fullmatch(path):
            version = None if parts["version"] == "staged" else int(parts["version"])
            stamp = Stamp(cast(Status, parts["status"]), cast(Source, parts["source"]), version, parts["candidate"])
            with contextlib.suppress(ValueError):  # The folder's name is no date.
                found.append(LogFile(folder / path, date.fromisoformat(parts["day"]), stamp, parts["id"]))
    return found


def _current(found: list[LogFile]) -> list[LogFile]:
    """Returns the latest file of each id. A rejected scoring has replaced no answers, so the served ones stay too."""
    latest: dict[tuple[str, Status], LogFile] = {}
    for file in found:
        for status in ("rejected", file.stamp.status):
            latest.pop((file.id, status), None)
        latest[file.id, file.stamp.status] = file
    return list(latest.values())
