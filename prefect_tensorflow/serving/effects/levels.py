"""The few values that stand for all of a column's training values, and which of them are its usual ones."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from prefect_tensorflow.schema.arrays import Floats, Indices, Mask
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.statistics import Statistics

USUAL_VALUES = 8
_QUANTILES = np.array([0, 1, 4, 8, *range(16, 256, 16), 248, 252, 255, 256]) / 256
"""They are denser in the tails, since the values there have the largest effects."""
_CATEGORIES = 48
_EVEN_SHARE = 0.1
"""So many of the drawn values favour no level, so that the rare ones are seen too."""
_UNLISTED = 2.0
"""The novelty of a value that is near no level, such as a rare category."""
_MOST_NOVELTY = 100.0


def usual_values(column: Column, training: Statistics) -> dict[Any, float]:
    """Evenly spaced values of a column's training rows, each with its share, in the form that the signature takes.

    Only numbers, timestamps and common categories are recorded. Any other column is compared with an empty value.
    """
    statistics = training[column.stored_name]
    present = round(USUAL_VALUES * (1 - training.missing_share(column.stored_name)))
    places = (np.arange(present) + 0.5) / max(present, 1)
    if column.type == "category" and statistics.counts and statistics.counts.top:
        running = np.cumsum(list(statistics.counts.top.values()))
        values = np.array(list(statistics.counts.top), object)[np.searchsorted(running, places * running[-1])].tolist()
    elif column.type == "number" and statistics.numbers:
        quantiles = statistics.numbers.quantiles(places)
        values = (quantiles.round() if statistics.numbers.whole else quantiles).tolist()
    elif column.type == "timestamp" and statistics.numbers:
        values = np.datetime_as_string(statistics.numbers.quantiles(places).astype("datetime64[s]")).tolist()
    else:
        values = []
    counts = Counter(values + [_missing(column)] * (USUAL_VALUES - len(values)))
    return {value: count / USUAL_VALUES for value, count in counts.items()}


def _missing(column: Column) -> Any:
    return np.nan if column.type in ("number", "vector") else ""


class Located(NamedTuple):
    """Where some rows' values lie among a column's levels."""

    codes: Indices
    """The index of the nearest level. A value that is near none gets the number of levels."""
    is_level: Mask
    """Whether the value is exactly that level."""
    novelty: Floats
    """How far the value lies beyond all levels, in standard deviations of the column."""


@dataclass(frozen=True)
class Levels:
    """A column's usual values, with further quantiles or categories, and its missing value if training had one."""

    column: Column
    values: np.ndarray
    """In the form that the signature takes. Numbers come first and in order."""
    shares: Floats
    """How often each level is drawn, which is about the share of the training rows that it stands for."""
    usual_shares: Floats
    """For each level, its share among the usual values, which is 0 if it is none of them."""
    ordered: int
    """How many of the levels are numbers."""
    deviation: float

    @classmethod
    def of(cls, column: Column, training: Statistics) -> Self:
        statistics, usual = training[column.stored_name], usual_values(column, training)
        missing_share = training.missing_share(column.stored_name)
        shares, ordered, deviation = dict(usual), 0, 0.0
        if column.type == "number" and (numbers := statistics.numbers):
            quantiles = numbers.quantiles(_QUANTILES)
            knots = np.union1d(quantiles.round() if numbers.whole else quantiles, list(usual))
            knots = knots[~np.isnan(knots)]
            nearest = np.diff(numbers.share_up_to(_midpoints(knots)), prepend=0, append=1)
            shares = dict(zip(knots.tolist(), nearest * (1 - missing_share), strict=True))
            ordered, deviation = len(knots), numbers.deviation
        elif column.type == "category" and (counts := statistics.counts):
            listed = [*itertools.islice(counts.top, _CATEGORIES), *usual]
            shares = {value: counts.count(value) / max(training.rows, 1) for value in listed}
        if missing_share:
            shares[_missing(column)] = missing_share
        values = np.array(list(shares), float if column.type in ("number", "vector") else object)
        usual_shares = np.array([usual.get(value, 0.0) for value in shares])
        weights = np.array(list(shares.values())) + _EVEN_SHARE / len(shares)
        return cls(column, values, weights / weights.sum(), usual_shares, ordered, deviation)

    def __len__(self) -> int:
        return len(self.values)

    def as_input(self, codes: Indices) -> np.ndarray:
        """The levels with these codes, as a column for the signature."""
        values = self.values[codes]
        return np.tile(values[:, None], self.column.length or 1) if self.column.repeated else values

    def locate(self, values: np.ndarray) -> Located:
        """Places the values of a column that was made for the signature."""
        if self.ordered:
            return self._locate_numbers(values)
        if self.column.repeated or self.values.dtype == float:  # The only level is the missing value.
            is_present = ~np.isnan(values) if self.values.dtype == float else values != ""
            codes = is_present.reshape(len(values), -1).any(axis=1).astype(np.intp)
        else:
            code_of, unlisted = {value: code for code, value in enumerate(self.values)}, len(self)
            codes = np.array([code_of.get(value, unlisted) for value in values])
        return Located(codes, codes < len(self), np.where(codes < len(self), 0.0, _UNLISTED))

    def _locate_numbers(self, values: Floats) -> Located:
        knots, is_missing, has_missing = self.values[: self.ordered], np.isnan(values), len(self) > self.ordered
        nearest = np.searchsorted(_midpoints(knots), values)
        with np.errstate(all="ignore"):  # A constant column has no deviation.
            beyond = np.abs(values - values.clip(knots[0], knots[-1])) / self.deviation
        return Located(
            np.where(is_missing, self.ordered, nearest),
            np.where(is_missing, has_missing, values == knots[nearest]),
            np.where(is_missing, 0.0 if has_missing else _UNLISTED, np.nan_to_num(beyond).clip(max=_MOST_NOVELTY)),
        )

    def basis(self) -> Floats:
        """A row of features for each level, centred. Numbers get a thermometer code, so that neighbours are alike."""
        features = np.eye(len(self))
        if self.ordered > 2:
            steps = 2 * np.tri(self.ordered, k=-1) / np.sqrt(self.ordered - 1)
            features[:, : self.ordered] = steps.mean(axis=0)
            features[: self.ordered, : self.ordered] = steps
        return features - self.shares @ features


def _midpoints(knots: Floats) -> Floats:
    return knots[:-1] / 2 + knots[1:] / 2
