"""Frees storage that no kept version, and no run that could still resume, has a use for."""

import contextlib
import errno
import logging
import os
import posixpath
import re
from collections.abc import Container
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from prefect_tensorflow.errors import BusyError
from prefect_tensorflow.execution.runs import LatestEntry, RunContext, latest_path
from prefect_tensorflow.reading import frames
from prefect_tensorflow.registry import staging, upgrade, versions
from prefect_tensorflow.spec import STEPS
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.storage import lease
from prefect_tensorflow.storage.entries import MANIFEST, NAMES, Manifest, in_parallel, mark_of
from prefect_tensorflow.storage.workspace import COPIES, EXPERIMENTS, Workspace

PREDICTING = "predicting"
"""The folder in which `predict` and `evaluate` keep their work, which they remove unless they are killed."""
_ENTRY = r"steps/(?P<kind>[a-z_]+)/[0-9a-f]{24}(/([a-z]+\d+-)?\d+)?"
_ATTEMPT_FILE = re.compile(rf"{_ENTRY}/[0-9a-f]{{12}}/(?P<name>.+)")
# What the product writes outside of attempts: manifests, staged models, logs, and files that a kill left half written.
_REMOVABLE = re.compile(
    rf"{_ENTRY}/{re.escape(MANIFEST)}"
    rf"|{versions.STAGED}/{staging.ID_PATTERN}/.+"
    r"|logs/[0-9a-f]{24}/events\.out\.tfevents\.\d{10}"
    rf"|(steps|logs|versions|schemas|{versions.CANDIDATES}|{COPIES}|{NAMES})/(.*/)?\.[0-9a-f]{{32}}\.partial"
)
_PREDICTION = rf"{PREDICTING}/[\dT]+-[0-9a-f]{{4}}"
# These are written without the lease, so only their age shows that nobody is using them.
_REMOVABLE_WHEN_OLD = re.compile(
    rf"({frames.FOLDER}|{_PREDICTION})/\d{{5}}-[0-9a-f]{{24}}\.parquet|{_PREDICTION}/(\d+\.(arrow|json)|tables/.+)"
)
_MIN_AGE = timedelta(days=7)
_REMOTE_REMOVALS_PER_CHECK = 64

log = logging.getLogger(__name__)


def clean(run: RunContext, dry_run: bool) -> dict[str, int]:
    """Removes the files that are not needed, and returns the size of each. A dry run only returns them.

    Raises `BusyError` while a run is writing. The files of experiments are left alone while one of those is.
    """
    removed = _clean_workspace(run, dry_run)
    of_experiments = replace(run, workspace=run.workspace.for_experiments())
    if lease.latest_number(of_experiments.workspace / lease.FOLDER):
        try:
            removed |= {f"{EXPERIMENTS}/{path}": n for path, n in _clean_workspace(of_experiments, dry_run).items()}
        except BusyError:
            log.warning("An experiment is running, so the files of experiments are left for the next cleaning.")
    return removed


def _clean_workspace(run: RunContext, dry_run: bool) -> dict[str, int]:
    if dry_run:
        return _unneeded_files(run)
    last_lease = lease.latest_number(run.workspace / lease.FOLDER)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(run.writing())
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # No run is writing, and there is no room for a lease. The last one's number serves in its place: a run
            # that starts meanwhile takes a higher one, which stops the cleaning.
            run.workspace = run.workspace.replace(lease_number=last_lease)
        unneeded = _unneeded_files(run)
        _remove(run.workspace, list(unneeded))
    return unneeded


def _unneeded_files(run: RunContext) -> dict[str, int]:
    """Returns the size of each file that the product wrote and no longer needs."""
    files = run.workspace.folder.files()
    needed = _needed_paths(run, list(files))
    return {
        path: info["size"]
        for path, info in files.items()
        if path not in needed
        and (_is_ours(path, files) or (_REMOVABLE_WHEN_OLD.fullmatch(path) and _is_old(path, run.workspace)))
    }


def _is_ours(path: str, paths: Container[str]) -> bool:
    """Whether the product wrote the file, given the paths of all files in the workspace."""
    if (file := _ATTEMPT_FILE.fullmatch(path)) and mark_of(file["kind"], file["name"]) in paths:
        return True
    return bool(_REMOVABLE.fullmatch(path) or upgrade.is_unmarked_file(path))


