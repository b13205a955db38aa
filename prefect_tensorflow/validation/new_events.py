"""Compares a table's new events with its earlier ones, period by period."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.features.plan import is_named_as_id
from prefect_tensorflow.reading.summaries import summarise
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.related import KEY, TIME, TableSchema
from prefect_tensorflow.schema.statistics import ColumnStatistics, Statistics
from prefect_tensorflow.spec.evaluation import Checks
from prefect_tensorflow.validation import drift
from prefect_tensorflow.validation.new_rows import LEAST_CHECKED_ROWS

_MOST_PERIODS = 24
_COUNTED_VALUES = 1000
_THINNING = 5
"""New events are too few if the quietest earlier stretch had so many times more."""
_UNIT_RATIO = 10
"""No season moves a number to so many times its largest earlier size, or to as small a part of its least."""


class Fault(NamedTuple):
    """Something that is wrong with new events."""

    check: str
    message: str
    column: str | None = None


class NewEvents:
    """The events after a time, and those before it in periods of as many events.

    The periods show how much a column changes by nature, as a temperature or the number of a race does.
    """

    def __init__(self, table: TableSchema, events: pa.Table, after: float, limits: Checks) -> None:
        """`events` are all those of some keys."""
        self._table, self._after, self._limits = table, after, limits
        self._events = events.sort_by(TIME)
        self._old_count = int(np.searchsorted(self._events[TIME].to_numpy(), after, "right"))
        self.count = len(events) - self._old_count
        size = max(min(self.count, self._old_count // 3), LEAST_CHECKED_ROWS)
        self._bounds = [*range(self._old_count % size, self._old_count + 1, size)[-_MOST_PERIODS - 1 :], len(events)]

    def faults(self) -> Iterator[Fault]:
        yield from self._few_events()
        if self.count < LEAST_CHECKED_ROWS or len(self._bounds) < 3:
            return
        yield from self._unknown_keys()
        columns = [column for column in self._table.value_columns if column.type != "text"]
        periods = [self._summary(columns, start, stop) for start, stop in itertools.pairwise(self._bounds) if columns]
        for column in columns:
            yield from self._missing_values(column.name, periods)
            if column.type != "timestamp" and not is_named_as_id(column.name):
                yield from self._drift(column, [period[column.name] for period in periods])

    def _summary(self, columns: list[Column], start: int, stop: int) -> Statistics:
        cells = {column.name: Cells.of(self._events[column.name][start:stop]) for column in columns}
        return summarise(columns, cells, _COUNTED_VALUES)

    def _few_events(self) -> Iterator[Fault]:
        """Finds far fewer new events than in any earlier stretch of as much time, as when one of several feeds ends."""
        times = self._events[TIME].to_numpy()
        if not (self.count and self._old_count):
            return
        # Up to the middle one, since a last event with a mistyped year would make the stretch far too long.
        middle = times[self._old_count + self.count // 2]
        count = int(np.searchsorted(times, middle, "right")) - self._old_count
        edges = self._after - (middle - self._after) * np.arange(_MOST_PERIODS + 1)
        earlier = -np.diff(np.searchsorted(times, edges[edges >= times[0]], "right"))
        if len(earlier) >= 3 and earlier.min() >= max(_THINNING * count, LEAST_CHECKED_ROWS):
            problem = f"they come at {count / np.median(earlier):.0%} of the usual rate."
            yield Fault("stale_table", f"{problem} See that all of them were loaded.")

    def _unknown_keys(self) -> Iterator[Fault]:
        """Finds keys that are written in another way than before, so that rows no longer find their new events."""
        codes = pc.dictionary_encode(self._events[KEY].combine_chunks()).indices.to_numpy()
        first_seen = np.unique(codes, return_index=True)[1][codes]
        *earlier, now = (np.mean(first_seen[start:stop] < start) for start, stop in itertools.pairwise(self._bounds))
        before = float(np.median(earlier[1:] or earlier))
        if now < min(before - self._limits.max_missing_rise, before / 2):
            problem = f"{now:.0%} of them have a key that it had before, where {before:.0%} is usual"
            yield Fault("lost_matches", f"{problem}. See that the keys are written as they were.")

    def _missing_values(self, name: str, periods: list[Statistics]) -> Iterator[Fault]:
        *earlier, now = (period.missing_share(name) for period in periods)
        if now - max(earlier) > self._limits.max_missing_rise + self.count**-0.5:
            problem = f"{now:.0%} of the values in {quoted(name)} are missing, against {earlier[-1]:.0%} before."
            yield Fault("missing_values", problem, name)

    def _drift(self, column: Column, periods: list[ColumnStatistics]) -> Iterator[Fault]:
        """Finds a column that is far from all earlier periods. In one that always moves, only another unit counts."""
        *earlier, now = map(_without_zeros, periods)
        distance = min(drift.distance(period, now) for period in earlier)
        if distance <= self._limits.max_drift:
            return
        steps = [drift.distance(one, other) for one, other in itertools.pairwise(earlier)]
        moves = not steps or max(steps) > self._limits.warn_drift
        sizes = [size for period in earlier if (size := _size(period))]
        size = _size(now)
        has_other_unit = sizes and size and not min(sizes) / _UNIT_RATIO < size < max(sizes) * _UNIT_RATIO
        if moves and not has_other_unit:
            return
        problem = f"{quoted(column.name)} has a drift of {distance:.2f} from each earlier period"
        # A factor, and not the medians, which may be the values of single rows.
        factor = f" (its values are about {_rounded(size / sizes[-1]):g} times as large)" if sizes and size else ""
        yield Fault("drift", f"{problem}{factor}.", column.name)


def _without_zeros(column: ColumnStatistics) -> ColumnStatistics:
    """A column without its zeros, which are the same in every unit. A flag keeps them."""
    numbers = column.numbers
    if not numbers or 0 not in numbers.points or set(numbers.points) <= {0, 1}:
        return column
    points, weights = zip(*(pair for pair in zip(numbers.points, numbers.weights, strict=True) if pair[0]), strict=True)
    rest = numbers.replace(points=list(points), weights=list(weights), count=math.ceil(sum(weights)))
    return column.replace(numbers=rest)


def _size(column: ColumnStatistics) -> float | None:
    """How large a column's larger numbers are."""
    return float(np.abs(column.numbers.quantiles([0.25, 0.75])).max()) if column.numbers else None


def _rounded(factor: float) -> float:
    return float(f"{factor:.2g}")
