"""The heavy part of `prefect-tf evaluate`: scores a published version on labelled files."""

import itertools
from datetime import UTC, datetime

import tensorflow as tf

from prefect_tensorflow.errors import InvalidDataError, InvalidSpecError, listed, quoted
from prefect_tensorflow.evaluation.baseline import Baseline
from prefect_tensorflow.evaluation.decision import Circumstances, decide
from prefect_tensorflow.evaluation.judged_rows import JudgedRows, dependence_columns
from prefect_tensorflow.evaluation.labelled_files import LabelledFiles
from prefect_tensorflow.evaluation.measurement import Measurer
from prefect_tensorflow.evaluation.report import data, document, opening, scores, tables
from prefect_tensorflow.evaluation.results import Evidence, Verdict
from prefect_tensorflow.execution import plugins
from prefect_tensorflow.export.scoring import ScoredRows
from prefect_tensorflow.objectives.base import Benchmarks
from prefect_tensorflow.registry.history import EVALUATIONS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.results import EvaluationResult, RowCounts
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.serving.explanations import Extras
from prefect_tensorflow.serving.predictor import Predictor
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.related.on_disk import TablesOnDisk
from prefect_tensorflow.serving.related.sources import TableSources
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.sources import Source
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation import drift


@tf.autograph.experimental.do_not_convert
def evaluate_files(
    spec: Spec,
    workspace: Workspace,
    version: Version,
    settings: InputSettings,
    table_sources: TableSources,
    files: list[Source] | None,
    scratch: Workspace,
    benchmarks: Benchmarks,
    run_id: str,
) -> EvaluationResult:
    """Measures the version on the files, judges it against its scores at publishing, and writes the report.

    Without `files`, the rows are those of the cutoffs that have become complete since the version was trained.
    """
    related = TablesOnDisk(version.card, table_sources, spec.beam, scratch)
    files = files or _later_cutoffs(spec, version, related)
    predictor = Predictor.of(version, workspace, settings, Extras())
    labelled = LabelledFiles(spec, version, predictor, related, workspace)
    kept = [*spec.evaluate.columns, *dependence_columns(labelled.schema)]
    scored = ScoredRows.of(labelled.batches(files), [predictor.scorer], labelled.schema, kept)
    labelled.require_enough()
    now = labelled.statistics.total()
    if spec.evaluate.baseline:
        version.card.objective.check_rule(spec.evaluate.baseline, labelled.schema, now)
    rows = JudgedRows(scored, labelled.schema, is_split_by_time=version.card.split.by == "time") if scored else None
    with plugins.explaining_errors():
        at_publishing = Baseline.for_itself(version, workspace)
        measurer = Measurer(predictor.scorer, at_publishing, spec, benchmarks, predictor.training)
        measured = measurer.measure(rows)
    compared = (*version.card.learned_columns, *version.card.objective.targets)
    names = (c.stored_name for c in compared if c.type not in ("timestamp", "image"))
    distances = {name: drift.of_column(name, predictor.training, now) for name in names}
    drifts = dict(sorted(distances.items(), key=lambda item: -item[1]))
    verdict, evidence = verdict_on(version, spec, measured.evidence, drifts), measured.evidence
    notes = [*settings.notes, *labelled.notes, *_notes(version, files, labelled, now)]
    result = result_of(version, evidence, verdict, [s.name for s in files], labelled.counts, notes, workspace, run_id)
    sections = [
        *scores.version_sections(measured, version),
        data.drift_section(spec, version, drifts, predictor.training, now),
    ]
    write_report(result, verdict, sections, spec, version, workspace)
    return result.model_copy(update={"drift": drifts})


