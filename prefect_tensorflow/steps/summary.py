"""Sums up what the steps of a run gave, as its `RunResult`."""

from prefect_tensorflow.errors import listed, quoted, status_after
from prefect_tensorflow.evaluation import results
from prefect_tensorflow.evaluation.changes import RowChoice, changes_since, recorded_settings
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.features.plan import FeaturePlan
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.split_notes import moments_by_split
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import Backtest, FileCounts, RunResult, Series, Status
from prefect_tensorflow.series.inference.frequencies import frequency_in_words
from prefect_tensorflow.series.stored import StoredSeries
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import Evaluate
from prefect_tensorflow.steps.runs import Run
from prefect_tensorflow.storage.entries import StoredFile
from prefect_tensorflow.validation import directions
from prefect_tensorflow.validation.checks import split_warnings
from prefect_tensorflow.validation.results import ValidationResult


def summarise(run: Run | None, error: BaseException | None = None) -> RunResult:
    """Returns how far the run got, and how it ended. `run` is None if it could not be started."""
    result = RunResult(status=_status(run, error), reason=str(error) if error else None)
    if run is None:
        return result
    result.steps = dict(run.statuses)
    outputs = run.outputs
    if outputs.preprocess:
        _add_dataset(result, run, outputs.preprocess)
    if outputs.preprocess and outputs.validate:
        _add_validation(result, run, outputs.preprocess, outputs.validate)
    if outputs.train:
        card = outputs.train.card
        result.notes += directions.notes(card.objective, card.plan, run.spec.evaluate)
        result.notes += outputs.train.training.blend_in_words if outputs.train.training else []
        result.notes += outputs.train.notes
        result.tuning = outputs.train.tuning
    if outputs.backtests:
        result.notes += outputs.backtests.notes
    if outputs.train and outputs.evaluate:
        _add_evaluation(result, run, outputs.train, outputs.evaluate)
    if outputs.train and outputs.export:
        _add_version(result, run, outputs.train, outputs.export)
    _add_remarks(result, run)
    return result


def summarise_promotion(run: Run, error: BaseException | None = None) -> RunResult:
    """Returns how a promotion ended."""
    result = RunResult(status=_status(run, error), reason=str(error) if error else None, steps=dict(run.statuses))
    _add_baseline(result, run)
    if evaluation := run.outputs.evaluate:
        result.metrics, result.positive_labels = evaluation.metrics, evaluation.positive_labels
        result.reason, result.report = result.reason or evaluation.verdict.reason, _url(evaluation.report, run)
    if version := run.outputs.export:
        result.version, result.refit, result.reason = version.number, version.refit, result.reason or version.verdict
        result.model, result.report = version.folder(run.workspace).url, version.report_in(run.workspace).url
        _add_scores(result, version)
        if version.approval and result.status == "published":
            result.notes.append(version.approval.in_words)
    _add_remarks(result, run)
    return result


def notes_on_reading(spec: Spec, dataset: Dataset) -> list[str]:
    """Returns what was guessed or left out in reading and splitting the files."""
    if unusable := [name for name in dataset.inferred.unusable if name not in spec.ignore]:
        return [*dataset.notes, f"Left out, as no type can hold their values: {listed(unusable)}."]
    return dataset.notes


def notes_on_features(spec: Spec, plan: FeaturePlan) -> list[str]:
    """Returns a note on each column that is left out."""
    if spec.model.traits.learns_from_one_column:
        advice = "List it under ignore."
    else:
        advice = "List it under features to use it, or under ignore."
    notes = {name: f"{quoted(name)} is left out: it {why}." for name, why in plan.left_out.items()}
    if spec.forecast:  # Listing a column cannot make a forecast use it, and one that is listed cannot be ignored.
        listed_columns = {*spec.forecast.known, *(feature.column for feature in spec.features)}
        return [note if name in listed_columns else f"{note} List it under ignore." for name, note in notes.items()]
    return [f"{note} {advice}" for note in notes.values()]


def _add_dataset(result: RunResult, run: Run, dataset: Dataset) -> None:
    processed = 0 if run.statuses["preprocess"] == "reused" else dataset.files_processed
    result.files = FileCounts(processed=processed, reused=len(dataset.files) - processed)
    result.rows, result.times = dataset.rows, moments_by_split(dataset)
    result.matches = dataset.matches
    result.series = _series_of(dataset.series) if dataset.series else None
    result.warnings += dataset.warnings
    result.task = dataset.schema.task
    result.rejects = _url(dataset.rejects, run)
    result.notes += notes_on_reading(run.spec, dataset)
    _add_baseline(result, run)
    if baseline := run.outputs.baseline:
        result.changes = changes_since(baseline, run.spec, dataset)


