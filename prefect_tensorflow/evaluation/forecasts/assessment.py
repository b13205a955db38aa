"""The heavy halves that judge a forecaster on its test windows: the step `evaluate`, and the check of a refit."""

from collections.abc import Sequence

import tensorflow as tf

from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.forecast_gates import deciding_metric
from prefect_tensorflow.evaluation.forecasts.current_model import CurrentModel
from prefect_tensorflow.evaluation.forecasts.judged_windows import JudgedWindows
from prefect_tensorflow.evaluation.forecasts.measurement import ForecastMeasurer
from prefect_tensorflow.evaluation.forecasts.sections import ForecastBoard
from prefect_tensorflow.evaluation.report import model
from prefect_tensorflow.evaluation.report.data import RunData
from prefect_tensorflow.evaluation.results import Assessment, Evidence, RefitCheck
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.export.forecasting import Forecaster
from prefect_tensorflow.export.scoring import Probe
from prefect_tensorflow.objectives.base import Benchmarks
from prefect_tensorflow.plugins import EvaluationHook
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.card import Candidate
from prefect_tensorflow.registry.versions import StepEntries, Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.results import ValidationResult


@tf.autograph.experimental.do_not_convert
def assess(
    spec: Spec,
    dataset: Dataset,
    candidate: Candidate,
    validation: ValidationResult | None,
    current: Version | None,
    benchmarks: Benchmarks,
    entry: Entry,
    author: str,
    backtests: Sequence[tuple[Dataset, Candidate]] = (),
) -> None:
    """Measures the candidate, and commits the `Assessment` and the body of its report to the entry.

    It takes the arguments of the heavy half for tables, though a forecaster has no `benchmarks` and no further models.
    """
    workspace = entry.workspace
    forecaster, objections = _probed(candidate, workspace)
    judged = _test_windows(dataset, workspace)
    rival = CurrentModel.on(judged, current, workspace) if current else None
    with plugins.explaining_errors():
        measurer = ForecastMeasurer(judged, judged.results_of(forecaster), spec, rival)
        sliced = [dataset.schema[name] for name in spec.evaluate.sliced_columns]
        evidence, origins = measurer.evidence(sliced), measurer.backtests(dataset.rows.train)
        hooks = [plugins.load(hook, EvaluationHook, "evaluate.hooks") for hook in spec.evaluate.hooks]
        answers = [hook.after_evaluation(evidence.metrics, forecaster.scorer.model) for hook in hooks]
    objections += [*evidence.objections, *(str(reason) for reason in answers if reason)]
    assessment = Assessment(
        **dict(evidence.replace(objections=objections)),
        entries=StepEntries(
            preprocess=dataset.entry,
            validate=validation.entry if validation else None,
            train=candidate.entry,
            evaluate=entry.path,
        ),
        candidate=candidate.identity,
        baseline_candidate=current.candidate if current else None,
        skill=_skill(evidence),
        importance={},
        backtests=origins,
        moving_columns=validation.moving_columns if validation else [],
    )
    board = ForecastBoard(measurer, assessment, origins, sliced, "Candidate", f"Version {assessment.baseline}")
    body = RunData(spec, dataset, workspace, validation, current, author).body(
        *board.sections(),
        *model.model_sections(candidate, {}),
    )
    attempt = entry.attempt()
    attempt.commit(assessment.replace(report_body=attempt.write("report-body.json", body)))


@tf.autograph.experimental.do_not_convert
def check_refit(
    spec: Spec,
    dataset: Dataset,
    all_rows: Dataset,
    refitted: Candidate,
    judged: Version,
    benchmarks: Benchmarks,
    entry: Entry,
) -> None:
    """Commits a `RefitCheck`. `judged` is the version that the candidate would be without a refit.

    The refitted model has learned the test windows. That can only flatter it, so a loss on them is real.
    """
    workspace = entry.workspace
    forecaster, objections = _probed(refitted, workspace)
    windows = _test_windows(dataset, workspace)
    before = windows.results_of(Forecaster(judged.card, judged.files, workspace))
    rival = CurrentModel(judged.number, "the judged model", before)
    with plugins.explaining_errors():
        evidence = ForecastMeasurer(windows, windows.results_of(forecaster), spec, rival).against_the_current_model()
    check = RefitCheck(
        model=refitted,
        rows=all_rows.rows.train,
        judged_rows=dataset.rows.train,
        has_unseen_test_rows=False,
        evidence=evidence.replace(objections=[*objections, *evidence.objections]),
        agreements=[],
    )
    entry.attempt().commit(check)


def _probed(candidate: Candidate, workspace: Workspace) -> tuple[Forecaster, list[str]]:
    """Returns the exported model and any objection to it. Raises if it computes something else than training did."""
    forecaster, probe = Forecaster(candidate.card, candidate.files, workspace), candidate.probe.load(workspace, Probe)
    if not probe.is_finite:
        return forecaster, ["The model's forecast is NaN or infinite for the series that it was tried on"]
    probe.check(forecaster.scorer)
    return forecaster, []


def _test_windows(dataset: Dataset, workspace: Workspace) -> JudgedWindows:
    assert dataset.series
    table, plan = dataset.series.load(workspace), dataset.series.plan
    return JudgedWindows.of(table, plan, dataset.series.hold_out.test_windows(table, plan.horizon))


def _skill(evidence: Evidence) -> float | None:
    """The share of seasonal naive's error that the model removes."""
    scores = evidence.naive or Scores(rows=0, candidate={})
    if not scores.has_change(metric := deciding_metric(scores)) or not (error := scores.current[metric].value):
        return None
    return -scores.change[metric].worsening / error
