"""Bounded summaries of columns, which merge without the rows that they came from."""

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
import numpy.typing as npt

from prefect_tensorflow.schema.arrays import Floats
from prefect_tensorflow.storage.records import Record, digest_of

POINTS = 512
"""A number column with at most this many distinct values is summarised exactly."""
_MERGED_AT_ONCE = 16
_OUTLIER_RANGES = 10
"""Outliers are parted from the other numbers by a gap of more than so many times the range of those."""
ABSURD_DEVIATIONS = 1e6
"""A number that lies so many standard deviations from the others is no measurement, but a mark such as 9.97e36."""


class Numbers(Record):
    """The distribution of finite numbers."""

    count: int
    mean: float
    deviation: float
    minimum: float
    maximum: float
    whole: bool
    distinct: int
    """An upper bound, which is exact while it is at most `POINTS`."""
    points: list[float]
    """The distinct values, or else evenly spaced quantiles."""
    weights: list[float]
    """How many rows each point stands for."""
    stand_ins: list[float] | None = None
    """If rare values were pooled: the points that are no value of the data, but stand for several."""

    @classmethod
    def of(cls, values: Floats, counts: npt.NDArray[np.int64]) -> Self | None:
        """The distribution of values that occur `counts` times each, or None if there is no value."""
        if not len(values):
            return None
        # Where few values repeat, sorting all copies is several times faster than `argsort`.
        is_sparse = counts.sum() < 3 * len(values)
        points, weights = _count_distinct(np.repeat(values, counts)) if is_sparse else _add_up(values, counts)
        return cls._summarise(points, weights, *_moments(points, weights, 0.0), distinct=len(points))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        all_points = np.concatenate([part.points for part in parts])
        points, weights = _add_up(all_points, np.concatenate([part.weights for part in parts]))
        counts, means, deviations = np.array([(part.count, part.mean, part.deviation) for part in parts]).T
        exact = all(part.is_exact for part in parts)
        distinct = len(points) if exact else sum(part.distinct for part in parts)
        return cls._summarise(points, weights, *_moments(means, counts, deviations), distinct=distinct).replace(
            minimum=min(part.minimum for part in parts),
            maximum=max(part.maximum for part in parts),
            whole=all(part.whole for part in parts),
        )

    @classmethod
    def _summarise(cls, points: Floats, weights: Floats, mean: float, deviation: float, distinct: int) -> Self:
        count = round(weights.sum())
        bounds = {"minimum": points[0], "maximum": points[-1], "whole": bool((points == np.floor(points)).all())}
        if len(points) > POINTS:
            chosen = _quantiles(points, weights, (np.arange(POINTS) + 0.5) / POINTS)
            points, repeats = _count_distinct(chosen)
            weights = repeats * count / POINTS
        shape = {"mean": mean, "deviation": deviation, "points": points.tolist(), "weights": weights.tolist()}
        return cls(count=count, distinct=distinct, **bounds, **shape)

    @property
    def is_exact(self) -> bool:
        """Whether `points` are the distinct values themselves or their stand-ins, and not quantiles."""
        return self.distinct <= POINTS

    @property
    def values(self) -> dict[float, float]:
        """The distinct values that are known, in order and each with its weight. Empty if there are too many."""
        stand_ins = set(self.stand_ins or ())
        pairs = zip(self.points, self.weights, strict=True) if self.is_exact else ()
        return {point: weight for point, weight in pairs if point not in stand_ins}

    def quantiles(self, shares: npt.ArrayLike) -> Floats:
        return _quantiles(np.array(self.points), np.array(self.weights), shares)

    def share_up_to(self, values: npt.ArrayLike) -> Floats:
        """For each value, the share of the numbers that are no greater: the cumulative distribution."""
        running = np.concatenate([[0.0], np.cumsum(self.weights)])
        return running[np.searchsorted(self.points, np.asarray(values), side="right")] / running[-1]

    @property
    def fences(self) -> tuple[float, float]:
        """The ends beyond which a further number would be an outlier."""
        return _fences(self.minimum, self.maximum)

    def without_outliers(self) -> Self:
        """The distribution without the values that a wide gap parts from most others, or itself if there are none.

        Such values are mostly marks for "no data", as -999 among temperatures. A long tail has no such gap, and stays.
        """
        points, half = np.array(self.points), len(self.points) // 2
        if not half:
            return self
        # From the narrowest run of over half of the points, which grows until no other point is within its reach.
        first = int(np.argmin(points[half:] / 2 - points[:-half] / 2))
        kept, reached = slice(0), slice(first, first + half + 1)
        while reached != kept:
            kept = reached
            low, high = _fences(self.points[kept.start], self.points[kept.stop - 1])
            reached = slice(bisect.bisect_left(self.points, low), bisect.bisect_right(self.points, high))
        if low <= self.minimum and self.maximum <= high:
            return self
        mean, deviation = _moments(points[kept], np.array(self.weights[kept]), 0.0)
        shape = {"mean": mean, "deviation": deviation, "points": self.points[kept], "weights": self.weights[kept]}
        return self.replace(minimum=self.points[kept.start], maximum=self.points[kept.stop - 1], **shape)


