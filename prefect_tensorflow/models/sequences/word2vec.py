"""The family `word2vec`: skip-gram with sampled negatives, over whole lines.

A line is cut into segments. Each is scored against its context and a few negatives by one matrix product, which is
many times faster than looking vectors up pair by pair.
"""

import functools
import io
import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from prefect_tensorflow.errors import InvalidDataError, quoted
from prefect_tensorflow.export.fitted_model import OutputTensors
from prefect_tensorflow.features.encoders.text import TokenIds
from prefect_tensorflow.features.encoders.vocabulary import RESERVED
from prefect_tensorflow.features.noise import Noise
from prefect_tensorflow.features.records import Raw, in_chunks
from prefect_tensorflow.models.networks.base import NetworkFamily
from prefect_tensorflow.objectives.embedding import VECTORS
from prefect_tensorflow.spec.features import LARGE_VOCABULARY
from prefect_tensorflow.spec.models import Word2VecModel
from prefect_tensorflow.training.learner import Axes, TrainingBatch
from prefect_tensorflow.training.problem import Problem
from prefect_tensorflow.training.row_updates import look_up

_NEAREST_WORDS = 10
_BELOW_ANY_COSINE = -2.0
_WORDS_IN_A_BATCH = 16_000
_LINES_AT_ONCE = 128
_SEGMENT_LENGTH = 32
_DRAWS_FOR_A_NEGATIVE = 3
"""A segment's words share their negatives, so more are drawn, and each counts less."""


class Vectors(keras.Model):
    """The two tables of skip-gram: each word's own vector, and its vector as a context."""

    def __init__(self, ids: int, dimension: int) -> None:
        super().__init__(name="word2vec")
        first = keras.initializers.RandomUniform(-0.5 / dimension, 0.5 / dimension)
        self.words = self.add_weight(shape=(ids, dimension), initializer=first, name="words", autocast=False)
        self.contexts = self.add_weight(shape=(ids, dimension), initializer="zeros", name="contexts", autocast=False)


