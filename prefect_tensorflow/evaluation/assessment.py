"""The heavy part of `evaluate`: scores the exported candidate and the current model on the raw test rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from prefect_tensorflow.evaluation import importance
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.changes import RowChoice, recorded_settings
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.judged_rows import JudgedRows, unseen_test_rows
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.evaluation.report import model, tables
from prefect_tensorflow.evaluation.report.data import RunData
from prefect_tensorflow.evaluation.report.scores import candidate_sections
from prefect_tensorflow.evaluation.results import Assessment, Backtest, Evidence
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.export.scoring import Probe, Scorer
from prefect_tensorflow.features import records
from prefect_tensorflow.objectives.base import Benchmarks
from prefect_tensorflow.plugins import EvaluationHook
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.preprocessing.timeline import Timeline
from prefect_tensorflow.registry.card import Candidate, obstacle_to_reading
from prefect_tensorflow.registry.leaks import learned_until
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.registry.versions import StepEntries, Version
from prefect_tensorflow.schema.arrays import Mask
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

    `author` names the run in the report. `backtests` has the model of each earlier view of the dataset.
    """
    workspace, shards = entry.workspace, Shards(dataset, entry.workspace)
    scorer, probe = Scorer(candidate.card, candidate.files, workspace), candidate.probe.load(workspace, Probe)
    if probe.is_finite:
        probe.check(scorer)
    with shards.reading(), plugins.explaining_errors():
        baseline = Baseline.for_candidate(current, scorer.objective, spec, shards) if current else None
        measurer = Measurer(scorer, baseline, spec, benchmarks, dataset.load_statistics(workspace)["train"])
        measured = measurer.measure(_test_rows(scorer, baseline, spec, shards))
        evidence = measured.evidence
        if baseline and measured.results:
            evidence = _with_earlier_test_rows(evidence, measurer, scorer, baseline, spec, dataset)
        samples = model.samples_sections(scorer, shards)
        rises = _importance(scorer, shards) if measured.results else {}
        hooks = [plugins.load(hook, EvaluationHook, "evaluate.hooks") for hook in spec.evaluate.hooks]
        answers = [hook.after_evaluation(evidence.metrics, scorer.model) for hook in hooks]
        objections = [str(reason) for reason in answers if reason]

    if not probe.is_finite:
        objections.insert(0, "The model's output is NaN or infinite for some of the rows that it was tried on")
    assessment = Assessment(
        **dict(_with_objections(evidence, *objections)),
        entries=StepEntries(
            preprocess=dataset.entry,
            validate=validation.entry if validation else None,
            train=candidate.entry,
            evaluate=entry.path,
        ),
        candidate=candidate.identity,
        baseline_candidate=current.candidate if current else None,
        skill=measured.skill,
        importance=rises,
        backtests=[_backtest(view, of_view, spec, benchmarks, workspace) for view, of_view in backtests],
        moving_columns=validation.moving_columns if validation else [],
    )
    body = RunData(spec, dataset, workspace, validation, current, author).body(
        *candidate_sections(replace(measured, evidence=assessment), candidate.card, spec, assessment.backtests),
        *samples,
        *model.model_sections(candidate, rises),
        *([tables.trials_section(candidate.tuning)] if candidate.tuning else []),
    )
    attempt = entry.attempt()
    attempt.commit(assessment.replace(report_body=attempt.write("report-body.json", body)))


def _test_rows(scorer: Scorer, baseline: Baseline | None, spec: Spec, shards: Shards) -> JudgedRows | None:
    """The test rows with the candidate's outputs, and with the current model's if it can read them."""
    current = baseline.scorer if baseline and baseline.counterparts and not baseline.obstacle else None
    scorers = [scorer, current] if current else [scorer]
    rows = JudgedRows.of_test_split(shards, scorers, spec.evaluate.columns)
    if rows and baseline and current:
        rows.unseen = _unseen(rows, baseline, shards)
    return rows


def _unseen(rows: JudgedRows, baseline: Baseline, shards: Shards) -> Mask:
    """For each test row, whether the current model has learned neither from it nor from a row that gives it away."""
    until = learned_until(baseline.version, shards.dataset, shards.workspace)
    if baseline.leak:
        # Having learned from later rows than the candidate would give it an edge, even on rows that it never saw.
        training = shards.dataset.times("train")
        return np.full(len(rows), until is not None and training is not None and until <= training.last)
    if until is None or rows.times is None:
        return unseen_test_rows(baseline.version.card, shards)
    return (rows.times > until) & (rows.times >= Timeline(rows.schema.label_horizon).completion(until))


