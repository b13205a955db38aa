"""Streams a query's result as JSON Lines, and explains the database's errors without showing any secret.

The values are written so that they read as those of an exported file do. JSON needs no type for a column, so a column
may be null for millions of rows, or mix types as SQLite allows.
"""

import base64
import contextlib
import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, CursorResult, Engine, exc

from prefect_tensorflow.errors import (
    InvalidDataError,
    InvalidSpecError,
    PrefectTensorFlowError,
    StepFailedError,
    listed,
    printable,
    quoted,
)
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.spec.paths import shown, unescape_bytes
from prefect_tensorflow.spec.query import secrets_in
from prefect_tensorflow.spec.reading import DecimalMark

_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 10_000
_JSON_TYPES = {str, int, float, bool, type(None)}
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

_PACKAGES = {
    "psycopg": "prefect-tensorflow[postgres]",
    "psycopg2": "psycopg2-binary",
    "mysqldb": "mysqlclient",
    "mysqlconnector": "mysql-connector-python",
}
"""What to install for each driver whose package has another name."""
_REFUSED_LOGIN = re.compile(
    r"(?i)authentication failed|no password supplied|no pg_hba\.conf entry|does not exist|invalid connection option"
    r"|access denied|unknown database|login failed"
)
"""Messages of a login that must not be retried, which could lock the account. Drivers give no error code for it."""
_TRANSIENT_SQL_STATES = ("08", "40", "53", "55P03", "57", "58")
"""A lost connection, a conflict, a lack of resources, a lock, a shutdown or cancellation, and a fault of the system."""
_INVALID_BYTES_STATE = "22021"
_TRANSIENT_SQLITE_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")


def fetch(sql: str, login: Login, decimal: DecimalMark | None) -> Iterator[bytes]:
    """The query's rows, each as a line of JSON. Only one batch of them is in memory at a time."""
    engine = _engine(_url(login))
    with _explaining_errors(login, is_connected=False):
        connection = engine.connect()
    # Closing it rolls the transaction back.
    with _explaining_errors(login, is_connected=True), connection, _execute(sql, connection) as result:
        names = _column_names(result)
        batch_rows, has_rows = 1, False
        while lines := [_as_line(names, row, decimal) for row in result.fetchmany(batch_rows)]:
            yield from lines
            # Batches start small and grow, since the size of a row is not known beforehand.
            batch_rows = min(_BATCH_BYTES * len(lines) // sum(map(len, lines)) + 1, 4 * batch_rows, _MAX_BATCH_ROWS)
            has_rows = True
    if not has_rows:
        raise InvalidDataError("data.query.sql: the result has no rows. Check its conditions, and the database.")


def _url(login: Login) -> URL:
    """The URL to connect to, with its password."""
    try:
        url = sqlalchemy.make_url(re.sub(r"^postgres\b", "postgresql", login.url))  # As hosting services spell it.
    except (exc.ArgumentError, ValueError):
        raise InvalidSpecError(
            "data.query: the database's URL cannot be read. Write it as in postgresql://reader@host:5432/shop. "
            "A block that holds only the password needs data.query.database beside it."
        ) from None
    if url.get_backend_name() == "sqlite":
        return _read_only_file(url)
    if url.password and "@" in f"{url.host}{url.database}":  # The rest of the password would show as the host.
        raise InvalidSpecError("data.query.block: in a URL, each @ of the password must be written as %40.")
    return url.set(password=login.password)


def _read_only_file(url: URL) -> URL:
    """The URL of an SQLite file, such that it is neither created nor changed."""
    if url.host or not url.database:
        raise InvalidSpecError("data.query: name an SQLite file as in sqlite:///shop.db, or sqlite:////srv/shop.db.")
    path = os.path.abspath(unescape_bytes(url.database))
    if not os.path.isfile(path):
        raise InvalidDataError(f"data.query: {shown(path)}: no such file. Relative paths start at the spec's folder.")
    return url.set(database=Path(path).as_uri()).update_query_dict({"uri": "true", "mode": "ro"})


def _engine(url: URL) -> Engine:
    """An engine for the URL. Raises with what to install if its dialect or driver is missing."""
    try:
        dialect: Any = url.get_dialect()
    except (exc.NoSuchModuleError, ImportError):
        advice = "Correct the start of the URL, or install the package that brings this dialect."
        raise InvalidSpecError(f"data.query: SQLAlchemy does not know {quoted(url.drivername)}. {advice}") from None
    if dialect.is_async:
        raise InvalidSpecError(f"data.query: {dialect.driver} is for asyncio. Take +{dialect.driver} out of the URL.")
    options: dict[str, Any] = {}
    if dialect.name == "postgresql":
        # JSON stays the text that the server sends, as it does in an export.
        options["json_deserializer"] = lambda document: document
        if "client_encoding" not in url.query:  # Without one, a database in SQL_ASCII gives bytes for text.
            options["client_encoding"] = os.environ.get("PGCLIENTENCODING", "utf8")
    try:
        return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options)
    except ImportError:
        package = _PACKAGES.get(dialect.driver, dialect.driver)
        raise InvalidSpecError(f"data.query: {url.drivername}:// needs a driver. Install {package}.") from None
    except (exc.ArgumentError, ValueError, TypeError):
        raise InvalidSpecError(f"data.query: the options in the URL do not suit {dialect.driver}.") from None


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


