"""Stores a query's result under the root.

The parts of an earlier snapshot stay as they are while the result still holds all their rows, and the other rows
become one new part. So a table that grows is like a folder that gains files: only the new rows are preprocessed, and
the data checks see them by themselves, where old rows cannot hide them.
"""

import contextlib
import hashlib
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from isal import igzip

from prefect_tensorflow.reading.query import database, parts
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.reading.query.parts import SnapshotFile
from prefect_tensorflow.spec.reading import DecimalMark
from prefect_tensorflow.storage.sources import Source, open_source
from prefect_tensorflow.storage.workspace import Workspace

_MODULUS = 2**256


class RowBag:
    """A multiset of rows, each a line of bytes. Its digest and its order do not depend on the order of arrival.

    The rows lie in a temporary SQLite database, which sorts and joins them in a few megabytes of memory.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._sum_of_hashes = 0
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.executescript("pragma temp_store = file; pragma journal_mode = off; begin")
        self._database.execute("create table lines (hash, line)")
        self._database.execute("create table given (hash)")

    def close(self) -> None:
        self._database.close()

    @property
    def digest(self) -> str:
        """The sum of the rows' hashes, in hexadecimal digits."""
        return f"{self._sum_of_hashes % _MODULUS:064x}"

    def is_sum_of(self, digests: Iterable[str]) -> bool:
        """Whether bags with these digests together hold exactly this one's rows."""
        return (sum(int(digest, 16) for digest in digests) - self._sum_of_hashes) % _MODULUS == 0

    def fill(self, lines: Iterable[bytes]) -> None:
        """Adds the rows. Call it before any other method."""

        def hashed(line: bytes) -> tuple[bytes, bytes]:
            row_hash = _hash(line)
            self._sum_of_hashes += int.from_bytes(row_hash)
            return row_hash, line

        self.rows += self._database.executemany("insert into lines values (?, ?)", map(hashed, lines)).rowcount

    def take_out(self, lines: Iterable[bytes]) -> bool:
        """Removes these rows if it holds them all, each as many times, and returns whether it did."""
        database = self._counted
        database.execute("delete from given")
        database.executemany("insert into given values (?)", ([_hash(line)] for line in lines))
        wanted = "select hash, count(*) as times from given group by hash"
        lacking = f"select 1 from ({wanted}) left join counts using (hash) where coalesce(copies, 0) < times"
        if database.execute(lacking).fetchone():
            return False
        for row_hash, times in database.execute(wanted):
            database.execute("update counts set copies = copies - ? where hash = ?", [times, row_hash])
            self._sum_of_hashes -= times * int.from_bytes(row_hash)
            self.rows -= times
        return True

    def shuffled(self) -> Iterator[bytes]:
        """The rows in an order that only their content decides. Copies lie apart, so the first are a fair sample."""
        database = self._counted
        database.execute("create table places (place, line_id)")
        places = (
            (_hash(b"%b %d" % (row_hash, copy))[:16], line_id)
            for row_hash, copies, line_id in database.execute("select hash, copies, line_id from counts")
            for copy in range(copies)
        )
        database.executemany("insert into places values (?, ?)", places)
        for (line,) in database.execute("select line from places join lines on lines.rowid = line_id order by place"):
            yield line

    @cached_property
    def _counted(self) -> sqlite3.Connection:
        """The database, once it has the table of how many copies of each distinct row are left."""
        self._database.execute("create table counts (hash primary key, copies, line_id) without rowid")
        self._database.execute("insert into counts select hash, count(*), min(rowid) from lines group by hash")
        return self._database


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def take(
    sql: str, login: Login, decimal: DecimalMark | None, earlier: list[SnapshotFile], workspace: Workspace
) -> list[SnapshotFile]:
    """Runs the query, and returns the stored parts that together hold its rows."""
    with _result(sql, login, decimal) as rows:
        if rows.is_sum_of(part.digest for part in earlier):
            return earlier
        kept = [part for part in earlier if rows.take_out(_lines_of(part, workspace))]
        if not rows.rows:
            return kept
        entry = parts.entry_of(rows.digest, workspace)
        if (new := entry.load(SnapshotFile)) is None:
            attempt = entry.attempt()
            with _as_file(rows) as path:
                file = attempt.upload(parts.FILE, path)
            new = attempt.commit(SnapshotFile(digest=rows.digest, rows=rows.rows, file=file))
        return [*kept, new]


@contextlib.contextmanager
def temporary(sql: str, login: Login, decimal: DecimalMark | None) -> Iterator[Source]:
    """Yields the query's result as a local file, and stores nothing."""
    with _result(sql, login, decimal) as rows, _as_file(rows) as path:
        yield Source(url=str(path), size=path.stat().st_size, stamp=None, is_snapshot=True)


@contextlib.contextmanager
def _result(sql: str, login: Login, decimal: DecimalMark | None) -> Iterator[RowBag]:
    with contextlib.closing(RowBag()) as rows:
        rows.fill(database.fetch(sql, login, decimal))
        yield rows


@contextlib.contextmanager
def _as_file(rows: RowBag) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, parts.FILE)
        with igzip.open(path, "wb") as file:
            file.writelines(rows.shuffled())
        yield path


def _lines_of(part: SnapshotFile, workspace: Workspace) -> Iterator[bytes]:
    with open_source(part.as_source(workspace), workspace.options) as file, igzip.open(file) as lines:
        yield from lines
