"""Categories."""

from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.features.encoders.base import Dense, Ids, TrainingData
from prefect_tensorflow.features.encoders.cleaning import clean_numbers, clean_texts, rules_of
from prefect_tensorflow.features.encoders.groups import Group, GroupedEncoder, owners_of
from prefect_tensorflow.features.encoders.vocabulary import Vocabularies, Vocabulary, is_hashed, number_keys
from prefect_tensorflow.features.schema import Column
from prefect_tensorflow.features.spellings import as_learned, came_as_float32
from prefect_tensorflow.features.statistics import POINTS
from prefect_tensorflow.spec.features import CategoryFeature


class CategoryEncoder(GroupedEncoder):
    """Encodes a category as an id to embed, or one-hot. Its column holds numbers if another feature reads it so."""

    def __init__(self, feature: CategoryFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        statistics = data.statistics[column.name]
        self.column = as_learned(column, statistics)
        self.as_float32 = bool(statistics.numbers and came_as_float32(statistics.numbers))
        counts: dict[str, int] | dict[int, int] = statistics.counts.top if statistics.counts else {}
        if column.type == "number" and (numbers := statistics.numbers):
            if not numbers.is_exact and not is_hashed(feature):
                problem = f"is read as a number, and has more than {POINTS} values to be a category as well"
                raise InvalidSpecError(f"features: {quoted(column.name)} {problem}. Set encoding: hashed.")
            commonest = sorted(numbers.values.items(), key=lambda item: -item[1])
            counts = {int(np.float64(value).view(np.int64)): round(rows) for value, rows in commonest}
        self.vocabulary = Vocabulary.fit(feature, counts)
        labels = self.vocabulary.labels
        self.parts = [Dense(labels) if feature.encoding == "one_hot" else Ids(labels, feature.dimension)]

    @property
    def kind(self) -> Hashable:
        return rules_of(self.column), self.as_float32, self.vocabulary.buckets

    @classmethod
    def group(cls, encoders: Sequence["CategoryEncoder"]) -> Group:
        return _Categories(encoders)


class _Categories(Group):
    def __init__(self, encoders: Sequence[CategoryEncoder]) -> None:
        self._first, self._sizes = encoders[0], [len(encoder.vocabulary.labels) for encoder in encoders]
        self._vocabularies = Vocabularies([e.vocabulary for e in encoders], self._first.column.type == "number")
        self.resources = self._vocabularies.resources

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        column = self._first.column
        if column.type == "number":
            values = clean_numbers(raw, column)
            ids = self._vocabularies(number_keys(values, self._first.as_float32), tf.math.is_nan(values))
        else:
            texts = clean_texts(raw, column)
            ids = self._vocabularies(texts, texts == "")
        if isinstance(self._first.parts[0], Ids):
            return [ids]
        id_of_column = np.concatenate([np.arange(size, dtype=np.int32) for size in self._sizes])
        return [tf.cast(tf.gather(ids, owners_of(self._sizes), axis=1) == id_of_column, tf.float32)]
