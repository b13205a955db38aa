"""The heavy part of `prefect-tf evaluate` for a forecaster: scores its forecasts once the actual values are in."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, quoted
from prefect_tensorflow.evaluation.estimates import Estimate, Scores
from prefect_tensorflow.evaluation.forecasts.changes import around_ideals, over_time
from prefect_tensorflow.evaluation.forecasts.history import Continuation
from prefect_tensorflow.evaluation.forecasts.judged_windows import JudgedWindows
from prefect_tensorflow.evaluation.forecasts.measurement import ForecastMeasurer
from prefect_tensorflow.evaluation.forecasts.sections import ForecastBoard
from prefect_tensorflow.evaluation.monitoring import result_of, verdict_on, write_report
from prefect_tensorflow.evaluation.results import Assessment, Evidence
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.reading.query.login import Login
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import EvaluationResult, RowCounts
from prefect_tensorflow.schema.columns import Column, Derivation
from prefect_tensorflow.serving.batch_forecasting import rows_of_query
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.series_input import SeriesInput, read_series
from prefect_tensorflow.serving.series_predictor import SeriesPredictor
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import MANIFEST, Manifest
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace


@tf.autograph.experimental.do_not_convert
def evaluate_forecasts(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    files: list[Source],
    login: Login | None,
    run_id: str,
) -> EvaluationResult:
    """Forecasts from where the version's history ended, scores that on the files' later values, and writes the report.

    With a `login`, the rows of the spec's query are read too.
    """
    predictor, columns = SeriesPredictor.of(version, workspace, settings), _judged_columns(spec, version, workspace)
    plan, limit = predictor.plan, spec.data.max_bad_fraction
    extra = [column for column in columns.values() if column not in plan.columns]
    with rows_of_query(spec, login) as queried:
        found = read_series([*files, *queried], version.card, predictor.settings, workspace, limit, extra)
    later = Continuation.of(found.table, version, workspace)
    judged = JudgedWindows.of(later.table, plan, later.windows(plan.horizon))
    if not len(judged):
        raise InvalidDataError(" ".join([later.nothing_to_score, *judged.notes]))
    sliced = [columns[name] for name in spec.evaluate.sliced_columns]
    with plugins.explaining_errors():
        measurer = ForecastMeasurer(judged, judged.results_of(predictor.forecaster), spec)
        evidence = against_its_test(measurer.evidence(sliced), measurer, version, workspace)
        origins = measurer.backtests(training_rows=0)
    verdict = verdict_on(version, spec, evidence, drifts={})
    names = [*(source.name for source in files), *(["data.query"] if login else [])]
    notes = [*found.notes, *later.notes, *judged.notes]
    result = result_of(version, evidence, verdict, names, _counts(found, later), notes, workspace, run_id)
    board = ForecastBoard(measurer, evidence, origins, sliced, "Now", "When published")
    write_report(result, verdict, board.sections(), spec, version, workspace)
    return result


def _judged_columns(spec: Spec, version: Version, workspace: Workspace) -> dict[str, Column]:
    """The columns of the slices and of the baseline by their names, each derived one after its sources."""
    plan, dataset, rule = version.card.forecast, version.dataset(workspace), spec.evaluate.baseline
    assert plan
    columns = {column.name: column for column in plan.columns}
    if dataset:
        stored = [name for name in spec.evaluate.columns if name in dataset.schema and name not in columns]
        needed = Derivation.of(dataset.schema).giving(stored)
        columns |= {c.stored_name: c for c in (*needed.inputs, *needed.derived) if c.stored_name not in columns}
    if rule:
        column = columns.setdefault(rule.column, Column(name=rule.column, type="number"))
        if column.type != "number" or column in (plan.target, plan.time):
            raise InvalidSpecError(f"evaluate.baseline: {quoted(column.name)} is no column of forecast numbers.")
    for name in spec.evaluate.sliced_columns:
        columns.setdefault(name, Column(name=name, type="category"))
    return columns


def _counts(found: SeriesInput, later: Continuation) -> RowCounts:
    """Where the input's rows went. Those after the version's end count as `test`, and its history as `train`."""
    table, total = found.table, found.reports.total
    has_target = ~np.isnan(table.targets)
    test = int(np.count_nonzero(has_target & (table.periods > later.origins[table.series])))
    unlabelled = int(np.count_nonzero(~has_target))
    left_out = {"rejected": total.rejected, "filtered": total.filtered, "unlabelled": unlabelled}
    return RowCounts(read=total.rows, train=total.accepted - test - unlabelled, test=test, **left_out)


def against_its_test(
    evidence: Evidence, measurer: ForecastMeasurer, version: Version, workspace: Workspace
) -> Evidence:
    """The evidence with the changes from the version's recorded scores."""
    manifest = Manifest.read(workspace / version.entries.evaluate / MANIFEST)
    recorded = manifest.result_as(Assessment) if manifest else None
    origins = int(measurer.judged.backtests.max()) + 1

    def compared(now: Scores, then: dict[str, Estimate]) -> Scores:
        scores = around_ideals(now.against_recorded(then), measurer.results.ideals)
        backtests = [backtest.metrics for backtest in recorded.backtests] if recorded else []
        changes = {n: over_time(e, [each.get(n) for each in backtests], origins) for n, e in scores.change.items()}
        return scores.replace(change=changes)

    values = {name: Estimate(value=value) for name, value in version.metrics.items()}
    slices = {column: dict(by_value) for column, by_value in evidence.slices.items()}
    for column, by_value in slices.items():
        for value, then in (recorded.slices.get(column, {}) if recorded else {}).items():
            if value in by_value:
                by_value[value] = compared(by_value[value], then.candidate)
    scores = compared(evidence.scores, recorded.scores.candidate if recorded else values)
    return evidence.replace(scores=scores, slices=slices, baseline=version.number, comparison="")
