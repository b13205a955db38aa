"""An experiment: cross-validates a spec without its test rows, and compares it with the experiment before.

It works in a workspace of its own, so it neither waits for a run nor changes anything that one decides by.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from prefect_tensorflow.errors import BusyError, InvalidDataError, InvalidSpecError, StepFailedError, quoted
from prefect_tensorflow.evaluation.changes import recorded_settings
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.differences import settings_with_effect
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.experiments import summary
from prefect_tensorflow.experiments.results import Answers, ExperimentRecord, HeldOut, Measured, Setup
from prefect_tensorflow.features.plan import FeaturePlan, plan_features
from prefect_tensorflow.preprocessing import views
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.split_notes import require_room
from prefect_tensorflow.reading import frames
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.schema.statistics import StatisticsByPart
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.models import AutoModel
from prefect_tensorflow.spec.predictions import Predictions
from prefect_tensorflow.spec.tuning import Tune
from prefect_tensorflow.steps import experiment_remarks as remarks
from prefect_tensorflow.steps.evaluate import EvaluateInputs
from prefect_tensorflow.steps.experiment_rows import held_out
from prefect_tensorflow.steps.preprocess import preprocess
from prefect_tensorflow.steps.runs import Run, StoredStep
from prefect_tensorflow.steps.train import trained_spec, weights_inputs
from prefect_tensorflow.storage.entries import Entry, Inputs
from prefect_tensorflow.storage.records import CacheDocument, fingerprint_of
from prefect_tensorflow.training.cluster import Machine
from prefect_tensorflow.validation.requirements import require_learnable

USUAL_FOLDS, MOST_FOLDS = 5, 20
_USUAL_VALIDATION_SHARE = 0.1


class AnswersInputs(Inputs):
    """All that decides a cross-validation, apart from the previous experiment, whose rows keep their folds."""

    part = "cross-validation"
    revision = 2

    data: str
    """The fingerprint of the weights' inputs, with the rows that are no test rows as their data."""
    split: str
    folds: int
    predictions: Predictions
    positive_label: str | None


class ExperimentInputs(Inputs):
    """All that decides an experiment's scores."""

    part = "experiment"
    revision = 2

    answers: str
    settings: dict[str, Any]
    source: dict[str, str]
    """The fingerprints of the custom metrics' code."""
    previous: str | None = None


class _Splits(CacheDocument):
    """The schemas by which experiments have split their rows. Later ones keep to the first that suits their columns."""

    schemas: list[InferredSchema] = []


class Experiment(NamedTuple):
    """An experiment's record, with the spec and the rows that its report is drawn from."""

    record: ExperimentRecord
    spec: Spec
    rows: Dataset


def experiment(run: Run, folds: int = USUAL_FOLDS, secrets: Mapping[str, str] | None = None) -> Experiment:
    """Makes an experiment in the workspace of the experiments, given a run in that of the model."""
    _require_supported(run.spec, folds)
    of_runs, home = InferredSchema.stored(run.spec, run.workspace), run.workspace
    run = replace(run, workspace=run.workspace.for_experiments(), warms_up=heavy_half(run.spec))
    try:
        with run.writing():
            run.start_clock("preprocess")
            dataset = _preprocess(run, of_runs, secrets)
            return _cross_validate(run, dataset, held_out(run, dataset, home, of_runs), folds, of_runs)
    except BusyError as error:  # Unlike a skipped run, an experiment that gave no answer is a failure.
        raise StepFailedError(f"{error} It is an experiment or a cleaning. Try again when it has ended.") from None


def heavy_half(spec: Spec) -> ChildFunction:
    """Returns the function that cross-validates and measures in a child process."""
    return ChildFunction("prefect_tensorflow.experiments.measuring:measure", uses_gpu=spec.may_use_gpu)


def _require_supported(spec: Spec, folds: int) -> None:
    if not (isinstance(folds, int) and 2 <= folds <= MOST_FOLDS):
        raise InvalidSpecError(f"folds: give a whole number from 2 to {MOST_FOLDS}, not {quoted(folds)}.")
    advice = "Use `prefect-tf run --until evaluate`, which publishes nothing either."
    if spec.forecast:
        raise InvalidSpecError(f"forecast: experiments are for tables, and a forecast is judged on backtests. {advice}")
    if spec.model.traits.learns_from_one_column:
        raise InvalidSpecError(
            f"model: experiments are for tables, and {spec.model.type} learns from one column. {advice}"
        )
    if Machine.here():
        raise InvalidSpecError("TF_CONFIG: an experiment trains on this machine alone. Unset the variable.")


def _preprocess(run: Run, of_runs: InferredSchema | None, secrets: Mapping[str, str] | None) -> Dataset:
    """The dataset with the columns that the data has now, and the split of runs or else of earlier experiments."""
    path = f"splits/{run.spec.data.schema_revision}.json"
    own = (_Splits.read(run.workspace / path) or _Splits()).schemas
    earlier = [of_runs, *own] if of_runs else own
    dataset = preprocess(run, secrets, split_like=earlier)
    if not dataset.inferred.first_to_split_like(earlier):
        run.workspace.commit(path, _Splits(schemas=[*own, dataset.inferred]))
    require_room(run.spec.data, dataset)
    return dataset


