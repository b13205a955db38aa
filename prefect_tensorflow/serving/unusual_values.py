"""Finds the values for which a model's answer is a guess: unknown categories, and numbers far from all that it saw."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from prefect_tensorflow.errors import quoted
from prefect_tensorflow.features.arrays import is_list, list_lengths
from prefect_tensorflow.features.statistics import Statistics
from prefect_tensorflow.preprocessing.cells import Cells
from prefect_tensorflow.preprocessing.splits import as_numbers
from prefect_tensorflow.preprocessing.values.lists import any_in_list
from prefect_tensorflow.serving.candidates import ModelCard
from prefect_tensorflow.serving.unknown_values import Unknown, count_unknown, known_values
from prefect_tensorflow.storage.records import Record

_MARGIN = 0.5
"""A value is far outside the training range if it lies beyond either end by more than this share of the range."""


class Unusual(Record):
    """What is unusual in some rows, by column. Columns with nothing to tell are left out."""

    unknown: dict[str, Unknown] = {}
    out_of_range: dict[str, int] = {}
    """How many rows have a value far outside the training range."""

    def __bool__(self) -> bool:
        return bool(self.unknown or self.out_of_range)

    def __add__(self, other: "Unusual") -> "Unusual":
        unknown = dict(self.unknown)
        for column, found in other.unknown.items():
            unknown[column] = unknown.get(column, Unknown()) + found
        return Unusual(unknown=unknown, out_of_range=Counter(self.out_of_range) + Counter(other.out_of_range))

    @property
    def unknown_rows(self) -> dict[str, int]:
        """For each column, how many rows have a value that the model never saw."""
        return {column: found.rows for column, found in self.unknown.items()}

    def notes(self, training: Statistics, for_sender: bool = False) -> list[str]:
        """A sentence for each finding. Only notes `for_sender`, who has the rows anyway, quote their rare values."""
        notes = [found.note(column, training[column], for_sender) for column, found in self.unknown.items()]
        for column, rows in self.out_of_range.items():
            notes.append(
                f"Column {quoted(column)}: {rows:,} {'row has' if rows == 1 else 'rows have'} a value far outside "
                "the range of the training rows, where the model is not reliable."
            )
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
                self.bounds[name] = (numbers.minimum - margin, numbers.maximum + margin)

    def compare(self, cells: Mapping[str, Cells], rows: np.ndarray) -> Unusual:
        """What is unusual in the rows at these indices. `cells` has the columns by their stored names."""
        outside = {name: _count_outside(cells[name].take(rows), *bounds) for name, bounds in self.bounds.items()}
        return Unusual(
            unknown=count_unknown(dict(cells), rows, self._card, self.known),
            out_of_range={name: count for name, count in outside.items() if count},
        )


def _count_outside(cells: Cells, low: float, high: float) -> int:
    """How many rows have a value, or an element of a vector, that is below `low` or above `high`."""
    values = cells.values
    numbers = as_numbers(values.flatten() if is_list(values.type) else values)
    is_outside = (numbers < low) | (numbers > high)
    if is_list(values.type):
        is_outside = any_in_list(is_outside, list_lengths(values))
    return int(np.count_nonzero(is_outside[cells.codes]))
