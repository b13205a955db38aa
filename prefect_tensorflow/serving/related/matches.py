"""Counts the rows that related tables know nothing of, and words that and the tables' age as notes."""

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Self

import numpy as np

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.preprocessing.pieces import times_of
from prefect_tensorflow.preprocessing.related.tables.activity import Activity, stoppage
from prefect_tensorflow.preprocessing.stored_features import matched_column
from prefect_tensorflow.reading.conversion import ConvertedRows
from prefect_tensorflow.schema.arrays import mask
from prefect_tensorflow.schema.related import TablePlan, TableSchema
from prefect_tensorflow.storage.records import Record

_REMEMBERED_TIMES = 256
_FEW_ROWS = 5
"""So few rows may all be of new entities."""


class Matches(Record):
    """How some rows fared in their joins. A row matches a table that has its fact, or an event before its time."""

    rows: int = 0
    by_table: dict[str, int] = {}
    """How many rows each table matched."""
    unknown: dict[str, int] = {}
    """By the columns of a join: how many rows matched none of the tables that are joined on them."""
    keyless: dict[str, int] = {}
    """How many of the `unknown` rows lack a value in one of those columns."""
    latest_time: float | None = None

    @classmethod
    def of(cls, plans: list[TablePlan], time: str | None, rows: ConvertedRows, indices: np.ndarray) -> Self:
        """The matches of the rows at these indices of a joined batch."""
        if not plans or not len(indices):
            return cls()
        flags = {plan.table.name: rows.raw[matched_column(plan.table.name)] for plan in plans}
        matched = {name: mask(cells.values)[cells.codes[indices]] for name, cells in flags.items()}
        unknown, keyless = {}, {}
        for columns, tables in _tables_by_join(plans).items():
            if len(unmatched := indices[~np.any([matched[table.name] for table in tables], axis=0)]):
                unknown[columns] = len(unmatched)
                is_keyless = np.any([rows.cells[name].missing()[unmatched] for name in tables[0].join], axis=0)
                keyless[columns] = int(np.count_nonzero(is_keyless))
        return cls(
            rows=len(indices),
            by_table={name: int(np.count_nonzero(of_rows)) for name, of_rows in matched.items()},
            unknown=unknown,
            keyless=keyless,
            latest_time=times_of(rows.cells[time])[indices].max() if time else None,
        )

    def __add__(self, other: "Matches") -> "Matches":
        if not (self.rows and other.rows):
            return self if self.rows else other
        return Matches(
            rows=self.rows + other.rows,
            by_table=Counter(self.by_table) + Counter(other.by_table),
            unknown=Counter(self.unknown) + Counter(other.unknown),
            keyless=Counter(self.keyless) + Counter(other.keyless),
            latest_time=max((part.latest_time for part in (self, other) if part.latest_time is not None), default=None),
        )

    def notes(self, plans: list[TablePlan]) -> list[str]:
        """A sentence for each join with unknown keys."""
        notes = []
        for columns, tables in _tables_by_join(plans).items():
            names, keyless = [table.name for table in tables], self.keyless.get(columns, 0)
            place = f"Column {quoted(columns)}"
            if keyless:
                notes.append(f"{place}: {_rows_have(keyless)} no value, and so no match in {listed(names)}.")
            if count := self.unknown.get(columns, 0) - keyless:
                notes.append(f"{place}: {_rows_have(count)} no fact and no earlier event in {listed(names)}.")
            unmatched = [name for name in names if not self.by_table.get(name)]
            if self.rows > _FEW_ROWS and 0 < len(unmatched) < len(names):
                notes.append(f"None of the {self.rows:,} rows has a fact or an earlier event in {listed(unmatched)}.")
        return notes

    def stale_tables(self, stoppages: "Stoppages") -> list[str]:
        """A sentence for each table that had stopped by the latest row's time."""
        return [] if self.latest_time is None else stoppages.at(self.latest_time)

    def require_any(self, plans: list[TablePlan], advice: str) -> None:
        """Raises `InvalidDataError` if there are more than a few rows, and no table matched any."""
        if self.rows > _FEW_ROWS and not any(self.by_table.values()):
            joins = " or ".join(
                f"{listed(table.name for table in tables)} by {quoted(columns)}"
                for columns, tables in _tables_by_join(plans).items()
            )
            raise InvalidDataError(
                f"None of the {self.rows:,} rows has a fact or an earlier event in {joins}. Check the rows' times, and "
                f"that they write their keys as the tables do. {advice}"
            )


class Stoppages:
    """Tells which of some tables have stopped getting events."""

    def __init__(self, tables: Iterable[tuple[TableSchema, Activity]] = ()) -> None:
        self._tables = list(tables)
        self._remembered = functools.lru_cache(_REMEMBERED_TIMES)(functools.partial(_sentences, self._tables))

    def at(self, time: float) -> list[str]:
        """A sentence for each that had stopped by then."""
        # To the minute, so that a server's requests as of now share their answer.
        return self._remembered(time // 60 * 60 if any(table.has_timestamps for table, _ in self._tables) else time)


def _sentences(tables: list[tuple[TableSchema, Activity]], time: float) -> list[str]:
    stopped = filter(None, (stoppage(table, activity, time) for table, activity in tables))
    return [f"{sentence} Rows are scored as if nothing had happened since." for sentence in stopped]


def _rows_have(count: int) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"


def _tables_by_join(plans: list[TablePlan]) -> dict[str, list[TableSchema]]:
    """The tables, by the columns on which they are joined."""
    tables: dict[str, list[TableSchema]] = {}
    for plan in plans:
        tables.setdefault(", ".join(plan.table.join), []).append(plan.table)
    return tables
