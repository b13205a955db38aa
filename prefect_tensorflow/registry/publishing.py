"""Publishing a version, rolling back to an earlier one, and removing old ones.

A writer claims a number by creating the record's second copy, which only one can do and which outlives the version.
So no two writers share a folder, and no number is given twice.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from prefect_tensorflow.errors import InvalidSpecError, LeaseError, StepFailedError
from prefect_tensorflow.registry.card import GRAPH
from prefect_tensorflow.registry.versions import (
    CANDIDATES,
    MODELS,
    RECORDS,
    Version,
    is_ours,
    numbers_in,
    record_path,
    recorded,
    second_copy,
    served_numbers,
)
from prefect_tensorflow.storage.entries import Entry, StoredFile
from prefect_tensorflow.storage.locations import Location
from prefect_tensorflow.storage.records import digest_of
from prefect_tensorflow.storage.workspace import Workspace

ReportFiles = Callable[[Version], dict[str, bytes]]
"""Writes the report of a version whose number has just become known. It returns the files by their paths."""


def publish(version: Version, workspace: Workspace, keep: int, report: ReportFiles | None = None) -> Version:
    """Copies `version.files` to a new number, and adds its report. No server loads the copy before it is whole."""
    workspace.check_lease()
    place = _publish_by_rename if workspace.folder.is_local else _publish_in_place
    published = place(version, workspace, report)
    prune(workspace, keep)
    return published


def prune(workspace: Workspace, keep: int) -> None:
    """Removes all but the newest `keep` versions, and unfinished ones below the current. Users' own folders stay."""
    newest = served_numbers(workspace)[-keep:]
    for number in numbers_in(workspace / MODELS):
        if number < max(newest, default=0) and number not in newest and is_ours(workspace, number):
            workspace.check_lease()
            remove_model(workspace / MODELS / str(number))


def roll_back(
    workspace: Workspace, number: int | None, run: str, keep: int, report: ReportFiles | None = None
) -> Version:
    """Publishes an earlier version anew: by default the newest one older than the current model.

    It also gets past a current version whose record cannot be read.
    """
    if not (served := served_numbers(workspace)):
        raise InvalidSpecError(f"{workspace.url} has no published model to roll back from.")
    stored = {version.number: version for version in recorded(workspace) if version.number in served}
    latest = stored.pop(served[-1], None)
    # After a rollback, a second one goes back from the version that the first restored.
    origin = latest.restores if latest and latest.restores else served[-1]
    earlier = [n for n in stored if n < origin]
    if number is None and not earlier:
        raise InvalidSpecError(f"No version older than {origin} is kept. See export.keep.")
    number = earlier[-1] if number is None else number
    if number not in stored:
        choices = ", ".join(map(str, stored)) or "none"
        raise InvalidSpecError(f"Version {number} is current, or is not kept. Versions to roll back to: {choices}.")
    newest_candidate = (latest or second_copy(workspace, served[-1]) or stored[number]).newest_candidate
    restored = stored[number].replace(
        run=run, restores=stored[number].restores or number, newest_candidate=newest_candidate, shortfalls={}
    )
    return publish(restored, workspace, keep, report)


def _publish_by_rename(version: Version, workspace: Workspace, report: ReportFiles | None) -> Version:
    """On a local disk, gathers the files in a folder of this attempt's own, which then appears at once."""
    attempt = Entry(workspace=workspace, kind="export", inputs={}).attempt()
    for path in sorted(version.files, key=lambda path: path == GRAPH):  # The graph last.
        attempt.write(path, version.files[path].read(workspace))
    published, report_files = _claim(version, workspace, report)
    try:
        for path, content in report_files.items():
            attempt.write(path, content)
        _record(published, workspace)
    except OSError:
        # No server has seen the number and this writer is done with it, so a retry may have it.
        workspace.copy_of(record_path(published.number)).remove()
        raise
    (workspace / attempt.path).move_to(published.folder(workspace))
    return published


def _publish_in_place(version: Version, workspace: Workspace, report: ReportFiles | None) -> Version:
    """On a store that cannot rename, writes the graph last, since a version loads only once this file exists."""
    published, report_files = _claim(version, workspace, report)
    folder = published.folder(workspace)
    for path in published.files:
        if path != GRAPH:
            (folder / path).write(report_files.get(path) or version.files[path].read(workspace))
    graph = version.files[GRAPH].read(workspace)
    _record(published, workspace)
    (folder / GRAPH).write(graph)
    try:
        workspace.check_lease()
    except LeaseError:
        # The run that took over may have pruned the other files as unfinished, before the graph arrived.
        if not folder.files().keys() >= published.files.keys():
            remove_model(folder)
        raise
    return published


def _claim(version: Version, workspace: Workspace, report: ReportFiles | None) -> tuple[Version, dict[str, bytes]]:
    """Claims a number above all that were ever used. Returns the version with that number, and its report's files."""
    workspace.check_lease()
    folders = (workspace / MODELS, workspace / RECORDS, workspace.copy_of(RECORDS))
    number = max((n for folder in folders for n in numbers_in(folder)), default=0) + 1
    report_files = report(version.replace(number=number)) if report else {}
    files = version.files | {
        path: StoredFile(path=path, size=len(content), digest=digest_of(content))
        for path, content in report_files.items()
    }
    files = {path: file.replace(path=f"{MODELS}/{number}/{path}", stamp=None) for path, file in files.items()}
    claimed = version.replace(number=number, published=datetime.now(UTC), files=files)
    is_claimed = workspace.copy_of(record_path(number)).create(claimed.encoded())
    # Checked after the claim, so that a run which takes over later is sure to get a higher number.
    workspace.check_lease()
    if not is_claimed:
        raise StepFailedError(f"Another writer has just claimed version {number} in {workspace.url}.")
    return claimed, report_files


def _record(version: Version, workspace: Workspace) -> None:
    """Writes the record of a claimed version, as the last step before a server can load it."""
    workspace.check_lease()
    (workspace / CANDIDATES / version.candidate / str(version.number)).create(b"")
    file = workspace / record_path(version.number)
    if not file.create(version.encoded()):
        raise StepFailedError(f"Another writer has just written {file.url}.")


def remove_model(folder: Location) -> None:
    """Removes a model's folder, and its graph first, so that no server tries to load half of it."""
    (folder / GRAPH).remove()
    folder.remove()
