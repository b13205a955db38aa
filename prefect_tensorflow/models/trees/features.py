"""The table that trees split on: a column for each number, category, calendar part and common token.

Each column is divided into at most 256 bins. The trees see only bins, in training and in the exported model alike.
"""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.features.encoders import ENCODERS
from prefect_tensorflow.features.encoders.base import Bag, Dense, Encoder, Ids, Part, TrainingData
from prefect_tensorflow.features.encoders.groups import ColumnBlock, Encoders, Group, GroupedEncoder
from prefect_tensorflow.features.encoders.number import NO_NUMBERS
from prefect_tensorflow.features.encoders.timestamp import calendar_parts, standardised_time, training_times, with_parts
from prefect_tensorflow.features.encoders.vocabulary import RESERVED, multi_hot
from prefect_tensorflow.features.privacy import MIN_ROWS
from prefect_tensorflow.features.records import Raw, clean_numbers, clean_texts, rules_of
from prefect_tensorflow.schema.columns import Column, Schema
from prefect_tensorflow.spec.features import Feature, NumberFeature, TimestampFeature, VocabularySpec

BINS = 256
MISSING_BIN = BINS - 1
LARGEST_VOCABULARY = MISSING_BIN - RESERVED


class _Number(GroupedEncoder):
    """A number, or NaN. It is standardised in 64 bits and without outliers, so that 32 keep its small differences."""

    def __init__(self, feature: NumberFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        self.numbers = (data.statistics[column.name].numbers or NO_NUMBERS).without_outliers()
        self.parts = [Dense(["value"])]

    @property
    def kind(self) -> Hashable:
        return rules_of(self.column)

    @classmethod
    def group(cls, encoders: Sequence["_Number"]) -> Group:
        return _Numbers(encoders)


class _Numbers(Group):
    def __init__(self, encoders: Sequence[_Number]) -> None:
        self._column = encoders[0].column
        self._means, self._scales = np.array([(e.numbers.mean, e.numbers.deviation or 1) for e in encoders], float).T

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        return [tf.cast((clean_numbers(raw, self._column) - self._means) / self._scales, tf.float32)]


class _CalendarParts(Encoder):
    """Each calendar part of a timestamp as a plain number, or NaN."""

    def __init__(self, feature: TimestampFeature, column: Column, data: TrainingData) -> None:
        self.seconds = training_times(column, data)
        super().__init__(with_parts(feature, self.seconds), column, data)
        self.parts = [Dense(self.feature.parts)]

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        texts = clean_texts(raw, self.column)
        calendar = calendar_parts(texts, self.column.name)
        calendar["time"] = standardised_time(tf.cast(calendar["time"], tf.float64), self.seconds)
        values = tf.stack([tf.cast(calendar[part], tf.float32) for part in self.feature.parts], axis=1)
        return [tf.where((texts == "")[:, None], np.nan, values)]


_ENCODERS = {name: ENCODERS[name] for name in ("category", "text", "set", "vector")}
_ENCODERS |= {"number": _Number, "timestamp": _CalendarParts}


class TreeFeatures:
    """Turns raw values into a float32 matrix [batch, columns], in which a category is its id and a gap is NaN."""

    def __init__(self, features: list[Feature], schema: Schema, data: TrainingData) -> None:
        require_tabular(features, "trees")
        self.encoders = [_ENCODERS[f.type](_with_small_vocabulary(f), schema[f.column], data) for f in features]
        self._encode = Encoders(self.encoders)
        self.columns, self.resources = self._encode.columns, self._encode.resources
        self.is_category = np.repeat([isinstance(part, Ids) for part in self._encode.parts], self._encode.widths)
        self.sources = np.repeat([e.column.name for e in self.encoders for _ in e.parts], self._encode.widths)
        """For each column of the matrix, the name of the column that it comes from."""
        labels = (part.labels if isinstance(part, Dense | Bag) else ["id"] for part in self._encode.parts)
        self.is_time = np.array([label == "time" for own in labels for label in own])
        """Whether each column is the running time of a timestamp."""
        measured = [encoder.feature.type in ("number", "vector") for encoder in self.encoders for _ in encoder.parts]
        self.is_measured = np.repeat(measured, self._encode.widths)
        """Whether each column comes from a number or a vector."""

    def __call__(self, raw: Raw) -> tf.Tensor:
        parts = self._encode.parts
        blocks = [ColumnBlock(places, _as_columns(parts[places[0]], value)) for places, value in self._encode(raw)]
        return self._encode.joined(blocks)


def require_tabular(features: Iterable[Feature], family: str) -> None:
    """Raises if a feature, such as an image, cannot be made into columns. The message names the model family."""
    for feature in features:
        if feature.type not in _ENCODERS:
            problem = f"{family} cannot learn from the {feature.type} {quoted(feature.column)}."
            raise InvalidSpecError(f"model: {problem} List it under ignore, or use type: dnn.")


def tabular(features: Iterable[Feature]) -> list[Feature]:
    """Returns the features for trees that assist a network: those that make columns, without pretrained encoders."""
    return [f.model_copy(update={"encoder": None}) if f.type == "text" else f for f in features if f.type in _ENCODERS]


def _with_small_vocabulary(feature: Feature) -> Feature:
    """Returns the feature with no more ids than a column has bins."""
    if not isinstance(feature, VocabularySpec):
        return feature
    limits = {"max_vocabulary": feature.max_vocabulary, "hash_buckets": feature.hash_buckets}
    return feature.model_copy(update={key: limit and min(limit, LARGEST_VOCABULARY) for key, limit in limits.items()})


def _as_columns(part: Part, value: tf.Tensor) -> tf.Tensor:
    if isinstance(part, Bag):
        # Only whether a token occurs. Its weight would depend on the others of its row, which a split cannot use.
        ids, _ = value
        return multi_hot(ids, len(part.labels))
    return tf.cast(value, tf.float32)


def bin_edges(matrix: np.ndarray, is_category: np.ndarray, most_bins: int = MISSING_BIN) -> np.ndarray:
    """Returns the edges between each column's bins, of shape [columns, edges] and padded with infinity.

    A number has at most `most_bins`. A category's bin is its id.
    """
    edges = np.full((matrix.shape[1], (MISSING_BIN if is_category.any() else most_bins) - 1), np.inf, np.float32)
    for index, column in enumerate(matrix.T):
        own = np.arange(MISSING_BIN - 1) + 0.5 if is_category[index] else _edges_of_numbers(column, most_bins)
        edges[index, : len(own)] = own
    return edges


def _edges_of_numbers(column: np.ndarray, most_bins: int) -> np.ndarray:
    """Returns edges that leave at least `MIN_ROWS` rows in each bin, and that give no row's value away."""
    values, counts = np.unique(column[np.isfinite(column)].astype(np.float64), return_counts=True)
    rows_up_to, rows = np.cumsum(counts), counts.sum()
    # The positions of the values with which a bin may end: all of them, or the quantiles if there are too many.
    candidates = np.arange(len(values))
    if len(values) > most_bins:
        quantiles = np.arange(1, most_bins) / most_bins
        candidates = np.searchsorted(rows_up_to, quantiles * rows).clip(max=len(values) - 2)
    ends, rows_before = [], 0
    for candidate, up_to in zip(candidates.tolist(), rows_up_to[candidates].tolist(), strict=True):
        if rows_before + MIN_ROWS <= up_to <= rows - MIN_ROWS:
            ends.append(candidate)
            rows_before = up_to
    # An edge lies well between two values, so that rounding moves neither across it. Exactly halfway, it would give
    # away the one to whoever knows the other.
    below, above = values[ends], values[1:][ends]
    unit = 2.0 ** np.floor(np.log2((above - below) / 2))
    edges = np.round((below + above) / 2 / unit) * unit
    # TensorFlow takes a subnormal number for 0 and NumPy does not, so they would disagree at such an edge.
    return edges[(edges == 0) | (np.abs(edges) >= np.finfo(np.float32).smallest_normal)]


def binned(matrix: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Returns the bin of each value as uint8: the number of its column's edges below it, or `MISSING_BIN` for NaN."""
    bins = np.empty(matrix.shape, np.uint8)
    for index, column in enumerate(matrix.T):
        bins[:, index] = np.where(np.isnan(column), MISSING_BIN, np.searchsorted(edges[index], column, side="left"))
    return bins


def binned_in_graph(matrix: tf.Tensor, edges: tf.Tensor) -> tf.Tensor:
    """Returns the same bins as `binned`, as int32 and by TensorFlow operations, for the exported model."""
    bins = tf.transpose(tf.searchsorted(edges, tf.transpose(matrix), side="left"))
    return tf.where(tf.math.is_nan(matrix), MISSING_BIN, bins)
