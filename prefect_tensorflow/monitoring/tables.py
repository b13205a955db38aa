"""The tables of a monitoring result, which the terminal and the report both show."""

import itertools
from collections.abc import Mapping, Sequence

from prefect_tensorflow.evaluation.estimates import Estimate
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.report.cells import change_cell, estimate_cell
from prefect_tensorflow.monitoring.results import MonitoringResult, Served, Shadow
from prefect_tensorflow.objectives.metrics import format_metric, metric_title
from prefect_tensorflow.spec.evaluation import TOP_METRICS


def by_day(result: MonitoringResult, most: int) -> doc.ReportTable:
    """A row for each version on each of the last days."""
    days = result.days[-most:]
    header, rows = _columns(days, result.expected_to_drift)
    return doc.ReportTable.of(
        ["Day", "Version", *header],
        ([str(day.day), str(day.version), *row] for day, row in zip(days, rows, strict=True)),
    )


def by_version(result: MonitoringResult) -> doc.ReportTable:
    header, rows = _columns(result.versions, result.expected_to_drift)
    versions = (str(served.version) for served in result.versions)
    return doc.ReportTable.of(["Version", *header], ([first, *row] for first, row in zip(versions, rows, strict=True)))


def metrics(result: MonitoringResult) -> doc.ReportTable:
    """The metrics of all that was served, beside those that the current version had when it was published."""
    published = next((each.published_metrics for each in result.versions if each.version == result.version), {})
    rows: list[list[doc.Cell | str]] = [
        [
            metric_title(name, result.positive_labels),
            _metric_cell(result, name),
            format_metric(published[name]) if name in published else "",
        ]
        for name in result.metrics
    ]
    return doc.ReportTable.of(["Metric", "Served", f"Version {result.version} when published"], rows)


def of_shadow(shadow: Shadow) -> doc.ReportTable:
    """The two models' answers and metrics side by side."""
    rows: list[list[doc.Cell | str]] = [
        [name, _answer(name, shadow.served), _answer(name, shadow.staged), ""] for name in shadow.served
    ]
    rows += [
        [name, format_metric(shadow.served_metrics[name]), format_metric(shadow.staged_metrics[name]), change_cell(e)]
        for name, e in shadow.change.items()
        if name.rpartition("/")[2] not in TOP_METRICS
    ]
    return doc.ReportTable.of(["Shadow", f"Version {shadow.version}", "Staged", "Change"], rows)


def shadow_in_words(shadow: Shadow) -> str:
    model = "The staged model" if shadow.is_staged else f"A model that is no longer staged ({shadow.candidate[:8]})"
    clauses = [f"its {name} is the same in {share:.1%}" for name, share in shadow.agreement.items()]
    clauses += [f"its {name} differs by {format_metric(size)} on average" for name, size in shadow.difference.items()]
    sentence = f"{model} answered {shadow.rows:,} rows beside version {shadow.version}"
    labelled = f" {shadow.labelled:,} of them have a label." if shadow.labelled else ""
    return f"{sentence}{', and ' if clauses else ''}{', '.join(clauses)}.{labelled}"


def answer_in_words(name: str, value: float) -> str:
    return f"{value:.1%}" if name.rpartition("/")[2] == "flagged" else format_metric(value)


def main_metrics(parts: Sequence[Served]) -> list[str]:
    """The first metric of each target."""
    groups = (itertools.groupby(part.metrics, lambda name: name.rpartition("/")[0]) for part in parts)
    return list(dict.fromkeys(next(names) for by_target in groups for _, names in by_target))


def _columns(parts: Sequence[Served], expected: list[str]) -> tuple[list[str], list[list[doc.Cell | str]]]:
    """The header and the rows of what days and versions have in common."""
    answers, main = list(dict.fromkeys(name for part in parts for name in part.answers)), main_metrics(parts)
    header = ["Rows", "Errors", "Largest drift", "Most unknown", *(name[0].upper() + name[1:] for name in answers)]
    rows: list[list[doc.Cell | str]] = []
    for part in parts:
        row: list[doc.Cell | str] = [f"{part.rows:,}", f"{part.errors:,}"]
        row += [_largest(part.drift_without(expected), "{:.2f}"), _largest(part.unknown, "{:,}")]
        row += [_answer(name, part.answers) for name in answers]
        rows.append([*row, f"{part.labelled:,}", *(_metric_cell(part, name) for name in main)] if main else row)
    return [*header, "Labelled", *main] if main else header, rows


def _largest(by_column: Mapping[str, float], form: str) -> doc.Cell:
    if not any(by_column.values()):
        return doc.Cell(text="")
    column = max(by_column, key=by_column.__getitem__)
    return doc.Cell(text=form.format(by_column[column]), detail=column)


def _answer(name: str, answers: Mapping[str, float]) -> str:
    return answer_in_words(name, answers[name]) if name in answers else ""


def _metric_cell(part: Served, name: str) -> doc.Cell:
    if name not in part.metrics:
        return doc.Cell(text="")
    low, high = part.intervals.get(name, (None, None))
    return estimate_cell(Estimate(value=part.metrics[name], low=low, high=high))
