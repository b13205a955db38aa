"""Keeps each row on its side of a split by rows, although an edit of its values gives it another hash."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from prefect_tensorflow.experiments.pairing import NO_ROW, Hashed, Pairing, pair, row_hashes
from prefect_tensorflow.schema.arrays import Mask

_MOST_IN_DOUBT = 0.15
"""Leaving out a greater share of the rows, since they look like test rows, would distort the scores."""


class Roster(NamedTuple):
    """All rows of a run or of an experiment, with their sides."""

    rows: Hashed
    is_test: Mask
    hashed_columns: list[str]
    """The columns on which its split depends."""


class Sides(NamedTuple):
    """What a roster tells of each row of a table."""

    is_known: Mask
    is_test: Mask
    is_in_doubt: Mask
    """Whether it counts as a test row only because it cannot be told from one."""
    has_moved: bool
    """Whether the table's own split fails to keep the rows on their sides."""


def sides_by(earlier: Roster, own: Roster, targets: Collection[str]) -> Sides | None:
    """The sides that the rows have in the earlier roster. None if they cannot be recognised there."""
    pairing = pair(own.rows, earlier.rows, targets)
    if not pairing.rounds:
        return None
    is_known, is_in_doubt = pairing.others != NO_ROW, np.zeros_like(own.is_test)
    if not _has_moved(earlier, own, pairing):
        return Sides(is_known, own.is_test, is_in_doubt, has_moved=False)
    is_test, is_copy = np.where(is_known, earlier.is_test[pairing.others], own.is_test), _copies_of_test_rows(earlier)
    for columns, rows, others in pairing.rounds:
        ours, theirs = row_hashes(own.rows, columns, rows), row_hashes(earlier.rows, columns, others)
        is_other = ~is_copy[others]
        like_test, like_other = np.isin(ours, theirs[earlier.is_test[others]]), np.isin(ours, theirs[is_other])
        is_further_copy = ~is_known[rows] & np.isin(ours, theirs)
        is_test[rows[is_further_copy]] = like_test[is_further_copy]
        is_known[rows[is_further_copy]] = True
        is_in_doubt[rows[like_test & like_other]] = True
    if is_in_doubt.mean() > _MOST_IN_DOUBT:
        return None
    return Sides(is_known, is_test | is_in_doubt, is_in_doubt, has_moved=True)


def _copies_of_test_rows(roster: Roster) -> Mask:
    """The rows that equal a test row in all that the split has seen. It does not matter which of those is left out."""
    if not roster.rows.keys() >= set(roster.hashed_columns):
        return roster.is_test
    hashes = row_hashes(roster.rows, roster.rows)
    return np.isin(hashes, hashes[roster.is_test])


def _has_moved(earlier: Roster, own: Roster, pairing: Pairing) -> bool:
    """Whether the split hashes other values, or among rows that look alike one side has gained and the other lost."""
    if set(own.hashed_columns) != set(earlier.hashed_columns) or set(own.hashed_columns) & set(pairing.changed):
        return True
    hashes = [row_hashes(roster.rows, pairing.rounds[-1].columns) for roster in (own, earlier)]
    _, groups = np.unique(np.concatenate(hashes), return_inverse=True)
    signs = np.repeat([1, -1], [len(own.is_test), len(earlier.is_test)])
    is_test = np.concatenate([own.is_test, earlier.is_test])
    is_edited = len(pairing.rounds) > 1 and not pairing.changed
    return is_edited or bool((np.bincount(groups, signs * is_test) * np.bincount(groups, signs * ~is_test) < 0).any())
