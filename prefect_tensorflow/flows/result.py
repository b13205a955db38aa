"""What a training run gives, and the record of it under `runs/`."""

from datetime import UTC, datetime
from typing import Literal, Self

from pydantic import BaseModel

from prefect_tensorflow.errors import BusyError, InvalidInputError, RejectedError, listed, quoted
from prefect_tensorflow.execution.runs import Run, StepStatus
from prefect_tensorflow.preprocessing.row_counts import RowCounts
from prefect_tensorflow.spec import STEPS, StepName
from prefect_tensorflow.storage.records import Document
from prefect_tensorflow.storage.workspace import Workspace

Status = Literal["published", "unchanged", "stopped", "skipped", "failed", "invalid", "rejected"]
_RUNS = "runs"


class FileCounts(BaseModel):
    processed: int = 0
    reused: int = 0


class RunResult(BaseModel):
    """How a training run ended. `prefect-tf run --json` prints it."""

    status: Status
    reason: str | None = None
    steps: dict[StepName, StepStatus] = dict.fromkeys(STEPS, "not_run")
    files: FileCounts = FileCounts()
    rows: RowCounts = RowCounts()
    metrics: dict[str, float | None] = {}
    """Of the candidate on the test split; None where undefined."""
    version: int | None = None
    """The version that the run published, or found current and left so."""
    model: str | None = None
    report: str | None = None
    rejects: str | None = None
    """The file that lists the bad rows."""
    task: str | None = None
    features: dict[str, list[str]] = {}
    """The columns in use, by feature type."""
    notes: list[str] = []
    """What was guessed or left out, and the warnings of data checks."""

    @classmethod
    def of(cls, run: Run | None, error: BaseException | None = None) -> Self:
        result = cls(status=_status(run, error), reason=str(error) if error else None)
        if run is None:
            return result
        result.steps = dict(run.statuses)
        if dataset := run.outputs.get("preprocess"):
            processed = 0 if run.statuses["preprocess"] == "reused" else dataset.files_processed
            result.files = FileCounts(processed=processed, reused=len(dataset.files) - processed)
            result.rows, result.task = dataset.rows, dataset.layout.task
            result.rejects = dataset.rejects and (run.workspace / dataset.rejects.path).url
            result.notes = list(dataset.notes)
            if unusable := [name for name in dataset.survey.unusable if name not in run.spec.ignore]:
                result.notes.append(f"Left out, as no type can hold their values: {listed(unusable)}.")
        if validation := run.outputs.get("validate"):
            for feature in validation.plan.features:
                result.features.setdefault(feature.type, []).append(feature.column)
            advice = (
                "List it under ignore."
                if run.spec.sequence_task
                else "List it under features to use it, or under ignore."
            )
            result.notes += [
                f"{quoted(n)} is left out: it {why}. {advice}" for n, why in validation.plan.left_out.items()
            ]
            result.notes += [finding.message for finding in validation.findings if finding.action == "warn"]
        if evaluation := run.outputs.get("evaluate"):
            result.metrics, result.reason = evaluation.metrics, result.reason or evaluation.verdict.reason
            if evaluation.skill is not None and evaluation.skill <= 0:
                result.notes.append("On the test rows, the model is no better than a guess that ignores its input.")
        if (judged := evaluation or validation) and judged.report:
            result.report = (run.workspace / judged.report.path).url
        if version := run.outputs.get("export"):
            result.version, result.model = version.number, version.folder(run.workspace).url
            if version.candidate != run.outputs["train"].identity:
                result.reason = "These data and settings gave a model that was rolled back. --force export undoes that."
                result.metrics, result.report = version.metrics, (run.workspace / version.report).url
            elif result.status == "unchanged":
                result.reason = "The data and settings give the current model."
        return result


class RunRecord(Document):
    id: str
    ended: datetime
    result: RunResult


def record(run: Run, result: RunResult) -> None:
    """Needs no lease, since no other run writes this file."""
    document = RunRecord(id=run.id, ended=datetime.now(UTC), result=result)
    (run.workspace / _RUNS / f"{run.id}.json").write(document.encoded())


def recorded_runs(workspace: Workspace, limit: int) -> list[RunRecord]:
    """The latest, oldest first."""
    files = [file for file in (workspace / _RUNS).children() if file.name.endswith(".json")]
    return [document for file in files[-limit:] if (document := RunRecord.read(file))]


def _status(run: Run | None, error: BaseException | None) -> Status:
    if error is not None or run is None:
        kinds: dict[type, Status] = {InvalidInputError: "invalid", RejectedError: "rejected", BusyError: "skipped"}
        return next((status for kind, status in kinds.items() if isinstance(error, kind)), "failed")
    return "published" if run.statuses["export"] == "ran" else "unchanged" if "export" in run.outputs else "stopped"