def _remove(workspace: Workspace, paths: list[str]) -> None:
    # Manifests first, so that an interruption leaves none that names a missing file.
    manifests = [path for path in paths if path.endswith(MANIFEST)]
    others = [path for path in paths if not path.endswith(MANIFEST)]
    step = 1 if workspace.folder.is_local else _REMOTE_REMOVALS_PER_CHECK
    for group in (manifests, others):
        for start in range(0, len(group), step):
            workspace.check_lease()
            in_parallel(workspace.folder, lambda path: (workspace / path).remove(), group[start : start + step])
    if workspace.folder.is_local:
        for folder in {(workspace / path).parent.path for path in paths}:
            # It stops at the first folder that is not empty, which the workspace's is: it holds the lease.
            with contextlib.suppress(OSError):
                os.removedirs(folder)


def _needed_paths(run: RunContext, paths: list[str]) -> set[str]:
    """Returns the paths that a kept or staged model or a step's latest result uses, directly or through others."""
    workspace = run.workspace
    # All are read, so that one of a newer format stops the cleaning before anything is removed.
    entries = [path.removesuffix(f"/{MANIFEST}") for path in paths if re.fullmatch(f"{_ENTRY}/{MANIFEST}", path)]
    read = in_parallel(workspace.folder, lambda entry: Manifest.read(workspace / entry / MANIFEST), entries)
    manifests = dict(zip(entries, read, strict=True))
    served = [versions.read(workspace, number) for number in versions.served_numbers(workspace)]
    if staged := versions.staged(workspace):
        served.append(staged)

    # A rollback writes its report from the files that `evaluate` stored, even if that step was done again since.
    report_folders = {posixpath.dirname(version.report) for version in served}
    needed = {path for path in paths if posixpath.dirname(path) in report_folders}
    needed |= {file.path for version in served if version.judged for file in version.judged.files.values()}
    wanted = [entry for version in served for entry in version.entries.paths] + _latest_work(workspace, entries)
    if staged and staged.staging:
        needed |= {file.path for file in staged.files.values()}
        wanted.append(staging.entry_of(staged.staging, workspace).path)
    while wanted:
        entry = wanted.pop()
        if entry.startswith("logs/"):
            needed.update(path for path in paths if path.startswith(f"{entry}/"))
        elif manifest := manifests.pop(entry, None):
            needed.update([f"{entry}/{MANIFEST}", *(file.path for file in manifest.files)])
            wanted += manifest.uses
    # Source files can lie in the workspace too, as the tables that `spec_for` stores do.
    urls = {url for split in SPLITS for url in getattr(run.spec.data, split) or ()}
    urls.update(file.name for version in served for file in version.card.files)
    return needed | {url.removeprefix(f"{workspace.folder.url}/") for url in urls}


def _latest_work(workspace: Workspace, entries: list[str]) -> list[str]:
    """Returns the entries and the logs that the latest run used, or that it would resume from."""
    further = ("series", "refit", "refit_check", "backtests", "backtest", "report", "experiment")
    kinds = (*STEPS, *further, "checkpoints", "trials")
    latest = {kind: found.entry for kind in kinds if (found := LatestEntry.read(workspace / latest_path(kind)))}
    # A training resumes from any of its checkpoints, and a search from all its trials.
    folders = {kind: posixpath.dirname(latest[kind]) for kind in ("checkpoints", "trials") if kind in latest}
    kept_folders = {"steps/plugins", *folders.values()}
    work = [*latest.values(), *(entry for entry in entries if posixpath.dirname(entry) in kept_folders)]
    if "checkpoints" in folders:
        work.append(f"logs/{posixpath.basename(folders['checkpoints'])}")
    return work


def _is_old(path: str, workspace: Workspace) -> bool:
    """Whether the file is older than `_MIN_AGE`. It is not if its store cannot tell."""
    file = workspace / path
    with contextlib.suppress(NotImplementedError, FileNotFoundError):
        return datetime.now(UTC) - file.fs.modified(file.path).replace(tzinfo=UTC) > _MIN_AGE
    return False
