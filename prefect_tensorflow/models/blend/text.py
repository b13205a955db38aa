"""The member of a blend that learns from text alone: a linear model of n-grams, with an L2 penalty.

On some thousands of texts, a network learns its rows by heart before it has learned the rare words. This model is
fitted until it settles, and the penalty keeps it from doing so.
"""

import itertools
import logging
import math

import numpy as np
import tensorflow as tf
from scipy import sparse

from prefect_tensorflow.execution import progress
from prefect_tensorflow.features import records
from prefect_tensorflow.features.encoders.base import TrainingData
from prefect_tensorflow.features.encoders.text import TextEncoder
from prefect_tensorflow.features.records import Raw
from prefect_tensorflow.models.blend.member import FittedMembers, MemberFitter
from prefect_tensorflow.models.blend.penalised import Sample, best_penalty
from prefect_tensorflow.models.folds import joined, targets_in
from prefect_tensorflow.objectives.head import Head, HeadPart
from prefect_tensorflow.schema.columns import Schema
from prefect_tensorflow.spec.data import SplitName
from prefect_tensorflow.spec.features import TextFeature

_SPELLED_WORDS = 64
"""Only so many words of a text are cut into characters. A longer text has words enough to go by."""
_MOST_WEIGHTS = 4_000_000
"""Limits the size of the model: its n-grams times its logits."""
_MOST_ENTRIES = 20_000_000
"""Limits the sample, since its matrix is held in memory."""
_MOST_PRODUCTS = 1_000_000_000
"""Limits the time of one pass over the sample for each fold: its entries times the logits times the folds."""
_PENALTIES = (4.0, 1.0, 1 / 4, 1 / 16, 1 / 64)
"""They are tried in this order, each from the solution of the last, until the held-out loss rises."""
_PENALTY_WITHOUT_VALIDATION = 1 / 4
_ROWS_FOR_AN_ESTIMATE = 256

log = logging.getLogger(__name__)


class _WordNgrams(TextEncoder):
    """Words, and pairs of words."""

    def tokens(self, raw: tf.Tensor) -> tf.RaggedTensor:
        return tf.strings.ngrams(self.words(raw), [1, 2])


class _CharacterNgrams(TextEncoder):
    """Runs of three and four characters, which a word shares with its other forms and its misspellings."""

    def tokens(self, raw: tf.Tensor) -> tf.RaggedTensor:
        words = tf.strings.reduce_join(self.words(raw)[:, :_SPELLED_WORDS], axis=1, separator=" ")
        return tf.strings.ngrams(tf.strings.unicode_split(" " + words + " ", "UTF-8"), [3, 4], separator="")


