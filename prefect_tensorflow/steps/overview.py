"""What a person needs to know of a finished run. The terminal and the Prefect UI show the same overview."""

import itertools
from dataclasses import dataclass, field, replace

from prefect_tensorflow.errors import InvalidInputError, PrefectTensorFlowError, listed, quoted, share_in_words
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.experiments.results import ExperimentSummary
from prefect_tensorflow.experiments.summary import folds_in_words
from prefect_tensorflow.objectives.metrics import format_metric, metric_title
from prefect_tensorflow.preprocessing.split_notes import in_words
from prefect_tensorflow.results import Backtest, EvaluationResult, PredictionResult, RowCounts, RunResult, Series
from prefect_tensorflow.spec.evaluation import TOP_METRICS

_MAX_LINES = 10
_SHOWN_IMPORTANCES = 5
_SHOWN_DRIFTS = 5
_TONES: dict[str, doc.Tone] = {"published": "good", "rejected": "bad", "failed": "bad", "invalid": "bad"}
_ROLES = {"known": "known in advance", "past": "from the past only", "static": "constant for a series"}
_HEADLINES = {
    "published": "Published version {version}.",
    "staged": "Staged for approval. Nothing was published.",
    "unchanged": "Unchanged: version {version} stays current.",
    "stopped": "Stopped as asked. Nothing was published.",
    "skipped": "Skipped.",
    "rejected": "Rejected. Nothing was published.",
    "failed": "Failed. Nothing was published.",
    "invalid": "The input is not valid. Nothing was published.",
}
_NEXT_STEPS = {
    "published": "Read the report. Then score files with `prefect-tf predict`, or serve the model.",
    "staged": "Read the report. To publish this model, run `prefect-tf promote SPEC --reason TEXT`.",
    "unchanged": "There is nothing to do. A run trains again when the files or the settings change.",
    "stopped": "Run again without `--until` to go on from here.",
    "skipped": "Run again when the other run has ended.",
    "rejected": "Read the report to see what differs. Then mend the data or the settings, and run again.",
    "failed": "Remove the cause and run again. The steps that ended are reused.",
    "invalid": "Mend what the message names, and run again.",
}
_NEXT_STEPS_AFTER_EVALUATION = {
    "passed": "There is nothing to do. The report has the slices, and any columns that drifted.",
    "rejected": "To replace the current version, train on newer data or roll back. An evaluation changes nothing.",
}
RUN_AGAIN = "Run it again. Work that was finished is reused, and a training goes on from its last checkpoint."
"""The next step after a run that was cancelled or has crashed."""


@dataclass(frozen=True)
class Overview:
    """What happened, why, and what to do next."""

    headline: str
    reason: str = ""
    warnings: list[str] = field(default_factory=list)
    facts: dict[str, list[str]] = field(default_factory=dict)
    """The lines under each label. A label without lines is not shown."""
    next_step: str = ""


def of_training(result: RunResult) -> Overview:
    notes = [note for note in result.notes if note not in result.warnings]
    changes = list(result.changes)
    if changes:
        changes[0] = f"Since version {result.baseline}: {changes[0]}"
    facts = {
        "Task": _line(result.task),
        "Series": _series(result.series) if result.series else [],
        "Features": _covariates(result.series) if result.series else _features(result),
        "Matches": _line(", ".join(f"{quoted(name)} {share_in_words(n)}" for name, n in result.matches.items())),
        "Rows": _rows(result.rows),
        "Times": _line("; ".join(f"{split} {in_words(*times)}" for split, times in result.times.items())),
        "Changes": _first_of(changes),
        "Metrics": metric_lines(result.metrics, result.positive_labels),
        "Backtests": _backtests(result),
        "Refit": _refit_lines(result),
        "Tuning": [result.tuning.in_words] if result.tuning else [],
        "Notes": _first_of(notes),
        "Bad rows": _line(result.rejects),
        "Model": _line(result.model),
        "Report": _line(result.report),
    }
    headline = _HEADLINES[result.status].format(version=result.version)
    if result.baseline and result.status in ("staged", "rejected"):
        headline = f"{headline} Version {result.baseline} stays current."
    if result.baseline and result.status == "rejected":
        facts["Model"] = [f"{result.baseline_model} (version {result.baseline}, not this run's)"]
    return Overview(headline, result.reason or "", result.warnings, facts, _NEXT_STEPS[result.status])


