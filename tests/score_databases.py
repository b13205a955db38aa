"""An SQLite file and a PostgreSQL server behind one face, for tests of the tables that scorings fill."""

import contextlib
import sqlite3
import uuid

import pytest

from prefect_tensorflow.serving.scheduled.dialects import identifier

KINDS = ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)]
PASSWORD_VARIABLE = "SCORES_PASSWORD"


class ScoreDatabase:
    """A database, and the name of a table that it does not have yet."""

    def __init__(self, kind, request, folder):
        self.kind, self.table, self.path = kind, f"scores_{uuid.uuid4().hex[:8]}", folder / "app.db"
        self.server = request.getfixturevalue("postgres") if kind == "postgres" else None
        self.env = {PASSWORD_VARIABLE: self.server.PASSWORD} if self.server else {}
        for name, value in self.env.items():
            request.getfixturevalue("monkeypatch").setenv(name, value)

    @property
    def place(self):
        """The keys of a spec that name the database."""
        if self.server:
            return {"database": self.server.url, "password_env": PASSWORD_VARIABLE}
        return {"database": f"sqlite:///{self.path}"}

    @property
    def into(self):
        return self.place | {"table": self.table}

    def execute(self, sql):
        """Returns the statement's rows as dicts."""
        connection = self.server.connect() if self.server else sqlite3.connect(self.path, isolation_level=None)
        with contextlib.closing(connection):
            cursor = connection.execute(sql)
            names = [column[0] for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()] if names else []

    def rows(self, columns="*", rest=""):
        return self.execute(f"select {columns} from {identifier(self.table)} {rest}")

    def has_table(self):
        listing = "select tablename as name from pg_tables" if self.server else "select name from sqlite_master"
        return {"name": self.table} in self.execute(listing)
