"""The refit: a candidate that has passed is trained again on all rows, and is checked against what it was."""

from dataclasses import dataclass

from prefect_tensorflow.evaluation.results import RefitCheck
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.steps.runs import Run, StoredStep
from prefect_tensorflow.steps.train import (
    CandidateInputs,
    Placement,
    RefitInputs,
    Training,
    here,
    refit_rows,
    spec_of,
    weights_inputs,
)
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.training.choices import Judged

_CHECK = ChildFunction("prefect_tensorflow.evaluation.refit_check:check_refit")
_CHECK_FORECASTS = ChildFunction("prefect_tensorflow.evaluation.forecasts.assessment:check_refit")


class RefitCheckInputs(Inputs):
    """All that decides how a refitted model compares with the judged one."""

    part = "refit check"
    revision = 1

    model: str
    """The refitted model's identity."""
    evaluation: str
    """The entry of the judged model's scores, whose name covers that model, the test rows and the metrics."""


class RefitTraining(Training):
    """The training of a judged model's settings on all rows, with what that model chose on its held-out rows."""

    kind = title = "refit"

    def __init__(self, run: Run, all_rows: Dataset, judged: Judged, place: Placement) -> None:
        super().__init__(run, all_rows, spec_of(judged.candidate, run, judged.dataset), place)
        self.judged = judged
        # Not the judged model's identity, so that another threshold needs no new training here either.
        self.weights = self.weights.replace(
            judged_weights=weights_inputs(run, self.spec, judged.dataset).fingerprint,
            revisions=self.weights.revisions | {RefitInputs.part: RefitInputs.revision},
        )

    def inputs(self) -> CandidateInputs:
        assert self.judged
        return super().inputs().replace(judged=self.judged.candidate.identity)


def refit_training(run: Run, dataset: Dataset, candidate: Candidate, place: Placement = here) -> RefitTraining | None:
    """Returns the training that refits the candidate, or None if it is published as it is."""
    all_rows = refit_rows(run, dataset) if candidate.choices else None
    return RefitTraining(run, all_rows, Judged(candidate=candidate, dataset=dataset), place) if all_rows else None


def checked_refit(training: RefitTraining, version: Version) -> RefitCheck:
    """Returns the refitted model and how it compares with the judged one, which `version` describes."""
    run, judged = training.run, training.judged
    assert judged
    return check_refitted(run, judged.dataset, training.dataset, run.reuse_or_run(training), version)


def check_refitted(run: Run, dataset: Dataset, all_rows: Dataset, refitted: Candidate, version: Version) -> RefitCheck:
    """Like `checked_refit`, for a model that has learned from `all_rows` already. `dataset` is the judged model's."""
    return run.reuse_or_run(_Check(run, dataset, all_rows, refitted, version))


@dataclass
class _Check(StoredStep[RefitCheck]):
    name = "evaluate"
    kind, title = "refit_check", "check of the refit"
    result_type = RefitCheck

    run: Run
    dataset: Dataset
    all_rows: Dataset
    refitted: Candidate
    version: Version

    def inputs(self) -> RefitCheckInputs:
        return RefitCheckInputs(model=self.refitted.identity, evaluation=self.version.entries.evaluate)

    def produce(self, entry: Entry) -> None:
        run = self.run
        run.call(
            _CHECK_FORECASTS if self.dataset.series else _CHECK,
            spec=run.spec,
            dataset=self.dataset,
            all_rows=self.all_rows,
            refitted=self.refitted,
            judged=self.version,
            benchmarks=self.refitted.card.objective.read_benchmarks(run.spec.evaluate, run.workspace.options),
            entry=entry,
        )

    def can_reuse(self, stored: RefitCheck) -> bool:
        """Whether it names the model's present files. A forced training gives the same model in other files."""
        return stored.model == self.refitted
