"""The step `export`. It has no entry of its own: the published and staged versions tell what it has done."""

import logging
from typing import Any

from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.evaluation.changes import recorded_settings, without_beam_options
from prefect_tensorflow.evaluation.report import document, opening
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.execution import progress
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry import publishing, versions
from prefect_tensorflow.registry.card import ASSETS, Candidate
from prefect_tensorflow.registry.publishing import ReportFiles
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.registry.versions import JudgedModel, Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.steps import staging
from prefect_tensorflow.steps.evaluate import evaluate, reconsider
from prefect_tensorflow.steps.refit import checked_refit, refit_training
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.steps.train import Placement, here, revisions_of
from prefect_tensorflow.storage.sources import without_queries
from prefect_tensorflow.storage.workspace import Workspace

log = logging.getLogger(__name__)


def export(run: Run, candidate: Candidate, evaluation: Evaluation, place: Placement = here) -> Version:
    """Does what the verdict says, and returns the version that is staged or else current afterwards.

    A candidate that is still to be refitted is so first, where `place` says. Raises `RejectedError` if the candidate
    is rejected.
    """
    if evaluation.candidate != candidate.identity:
        raise RejectedError("The evaluation is of another candidate. Evaluate this one before it is exported.")
    workspace, keep = run.workspace, run.spec.export.keep
    evaluation.require_pass()
    current = versions.current(workspace)
    is_done = current is not None and current.run == run.id  # An earlier attempt published it, and failed afterwards.
    is_verdict_fresh = run.statuses["evaluate"] in ("ran", "reused") and run.outputs.baseline == current
    if not is_done and not is_verdict_fresh:
        # In a flow of the user's own, each task is a run by itself, and much can happen between two of them.
        evaluation = evaluate(run, _dataset_of(evaluation, run), candidate, place)
        evaluation.require_pass()
    if current and (is_done or evaluation.verdict.action == "keep"):
        staging.withdraw(run, candidate)
        publishing.prune(workspace, keep)
        version = current
    else:
        version = _stage_or_publish(run, candidate, refit(run, candidate, evaluation, place))
    run.statuses["export"] = "ran" if version.run == run.id else "reused"
    run.outputs.export = version
    return version


def _stage_or_publish(run: Run, candidate: Candidate, evaluation: Evaluation) -> Version:
    version, report = version_of(run, candidate, evaluation), report_writer(run.spec.name, run.workspace)
    if run.spec.export.approval:
        return staging.stage(run, version, candidate, evaluation, report)
    staging.withdraw(run, candidate)  # First, so that no kill leaves an older model to be promoted over this one.
    with progress.running("export"):
        return publishing.publish(version, run.workspace, run.spec.export.keep, report)


def refit(run: Run, candidate: Candidate, evaluation: Evaluation, place: Placement = here) -> Evaluation:
    """Refits a candidate that this run has found fit to publish, and returns the evaluation that covers both models.

    The evaluation is returned as it is if no refit is due.
    """
    if evaluation.refit or evaluation.verdict.action != "publish" or not candidate.choices:
        return evaluation
    dataset = _dataset_of(evaluation, run)
    if (training := refit_training(run, dataset, candidate, place)) is None:
        return evaluation
    check = checked_refit(training, version_of(run, candidate, evaluation))
    return reconsider(run, dataset, candidate, evaluation, check)


def version_of(run: Run, candidate: Candidate, evaluation: Evaluation) -> Version:
    """Returns the record under which the candidate is published, with its refitted model if the verdict says so."""
    assert evaluation.report
    version = Version(
        run=run.id,
        candidate=candidate.identity,
        newest_candidate=candidate.identity,
        card=candidate.card,
        metrics=evaluation.metrics,
        shortfalls=evaluation.verdict.shortfalls,
        skill=evaluation.skill,
        moving_columns=evaluation.moving_columns,
        verdict=evaluation.verdict.reason,
        override=evaluation.verdict.override,
        report=evaluation.report.path,
        spec=RecordedSpec(recorded_settings(run.spec)),
        settings=without_queries(_effective_settings(run.spec, candidate)),
        packages=candidate.packages,
        revisions=revisions_of(candidate, run.workspace),
        entries=evaluation.entries,
        files=candidate.files,
        refit=evaluation.verdict.refit,
    )
    if not (evaluation.refit and version.refit and version.refit.is_published):
        return version
    model, judged = evaluation.refit.model, JudgedModel(card=candidate.card, files=candidate.files)
    entries = version.entries.replace(refit=model.entry)
    return version.replace(card=model.card, files=model.files, judged=judged, entries=entries)


def _dataset_of(evaluation: Evaluation, run: Run) -> Dataset:
    """Returns the dataset on which the candidate was judged."""
    dataset = Dataset.stored_in(evaluation.entries.preprocess, run.workspace)
    if dataset is None:
        raise RejectedError("The records of this evaluation are gone, so it cannot be checked. Run the flow again.")
    return dataset


def _effective_settings(spec: Spec, candidate: Candidate) -> dict[str, Any]:
    """Returns the whole spec, with the values that the run chose where it left a choice."""
    spec = spec.for_features(feature.type for feature in candidate.card.plan.features)
    if candidate.tuning:
        spec = spec.with_settings(candidate.tuning.best_trial.settings)
    return _merged(without_beam_options(spec).model_dump(mode="json"), candidate.chosen_settings)


def _merged(settings: Any, changes: Any) -> Any:
    """Returns the nested settings with the changes applied. Mappings are merged, and any other value is replaced."""
    if not (isinstance(settings, dict) and isinstance(changes, dict)):
        return changes
    return settings | {key: _merged(settings.get(key), change) for key, change in changes.items()}


def report_writer(name: str, workspace: Workspace) -> ReportFiles:
    """Returns the function that gives a version a report which states its number, or that it is staged."""

    def report_files(version: Version) -> dict[str, bytes]:
        page = workspace / version.report
        report = document.read_beside(page)
        if report is None:
            return {}
        contents = document.contents_of(opening.as_published(report.shareable(page.url), name, version))
        return {f"{ASSETS}/{file}": content for file, content in contents.items()}

    return report_files
