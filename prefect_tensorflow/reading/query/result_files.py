"""Stores a query's result as Parquet, in its order, for one scoring.

A snapshot is JSON Lines in an order of its own, which lets trainings share rows, and takes several times as long.
"""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from prefect_tensorflow.reading.query import database
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.spec.reading import DecimalMark
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


def store(sql: str, login: Login, decimal: DecimalMark | None, workspace: Workspace, folder: str) -> list[Source]:
    """Runs the query, and returns the files in `folder` that hold its rows. Another begins where the types change."""
    tables = _with_earlier_types(database.fetch_tables(sql, login, decimal))
    files, rows = [], 0
    for schema, of_schema in itertools.groupby(tables, key=lambda table: table.schema):
        file = workspace / folder / f"{rows}.parquet"
        title = f"{login.key} after row {rows:,}" if rows else login.key
        with tempfile.NamedTemporaryFile() as local:
            with parquet.ParquetWriter(local.name, schema, write_statistics=False) as writer:
                for table in of_schema:
                    writer.write(table)
                    rows += len(table)
            size = file.upload(Path(local.name))["size"]
        files.append(Source(url=file.url, size=size, stamp=None, is_snapshot=True, title=title))
    return files


def _with_earlier_types(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yields the tables, in which a column without any value has the type that it had last."""
    types: dict[str, pa.DataType] = {}
    for table in tables:
        types |= {field.name: field.type for field in table.schema if field.type != pa.null()}
        columns = [
            pa.nulls(len(table), types.get(name, pa.null())) if column.type == pa.null() else column
            for name, column in zip(table.column_names, table.columns, strict=True)
        ]
        yield pa.table(columns, table.column_names)