class SkipGram:
    """The skip-gram loss, with its subsampling of common words and its distribution of negatives."""

    def __init__(self, settings: Word2VecModel, counts: list[int]) -> None:
        """`counts` are those of the words that have ids."""
        self.settings = settings
        self.negatives = min(settings.negatives, len(counts) - 1)
        shares = np.maximum(counts, 1) / max(sum(counts), 1)
        rarity = settings.subsample / shares if settings.subsample else np.ones(len(shares))
        kept = np.minimum(rarity**0.5 + rarity, 1)
        self.kept_words = float(kept @ counts)
        self._kept = np.pad(kept, (RESERVED, 0)).astype(np.float32)
        drawn = np.cumsum(shares**0.75)
        self._drawn_below = (drawn[:-1] / drawn[-1]).astype(np.float32)

    def losses(self, network: Vectors, ids: tf.Tensor, noise: Noise, negatives: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each line's summed loss and its number of pairs, for `ids` of shape [batch, length].

        Scores are shifted by the odds against a true pair, so a product of vectors estimates the pair's pointwise
        mutual information whatever the number of negatives.
        """
        window, lines = self.settings.skip_window, tf.shape(ids)[0]
        contexts, line, place = self._segments(self._subsampled(ids, noise))
        words, size = contexts[:, window:-window], tf.shape(contexts)[1] - 2 * window
        draw = functools.partial(noise.along_rows, lines, line, place)
        draws = _DRAWS_FOR_A_NEGATIVE * self.negatives
        sampled = RESERVED + tf.reshape(tf.searchsorted(self._drawn_below, tf.reshape(draw(draws), [-1])), [-1, draws])
        vectors = (
            tf.cast(look_up(table, rows, table.shape[0] > LARGE_VOCABULARY), network.compute_dtype)
            for table, rows in ((network.words, words), (network.contexts, tf.concat([contexts, sampled], 1)))
        )
        scores = tf.cast(tf.matmul(*vectors, transpose_b=True), tf.float32) - math.log(negatives)
        of_contexts, of_draws = tf.split(scores, [size + 2 * window, draws], 2)
        neighbours = tf.gather(contexts, tf.range(size)[:, None] + tf.range(2 * window + 1), axis=1)
        weights = self._pair_weights((words != 0)[..., None] & (neighbours != 0), draw)
        # A draw is no negative for a pair whose true word it is.
        is_miss = tf.cast(contexts[:, :, None] != sampled[:, None], tf.float32)
        draw_weights = tf.matmul(_unbanded(weights), is_miss) * (negatives / draws)
        pair_losses = weights * tf.nn.softplus(-_band(of_contexts, 2 * window + 1))

        def by_line(values: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(tf.reduce_sum(values, [1, 2]), line, lines)

        return by_line(pair_losses) + by_line(draw_weights * tf.nn.softplus(of_draws)), by_line(weights)

    def _subsampled(self, ids: tf.Tensor, noise: Noise) -> tf.RaggedTensor:
        """Returns the lines without their padding, and without a random share of their common words."""
        lines, length = tf.unstack(tf.shape(ids))
        is_kept = noise.along_rows(lines, tf.range(lines), 0, length) < tf.gather(self._kept, ids)
        return tf.ragged.boolean_mask(ids, is_kept)

    def _segments(self, lines: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Cuts the lines into segments. Returns each one's ids with a window on both sides, its line and its number."""
        lengths, window = tf.cast(lines.row_lengths(), tf.int32), self.settings.skip_window
        size = tf.clip_by_value(tf.reduce_max(lengths), 1, _SEGMENT_LENGTH)
        places = tf.ragged.range((lengths + size - 1) // size, row_splits_dtype=tf.int32)
        line, place = places.value_rowids(), places.values
        positions = (place * size - window)[:, None] + tf.range(size + 2 * window)
        is_inside = (positions >= 0) & (positions < tf.gather(lengths, line)[:, None])
        starts = tf.gather(tf.cast(lines.row_starts(), tf.int32), line)[:, None]
        return tf.gather(tf.pad(lines.values, [[1, 0]]), tf.where(is_inside, 1 + starts + positions, 0)), line, place

    def _pair_weights(self, is_pair: tf.Tensor, draw: Callable[[int], tf.Tensor]) -> tf.Tensor:
        """Returns the weight of each pair of a word and a neighbour: less with distance, or 1 for `num_skips` pairs."""
        window, skips = self.settings.skip_window, self.settings.num_skips
        distances = np.abs(np.arange(-window, window + 1, dtype=np.float32))
        is_pair &= distances > 0
        if skips is None:
            return tf.cast(is_pair, tf.float32) * ((window + 1 - distances) / window)
        priorities = tf.reshape(draw(_SEGMENT_LENGTH * len(distances)), [-1, _SEGMENT_LENGTH, len(distances)])
        priorities = tf.where(is_pair, priorities[:, : tf.shape(is_pair)[1]], -1)
        return tf.cast(is_pair & (priorities >= tf.math.top_k(priorities, skips).values[..., -1:]), tf.float32)


def _band(scores: tf.Tensor, width: int) -> tf.Tensor:
    """Returns the `width` columns of each row i that start at column i.

    Reading the matrix with rows one longer moves each into place.
    """
    segments, rows, columns = tf.unstack(tf.shape(scores))
    flat = tf.pad(tf.reshape(scores, [segments, rows * columns]), [[0, 0], [0, rows]])
    return tf.reshape(flat, [segments, rows, columns + 1])[..., :width]


def _unbanded(band: tf.Tensor) -> tf.Tensor:
    """The inverse of `_band`: returns matrices whose row i has the band's from column i on, and zeros elsewhere."""
    segments, rows, width = tf.unstack(tf.shape(band))
    columns = rows + width - 1
    flat = tf.reshape(tf.pad(band, [[0, 0], [0, 0], [0, rows]]), [segments, rows * (columns + 1)])
    return tf.reshape(flat[:, : rows * columns], [segments, rows, columns])


class Word2Vec(NetworkFamily):
    """The family `word2vec`. It predicts a text's mean vector, and the word nearest to that."""

    has_lengths = True
    has_fixed_shapes = False
    can_compile = False
    learning_rate = 0.01
    patience = 2  # A loss over so many pairs has little noise.

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        settings = problem.model_settings(Word2VecModel)
        statistics, name = problem.data.statistics, problem.plan.columns[0]
        limits = {"max_vocabulary": settings.vocab_size, "min_count": settings.min_count}
        self.ids = TokenIds(problem.spec.sequence(name).model_copy(update=limits), problem.schema[name], problem.data)
        counts = [self.ids.counts.get(word, 0) for word in self.ids.known]
        if np.count_nonzero(counts) < 2:
            lack = f"fewer than two words of {quoted(name)} occur {settings.min_count} times in the training rows"
            raise InvalidDataError(f"model: {lack}. Add text, or lower model.min_count.")
        self.skip_gram = SkipGram(settings, counts)
        self.inputs, self.resources = [self.ids.column], self.ids.vocabulary.resources
        self.vector_size = problem.objective.parts[0].vector_size
        self.largest_batch = max(min(_WORDS_IN_A_BATCH * statistics.rows // sum(counts), self.largest_batch), 1)
        pairs_of_a_word = settings.num_skips or settings.skip_window + 1
        self._mean_pairs = self.skip_gram.kept_words / statistics.rows * pairs_of_a_word

    def build_network(self) -> keras.Model:
        return Vectors(len(self.ids.labels), self.vector_size)

    def prepare(self, raw: Raw) -> TrainingBatch:
        words = self._known(raw[self.ids.column.name])
        return {"words": words, "length": words.row_lengths()}

    def losses(self, network: keras.Model, batch: TrainingBatch, noise: Noise | None) -> tf.Tensor:
        losses, _ = self.skip_gram.losses(network, batch["words"], noise or Noise(0, 0), self.skip_gram.negatives)
        return losses / self._mean_pairs

    def large_tables(self, network: keras.Model) -> list[keras.Variable]:
        return [table for table in (network.words, network.contexts) if table.shape[0] > LARGE_VOCABULARY]

    def predict(self, network: keras.Model, raw: Raw) -> OutputTensors:
        return {"prediction": self._nearest(network, raw)["words"][:, 0], **self._vectors(network, raw)}

    def signatures(self, network: keras.Model) -> dict[str, Callable[[Raw], OutputTensors]]:
        functions = {"vectors": self._vectors, "nearest": self._nearest, "loss": self._loss}
        return {name: functools.partial(function, network) for name, function in functions.items()}

    def assets(self, network: keras.Model) -> dict[str, bytes]:
        numbers = io.StringIO()
        np.savetxt(numbers, network.words.numpy()[RESERVED:], "%.6g")
        # The format cannot hold a space, which is a token among characters.
        words = (word.replace(" ", "▁") for word in self.ids.known)
        lines = map("{} {}\n".format, words, numbers.getvalue().splitlines())
        return {VECTORS: f"{len(self.ids.known)} {self.vector_size}\n{''.join(lines)}".encode()}

    def axes(self, network: keras.Model) -> Axes:
        return {table.path: {0: self.ids.labels} for table in (network.words, network.contexts)}

    def _known(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """Returns the ids of each text's words, without those that the vocabulary lacks."""
        ids = self.ids.encode(texts)
        return tf.ragged.boolean_mask(ids, ids >= RESERVED)

    def _vectors(self, network: keras.Model, raw: Raw) -> OutputTensors:
        """Returns the mean vector of each text's known words, or zeros, and the number of those words."""
        ids = self._known(raw[self.ids.column.name])
        vectors = look_up(network.words, ids.values, is_large=False)
        means = tf.math.unsorted_segment_mean(vectors, ids.value_rowids(), ids.nrows())
        return {"vector": means, "known_words": ids.row_lengths()}

    def _nearest(self, network: keras.Model, raw: Raw) -> OutputTensors:
        """Returns the words nearest to each text by cosine, never one of its own. Empty where there is none."""
        name, all_words = self.ids.column.name, tf.nn.l2_normalize(tf.convert_to_tensor(network.words), 1)

        def nearest(texts: tf.Tensor) -> OutputTensors:
            ids, vectors = self._known(texts), self._vectors(network, {name: texts})["vector"]
            cosines = tf.matmul(tf.nn.l2_normalize(vectors, 1), all_words, transpose_b=True)
            own = tf.stack([ids.value_rowids(), tf.cast(ids.values, tf.int64)], 1)
            cosines = tf.tensor_scatter_nd_update(cosines, own, tf.fill(tf.shape(ids.values), _BELOW_ANY_COSINE))
            best, found = tf.math.top_k(cosines[:, RESERVED:], min(_NEAREST_WORDS, len(self.ids.known) - 1))
            is_found = (best > _BELOW_ANY_COSINE) & (ids.row_lengths() > 0)[:, None]
            words = self.ids.tokens_of(tf.where(is_found, found + RESERVED, 0))
            return {"words": words, "similarities": tf.where(is_found, best, 0)}

        return in_chunks(nearest, raw[name], _LINES_AT_ONCE)

    def _loss(self, network: keras.Model, raw: Raw) -> OutputTensors:
        """Returns each text's mean loss at telling a true pair from one random pair. A blind guess has ln 2."""

        def loss(texts: tf.Tensor) -> OutputTensors:
            losses, pairs = self.skip_gram.losses(network, self._known(texts).to_tensor(), Noise(0, 0), negatives=1)
            return {"loss": tf.math.divide_no_nan(losses, 2 * pairs), "pairs": pairs}

        return in_chunks(loss, raw[self.ids.column.name], _LINES_AT_ONCE)