def _cross_validate(
    run: Run, dataset: Dataset, held: HeldOut, folds: int, of_runs: InferredSchema | None
) -> Experiment:
    rows, workspace = _rows_of(held.rows or views.for_experiment(dataset), run.spec), run.workspace
    latest = next(iter(ExperimentRecord.latest(workspace, 1)), None)
    previous = latest.measured(workspace) if latest else None
    step = _Measuring(run, _spec_of_folds(run, rows), rows, folds, previous.answers if previous else None)
    if latest and previous and latest.identity == step.identity:
        as_now = {"status": "unchanged", "predictions": (workspace / previous.answers.predictions.path).url}
        return Experiment(latest.replace(result=latest.result.model_copy(update=as_now)), step.spec, rows)

    objective, notes = require_learnable(run.spec, rows, step.statistics, inspect_plugins(run).metrics)
    run.start_clock("train")
    with ThreadPoolExecutor(1) as pool:  # This process would only wait for the child meanwhile.
        checked = pool.submit(remarks.data_warnings, run, rows, objective, step.plan)
        measured = run.reuse_or_run(step)
    warnings = [*checked.result(), *remarks.score_warnings(run.spec, dataset, step.plan, measured)]
    notes += [*remarks.notes(run.spec, dataset, held, step.plan, of_runs), *measured.answers.notes]
    setup = _setup_of(run, rows, folds)
    result = summary.summarise(measured, setup, latest, workspace, warnings, notes)
    entry = step.inputs().entry(workspace, step.kind).path
    record = ExperimentRecord.add(run, result, setup=setup, identity=step.identity, entry=entry)
    return Experiment(record, step.spec, rows)


def _rows_of(rows: Dataset, spec: Spec) -> Dataset:
    """The rows with a split that has the share of them on which each fold's model is validated."""
    share = spec.data.share("validation")
    if not share and (spec.data.validation or spec.model.traits.is_blend):
        share = _USUAL_VALIDATION_SHARE
    if not rows.rows.train:
        raise InvalidDataError("There are no rows but the test rows. Add data, or lower data.split.test.")
    return rows.replace(split=rows.split.replace(validation=share, test=0.0))


def _spec_of_folds(run: Run, rows: Dataset) -> Spec:
    """The spec of each fold's training. The current model has learned from the scored rows, so none starts from it."""
    spec = trained_spec(run, rows)
    model = spec.model
    if isinstance(model, AutoModel) and model.folds is None:
        model = model.model_copy(update={"folds": 1})
    train = spec.train.model_copy(update={"warm_start": False, "refit": False})
    return spec.model_copy(update={"model": model, "train": train, "tune": Tune()})


@dataclass
class _Measuring(StoredStep[Measured]):
    """The scores of one experiment beside the previous one's. Its answers are stored apart, and outlast that one."""

    name = "train"
    kind = title = "experiment"
    is_one_of_several = True
    result_type = Measured

    run: Run
    spec: Spec
    rows: Dataset
    folds: int
    previous: Answers | None

    @cached_property
    def statistics(self) -> StatisticsByPart:
        return self.rows.load_statistics(self.run.workspace)

    @cached_property
    def plan(self) -> FeaturePlan:
        """The features, which are the same in every fold."""
        return plan_features(self.spec, self.rows.schema, self.statistics["train"], self.rows.rows.read)

    @cached_property
    def answers_entry(self) -> Entry:
        spec = self.spec
        inputs = AnswersInputs(
            data=weights_inputs(self.run, spec, self.rows).fingerprint,
            split=fingerprint_of(self.rows.split),
            folds=self.folds,
            predictions=spec.predictions,
            positive_label=spec.evaluate.positive_label,
            revisions={"postprocessing": Predictions.revision},
        )
        return inputs.entry(self.run.workspace, "answers")

    @property
    def identity(self) -> str:
        """A fingerprint of the experiment by itself, whichever came before."""
        return self.inputs().replace(previous=None).fingerprint

    def inputs(self) -> ExperimentInputs:
        return ExperimentInputs(
            answers=self.answers_entry.fingerprint,
            settings=settings_with_effect(self.run.spec),
            source=inspect_plugins(self.run).sources_under("evaluate.metrics"),
            previous=self.previous.predictions.digest if self.previous else None,
            revisions={EvaluateInputs.part: EvaluateInputs.revision},
        )

    def produce(self, entry: Entry) -> None:
        of_all = self.statistics["train"]
        self.run.call(
            heavy_half(self.spec),
            spec=self.spec,
            dataset=self.rows,
            plan=self.plan,
            targets=of_all.replace(columns={name: of_all[name] for name in self.rows.schema.targets}),
            folds=self.folds,
            stored=self.answers_entry.load(Answers),
            previous=self.previous,
            answers_entry=self.answers_entry,
            entry=entry,
            may_fork=not self.run.in_process,
        )


def _setup_of(run: Run, rows: Dataset, folds: int) -> Setup:
    of_frames = f"{(run.workspace.home / frames.FOLDER).url}/"
    files = (file for file in rows.files if file.role != "test" and not file.name.startswith(of_frames))
    return Setup(
        settings=recorded_settings(run.spec),
        files={file.name: file.digest for file in files} if run.spec.data.train else {},
        columns=rows.inferred.names,
        rows=rows.rows.train,
        data=rows.identity,
        folds=folds,
    )
