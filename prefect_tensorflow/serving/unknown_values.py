"""Finds the values that a model never saw or that lie far outside its training range, and words them as notes."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from prefect_tensorflow.errors import listed, quoted
from prefect_tensorflow.features.plan import is_named_as_id
from prefect_tensorflow.features.privacy import MIN_ROWS, may_show
from prefect_tensorflow.preprocessing.splits import as_numbers
from prefect_tensorflow.reading.parsers.lists import any_in_list, as_lists, first_items, members
from prefect_tensorflow.reading.parsers.strings import as_text
from prefect_tensorflow.registry.card import ModelCard
from prefect_tensorflow.schema.arrays import Mask, is_list, is_text, list_lengths, mask, nulled
from prefect_tensorflow.schema.cells import Cells
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import caseless_hash
from prefect_tensorflow.schema.statistics import ColumnStatistics, Statistics, hash_of
from prefect_tensorflow.serving.related.matches import Matches
from prefect_tensorflow.storage.records import Record

_EXAMPLES = 3
_NOTED_COLUMNS = 10
_MARGIN = 0.5
"""A value is far outside the training range if it lies beyond either end by more than this share of the range."""


class Unknown(Record):
    """The rows of a column that hold a value which the model never saw, and the first few such values."""

    rows: int = 0
    examples: list[str] = []
    common: list[str] = []
    """The first few of those values that are common enough in a batch to be shown to others."""

    def __add__(self, other: "Unknown") -> "Unknown":
        return Unknown(
            rows=self.rows + other.rows,
            examples=list(dict.fromkeys([*self.examples, *other.examples]))[:_EXAMPLES],
            common=list(dict.fromkeys([*self.common, *other.common]))[:_EXAMPLES],
        )

    def note(self, column: str, training: ColumnStatistics, for_sender: bool = False) -> str:
        """The finding as a sentence. It quotes ids and rare values only if it goes back to whoever sent them."""
        rows = _rows_with_a_value(column, self.rows)
        counts = training.counts
        holds_ids = is_named_as_id(column) or (counts is not None and not counts.top)
        shareable = [] if holds_ids else self.common
        shown = self.examples if for_sender else shareable
        such_as = f", such as {listed(shown)}" if shown else ""
        if counts and counts.rest:
            return (
                f"{rows} outside the {counts.distinct:,} commonest in training{such_as}. "
                "Rarer values were not recorded, so the model may have seen some of these."
            )
        if not counts and training.numbers and training.numbers.stand_ins is not None:
            return f"{rows} that the model saw in fewer than {MIN_ROWS} training rows, and does not know{such_as}."
        return f"{rows} that the model never saw in training{such_as}."


def _rows_with_a_value(column: str, rows: int) -> str:
    return f"Column {quoted(column)}: {rows:,} {'row has' if rows == 1 else 'rows have'} a value"


def known_values(card: ModelCard, training: Statistics) -> dict[str, pa.Array]:
    """The values that training recorded, or their hashes, for each column that the model takes as a category or set."""
    known = {}
    of_numbers = {column.name for column in card.learned_columns if column.type == "number"}
    for name in (feature.column for feature in card.plan.features if feature.type in ("category", "set")):
        if counts := training[name].counts:
            known[name] = pa.array([*counts.top, *counts.hashed, *counts.caseless], pa.string())
        elif (numbers := training[name].numbers) and numbers.is_exact and name in of_numbers:
            known[name] = pa.array(list(numbers.values), pa.float64())
    return known


def count_unknown(
    cells: Mapping[str, Cells], rows: np.ndarray, card: ModelCard, known: Mapping[str, pa.Array]
) -> dict[str, Unknown]:
    """What is unknown in the rows at these indices, for the columns in which anything is."""
    sets = [column for column in card.learned_columns if column.type == "set" and column.name in known]
    cells = {**cells, **{c.name: _scored_members(cells[c.name], c, known[c.name]) for c in sets}}
    found = {name: _count(cells[name].take(rows), values) for name, values in known.items()}
    return {name: unknown for name, unknown in found.items() if unknown.rows}


def _count(cells: Cells, known: pa.Array) -> Unknown:
    values, counts = cells.values, cells.counts()
    lengths = list_lengths(values) if is_list(values.type) else np.ones(len(values), np.int64)
    items = values.flatten() if is_list(values.type) else values
    item_counts = np.repeat(counts, lengths)
    is_unknown = mask(items.is_valid()) & ~_is_known(items, known) & (item_counts > 0)
    unknown = pc.dictionary_encode(items.filter(is_unknown))
    texts = as_text(unknown.dictionary).values.to_pylist()
    totals = np.bincount(unknown.indices.to_numpy(), item_counts[is_unknown]).tolist()
    return Unknown(
        rows=int(counts[any_in_list(is_unknown, lengths)].sum()),
        examples=texts[:_EXAMPLES],
        common=[text for text, rows in zip(texts, totals, strict=True) if may_show(text, rows)][:_EXAMPLES],
    )


def _is_known(values: pa.Array, known: pa.Array) -> Mask:
    """Whether each value is among the known ones, itself, by its hash or in another letter case."""
    is_known = mask(pc.is_in(values, known))
    others = np.flatnonzero(~is_known & mask(values.is_valid()))
    if not (is_text(values.type) and len(others)):
        return is_known
    is_known = is_known.copy()
    texts = values.take(others).to_pylist()
    for hashed in (hash_of, caseless_hash):
        is_known[others] |= mask(pc.is_in(pa.array(map(hashed, texts)), known))
    return is_known


def _scored_members(cells: Cells, column: Column, known: pa.Array) -> Cells:
    """The members that the model finds: it splits a text, or the only item of a list, unless that is a known member."""
    lists = cells.values if column.repeated else as_lists(cells.values)
    first = first_items(lists)
    is_split = (list_lengths(lists) == 1) & ~_is_known(first, known)
    parts = members(nulled(first, ~is_split), column.replace(repeated=False))
    return Cells(pc.if_else(is_split, parts, lists.cast(parts.type)), cells.codes)


class Unusual(Record):
    """What is unusual in some rows, by column. Columns with nothing to tell are left out."""

    unknown: dict[str, Unknown] = {}
    out_of_range: dict[str, int] = {}
    """How many rows have a value far outside the training range."""
    matches: Matches = Matches()

    def __bool__(self) -> bool:
        return bool(self.unknown or self.out_of_range or self.matches.rows)

    def __add__(self, other: "Unusual") -> "Unusual":
        unknown = dict(self.unknown)
        for column, found in other.unknown.items():
            unknown[column] = unknown.get(column, Unknown()) + found
        out_of_range = Counter(self.out_of_range) + Counter(other.out_of_range)
        return Unusual(unknown=unknown, out_of_range=out_of_range, matches=self.matches + other.matches)

    @property
    def unknown_rows(self) -> dict[str, int]:
        """For each column, how many rows have a value that the model never saw, or that no table knows."""
        unseen = Counter({column: found.rows for column, found in self.unknown.items()})
        return dict(unseen | Counter(self.matches.unknown))

    def notes(self, training: Statistics, for_sender: bool = False) -> list[str]:
        """A sentence for each finding. Only notes `for_sender`, who has the rows anyway, quote their rare values."""
        notes = [found.note(column, training[column], for_sender) for column, found in self.unknown.items()]
        problem = "far outside the range of the training rows, where the model is not reliable"
        outside = list(self.out_of_range.items())
        notes += [f"{_rows_with_a_value(column, rows)} {problem}." for column, rows in outside[:_NOTED_COLUMNS]]
        if others := [column for column, _ in outside[_NOTED_COLUMNS:]]:
            notes.append(f"Further columns have values {problem}: {listed(others, _EXAMPLES)}.")
        return notes


class UsualValues:
    """The categories and the ranges that a model has seen in training."""

    def __init__(self, card: ModelCard, training: Statistics) -> None:
        self._card = card
        self.known = known_values(card, training)
        self.bounds: dict[str, tuple[float, float]] = {}
        """For numbers, vectors and timestamps (in seconds): the values between which none is far outside the range."""
        for column in card.learned_columns:
            name, numbers = column.stored_name, training[column.stored_name].numbers
            if numbers and column.type in ("number", "vector", "timestamp") and name not in self.known:
                margin = _MARGIN * (numbers.maximum - numbers.minimum)
                # A model of rows over time is made for later rows than it has seen.
                highest = math.inf if name == card.subject.time else numbers.maximum + margin
                self.bounds[name] = (numbers.minimum - margin, highest)
        of_numbers = {column.stored_name for column in card.learned_columns if column.type == "number"}
        self._numbers = [name for name in self.bounds if name in of_numbers]
        self._others = [name for name in self.bounds if name not in of_numbers]
        self._lows, self._highs = np.reshape([self.bounds[name] for name in self._numbers], (-1, 2)).T[..., None]

    def compare(self, cells: Mapping[str, Cells], rows: np.ndarray) -> Unusual:
        """What is unusual in the rows at these indices. `cells` has the columns by their stored names."""
        outside = self._numbers_outside(cells, rows)
        outside |= {name: _count_outside(cells[name].take(rows), *self.bounds[name]) for name in self._others}
        return Unusual(
            unknown=count_unknown(cells, rows, self._card, self.known),
            out_of_range={name: count for name, count in outside.items() if count},
        )

    def _numbers_outside(self, cells: Mapping[str, Cells], rows: np.ndarray) -> dict[str, int]:
        """`_count_outside` for all columns of numbers at once, since a row may have hundreds."""
        columns = (cells[name] for name in self._numbers)
        numbers = [column.values.to_numpy(zero_copy_only=False)[column.codes[rows]] for column in columns]
        matrix = np.array(numbers).reshape(len(numbers), len(rows))
        counts = np.count_nonzero((matrix < self._lows) | (matrix > self._highs), axis=1)
        return dict(zip(self._numbers, counts.tolist(), strict=True))


def _count_outside(cells: Cells, low: float, high: float) -> int:
    """How many rows have a value, or an element of a vector, that is below `low` or above `high`."""
    values = cells.values
    numbers = as_numbers(values.flatten() if is_list(values.type) else values)
    is_outside = (numbers < low) | (numbers > high)
    if is_list(values.type):
        is_outside = any_in_list(is_outside, list_lengths(values))
    return int(np.count_nonzero(is_outside[cells.codes]))
