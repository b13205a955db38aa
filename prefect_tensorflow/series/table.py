"""The rows of many series in memory, sorted by series and time."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import InvalidDataError, quoted
from prefect_tensorflow.schema.arrays import Floats, Indices, Mask, mask
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.series.frequency import Frequency
from prefect_tensorflow.spec.durations import time_in_words
from prefect_tensorflow.spec.forecast import Gaps

NEVER = -(2**60)
"""The period of a value that a series does not have."""
_LARGE_BYTES = 8 << 20


@dataclass(frozen=True)
class SeriesRows:
    """Rows in the order of their series and times. The series are in the order of their names."""

    entities: dict[str, pa.Array]
    """Each series' texts in the entity's columns. There are none if all rows are one series."""
    series: Indices
    times: Floats
    targets: Floats
    """With NaN for an empty one."""
    columns: dict[str, pa.Array]
    """Further columns: numbers with NaN for a missing one, or dictionaries of texts with an empty one."""

    @classmethod
    def collect(
        cls, batches: Iterable[Mapping[str, Cells]], entity: Sequence[str], time: str, target: str
    ) -> "SeriesRows":
        """Gathers batches of parsed columns. There must be at least one, and every row must have a time."""
        chunks = defaultdict(list)
        for batch in batches:
            for name, cells in batch.items():
                chunks[name].append(_as_stored(cells))
        columns = {name: _releasing(pa.chunked_array(chunks.pop(name)).combine_chunks()) for name in list(chunks)}
        times = columns[time].to_numpy()
        series, entities = _numbered({name: columns.pop(name) for name in entity}, len(times))
        if not ((series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & (times[1:] >= times[:-1]))).all():
            order = np.lexsort((times, series))
            del times  # The columns are sorted one by one, so that only one is in memory twice.
            series, columns = series[order], {name: _releasing(columns.pop(name).take(order)) for name in list(columns)}
        return SeriesRows(entities, series, columns.pop(time).to_numpy(), columns.pop(target).to_numpy(), columns)

    def __len__(self) -> int:
        return len(self.series)

    @property
    def count(self) -> int:
        """The number of series."""
        return len(next(iter(self.entities.values()), [None]))

    @functools.cached_property
    def starts(self) -> Indices:
        """Each series' first row, and at the end the number of rows."""
        return np.searchsorted(self.series, np.arange(self.count + 1))

    def take(self, rows: Indices) -> "SeriesRows":
        columns = {name: values.take(rows) for name, values in self.columns.items()}
        return SeriesRows(self.entities, self.series[rows], self.times[rows], self.targets[rows], columns)

    def name_of(self, series: int) -> str:
        """A series as messages name it, such as `the series with store "7" and item "tea"`."""
        values = [f"{name} {quoted(texts[series].as_py())}" for name, texts in self.entities.items()]
        return f"the series with {' and '.join(values)}" if values else "the series"


@dataclass(frozen=True)
class SeriesTable(SeriesRows):
    """Series on a calendar, each with at least one row, and at most one for a period.

    Example:
        table = SeriesTable.of(SeriesRows.collect(batches, ["store"], "week", "units"), frequency, "missing")
        series = np.arange(table.count)
        last_four = table.values(series, table.last[:, None] + np.arange(-3, 1))
    """

    periods: Indices
    frequency: Frequency
    gaps: Gaps

    @classmethod
    def of(cls, rows: SeriesRows, frequency: Frequency, gaps: Gaps) -> Self:
        """Puts the rows into periods. Raises if one has no period, or if a series has two for the same.

        The two rows of an hour that the clocks repeat become one, with the mean of their targets.
        """
        # Once for each distinct time, since the calendar's arithmetic takes ten times the memory of its input.
        encoded = pc.dictionary_encode(rows.times)
        times, codes = encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
        if frequency.weekdays < 7 and len(astray := np.flatnonzero(~frequency.is_on_calendar(times)[codes])):
            raise InvalidDataError(
                f"There is a row of {_place(rows, astray[0], frequency)}, and the series have no such weekday. "
                "Leave it out with data.where, or train with forecast.frequency: 1d."
            )
        periods = frequency.periods_of(times).astype(np.int64)[codes]
        repeats = 1 + np.flatnonzero((periods[1:] == periods[:-1]) & (rows.series[1:] == rows.series[:-1]))
        if len(repeats):
            _refuse_repeats(rows, repeats, frequency)
            targets = rows.targets.copy()
            pairs = np.stack([targets[repeats - 1], targets[repeats]])
            targets[repeats - 1] = np.where(np.isnan(pairs).any(axis=0), np.fmax(*pairs), pairs.mean(axis=0))
            kept = np.delete(np.arange(len(rows)), repeats)
            rows, periods = replace(rows, targets=targets).take(kept), periods[kept]
        return cls(rows.entities, rows.series, rows.times, rows.targets, rows.columns, periods, frequency, gaps)

    @functools.cached_property
    def first(self) -> Indices:
        """The period of each series' first row."""
        return self.periods[self.starts[:-1]]

    @functools.cached_property
    def last(self) -> Indices:
        """The period of each series' last target, or `NEVER`."""
        return np.maximum.reduceat(np.where(np.isnan(self.targets), NEVER, self.periods), self.starts[:-1])

    @functools.cached_property
    def last_targets(self) -> Indices:
        """For each row, the last one up to it that has a target. That may belong to an earlier series."""
        return np.maximum.accumulate(np.where(np.isnan(self.targets), 0, np.arange(len(self), dtype=np.int32)))

    def rows_up_to(self, series: Indices, periods: Indices) -> Indices:
        """Returns each series' last row at or before a period. If there is none, it is the row before its first."""
        lowest, span, keys = self._keys
        wanted = series.astype(np.int64) * span + np.clip(periods - lowest, -1, span - 1)
        return np.searchsorted(keys, wanted, "right") - 1

    def values(self, series: Indices, periods: Indices) -> Floats:
        """Returns the targets of [windows] series in [windows, n] periods, with NaN for a missing one.

        If gaps are zeros, so is every later period without a row, however late.
        """
        rows = self.rows_up_to(series[:, None], periods)
        has_begun = rows >= self.starts[series][:, None]
        absent = np.where(has_begun, 0 if self.gaps == "zero" else np.nan, np.nan)
        return np.where(has_begun & (self.periods[rows] == periods), self.targets[rows], absent)

    def times_of(self, series: Indices, periods: Indices) -> Floats:
        """Returns the times of [windows] series in [windows, n] periods, counted from the nearest earlier row."""
        rows = np.maximum(self.rows_up_to(series[:, None], periods), self.starts[series][:, None])
        return self.frequency.later(self.times[rows], periods - self.periods[rows])

    @functools.cached_property
    def _keys(self) -> tuple[int, int, Indices]:
        """The first period, the number of periods, and a rising number for each row's series and period."""
        lowest = int(self.periods.min())
        span = int(self.periods.max()) - lowest + 1
        return lowest, span, self.series.astype(np.int64) * span + (self.periods - lowest)


