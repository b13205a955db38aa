"""An experiment's report, as a notebook shows it."""

from prefect_tensorflow.evaluation.changes import recorded_settings
from prefect_tensorflow.evaluation.measurement import Measurements
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.report.model import importance_chart
from prefect_tensorflow.evaluation.report.scores import Scoreboard
from prefect_tensorflow.experiments import answers as files
from prefect_tensorflow.experiments import summary
from prefect_tensorflow.experiments.results import ExperimentRecord, Measured
from prefect_tensorflow.objectives.joint import JointObjective
from prefect_tensorflow.preprocessing.dataset import Dataset
from prefect_tensorflow.registry.recorded_spec import RecordedSpec
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace

_ROWS = "out-of-fold rows"
_EARLIER_EXPERIMENTS = 10
_TONES: dict[str, doc.Tone] = {"better": "good", "worse": "bad"}


def report_of(spec: Spec, dataset: Dataset, record: ExperimentRecord, workspace: Workspace) -> doc.Report:
    """The scores with their charts, the features' importance, and the experiments that led up to this one."""
    result = record.result
    if measured := record.measured(workspace):
        sections = _scores_sections(spec, dataset, measured, record, workspace)
    else:  # Its files were cleaned away.
        header, *rows = summary.metric_rows(result)
        sections = [doc.ReportSection(title="Metrics", blocks=[doc.ReportTable.of(header, rows)])]
    if result.importances:
        chart = importance_chart(result.importances, _ROWS)
        sections.append(doc.ReportSection(title="Features", blocks=[doc.Figures(figures=[chart])]))
    if result.notes:
        sections.append(doc.ReportSection(title="Notes", blocks=[doc.Bullets(items=result.notes)]))
    earlier = [each for each in ExperimentRecord.latest(workspace, _EARLIER_EXPERIMENTS) if each.id <= record.id]
    if len(earlier) > 1:
        header = [title[0].upper() + title[1:] for title in summary.HISTORY_HEADER]
        table = doc.ReportTable.of(header, map(summary.history_row, earlier))
        sections.append(doc.ReportSection(title="Experiments so far", blocks=[table]))
    lines = [result.comparison, *(f"Warning: {warning}" for warning in result.warnings)]
    if result.differences:
        lines.insert(1, f"What differs: {'; '.join(result.differences)}.")
    main = next(iter((result.change or {}).values()), None)
    tone = "wary" if result.warnings else _TONES.get(main.verdict if main else "", "plain")
    return doc.Report(
        title=spec.name,
        subtitle=f"{spec.model.type} model · {summary.folds_in_words(result)}",
        banner=doc.Banner(headline=f"Experiment {result.number}", tone=tone, lines=lines),
        sections=sections,
    )


def _scores_sections(
    spec: Spec, dataset: Dataset, measured: Measured, record: ExperimentRecord, workspace: Workspace
) -> list[doc.ReportSection]:
    answers = measured.answers
    objective = JointObjective.for_data(spec, dataset.schema, answers.targets)
    table, outputs = files.read_predictions(answers, workspace)[0], files.read_outputs(answers, workspace)
    rows = files.judged_rows(table, outputs, dataset, spec.evaluate).scored
    results = objective.results(rows.columns, outputs, spec.evaluate)
    board = Scoreboard(
        Measurements(measured.evidence, None, [results], rows.weights, is_weighted=bool(dataset.schema.weight)),
        objective,
        thresholds=answers.thresholds,
        spec=RecordedSpec(recorded_settings(spec)),
        judged=f"Experiment {record.result.number}",
        other=f"Experiment {record.result.previous}",
        kind_of_rows=_ROWS,
        paired_rows="the rows that both have",
    )
    remark = doc.Paragraph(text="Each fold has thresholds of its own, and charts show their mean.", tone="muted")
    return board.sections([remark] if answers.thresholds else [])
