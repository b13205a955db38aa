"""The heavy part of `evaluate`: scores the exported candidate and the current model on the raw test rows."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.changes import chooses_other_rows
from prefect_tensorflow.evaluation.importance import importance_of
from prefect_tensorflow.evaluation.judged_rows import JudgedRows, group_column
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.evaluation.report import bodies
from prefect_tensorflow.evaluation.report.page import RunData
from prefect_tensorflow.evaluation.report.samples import samples_of
from prefect_tensorflow.evaluation.results import Assessment, Evidence
from prefect_tensorflow.evaluation.unseen_rows import unseen_test_rows
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.objectives.base import Benchmarks
from prefect_tensorflow.plugins import EvaluationHook
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.serving.candidates import Candidate
from prefect_tensorflow.serving.compatibility import obstacle_to_reading
from prefect_tensorflow.serving.probes import Probe
from prefect_tensorflow.serving.scored_rows import ScoredRows
from prefect_tensorflow.serving.scoring import Scorer
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.entries import Entry
from prefect_tensorflow.validation.results import Validation


@tf.autograph.experimental.do_not_convert
def assess(
    spec: Spec,
    dataset: Dataset,
    candidate: Candidate,
    validation: Validation | None,
    current: Version | None,
    benchmarks: Benchmarks,
    entry: Entry,
    author: str,
) -> None:
    """Measures the candidate, and commits the `Assessment` and the body of its report to the entry.

    `author` names the run in the report.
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
            evidence = _with_rows_of_baseline(evidence, measurer, scorer, baseline, spec, dataset)
        samples = samples_of(scorer, shards)
        importance = importance_of(scorer, shards) if measured.results else {}
        hooks = [plugins.load(hook, EvaluationHook, "evaluate.hooks") for hook in spec.evaluate.hooks]
        of_hooks = [str(reason) for hook in hooks if (reason := hook.after_evaluation(evidence.metrics, scorer.model))]

    objections = evidence.objections
    if not probe.is_finite and not any("NaN" in objection for objection in objections):
        objections = ["The model's output is NaN or infinite for some rows", *objections]
    assessment = Assessment(
        **dict(evidence.replace(objections=[*objections, *of_hooks])),
        entries=[entry.path, candidate.entry, dataset.entry, *([validation.entry] if validation else [])],
        candidate=candidate.identity,
        baseline_candidate=current.candidate if current else None,
        skill=measured.skill,
        importance=importance,
        moving_columns=validation.moving_columns if validation else [],
    )
    data, attempt = RunData(spec, dataset, workspace, validation, current, author), entry.attempt()
    body = bodies.of_training(data, candidate, assessment, measured, samples)
    attempt.commit(assessment.replace(report_body=attempt.write("report-body.json", body)))


def _test_rows(scorer: Scorer, baseline: Baseline | None, spec: Spec, shards: Shards) -> JudgedRows | None:
    """The test rows with the candidate's outputs, and with the current model's if it can read them."""
    current = baseline.scorer if baseline and baseline.counterparts and not baseline.obstacle else None
    rows = _scored(shards, [scorer, current] if current else [scorer], spec, spec.evaluate.sliced_columns)
    if rows and current:
        rows.unseen = unseen_test_rows(current.card, shards)
    return rows


def _with_rows_of_baseline(
    evidence: Evidence, measurer: Measurer, scorer: Scorer, baseline: Baseline, spec: Spec, dataset: Dataset
) -> Evidence:
    """The evidence with a comparison on the current model's own test rows, if the new ones may hide a loss.

    The candidate may have learned from some of those rows. That can only flatter it, so a loss there is real.
    """
    scores = evidence.scores
    same = [counterpart for counterpart in baseline.counterparts.values() if counterpart.is_same]
    is_paired = all(
        name in scores.compared and scores.compared[name].rows == scores.rows_of(name) for name in scores.change
    )
    if not same or not baseline.was_tested():
        return evidence
    has_other_filter = _has_other_filter(dataset, baseline)
    if is_paired and not has_other_filter and not chooses_other_rows(baseline.version, spec, dataset):
        return evidence
    records = baseline.records
    words = f"on the test rows of {baseline.name}"
    if not records or not baseline.scorer:
        obstacle = "those are gone" if baseline.scorer else baseline.obstacle
    else:
        obstacle = obstacle_to_reading(scorer.card, records.dataset.schema)
        obstacle = obstacle or next(filter(None, (counterpart.renaming for counterpart in same)), None)
    if obstacle:
        problem = f"The model cannot be judged {words}, as {obstacle}"
        if has_other_filter and spec.evaluate.default_gate:
            objection = f"data.where has changed, and may hide rows that are served. {problem}"
            advice = ". Change the filter and the columns in separate runs" if records and baseline.scorer else ""
            return evidence.replace(objections=[*evidence.objections, objection + advice])
        return evidence.replace(gaps=[*evidence.gaps, problem]) if is_paired else evidence
    assert records
    assert baseline.scorer
    with records.reading():
        rows = _scored(records, [scorer, baseline.scorer], spec, [])
    if rows is None:
        return evidence
    if count := rows.rows_not_finite:
        return evidence.replace(
            objections=[*evidence.objections, f"The model's output is NaN or infinite for {count:,} rows {words}"]
        )
    rows.unseen = np.ones(len(rows.groups), bool)
    return evidence.replace(other_rows=evidence.other_rows | {words: measurer.on_rows_of_baseline(rows)})


def _has_other_filter(dataset: Dataset, baseline: Baseline) -> bool:
    """Whether `data.where` leaves out rows, and may have kept them for the current model."""
    if (where := dataset.schema.where) is None or not dataset.rows.filtered:
        return False
    if earlier := baseline.version.dataset(baseline.workspace):
        return not where.means_the_same_as(earlier.schema.where)
    return where.text != baseline.version.spec.get("data", {}).get("where")


def _scored(shards: Shards, scorers: list[Scorer], spec: Spec, columns: list[str]) -> JudgedRows | None:
    """A dataset's test rows with the outputs of each scorer. None if it has none."""
    dataset, group = shards.dataset, group_column(spec.data.split.model_dump(), spec.key)
    batches = shards.rows(dataset.shards["test"], dataset.schema.columns)
    groups = [group] if group and group in dataset.schema else []
    scored = ScoredRows.of(batches, scorers, dataset.schema, [*columns, *groups])
    return JudgedRows(scored, dataset.schema, group) if scored else None
