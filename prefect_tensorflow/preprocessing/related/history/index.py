"""The point-in-time join, which finds how far an entity's events had come at a given time.

Events are sorted by key and time, so those that count for a row are a segment of positions, however many they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.preprocessing.related.history.values import Values
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.schema.related import KEY, TIME
from prefect_tensorflow.spec.durations import Duration, Times
from prefect_tensorflow.sql import database

REQUESTS_AT_ONCE = 2048
_PAGE = 32
"""The moments are handed to DuckDB in pages of this many, so that a few requests do not make it read them all."""
_JOIN = """
    SELECT bounds.number, moments.stop
    FROM bounds ASOF JOIN moments
    ON bounds.lookup = moments.lookup AND bounds.key = moments.key AND bounds.time > moments.time
"""


class EventIndex:
    """The moments at which each entity has events, and where those events lie."""

    def __init__(self, keys: pa.Array, entities: Indices, times: Times) -> None:
        """`keys` are distinct and sorted. The events are sorted by `entities`, which index them, and by `times`."""
        self.keys = keys
        self.times = times
        self.origins = np.searchsorted(entities, np.arange(len(keys) + 1))
        """The position of each entity's first event, and then the number of events."""
        is_last = np.ones(len(times), bool)
        is_last[:-1] = (entities[1:] != entities[:-1]) | (times[1:] != times[:-1])
        self._stops = np.flatnonzero(is_last) + 1
        """For each moment, the position after its last event."""
        firsts = self._stops[::_PAGE] - 1
        self._page_keys = np.array([*keys.take(entities[firsts]).to_pylist(), None], object)
        """The key with which each page begins, and None for what comes after the last."""
        self._page_marks = _marks(np.searchsorted(entities[firsts], entities[firsts]), times[firsts])
        """Where each page begins: the first page that begins with the same key, and the time."""

    @classmethod
    def of(cls, keys: Values, times: Times) -> "EventIndex":
        """The index of events that are sorted by these keys and times."""
        return cls(keys.texts, keys.numbers.astype(np.int64), times)

    def delayed(self, delay: Duration) -> "EventIndex":
        """The same events at the times at which they become known, which none does before an earlier one.

        A month after noon on January 28 is later than a month after the morning of January 29.
        """
        entities = self.entities_at(np.arange(len(self.times)))
        known = np.maximum.accumulate(_marks(entities, delay.after(self.times))).imag
        return EventIndex(self.keys, entities, known.copy())

    def entities_at(self, positions: Indices) -> Indices:
        """The entity of the event at each position."""
        return np.searchsorted(self.origins, positions, "right") - 1

    def origins_at(self, positions: Indices) -> Indices:
        """The position of the first event of the entity at each position."""
        return self.origins[self.entities_at(positions)]

    def moments_near(self, keys: pa.Array, bounds: Times) -> dict[str, pa.Array | np.ndarray]:
        """The moments of those pages that hold the last moment before a bound."""
        texts = np.array([key or "" for key in keys.to_pylist()], object)
        ranks = np.searchsorted(self._page_keys[:-1], texts)
        marks = _marks(ranks, np.where(self._page_keys[ranks] == texts, bounds, -np.inf))
        pages = np.unique(np.searchsorted(self._page_marks, marks)) - 1
        moments = (pages[pages >= 0, None] * _PAGE + np.arange(_PAGE)).ravel()
        stops = self._stops[moments[moments < len(self._stops)]]
        return {"key": self.keys.take(self.entities_at(stops - 1)), "time": self.times[stops - 1], "stop": stops}


class Lookup(NamedTuple):
    """Times that are to be found among some entities' events."""

    events: EventIndex
    keys: pa.Array
    """[requests]"""
    bounds: Times
    """[bounds, requests]"""


def locate(lookups: Sequence[Lookup]) -> list[Indices]:
    """For each bound, the position after its entity's last event before it, or 0 if there is no such event.

    One query serves all the lookups, since starting it takes longer than the work for a few requests.
    """
    if not lookups:
        return []
    bounds, moments, ends = [], [], [0]
    for number, (events, keys, times) in enumerate(lookups):
        times = np.where(np.isnan(times), -np.inf, times)  # To DuckDB, NaN is later than any time.
        ends.append(ends[-1] + times.size)
        of_bounds = {
            "key": pa.concat_arrays([keys] * len(times)),
            "time": times.ravel(),
            "number": np.arange(*ends[-2:]),
        }
        bounds.append(_batch(number, of_bounds))
        moments.append(_batch(number, events.moments_near(keys, times)))
    found = database.query(_JOIN, bounds=_table(bounds), moments=_table(moments))
    stops = np.zeros(ends[-1], np.int64)
    stops[found["number"].to_numpy()] = found["stop"].to_numpy()
    return [
        stops[start:end].reshape(one.bounds.shape) for one, start, end in zip(lookups, ends, ends[1:], strict=False)
    ]


def in_batches(requests: pa.Table) -> tuple[list[pa.Table], Indices]:
    """The requests in batches of near keys and times, which read the same pages, and each request's place in those."""
    requests = pa.table({KEY: request_keys(requests), TIME: request_times(requests)})
    order = pc.sort_indices(requests, [(KEY, "ascending"), (TIME, "ascending")]).to_numpy()
    firsts = range(0, max(len(order), 1), REQUESTS_AT_ONCE)
    return [requests.take(order[first : first + REQUESTS_AT_ONCE]) for first in firsts], np.argsort(order)


def request_keys(requests: pa.Table) -> pa.Array:
    return requests[KEY].combine_chunks().cast(pa.string())


def request_times(requests: pa.Table) -> Times:
    """The requests' times, with NaN where they have none."""
    if TIME not in requests.column_names:
        return np.full(len(requests), np.nan)
    return requests[TIME].to_numpy().astype(np.float64)


def _batch(number: int, columns: dict[str, pa.Array | np.ndarray]) -> pa.RecordBatch:
    return pa.record_batch(columns | {"lookup": np.full(len(columns["key"]), number, np.int32)})


def _table(batches: list[pa.RecordBatch]) -> pa.Table:
    return pa.Table.from_batches([pa.concat_batches(batches)])


def _marks(ranks: Indices, times: Times) -> npt.NDArray[np.complex128]:
    """Pairs as complex numbers, which NumPy orders by the first part and then by the second."""
    marks = np.empty(times.shape, np.complex128)
    marks.real, marks.imag = ranks, times
    return marks
