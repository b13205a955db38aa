"""The encoders of free text and of sequences and their tokenisers, which follow Unicode's categories and no locale."""

import numpy as np
import tensorflow as tf

from prefect_tensorflow.features.encoders.base import Bag, Dense, Encoder, TrainingData
from prefect_tensorflow.features.encoders.vocabulary import RESERVED, Vocabulary, count_rows_with, distinct_in_rows
from prefect_tensorflow.features.records import capitals, clean_texts
from prefect_tensorflow.schema.columns import Column
from prefect_tensorflow.schema.tokens import GLUE, SEPARATOR, SIGN, UNSPACED, Tokens, rewrites
from prefect_tensorflow.spec.features import SequenceFeature, TextFeature

_SMALL_VOCABULARY = 2000
_NGRAM_BUCKETS = 1 << 15
_SEQUENCE_DIMENSION = 16
_IN_SIGNS = rf"{UNSPACED}\p{{Hangul}}ー"
"""The scripts that are split into signs. Korean has spaces, but joins so many endings to a word that few recur."""
_LETTER = rf"[^\P{{L}}{_IN_SIGNS}]"
_WORD_OR_SYMBOL = rf"{_LETTER}(?:{_LETTER}|[\p{{M}}\p{{N}}])*|\p{{N}}+|{SIGN}|[^ ]\p{{M}}*"