class Counts(Record):
    """How often the commonest values occur."""

    top: dict[str, int]
    """Commonest first; values equally common are in alphabetical order."""
    rest: int = 0
    """The occurrences of all values beyond the `capacity` commonest."""
    capacity: int
    is_shareable: bool = False
    """Whether `top` has only the values that may be shown. The next three fields are then set."""
    hashed: dict[str, int] = {}
    """The other values, each under its `hash_of`."""
    code_width: int | None = None
    """The `learned_code_width` of all values. It is stored because their hashes do not tell it."""
    caseless: list[str] = []
    """The `caseless_hash` of each value that a model knows in any letter case and spacing."""

    @classmethod
    def of(cls, counts: Mapping[str, int], total: int, capacity: int) -> Self:
        """The `capacity` commonest values. `total` counts all occurrences, also those that `counts` lacks."""
        commonest = sorted(sorted(counts), key=counts.__getitem__, reverse=True)[:capacity]
        top = {value: counts[value] for value in commonest}
        return cls(top=top, rest=total - sum(top.values()), capacity=capacity)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        counts: Counter[str] = Counter()
        for part in parts:
            counts.update(part.top)
        return cls.of(counts, sum(part.total for part in parts), max(part.capacity for part in parts))

    @property
    def total(self) -> int:
        return sum(self.top.values()) + sum(self.hashed.values()) + self.rest

    @property
    def distinct(self) -> int:
        """How many values were counted, whether or not they may be shown."""
        return len(self.top) + len(self.hashed)

    def count(self, value: str) -> int:
        """How often the value occurs, also if only its hash is known."""
        return self.top.get(value) or self.hashed.get(hash_of(value), 0)

    def by_hash(self) -> Self:
        """The counts with every value under its hash in `top`, so that they compare with any others in this form."""
        counts = {hash_of(value): count for value, count in self.top.items()} | self.hashed
        return self.of(counts, self.total, self.capacity)


class ColumnStatistics(Record):
    """The summary of one column."""

    missing: int = 0
    numbers: Numbers | None = None
    """Of numbers; of timestamps, in seconds since 1970; of a vector's elements; of other values' lengths."""
    counts: Counts | None = None
    """Of categories, of the members of sets, or of the tokens of sequences."""

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        numbers = [part.numbers for part in parts if part.numbers]
        counts = [part.counts for part in parts if part.counts]
        return cls(
            missing=sum(part.missing for part in parts),
            numbers=Numbers.merge(numbers) if numbers else None,
            counts=Counts.merge(counts) if counts else None,
        )


class Statistics(Record):
    """The summary of some rows, column by column."""

    revision: ClassVar[int] = 1
    """Raise it when the same rows get other statistics than before."""

    rows: int = 0
    columns: dict[str, ColumnStatistics] = {}

    def __getitem__(self, column: str) -> ColumnStatistics:
        return self.columns.get(column, ColumnStatistics())

    def missing_share(self, column: str) -> float:
        return self[column].missing / max(self.rows, 1)


class StatisticsByPart(Record):
    """The summary of each part of the data, such as a split. A part without rows reads as empty."""

    parts: dict[str, Statistics]

    def __getitem__(self, part: str) -> Statistics:
        return self.parts.get(part, Statistics())


class StatisticsMerger:
    """Adds up many summaries, as a tree. Adding each to one large total would round the small ones away."""

    def __init__(self, parts: Iterable[Statistics] = ()) -> None:
        self._levels: list[list[Statistics]] = []
        for part in parts:
            self.add(part)

    def add(self, part: Statistics, level: int = 0) -> None:
        if level == len(self._levels):
            self._levels.append([])
        self._levels[level].append(part)
        if len(self._levels[level]) == _MERGED_AT_ONCE:
            full, self._levels[level] = self._levels[level], []
            self.add(_merge(full), level + 1)

    def total(self) -> Statistics:
        return _merge([part for level in reversed(self._levels) for part in level])


def hash_of(value: str) -> str:
    """What stands for a value that may not be shown."""
    return digest_of(value.encode())[:16]


def _merge(parts: Sequence[Statistics]) -> Statistics:
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part.columns)
    columns = {name: ColumnStatistics.merge([part[name] for part in parts]) for name in names}
    return Statistics(rows=sum(part.rows for part in parts), columns=columns)


def _add_up(values: Floats, weights: npt.NDArray[np.number]) -> tuple[Floats, Floats]:
    """The distinct values in order, each with the sum of its weights."""
    distinct, positions = np.unique(values, return_inverse=True)
    return distinct, np.bincount(positions, weights).astype(np.float64)


def _count_distinct(values: Floats) -> tuple[Floats, Floats]:
    """The distinct values in order, each with how often it occurs."""
    distinct, counts = np.unique(values, return_counts=True)
    return distinct, counts.astype(np.float64)


def _moments(means: Floats, weights: Floats, deviations: Floats | float) -> tuple[float, float]:
    """The mean and standard deviation of a mixture. Scaled first, so that no square overflows."""
    scale = 2.0 ** (math.frexp(max(np.abs(means).max(), np.max(deviations)))[1] - 1)
    mean = (means / scale * weights).sum() / weights.sum()
    variance = (((means / scale - mean) ** 2 + (deviations / scale) ** 2) * weights).sum() / weights.sum()
    return float(mean * scale), math.sqrt(variance) * scale


def _fences(low: float, high: float) -> tuple[float, float]:
    reach = _OUTLIER_RANGES * (high - low)
    return low - reach, high + reach


def _quantiles(points: Floats, weights: Floats, shares: npt.ArrayLike) -> Floats:
    running = np.cumsum(weights)
    return points[np.searchsorted(running, np.asarray(shares) * running[-1]).clip(max=len(points) - 1)]
