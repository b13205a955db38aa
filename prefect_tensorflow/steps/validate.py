"""The step `validate`: checks the data by itself, and against what the current model learned from."""

import math
from typing import Any

from prefect_tensorflow import revisions
from prefect_tensorflow.errors import RejectedError, listed, quoted
from prefect_tensorflow.evaluation.report import files as report_files
from prefect_tensorflow.evaluation.report.document import Report
from prefect_tensorflow.execution.children import ChildFunction
from prefect_tensorflow.execution.plugins import inspect_plugins
from prefect_tensorflow.execution.runs import Run
from prefect_tensorflow.features.plan import FeaturePlan, plan_features, with_family
from prefect_tensorflow.features.statistics import Statistics
from prefect_tensorflow.objectives import objective_named
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.sample import sample_training_rows
from prefect_tensorflow.preprocessing.schema.inferred import InferredSchema
from prefect_tensorflow.serving import versions
from prefect_tensorflow.serving.candidates import STATISTICS
from prefect_tensorflow.serving.compatibility import obstacle_to_scoring
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.spec.predictions import Predictions
from prefect_tensorflow.storage.entries import DamagedFileError, Entry
from prefect_tensorflow.validation import drift, leakage
from prefect_tensorflow.validation.baseline import with_sound_files
from prefect_tensorflow.validation.checks import DataChecker
from prefect_tensorflow.validation.new_files import Comparison, batches_of, new_files
from prefect_tensorflow.validation.requirements import require_usable
from prefect_tensorflow.validation.results import Validation

_LABEL_CHECK = ChildFunction("prefect_tensorflow.validation.label_check:skills")
_REPORT = ChildFunction("prefect_tensorflow.evaluation.report.page:report_of_stop")
_FILES_COMPARED_FOR_MOVING_COLUMNS = 6
_REVISION = revisions.REVISIONS["data checks"]


def validate(run: Run, dataset: Dataset) -> Validation:
    """The findings of the data checks, and the plan of features. Raises `RejectedError` if a check stops the run.

    The inferred schema of data that passes is stored, and later runs keep to it.
    """
    # `evaluate` needs the benchmark files. Reading them now finds a fault in them before the training.
    objective_named(dataset.schema.task).read_benchmarks(run.spec.evaluate, run.workspace.options)
    stored_schema, current = InferredSchema.stored(run.spec, run.workspace), versions.current(run.workspace)
    run.outputs["baseline"] = current

    def still_holds(stored: Validation) -> bool:
        """Whether a stored result can be reused.

        It holds against the same model, under the same rules. A pass also holds against a model that knows every file.
        """
        if current is None or not (stored.stops or new_files(dataset, current)):
            return True
        was_judged = all(finding.check != "damaged_model" for finding in stored.findings)
        return was_judged and (stored.baseline_candidate, stored.revision) == (current.candidate, _REVISION)

    def check(entry: Entry) -> None:
        _check(run, dataset, entry, current, stored_schema is not None)

    validation = run.reuse_or_run("validate", inputs_of(run, dataset), Validation, check, still_holds)
    if stops := validation.stops:
        lines = [finding.message for finding in stops[:3]]
        if len(stops) > 3:
            lines.append(f"The report lists {len(stops) - 3} more.")
        raise RejectedError("\n".join(lines))
    if stored_schema is None or _has_grown(dataset.inferred, stored_schema):
        dataset.inferred.store(run.spec, run.workspace)
    return validation


def stored_result(run: Run, dataset: Dataset) -> Validation | None:
    """The result for this dataset and these settings, which a flow of the user's own may never have asked for."""
    return Entry(workspace=run.workspace, kind="validate", inputs=inputs_of(run, dataset)).load(Validation)


def inputs_of(run: Run, dataset: Dataset) -> dict[str, Any]:
    """All that the step's result depends on, for its fingerprint."""
    spec = run.spec
    return {
        "data": dataset.identity,
        "files": {file.name: file.digest for file in dataset.files},
        "checks": spec.checks,
        "features": spec.features_without_paths,
        "ignore": sorted(spec.ignore),
        "model": with_family(spec, dataset.schema).model.type,
        "train": {"class_weights": spec.train.class_weights},
        **({"loss": spec.train.loss} if spec.train.loss != "auto" else {}),
        **({"predictions": spec.predictions} if spec.predictions != Predictions() else {}),
        "evaluate": {
            "metrics": [gate.metric for gate in spec.evaluate.gates],
            "custom_metrics": inspect_plugins(run).metrics,
            "word_tests": [bool(spec.evaluate.similarity), bool(spec.evaluate.analogies)],
            "slices": spec.evaluate.sliced_columns,
            "positive_label": spec.evaluate.positive_label,
        },
        "export": {"top_n": spec.export.top_n},
        **revisions.raised("step validate", *revisions.parts("objective", dataset.schema.objectives)),
    }


