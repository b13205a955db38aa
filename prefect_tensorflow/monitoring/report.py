"""The report of a monitoring run."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np

from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.report.opening import checks_table
from prefect_tensorflow.monitoring import tables
from prefect_tensorflow.monitoring.results import MonitoringResult, ServedDay
from prefect_tensorflow.monitoring.verdict import HEADLINES, NEXT_STEPS, Checked
from prefect_tensorflow.objectives.charts import NEW, OLD, Chart, as_chart, new_axes, short_labels
from prefect_tensorflow.spec import Spec

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_TONES: dict[str, doc.Tone] = {"passed": "good", "unjudged": "wary", "rejected": "bad"}
_SHOWN_DAYS, _SHOWN_COLUMNS, _CHARTED_COLUMNS = 100, 30, 4


def report_of(spec: Spec, result: MonitoringResult, checked: Checked) -> doc.Report:
    """The verdict, the traffic over time, and what the latest labels and any shadow show."""
    tone = "wary" if result.status == "passed" and result.warnings else _TONES[result.status]
    lines = [result.reason, *(f"Warning: {warning}" for warning in result.warnings)]
    sections = []
    if checked.gates or checked.findings:
        checks = checks_table(checked.gates, checked.findings)
        sections.append(doc.ReportSection(title="Checks", subtitle="on the latest traffic", blocks=[checks]))
    sections += [_days_section(spec, result), *_drift_sections(spec, result), _versions_section(result)]
    if result.metrics:
        subtitle = f"on {result.labelled:,} labelled answers of all days, with 95% intervals"
        blocks = [tables.metrics(result)]
        sections.append(doc.ReportSection(title="Served metrics", subtitle=subtitle, blocks=blocks, is_key=True))
    for section in checked.sections:
        subtitle = f"version {result.version}'s latest labels, {section.subtitle}".rstrip(", ")
        sections.append(section.replace(subtitle=subtitle, is_key=False))
    for shadow in result.shadows:
        compared: list[doc.ReportBlock] = [doc.Paragraph(text=tables.shadow_in_words(shadow)), tables.of_shadow(shadow)]
        sections.append(doc.ReportSection(title="Shadow", blocks=compared, is_key=True))
    if result.notes:
        sections.append(doc.ReportSection(title="Notes", blocks=[doc.Bullets(items=result.notes)]))
    return doc.Report(
        title=f"{spec.name}, monitoring",
        subtitle=f"{result.days[0].day} to {result.days[-1].day} · judged {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        banner=doc.Banner(
            headline=HEADLINES[result.status], tone=tone, lines=lines, next_step=NEXT_STEPS[result.status]
        ),
        sections=sections,
    )


def _days_section(spec: Spec, result: MonitoringResult) -> doc.ReportSection:
    charts = [
        _drift_chart(spec, result.days, result.expected_to_drift),
        _chart(result.days, "rows", lambda day: day.rows, from_zero=True),
    ]
    latest = result.versions[-1]
    for name, meaning in latest.meanings.items():
        charts.append(_answers_chart(result.days, name, meaning, latest.in_training.get(name)))
    for metric in tables.main_metrics(result.days):
        charts.append(_metric_chart(result.days, metric, latest.published_metrics.get(metric)))
    subtitle = f"the last {_SHOWN_DAYS} rows, in UTC" if len(result.days) > _SHOWN_DAYS else "in UTC"
    blocks = [doc.Figures(figures=charts), tables.by_day(result, _SHOWN_DAYS)]
    return doc.ReportSection(title="By day", subtitle=subtitle, blocks=blocks, is_key=True)


def _drift_sections(spec: Spec, result: MonitoringResult) -> list[doc.ReportSection]:
    if not (columns := list(dict.fromkeys([*result.drift, *result.unknown]))):
        return []
    rows = []
    for name in columns[:_SHOWN_COLUMNS]:
        distance, unknown = result.drift.get(name), result.unknown.get(name)
        tone: doc.Tone = "wary" if (distance or 0) > spec.checks.warn_drift else "plain"
        cell = doc.Cell(text="" if distance is None else f"{distance:.2f}", tone=tone)
        cell = cell.replace(tone="muted", detail="expected") if name in result.expected_to_drift else cell
        rows.append((name, cell, f"{unknown:,}" if unknown else ""))
    table = doc.ReportTable.of(
        ["Column", "Drift of the latest traffic", "Rows with an unknown value, on all days"], rows
    )
    subtitle = f"the furthest {_SHOWN_COLUMNS} of {len(columns):,}" if len(columns) > _SHOWN_COLUMNS else ""
    return [doc.ReportSection(title="Drift", subtitle=subtitle, blocks=[table], is_key=True)]


def _versions_section(result: MonitoringResult) -> doc.ReportSection:
    return doc.ReportSection(title="By version", blocks=[tables.by_version(result)])


def _drift_chart(spec: Spec, days: Sequence[ServedDay], expected: list[str]) -> Chart:
    largest: dict[str, float] = {}
    for day in days:
        largest |= {name: max(distance, largest.get(name, 0)) for name, distance in day.drift_without(expected).items()}
    columns, axes = sorted(largest, key=largest.__getitem__, reverse=True)[:_CHARTED_COLUMNS], _axes(days, "drift")
    lines = [_plot(axes, days, [day.drift.get(name) for day in days]) for name in columns]
    axes.axhline(spec.checks.max_drift, color=OLD, linestyle="--")
    axes.set(ylim=(-0.03, 1.3), yticks=[0, 0.25, 0.5, 0.75, 1])
    if lines:
        axes.legend(lines, short_labels(columns, 14), loc="upper center", ncols=2, borderaxespad=0)
    return as_chart(
        axes, "drift by day", "The furthest columns but for times and ids. The dashed line is checks.max_drift."
    )


def _answers_chart(days: Sequence[ServedDay], name: str, meaning: str, usual: float | None) -> Chart:
    note = f"It is {meaning}." + ("" if usual is None else " The dashed line is that of the training targets.")
    return _chart(days, name, lambda day: day.answers.get(name), usual, note)


def _metric_chart(days: Sequence[ServedDay], name: str, published: float | None) -> Chart:
    note = "Each point is on the answers of that day that have a label."
    note += "" if published is None else " The dashed line is the latest version's score when it was published."
    return _chart(days, name, lambda day: day.metrics.get(name), published, note)


def _chart(
    days: Sequence[ServedDay],
    name: str,
    value_of: Callable[[ServedDay], float | None],
    usual: float | None = None,
    note: str = "",
    from_zero: bool = False,
) -> Chart:
    """A line for each version, of which the latest is blue."""
    axes, versions = _axes(days, name.rpartition("/")[2]), sorted({day.version for day in days})
    for version in versions:
        own = [day for day in days if day.version == version]
        color = NEW if version == versions[-1] else OLD
        _plot(axes, own, list(map(value_of, own)), color)
    if usual is not None:
        axes.axhline(usual, color=OLD, linestyle="--")
    if from_zero:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    earlier = f" Blue is version {versions[-1]}, and grey are earlier ones." if versions[1:] else ""
    return as_chart(axes, f"{name} by day", f"{note}{earlier}".strip())


def _plot(axes: "Axes", days: Sequence[ServedDay], values: list[float | None], color: str | None = None) -> "Line2D":
    """Draws a value for each day. One that is None leaves a gap."""
    times = np.array([day.day for day in days], "datetime64[D]")
    return axes.plot(times, np.array(values, np.float64), "o-", color=color, markersize=3)[0]


def _axes(days: Sequence[ServedDay], label: str) -> "Axes":
    from matplotlib import dates

    axes, (first, last) = new_axes("", label, left=0.2), dates.date2num([days[0].day, days[-1].day])
    margin = max((last - first) / 20, 2 - (last - first) / 2, 0.5)  # With fewer days, the ticks would be hours.
    axes.xaxis_date()
    axes.set_xlim(first - margin, last + margin)
    axes.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=3, maxticks=7))
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    return axes
