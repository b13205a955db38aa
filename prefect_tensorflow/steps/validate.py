"""The step `validate`: checks the data by itself, and against what the current model learned from."""

import itertools
from dataclasses import dataclass
from typing import Any

from prefect_tensorflow.errors import InvalidInputError, RejectedError, quoted
from prefect_tensorflow.evaluation.report import document
from prefect_tensorflow.evaluation.report.document import Report
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.features.plan import FeaturePlan, plan_features, with_family
from prefect_tensorflow.objectives import objective_named
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.reading.inference.inferred import InferredSchema
from prefect_tensorflow.registry import versions
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.spec.data import SPLITS
from prefect_tensorflow.spec.evaluation import Checks
from prefect_tensorflow.spec.features import Feature
from prefect_tensorflow.spec.forecast import Forecast
from prefect_tensorflow.spec.predictions import Predictions
from prefect_tensorflow.steps.new_rows import check_new_rows
from prefect_tensorflow.steps.runs import Run, StoredStep, objective_revisions
from prefect_tensorflow.steps.series_checks import check_series, is_like_current
from prefect_tensorflow.storage.entries import MANIFEST, Entry, Inputs
from prefect_tensorflow.validation import advice, directions, drift, hindsight, leakage
from prefect_tensorflow.validation.checks import DataChecker
from prefect_tensorflow.validation.leakage import StoredRow
from prefect_tensorflow.validation.new_rows import counterpart, new_files, related_table_of
from prefect_tensorflow.validation.related_tables import TableChecks, tables_of
from prefect_tensorflow.validation.requirements import require_usable
from prefect_tensorflow.validation.results import Remedy, ValidationResult

_REPORT = ChildFunction("prefect_tensorflow.evaluation.report.data:report_of_stop", uses_tensorflow=False)
_REPEATED_SHARE = ChildFunction("prefect_tensorflow.validation.row_matching:repeated_share")
_FILES_COMPARED_FOR_MOVING_COLUMNS = 6


class ValidateInputs(Inputs):
    """All that decides the findings of the data checks and the plan of features, apart from the current version."""

    part = "step validate"
    revision = 5

    data: str
    """The dataset's identity."""
    files: dict[str, str]
    """The digest of each file, by its name."""
    tables: dict[str, str] = {}
    """The digest of each related table, whose latest events may be in no feature yet."""
    forecast: Forecast | None = None
    checks: Checks
    features: list[Feature]
    ignore: list[str]
    model: str
    predictions: Predictions
    # Of these sections, only the few settings that the checks look at:
    train: dict[str, Any]
    evaluate: dict[str, Any]
    export: dict[str, Any]


def validate(run: Run, dataset: Dataset) -> ValidationResult:
    """Returns the findings of the data checks, and the plan of features. Raises `RejectedError` if a check stops.

    The inferred schema of data that passes is stored, and later runs keep to it.
    """
    # `evaluate` needs the benchmark files. Reading them now finds a fault in them before the training.
    for task in dataset.schema.tasks:
        objective_named(task.name).read_benchmarks(run.spec.evaluate, run.workspace.options)
    stored_schema = InferredSchema.stored(run.spec, run.workspace)
    current = run.outputs.baseline = versions.current(run.workspace)
    stored = run.reuse_or_run(_Validation(run, dataset, current, has_stored_schema=stored_schema is not None))
    validation = run.outputs.validate = as_of_version(current, stored)
    if validation.stops:
        raise RejectedError(advice.rejection(validation.stops, run.spec))
    if stored_schema is None or _has_grown(dataset.inferred, stored_schema):
        dataset.inferred.store(run.spec, run.workspace)
    return validation


def was_checked(run: Run, dataset: Dataset) -> bool:
    """Whether a result is stored for this dataset and these settings."""
    return (run.workspace / _inputs(run, dataset).entry(run.workspace, "validate").path / MANIFEST).exists()


