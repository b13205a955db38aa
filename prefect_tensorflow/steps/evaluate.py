"""The step `evaluate`: measures the candidate beside the current model, reaches a verdict, and stores the report."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from prefect_tensorflow.errors import RejectedError
from prefect_tensorflow.evaluation.changes import changes_since, has_same_files_and_settings, recorded_settings
from prefect_tensorflow.evaluation.decision import Circumstances, decide
from prefect_tensorflow.evaluation.report import document, opening
from prefect_tensorflow.evaluation.report.document import Report
from prefect_tensorflow.evaluation.results import Assessment, Evaluation, RefitCheck, Verdict
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.execution.runs import LatestEntry, latest_path
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.steps.backtests import backtests
from prefect_tensorflow.steps.runs import Run, StoredStep, objective_revisions
from prefect_tensorflow.steps.train import Placement, here, revisions_of
from prefect_tensorflow.steps.validate import validate, was_checked
from prefect_tensorflow.storage.entries import FOLDER, MANIFEST, Entry, Inputs, Manifest, StoredFile, first_damage
from prefect_tensorflow.storage.records import digest_of, fingerprint_of
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.results import ValidationResult

HEAVY_HALF = ChildFunction("prefect_tensorflow.evaluation.assessment:assess")
_ASSESS_FORECASTS = ChildFunction("prefect_tensorflow.evaluation.forecasts.assessment:assess")

_REPORT_KIND = "report"

log = logging.getLogger(__name__)


class EvaluateInputs(Inputs):
    """All that decides a candidate's scores, apart from the current version."""

    part = "step evaluate"
    revision = 3

    model: str
    """The candidate's identity."""
    data: str
    """The dataset's identity."""
    evaluate: Evaluate
    """Without the paths of the benchmark files."""
    source: dict[str, str]
    """The fingerprints of the plug-ins' code and of the benchmark files."""
    trials: str
    """The fingerprint of the settings of a search's trials, which the report lists."""
    backtests: list[str] = []
    """The identity of each backtest's model."""


def evaluate(run: Run, dataset: Dataset, candidate: Candidate, place: Placement = here) -> Evaluation:
    """Returns the candidate's scores, and the verdict on it. A rejection raises nothing until `export`.

    Only the scores are stored. The verdict is reached anew each time, from the versions that are published then.
    `place` says where the models of backtests are trained, unless the run has them already.
    """
    earlier = run.outputs.backtests or backtests(run, dataset, candidate, place)
    current = run.outputs.baseline = versions.current(run.workspace)
    if warning := run.spec.evaluate.override_warning:
        log.warning("%s", warning)
    circumstances = _circumstances(run, dataset, candidate, current)
    assessment = run.reuse_or_run(_Measurement(run, dataset, candidate, earlier.models, current, circumstances))
    return _conclude(run, dataset, assessment, circumstances, None)


def reconsider(
    run: Run, dataset: Dataset, candidate: Candidate, evaluation: Evaluation, refit: RefitCheck
) -> Evaluation:
    """Returns this run's evaluation, with a verdict and a report that also cover the candidate's refit."""
    return _conclude(run, dataset, evaluation, _circumstances(run, dataset, candidate, run.outputs.baseline), refit)


def _conclude(
    run: Run, dataset: Dataset, assessment: Assessment, circumstances: Circumstances, refit: RefitCheck | None
) -> Evaluation:
    """Reaches the verdict, and stores the report."""
    verdict = decide(run.spec.evaluate, assessment, circumstances, refit)
    is_repeated = circumstances.candidate == "current" and not circumstances.is_judged_anew
    has_published_report = verdict.keeps_current and is_repeated
    report = None
    if assessment.report_body and not has_published_report:
        report = _store_report(run, dataset, assessment.report_body, verdict, run.outputs.baseline)
    fields = dict(assessment) | {"verdict": verdict, "report": report, "refit": refit}
    evaluation = run.outputs.evaluate = Evaluation(**fields)
    return evaluation


@dataclass
class _Measurement(StoredStep[Assessment]):
    """Scores the candidate and the current model on the test rows."""

    name = "evaluate"
    result_type = Assessment

    run: Run
    dataset: Dataset
    candidate: Candidate
    backtests: list[tuple[Dataset, Candidate]]
    current: Version | None
    circumstances: Circumstances

    @cached_property
    def benchmarks(self) -> Any:
        return self.candidate.card.objective.read_benchmarks(self.run.spec.evaluate, self.run.workspace.options)

    def inputs(self) -> EvaluateInputs:
        benchmarks = {name: fingerprint_of(cases) for name, cases in self.benchmarks.items()}
        trials = self.candidate.tuning.trials if self.candidate.tuning else []
        return EvaluateInputs(
            model=self.candidate.identity,
            data=self.dataset.identity,
            evaluate=self.run.spec.evaluate.model_copy(update={"similarity": None, "analogies": None}),
            source=inspect_plugins(self.run).sources_under("evaluate") | benchmarks,
            trials=fingerprint_of([trial.settings for trial in trials]),
            backtests=[model.identity for _, model in self.backtests],
            revisions=objective_revisions(self.dataset.schema),
        )

    def produce(self, entry: Entry) -> None:
        self.run.call(
            _ASSESS_FORECASTS if self.dataset.series else HEAVY_HALF,
            spec=self.run.spec,
            dataset=self.dataset,
            entry=entry,
            candidate=self.candidate,
            validation=self.run.outputs.validate,
            current=self.current.as_judged() if self.current else None,
            backtests=self.backtests,
            benchmarks=self.benchmarks,
            author=self.run.title,
        )

    def can_reuse(self, stored: Assessment) -> bool:
        """Whether the stored scores are beside the model that they need to be compared with."""
        current, fate = self.current, self.circumstances.candidate
        if current is None:
            return stored.baseline is None
        if (stored.baseline, stored.baseline_candidate) == (current.number, current.candidate):
            return True
        if fate == "current" or (fate == "rolled back" and not self.circumstances.is_forced):
            return True  # No comparison plays a part in the verdict.
        if current.restores is None:
            return False
        # A rollback to a weaker model must not let a candidate through that was rejected before it.
        return decide(self.run.spec.evaluate, stored, Circumstances()).action == "reject"


