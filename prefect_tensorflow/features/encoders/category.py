"""The encoders of categories, and of sets of them."""

from collections.abc import Hashable, Sequence

import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidSpecError, quoted
from prefect_tensorflow.features import list_texts, records
from prefect_tensorflow.features.encoders import vocabulary
from prefect_tensorflow.features.encoders.base import Bag, Dense, Encoder, Ids, TrainingData
from prefect_tensorflow.features.encoders.groups import Group, GroupedEncoder, owners_of
from prefect_tensorflow.features.encoders.vocabulary import RESERVED, OtherSpellings, Vocabularies, Vocabulary
from prefect_tensorflow.features.records import clean_numbers, clean_texts, rules_of
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.spellings import as_learned, came_as_float32, caseless
from prefect_tensorflow.schema.statistics import POINTS
from prefect_tensorflow.spec.features import CategoryFeature, SetFeature

_POOLING_POWERS = {"sum": 0.0, "sqrtn": -0.5, "mean": -1.0}
"""A set's members are each weighted by their number to this power."""


class CategoryEncoder(GroupedEncoder):
    """Encodes a category as an id to embed, or one-hot. Its column holds numbers if another feature reads it so."""

    def __init__(self, feature: CategoryFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        statistics = data.statistics[column.name]
        self.column = as_learned(column, statistics)
        self.as_float32 = bool(statistics.numbers and came_as_float32(statistics.numbers))
        if column.type == "number" and (numbers := statistics.numbers):
            if not numbers.is_exact and not vocabulary.is_hashed(feature):
                problem = f"is read as a number, and has more than {POINTS} values to be a category as well"
                raise InvalidSpecError(f"features: {quoted(column.name)} {problem}. Set encoding: hashed.")
            commonest = sorted(numbers.values.items(), key=lambda item: -item[1])
            counts = {int(np.float64(value).view(np.int64)): round(rows) for value, rows in commonest}
            self.vocabulary = Vocabulary.fit(feature, counts)
        else:
            self.vocabulary = Vocabulary.fit_spellings(feature, statistics.counts.top if statistics.counts else {})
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
        self._other_spellings = OtherSpellings([encoder.vocabulary.caseless_ids for encoder in encoders])
        self.resources = [*self._vocabularies.resources, *self._other_spellings.resources]

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        column = self._first.column
        if column.type == "number":
            values = clean_numbers(raw, column)
            ids = self._vocabularies(vocabulary.number_keys(values, self._first.as_float32), tf.math.is_nan(values))
        else:
            texts = clean_texts(raw, column)
            ids = self._other_spellings(texts, self._vocabularies(texts, texts == ""))
        if isinstance(self._first.parts[0], Ids):
            return [ids]
        id_of_column = np.concatenate([np.arange(size, dtype=np.int32) for size in self._sizes])
        return [tf.cast(tf.gather(ids, owners_of(self._sizes), axis=1) == id_of_column, tf.float32)]


class SetEncoder(Encoder):
    """Encodes a set of categories as a multi-hot vector, or as a bag of ids to embed."""

    def __init__(self, feature: SetFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        self.separator = feature.separator or column.separator
        self.member_column = column.replace(default=None, code_width=0)
        counts = vocabulary.count_rows_with(data.scan(column).map(self.members), feature)
        self.vocabulary = Vocabulary.fit_spellings(feature, counts)
        self.other_spellings = OtherSpellings([self.vocabulary.caseless_ids])
        known = tf.constant(list(counts), tf.string)
        splits = list_texts.split(known, self.separator)
        is_list_like = (splits.row_lengths() != 1) | (tf.strings.reduce_join(splits, axis=1) != known)
        self.list_like = Vocabulary([caseless(member.decode()) for member in known[is_list_like].numpy()])
        """The `caseless` forms of the known members that look like a list themselves, such as "Smith, John"."""
        self.resources = [*self.vocabulary.resources, *self.other_spellings.resources, *self.list_like.resources]
        labels = self.vocabulary.labels
        self.parts = [Dense(labels) if feature.encoding == "multi_hot" else Bag(labels, feature.dimension)]

    def members(self, raw: tf.Tensor) -> tf.RaggedTensor:
        """Returns each training row's distinct members."""
        if self.column.repeated:
            return self._distinct(tf.RaggedTensor.from_tensor(raw))
        return self._distinct(list_texts.split(clean_texts(raw, self.column), self.separator))

    def _members_in_any_form(self, raw: tf.Tensor) -> tf.RaggedTensor:
        """Returns each row's distinct members. A text, or a list's only item, is split unless it is a known member."""
        if self.column.repeated:
            items = self.members(raw)
        else:
            items = tf.RaggedTensor.from_tensor(clean_texts(raw, self.column)[:, None])
        is_alone = tf.gather(items.row_lengths() == 1, items.value_rowids())
        is_text = is_alone & (self.list_like(records.caseless(items.values)) < RESERVED)
        parts = list_texts.split(tf.where(is_text, items.values, ""), self.separator)
        # The empty text has one part, whose place the whole item takes.
        owners = parts.value_rowids()
        members = tf.where(tf.gather(is_text, owners), parts.values, tf.gather(items.values, owners))
        row_splits = tf.gather(parts.row_splits, items.row_splits)
        return self._distinct(tf.RaggedTensor.from_row_splits(members, row_splits, validate=False))

    def _distinct(self, members: tf.RaggedTensor) -> tf.RaggedTensor:
        members = members.with_values(clean_texts(members.values, self.member_column))
        is_present = members.with_values(members.values != "")
        return vocabulary.distinct_in_rows(tf.ragged.boolean_mask(members, is_present))[0]

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        members = self._members_in_any_form(raw)
        # An empty set has the one member "missing".
        stand_ins = tf.RaggedTensor.from_row_lengths(
            tf.fill([tf.math.count_nonzero(members.row_lengths() == 0)], ""),
            tf.cast(members.row_lengths() == 0, tf.int64),
        )
        members = tf.concat([members, stand_ins], axis=1)
        as_spelled = self.vocabulary(members.values)
        ids = members.with_values(self.other_spellings(members.values[:, None], as_spelled[:, None])[:, 0])
        if isinstance(self.parts[0], Dense):
            return [vocabulary.multi_hot(ids, len(self.vocabulary.labels))]
        # In 32 bits, a power's last bit would depend on the row's place in its batch.
        scales = tf.cast(tf.cast(ids.row_lengths(), tf.float64) ** _POOLING_POWERS[self.feature.pooling], tf.float32)
        return [(ids, ids.with_values(tf.gather(scales, ids.value_rowids())))]