def _releasing(column: pa.Array) -> pa.Array:
    """Returns the column, after giving back the memory of what it was made from, which the allocators would keep."""
    if column.nbytes > _LARGE_BYTES:
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()
    return column


def matching_series(table: SeriesTable, other: SeriesTable) -> Indices:
    """For each series of the table, the number of the one with the same name in the other, or -1."""
    if not table.entities:
        return np.zeros(1, np.intp)
    ours, theirs = ([each.entities[name].cast(pa.string()) for name in table.entities] for each in (table, other))
    names, known = (pc.binary_join_element_wise(*texts, "\0") for texts in (ours, theirs))
    return pc.index_in(names, known).fill_null(-1).to_numpy()


def is_empty(values: pa.Array) -> Mask:
    """For each value of one of the `columns`, whether it is missing."""
    return mask(pc.equal(values, "") if pa.types.is_dictionary(values.type) else pc.is_nan(values))


def _as_stored(cells: Cells) -> pa.Array:
    """Returns a parsed column as 64-bit floats, which count seconds for timestamps, or as a dictionary of texts."""
    values = cells.values
    if pa.types.is_timestamp(values.type):
        values = pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)
    if pa.types.is_floating(values.type):
        return pa.array(values.cast(pa.float64()).fill_null(np.nan).to_numpy()[cells.codes])
    return pc.dictionary_encode(values.cast(pa.string()).fill_null("")).take(cells.codes)


def _numbered(entity: Mapping[str, pa.DictionaryArray], rows: int) -> tuple[Indices, dict[str, pa.Array]]:
    """Returns the number of each row's series, and each series' texts."""
    series = np.zeros(rows, np.int32)
    for column in entity.values():
        ranks = pc.rank(column.dictionary, tiebreaker="dense").to_numpy().astype(np.int64)
        joint = pc.dictionary_encode(pa.array(series * (ranks.max(initial=0) + 1) + ranks[column.indices.to_numpy()]))
        series = (pc.rank(joint.dictionary).to_numpy().astype(np.int32) - 1)[joint.indices.to_numpy()]
    examples = np.zeros(series.max(initial=-1) + 1, np.int64)
    examples[series] = np.arange(rows)
    return series, {name: column.take(examples).dictionary_decode() for name, column in entity.items()}


def _place(rows: SeriesRows, row: int, frequency: Frequency) -> str:
    return f"{rows.name_of(int(rows.series[row]))} for {time_in_words(rows.times[row], frequency.is_of_dates)}"


def _refuse_repeats(rows: SeriesRows, repeats: Indices, frequency: Frequency) -> None:
    """Raises unless each of these rows, whose period is that of the row before, is the second of a repeated hour."""
    is_second = np.diff(repeats, prepend=-1) > 1
    if not len(wrong := repeats[~(is_second & frequency.may_repeat(rows.times[repeats]))]):
        return
    others = f", and {len(wrong) - 1:,} more rows repeat a period too" if len(wrong) > 1 else ""
    raise InvalidDataError(
        f"There are two rows of {_place(rows, wrong[0], frequency)}{others}. A series has one row for each period. "
        "If they belong to different series, list the column that tells them apart under data.entity. If they are "
        "parts of one value, add them up first, as with SUM and GROUP BY in data.query."
    )