def result_of(
    version: Version,
    evidence: Evidence,
    verdict: Verdict,
    files: list[str],
    rows: RowCounts,
    notes: list[str],
    workspace: Workspace,
    run_id: str,
) -> EvaluationResult:
    """The result of judging a version on these files, without their drift."""
    return EvaluationResult(
        status="passed" if verdict.passed else "rejected",
        reason=verdict.reason,
        version=version.number or None,
        files=files,
        rows=rows,
        metrics=evidence.metrics,
        intervals={name: own.interval for name, own in evidence.scores.candidate.items() if own.interval},
        published_metrics=version.metrics,
        slices={
            column: {value: {name: e.value for name, e in s.candidate.items()} for value, s in by_value.items()}
            for column, by_value in evidence.slices.items()
        },
        drift={},
        notes=notes,
        report=(workspace / EVALUATIONS / run_id / document.PAGE).url,
        positive_labels=evidence.positive_labels,
    )


def write_report(
    result: EvaluationResult,
    verdict: Verdict,
    sections: list[document.ReportSection],
    spec: Spec,
    version: Version,
    workspace: Workspace,
) -> None:
    """Writes the report that the result names, with these sections between the verdict and the files."""
    since = f"Staged {version.staging.time:%Y-%m-%d}" if version.staging else f"Published {version.published:%Y-%m-%d}"
    body = document.Report(
        title=f"{spec.name}, {version.title}",
        subtitle=f"{since} · judged {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        sections=[*sections, tables.labelled_files_section(result.files, result.rows)],
    )
    document.write_files(opening.of_evaluation(body, verdict, result.notes), workspace.locate(result.report).parent)


def _later_cutoffs(spec: Spec, version: Version, related: TablesOnDisk) -> list[Source]:
    """The file of each complete cutoff after those that the version learned from or was tested on."""
    settings = version.card.subject.as_data.model_copy(update={"as_of": spec.data.as_of, "related": spec.data.related})
    files, seen = related.outcomes(settings).sources, {file.name for file in version.card.files}
    later = list(itertools.takewhile(lambda source: source.name not in seen, reversed(files)))
    if not later:
        raise InvalidDataError(
            f"data.cutoffs: no further cutoff has become complete since {version.title} was trained. "
            "Judge it once the events reach further, or name labelled files."
        )
    return later[::-1]


def verdict_on(version: Version, spec: Spec, evidence: Evidence, drifts: dict[str, float]) -> Verdict:
    """The verdict that a candidate with these scores would get against the version as it was published."""
    if absent := [gate.metric for gate in spec.evaluate.gates if gate.metric not in evidence.metrics]:
        raise InvalidSpecError(
            f"evaluate.gates: {version.title} has no metric {listed(absent)}. "
            f"Its metrics are {listed(evidence.metrics)}. Pass --set evaluate.gates=... to judge it."
        )
    at_first = f"its scores when it was {'staged' if version.staging else 'published'}"
    recorded = "the scores that it had before its refit" if version.judged else at_first
    sentences = [f"Compared with {recorded}."] if evidence.scores.change else []
    limit = min(spec.checks.warn_drift, spec.checks.max_drift)
    if drifted := [name for name, distance in drifts.items() if distance > limit]:
        sentences.insert(0, f"Drifted from the training rows: {listed(drifted)}.")
    # An override lets one model be published, and says nothing about how that model does later.
    settings = spec.evaluate.model_copy(update={"override": None})
    return decide(settings, evidence.replace(comparison=" ".join(sentences), is_of_baseline=True), Circumstances())


def _notes(version: Version, files: list[Source], labelled: LabelledFiles, now: Statistics) -> list[str]:
    """What makes the scores mean less than they seem to."""
    notes, learned = [], {file.name for file in version.card.files if file.role != "test"}
    if seen := [source.name for source in files if source.name in learned]:
        notes.append(f"The model was trained on {listed(seen, 3, 300)}, so it scores better there than on new rows.")
    if count := labelled.counts.rejected:
        notes.append(f"Bad rows are left out, {count:,} in all. The first is {labelled.examples[0]}")
    for part in version.card.objective.parts:
        if unseen := part.unseen_labels(now):
            column = quoted(part.target_name)
            notes.append(f"The model never predicts {listed(unseen)}, which some rows have in {column}.")
    return notes
