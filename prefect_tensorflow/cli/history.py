"""`prefect-tf history`: lists the published versions, the staged model, and the latest runs and experiments."""

import argparse
import math

from prefect_tensorflow.cli import console, startup
from prefect_tensorflow.cli.console import Outcome
from prefect_tensorflow.errors import UnreadableRecordError
from prefect_tensorflow.evaluation.changes import RowChoice
from prefect_tensorflow.experiments import summary
from prefect_tensorflow.experiments.results import ExperimentRecord
from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.history import EvaluationRecord, RunRecord
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.storage.workspace import Workspace

_TIME = "%Y-%m-%d %H:%M"
_VERSION_KEYS = {
    "published",
    "run",
    "restores",
    "metrics",
    "refit",
    "verdict",
    "override",
    "staging",
    "approval",
    "spec",
    "settings",
    "packages",
}
_TestSetNames = dict[str | None, str]
"""A short name for each test set, such as #2, by its fingerprint."""


def history(arguments: argparse.Namespace) -> Outcome:
    workspace = startup.open_run(arguments).workspace
    served = versions.served_numbers(workspace)
    published, unreadable = versions.read_all(workspace)
    staged, staging_problem = _staged(workspace)
    runs = RunRecord.latest(workspace, max(arguments.runs, 1))
    evaluations = EvaluationRecord.latest(workspace, max(arguments.runs, 1))
    experiments = ExperimentRecord.latest(workspace.for_experiments(), max(arguments.runs, 1))
    data = {
        "versions": [_version_as_data(version, workspace, served, evaluations) for version in published],
        "staged": _version_as_data(staged, workspace, served, evaluations) if staged else None,
        "unreadable": [
            *({"version": n, "state": _state(n, served), "reason": problem} for n, problem in unreadable.items()),
            *([{"version": None, "state": "staged", "reason": staging_problem}] if staging_problem else []),
        ],
        "runs": [_as_data(run) for run in runs],
        "experiments": [_as_data(each) | {"settings": each.setup.settings} for each in experiments],
    }
    of_experiments = [_experiments_table(experiments)] if experiments else []
    models = [*published, *([staged] if staged else [])]
    if not models and not data["unreadable"] and not runs:
        return data, "\n\n".join([f"No run has ended in {workspace.url} yet.", *of_experiments])

    fingerprints = [*map(_test_set_of, models), *(run.result.test_set for run in runs if run.result.test_set)]
    test_sets: _TestSetNames = {each: f"#{number}" for number, each in enumerate(dict.fromkeys(fingerprints), 1)}
    parts = [_versions_table(models, served, test_sets)]
    parts += [f"Version {number} ({_state(number, served)}): {problem}" for number, problem in unreadable.items()]
    if staging_problem:
        parts.append(f"The staged model: {staging_problem}")
    if evaluations:
        parts.append(_evaluations_table(evaluations))
    parts.append(_runs_table(runs, test_sets))
    hint = "--json adds each version's spec, files and report."
    if any(version.judged for version in models):
        hint = f"The score of a refitted version is that of its judged model, which had not seen the test rows.\n{hint}"
    if staged:
        hint = f"`prefect-tf promote` publishes the staged model.\n{hint}"
    if len(test_sets) > 1:
        hint = f"Scores are sure to compare only where the test set is the same.\n{hint}"
    return data, "\n\n".join([*parts, *of_experiments, hint])


def _staged(workspace: Workspace) -> tuple[Version | None, str | None]:
    """The staged model, or else what is wrong with its record, if anything."""
    try:
        return versions.staged(workspace), None
    except UnreadableRecordError as error:
        return None, str(error)


