"""The command `promote`, which publishes the staged model. It reads no source file, and trains nothing."""

import dataclasses
import logging
from datetime import UTC, datetime
from typing import Any

from prefect_tensorflow.errors import InvalidSpecError, RejectedError, listed, quoted
from prefect_tensorflow.evaluation.changes import recorded_settings
from prefect_tensorflow.execution import progress
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.preprocessing import views
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry import publishing, staging, versions
from prefect_tensorflow.registry.card import is_report_file
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.registry.versions import Approval, Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.steps.evaluate import evaluate, reconsider
from prefect_tensorflow.steps.export import report_writer, version_of
from prefect_tensorflow.steps.refit import check_refitted
from prefect_tensorflow.steps.runs import Backtests, Outputs, Run
from prefect_tensorflow.steps.staging import StagedWork
from prefect_tensorflow.steps.validate import as_of_version
from prefect_tensorflow.validation.requirements import require_learnable

_STAGE_ANEW = "`prefect-tf run` stages a model anew."

log = logging.getLogger(__name__)


def promote(run: Run, reason: str | None = None, model: str | None = None) -> Version:
    """Publishes the staged model with a record of its approval, and returns the version that is current afterwards.

    If the current version or the gates have changed since it was staged, it is judged again first, which may raise
    `RejectedError`. `model` is the folder in which the user expects the staged model, or that folder's name.
    """
    workspace = run.workspace
    current = versions.current(workspace)
    if current is None or current.run != run.id:  # Otherwise an earlier attempt published it, and failed afterwards.
        run.outputs.baseline = current
        current = _publish(run, _staged_model(run, current, model), current, reason)
    staging.withdraw(workspace)
    publishing.prune(workspace, run.spec.export.keep)
    run.statuses["export"] = "ran" if current.run == run.id else "reused"
    run.outputs.export = current
    return current


def _staged_model(run: Run, current: Version | None, expected: str | None) -> Version:
    """Returns the staged model. Raises if there is none, or if it is another than the user has looked at."""
    if (staged := versions.staged(run.workspace)) is None:
        facts = [f"Nothing is staged in {run.workspace.url}."]
        if current and current.approval and not current.restores:
            facts.append(f"Version {current.number} was promoted at {current.approval.time:%Y-%m-%d %H:%M} UTC.")
        raise InvalidSpecError(" ".join([*facts, "With export.approval, a run stages a new model that passes."]))
    folder = staged.folder(run.workspace)
    if expected is not None and (name := expected.rstrip("/").rpartition("/")[2]) != folder.name:
        raise InvalidSpecError(
            f"model: the staged model is {folder.url}, and not {quoted(name)}. A newer one may have replaced that. "
            "Read its report with `prefect-tf report SPEC staged`, and promote it then."
        )
    return staged


def _publish(run: Run, staged: Version, current: Version | None, reason: str | None) -> Version:
    """Publishes the staged model if its verdict still holds, and returns the version that is current afterwards."""
    assert staged.staging
    workspace, change = run.workspace, _change_since(staged, current, run.spec)
    version = _judged_again(run, staged, current, change) if change else staged
    if version is None:
        assert current
        return current
    approval = Approval(
        time=datetime.now(UTC),
        reason=(reason or "").strip() or None,
        staging=staged.staging,
        staged_by=staged.run,
        was_judged_again=change is not None,
    )
    files = {name: file for name, file in staged.with_intact_files(workspace).files.items() if not is_report_file(name)}
    version = version.replace(run=run.id, files=files, staging=None, approval=approval)
    with progress.running("export"):
        return publishing.publish(version, workspace, run.spec.export.keep, report_writer(run.spec.name, workspace))


def _change_since(staged: Version, current: Version | None, spec: Spec) -> str | None:
    """Returns what has changed since the staged model got its verdict, or None if that still holds."""
    assert staged.staging
    if staged.staging.baseline != (current.number if current else None):
        return "the current version has changed"
    if _judging(staged.spec) != _judging(RecordedSpec(recorded_settings(spec))):
        return "the settings under evaluate have changed"
    return None


def _judging(spec: RecordedSpec) -> dict[str, Any]:
    """Returns the settings that a promotion can apply. Other backtests would take other trainings."""
    return {key: value for key, value in spec.judging.items() if key != "backtests"}


def _judged_again(run: Run, staged: Version, current: Version | None, change: str) -> Version | None:
    """Returns the staged model's record with a new verdict, or None if it has become the current model meanwhile."""
    log.info("The staged model is judged again, since %s.", change)
    work, dataset = _stored_work(run, staged, change)
    validation = as_of_version(current, work.validation) if work.validation else None
    judge = dataclasses.replace(
        run,
        spec=_spec_for_judging(staged, run.spec),
        force="export" if work.is_forced else None,
        outputs=Outputs(validate=validation, backtests=Backtests(work.backtests, [])),
    )
    _require_applicable_gates(judge, staged, dataset)
    evaluation = evaluate(judge, dataset, work.candidate)
    if work.refitted and evaluation.verdict.action == "publish":
        judged = version_of(judge, work.candidate, evaluation)
        check = check_refitted(judge, dataset, views.for_refit(dataset), work.refitted, judged)
        evaluation = reconsider(judge, dataset, work.candidate, evaluation, check)
    run.outputs.evaluate = evaluation
    run.notes = [f"It was judged again, since {change}."]

    evaluation.require_pass()
    if not evaluation.verdict.passed:  # It was rolled back or replaced, which a run would only leave as it is.
        raise RejectedError(evaluation.verdict.reason)
    if evaluation.verdict.keeps_current:
        return None
    version = version_of(judge, work.candidate, evaluation)
    if version.entries.refit != staged.entries.refit:
        assert version.refit
        outcome = "now passes" if version.refit.is_published else "no longer passes"
        raise RejectedError(f"The refit {outcome} its check, so another model would be published. {_STAGE_ANEW}")
    return version.replace(revisions=staged.revisions)


def _require_applicable_gates(run: Run, staged: Version, dataset: Dataset) -> None:
    """Raises if today's gates name a column or a metric that the staged model's rows do not give."""
    stored = {column.name for column in dataset.schema.columns}
    if dataset.series:  # Series keep only the columns that their run had a use for.
        stored = {*dataset.schema.entity, *staged.card.plan.columns, *Evaluate(**staged.spec.judging).columns}
    if absent := [name for name in run.spec.evaluate.columns if name not in stored]:
        problem = f"the staged model's rows have no column {listed(absent)}, so it cannot be judged by these settings."
        raise InvalidSpecError(f"evaluate: {problem} {_STAGE_ANEW}")
    require_learnable(run.spec, dataset, dataset.load_statistics(run.workspace), inspect_plugins(run).metrics)


def _stored_work(run: Run, staged: Version, change: str) -> tuple[StagedWork, Dataset]:
    """Returns what the run that staged the model gave, and the rows on which it was judged."""
    assert staged.staging
    work, dataset = staging.entry_of(staged.staging, run.workspace).load(StagedWork), staged.dataset(run.workspace)
    if work is None or dataset is None:
        problem = f"The staged model must be judged again, since {change}, and the records for that are gone."
        raise RejectedError(f"{problem} {_STAGE_ANEW}")
    return work, dataset


def _spec_for_judging(staged: Version, spec: Spec) -> Spec:
    """Returns the spec that the staged model was trained with, but with today's gates and places."""
    trained = Spec.parse(staged.spec.as_dict())
    gates = spec.evaluate.model_copy(update={"backtests": trained.evaluate.backtests})
    return trained.model_copy(update={"evaluate": gates, "root": spec.root, "storage": spec.storage})
