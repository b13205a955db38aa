"""The part of `preprocess` that takes the snapshots of queries, and finds the files of related tables."""

import logging
from collections.abc import Mapping

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.execution.runs import latest_path
from prefect_tensorflow.preprocessing.related.tables.files import TableFiles, about_table, find_table_files
from prefect_tensorflow.reading.query import parts
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.reading.query.parts import SnapshotFile
from prefect_tensorflow.registry import versions
from prefect_tensorflow.spec.query import Query
from prefect_tensorflow.spec.related import Related
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage import sources
from prefect_tensorflow.storage.entries import in_parallel
from prefect_tensorflow.storage.records import CacheDocument, fingerprint_of
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace

_TAKE_SNAPSHOT = ChildFunction("prefect_tensorflow.reading.query.snapshot:take", uses_tensorflow=False)

log = logging.getLogger(__name__)


class LatestSnapshot(CacheDocument):
    """The snapshot that was taken last, by which a retry finds the rows that its first attempt saw."""

    taken_for: str
    digests: list[str]


def find_tables(run: Run, secrets: Mapping[str, str], taken_for: str) -> dict[str, TableFiles]:
    """The files of each related table, with their digests. Those of a query are its snapshot."""
    data, workspace, tables = run.spec.data, run.workspace, {}
    for index, table in enumerate(data.related):
        with about_table(table.name):
            if query := table.query:
                found = take_snapshot(run, query, Login.of(query, secrets.get(query.block or "")), taken_for, table)
            else:
                found = sources.identify(
                    find_table_files(table, data, workspace.options, workspace.home).sources, workspace
                )
        reader_source = inspect_plugins(run).sources[f"data.related[{index}].reader"] if table.reader else None
        tables[table.name] = TableFiles(sources=found, reading=table.reading, reader_source=reader_source)
    return tables


def take_snapshot(run: Run, query: Query, login: Login, taken_for: str, table: Related | None = None) -> list[Source]:
    """The files that hold the rows of `data.query`, or of a related table's query.

    Attempts with the same `taken_for` ask the database only once.
    """
    workspace = run.workspace
    pointer = latest_path(f"{parts.KIND}/related/{fingerprint_of(table.name)}" if table else parts.KIND)
    latest = LatestSnapshot.read(workspace / pointer) or LatestSnapshot(taken_for="", digests=[])
    if latest.taken_for == taken_for:
        snapshot = _stored_parts(latest.digests, workspace)
        if len(snapshot) == len(latest.digests):
            return [part.as_source(workspace) for part in snapshot]
    which = f"the query of {quoted(table.name)}" if table else "the query"
    log.info("preprocess: running %s", which)
    # No feature depends on how a table's rows are divided into files, so any earlier parts will do for it.
    earlier = _stored_parts(latest.digests if table else _last_published_digests(workspace), workspace)
    arguments = {"sql": query.sql, "login": login, "decimal": (table or run.spec.data).decimal, "earlier": earlier}
    snapshot = [
        SnapshotFile.model_validate(part) for part in run.call(_TAKE_SNAPSHOT, workspace=workspace, **arguments)
    ]
    workspace.commit(pointer, LatestSnapshot(taken_for=taken_for, digests=[part.digest for part in snapshot]))
    log.info("preprocess: %s gave %s rows", which, f"{sum(part.rows for part in snapshot):,}")
    return [part.as_source(workspace) for part in snapshot]


def _last_published_digests(workspace: Workspace) -> list[str]:
    """The digests of the training files of the version that a run published last.

    Not those of a rollback: the same rows must give the same files again, or the model that it undid would return.
    """
    newest = next((version for version in versions.newest_first(workspace) if not version.restores), None)
    return [file.digest for file in newest.card.files if file.role == "train"] if newest else []


def _stored_parts(digests: list[str], workspace: Workspace) -> list[SnapshotFile]:
    """Those of the parts with these digests that are stored and intact."""
    loaded = in_parallel(workspace.folder, lambda digest: parts.entry_of(digest, workspace).load(SnapshotFile), digests)
    return [part for part in loaded if part]