def _version_as_data(
    version: Version, workspace: Workspace, served: list[int], evaluations: list[EvaluationRecord]
) -> dict[str, object]:
    has_folder = version.staging or version.number in served
    report = version.report_in(workspace) if has_folder else workspace / version.report
    return {
        "version": version.number or None,
        "state": "staged" if version.staging else _state(version.number, served),
        **version.model_dump(mode="json", include=_VERSION_KEYS),
        "test_set": _test_set_of(version),
        "files": [file.model_dump() for file in version.card.files],
        "model": version.folder(workspace).url,
        "report": report.url,
        "evaluations": [_as_data(each) for each in evaluations if _is_of(each, version)],
    }


def _is_of(evaluation: EvaluationRecord, version: Version) -> bool:
    if version.staging:
        return not evaluation.result.version and evaluation.ended > version.staging.time
    return evaluation.result.version == version.number


def _test_set_of(version: Version) -> str:
    return RowChoice(version.as_judged().card, version.spec).name


def _as_data(record: RunRecord | EvaluationRecord | ExperimentRecord) -> dict[str, object]:
    return {**record.model_dump(mode="json", include={"id", "ended"}), **record.result.model_dump(mode="json")}


def _evaluations_table(evaluations: list[EvaluationRecord]) -> str:
    rows = (
        [
            each.result.version or "staged",
            f"{each.ended:{_TIME}}",
            _main_metric(each.result.metrics),
            _main_metric(each.result.published_metrics),
            each.result.status,
            _some_of([name.rpartition("/")[2] for name in each.result.files]),
        ]
        for each in sorted(evaluations, key=lambda each: each.result.version or math.inf)
    )
    return console.table(["version", "evaluated (UTC)", "score", "when published", "status", "files"], rows, 70)


def _experiments_table(experiments: list[ExperimentRecord]) -> str:
    return console.table(summary.HISTORY_HEADER, map(summary.history_row, experiments), cell_limit=160)


def _versions_table(models: list[Version], served: list[int], test_sets: _TestSetNames) -> str:
    has_approvals = any(version.approval or version.staging for version in models)
    rows = (
        [
            version.number or None,
            "staged" if version.staging else _state(version.number, served),
            f"{version.published:{_TIME}}" if version.published else None,
            _main_metric(version.metrics),
            test_sets[_test_set_of(version)],
            _training_files(version),
            f"rollback to {version.restores}" if version.restores else version.verdict,
            *([_approval(version)] if has_approvals else []),
        ]
        for version in models
    )
    header = ["version", "state", "published (UTC)", "score", "test set", "training files", "why"]
    return console.table([*header, "approval"] if has_approvals else header, rows, cell_limit=70)


def _approval(version: Version) -> str | None:
    if version.staging:
        return f"Waiting since {version.staging.time:{_TIME}} UTC."
    return version.approval.in_words if version.approval else None


def _runs_table(runs: list[RunRecord], test_sets: _TestSetNames) -> str:
    rows = (
        [
            f"{run.ended:{_TIME}}",
            run.result.status,
            run.result.version,
            _main_metric(run.result.metrics),
            test_sets.get(run.result.test_set),
            run.result.reason,
        ]
        for run in runs
    )
    return console.table(["run ended (UTC)", "status", "version", "score", "test set", "why"], rows, cell_limit=90)


def _state(number: int, served: list[int]) -> str:
    """Whether the version is current, kept or removed, given the rising numbers of those that are still stored."""
    if number in served[-1:]:
        return "current"
    return "kept" if number in served else "removed"


def _main_metric(metrics: dict[str, float | None]) -> str:
    """The name and value of the first metric, which is the main one."""
    return next((f"{name} {format_metric(value)}" for name, value in metrics.items()), "")


def _training_files(version: Version) -> str:
    files = [file for file in version.card.files if file.role == "train"]
    if version.spec.has_query:
        return _some_of([f"snapshot {file.digest[:8]}" for file in files])
    return _some_of([file.name.rpartition("/")[2] for file in files])


def _some_of(names: list[str]) -> str:
    """Lists up to two names. Of more, it gives the first, the last and their number."""
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} to {names[-1]} ({len(names)})"
