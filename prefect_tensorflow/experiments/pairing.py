"""Finds the rows that two tables have in common, although columns may have been added, dropped or changed.

Records have no row numbers, and a frame's would change with every filter. So a row is known by its values: by all that
both tables have, or else by those in the columns that have not changed.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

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

Hashed = Mapping[str, Hashes]
"""A table as a hash of each value, by column. The sum over several columns is a hash of the row."""


class Round(NamedTuple):
    """The numbers of some rows of each table, and the columns by which they were looked for among each other."""

    columns: list[str]
    own: Indices
    theirs: Indices


class Pairing(NamedTuple):
    """What two tables have in common."""

    others: Indices
    """For each row of the table, the number of the same row in the other one, or `NO_ROW`."""
    changed: list[str]
    """The columns in which some of those rows have another value."""
    rounds: list[Round]
    """The first has all rows. A second has those that were edited, even if its columns cannot tell them apart."""


def hashed(table: pa.Table) -> dict[str, Hashes]:
    return {name: hash_rows({name: Cells.of(table[name])}, len(table)) for name in table.column_names}


def row_hashes(table: Hashed, columns: Iterable[str], rows: Indices | slice = slice(None)) -> Hashes:
    return sum((table[name][rows] for name in columns), np.zeros_like(next(iter(table.values()))[rows]))


def counterparts(table: pa.Table, other: pa.Table, targets: Collection[str]) -> Indices:
    """For each row of the table, the number of the same row in the other one, or `NO_ROW`."""
    return pair(hashed(table), hashed(other), targets).others


def pair(own: Hashed, theirs: Hashed, targets: Collection[str]) -> Pairing:
    """Pairs the rows that are equal, and then those of the rest that were edited."""
    shared = [name for name in own if name in theirs]
    rows, other_rows = (np.arange(len(next(iter(table.values())))) for table in (own, theirs))
    others, rounds = np.full(len(rows), NO_ROW), [Round(shared, rows, other_rows)]
    places, other_places = _equal(row_hashes(own, shared), row_hashes(theirs, shared))
    others[places] = other_places
    left, other_left = np.delete(rows, places), np.delete(other_rows, other_places)
    changed = []
    if len(left) and len(other_left):
        edited = _unchanged(own, theirs, Round(shared, left, other_left), targets)
        places, other_places = _found(own, theirs, edited)
        is_sure = _tell_apart(own, edited.columns, shared, targets)
        if is_sure and len(places) >= _LEAST_COMMON * min(len(left), len(other_left)):
            others[places] = other_places
            changed = [name for name in shared if (own[name][places] != theirs[name][other_places]).any()]
            rounds.append(edited)
        elif len(places) == len(left) == len(other_left):
            rounds.append(edited)
    if not shared or np.count_nonzero(others != NO_ROW) < _LEAST_COMMON * min(len(rows), len(other_rows)):
        return Pairing(np.full(len(rows), NO_ROW), [], [])
    return Pairing(others, changed, rounds)


def _unchanged(own: Hashed, theirs: Hashed, rest: Round, targets: Collection[str]) -> Round:
    """The round without the columns that have other values altogether, and those in which some rows have changed."""
    smaller = min(len(rest.own), len(rest.theirs))
    values = {name: (own[name][rest.own], theirs[name][rest.theirs]) for name in rest.columns}
    kept = [name for name in rest.columns if _common(*values[name]) >= _LEAST_COMMON * smaller]
    ours, others = row_hashes(own, kept, rest.own), row_hashes(theirs, kept, rest.theirs)
    while (common := _common(ours, others)) < smaller:
        gains = {name: _common(ours - values[name][0], others - values[name][1]) - common for name in kept}
        for name in sorted((name for name in kept if gains[name] > 0), key=lambda name: -gains[name]):
            if _tell_apart(own, fewer := [other for other in kept if other != name], rest.columns, targets):
                kept, ours, others = fewer, ours - values[name][0], others - values[name][1]
                break
        else:
            break
    return rest._replace(columns=kept)


def _tell_apart(table: Hashed, kept: list[str], shared: list[str], targets: Collection[str]) -> bool:
    """Whether the kept columns tell the rows apart nearly as well as all do. A changed target must never go unseen."""
    wanted = [name for name in shared if name in kept or name not in targets]
    distinct, possible = (len(np.unique(row_hashes(table, names))) for names in (kept, wanted))
    return bool(kept) and distinct >= _LEAST_DISTINCT * possible


def _found(own: Hashed, theirs: Hashed, among: Round) -> tuple[Indices, Indices]:
    places, others = _equal(row_hashes(own, among.columns, among.own), row_hashes(theirs, among.columns, among.theirs))
    return among.own[places], among.theirs[others]


def _equal(own: Hashes, theirs: Hashes) -> tuple[Indices, Indices]:
    _, places, others = np.intersect1d(_numbered(own), _numbered(theirs), assume_unique=True, return_indices=True)
    return places, others


def _common(own: Hashes, theirs: Hashes) -> int:
    return len(np.intersect1d(_numbered(own), _numbered(theirs), assume_unique=True))


def _numbered(hashes: Hashes) -> Hashes:
    """The hashes, made distinct by how often each has occurred before. So copies of a row pair off in their order."""
    order = np.argsort(hashes, kind="stable")
    occurrences = np.empty_like(hashes)
    occurrences[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    return hashes + occurrences * _ODD_NUMBER