def of_promotion(result: RunResult) -> Overview:
    if result.status != "rejected":
        return of_training(result)
    next_step = "The model stays staged. Read the report to see what it fails now, or stage another with a new run."
    return replace(of_training(result), next_step=next_step)


def of_prediction(result: PredictionResult) -> Overview:
    model, furthest = _model_named(result.version), itertools.islice(result.drift.items(), _SHOWN_DRIFTS)
    headline = f"{model} scored {result.rows - result.rejected:,} of {result.rows:,} rows."
    reason = 'The column "error" of the output says what is wrong with the others.' if result.rejected else ""
    if forecast := result.forecast:
        periods = f"{forecast.horizon:,} {'period' if forecast.horizon == 1 else 'periods'}"
        headline = f"{model} forecast {periods} of {forecast.series:,} series."
        reason = f'Rows of the output with an "error" and no forecast: {result.rejected:,}.' if result.rejected else ""
    without_files = (
        f"the entities that are active as of {result.active_at}" if result.active_at else "a table in memory"
    )
    facts = {
        "Input": _first_of(result.inputs) or [without_files],
        "Periods": [f"{forecast.first} to {forecast.last}"] if forecast else [],
        "Output": [result.output],
        "Drift": _line(", ".join(f"{quoted(name)} {distance:.2f}" for name, distance in furthest)),
        "Notes": _first_of(result.notes),
    }
    if result.rejected and not forecast:
        next_step = "Mend the bad rows, and score them again."
    elif result.notes or result.rejected:
        next_step = "Read the notes before you use the output."
    else:
        next_step = "The output is ready for use."
    return Overview(headline, reason, facts=facts, next_step=next_step)


def of_evaluation(result: EvaluationResult) -> Overview:
    headline = f"{_model_named(result.version)} on {result.rows.test:,} labelled rows: {result.status}."
    facts = {"Input": _first_of(result.files), "Rows": _rows(result.rows), "Report": [result.report]}
    next_step = _NEXT_STEPS_AFTER_EVALUATION[result.status]
    if result.status == "rejected" and not result.version:
        next_step = "It stays staged, and can still be promoted. An evaluation changes nothing."
    if result.status == "passed" and result.notes:
        next_step = "Read the warnings before you rely on these scores."
    return Overview(headline, result.reason, result.notes, facts, next_step)


def of_experiment(result: ExperimentSummary) -> Overview:
    headline = f"Experiment {result.number}{' is unchanged' if result.status == 'unchanged' else ''}."
    leading = itertools.islice(result.importances.items(), _SHOWN_IMPORTANCES)
    facts = {
        "Differs": _first_of(result.differences),
        "Task": [result.task],
        "Scored": [folds_in_words(result)],
        "Relies on": _line(", ".join(f"{quoted(name)} {rise:+.1%}" for name, rise in leading if rise > 0)),
        "Notes": _first_of(result.notes),
        "Answers": [result.predictions],
    }
    return Overview(headline, result.comparison, result.warnings, facts)


def training_as_html(result: RunResult) -> str:
    """Returns the overview of a training run as a notebook shows it, with the metrics in a table."""
    overview, titles = of_training(result), (metric_title(name, result.positive_labels) for name in result.metrics)
    facts = [(label, line) for label, lines in overview.facts.items() if label != "Metrics" for line in lines]
    tables = {
        "Metrics": doc.ReportTable.of(
            ["Metric", "On the test rows"], zip(titles, map(format_metric, result.metrics.values()), strict=True)
        ),
        "Run": doc.ReportTable.of(["", ""], facts),
    }
    tone = "wary" if overview.warnings else _TONES.get(result.status, "plain")
    lines = [overview.reason, *(f"Warning: {warning}" for warning in overview.warnings)]
    banner = doc.Banner(headline=overview.headline, tone=tone, lines=lines, next_step=overview.next_step)
    sections = [doc.ReportSection(title=title, blocks=[table]) for title, table in tables.items() if table.rows]
    return doc.as_html(doc.Report(title="", banner=banner, sections=sections), is_fragment=True)


def of_error(error: Exception, inputs: list[str]) -> Overview:
    """Returns the overview of a run that an error ended before it had a result. `inputs` are the paths it was given."""
    facts = {"Input": _first_of(inputs)}
    if isinstance(error, InvalidInputError):
        return Overview("The input is not valid.", str(error), facts=facts, next_step=_NEXT_STEPS["invalid"])
    reason = str(error) if isinstance(error, PrefectTensorFlowError) else f"{type(error).__name__}: {error}"
    return Overview("Failed.", reason, facts=facts, next_step="Remove the cause and run again.")