def _add_baseline(result: RunResult, run: Run) -> None:
    if baseline := run.outputs.baseline:
        result.baseline = baseline.number
        result.baseline_model = baseline.folder(run.workspace).url


def _series_of(stored: StoredSeries) -> Series:
    plan = stored.plan
    return Series(
        count=stored.count,
        frequency=plan.frequency.step,
        period=frequency_in_words(plan.frequency),
        seasons=plan.seasons,
        gaps=plan.gaps,
        horizon=plan.horizon,
        roles={covariate.column.name: covariate.role for covariate in plan.covariates},
    )


def _add_validation(result: RunResult, run: Run, dataset: Dataset, validation: ValidationResult) -> None:
    for feature in validation.plan.features:
        result.features.setdefault(feature.type, []).append(feature.column)
    for plan in dataset.related:
        names = (feature.name for feature in plan.features)
        result.related_features[plan.table.name] = [name for name in names if name in validation.plan.columns]
    result.notes += notes_on_features(run.spec, validation.plan)
    result.notes += split_warnings(run.spec, dataset, validation.plan)
    for finding in validation.findings:
        if finding.action == "warn":
            (result.warnings if finding.check == directions.CHECK else result.notes).append(finding.message)
    result.report = _url(validation.report, run)


def _add_evaluation(result: RunResult, run: Run, candidate: Candidate, evaluation: Evaluation) -> None:
    settings = run.spec.evaluate
    result.metrics = evaluation.metrics
    result.backtests = [_summary_of(backtest) for backtest in evaluation.backtests]
    result.reason = result.reason or evaluation.verdict.reason
    result.report = _url(evaluation.report, run)
    result.positive_labels = candidate.card.objective.positive_labels(settings)
    result.test_set = RowChoice(candidate.card, RecordedSpec(recorded_settings(run.spec))).name
    if settings.override_warning:
        result.warnings.append(settings.override_warning)
    for target in evaluation.targets:
        # Such a model passes only with an override, or if the default gate is off.
        if evaluation.verdict.passed and target.lead and target.lead.is_a_guess:
            model = f"model of {quoted(target.name)}" if target.name else "model"
            result.warnings.append(f"On the test rows, the {model} is no better than a guess that ignores its input.")
    result.notes = [*result.warnings, *result.notes]
    if not settings.positive_label:
        result.notes += evaluation.majority_hints


def _summary_of(backtest: results.Backtest) -> Backtest:
    estimates = backtest.scores.candidate
    return Backtest(
        start=backtest.start,
        end=backtest.end,
        training_rows=backtest.training_rows,
        test_rows=backtest.scores.rows,
        metrics=backtest.metrics,
        intervals={name: estimate.interval for name, estimate in estimates.items() if estimate.interval},
        seasonal_naive={name: own.value for name, own in backtest.naive.current.items()} if backtest.naive else {},
    )


def _add_version(result: RunResult, run: Run, candidate: Candidate, version: Version) -> None:
    result.version = None if version.staging else version.number
    result.model = version.folder(run.workspace).url
    is_kept = version.candidate == candidate.identity and version.run != run.id and not version.staging
    # A model that was judged anew, as by further gates, has a report that the version's own lacks.
    if not (is_kept and run.outputs.evaluate and run.outputs.evaluate.report):
        result.report = version.report_in(run.workspace).url
    result.refit = version.refit
    if version.refit and not version.refit.is_published:
        result.warnings.append(version.refit.in_words)
        result.notes.insert(0, version.refit.in_words)
    if version.candidate != candidate.identity:  # The result describes the model that stays current.
        _add_scores(result, version)


def _add_scores(result: RunResult, version: Version) -> None:
    result.metrics = version.metrics
    result.test_set = RowChoice(version.as_judged().card, version.spec).name
    settings = Evaluate(positive_label=version.spec.positive_label)
    result.positive_labels = version.card.objective.positive_labels(settings)


def _add_remarks(result: RunResult, run: Run) -> None:
    result.warnings += run.warnings
    result.notes = [*run.warnings, *run.notes, *result.notes]


def _url(file: StoredFile | None, run: Run) -> str | None:
    return (run.workspace / file.path).url if file else None


def _status(run: Run | None, error: BaseException | None) -> Status:
    if error is not None or run is None:
        return status_after(error)
    if run.outputs.export and run.outputs.export.staging:
        return "staged"
    if run.statuses["export"] == "ran":
        return "published"
    return "unchanged" if run.outputs.export else "stopped"
