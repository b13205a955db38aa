"""What differs between SQLite and PostgreSQL when a table of scores is written.

Statements go to the driver as they are, since SQLAlchemy and psycopg's usual cursor give a meaning to % in a name.
"""

import hashlib
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import pyarrow as pa
from pyarrow import csv

from prefect_tensorflow.errors import InvalidSpecError

MARK = "written_by_prefect_tensorflow"
"""The name of a constraint by which the product knows its own tables. It lasts through a dump and a new name."""
_SQLITE_WAIT_SECONDS = 60


def identifier(name: str) -> str:
    """Returns the name in the quotes that both databases take."""
    return '"' + name.replace('"', '""') + '"'


class Dialect(ABC):
    """One transaction on one table. What is not committed is undone when the driver's connection ends."""

    among: ClassVar[str]
    """The condition that a value is in the list that is the third parameter."""
    parameter: ClassVar[str]
    """The sign before a parameter's number."""

    def __init__(self, driver: Any, table: str, schema: str | None) -> None:
        self._driver, self._name = driver, table
        self.table = ".".join(map(identifier, filter(None, [schema, table])))
        self.notes: list[str] = []

    @abstractmethod
    def execute(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Runs a statement, and returns any rows that it gives."""

    @abstractmethod
    def begin(self) -> None:
        """Begins the transaction, once no other scoring writes to the table."""

    @abstractmethod
    def is_marked(self) -> bool | None:
        """Whether the table has the `MARK`. None if nothing has its name."""

    @abstractmethod
    def columns(self) -> dict[str, str]:
        """Returns the type of each of the table's columns."""

    @abstractmethod
    def insert(self, columns: list[str], batches: Iterable[pa.RecordBatch]) -> None:
        """Adds the rows, whose columns have these names in the table."""

    def commit(self) -> None:
        self._driver.commit()


class SQLite(Dialect):
    among = "in (select value from json_each(?3))"
    parameter = "?"

    def __init__(self, driver: Any, table: str, schema: str | None) -> None:
        if schema:
            raise InvalidSpecError("score.into.schema: SQLite has no schemas. Leave it out.")
        super().__init__(driver, table, schema)

    def execute(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        values = [json.dumps(value) if isinstance(value, list) else value for value in parameters]
        return self._driver.execute(sql, values).fetchall()

    def begin(self) -> None:
        self.execute(f"pragma busy_timeout = {_SQLITE_WAIT_SECONDS * 1000}")
        self.execute("begin immediate")

    def is_marked(self) -> bool | None:
        found = self.execute("select sql from sqlite_master where name = ?1 collate nocase", self._name)
        return f"constraint {MARK} check" in found[0][0].lower() if found else None

    def columns(self) -> dict[str, str]:
        return dict(self.execute("select name, lower(type) from pragma_table_info(?1)", self._name))

    def insert(self, columns: list[str], batches: Iterable[pa.RecordBatch]) -> None:
        places = ", ".join("?" * len(columns))
        sql = f"insert into {self.table} ({', '.join(map(identifier, columns))}) values ({places})"
        for batch in batches:
            self._driver.executemany(sql, zip(*map(self._values_of, batch.columns), strict=True))

    @staticmethod
    def _values_of(column: pa.Array) -> list[Any]:
        """Returns the column's Python values. A time is text, in the form that SQLite's own functions give."""
        if not pa.types.is_temporal(column.type):
            return column.to_pylist()
        times = column.cast(pa.timestamp(column.type.unit)) if pa.types.is_timestamp(column.type) else column
        return times.cast(pa.string()).to_pylist()


class Postgres(Dialect):
    among = "= any($3)"
    parameter = "$"

    def execute(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        from psycopg import RawCursor  # It is an extra.

        cursor = RawCursor(self._driver).execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []

    def begin(self) -> None:
        # At a stricter level, the statements after the lock would not see what its last holder wrote.
        self.execute("set transaction isolation level read committed")
        # Unlike a lock on the table, this one can be had before the table exists.
        key = int.from_bytes(hashlib.sha256(f"{MARK} {self._name}".encode()).digest()[:8], signed=True)
        self.execute("select pg_advisory_xact_lock($1)", key)

    def is_marked(self) -> bool | None:
        has_mark = "exists (select from pg_constraint where conrelid = pg_class.oid and conname = $2)"
        found = self.execute(f"select {has_mark} from pg_class where oid = to_regclass($1)", self.table, MARK)
        return found[0][0] if found else None

    def columns(self) -> dict[str, str]:
        is_column = "attrelid = to_regclass($1) and attnum > 0 and not attisdropped"
        sql = f"select attname, format_type(atttypid, null) from pg_attribute where {is_column}"
        return dict(self.execute(sql, self.table))

    def insert(self, columns: list[str], batches: Iterable[pa.RecordBatch]) -> None:
        sql = f"copy {self.table} ({', '.join(map(identifier, columns))}) from stdin (format csv, encoding 'utf8')"
        with self._driver.cursor().copy(sql) as copy:
            for batch in batches:
                text = io.BytesIO()
                csv.write_csv(batch, text, csv.WriteOptions(include_header=False))
                copy.write(self._without_nul(text.getvalue()))

    def _without_nul(self, text: bytes) -> bytes:
        if b"\0" in text:
            self.notes = ["PostgreSQL's text cannot hold the character NUL, so the table has U+FFFD in its place."]
        return text.replace(b"\0", "\ufffd".encode())


DIALECTS: dict[str, type[Dialect]] = {"pysqlite": SQLite, "psycopg": Postgres}
"""By SQLAlchemy's name for the driver."""
