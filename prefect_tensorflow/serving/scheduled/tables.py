"""A table of scores in SQLite or PostgreSQL. Each write is one transaction, in which the table may also be created."""

import contextlib
import re
import uuid
from collections.abc import Collection, Iterator

import pyarrow as pa

from prefect_tensorflow.errors import InvalidSpecError, StepFailedError, quoted
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.serving.scheduled.dialects import DIALECTS, MARK, Dialect, identifier
from prefect_tensorflow.serving.scheduled.scores import Scores
from prefect_tensorflow.spec.scoring import MAX_NAME_BYTES, Into
from prefect_tensorflow.storage.records import Record, fingerprint_of

_SQL_TYPES = {
    pa.string(): "text",
    pa.bool_(): "boolean",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.float32(): "real",
    pa.float64(): "double precision",
    pa.date32(): "date",
}
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
"""Every table in PostgreSQL has these."""
_CONTROLS = re.compile(r"[\x00-\x1f]")


class ScoreTable(Record):
    """The table that `score.into` names. It holds a secret, so it is never stored or logged."""

    into: Into
    login: Login

    @property
    def name(self) -> str:
        table = ".".join(quoted(name, MAX_NAME_BYTES) for name in (self.into.schema_, self.into.table) if name)
        return f"the table {table} in {self.into.database or f'the database of the block {self.into.block}'}"

    def check(self) -> None:
        """Raises if the database refuses the login, or has a table of this name that the product did not create."""
        from prefect_tensorflow.reading.query import connections  # SQLAlchemy is slow to import.

        if not connections.is_absent_file(self.login):
            with self._transaction():
                pass

    def holds(self, model: str, scoring: str, digests: list[str]) -> bool:
        """Whether the scoring has written rows of an input with one of these digests."""
        with self._transaction() as database:
            if "input_digest" not in database.columns():
                return False
            rows = f"{_rows_of_scoring(database)} and input_digest {database.among}"
            return bool(database.execute(f"select 1 {rows} limit 1", model, scoring, digests))

    def write(self, scores: Scores) -> list[str]:
        """Writes the scores in place of the rows that they replace, and returns notes on that."""
        schema = scores.arrow_schema()
        with self._transaction() as database:
            existing = database.columns()
            names = column_names(schema.names, existing)
            types = dict(zip(names, map(_sql_type, schema.types), strict=True))
            if existing:
                self._add_columns(database, types, existing)
            else:
                _create(database, types)
            earlier = f"delete {_rows_of_scoring(database)}"
            if scores.inputs:
                database.execute(
                    f"{earlier} and input {database.among}", scores.model, scores.scoring, scores.input_names
                )
            else:
                database.execute(earlier, scores.model, scores.scoring)
            database.insert(names, scores.batches())
            scores.workspace.check_lease()
            database.commit()
        renamed = ((own, name) for own, name in zip(schema.names, names, strict=True) if own != name)
        notes = [f"In the table, the column {quoted(own)} is called {quoted(name, 80)}." for own, name in renamed]
        return notes + database.notes

    def _add_columns(self, database: Dialect, types: dict[str, str], existing: dict[str, str]) -> None:
        for name, kind in types.items():
            if name not in existing:
                database.execute(f"alter table {database.table} add column {identifier(name)} {kind}")
            elif existing[name] != kind:
                raise InvalidSpecError(
                    f"score.into.table: the column {quoted(name)} of {self.name} has the type {existing[name]}, and "
                    f"this model gives {kind}. Name another table."
                )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Dialect]:
        """Yields a transaction on a table that is absent or our own. A driver's errors become the package's."""
        from sqlalchemy.exc import DBAPIError

        from prefect_tensorflow.reading.query import connections

        with connections.connect(self.login, is_writer=True) as connection:
            dialect, driver = connection.dialect, connection.connection.driver_connection
            if dialect.driver not in DIALECTS:
                advice = "Use a URL that starts with sqlite:// or postgresql://, or write files with score.output."
                raise InvalidSpecError(f"score.into: scores cannot be written through {dialect.driver}. {advice}")
            database = DIALECTS[dialect.driver](driver, self.into.table, self.into.schema_)
            try:
                database.begin()
                if database.is_marked() is False:
                    raise InvalidSpecError(
                        f"score.into.table: {self.name} exists, and no scoring created it. Name a new table."
                    )
                yield database
            except dialect.loaded_dbapi.Error as cause:
                is_lost = dialect.is_disconnect(cause, driver, None)
                error = DBAPIError(None, None, cause, connection_invalidated=is_lost)
                problem = connections.message_of(error, self.login)
                if connections.is_transient(error):
                    raise StepFailedError(f"score.into: the write broke off: {problem}.") from None
                advice = "Check the database, and that its user may create and change the table."
                raise InvalidSpecError(f"score.into: nothing was written: {problem}. {advice}") from None
            finally:
                connection.invalidate()  # It closes the connection, where a rollback would fail on one that is lost.


def column_names(wanted: list[str], existing: Collection[str]) -> list[str]:
    """Returns the name of each column in a table that has the `existing` ones, which is the same in every write.

    A name gets a hash if it is too long, has a control character, is reserved, or differs from another only in case.
    """
    names, taken = [], {name.lower() for name in (*existing, *_SYSTEM_COLUMNS)}
    for own in wanted:
        suffix = f"_{fingerprint_of(own)[:8]}"
        start = _CONTROLS.sub("_", own).encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore")
        is_valid = 0 < len(own.encode()) <= MAX_NAME_BYTES and not _CONTROLS.search(own)
        is_free = is_valid and own.lower() not in taken
        names.append(own if own in existing or is_free else start + suffix)
        taken.add(names[-1].lower())
    return names


def _create(database: Dialect, types: dict[str, str]) -> None:
    columns = ", ".join(f"{identifier(name)} {kind}" for name, kind in types.items())
    database.execute(f"create table {database.table} ({columns}, constraint {MARK} check (version > 0))")
    # The index keeps its name when its table is renamed, so a name that follows from the table's may be taken.
    database.execute(f"create index scorings_{uuid.uuid4().hex[:8]} on {database.table} (scoring, model)")


def _rows_of_scoring(database: Dialect) -> str:
    return f"from {database.table} where model = {database.parameter}1 and scoring = {database.parameter}2"


def _sql_type(kind: pa.DataType) -> str:
    if pa.types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    return _SQL_TYPES[kind]