class Ngrams:
    """Turns raw texts into one sparse matrix of TF-IDF weights, with at most about `most_columns` columns."""

    def __init__(self, features: list[TextFeature], schema: Schema, data: TrainingData, most_columns: int) -> None:
        kinds = list(itertools.product(features, (_WordNgrams, _CharacterNgrams)))
        share = max(most_columns // len(kinds), 2)
        self._encoders = [kind(_for_ngrams(feature, share), schema[feature.column], data) for feature, kind in kinds]
        self.columns = [schema[feature.column] for feature in features]
        self.resources = [resource for encoder in self._encoders for resource in encoder.resources]
        *self._starts, self.width = itertools.accumulate((len(e.vocabulary.labels) for e in self._encoders), initial=0)

    def __call__(self, raw: Raw) -> tf.SparseTensor:
        """Returns the matrix, whose entries are in no particular order."""
        places, values = [], []
        for encoder, start in zip(self._encoders, self._starts, strict=True):
            (ids, weights), _ = encoder(raw[encoder.column.name])
            places.append(tf.stack([ids.value_rowids(), tf.cast(ids.values, tf.int64) + start], axis=1))
            values.append(weights.values)
        return tf.SparseTensor(tf.concat(places, axis=0), tf.concat(values, axis=0), [ids.nrows(), self.width])


def _for_ngrams(feature: TextFeature, most_ids: int) -> TextFeature:
    """Returns the feature with room for twice as many n-grams as it has for words, within `most_ids`."""
    limits = {"max_vocabulary": feature.max_vocabulary, "hash_buckets": feature.hash_buckets}
    sizes = {key: limit and min(2 * limit, most_ids) for key, limit in limits.items()}
    return feature.model_copy(update={"encoding": "tfidf", **sizes})


class TextModel:
    """The `Member`: one target's linear models. Each fold's has the shape [n-grams + 1, logits], with the bias last."""

    def __init__(self, features: Ngrams, by_fold: list[np.ndarray]) -> None:
        self.features, self._by_fold = features, by_fold
        self.weights = [tf.Variable(np.mean(by_fold, axis=0), trainable=False)]

    def logits(self, ngrams: tf.SparseTensor) -> tf.Tensor:
        return _linear(self.weights[0], ngrams)

    def held_out_logits(self, ngrams: tf.SparseTensor, folds: tf.Tensor) -> tf.Tensor:
        logits = [_linear(tf.constant(weights), ngrams) for weights in self._by_fold]
        return tf.gather(tf.stack(logits, axis=1), folds, batch_dims=1)


def _linear(weights: tf.Tensor, ngrams: tf.SparseTensor) -> tf.Tensor:
    rows, columns = tf.unstack(ngrams.indices, 2, axis=1)
    terms = tf.gather(weights, columns) * ngrams.values[:, None]
    return tf.math.unsorted_segment_sum(terms, rows, ngrams.dense_shape[0]) + weights[-1]


class TextFitter(MemberFitter):
    """Fits a `TextModel` for each target. It keeps no checkpoint, so a resumed run fits them again."""

    def applies(self) -> bool:
        return any(feature.type == "text" for feature in self.problem.plan.features)

    def fit(self, seconds: float | None) -> FittedMembers:
        problem, head = self.problem, self.folded.head
        texts = [feature for feature in problem.plan.features if feature.type == "text"]
        ngrams = Ngrams(texts, problem.schema, problem.data, _MOST_WEIGHTS // len(head.labels))
        models, share = [], 1 / len(head.parts)
        for number, part in enumerate(head.parts):
            with progress.part(number * share, (number + 1) * share):
                models.append(TextModel(ngrams, self._fit_folds(ngrams, part, seconds and seconds * share)))
        return FittedMembers({self.names[0]: models})

    def _fit_folds(self, ngrams: Ngrams, part: HeadPart, seconds: float | None) -> list[np.ndarray]:
        """Returns one target's weights for each fold. The first fold chooses the penalty of all."""
        count, most_rows = self.folded.folds.count, self._most_rows(ngrams, part.head)
        (sample, folds), fits = self._read("train", ngrams, part, most_rows), len(_PENALTIES) + count - 1
        alarms = [self.lane.alarm(seconds and seconds * (number + 1) / fits) for number in range(fits)]

        def fitted(number: int, rows: Sample, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
            """Runs the fit of this number, within its share of the time."""
            progress.report(number / fits, "linear model of n-grams")
            # All rows pull at the bias, and few at an n-gram. In these units the search treats both alike.
            units = np.append(np.ones(ngrams.width), 10 / math.sqrt(max(len(rows.targets), 100)))
            return rows.fitted(penalty, units, start, alarms[number])

        if count > 1:
            training, held_out = sample.take(folds != 0), sample.take(folds == 0)
        elif self.problem.dataset.rows_in("validation"):
            training, (held_out, _) = sample, self._read("validation", ngrams, part, most_rows // 4 + 1)
        else:
            penalty = float(self.problem.choices.recall(f"penalty/{part.prefix}") or _PENALTY_WITHOUT_VALIDATION)
            return [fitted(fits - 1, sample, penalty)[:, 0]]
        penalty, first = best_penalty(
            _PENALTIES, lambda tried, start: fitted(_PENALTIES.index(tried), training, tried, start), held_out
        )
        self.problem.choices.note(f"penalty/{part.prefix}", penalty)
        numbered = enumerate(range(1, count), len(_PENALTIES))
        others = [fitted(number, sample.take(folds != fold), penalty) for number, fold in numbered]
        return [weights[:, 0] for weights in (first, *others)]

    def _most_rows(self, ngrams: Ngrams, head: Head) -> int:
        """Returns how many rows fit the limits of memory and time, judging by the n-grams of the first few."""
        dataset = self.problem.dataset
        first = next(iter(self.problem.shards.records(dataset.shards["train"]).batch(_ROWS_FOR_AN_ESTIMATE)))
        entries_in_a_row = len(ngrams(records.parse(first, ngrams.columns)).values) // len(first) + 1
        entries = min(_MOST_ENTRIES, _MOST_PRODUCTS // (len(head.labels) * self.folded.folds.count))
        most, rows = max(entries // entries_in_a_row, _ROWS_FOR_AN_ESTIMATE), dataset.rows_in("train")
        if most < rows:
            log.info("The linear model of n-grams takes a sample of about %s of the %s rows.", f"{most:,}", f"{rows:,}")
        return most

    def _read(self, split: SplitName, ngrams: Ngrams, part: HeadPart, most_rows: int) -> tuple[Sample, np.ndarray]:
        """Returns a sample of the split, and each row's fold."""
        matrices, tables = [], []
        for raw, labels in self.folded.batches(split, most_rows):
            matrix = ngrams(raw)
            places = tuple(matrix.indices.numpy().astype(np.int32).T)
            matrices.append(sparse.csr_array((matrix.values.numpy(), places), shape=tuple(matrix.dense_shape.numpy())))
            tables.append(labels)
        matrix, table = sparse.vstack(matrices, format="csr"), joined(tables)
        weights = (table["weights"] / (table["weights"].mean() or 1)).astype(np.float32)
        return Sample(part.head, matrix, targets_in(table, part), weights[:, None]), table["folds"]
