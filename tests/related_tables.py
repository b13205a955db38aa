"""Reads related tables as a run does, without the rows, Beam or a step."""

from prefect_tensorflow.preprocessing.related.tables.files import find_table_files
from prefect_tensorflow.preprocessing.related.tables.storing import TableStore
from prefect_tensorflow.preprocessing.workers import Workers
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.workspace import Workspace

LOCAL_DATES = Column(name="date", type="timestamp", has_local_times=True)


def store_in(folder, *related, **data):
    """A `TableStore` for these tables, whose rows are about a `customer` at a `date`."""
    data = {"train": "rows.csv", "entity": "customer", "time": "date", "related": list(related)} | data
    spec = Spec.parse({"name": "model", "data": data, "target": "buys"}).resolved(folder)
    workspace = Workspace.of(spec)
    found = {table.name: find_table_files(table, spec.data, {}) for table in spec.data.related}
    files = {name: each.replace(sources=sources.identify(each.sources, workspace)) for name, each in found.items()}
    return TableStore(spec.data, files, Workers(workspace, lambda name, work, pieces, size: list(map(work, pieces))))


def rows_of(table):
    """An Arrow table's rows as dicts, in an order that only their values decide."""
    return sorted(table.to_pylist(), key=repr)
