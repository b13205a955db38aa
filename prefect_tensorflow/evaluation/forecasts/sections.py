"""The sections of a report on a forecaster's scores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.forecast_gates import deciding_metric
from prefect_tensorflow.evaluation.forecasts import charts
from prefect_tensorflow.evaluation.forecasts.measurement import ForecastMeasurer
from prefect_tensorflow.evaluation.report import document as doc
from prefect_tensorflow.evaluation.report.cells import change_cell, estimate_cell
from prefect_tensorflow.evaluation.results import Backtest, Evidence
from prefect_tensorflow.evaluation.slicing import unnamed
from prefect_tensorflow.features import privacy
from prefect_tensorflow.objectives.metrics import format_metric
from prefect_tensorflow.schema.columns import Column

_SIZES = ("smallest quarter", "second quarter", "third quarter", "largest quarter")
_NAIVE = "Seasonal naive"


@dataclass(frozen=True)
class ForecastBoard:
    """The measurements of a forecaster, with the words in which a report speaks of them."""

    measurer: ForecastMeasurer
    evidence: Evidence
    backtests: Sequence[Backtest]
    sliced: Sequence[Column]
    judged: str
    """What to call the model that is judged."""
    other: str
    """What to call the model, or the recorded score, that it is compared with."""

    def sections(self) -> list[doc.ReportSection]:
        if not self.evidence.scores.rows:
            return [self._metrics()]
        return [self._metrics(), self._series(), self._steps(), self._backtests(), *self._slices()]

    @property
    def _naive(self) -> Scores:
        assert self.evidence.naive
        return self.evidence.naive

    @property
    def _metric(self) -> str:
        return deciding_metric(self._naive)

    def _metrics(self) -> doc.ReportSection:
        evidence, scores, naive, windows = (
            self.evidence,
            self.evidence.scores,
            self._naive,
            self.measurer.judged.windows,
        )
        rows = (
            [
                self._title(name),
                estimate_cell(own).replace(is_strong=True),
                doc.Cell(text=format_metric(naive.current[name].value) if name in naive.current else ""),
                change_cell(naive.change.get(name)),
            ]
            for name, own in scores.candidate.items()
        )
        blocks: list[doc.ReportBlock] = [doc.ReportTable.of(["Metric", self.judged, _NAIVE, "Difference"], rows)]
        if scores.change:
            heading = f"Against {self.other.lower()}" if scores.compared else "Against its test before it was published"
            blocks += self._comparison(heading, scores, self.other)
        if rule := evidence.rule:
            blocks += self._comparison(f"Against {rule.name} {rule.rows_in_words}".strip(), rule.scores, "Baseline")
        remarks = [
            evidence.comparison if scores.compared else " ".join(self.measurer.judged.notes),
            evidence.dependence,
            "For bias and coverage, a difference is that of the distance from the aim." if scores.rows else "",
        ]
        blocks += [doc.Paragraph(text=remark, tone="muted") for remark in remarks if remark]
        counts = f"{scores.rows:,} steps of {len(np.unique(windows.series)):,} series"
        return doc.ReportSection(
            title="Metrics", subtitle=f"on {counts}, with 95% intervals", blocks=blocks, is_key=True
        )

    def _title(self, metric: str) -> doc.Cell:
        ideal = self.measurer.results.ideals.get(metric)
        return doc.Cell(text=metric, detail="" if ideal is None else f"aims at {ideal:.4g}")

    def _comparison(self, heading: str, scores: Scores, other: str) -> list[doc.ReportBlock]:
        rows = (
            [
                doc.Cell(text=name),
                estimate_cell(scores.compared.get(name, scores.candidate[name])),
                estimate_cell(scores.current[name]),
                change_cell(change),
            ]
            for name, change in scores.change.items()
        )
        return [doc.Heading(text=heading), doc.ReportTable.of(["Metric", self.judged, other, "Difference"], rows)]

    def _series(self) -> doc.ReportSection:
        results = self.measurer.results
        blocks: list[doc.ReportBlock] = [doc.Paragraph(text=charts.legend_of_series(results), tone="muted")]
        for heading, figures in charts.series_charts(self.measurer.judged, results, self._metric):
            blocks += [*([doc.Heading(text=heading)] if heading else []), doc.Figures(figures=figures)]
        return doc.ReportSection(title="Forecasts", subtitle="of single series", blocks=blocks, is_private=True)

    def _steps(self) -> doc.ReportSection:
        results = self.measurer.results
        figures = [charts.error_by_step(results, self.measurer.judged.naive, self._metric, self.judged)]
        if len(results.levels) > 1:
            figures.append(charts.coverage_by_step(results))
        blocks: list[doc.ReportBlock] = [doc.Figures(figures=figures)]
        if results.levels:
            truth, quantiles = results.truth[results.is_scored, None], results.quantiles[results.is_scored]
            shares = zip(
                results.levels, (truth < quantiles).mean(axis=0), (truth <= quantiles).mean(axis=0), strict=True
            )
            rows = ([f"{level:g}", f"{below:.1%}", f"{at_most:.1%}"] for level, below, at_most in shares)
            blocks.append(doc.Heading(text="Coverage by quantile"))
            blocks.append(doc.ReportTable.of(["Quantile", "Actual values below it", "Below or equal"], rows))
        return doc.ReportSection(title="Error and coverage", blocks=blocks, is_key=True)

    def _backtests(self) -> doc.ReportSection:
        rows = ((doc.Cell(text=each.name), each.scores, each.naive or each.scores) for each in self.backtests)
        blocks: list[doc.ReportBlock] = [self._table("Periods", rows)]
        return doc.ReportSection(title="Backtests", subtitle="one for each origin", blocks=blocks, is_key=True)

    def _slices(self) -> Iterator[doc.ReportSection]:
        """The slices by the series' size and by the spec's columns. Those by an id are named in a private section."""
        shared = self._by_size()
        private: list[doc.ReportBlock] = []
        for column in self.sliced:
            is_id = privacy.holds_ids(column, self.measurer.spec)
            values = self.measurer.judged.values_of(column).unique().to_pylist() if is_id else []
            real_names = {unnamed(text): text for text in (v if isinstance(v, str) else f"{v:.15g}" for v in values)}
            rows = (
                (
                    _slice_cell(name, real_names),
                    self.evidence.slices[column.name][name],
                    self.measurer.against_naive(steps),
                )
                for name, steps in self.measurer.slices(column)
            )
            (private if is_id else shared).extend(
                [doc.Heading(text=f"By {column.name}"), self._table(column.name, rows)]
            )
        if shared:
            yield doc.ReportSection(title="Slices", blocks=shared, is_key=True)
        if private:
            yield doc.ReportSection(title="Slices by id", blocks=private, is_private=True)

    def _by_size(self) -> list[doc.ReportBlock]:
        judged, rows = self.measurer.judged, []
        sizes = charts.sizes_of_series(judged)
        if len(sizes) < len(_SIZES) * privacy.MIN_ROWS:
            return []
        ranks = np.argsort(np.argsort(sizes, kind="stable"))[np.unique(judged.windows.series, return_inverse=True)[1]]
        for quarter, name in enumerate(_SIZES):
            steps = judged.is_scored & (ranks * len(_SIZES) // len(sizes) == quarter)[:, None]
            rows.append((doc.Cell(text=name), self.measurer.own_scores(steps), self.measurer.against_naive(steps)))
        return [doc.Heading(text="By the size of the series' actual values"), self._table("Series", rows)]

    def _table(self, title: str, parts: Iterable[tuple[doc.Cell, Scores, Scores]]) -> doc.ReportTable:
        """A row for each part of the steps, given its name, its scores, and those beside seasonal naive."""
        metric, rows = self._metric, []
        listed = list(parts)
        has_change = any(scores.has_change(metric) for _, scores, _ in listed)
        for name, scores, naive in listed:
            row: list[doc.Cell | str] = [name, f"{scores.rows:,}", estimate_cell(scores.candidate[metric])]
            row.append(format_metric(naive.current[metric].value) if naive.current else "")
            row += [format_metric(scores.candidate[other].value) for other in ("bias", "coverage")]
            rows.append([*row, change_cell(scores.change.get(metric))] if has_change else row)
        header = [title, "Steps", metric, _NAIVE, "bias", "coverage"]
        return doc.ReportTable.of([*header, f"Change in {metric}"] if has_change else header, rows)


def _slice_cell(name: str, real_names: dict[str, str]) -> doc.Cell:
    """The cell of a slice's name. One that gates and results leave unnamed has both names."""
    if name in real_names:
        return doc.Cell(text=real_names[name], detail=name)
    return doc.Cell(text=name) if name else doc.Cell(text="(missing)", tone="muted")
