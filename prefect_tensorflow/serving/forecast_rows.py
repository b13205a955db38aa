"""The rows of a forecast, one for each series and step: their columns, and how they are made of a model's outputs."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.schema.arrays import Floats, Indices, null_if_empty
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import SeriesTable
from prefect_tensorflow.serving.output_files import NO_FORECAST
from prefect_tensorflow.spec.durations import DAY


def refuse_extras(keep: Sequence[str], explain: int) -> None:
    """Raises if a forecast is asked for what only the prediction of a row has."""
    if explain:
        raise InvalidSpecError("explain: a forecast has no reasons. Leave it out.")
    if keep:
        raise InvalidSpecError(
            "keep: the rows of a forecast are new, so no column is copied into them. Leave it out, and join the output "
            "to your rows on the entity and the time."
        )


class ForecastRows:
    """The columns of a forecast: the entity, the time, `prediction`, `mean`, the quantiles and `error`."""

    def __init__(self, plan: SeriesPlan, table: SeriesTable | None = None) -> None:
        """The times get the plainest type that holds those of the `table`."""
        self._plan = plan
        self.numbers = ["prediction", "mean", *(f"quantile_{level}" for level in plan.quantiles)]
        taken = {*self.numbers, "error"}
        names = (column.name for column in (*plan.entity, plan.time))
        self.carried = {name: f"{name} (input)" if name in taken else name for name in names}
        """The name in a forecast of each column of the entity, and of the time: its own, unless that is taken."""
        *entity, self.time = self.carried.values()
        self.schema = pa.schema(
            [
                *((name, pa.string()) for name in entity),
                (self.time, _type_of_times(plan, table.times if table else np.zeros(0))),
                *((name, pa.float64()) for name in self.numbers),
                ("error", pa.string()),
            ]
        )

    def of_steps(self, table: SeriesTable, series: Indices, times: Floats, numbers: Floats) -> pa.RecordBatch:
        """Returns the rows for [rows] series and times, with [rows, numbers] values."""
        problem = "the model gives no number for this period. Check the series for extreme values."
        return self._rows(table, series, times, numbers, problem)

    def of_new_series(self, table: SeriesTable, rows: Indices) -> pa.RecordBatch:
        """Returns an error for each of these rows, whose series have no target."""
        numbers = np.full((len(rows), len(self.numbers)), np.nan)
        problem = f"the series has no value of {quoted(self._plan.target.name)} yet. Give it at least one."
        return self._rows(table, table.series[rows], table.times[rows], numbers, problem)

    def _rows(
        self, table: SeriesTable, series: Indices, times: Floats, numbers: Floats, problem: str
    ) -> pa.RecordBatch:
        """Returns the rows. One that lacks a number has none, and the problem as its error."""
        is_bad = ~np.isfinite(numbers).all(axis=1)
        arrays = [
            *(null_if_empty(table.entities[column.name].take(series)) for column in self._plan.entity),
            as_times(times, self.schema.field(self.time).type),
            *(pa.array(values, mask=is_bad).cast(pa.float64()) for values in numbers.T),
            pa.array([f"{NO_FORECAST}{problem}"]).take(pa.array(np.zeros(len(series), np.int8), mask=~is_bad)),
        ]
        return pa.record_batch(arrays, self.schema)


def _type_of_times(plan: SeriesPlan, times: Floats) -> pa.DataType:
    is_whole = not (times % 1).any()
    if not plan.frequency.is_of_dates:
        return pa.int64() if is_whole and plan.frequency.step.amount.is_integer() else pa.float64()
    if not plan.frequency.is_within_days and not (times % DAY).any():
        return pa.date32()
    is_utc = not (plan.time.has_local_times or plan.time.timezone or plan.time.formula)
    return pa.timestamp("s" if is_whole else "us", "UTC" if is_utc else None)


def as_times(times: Floats, kind: pa.DataType) -> pa.Array:
    """Returns the times of a table of series in this type."""
    if pa.types.is_temporal(kind):
        return pa.array(np.round(times * 1e6).astype(np.int64), pa.timestamp("us")).cast(kind, safe=False)
    # Steps such as 0.1 do not add up exactly.
    return pa.array(np.round(times, 9) if pa.types.is_floating(kind) else times.astype(np.int64))