@dataclass
class _Validation(StoredStep[ValidationResult]):
    name = "validate"
    result_type = ValidationResult

    run: Run
    dataset: Dataset
    current: Version | None
    has_stored_schema: bool

    def inputs(self) -> ValidateInputs:
        return _inputs(self.run, self.dataset)

    def produce(self, entry: Entry) -> None:
        """Runs all checks and commits their result to the entry, with a report if one of them stops the run."""
        run, dataset, current = self.run, self.dataset, self.current
        spec, schema, workspace = run.spec, dataset.schema, run.workspace
        checker = DataChecker(spec, dataset)
        checker.check_columns(self.has_stored_schema, current)
        tables = TableChecks(checker, current, workspace)
        tables.check_columns()
        tables.check_times()
        with checker.checking_new_rows():
            tables.check_changes()
        try:
            statistics = dataset.load_statistics(workspace)
            objective, warnings = require_usable(spec, dataset, statistics, inspect_plugins(run).metrics)
            classes = objective.classes
            summary = dataset.series_summary
            plan = summary.features if summary else plan_features(spec, schema, statistics["train"], dataset.rows.read)
        except InvalidInputError:
            # A file without its columns can leave nothing to train on, and that error would hide the cause.
            if not checker.has_stopped:
                raise
            classes, plan = [], FeaturePlan(features=[], left_out={})
        else:
            for warning in warnings:
                checker.warn("sizes_and_labels", warning)
            if dataset.series:
                check_series(run, checker, dataset.series, current)
            else:
                _check_table(run, checker, objective, plan, current)
        validation = ValidationResult(
            entry=entry.path,
            plan=plan,
            classes=classes,
            findings=checker.findings,
            drifts=checker.drifts,
            moving_columns=[] if dataset.series else _moving_columns(run, dataset, plan),
            baseline=current.number if current else None,
            baseline_candidate=current.candidate if current else None,
        )
        attempt = entry.attempt()
        if validation.stops:
            report = run.call(
                _REPORT,
                spec=spec,
                dataset=dataset,
                workspace=workspace,
                validation=validation,
                current=current,
                author=run.title,
            )
            validation = validation.replace(report=document.store_files(Report.model_validate(report), attempt))
        attempt.commit(validation)

    def can_reuse(self, stored: ValidationResult) -> bool:
        """Whether the result is against the current model, or is a pass for the very data that this learned from."""
        current, schema = self.current, self.dataset.schema
        if any(finding.check == "damaged_model" for finding in stored.findings):
            return False
        if stored.baseline_candidate == (current.candidate if current else None):
            return True
        if current is None or stored.stops or new_files(self.dataset, current):
            return False
        if series := self.dataset.series:
            return is_like_current(series.plan, current)
        pairs = itertools.product(stored.plan.columns, schema.targets)
        return all(_is_used(current, schema[feature], schema[target]) for feature, target in pairs)


def _inputs(run: Run, dataset: Dataset) -> ValidateInputs:
    spec = run.spec
    return ValidateInputs(
        data=dataset.identity,
        files={file.name: file.digest for file in dataset.files},
        tables={name: table.digest for name, table in tables_of(dataset, run.workspace).items()},
        forecast=spec.forecast,
        checks=spec.checks,
        features=spec.features_without_paths,
        ignore=sorted(spec.ignore),
        model=with_family(spec, dataset.schema).model.type,
        predictions=spec.predictions,
        train={"class_weights": spec.train.class_weights, "loss": spec.train.loss},
        evaluate={
            "metrics": [gate.metric for gate in spec.evaluate.gates],
            "custom_metrics": inspect_plugins(run).metrics,
            "word_tests": [bool(spec.evaluate.similarity), bool(spec.evaluate.analogies)],
            "slices": spec.evaluate.sliced_columns,
            "baseline": spec.evaluate.baseline,
            "positive_label": spec.evaluate.positive_label,
        },
        export={"top_n": spec.export.top_n},
        revisions=objective_revisions(dataset.schema),
    )


def as_of_version(current: Version | None, validation: ValidationResult) -> ValidationResult:
    """Returns the result without its drifts and its warnings about new rows, if they are against an earlier model."""
    if validation.baseline_candidate == (current.candidate if current else None):
        return validation
    findings = [each for each in validation.findings if each.action == "stop" or not each.is_about_new_rows]
    return validation.replace(findings=findings, drifts=[])


def _has_grown(now: InferredSchema, before: InferredSchema) -> bool:
    """Whether this run has inferred further columns, features, separators, periods or roles."""

    def size(schema: InferredSchema) -> int:
        features = sum(1 + len(plan.features) for plan in schema.related.values())
        return features + len(schema.names) + len(schema.derived) + len(schema.separators) + len(schema.periods)

    return size(now) > size(before) or (now.panels, now.possible_ids) != (before.panels, before.possible_ids)


def _moving_columns(run: Run, dataset: Dataset, plan: FeaturePlan) -> list[str]:
    """Returns the features that differ from each of the latest training files to the next, or from split to split."""
    files = [file for file in dataset.files if file.role == "train"][-_FILES_COMPARED_FOR_MOVING_COLUMNS:]
    statistics = [file.load_statistics(run.workspace) for file in files]
    by_file = [of_file for of_file in statistics if of_file.rows]
    if len(by_file) < 2 and dataset.split.by == "time":
        by_split = dataset.load_statistics(run.workspace)
        by_file = [by_split[split] for split in SPLITS if by_split[split].rows]
    limit = run.spec.checks.max_drift
    return [name for name in plan.columns if drift.moves_with_files([of_file[name] for of_file in by_file], limit)]


