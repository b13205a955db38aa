"""The section on a model's score over time: in the periods of its test rows, and in the backtests before them."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.report.cells import change_cell, estimate_cell
from prefect_tensorflow.evaluation.results import Backtest, Evidence, Period, RuleComparison
from prefect_tensorflow.objectives.charts import NEW, OLD, Chart, as_chart, new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def periods_sections(evidence: Evidence, backtests: Sequence[Backtest], judged: str) -> list[doc.ReportSection]:
    """A section for each target, if there is a score for more than one period. `judged` is what to call the model."""
    if len(evidence.periods) + len(backtests) < 2:
        return []
    sections = []
    for target in evidence.targets:
        main = target.metrics[0]
        chart = _chart(main, evidence.periods, backtests, judged)
        blocks: list[doc.ReportBlock] = [doc.Figures(figures=[chart]), doc.Heading(text=judged)]
        rows = [[period.name, *_cells(period, main)] for period in evidence.periods]
        blocks.append(doc.ReportTable.of(["Period", "Rows", main], rows))
        if backtests:
            rule = evidence.rule if evidence.rule and evidence.rule.metric == main else None
            blocks += [doc.Heading(text="Backtests"), _backtests_table(main, backtests, rule)]
        title = f"Score by period for “{target.name}”" if target.name else "Score by period"
        sections.append(doc.ReportSection(title=title, subtitle="with 95% intervals", blocks=blocks, is_key=True))
    return sections


def _backtests_table(metric: str, backtests: Sequence[Backtest], rule: RuleComparison | None) -> doc.ReportTable:
    header = ["Period", "Training rows", "Test rows", metric, *(["Difference from the baseline"] if rule else [])]
    rows = []
    for backtest in backtests:
        row = [backtest.name, f"{backtest.training_rows:,}", *_cells(backtest, metric)]
        rows.append([*row, change_cell(backtest.rule.scores.change.get(metric))] if rule and backtest.rule else row)
    return doc.ReportTable.of(header, rows)


def _cells(period: Period, metric: str) -> list[doc.Cell | str]:
    return [f"{period.scores.rows_of(metric):,}", estimate_cell(period.scores.candidate[metric])]


def _chart(metric: str, periods: Sequence[Period], backtests: Sequence[Backtest], judged: str) -> Chart:
    from matplotlib import dates

    name = metric.rpartition("/")[2]
    axes = new_axes("", name, left=0.2)
    _plot(axes, metric, backtests, "Backtests", OLD)
    _plot(axes, metric, periods, judged, NEW)
    if isinstance([*backtests, *periods][0].start, datetime):
        axes.xaxis.set_major_locator(ticks := dates.AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(ticks))
    note = "Each point is one period, and its bar the interval."
    if backtests:
        axes.margins(y=0.2)
        axes.legend(loc="upper center", ncols=2, borderaxespad=0)
        note += " Each backtest is a model of its own, which learned only from earlier rows."
    return as_chart(axes, f"{name} over time", note)


def _plot(axes: "Axes", metric: str, periods: Sequence[Period], label: str, color: str) -> None:
    """Draws each period's score at its middle. An undefined score leaves a gap."""
    if not periods:
        return
    spans: list[tuple[Any, Any]] = [(period.start, period.end) for period in periods]
    estimates = [period.scores.candidate[metric] for period in periods]
    values = np.array([estimate.value for estimate in estimates], np.float64)
    margins = np.transpose([estimate.margins or (0, 0) for estimate in estimates])
    middles = [start + (end - start) / 2 for start, end in spans]
    axes.errorbar(middles, values, margins, fmt="o-", color=color, markersize=4, elinewidth=1, label=label)
