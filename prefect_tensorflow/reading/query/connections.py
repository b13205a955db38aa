"""Connects to a database, and words its errors without showing any secret."""

import os
import re
import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, exc

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, StepFailedError, printable, quoted
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.spec.paths import shown, unescape_bytes
from prefect_tensorflow.spec.query import secrets_in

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
_TRANSIENT_SQLITE_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL")


def connect(login: Login, is_writer: bool = False) -> Connection:
    """Returns a new connection. Raises `StepFailedError` if a retry may help, and else an `InvalidInputError`."""
    engine = _engine(_url(login, is_writer), login.key)
    try:
        return engine.connect()
    except MemoryError:
        raise
    except Exception as error:
        problem = message_of(error, login)
        if is_transient(error, is_connected=False):
            raise StepFailedError(f"{login.key}: the database cannot be reached: {problem}.") from None
        advice = "Check the URL, and the password that block or password_env gives."
        raise InvalidSpecError(f"{login.key}: the database refuses the connection: {problem}. {advice}") from None


def is_absent_file(login: Login) -> bool:
    """Whether the database is an SQLite file that does not exist yet."""
    try:
        _url(login, is_writer=False)
    except InvalidDataError:
        return True
    return False


def _url(login: Login, is_writer: bool) -> URL:
    """The URL to connect to, with its password."""
    try:
        url = sqlalchemy.make_url(re.sub(r"^postgres\b", "postgresql", login.url))  # As hosting services spell it.
    except (exc.ArgumentError, ValueError):
        raise InvalidSpecError(
            f"{login.key}: the database's URL cannot be read. Write it as in postgresql://reader@host:5432/shop. "
            f"A block that holds only the password needs {login.key}.database beside it."
        ) from None
    if url.get_backend_name() == "sqlite":
        return _sqlite_file(url, login.key, is_writer)
    if url.password and "@" in f"{url.host}{url.database}":  # The rest of the password would show as the host.
        raise InvalidSpecError(f"{login.key}.block: in a URL, each @ of the password must be written as %40.")
    return url.set(password=login.password)


def _sqlite_file(url: URL, key: str, is_writer: bool) -> URL:
    """The URL of an SQLite file. A reader neither creates nor changes it."""
    if url.host or not url.database:
        raise InvalidSpecError(f"{key}: name an SQLite file as in sqlite:///shop.db, or sqlite:////srv/shop.db.")
    path = Path(os.path.abspath(unescape_bytes(url.database)))
    if is_writer:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise InvalidDataError(f"{key}: {shown(str(path))}: no such file. Relative paths start at the spec's folder.")
    return url.set(database=path.as_uri()).update_query_dict({"uri": "true", "mode": "rwc" if is_writer else "ro"})


def _engine(url: URL, key: str) -> Engine:
    """An engine for the URL. Raises with what to install if its dialect or driver is missing."""
    try:
        dialect: Any = url.get_dialect()
    except (exc.NoSuchModuleError, ImportError):
        advice = "Correct the start of the URL, or install the package that brings this dialect."
        raise InvalidSpecError(f"{key}: SQLAlchemy does not know {quoted(url.drivername)}. {advice}") from None
    if dialect.is_async:
        raise InvalidSpecError(f"{key}: {dialect.driver} is for asyncio. Take +{dialect.driver} out of the URL.")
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
        raise InvalidSpecError(f"{key}: {url.drivername}:// needs a driver. Install {package}.") from None
    except (exc.ArgumentError, ValueError, TypeError):
        raise InvalidSpecError(f"{key}: the options in the URL do not suit {dialect.driver}.") from None


def is_transient(error: Exception, is_connected: bool = True) -> bool:
    """Whether the error is a fault of the server or the network, and not of the statement or the login."""
    if not isinstance(error, exc.DBAPIError):
        return isinstance(error, OSError)
    if isinstance(error.orig, sqlite3.Error):
        return code_of(error).startswith(_TRANSIENT_SQLITE_ERRORS)
    if not is_connected:
        return not _REFUSED_LOGIN.search(str(error.orig))
    return error.connection_invalidated or code_of(error).startswith(_TRANSIENT_SQL_STATES)


def code_of(error: Exception) -> str:
    """The SQLSTATE of the database's error, or SQLite's name for it. It is "" if the driver gives none."""
    cause = getattr(error, "orig", None)
    codes = (getattr(cause, name, None) for name in ("sqlstate", "pgcode", "sqlite_errorname"))
    return str(next(filter(None, codes), ""))


def message_of(error: Exception, login: Login) -> str:
    """The first line of the driver's message and any hint, without the login's secrets."""
    message = str(getattr(error, "orig", None) or error).strip() or type(error).__name__
    secrets = filter(None, [login.password, sqlalchemy.make_url(login.url).password, *secrets_in(login.url)])
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    first, *others = message.splitlines()
    hints = [line.removeprefix("HINT:") for line in others if line.startswith("HINT:")]
    return printable(". ".join(line.strip().rstrip(".") for line in [first, *hints])[:600])