def _has_grown(now: InferredSchema, before: InferredSchema) -> bool:
    """Whether this run has inferred further columns, or the period of a further split by time."""
    sizes = [len(schema.names) + len(schema.derived) + len(schema.periods) for schema in (now, before)]
    return sizes[0] > sizes[1]


def _check(run: Run, dataset: Dataset, entry: Entry, current: Version | None, has_stored_schema: bool) -> None:
    """Runs all checks and commits their result to the entry, with a report if one of them stops the run."""
    spec, workspace, schema = run.spec, run.workspace, dataset.schema
    checker = DataChecker(spec, dataset)
    checker.check_columns(has_stored_schema, current)
    plan = FeaturePlan(features=[], left_out={})
    classes: list[str] = []
    moving: list[str] = []
    # Without its columns, a file fails every later check too, and those would hide the cause.
    if not checker.has_stopped:
        statistics = dataset.load_statistics(workspace)
        objective, warnings = require_usable(spec, dataset, statistics, inspect_plugins(run).metrics)
        classes = objective.classes
        for warning in warnings:
            checker.warn("sizes_and_labels", warning)
        plan = plan_features(spec, schema, statistics["train"], dataset.rows.read)
        files = [file for file in dataset.files if file.role == "train"][-_FILES_COMPARED_FOR_MOVING_COLUMNS:]
        by_file = [of_file for file in files if (of_file := file.load_statistics(workspace)).rows]
        moving = [
            name for name in plan.columns if drift.moves_with_files([s[name] for s in by_file], spec.checks.max_drift)
        ]
        if current:
            _check_new_files(current, run, checker)
        _check_leakage(run, checker, plan)
    validation = Validation(
        entry=entry.path,
        plan=plan,
        classes=classes,
        findings=checker.findings,
        drifts=checker.drifts,
        moving_columns=moving,
        baseline=current.number if current else None,
        baseline_candidate=current.candidate if current else None,
        revision=_REVISION,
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
        validation = validation.replace(report=report_files.store(Report.model_validate(report), attempt))
    attempt.commit(validation)


def _check_new_files(current: Version, run: Run, checker: DataChecker) -> None:
    """Compares each new file with the current model's training data, and scores that model on its labels."""
    dataset, workspace = checker.dataset, run.workspace
    if not (new := new_files(dataset, current)):
        return
    try:
        current = with_sound_files(current, workspace)
    except DamagedFileError as damage:
        checker.report_damaged_model(f"{damage}, so new files cannot be checked against version {current.number}.")
        return
    before = current.files[STATISTICS].load(workspace, Statistics)
    comparison = Comparison(checker, batches_of(dataset, new, workspace), current, before)
    comparison.check_statistics()
    if checker.has_stopped:
        return
    if obstacle := obstacle_to_scoring(current.card, dataset):
        # Only a change to the spec leads here, and it is the user's word that the data is meant to differ.
        comparison.warn_of_unchecked_labels(obstacle)
    elif batches := comparison.batches_to_score():
        groups = [batch.files for batch in batches]
        skills = run.call(_LABEL_CHECK, dataset=dataset, groups=groups, current=current, workspace=workspace)
        for batch, skill in zip(batches, skills, strict=True):
            if skill and all(value is not None and math.isfinite(value) for value in skill):
                comparison.check_skill(batch, *skill)
            else:
                comparison.warn_of_unchecked_labels(f"its skill on {batch.name} is undefined")


def _check_leakage(run: Run, checker: DataChecker, plan: FeaturePlan) -> None:
    """Reports the features that alone predict the target almost perfectly."""
    schema = checker.dataset.schema
    features = [schema[name] for name in plan.columns if schema[name].type in ("number", "category")]
    targets = [schema[name] for name in schema.targets if not schema[name].repeated]
    if run.spec.checks.leakage == "ignore" or not features or not targets:
        return
    rows = sample_training_rows(checker.dataset, run.workspace, leakage.SAMPLED_ROWS)
    for target in targets:
        if leaking := leakage.leaking_columns(rows, features, target):
            which = f"the target {quoted(target.name)}" if len(schema.targets) > 1 else "the target"
            advice = "If it is not known when predictions are made, list it under ignore."
            checker.report("leakage", f"{listed(leaking)} alone all but gives {which} away. {advice}", only_warn=True)
