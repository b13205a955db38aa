"""Finds the rows that two experiments have in common, although columns may have been added, dropped or changed.

Records have no row numbers, and a frame's would change with every filter. So a row is known by its values in the
columns that are the same in both.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from prefect_tensorflow.preprocessing.splits import Hashes, hash_rows
from prefect_tensorflow.schema.arrays import Indices
from prefect_tensorflow.schema.cells import Cells

NO_ROW = -1
_LEAST_COMMON = 0.5
"""Two tables have rows or a column in common if this share of the smaller is in the other. Less may be chance."""
_LEAST_DISTINCT = 0.9
"""Without the changed columns, so many of the rows must still be told apart that were with them."""
_ODD_NUMBER = np.uint64(0x9E3779B97F4A7C15)


def counterparts(table: pa.Table, other: pa.Table, targets: Collection[str]) -> Indices:
    """For each row of the table, the number of the same row in the other one, or `NO_ROW`. Their targets are equal."""
    shared = [name for name in table.column_names if name in other.column_names]
    has_same_targets = len(table) == len(other) and all(table[name].equals(other[name]) for name in targets)
    # In a table that is sorted by its target, rows can change places while the targets stay as they are.
    if has_same_targets and not any(_is_reordered(table, other, name) for name in shared):
        return np.arange(len(table))
    by_column = {name: (_hashes(table, name), _hashes(other, name)) for name in shared}
    own, theirs = (np.sum([pair[side] for pair in by_column.values()], axis=0) for side in (0, 1))
    least_distinct = _LEAST_DISTINCT * len(np.unique(own))
    features = {name: pair for name, pair in by_column.items() if name not in targets}
    smaller = min(len(table), len(other))

    # First go the columns that have other values altogether, and then those in which some rows have changed.
    for name in [name for name, pair in features.items() if _common(*pair) < _LEAST_COMMON * smaller]:
        own, theirs = own - features[name][0], theirs - features.pop(name)[1]
    if len(np.unique(own)) < least_distinct:
        return np.full(len(table), NO_ROW)
    while (common := _common(own, theirs)) < smaller:
        gains = {
            name: _common(own - ours, theirs - others) - common
            for name, (ours, others) in features.items()
            if len(np.unique(own - ours)) >= len(np.unique(own))
        }
        if max(gains.values(), default=0) <= 0:
            break
        ours, others = features.pop(max(gains, key=lambda name: gains[name]))
        own, theirs = own - ours, theirs - others

    found = np.full(len(table), NO_ROW)
    _, places, other_places = np.intersect1d(_numbered(own), _numbered(theirs), return_indices=True)
    if len(places) >= _LEAST_COMMON * smaller:
        found[places] = other_places
    return found


def _is_reordered(table: pa.Table, other: pa.Table, name: str) -> bool:
    """Whether a column has the same values in both tables, but in another order."""
    if table[name].equals(other[name]):
        return False
    own, theirs = _hashes(table, name), _hashes(other, name)
    return not np.array_equal(own, theirs) and np.array_equal(np.sort(own), np.sort(theirs))


def _hashes(table: pa.Table, name: str) -> Hashes:
    """A hash of each value in the column. The sum over several columns is a hash of the row."""
    return hash_rows({name: Cells.of(table[name])}, len(table))


def _common(own: Hashes, theirs: Hashes) -> int:
    return len(np.intersect1d(_numbered(own), _numbered(theirs), assume_unique=True))


def _numbered(hashes: Hashes) -> Hashes:
    """The hashes, made distinct by how often each has occurred before. So copies of a row pair off in their order."""
    order = np.argsort(hashes, kind="stable")
    occurrences = np.empty_like(hashes)
    occurrences[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return hashes + occurrences * _ODD_NUMBER