def of_cancellation(inputs: list[str]) -> Overview:
    reason = "The run was told to stop before its end."
    return Overview("Cancelled.", reason, facts={"Input": _first_of(inputs)}, next_step=RUN_AGAIN)


def metric_lines(metrics: dict[str, float | None], labels: dict[str, str]) -> list[str]:
    """Returns a line of metrics for each target, and another for those that are about one label, such as recall.

    The metrics of the top shares are left to the report.
    """
    lines, shown = [], (name for name in metrics if name.rpartition("/")[2] not in TOP_METRICS)
    groups = itertools.groupby(shown, key=lambda name: (name.rpartition("/")[0], labels.get(name)))
    for (_target, label), names in groups:
        values = ", ".join(f"{name} {format_metric(metrics[name])}" for name in names)
        lines.append(values if label is None else f"for the label {quoted(label)}: {values}")
    return lines


def metric_rows(result: EvaluationResult) -> list[list[str]]:
    """Returns for each metric its title, its value, its interval, and its value when the version was published."""
    return [
        [
            metric_title(name, result.positive_labels),
            format_metric(value),
            " to ".join(map(format_metric, result.intervals.get(name, ()))),
            format_metric(result.published_metrics.get(name)),
        ]
        for name, value in result.metrics.items()
    ]


def _model_named(version: int | None) -> str:
    return f"Version {version}" if version else "The staged model"


def _features(result: RunResult) -> list[str]:
    """Returns the rows' own columns by type, and only the first few of each related table's."""
    related = set(itertools.chain(*result.related_features.values()))
    own = {kind: [name for name in names if name not in related] for kind, names in result.features.items()}
    return [
        *(f"{kind}: {listed(names)}" for kind, names in own.items() if names),
        *(f"from {quoted(table)}: {listed(names, 2) or 'none'}" for table, names in result.related_features.items()),
    ]


def _series(series: Series) -> list[str]:
    return [f"{series.count:,}, forecast {series.horizon:,} ahead in periods of {series.period}"]


def _covariates(series: Series) -> list[str]:
    """Returns the columns that a forecaster learns from besides the target, by their roles."""
    by_role = {title: [name for name in series.roles if series.roles[name] == role] for role, title in _ROLES.items()}
    return [f"{title}: {listed(names)}" for title, names in by_role.items() if names]


def _backtests(result: RunResult) -> list[str]:
    """Returns for each backtest the times of its test rows, and its first line of metrics."""
    lines = [
        f"{in_words(backtest.start, backtest.end)}: {_beside_naive(backtest) or metrics}"
        for backtest in result.backtests
        for metrics in metric_lines(backtest.metrics, result.positive_labels)[:1]
    ]
    return _first_of(lines)


def _beside_naive(backtest: Backtest) -> str:
    """Returns a forecast's first metric that is defined, with that of seasonal naive. It is empty for a table."""
    name = next((name for name, value in backtest.seasonal_naive.items() if value is not None), None)
    if name is None:
        return ""
    own, naive = (format_metric(metrics[name]) for metrics in (backtest.metrics, backtest.seasonal_naive))
    return f"{name} {own}, and seasonal naive {naive}"


def _refit_lines(result: RunResult) -> list[str]:
    """Returns what is known of a refitted model that was published. One that was not has a warning."""
    if (refit := result.refit) is None or not refit.is_published:
        return []
    scores = metric_lines(refit.metrics, result.positive_labels)
    thresholds = ", ".join(f"{quoted(label)} from {value:.3g}" for label, value in refit.thresholds.items())
    return _first_of(
        [
            refit.in_words,
            *(f"Its own on data.test: {line}" for line in scores),
            *([f"Its own thresholds: {thresholds}"] if thresholds else []),
        ]
    )


def _line(text: str | None) -> list[str]:
    return [text] if text else []


def _first_of(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LINES
    return lines if more <= 0 else [*lines[:_MAX_LINES], f"There are {more} more, which --json lists."]


def _rows(rows: RowCounts) -> list[str]:
    parts = [f"{count:,} {name}" for name, count in rows if count and name != "read"]
    return [f"{rows.read:,} read: {', '.join(parts)}"] if rows.read else []
