"""Writes a server's answers to the log from a thread of its own, so that no request waits for the storage."""

import itertools
import logging
import threading
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.serving.log import files
from prefect_tensorflow.serving.log.files import LogFile
from prefect_tensorflow.serving.log.layout import Layout, Request, Stamp, Status
from prefect_tensorflow.serving.parsed_rows import ParsedRows
from prefect_tensorflow.storage.workspace import Workspace

T = TypeVar("T")

WRITE_SECONDS = 5.0
MAX_BYTES = 64 << 20
"""The most that may wait to be converted, and again the most that may wait for a storage that fails."""
_CONVERT_SECONDS = 0.25
"""Short, since the requests that are under way wait for the interpreter during a conversion."""
_FILE_BYTES = 8 << 20
"""A file is written anew with each addition until its entries take this much memory. So files are fresh, and few."""
_BYTES_PER_COLUMN = 600
"""What a column takes in memory besides its values."""
_CLOSING_SECONDS = 20

log = logging.getLogger(__name__)


class BoundedQueue(Generic[T]):
    """A queue of a limited size in bytes, which refuses an item in place of waiting for room."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self._size, self._lock = 0, threading.Lock()

    def offer(self, item: T, size: int) -> bool:
        """Adds the item unless the queue is full, and returns whether it did."""
        with self._lock:
            if self._size >= MAX_BYTES:
                return False
            self._items.append(item)
            self._size += size
            return True

    def take_all(self) -> list[T]:
        with self._lock:
            items, self._items, self._size = self._items, [], 0
            return items


class Answer(NamedTuple):
    """What a model has answered to one request."""

    version: Version
    status: Status
    request: Request
    table: pa.Table
    parsed: list[ParsedRows]


@dataclass
class _GrowingFile:
    """A file, and all entries that it has or is to get."""

    file: LogFile
    tables: list[pa.Table] = field(default_factory=list)
    size: int = 0
    unwritten_rows: int = 0

    def add(self, entries: pa.Table) -> None:
        self.tables.append(entries)
        self.size += entries.nbytes
        self.unwritten_rows += len(entries)

    def write(self) -> None:
        self.tables = [whole := pa.concat_tables(self.tables).combine_chunks()]
        self.file.write(whole.to_batches(), whole.schema)
        self.unwritten_rows = 0


class LogWriter:
    """A server's part of the log. `add` never waits and never raises: what cannot be kept is counted as lost."""

    def __init__(self, workspace: Workspace, keep_days: int) -> None:
        self._workspace, self._keep_days = workspace, keep_days
        self._waiting = BoundedQueue[Answer]()
        self._files: list[_GrowingFile] = []
        self._layouts: dict[str, Layout] = {}
        self._expired_on: date | None = None
        self._closing, self._counting = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._work, name="log", daemon=True)
        self.written_rows = self.lost_rows = 0
        self.problem: str | None = None
        """Why the latest write failed, if it did."""

    def start(self) -> None:
        self._thread.start()

    def add(self, answer: Answer, request_bytes: int) -> None:
        """Queues an answer, which has at least one row."""
        size = request_bytes + answer.table.num_columns * 8 * len(answer.table)
        size += _BYTES_PER_COLUMN * (answer.table.num_columns + len(answer.parsed[0].columns))
        if not self._waiting.offer(answer, size):
            self._lose(len(answer.table), "they come faster than the storage takes them")

    def close(self) -> None:
        """Writes all that is waiting. It gives up on a storage that does not answer."""
        self._closing.set()
        self._thread.join(_CLOSING_SECONDS)
        self.lost_rows += self.unwritten_rows + sum(len(answer.table) for answer in self._waiting.take_all())
        if self.lost_rows:
            log.warning("The log lacks %s of this server's rows.", f"{self.lost_rows:,}")

    @property
    def unwritten_rows(self) -> int:
        """The rows that wait for the next write."""
        return sum(file.unwritten_rows for file in self._files)

    def _work(self) -> None:
        write_at = time.monotonic()
        while not self._closing.wait(_CONVERT_SECONDS):
            self._convert()
            has_full_file = not self.problem and any(file.size >= _FILE_BYTES for file in self._files)
            if has_full_file or time.monotonic() >= write_at:
                self._write()
                write_at = time.monotonic() + WRITE_SECONDS
        self._convert()
        self._write()

    def _convert(self) -> None:
        """Turns the waiting answers into entries, all of one model and day at once."""
        groups = defaultdict(list)
        for answer in self._waiting.take_all():
            stamp = Stamp(answer.status, "http", answer.version.number or None, answer.version.candidate)
            groups[stamp, datetime.fromtimestamp(answer.request.logged_at, UTC).date()].append(answer)
        for (stamp, day), answers in groups.items():
            rows = sum(answer.request.rows for answer in answers)
            if sum(file.size for file in self._files if file.unwritten_rows) >= MAX_BYTES:
                self._lose(rows, "the storage fails, and no more of them fit in memory")
                continue
            try:
                entries = stamp.applied_to(self._entries_of(answers), [answer.request for answer in answers])
                self._file_for(stamp, day, answers[0].request.logged_at).add(entries)
            except Exception as error:  # The thread must go on for the others.
                self._lose(rows, f"they cannot be converted ({type(error).__name__})")

    def _entries_of(self, answers: list[Answer]) -> pa.Table:
        version = answers[0].version
        if not (layout := self._layouts.get(version.candidate)):
            layout = self._layouts[version.candidate] = Layout(version.card)
        table = pa.concat_tables(answer.table.select(layout.answer_names) for answer in answers).combine_chunks()
        return layout.entries(table, list(itertools.chain.from_iterable(answer.parsed for answer in answers)))

    def _file_for(self, stamp: Stamp, day: date, logged_at: float) -> _GrowingFile:
        for growing in self._files:
            if (growing.file.stamp, growing.file.day) == (stamp, day) and growing.size < _FILE_BYTES:
                return growing
        file = LogFile.new(self._workspace, stamp, uuid.uuid4().hex[:12], datetime.fromtimestamp(logged_at, UTC))
        self._files.append(_GrowingFile(file))
        return self._files[-1]

    def _write(self) -> None:
        """Writes the files that have grown, and removes old days. After a fault, the next call tries again."""
        today, problem = datetime.now(UTC).date(), None
        try:
            if self._expired_on != today:  # First, since that may make room.
                files.remove_old_days(self._workspace, self._keep_days)
                self._expired_on = today
        except Exception as error:  # A store's library may raise anything.
            problem = f"The log's old days cannot be removed: {error}"
        try:
            for growing in self._files:
                if rows := growing.unwritten_rows:
                    growing.write()
                    self.written_rows += rows
        except Exception as error:
            problem = f"The log cannot be written, and requests are answered all the same: {error}"
        if problem and not self.problem:
            log.warning("%s", problem)
        self.problem = problem
        self._files = [f for f in self._files if f.unwritten_rows or (f.file.day == today and f.size < _FILE_BYTES)]

    def _lose(self, rows: int, cause: str) -> None:
        with self._counting:
            if not self.lost_rows:
                log.warning("Rows are left out of the log, since %s. GET /health counts them.", cause)
            self.lost_rows += rows