def _backtest(
    view: Dataset, candidate: Candidate, spec: Spec, benchmarks: Benchmarks, workspace: Workspace
) -> Backtest:
    """The scores of a model that was trained on an earlier view of the dataset, on that view's test rows."""
    scorer, shards = Scorer(candidate.card, candidate.files, workspace), Shards(view, workspace)
    with shards.reading(), plugins.explaining_errors():
        rows = JudgedRows.of_test_split(shards, [scorer], spec.evaluate.columns)
        assert rows
        measurer = Measurer(scorer, None, spec, benchmarks, view.load_statistics(workspace)["train"])
        scores, rule = measurer.own_scores(rows), measurer.against_the_rule(rows)
    start, end = rows.span_of(np.arange(len(rows)))
    return Backtest(start=start, end=end, scores=scores, rule=rule, training_rows=view.rows_in("train"))


def _with_earlier_test_rows(
    evidence: Evidence, measurer: Measurer, scorer: Scorer, baseline: Baseline, spec: Spec, dataset: Dataset
) -> Evidence:
    """Adds a comparison on the current model's own test rows, if the new ones may hide a loss.

    A narrower filter, say, takes rows out of the test split that are still served. The candidate may have learned
    from some of the old test rows. That can only flatter it, so a loss there is real.
    """
    if baseline.leak or not baseline.was_tested() or not any(map(baseline.has_target, baseline.counterparts)):
        return evidence
    is_paired, choice = _is_paired(evidence.scores), RowChoice(scorer.card, RecordedSpec(recorded_settings(spec)))
    if is_paired and not choice.may_hide_rows_of(RowChoice(baseline.version.card, baseline.version.spec)):
        return evidence
    words = f"on the test rows of {baseline.name}"
    if obstacle := _obstacle_to_earlier_rows(scorer, baseline):
        problem = f"The model cannot be judged {words}, as {obstacle}"
        if spec.evaluate.default_gate and _has_new_filter(dataset, baseline):
            if baseline.scorer and baseline.records:
                problem += ". Change the filter and the columns in separate runs"
            return _with_objections(evidence, f"data.where has changed, and may hide rows that are served. {problem}")
        # Otherwise the verdict already says that the usual comparison was not possible.
        return evidence.replace(gaps=[*evidence.gaps, problem]) if is_paired else evidence
    assert baseline.records
    assert baseline.scorer
    with baseline.records.reading():
        rows = JudgedRows.of_test_split(baseline.records, [scorer, baseline.scorer])
    if rows is None:
        return evidence
    if count := rows.rows_not_finite:
        return _with_objections(evidence, f"The model's output is NaN or infinite for {count:,} rows {words}")
    rows.unseen = np.ones(len(rows), bool)
    scores = measurer.on_rows_of_baseline(rows)
    if scores.change.items() <= evidence.scores.change.items():
        return evidence  # They are the same rows after all.
    return evidence.replace(other_rows=evidence.other_rows | {words: scores})


def _is_paired(scores: Scores) -> bool:
    """Whether every comparison scored both models on all the test rows."""
    return all(name in scores.compared and scores.compared[name].rows == scores.rows_of(name) for name in scores.change)


def _has_new_filter(dataset: Dataset, baseline: Baseline) -> bool:
    """Whether `data.where` leaves out rows that the current model's data may have had."""
    if (where := dataset.schema.where) is None or not dataset.rows.filtered:
        return False
    if earlier := baseline.version.dataset(baseline.workspace):
        return not where.means_the_same_as(earlier.schema.where)
    return where.text != baseline.version.spec.where


def _obstacle_to_earlier_rows(scorer: Scorer, baseline: Baseline) -> str | None:
    """Why the two models cannot both be scored on the current one's test rows, or None if they can."""
    if not baseline.scorer:
        return baseline.obstacle
    if not baseline.records:
        return "those are gone"
    renamings = (counterpart.renaming for counterpart in baseline.counterparts.values() if counterpart.renaming)
    return obstacle_to_reading(scorer.card, baseline.records.dataset.schema) or next(renamings, None)


def _with_objections(evidence: Evidence, *objections: str) -> Evidence:
    return evidence.replace(objections=[*evidence.objections, *objections])


def _importance(scorer: Scorer, shards: Shards) -> dict[str, float]:
    """For each column, the share by which shuffling it raises the loss on a sample of the test rows."""
    columns, schema, test = scorer.card.features, shards.dataset.schema, shards.dataset.shards["test"]
    if not (size := min(importance.sample_size(columns), shards.scan_size(test))):
        return {}
    stride = min(math.ceil(shards.dataset.rows.test / size), 100)
    raw = records.parse(next(iter(shards.records(test).shard(stride, 0).batch(size))), schema.columns)
    losses = importance.shuffled_losses(
        scorer.judged_outputs, schema.as_sent(raw), columns, scorer.objective, raw, schema.weight
    )
    return importance.rises(columns, losses)
