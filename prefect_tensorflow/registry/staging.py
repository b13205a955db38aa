"""Storing and withdrawing the model that waits for approval.

Each staged model gets a new folder, and its record is written last. So one write replaces the older model on any
store, and a writer that is killed leaves only a folder that no record names.
"""

import re
import uuid
from datetime import UTC, datetime

from prefect_tensorflow.registry.card import GRAPH
from prefect_tensorflow.registry.publishing import ReportFiles, remove_model
from prefect_tensorflow.registry.versions import STAGED, STAGED_RECORD, Staging, Version
from prefect_tensorflow.storage.entries import Entry, StoredFile
from prefect_tensorflow.storage.records import digest_of
from prefect_tensorflow.storage.workspace import Workspace

ID_PATTERN = r"[0-9a-f]{12}"


def new_staging(current: Version | None) -> Staging:
    """Returns the staging of a model that has just been judged against the `current` version."""
    return Staging(id=uuid.uuid4().hex[:12], time=datetime.now(UTC), baseline=current.number if current else None)


def entry_of(staging: Staging, workspace: Workspace) -> Entry:
    """Returns the entry with all that is needed to judge the staged model again."""
    return Entry(workspace=workspace, kind="staging", inputs={"id": staging.id})


def stage(version: Version, staging: Staging, workspace: Workspace, report: ReportFiles) -> Version:
    """Copies `version.files` and its report to a folder that no model server sees, in place of any older model."""
    workspace.check_lease()
    version = version.replace(staging=staging)
    report_files, files = report(version), {}
    for name in sorted([*version.files, *report_files], key=lambda name: name == GRAPH):  # The graph last.
        path, content = f"{STAGED}/{staging.id}/{name}", report_files.get(name) or version.files[name].read(workspace)
        (workspace / path).write(content)
        files[name] = StoredFile(path=path, size=len(content), digest=digest_of(content))
    version = version.replace(files=files)
    workspace.commit(STAGED_RECORD, version)
    prune(workspace, staging)
    return version


def withdraw(workspace: Workspace) -> None:
    """Removes the staged model, if there is one."""
    if (record := workspace / STAGED_RECORD).exists():
        workspace.check_lease()
        record.remove()
    prune(workspace, None)


def prune(workspace: Workspace, kept: Staging | None) -> None:
    """Removes the folders of all staged models but one. Users' own folders stay."""
    for folder in (workspace / STAGED).children():
        if re.fullmatch(ID_PATTERN, folder.name) and not (kept and folder.name == kept.id):
            workspace.check_lease()
            remove_model(folder)
