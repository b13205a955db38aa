"""A hash for each row of all that decides its features from a table: its key, its time and the events before it.

Stored features are found again by these hashes, whatever else has changed in the table or among the rows.
"""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.schema.related import KEY, TIME
from prefect_tensorflow.sql import database

Hashes = npt.NDArray[np.uint64]


class RowFingerprints:
    """Running sums of the hashes of each key's events. A key's fact is an event before all times."""

    def __init__(self, content: pa.Table) -> None:
        keys = pc.dictionary_encode(content[KEY].combine_chunks())
        times = content[TIME].to_numpy() if TIME in content.column_names else np.full(len(content), -np.inf)
        self._keys = keys.dictionary
        self._times, ranks = np.unique(times, return_inverse=True)
        places = self._first_places(keys.indices) + ranks
        order = np.argsort(places)
        self._places = places[order]
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hash_rows(*content.columns)[order])])

    def of(self, requests: pa.Table) -> Hashes:
        """The hash for each `KEY` and `TIME`. The time counts for facts too, which give the days since a date."""
        times = requests[TIME].to_numpy()
        first = self._first_places(pc.index_in(requests[KEY], self._keys).fill_null(-1))
        start, stop = np.searchsorted(self._places, [first, first + np.searchsorted(self._times, times)])
        return hash_rows(requests[KEY], times, self._sums[stop] - self._sums[start])

    def count_known(self, requests: pa.Table) -> int:
        """How many of the requests have a key that the table has."""
        return len(pc.index_in(requests[KEY], self._keys).drop_null())

    def _first_places(self, codes: pa.Array | pa.ChunkedArray) -> npt.NDArray[np.int64]:
        """Where the events of these keys start, on one axis that orders all events by key and then by time."""
        return codes.to_numpy().astype(np.int64) * (len(self._times) + 1)


def hash_rows(*columns: pa.Array | pa.ChunkedArray | np.ndarray) -> Hashes:
    """64 bits for each row. Another release of DuckDB may give others, which only costs the stored work."""
    table = pa.table({f"c{number}": column for number, column in enumerate(columns)})
    # The outer hash mixes the last column's, without which sums of hashes could cancel.
    return database.query(f"SELECT hash(hash({', '.join(table.column_names)})) FROM batch", batch=table)[0].to_numpy()