def _circumstances(run: Run, dataset: Dataset, candidate: Candidate, current: Version | None) -> Circumstances:
    """Returns what has become of this candidate and its data so far, and what the published versions ask of it."""
    workspace = run.workspace
    history = versions.recorded(workspace) if run.spec.evaluate.override else []
    new = Circumstances(
        used_overrides={version.spec.override: version.number for version in history if version.spec.override},
        shortfalls=current.shortfalls if current else {},
        data_stops=_data_stops(run, dataset),
        is_forced=run.is_forced("export"),
    )
    if current is None:
        return new
    if current.candidate == candidate.identity:
        known = replace(
            new,
            candidate="current",
            is_judged_anew=current.spec.judging != RecordedSpec(recorded_settings(run.spec)).judging,
            published_by_override=current.override,
            earlier_verdict=current.verdict,
        )
    elif _was_rolled_back(run, dataset, candidate, current):
        known = replace(new, candidate="rolled back")
    elif number := versions.last_number_of(candidate.identity, workspace, below=current.number):
        known = replace(new, candidate="replaced", published_as=number)
    else:
        return new
    return replace(known, damage=first_damage(current.files.values(), workspace))


def _was_rolled_back(run: Run, dataset: Dataset, candidate: Candidate, current: Version) -> bool:
    """Whether publishing the candidate would undo the rollback that made this version current.

    An upgrade trains another model from the same files and settings, and that one counts as rolled back too.
    """
    if current.restores is None or current.newest_candidate == current.candidate:
        return False
    if candidate.identity == current.newest_candidate:
        return True
    history = versions.newest_first(run.workspace)
    undone = next((version for version in history if version.candidate == current.newest_candidate), None)
    if undone is None or not has_same_files_and_settings(undone, run.spec, dataset):
        return False
    return undone.packages != candidate.packages or undone.revisions != revisions_of(candidate, run.workspace)


def _data_stops(run: Run, dataset: Dataset) -> str | None:
    """Returns the message with which the data checks stop the dataset, if they do.

    A flow of the user's own may have left the checks out. Data that was ever checked with the run's settings, or was
    stopped with any, is checked now. Afterwards `run.outputs.validate` holds the result, if there is one.
    """
    if run.outputs.validate and not run.outputs.validate.stops:
        return None
    if not (was_checked(run, dataset) or _was_stopped(run.workspace, dataset)):
        return None
    try:
        validate(run, dataset)
    except RejectedError as stop:
        return str(stop)
    return None


def _was_stopped(workspace: Workspace, dataset: Dataset) -> bool:
    """Whether a stored validation stopped a dataset that shared a file with this one, or may have done so."""
    digests = {file.digest for file in dataset.files}
    for entry in (workspace / FOLDER / "validate").children():
        manifest = Manifest.read(entry / MANIFEST)
        if manifest and digests.intersection(manifest.inputs["files"].values()):
            validation = manifest.result_as(ValidationResult)
            if validation is None or validation.stops:
                return True
    return False


def _store_report(
    run: Run, dataset: Dataset, body: StoredFile, verdict: Verdict, current: Version | None
) -> StoredFile:
    """Puts the verdict before the stored body, and returns the report's page. The same report is stored only once."""
    workspace, validation = run.workspace, run.outputs.validate
    changes = changes_since(current, run.spec, dataset) if current else []
    findings = validation.findings if validation else []
    report = opening.of_training(body.load(workspace, Report), verdict, findings, current, changes)
    entry = Entry(workspace=workspace, kind=_REPORT_KIND, inputs={"report": digest_of(report.encoded())})
    if (page := entry.load(StoredFile)) is None:
        attempt = entry.attempt()
        page = attempt.commit(document.store_files(report, attempt))
    latest = LatestEntry(entry=entry.path)
    if latest != LatestEntry.read(workspace / latest_path(_REPORT_KIND)):
        workspace.commit(latest_path(_REPORT_KIND), latest)  # Cleaning keeps the latest one.
    return page
