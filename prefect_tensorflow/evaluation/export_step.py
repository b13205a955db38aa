"""The step `export`. It has no entry of its own: the published versions tell what it has done."""

import logging
from typing import Any

from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.execution.runs import Run
from prefect_tensorflow.serving import versions
from prefect_tensorflow.serving.candidates import Candidate
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.storage.entries import DamagedFileError, in_parallel
from prefect_tensorflow.storage.records import plain
from prefect_tensorflow.storage.sources import without_query

log = logging.getLogger(__name__)


def export(run: Run, candidate: Candidate, evaluation: Evaluation) -> Version:
    """The version that is current afterwards. Raises `RejectedError` if the candidate did not pass."""
    evaluation.require_pass()
    if evaluation.candidate != candidate.identity:
        raise RejectedError("The evaluation is of another candidate. Evaluate this one before it is exported.")
    workspace, keep = run.workspace, run.spec.export.keep
    current = versions.current(workspace)
    is_own = current is not None and current.run == run.id  # An earlier attempt published it, and failed afterwards.
    if current and (
        is_own or (current.settles(candidate.identity) and not run.is_forced("export") and _is_sound(current, run))
    ):
        versions.prune(workspace, keep)
    else:
        log.info("export: running")
        assert evaluation.report
        version = Version(
            run=run.id,
            candidate=candidate.identity,
            newest_candidate=candidate.identity,
            card=candidate.card,
            metrics=evaluation.metrics,
            skill=evaluation.skill,
            moving_columns=evaluation.moving_columns,
            verdict=evaluation.verdict.reason,
            override=evaluation.verdict.override,
            report=evaluation.report.path,
            spec=_recorded(run.spec),
            entries=evaluation.entries,
            files=candidate.files,
        )
        current = versions.publish(version, workspace, keep)
    run.statuses["export"] = "ran" if current.run == run.id else "reused"
    run.outputs["export"] = current
    return current


def _is_sound(current: Version, run: Run) -> bool:
    try:
        in_parallel(run.workspace.folder, lambda file: file.verify(run.workspace), list(current.files.values()))
    except DamagedFileError as damage:
        log.warning("%s, so the model is published again.", damage)
        return False
    return True


def _recorded(spec: Spec) -> dict[str, Any]:
    """Without what may hold a token: Beam's options, and the queries of URLs."""
    recorded = plain(spec.model_copy(update={"beam": spec.beam.model_copy(update={"options": {}})}))
    for key in (*SPLITS, "exclude"):
        if patterns := recorded["data"].get(key):
            recorded["data"][key] = [without_query(pattern) for pattern in patterns]
    return recorded
