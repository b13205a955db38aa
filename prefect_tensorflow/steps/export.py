"""The step `export`. It has no entry of its own: the published versions tell what it has done."""

import logging
from typing import Any

from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.evaluation.changes import recorded_settings, without_beam_options
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.runs import Run
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.serving import versions
from prefect_tensorflow.serving.candidates import Candidate
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps.evaluate import evaluate
from prefect_tensorflow.steps.report import naming_its_version, store_report
from prefect_tensorflow.steps.stored_stops import require_no_stored_stop
from prefect_tensorflow.storage import entries
from prefect_tensorflow.storage.entries import DamagedFileError, in_parallel
from prefect_tensorflow.storage.sources import without_queries

log = logging.getLogger(__name__)


def export(run: Run, candidate: Candidate, evaluation: Evaluation) -> Version:
    """Publishes the candidate if it is new, and returns the version that is current afterwards.

    Raises `RejectedError` if the candidate did not pass.
    """
    if evaluation.candidate != candidate.identity:
        raise RejectedError("The evaluation is of another candidate. Evaluate this one before it is exported.")
    workspace, keep = run.workspace, run.spec.export.keep
    current = versions.current(workspace)
    evaluation = _with_report(run, evaluation, current)
    evaluation.require_pass()
    # In a flow of the user's own, steps may be left out, and another run may have published between two tasks.
    if "validate" not in run.outputs:
        require_no_stored_stop(run, _dataset_of(evaluation, run))
    if not evaluation.applies_to(current, run.is_forced("export")):
        log.info("export: the current model has changed since the evaluation, so the candidate is judged again.")
        evaluation = _with_report(run, evaluate(run, _dataset_of(evaluation, run), candidate), current)
        evaluation.require_pass()
    if current and (evaluation.verdict.keeps_current or _keeps_current_version(current, candidate, run)):
        versions.prune(workspace, keep)
    else:
        assert evaluation.report
        version = Version(
            run=run.id,
            candidate=candidate.identity,
            newest_candidate=candidate.identity,
            card=candidate.card,
            metrics=evaluation.metrics,
            skill=evaluation.skill,
            beats_guess=evaluation.beats_guess,
            moving_columns=evaluation.moving_columns,
            verdict=evaluation.verdict.reason,
            override=evaluation.verdict.override,
            report=evaluation.report.path,
            spec=recorded_settings(run.spec),
            settings=without_queries(_effective_settings(run.spec, candidate)),
            packages=candidate.packages,
            entries=evaluation.entries,
            files=candidate.files,
        )
        with progress.running("export"):
            current = versions.publish(version, workspace, keep, naming_its_version(run.spec.name, workspace))
    run.statuses["export"] = "ran" if current.run == run.id else "reused"
    run.outputs["export"] = current
    return current


def _with_report(run: Run, evaluation: Evaluation, current: Version | None) -> Evaluation:
    if evaluation.report_body:
        page = store_report(run, _dataset_of(evaluation, run), evaluation.report_body, evaluation.verdict, current)
        evaluation = run.outputs["evaluate"] = evaluation.replace(report=page)
    return evaluation


def _dataset_of(evaluation: Evaluation, run: Run) -> Dataset:
    """The dataset on which the candidate was judged."""
    entry = next(entry for entry in evaluation.entries if entry.startswith(f"{entries.FOLDER}/preprocess/"))
    if not (dataset := Dataset.stored_in(entry, run.workspace)):
        raise RejectedError("The records of this evaluation are gone, so it cannot be checked. Run the flow again.")
    return dataset


def _keeps_current_version(current: Version, candidate: Candidate, run: Run) -> bool:
    """Whether there is nothing to publish, as the candidate is published and undamaged, or was rolled back."""
    if current.run == run.id:  # An earlier attempt published it, and failed afterwards.
        return True
    if run.is_forced("export") or not current.stands_for(candidate.identity):
        return False
    try:
        in_parallel(run.workspace.folder, lambda file: file.verify(run.workspace), list(current.files.values()))
    except DamagedFileError as damage:
        # After a rollback the candidate is another model, and no repair.
        is_same = current.candidate == candidate.identity
        log.warning("%s. %s", damage, "The model is published again." if is_same else "Roll back to a sound version.")
        return not is_same
    return True


def _effective_settings(spec: Spec, candidate: Candidate) -> dict[str, Any]:
    """The whole spec, with the values that the run chose where it left a choice."""
    spec = spec.for_features(feature.type for feature in candidate.card.plan.features)
    if candidate.tuning:
        spec = spec.with_settings(candidate.tuning.best_trial.settings)
    return _merged(without_beam_options(spec).model_dump(mode="json"), candidate.chosen_settings)


def _merged(settings: Any, changes: Any) -> Any:
    """The nested settings with the changes applied. Mappings are merged, and any other value is replaced."""
    if not (isinstance(settings, dict) and isinstance(changes, dict)):
        return changes
    return settings | {key: _merged(settings.get(key), change) for key, change in changes.items()}
