"""The time and the peak memory of `predict` from a query to a table, beside the same rows from Parquet to Parquet.

The case `postgres` needs POSTGRES_URL, and PGPASSWORD if that needs one. It works in a schema of its own there.
"""

import argparse
import contextlib
import json
import os
import sqlite3
import uuid

import numpy as np
import pyarrow as pa
import tables
from harness import run_cases, run_steps
from processes import COMMAND, timed_with_memory, without_server
from pyarrow import parquet

from prefect_tensorflow import Spec

OPTIONS = argparse.ArgumentParser(add_help=False)
OPTIONS.add_argument("--rows", type=int, default=1_000_000, help="the most rows; a quarter of them is measured too")
OPTIONS.add_argument("--model", default="auto", help="the model's type")
TRAINING_ROWS = 10_000


def customers(rows):
    return pa.table({"id": np.arange(rows), **tables.learnable(rows, np.random.default_rng(0))})


def definition_of(table):
    return ", ".join(f"{field.name} {'text' if field.type == pa.string() else 'bigint'}" for field in table.schema)


def python_rows(table):
    for batch in table.to_batches(50_000):
        yield from zip(*batch.to_pydict().values(), strict=True)


def compare(root, database, load, source="customers", **into):
    """Trains a model, has `load` put the rows into the table `source`, and prints what each way of scoring costs."""
    options = OPTIONS.parse_known_args()[0]
    rows = customers(TRAINING_ROWS + options.rows)
    parquet.write_table(rows[options.rows :], root / "train.parquet")
    rows = rows[: options.rows].drop_columns("label")
    load(rows)
    settings = {"name": "model", "data": {"train": "train.parquet"}, "target": "label", "key": "id"}
    (spec := root / "spec.yaml").write_text(json.dumps(settings | {"model": options.model}))
    assert run_steps(Spec.load(spec))[0].status == "published"

    def predict(*arguments):
        return timed_with_memory(*COMMAND, "predict", spec, *arguments, cwd=root, env=without_server(root))

    parquet.write_table(rows[:100], root / "rows.parquet")
    predict("rows.parquet", "--output", "scored.parquet")  # Prefect creates its database on first use.
    for count in (options.rows // 4, options.rows):
        parquet.write_table(rows[:count], root / "rows.parquet", row_group_size=100_000)
        query = {"database": database, "sql": f"select * from {source} where id < {count}"}
        score = json.dumps({"query": query, "into": {"database": database, "table": f"scores_{count}", **into}})
        costs = {
            "Parquet to Parquet": predict("rows.parquet", "--output", "scored.parquet"),
            "query to table": predict("--set", f"score={score}"),
            "the same day again": predict("--set", f"score={score}"),
        }
        for way, (seconds, peak) in costs.items():
            ratio = seconds / costs["Parquet to Parquet"][0]
            print(f"{root.name.partition('-')[0]}, {count:,} rows, {way}: ", end="")
            print(f"{seconds:.1f} s ({ratio:.2f} times), {peak / 1e9:.2f} GB", flush=True)


def sqlite(data, root):
    def load(rows):
        with contextlib.closing(sqlite3.connect(root / "app.db")) as database, database:
            database.execute(f"create table customers ({definition_of(rows)})")
            database.executemany(
                f"insert into customers values ({', '.join('?' * rows.num_columns)})", python_rows(rows)
            )

    compare(root, "sqlite:///app.db", load)


def postgres(data, root):
    if not (url := os.environ.get("POSTGRES_URL")):
        print("postgres: set POSTGRES_URL, and PGPASSWORD if that needs one.")
        return
    import psycopg

    schema = f"benchmark_{uuid.uuid4().hex[:8]}"
    with psycopg.connect(url, autocommit=True) as database:

        def load(rows):
            database.execute(f"create table {schema}.customers ({definition_of(rows)})")
            with database.cursor().copy(f"copy {schema}.customers from stdin") as copy:
                for row in python_rows(rows):
                    copy.write_row(row)

        database.execute(f"create schema {schema}")
        try:
            compare(root, url, load, f"{schema}.customers", schema=schema)
        finally:
            database.execute(f"drop schema {schema} cascade")


if __name__ == "__main__":
    run_cases(__doc__, [sqlite, postgres], OPTIONS)
