"""Pairs logged forecasts with the values that have come since, by series and period."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.evaluation.estimates import Scores
from prefect_tensorflow.evaluation.forecasts.history import stored_series, with_history
from prefect_tensorflow.evaluation.forecasts.judged_windows import JudgedWindows
from prefect_tensorflow.evaluation.forecasts.measurement import ForecastMeasurer
from prefect_tensorflow.evaluation.forecasts.monitoring import against_its_test
from prefect_tensorflow.evaluation.forecasts.naive import seasonal_naive
from prefect_tensorflow.evaluation.forecasts.sections import ForecastBoard
from prefect_tensorflow.evaluation.report.document import ReportSection
from prefect_tensorflow.evaluation.results import Evidence
from prefect_tensorflow.export.forecasting import Forecasts
from prefect_tensorflow.monitoring.judges import LABEL, Judge
from prefect_tensorflow.monitoring.labels import Labels
from prefect_tensorflow.monitoring.logged import STEP
from prefect_tensorflow.objectives.forecast import ForecastResults
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.splits import as_numbers
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.series.inference.hold_out import latest_period
from prefect_tensorflow.series.table import SeriesRows, SeriesTable
from prefect_tensorflow.series.windows import Windows
from prefect_tensorflow.serving.forecast_rows import ForecastRows
from prefect_tensorflow.spec import Spec
from prefect_tensorflow.storage.workspace import Workspace


class ForecastJudge(Judge):
    """The judge of a forecaster. Forecasts of one period from different origins answer different questions."""

    subject: ClassVar[list[str]] = ["series", "origin", "step"]

    def __init__(self, spec: Spec, version: Version, workspace: Workspace, labels: Labels, schema: Schema) -> None:
        """`schema` is the one by which the labels were read."""
        super().__init__(spec, version, workspace, set(labels.columns))
        assert version.card.forecast
        self._plan = plan = version.card.forecast
        self._numbers, self._schema = ForecastRows(plan).numbers, schema
        cells = {name: Cells.of(values) for name, values in labels.columns.items()}
        rows = SeriesRows.collect([cells], schema.entity, plan.time.name, plan.target.name)
        given, stored = SeriesTable.of(rows, plan.frequency, plan.gaps), stored_series(version, workspace)
        # MASE and seasonal naive need the values before an origin.
        self._table = table = with_history(given, stored.table) if stored else given
        self._given = given
        # Where gaps are zeros, labels that cover a period for any series cover it for all.
        self._starts = np.full(table.count, given.first.min()) if plan.gaps == "zero" else given.first
        self._ends = np.full(table.count, latest_period(given)) if plan.gaps == "zero" else table.last
        self._as_written = labels.as_written[: len(schema.entity)]

    def matched(self, columns: Mapping[str, Cells], predictions: pa.Table) -> pa.Table:
        table, steps, series = (
            self._table,
            predictions[STEP].to_numpy().astype(np.int64),
            np.zeros(len(predictions), int),
        )
        if table.entities:
            ours = keys.of_columns([columns[name] for name in table.entities], self._as_written)
            theirs = keys.of_columns(list(map(Cells.of, table.entities.values())), self._as_written)
            series = pc.index_in(ours, theirs).fill_null(-1).to_numpy().astype(np.int64)
        periods = table.frequency.periods_of(as_numbers(columns[self._plan.time.name].to_arrow())).astype(np.int64)
        is_known, series = series >= 0, np.maximum(series, 0)
        is_known &= (self._starts[series] <= periods) & (periods <= self._ends[series])
        is_known &= ~np.isnan(table.values(series, periods[:, None])[:, 0])
        labels = np.maximum(self._given.rows_up_to(series, periods), self._given.starts[series])
        places = {LABEL: np.where(is_known, labels, -1), "series": series, "step": steps}
        return pa.table(places | {"origin": periods - steps} | {name: predictions[name] for name in self._numbers})

    def scores(self, matched: pa.Table, other: pa.Table | None = None) -> Scores:
        judged, results = self._windows(matched)
        measurer = ForecastMeasurer(judged, results(matched), self.spec)
        return measurer.own_scores(judged.is_scored, None if other is None else results(other))

    def assess(self, matched: pa.Table) -> tuple[Evidence, list[ReportSection]]:
        judged, results = self._windows(matched)
        measurer = ForecastMeasurer(judged, results(matched), self.spec)
        sliced = [self._schema[name] for name in self.spec.evaluate.sliced_columns]
        evidence = against_its_test(measurer.evidence(sliced), measurer, self._version, self._workspace)
        board = ForecastBoard(measurer, evidence, measurer.backtests(0), sliced, "Now", "When published")
        return evidence.replace(gaps=[*evidence.gaps, *self._gaps]), board.sections()

    def _windows(self, matched: pa.Table) -> tuple[JudgedWindows, Callable[[pa.Table], ForecastResults]]:
        """The windows of matched forecasts, and a function that gives the results of a model's rows for them."""
        table, plan = self._table, self._plan
        series, origins, steps = (matched[name].to_numpy() for name in self.subject)
        pairs, of_row = np.unique(np.stack([series, origins], axis=1), axis=0, return_inverse=True)
        windows, places = Windows(pairs[:, 0], pairs[:, 1], self._ends[pairs[:, 0]]), (of_row.ravel(), steps - 1)
        truth = np.full((len(pairs), plan.horizon), np.nan)
        truth[places] = windows.truths(table, plan.horizon)[places]
        # A series whose earlier values are unknown has neither a scale nor a naive forecast.
        has_history = np.flatnonzero(table.first[windows.series] <= windows.origins)
        scales, sizes, naive = np.full(len(pairs), np.nan), np.zeros(len(pairs)), np.full(truth.shape, np.nan)
        if len(has_history):
            known = seasonal_naive(table, windows.take(has_history), plan.season, plan.horizon)
            naive[has_history], scales[has_history], sizes[has_history] = known
        judged = JudgedWindows(table, plan, windows, truth, scales, sizes, naive, notes=[])

        def results(rows: pa.Table) -> ForecastResults:
            numbers = np.full((*truth.shape, len(self._numbers)), np.nan)
            numbers[places] = np.stack([rows[name].to_numpy() for name in self._numbers], axis=1)
            return judged.results(Forecasts(numbers[..., 0], numbers[..., 1], numbers[..., 2:]), plan.quantiles)

        return judged, results