def words_and_symbols(texts: tf.Tensor) -> tf.RaggedTensor:
    """Splits texts into lower-cased words, runs of digits, and single marks. Each sign of Chinese or Thai is a word."""
    texts = tf.strings.lower(capitals(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")), encoding="utf-8")
    spaced = tf.strings.regex_replace(tf.strings.regex_replace(texts, r"[\p{Z}\p{C}]+", " "), _WORD_OR_SYMBOL, r" \0 ")
    return tf.strings.split(spaced)


def with_pairs_of_signs(words: tf.RaggedTensor) -> tf.RaggedTensor:
    """Adds each two neighbouring signs as a further token. Such pairs stand in for the words that no space marks."""
    has_signs = tf.strings.regex_full_match(tf.strings.reduce_join(words.values), f".*[{_IN_SIGNS}].*")
    return tf.cond(has_signs, lambda: _with_pairs(words), lambda: words)


def _with_pairs(words: tf.RaggedTensor) -> tf.RaggedTensor:
    values, rows = words.values, words.value_rowids()
    is_sign = tf.strings.regex_full_match(values, f"[{_IN_SIGNS}].*")

    def following(each: tf.Tensor, after_last: str | int) -> tf.Tensor:
        return tf.pad(each, [[0, 1]], constant_values=after_last)[1:]

    starts_pair = is_sign & following(is_sign, False) & (rows == following(rows, -1))
    places = tf.where(tf.stack([tf.ones_like(starts_pair), starts_pair], axis=1))
    tokens = tf.gather_nd(tf.stack([values, values + following(values, "")], axis=1), places)
    return tf.RaggedTensor.from_value_rowids(tokens, tf.gather(rows, places[:, 0]), words.nrows(), validate=False)


def split_tokens(texts: tf.Tensor, kind: Tokens) -> tf.RaggedTensor:
    """Returns each text's tokens of the given kind."""
    texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
    for pattern, replacement in rewrites(kind):
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    tokens = tf.compat.v1.string_split(texts, SEPARATOR, skip_empty=True, result_type="RaggedTensor")
    return tokens.with_values(tf.strings.lower(tokens.values, encoding="utf-8")) if kind == "terms" else tokens


def join_tokens(tokens: tf.RaggedTensor, kind: Tokens) -> tf.Tensor:
    """Returns each row's tokens as a text: the reverse of `split_tokens`."""
    texts = tf.strings.reduce_join(tokens, axis=1, separator="" if kind == "characters" else " ")
    return tf.strings.regex_replace(texts, f" ?{GLUE} ?", "")


class TextEncoder(Encoder):
    """Encodes a text as a bag of its tokens, weighted by count, share or TF-IDF, with a flag for an empty text."""

    def __init__(self, feature: TextFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        document_counts = count_rows_with(data.scan(column).map(self.tokens), feature)
        self.vocabulary = Vocabulary.fit(feature, document_counts)
        self.resources = self.vocabulary.resources
        self.parts = [Bag(self.vocabulary.labels, feature.dimension), Dense(["missing"])]
        ids = self.vocabulary(tf.constant(list(document_counts), tf.string)).numpy()
        documents_by_id = np.bincount(ids, list(document_counts.values()), len(self.vocabulary.labels))
        rows = data.statistics.rows
        self.idf = (1 + np.log((1 + rows) / (1 + np.minimum(documents_by_id, rows)))).astype(np.float32)

    def words(self, raw: tf.Tensor) -> tf.RaggedTensor:
        return words_and_symbols(clean_texts(raw, self.column))[:, : self.feature.max_tokens]

    def tokens(self, raw: tf.Tensor) -> tf.RaggedTensor:
        return with_pairs_of_signs(self.words(raw))

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        tokens = self.tokens(raw)
        ids, counts = distinct_in_rows(tokens.with_values(self.vocabulary(tokens.values)))
        weights = ids.with_values(tf.cast(counts, tf.float32))
        if self.feature.encoding == "tfidf":
            weights = ids.with_values((1 + tf.math.log(weights.values)) * tf.gather(self.idf, ids.values))
            weights /= tf.sqrt(tf.reduce_sum(weights * weights, axis=1))[:, None]
        elif self.feature.encoding == "embedding":
            weights /= tf.reduce_sum(weights, axis=1)[:, None]
        return [(ids, weights), tf.cast(tokens.row_lengths() == 0, tf.float32)[:, None]]


class TokenIds:
    """Converts between a column's texts and token ids. No token has the id 0, which is therefore the padding."""

    def __init__(self, feature: SequenceFeature, column: Column, data: TrainingData) -> None:
        counted = data.statistics[column.name].counts
        assert column.tokens
        self.column, self.kind, self.counts = column, column.tokens, counted.top if counted else {}
        least = feature.min_count or (1 if len(self.counts) <= _SMALL_VOCABULARY else 2)
        common = [token for token, count in self.counts.items() if count >= least][: feature.max_vocabulary]
        self.known = list(dict.fromkeys(column.vocabulary)) or common
        self.vocabulary = Vocabulary(self.known)
        self.labels = self.vocabulary.labels

    def split(self, raw: tf.Tensor) -> tf.RaggedTensor:
        return split_tokens(clean_texts(raw, self.column), self.kind)

    def encode(self, raw: tf.Tensor) -> tf.RaggedTensor:
        split = self.split(raw)
        return split.with_values(self.vocabulary(split.values))

    def tokens_of(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the token of each id, and the empty string for a reserved one.

        This puts all tokens into the exported model in plain text, so it is only for those that the model predicts.
        """
        return tf.gather(np.array([""] * RESERVED + self.known, object), ids)

    def decode(self, ids: tf.Tensor) -> tf.Tensor:
        """Returns the text of each row, in which reserved ids stand for nothing."""
        kept = tf.ragged.boolean_mask(ids, ids >= RESERVED)
        return join_tokens(kept.with_values(self.tokens_of(kept.values)), self.kind)


class SequenceEncoder(Encoder):
    """Encodes a sequence among other features, as a bag of its tokens and one of its hashed 2- and 3-grams."""

    def __init__(self, feature: SequenceFeature, column: Column, data: TrainingData) -> None:
        super().__init__(feature, column, data)
        self.ids = TokenIds(feature, column, data)
        self.ngrams = Vocabulary(buckets=_NGRAM_BUCKETS)
        self.resources = self.ids.vocabulary.resources
        self.parts = [Bag(self.ids.labels, _SEQUENCE_DIMENSION), Bag(self.ngrams.labels, _SEQUENCE_DIMENSION)]

    def __call__(self, raw: tf.Tensor) -> list[tf.Tensor]:
        split = self.ids.split(raw)
        ids = split.with_values(self.ids.vocabulary(split.values))
        known = split.with_values(tf.where(ids.values >= RESERVED, split.values, ""))
        ngrams = tf.strings.ngrams(known, [2, 3], "\n", ("\n", "\n"), 1)
        return [_pooled(ids), _pooled(ngrams.with_values(self.ngrams(ngrams.values)))]


def _pooled(ids: tf.RaggedTensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Returns a bag of the ids, each weighted by one over the square root of its row's length."""
    weights = tf.cast(tf.math.rsqrt(tf.cast(ids.row_lengths(), tf.float64)), tf.float32)
    return ids, ids.with_values(tf.gather(weights, ids.value_rowids()))
