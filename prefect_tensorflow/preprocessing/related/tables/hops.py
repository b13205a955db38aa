"""The second hop: adds facts to the rows of another table, and gives events the key of the row that they belong to."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, listed, quoted
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.tables.files import place_of
from prefect_tensorflow.preprocessing.related.tables.summary import MatchCount
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.durations import DAY
from prefect_tensorflow.sql import database


def keys_towards(table: TableSchema, parent_rows: pa.Table) -> pa.Array:
    """The key by which each row of a table's parent is joined to it. `table` is as it is read, by itself."""
    return keys.of_rows(table, {name: Cells.of(parent_rows[name]) for name in table.join})


def with_facts(rows: pa.Table, table: TableSchema, facts: pa.Table) -> tuple[pa.Table, MatchCount]:
    """The rows with the columns of a table of facts that is `of` theirs. They are null where it has no match."""
    positions = _positions(keys_towards(table, rows), facts[KEY])
    for column in table.value_columns:
        rows = rows.append_column(f"{table.name}.{column.name}", facts[column.name].take(positions))
    return rows, MatchCount(rows=len(rows), matched=len(rows) - positions.null_count)


def through_parent(events: pa.Table, table: TableSchema, parent_rows: pa.Table) -> tuple[pa.Table, MatchCount]:
    """The events that belong to a row of the parent, each with that row's key. None counts earlier than its row."""
    parent = table.parent
    assert parent
    positions = _positions(events[KEY], keys_towards(table.alone, parent_rows))
    matches = MatchCount(rows=len(events), matched=len(events) - positions.null_count)
    columns = dict(zip(events.column_names, events.filter(positions.is_valid()).columns, strict=True))
    theirs = parent_rows.take(positions.drop_null())
    columns |= {name: theirs[name] for name in (KEY, *parent.join.values())}
    if parent.time:
        known = parent.known_at(theirs[TIME].to_numpy())
        earliest = table.known_until(known)
        if table.delay and table.delay.unit in ("mo", "y"):
            # A month before March 31 is February 28, and a month after that is too early.
            earliest = earliest + DAY * (table.known_at(earliest) < known)
        columns[TIME] = pc.max_element_wise(columns.get(TIME, theirs[TIME]), earliest)
    return pa.table(columns), matches


def first_repeated(of_rows: pa.Array | pa.ChunkedArray) -> str | None:
    """The least of the keys that several rows have, if there is one."""
    counts = pc.value_counts(of_rows.drop_null())
    return pc.min(counts.field("values").filter(pc.greater(counts.field("counts"), 1))).as_py()


def require_matches(table: TableSchema, of: str, matches: MatchCount) -> None:
    """Raises if the hop between a table, as it is read by itself, and the one that it is `of` has found nothing."""
    if matches.rows and not matches.matched:
        columns = f"{listed(table.join.values())} has none of the values of {listed(table.join)} in {quoted(of)}"
        advice = "Check its join, and that both write their keys alike. `prefect-tf inspect` shows them."
        raise InvalidDataError(f"{place_of(table.name)}: nothing matches, since {columns}. {advice}")


def _positions(wanted: pa.Array | pa.ChunkedArray, held: pa.Array | pa.ChunkedArray) -> pa.Array:
    """For each wanted key, its position among the held ones, or null."""
    ours, theirs = (pa.table({"key": of_rows, "position": np.arange(len(of_rows))}) for of_rows in (wanted, held))
    sql = "SELECT ours.position AS row, theirs.position AS found FROM ours JOIN theirs USING (key)"
    pairs = database.query(sql, ours=ours, theirs=theirs)
    positions = np.full(len(wanted), -1)
    positions[pairs["row"].to_numpy()] = pairs["found"].to_numpy()
    return pa.array(positions, mask=positions < 0)
