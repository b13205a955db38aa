"""The body of each kind of report: all that does not depend on the verdict. It is built in a step's heavy half."""

from collections.abc import Mapping
from datetime import UTC, datetime

from prefect_tensorflow.evaluation.measurement import Measurements
from prefect_tensorflow.evaluation.report import columns, model, scores, tables
from prefect_tensorflow.evaluation.report.document import Block, Figure, Figures, Paragraph, Report, Section
from prefect_tensorflow.evaluation.report.page import RunData
from prefect_tensorflow.evaluation.report.scores import Sides
from prefect_tensorflow.evaluation.results import Assessment
from prefect_tensorflow.features.statistics import Statistics
from prefect_tensorflow.objectives.base import Sample
from prefect_tensorflow.results import RowCounts
from prefect_tensorflow.serving.candidates import Candidate
from prefect_tensorflow.serving.versions import Version
from prefect_tensorflow.spec import Spec


def of_training(
    data: RunData, candidate: Candidate, evaluation: Assessment, measured: Measurements, samples: list[Sample]
) -> Report:
    """The body of the report on a candidate."""
    objective, settings = candidate.card.objective, data.spec.evaluate
    labels, sides = objective.positive_labels(settings), Sides("Candidate", f"Version {evaluation.baseline}")
    metrics: list[Block] = [scores.metrics_table(measured.scores, measured.trivial, labels, sides)]
    if not settings.positive_label:
        metrics += [Paragraph(text=hint, tone="wary") for hint in evaluation.majority_hints(labels)]
    if data.current:
        metrics.append(Paragraph(text=evaluation.comparison, tone="muted"))
    rows = f"on {measured.scores.rows:,} test rows, with 95% intervals"
    charts = objective.charts(dict(zip(sides, measured.results, strict=False))) if measured.results else {}
    figures = [Figure(caption=caption, image=image) for caption, image in charts.items()]
    return data.body(
        Section(title="Metrics", subtitle=rows, blocks=metrics, is_key=True),
        model.model_section(candidate, figures, evaluation.importance),
        *([tables.trials_section(candidate.tuning)] if candidate.tuning else []),
        *model.samples_sections(samples),
        *scores.slices_sections(measured.slices, objective.main_metrics(settings), sides),
    )


def of_evaluation(
    spec: Spec,
    version: Version,
    measured: Measurements,
    files: list[str],
    rows: RowCounts,
    drifts: Mapping[str, float],
    training: Statistics,
    now: Statistics,
) -> Report:
    """The body of the report on a version's scores on labelled files.

    `training` and `now` are the statistics of the version's training rows and of the files.
    """
    objective, sides = version.card.objective, Sides("Now", "When published")
    table = scores.metrics_table(measured.scores, measured.trivial, objective.positive_labels(spec.evaluate), sides)
    charts = objective.charts({f"Version {version.number}": measured.results[0]}) if measured.results else {}
    figures = Figures(figures=[Figure(caption=caption, image=image) for caption, image in charts.items()])
    subtitle = f"on {measured.scores.rows:,} labelled rows, with 95% intervals"
    return Report(
        title=f"{spec.name}, version {version.number}",
        subtitle=f"Published {version.published:%Y-%m-%d} · judged {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        sections=[
            Section(title="Metrics", subtitle=subtitle, blocks=[table, figures], is_key=True),
            *scores.slices_sections(measured.slices, objective.main_metrics(spec.evaluate), sides),
            columns.drift_section(spec, version, drifts, training, now),
            tables.labelled_files_section(files, rows),
        ],
    )
