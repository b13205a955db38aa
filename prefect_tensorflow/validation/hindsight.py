"""Finds numbers that know an entity's later events, such as its count of orders as of today.

An honest number, such as a credit limit, may foretell later events too, but only their rate. So it fits a summary of
a random half of the events nearly as well as that of all. One that was computed from them fits all of them far better.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.preprocessing.related import keys
from prefect_tensorflow.preprocessing.related.tables.stored import StoredTable
from prefect_tensorflow.schema.arrays import Floats, Mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.spec.durations import Duration, Times
from prefect_tensorflow.storage.workspace import Workspace
from prefect_tensorflow.validation.leakage import MISSING, StoredRow, numbers_of

LEAST_ENTITIES = 50
_LEAST_RATIO = 4
"""How many times more error than the summary of all events the rival explanations must leave. A rate leaves twice."""
_LEAST_ERROR = 1e-3
"""A number that the past explains so closely has no room for the future."""
_MOST_COLUMNS, _MOST_ENTITIES = 20, 1000


def knowing_features(
    rows: list[StoredRow], features: list[Column], schema: Schema, table: StoredTable, workspace: Workspace
) -> dict[str, str]:
    """`knowing_columns` for a sample of records and one table. `features` are numbers or timestamps."""
    if not (features and schema.time and table.activity.counts and all(name in schema for name in table.schema.join)):
        return {}
    cells = {name: Cells.of(pa.array(row.get(name, [None])[0] for row in rows)) for name in table.schema.join}
    of_rows = keys.of_rows(table.schema, cells)
    order = np.random.default_rng(0).permutation(len(rows))
    shuffled = of_rows.take(order)
    chosen = order[pc.index_in(pc.unique(shuffled).drop_null()[:_MOST_ENTITIES], shuffled).to_numpy()]
    if len(chosen) < LEAST_ENTITIES:
        return {}
    rows = [rows[index] for index in chosen]
    requests = pa.table({KEY: of_rows.take(chosen), TIME: numbers_of(rows, schema[schema.time])})
    numbers = {column.name: numbers_of(rows, column) for column in features}
    columns = {name: np.where(values == MISSING, np.nan, values) for name, values in numbers.items()}
    events = table.of_keys(workspace, of_rows.take(chosen))
    return knowing_columns(columns, requests, table.schema, events, schema.label_horizon)


def knowing_columns(
    columns: Mapping[str, Floats], requests: pa.Table, table: TableSchema, events: pa.Table, horizon: Duration | None
) -> dict[str, str]:
    """The columns that know later events, each with the summary that it follows, such as "the number of all events".

    `requests` has the `KEY` and `TIME` of the rows, one for each entity. `columns` has NaN for a missing number.
    """
    history = _Histories(requests, table, events, horizon)
    past = np.column_stack([_ranks(values) for values in history.past()])
    everything = np.ones(len(history.rows), bool)
    half = np.random.default_rng(0).random(len(history.rows)) < 0.5
    summaries = [
        (name, _ranks(of_all), _ranks(of_half))
        for (name, of_all), (_, of_half) in zip(history.later(everything), history.later(half), strict=True)
    ]
    found: dict[str, str] = {}
    for column, values in columns.items():
        is_present = ~np.isnan(values) & history.has_past
        if is_present.sum() < max(LEAST_ENTITIES, 3 * past.shape[1]) or np.ptp(values[is_present]) == 0:
            continue
        basis = _basis(past[is_present])
        ranks = _ranks(values[is_present])
        unexplained = _without(ranks, basis)
        for name, of_all, of_half in summaries if unexplained.var() > _LEAST_ERROR * ranks.var() else ():
            errors = [_error(unexplained, _without(summary[is_present], basis)) for summary in (of_all, of_half)]
            if _LEAST_RATIO * errors[0] < errors[1]:
                found.setdefault(column, name)
    return found


class _Histories:
    """The events of each row's entity, before and after the row's time."""

    def __init__(self, requests: pa.Table, table: TableSchema, events: pa.Table, horizon: Duration | None) -> None:
        events = events.filter(pc.is_in(events[KEY], requests[KEY].combine_chunks()))
        self.rows = pc.index_in(events[KEY], requests[KEY].combine_chunks()).to_numpy()
        """For each event, its row."""
        self.row_times, self.times, self.horizon = requests[TIME].to_numpy(), events[TIME].to_numpy(), horizon
        self.is_past = self.times < self.row_times[self.rows]
        self.has_past = self._sum(self.is_past) > 0
        numbers = [column.name for column in table.value_columns if column.type == "number"][:_MOST_COLUMNS]
        self.numbers = {name: np.nan_to_num(events[name].to_numpy()) for name in numbers}

    def past(self) -> Iterator[Floats]:
        """What was known at each row's time."""
        count, first = self._sum(self.is_past), -self._max(-self.times, self.is_past)
        age = self.row_times - first
        yield from (self.row_times, count, first, self._max(self.times, self.is_past))
        yield np.divide(count, age, out=np.zeros(len(age)), where=count > 0)
        # Up to one time for all rows, in which a regular series shows its exact pace.
        yield self._sum(self.times < self.row_times.min())
        for values in self.numbers.values():
            total = self._sum(self.is_past, values)
            yield from (total, total / np.maximum(count, 1))

    def later(self, counted: Mask) -> Iterator[tuple[str, Floats]]:
        """Summaries of these events, with the later ones among them, by their descriptions."""
        count = self._sum(counted)
        yield "the number of all events", count
        yield "the last time of all events", self._max(self.times, counted)
        if self.horizon:
            is_soon = ~self.is_past & (self.times < self.horizon.after(self.row_times)[self.rows])
            yield "the number of events in the label's horizon", self._sum(counted & is_soon)
        for name, values in self.numbers.items():
            total = self._sum(counted, values)
            yield f"the sum of {quoted(name)} over all events", total
            yield f"the mean of {quoted(name)} over all events", total / np.maximum(count, 1)

    def _sum(self, counted: Mask, values: Floats | None = None) -> Floats:
        weights = counted if values is None else counted * values
        return np.bincount(self.rows, weights, len(self.row_times)).astype(np.float64)

    def _max(self, times: Times, counted: Mask) -> Times:
        latest = np.full(len(self.row_times), -np.inf)
        np.maximum.at(latest, self.rows[counted], times[counted])
        return latest


def _ranks(values: Floats) -> Floats:
    """Each value's rank from 0 to 1, on which a logarithm or another unit has no effect. Ties share their mean rank."""
    ordered = np.sort(values)
    return (np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / (2 * len(values))


def _basis(inputs: Floats) -> Floats:
    """Orthonormal columns that span these and a constant."""
    vectors, sizes, _ = np.linalg.svd(np.column_stack([inputs, np.ones(len(inputs))]), full_matrices=False)
    return vectors[:, sizes > 1e-9 * sizes[0]]


def _without(values: Floats, basis: Floats) -> Floats:
    """What is left of the values after a fit by least squares."""
    return values - basis @ (basis.T @ values)


def _error(values: Floats, predictor: Floats) -> float:
    """The squared error that the best multiple of the predictor leaves."""
    return max(float(values @ values - (values @ predictor) ** 2 / (predictor @ predictor + 1e-12)), 0)
