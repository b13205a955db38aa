"""The heavy part of `evaluate`: scores the exported candidate and the current model on the raw test rows."""

import tensorflow as tf

from prefect_tensorflow.evaluation import gates
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.evidence import Evidence
from prefect_tensorflow.evaluation.importance import importance_of
from prefect_tensorflow.evaluation.measurement import measure
from prefect_tensorflow.evaluation.report import bodies, charts
from prefect_tensorflow.evaluation.report.page import RunData
from prefect_tensorflow.evaluation.report.samples import samples_of
from prefect_tensorflow.evaluation.results import Evaluation
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.objectives.base import Benchmarks
from prefect_tensorflow.plugins import EvaluationHook
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.preprocessing.shards import Shards
from prefect_tensorflow.serving.candidates import Candidate
from prefect_tensorflow.serving.probes import Probe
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
    """Scores the candidate, applies the gates, and commits the `Evaluation` and its report to the entry.

    `author` names the run in the report.
    """
    workspace, settings = entry.workspace, spec.evaluate
    scorer, probe = Scorer(candidate.card, candidate.files, workspace), candidate.probe.load(workspace, Probe)
    if probe.is_finite:
        probe.check(scorer)
    baseline = Baseline.of(current, spec, dataset, workspace) if current else None
    shards = Shards(dataset, workspace)
    with shards.reading(), plugins.explaining_errors():
        measured = measure(scorer, baseline, settings, benchmarks, shards)
        samples = samples_of(scorer, shards)
        importance = importance_of(scorer, shards) if measured.results else {}
        metrics = {name: estimate.value for name, estimate in measured.scores.candidate.items()}
        hooks = [plugins.load(hook, EvaluationHook, "evaluate.hooks") for hook in settings.hooks]
        objections = [str(reason) for hook in hooks if (reason := hook.after_evaluation(dict(metrics), scorer.model))]

    if measured.rows_not_finite or not probe.is_finite:
        where = f"{measured.rows_not_finite:,} test rows" if measured.rows_not_finite else "some rows"
        objections.insert(0, f"The candidate's output is NaN or infinite for {where}")
    comparison = baseline.describe(measured.scores) if baseline else "There is no current model to compare with."
    evidence = Evidence(
        scores=measured.scores,
        slices=measured.slices,
        without_outliers=measured.without_outliers,
        trivial=measured.trivial,
        guarded_metrics=scorer.objective.guarded_metrics,
        positive_labels=scorer.objective.positive_labels(settings),
        prefixes=[scorer.objective.prefix_of(part) for part in scorer.objective.parts],
        skill=measured.skill,
        skill_error=measured.skill_error,
        current=current if current and current.candidate != candidate.identity else None,
    )
    evaluation = Evaluation(
        entries=[entry.path, candidate.entry, dataset.entry, *([validation.entry] if validation else [])],
        candidate=candidate.identity,
        scores=measured.scores,
        trivial=measured.trivial,
        skill=measured.skill,
        beats_guess=evidence.beats_guess,
        slices=measured.slices,
        importance=importance,
        baseline=current.number if current else None,
        baseline_candidate=current.candidate if current else None,
        comparison=comparison,
        learning_curves=candidate.training and charts.learning_curves(candidate.training),
        moving_columns=validation.moving_columns if validation else [],
        verdict=gates.judge(settings, evidence, comparison, objections),
    )
    attempt = entry.attempt()
    data = RunData(spec, dataset, workspace, validation, current, author)
    body = bodies.of_training(data, candidate, evaluation, measured, samples)
    attempt.commit(evaluation.replace(report_body=attempt.write("report-body.json", body)))