def _column_names(result: CursorResult[Any]) -> list[str]:
    if not result.returns_rows:
        raise InvalidSpecError("data.query.sql: this statement returns no rows. Write a select.")
    names = [name.strip() for name in result.keys()]  # noqa: SIM118
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        advice = "Select it once, or give each a name of its own with `as`."
        raise InvalidSpecError(f"data.query.sql: the result has the column {listed(repeated)} more than once. {advice}")
    return names


@contextlib.contextmanager
def _explaining_errors(login: Login, is_connected: bool) -> Iterator[None]:
    """Turns a driver's errors into the package's: a `StepFailedError` if a retry may help."""
    try:
        yield
    except (PrefectTensorFlowError, MemoryError):
        raise
    except Exception as error:
        problem = _message_of(error, login)
        if _is_transient(error, is_connected):
            failed = "the query broke off" if is_connected else "the database cannot be reached"
            raise StepFailedError(f"data.query: {failed}: {problem}.") from None
        if getattr(getattr(error, "orig", None), "sqlite_errorname", None) == "SQLITE_AUTH":
            raise InvalidSpecError("data.query.sql: this statement could create a file. Write a select.") from None
        if _sql_state(error) == _INVALID_BYTES_STATE:
            advice = "Name the encoding of its text in the URL, as in ?client_encoding=win1252."
            raise InvalidSpecError(f"data.query.database: {problem}. {advice}") from None
        if is_connected:
            raise InvalidSpecError(f"data.query.sql: {problem}. Correct the query.") from None
        advice = "Check the URL, and the password that block or password_env gives."
        raise InvalidSpecError(f"data.query: the database refuses the connection: {problem}. {advice}") from None


def _is_transient(error: Exception, is_connected: bool) -> bool:
    """Whether the error is a fault of the server or the network, and not of the query or the login."""
    if not isinstance(error, exc.DBAPIError):
        return isinstance(error, OSError)
    if isinstance(error.orig, sqlite3.Error):
        return getattr(error.orig, "sqlite_errorname", "").startswith(_TRANSIENT_SQLITE_ERRORS)
    if not is_connected:
        return not _REFUSED_LOGIN.search(str(error.orig))
    return error.connection_invalidated or _sql_state(error).startswith(_TRANSIENT_SQL_STATES)


def _sql_state(error: Exception) -> str:
    """The standard code of the database's error, or "" if the driver gives none."""
    cause = getattr(error, "orig", None)
    return str(getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None) or "")


def _message_of(error: Exception, login: Login) -> str:
    """The first line of the driver's message and any hint, without the login's secrets."""
    message = str(getattr(error, "orig", None) or error).strip() or type(error).__name__
    secrets = filter(None, [login.password, sqlalchemy.make_url(login.url).password, *secrets_in(login.url)])
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    first, *others = message.splitlines()
    hints = [line.removeprefix("HINT:") for line in others if line.startswith("HINT:")]
    return printable(". ".join(line.strip().rstrip(".") for line in [first, *hints])[:600])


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
