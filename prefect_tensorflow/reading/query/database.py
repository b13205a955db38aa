"""Streams a query's result, as JSON Lines or as Arrow tables.

The values are given so that they read as those of an exported file do. Neither form has one type for a whole column, so
a column may be null for millions of rows, or mix types as SQLite allows.
"""

import base64
import contextlib
import json
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeVar

import pyarrow as pa
from sqlalchemy import Connection, CursorResult

from prefect_tensorflow.errors import (
    InvalidDataError,
    InvalidSpecError,
    PrefectTensorFlowError,
    StepFailedError,
    listed,
)
from prefect_tensorflow.reading.query import connections
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.reading.readers import kinds
from prefect_tensorflow.reading.readers.base import NoRowsError
from prefect_tensorflow.spec.reading import DecimalMark

B = TypeVar("B")
_Rows = Sequence[Sequence[Any]]

_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 10_000
_JSON_TYPES = {str, int, float, bool, type(None)}
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_INVALID_BYTES_STATE = "22021"


def fetch(sql: str, login: Login, decimal: DecimalMark | None) -> Iterator[bytes]:
    """The query's rows, each as a line of JSON. Only one batch of them is in memory at a time."""

    def as_lines(names: list[str], rows: _Rows) -> list[bytes]:
        return [_as_line(names, row, decimal) for row in rows]

    for lines in _batches(sql, login, as_lines, lambda lines: sum(map(len, lines))):
        yield from lines


def fetch_tables(sql: str, login: Login, decimal: DecimalMark | None) -> Iterator[pa.Table]:
    """The query's rows in batches, with the values that `fetch` gives. Each batch has the types of its own values."""

    def as_table(names: list[str], rows: _Rows) -> pa.Table:
        return pa.table([_as_column(values, decimal) for values in zip(*rows, strict=True)], names)

    return _batches(sql, login, as_table, lambda table: table.nbytes)


def _batches(
    sql: str, login: Login, convert: Callable[[list[str], _Rows], B], bytes_of: Callable[[B], int]
) -> Iterator[B]:
    """Yields what `convert` makes of the column names and each batch of rows. Raises if there is no row."""
    connection = connections.connect(login)
    # Closing it rolls the transaction back.
    with _explaining_errors(login), connection, _execute(sql, connection) as result:
        names = _column_names(result, login.key)
        batch_rows, has_rows = 1, False
        while rows := result.fetchmany(batch_rows):
            yield (batch := convert(names, rows))
            # Batches start small and grow, since the size of a row is not known beforehand.
            batch_rows = min(_BATCH_BYTES * len(rows) // (bytes_of(batch) or 1) + 1, 4 * batch_rows, _MAX_BATCH_ROWS)
            has_rows = True
    if not has_rows:
        raise NoRowsError(f"{login.key}.sql: the result has no rows. Check its conditions, and the database.")


def _execute(sql: str, connection: Connection) -> CursorResult[Any]:
    """Sends the SQL as it is, for a cursor on the server. Without parameters, no driver gives % or : a meaning."""
    connection = connection.execution_options(no_parameters=True, postgresql_readonly=True)
    if connection.dialect.name == "postgresql":
        # Drivers parse only these styles. The order of day and month in the query's own dates stays as it is.
        connection.exec_driver_sql("set local datestyle = iso")
        connection.exec_driver_sql("set local intervalstyle = postgres")
    if isinstance(driver := connection.connection.driver_connection, sqlite3.Connection):
        driver.set_authorizer(_deny_other_files)
    return connection.execution_options(stream_results=True).exec_driver_sql(sql)


def _deny_other_files(action: int, *_: object) -> int:
    """Keeps SQLite from `attach` and from `vacuum into`, which attaches. Both create files, read-only or not."""
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_ATTACH else sqlite3.SQLITE_OK


def _column_names(result: CursorResult[Any], key: str) -> list[str]:
    if not result.returns_rows:
        raise InvalidSpecError(f"{key}.sql: this statement returns no rows. Write a select.")
    names = [name.strip() for name in result.keys()]  # noqa: SIM118
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        advice = "Select it once, or give each a name of its own with `as`."
        raise InvalidSpecError(f"{key}.sql: the result has the column {listed(repeated)} more than once. {advice}")
    return names


@contextlib.contextmanager
def _explaining_errors(login: Login) -> Iterator[None]:
    """Turns a driver's errors into the package's: a `StepFailedError` if a retry may help."""
    try:
        yield
    except (PrefectTensorFlowError, MemoryError):
        raise
    except Exception as error:
        key, problem, code = login.key, connections.message_of(error, login), connections.code_of(error)
        if connections.is_transient(error):
            raise StepFailedError(f"{key}: the query broke off: {problem}.") from None
        if code == "SQLITE_AUTH":
            raise InvalidSpecError(f"{key}.sql: this statement could create a file. Write a select.") from None
        if code == "SQLITE_READONLY_ROLLBACK":
            advice = "Open it once with a program that may write to it, which undoes that write."
            raise InvalidDataError(f"{key}.database: a program was killed while it wrote to it. {advice}") from None
        if code == _INVALID_BYTES_STATE:
            advice = "Name the encoding of its text in the URL, as in ?client_encoding=win1252."
            raise InvalidSpecError(f"{key}.database: {problem}. {advice}") from None
        raise InvalidSpecError(f"{key}.sql: {problem}. Correct the query.") from None


def _as_column(values: Sequence[Any], decimal: DecimalMark | None) -> pa.Array:
    if not _JSON_TYPES.issuperset(map(type, values)):
        values = [_as_json(value, decimal or ".") for value in values]
    return kinds.column_of(list(values))


def _as_line(names: Sequence[str], row: Sequence[Any], decimal: DecimalMark | None) -> bytes:
    """The row as UTF-8, with its line end. `decimal` is the spec's decimal mark, which decimals are given."""
    values = [value if type(value) in _JSON_TYPES else _as_json(value, decimal or ".") for value in row]
    return f"{_ENCODER.encode(dict(zip(names, values, strict=True)))}\n".encode()


def _as_json(value: Any, decimal: DecimalMark) -> Any:
    """The value in a type that JSON has."""
    match value:
        case str() | int() | float() | None:
            return value
        case Decimal():
            # As text it keeps every digit, also of an id that no float holds.
            return f"{value:f}".replace(".", decimal)
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()  # So that the session's time zone changes nothing.
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case bytes() | bytearray() | memoryview():
            return _as_text(bytes(value))
        case list() | tuple():
            # A list of texts would be a set, and not a vector.
            return [_as_number(item) if isinstance(item, Decimal) else _as_json(item, decimal) for item in value]
        case dict():
            return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def _as_number(number: Decimal) -> int | float:
    return int(number) if number.as_tuple().exponent == 0 else float(number)


def _as_text(content: bytes) -> str:
    """The text that the bytes are in UTF-8, or else their base64, in which the readers recognise images."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return base64.b64encode(content).decode()
