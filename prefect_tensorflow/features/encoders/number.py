"""The encoders of numbers, and of vectors of them."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.base import Dense, Encoder, Ids, TrainingData
from prefect_tensorflow.features.encoders.groups import Group, GroupedEncoder, by_owner, owners_of
from prefect_tensorflow.features.encoders.vocabulary import Vocabularies, Vocabulary, number_keys
from prefect_tensorflow.features.records import clean_numbers, rules_of
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import came_as_float32
from prefect_tensorflow.schema.statistics import ABSURD_DEVIATIONS, Numbers
from prefect_tensorflow.spec.features import NumberFeature, VectorFeature

_DEFAULT_BINS = 10
_MOST_RAMPS = 64
_RAMPS_OF_ALL_COLUMNS = 2048
_ROWS_FOR_A_RAMP = 250
_ROWS_FOR_AN_EXACT_VALUE = 10
_EXACT_DIMENSION = 16
_STEPS_BETWEEN_EDGES = 100
LARGEST_INPUT = 1e15
"""Keeps a wild value finite through a network in 32 bits."""
_LEAST_SCALE = 0.5
"""The least scale of a vector's position, as a share of the median, so that one that rarely varies does not explode."""

NO_NUMBERS = Numbers(
    count=0, mean=0, deviation=0, minimum=0, maximum=0, whole=True, distinct=1, points=[0], weights=[1]
)
"""Stands in for the statistics of a column that has no value in any training row."""


