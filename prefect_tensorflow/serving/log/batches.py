"""The entries of a scoring of files. Workers leave them in parts, which become one file once its outcome is known."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.serving.log import files
from prefect_tensorflow.serving.log.layout import STAMP, Layout, Request, Stamp, Status
from prefect_tensorflow.serving.parsed_rows import ParsedRows
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace

_PARTS = "entries"


class PartWriter:
    """Stores the entries of one piece of the input. A fault ends its work, and never that of its caller.

    Example:
        with contextlib.closing(PartWriter(card, scratch, number, spec.monitor.log)) as part:
            part.add(answers, parsed)
        problem = part.problem
    """

    def __init__(self, card: ModelCard, scratch: Workspace, number: int, is_logged: bool) -> None:
        self._layout, self._target = Layout(card), scratch / _PARTS / f"{number:09}.arrow"
        self._opened, self._writer = contextlib.ExitStack(), None
        self.problem: str | None = None
        if is_logged:
            with self._noting_faults():
                self._path = Path(self._opened.enter_context(tempfile.TemporaryDirectory()), "part")
                file = self._opened.enter_context(pa.OSFile(str(self._path), "wb"))
                self._writer = pa.ipc.new_file(file, self._layout.schema)

    def add(self, answers: pa.Table, parsed: ParsedRows) -> None:
        if self._writer and len(answers):
            with self._noting_faults():
                self._writer.write_table(self._layout.entries(answers, [parsed]))

    def close(self) -> None:
        if self._writer:
            with self._noting_faults(), self._opened:
                self._writer.close()
                self._target.upload(self._path)

    @contextlib.contextmanager
    def _noting_faults(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            self._writer, self.problem = None, str(error)
            self._opened.close()  # On a full disk, the predictions need the room.


def commit(
    workspace: Workspace, scratch: Workspace, version: Version, status: Status, name: str, scored_for: datetime | None
) -> None:
    """Joins the parts into a file of the log, which takes the place of that of an earlier scoring with this name."""
    now, request_id = datetime.now(UTC), fingerprint_of(name)
    stamp = Stamp(status, "batch", version.number or None, version.candidate)
    parts = [part for part in (scratch / _PARTS).children() if part.name.endswith(".arrow")]

    def stamped() -> Iterator[pa.RecordBatch]:
        request = Request(request_id, now.timestamp(), (scored_for or now).timestamp(), rows=0)
        for batch in read_parts(parts):
            request = request._replace(rows=len(batch), first_row=request.first_row + request.rows)
            yield from stamp.applied_to(pa.table(batch), [request]).to_batches()

    schema = pa.schema([*STAMP, *Layout(version.card).schema])
    files.LogFile.new(workspace, stamp, request_id, now).write(stamped(), schema)
    files.remove_replaced(workspace)


def read_parts(parts: Sequence[Location]) -> Iterator[pa.RecordBatch]:
    """Yields the batches of the Arrow files that workers have stored."""
    for part in parts:
        with part.fs.open(part.path) as file:
            # The file format, and not the stream format, since only it can tell when it is cut short.
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))
