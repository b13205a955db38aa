"""A published forecaster that takes the series of an input. Files, Python and HTTP all pass through it."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError
from prefect_tensorflow.export.forecasting import Forecaster
from prefect_tensorflow.registry.card import STATISTICS
from prefect_tensorflow.registry.versions import Version
from prefect_tensorflow.schema.arrays import Indices, is_text, mask, null_if_empty, nulled
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.spellings import as_learned
from prefect_tensorflow.schema.statistics import Statistics
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.series.windows import runs_from
from prefect_tensorflow.serving.as_of import AsOf
from prefect_tensorflow.serving.forecast_rows import ForecastRows, as_times
from prefect_tensorflow.serving.given_types import given_values, times_like
from prefect_tensorflow.serving.log.layout import ORIGIN, STEP, type_of
from prefect_tensorflow.serving.origins import Origins
from prefect_tensorflow.serving.parsed_rows import ParsedRows
from prefect_tensorflow.serving.predictor import Scored
from prefect_tensorflow.serving.read_settings import InputSettings
from prefect_tensorflow.serving.series_input import SeriesInput, read_series_in_memory
from prefect_tensorflow.serving.unknown_values import Unusual, UsualValues
from prefect_tensorflow.spec.data import Data
from prefect_tensorflow.storage.workspace import Workspace

_EXAMPLES_OF_TIMES = 100


class SeriesPredictor:
    """Continues the series of an input, and gives a row for each series and step.

    It does not change after it is made, so threads may share it.
    """

    def __init__(
        self, forecaster: Forecaster, training: Statistics, settings: InputSettings, version: Version | None
    ) -> None:
        """Rows from memory may be as bad as those that the `version` learned from. A copied folder has none."""
        self.card, self.plan, self.training = forecaster.card, forecaster.plan, training
        self.forecaster = forecaster
        self._max_bad_fraction = version.spec.max_bad_fraction if version else Data().max_bad_fraction
        covariates = {covariate.column.name: covariate.column for covariate in self.plan.covariates}
        columns = [as_learned(c, training[c.name]) if c.stored_name in covariates else c for c in settings.columns]
        self.settings = settings.replace(columns=columns)
        self.sent_columns, self.wanted = self.settings.sent_columns, self.settings.wanted
        rows = ForecastRows(self.plan)
        self.schema, self.carried = rows.schema, rows.carried
        # The time and the target are expected to leave their training range.
        features = self.card.plan.replace(features=[f for f in self.card.plan.features if f.column in covariates])
        self._usual = UsualValues(self.card.replace(columns=list(covariates.values()), plan=features), training)

    @classmethod
    def of(cls, version: Version, workspace: Workspace, settings: InputSettings) -> Self:
        training = version.files[STATISTICS].load(workspace, Statistics)
        return cls(Forecaster(version.card, version.files, workspace), training, settings, version)

    def unusual(self, origins: Origins) -> Unusual:
        """What is unusual in the covariates of each series' last row of history, and of its future."""
        table, windows = origins.table, origins.windows
        first_rows = table.rows_up_to(windows.series, windows.origins)
        counts = table.rows_up_to(windows.series, windows.ends) + 1 - first_rows
        rows = runs_from(first_rows, counts)
        cells = {name: _with_nulls(values.take(rows)) for name, values in table.columns.items()}
        return self._usual.compare(cells, np.arange(len(rows)))

    def batches(self, origins: Origins, columns: ForecastRows) -> Iterator[tuple[Indices, pa.RecordBatch, ParsedRows]]:
        """Yields the forecast's rows with the series and the inputs of each, in order. New series come last."""
        table, horizon = origins.table, self.plan.horizon
        for positions, forecasts in self.forecaster.batches(table, origins.windows):
            windows = origins.windows.take(positions)
            series, periods = np.repeat(windows.series, horizon), windows.steps(horizon)
            times, numbers = table.times_of(windows.series, periods), np.dstack(forecasts).reshape(len(series), -1)
            parsed = self._parsed(table, series, periods.ravel(), np.repeat(windows.origins, horizon))
            yield series, columns.of_steps(table, series, times.ravel(), numbers), parsed
        if len(rows := origins.new_rows):
            series = table.series[rows]
            parsed = self._parsed(table, series, table.periods[rows], table.first[series] - 1)
            yield series, columns.of_new_series(table, rows), parsed

    def _parsed(self, table: SeriesTable, series: Indices, periods: Indices, origins: Indices) -> ParsedRows:
        """The inputs of these periods' forecasts: the known covariates in the period, and the others at the origin."""
        cells = {
            name: Cells(null_if_empty(texts.take(series)), np.arange(len(series)))
            for name, texts in table.entities.items()
        }
        for name, when in {self.plan.time.stored_name: periods, ORIGIN: origins}.items():
            times = table.times_of(series, when[:, None])[:, 0]
            cells[name] = Cells.of(as_times(times, type_of(self.plan.time)))
        cells[STEP] = Cells(pa.array(periods - origins, pa.int64()), np.arange(len(series)))
        in_period, at_origin = (
            np.maximum(table.rows_up_to(series, p), table.starts[series]) for p in (periods, origins)
        )
        for covariate in self.plan.covariates:
            values = table.columns[covariate.column.name].take(in_period if covariate.role == "known" else at_origin)
            cells[covariate.column.stored_name] = _with_nulls(values)
        return ParsedRows(cells, np.arange(len(series)))

    def in_memory(
        self, data: Sequence[Any] | pa.Table, as_of: str | None = None, max_rows: int | None = None
    ) -> Scored:
        """The forecast for dicts or a table, with the entity and the time in the types that they have there.

        Raises `InvalidDataError` if it would have more than `max_rows`.
        """
        time = None if as_of is None else AsOf.parse(as_of, self.plan.time).time
        if not len(data):
            return Scored(self.schema.empty_table())
        found = read_series_in_memory(data, self.card, self.settings, self._max_bad_fraction)
        if max_rows and (rows := found.table.count * self.plan.horizon) > max_rows:
            raise InvalidDataError(
                f"The forecast of {found.table.count:,} series has {rows:,} rows, and the limit is {max_rows:,}. "
                "Send the series in several requests."
            )
        origins = Origins.of_input(found, self.plan, time)
        series, batches, parsed = zip(*self.batches(origins, ForecastRows(self.plan, found.table)), strict=True)
        table = self._with_given_types(pa.Table.from_batches(batches), np.concatenate(series), data, found)
        unusual = self.unusual(origins)
        notes = [*found.notes, *origins.notes, *unusual.notes(self.training, for_sender=True)]
        return Scored(table, unusual.unknown_rows, notes, parsed=list(parsed))

    def _with_given_types(
        self, forecast: pa.Table, series: Indices, data: Sequence[Any] | pa.Table, found: SeriesInput
    ) -> pa.Table:
        assert found.positions is not None
        table, time = found.table, self.plan.time
        columns = dict(zip(forecast.column_names, forecast.columns, strict=True))
        for column in (column for column in self.plan.entity if not column.formula):
            if (given := given_values(data, column.name, found.positions[table.starts[:-1]])) is not None:
                columns[self.carried[column.name]] = given.take(series)
        examples = np.linspace(0, len(table) - 1, min(_EXAMPLES_OF_TIMES, len(table))).astype(np.intp)
        if not time.formula and (given := given_values(data, time.name, found.positions[examples])) is not None:
            name = self.carried[time.name]
            columns[name] = times_like(columns[name].combine_chunks(), given, table.times[examples], self.plan)
        return pa.table(columns)


def _with_nulls(column: pa.Array) -> Cells:
    """A column of a table of series, which has NaN or an empty text for a missing value, with a null for it."""
    cells = Cells.of(column)
    values = cells.values
    return Cells(
        null_if_empty(values) if is_text(values.type) else nulled(values, mask(pc.is_nan(values))), cells.codes
    )
