"""An experiment in words: what differs from the one before, and what came of it."""

from typing import Any

from pydantic import BaseModel

from prefect_tensorflow.errors import listed
from prefect_tensorflow.evaluation.changes import setting_changes
from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.execution.differences import file_changes
from prefect_tensorflow.experiments.results import Change, ExperimentRecord, ExperimentSummary, Measured, Setup
from prefect_tensorflow.objectives.metrics import format_metric, metric_title
from prefect_tensorflow.preprocessing.split_notes import in_words
from prefect_tensorflow.schema.columns import name_of_tasks
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.spec.evaluation import TOP_METRICS
from prefect_tensorflow.storage.workspace import Workspace

HISTORY_HEADER = ["experiment", "ended (UTC)", "score", "change", "what differed"]
_VERDICTS = {
    "better": "Better than experiment {}",
    "worse": "Worse than experiment {}",
    "unclear": "No clear change from experiment {}",
    "same": "No change from experiment {}",
}


def summarise(
    measured: Measured,
    setup: Setup,
    latest: ExperimentRecord | None,
    workspace: Workspace,
    warnings: list[str],
    notes: list[str],
) -> ExperimentSummary:
    """The result of the experiment that follows the `latest`."""
    answers, scores, previous = measured.answers, measured.evidence.scores, latest.result.number if latest else None
    return ExperimentSummary(
        number=(previous or 0) + 1,
        task=name_of_tasks(list(answers.tasks.values())),
        rows=scores.rows,
        folds=answers.folds,
        metrics=measured.evidence.metrics,
        intervals={name: estimate.interval for name, estimate in scores.candidate.items() if estimate.interval},
        previous=previous,
        differences=_differences(latest.setup, setup, measured) if latest else [],
        change={name: Change.of(scores.change[name]) for name in scores.change if scores.has_change(name)} or None,
        comparison=_comparison(measured, previous),
        importances=answers.importances,
        predictions=(workspace / answers.predictions.path).url,
        positive_labels=measured.evidence.positive_labels,
        warnings=warnings,
        notes=notes,
    )


def _differences(before: Setup, after: Setup, measured: Measured) -> list[str]:
    """A phrase for each way in which an experiment's data and settings differ from an earlier one's."""
    phrases = list(file_changes(before.files, after.files))
    for kind, own, other in (("new", after, before), ("dropped", before, after)):
        if names := [name for name in own.columns if name not in other.columns]:
            phrases.append(f"{kind} {'column' if len(names) == 1 else 'columns'} {listed(names, limit=5)}")
    if measured.changed_columns:
        phrases.append(f"other values in {listed(measured.changed_columns, limit=5)}")
    phrases += setting_changes(_without_default_types(before.settings), _without_default_types(after.settings))
    if before.rows != after.rows:
        phrases.append(f"{after.rows:,} rows, and were {before.rows:,}")
    if before.folds != after.folds:
        phrases.append(f"{after.folds} folds, and were {before.folds}")
    if phrases or before.data == after.data:
        return phrases or ["other code"]
    return ["the same rows in another order" if measured.is_reordered else "other values in the data"]


def _without_default_types(settings: dict[str, Any], section: type[BaseModel] = Spec) -> dict[str, Any]:
    """The settings without any default `type`, which is recorded as soon as another key of its section is set."""
    chosen = dict(settings)
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel) and isinstance(own := settings.get(name), dict):
            usual = ("type", getattr(field.default, "type", None))
            own = {key: value for key, value in own.items() if (key, value) != usual}
            chosen[name] = _without_default_types(own, type(field.default))
    return chosen


def _comparison(measured: Measured, previous: int | None) -> str:
    """A sentence on the change in each target's main metric, or on why there is none."""
    if previous is None:
        return "There is no earlier experiment to compare with."
    scores = measured.evidence.scores
    metrics = list(filter(None, (target.main_metric(scores) for target in measured.evidence.targets)))
    if not metrics:
        obstacle = measured.obstacle or "its answers are no longer stored"
        return f"It cannot be compared with experiment {previous}: {obstacle}."
    return " ".join(_change_in_words(metric, scores, previous) for metric in metrics)


def metric_rows(result: ExperimentSummary) -> list[list[str]]:
    """The rows of a table of the metrics, with the header first. Those of the top shares are left out."""
    rows = [["metric", "value", "95% interval", *(["change", "95% interval", "verdict"] if result.change else [])]]
    for name, value in result.metrics.items():
        if name.rpartition("/")[2] in TOP_METRICS:
            continue
        rows.append(
            [metric_title(name, result.positive_labels), format_metric(value), _span(result.intervals.get(name))]
        )
        if change := (result.change or {}).get(name):
            rows[-1] += [_signed(change.value), _span(change.interval), change.verdict]
    return rows


def folds_in_words(result: ExperimentSummary) -> str:
    first, last = result.folds[0].times, result.folds[-1].times
    folds = f"{len(result.folds)} {'fold' if len(result.folds) == 1 else 'folds'}"
    return f"{result.rows:,} rows in {folds}" + (f", from {in_words(first[0], last[1])}" if first and last else "")


def history_row(record: ExperimentRecord) -> list[str]:
    """An experiment's cells under the `HISTORY_HEADER`."""
    result = record.result
    metric, value = next(iter(result.metrics.items()))
    change = (result.change or {}).get(metric)
    return [
        str(result.number),
        f"{record.ended:%Y-%m-%d %H:%M}",
        f"{metric} {format_metric(value)}" + (" (warning)" if result.warnings else ""),
        f"{_signed(change.value)} {change.verdict}" if change else "not comparable" if result.previous else "",
        "; ".join(result.differences),
    ]


def _change_in_words(metric: str, scores: Scores, previous: int) -> str:
    change, now = Change.of(scores.change[metric]), scores.compared[metric]
    values = f"{metric} went from {format_metric(scores.current[metric].value)} to {format_metric(now.value)}"
    rows = f" on the {now.rows:,} rows that both have" if now.rows < scores.rows_of(metric) else ""
    interval = f"95% interval {_span(change.interval)}" if change.interval else "too few rows for an interval"
    return f"{_VERDICTS[change.verdict].format(previous)}: {values}{rows} ({_signed(change.value)}, {interval})."


def _span(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(format_metric, interval or ()))


def _signed(value: float) -> str:
    return f"+{format_metric(value)}" if value > 0 else format_metric(value)
