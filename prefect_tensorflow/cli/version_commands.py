"""The commands that look after published versions: `report`, `rollback` and `clean`."""

import argparse
import logging
import os
import sys
import tempfile
import webbrowser
from pathlib import Path

from prefect_tensorflow.cli import startup
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.errors import BusyError, InvalidSpecError, PrefectTensorFlowError, StepFailedError
from prefect_tensorflow.registry import cleaning, publishing, versions
from prefect_tensorflow.registry.history import RunRecord
from prefect_tensorflow.steps import registration
from prefect_tensorflow.steps.export import report_writer
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.locations import Location

log = logging.getLogger(__name__)


def report(arguments: argparse.Namespace) -> Outcome:
    """Says where a version's report is, and opens it if there is a browser."""
    workspace, number = startup.open_run(arguments).workspace, arguments.version
    last_run = next((run.result for run in RunRecord.latest(workspace, 1)), None)
    rejected = last_run.report if last_run and last_run.status == "rejected" and number is None else None
    has_versions = bool(versions.served_numbers(workspace))
    if rejected and not has_versions:
        file, text = workspace.locate(rejected), f"Nothing is published. The report of the rejected run: {rejected}"
    else:
        is_only_staged = number is None and not has_versions and versions.staged(workspace)
        version = versions.kept(workspace, "staged" if is_only_staged else number)
        file, number = version.report_in(workspace), version.number or None
        text = f"The report of {version.title}: {file.url}"
        if rejected:
            text += f"\nThe latest run was rejected, and has its own: {rejected}"
    if not file.exists():
        raise InvalidSpecError(f"{file.url} is gone. `prefect-tf run --force evaluate` writes a new report.")
    # Without a display, Python would start a text browser inside this terminal.
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    if has_display and sys.stderr.isatty() and not arguments.json:
        webbrowser.open(_local_copy(file).as_uri())
    return {"version": number, "report": file.url, "rejected_run": rejected}, text


def _local_copy(file: Location) -> Path:
    if file.is_local:
        return Path(file.path)
    copy = Path(tempfile.mkdtemp(prefix="report-"), "report.html")
    copy.write_bytes(file.read())
    return copy


def rollback(arguments: argparse.Namespace) -> Outcome:
    """Makes an earlier version current."""
    run = startup.open_run(arguments)
    try:
        with run.writing():
            wanted = arguments.to if arguments.version is None else arguments.version
            report_files = report_writer(run.spec.name, run.workspace)
            version = publishing.roll_back(run.workspace, wanted, run.id, run.spec.export.keep, report_files)
            _register_or_warn(run)
    except BusyError as error:  # Unlike a skipped run, a rollback that did not happen is a failure.
        raise StepFailedError(f"{error} Cancel it or wait, and roll back then.") from None
    model = version.folder(run.workspace).url
    data = {"version": version.number, "restores": version.restores, "model": model}
    return data, f"Version {version.restores} is current again, as version {version.number}: {model}"


def _register_or_warn(run: Run) -> None:
    """Tells MLflow of the rollback, in one attempt. A rollback is often urgent, and needs no Prefect to retry it."""
    if run.spec.export.mlflow is None:
        return
    try:
        registration.register(run)
    except (PrefectTensorFlowError, OSError) as error:
        log.warning("%s", registration.warning_after(error))


def clean(arguments: argparse.Namespace) -> Outcome:
    """Frees storage that no kept version needs."""
    sizes = cleaning.clean(startup.open_run(arguments), arguments.dry_run)
    total = f"{len(sizes):,} files, {sum(sizes.values()) / 1e6:,.1f} MB."
    text = "\n".join([*sizes, f"Would remove {total}"]) if arguments.dry_run else f"Removed {total}"
    return {"dry_run": arguments.dry_run, "files": list(sizes), "bytes": sum(sizes.values())}, text