class NumberEncoder(GroupedEncoder):
    """Encodes a number as a scaled value, as one-hot bins, or as ramps, which rise from 0 to 1 across a bin each.

    A missing number is replaced by the mean, and sets a flag of its own. `encoding: auto` is fitted without outliers.
    They are replaced by the mean too, and have an input for their size, from -1 to 1. All arithmetic is in 64 bits.
    """

    def __init__(self, feature: NumberFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        everything, self.encoding = data.statistics[column.name].numbers or NO_NUMBERS, feature.encoding
        self.numbers = numbers = everything.without_outliers() if self.encoding == "auto" else everything
        self.has_outliers = numbers is not everything
        self.farthest = max(everything.maximum - numbers.mean, numbers.mean - everything.minimum)
        reach = ABSURD_DEVIATIONS * (numbers.deviation or math.inf) if self.encoding == "auto" else math.inf
        self.fences = numbers.fences if self.has_outliers else (numbers.mean - reach, numbers.mean + reach)
        """A value beyond these is an outlier. If the training rows have none, only an absurd value is."""
        self.shift, self.scale = affine_map(feature, numbers)
        self.edges = edges_of(feature, numbers, len(data.statistics.columns))
        bins = len(self.edges) + 1 if self.encoding == "bins" else max(len(self.edges) - 1, 0)
        self.has_value = self.encoding not in ("bins", "piecewise")
        self.flags = ["missing", "outlier"] if self.has_outliers else ["missing"]
        labels = [*self.flags, "value"] if self.has_value else self.flags
        self.parts = [Dense([*labels, *(f"bin {n}" for n in range(bins))])]
        self.exact: Vocabulary | None = None
        if self.encoding == "auto":
            self.embed_exact_values()

    def embed_exact_values(self) -> None:
        """Adds a part with the id of each common value, if the column has few distinct ones."""
        self.exact = _exact_values(self.numbers)
        if self.exact:
            self.parts.append(Ids(self.exact.labels, _EXACT_DIMENSION))

    @property
    def kind(self) -> Hashable:
        as_float32 = self.exact is not None and came_as_float32(self.numbers)
        return rules_of(self.column), self.has_value, self.has_outliers, self.encoding == "bins", as_float32

    @classmethod
    def group(cls, encoders: Sequence["NumberEncoder"]) -> Group:
        return NumberGroup(encoders)


class NumberGroup(Group):
    """The operations of `NumberEncoder`. All columns' bins or ramps lie in one row, and each looks up its column."""

    def __init__(self, encoders: Sequence[NumberEncoder]) -> None:
        self.encoders, self._first = encoders, encoders[0]
        self._exact = Vocabularies([e.exact for e in encoders if e.exact], True) if self._first.exact else None

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        values = clean_numbers(raw, self._first.column)
        missing = tf.math.is_nan(values)
        means, lows, highs = np.array([(e.numbers.mean, *e.fences) for e in self.encoders], np.float64).T
        is_outlier = (values < lows) | (values > highs)
        filled = tf.where(missing | is_outlier, means, values)
        # Each piece is a matrix, and the encoder that each of its columns belongs to.
        pieces = [(missing, np.arange(len(self.encoders)))]
        if self._first.has_outliers:
            sizes = (tf.where(is_outlier, values, means) - means) / np.array([e.farthest for e in self.encoders])
            pieces.append((tf.clip_by_value(sizes, -1, 1), np.arange(len(self.encoders))))
        if self._first.has_value:
            shifts, scales = np.array([(e.shift, e.scale) for e in self.encoders]).T
            scaled = tf.cast(tf.clip_by_value((filled - shifts) / scales, -LARGEST_INPUT, LARGEST_INPUT), tf.float32)
            pieces += [(matrix, np.arange(len(self.encoders))) for matrix in self.from_scaled(scaled)]
        if self._first.encoding == "bins":
            pieces.append(self._bins(filled, missing))
        elif any(len(encoder.edges) > 1 for encoder in self.encoders):
            pieces.append(self._ramps(filled))
        matrices, owners = zip(*pieces, strict=True)
        dense = by_owner([tf.cast(matrix, tf.float32) for matrix in matrices], np.concatenate(owners))
        if not self._exact:
            return [dense]
        return [dense, self._exact(number_keys(values, came_as_float32(self._first.numbers)), missing)]

    def from_scaled(self, scaled: tf.Tensor) -> list[tf.Tensor]:
        """Returns the inputs that are made from the scaled values, each [batch, encoders]. A subclass may add some."""
        return [scaled]

    def _ramps(self, filled: tf.Tensor) -> tuple[tf.Tensor, np.ndarray]:
        owners = owners_of([max(len(e.edges) - 1, 0) for e in self.encoders])
        starts = np.concatenate([e.edges[:-1] for e in self.encoders])
        widths = np.concatenate([np.diff(e.edges) for e in self.encoders])
        # Centred, since many inputs that are all positive make a network learn slowly.
        middles = np.concatenate([1 - e.numbers.share_up_to((e.edges[:-1] + e.edges[1:]) / 2) for e in self.encoders])
        return tf.clip_by_value((tf.gather(filled, owners, axis=1) - starts) / widths, 0, 1) - middles, owners

    def _bins(self, filled: tf.Tensor, missing: tf.Tensor) -> tuple[tf.Tensor, np.ndarray]:
        owners = owners_of([len(e.edges) + 1 for e in self.encoders])
        values, all_edges = tf.gather(filled, owners, axis=1), [np.r_[-np.inf, e.edges, np.inf] for e in self.encoders]

        def has_reached(ends: slice) -> tf.Tensor:
            edges = np.concatenate([own[ends] for own in all_edges])
            rounded = np.concatenate([_as_rounded(own)[ends] for own in all_edges])
            return (values >= edges) | (tf.cast(values, tf.float32) == rounded)

        return has_reached(slice(-1)) & ~has_reached(slice(1, None)) & ~tf.gather(missing, owners, axis=1), owners


def _as_rounded(edges: np.ndarray) -> np.ndarray:
    """Returns the edges in 32 bits. A value that equals an edge in 32 bits counts as having reached it.

    An edge that lies close to another in 32 bits would be blurred by that, and gets a NaN, which no value equals.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = edges.astype(np.float32)
        gaps = np.minimum(np.diff(edges, prepend=-np.inf), np.diff(edges, append=np.inf))
        is_apart = (gaps > _STEPS_BETWEEN_EDGES * np.spacing(np.abs(rounded))) & (edges % 1 > 0)
    return np.where(is_apart, rounded, np.float32(np.nan))


def affine_map(feature: NumberFeature, numbers: Numbers) -> tuple[np.float64, np.float64]:
    """Returns the shift and scale with which a value becomes `(value - shift) / scale`."""
    shift, scale = numbers.mean, numbers.deviation or 1.0
    if feature.encoding == "none":
        shift, scale = 0.0, 1.0
    elif feature.encoding == "min_max":
        low, high = feature.range
        scale = (numbers.maximum - numbers.minimum or 1.0) / (high - low)
        shift = numbers.minimum - low * scale
    return np.float64(shift), np.float64(scale)


def edges_of(feature: NumberFeature, numbers: Numbers, columns: int) -> np.ndarray:
    """Returns the boundaries between one-hot bins, or the ends of ramps."""
    bins = feature.bins or _DEFAULT_BINS
    if feature.encoding == "auto":
        bins = min(numbers.count // _ROWS_FOR_A_RAMP, _MOST_RAMPS, _RAMPS_OF_ALL_COLUMNS // columns)
    if feature.encoding in ("none", "standard", "min_max") or bins < 2:
        return np.zeros(0)
    inner = feature.boundaries or numbers.quantiles(np.arange(1, bins) / bins)
    return np.unique(inner if feature.encoding == "bins" else [numbers.minimum, *inner, numbers.maximum])


def _exact_values(numbers: Numbers) -> Vocabulary | None:
    """Returns a vocabulary of a column's common values if it has few distinct ones, or else None.

    Such a number is often a code as well, such as a tax bracket or a postal zone.
    """
    if not numbers.is_exact or numbers.distinct < 3 or numbers.count < _ROWS_FOR_A_RAMP * 4:
        return None
    common = np.array([value for value, rows in numbers.values.items() if rows >= _ROWS_FOR_AN_EXACT_VALUE])
    return Vocabulary(common.view(np.int64).tolist()) if len(common) else None


class VectorEncoder(Encoder):
    """Encodes a list of numbers, position by position.

    A missing element is replaced by its position's mean, and the share of such elements is an input too. Where the
    elements are standardised, an outlier among them counts as missing.
    """

    def __init__(self, feature: VectorFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        assert column.length
        self.parts = [Dense(["missing", *map(str, range(column.length))])]
        everything = data.statistics[column.name].numbers or NO_NUMBERS
        numbers = everything.without_outliers() if feature.encoding == "standard" else everything
        self.fences = None if numbers is everything else _fences_by_position(numbers, column, data)
        # Sums of distances from a typical value, which lose no precision to a large offset.
        origin = numbers.mean
        count, total, squares = np.zeros((3, column.length))
        for raw in data.scan(column):
            batch = self._within_fences(raw).numpy()
            count += (~np.isnan(batch)).sum(axis=0)
            total += np.nansum(batch - origin, axis=0)
            squares += np.nansum((batch - origin) ** 2, axis=0)
        offset, mean_square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
        deviation = np.sqrt(np.maximum(mean_square - offset**2, 0))
        scale = np.maximum(deviation, _LEAST_SCALE * np.median(deviation[deviation > 0]) if deviation.any() else 1.0)
        self.mean = (origin + offset).astype(np.float32)
        self.shift = self.mean if feature.encoding == "standard" else 0.0
        self.scale = scale.astype(np.float32) if feature.encoding == "standard" else 1.0

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        # In 32 bits, as the records hold them.
        values = clean_numbers(tf.cast(self._within_fences(raw), tf.float32), self.column)
        missing = tf.math.is_nan(values)
        share = tf.reduce_mean(tf.cast(missing, tf.float32), axis=1, keepdims=True)
        return [tf.concat([share, (tf.where(missing, self.mean, values) - self.shift) / self.scale], axis=1)]

    def _within_fences(self, raw: tf.Tensor) -> tf.Tensor:
        """Returns the elements with NaN for the outliers."""
        if self.fences is None:
            return raw
        return tf.where((raw < self.fences[0]) | (raw > self.fences[1]), tf.constant(np.nan, raw.dtype), raw)


def _fences_by_position(usual: Numbers, column: Column, data: TrainingData) -> np.ndarray:
    """Returns the ends beyond which an element is an outlier, as [2, length].

    `usual` is the distribution of all elements. A position that lies mostly beyond its fences has a unit of its own.
    """
    low, high = usual.fences
    inside, outside = np.zeros((2, column.length or 0))
    for batch in data.scan(column).as_numpy_iterator():
        inside += ((batch >= low) & (batch <= high)).sum(axis=0)
        outside += ((batch < low) | (batch > high)).sum(axis=0)
    return np.where(outside < inside, [[low], [high]], [[-np.inf], [np.inf]])
