"""The part of `export` that stages a model for approval, or withdraws one that is out of date.

The staged model is always what the latest run gave that was not rejected. So nobody promotes a model that the files
and the spec have since moved away from.
"""

import logging

from prefect_tensorflow.errors import UnreadableRecordError
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.execution import progress
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry import staging, versions
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.publishing import ReportFiles
from prefect_tensorflow.registry.versions import Staging, Version
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.entries import first_damage
from prefect_tensorflow.storage.records import Record
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.results import ValidationResult

log = logging.getLogger(__name__)


class StagedWork(Record):
    """What a run gave on the way to its staged model, so that this can be judged again without any training."""

    validation: ValidationResult | None
    candidate: Candidate
    refitted: Candidate | None
    backtests: list[tuple[Dataset, Candidate]]
    is_forced: bool
    """Whether the user asked for a new version even if it repeats an earlier one."""

    def store(self, place: Staging, workspace: Workspace) -> None:
        """Commits it to the staging's entry, which holds on to all its models for as long as the staging lasts."""
        models = [self.candidate, *filter(None, [self.refitted]), *(model for _, model in self.backtests)]
        files = [file for model in models for file in (*model.files.values(), model.probe)]
        staging.entry_of(place, workspace).attempt().commit(self, needs=files, uses=[model.entry for model in models])


def stage(run: Run, version: Version, candidate: Candidate, evaluation: Evaluation, report: ReportFiles) -> Version:
    """Returns the version as the staged model. One that is staged already, and was judged alike, stays as it is."""
    workspace, place = run.workspace, staging.new_staging(run.outputs.baseline)
    if (earlier := _staged_if_readable(workspace)) and _can_stay(run, earlier, version, place):
        staging.prune(workspace, earlier.staging)
        return earlier
    work = StagedWork(
        validation=run.outputs.validate,
        candidate=candidate,
        refitted=evaluation.refit.model if evaluation.refit else None,
        backtests=run.outputs.backtests.models if run.outputs.backtests else [],
        is_forced=run.is_forced("export"),
    )
    with progress.running("export"):
        work.store(place, workspace)
        staged = staging.stage(version, place, workspace, report)
    if earlier and earlier.candidate != staged.candidate:
        run.notes.append(f"It replaces {_in_words(earlier)}.")
    return staged


def withdraw(run: Run, candidate: Candidate) -> None:
    """Removes the staged model, since the run's candidate needs no approval."""
    earlier = _staged_if_readable(run.workspace)
    staging.withdraw(run.workspace)
    if earlier and earlier.candidate != candidate.identity:
        run.notes.append(f"The files and the settings no longer give {_in_words(earlier)}, so it is withdrawn.")


def _can_stay(run: Run, earlier: Version, version: Version, place: Staging) -> bool:
    """Whether the staged model is intact, and is this version with the same verdict against the same current one."""
    assert earlier.staging
    if earlier.run == run.id and earlier.candidate == version.candidate:  # An earlier attempt of this run staged it.
        return True
    before = (earlier.candidate, earlier.entries, earlier.verdict, earlier.staging.baseline)
    if run.is_forced("export") or before != (version.candidate, version.entries, version.verdict, place.baseline):
        return False
    has_its_work = staging.entry_of(earlier.staging, run.workspace).load(StagedWork) is not None
    return has_its_work and not first_damage(earlier.files.values(), run.workspace)


def _staged_if_readable(workspace: Workspace) -> Version | None:
    """Returns the staged model. A damaged record stops no run that is about to replace it."""
    try:
        return versions.staged(workspace)
    except UnreadableRecordError as error:
        log.warning("%s", error)
        return None


def _in_words(staged: Version) -> str:
    assert staged.staging
    return f"the model that was staged at {staged.staging.time:%Y-%m-%d %H:%M} UTC"
