"""The record of each training run that ended, and of each evaluation of a published version."""

import logging
from datetime import UTC, datetime
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from prefect_tensorflow.execution.runs import RunContext
from prefect_tensorflow.results import EvaluationResult, RunResult
from prefect_tensorflow.storage.records import CacheDocument
from prefect_tensorflow.storage.workspace import Workspace

EVALUATIONS = "evaluations"

log = logging.getLogger(__name__)


class HistoryRecord(CacheDocument):
    """One item that `prefect-tf history` lists. No run depends on it."""

    folder: ClassVar[str]

    id: str
    ended: datetime

    @classmethod
    def add(cls, run: RunContext, result: BaseModel, **fields: Any) -> Self:
        """Records a run that has just ended. This needs no lease, since no other run writes that file."""
        record = cls.model_validate({"id": run.id, "ended": datetime.now(UTC), "result": result, **fields})
        (run.workspace / cls.folder / f"{run.id}.json").write(record.encoded())
        return record

    @classmethod
    def latest(cls, workspace: Workspace, limit: int) -> list[Self]:
        """Returns the last `limit` records, oldest first. A damaged one is skipped with a warning."""
        files = [file for file in (workspace / cls.folder).children() if file.name.endswith(".json")]
        records = []
        for file in files[-limit:]:
            if record := cls.read(file):
                records.append(record)
            else:
                log.warning("%s is damaged, so the history lacks that run.", file.url)
        return records


class RunRecord(HistoryRecord):
    """A training run that ended."""

    folder = "runs"

    result: RunResult


class EvaluationRecord(HistoryRecord):
    """An evaluation of a published version. Its report lies beside it."""

    folder = EVALUATIONS

    result: EvaluationResult
