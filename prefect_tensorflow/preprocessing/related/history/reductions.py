"""The statistics of segments of events. Each skips missing values, and gives each segment a float, or NaN."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prefect_tensorflow.preprocessing.related.history.segments import Groups, Segments, State, Summary
from prefect_tensorflow.preprocessing.related.history.values import Values
from prefect_tensorflow.schema.arrays import Floats, Indices, slices_within

_COUNTED_AT_ONCE = 250_000


def events(segments: Segments) -> Floats:
    """The number of events, whatever their values."""
    return (segments.stops - segments.starts).astype(np.float64)


def count(segments: Segments, values: Values) -> Floats:
    return segments.merged(_Count(values))[0]


def total(segments: Segments, values: Values) -> Floats:
    return segments.merged(_Sum(values))[0]


def mean(segments: Segments, values: Values) -> Floats:
    return total(segments, values) / count(segments, values)


def minimum(segments: Segments, values: Values) -> Floats:
    return segments.merged(_Extreme(values, np.fmin))[0]


def maximum(segments: Segments, values: Values) -> Floats:
    return segments.merged(_Extreme(values, np.fmax))[0]


def any_true(segments: Segments, values: Values) -> Floats:
    return np.fmax(maximum(segments, values), 0)


def at_minimum(segments: Segments, values: Values, by: Values) -> Floats:
    """The value of the event with the least `by`. Of several such events, it is the least value."""
    return segments.merged(_AtExtreme(values, by, np.fmin))[1]


def at_maximum(segments: Segments, values: Values, by: Values) -> Floats:
    """The value of the event with the greatest `by`. Of several such events, it is the greatest value."""
    return segments.merged(_AtExtreme(values, by, np.fmax))[1]


def share(segments: Segments, values: Values, number: float | None) -> Floats:
    """The share of the events that have this value, or that have none."""
    matches = (
        events(segments) - count(segments, values) if number is None else segments.merged(_Count(values, number))[0]
    )
    return matches / events(segments)


def mean_step(segments: Segments, values: Values) -> Floats:
    """The mean distance from one value to the next greater one, if all values differ."""
    return (maximum(segments, values) - minimum(segments, values)) / (count(segments, values) - 1)


def slope(segments: Segments, y: Values, x: Values) -> Floats:
    """That of the line of least squares."""
    moments = _moments(segments, y, x)
    return moments.xy / moments.xx


def covariance(segments: Segments, y: Values, x: Values, is_sample: bool) -> Floats:
    moments = _moments(segments, y, x)
    return moments.xy / np.maximum(moments.pairs - is_sample, 0)


def variance(segments: Segments, values: Values, is_sample: bool) -> Floats:
    return covariance(segments, values, values, is_sample)


def deviation(segments: Segments, values: Values, is_sample: bool) -> Floats:
    return np.sqrt(variance(segments, values, is_sample))


def correlation(segments: Segments, y: Values, x: Values) -> Floats:
    moments = _moments(segments, y, x)
    return np.clip(moments.xy / (np.sqrt(moments.xx) * np.sqrt(moments.yy)), -1, 1)


def skewness(segments: Segments, values: Values) -> Floats:
    """That of a sample, with the usual correction for its size."""
    n, _, squares, cubes, _ = segments.merged(_Shape(values))
    return np.where(n > 2, n * np.sqrt(n - 1) / (n - 2) * cubes / (squares * np.sqrt(squares)), np.nan)


def kurtosis(segments: Segments, values: Values) -> Floats:
    """The excess kurtosis of a sample, with the usual correction for its size."""
    n, _, squares, _, fourths = segments.merged(_Shape(values))
    excess = (n + 1) * n * fourths / (squares * squares) - 3 * (n - 1)
    return np.where(n > 3, excess * (n - 1) / ((n - 2) * (n - 3)), np.nan)


def mode(segments: Segments, values: Values) -> Floats:
    """The commonest value, or the greatest of several. The time grows with the number of different values."""
    ordered, matrix = values.ranks
    best = np.zeros_like(segments.starts)
    for some in slices_within(np.minimum(segments.stops - segments.starts, len(ordered)), _COUNTED_AT_ONCE):
        owners, ranks, counts = matrix.counts(segments.starts[some], segments.stops[some])
        np.maximum.at(best[some], owners, np.where(np.isnan(ordered[ranks]), 0, counts * len(ordered) + ranks))
    return np.where(best >= len(ordered), ordered[best % len(ordered)], np.nan)


def distinct(segments: Segments, values: Values) -> Floats:
    """The number of different values."""
    return values.recurrences.count_below(segments.starts, segments.stops, segments.starts + 1).astype(np.float64)


def quantile(segments: Segments, values: Values, fraction: float) -> Floats:
    """The quantile, interpolated between the two nearest values."""
    ranks = (count(segments, values) - 1) * fraction
    lower, upper = (_ranked(segments, values, rounded(ranks)) for rounded in (np.floor, np.ceil))
    return lower + (upper - lower) * (ranks % 1)


def discrete_quantile(segments: Segments, values: Values, fraction: float) -> Floats:
    """The least value that at least this fraction of the values do not exceed."""
    # A product such as 100 * 0.07 comes out just above a whole number.
    return _ranked(segments, values, np.ceil(np.round(count(segments, values) * fraction, 6)) - 1)


def _ranked(segments: Segments, values: Values, ranks: Floats) -> Floats:
    """The value at a rank, counted from zero, among the segment's sorted values."""
    ordered, matrix = values.ranks
    indices = matrix.smallest(segments.starts, segments.stops, np.maximum(ranks, 0).astype(np.int64))
    return np.where(count(segments, values) > 0, ordered.take(indices, mode="clip"), np.nan)


