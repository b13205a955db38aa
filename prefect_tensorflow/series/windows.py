"""Windows: series as they were known at an origin, the rows that a model is sent for them, and those held out."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from prefect_tensorflow.schema.arrays import Floats, Indices
from prefect_tensorflow.series.plan import SeriesPlan
from prefect_tensorflow.series.table import NEVER, SeriesTable
from prefect_tensorflow.storage.records import Record

Request = dict[str, np.ndarray]
"""Rows as the exported model takes them, by column: 64-bit floats, or texts as Python objects."""


class Windows(NamedTuple):
    """Some series of a table, each with an origin. A series may occur with several."""

    series: Indices
    origins: Indices
    ends: Indices
    """The last period whose value may be learned or scored."""

    def take(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(*(field[chosen] for field in self))

    def steps(self, horizon: int) -> Indices:
        """Returns the periods that are forecast, as [windows, horizon]."""
        return self.origins[:, None] + np.arange(1, horizon + 1)

    def truths(self, table: SeriesTable, horizon: int) -> Floats:
        """Returns the true values of the steps, with NaN for one that is missing or lies after its window's end."""
        return self.truths_of(table, self.steps(horizon))

    def truths_of(self, table: SeriesTable, periods: Indices) -> Floats:
        """The same for any [windows, n] periods."""
        return np.where(periods <= self.ends[:, None], table.values(self.series, periods), np.nan)

    def in_batches(self, size: int) -> Iterator[Indices]:
        """Yields the windows' positions, at most `size` at a time, so that no batch has a series twice."""
        order = np.argsort(self.series, kind="stable")
        turns = np.arange(len(order)) - np.searchsorted(self.series[order], self.series[order])
        for turn in range(turns.max(initial=-1) + 1):
            positions = order[turns == turn]
            yield from np.split(positions, range(size, len(positions), size))


class HoldOut(Record):
    """The latest periods, from which a model does not learn: those for validation, and then those for the test."""

    end: int | None
    """The last period of the test. None if the series end at different times, and each is cut from its own end."""
    validation: int
    test: int
    """Like `validation`, a number of periods."""

    def ends(self, table: SeriesTable) -> Indices:
        """Returns each series' last period of the test."""
        return table.last if self.end is None else np.full(table.count, self.end)

    def training_ends(self, table: SeriesTable) -> Indices:
        """Returns the last period of each series that may be learned."""
        return self.ends(table) - self.test - self.validation

    def validation_windows(self, table: SeriesTable, horizon: int) -> Windows:
        return rolling_windows(table, self.training_ends(table), self.ends(table) - self.test, horizon)

    def test_windows(self, table: SeriesTable, horizon: int) -> Windows:
        return rolling_windows(table, self.ends(table) - self.test, self.ends(table), horizon)


def rolling_windows(table: SeriesTable, origins: Indices, ends: Indices, horizon: int) -> Windows:
    """Returns each series' windows from its first origin on, a horizon apart, until they cover all periods to its end.

    A window is left out if its series has no value up to its origin or, unless gaps are zeros, none after it.
    """
    counts = np.where(table.last == NEVER, 0, np.maximum(-((origins - ends) // horizon), 0))
    series = np.repeat(np.arange(table.count), counts)
    windows = Windows(series, origins[series] + horizon * places_within(counts), ends[series])
    firsts = np.minimum.reduceat(np.where(np.isnan(table.targets), -NEVER, table.periods), table.starts[:-1])
    has_future = (windows.origins < table.last[series]) | (table.gaps == "zero")
    return windows.take((firsts[series] <= windows.origins) & has_future)


def places_within(counts: Indices) -> Indices:
    """Returns 0, 1, 2 and so on for each of these runs, one after another."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def runs_from(starts: Indices, counts: Indices) -> Indices:
    """Returns so many rising numbers from each start, one run after another."""
    return np.repeat(starts, counts) + places_within(counts)


def request_for(table: SeriesTable, windows: Windows, plan: SeriesPlan) -> Request:
    """Returns the rows that a caller would send at each window's origin. No series may occur twice.

    They are the history that the model looks at, and a row for each step with nothing but the known columns. A step
    for which the table has no row gets the known values of the row before.
    """
    series, origins, steps = windows.series, windows.origins, windows.steps(plan.horizon)
    # The model would take any later row of the history for the first step.
    last_rows = np.maximum(table.last_targets[table.rows_up_to(series, origins)], table.starts[series])
    # With one row from before the context, which shows that the periods after it are gaps, and with some target.
    first_rows = np.minimum(table.rows_up_to(series, origins - plan.context), last_rows)
    first_rows = np.maximum(first_rows, table.starts[series])
    counts = last_rows + 1 - first_rows
    history = runs_from(first_rows, counts)
    rows = np.concatenate([history, table.rows_up_to(series[:, None], steps).ravel()])
    times = np.concatenate([table.times[history], table.times_of(series, steps).ravel()])
    request = request_of_rows(table, rows, times, plan)
    for column in (plan.target, *(each.column for each in plan.covariates if each.role != "known")):
        request[column.name][len(history) :] = np.nan if column.type == "number" else ""
    return request


def request_of_rows(table: SeriesTable, rows: Indices, times: Floats, plan: SeriesPlan) -> Request:
    """Returns these rows of the table, with these times."""
    request = {plan.time.name: _as_iso(times) if plan.frequency.is_of_dates else times}
    request[plan.target.name] = table.targets[rows]
    for column in plan.entity:
        request[column.name] = _as_objects(table.entities[column.name], table.series[rows])
    for covariate in plan.covariates:
        values = table.columns[covariate.column.name]
        if pa.types.is_dictionary(values.type):
            request[covariate.column.name] = _as_objects(values.dictionary, values.indices.to_numpy()[rows])
        else:
            request[covariate.column.name] = values.to_numpy()[rows]
    return request


def _as_objects(texts: pa.Array, codes: Indices) -> np.ndarray:
    """Returns the texts with these codes. Each distinct one becomes a Python object only once."""
    used = pa.array(codes).dictionary_encode()
    return texts.take(used.dictionary).cast(pa.binary()).to_numpy(zero_copy_only=False)[used.indices.to_numpy()]


def _as_iso(times: Floats) -> np.ndarray:
    used = pa.array(times).dictionary_encode()
    texts = np.datetime_as_string(used.dictionary.to_numpy().astype("datetime64[s]")).astype(bytes).astype(object)
    return texts[used.indices.to_numpy()]