def _check_table(
    run: Run, checker: DataChecker, objective: JointObjective, plan: FeaturePlan, current: Version | None
) -> None:
    """Runs the checks of rows that stand for themselves, which those of series do not."""
    if current and new_files(checker.dataset, current):
        with checker.checking_new_rows():
            check_new_rows(run, checker, plan, current)
    check_leakage(run, checker, plan, current)
    _check_test_files(run, checker, plan)
    check_directions(run, checker, objective, plan)


def check_leakage(run: Run, checker: DataChecker, plan: FeaturePlan, current: Version | None) -> None:
    """Reports the features that alone give a target away. One that the user has evidently chosen only warns."""
    spec, schema = run.spec, checker.dataset.schema
    features = [schema[name] for name in plan.columns]
    has_one_input = len(features) == 1
    # A text or an image that is the only input is meant to hold the answer.
    if spec.checks.leakage == "ignore" or (has_one_input and features[0].type not in ("number", "category")):
        return
    rows = leakage.sample(checker.dataset, run.workspace)
    leaks = {name: leakage.leaking_columns(rows, features, schema[name]) for name in schema.targets}
    listed_features = {feature.column for feature in spec.features}
    # An entity's complete labels are known, however well they tell its next.
    listed_features.update(f.name for each in checker.dataset.related if each.table.holds_labels for f in each.features)
    leaking = {name for names in leaks.values() for name in names}
    has_other_features = leaking < set(plan.columns)
    _check_hindsight(run, checker, rows, [column for column in features if column.name not in leaking], current)
    for target, names in leaks.items():
        which = f"the target {quoted(target)}" if len(schema.targets) > 1 else "the target"
        for name in names:
            problem = f"{quoted(name)} alone gives {which} away. If it is not known when predictions are made, "
            is_in_use = current is not None and _is_used(current, schema[name], schema[target])
            is_chosen = has_one_input or name in listed_features or is_in_use
            if is_chosen or leakage.may_be_honest(rows, schema[name], schema[target]):
                checker.report("leakage", f"{problem}the scores mean nothing.", only_warn=True)
            else:
                problem += "list it under ignore. If it is, list it under features."
                checker.report("leakage", problem, Remedy(ignore=[name]) if has_other_features else None)


def check_directions(run: Run, checker: DataChecker, objective: JointObjective, plan: FeaturePlan) -> None:
    """Warns of each monotone number that the training rows clearly go against."""
    if plan.monotone:
        rows = leakage.sample(checker.dataset, run.workspace)
        for warning in directions.contradictions(rows, checker.dataset.schema, objective, plan, run.spec.evaluate):
            checker.warn(directions.CHECK, warning)


def _check_hindsight(
    run: Run, checker: DataChecker, rows: list[StoredRow], features: list[Column], current: Version | None
) -> None:
    """Reports the numbers among the facts and in the rows that were computed from the entity's later events."""
    dataset, schema = checker.dataset, checker.dataset.schema
    of_events = {plan.table.name for plan in dataset.related if plan.table.time}
    features = [c for c in features if c.type in ("number", "timestamp") and c.name != schema.time]
    features = [column for column in features if related_table_of(column, schema) not in of_events]
    chosen = {feature.column for feature in run.spec.features}.union(current.card.plan.columns if current else ())
    for table in tables_of(dataset, run.workspace).values():
        found = hindsight.knowing_features(rows, features, schema, table, run.workspace)
        features = [column for column in features if column.name not in found]
        for name, summary in found.items():
            problem = (
                f"{quoted(name)} follows {summary} in {quoted(table.schema.name)}, which the row cannot know. "
                "It seems to be as of today, and so flatters the scores. List it under ignore or, if it was known at "
                "each row's time, under features."
            )
            checker.report("leakage", problem, Remedy(ignore=[name]), only_warn=name in chosen)


def _check_test_files(run: Run, checker: DataChecker, plan: FeaturePlan) -> None:
    """Reports files under `data.test` that repeat training rows. A split of the run's own keeps copies together."""
    dataset = checker.dataset
    if run.spec.checks.leakage == "ignore" or not (run.spec.data.test and dataset.rows.test):
        return
    columns = list(dict.fromkeys([*plan.columns, *dataset.schema.targets]))
    if share := run.call(_REPEATED_SHARE, dataset=dataset, columns=columns, workspace=run.workspace):
        problem = f"{share:.0%} of the rows of data.test are also rows that the model learns from"
        checker.report("leakage", f"{problem}, which flatters its scores. Take them out of one of the two.")


def _is_used(current: Version, feature: Column, target: Column) -> bool:
    """Whether the current model predicts this target, and uses this feature for it."""
    card = current.card
    return bool(counterpart(feature, card.learned_columns) and counterpart(target, card.objective.targets))