class _Additive(Summary):
    empty = (0.0,)

    def merge(self, state: State, groups: Groups) -> State:
        return (groups.reduce(np.add, state[0]),)


@dataclass(frozen=True)
class _Count(_Additive):
    """How many events have a certain value, or else any."""

    values: Values
    number: float | None = None

    def of_events(self, positions: Indices) -> State:
        numbers = self.values.numbers[positions]
        return ((~np.isnan(numbers) if self.number is None else numbers == self.number).astype(np.float64),)


@dataclass(frozen=True)
class _Sum(_Additive):
    values: Values

    def of_events(self, positions: Indices) -> State:
        numbers = self.values.numbers[positions]
        return (np.where(np.isnan(numbers), 0.0, numbers),)


@dataclass(frozen=True)
class _Extreme(Summary):
    values: Values
    operation: np.ufunc
    empty = (np.nan,)

    def of_events(self, positions: Indices) -> State:
        return (self.values.numbers[positions],)

    def merge(self, state: State, groups: Groups) -> State:
        return (groups.reduce(self.operation, state[0]),)


@dataclass(frozen=True)
class _AtExtreme(Summary):
    """The extreme of `by`, and that of the values of the events that reach it."""

    values: Values
    by: Values
    operation: np.ufunc
    empty = (np.nan, np.nan)

    def of_events(self, positions: Indices) -> State:
        numbers = self.values.numbers[positions]
        return np.where(np.isnan(numbers), np.nan, self.by.numbers[positions]), numbers

    def merge(self, state: State, groups: Groups) -> State:
        by, numbers = state
        extremes = groups.reduce(self.operation, by)
        return extremes, groups.reduce(self.operation, np.where(by == groups.spread(extremes), numbers, np.nan))


class _MomentsState(NamedTuple):
    pairs: Floats
    mean_x: Floats
    mean_y: Floats
    xx: Floats
    """The sum of the squares of the distances from the mean. `yy` and `xy` are alike."""
    yy: Floats
    xy: Floats


@dataclass(frozen=True)
class _Moments(Summary):
    """The centred moments of the events that have both values, merged as by Chan, Golub and LeVeque.

    Plain sums of squares would lose events that are seconds apart among the billion seconds since 1970.
    """

    x: Values
    y: Values
    empty = (0.0, np.nan, np.nan, 0.0, 0.0, 0.0)

    def of_events(self, positions: Indices) -> State:
        x, y = self.x.numbers[positions], self.y.numbers[positions]
        is_pair = ~(np.isnan(x) | np.isnan(y))
        x[~is_pair] = y[~is_pair] = np.nan
        return is_pair.astype(np.float64), x, y, *np.zeros((3, len(positions)))

    def merge(self, state: State, groups: Groups) -> State:
        pieces = _MomentsState(*state)
        pairs, mean_x, x = _centred(pieces.pairs, pieces.mean_x, groups)
        _, mean_y, y = _centred(pieces.pairs, pieces.mean_y, groups)
        products = ((pieces.xx, x, x), (pieces.yy, y, y), (pieces.xy, x, y))
        return pairs, mean_x, mean_y, *(groups.reduce(np.add, own + pieces.pairs * a * b) for own, a, b in products)


@dataclass(frozen=True)
class _Shape(Summary):
    """The count, the mean, and the sums of the second to fourth powers of the distances from the mean."""

    values: Values
    empty = (0.0, np.nan, 0.0, 0.0, 0.0)

    def of_events(self, positions: Indices) -> State:
        numbers = self.values.numbers[positions]
        return (~np.isnan(numbers)).astype(np.float64), numbers, *np.zeros((3, len(positions)))

    def merge(self, state: State, groups: Groups) -> State:
        n, means, squares, cubes, fourths = state
        counts, mean, d = _centred(n, means, groups)
        powers = (
            squares + n * d * d,
            cubes + d * (3 * squares + n * d * d),
            fourths + d * (4 * cubes + d * (6 * squares + n * d * d)),
        )
        return counts, mean, *(groups.reduce(np.add, power) for power in powers)


def _centred(counts: Floats, means: Floats, groups: Groups) -> tuple[Floats, Floats, Floats]:
    """Each group's count and mean, and each piece's distance from that mean, which is exactly 0 if all are equal."""
    totals, bases = groups.reduce(np.add, counts), groups.reduce(np.fmin, means)
    distances = np.where(counts > 0, means - groups.spread(bases), 0.0)
    shifts = groups.reduce(np.add, counts * distances) / np.maximum(totals, 1)
    return totals, bases + shifts, distances - groups.spread(shifts)


def _moments(segments: Segments, y: Values, x: Values) -> _MomentsState:
    return _MomentsState(*segments.merged(_Moments(x, y)))
